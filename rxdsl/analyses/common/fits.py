"""The model against its data, at the declared values or at others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rxdsl.analyses.common.ensembles import MOST_SERIES, RowAxis
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import StudyError
from rxdsl.model.course import Course
from rxdsl.model.expr import Expr
from rxdsl.results.blocks import Array, Band, Block, Caution, Curves, Finding, Line
from rxdsl.runtime.objectives import fit_of
from rxdsl.runtime.outcomes import Outcomes
from rxdsl.runtime.sampling import Batch
from rxdsl.stats.objectives import LAPLACE, LOGARITHMIC, Fit

if TYPE_CHECKING:
    from xarray import Dataset

CUMULATIVE, IN_A_PANEL = "Distribution of ", 6
KEY = "Points are data, and lines the model."
MOST_BARS = 40  # on one curve; more would hide it
MOST_PLOTTED = 24  # series
POINT = (
    "series",
    "curve",
    "axis",
    "log",
    "x",
    "lower",
    "model",
    "upper",
    "data",
    "noise",
    "scatter",
)


def against_data(outcomes: Outcomes, workers: int | None) -> list[Block]:
    blocks: list[Block] = []
    batch = Batch(outcomes.model, {}, 1, (), workers, tolerant=False)
    for name, course in outcomes.courses.items():
        for series in (
            course.experiment.comparisons
            if course.experiment.engine in (None, "ode") and not course.variates
            else ()
        ):
            try:
                with np.errstate(all="ignore"):
                    blocks += _series(outcomes, batch, course, series)
            except StudyError as error:
                blocks.append(
                    Caution(
                        f"`{name}` fails at the declared values: {error.diagnostics[0].message}."
                    )
                )
                break
    return blocks


def _fit(outcomes: Outcomes, batch: Batch, course: Course, name: str) -> tuple[Fit, RowAxis]:
    experiment = course.experiment
    assert experiment.span is not None
    frame = experiment.frame.take(course.experiment.measured(name))
    if grouping := experiment.comparisons[name].grouping:  # each has a curve of its own
        numbers = (frame.values[grouping] + 1).astype(int).astype(str)
        frame = replace(frame, conditions={**frame.conditions, "scale group": numbers})
    with np.errstate(all="ignore"):
        fit = fit_of(outcomes, course, name, experiment.span)[0](batch)
    return fit, RowAxis.of(frame)


def _fits(
    space: Space, given: Mapping[Expr, Any], count: int
) -> dict[tuple[str, str], tuple[Fit, RowAxis]]:
    run = space.run
    batch = Batch(
        run.model, space.fixed | dict(given), count, (), run.workers, count > 1, space.manner
    )
    return {
        (course.experiment.name, name): _fit(run.outcomes, batch, course, name)
        for course, name in space.outcome.uses.series
    }


def predictions(
    space: Space, given: Mapping[Expr, Any], count: int
) -> dict[tuple[str, str], tuple[Array, RowAxis]]:
    """The model's values for each series of data that the outcome reads, by (sample, point)."""
    return {key: (fit.model, axis) for key, (fit, axis) in _fits(space, given, count).items()}


def fitted_points(
    spaces: Sequence[Space], given: Mapping[Expr, Any], count: int
) -> dict[str, tuple[str, Any]]:
    """Each data point beside the model: its median over `count` draws, and their 90% band."""
    fits, points = (
        {key: fit for space in spaces for key, fit in _fits(space, given, count).items()},
        [],
    )
    for key, (fit, axis) in fits.items():
        sound = np.isfinite(fit.model).all(axis=1)
        band = (
            np.quantile(fit.model[sound], [0.05, 0.5, 0.95], axis=0)
            if sound.any()
            else fit.model[[0] * 3]
        )
        own, scatter = np.broadcast_to(fit.data, fit.model.shape)[0], _scatter(fit)
        noise = _stated_noise(fit)
        points += [
            (
                ".".join(key),
                label,
                axis.name,
                axis.log,
                axis.x[at],
                *band[:, at],
                own[at],
                noise[at],
                scatter,
            )
            for label, rows in axis.series.items()
            for at in rows
        ]
    points += [point for space in spaces for point in _distributions(space, given, count)]
    return {
        f"fit_{key}": ("point", list(cells))
        for key, cells in zip(POINT, zip(*points, strict=True), strict=False)
    }


def _distributions(
    space: Space, given: Mapping[Expr, Any], count: int
) -> Iterator[tuple[Any, ...]]:
    """The share of cells up to each value, in the model and in the data."""
    run = space.run
    batch = Batch(run.model, space.fixed | dict(given), count, (), run.workers, True, space.manner)
    for one in space.outcome.uses.snapshots:
        cells, at = one.cells(batch), np.unique(np.linspace(0, len(one.values) - 1, 40).astype(int))
        shares = np.array([(cells <= value).mean(axis=0) for value in one.values[at]])
        for value, band, seen in zip(
            one.values[at],
            np.quantile(shares, [0.05, 0.5, 0.95], axis=1).T,
            one.levels[at],
            strict=True,
        ):
            yield (
                f"{CUMULATIVE}{one.course.experiment.name}.{one.name}",
                one.label,
                one.name,
                False,
                value,
                *band,
                seen,
                np.nan,
                np.nan,
            )


