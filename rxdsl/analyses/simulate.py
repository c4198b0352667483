"""Time courses of an experiment."""

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rxdsl.analyses.common.arguments import Count, Duration, OfExperiment, whole
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import MOST_SERIES, Outcome, RowAxis
from rxdsl.analyses.common.paths import Paths, drift_warning
from rxdsl.diagnostics import StudyError, listing, mistake
from rxdsl.model.experiment import SAMPLING, Engine
from rxdsl.model.expr import TIME, Expr, post_order, symbols
from rxdsl.model.functions import FUNCTIONALS
from rxdsl.results.blocks import Array, Band, Block, Column, Curves, Finding, Line, Table
from rxdsl.results.estimates import Estimate, between, dataset, plus_minus, read
from rxdsl.runtime.noise import linear_noise
from rxdsl.runtime.preflight import check_counts, require_engine, require_room, stops
from rxdsl.runtime.request import AT_THE_END, Request
from rxdsl.runtime.rounding import require_whole_totals
from rxdsl.runtime.sampling import Batch, Manner, sample
from rxdsl.stats.averages import drifting, sliced, time_average
from rxdsl.stats.samples import LEVELS, mean_and_spread, quantiles
from rxdsl.symbolic.rates import in_counts

if TYPE_CHECKING:
    from xarray import Dataset

SAMPLE_PATHS = 3
SINGLE_PATH_TOTAL_RTOL = 0.1  # by which rounding may change a conserved total
MOST_DESCRIBED, MOST_PLOTTED, MOST_COVARIED = 3, 24, 30
MOST_CROSSINGS = 16  # of its own mean, by a path that can still be followed by eye
DIMENSIONS = ("time", "quantile", "path", "row", "condition", "covariance", "output", "output2")
SUFFIXES = ("se", "sd", "sd_se", "quantile", "quantile_se", "paths", "average", "average_se")

Variables = dict[str, tuple[str, Any]]


def simulate(
    run: Run,
    experiment: OfExperiment,
    engine: Engine | None = None,
    replicates: Count | None = None,
    discard: Duration = 0,
    points: Annotated[int, whole(2)] = 1001,
) -> Dataset:
    """Run an experiment and record what it observes, or else every species, over time.

    - `engine`: `ode`, `ssa`, `tau_leap`, `langevin` or `lna`. The default is the experiment's, or
      `ode`.
    - `replicates`: the number of stochastic paths. The default is the experiment's, or 64.
    - `discard`: how long the start-up lasts. This analysis and those built on it leave it out.
    - `points`: the number of evenly spaced output times. It has no effect on exact paths.
    - `at`: a fit, a posterior (for its most central draw) or `values(k = 2)`, in place of the
      declared values. Analyses of these paths are then at those values too.

    Of a model with over 200 species, the definitions are recorded in place of the species.

    The result holds each observed `X` over `time`. Rows that differ in more than their last time
    add the dimension `condition`. What has no time course, such as a steady state or a ratio to
    another experiment, is given by `row`.

    Of random paths, `X` is the mean. Beside it are the standard deviation `X_sd`,
    `X_quantile` at 5, 25, 50, 75 and 95%, the first three paths as `X_paths`, and the time average
    `X_average`. Under `lna`, there are `X_sd` and the `covariance` of up to 30 observed names.
    """
    paths = Paths.of(run.name, experiment, engine, replicates, discard, points)
    observed, labels = paths.observed, paths.labels
    attrs = {
        "engine": paths.engine,
        "replicates": paths.replicates * paths.is_random,
        "time_axis": run.time_axis,
    }
    coords: dict[str, Any] = {}
    variables, warnings = _by_row(run, paths, coords, attrs), list[str]()
    warnings += paths.doubts(run)
    if paths.engine == "lna":
        variables |= _spreads(run, paths, coords)
    if observed:
        require_room(paths.replicates * len(labels), points, len(observed))
        coords |= {"time": paths.times, "condition": labels}
        variables |= (_sampled if paths.is_random else _solved)(run, paths, coords, warnings)
    result = dataset(
        variables, coords, warnings, observed=" ".join(observed), discard=discard, **attrs
    )
    return result.isel(condition=0, drop=True) if observed and len(labels) == 1 else result


