import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xarray
from helpers import STUDIES, birth_death

import rxdsl
from rxdsl.analyses.common import catalogue
from rxdsl.engines import threads
from rxdsl.report import page
from rxdsl.results import folder, journal
from rxdsl.runner.keys import keys_of
from rxdsl.runtime import checkpoints, door

FILES = {
    "model.rxn": """species {{ X = {start} }}
        parameters {{ b = {b}; d = 1 }}
        reactions {{ 0 -> X @ k = b; X -> 0 @ k = d }}
        define {{ scaled(x) = {factor} * x }}""",
    "study.rxn": """# {comment}
        study "{title}" {{ amounts = molecules; seed = {seed} }}
        include "model.rxn"
        priors {{ b ~ uniform(5, {top}) }}
        experiment e {{ run until {end}; observe X }}
        experiment control {{ set d = {decay}; run until 1; observe X }}
        experiment fit {{ data "data.csv"; run until data.t; observe y = X / control.X against data.y }}
        define {{ gain = scaled(e.X) + {offset} }}
        analysis paths = simulate(e, ssa, {replicates}, points = 3)
        analysis fim = pathwise_fim(paths)
        analysis cloud = predict(gain, samples = 32)
        analysis high = mc_filter(cloud, keep = gain > 9)
        analysis misfit = predict(rmse(), samples = 32, cases = "cases.csv")""",
    "data.csv": "t,y\n1,{datum}\n2,1.1\n",
    "cases.csv": "name,d\nslow,{case}\nfast,2\n",
}
START = {"start": 3, "b": 9, "factor": 1, "comment": 1, "title": 1, "seed": 1, "top": 15, "end": 4}
START |= {"decay": 2, "offset": 0, "replicates": 4, "datum": 1, "case": 1}
ALL = ["paths", "fim", "cloud", "high", "misfit"]
AFFECTED = {"comment": [], "title": [], "factor": ["cloud", "high"], "offset": ["cloud", "high"]}
AFFECTED |= {"decay": ["misfit"], "datum": ["misfit"], "case": ["misfit"], "top": ALL[2:]}
AFFECTED |= {"replicates": ALL[:2], "end": ALL[:4], "start": ALL, "b": ALL, "seed": ALL}


def written(place, values):
    for name, text in FILES.items():
        (place / name).write_text(text.format(**values).replace(";", "\n"))
    return rxdsl.load(place / "study.rxn")


def recomputed(study, out, **options):
    names = {}
    results = study.run(out, progress=names.__setitem__, **options)
    return list(names), results


def assert_same(results, expected):
    assert list(results) == list(expected)
    for name in expected:
        xarray.testing.assert_identical(results[name], expected[name])


@pytest.fixture
def no_figures(monkeypatch):
    render = page.render
    monkeypatch.setattr(
        page, "render", lambda whole: render(type(whole)(whole.title, [], [], {}, {}))
    )


def test_after_random_edits_only_what_changed_is_run_and_all_equals_a_fresh_run(
    tmp_path, no_figures
):
    rng, values = random.Random(1), dict(START)
    written(tmp_path, values).run(tmp_path / "out")
    edits = [[one] for one in AFFECTED] + [rng.sample(sorted(AFFECTED), 2) for _ in range(5)]
    for edit in rng.sample(edits, len(edits)):
        values |= {key: values[key] + rng.randint(1, 2) for key in edit}
        study = written(tmp_path, values)
        names, results = recomputed(study, tmp_path / "out")
        assert set(names) == {name for key in edit for name in AFFECTED[key]}, edit
        assert_same(results, fresh := study.run())
        assert_same(rxdsl.open_results(tmp_path / "out"), fresh)


def test_a_rerun_says_why_and_an_unchanged_one_draws_nothing(tmp_path, monkeypatch, no_figures):
    written(tmp_path, START).run(tmp_path / "out")
    (tmp_path / "out/fim.nc").write_bytes(b"cut off")
    said, study = [], written(tmp_path, START | {"datum": 2})
    study.run(tmp_path / "out", notify=said.append)
    assert said[1:] == [
        "Running `fim`: its file is missing or was altered.",
        "Running `misfit`: the data of `fit` changed.",
    ]
    assert recomputed(study, tmp_path / "out", fresh=True)[0] == ALL
    monkeypatch.setattr(page, "render", pytest.fail)
    assert recomputed(study, tmp_path / "out")[0] == []


