"""Rates that diverge at an instant, as a Weibull hazard with a shape under 1 does at its start."""

from collections.abc import Collection, Iterable

from rxdsl.engines.thresholds import is_overflow_cap
from rxdsl.model.expr import (
    INFINITY,
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    equal,
    fold,
    lift,
    post_order,
    rebuild,
    select,
    symbols,
)
from rxdsl.symbolic.derivatives import gradients
from rxdsl.symbolic.information import factored

# A singular power is averaged over this fraction of the time, plus this much for one at t = 0.
# That spans millions of floating-point times, yet no output can resolve it.
RELATIVE_WINDOW = 2.0**-30
MIN_WINDOW = 1e-30


def compute_window(time: Expr) -> Expr:
    """The duration over which a singular power is averaged."""
    return RELATIVE_WINDOW * apply("abs", time) + MIN_WINDOW


def average_singular_powers(rates: Iterable[Expr], species: Collection[Expr]) -> list[Expr]:
    """Replace each x^p with -1 < p < 0 by its mean in a short window next to x = 0.

    x must be piecewise linear in time. The rates stay finite and keep their integrals, however
    much of those lies closer to the singularity than floating-point times can get.
    """
    rates = list(rates)
    timed = depending_on(rates, {TIME})
    with_counts = depending_on(rates, species)

    def average_power(base: Expr, exponent: Expr) -> Expr | None:
        if base not in timed or exponent in timed or not with_counts.isdisjoint((base, exponent)):
            return None
        if exponent.op == "number" and not -1 < exponent.value < 0:
            return None
        slope = gradients([base], {TIME})[0].get(TIME, ZERO)
        (speed,) = fold([slope], _take_largest_branch)
        if speed is ZERO or TIME in symbols(speed):
            return None
        is_singular = (exponent > -1) & (exponent < 0)
        window = apply("abs", speed) * compute_window(TIME)
        edge = select(is_singular, window, -INFINITY)
        power = apply("max", base, edge) ** exponent * select(base < edge, 1 / (1 + exponent), 1)
        # NaN where the base is negative or rests at zero, but zero in interval arithmetic.
        domain = select(equal(slope, 0), base - edge, base)
        return power + apply("mul", apply("sqrt", select(is_singular, domain, 0)), 0)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if is_overflow_cap(node):  # bounded, as in `hill`
            return node
        if node.op == "pow":
            return average_power(*node.args) or rebuild(node, args)
        if node.op == "div" and node.args[1] in timed:
            constant, divisor = factored(node.args[1], timed)
            if divisor.op in ("sqrt", "pow"):
                exponent = lift(0.5) if divisor.op == "sqrt" else divisor.args[1]
                if reciprocal := average_power(divisor.args[0], -exponent):
                    return args[0] / constant * reciprocal
        return rebuild(node, args)

    return fold(rates, visit) if timed else rates


def _take_largest_branch(node: Expr, args: list[Expr]) -> Expr:
    if node.op != "select":
        return rebuild(node, args)
    return apply("max", apply("abs", args[1]), apply("abs", args[2]))


def may_diverge(rate: Expr, time: Expr) -> bool:
    """Whether `rate` takes a power or a logarithm of a formula of `time`, or divides by one."""
    timed = depending_on([rate], {time})
    return any(
        node.args[1 if node.op == "div" else 0] in timed
        for node in post_order([rate])
        if node.op in ("div", "pow", "ln", "log10", "log2")
    )
