"""Partial rank correlation coefficients."""

from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.arguments import Count
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.given import OfIndependent
from rxdsl.analyses.common.indices import (
    noise_share,
    report_indices,
    result_of_indices,
)
from rxdsl.results.blocks import Block
from rxdsl.stats.ranks import leaving_out, partial_correlations

if TYPE_CHECKING:
    from xarray import Dataset

ONLY_OVER_THE_PRIOR = True
ENOUGH = 0.7  # of the ranks' variance, for the coefficients to tell the whole story


def prcc(run: Run, outcome: OfIndependent, samples: Count | None = None) -> Dataset:
    """Measure how steadily an outcome rises or falls with each parameter, the others being equal.

    - `outcome`: an outcome, which is run `samples` times (4,096 by default), or a `predict`.

    `prcc` runs from -1 to 1. It is blind to an effect that rises and then falls, and the result
    warns if such effects are large.
    """
    from scipy.stats import rankdata

    space, units, values = outcome.in_cube(run, samples)
    inputs, outputs = (
        rankdata(units[:, [space.names.index(name) for name in space.live]], axis=0),
        rankdata(values, axis=0),
    )
    found, spread = (
        leaving_out(
            np.arange(len(units)),
            lambda chosen: partial_correlations(inputs[chosen], outputs[chosen]),
        ),
        space.spread(units, values),
    )
    varied = (outputs - outputs.mean(axis=0))[:, ~spread.constant]
    fitted = (centred := inputs - inputs.mean(axis=0)) @ np.linalg.lstsq(centred, varied)[0]
    share = (fitted.var(axis=0) / varied.var(axis=0)).min(initial=1)
    warning = (
        f"Steady trends explain only {share:.0%} of the outcome's "
        "ranks, so a small coefficient proves little; see `sobol`."
    )
    measures = {"prcc": found} | noise_share(space, spread, values.var(axis=0))
    return result_of_indices(
        space,
        spread,
        measures,
        (space.names, space.live),
        "prcc",
        False,
        warnings=[warning] * bool(share < ENOUGH),
    )


def check(bound: Bound) -> None:
    bound.arguments["outcome"].check(
        bound, 32 + 2 * len(bound.options.priors if bound.options else ())
    )


def report(result: Dataset) -> list[Block]:
    return report_indices(
        result,
        {"prcc": "coefficient"},
        "partial rank correlation",
        "follows {} most closely, by partial rank correlation",
    )
