"""`tfun`: a function of one variable, interpolated from inline lists or a file."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from rxdsl import limits
from rxdsl.diagnostics import Source, Span, choose_from, mistake
from rxdsl.formats.net.formulas import NAME
from rxdsl.model.expr import TIME, Expr, number
from rxdsl.model.interpolation import interpolate_linearly, interpolate_stepwise

ARGUMENTS = re.compile(
    rf"""\s*(?:(?P<file>'[^']*'|"[^"]*") | \[(?P<knots>[^\]]*)\]\s*,\s*\[(?P<values>[^\]]*)\])\s*
    (?:,\s*(?P<variable>{NAME})\s*(?:\(\s*\)\s*)?)?
    (?:,\s*method\s*=>\s*(?P<method>'\w*'|"\w*")\s*)?""",
    re.VERBOSE,
)
USAGE = """write `tfun([0, 1], [2, 3], time)` or `tfun('file.tfun', time, method=>"step")`"""
METHODS = {"linear": interpolate_linearly, "step": interpolate_stepwise}
TIME_NAMES = ("time", "t", None)  # BioNetGen reads these as the time even where they are declared


def build_table_function(
    arguments: str,
    span: Span,
    resolve_name: Callable[[str], Expr],
    read_file: Callable[[str], Source],
) -> Expr:
    """`arguments` is the text between the call's parentheses."""
    call = ARGUMENTS.fullmatch(arguments)
    if call is None:
        raise mistake("argument", "`tfun` takes a table, a variable and a method", span, USAGE)
    method = call["method"][1:-1] if call["method"] else "linear"
    if method not in METHODS:
        message = f"`{method}` is not a `method` of `tfun`"
        raise mistake("value", message, span, choose_from(method, METHODS))
    if call["file"]:
        knots, values = _read_columns(read_file(call["file"][1:-1]))
    else:
        knots = _parse_numbers(call["knots"].split(","), span)
        values = _parse_numbers(call["values"].split(","), span)

    if len(knots) != len(values):
        message = f"`tfun` has {len(knots)} x values and {len(values)} y values"
        raise mistake("argument", message, span)
    if not 2 <= len(knots) <= limits.KNOTS:
        message = f"`tfun` takes 2 to {limits.KNOTS:,} points, and has {len(knots):,}"
        raise mistake("argument", message, span)
    for previous, knot in pairwise(knots):
        if knot <= previous:
            message = f"the x values of `tfun` must increase, and {knot:g} follows {previous:g}"
            raise mistake("value", message, span)
    variable = TIME if call["variable"] in TIME_NAMES else resolve_name(call["variable"])
    return METHODS[method]([*map(number, knots)], [*map(number, values)], variable)


def _read_columns(source: Source) -> tuple[list[float], list[float]]:
    knots: list[float] = []
    values: list[float] = []
    for line in re.finditer(r"^[^#\n]*", source.text, re.MULTILINE):
        cells = line[0].split()
        if not cells:
            continue
        span = Span(source, line.start(), line.end())
        if len(cells) != 2:
            message = f"a row of a `tfun` file has 2 columns, and this one has {len(cells)}"
            raise mistake("data", message, span)
        knot, value = _parse_numbers(cells, span)
        knots.append(knot)
        values.append(value)
    return knots, values


def _parse_numbers(cells: Sequence[str], span: Span) -> list[float]:
    numbers = []
    for cell in cells:
        try:
            value = float(cell)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            message = f"`{cell.strip()[:40]}` in a `tfun` table is not a finite number"
            raise mistake("data", message, span)
        numbers.append(value)
    return numbers