def _by_row(run: Run, paths: Paths, coords: dict[str, Any], attrs: dict[str, Any]) -> Variables:
    course, variables = paths.course, dict[str, tuple[str, Any]]()
    manner = Manner(paths.engine, paths.replicates, (str(run.seed), run.name))
    for name in (name for name in course.observed if name not in paths.observed):
        assert course.experiment.span is not None
        outcome = Outcome(
            name,
            run.outcomes.reading(course, name, course.experiment.frame, course.experiment.span),
        )
        batch = Batch(run.model, {}, 1, (), run.workers, False, manner)
        if paths.is_random:
            mean, spread = (
                Estimate(*(outcome.squeezed(part, 0) for part in one))
                for one in mean_and_spread(batch.cells(outcome.term, paths.replicates)[:, 0])
            )
            variables |= {name: (outcome.dims, mean), f"{name}_sd": (outcome.dims, spread)}
        else:
            found = sample(
                outcome.term,
                run.model,
                {},
                None,
                workers=run.workers,
                manner=manner._replace(engine="ode"),
            )
            variables[name] = (outcome.dims, outcome.squeezed(found.value[0], 0))
        labelled, hints = outcome.labels()
        coords |= {
            f"{key}_" if key in course.observed or (key == "time" and paths.observed) else key: v
            for key, v in labelled.items()
        }
        attrs["log_axes"] = hints["log_axes"]
    attrs["by_row"] = " ".join(name for name in course.observed if name in variables)
    return variables


def _recorded(run: Run, request: Request) -> Array:
    """The last point comes after any steps that follow the last run, as the readouts do."""
    found, (*_, previous, end) = run.ask(request).values, stops(request.course)
    if (previous == end).all() and (end == request.times[-1]).all():
        found[:, :, -1:] = run.ask(request._replace(times=AT_THE_END, last_phase=True)).values
    return found


def _spreads(run: Run, paths: Paths, coords: dict[str, Any]) -> Variables:
    """Under the linear noise approximation: over time, or else at the end of each row."""
    course, noise, frame = paths.course, linear_noise(paths.course), paths.course.experiment.frame
    own = paths.observed or {
        n: x
        for n, x in course.observed.items()
        if course.experiment.results.keys().isdisjoint(symbols(x))
    }
    formulas, size = [*own.values()], len(own)
    pairs = np.triu_indices(size) if size <= MOST_COVARIED else (np.arange(size),) * 2
    outputs = [noise.covariance(formulas[i], formulas[j]) for i, j in zip(*pairs, strict=True)]
    request = paths.request(run, paths.times, outputs)._replace(course=noise.course)
    if paths.observed:
        found, dims = _recorded(run, request)[:, 0], "condition time"
    else:
        request = request._replace(
            times=AT_THE_END, values=frame.values, shape=(frame.size,), last_phase=True
        )
        found, dims = (
            run.ask(request).values[:, 0, 0],
            "row" * ("row" in (c[0] for c in coords.values())),
        )
        found = found if dims else found[0]
    matrix = np.zeros((*found.shape[:-1], size, size))
    matrix[..., pairs[0], pairs[1]] = matrix[..., pairs[1], pairs[0]] = found
    variables: Variables = {
        f"{name}_sd": (dims, np.sqrt(np.maximum(matrix[..., i, i], 0)))
        for i, name in enumerate(own)
    }
    if size <= MOST_COVARIED:
        variables["covariance"] = f"{dims} output output2", matrix
        coords |= {"output": list(own), "output2": list(own)}
    return variables


def _undefined(name: str, values: Array, paths: Paths, reached: Array) -> list[str]:
    if any(part.op in FUNCTIONALS for part in post_order([paths.observed[name]])):
        return []  # a peak has no value before its window opens
    share = np.mean(~np.isfinite(values[np.broadcast_to(reached, values.shape)]))
    why = "a division by zero, or a value that is only observed later"
    return [f"`{name}` is undefined at {100 * share:.3g}% of the recorded points ({why}?)."] * bool(
        share
    )


def _solved(run: Run, paths: Paths, coords: dict[str, Any], warnings: list[str]) -> Variables:
    found = _recorded(run, paths.request(run, paths.times, list(paths.observed.values())))
    curves = dict(zip(paths.observed, np.moveaxis(found[:, 0], 2, 0), strict=True))
    for name, values in curves.items():
        warnings += _undefined(name, values, paths, paths.reached)
    return {name: ("condition time", values) for name, values in curves.items()}


def _integrable(expr: Expr) -> bool:
    return all(part is not TIME and part.op not in FUNCTIONALS for part in post_order([expr]))


