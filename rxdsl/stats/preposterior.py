"""How much of a forecast's variance a measurement would remove, judged from draws of both."""

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate
from rxdsl.stats.objectives import LAPLACE, LOGARITHMIC
from rxdsl.stats.ranks import leaving_out

MOST_COMPARED, CHUNK = 8192, 256  # draws; imagined results that are weighed at once


class Measurement:
    """Some noisy points. Arrays are (draw, point)."""

    def __init__(self, model: Array, noise: str, spread: Array) -> None:
        self.noise, self.spread = noise, np.broadcast_to(spread, model.shape)
        if noise in (*LOGARITHMIC, "poisson"):
            model = np.maximum(model, 1e-300)
        self.model = np.log(model) if noise in LOGARITHMIC else model

    @property
    def variance(self) -> Array:
        if self.noise == "poisson":
            return self.model.mean(axis=0)
        return (self.spread**2).mean(axis=0) * (1 + (self.noise in LAPLACE))

    def imagined(self, at: Array, rng: np.random.Generator) -> Array:
        if self.noise == "poisson":
            return rng.poisson(self.model[at]).astype(float)
        return (rng.laplace if self.noise in LAPLACE else rng.normal)(
            self.model[at], self.spread[at]
        )

    def log_likelihoods(self, seen: Array) -> Array:
        """By (result, draw), but for a constant."""
        model, spread = self.model[:MOST_COMPARED], self.spread[:MOST_COMPARED]
        if self.noise == "poisson":
            return seen @ np.log(model).T - model.sum(axis=1)
        level = np.log(spread).sum(axis=1)
        if self.noise in LAPLACE:
            gaps = (
                np.abs(z[:, None] - m) / s
                for z, m, s in zip(seen.T, model.T, spread.T, strict=True)
            )
            return -sum(gaps, level)
        seen, model, weight = seen - model[0], model - model[0], spread**-2.0
        terms = np.hstack([weight * model, -weight / 2])
        return np.hstack([seen, seen**2]) @ terms.T - (level + (weight * model**2).sum(axis=1) / 2)


def variance_reduction(
    forecast: Array, parts: list[Measurement], family: Array, tries: int, rng: np.random.Generator
) -> Estimate:
    """The share of the variance, summed over the forecast's rows.

    Two estimates fall short in different ways, so the better one counts. A straight-line fit misses
    what is curved; reweighting misses what a measurement says more finely than the draws are
    spaced.
    """
    forecast = forecast - forecast.mean(axis=0)
    straight, curved = (
        _regressed(forecast, parts, family),
        _reweighted(forecast, parts, family, tries, rng),
    )
    gap = np.maximum(curved.value - straight.value, 0)
    if gap > np.hypot(curved.error, straight.error):
        return Estimate(np.clip(curved.value, 0, 1), curved.error)
    return Estimate(np.clip(straight.value, 0, 1), np.hypot(straight.error, gap))


def promise_of_points(forecast: Array, part: Measurement) -> Array:
    """The variance that each point alone removes, by a straight-line fit."""
    x, y = (one - one.mean(axis=0) for one in (part.model, forecast))
    return ((x.T @ y / len(x)) ** 2).sum(axis=1) / (x.var(axis=0) + part.variance)


def _regressed(forecast: Array, parts: list[Measurement], family: Array) -> Estimate:
    signals = np.hstack([part.model / np.sqrt(part.variance) for part in parts])
    signals = signals - signals.mean(axis=0)
    strengths, directions = np.linalg.eigh(signals.T @ signals / len(signals))
    signals = signals @ directions[:, strengths >= min(1e-5, strengths[-1])]

    def share(chosen: Array) -> Array:
        x, y = (one[chosen] - one[chosen].mean(axis=0) for one in (signals, forecast))
        inverse, cross = np.linalg.inv(x.T @ x + len(x) * np.eye(x.shape[1])), x.T @ y
        chance = np.trace(inverse @ (x.T @ x)) / len(x)
        return ((cross * (inverse @ cross)).sum() / (y * y).sum() - chance) / (1 - chance)

    return leaving_out(family, share)


def _reweighted(
    forecast: Array, parts: list[Measurement], family: Array, tries: int, rng: np.random.Generator
) -> Estimate:
    """The draw that made a result, and another that explains it, are two draws of its posterior."""
    asked, others = rng.permutation(len(forecast))[:tries], forecast[:MOST_COMPARED]
    squares, after = (forecast**2).sum(axis=1), []
    for at in np.array_split(asked, -(-len(asked) // CHUNK)):
        fits = sum((part.log_likelihoods(part.imagined(at, rng)) for part in parts), np.zeros(1))
        fits[family[at, None] == family[: len(others)]] = -1e300
        weights = np.exp(np.maximum(fits - fits.max(axis=1, keepdims=True), -50), dtype=np.float32)
        means = (
            weights
            @ np.column_stack([others, squares[: len(others)]])
            / weights.sum(axis=1, dtype=float)[:, None]
        )
        after.append(squares[at] + means[:, -1] - 2 * (means[:, :-1] * forecast[at]).sum(axis=1))
    left, before = np.concatenate(after), squares[asked] + squares.mean()
    return leaving_out(family[asked], lambda chosen: 1 - left[chosen].sum() / before[chosen].sum())
