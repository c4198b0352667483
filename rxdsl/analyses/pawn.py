"""Sensitivity of an outcome's whole distribution (Pianosi and Wagener 2018)."""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from rxdsl.analyses.common.arguments import Count, whole
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.given import OfIndependent
from rxdsl.analyses.common.indices import (
    noise_share,
    report_indices,
    result_of_indices,
)
from rxdsl.results.blocks import Array, Block, Finding
from rxdsl.stats.ranks import leaving_out, levels_of, slice_distances

if TYPE_CHECKING:
    from xarray import Dataset

ONLY_OVER_THE_PRIOR = True


def pawn(
    run: Run,
    outcome: OfIndependent,
    samples: Count | None = None,
    slices: Annotated[int, whole(2)] = 10,
) -> Dataset:
    """Measure how far the outcome's distribution moves when a parameter is held in a narrow range.

    It reads only the order of the values, so a heavy tail does it no harm.

    - `outcome`: an outcome, which is run `samples` times (4,096 by default), or a `predict`.
    - `slices`: the number of equally likely ranges of each parameter.

    `median`, `mean` and `maximum` are over the slices' Kolmogorov-Smirnov distances from the whole.
    `noise_floor` is the median that a parameter without any effect gets.
    """
    space, units, values = outcome.in_cube(run, samples)
    levels, columns = levels_of(values), [space.names.index(name) for name in space.live]
    classes = (np.column_stack([units[:, columns], space.rng.random(len(units))]) * slices).astype(
        int
    )

    def statistic(chosen: Array) -> Array:
        distances = np.array(
            [slice_distances(levels[chosen], column, slices) for column in classes[chosen].T]
        )
        return np.array(
            [np.median(distances, axis=2), distances.mean(axis=2), distances.max(axis=2)]
        )

    found, spread = leaving_out(np.arange(len(units)), statistic), space.spread(units, values)
    measures = {
        key: found.at((index, slice(-1))) for index, key in enumerate(("median", "mean", "maximum"))
    }
    measures |= {"noise_floor": found.at((0, -1))} | noise_share(space, spread, values.var(axis=0))
    return result_of_indices(space, spread, measures, (space.names, space.live), "median", False)


def check(bound: Bound) -> None:
    bound.arguments["outcome"].check(bound, 20 * bound.arguments["slices"])


def report(result: Dataset) -> list[Block]:
    blocks = report_indices(
        result,
        {"median": "median", "maximum": "maximum"},
        "Kolmogorov-Smirnov distance",
        "changes its distribution most with {}, by Kolmogorov-Smirnov distance",
    )
    if len(blocks) > 1:
        blocks.insert(
            1,
            Finding(
                f"Chance alone gives about {np.nanmean(result['noise_floor'].values):.2g}.",
                minor=True,
            ),
        )
    return blocks