def _sampled(run: Run, paths: Paths, coords: dict[str, Any], warnings: list[str]) -> Variables:
    """A time average is an integral along the path, because a grid can miss what happens."""
    observed, times, unsettled = paths.observed, paths.times, []
    exact = [name for name, expr in observed.items() if _integrable(expr)]
    integrands, counted = [observed[name] for name in exact], paths.engine in SAMPLING
    integrands = in_counts(paths.course, integrands) if counted else integrands
    found = _recorded(run, paths.request(run, times, list(observed.values()), integrands))
    columns = np.moveaxis(found, (3, 0), (0, 3))  # (output, path, time, condition)
    integrals = dict(zip(exact, columns[len(observed) :], strict=True))
    variables: Variables = {}
    warnings += check_counts(paths.course) if counted else []
    for name, values in zip(observed, columns, strict=False):
        warnings += _undefined(name, values, paths, paths.reached.T)
        with np.errstate(all="ignore"):
            mean, spread = mean_and_spread(values)
            if name in integrals:
                rates = np.diff(integrals[name], axis=1) / (times[1] - times[0])
                variables[f"{name}_average"] = (
                    "condition",
                    time_average(sliced(rates))._replace(value=rates.mean(axis=(0, 1))),
                )
                unsettled += [name] * bool(
                    (paths.discard or paths.replicates == 1) and drifting(sliced(rates)).any()
                )
        variables |= {
            name: ("time condition", mean),
            f"{name}_sd": ("time condition", spread),
            f"{name}_quantile": ("quantile time condition", quantiles(values, LEVELS)),
            f"{name}_paths": ("path time condition", values[:SAMPLE_PATHS]),
        }
    coords["quantile"] = list(LEVELS)
    warnings += drift_warning("the mean of", unsettled) if paths.discard else []
    if unsettled and not paths.discard:
        warnings.append(
            "One path that is not stationary gives no reliable "
            f"error for the average of {listing(unsettled)}."
        )
    return variables


def check(bound: Bound) -> None:
    paths = Paths.of(bound.name, **bound.arguments)
    course, (start, end) = paths.course, paths.span
    try:
        require_engine(course, paths.engine)
        if paths.engine in SAMPLING:
            check_counts(course)
    except StudyError as error:
        raise error.at(bound.where("engine")) from None
    if paths.engine in SAMPLING and paths.replicates == 1:
        alternative = "average over cells with `replicates = 1000`"
        require_whole_totals(course, SINGLE_PATH_TOTAL_RTOL, "a single path", alternative)
    if not paths.is_random and (bound.arguments["replicates"] or 1) > 1:
        raise mistake(
            "argument",
            f"`{paths.engine}` has one solution",
            bound.where("replicates"),
            "add `engine = ssa`",
        )
    if paths.discard and not start < end:
        message = (
            f"`discard` leaves nothing of `{course.experiment.name}`, which ends at t = {end:g}"
        )
        raise mistake("value", message, bound.where("discard"))
    if not paths.observed and not course.observed:
        message = f"`{course.experiment.name}` has no time course to record"
        raise mistake(
            "time", message, bound.where("experiment"), "add `run until …`, or `observe …`"
        )
    names = {*paths.observed, *course.observed}
    for name in names & {
        *DIMENSIONS,
        *(f"{name}_{suffix}" for name in names for suffix in SUFFIXES),
    }:
        hint = f"observe it under another name: `observe {name}_ = {name}`"
        raise mistake("duplicate", f"the result needs the name `{name}` itself", bound.span, hint)


def report(result: Dataset) -> list[Block]:
    names, blocks = result.attrs["observed"].split(), list[Block]()
    if names:
        several = "condition" in result.dims
        blocks.append(
            Finding(_summary(result.isel(condition=0) if several else result, names), minor=True)
        )
    for name in names[:MOST_PLOTTED]:
        single = result.attrs["replicates"] and "condition" not in result.dims
        blocks += _ensemble_plots(result, name) if single else [_curves(result, name)]
    if len(names) > MOST_PLOTTED:
        text = (
            f"The first {MOST_PLOTTED} of {len(names):,} "
            "quantities are plotted; `observe` chooses others."
        )
        blocks.append(Finding(text, minor=True))
    by_row = result.attrs["by_row"].split()
    if by_row and "row" not in result.dims:
        values = np.array([result[name].item() for name in by_row])
        blocks.append(
            Finding(
                ", ".join(
                    f"`{n}` is {v:.4g}"
                    for n, v in zip(by_row[:MOST_DESCRIBED], values, strict=False)
                )
                + ".",
                minor=bool(names),
            )
        )
        errors = np.array([result.get(f"{name}_se", 0) for name in by_row], float)
        columns = [
            Column("name", by_row, code=True),
            Column("value", values, errors if errors.any() else None),
        ]
        if spreads := [
            float(result.get(f"{name}_sd", np.nan))
            for name in by_row
            if f"{by_row[0]}_sd" in result
        ]:
            columns.append(Column("standard deviation", np.array(spreads)))
        blocks.append(Table("Observed values", columns))
    for name in by_row[:MOST_PLOTTED] if "row" in result.dims else ():
        axis, values = RowAxis.in_result(result), result[name].values
        lines = [
            Line(
                label or name,
                axis.x[rows],
                values[rows],
                result[f"{name}_se"].values[rows] if f"{name}_se" in result else None,
            )
            for label, rows in axis.shown()
        ]
        blocks.append(
            Finding(f"`{name}` lies between {between(values.min(), values.max())}.", minor=True)
        )
        blocks.append(Curves(f"{name} by {axis.name}", lines, axis.name, name, axis.log))
    return blocks


