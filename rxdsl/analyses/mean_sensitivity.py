"""Derivatives of a mean over random paths, after screening by the pathwise FIM."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from rxdsl.analyses.common.arguments import Positive, number
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfOutcome
from rxdsl.analyses.common.gradients import Coupled, Estimator, Joint, LikelihoodRatio
from rxdsl.analyses.common.indices import curves_by_row
from rxdsl.analyses.common.pathwise import BlindSpots
from rxdsl.analyses.common.replicas import BLOCK, Integrals, Parts, Replicas
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import listing, mistake
from rxdsl.model.expr import ZERO, Expr, symbol, symbols
from rxdsl.results.blocks import Array, Block, Column, Finding, Ranking
from rxdsl.results.estimates import Estimate, dataset, plus_minus, read
from rxdsl.runtime.counting import propensities
from rxdsl.runtime.preflight import require_engine
from rxdsl.runtime.readings import trajectories
from rxdsl.stats.samples import mean_and_spread
from rxdsl.symbolic.information import UNBOUNDED, fisher_integrands
from rxdsl.symbolic.kept_values import KeptValues, TrackedCourse

if TYPE_CHECKING:
    from xarray import Dataset

FIRST, PILOT, PILOT_EVENTS = 16, 8192, 3e7  # paths
MOST_PATHS, MOST_AT_ONCE, MOST_CHANNELS = 20_000_000, 2**17, 300
LEADING = 0.5  # of the largest derivative
METHODS = {LikelihoodRatio: "likelihood_ratio", Coupled: "coupled", Joint: "joint"}


def mean_sensitivity(
    run: Run,
    outcome: OfOutcome,
    method: Literal["likelihood_ratio", "coupled", "joint"] | None = None,
    screen: Annotated[float, number(lambda share: 0 <= share <= 1, "from 0 to 1")] = 0.01,
    precision: Positive = 0.01,
    budget: Positive = 1e10,
) -> Dataset:
    """Find how a mean over exact stochastic paths changes with each parameter.

    One short run bounds every derivative by the outcome's standard deviation times the root of the
    pathwise information. Derivatives are then estimated for the parameters that could matter.

    - `outcome`: any formula of means and variances over replicates, path functionals included.
      `e.y` is a mean, so the chance of an event is `mean(e.y > 5, along = replicate)`.
    - `method`: `likelihood_ratio` gets all parameters from one set of paths. `coupled` takes
      differences between paths with shared reaction clocks. By default a pilot picks the one with
      less variance for its cost. Past 300 channels the default is `joint`, in which every path
      moves all parameters.
    - `screen`: a parameter is `screened` if θ·`bound` is under this share of the largest.
    - `precision`: the relative standard error to reach in the leading derivatives.
    - `budget`: the most reaction events to simulate.

    The result holds the `mean`, and by `parameter` the `derivative`, its `bound` and the looser
    `pinsker` bound. The bounds are infinite for a parameter that acts outside the propensities, as
    through a starting amount. A screened derivative is NaN, unless it came at no cost.
    """
    space = Space(replace(run, options=replace(run.options, engine="ssa")), outcome)
    names = [
        n for n in run.options.chosen or run.model.free_parameters if symbol(n) not in run.fixed
    ]
    replicas, keys = Replicas(space), [symbol(name) for name in names]
    sizes = np.array([replicas.values[key] for key in keys])
    blind = np.isin(names, _beyond_propensities(replicas))
    parts, shares, information = _pilot(replicas, keys, blind)
    if not np.isfinite(shares).all():
        raise mistake("undefined", "the outcome is undefined on some paths")
    mean, spread = mean_and_spread(shares)
    direct = _direct(replicas, parts, keys, min(len(shares), BLOCK))
    with np.errstate(all="ignore"):
        root = np.sqrt(np.where(blind | (sizes == 0), np.inf, information.value))[:, None]
        reach, pinsker = (
            np.where(np.isinf(root), np.inf, root * scale) + np.abs(direct)
            for scale in (spread.value, np.abs(shares).max(axis=0))
        )
        reach_error = np.nan_to_num(
            np.hypot(root * spread.error, spread.value * information.error[:, None] / (2 * root)),
            posinf=0,
        ) * np.isfinite(reach)
    largest = reach.max(axis=0, where=np.isfinite(reach), initial=0)
    # A pilot that saw no variation has bounded nothing.
    screened = (
        ((reach < screen * largest) | (largest == 0)).all(axis=1)
        & np.isfinite(reach).all(axis=1)
        & (spread.value.any() | (root[:, 0] == 0))
    )
    wanted = ~screened & (sizes != 0)

    estimators = _chosen(replicas, keys, wanted, blind, method, len(shares))
    found = _refined(estimators, keys, direct, precision, 0.02 * spread.value, budget)
    value, error = (np.where(reach == 0, np.nan_to_num(part), part) for part in found[0])
    used = {key: METHODS[type(one)] for one in estimators for key in one.keys}

    def natural(*numbers: Array, signed: bool = False) -> list[Array]:
        with np.errstate(all="ignore"):
            return [
                outcome.squeezed(
                    (part / (sizes if signed and not i else np.abs(sizes))[:, None]).T, 0
                )
                for i, part in enumerate(numbers)
            ]

    dims = f"{outcome.dims} parameter"
    variables = {
        "mean": (outcome.dims, Estimate(*(outcome.squeezed(part, 0) for part in mean))),
        "derivative": (dims, Estimate(*natural(value, error, signed=True))),
        "bound": (dims, Estimate(*natural(reach, reach_error))),
        "pinsker": (dims, natural(pinsker)[0]),
        "screened": ("parameter", screened),
        "estimator": ("parameter", [used.get(key, "") for key in keys]),
        "at": ("parameter", sizes),
        "paths": ("", replicas.paths),
        "events": ("", replicas.events),
    }
    notes = {
        (
            f"The outcome was the same on the first {len(shares):,} "
            "paths, so a rare event may have been missed. Here `e.y` is a mean; the chance of "
            "an event is written `mean(e.y > 5, along = replicate)`."
        ): not spread.value.any(),
        (
            "The budget is spent, and a leading derivative still "
            f"has {found[1]:.2g} times the error that was asked for."
        ): found[1] > 1,
        (
            f"No derivative is taken by {listing(np.array(names)[sizes == 0])}, "
            "as a relative change of zero is none."
        ): (sizes == 0).any(),
    }
    coords, attrs = outcome.labels()
    return dataset(
        variables,
        coords | {"parameter": names},
        [note for note, holds in notes.items() if holds],
        **attrs,
    )


def _beyond_propensities(replicas: Replicas) -> list[str]:
    """Parameters with effects that neither the information nor the likelihood ratio can see."""
    found = []
    for course, frame in replicas.plans:
        spots = BlindSpots.of(course, propensities(course))
        read = KeptValues(course).find_sources(
            [*trajectories(course, frame).outputs, course.phases[-1].end]
        )
        found += [
            *spots.amounts,
            *spots.schedule,
            *spots.timing,
            *spots.thresholds,
            *(leaf.value for leaf in read),
        ]
    return found


def _pilot(replicas: Replicas, keys: list[Expr], blind: Array) -> tuple[Parts, Array, Estimate]:
    """Some paths, their shares of the outcome, and the information in one on the log scale."""
    units = {key: key for key, unseen in zip(keys, blind, strict=True) if not unseen}
    integrals = {}
    for course, _ in replicas.plans:
        rates = propensities(course)
        tracked = TrackedCourse(course, rates)
        entries = fisher_integrands(rates, tracked, units)
        diagonal = tuple(entries.get((key, key), ZERO) for key in keys)
        integrals[course] = Integrals(tracked.course, diagonal)
    parts, sums = replicas.integrated(FIRST, integrals)
    if (count := int(min(PILOT, PILOT_EVENTS * FIRST / max(replicas.events, 1)))) > 2 * FIRST:
        parts, sums = replicas.integrated(count, integrals)
    information = mean_and_spread(np.minimum(sums, 10 * UNBOUNDED**0.5))[0]
    return (
        parts,
        replicas.shares(parts),
        information._replace(
            value=np.where(information.value > UNBOUNDED**0.4, np.inf, information.value)
        ),
    )


def _direct(replicas: Replicas, parts: Parts, keys: list[Expr], count: int) -> Array:
    """By (parameter, row): what it does in the outcome's own formula, with the paths fixed."""
    moves = 1e-6 * np.vstack([np.eye(len(keys)), -np.eye(len(keys))])
    given = {
        key: replicas.values[key] * (1 + column) for key, column in zip(keys, moves.T, strict=True)
    }
    up, down = np.split(
        replicas.batch(parts, slice(0, count), count=len(moves), given=given)(
            replicas.space.outcome.term
        ),
        2,
    )
    return (up - down) / 2e-6


