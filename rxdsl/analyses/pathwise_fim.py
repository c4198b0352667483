"""The pathwise Fisher information matrix (Pantazis, Katsoulakis and Vlachos 2013)."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rxdsl.analyses.common.arguments import Windows
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.paths import OfPaths, Paths, drift_warning
from rxdsl.analyses.common.pathwise import WINDOW_REMEDY, BlindSpots, by_window, each_window
from rxdsl.diagnostics import listing, mistake
from rxdsl.model.expr import NAN, ONE, Expr, symbol, symbols
from rxdsl.model.network import MassAction
from rxdsl.model.numeric import evaluate
from rxdsl.results.blocks import Array, Block, Column, Curves, Finding, Line, Matrix, Ranking, Table
from rxdsl.results.estimates import Estimate, dataset, plus_minus, read, stack
from rxdsl.runtime.counting import require_channels
from rxdsl.stats.averages import drifting
from rxdsl.stats.information import Cells, analyse
from rxdsl.symbolic.information import fisher_integrands
from rxdsl.symbolic.kept_values import TrackedCourse
from rxdsl.symbolic.structure import connected

if TYPE_CHECKING:
    from xarray import Dataset

LEARNABLE = 0.5  # the largest relative error at which a parameter counts as identifiable
LEADING = 0.8  # a parameter with this share of the top information also "matters most"
MOST_LEADING, MOST_UNRANKED = 6, 100
MOST_DENSE = 1000  # parameters; more keep only the entries within blocks
MATRICES = {"fim": ("parameter", "parameter2"), "eigenvector": ("direction", "parameter")}
DIMENSIONS = {
    "eigenvalue": "direction",
    **dict.fromkeys(("diagonal", "cramer_rao", "relative_error"), "parameter"),
    **dict.fromkeys(("d_criterion", "log_d_criterion", "a_criterion"), ""),
}


def pathwise_fim(
    run: Run,
    paths: OfPaths,
    scale: Literal["log", "natural"] = "log",
    windows: Windows | None = None,
    per: Literal["parameter", "reaction"] = "parameter",
) -> Dataset:
    """Measure how much a path, seen event by event, tells about each parameter per unit time.

    The matrix is the time average of the sum over reactions of a ∇ln a ∇ln aᵀ, where a is the
    propensity. A parameter with little information cannot move any statistic of the paths much,
    and no data on them can pin it down.

    - `paths`: a `simulate` analysis. Under `ode` or `lna` the average is along the solution, which
      is the mean-field approximation. Its conditions add up, as if a path were seen in each.
    - `scale`: `log` compares relative changes of the parameters, and `natural` absolute ones.
    - `windows`: a list of `[start, end]`, for a transient. It adds a `window` dimension. Without
      it the paths should be stationary after their `discard`, and the result says if they are not.
    - `per`: `reaction` gives each channel a constant of its own, in place of the parameters.

    The result holds `fim`, its `diagonal`, each parameter's `block`, and each `eigenvalue` and
    `eigenvector`, largest first. `cramer_rao` is the diagonal of the inverse: divided by the time
    observed, it bounds the variance of any unbiased estimate. `relative_error` is that bound for
    one path, as a relative standard deviation, and a parameter is `identifiable` if it is under
    50%. `d_criterion` is the determinant, also given as `log_d_criterion`, and `a_criterion` is the
    trace of the inverse.

    With over 1,000 parameters, `fim` and `eigenvector` list only the entries within blocks, and
    `fim_row`, `fim_column`, `eigenvector_row` and `eigenvector_column` say where each belongs.
    """
    course, spans = paths.course, windows or (paths.span,)
    spots = BlindSpots.of(course, paths.rates)
    tracked = TrackedCourse(course, paths.rates)
    if per == "reaction":
        names, sizes, entries = _per_reaction(paths, scale)
    else:
        names, sizes, entries = _per_parameter(paths, tracked, scale, spots)
    blocks = connected(range(len(names)), entries)
    averages = replace(paths, course=tracked.course).averages(run, list(entries.values()), spans)
    found, matrices = zip(
        *(analyse(slices, list(entries), blocks) for slices in averages), strict=True
    )
    for statistics, (start, end) in zip(found, spans, strict=True):
        bound, error = statistics["cramer_rao"]
        with np.errstate(all="ignore"):
            relative = np.where(sizes == 0, np.inf, np.sqrt(bound / (end - start)) / np.abs(sizes))
            statistics["relative_error"] = Estimate(relative, relative * error / bound / 2)

    variables: dict[str, tuple[str, Any]] = {
        key: (f"window {dims}", stack(statistics[key] for statistics in found))
        for key, dims in DIMENSIONS.items()
    }
    for key in MATRICES:
        variables |= _matrix(key, [cells[key] for cells in matrices], len(names))
    block_of = {index: number for number, block in enumerate(blocks) for index in block}
    variables["block"] = ("parameter", [block_of[index] for index in range(len(names))])
    variables["identifiable"] = (
        "window parameter",
        variables["relative_error"][1].value < LEARNABLE,
    )
    moving = zip(entries, drifting(averages[0]), strict=True)
    unsettled = [names[i] for (i, j), drifts in moving if drifts and i == j and not windows]
    warnings = spots.warnings(local=True) if per == "parameter" else []
    warnings += paths.doubts(run) + drift_warning("the information on", unsettled, WINDOW_REMEDY)
    coords = {"parameter": names, "parameter2": names, "direction": np.arange(len(names))}
    attrs = {
        "overwritten": " ".join(spots.overwritten),
        "scale": scale,
        "counted": int(run.model.settings.omega is not None),
        "per": per,
        "conditions": len(paths.rows),
        "stationary": int(not unsettled and not windows),
    }
    return by_window(dataset(variables, coords, warnings, **attrs), windows)


def _matrix(key: str, windows: list[Cells], size: int) -> dict[str, tuple[str, Any]]:
    if size <= MOST_DENSE:
        dims = " ".join(("window", *MATRICES[key]))
        return {key: (dims, stack(cells.dense(size) for cells in windows))}
    longest, dims = max(len(cells.rows) for cells in windows), f"window {key}_entry"

    def padded(numbers: Array) -> Array:  # a window with an infinite entry has smaller blocks
        return np.pad(numbers, (0, longest - len(numbers)))

    return {
        key: (dims, stack(Estimate(*map(padded, cells.values)) for cells in windows)),
        f"{key}_row": (dims, np.array([padded(cells.rows) for cells in windows])),
        f"{key}_column": (dims, np.array([padded(cells.columns) for cells in windows])),
    }


Entries = dict[tuple[int, int], Expr]


def _per_parameter(
    paths: Paths, tracked: TrackedCourse, scale: str, spots: BlindSpots
) -> tuple[list[str], Any, Entries]:
    """Names, the size of each parameter on this scale, and the matrix's integrands."""
    course, names = paths.course, paths.course.model.free_parameters
    position = {symbol(name): index for index, name in enumerate(names)}
    undefined = {symbol(name) for name in (*spots.timing, *spots.schedule)}
    units = {key: key if scale == "log" else ONE for key in position if key not in undefined}
    integrands = fisher_integrands(paths.rates, tracked, units)
    entries = {(position[a], position[b]): expr for (a, b), expr in integrands.items()}
    entries |= {(position[key], position[key]): NAN for key in undefined}
    sizes = [1.0 if scale == "log" else course.model.values[key] for key in position]
    return names, np.array(sizes), entries


