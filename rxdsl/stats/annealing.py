"""Ways from a broad population to one that meets a threshold, or follows a likelihood."""

import math
from collections.abc import Callable

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.stats.moves import Level, Mover, Population

KEPT, FEWEST_KEPT = 0.3, 0.1  # shares of a population that pass on to the next level
MEMORY, MOST_SWEEPS = 0.35, 60  # for the moves within one level
MOST_LEVELS, MOST_SEARCHES, PATIENCE = 200, 40, 6
Progress = Callable[[float], None]


def _stalled(history: list[float], goal: float) -> bool:
    """Whether the thresholds close in on some value other than the goal."""
    falls = -np.diff(history[-PATIENCE - 1 :])
    return bool(
        len(falls) == PATIENCE
        and falls.sum() < 0.01 * (history[-1] - goal)
        and falls[-1] <= falls[0]
    )


def _onward(levels: int, progress: Progress) -> None:
    progress(levels / (levels + 5))


def tighten(mover: Mover, points: Population, goal: float, progress: Progress) -> Population | None:
    """Sequential Monte Carlo (Del Moral et al. 2012). It ends with copies of the points that meet
    the goal, which have yet to be moved; or with None if the goal is out of reach.
    """
    count, level, history = len(points.x), Level(), list[float]()
    while len(history) < MOST_LEVELS and not (_stalled(history, goal) or mover.score.spent):
        found = _survivors(mover, points, level, goal)
        if found is None:
            return None
        points = found.resampled(np.ones(len(found.x)), count, mover.rng)
        if (threshold := float(found.score.max())) <= goal:
            return points
        level = Level(threshold)
        history.append(threshold)
        mover.learn(points)
        mover.mix(points, level, MEMORY, MOST_SWEEPS)
        _onward(len(history), progress)
    return None


def _survivors(mover: Mover, points: Population, level: Level, goal: float) -> Population | None:
    """The points under the next threshold. Where ties or failures leave few, more are sought."""
    count = len(points.x)
    cut = np.sort(points.score)[int(KEPT * count)]
    cut = min(cut, np.nextafter(level.threshold, -math.inf))
    if cut < goal or (points.score <= goal).mean() > 0.6 * KEPT:
        cut = goal
    seen = [points.take(points.score <= cut)]
    while (kept := sum(len(part.x) for part in seen)) < FEWEST_KEPT * count:
        if len(seen) > MOST_SEARCHES or mover.score.spent:
            break
        if len(seen) == 1:
            mover.learn(points)
        mover.mix(points, level, MEMORY, 5)
        seen.append(points.take(points.score <= cut))
    parts = [(part.x, part.score, part.lineage) for part in seen]
    return Population(*map(np.concatenate, zip(*parts, strict=True))) if kept else None


def creep(mover: Mover, points: Population, goal: float, progress: Progress) -> Population | None:
    """Each chain lowers its own threshold to its latest distance, until half meet the goal."""
    history = list[float]()
    while len(history) < MOST_LEVELS and not (_stalled(history, goal) or mover.score.spent):
        if (points.score <= goal).mean() >= 0.5:
            break
        mover.learn(points)
        for _ in range(8):
            mover.sweep(points, Level(np.maximum(points.score, goal)))
        history.append(
            float(np.minimum(points.score, 1e300)[points.score > goal].min(initial=1e300))
        )
        history[-1] = max(history[-1], float(np.quantile(np.minimum(points.score, 1e300), 0.25)))
        _onward(len(history), progress)
    arrived = points.score <= goal
    return points.resampled(arrived * 1.0, len(arrived), mover.rng) if arrived.any() else None


def temper(mover: Mover, points: Population, progress: Progress) -> Population | None:
    """Raise the power of the likelihood from 0 to 1, in steps that leave many points a say."""
    power = 0.0
    if not np.isfinite(points.score).any():
        return None
    for levels in range(1, MOST_LEVELS):
        gaps = points.score - points.score.min()
        rise = _rise(gaps[np.isfinite(gaps)], 1 - power)
        points = points.resampled(np.exp(-rise * gaps), len(gaps), mover.rng)
        if (power := power + rise) >= 1 - 1e-12:
            return points
        mover.learn(points)
        mover.mix(points, Level(power=power), MEMORY, MOST_SWEEPS)
        _onward(levels, progress)
    return points


def _rise(gaps: Array, most: float) -> float:
    low, high = 1e-300, most
    for attempt in range(30):
        rise = math.sqrt(low) * math.sqrt(high) if attempt else most
        weights = np.exp(-rise * gaps)
        if weights.sum() ** 2 < KEPT * len(gaps) * (weights**2).sum():
            high = rise
        elif not attempt:
            return most
        else:
            low = rise
    return low
