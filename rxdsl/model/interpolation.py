"""`interpolate`: an input from a table, as straight lines between its points."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from rxdsl import limits
from rxdsl.diagnostics import Span, mistake
from rxdsl.model.expr import TIME, Expr, Operand, lift, number, select
from rxdsl.model.frame import Array
from rxdsl.model.tables.usage import TableUsage
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from rxdsl.model.scope import Locals, Lowering

USAGE = 'write `interpolate("file.csv", "time", "level")` or `interpolate([0, 5], [1, 2])`'


def interpolate(call: tree.Call, lowering: Lowering, local: Locals) -> Expr:
    given = [item.value if isinstance(item, tree.Binding) else item for item in call.arguments]
    columns = [lowering.column(item) for item in given]
    match given:
        case [tree.Field(), tree.Field()] if columns[0] is not None and columns[1] is not None:
            times, values = _points(columns[0], columns[1], call.span)
        case [tree.Text() as file, *named] if len(named) in (0, 2):
            times, values = _from_file(file, named, lowering)
        case [tree.List(items=when), tree.List(items=levels)] if len(when) == len(levels):
            times, values = (
                [lowering.number(item, local) for item in part] for part in (when, levels)
            )
            known = [time.value for time in times if time.op == "number"]
            if known != sorted(known):
                raise mistake("value", "these times must not go down", given[0].span)
        case _:
            raise mistake(
                "argument", "`interpolate` takes times and as many values", call.span, USAGE
            )
    if len(times) > limits.KNOTS:
        raise mistake("limit", f"`interpolate` takes at most {limits.KNOTS:,} points", call.span)
    return interpolate_linearly(times, values, TIME)


def interpolate_linearly(knots: Sequence[Expr], values: Sequence[Expr], variable: Expr) -> Expr:
    """Straight lines between the points, and the nearest value outside them."""
    pairs = zip(pairwise(knots), pairwise(values), strict=True)
    slopes = [select(b > a, (high - low) / (b - a), 0) for (a, b), (low, high) in pairs]
    slope = _select_interval(knots, [0, *slopes, 0], variable)
    offset = variable - interpolate_stepwise(knots, knots, variable)
    return interpolate_stepwise(knots, values, variable) + slope * offset


def interpolate_stepwise(knots: Sequence[Expr], values: Sequence[Expr], variable: Expr) -> Expr:
    """The value at the last knot that `variable` has reached, or else the first value."""
    return _select_interval(knots, [values[0], *values], variable)


def _select_interval(knots: Sequence[Expr], choices: Sequence[Operand], variable: Expr) -> Expr:
    """A binary search; `choices` has one more entry than `knots`."""
    half = len(choices) // 2
    if not half:
        return lift(choices[0])
    later = _select_interval(knots[half:], choices[half:], variable)
    earlier = _select_interval(knots[: half - 1], choices[:half], variable)
    return select(knots[half - 1] <= variable, later, earlier)


def _from_file(
    file: tree.Text, columns: list[tree.Node], lowering: Lowering
) -> tuple[list[Expr], list[Expr]]:
    wanted = {column.span.text.strip('"'): column.span for column in columns}
    table = lowering.scope.table(file, wanted, TableUsage())
    names = list(wanted) or table.headings
    if len(names) != 2:
        raise mistake(
            "argument", "say which two columns hold the times and the values", file.span, USAGE
        )
    table.require_single_column(names[1])
    return _points(table.numbers(names[0]), table.numbers(names[1], allow_empty=True), file.span)


def _points(times: Array, values: Array, span: Span) -> tuple[list[Expr], list[Expr]]:
    """In order of time, without empty cells. Two values at one time make a jump."""
    points = list(dict.fromkeys(zip(times.tolist(), values.tolist(), strict=True)))
    points = sorted(
        (point for point in points if not np.isnan(point).any()), key=lambda point: point[0]
    )
    if not points:
        raise mistake("data", "there are no values to interpolate", span)
    if max(Counter(time for time, _ in points).values()) > 2:
        raise mistake(
            "data", "one time has over two different values, so these rows are not one curve", span
        )
    return [number(time) for time, _ in points], [number(value) for _, value in points]