def test_the_keys_of_shipped_studies_are_the_same_in_another_process():
    code = "import sys, rxdsl; from rxdsl.runner.keys import keys_of\n"
    code += "for path in sys.argv[1:]: print(keys_of(rxdsl.load(path)._plan, 0))"
    paths = sorted(STUDIES.glob("*.rxn"))
    other = subprocess.run(
        [sys.executable, "-c", code, *paths], capture_output=True, text=True, check=True
    )
    assert other.stdout.splitlines() == [str(keys_of(rxdsl.load(path)._plan, 0)) for path in paths]


@pytest.fixture
def eager(monkeypatch, no_figures):
    monkeypatch.setattr(journal, "SECONDS_PER_SAVE", 0)
    monkeypatch.setattr(checkpoints, "WORTH_KEEPING", 1e30)
    monkeypatch.setattr(threads, "SECONDS_PER_LOOK", 0.002)


def counted_runs(monkeypatch, stop_at=None):
    calls, run = [], door.run

    def counting(*args):
        calls.append(1)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return run(*args)

    monkeypatch.setattr(door, "run", counting)
    return calls


def test_an_interrupted_sampler_carries_on_to_the_same_draws(tmp_path, monkeypatch, eager):
    rest = """priors { birth ~ uniform(1, 30) }; experiment f { run until 2; observe X }
        analysis p = abc(abs(f.X - 12), within = 0.01, samples = 200)"""
    study = birth_death(rest)
    with monkeypatch.context() as patch:
        calls, expected = counted_runs(patch), study.run()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        counted_runs(patch, len(calls) - 5)
        study.run(tmp_path)
    rest, said = counted_runs(monkeypatch), []
    assert_same(study.run(tmp_path, notify=said.append), expected)
    assert len(rest) == 6 and said[0].startswith("Resuming `p`")
    assert not list((tmp_path / folder.WORKSHOP).glob("*.sqlite"))


def test_an_interrupted_batch_keeps_its_finished_paths(tmp_path, monkeypatch, eager):
    study = birth_death("analysis p = simulate(e, ssa, 3000, points = 3)", 1000)
    expected, restored, start = study.run(), [], checkpoints.FinishedJobs.__init__

    def interrupt(name, done):
        if 0.5 < done < 1:
            raise KeyboardInterrupt

    def noting(self, keeper, batch, identity):
        start(self, keeper, batch, identity)
        restored.append((batch.status == 0).sum())

    with pytest.raises(KeyboardInterrupt):
        study.run(tmp_path, progress=interrupt, workers=1)
    monkeypatch.setattr(checkpoints.FinishedJobs, "__init__", noting)
    assert_same(study.run(tmp_path), expected)
    assert 0 < restored[0] < 3000


def test_a_run_cut_off_at_any_replacement_leaves_a_folder_that_opens(
    tmp_path, monkeypatch, no_figures
):
    both = "analysis p = simulate(e, ssa, 8, points = 3); analysis fim = pathwise_fim(p)"
    old, new = birth_death(both, 5), birth_death(both, 6)
    versions = {str(one.record["sources"]): one for one in (old.run(tmp_path / "old"), new.run())}
    replace = Path.replace
    for step in range(100):
        out, left = shutil.copytree(tmp_path / "old", tmp_path / str(step)), [step]

        def failing(self, target, left=left):
            if (left.append(left.pop() - 1), left[0])[1] < 0:
                raise KeyboardInterrupt
            return replace(self, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing)
            try:
                new.run(out)
                break
            except KeyboardInterrupt:
                opened = rxdsl.open_results(out)
        assert all(
            opened[name].identical(versions[str(opened.record["sources"])][name]) for name in opened
        )
        assert_same(new.run(out), new.run())
    assert 5 < step < 99


def test_two_runs_cannot_share_a_folder(tmp_path):
    with folder.locked(tmp_path), pytest.raises(rxdsl.StudyError, match="another run"):
        birth_death("analysis p = simulate(e)").run(tmp_path)


def test_a_damaged_checkpoint_is_dropped(tmp_path):
    (tmp_path / "x.sqlite").write_bytes(b"not a database" * 100)
    found = journal.Journal(tmp_path / "x.sqlite")
    assert not found.names and not found.path.exists()


def test_results_in_the_first_format_still_open():
    results = rxdsl.open_results(Path(__file__).parents[1] / "saved/format-1")
    assert results["fim"]["diagonal"].values == pytest.approx([10, 10], rel=0.05)
    assert all(result.attrs["method"] in catalogue.METHODS for result in results.values())
    assert "birth" in repr(results)
