"""Chooses the points of a long curve that a figure has room for."""

from itertools import pairwise

import numpy as np

from rxdsl.results.blocks import Array

STRETCHES = 400  # about one for each pixel across
MAX_POINTS = 2 * STRETCHES


def outline(x: Array, *heights: Array) -> Array:
    """The indices of the ends, and of the peak, the trough and one gap in each stretch of `x`."""
    if len(x) <= MAX_POINTS:
        return np.arange(len(x))
    # Stretches are equal in distance travelled, which also suits log axes and closed loops.
    travelled = np.nancumsum(abs(np.diff(x, prepend=x[0])))
    cuts = np.searchsorted(travelled, np.linspace(0, travelled[-1], STRETCHES))
    edges = np.unique([0, *cuts, len(x)])
    kept = [0, len(x) - 1]
    for y in heights:
        gaps = np.isnan(y) | np.isnan(x)
        scores = np.stack([np.where(gaps, -np.inf, y), np.where(gaps, -np.inf, -y), gaps])
        for start, end in pairwise(edges):
            kept.extend(start + scores[: 3 if gaps[start:end].any() else 2, start:end].argmax(1))
    return np.unique(kept)


def scatter(x: Array, y: Array) -> Array:
    """The indices of an even subset and of the extremes. An outline would hollow a cloud out."""
    shown = np.flatnonzero(~np.isnan(x + y))
    if len(shown) <= MAX_POINTS:
        return shown
    extremes = [find(values[shown]) for values in (x, y) for find in (np.argmin, np.argmax)]
    return shown[np.union1d(np.linspace(0, len(shown) - 1, MAX_POINTS, dtype=int), extremes)]
