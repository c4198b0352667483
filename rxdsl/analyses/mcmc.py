"""The posterior under a likelihood, by tempering and then by Markov chains."""

import math
from typing import TYPE_CHECKING, Annotated

import numpy as np

from rxdsl.analyses.common.arguments import Count, whole
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfExperiments
from rxdsl.analyses.common.indices import require_priors
from rxdsl.analyses.common.judge import Judge
from rxdsl.analyses.common.optima import Box
from rxdsl.analyses.common.posterior_report import report_posterior
from rxdsl.analyses.common.posteriors import part_of, result_of_posterior
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import Diagnostic, SimulationError, mistake
from rxdsl.results.blocks import Block
from rxdsl.stats.annealing import temper
from rxdsl.stats.mixtures import Mixture, Proposal
from rxdsl.stats.moves import Level, Mover, Population
from rxdsl.stats.posterior import RUNS, run_chains, settle

if TYPE_CHECKING:
    from xarray import Dataset

FEWEST_POINTS, POINTS_PER_PARAMETER = 300, 40  # in one run
STARTS, NEAR, WARM_TOLERANCE = 32, 15.0, 100  # optima within this loss of the best are tried


def mcmc(
    run: Run,
    experiments: OfExperiments,
    samples: Annotated[int, whole(32)] = 4000,
    budget: Count = 20_000_000,
) -> Dataset:
    """Draw from the posterior of the parameters, given data with a noise model.

    Two independent populations are tempered from the prior to the posterior. Chains then start from
    both, with moves that can also jump between modes, and are thinned until R-hat is near 1.

    - `experiments`: one, or a list. Without it, all that have data.
    - `budget`: the most draws to evaluate, once tempering is over.

    The result is like that of `abc`, with `rhat` by parameter, and each draw's `loglik` and
    `chain`.
    """
    space = Space(run, experiments)
    if space.stochastic:
        raise mistake("engine", "a stochastic model has no likelihood here", hint="use `abc`")
    judge, rng, runs = Judge([space], [math.inf], math.inf, sign=-1), space.rng, []
    size = max(FEWEST_POINTS, POINTS_PER_PARAMETER * len(judge.names))
    for index in range(RUNS):
        judge.looser, x = WARM_TOLERANCE, judge.axes.draw(size, rng)
        points = temper(
            Mover(judge.axes, judge, rng),
            Population.of(x, judge.alone(x)),
            part_of(run, index / 4, 1 / 4),
        )
        if points is None:
            reason = (
                judge.failures.most_common(1)[0][0] if judge.failures else "the likelihood is zero"
            )
            raise SimulationError(
                Diagnostic(
                    "failed-draws", f"all {size:,} draws from the prior fail; mostly, {reason}"
                )
            )
        judge.looser = 1
        points.score = judge.alone(points.x)
        runs.append(points)
    judge.budget = judge.evaluations + budget
    mover, level = Mover(judge.axes, judge, rng, _around_optima(space, judge, runs)), Level(power=1)
    warm, sweeps = settle(mover, runs, level, part_of(run, 0.5, 0.1))
    found = run_chains(mover, warm, level, samples, math.ceil(0.7 * sweeps), part_of(run, 0.6, 0.4))
    return result_of_posterior(judge, found, {"loglik": ("draw", -found.score)})


def _around_optima(space: Space, judge: Judge, runs: list[Population]) -> list[Proposal]:
    """Tempering can miss a narrow mode that a gradient leads to."""
    box = Box(space, -1)
    tempered = judge.given(np.vstack([one.x[np.argsort(one.score)[: STARTS // 8]] for one in runs]))
    starts = [
        box.starts(STARTS),
        box.places(tempered),
        box.places(space.run.model.values | space.fixed),
    ]
    x, values, _ = box.search(np.vstack(starts), lambda _: None, rough=True)
    if not len(x := x[values < np.nanmin(values, initial=np.inf) + NEAR]):
        return []
    values, _, curvature = box.objective(x)
    assert curvature is not None
    sound = np.isfinite(values) & np.isfinite(curvature).all(axis=(1, 2))
    if not sound.any():
        return []
    strengths, directions = np.linalg.eigh(curvature[sound])
    roots = box.width[:, None] * directions / np.sqrt(np.clip(strengths, 0, 1e20) + 50)[:, None]
    factors = np.swapaxes(np.linalg.qr(np.swapaxes(roots, 1, 2), "r"), 1, 2)
    factors *= np.sign(np.diagonal(factors, axis1=1, axis2=2))[:, None]
    return [Mixture(np.ones(sound.sum()), box.low + x[sound] * box.width, factors)]


def check(bound: Bound) -> None:
    require_priors(bound)


def report(result: Dataset) -> list[Block]:
    return report_posterior(result, "the data")
