"""Minimises from many starts at once within the unit cube, by a trust region for each.

Where the objective offers Gauss-Newton's curvature, what that misses is learned from the gradients,
and is added while it predicts better (Dennis, Gay and Welsch 1981). Otherwise BFGS learns it all.
"""

from collections.abc import Callable

import numpy as np

from rxdsl.results.blocks import Array

# For some points: their values (NaN where they fail), gradients, and curvatures if there are any.
Objective = Callable[[Array], tuple[Array, Array, Array | None]]
MOST_ITERATIONS = 400


def descend(
    objective: Objective,
    starts: Array,
    tolerance: float,
    radius: float,
    progress: Callable[[float], None],
    held: Array | None = None,
) -> tuple[Array, Array, Array]:
    """The end points, their values, and whether each came to rest. What is `held` does not move."""
    held = np.zeros(starts.shape, bool) if held is None else held
    x, size = starts.copy(), starts.shape[1]
    value, gradient, offered = objective(x)
    steepness = np.linalg.norm(gradient, axis=1)[:, None, None]
    curvature = np.eye(size) * steepness / radius if offered is None else offered
    active, reach = _usable(value, gradient, curvature), np.full(len(x), radius)
    missing, adding = np.zeros_like(curvature), np.zeros(len(x), bool)
    first, resting = np.abs(value), np.zeros(len(x), bool)
    for _ in range(MOST_ITERATIONS):
        at = np.flatnonzero(active)
        if not len(at):
            break
        model = curvature[at] + adding[at, None, None] * missing[at]
        step = _step(x[at], gradient[at], model, reach[at], held[at])
        bent = _times(model, step)
        promised = -((gradient[at] + bent / 2) * step).sum(axis=1)
        new, slope, offered = objective(x[at] + step)
        usable = _usable(new, slope, curvature[at] if offered is None else offered)
        gain, length = np.where(usable, value[at] - new, -np.inf), np.linalg.norm(step, axis=1)
        with np.errstate(all="ignore"):
            change = slope - gradient[at]
            updated = _bfgs(model, step, bent, change) if offered is None else offered
            if offered is not None:
                plain = -((gradient[at] + _times(curvature[at], step) / 2) * step).sum(axis=1)
                fuller = plain - (_times(missing[at], step) * step).sum(axis=1) / 2
                adding[at] = (np.abs(fuller - gain) < np.abs(plain - gain)) & (
                    gain < 1e-2 * np.abs(value[at])
                )
                unexplained = change - _times(curvature[at] + offered, step) / 2
                near = gain > -10 * promised
                missing[at[near]] = _learned(missing[at], step, change, unexplained)[near]
        longer = np.where(gain > 0.7 * promised, np.maximum(reach[at], 2 * length), reach[at])
        # A step cut short by the rounding of the objective gains nothing, however promising.
        negligible = tolerance * np.maximum(np.abs(value[at]), 1e-12 * np.minimum(first[at], 1))
        interior = length < 0.9 * reach[at]
        reach[at] = np.where(gain > 0.25 * promised, np.minimum(longer, 1), 0.3 * length)
        done = (np.abs(gain) <= negligible) & (promised <= negligible) & interior | (
            reach[at] < 1e-10
        )
        better = gain > 0
        moved = at[better]
        x[moved], value[moved] = np.clip(x[moved] + step[better], 0, 1), new[better]
        gradient[moved], curvature[moved] = slope[better], updated[better]
        active[at[done]], resting[at[done]] = False, True
        progress(1 - active.mean())
    return x, value, resting


def _usable(value: Array, gradient: Array, curvature: Array) -> Array:
    return (
        np.isfinite(value)
        & np.isfinite(gradient).all(axis=1)
        & np.isfinite(curvature).all(axis=(1, 2))
    )


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def _learned(missing: Array, step: Array, change: Array, unexplained: Array) -> Array:
    """The least change, after shrinking, that explains the rest of the gradient's `change`."""
    expected, seen = (
        np.abs((step * part).sum(axis=1)) for part in (_times(missing, step), unexplained)
    )
    missing = missing * np.fmin(seen / expected, 1)[:, None, None]
    gap, rise = unexplained - _times(missing, step), (step * change).sum(axis=1, keepdims=True)
    half = gap - (gap * step).sum(axis=1, keepdims=True) * change / rise / 2
    update = half[:, :, None] * (change / rise)[:, None]
    sound = (rise[..., None] > 0) & np.isfinite(update).all(axis=(1, 2), keepdims=True)
    return missing + np.where(sound, update + np.swapaxes(update, 1, 2), 0)


def _bfgs(curvature: Array, step: Array, bent: Array, change: Array) -> Array:
    """With Powell's damping, which keeps the matrix positive."""
    expected, seen = ((step * part).sum(axis=1)[:, None] for part in (bent, change))
    mix = np.where(seen < 0.2 * expected, 0.8 * expected / (expected - seen), 1)
    change = mix * change + (1 - mix) * bent
    gained = change[:, :, None] * change[:, None] / (step * change).sum(axis=1)[:, None, None]
    updated = curvature + gained - bent[:, :, None] * bent[:, None] / expected[:, :, None]
    return np.where(np.isfinite(updated).all(axis=(1, 2), keepdims=True), updated, curvature)


def _step(x: Array, gradient: Array, curvature: Array, reach: Array, held: Array) -> Array:
    """The best step within `reach`. A variable that would leave the cube is held at its face."""
    held = held | (x <= 0) & (gradient > 0) | (x >= 1) & (gradient < 0)
    fixed = np.zeros_like(x)
    for _ in range(4):
        free = ~held
        slope = free * (gradient + _times(curvature, fixed))
        strengths, directions = np.linalg.eigh(curvature * (free[:, :, None] & free[:, None]))
        pull, strengths = np.einsum("nij,ni->nj", directions, slope), np.maximum(strengths, 0)
        high = np.linalg.norm(pull, axis=1) / reach + 1e-300
        low = np.maximum(1e-14 * high, 1e-300)
        for _ in range(14):  # the least damping that keeps the step short enough
            middle = np.sqrt(low) * np.sqrt(high)
            short = np.linalg.norm(pull / (strengths + middle[:, None]), axis=1) <= reach
            low, high = np.where(short, low, middle), np.where(short, middle, high)
        step = fixed - free * np.einsum(
            "nij,nj->ni", directions, pull / (strengths + high[:, None])
        )
        inside = np.clip(x + step, 0, 1) - x
        leaving = free & (np.abs(inside - step) > 1e-14)
        if not leaving.any():
            break
        held, fixed = held | leaving, np.where(leaving, inside, fixed)
    return inside