def _per_reaction(paths: Paths, scale: str) -> tuple[list[str], Any, Entries]:
    """On the natural scale, a law that is not mass action gets a factor of 1 as its constant."""
    course, reactions = paths.course, paths.course.model.reactions
    constants = course.expand(
        r.law.constant if scale == "natural" and isinstance(r.law, MassAction) else ONE
        for r in reactions
    )
    rates = enumerate(zip(paths.rates, constants, strict=True))
    entries = {(j, j): rate / k / k for j, (rate, k) in rates}
    unknown = dict.fromkeys(symbols(*constants), np.nan)  # a constant that the protocol changes
    sizes = evaluate(constants, unknown | course.model.values)
    return [reaction.name for reaction in reactions], np.array(sizes, float), entries


def check(bound: Bound) -> None:
    paths = bound.arguments["paths"]
    paths.check_windows(bound)
    model = paths.course.model
    require_channels(model)
    if not model.reactions or not (model.free_parameters or bound.arguments["per"] == "reaction"):
        message = f"the model has no {'parameters' if model.reactions else 'reactions'}"
        raise mistake(
            "value", message, bound.span, "try `per = reaction`" if model.reactions else None
        )


def report(result: Dataset) -> list[Block]:
    names = [str(name) for name in result["parameter"].values]
    scale, parts = result.attrs["scale"], list(each_window(result))
    bars = [Column(when[2:] or "information", *read(part, "diagonal")) for when, part in parts]
    blocks: list[Block] = [_finding(when, part, names) for when, part in parts]
    axis = f"information per unit time ({scale} scale)"
    if len(names) <= MOST_UNRANKED:
        blocks.append(Ranking("Which parameters matter", names, bars, axis, log=True))
    else:  # only the leaders fit, and each window has its own
        for (when, _), bar in zip(parts, bars, strict=True):
            blocks.append(Ranking(f"Which parameters matter{when}", names, [bar], axis, log=True))
        lines = [_by_rank(bar) for bar in bars]
        blocks.append(Curves("All of them, by rank", lines, "rank", axis, log_y=True))
    for when, part in parts:
        coupled = len(set(part["block"].values)) < len(names)
        if coupled and len(names) <= MOST_DENSE:
            blocks.append(Matrix(f"The matrix{when}", names, names, *read(part, "fim")))
        blocks.append(_bounds(when, part, names))
        if coupled or len(names) <= MOST_UNRANKED:
            blocks.append(_directions(when, part, names, scale))
    return blocks


def _by_rank(bar: Column) -> Line:
    values = np.asarray(bar.values)
    order = [index for index in np.argsort(-values) if 0 < values[index] < np.inf]
    errors = None if bar.error is None else bar.error[order]
    return Line(bar.heading, np.arange(1.0, len(order) + 1), values[order], errors)


