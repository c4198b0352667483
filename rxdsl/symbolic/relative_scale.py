"""Finds the parts of a formula whose relative error matters, however small they are."""

from collections.abc import Collection, Iterable

from rxdsl.model.expr import ZERO, Expr, apply, depending_on, post_order
from rxdsl.model.functions import LOGARITHMS
from rxdsl.model.pruning import find_vanishing

TINY_THRESHOLD = 1e-6
INEQUALITIES = ("lt", "le", "gt", "ge")


def find_relative_operands(roots: Iterable[Expr], amounts: Collection[Expr]) -> list[Expr]:
    """The arguments of logarithms that read `amounts`, and the divisors that vanish with them."""
    nodes = post_order(roots)
    varying = depending_on(nodes, amounts)
    divisors = [divisor for divisor in map(_get_divisor, nodes) if divisor in varying]
    vanishing = zip(divisors, find_vanishing(divisors, amounts), strict=True)
    arguments = [node.args[0] for node in nodes if node.op in LOGARITHMS and node in varying]
    return [*dict.fromkeys([*arguments, *(divisor for divisor, zero in vanishing if zero)])]


def find_amplified_operands(roots: Iterable[Expr], amounts: Collection[Expr]) -> list[Expr]:
    """Every divisor, argument of a logarithm and base of a small power that reads `amounts`."""
    nodes = post_order(roots)
    operands = [_get_divisor(node) for node in nodes]
    operands += [node.args[0] for node in nodes if _is_steep_at_zero(node)]
    varying = depending_on(nodes, amounts)
    return [operand for operand in dict.fromkeys(operands) if operand in varying]


def find_threshold_scale(comparison: Expr) -> Expr | None:
    """The size of the two sides of an inequality, unless it only tests a sign."""
    if comparison.op not in INEQUALITIES or ZERO in comparison.args:
        return None
    return apply("abs", comparison.args[0]) + apply("abs", comparison.args[1])


def select_relative_parts(formula: Expr, parts: Collection[Expr]) -> set[Expr]:
    """Those `parts` under a logarithm, a small power or a tiny threshold, or in a quotient whose
    divisor reads one.
    """
    nodes = post_order([formula], parts)
    varying = depending_on([formula], parts)
    roots = [
        node
        for node in nodes
        if _is_steep_at_zero(node) or _is_tiny_threshold(node) or _get_divisor(node) in varying
    ]
    return {arg for node in post_order(roots, parts) for arg in node.args if arg in parts}


def _is_steep_at_zero(node: Expr) -> bool:
    is_small_power = node.op == "pow" and node.args[1].op == "number" and node.args[1].value < 0.5
    return is_small_power or node.op in LOGARITHMS


def _is_tiny_threshold(node: Expr) -> bool:
    return node.op in INEQUALITIES and any(
        side.op == "number" and 0 < abs(side.value) < TINY_THRESHOLD for side in node.args
    )


def _get_divisor(node: Expr) -> Expr:
    """What a quotient or a negative power divides by; ZERO for any other node."""
    if node.op == "pow":
        exponent = node.args[1]
        is_negative = exponent.op == "neg" or (exponent.op == "number" and exponent.value < 0)
        return node.args[0] if is_negative else ZERO
    return node.args[1] if node.op == "div" else ZERO
