"""The relative entropy rate (Pantazis, Katsoulakis and Vlachos 2013)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rxdsl.analyses.common.arguments import Windows, items, number, result_of, several
from rxdsl.analyses.common.context import Bound, Run, Setting
from rxdsl.analyses.common.paths import OfPaths, drift_warning
from rxdsl.analyses.common.pathwise import WINDOW_REMEDY, BlindSpots, by_window, each_window
from rxdsl.diagnostics import listing, mistake
from rxdsl.model.expr import NAN, ZERO, Expr, symbol, symbols, total
from rxdsl.model.functions import spelled_out
from rxdsl.model.numeric import evaluate
from rxdsl.results.blocks import Array, Block, Caution, Column, Curves, Finding, Line, Ranking
from rxdsl.results.estimates import Estimate, dataset, plus_minus, read, stack
from rxdsl.stats.averages import drifting, time_average
from rxdsl.symbolic.derivatives import gradients
from rxdsl.symbolic.information import entropy_integrands, fisher_integrands
from rxdsl.symbolic.kept_values import TrackedCourse
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from xarray import Dataset

MOST_RUNNING = 8  # curves in one plot


@dataclass(frozen=True, slots=True)
class Direction:
    label: str
    weights: dict[str, float]  # by parameter


def _direction(written: tree.Node, setting: Setting, what: str) -> Direction:
    names, label = setting.model.free_parameters, " ".join(written.span.text.split())
    if isinstance(written, tree.List):
        weights = [setting.names.number(item, "a weight") for item in items(written)]
        if len(weights) != len(names):
            message = f"{what} needs a weight for each of {listing(names, most=12)}"
            raise mistake("value", message, written.span, "or write a sum, as in `k1 - 0.5 * k2`")
        return Direction(label, {n: w for n, w in zip(names, weights, strict=True) if w})
    (expr,) = spelled_out([setting.names.scope.lower(written)])
    free = {symbol(name) for name in names}
    (slopes,) = gradients([expr], free)
    constants = setting.names.constants
    if (
        not slopes
        or {*symbols(expr)} - free - constants.keys()
        or free & {*symbols(*slopes.values())}
    ):
        message = f"{what} is a weighted sum of parameters, as in `k1 - 0.5 * k2`"
        raise mistake("value", message, written.span)
    values = map(float, evaluate(slopes.values(), constants))
    return Direction(label, dict(zip((key.value for key in slopes), values, strict=True)))


Changes = Annotated[tuple[float, ...], several(number(lambda change: change >= -1, "-1 or more"))]


def entropy_rate(
    run: Run,
    paths: OfPaths,
    change: Changes = (0.1,),
    direction: Annotated[Direction, _direction] | None = None,
    compare: Annotated[Bound, result_of("pathwise_fim")] | None = None,
    windows: Windows | None = None,
) -> Dataset:
    """Measure the information lost per unit time if a parameter is wrong by a finite amount.

    This is the relative entropy of the paths' distribution against that of the changed model, in
    nats per unit time. It is infinite where the change makes a possible event impossible.

    - `paths`: a `simulate` analysis.
    - `change`: a relative change, or a list of them. 0.1 multiplies a parameter by 1.1.
    - `direction`: change several parameters at once, each by `change` times its weight. Write a
      sum, such as `k1 - 0.5 * k2`, or list a weight for every parameter. Without it, each
      parameter is changed on its own.
    - `compare`: a `pathwise_fim` analysis to take the approximation from. Without it, the matrix is
      integrated along the same paths.
    - `windows`: as for `pathwise_fim`.

    The result holds `rer` and the matrix's `quadratic` approximation of it, by `parameter` and
    `change`, and `running`, the estimate of `rer` from the paths up to each `time`.
    """
    course, spans = paths.course, windows or (paths.span,)
    rates, names = paths.rates, course.model.free_parameters
    directions = [direction] if direction else [Direction(name, {name: 1.0}) for name in names]
    spots = BlindSpots.of(course, rates)
    factors = [
        {symbol(name): 1 + step * weight for name, weight in along.weights.items()}
        for along in directions
        for step in change
    ]
    tracked = TrackedCourse(course, rates)
    integrands = entropy_integrands(rates, tracked, factors)
    for index, moved in enumerate(factors):
        if any(symbol(name) in moved for name in spots.schedule):
            integrands[index] = NAN
    curvatures = [] if compare else _curvatures(rates, tracked, directions, spots)
    averages = replace(paths, course=tracked.course).averages(run, integrands + curvatures, spans)
    shape = (*averages.shape[:3], len(directions), len(change))
    losses = averages[..., : len(integrands)].reshape(shape)

    if compare:
        curvature = _from_matrix(run.results[compare.name], directions, course.model.values)
    else:
        curvature = stack(time_average(slices[..., len(integrands) :]) for slices in averages)
    count = losses.shape[2]
    running = stack(stack(time_average(s[:, : n + 1]) for n in range(count)) for s in losses)
    with np.errstate(invalid="ignore"):
        quadratic = Estimate(*(part[..., None] * np.square(change) / 2 for part in curvature))
    variables = {
        "rer": ("window parameter change", running.at((slice(None), -1))),
        "quadratic": ("window parameter change", quadratic),
        "running": ("window slice parameter change", running),
    }
    labels = [along.label for along in directions]
    times = [np.linspace(*window, count + 1)[1:] for window in spans]
    coords = {"parameter": labels, "change": list(change), "time": (("window", "slice"), times)}
    moving = map(any, drifting(losses[0]))
    unsettled = [
        label for label, drifts in zip(labels, moving, strict=True) if drifts and not windows
    ]
    warnings = (
        spots.warnings(local=False)
        + paths.doubts(run)
        + drift_warning("the rate for", unsettled, WINDOW_REMEDY)
    )
    attrs = {"time_axis": run.time_axis, "stationary": int(not unsettled and not windows)}
    result = by_window(dataset(variables, coords, warnings, **attrs), windows)
    return result if windows else result.swap_dims(slice="time")


def _curvatures(
    rates: list[Expr], tracked: TrackedCourse, directions: list[Direction], spots: BlindSpots
) -> list[Expr]:
    """For each direction d, the integrand of dᵀ F d on the log scale."""
    moved = {symbol(name): symbol(name) for along in directions for name in along.weights}
    entries = fisher_integrands(rates, tracked, moved)

    def along(weights: dict[str, float]) -> Expr:
        if not weights.keys().isdisjoint((*spots.timing, *spots.schedule)):
            return NAN
        return total(
            weights[a]
            * weights[b]
            * (entries.get((symbol(a), symbol(b))) or entries.get((symbol(b), symbol(a)), ZERO))
            for a in weights
            for b in weights
        )

    return [along(direction.weights) for direction in directions]


def _from_matrix(
    result: Dataset, directions: list[Direction], values: dict[Expr, float]
) -> Estimate:
    """The error treats the entries as fully correlated, which can only overstate it."""
    position = {name: index for index, name in enumerate(result["parameter"].values)}
    matrix = Estimate(
        *(part.reshape(-1, len(position), len(position)) for part in read(result, "fim"))
    )
    natural = result.attrs["scale"] == "natural"

    def along(weights: dict[str, float]) -> Estimate:
        step = np.array(
            [w * (values[symbol(name)] if natural else 1) for name, w in weights.items()]
        )
        chosen = np.array([position[name] for name in weights], int)
        part = matrix.at((slice(None), chosen[:, None], chosen))
        with np.errstate(invalid="ignore"):
            return Estimate(part.value @ step @ step, part.error @ np.abs(step) @ np.abs(step))

    return Estimate(*(part.T for part in stack(along(d.weights) for d in directions)))


def check(bound: Bound) -> None:
    paths, compare = bound.arguments["paths"], bound.arguments["compare"]
    paths.check_windows(bound)
    if not paths.course.model.free_parameters:
        raise mistake("value", "the model has no parameters to change", bound.span)
    if compare and compare.arguments["paths"].course is not paths.course:
        raise mistake("value", f"`{compare.name}` is of another experiment", bound.where("compare"))
    if compare and compare.arguments["per"] != "parameter":
        raise mistake("value", f"`{compare.name}` has `per = reaction`", bound.where("compare"))
    if compare and compare.arguments["windows"] != bound.arguments["windows"]:
        raise mistake("value", f"`{compare.name}` has other `windows`", bound.where("compare"))


def report(result: Dataset) -> list[Block]:
    names = [str(name) for name in result["parameter"].values]
    changes = [f"{'up' if c >= 0 else 'down'} {100 * abs(c):.4g}%" for c in result["change"].values]
    blocks: list[Block] = []
    for when, part in each_window(result):
        rer, quadratic = read(part, "rer"), read(part, "quadratic")
        bars = [Column(label, *rer.at((..., index))) for index, label in enumerate(changes)]
        sizes = {abs(change): index for index, change in enumerate(part["change"].values)}
        bars += [Column(f"FIM, {100 * c:.4g}%", *quadratic.at((..., i))) for c, i in sizes.items()]
        blocks += _findings(rer, quadratic.value, names, changes, when)
        blocks.append(
            Ranking(f"Information lost{when}", names, bars, "nats per unit time", log=True)
        )
        running = read(part, "running")
        shown = [i for i in np.argsort(-rer.value[:, -1]) if 0 < rer.value[i, -1] < np.inf]
        lines = [
            Line(names[i], part["time"].values, *running.at((slice(None), i, -1)))
            for i in shown[:MOST_RUNNING]
        ]
        title, axis = f"Running estimate, {changes[-1]}{when}", result.attrs["time_axis"]
        caption = "In a stationary run, a flat curve means that the estimate has converged."
        blocks.append(Curves(title, lines, axis, "nats per unit time", log_y=True, caption=caption))
    return blocks


def _findings(
    rer: Estimate, quadratic: Array, names: list[str], changes: list[str], when: str
) -> list[Block]:
    def having(flags: Any) -> str:
        return listing(name for name, flag in zip(names, flags.any(axis=1), strict=True) if flag)

    blocks: list[Block] = []
    usable = np.isfinite(rer.value) & (rer.value > 0)
    if usable.any():
        worst = np.unravel_index(np.where(usable, rer.value, 0).argmax(), usable.shape)
        most, loss = "the most: " * (usable.size > 1), plus_minus(*rer.at(worst))
        text = f"Moving `{names[worst[0]]}` {changes[worst[1]]} loses {most}{loss}"
        text += f" nats per unit time{when}."
        if (both := usable & np.isfinite(quadratic)).any():
            gap = np.abs(quadratic[both] / rer.value[both] - 1).max()
            where = "" if both.sum() == usable.sum() else ", where it is defined,"
            size = f"at most {100 * gap:.2g}%" if gap < 0.5 else "half or more for some changes"
            text += f" The FIM's quadratic approximation{where} is off by {size}."
        blocks.append(Finding(text))
    if (infinite := np.isinf(rer.value)).any():
        text = f"Changing {having(infinite)} rules out events that these paths show"
        blocks.append(Finding(f"{text}, so the loss is infinite{when}."))
    if (undefined := np.isnan(rer.value)).any():
        why = "a change makes a rate negative or undefined, or moves a step of the protocol"
        blocks.append(
            Caution(f"The loss for {having(undefined)} is not always defined{when}: {why}.")
        )
    return blocks or [Finding(f"None of these changes alters a propensity{when}.")]
