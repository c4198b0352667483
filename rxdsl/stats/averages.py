"""Averages over paths and time, with errors that respect correlation along a path.

`slices` is always (path, slice, ...): averages over equal, consecutive stretches of each path.
"""

from collections.abc import Callable, Mapping

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate

ENOUGH_BATCHES = 32  # degrees of freedom for a standard error that is itself good to 12%
MOST_CORRELATION = 0.98
FALSE_ALARM = 1e-4  # the chance that a stationary run is said to drift
NEGLIGIBLE = 1e-4  # a relative drift
SLUGGISH = 0.8  # a correlation between slices that leaves too few independent stretches


def batches(slices: Array) -> Array:
    """The longest stretches that still leave enough of them; whole paths, given enough paths."""
    paths, count = slices.shape[:2]
    sizes = [size for size in range(1, count + 1) if count % size == 0]
    size = max(s for s in sizes if s == 1 or count // s * max(paths - 1, 1) >= ENOUGH_BATCHES)
    return slices.reshape(paths, count // size, size, *slices.shape[2:]).mean(axis=2)


def time_average(slices: Array) -> Estimate:
    with np.errstate(all="ignore"):
        means = batches(slices)
        paths, count = means.shape[:2]
        variance, correlation = _scatter(means)
        error = np.sqrt(_variance_of_mean(variance, correlation, count) / paths)
        constant = (slices == slices[0, 0]).all(axis=(0, 1)) & (paths * count > 1)
        return Estimate(
            np.where(constant, slices[0, 0], means.mean(axis=(0, 1))),
            np.where(constant, 0.0, error),
        )


def smooth_statistics(
    slices: Array, statistics: Callable[[Array], Mapping[str, Array]]
) -> dict[str, Estimate]:
    """Functions of the average, with errors from each batch's influence on them.

    `statistics` works on the trailing axes of its argument, whatever axes come first.
    """
    means, average = batches(slices), time_average(slices).value
    weight = 1 / (means.shape[0] * means.shape[1])
    with np.errstate(all="ignore"):
        values, nudged = statistics(average), statistics(average + weight * (means - average))
        return {
            name: Estimate(value, time_average((nudged[name] - value) / weight).error)
            for name, value in values.items()
        }


def _scatter(means: Array, detrend: bool = False) -> tuple[Array, Array]:
    """The variance of a batch and its correlation with the next, apart from any shared trend."""
    paths, count = means.shape[:2]
    if paths > 1:
        residuals, freedom = means - means.mean(axis=0), (paths - 1) * count
    else:
        residuals, freedom = means - means.mean(axis=1), count - 1 - detrend
        if detrend:
            ramp = (np.arange(count) - (count - 1) / 2).reshape(count, *[1] * (means.ndim - 2))
            residuals = residuals - ramp * (residuals * ramp).sum(axis=1) / (ramp**2).sum()
    squares = (residuals**2).sum(axis=(0, 1))
    lagged = (residuals[:, 1:] * residuals[:, :-1]).sum(axis=(0, 1)) * count / max(count - 1, 1)
    correlation = np.clip(np.nan_to_num(lagged / squares), 0, MOST_CORRELATION)
    return squares / np.float64(freedom), correlation


def _variance_of_mean(variance: Array, correlation: Array, count: int) -> Array:
    """Of `count` terms of a first-order autoregression."""
    rho = correlation
    inflation = (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**count) / (count * (1 - rho) ** 2)
    return variance * inflation / count


def drifting(slices: Array) -> Array:
    """Whether the first sixteenth, or half, differs from the second half beyond chance.

    A few paths that wander too slowly to tell count as drifting too.
    """
    from scipy.special import stdtrit

    paths, count = slices.shape[:2]
    found = np.zeros(slices.shape[2:], bool)
    if count * paths < ENOUGH_BATCHES or count < 2:
        return found
    late = slices[:, count // 2 :]
    level = late.mean(axis=(0, 1))
    threshold = -stdtrit(
        max(paths - 1, 1) * late.shape[1] / 2, FALSE_ALARM / 4 / max(found.size, 1)
    )
    with np.errstate(all="ignore"):
        scatter = _scatter(late, detrend=True)
        for length in (max(count // 16, 1), count // 2):
            noise = _variance_of_mean(*scatter, length) + _variance_of_mean(*scatter, late.shape[1])
            gap = np.abs(slices[:, :length].mean(axis=(0, 1)) - level)
            found |= gap > threshold * np.sqrt(noise / paths) + NEGLIGIBLE * np.abs(level)
        if paths <= ENOUGH_BATCHES:
            variance, correlation = _scatter(slices)
            stretches = paths * count * (1 - correlation)
            found |= (correlation > SLUGGISH) & (stretches < ENOUGH_BATCHES / 2) & (variance > 0)
    return found


def sliced(series: Array, most: int = 64) -> Array:
    """Evenly sampled (path, time, ...) as slices. A remainder at the end is left out."""
    count = min(most, series.shape[1])
    size = series.shape[1] // count
    return (
        series[:, : count * size].reshape(len(series), count, size, *series.shape[2:]).mean(axis=2)
    )
