"""Numbers as a reader wants them: no more digits than are known."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import zip_longest
from numbers import Integral, Real
from typing import Any

import numpy as np

from rxdsl.diagnostics import printable
from rxdsl.results.blocks import Column

ROUNDING_LEVEL = 1e-11  # a relative error this small comes from arithmetic, not from sampling
POSITIONAL = range(-3, 6)  # the powers of ten that are written without an exponent


def number(value: float, digits: int = 4) -> str:
    """A value to so many significant digits, without trailing zeros."""
    if math.isnan(value):
        return "undefined"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    exponent = _exponent(value, digits)
    if exponent in POSITIONAL:
        decimals = max(digits - 1 - exponent, 0)
        return np.format_float_positional(value + 0.0, decimals, trim="-")
    mantissa = f"{value:.{digits - 1}e}".partition("e")[0]
    return f"{np.format_float_positional(float(mantissa), trim='-')}e{exponent}"


def estimate(value: float, error: float) -> str:
    """`value ± error`, both rounded to the error's second digit."""
    if not (math.isfinite(value) and error > ROUNDING_LEVEL * abs(value)):
        return number(value)
    if math.isinf(error):
        return f"{number(value)} ± ∞"
    last_place = _exponent(error, 2) - 1
    exponent = _exponent(max(abs(value), error), 2)
    power = 0 if exponent in POSITIONAL else exponent
    pair = " ± ".join(_rounded(part, last_place, power) for part in (value, error))
    return f"({pair})e{power}" if power else pair


def is_numeric(column: Column) -> bool:
    return len(column.values) > 0 and isinstance(column.values[0], Real)


def row_count(columns: Sequence[Column]) -> int:
    return max((len(column.values) for column in columns), default=0)


def first_rows(columns: Sequence[Column], limit: int) -> list[tuple[str, ...]]:
    """The top of a table, as it is shown."""
    return list(zip_longest(*(_cells(column, limit) for column in columns), fillvalue=""))


def _cells(column: Column, limit: int) -> list[str]:
    return [
        _cell(value, math.nan if column.error is None else float(column.error[row]))
        for row, value in enumerate(column.values[:limit])
    ]


def _cell(value: Any, error: float) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral) and not error > 0:
        return str(value)
    if isinstance(value, Real):
        return estimate(float(value), error)
    return printable(str(value))


def _exponent(value: float, digits: int) -> int:
    """The power of ten after rounding, which carries 9.99 up to 10."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def _rounded(value: float, last_place: int, power: int) -> str:
    # Decimal shifts exactly, where a float would overflow or underflow at the ends of its range.
    return f"{round(Decimal(value).scaleb(-power), power - last_place):zf}"
