"""What `spectrum` and `autocorrelation` share: sampling series, and comparing their curves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.paths import Series, drift_warning
from rxdsl.diagnostics import Diagnostic, SimulationError, mistake
from rxdsl.results.blocks import Array, Block, Column, Finding, Table
from rxdsl.results.estimates import dataset, plus_minus, read
from rxdsl.runtime.preflight import require_room
from rxdsl.stats.averages import drifting, sliced
from rxdsl.stats.signals import distances

if TYPE_CHECKING:
    from xarray import Dataset

DEFAULT_SAMPLES, FEWEST_SAMPLES, MOST_SAMPLES = 4096, 16, 2**23
GOLDEN = (5**0.5 - 1) / 2  # multiples of it fall in step with no period
MOST_COMPARED = 4  # in a sentence


def shortest(series: Sequence[Series]) -> float:
    return min(one.paths.span[1] - one.paths.span[0] for one in series)


def check_sampling(bound: Bound, stretch: str) -> None:
    """`stretch` names the argument that gives a length of time within each path."""
    duration, step = shortest(bound.arguments["series"]), bound.arguments["step"]
    if step and duration / step < FEWEST_SAMPLES:
        message = f"a `step` of {step:g} leaves under {FEWEST_SAMPLES} samples in {duration:g}"
        raise mistake("value", message, bound.where("step"))
    length, least = bound.arguments[stretch], 2 * (step or duration / DEFAULT_SAMPLES)
    if length and not least <= length <= duration:
        message = f"`{stretch}` must be from {least:g}, which is two steps, to {duration:g}"
        raise mistake("value", message, bound.where(stretch))


def _resolving_step(
    run: Run, series: Sequence[Series], step: float | None
) -> tuple[float, list[str]]:
    """Look at shorter lags first: no even grid can tell by itself that it is too coarse."""
    duration, paths = shortest(series), series[0].paths
    lags = (step or duration / DEFAULT_SAMPLES) * GOLDEN ** np.arange(16)
    anchors = paths.span[0] + (duration - lags[0]) * (GOLDEN * np.arange(1, 65) % 1)
    times, place = np.unique(anchors[:, None] + np.append(0, lags), return_inverse=True)
    pilot = replace(paths, replicates=min(paths.replicates, 8))
    chosen = [one.value for one in series if one.paths == paths]
    values = run.ask(pilot.request(run, times, chosen), 0, 100).values[0][:, place.reshape(64, -1)]
    with np.errstate(all="ignore"):
        change = ((values[:, :, 1:] - values[:, :, :1]) ** 2).mean(axis=(0, 1)) / (
            2 * values.var(axis=(0, 1, 2))
        )
    forgotten = np.maximum.accumulate(np.nan_to_num(change).max(axis=1)[::-1])[::-1]  # by each lag
    affordable = np.flatnonzero(
        duration / lags * sum(one.paths.replicates for one in series) <= MOST_SAMPLES
    )
    pick = 0 if step else min(int((forgotten > 0.25).sum()), int(affordable.max(initial=0)))
    warning = (
        f"`{series[0].label}` changes a great deal within "
        f"one step of {lags[pick]:.3g}, so its fast "
        "behaviour is missed or shows up at a wrong frequency. "
        "Lower `step`, with fewer or shorter paths if need be."
    )
    return float(lags[pick]), [warning] * bool(forgotten[pick] > 0.7)


def sample(
    run: Run, series: Sequence[Series], step: float | None
) -> tuple[list[Array], float, list[str]]:
    """Each series as (path, time), the step between times, and any warning about that step."""
    step, warnings = _resolving_step(run, series, step)
    sources = list(dict.fromkeys(one.paths for one in series))
    sampled: dict[Series, Array] = {}
    for part, paths in enumerate(sources):
        (start, end), chosen = paths.span, [one for one in series if one.paths == paths]
        count = int((end - start) / step * (1 + 1e-12)) + 1
        require_room(paths.replicates, count, 4 * len(series))  # with room for the transforms
        times = np.minimum(start + step * np.arange(count), end)
        request = paths.request(run, times, [one.value for one in chosen])
        values = run.ask(request, part, len(sources)).values[0]
        sampled |= dict(zip(chosen, np.moveaxis(values, 2, 0), strict=True))
    for one, values in sampled.items():
        if not np.isfinite(values).all():
            message = f"`{one.label}` is undefined or infinite at times (a division by zero?)"
            raise SimulationError(Diagnostic("undefined", message))
    return [sampled[one] for one in series], step, warnings


def compared(
    run: Run,
    series: Sequence[Series],
    sampled: Sequence[Array],
    curves: Sequence[Array],
    axis: tuple[str, Array],
    variables: dict[str, tuple[str, Any]],
    warnings: list[str],
) -> Dataset:
    """A result with the distances between the curves added."""
    labels = [one.label for one in series]
    distance, floor = distances(curves, axis[1])
    variables["distance"] = ("series series2", distance)
    variables["noise_floor"] = ("series series2", floor)
    unsettled = [label for label, x in zip(labels, sampled, strict=True) if drifting(sliced(x))]
    return dataset(
        variables,
        {"series": labels, "series2": labels, axis[0]: axis[1]},
        warnings + drift_warning("the mean of", unsettled),
        resolved=int(not warnings),
        stationary=int(not unsettled),
        time_axis=run.time_axis,
    )


def distance_blocks(result: Dataset, curve: str) -> list[Block]:
    labels = [str(label) for label in result["series"].values]
    if len(labels) < 2:
        return []
    distance, floor = read(result, "distance"), result["noise_floor"].values
    clauses = [
        f"`{labels[j]}` by {plus_minus(*distance.at((0, j)))}"
        + " (no more than noise)"
        * bool(distance.value[0, j] < floor[0, j] + 3 * distance.error[0, j])
        for j in 1 + np.argsort(-distance.value[0, 1:])[:MOST_COMPARED]
    ]
    pairs = np.triu_indices(len(labels), 1)
    columns = [
        Column("series", [labels[i] for i in pairs[0]], code=True),
        Column("other", [labels[j] for j in pairs[1]], code=True),
        Column("distance", *distance.at(pairs)),
        Column("noise floor", floor[pairs]),
    ]
    caption = (
        "The area between two curves. The noise floor is the area that sampling error alone would "
        "leave between equal ones."
    )
    return [
        Finding(
            f"The {curve} of `{labels[0]}` differs from that of "
            f"{', and of '.join(clauses)}, in area between the curves."
        ),
        Table("Distances", columns, caption),
    ]
