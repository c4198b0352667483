"""RS-HDMR: a sparse expansion in orthonormal polynomials of one and two uniform variables.

Terms are taken in while they stand out from the residual, so the data choose each degree.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate

HIGHEST, HIGHEST_IN_PAIRS = 20, 8  # degrees
MOST_TERMS, ROUNDS, CHUNK = 1200, 6, 2048
MOST_KEPT = 2**24  # numbers of the basis that are kept between rounds
MOST_SEARCHED = 6  # independent shapes among the rows in which terms are looked for


def legendre(units: Array) -> Array:
    """With the degrees on a new first axis."""
    x, found = 2 * units - 1, np.empty((HIGHEST + 1, *units.shape))
    ratios = [n / (4 * n * n - 1) ** 0.5 if n else 0 for n in range(HIGHEST + 1)]
    found[0], found[1] = 1, x / ratios[1]
    for n in range(1, HIGHEST):
        found[n + 1] = (x * found[n] - ratios[n] * found[n - 1]) / ratios[n + 1]
    return found


@dataclass(frozen=True, slots=True)
class Expansion:
    terms: Array  # each is (variable, degree, variable, degree); the last degree may be 0
    coefficients: Array  # (term, row)
    residual: Estimate  # the variance left, by row
    count: int
    size: int

    def shares(self) -> dict[str, Estimate]:
        noise = self.residual.value / (self.count - len(self.terms) - 1)  # in a squared coefficient
        power = np.zeros((self.size, self.size, len(noise)))
        first, other = (
            self.terms[:, 0],
            np.where(self.terms[:, 3] > 0, self.terms[:, 2], self.terms[:, 0]),
        )
        np.add.at(power, (first, other), np.maximum(self.coefficients**2 - noise, 0))
        variance, diagonal = (
            power.sum(axis=(0, 1)) + self.residual.value,
            np.eye(self.size, dtype=bool)[..., None],
        )
        explained, power = (
            power.sum(axis=(0, 1)),
            np.where(diagonal, power, power + np.swapaxes(power, 0, 1)),
        )

        def share(part: Array) -> Estimate:
            value = part / variance
            spread = 4 * noise * (part * (1 - value) ** 2 + (explained - part) * value**2)
            # Terms too small to be told from the residual may be missing.
            return Estimate(
                value,
                np.sqrt(
                    np.abs(spread) + (value * self.residual.error) ** 2 + (HIGHEST * noise) ** 2
                )
                / variance,
            )

        with np.errstate(all="ignore"):
            return {
                "first": share(power[np.arange(self.size), np.arange(self.size)]),
                "second": share(np.where(diagonal, np.nan, power)),
                "total": share(power.sum(axis=1)),
                "explained": share(explained),
            }

    def components(self, grid: Array) -> Array:
        """The first-order functions, by (variable, grid, row)."""
        found, basis = np.zeros((self.size, len(grid), self.coefficients.shape[1])), legendre(grid)
        for (variable, degree, _, other), weights in zip(
            self.terms, self.coefficients, strict=True
        ):
            if not other:
                found[variable] += basis[degree, :, None] * weights
        return found


class _Regression:
    """Least squares on a growing set of terms, a chunk of the draws at a time."""

    def __init__(self, units: Array, values: Array) -> None:
        self.units, self.values, self.starts = units, values, range(0, len(units), CHUNK)
        self.rounds = [np.zeros((1, 4), int)]  # the terms that each added; first the constant
        self.gram, self.right = np.array([[float(len(units))]]), values.sum(axis=0)[None]
        kept = MOST_KEPT // (CHUNK * units.shape[1] * (HIGHEST + 1))
        self.basis = lru_cache(kept + 1)(
            lambda at: legendre(np.ascontiguousarray(units[at : at + CHUNK].T))
        )
        self.columns = lru_cache(ROUNDS * (1 + MOST_KEPT // (CHUNK * MOST_TERMS)) * 2)(
            self._columns
        )

    @property
    def terms(self) -> Array:
        return np.concatenate(self.rounds)[1:]

    def _columns(self, at: int, index: int) -> Array:
        i, p, j, q = self.rounds[index].T
        return self.basis(at)[p, i] * self.basis(at)[q, j]

    def add(self, terms: Array) -> tuple[Array, Array]:
        """Coefficients and residuals. A nearly orthonormal basis makes the Gram matrix safe."""
        self.rounds.append(terms)
        old, every = len(self.gram), range(len(self.rounds))
        self.gram = np.pad(self.gram, (0, len(terms)))
        self.right = np.pad(self.right, ((0, len(terms)), (0, 0)))
        for at in self.starts:
            parts = [self.columns(at, index) for index in every]
            self.gram[old:] += np.hstack([parts[-1] @ part.T for part in parts])
            self.right[old:] += parts[-1] @ self.values[at : at + CHUNK]
        self.gram[:old, old:] = self.gram[old:, :old].T
        weights = np.linalg.solve(self.gram, self.right)
        pieces = np.split(weights, np.cumsum([*map(len, self.rounds)])[:-1])
        fitted = [sum(self.columns(at, i).T @ pieces[i] for i in every) for at in self.starts]
        return weights[1:], self.values - np.concatenate(fitted)

    def scores(self, shapes: Array, pairs: bool) -> tuple[Array, Array]:
        """How far each possible term stands out from some residuals of unit variance, in errors."""
        size = self.units.shape[1]
        width = size * HIGHEST_IN_PAIRS * pairs
        single = np.zeros((HIGHEST * size, shapes.shape[1]))
        double = np.zeros((width, width, shapes.shape[1]))
        for at in self.starts:
            part = shapes[at : at + CHUNK]
            basis = self.basis(at)[1:].reshape(-1, len(part))
            single += basis @ part
            low = basis[:width].astype(np.float32)
            for index, shape in enumerate(part.T.astype(np.float32)):
                double[..., index] += (low * shape) @ low.T
        p, i = np.divmod(np.arange(len(single)), size)
        a, b = np.nonzero(np.less.outer(i[:width], i[:width]))
        terms = np.hstack([[i, p + 1, i, 0 * i], [i[a], p[a] + 1, i[b], p[b] + 1]]).T
        return terms, np.abs(np.vstack([single, double[a, b]])).max(axis=1) / len(shapes) ** 0.5


def expand(units: Array, values: Array, order: int) -> Expansion:
    count, size = units.shape
    values = values - values.mean(axis=0)
    scale = np.maximum(values.std(axis=0), 1e-300)
    terms, residuals, weights = np.zeros((0, 4), int), values, np.zeros((0, values.shape[1]))
    regression = _Regression(units, values)
    for _ in range(ROUNDS):
        relative = residuals / scale
        strengths, mixes = np.linalg.eigh(relative.T @ relative / count)
        searched = np.flatnonzero(strengths > 1e-8)[-MOST_SEARCHED:]
        if not len(searched):
            break
        candidates, scores = regression.scores(
            relative @ mixes[:, searched] / np.sqrt(strengths[searched]), order > 1
        )
        # Chance alone lets about one term past this bar.
        standing = np.flatnonzero(scores > np.sqrt(2 * np.log(len(scores) * len(searched))) - 0.7)
        room = min(MOST_TERMS, count // 5) - len(terms)
        if not len(standing) or room <= 0:
            break
        weights, residuals = regression.add(
            candidates[standing[np.argsort(-scores[standing])[:room]]]
        )
        terms = regression.terms
    for kept in (regression.basis, regression.columns):
        kept.cache_clear()  # they are in a cycle, and would wait for the collector
    squares = residuals**2 * count / (count - len(terms) - 1)
    return Expansion(
        terms,
        weights,
        Estimate(squares.mean(axis=0), squares.std(axis=0) / count**0.5),
        count,
        size,
    )
