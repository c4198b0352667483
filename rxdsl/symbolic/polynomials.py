"""Writes a formula as a sum of steady factors times products of at most two variables."""

from collections.abc import Callable, Collection, Iterable

from rxdsl.model.expr import ONE, ZERO, Expr, depending_on

Monomial = tuple[Expr, ...]
Polynomial = dict[Monomial, Expr]
DEEPEST = 12  # levels of products that are multiplied out


def quadratics(
    exprs: Iterable[Expr], variables: Collection[Expr], other: Callable[[Expr], Expr]
) -> list[Polynomial]:
    """`other` gives the variable that stands for a term of any other form."""
    exprs = list(exprs)
    moving = depending_on(exprs, variables)

    def expanded(expr: Expr, depth: int) -> Polynomial | None:
        if expr not in moving or not expr.args:
            return {(expr,): ONE} if expr in moving else {(): expr}
        if depth > DEEPEST or expr.op not in ("add", "sub", "mul", "div", "neg"):
            return None
        found: Polynomial = {}
        if expr.op in ("add", "sub", "neg"):
            for term, sign in _terms(expr):
                part = expanded(term, depth + 1) or (None if depth else {(other(term),): ONE})
                if part is None:
                    return None
                for monomial, factor in part.items():
                    found[monomial] = found.get(monomial, ZERO) + sign * factor
            return found
        left, right = (expanded(arg, depth + 1) for arg in expr.args)
        if left is None or right is None or (expr.op == "div" and expr.args[1] in moving):
            return None
        if max(map(len, left)) + max(map(len, right)) > 2 or len(left) * len(right) > 10_000:
            return None
        for first, a in left.items():
            for second, b in right.items():
                monomial = tuple(sorted(first + second, key=lambda variable: variable.value))
                found[monomial] = found.get(monomial, ZERO) + (a * b if expr.op == "mul" else a / b)
        return found

    return [expanded(expr, 0) or {(other(expr),): ONE} for expr in exprs]


def _terms(expr: Expr) -> list[tuple[Expr, Expr]]:
    if expr.op == "neg":
        return [(expr.args[0], -ONE)]
    terms = []
    while expr.op in ("add", "sub"):
        terms.append((expr.args[1], ONE if expr.op == "add" else -ONE))
        expr = expr.args[0]
    return [(expr, ONE), *reversed(terms)]
