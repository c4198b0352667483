"""Bounds on a formula over a stretch of time, by interval arithmetic.

They hold for every instant of the stretch, so no pulse is too brief to be seen, and they close
in on the value as the stretch shrinks.
"""

import math
from collections.abc import Iterable, Mapping
from functools import reduce

from rxdsl.model.expr import (
    COMPARISONS,
    INFINITY,
    TIME,
    ZERO,
    Expr,
    apply,
    equal,
    fold,
    larger,
    select,
    smaller,
)
from rxdsl.model.functions import PRIMITIVES, floor

Interval = tuple[Expr, Expr]  # for a condition: whether it surely holds, and whether it may

DOMAINS = {
    "ln": (0, math.inf),
    "log10": (0, math.inf),
    "log2": (0, math.inf),
    "sqrt": (0, math.inf),
    "asin": (-1, 1),
    "acos": (-1, 1),
    "atanh": (-1, 1),
    "acosh": (1, math.inf),
}


def bounds(roots: Iterable[Expr], earliest: Expr, latest: Expr) -> list[Interval]:
    return enclosures(roots, {TIME: (earliest, latest)})


def enclosures(roots: Iterable[Expr], ends: Mapping[Expr, Interval]) -> list[Interval]:
    """The same, while any symbols go from one value to another, up or down."""
    return fold(
        roots, _visit, {leaf: pair if leaf is TIME else _hull(pair) for leaf, pair in ends.items()}
    )


def _visit(current: Expr, args: list[Interval]) -> Interval:
    if all(low is high is arg for (low, high), arg in zip(args, current.args, strict=True)):
        return current, current
    op, (low, high) = current.op, args[0]
    if op in ("add", "min", "max", "and", "or"):
        return apply(op, low, args[1][0]), apply(op, high, args[1][1])
    if op == "limit":
        return apply(op, *(arg[0] for arg in args)), apply(op, *(arg[1] for arg in args))
    if op == "sub":
        return low - args[1][1], high - args[1][0]
    if op in ("neg", "not"):
        return apply(op, high), apply(op, low)
    if op == "mul":
        return _square(args[0]) if args[0] == args[1] else _product(*args)
    if op == "div":
        return _product(args[0], _reciprocal(args[1]))
    if op == "pow":
        return _power(*args)
    if op == "select":
        then, otherwise = args[1:]
        either = smaller(then[0], otherwise[0]), larger(then[1], otherwise[1])
        ends = [select(low, then[i], select(high, either[i], otherwise[i])) for i in (0, 1)]
        return ends[0], ends[1]
    if op in COMPARISONS and current.args[0] is current.args[1]:
        return apply(op, 0, 0), apply(op, 0, 0)
    if op in COMPARISONS:
        return _comparison(op, *args)
    return _function(op, low, high)


def _hull(values: Iterable[Expr]) -> Interval:
    distinct = list(dict.fromkeys(values))
    return reduce(smaller, distinct), reduce(larger, distinct)


def _product(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return _hull(select(equal(corner, corner), corner, 0) for corner in corners)  # 0 * inf is 0


def _magnitude(x: Interval) -> Interval:
    return larger(larger(x[0], -x[1]), 0), larger(-x[0], x[1])


def _square(x: Interval) -> Interval:
    low, high = _magnitude(x)
    return low * low, high * high


def _reciprocal(x: Interval) -> Interval:
    low, high = x
    if low is high:
        return 1 / low, 1 / low
    return (
        select((low >= 0) | (high < 0), 1 / high, -INFINITY),
        select(
            (low > 0) | (high <= 0) & (low < 0), select(equal(low, 0), INFINITY, 1 / low), INFINITY
        ),
    )


def _power(base: Interval, exponent: Interval) -> Interval:
    """Extremes lie at the corners, or where the base passes zero."""
    low, high = base
    if exponent[0] is exponent[1]:  # only a whole exponent allows a negative base
        n = exponent[0]
        low = select(equal(floor(n), n), low, larger(low, 0))
        nearest_zero = smaller(larger(low, 0), high)
        least, most = _hull(x**n for x in (low, high, nearest_zero))
        return select((n < 0) & (low < 0) & (high >= 0), -INFINITY, least), most
    return _hull(x**n for x in (larger(low, 0), high) for n in exponent)


def _comparison(op: str, a: Interval, b: Interval) -> Interval:
    if op in ("eq", "ne"):
        surely, maybe = equal(a[0], b[1]) & equal(a[1], b[0]), (a[0] <= b[1]) & (b[0] <= a[1])
        return (surely, maybe) if op == "eq" else (~maybe, ~surely)
    if op in ("lt", "le"):
        return apply(op, a[1], b[0]), apply(op, a[0], b[1])
    return apply(op, a[0], b[1]), apply(op, a[1], b[0])


def _function(op: str, low: Expr, high: Expr) -> Interval:
    trend = PRIMITIVES[op].trend
    if op in DOMAINS:  # the interval may overstate the true range
        low, high = larger(low, DOMAINS[op][0]), smaller(high, DOMAINS[op][1])
    if trend == "valley":
        low, high = _magnitude((low, high))
    ends = apply(op, low), apply(op, high)
    if trend != "wave":
        return ends[::-1] if trend == "falling" else ends

    def passes(phase: float) -> Expr:
        crest = phase + (math.pi / 2 if op == "sin" else 0)
        return -floor((crest - low) / math.tau) <= (high - crest) / math.tau

    least, most = _hull(ends)
    return select(passes(math.pi), ZERO - 1, least), select(passes(0), 1, most)
