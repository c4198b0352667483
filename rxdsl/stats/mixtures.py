"""Mixtures fitted to a sample, as proposals for a sampler."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from rxdsl.results.blocks import Array

MOST_PARTS, MOST_FITTED, ITERATIONS = 64, 3000, 5
FREEDOM, WIDER = 20, 1.15  # of a fitted part, as a proposal with thin tails would trap points
BROAD_SHARE, BROAD_SCALE = 0.03, 1.5  # of a last part that covers the tails and the gaps


class Proposal(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> Array: ...

    def log_density(self, x: Array) -> Array: ...


def log_sum(parts: Array) -> Array:
    """Of exponentials, over the first axis."""
    top = np.nan_to_num(parts.max(axis=0), neginf=0)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(parts - top).sum(axis=0))


class Mixture:
    def __init__(
        self, weights: Array, means: Array, factors: Array, freedom: float = FREEDOM
    ) -> None:
        """Each part is a Student's t, with the Cholesky factor of its scale."""
        self.freedom = freedom
        self.weights, self.means, self.factors = weights / weights.sum(), means, factors
        self._centre, self._whiteners = means[0], np.linalg.inv(factors)
        self._precisions = self._whiteners.mT @ self._whiteners
        self._offsets = self._whiteners @ (means - self._centre)[..., None]
        volumes = np.log((math.pi * freedom) ** 0.5 * np.diagonal(factors, axis1=1, axis2=2)).sum(
            axis=1
        )
        self._power = (freedom + means.shape[1]) / 2
        volumes += math.lgamma(freedom / 2) - math.lgamma(self._power)
        self._levels = (np.log(self.weights) - volumes)[:, None]

    def parts(self, x: Array) -> Array:
        """The log of each part's share of the density, by (part, point)."""
        white = self._whiteners @ (x - self._centre).T - self._offsets
        return self._levels - self._power * np.log1p(
            np.einsum("kdn,kdn->kn", white, white) / self.freedom
        )

    def log_density(self, x: Array) -> Array:
        return log_sum(self.parts(x))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        part = rng.choice(len(self.weights), count, p=self.weights)
        noise = rng.standard_normal((count, self.means.shape[1])) / np.sqrt(
            rng.chisquare(self.freedom, (count, 1)) / self.freedom
        )
        return self.means[part] + _by_part(self.factors, part, noise)

    def moved(self, x: Array, parts: Array, moves: Array, rng: np.random.Generator) -> Array:
        """A move that is reversible under the mixture, within a part that the point may belong to.

        Up to 1, it is a Crank-Nicolson step of that size. A whole number -k draws k coordinates
        again, given the others. An infinite one is a fresh draw.
        """
        odds = np.where(moves > 1, np.log(self.weights)[:, None], parts)
        bounds = np.exp(odds - odds.max(axis=0)).cumsum(axis=0)
        part = (bounds[:-1] < rng.random(len(x)) * bounds[-1]).sum(axis=0)
        steps, noise = np.clip(moves, 0, 1)[:, None], rng.standard_normal(x.shape)
        gaps = x - self.means[part]
        # A t is a Gaussian of random width, so the width is drawn too, given the point.
        reach = np.exp((self._levels[part, 0] - parts[part, np.arange(len(x))]) / self._power)
        degrees = np.where(moves > 1, self.freedom, 2 * self._power)
        noise *= np.sqrt(self.freedom * np.where(moves > 1, 1, reach) / rng.chisquare(degrees))[
            :, None
        ]
        new = x + (np.sqrt(1 - steps**2) - 1) * gaps + steps * _by_part(self.factors, part, noise)
        for count in np.unique(moves[moves < 0]):
            at = np.flatnonzero(moves == count)
            own, chosen = (
                part[at],
                rng.random((len(at), x.shape[1])).argsort(axis=1)[:, : int(-count)],
            )
            pull = _by_part(
                self._whiteners.mT, own, noise[at] - _by_part(self._whiteners, own, gaps[at])
            )
            block = self._precisions[own[:, None, None], chosen[:, :, None], chosen[:, None]]
            block *= 1 + 1e-13 * np.eye(int(-count))
            new[at[:, None], chosen] += np.linalg.solve(
                block, np.take_along_axis(pull, chosen, 1)[..., None]
            )[..., 0]
        return new


