"""PEtab test cases against their solutions, and other problems against their simulation tables."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml

from rxdsl.conformance.compare import NoAnswer
from rxdsl.diagnostics import Source, Span
from rxdsl.formats.petab.index import read_index
from rxdsl.formats.petab.reader import read_with_rows
from rxdsl.formats.petab.sheets import Row, Sheets
from rxdsl.model.sources import read_source
from rxdsl.results.blocks import Array
from rxdsl.study import Study, load

RELATIVE, OF_PEAK = 1e-3, 1e-4  # for a table without tolerances; the peak is the observable's
KEYS = ("observableId", "preequilibrationConditionId", "simulationConditionId")


def judge(problem: Path) -> str | None:
    study, source = load(problem), read_source(problem)
    sheets, here = Sheets(problem.parent, {}), Span(source, 0, 0)
    rows = list(sheets.rows(read_index(source).files["measurement"], "time"))
    found, solution = (
        simulated(study, source, problem.parent),
        problem.with_stem(f"{problem.stem}_solution"),
    )
    likelihood = float(study.evaluate("loglik()", workers=1))
    if solution.is_file():
        answer = yaml.safe_load(solution.read_text(encoding="utf-8"))
        for key, value in (
            ("llh", likelihood),
            ("chi2", float(study.evaluate("chi2()", workers=1))),
        ):
            if not abs(value - answer[key]) <= answer[f"tol_{key}"]:
                return f"{key} is {value:.8g}, not {answer[key]:.8g}"
        table = sheets.rows([(name, here) for name in answer["simulation_files"]], "time")
        expected = np.array([row.number("simulation") for row in table])
        return _worst(rows, found, expected, np.full(len(rows), answer["tol_simulations"]))
    files = [(path.name, here) for path in sorted(problem.parent.glob("simulat*.tsv"))]
    expected = _matched(rows, list(sheets.rows(files, "time")))
    names = np.array([row.text("observableId") for row in rows])
    peaks = {name: np.abs(expected[names == name]).max() for name in set(names)}
    return _worst(
        rows,
        found,
        expected,
        RELATIVE * np.abs(expected) + OF_PEAK * np.array([peaks[name] for name in names]),
    )


def simulated(study: Study, source: Source, folder: Path) -> Array:
    """The model's value for each measurement, in the order of the measurement table."""
    _, measurements, experiments = read_with_rows(source, folder)
    values: dict[object, float] = {}
    for title, lines in experiments.items():
        for observable in {one for line in lines for one in line.measured}:
            name = observable.name
            found = study.evaluate(f"{title}.{name}[data.{name} == data.{name}]", workers=1)
            measured = (line.measured[observable] for line in lines if observable in line.measured)
            values |= dict(zip(measured, np.atleast_1d(found.values), strict=True))
    return np.array([values[one] for one in measurements])


def _matched(measurements: list[Row], table: list[Row]) -> Array:
    """By what was measured and when, since a table may list its rows in another order."""

    def key(row: Row) -> tuple[str, ...]:
        return (*map(row.text, KEYS), f"{row.number('time'):.6g}")

    waiting = defaultdict(list)
    for row in reversed(table):
        waiting[key(row)].append(
            row.number("simulation" if row.table.has("simulation") else "measurement")
        )
    try:
        return np.array([waiting[key(row)].pop() for row in measurements])
    except IndexError:
        raise NoAnswer(
            "it evaluates, but no simulation table lines up with its measurements"
        ) from None


def _worst(rows: list[Row], found: Array, expected: Array, allowed: Array) -> str | None:
    excess = np.nan_to_num(np.abs(found - expected) / (allowed + 1e-300), nan=np.inf)
    at = int(excess.argmax())
    if excess[at] <= 1:
        return None
    place = f"`{rows[at].text('observableId')}` at t = {rows[at].text('time')}"
    return (
        f"{(excess > 1).sum()} of {len(rows)} values differ; "
        f"{place} is {found[at]:.8g}, not {expected[at]:.8g}"
    )
