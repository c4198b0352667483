import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import STUDIES, text

import rxdsl
from rxdsl.cli import app

RUN = "experiment e { run until 20 }; analysis p = simulate(e, engine = ssa)"


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(app, args, catch_exceptions=False)


# The long studies run in part here; `benchmarks/papers.py` runs the posteriors whole.
IN_PART = {"camkii": "fit2", "calmodulin": "first", "fakhouri": "evenly"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.slow] if path.stem == "zinzen" else [])
        for path in sorted(STUDIES.glob("*.rxn"))
    ],
)
def test_every_shipped_study_can_be_copied_and_run(call, name):
    assert name in call("new").stdout
    assert call("new", name).exit_code == 0
    result = call("run", f"{name}.rxn", *(["--only", IN_PART[name]] if name in IN_PART else []))
    assert (result.exit_code, re.sub(r".* is \d+% done.\n", "", result.stderr)) == (0, "")
    assert "\x1b" not in result.stdout
    assert ("Caution" in result.stdout) == (name == "p53_lna")  # whose premise fails
    expected = [IN_PART[name]] if name in IN_PART else rxdsl.load(f"{name}.rxn").analyses
    assert set(rxdsl.open_results(f"{name}.results")) >= set(expected)


def test_new_does_not_overwrite_an_edited_study(call):
    Path("p53.rxn").write_text("# mine")
    assert call("new", "p53").exit_code == 2
    assert Path("p53.rxn").read_text() == "# mine"


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["run", "a.rxn", "--set", "k=-1"], 1, "a.rxn:11:1: error[bad-rate]"),
        (["run", "b.rxn"], 2, "did you mean `a.rxn`"),
        (["run", "a.rxn", "--set", "k"], 2, "NAME=NUMBER"),
        (["run", "a.rxn", "--set", "X=0.5"], 2, "whole number"),
        (["run", "a.rxn", "--only", "q"], 2, "no analysis `q`"),
        (["run", "a.rxn", "--workers", "0"], 2, "workers"),
        (["run", "a.rxn", "--out", "a.rxn"], 2, "cannot write"),
        (["compile", "a.rxn", "-o", "a.rxn"], 2, "did not write"),
        (["check", "."], 2, "not a file"),
        (["explain", "spectra"], 2, "did you mean `spectrum`"),
        (["explain", "pathwise_fim"], 0, "pathwise_fim(paths, scale = log, windows"),
        (["check", "a.rxn"], 0, "k * X"),
    ],
)
def test_exit_status(call, args, status, words):
    Path("a.rxn").write_text(text("X = 5", "X -> 0 @ k = k", "k = 1", RUN))
    result = call(*args)
    assert result.exit_code == status
    assert words in (result.stderr if status else result.stdout)


def test_set_and_seed_are_used_and_recorded(call):
    Path("a.rxn").write_text(text("X = 5 * n", "X -> 0 @ k = 1", "n = 1", RUN))
    call("run", "a.rxn", "--set", "n=3", "--seed", "7", "--out", "here")
    assert rxdsl.open_results("here")["p"]["X"][0] == 15
    assert "rxdsl run a.rxn --seed 7 --set n=3.0" in Path("here/report.html").read_text("utf-8")


def test_check_imports_none_of_the_numerics():
    command = [sys.executable, "-X", "importtime", "-m", "rxdsl", "check", STUDIES / "p53.rxn"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "lark" in imported
    assert not imported & {"numba", "llvmlite", "scipy", "xarray", "pandas", "matplotlib"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_run_that_would_take_hours(tmp_path):
    (tmp_path / "a.rxn").write_text(text("X = 0", "0 -> X @ k = 1e9; X -> 0 @ k = 1", rest=RUN))
    script = """
import signal, rxdsl.cli, rxdsl.report.progress as progress
signal.signal(signal.SIGINT, signal.default_int_handler)
progress.Bars.update = lambda self, name, done: done and print("running", flush=True)
rxdsl.cli.main()
"""
    command = [sys.executable, "-c", script, "run", "a.rxn"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "Interrupted.\n"
    assert process.returncode == 130
    assert not (tmp_path / "a.results/summary.json").exists()