def _by_part(matrices: Array, part: Array, vectors: Array) -> Array:
    if vectors.size * vectors.shape[1] < 2**16:
        return (matrices[part] @ vectors[..., None])[..., 0]
    found = np.empty_like(vectors)
    for index in np.unique(part):
        found[part == index] = vectors[part == index] @ matrices[index].T
    return found


class Blend:
    """Several proposals as one."""

    def __init__(self, parts: Sequence[Proposal], shares: Array) -> None:
        self.parts, self.shares = parts, shares / shares.sum()

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(count, self.shares).tolist()
        return rng.permutation(
            np.vstack([part.draw(n, rng) for part, n in zip(self.parts, counts, strict=True) if n])
        )

    def log_density(self, x: Array) -> Array:
        return log_sum(np.log(self.shares)[:, None] + [part.log_density(x) for part in self.parts])


def fit_mixture(x: Array, rng: np.random.Generator) -> Mixture:
    """Every part is split in two, for as long as the fit gains more than its freedom explains."""
    x = rng.permutation(x[np.unique(x.sum(axis=1), return_index=True)[1]])[:MOST_FITTED]
    (count, size), shares = x.shape, np.ones((1, len(x)))
    whole = best = _from_shares(x, shares)
    fit, freedom = best.log_density(x).sum(), (size + 1) * (size + 2) / 2
    while 2 * len(shares) <= min(MOST_PARTS, count / (3 * size + 6)):
        shares = np.vstack([_halves(x, share) for share in shares])
        for _ in range(ITERATIONS):
            trial = _from_shares(x, shares[shares.sum(axis=1) > 2])
            density = log_sum(parts := trial.parts(x))
            shares = np.exp(parts - density)
        if density.sum() - fit <= freedom * (len(shares) - len(best.weights)) + 1:
            break
        best, fit = trial, density.sum()
    return Mixture(
        np.append(best.weights, BROAD_SHARE),
        np.vstack([best.means, whole.means]),
        np.vstack([WIDER * best.factors, BROAD_SCALE * whole.factors]),
    )


def _from_shares(x: Array, shares: Array) -> Mixture:
    counts, size = shares.sum(axis=1), x.shape[1]
    means = shares @ x / counts[:, None]
    gaps = x.T - means[..., None]
    scatter = (gaps * shares[:, None]) @ np.swapaxes(gaps, 1, 2)
    typical, borrowed = scatter.sum(axis=0) / counts.sum(), 1 + size / 8
    # With fewer points than dimensions, only the diagonal keeps every direction open.
    ridge = np.diag(typical) * (1e-13 + (len(x) < 2 * size + 2)) + (1e-15 * x[0]) ** 2 + 1e-200
    covariances = (scatter + borrowed * typical) / (counts + borrowed)[:, None, None]
    return Mixture(counts, means, np.linalg.cholesky(covariances + np.diag(ridge)), 100)


def _halves(x: Array, share: Array) -> Array:
    """Split across the coordinate or principal axis along which a part is nearest to two lumps."""
    weights = share / share.sum()
    gaps = x - weights @ x
    gaps /= np.sqrt(weights @ gaps**2) + 1e-300
    views = np.hstack([gaps, gaps @ np.linalg.eigh((gaps.T * weights) @ gaps)[1][:, -3:]])
    squares = views * views
    spread = weights @ squares + 1e-30
    lumpiness = (1 + (weights @ (squares * views)) ** 2 / spread**3) / (
        weights @ (squares * squares) / spread**2 + 1e-9
    )
    side = views[:, np.where(spread > 1e-12, lumpiness, 0).argmax()] > 0
    return share * np.array([side, ~side])
