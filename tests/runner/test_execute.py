import json
import os
import subprocess
import sys

import numpy as np
import pytest
import xarray
from helpers import birth_death, model, text

import rxdsl
from rxdsl.report import page

BOTH = "analysis p = simulate(e, ssa, 8, points = 11); analysis fim = pathwise_fim(p); "


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and not path.match(".rxdsl/lock") and not path.match(".rxdsl/*.json")
    }


def test_saved_results_open_as_they_were_returned(tmp_path):
    study = birth_death(BOTH + "analysis Fim = entropy_rate(p, windows = [[0, 5], [5, 9]])", 50)
    results, opened = study.run(tmp_path), rxdsl.open_results(tmp_path)
    for name in results:
        xarray.testing.assert_identical(results[name], opened[name])
    assert xarray.load_dataset(tmp_path / "fim.nc").identical(results["fim"])
    summary = json.loads((tmp_path / "summary.json").read_text(encoding="utf-8"))
    assert len({name.lower() for name in summary["files"]}) == len(contents(tmp_path)) - 1
    assert "analysis fim" in summary["sources"]["<study>"]
    assert repr(opened) == repr(results)


def test_another_analysis_or_worker_changes_no_result():
    alone = birth_death(BOTH, 50).run(workers=1)
    joined = birth_death("analysis first = simulate(e, ssa, 8, points = 11);" + BOTH, 50).run(
        workers=2
    )
    assert alone["fim"].identical(joined["fim"])
    assert not np.array_equal(joined["first"]["X"], joined["p"]["X"])


def test_a_full_disk_leaves_earlier_results_whole(tmp_path, monkeypatch):
    birth_death(BOTH, 50).run(tmp_path)
    before = contents(tmp_path)

    def full_disk(*args, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(rxdsl.StudyError, match="No space"):
        birth_death(BOTH, 60).run(tmp_path)
    assert contents(tmp_path) == before


def test_a_failure_stops_only_what_needs_it_and_loses_nothing(tmp_path):
    study = birth_death(BOTH + "analysis mean = simulate(e, ode, points = 3)", 1)
    first = study.run(tmp_path)
    with pytest.raises(rxdsl.SimulationError, match="negative") as caught:
        study.with_values({"death": -1}).run(tmp_path)
    assert list(caught.value.results) == list(rxdsl.open_results(tmp_path)) == ["mean"]
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "This analysis failed: the" in report and "failed: it needs" in report
    said = []
    assert study.run(tmp_path, notify=said.append)["fim"].identical(first["fim"])
    assert said == ["Reusing `p` and `fim`.", "Running `mean`: the model changed."]


def test_only_our_own_files_are_replaced_or_removed(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(rxdsl.StudyError, match="in the way"):
        birth_death(BOTH, 50).run(tmp_path)
    birth_death(BOTH, 50).run(tmp_path / "out")
    (tmp_path / "out/fim/notes.txt").write_text("mine")
    birth_death("analysis p = simulate(e, ssa, 8)", 50).run(tmp_path / "out")
    assert [path.name for path in (tmp_path / "out/fim").iterdir()] == ["notes.txt"]
    assert not (tmp_path / "out/fim.nc").exists()


def test_a_partial_run_spares_other_results_but_never_shows_stale_ones(tmp_path):
    birth_death(BOTH, 50).run(tmp_path)
    assert list(birth_death(BOTH, 50).run(tmp_path, only=["p"])) == ["p"]
    assert list(rxdsl.open_results(tmp_path)) == ["p", "fim"]
    birth_death(BOTH, 60).run(tmp_path, only=["p"])
    assert list(rxdsl.open_results(tmp_path)) == ["p"]
    assert (tmp_path / "fim.nc").exists()


def test_a_run_without_out_writes_and_draws_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "render", pytest.fail)
    assert len(birth_death(BOTH, 50).run()) == 2
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"times": [-1]}, "not negative"),
        ({"times": []}, "non-empty"),
        ({"engine": "SSA"}, "did you mean `ssa`"),
        ({"parameters": {"K": 1}}, "did you mean `k`"),
        ({"parameters": {"k": "1"}}, "must be a number"),
        ({"parameters": {"k": [1, 2], "X": [1, 2, 3]}}, "equally long"),
        ({"outputs": ["X +"]}, "ends too early"),
        ({"outputs": ["__import__('os')"]}, "did not expect"),
        ({"replicates": 0}, "from 1 up"),
        ({"replicates": 10**12}, "runs of 1 values"),
        ({"workers": 1.5}, "whole number"),
    ],
)
def test_a_wrong_call_is_explained(options, words):
    study = model("X = 1", "X -> 0 @ k = k", "k = 1")
    with pytest.raises(rxdsl.StudyError, match=words):
        study.simulate(**{"times": [1], "engine": "ssa"} | options)


