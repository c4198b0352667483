import os
import subprocess
import sys

import pytest
from helpers import diagnostics, model, text

import rxdsl
from rxdsl import resources
from rxdsl.model import census
from rxdsl.runtime import preflight


def test_a_run_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(preflight, "free_memory", lambda: 2**30)
    with pytest.raises(rxdsl.StudyError, match=r"there is room for 0\.33 GB"):
        model("X = 1", "X -> 0 @ k = 1").simulate(range(100), "ssa", replicates=10**6)


def test_a_shared_function_survives_a_damaged_cache_and_none_at_all(tmp_path):
    code = "from rxdsl.engines.intrinsics import compiled\nprint(compiled(lambda x: x + 1)(1))"
    (script := tmp_path / "script.py").write_text(code)

    def run(**more):
        env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **more}
        return subprocess.run(
            [sys.executable, script], env=env, capture_output=True, text=True
        ).stdout

    assert run() == "2\n"
    entries = list((tmp_path / "cache").rglob("script*"))
    assert len(entries) == 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-20])
        assert run() == "2\n"
    nowhere = {
        "NUMBA_CACHE_DIR": str(script),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert run(**nowhere) == "2\n"


def test_a_function_that_expands_too_far_is_tried_once():
    chain = "".join(f"f{i}(x) = f{i - 1}(x + 1) + f{i - 1}(x * 2);" for i in range(1, 60))
    with pytest.raises(rxdsl.StudyError, match="expand to over") as caught:
        model("X = 1", "", "", f"define {{ f0(x) = x * x + 1; {chain} y = f59(X) }}")
    assert len(caught.value.diagnostics) == 1


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("m.rxn", "species {\n A, B = max(1, 2) # a, b, }\n}\nspecies { C = 0 }", 4),
        ("m.rxn", 'study "a -> b" {}\nreactions {\n0 -> X @ k = 1 # ->\nX <-> 0 @ kf = 1, kr = 1\nX -> 0 @ k = 1 }', 5),
        ("m.rxn", "# analysis of X\n" + "analysis a = simulate(e)\n" * 3, 4),
        ("m.net", "begin parameters\n1 k 1\nend parameters\nbegin species\n1 A 1\n2 B 1\n3 C 1\nend species", 7),
        ("m.xml", '<sbml>\n<speciesReference />\n<species id="a"/><species id="b"/>\n<species id="c"/>', 4),
    ],
)  # fmt: skip
def test_the_first_thing_past_a_limit_is_pointed_at(tmp_path, monkeypatch, name, content, line):
    monkeypatch.setattr(census, "MOST", dict.fromkeys(census.MOST, 2))
    (tmp_path / name).write_text(content)
    (found,) = diagnostics(f'include "{name}"', tmp_path)
    assert (found.code, found.span.line) == ("limit", line)


@pytest.mark.parametrize("call", ["predict(e.X", "efast(e.X", "morris(e.X", "mcmc(e"])
def test_too_many_samples_are_refused_before_any_is_drawn(call):
    rest = "priors { k ~ uniform(1, 2) }; experiment e { run until 1; observe X against 1 ~ normal(sd = 1) }"
    source = text(
        "X = 1", "X -> 0 @ k = k", "k = 1", f"{rest}; analysis a = {call}, samples = 1e9)"
    )
    assert "at most 1,000,000,000" in diagnostics(source.replace("1e9", "2e9"))[0].message
    with pytest.raises(rxdsl.StudyError, match="GB"):
        rxdsl.parse(source).run()


def test_a_table_longer_than_a_spreadsheet_is_refused(tmp_path):
    (tmp_path / "d.csv").write_text("t\n" + "1\n" * 2**20)
    (found,) = diagnostics('experiment e { data "d.csv"\nrun until data.t }', tmp_path)
    assert "over 1,048,576 lines" in found.message


@pytest.mark.parametrize(
    ("listed", "caps"),
    [
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": "5000\n"}),
        ("3:cpu:/\n2:memory:/job", {"memory/job/memory.limit_in_bytes": "5000", "memory/memory.limit_in_bytes": "9000"}),
    ],
)  # fmt: skip
def test_the_memory_of_a_job_is_its_tightest_cap(tmp_path, listed, caps):
    for name, content in {"../../../proc/self/cgroup": listed, **caps}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    assert resources._job_memory(tmp_path) == 5000
