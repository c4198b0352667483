"""Checks premises for any analysis of an outcome: of an approximate engine, and of a peak."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.draws import Draws
from rxdsl.analyses.common.ensembles import Outcome
from rxdsl.analyses.common.space import Space
from rxdsl.model.expr import Expr
from rxdsl.results.blocks import Array
from rxdsl.runtime.preflight import stops
from rxdsl.runtime.premises import CONSEQUENCES, PATHS, scarcity
from rxdsl.runtime.readings import trajectories

if TYPE_CHECKING:
    from xarray import Dataset

PROBES = 128


def doubts_of(run: Run, bound: Bound, result: Dataset) -> list[str]:
    """At some of the result's draws, or else at the declared values."""
    outcomes = [getattr(one, "outcome", one) for one in bound.arguments.values()]
    outcomes = [one for one in outcomes if isinstance(one, Outcome)]
    said = [text for one in outcomes for text in _late_peaks(run, one, result)]
    for course in dict.fromkeys(c for one in outcomes for c in one.uses.courses):
        if (engine := run.options.engine or course.experiment.engine or "ode") not in CONSEQUENCES:
            continue
        rows, given = trajectories(course, course.experiment.frame).rows, {}
        if "family" in result and "case" not in result.dims and result.sizes["draw"]:
            given = Draws.of(result).take(np.arange(PATHS) * result.sizes["draw"] // PATHS).given
        count = max(PATHS, len(rows))
        values = {key: np.resize(x, count) for key, x in given.items()}
        values |= {
            key: np.resize(cells[rows], count)
            for key, cells in course.experiment.frame.values.items()
        }
        said += [
            f"In `{course.experiment.name}`: {text}"
            for text in scarcity(course, engine, values, count, run.workers)
        ]
    return said


def _late_peaks(run: Run, outcome: Outcome, result: Dataset) -> Iterator[str]:
    """A time of peak that is merely the end of the run says nothing of the model."""
    for course, frame in outcome.uses.plans:
        for name, formula in course.readings.items():
            if (
                formula.op != "time_of_peak"
                or formula not in outcome.uses.formulas
                or run.options.cases
            ):
                continue
            assert course.experiment.span is not None
            term = run.outcomes.reading(course, name, frame, course.experiment.span)
            space, given = Space(run, Outcome(name, term, outcome.uses)), dict[Expr, Array]()
            if "family" in result and result.sizes["draw"]:
                given = (
                    Draws.of(result).take(np.arange(PROBES) * result.sizes["draw"] // PROBES).given
                )
            elif "ranked_by" in result.attrs:
                given = space.draws(space.points(PROBES, len(space.names)))
            limit = formula.args[2].value if formula.args[2].op == "number" else np.inf
            end = np.minimum(stops(course)[-1], limit)
            if space.stochastic or frame is not course.experiment.frame:
                continue
            if share := np.isclose(space.at(given, PROBES if given else 1).value, end).mean():
                often = f" in about {share:.0%} of runs" * bool(share < 1)
                yield (
                    f"`{course.experiment.name}.{name}` is just the last "
                    f"time looked at{often}; the peak may come later."
                )