def test_given_values_reach_whatever_follows_them():
    study = model("A = 2 * a0; B = A + twice", "", "a0 = 1; twice = 2 * a0")
    result = study.simulate([1], "ssa", {"a0": [1, 5]}, outputs=["B", "A / a0"], replicates=3)
    assert result.dims == ("sample", "replicate", "time", "output")
    assert result.values[:, 0, 0].tolist() == [[4, 2], [20, 2]]
    assert study.simulate([1], "ssa", {"A": 7, "twice": 1}).values.ravel().tolist() == [7, 8]
    assert study.simulate([1], "ssa").values.ravel().tolist() == [2, 4]


def test_starting_one_analysis_afresh_keeps_the_others(tmp_path):
    study, said = birth_death(BOTH, 50), []
    study.run(tmp_path)
    study.run(tmp_path, only=["p"], fresh=True, notify=said.append)
    assert list(rxdsl.open_results(tmp_path)) == ["p", "fim"]
    assert said == ["Running `p`: `--fresh` starts over."]


def test_an_analysis_that_is_put_back_or_changes_its_file_name_is_reused(tmp_path):
    lower, upper = (f"analysis {name} = simulate(e, ssa, 8, points = 3);" for name in "aA")
    first = birth_death(lower + upper, 5).run(tmp_path)
    for analyses in (upper, lower + upper):
        results = birth_death(analyses, 5).run(tmp_path, progress=pytest.fail)
        assert len(list(tmp_path.glob("*.nc"))) == len(results)
        assert all(first[name].identical(one) for name, one in rxdsl.open_results(tmp_path).items())
    birth_death(upper, 5).run(tmp_path, fresh=True)
    assert [path.name for path in tmp_path.rglob("*.nc")] == ["A.nc"]


def test_no_stale_figure_outlasts_a_new_result_and_edited_ones_are_kept(tmp_path, monkeypatch):
    birth_death(BOTH, 50).run(tmp_path)
    (tmp_path / "p/x.csv").write_text("mine")
    monkeypatch.setattr(page, "render", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        birth_death(BOTH, 60).run(tmp_path)
    left = {path.name: content for path, content in contents(tmp_path).items()}
    assert left.keys() == {"p.nc", "fim.nc", "summary.json", "x.edited-1.csv"}
    assert left["x.edited-1.csv"] == b"mine"
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(rxdsl.StudyError, match="in the way"):
        birth_death(BOTH, 60).run(tmp_path)


def test_a_result_that_was_swapped_does_not_open(tmp_path):
    birth_death(BOTH, 50).run(tmp_path)
    (tmp_path / "p.nc").write_bytes((tmp_path / "fim.nc").read_bytes())
    with pytest.raises(rxdsl.StudyError, match="not the file that rxdsl wrote"):
        rxdsl.open_results(tmp_path)


def test_any_name_is_saved_under_any_locale(tmp_path):
    (tmp_path / "données.csv").write_text("Ca (nM)\n1\n2\n")
    rest = (
        'experiment e { data "données.csv"; set X = data."Ca (nM)"; run until 1; observe 量 = X }'
    )
    source = text(
        "X = 1",
        "X -> 0 @ k = κ",
        "κ = 1",
        f"{rest}; analysis 解析 = simulate(e); analysis b = elasticity(e.量)",
    )
    (tmp_path / "s.rxn").write_text(source, encoding="utf-8")
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "rxdsl", "run", tmp_path / "s.rxn", "--set", "κ=2"]
    assert not subprocess.run(command, env=env, capture_output=True, check=True).stderr
    assert (tmp_path / "s.results/解析/量.csv").exists()
    assert list(rxdsl.open_results(tmp_path / "s.results")["b"].coords["Ca_(nM)"]) == [1, 2]
