"""Multistart optimisation within the bounds of the priors."""

from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.arguments import Count
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfOutcome, Outcome
from rxdsl.analyses.common.fits import fitted_points, report_points
from rxdsl.analyses.common.indices import (
    require_derivatives,
    require_one_value,
    require_priors,
)
from rxdsl.analyses.common.optima import Box
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import listing
from rxdsl.model.expr import symbol
from rxdsl.results.blocks import Block, Column, Curves, Finding, Line, Table
from rxdsl.results.estimates import dataset

if TYPE_CHECKING:
    from xarray import Dataset

SAME = 1e-4  # the relative gap within which two optima are one


def minimize(run: Run, objective: OfOutcome, starts: Count = 64) -> Dataset:
    """Find the parameters that make an objective smallest, within the bounds of their priors.

    Each start is a draw from the prior, and moves on the prior's scale with exact gradients. A
    formula of one `rmse`, `chi2` or `loglik` gets Gauss-Newton steps.

    The result holds the best `value` and its `estimate`, which of those are `at_bound`, and where
    each start ended as `start_value` and `start_estimate`, best first. In a later analysis,
    `best.value` and `best.k` read them.
    """
    return optimum(run, objective, starts, 1)


def optimum(run: Run, objective: Outcome, starts: int, sign: int) -> Dataset:
    space = Space(run, objective)
    box = Box(space, sign)
    first = box.starts(starts)
    x, value, resting = box.search(first, lambda done: run.progress(0.9 * done))
    given = run.model.values | space.fixed | box.given(x)
    estimates = np.array([np.broadcast_to(given[symbol(name)], starts) for name in space.names]).T
    best, at_bound = (
        value[0],
        dict(zip(space.live, (x[0] < 1e-9) | (x[0] > 1 - 1e-9), strict=True)),
    )
    reached = (
        value <= best + SAME * abs(best) + 1e-9 * np.nanmedian(np.abs(value - best)) + 1e-14
    ).sum()
    variables = {
        "value": ("", sign * best),
        "estimate": ("parameter", estimates[0]),
        "at_bound": ("parameter", [at_bound.get(name, False) for name in space.names]),
        "start_value": ("start", sign * value),
        "start_estimate": ("start parameter", estimates),
        "reached": ("", reached),
        "evaluations": ("", space.runs),
        **fitted_points(
            [space], dict(zip(map(symbol, space.names), estimates[0].tolist(), strict=True)), 1
        ),
    }
    notes = {
        f"{np.isnan(value).sum()} of {starts} starts could not be evaluated.": np.isnan(
            value
        ).any(),
        "Only one start reached this value, so a better one may exist; raise `starts`.": reached
        == 1
        < starts,
        (
            "The objective is flat at every start, so none could move and this may be no optimum."
        ): bool(np.isin(x, first).all()) and starts > 1,
        "A higher likelihood is a better fit, so this finds the worst one.": sign > 0
        and objective.text.startswith("loglik(")
        and objective.text.count("(") == 1
        and objective.text.endswith(")"),
        "The best start was still moving when it ran out of iterations.": not resting[0],
    }
    return dataset(
        variables,
        {"parameter": space.names},
        [note for note, holds in notes.items() if holds],
        outcome=objective.text,
        sign=sign,
    )


def check(bound: Bound) -> None:
    require_priors(bound, allow_improper=True)
    require_derivatives(bound, "objective")
    require_one_value(bound, "objective", "sum")


def report(result: Dataset) -> list[Block]:
    names, outcome, values = (
        [str(n) for n in result["parameter"].values],
        result.attrs["outcome"],
        result["start_value"].values,
    )
    text = (
        f"The {'smallest' if result.attrs['sign'] > 0 else 'largest'} `{outcome}` is "
        f"{float(result['value']):.6g}, reached by {int(result['reached'])} of {len(values)} starts"
    )
    bound = result["at_bound"].values.astype(bool)
    if bound.any():
        text += (
            f"; {listing(np.array(names)[bound])} {'are' if bound.sum() > 1 else 'is'} on a bound"
        )
    gaps = np.abs(values - values[0])
    steep = np.nanmax(gaps) > 100 * abs(values[0]) > 0 and np.nanmin(values) > 0
    columns = [
        Column("parameter", names, code=True),
        Column("estimate", result["estimate"].values),
        Column("on a bound", ["yes" * bool(one) for one in bound]),
    ]
    return [
        Finding(f"{text}."),
        Curves(
            "Where the starts ended",
            [Line("starts", np.arange(1.0, len(values) + 1), values, style="points")],
            "start, best first",
            outcome,
            log_y=bool(steep),
        ),
        Table("The best parameters", columns),
        *report_points(result),
    ]
