"""Fisher's information in a sampled time series, under the linear noise approximation."""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Literal

import numpy as np

from rxdsl.analyses.common.arguments import Duration, OfExperiment, Positive
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.matrices import report_matrix, result_of_matrix
from rxdsl.analyses.common.paths import Paths
from rxdsl.diagnostics import mistake
from rxdsl.model.course import Course
from rxdsl.model.expr import ZERO, Expr, symbol
from rxdsl.results.blocks import Array, Block
from rxdsl.runtime.noise import linear_noise
from rxdsl.runtime.preflight import require_engine, require_linear_noise, stops
from rxdsl.runtime.readings import trajectories
from rxdsl.runtime.request import Request, direction
from rxdsl.stats.kalman import Step, series_information
from rxdsl.symbolic.rates import omega

if TYPE_CHECKING:
    from xarray import Dataset

DEFAULT_SAMPLES, MOST_SAMPLES, MOST_SPECIES, RTOL = 100, 1_000_000, 24, 1e-9


def lna_fim(
    run: Run,
    experiment: OfExperiment,
    step: Positive | None = None,
    discard: Duration = 0,
    scale: Literal["log", "natural"] = "log",
) -> Dataset:
    """Measure what one cell, sampled over time, tells about each parameter.

    The series is taken as Gaussian about the solution of the ODE (Komorowski et al. 2011). A Kalman
    filter gives its information at a cost that is linear in the number of samples.

    - `experiment`: what it observes is sampled, or else every species. `~ normal(sd = …)` adds
      measurement error. Each condition is a cell of its own. To start at rest, `settle` first.
    - `step`: the time between samples in the last run. By default they are at the times of the
      rows, or there are 100.
    - `discard`: how much of the start of the last run to leave unsampled.
    - `scale`: as for `pathwise_fim`.
    - `at`: as for `simulate`.

    The result holds `fim` for the whole series, its `diagonal` and `rank`, each `eigenvalue`,
    `eigenvector` and `combination`, and the number of `samples`.
    """
    names, paths = (
        run.model.free_parameters,
        Paths.of(run.name, experiment, "lna", None, discard, 2),
    )
    values = np.array([run.model.values[symbol(name)] for name in names])
    fim, samples = np.zeros((len(names),) * 2), 0
    for index, row in enumerate(paths.rows):
        times = _times(experiment, index, step, discard)
        given = {key: cells[row] for key, cells in experiment.experiment.frame.values.items()}
        given |= {
            direction(symbol(name)): column
            for name, column in zip(names, np.diag(np.where(values == 0, 1, values)), strict=True)
        }
        size = len(linear_noise(experiment, tuple(times.tolist())).state)
        fim += series_information(_steps(run, experiment, times, given), size, len(names))
        samples += len(times)
    return result_of_matrix(
        fim, names, values, scale, {"samples": ("", samples)}, paths.doubts(run)
    )


def _times(course: Course, trajectory: int, step: float | None, discard: float) -> Array:
    plan = trajectories(course, course.experiment.frame)
    start, end = (float(stop[plan.rows[trajectory]]) for stop in stops(course)[-2:])
    if step is None and plan.times.ndim == 2 and plan.times.shape[1] > 1:
        times = plan.times[trajectory]
        return times[times >= start + discard]
    step, start = step or (end - start - discard) / DEFAULT_SAMPLES, start + discard
    if end == start:
        return np.array([end])
    if not 1 <= (count := (end - start) / step + 1e-9) <= MOST_SAMPLES:
        raise mistake(
            "limit",
            (
                f"this gives {max(count, 0):,.0f} samples, "
                f"and there must be from 1 to {MOST_SAMPLES:,}"
            ),
        )
    # On a binary grid the times add up without rounding.
    unit = 2.0 ** (np.ceil(np.log2(max(abs(start), abs(end)))) - 52)
    return np.floor(start / unit) * unit + np.floor(step / unit) * unit * np.arange(
        1, int(count) + 1
    )


def _observed(course: Course) -> dict[str, Expr]:
    final = {name: formula for name, formula in course.readings.items() if " " not in name}
    return final or {row.value: row for row in course.species}


def _steps(run: Run, course: Course, times: Array, given: dict[Expr, Array]) -> Iterator[Step]:
    noise, observed = linear_noise(course, tuple(times.tolist())), _observed(course)
    state, slopes = noise.state, noise.slopes(observed.values())
    parts = [
        [noise.echo(a, b) for a, b in product(state, repeat=2)],
        [noise.cell(a, b) / omega(course.model) for a, b in product(state, repeat=2)],
        [*observed.values()],
        [slope.get(row, ZERO) for slope in slopes for row in state],
        [course.readings.get(f"{name} noise", ZERO) ** 2 for name in observed],
    ]
    outputs = tuple(dict.fromkeys(one for part in parts for one in part))
    request = Request(
        noise.course,
        "ode",
        times,
        outputs,
        values=given,
        shape=(len(run.model.free_parameters),),
        last_phase=True,
        differentiate=True,
    )
    found = run.ask(request._replace(rtol=run.model.settings.rtol or RTOL)).values[:, 0]
    table = np.concatenate([found[:1, :, : len(outputs)], found[..., len(outputs) :]])
    places = [[outputs.index(one) for one in part] for part in parts]
    for moment in np.swapaxes(table, 0, 1):
        transition, spread, mean, reading, error = (moment[:, at] for at in places)
        square = (len(moment), -1, len(state))
        yield Step(
            transition.reshape(square), spread.reshape(square), mean, reading.reshape(square), error
        )


def check(bound: Bound) -> None:
    course, where = bound.arguments["experiment"], bound.where("experiment")
    require_engine(course, "lna")
    require_linear_noise(course, MOST_SPECIES)
    experiment = course.experiment
    if not course.model.free_parameters:
        raise mistake("value", "the model has no parameters", bound.span)
    if experiment.results:
        raise mistake("rows", "a series of one cell cannot read another experiment", where)
    if set(experiment.noises.values()) - {"normal"}:
        raise mistake(
            "noise", "the linear noise approximation needs `normal` measurement errors", where
        )
    for index in range(len(trajectories(course, experiment.frame).rows)):
        if not len(_times(course, index, bound.arguments["step"], bound.arguments["discard"])):
            raise mistake("value", "`discard` leaves no sample", bound.where("discard"))


def report(result: Dataset) -> list[Block]:
    return report_matrix(
        result, f"Under the linear noise approximation, the {int(result['samples']):,} samples"
    )
