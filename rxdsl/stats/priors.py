"""Truncated distributions, and draws from them on scrambled Sobol sequences."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate

SCRAMBLES = 16  # independent sequences; their scatter gives the standard errors


class Law(NamedTuple):
    """`family` is SciPy's name for the law of the value or, with `log`, of its logarithm."""

    family: str
    shape: tuple[float, ...]
    log: bool
    lower: float
    upper: float
    log_axis: bool

    def quantile(self, u: Array) -> Array:
        if self.family == "uniform":
            x = self.shape[0] + self.shape[1] * u
        else:
            _, inverse, start, span = _truncated(self)
            x = inverse(start + u * span)
        with np.errstate(over="ignore"):
            return np.clip(np.exp(x) if self.log else x, self.lower, self.upper)

    def log_density(self, x: Array) -> Array:
        """Of places on its axis, within the bounds."""
        with np.errstate(all="ignore"):
            if self.log == self.log_axis:
                own, stretch = x, 0 * x
            else:
                own, stretch = (np.exp(x), x) if self.log_axis else (np.log(x), -np.log(x))
            if self.family == "uniform":
                return stretch - math.log(self.shape[1])
            law, _, _, span = _truncated(self)
            return law.logpdf(own) + stretch - math.log(abs(span))


@lru_cache(maxsize=1024)
def _truncated(prior: Law) -> tuple[Any, Any, float, float]:
    """The whole law, an inverse of it, and the start and span of the levels within the bounds."""
    from scipy import stats

    law, ends = getattr(stats, prior.family)(*prior.shape), (prior.lower, prior.upper)
    low, high = (math.log(end) if end > 0 else -math.inf for end in ends) if prior.log else ends
    # Far in the upper tail, only the survival function has digits.
    level, inverse = (law.sf, law.isf) if low > law.median() else (law.cdf, law.ppf)
    return law, inverse, level(low), level(high) - level(low)


class Axes:
    """Independent priors as one, over points whose coordinates are on each prior's own axis."""

    def __init__(self, laws: Sequence[Law]) -> None:
        self.laws, self.log = laws, np.array([law.log_axis for law in laws])
        self.bounds = np.array([law.quantile(np.array([0.0, 1.0])) for law in laws]).T
        self.low, self.high = self.places(self.bounds)
        flat = [law.family == "uniform" and law.log == law.log_axis for law in laws]
        self._level = -sum(math.log(law.shape[1]) for law in compress(laws, flat))
        self._curved = [index for index, is_flat in enumerate(flat) if not is_flat]

    def places(self, values: Array) -> Array:
        return on_axis(values, self.log)

    def values(self, x: Array) -> Array:
        return np.clip(off_axis(x, self.log), *self.bounds)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        units = rng.uniform(1e-16, 1, (len(self.laws), count))
        return self.places(np.array([*map(Law.quantile, self.laws, units, strict=True)]).T)

    def log_density(self, x: Array) -> Array:
        density = self._level + sum(self.laws[i].log_density(x[:, i]) for i in self._curved)
        inside = ((x > self.low) & (x < self.high)).all(axis=1) & np.isfinite(density)
        return np.where(inside, density, -np.inf)


def on_axis(values: Array, log: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(log, np.log(np.maximum(values, 0)), values)


def off_axis(x: Array, log: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.where(log, np.exp(x), x)


def sobol_points(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Strictly inside the unit cube. Point i belongs to sequence i % SCRAMBLES.

    Dimensions beyond SciPy's table of direction numbers are padded with independent uniform
    draws. Each point stays uniform on the cube, so estimates and their errors remain valid.
    """
    from scipy.stats.qmc import Sobol

    power = max(0, math.ceil(math.log2(count / SCRAMBLES)))
    sobol_dimensions = min(dimensions, Sobol.MAXDIM)
    points = np.empty((count, dimensions))
    for first in range(min(SCRAMBLES, count)):
        own = points[first::SCRAMBLES]
        sequence = Sobol(sobol_dimensions, bits=30, rng=rng).random_base2(power)
        own[:, :sobol_dimensions] = sequence[: len(own)]
    padding = points[:, sobol_dimensions:]
    padding[:] = rng.integers(2**30, size=padding.shape) / 2**30
    points += 2.0**-31
    return points


def over_scrambles(values: Array, statistic: Any) -> Estimate:
    """A statistic of the first axis, with the error that the independent sequences show."""
    parts = np.array(
        [statistic(values[first::SCRAMBLES]) for first in range(min(SCRAMBLES, len(values)))]
    )
    return Estimate(statistic(values), parts.std(axis=0, ddof=1) / math.sqrt(len(parts)))


def region_of(marked: Array, draws: Array) -> tuple[int, bool, float, float]:
    """The one cut that best sets marked draws apart: its column, side, place and share of marks."""
    best = (-1.0, 0, False, 0.0, 0.0)
    for column, values in enumerate(draws.T):
        order = np.argsort(values)
        below = np.cumsum(marked[order]) / marked.sum()
        gap = below - np.cumsum(~marked[order]) / max((~marked).sum(), 1)
        cut = int(np.abs(gap).argmax())
        above = bool(gap[cut] < 0)
        share = 1 - below[cut] if above else below[cut]
        best = max(best, (abs(gap[cut]), column, above, values[order[cut : cut + 2]].mean(), share))
    return best[1:]
