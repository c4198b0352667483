"""Elementary functions from instructions that every vector unit has.

LLVM would call the C library once per lane. These are accurate to a few units in the last place.
"""

import math
from collections.abc import Iterable, Sequence

from rxdsl.model.expr import (
    INFINITY,
    NAN,
    Expr,
    Operand,
    apply,
    equal,
    fold,
    node,
    rebuild,
    select,
)
from rxdsl.model.functions import floor
from rxdsl.symbolic.singularities import expand_limit

BITS_OF_ONE, BITS_OF_ROOT_HALF = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the low bits
# 2 atanh(s) / s in powers of s^2. The rough one is a Chebyshev fit, good to 1e-13 of the value.
SERIES = tuple(2 / k for k in range(1, 21, 2))
ROUGH_SERIES = (
    2.0,
    0.6666666666737509,
    0.3999999879733759,
    0.2857175453591449,
    0.22191400830308503,
    0.19362653714202008,
)
LONGEST_PRODUCT = 64  # whole powers up to this one are multiplied out


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """a * b + c, rounded once where the CPU can. Nothing is fused unless it is written so."""
    return apply("fma", a, b, c)


def integer(op: str, a: Expr, b: Expr | int) -> Expr:
    """`add`, `sub`, `mul`, `and`, `or`, `xor`, `shl` or `lshr` of 64-bit words."""
    return node(f"word {op}", (a, b if isinstance(b, Expr) else node("word", (), b)))


def to_word(x: Expr) -> Expr:
    return x.args[0] if x.op == "from word" else node("to word", (x,))


def from_word(word: Expr) -> Expr:
    return node("from word", (word,))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first. Even and odd terms are summed apart, which halves the latency."""

    def horner(terms: Sequence[float]) -> Operand:
        result: Operand = terms[-1]
        for term in reversed(terms[:-1]):
            result = fma(result, x * x, term)
        return result

    return fma(horner(coefficients[1::2]), x, horner(coefficients[::2]))


def ln_parts(x: Expr) -> tuple[Expr, Expr]:
    """For a positive, finite, normal x = m 2^e with m near 1: e, and (m - 1) / (m + 1)."""
    shifted = integer("add", to_word(x), BITS_OF_ONE - BITS_OF_ROOT_HALF)
    exponent = from_word(integer("or", integer("lshr", shifted, 52), 0x4330000000000000))
    mantissa = from_word(integer("add", integer("and", shifted, 2**52 - 1), BITS_OF_ROOT_HALF))
    return exponent - (2.0**52 + 1023), (mantissa - 1) / (mantissa + 1)


def ln_from_parts(exponent: Expr, ratio: Expr, series: Sequence[float]) -> Expr:
    return fma(exponent, math.log(2), ratio * polynomial(ratio * ratio, series))


def _ln(x: Expr) -> Expr:
    subnormal = x < 2.0**-1022
    exponent, ratio = ln_parts(select(subnormal, x * 2.0**54, x))
    value = ln_from_parts(exponent - select(subnormal, 54, 0), ratio, SERIES)
    return select(x > 0, select(x < INFINITY, value, x), select(equal(x, 0), -INFINITY, NAN))


def _exp(x: Expr) -> Expr:
    x = select(x < -750, -750, select(x > 750, 750, x))
    whole = fma(x, 1 / math.log(2), ROUNDER) - ROUNDER
    rest = fma(whole, -LN2_LOW, fma(whole, -LN2_HIGH, x))
    series = fma(polynomial(rest, [1 / math.factorial(k) for k in range(1, 14)]), rest, 1)
    half = fma(whole, 0.5, ROUNDER) - ROUNDER  # two factors reach the subnormals and overflow

    def power_of_two(n: Expr) -> Expr:
        return from_word(integer("shl", to_word(n + (ROUNDER + 1023)), 52))

    return series * power_of_two(half) * power_of_two(whole - half)


def _whole_power(x: Expr, n: int) -> Expr:
    if n < 2:
        return x**n if n >= 0 else 1 / _whole_power(x, -n)
    half = _whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _power(x: Expr, n: Expr) -> Expr:
    if n.op == "number" and n.value.is_integer() and abs(n.value) <= LONGEST_PRODUCT:
        return _whole_power(x, int(n.value))
    if n.op == "number" and n.value == 0.5:
        return apply("sqrt", x)
    size, whole = _exp(n * _ln(apply("abs", x))), equal(floor(n), n)
    # 2^3 has to be 8 exactly, because counts are compared with it.
    exact = whole & (n > 0) & equal(floor(x), x) & (size < 2.0**44)
    size = select(exact, floor(size + 0.5), size)
    signed = select(whole, select(equal(2 * floor(n * 0.5), n), size, -size), NAN)
    return select(equal(n, 0) | equal(x, 1), 1, select(x < 0, signed, size))


EXPANSIONS = {
    "exp": _exp,
    "ln": _ln,
    "pow": _power,
    "limit": expand_limit,
    "min": lambda a, b: select((a < b) | apply("ne", a, a), a, b),
    "max": lambda a, b: select((a > b) | apply("ne", a, a), a, b),
}


def as_instructions(roots: Iterable[Expr]) -> list[Expr]:
    def visit(current: Expr, args: list[Expr]) -> Expr:
        if current.op in EXPANSIONS:
            return EXPANSIONS[current.op](*args)  # type: ignore[operator]
        return rebuild(current, args)

    return fold(roots, visit)