def _chosen(
    replicas: Replicas,
    keys: list[Expr],
    wanted: Array,
    blind: Array,
    method: str | None,
    count: int,
) -> list[Estimator]:
    """Each with its first paths."""
    model, own = (
        replicas.space.run.model,
        [key for key, kept in zip(keys, wanted, strict=True) if kept],
    )
    ends = {
        leaf
        for course, _ in replicas.plans
        for leaf in symbols(course.start, *(phase.end for phase in course.phases))
    }
    if (
        method is None
        and len(model.reactions) > MOST_CHANNELS
        and not replicas.space.outcome.uses.statistics
    ):
        method = "joint"
    # Two paths that share a clock have to share their protocol too.
    joint = own if method == "joint" else [key for key in own if key in ends]
    seen = [
        key for key, unseen in zip(keys, blind, strict=True) if not unseen and replicas.values[key]
    ]
    ratio: list[Estimator] = [LikelihoodRatio(replicas, seen)] * bool(
        {*seen} & {*own} and method in (None, "likelihood_ratio")
    )
    paired: list[Estimator] = [
        Coupled(replicas, [key])
        for key in own
        if key not in joint and (method != "likelihood_ratio" or key not in seen)
    ]
    together: list[Estimator] = [Joint(replicas, joint)] * bool(joint)
    for estimator in (*ratio, *paired, *together):
        estimator.more(max(count // 4, FIRST))
    if method is None and ratio:
        rivals = [one for one in paired if one.keys[0] in seen]
        errors = ratio[0].estimate.error[[key in own for key in seen]]
        if errors.max() ** 2 * ratio[0].work <= sum(
            one.estimate.error.max() ** 2 * one.work for one in rivals
        ):
            paired = [one for one in paired if one.keys[0] not in seen]
        else:
            ratio = []
    return [*ratio, *paired, *together]


def _refined(
    estimators: list[Estimator],
    keys: list[Expr],
    direct: Array,
    precision: float,
    least: Array,
    budget: float,
) -> tuple[Estimate, float]:
    """The derivatives, and the worst error as a multiple of its goal. One that may be leading is
    held to `precision` of itself, and the others to that of the largest.
    """
    value, error = np.full((2, *direct.shape), np.nan)
    while estimators:
        for one in estimators:
            at = [keys.index(key) for key in one.keys]
            value[at], error[at] = one.estimate.value + direct[at], one.estimate.error
        size = np.nan_to_num(np.abs(value))
        goal = precision * np.maximum(
            np.where(size > LEADING * size.max(), size, size.max()), max(least.max(), 1e-300)
        )
        lacking = [
            float((error / goal)[[keys.index(key) for key in one.keys]].max()) for one in estimators
        ]
        replicas = estimators[0].replicas
        replicas.space.run.progress(min(1 / max(*lacking, 1) ** 2, 1))
        if max(lacking) <= 1 or replicas.events >= budget or replicas.paths >= MOST_PATHS:
            return Estimate(value, error), max(lacking)
        affordable = (
            (budget - replicas.events) * replicas.paths / max(replicas.events, 1) / len(estimators)
        )
        for one, times in zip(estimators, lacking, strict=True):
            if times > 1:
                one.more(
                    int(
                        max(
                            min(one.count * min(1.05 * times**2 - 1, 7), MOST_AT_ONCE, affordable),
                            min(one.count, BLOCK) // 4,
                            FIRST,
                        )
                    )
                )
    return Estimate(value, error), 0


def check(bound: Bound) -> None:
    outcome, where = bound.arguments["outcome"], bound.where("outcome")
    if not outcome.uses.plans:
        raise mistake("value", "the outcome must read what an experiment observes", where)
    if bound.options and (bound.options.engine or "ssa") != "ssa":
        raise mistake(
            "engine",
            "`mean_sensitivity` takes exact paths",
            bound.where("engine"),
            "for the ODE, use `elasticity`",
        )
    if "replicates" in bound.spans:
        raise mistake(
            "argument", "paths are added until `precision` is reached", bound.where("replicates")
        )
    if rough := set(outcome.uses.statistics) - (
        {"variance"} if bound.arguments["method"] != "joint" else set()
    ):
        raise mistake(
            "value",
            f"this method has no derivative of {listing(sorted(rough))} over replicates",
            where,
            "a share has one: `mean(e.X > 5, along = replicate)`",
        )
    for course in outcome.uses.courses:
        require_engine(course, "ssa")
        if not course.model.free_parameters:
            raise mistake("value", "the model has no parameters", bound.span)


def is_local(arguments: Mapping[str, Any]) -> bool:
    return True


def report(result: Dataset) -> list[Block]:
    names, outcome, sizes = (
        [str(name) for name in result["parameter"].values],
        result.attrs["outcome"],
        result["at"].values,
    )
    slope, bound = (
        Estimate(
            *(
                part.reshape(-1, len(names)) * scale
                for part, scale in zip(read(result, key), (own, np.abs(sizes)), strict=True)
            )
        )
        for key, own in (("derivative", sizes), ("bound", np.abs(sizes)))
    )
    row = np.nan_to_num(np.abs(slope.value)).argmax(axis=0), np.arange(len(names))
    value, error = slope.at(row)
    order = [i for i in np.argsort(-np.nan_to_num(np.abs(value))) if abs(value[i]) > 2 * error[i]]
    leaders = ", then ".join(
        f"`{names[i]}` ({plus_minus(value[i] / 100, error[i] / 100)})" for i in order[:3]
    )
    text = (
        f"`{outcome}` changes most for a 1% rise in {leaders}"
        if order
        else f"No parameter clearly changes `{outcome}`"
    )
    screened = np.array(names)[result["screened"].values.astype(bool)]
    text += (
        f". The bounds rule out {len(screened)} of {len(names)} parameters: {listing(screened)}"
        * bool(len(screened))
    )
    methods = listing(dict.fromkeys(filter(None, map(str, result["estimator"].values))))
    has_rows, axis = "row" in result.dims, f"change in {outcome} per relative change"
    bars = [Column("size of the derivative", np.abs(value), error), Column("bound", *bound.at(row))]
    blocks: list[Block] = [
        Finding(f"{text}."),
        Finding(
            f"This took {int(result['paths']):,} paths{f', by {methods}' * bool(methods)}.",
            minor=True,
        ),
        Ranking(
            "Derivatives",
            names,
            [Column("derivative", value, error)],
            axis,
            caption="For each parameter, the row in which it matters most." * has_rows,
        ),
        Ranking("Derivatives beside their bounds", names, bars, axis, log=True),
    ]
    if has_rows:
        blocks += curves_by_row(result, "Derivative", slope, order, axis)
    return blocks
