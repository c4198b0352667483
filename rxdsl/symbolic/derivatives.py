"""Exact derivatives. SymPy differentiates each shape of formula once, however often it occurs.

A shape is a small smooth formula over numbered slots. Switches and fractional powers, which SymPy
would turn into NaN at the edges, fill slots and have rules of their own.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache
from typing import Any

from rxdsl.model.expr import (
    CONDITIONS,
    ONE,
    ZERO,
    Expr,
    apply,
    depending_on,
    equal,
    fold,
    number,
    post_order,
    product,
    select,
    substitute,
    symbol,
    symbols,
    total,
)
from rxdsl.model.functions import PRIMITIVES, ln

Gradient = dict[Expr, Expr]  # variable -> derivative; zeros are left out

LARGEST_SHAPE = 40  # operations; SymPy's cost grows much faster than a formula
SMALLEST_NORMAL = 2.0**-1022  # below it, a reciprocal overflows
STEPPED = ("floor", "ceil")
SMOOTH = {"add", "sub", "mul", "div", "neg", *PRIMITIVES} - {"abs", "sqrt", *STEPPED}


def gradients(roots: Iterable[Expr], variables: Container[Expr]) -> list[Gradient]:
    return _forward(list(roots), variables, lambda variable: {variable: ONE})


def tangents(roots: Iterable[Expr], seeds: Mapping[Expr, Expr]) -> list[Expr]:
    """Derivatives along one direction, in which each symbol changes at the rate of its seed."""
    found = _forward(list(roots), seeds, lambda variable: {ONE: seeds[variable]})
    return [gradient.get(ONE, ZERO) for gradient in found]


def with_tangents(stores: Mapping[Expr, Expr], seeds: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """Assignments, and with them those that keep the seeds of their targets up to date."""
    followed = [row for row in stores if row in seeds]
    slopes = tangents((stores[row] for row in followed), seeds)
    return {**stores, **{seeds[row]: slope for row, slope in zip(followed, slopes, strict=True)}}


def _forward(
    roots: list[Expr], variables: Container[Expr], seed: Callable[[Expr], Gradient]
) -> list[Gradient]:
    live = depending_on(roots, variables)
    sizes: dict[Expr, int] = {}  # of the shape that a smooth node heads
    nodes = post_order(roots)
    # With a `limit`, shapes are single operations: its offset copies would each be a new large one.
    has_limits = any(current.op == "limit" for current in nodes)
    for current in nodes:
        if current in live and _is_smooth(current):
            size = 1 + sum(sizes.get(arg, 0) for arg in current.args)
            sizes[current] = LARGEST_SHAPE + 1 if has_limits else size

    found: dict[Expr, Gradient] = {}
    pending = [root for root in roots if root in live]
    rules: dict[Expr, list[tuple[Expr, Expr]]] = {}
    while pending:
        current = pending[-1]
        if current not in rules:
            rules[current] = [pair for pair in _partials(current, sizes) if pair[0] in live]
            pending += [inner for inner, _ in rules[current] if inner not in found]
            continue
        if pending.pop() not in found:
            found[current] = (
                _chain(current, rules[current], found) if current.args else seed(current)
            )
    return [found.get(root, {}) for root in roots]


def _is_smooth(expr: Expr) -> bool:
    if expr.op == "pow":
        exponent = expr.args[1]
        return exponent.op == "number" and exponent.value.is_integer() and abs(exponent.value) < 100
    return expr.op in SMOOTH


def _chain(current: Expr, rule: list[tuple[Expr, Expr]], found: dict[Expr, Gradient]) -> Gradient:
    if branches := _branches(current):
        # Choosing between derivatives keeps the NaN of an untaken branch out of the result.
        test, then, otherwise = branches[0], *(found.get(side, {}) for side in branches[1:])
        both = then | otherwise
        return {v: select(test, then.get(v, ZERO), otherwise.get(v, ZERO)) for v in both}
    if current.op == "limit":
        return _differentiate_limit(current, found)
    result: Gradient = {}
    for inner, partial in rule:
        for variable, derivative in found[inner].items():
            result[variable] = result.get(variable, ZERO) + partial * derivative
    return {variable: value for variable, value in result.items() if value is not ZERO}


def _differentiate_limit(limit: Expr, found: dict[Expr, Gradient]) -> Gradient:
    """The same node of the derivatives; see `symbolic.singularities`."""
    value, near, nearer, otherwise = (found.get(side, {}) for side in limit.args)
    result: Gradient = {}
    for variable, derivative in value.items():
        estimates = [near.get(variable, ZERO), nearer.get(variable, ZERO)]
        fallback = ZERO
        if limit.args[1] is limit.args[2]:
            # Where l'Hôpital's rule does not apply, NaN has to reach the enclosing limit.
            estimates = [estimates[0] + apply("mul", limit.args[1], ZERO)] * 2
            fallback = otherwise.get(variable, ZERO)
        result[variable] = apply("limit", derivative, *estimates, fallback)
    return result


def _branches(expr: Expr) -> tuple[Expr, ...] | None:
    if expr.op in ("min", "max"):
        a, b = expr.args
        return (a <= b if expr.op == "min" else a >= b), a, b
    return expr.args if expr.op == "select" else None


def _partials(expr: Expr, sizes: dict[Expr, int]) -> list[tuple[Expr, Expr]]:
    """The nodes that an expression is a direct function of, with its derivative by each."""
    if not expr.args or expr.op in CONDITIONS or expr.op in STEPPED:
        return []
    if branches := _branches(expr):
        return [(side, ONE) for side in branches[1:]]
    if expr.op == "limit":
        is_resolved_quotient = expr.args[1] is expr.args[2]
        return [(side, ONE) for side in (expr.args if is_resolved_quotient else expr.args[:3])]
    x = expr.args[0]
    if expr.op in ("add", "sub"):
        return _terms(expr)
    if expr.op == "fma":
        return [(x, expr.args[1]), (expr.args[1], x), (expr.args[2], ONE)]
    if expr.op == "abs":
        return [(x, select(x < 0, -1, 1))]
    if expr.op == "sqrt":
        return [(x, select(equal(x, 0), 0, 0.5 / expr))]
    if not _is_smooth(expr):
        n = expr.args[1]
        vertical = (apply("abs", x) < SMALLEST_NORMAL) & (n < 1)
        by_base = select(vertical, 0, n * x ** (n - 1))
        return [(x, by_base), (n, select(x > 0, expr * ln(x), 0))]
    # Mass action needs no more than these, which spares importing SymPy.
    if expr.op == "neg":
        return [(x, -ONE)]
    if expr.op == "mul":
        return [(x, expr.args[1]), (expr.args[1], x)]
    if expr.op == "pow" and not x.args:
        return [(x, expr.args[1] * x ** (expr.args[1] - 1))]
    shape, slots = _shape(expr, sizes)
    filled = substitute(_differentiate(shape), {_slot(i): slot for i, slot in enumerate(slots)})
    return list(zip(slots, filled, strict=True))


def _terms(expr: Expr) -> list[tuple[Expr, Expr]]:
    """A whole sum at once, so that its cost stays linear in its length."""
    terms = []
    while expr.op in ("add", "sub"):
        terms.append((expr.args[1], ONE if expr.op == "add" else -ONE))
        expr = expr.args[0]
    return [(expr, ONE), *reversed(terms)]


def _shape(expr: Expr, sizes: dict[Expr, int]) -> tuple[Expr, list[Expr]]:
    slots: dict[Expr, Expr] = {}

    def abstract(current: Expr, whole: bool) -> Expr:
        if not whole:
            return slots.setdefault(current, _slot(len(slots)))
        small = sizes[current] <= LARGEST_SHAPE
        if current.op == "pow":
            base = current.args[0]
            return apply("pow", abstract(base, small and base in sizes), current.args[1])
        return apply(current.op, *(abstract(arg, small and arg in sizes) for arg in current.args))

    return abstract(expr, True), list(slots)


def _slot(index: int) -> Expr:
    return symbol(f"slot {index}")


@cache
def _differentiate(shape: Expr) -> tuple[Expr, ...]:
    import sympy

    slots = {leaf: sympy.Symbol(leaf.value, real=True) for leaf in symbols(shape)}
    functions = {
        "add": sympy.Add,
        "mul": sympy.Mul,
        "pow": sympy.Pow,
        "sub": lambda a, b: a - b,
        "div": lambda a, b: a / b,
        "neg": lambda a: -a,
        "ln": sympy.log,
        "log10": lambda a: sympy.log(a, 10),
        "log2": lambda a: sympy.log(a, 2),
    }

    def visit(current: Expr, args: list[Any]) -> Any:
        if not args:
            return slots.get(current) or sympy.Integer(int(current.value))
        return (functions.get(current.op) or getattr(sympy, current.op))(*args)

    (formula,) = fold([shape], visit)
    return tuple(_from_sympy(formula.diff(slots[_slot(i)])) for i in range(len(slots)))


def _from_sympy(formula: Any) -> Expr:
    if formula.is_Symbol:
        return symbol(formula.name)
    if formula.is_number:
        return number(float(formula) if formula.is_extended_real else float("nan"))
    if formula.is_Add:
        return total(map(_from_sympy, formula.as_ordered_terms()))
    if formula.could_extract_minus_sign():
        return -_from_sympy(-formula)
    if formula.is_Mul or (formula.is_Pow and formula.exp.is_negative):
        factors = formula.as_ordered_factors()
        below = [f for f in factors if f.is_Pow and f.exp.is_negative]
        above = product(_from_sympy(f) for f in factors if f not in below)
        return above / product(_from_sympy(1 / f) for f in below)
    name = type(formula).__name__.lower()
    return apply({"log": "ln"}.get(name, name), *map(_from_sympy, formula.args))
