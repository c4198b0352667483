"""Applies l'Hôpital's rule where a difference vanishes with its divisor, as in `x / (1 - e^x)`.

Such a quotient loses all its digits next to the common zero, and not only at it.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import reduce

from rxdsl.model.expr import (
    CONDITIONS,
    FALSE,
    NAN,
    ONE,
    ZERO,
    Expr,
    apply,
    depending_on,
    fold,
    node,
    number,
    post_order,
    rebuild,
    select,
)
from rxdsl.model.functions import LOGARITHMS
from rxdsl.symbolic.derivatives import STEPPED, tangents
from rxdsl.symbolic.rates import magnitudes

# A divisor under this fraction of its terms has vanished. The rule errs by the square of it there.
CANCELLATION_RTOL = 1e-5
ESTIMATE_RTOL = 1e-4
DIRECTION_SEEDS = ((math.sqrt(5) - 1) / 2, math.sqrt(2) - 1)

Fraction = tuple[Expr, Expr]  # numerator and divisor


def make_directions(variables: Collection[Expr]) -> list[dict[Expr, Expr]]:
    """Two unrelated directions with components from 1 to 2. A limit is the same along both."""
    return [
        {leaf: number(1 + seed * index % 1) for index, leaf in enumerate(variables, 1)}
        for seed in DIRECTION_SEEDS
    ]


def detect_vanishing_divisors(roots: Iterable[Expr]) -> Expr:
    """Whether the terms of a divisor cancel, in any quotient under `roots`."""
    divisors = [part.args[1] for part in post_order(roots) if part.op == "div"]
    cancelling = _find_cancelling_nodes(divisors, ("sub",))
    tests = (_has_vanished(divisor) for divisor in dict.fromkeys(divisors) if divisor in cancelling)
    return reduce(Expr.__or__, tests, FALSE)


def resolve_quotients(term: Expr, variables: Collection[Expr]) -> Expr:
    """Wrap in a `limit` each product of `term` whose numerator and divisor may vanish together."""
    cancelling = _find_cancelling_nodes([term], ("sub", "neg", *LOGARITHMS))
    directions = make_directions(variables)
    fractions: dict[Expr, Fraction] = {}
    factors = {arg for part in post_order([term]) if part.op == "mul" for arg in part.args}

    def visit(current: Expr, args: list[Expr]) -> Expr:
        quotient = rebuild(current, args)
        if current.op not in ("mul", "div"):
            return quotient
        left, right = (fractions.get(arg, (arg, ONE)) for arg in current.args)
        if current.op == "div":
            right = (ONE, current.args[1])
        numerator, divisor = fractions[current] = (left[0] * right[0], left[1] * right[1])
        is_inner_product = current.op == "mul" and current in factors
        if divisor.op == "number" or current not in cancelling or is_inner_product:
            return quotient
        first, second = (_divide_derivatives(numerator, divisor, along) for along in directions)
        (rounding,) = magnitudes([numerator])
        residual = apply("abs", numerator - first * divisor)
        is_removable = (
            _has_vanished(divisor)
            & (apply("abs", first - second) <= ESTIMATE_RTOL * apply("abs", first))
            & (residual <= ESTIMATE_RTOL * apply("abs", numerator) + 2.0**-48 * rounding)
        )
        estimate = select(is_removable, first, NAN)
        # As a factor, NaN also reaches the quotient's derivatives.
        return node(
            "limit", (quotient * select(is_removable, NAN, 1), estimate, estimate, quotient)
        )

    unchanged = {part: part for part in post_order([term]) if is_discrete(part)}
    return fold([term], visit, unchanged)[0]


def is_discrete(current: Expr) -> bool:
    return current.op in CONDITIONS or current.op in STEPPED


def _find_cancelling_nodes(roots: Collection[Expr], operations: Collection[str]) -> set[Expr]:
    return depending_on(roots, {part for part in post_order(roots) if part.op in operations})


def _has_vanished(divisor: Expr) -> Expr:
    return apply("abs", divisor) <= CANCELLATION_RTOL * magnitudes([divisor])[0]


def _divide_derivatives(numerator: Expr, divisor: Expr, direction: Mapping[Expr, Expr]) -> Expr:
    """The ratio of the derivatives halfway to the common zero, whose own derivative is right."""
    first = tangents([numerator, divisor], direction)
    if first[1] is ZERO:
        return NAN
    second = tangents(first, direction)
    half_distance = divisor / first[1] / 2
    return (first[0] - second[0] * half_distance) / (first[1] - second[1] * half_distance)
