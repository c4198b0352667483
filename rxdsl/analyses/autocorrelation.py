"""Autocorrelation of stationary paths."""

from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.arguments import Positive
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.curves import check_sampling, compared, distance_blocks, sample
from rxdsl.analyses.common.paths import SeriesList
from rxdsl.results.blocks import Block, Curves, Finding, Line
from rxdsl.results.estimates import plus_minus, read, stack
from rxdsl.stats.averages import smooth_statistics, time_average
from rxdsl.stats.signals import lagged_products, lags_until_faded

if TYPE_CHECKING:
    from xarray import Dataset


def autocorrelation(
    run: Run, series: SeriesList, step: Positive | None = None, until: Positive | None = None
) -> Dataset:
    """Estimate how long observed quantities remember their past, and compare them.

    - `series`: what a `simulate` observes, such as `paths.X`, or a list of them.
    - `step`: the time between samples. By default it is short enough to follow the first series.
    - `until`: the longest lag. The default goes on until the curves have faded, and at most to a
      quarter of the run.

    The result holds `autocovariance` by `series` and `lag`, which starts at the variance, and
    `autocorrelation`, which starts at 1. `distance` is the area between two autocovariances, and
    `noise_floor` the area that sampling error alone would leave.
    """
    sampled, step, warnings = sample(run, series, step)
    samples = min(values.shape[1] for values in sampled)
    if until:
        lags = min(round(until / step), samples - 1)
    else:
        lags = max(
            lags_until_faded(time_average(lagged_products(x, samples // 4))) for x in sampled
        )
    curves = [lagged_products(values, lags) for values in sampled]
    scaled = (smooth_statistics(curve, lambda c: {"r": c / c[..., :1]})["r"] for curve in curves)
    variables = {
        "autocovariance": ("series lag", stack(map(time_average, curves))),
        "autocorrelation": ("series lag", stack(scaled)),
    }
    return compared(
        run, series, sampled, curves, ("lag", step * np.arange(lags + 1)), dict(variables), warnings
    )


def check(bound: Bound) -> None:
    check_sampling(bound, "until")


def report(result: Dataset) -> list[Block]:
    labels, lag = result["series"].values, result["lag"].values
    covariance, correlation = read(result, "autocovariance"), result["autocorrelation"].values[0]
    text = f"`{labels[0]}` has a variance of {plus_minus(*covariance.at((0, 0)))}"
    if (faded := np.flatnonzero(correlation < np.exp(-1))).size:
        around = [faded[0], faded[0] - 1]
        memory = np.interp(np.exp(-1), correlation[around], lag[around])
        after = (
            f"after about {memory:.2g}"
            if result.attrs["resolved"] and faded[0] > 1
            else "within one step"
        )
        text += f", and its autocorrelation falls to 1/e {after}"
    elif np.isfinite(correlation).all():
        text += f", and its autocorrelation is still above 1/e after {lag[-1]:.3g}"
    lines = [Line(str(name), lag, *covariance.at(i)) for i, name in enumerate(labels)]
    axis = result.attrs["time_axis"].replace("time", "lag")
    plot = Curves("Autocovariance", lines, axis, "autocovariance")
    return [Finding(f"{text}."), plot, *distance_blocks(result, "autocovariance")]
