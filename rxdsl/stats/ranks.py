"""Sensitivity measures that read only the order of values. Arrays have draws on the first axis."""

from collections.abc import Callable

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate
from rxdsl.stats.variance import REPLICATES, WIDENING

LEVELS = 512  # of an outcome, at which two distributions are compared


def leaving_out(family: Array, statistic: Callable[[Array], Array]) -> Estimate:
    """A statistic of the chosen draws, with the jackknife's error. Draws that depend on each other
    share a `family`, and are left out together.
    """
    part = np.unique(family, return_inverse=True)[1] % REPLICATES
    parts = part.max(initial=0) + 1
    with np.errstate(all="ignore"):
        whole = np.asarray(statistic(part >= 0))
        if parts < 2:
            return Estimate(whole, whole * np.nan)
        others = [statistic(part != left) for left in range(parts)]
        return Estimate(whole, WIDENING * (parts - 1) ** 0.5 * np.std(others, axis=0))


def dependent_quantiles(values: Array, levels: Array, family: Array) -> Estimate:
    """The jackknife is erratic for a quantile, but not for the share of draws below it. So that
    share's error is read back through the quantiles.
    """
    ordered, count = np.sort(values, axis=0), len(values)
    found, errors = np.quantile(ordered, levels, axis=0), []
    for level, quantile in zip(levels, found, strict=True):
        below = values <= quantile
        share = leaving_out(family, lambda chosen, below=below: below[chosen].mean(axis=0)).error  # type: ignore[misc]
        share = np.fmax(share, np.sqrt(level * (1 - level) / count))
        ends = np.rint(np.clip([level - 2 * share, level + 2 * share], 0, 1) * (count - 1)).astype(
            int
        )
        low, high = np.take_along_axis(ordered, ends, axis=0)
        errors.append((high - low) * share * (count - 1) / np.maximum(ends[1] - ends[0], 1))
    return Estimate(found, np.array(errors))


def partial_correlations(inputs: Array, outputs: Array) -> Array:
    """By (input, output), each with all other inputs held fixed."""
    x, y = inputs - inputs.mean(axis=0), outputs - outputs.mean(axis=0)
    inverse = np.linalg.inv(x.T @ x)
    slopes = inverse @ (x.T @ y)
    left = ((y - x @ slopes) ** 2).sum(axis=0)
    with np.errstate(all="ignore"):
        return slopes / np.sqrt(slopes**2 + left * np.diag(inverse)[:, None])


def levels_of(values: Array) -> Array:
    """Equal values share a level."""
    from scipy.stats import rankdata

    return ((rankdata(values, "min", axis=0) - 1) * min(LEVELS, len(values)) // len(values)).astype(
        int
    )


def class_counts(levels: Array, classes: Array, count: int) -> Array:
    """How many draws of each class lie at or below each level, by (column, class, level)."""
    cells = (np.arange(levels.shape[1]) * count + classes[:, None]) * LEVELS + levels
    found = np.bincount(cells.ravel(), minlength=levels.shape[1] * count * LEVELS)
    return found.reshape(-1, count, LEVELS).cumsum(axis=2)


def slice_distances(levels: Array, slices: Array, count: int) -> Array:
    """Kolmogorov-Smirnov distances of each slice from the whole, by (column, slice)."""
    below = class_counts(levels, slices, count)
    whole = below.sum(axis=1, keepdims=True) / len(levels)
    return np.abs(below / np.maximum(below[..., -1:], 1) - whole).max(axis=2)


def class_distances(levels: Array, marked: Array) -> Array:
    """The same between the marked draws and the rest, by column."""
    below = class_counts(levels, marked.astype(int), 2)
    with np.errstate(all="ignore"):
        return np.abs(np.diff(below / below[..., -1:], axis=1)).max(axis=(1, 2))