def _finding(when: str, part: Dataset, names: list[str]) -> Finding:
    def those(flags: Any) -> list[str]:
        return [name for name, flag in zip(names, flags, strict=True) if flag]

    (value, error), relative = read(part, "diagonal"), part["relative_error"].values
    ranked = [index for index in np.argsort(-value) if 0 < value[index] < np.inf]
    clauses, each = [], " in each condition" * (part.attrs.get("conditions", 1) > 1)
    if ranked:
        close = (
            value + 2 * np.nan_to_num(np.hypot(error, error[ranked[0]]))
            >= LEADING * value[ranked[0]]
        )
        top = [names[index] for index in ranked if close[index]]
        if len(top) > MOST_LEADING or len(top) == len(names) > 1:
            clauses.append(
                f"no parameter stands out: {len(top)} of {len(names)} matter about equally"
            )
        else:
            clauses.append(f"{listing(top)} matter{'s' * (len(top) == 1)} most")
    if boundless := those(np.isinf(value)):
        clauses.append(
            f"any change in {listing(boundless)} would "
            "show, as it makes an impossible event possible"
        )
    # Without molecule counts the matrix has an unknown factor, so it ranks but bounds nothing.
    measured = np.isfinite(value) & ~np.isin(names, part.attrs["overwritten"].split())
    measured &= bool(part.attrs["counted"])
    with np.errstate(all="ignore"):
        # The error if all others were known: where that is small, the others are in the way.
        alone = relative / np.sqrt(part["cramer_rao"].values * value)
        entangled = (value > 0) & ((alone < LEARNABLE) | np.isinf(part["cramer_rao"].values))
    hopeless = measured & ~part["identifiable"].values
    if tangled := those(hopeless & entangled):
        clauses.append(f"{listing(tangled)} can be learned only in combination with others")
    if lost := those(hopeless & ~entangled):
        clauses.append(
            f"{listing(lost)} cannot be learned from one "
            f"such path{each}, even with every event seen"
        )
    if measured.any() and not hopeless.any():
        worst = int(np.where(measured, relative, 0).argmax())
        clauses.append(
            f"one fully observed path{each} could pin down even "
            f"`{names[worst]}` to {100 * relative[worst]:.2g}%"
        )
    said = "; ".join(clauses) or "no parameter could be measured"
    text = f"From {when[2:]}, {said}." if when else f"{said}."
    return Finding(text[0].upper() + text[1:])


def _bounds(when: str, part: Dataset, names: list[str]) -> Table:
    if len(names) > MOST_UNRANKED:  # a report shows only the top of a long table
        order = np.argsort(-part["diagonal"].values, kind="stable")
        part, names = part.drop_dims("direction").isel(parameter=order), [names[i] for i in order]
    relative = read(part, "relative_error")
    columns = [
        Column(part.attrs["per"], names, code=True),
        Column("block", part["block"].values),
        Column("information", *read(part, "diagonal")),
        Column("Cramér-Rao bound", *read(part, "cramer_rao")),
        Column("best error from one path, %", 100 * relative.value, 100 * relative.error),
    ]
    determinant, power = plus_minus(*read(part, "d_criterion")), read(part, "log_d_criterion")
    if 700 < abs(power.value) < np.inf:  # beyond the range of numbers
        determinant = f"e to the power {plus_minus(*power)}"
    caption = (
        "Parameters of one block share reactions. "
        "The bound is the diagonal of the inverse matrix: the least variance of an estimate, times "
        f"the time observed. D-criterion (determinant): {determinant}. "
        f"A-criterion (trace of the inverse): {plus_minus(*read(part, 'a_criterion'))}."
    )
    if not part.attrs["counted"]:
        caption += " Fluxes count as propensities here, as if one unit of amount were one molecule."
    return Table(f"What a path can pin down{when}", columns, caption)


def _directions(when: str, part: Dataset, names: list[str], scale: str) -> Table:
    def described(cells: list[tuple[float, int]]) -> str:
        large = sorted(cells, key=lambda cell: -abs(cell[0]))[:6]
        terms = (f"{weight:.2f} {'ln ' * (scale == 'log')}{names[i]}" for weight, i in large)
        return " + ".join(terms).replace("+ -", "- ")

    vectors = part["eigenvector"].values
    shown = np.abs(vectors) >= 0.005
    places = (part[f"eigenvector_{axis}"].values[shown] for axis in ("row", "column"))
    weights: list[list[tuple[float, int]]] = [[] for _ in names]
    for weight, direction, i in zip(
        vectors[shown], *(places if vectors.ndim == 1 else shown.nonzero()), strict=True
    ):
        weights[direction].append((weight, i))
    directions = [described(cells) for cells in weights]
    columns = [
        Column("eigenvalue", *read(part, "eigenvalue")),
        Column("direction", directions, code=True),
    ]
    caption = (
        "The paths respond most to a change along the first direction, and least along the last."
    )
    return Table(f"Stiff and sloppy directions{when}", columns, caption)
