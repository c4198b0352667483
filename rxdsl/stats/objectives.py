"""How far a model is from data. Arrays are (sample, point)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rxdsl.results.blocks import Array

LOGARITHMIC, LAPLACE = ("lognormal", "loglaplace"), ("laplace", "loglaplace")
MOST_SPAN = 3  # times the data's; without a cap, a wrong curve could pass just by being huge


@dataclass(frozen=True, slots=True)
class Fit:
    """One observed series."""

    model: Array
    data: Array
    noise: str | None
    spread: Array  # the noise scale, or 1
    factor: Array  # by which the model was scaled to the data at each point

    @classmethod
    def of(
        cls, model: Array, data: Array, noise: str | None, spread: Array, groups: Array | None
    ) -> Fit:
        """With `groups`, each is multiplied by the factor that fits it best."""
        spread = np.sqrt(model) if noise == "poisson" else np.where(spread > 0, spread, np.nan)
        factor = np.ones(1)
        if groups is not None:
            member, weight = (groups[:, None] == np.unique(groups)).astype(float), spread**-2.0
            if noise == "lognormal":
                factor = np.exp((weight * np.log(data / model)) @ member / (weight @ member))
            else:
                squares = (weight * model**2) @ member
                factor = (weight * model * data) @ member / np.where(squares == 0, 1, squares)
            factor = factor[:, member.argmax(axis=1)]
            model = model * factor
        return cls(model, data, noise, spread, factor)

    @property
    def residual(self) -> Array:
        """In units of the noise scale."""
        gap = (
            np.log(np.maximum(self.model, 0) / self.data)
            if self.noise in LOGARITHMIC
            else self.model - self.data
        )
        return (
            np.where(gap == 0, 0, gap / self.spread)
            if self.noise == "poisson"
            else gap / self.spread
        )

    @property
    def log_likelihood(self) -> Array:
        if self.noise == "poisson":
            from scipy.special import gammaln, xlogy

            mean = np.maximum(self.model, 0)
            return xlogy(self.data, mean) - mean - gammaln(self.data + 1)
        width = self.spread * self.data if self.noise in LOGARITHMIC else self.spread
        if self.noise in LAPLACE:
            return -np.abs(self.residual) - np.log(2 * width)
        return -(self.residual**2) / 2 - np.log(width * math.sqrt(math.tau))

    def squares(self, objective: str, unmoved: Callable[[Array], Array]) -> list[Array]:
        """For `loglik` these give Fisher's information, in which the noise level has a part."""
        if objective != "loglik":
            return [self.model - self.data if objective == "rmse" else 2**0.5 * self.residual]
        moved = np.log(self.model) if self.noise in LOGARITHMIC else self.model
        level = (
            (1 if self.noise in LAPLACE else 2**0.5)
            * np.log(self.spread)
            * np.ones(self.model.shape[1])
        )
        return [moved / unmoved(self.spread), *[level] * (self.noise != "poisson")]

    @property
    def correlation(self) -> Array:
        x, y = (part - part.mean(axis=1, keepdims=True) for part in (self.model, self.data))
        flat = np.abs(x).max(axis=1) <= 1e-12 * np.abs(self.model).max(axis=1)
        return np.where(
            flat, np.nan, (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
        )


def _pooled(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


OBJECTIVES = {
    "rmse": lambda fits: np.sqrt((_pooled([f.model - f.data for f in fits]) ** 2).mean(axis=1)),
    "mean_error": lambda fits: np.abs(_pooled([f.residual for f in fits])).mean(axis=1),
    "max_error": lambda fits: np.abs(_pooled([f.residual for f in fits])).max(axis=1),
    "chi2": lambda fits: (_pooled([f.residual for f in fits]) ** 2).sum(axis=1),
    "loglik": lambda fits: _pooled([f.log_likelihood for f in fits]).sum(axis=1),
    "pearson": lambda fits: np.mean([f.correlation for f in fits], axis=0),
}


JOINED = {  # a distance from those of single experiments, and from their shares of the points
    "rmse": lambda parts, shares: np.sqrt((parts**2 * shares).sum(axis=1)),
    "mean_error": lambda parts, shares: (parts * shares).sum(axis=1),
    "max_error": lambda parts, _: parts.max(axis=1),
    "chi2": lambda parts, _: parts.sum(axis=1),
}


def curve_distance(grid: Array, curve: Array, x: Array, y: Array) -> Array:
    """Twice the largest distance from a point to the polyline, with both axes scaled to span 1."""
    height, reach = (
        np.ptp(curve, axis=1, keepdims=True),
        MOST_SPAN * np.ptp(y, axis=1, keepdims=True),
    )
    height = np.maximum(np.where(reach > 0, np.minimum(height, reach), height), 1e-100)
    grid, x, curve, y = grid / np.ptp(grid), x / np.ptp(grid), curve / height, y / height
    run, rise, y = np.diff(grid), np.diff(curve, axis=1), np.broadcast_to(y, (len(curve), len(x)))
    dx, inverse, worst = x[:, None] - grid[:-1], 1 / (run**2 + rise**2), np.empty(len(curve))
    size = 1 + 2**13 // dx.size  # curves whose work fits in the cache
    for at in (slice(first, first + size) for first in range(0, len(curve), size)):
        dy, up = y[at, :, None] - curve[at, None, :-1], rise[at, None]
        along = np.clip((dx * run + dy * up) * inverse[at, None], 0, 1)
        worst[at] = ((dx - along * run) ** 2 + (dy - along * up) ** 2).min(axis=2).max(axis=1)
    return 2 * np.sqrt(worst)


def half_way(x: Array, y: Array, log: bool) -> Array:
    """Where each curve first crosses the middle of its range; NaN if it is flat."""
    low, high = y.min(axis=1, keepdims=True), y.max(axis=1, keepdims=True)
    gap = y - (low + high) / 2
    first = ((gap[:, 1:] > 0) != (gap[:, :-1] > 0)).argmax(axis=1)
    before, after = (gap[np.arange(len(y)), first + step] for step in (0, 1))
    share, left, right = before / (before - after), x[first], x[first + 1]
    place = left * (right / left) ** share if log else left + share * (right - left)
    return np.where(
        (high - low > 1e-6 * np.maximum(np.abs(low), np.abs(high)))[:, 0], place, np.nan
    )
