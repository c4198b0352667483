"""Values that differ between the replicates of an experiment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rxdsl.engines.random import MIXING_ROUNDS
from rxdsl.model.course import Course
from rxdsl.model.expr import Expr
from rxdsl.model.frame import Array
from rxdsl.model.numeric import evaluate


def _mixed(words: Array) -> Array:
    """SplitMix64's finaliser."""
    for shift, factor in MIXING_ROUNDS:
        words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
    return words ^ words >> np.uint64(31)


def drawn(
    course: Course, values: Mapping[Expr, Any], key: Array, numbers: Array
) -> dict[Expr, Array]:
    """The course's variates for the cells with these numbers. Each depends on nothing else."""
    found: dict[Expr, Array] = {}
    for row, variate in course.variates.items():
        words = _mixed(
            _mixed(numbers.astype(np.uint64) + key[1])
            ^ key[0] + np.array([variate.index + 1], np.uint64)
        )
        levels = ((words >> np.uint64(12)) + 0.5) * 2.0**-52
        found[row] = at_levels(variate.law, levels, evaluate(variate.shape, {**values, **found}))
    return found


def at_levels(law: str, levels: Any, shape: list[Any]) -> Any:
    if law == "uniform":
        return levels
    from scipy import special, stats

    if law == "poisson":
        return np.where(shape[0] == 0, 0, stats.poisson.ppf(levels, *shape))
    return special.ndtri(levels) if law == "norm" else getattr(stats, law).ppf(levels, *shape)
