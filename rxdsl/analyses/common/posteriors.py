"""What a posterior has taught, as the result that `abc` and `mcmc` share."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rxdsl.analyses.common.context import Run
from rxdsl.analyses.common.draws import Draws
from rxdsl.analyses.common.fits import fitted_points
from rxdsl.analyses.common.judge import Judge
from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate, dataset
from rxdsl.stats.dependent import entropy
from rxdsl.stats.posterior import Posterior
from rxdsl.stats.priors import on_axis
from rxdsl.stats.ranks import leaving_out

if TYPE_CHECKING:
    from xarray import Dataset

LEVELS = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)
PRIOR_LEVELS, BAND_DRAWS, NOTABLE_FAILURES = (np.arange(200) + 0.5) / 200, 200, 0.05


def part_of(run: Run, start: float, share: float) -> Callable[[float], None]:
    return lambda done: run.progress(start + share * done)


def result_of_posterior(
    judge: Judge, found: Posterior, more: dict[str, tuple[str, Any]], **attrs: Any
) -> Dataset:
    space, count = judge.spaces[-1], len(found.x)
    run, sampled = space.run, [space.names.index(name) for name in judge.names]
    prior = Draws.from_prior(space, space.points(max(count, 8192), len(space.names)))
    # No data reach the other parameters, so their posterior is their prior.
    values = Draws.from_prior(space, space.rng.uniform(1e-16, 1, (count, len(space.names)))).values
    values[:, sampled] = judge.axes.values(found.x)
    draws = replace(
        prior,
        values=values,
        family=found.family,
        numbers=np.arange(count),
        origin="the posterior",
        converged=not found.doubts,
    )
    columns, before = draws.columns(run), prior.columns(run)
    columns = replace(columns, log=columns.log & before.log)
    x, wide = (on_axis(one.values, columns.log) for one in (columns, before))
    after, earlier = (
        leaving_out(found.family, lambda chosen: entropy(x[chosen])),
        leaving_out(prior.family, lambda chosen: entropy(wide[chosen])),
    )
    informed = np.isin(np.arange(len(columns.names)), sampled) | columns.derived

    def by_parameter(numbers: Array) -> tuple[str, Array]:
        full = np.full(len(columns.names), np.nan)
        full[sampled] = numbers
        return "parameter", full

    shown = draws.take(np.append(np.arange(BAND_DRAWS) * count // BAND_DRAWS, found.score.argmin()))
    variables = {
        **draws.variables(columns),
        "chain": ("draw", found.chain),
        "quantiles": (
            "quantile parameter",
            draws.quantiles(LEVELS, columns.values),
        ),
        "entropy_reduction": (
            "parameter",
            Estimate(
                informed * (earlier.value - after.value),
                informed * np.hypot(earlier.error, after.error),
            ),
        ),
        "correlation": (
            "parameter parameter2",
            draws.estimate(lambda part: np.atleast_2d(np.corrcoef(part.T)), x),
        ),
        "prior_quantiles": (
            "prior_level parameter",
            np.quantile(before.values, PRIOR_LEVELS, axis=0),
        ),
        "ess": ("", found.ess.min()),
        "parameter_ess": by_parameter(found.ess),
        "run_distance": by_parameter(found.run_distance),
        **({} if found.rhat is None else {"rhat": by_parameter(found.rhat)}),
        "evaluations": ("", judge.evaluations),
        "failed": ("", judge.failures.total()),
        **fitted_points(judge.spaces, shown.given, len(shown.values)),
        **more,
    }
    warnings = [
        (
            f"This posterior has not converged: {', and '.join(found.doubts)}. "
            "Raise `samples` or `budget`, or narrow the priors."
        )
    ] * bool(found.doubts)
    reason = judge.failures.most_common(1)[0][0] if judge.failures else ""
    if (share := judge.failures.total() / max(judge.evaluations, 1)) > NOTABLE_FAILURES:
        warnings.append(f"{share:.0%} of the draws failed and were rejected; mostly, {reason}.")
    coords = {
        "parameter": columns.names,
        "parameter2": columns.names,
        "quantile": list(LEVELS),
        "prior_level": PRIOR_LEVELS,
    }
    return dataset(
        variables,
        coords,
        warnings,
        outcome=space.outcome.text,
        failure=reason,
        **draws.attrs,
        **attrs,
    )
