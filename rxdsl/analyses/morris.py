"""Screening by elementary effects (Morris 1991), on SALib's trajectories."""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from rxdsl.analyses.common.arguments import Count, number
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfOutcome
from rxdsl.analyses.common.indices import (
    noise_share,
    report_indices,
    require_samples,
    result_of_indices,
)
from rxdsl.analyses.common.space import Space
from rxdsl.results.blocks import Block
from rxdsl.results.estimates import Estimate
from rxdsl.runtime.preflight import require_room

if TYPE_CHECKING:
    from xarray import Dataset

ONLY_OVER_THE_PRIOR = True


def morris(
    run: Run,
    outcome: OfOutcome,
    samples: Count = 64,
    levels: Annotated[int, number(lambda n: n >= 4 and n % 2 == 0, "even, and 4 or more")] = 4,
) -> Dataset:
    """Screen many parameters cheaply, by changing one at a time along random trajectories.

    - `samples`: the number of trajectories, each of D + 1 runs for D parameters.
    - `levels`: each prior is cut into this many equally likely parts; a run takes any point in one.

    `mu_star` is the mean size of an effect, `mu` its mean, and `sigma` its standard deviation,
    which curvature and interactions raise. An effect is per unit of the prior's quantile.
    """
    from SALib.sample.morris import sample

    space, levels = Space(run, outcome), int(levels)
    require_room(samples * (len(space.live) + 1), 1, 2 * len(space.live))
    problem = {
        "num_vars": len(space.live),
        "names": space.live,
        "bounds": [[0, 1]] * len(space.live),
    }
    grid = sample(problem, samples, levels, seed=space.rng)
    cells = np.rint(grid * (levels - 1)).astype(int).reshape(samples, -1, len(space.live))
    # Fixed levels would miss the tails of a prior, and any effect that repeats at their spacing.
    units = (
        cells + np.take_along_axis(space.rng.random((samples, levels, len(space.live))), cells, 1)
    ) / levels
    steps, units = np.diff(units, axis=1), units.reshape(-1, len(space.live))
    values = space.sampled(units).value
    rises = np.diff(values.reshape(samples, -1, space.rows), axis=1)
    effects = np.einsum("tsp,tsr->tpr", steps != 0, rises) / steps.sum(axis=1)[..., None]
    mu, size, sigma = (
        effects.mean(axis=0),
        np.abs(effects).mean(axis=0),
        effects.std(axis=0, ddof=1),
    )
    scatter = np.sqrt(
        np.maximum(mu**2 + sigma**2 * (samples - 1) / samples - size**2, 0) / (samples - 1)
    )
    found = {
        "mu_star": Estimate(size, scatter),
        "mu": Estimate(mu, sigma / samples**0.5),
        "sigma": Estimate(sigma, sigma / (2 * samples - 2) ** 0.5),
    }
    spread = space.spread(units, values)
    found |= noise_share(space, spread, values.var(axis=0))
    warning = (
        "Intrinsic noise adds to every `mu_star` and `sigma`; raise `replicates` to lessen it."
    )
    return result_of_indices(
        space,
        spread,
        found,
        (space.names, space.live),
        "mu_star",
        False,
        warnings=[warning] * space.stochastic,
    )


def check(bound: Bound) -> None:
    require_samples(bound, 4)


def report(result: Dataset) -> list[Block]:
    return report_indices(
        result,
        {"mu_star": "mean size", "sigma": "standard deviation"},
        "elementary effect",
        "responds most to {}, in mean change across a prior",
    )