def _summary(result: Dataset, names: list[str]) -> str:
    time, count = result["time"].values, result.attrs["replicates"]
    hidden, names = max(len(names) - MOST_DESCRIBED, 0), names[:MOST_DESCRIBED]
    averaged = [name for name in names if np.isfinite(result.get(f"{name}_average", np.nan))]
    where = f", with {result['condition'].item()}" if "condition" in result.coords else ""
    if averaged and (result.attrs["discard"] or count == 1):
        lead = (
            f"Averaged over {count:,} path{'s' * (count != 1)} from t = {time[0]:g} to {time[-1]:g}"
        )
        parts = [f"`{name}` {plus_minus(*read(result, f'{name}_average'))}" for name in averaged]
    else:
        last = np.flatnonzero(~np.isnan(result[names[0]].values) | (time == time[0]))[-1]
        errors = [
            result[f"{name}_se"].values[last] if f"{name}_se" in result else 0 for name in names
        ]
        lead = f"At t = {time[last]:g}"
        parts = [
            f"`{name}` {plus_minus(result[name].values[last], error)}"
            + (
                f" (sd {result[f'{name}_sd'].values[last]:.3g})"
                if f"{name}_sd" in result and count != 1
                else ""
            )
            for name, error in zip(names, errors, strict=True)
        ]
    more = f", and {hidden:,} more" * bool(hidden)
    return f"{lead}{where}: {', '.join(parts)}{more}."


def _band(result: Dataset, name: str) -> list[Band]:
    if result.attrs["engine"] != "lna":
        return []
    mean, reach = result[name].values, 1.645 * result[f"{name}_sd"].values
    return [Band("5–95%", mean - reach, mean + reach)]


def _curves(result: Dataset, name: str) -> Curves:
    """The solution, or the mean, under each condition; an even selection if there are many."""
    count = result.sizes.get("condition", 0)
    shown = np.unique(np.linspace(0, max(count - 1, 0), MOST_SERIES).round().astype(int))
    parts = (
        {str(result["condition"].values[i]): result.isel(condition=i) for i in shown}
        if count
        else {name: result}
    )
    lines = [
        Line(
            label,
            result["time"].values,
            part[name].values,
            part[f"{name}_se"].values if f"{name}_se" in part else None,
            _band(part, name),
        )
        for label, part in parts.items()
    ]
    caption = f"{len(lines)} of {count} conditions." * (count > len(lines))
    return Curves(name, lines, result.attrs["time_axis"], name, caption=caption)


def _ensemble_plots(result: Dataset, name: str) -> list[Curves]:
    """Paths that swing too fast to follow get a close-up of their own."""
    time, axis = result["time"].values, result.attrs["time_axis"]
    band, samples = result[f"{name}_quantile"].values, result[f"{name}_paths"].values
    crossings = np.flatnonzero(np.diff(samples[0] > band[2].mean()))
    busy = len(crossings) > 4 * MOST_CROSSINGS
    bands = [Band("5–95%", band[0], band[-1]), Band("25–75%", band[1], band[-2])]
    line = Line("mean", time, *read(result, name), bands, None if busy else samples)
    if result.attrs["replicates"] == 1:
        line = Line("path", time, samples[0])
    plots = [Curves(name, [line], axis, name)]
    if busy:
        near = slice(0, max(crossings[MOST_CROSSINGS], 50))
        lines = [Line(f"path {i + 1}", time[near], path[near]) for i, path in enumerate(samples)]
        plots.append(Curves(f"{name}, close up", lines, axis, name))
    return plots
