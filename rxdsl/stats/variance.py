"""Shares of an outcome's variance, from sums over independent replicates of a design.

Arrays of sums start with the replicate axis and end with the outcome's rows.
"""

from collections.abc import Callable, Mapping

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate

REPLICATES = 16
WIDENING = 2.1314 / 1.96  # Student's t for so few, so that 1.96 errors are a 95% interval
Means = Mapping[str, Array]


def jackknife(means: Means, statistics: Callable[[Means, int], Means]) -> dict[str, Estimate]:
    """`statistics` gets the means over some number of replicates, and that number."""
    sums = {key: part.sum(axis=0) for key, part in means.items()}
    with np.errstate(all="ignore"):
        whole = statistics({key: part / REPLICATES for key, part in sums.items()}, REPLICATES)
        less_one = [
            statistics(
                {key: (sums[key] - part[left]) / (REPLICATES - 1) for key, part in means.items()},
                REPLICATES - 1,
            )
            for left in range(REPLICATES)
        ]
        scale = WIDENING * (REPLICATES - 1) ** 0.5
        return {
            key: Estimate(value, scale * np.std([one[key] for one in less_one], axis=0))
            for key, value in whole.items()
        }


def make_pick_freeze_masks(groups: Array, pairs: bool) -> Array:
    """By (matrix, parameter): whether the value is taken from B instead of A.

    The matrices are A, B, A with each group from B, and with `pairs` B with each group from A.
    """
    all_from_a = np.zeros_like(groups[:1])
    return np.concatenate([all_from_a, ~all_from_a, groups, *([~groups] if pairs else [])])


def pick_freeze_sums(values: Array, groups: int) -> dict[str, Array]:
    """`values` is (point, matrix, row), roughly centred. Point i belongs to replicate i % 16."""
    values = values.reshape(-1, REPLICATES, *values.shape[1:])
    a, b, mixed = values[:, :, :1], values[:, :, 1:2], values[:, :, 2 : 2 + groups]
    change = mixed - a
    sums = {
        "mean": (a + b).sum(axis=0)[:, 0] / 2,
        "square": (a * a + b * b).sum(axis=0)[:, 0] / 2,
        "change": change.sum(axis=0),
        "first": np.einsum("nkr,nkgr->kgr", b[:, :, 0], change),
        "total": np.einsum("nkgr,nkgr->kgr", change, change) / 2,
    }
    if values.shape[2] > 2 + groups:
        converse = values[:, :, 2 + groups :] - b
        sums["second"] = np.einsum("nkgr,nkhr->kghr", converse, change, optimize=True)
    return sums


def pick_freeze_indices(means: Means, count: int) -> dict[str, Array]:
    """First order by Saltelli et al. (2010), and total by Jansen (1999)."""
    variance = means["square"] - means["mean"] ** 2
    found = {"first": (means["first"] - means["mean"] * means["change"]) / variance}
    found |= {"total": means["total"] / variance, "variance": variance}
    if "second" in means:  # of the product of two groups' effects, only their interaction is left
        both = (means["second"] + np.swapaxes(means["second"], 0, 1)) / 2 / variance
        found["second"] = np.where(np.eye(len(both), dtype=bool)[..., None], np.nan, both)
    return found


def heavy_tailed(values: Array) -> Array:
    """By row: whether so few draws carry the variance that shares of it mean nothing."""
    with np.errstate(all="ignore"):
        squares = (values - values.mean(axis=0)) ** 2
        squares = squares / squares.max(axis=0)
        carrying = squares.sum(axis=0) ** 2 / (squares**2).sum(axis=0)
    return (carrying < 100) & (carrying < len(values) / 20)
