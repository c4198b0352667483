"""Three estimators of how a mean over random paths changes, per relative change in a parameter."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rxdsl.analyses.common.replicas import BLOCK, Integrals, Replicas
from rxdsl.engines.singular_rates import average_singular_powers
from rxdsl.model.course import Course
from rxdsl.model.expr import ZERO, Expr, larger, total
from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate
from rxdsl.runtime.counting import propensities
from rxdsl.symbolic.information import TINY
from rxdsl.symbolic.kept_values import TrackedCourse, compute_total_gradients

COUPLED_STEP, JOINT_STEP, SMOOTH_STEP = 0.04, 0.1, 0.02  # relative, either way
SPARE_PAIRS = 16  # in a design, beyond one for each parameter, from which its error is known


@dataclass
class Mean:
    """Of independent terms by (replicate, parameter, row), without keeping them."""

    count: int = 0
    sums: Any = 0.0
    squares: Any = 0.0

    def add(self, terms: Array) -> None:
        self.count, self.sums, self.squares = (
            self.count + len(terms),
            self.sums + terms.sum(axis=0),
            self.squares + (terms**2).sum(axis=0),
        )

    @property
    def estimate(self) -> Estimate:
        mean = self.sums / self.count
        return Estimate(
            mean, np.sqrt(np.maximum(self.squares / self.count - mean**2, 0) / (self.count - 1))
        )


@dataclass
class Estimator:
    replicas: Replicas
    keys: Sequence[Expr]
    mean: Mean = field(default_factory=Mean)
    work: int = 0

    def more(self, count: int) -> None:
        before = self.replicas.work
        self._sample(count)
        self.work += self.replicas.work - before

    def _sample(self, count: int) -> None:
        raise NotImplementedError

    @property
    def count(self) -> int:
        return self.mean.count

    @property
    def estimate(self) -> Estimate:
        return self.mean.estimate


class LikelihoodRatio(Estimator):
    """The covariance of the outcome with each path's score (Arampatzis et al. 2016)."""

    def _build_scores(self, course: Course) -> Integrals:
        rates = average_singular_powers(propensities(course), set(course.species))  # as simulated
        tracked = TrackedCourse(course, rates)
        parameters = set(self.keys)
        gradients = compute_total_gradients(
            rates, parameters, tracked.track_derivatives(parameters)
        )
        slopes = [[key * gradient.get(key, ZERO) for gradient in gradients] for key in self.keys]
        marks = tuple(
            tuple(slope / larger(rate, TINY) for slope, rate in zip(own, rates, strict=True))
            for own in slopes
        )
        return Integrals(tracked.course, tuple(-total(own) for own in slopes), marks)

    @cached_property
    def _scores(self) -> dict[Course, Integrals]:
        return {course: self._build_scores(course) for course, _ in self.replicas.plans}

    def _sample(self, count: int) -> None:
        parts, scores = self.replicas.integrated(count, self._scores)
        shares = self.replicas.shares(parts)
        shares = (shares - shares.mean(axis=0)) * count / (count - 1)
        for at in range(0, count, BLOCK):
            self.mean.add(scores[at : at + BLOCK, :, None] * shares[at : at + BLOCK, None])


class Coupled(Estimator):
    """Central differences of one parameter, between paths that share their reaction clocks."""

    def _sample(self, count: int) -> None:
        (key,) = self.keys
        up, down = map(
            self.replicas.shares,
            self.replicas.in_pairs(key, COUPLED_STEP * self.replicas.values[key], count),
        )
        self.mean.add((up - down)[:, None] / (2 * COUPLED_STEP))


class Joint(Estimator):
    """Each pair of paths moves all parameters, up and down by a row of a Hadamard matrix, so that
    each path informs on all. Where the ODE explains the differences, the same design is run on it,
    and its known error is taken off.
    """

    differences: Array | None = None
    smooth: Array | None = None

    @property
    def signs(self) -> Array:
        from scipy.linalg import hadamard

        return hadamard(1 << (len(self.keys) + SPARE_PAIRS - 1).bit_length())[
            :, 1 : 1 + len(self.keys)
        ]

    @property
    def count(self) -> int:
        return 0 if self.differences is None else 2 * self.differences.shape[0] * len(self.signs)

    def _given(self, moves: Array) -> dict[Expr, Array]:
        return {
            key: self.replicas.values[key] * (1 + column)
            for key, column in zip(self.keys, moves.T, strict=True)
        }

    def _sample(self, count: int) -> None:
        moves = JOINT_STEP * np.vstack([self.signs, -self.signs])
        moves = np.tile(moves, (-(-count // len(moves)), 1))
        shares = self.replicas.shares(self.replicas.apart(self._given(moves), len(moves)))
        new = -np.diff(shares.reshape(-1, 2, len(self.signs), shares.shape[1]), axis=1)[:, 0] / 2
        if self.differences is None:
            self.smooth = self._curvature(new.mean(axis=0))
        self.differences = (
            new if self.differences is None else np.concatenate([self.differences, new])
        )

    def _curvature(self, seen: Array) -> Array:
        """What the ODE's differences have beyond its slopes, in rows where it is near the paths."""
        moves = np.vstack([JOINT_STEP * self.signs, SMOOTH_STEP * np.eye(len(self.keys))])
        found = self.replicas.space.at(
            self._given(np.vstack([moves, -moves])), 2 * len(moves), engine="ode", looser=100
        ).value
        design, slopes = np.split(
            -np.diff(found.reshape(2, len(moves), -1), axis=0)[0] / 2, [len(self.signs)]
        )
        rest = design - self.signs @ slopes * JOINT_STEP / SMOOTH_STEP
        near = ((seen - design) ** 2).sum(axis=0) < 0.5 * (seen**2).sum(axis=0)
        return np.where(near & np.isfinite(rest).all(axis=0), rest, 0)

    @property
    def estimate(self) -> Estimate:
        assert self.differences is not None
        differences, signs = self.differences - self.smooth, self.signs
        slopes, pairs = signs.T @ differences.mean(axis=0) / len(signs), self.count // 2
        variance = ((differences - signs @ slopes) ** 2).sum(axis=(0, 1)) / (pairs - len(self.keys))
        return Estimate(
            slopes / JOINT_STEP,
            np.broadcast_to(np.sqrt(variance / pairs) / JOINT_STEP, slopes.shape),
        )
