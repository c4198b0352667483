"""A high-dimensional model representation from random samples."""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from rxdsl.analyses.common.arguments import Count, number
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.given import OfIndependent
from rxdsl.analyses.common.indices import (
    noise_share,
    report_indices,
    result_of_indices,
)
from rxdsl.results.blocks import Block, Curves, Finding, Line
from rxdsl.results.estimates import plus_minus, read
from rxdsl.stats.expansion import expand

if TYPE_CHECKING:
    from xarray import Dataset

ONLY_OVER_THE_PRIOR = True
GRID = (np.arange(50) + 0.5) / 50
MOST_COMPONENTS, ENOUGH = 6, 0.9


def hdmr(
    run: Run,
    ensemble: OfIndependent,
    order: Annotated[int, number(lambda n: n in (1, 2), "1 or 2")] = 2,
    samples: Count | None = None,
) -> Dataset:
    """Write an outcome as a sum of functions of one parameter, and of two.

    The functions are orthonormal polynomials in the quantiles of the priors, with degrees chosen
    from the data.

    - `ensemble`: a `predict` over the prior, whose runs are used again; or an outcome, which is
      then run `samples` times, 4,096 by default.
    - `order`: 1 leaves out the pairs.

    The result holds the shares of variance `first` and `second`, their sum for each parameter as
    `total`, and the share `explained` by all. `component` has each first-order function on `grid`.
    """
    space, units, values = ensemble.in_cube(run, samples)
    spread, columns = space.spread(units, values), [space.names.index(name) for name in space.live]
    expansion = expand(units[:, columns], np.where(spread.constant, 0, values), int(order))
    found = expansion.shares() | noise_share(space, spread, values.var(axis=0))
    components = np.zeros((len(space.names), len(GRID), space.rows))
    components[columns] = expansion.components(GRID)
    more = {
        "component": (
            f"parameter level {space.outcome.dims}",
            space.outcome.squeezed(components, 2),
        ),
        "grid": (
            "parameter level",
            np.array([*space.draws(np.tile(GRID[:, None], len(space.names))).values()]),
        ),
        "log_axis": ("parameter", [prior.log_axis for prior in space.priors.values()]),
    }
    if order == 1:
        del found["second"]
    covered = (found["explained"].value + (found["noise"].value if "noise" in found else 0))[
        ~spread.constant & ~spread.heavy
    ]
    warning = (
        f"The expansion explains only {covered.min(initial=1):.0%} of the "
        "variance, so `total` is too low; `sobol` covers every interaction."
    )
    return result_of_indices(
        space,
        spread,
        found,
        (space.names, space.live),
        "total",
        more=more,
        warnings=[warning] * bool((covered < ENOUGH).any()),
    )


def check(bound: Bound) -> None:
    bound.arguments["ensemble"].check(
        bound, max(128, 20 * len(bound.options.priors if bound.options else ()))
    )


def report(result: Dataset) -> list[Block]:
    measures = {"total": "with its pairs", "first": "alone"}
    blocks = report_indices(
        result, measures, "share of the variance", "owes most of its variance to {}"
    )
    if len(blocks) == 1:
        return blocks
    explained = plus_minus(*(np.nanmean(part) for part in read(result, "explained")))
    blocks.insert(1, Finding(f"The expansion explains {explained} of the variance.", minor=True))
    names, outcome = result["parameter"].values, result.attrs["outcome"]
    components = result["component"].values.reshape(len(names), len(GRID), -1)
    sizes = components.var(axis=1)
    for i in np.argsort(-sizes.max(axis=1))[:MOST_COMPONENTS]:
        if sizes[i].max() > 1e-4 * sizes.max():
            line = Line(
                str(names[i]), result["grid"].values[i], components[i, :, sizes[i].argmax()]
            )
            caption = "In the row where it is strongest." * ("row" in result.dims)
            blocks.append(
                Curves(
                    f"The effect of {names[i]} alone",
                    [line],
                    str(names[i]),
                    f"change in {outcome}",
                    bool(result["log_axis"][i]),
                    caption=caption,
                )
            )
    return blocks
