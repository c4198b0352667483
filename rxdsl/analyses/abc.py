"""Approximate Bayesian computation (Eriksson et al. 2019), aimed at the exact ABC posterior."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from rxdsl.analyses.common.arguments import Count, number, whole
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfOutcome, Outcome
from rxdsl.analyses.common.indices import require_one_value, require_priors
from rxdsl.analyses.common.judge import Judge
from rxdsl.analyses.common.posterior_report import report_copula, report_posterior
from rxdsl.analyses.common.posteriors import part_of, result_of_posterior
from rxdsl.analyses.common.sequence import AfterFit, Start, start_of
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import Diagnostic, SimulationError, listing, mistake
from rxdsl.results.blocks import Block
from rxdsl.runtime.sampling import Term
from rxdsl.stats import annealing, copula
from rxdsl.stats.mixtures import Blend, Proposal, fit_mixture
from rxdsl.stats.moves import Level, Mover, Population
from rxdsl.stats.posterior import RUNS, Posterior, reject, run_chains, settle, some_of

if TYPE_CHECKING:
    from xarray import Dataset

FEWEST_POINTS, POINTS_PER_PARAMETER, WARMING_CHAINS = 250, 10, 1000  # in one run
PRECALIBRATION, PRIOR_SHARE, COMPARED = 10, 0.1, 1000
NO_MORE = Outcome("", Term(None, lambda batch: np.zeros(1)))


def abc(
    run: Run,
    distance: OfOutcome = NO_MORE,
    within: Annotated[float, number(math.isfinite, "a number")] = 0,
    samples: Annotated[int, whole(32)] = 2000,
    after: AfterFit | None = None,
    method: Literal["smc", "mcmc", "rejection"] = "smc",
    budget: Count = 20_000_000,
) -> Dataset:
    """Draw the parameters for which a distance from the data is at most `within`.

    - `distance`: one number, such as `rmse(doses)` or `max(rmse(a), rmse(b))`. Under `engine = ssa`
      each draw gets new random paths.
    - `after`: an earlier `abc`, whose data still have to be met. This one may `vary` more,
      and then needs no distance of its own. Without `vary`, every parameter with a prior varies.
    - `method`: `smc` lowers a threshold step by step over a population. `mcmc` runs many chains, as
      Eriksson et al. do. `rejection` tries independent draws. All aim at the same posterior.
    - `budget`: the most draws to evaluate.

    The result holds the `draws` in natural units, with equal `weight`, and the `distance` of each.
    By `parameter` it has `quantiles`, `entropy_reduction` and `correlation`; constants from
    `detailed_balance()` are there too, marked `derived`. `ess` is the effective sample size of the
    worst parameter. `converged`, `evaluations` and `failed` tell how the sampler fared.
    """
    earlier = after.fits if after else []
    space, limits = Space(run, distance), [*(fit.arguments["within"] for fit in earlier), within]
    judge, rng = Judge([*(after.spaces(run) if after else ()), space], limits, budget), space.rng
    start = start_of(run, after, judge, rng)
    proposal, more = (judge.axes, {}) if method == "smc" else _proposal(judge, start, rng)
    if method == "rejection":
        judge(
            first := proposal.draw(min(samples, 1000), rng),
            np.where(np.isfinite(judge.axes.log_density(first)), np.inf, -np.inf),
        )
        found = reject(judge.axes, proposal, judge, within, samples, budget, rng, run.progress)
    else:
        found = _annealed(run, judge, start, proposal, samples, method == "mcmc")
    if found is None:
        raise SimulationError(_out_of_reach(judge, [fit.name for fit in earlier], method))
    if within > 0 and (lowest := found.score.min()) < -within:
        message = f"`{distance.text}` is no distance: it falls to {lowest:.3g}"
        raise mistake("value", message, hint="use `abs(…)`, or `mc_filter` for a one-sided test")
    found.doubts += ["the fit before it has not"] * (not start.converged)
    more |= {"distance": ("draw", found.score), "within": ("", within)}
    return result_of_posterior(judge, found, more, earlier=" | ".join(fit.name for fit in earlier))


def _proposal(
    judge: Judge, start: Start, rng: np.random.Generator
) -> tuple[Proposal, dict[str, tuple[str, Any]]]:
    """The earlier posterior, smoothed. A copula has no density away from its sample, so a mixture
    and the prior go with it.
    """
    if not start.runs:
        return judge.axes, {}
    x = Population.joined(start.runs).x
    fitted: list[Proposal] = [fit_mixture(x, rng)]
    more: dict[str, tuple[str, Any]] = {}
    if copula.available():
        fitted.append(copula.Copula(x, judge.axes.low, judge.axes.high))
        sides = fitted[-1].draw(COMPARED, rng), x[np.arange(COMPARED) * len(x) // COMPARED]
        more = {
            "copula": (
                "copula_side copula_draw copula_parameter",
                judge.axes.values(np.array(sides)),
            )
        }
        more["copula_parameter"] = "copula_parameter", judge.names
    shares = [(1 - PRIOR_SHARE) / len(fitted)] * len(fitted)
    return Blend([*fitted, judge.axes], np.array([*shares, PRIOR_SHARE])), more


def _annealed(
    run: Run, judge: Judge, start: Start, proposal: Proposal, samples: int, chains: bool
) -> Posterior | None:
    size = max(math.ceil(samples / RUNS), FEWEST_POINTS, POINTS_PER_PARAMETER * len(judge.names))
    size, rng = min(size, WARMING_CHAINS) if chains else size, judge.spaces[-1].rng
    jumps, runs = [proposal] * (proposal is not judge.axes), []
    for index in range(RUNS):
        mover = Mover(judge.axes, judge, rng, jumps)
        points = (
            start.runs[index]
            if start.runs
            else Population.of(judge.axes.draw(size, rng), np.zeros(size))
        )
        if len(points.x) != size:
            points = points.resampled(np.ones(len(points.x)), size, rng)
        runs.append(
            _one_run(
                judge,
                mover,
                points,
                start.stages,
                proposal if chains else None,
                part_of(run, 0.3 * index, 0.3),
            )
        )
    if not (reached := [points for points in runs if points]):
        return None
    judge.begin(len(judge.limits) - 1)
    level = Level(judge.limits[-1])
    found, sweeps = settle(
        mover, (reached * RUNS)[:RUNS], level, part_of(run, 0.6, 0.1 if chains else 0.4)
    )
    found.doubts += ["only one of its runs met the threshold"] * (len(reached) < RUNS)
    if chains:
        return run_chains(mover, found, level, samples, sweeps, part_of(run, 0.7, 0.3))
    return some_of(found, samples)


def _one_run(
    judge: Judge,
    mover: Mover,
    points: Population,
    first: int,
    proposal: Proposal | None,
    progress: Callable[[float], None],
) -> Population | None:
    """Through each distance that is not yet met. Chains start from a `proposal`."""
    for stage in range(first, len(judge.limits)):
        if stage > first:
            mover.learn(points)
            mover.mix(
                points, Level(judge.limits[stage - 1]), annealing.MEMORY, annealing.MOST_SWEEPS
            )
        judge.begin(stage)
        points.score = judge.alone(points.x)
        if proposal is not None and stage == first:
            points = _precalibrated(judge, proposal, points, mover.rng)
        reached = (annealing.creep if proposal else annealing.tighten)(
            mover, points, judge.limits[stage], progress
        )
        if reached is None:
            return None
        points = reached
    return points


def _precalibrated(
    judge: Judge, proposal: Proposal, fallback: Population, rng: np.random.Generator
) -> Population:
    """The best of many draws that meet the earlier data, weighted to the prior."""
    x = proposal.draw(PRECALIBRATION * len(fallback.x), rng)
    x = x[np.isfinite(judge.axes.log_density(x))]
    pool = Population.of(x, judge(x, np.full(len(x), np.inf)))
    pool = pool.take(np.isfinite(pool.score))
    if len(pool.x) < len(fallback.x):
        return fallback
    pool = pool.take(
        pool.score <= max(np.sort(pool.score)[len(fallback.x) - 1], judge.limits[judge.stage])
    )
    weights = np.exp(judge.axes.log_density(pool.x) - proposal.log_density(pool.x))
    return pool.resampled(np.minimum(weights, 10 * np.median(weights)), len(fallback.x), rng)


def _out_of_reach(judge: Judge, earlier: list[str], method: str) -> Diagnostic:
    limit, tried = judge.limits[judge.stage], f"{judge.evaluations:,} draws"
    met = f", among those that meet {listing(earlier[: judge.stage])}" * bool(judge.stage)
    if math.isinf(judge.best):
        reason = judge.failures.most_common(1)[0][0] if judge.failures else "it is infinite"
        return Diagnostic("threshold", f"none of {tried} has a distance{met}; mostly, {reason}")
    verdict = "too few of" if judge.best <= limit else "none of"
    message = f"{verdict} {tried} come within {limit:g}: the best distance is {judge.best:.4g}{met}"
    message += f", and it comes from `{judge.furthest}`" * bool(judge.furthest)
    if method == "rejection":
        hint = "`method = smc` needs far fewer draws; or raise `budget` or `within`"
    else:
        hint = (
            "raise `budget` or `within`"
            if judge.spent
            else "raise `within`, widen the priors, or mend the model"
        )
    if judge.spaces[-1].stochastic and judge.best > limit:
        hint = "chance alone keeps such a distance above zero, so raise `within` or `replicates`"
    return Diagnostic("threshold", message, hint=hint)


def check(bound: Bound) -> None:
    require_priors(bound)
    require_one_value(bound, "distance", "max")
    distance, after = bound.arguments["distance"], bound.arguments["after"]
    if "distance" not in bound.spans and not after:
        raise mistake(
            "argument", "`abc` needs a `distance`", bound.span, "as in `abc(rmse(e), within = 0.1)`"
        )
    if ("distance" in bound.spans) != ("within" in bound.spans):
        raise mistake(
            "argument",
            "`distance` and `within` go together",
            bound.span,
            "as in `abc(rmse(e), within = 0.1)`; `evaluate` shows how large a distance is",
        )
    if re.fullmatch(r"loglik\([^()]*\)", distance.text):
        raise mistake(
            "value",
            "a higher likelihood is a better fit, so it is no distance",
            bound.where("distance"),
            "use `mcmc`",
        )
    if after and bound.options:
        if held := [
            name for name in after.source.options.priors if name not in bound.options.priors
        ]:
            message = f"`{after.source.name}` varies {listing(held)}, so a later fit must too"
            raise mistake("prior", message, bound.where("vary"))
        if bound.options.cases != after.source.options.cases:
            raise mistake(
                "argument", f"`cases` belongs in `{after.fits[0].name}`", bound.where("cases")
            )


def report(result: Dataset) -> list[Block]:
    earlier = list(filter(None, result.attrs["earlier"].split(" | ")))
    own = f"`{result.attrs['outcome']}` within {float(result['within']):g}" * bool(
        result.attrs["outcome"]
    )
    condition = " and ".join(
        filter(None, (own, f"the data of {listing(earlier, most=8)}" * bool(earlier)))
    )
    return [*report_posterior(result, condition), *report_copula(result)]
