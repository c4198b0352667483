"""Summaries of independent draws along the first axis, each with its standard error."""

from collections.abc import Sequence

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)  # of the quantiles in a result


def mean_and_spread(draws: Array) -> tuple[Estimate, Estimate]:
    """The mean and the standard deviation. One draw leaves the spread and errors undefined."""
    count, mean = len(draws), draws.mean(axis=0)
    with np.errstate(all="ignore"):
        squares = (draws - mean) ** 2
        variance = squares.sum(axis=0) / np.float64(count - 1)
        excess = (squares**2).mean(axis=0) - variance**2 * (count - 3) / np.float64(count - 1)
        spread_error = np.where(variance == 0, 0, np.sqrt(excess / count / (4 * variance)))
        return Estimate(mean, np.sqrt(variance / count)), Estimate(np.sqrt(variance), spread_error)


def quantiles(draws: Array, levels: Sequence[float]) -> Estimate:
    """The errors come from the order statistics that bracket each quantile at 95%."""
    level = np.asarray(levels)
    reach = 1.96 * np.sqrt(level * (1 - level) / len(draws))
    with np.errstate(all="ignore"):
        low, value, high = np.quantile(
            draws, np.clip([level - reach, level, level + reach], 0, 1), 0
        )
        return Estimate(value, (high - low) / (2 * 1.96) * (1 if len(draws) > 1 else np.nan))
