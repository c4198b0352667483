"""Profile likelihoods within the unit cube. Both sides of every coordinate are followed at once."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.stats.descent import Objective, descend

ROOT = 1.959964  # of twice the loss in log-likelihood, at the ends of a 95% interval
RISE, CLOSE, LONGEST = 0.7, 0.004, 0.12  # steps in that root; the end's precision; a step's length
LOSS, MOST_ROUNDS, MOST_PASSES = 2e-4, 60, 4  # the gain at which a fit rests


@dataclass(slots=True)
class Walk:
    """Along one coordinate, one way. Each point is the best for its value of that coordinate."""

    axis: int
    side: int
    inside: list[tuple[Array, float]]  # points with their roots, outwards
    step: float
    heading: Array  # of the whole point, for a unit change in the coordinate
    trial: Array | None = None  # a point that is known to fit, from which to go on
    beyond: tuple[Array, float] | None = None
    passed: list[tuple[Array, float]] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return self.beyond is None and self.inside[-1][0][self.axis] == (self.side > 0)

    @property
    def end(self) -> float:
        place, root = self.inside[-1][0][self.axis], self.inside[-1][1]
        if self.beyond is None:
            return place
        return place + (self.beyond[0][self.axis] - place) * (ROOT - root) / (self.beyond[1] - root)

    @property
    def done(self) -> bool:
        if self.beyond is None:
            return self.is_open and self.trial is None
        (near, low), (far, high) = self.inside[-1], self.beyond
        return min(ROOT - low, high - ROOT) < CLOSE or abs(far - near)[self.axis] < 1e-9

    def next_point(self) -> Array:
        if self.trial is not None:
            point, self.trial = self.trial, None
            return point
        near = self.inside[-1][0]
        place = near[self.axis] + self.side * self.step
        if self.beyond is not None:
            gap = (self.beyond[0] - near)[self.axis]
            place = near[self.axis] + gap * np.clip((self.end - near[self.axis]) / gap, 0.05, 0.95)
        place = np.clip(place, 0, 1)
        point = np.clip(near + self.heading * (place - near[self.axis]), 0, 1)
        point[self.axis] = place
        return point

    def take(self, point: Array, root: float) -> None:
        near, before = self.inside[-1]
        moved = (point - near)[self.axis]
        if root > ROOT:
            self.passed.append((point, root))
            self.beyond = point, root
            return
        self.heading = (point - near) / moved
        self.step = min(abs(moved) * min(RISE / max(root - before, 1e-9), 3), LONGEST)
        self.inside.append((point, root))
        # A fit from nearer may succeed where the one beyond was trapped, so try that again.
        if (
            self.beyond is not None
            and abs(self.beyond[0] - point)[self.axis] < 0.1 * abs(moved)
            and root < ROOT - 0.1
        ):
            self.step, self.beyond = abs(moved), None


def profiles(
    objective: Objective, optima: Array, values: Array, progress: Callable[[float], None]
) -> tuple[list[Walk], Array, float]:
    """`optima` are local minima of the negative log-likelihood, best first. A walk starts from the
    outermost point known to fit. Also returns the best point and value, which a walk may better.
    """
    size, best, lowest = optima.shape[1], optima[0], float(values[0])
    known = [(x, float(value)) for x, value in zip(optima, values, strict=True)]
    walks: dict[tuple[int, int], Walk] = {}
    for _ in range(MOST_PASSES):
        curvature = objective(best[None])[2]
        assert curvature is not None
        spread = np.linalg.inv(np.nan_to_num(curvature[0]) + np.eye(size) / LONGEST**2)
        fitting = [(x, _root(value, lowest)) for x, value in known if _root(value, lowest) <= ROOT]
        for axis, side in np.ndindex(size, 2):
            side = 2 * side - 1
            start = max(fitting, key=lambda one: side * one[0][axis])
            if (axis, side) not in walks or side * (
                start[0][axis] - walks[axis, side].end
            ) > 1e-3 * spread[axis, axis] ** 0.5 + 1e-4:
                earlier = walks[axis, side].inside if (axis, side) in walks else [(best, 0.0)]
                apart = side * (start[0] - earlier[-1][0])[axis] > 0.1 * spread[axis, axis] ** 0.5
                heading = spread[axis] / spread[axis, axis]
                walks[axis, side] = Walk(
                    axis,
                    side,
                    [*earlier],
                    RISE * float(spread[axis, axis]) ** 0.5,
                    heading,
                    start[0] if apart else None,
                )
        found = _follow(objective, [*walks.values()], lowest, progress)
        if not found:
            break
        known += found
        if (better := min(found, key=lambda one: one[1]))[1] < lowest - 10 * LOSS:
            x, value, _ = descend(objective, better[0][None], 1e-10, 0.01, lambda _: None)
            best, lowest, walks = x[0], float(value[0]), {}
    return [*walks.values()], best, lowest


def _root(value: float, lowest: float) -> float:
    return float(np.sqrt(2 * max(value - lowest, 0))) if np.isfinite(value) else 1e3


def _follow(
    objective: Objective, walks: list[Walk], lowest: float, progress: Callable[[float], None]
) -> list[tuple[Array, float]]:
    def shifted(x: Array) -> tuple[Array, Array, Array | None]:
        """So that the relative tolerance is one of log-likelihood."""
        value, gradient, curvature = objective(x)
        return value - lowest + 10, gradient, curvature

    found = []
    for _ in range(MOST_ROUNDS):
        if not (going := [walk for walk in walks if not walk.done]):
            break
        starts = np.array([walk.next_point() for walk in going])
        held = np.eye(starts.shape[1], dtype=bool)[[walk.axis for walk in going]]
        points, values, _ = descend(shifted, starts, LOSS / 10, 0.03, lambda _: None, held)
        for walk, point, value in zip(going, points, values + lowest - 10, strict=True):
            walk.take(point, _root(value, lowest))
            found.append((point, float(np.nan_to_num(value, nan=np.inf))))
        progress(1 - len(going) / len(walks))
    return found
