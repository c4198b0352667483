"""Profile likelihoods (Raue et al. 2009)."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.arguments import Count
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfExperiments
from rxdsl.analyses.common.indices import require_priors
from rxdsl.analyses.common.optima import Box
from rxdsl.analyses.common.points import DECLARED, AtPoint
from rxdsl.analyses.common.posteriors import part_of
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import listing
from rxdsl.model.expr import symbol
from rxdsl.results.blocks import Block, Column, Curves, Finding, Line, Table
from rxdsl.results.estimates import dataset
from rxdsl.stats.profiles import ROOT, profiles

if TYPE_CHECKING:
    from xarray import Dataset

TOLERANCE, MOST_PLOTTED = 10, 24  # a factor on the solver's


def profile(
    run: Run, experiments: OfExperiments, at: AtPoint = DECLARED, starts: Count = 16
) -> Dataset:
    """Find the values of each parameter that the data allow, with all others fitted again.

    The priors give only the scales and the bounds.

    - `experiments`: one, or a list, each with a noise model. Without it, all that have data.
    - `at`, `starts`: the best fit is sought from this point and from draws of the prior, `starts`
      in all. For a hard problem, name a `maximize` with many starts.

    The result holds the `estimate`, its `loglik`, and the 95% limits `lower` and `upper`. A limit
    that the data do not set within the bounds is infinite, and marked in `lower_open` or
    `upper_open`. `path` and `loss` trace each profile.
    """
    space = Space(run, experiments)
    box, given = Box(space, -1), run.model.values | space.fixed | at.values(run)
    x, values, _ = box.search(
        np.vstack([box.places(given), box.starts(starts)[1:]]), part_of(run, 0, 0.4)
    )
    walks, best, lowest = profiles(
        partial(box.objective, looser=TOLERANCE), x, values, part_of(run, 0.4, 0.6)
    )
    size, rows = len(space.names), [space.names.index(name) for name in space.live]
    estimate, limits = (
        np.array([given[symbol(name)] for name in space.names]),
        np.tile([-np.inf, np.inf], (size, 1)),
    )
    estimate[rows], traces = box.values(best), [dict[float, float]() for _ in range(size)]
    for walk in walks:
        if not walk.is_open:
            limits[rows[walk.axis], int(walk.side > 0)] = box.values(np.full(len(rows), walk.end))[
                walk.axis
            ]
        for point, root in [*walk.passed[-1:], *walk.inside]:
            traces[rows[walk.axis]][box.values(point)[walk.axis]] = root**2 / 2
    table = np.full((size, max(*map(len, traces), 1), 2), np.nan)
    for row, trace in zip(table, traces, strict=True):
        row[: len(trace)] = np.reshape(sorted(trace.items()), (-1, 2))
    unfinished = list(dict.fromkeys(space.live[walk.axis] for walk in walks if not walk.done))
    variables = {
        "estimate": ("parameter", estimate),
        "loglik": ("", -lowest),
        **{
            key: ("parameter", ends) for key, ends in zip(("lower", "upper"), limits.T, strict=True)
        },
        **{
            key: ("parameter", np.isinf(ends))
            for key, ends in zip(("lower_open", "upper_open"), limits.T, strict=True)
        },
        "path": ("parameter step", table[..., 0]),
        "loss": ("parameter step", table[..., 1]),
        "log_axis": ("parameter", [prior.log_axis for prior in space.priors.values()]),
        "evaluations": ("", space.runs),
    }
    warnings = [
        (
            f"The profiles of {listing(unfinished)} did not "
            "reach their ends, so those intervals are too narrow."
        )
    ]
    return dataset(variables, {"parameter": space.names}, warnings * bool(unfinished))


def check(bound: Bound) -> None:
    require_priors(bound, allow_improper=True)


def report(result: Dataset) -> list[Block]:
    names = np.array([str(name) for name in result["parameter"].values])
    below, above = (result[key].values.astype(bool) for key in ("lower_open", "upper_open"))
    kinds = {
        "no lower limit on": below & ~above,
        "no upper limit on": above & ~below,
        "no limit at all on": below & above,
    }
    open_ends = [
        f"{kind} {listing(names[flags], most=12)}" for kind, flags in kinds.items() if flags.any()
    ]
    text = (
        f"At 95%, the data bound {(~below & ~above).sum()} of {len(names)} parameters on both sides"
    )
    text += f"; within the priors' bounds they set {', and '.join(open_ends)}" * bool(open_ends)
    columns = [
        Column("parameter", list(names), code=True),
        *(Column(key, result[key].values) for key in ("lower", "estimate", "upper")),
    ]
    blocks: list[Block] = [
        Finding(f"{text}."),
        Table(
            "95% intervals",
            columns,
            f"The best log-likelihood is {float(result['loglik']):.6g}. An infinite end is open.",
        ),
    ]
    for name, x, loss, log in list(
        zip(
            names,
            result["path"].values,
            result["loss"].values,
            result["log_axis"].values,
            strict=True,
        )
    )[:MOST_PLOTTED]:
        if (known := np.isfinite(x) & (loss < 20)).sum() > 1:
            lines = [
                Line("profile", x[known], loss[known]),
                Line("95% limit", x[known][[0, -1]], np.full(2, ROOT**2 / 2), style="dashed"),
            ]
            blocks.append(
                Curves(f"Profile of {name}", lines, name, "loss in log-likelihood", bool(log))
            )
    return blocks
