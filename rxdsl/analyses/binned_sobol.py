"""First-order sensitivity of a prediction whose parameters may be correlated."""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from rxdsl.analyses.common.arguments import Count, whole
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.given import OfEnsemble
from rxdsl.analyses.common.indices import report_indices, result_of_indices
from rxdsl.diagnostics import mistake
from rxdsl.results.blocks import Block, Finding
from rxdsl.stats.dependent import binned_shares

if TYPE_CHECKING:
    from xarray import Dataset

MOST_BINS, FEWEST_IN_BIN = 100, 5


def binned_sobol(
    run: Run,
    ensemble: OfEnsemble,
    bins: Annotated[int, whole(2)] | None = None,
    samples: Count | None = None,
) -> Dataset:
    """Find the share of an outcome's variance that knowing one parameter would remove.

    That is Var(E[y | parameter]) / Var(y), from equally filled bins, less what chance explains.
    Correlated parameters share credit, so the shares can sum to more than one.

    - `ensemble`: a `predict`, over the prior or a posterior, or an `mc_filter`. An outcome is run
      `samples` times over the prior.
    - `bins`: by default, three quarters of the square root of the number of draws.

    The result holds `first`, and the `noise_floor` that an unrelated parameter passes once in 100
    times. Both allow for draws that repeat or follow one another.
    """
    space, draws, values = ensemble.drawn(run, samples)
    bins = bins or int(np.clip(0.75 * len(values) ** 0.5, 4, MOST_BINS))
    if len(values) < FEWEST_IN_BIN * bins:
        raise mistake(
            "samples",
            f"{bins} bins need at least {FEWEST_IN_BIN * bins} draws, and there are {len(values)}",
        )
    columns, spread = draws.columns(run), space.spread(draws.given, values)
    first, floor = binned_shares(columns.values, values, draws.family, bins, space.rng)
    more = columns.variables() | {
        "noise_floor": (
            space.outcome.dims,
            space.outcome.squeezed(np.where(spread.constant, np.nan, floor), 0),
        )
    }
    result = result_of_indices(
        space,
        spread,
        {"first": first},
        (columns.names, columns.names),
        "first",
        more=more,
        warnings=draws.warnings,
        robust=True,
    )
    return result.assign_attrs(origin=draws.origin)


def check(bound: Bound) -> None:
    bound.arguments["ensemble"].check(bound, FEWEST_IN_BIN * (bound.arguments["bins"] or 4))


def report(result: Dataset) -> list[Block]:
    saying = (
        f"would become most certain, over {result.attrs['origin']}, "
        f"from knowing {{}}, as shares of its variance"
    )
    blocks = report_indices(result, {"first": "first order"}, "share of the variance", saying)
    if len(blocks) > 1:
        text = (
            f"Chance alone stays under {np.nanmax(result['noise_floor'].values):.2g}. "
            "Correlated parameters share credit, so the shares may sum to over 1."
        )
        blocks.insert(1, Finding(text, minor=True))
    return blocks
