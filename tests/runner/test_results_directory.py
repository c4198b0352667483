"""Locked files and an invalid `summary.json` lose no result."""

import json
import shutil

import pytest
from file_locks import lock_file
from helpers import birth_death

import rxdsl
from rxdsl.report import page

ANALYSES = "analysis p = simulate(e, points = 3); analysis q = evaluate(birth / death)"


@pytest.fixture(scope="module")
def previous_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("previous")
    birth_death(ANALYSES, until=1, start=0).run(directory)
    return directory


@pytest.fixture
def output_directory(previous_run, tmp_path):
    return shutil.copytree(previous_run, tmp_path / "results")


@pytest.fixture
def changed_study():
    return birth_death(ANALYSES, until=2, start=0)


@pytest.fixture
def cached_page(monkeypatch, previous_run):
    """Render once, for tests that rerun many times and do not read the report."""
    rendered = page.render(rxdsl.open_results(previous_run).document())
    monkeypatch.setattr(page, "render", lambda document: rendered)


def read_report_files(directory):
    paths = (path for path in directory.rglob("*") if path.suffix in (".html", ".csv", ".svg"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def get_end_time(directory):
    return rxdsl.open_results(directory)["p"]["time"].values[-1]


@pytest.mark.parametrize("name", ["p/x.csv", "report.html"])
def test_locked_report_file_keeps_new_results_and_previous_report(
    output_directory, changed_study, name
):
    (output_directory / "p/x.svg").write_text("edited")
    expected = read_report_files(output_directory)
    with lock_file(output_directory / name), pytest.raises(rxdsl.SimulationError) as caught:
        changed_study.run(output_directory)
    assert str(output_directory / name) in str(caught.value)
    assert list(caught.value.results) == ["p", "q"]
    assert read_report_files(output_directory) == expected
    assert get_end_time(output_directory) == 2

    changed_study.run(output_directory, progress=pytest.fail)
    assert [path.read_text() for path in output_directory.rglob("*.edited-*")] == ["edited"]
    assert (output_directory / "p/x.csv").read_text().splitlines()[-1].startswith("X,2.0,")


def test_locked_dataset_keeps_the_new_result(output_directory, changed_study, cached_page):
    for progress in (None, pytest.fail):
        with lock_file(output_directory / "p.nc"), pytest.raises(rxdsl.StudyError, match=r"p\.nc"):
            changed_study.run(output_directory, progress=progress)
        assert get_end_time(output_directory) == 2
    changed_study.run(output_directory, progress=pytest.fail)
    assert get_end_time(output_directory) == 2
    assert sorted(path.name for path in output_directory.rglob("*.nc")) == ["p.nc", "q.nc"]


def test_locked_dataset_of_a_removed_analysis_is_reused_later(output_directory, cached_page):
    with lock_file(output_directory / "q.nc"):
        birth_death(ANALYSES.split(";")[0], until=1, start=0).run(output_directory)
    assert list(rxdsl.open_results(output_directory)) == ["p"]
    birth_death(ANALYSES, until=1, start=0).run(output_directory, progress=pytest.fail)


def test_locked_summary_stops_the_run_before_it_computes(output_directory, changed_study):
    with lock_file(output_directory / "summary.json"), pytest.raises(rxdsl.SimulationError):
        changed_study.run(output_directory, progress=pytest.fail)
    assert get_end_time(output_directory) == 1


def generate_invalid_summaries(text):
    yield from (text[: len(text) // 2], "", "[]", "null", '{"format_version": 1, "files": []}')
    for path in ("title", "sources", "analyses", "outdated", "files", "analyses.p.sha256"):
        *parents, key = path.split(".")
        summary = record = json.loads(text)
        for parent in parents:
            record = record[parent]
        record[key] = [None]
        yield json.dumps(summary)
        del record[key]
        yield json.dumps(summary)
    yield json.dumps(json.loads(text) | {"files": ["../outside.csv"]})


def test_invalid_summary_is_explained_and_a_rerun_restores_it(output_directory):
    study = birth_death(ANALYSES, until=1, start=0)
    path = output_directory / "summary.json"
    expected = path.read_text(encoding="utf-8")
    for index, text in enumerate(generate_invalid_summaries(expected), 1):
        path.write_text(text)
        with pytest.raises(rxdsl.StudyError, match="not a complete rxdsl summary"):
            rxdsl.open_results(output_directory)
        study.run(output_directory, progress=pytest.fail)
        assert path.read_text(encoding="utf-8") == expected
        assert (output_directory / f"summary.edited-{index}.json").read_text() == text


def test_invalid_summary_without_a_backup_changes_nothing(output_directory, changed_study):
    shutil.rmtree(output_directory / ".rxdsl")
    (output_directory / "summary.json").write_text('{"format_version": 1, "files": []}')
    expected = read_report_files(output_directory)
    with pytest.raises(rxdsl.StudyError, match="`title` is missing"):
        changed_study.run(output_directory, progress=pytest.fail)
    assert read_report_files(output_directory) == expected


def test_summary_in_a_later_format_is_not_replaced(output_directory, changed_study):
    (output_directory / "summary.json").write_text('{"format_version": 2}')
    with pytest.raises(rxdsl.StudyError, match="upgrade rxdsl"):
        changed_study.run(output_directory)
