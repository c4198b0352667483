"""Makes `a == b` in a trigger true at the instant at which the two sides meet.

In floating-point arithmetic a moving quantity almost never equals a given number. The equality is
therefore replaced by two inequalities, at which the solver stops. It holds while the sides agree
to rounding, and at a stop at which one side has passed the other continuously.
"""

from rxdsl.engines.flow import COMMON, largest, size
from rxdsl.engines.retakes import get_noise_level
from rxdsl.engines.rows import Stores, before
from rxdsl.engines.switches import MIRRORED, Switches
from rxdsl.model.expr import (
    TIME,
    Expr,
    apply,
    as_number,
    depending_on,
    fold,
    post_order,
    rebuild,
    substitute,
    symbol,
)
from rxdsl.symbolic.rates import magnitudes

EQUALITY_RTOL = 2.0**-48  # relative to the terms of both sides
INEQUALITY_RTOL = 2.0**-42  # wider than the interval in which an equality holds
# `mod(t, 0.1)` wraps this much early, so that it has wrapped at t = 0.3 although 0.3 / 0.1 < 3.
WRAP_ADVANCE = 1 + 2.0**-50


class EqualityCrossings:
    """With `exact_states`, the states are whole numbers and only time needs this treatment."""

    def __init__(self, switches: Switches, *, exact_states: bool) -> None:
        self.switches = switches
        self.continuous_symbols = {TIME} if exact_states else {TIME, *switches.states}
        self.flags: Stores = {}  # row -> whether the sides have just met, before modes refresh
        self._rewritten: dict[Expr, Expr] = {}

    def rewrite_trigger(self, trigger: Expr) -> Expr:
        varying = depending_on([trigger], self.continuous_symbols)

        if not any(part.op == "eq" for part in varying):
            return trigger

        def visit(current: Expr, args: list[Expr]) -> Expr:
            if current.op == "eq" and current in varying:
                return self._rewrite_equality(*_advance_wraps(args))
            if current.op in MIRRORED and current in varying:
                return _add_margin(current.op, args[0], args[1])
            return rebuild(current, args)

        return fold([trigger], visit, self._rewritten)[0]

    def _rewrite_equality(self, left: Expr, right: Expr) -> Expr:
        # One more period counts, so that the tolerance of `mod(t, p)` is not zero at t = 0.
        periods = {part: size(part) + 1 for part in post_order([left, right]) if part.op == "floor"}
        (magnitude,) = magnitudes(substitute([apply("add", left, right)], periods))
        tolerance = EQUALITY_RTOL * magnitude
        for side in self.switches.states.intersection((left, right)):
            # An amount this close to zero is set to zero. The scales are those before the step.
            scales = {scale: before(scale) for scale in (largest(side), COMMON)}
            tolerance += substitute([get_noise_level(side)], scales)[0]
        is_at_least = left - right + tolerance >= 0
        is_at_most = right - left + tolerance >= 0
        flag = symbol(f"equality {len(self.flags)} crossed")
        self.flags[flag] = as_number(
            self.switches.turns_true(is_at_least) | self.switches.turns_true(is_at_most)
        )
        return (is_at_least & is_at_most) | (flag > 0)


def _add_margin(operator: str, left: Expr, right: Expr) -> Expr:
    """An inequality beside an equality, such as `t < 72`, takes nearly equal sides as equal too."""
    margin = INEQUALITY_RTOL * apply("min", size(left), size(right))
    return apply(operator, left, right + margin if operator in ("gt", "le") else right - margin)


def _advance_wraps(roots: list[Expr]) -> list[Expr]:
    timed = depending_on(roots, {TIME})

    def visit(current: Expr, args: list[Expr]) -> Expr:
        if current.op == "floor" and current in timed:
            return apply("floor", args[0] * WRAP_ADVANCE)
        return rebuild(current, args)

    return fold(roots, visit)