def _stated_noise(fit: Fit) -> Array:
    """The standard deviation of each measurement, roughly; its median, if it is fitted."""
    data, spread = (np.broadcast_to(part, fit.model.shape) for part in (fit.data, fit.spread))
    factor = (data[0] if fit.noise in LOGARITHMIC else 1) * (2**0.5 if fit.noise in LAPLACE else 1)
    return np.sort(spread, axis=0)[len(spread) // 2] * factor * (1 if fit.noise else np.nan)


def _scatter(fit: Fit) -> float:
    """Of the data about the best of the draws, in units of their noise; NaN if that is near 1."""
    from scipy.special import chdtr

    with np.errstate(all="ignore"):
        size, squares = fit.model.shape[1], np.fmin.reduce((fit.residual**2).sum(axis=1))
    if fit.noise != "poisson" and np.ptp(np.atleast_2d(fit.spread), axis=0).any():
        return np.nan  # the noise is fitted, not stated
    squares /= 1 + (fit.noise in LAPLACE)
    odd = chdtr(max(size - 3, 1), squares) < 1e-3 or chdtr(size, squares) > 1 - 1e-4
    return (
        (squares / size) ** 0.5
        if fit.noise and size >= 5 and odd and not 0.4 < squares / size < 2.5
        else np.nan
    )


def report_points(result: Dataset) -> list[Block]:
    if "point" not in result.dims:
        return []
    series, curves, axes, log, x, low, model, high, data, noise, scatter = (
        result.get(f"fit_{key}", np.nan * result["fit_x"]).values for key in POINT
    )
    blocks: list[Block] = []
    for title in list(dict.fromkeys(series))[:MOST_PLOTTED]:
        own = np.flatnonzero(series == title)
        parts = [(str(label), own[curves[own] == label]) for label in dict.fromkeys(curves[own])]
        height = "share of cells below" if title.startswith(CUMULATIVE) else str(title)
        for first in range(0, min(len(parts), 2 * MOST_SERIES), IN_A_PANEL):
            band = (low, high) if "draws" in result else None
            lines = _lines(parts[first : first + IN_A_PANEL], x, model, data, noise, band)
            heading, axis = f"{title} against its data", str(axes[own[0]])
            blocks.append(Curves(heading, lines, axis, height, bool(log[own[0]]), caption=KEY))
        if (ratio := scatter[own[0]]) < 1:
            text = (
                f"are {1 / ratio:.2g} times the scatter of the data about the best fit"
                if ratio > 1e-3
                else "dwarf the scatter of the data about the best fit"
            )
            blocks.append(
                Finding(
                    f"The stated errors of `{title}` {text}, so they "
                    "may be overstated, or shared between points."
                )
            )
        elif ratio > 1:
            blocks.append(
                Finding(
                    f"Even the best fit misses `{title}` by {ratio:.2g} times its "
                    "stated errors: they are too small, or the model does not fit."
                )
            )
    return blocks


def _lines(
    parts: list[tuple[str, Array]],
    x: Array,
    model: Array,
    data: Array,
    noise: Array,
    band: tuple[Array, Array] | None = None,
) -> list[Line]:
    lines = []
    for colour, (label, at) in enumerate(parts):
        error = noise[at] if np.isfinite(noise[at]).all() and len(at) <= MOST_BARS else None
        lines.append(Line(label or "data", x[at], data[at], error, style="points", colour=colour))
        lines.append(
            Line(
                f"model {label}".strip(),
                x[at],
                model[at],
                bands=[Band("5–95% of draws", band[0][at], band[1][at])] if band else (),
                style="line" if len(at) > 1 else "points",
                colour=colour if label else 1,
                in_legend=not label,
            )
        )
    return lines


def _series(outcomes: Outcomes, batch: Batch, course: Course, name: str) -> list[Block]:
    (fit, axis), title = _fit(outcomes, batch, course, name), f"{course.experiment.name}.{name}"
    residual, lines = (
        fit.residual[0],
        _lines(axis.shown(), axis.x, fit.model[0], fit.data[0], _stated_noise(fit)),
    )
    residuals = [
        Line(label or "residual", axis.x[at], residual[at], style="points", colour=colour)
        for colour, (label, at) in enumerate(axis.shown())
    ]
    zero = Line("zero", np.array([axis.x.min(), axis.x.max()]), np.zeros(2), colour=len(residuals))
    unit = "residual, in units of the noise" if fit.noise else "model − data"
    summary = (
        "a root mean square of "
        f"{np.sqrt(np.mean(residual**2)):.3g}{' noise levels' * bool(fit.noise)}"
    )
    caption = f"The first {MOST_SERIES} of {len(axis.series)} series." * (
        len(axis.series) > MOST_SERIES
    )
    return [
        Finding(
            f"At the declared values, `{title}` misses its "
            f"{len(residual):,} data points by {summary}."
        ),
        Curves(
            f"{title} against its data",
            lines,
            axis.name,
            name,
            axis.log,
            caption=f"{KEY} {caption}",
        ),
        Curves(f"Residuals of {title}", [*residuals, zero], axis.name, unit, axis.log),
    ]
