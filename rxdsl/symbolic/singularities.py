"""Gives a formula its limit at a removable singularity, as `X * ln(K / X)` has at X = 0.

The node `limit(value, near, nearer, otherwise)` is `value` wherever that is finite. Elsewhere it
is the limit that the formula's values at two nearby points indicate, and `otherwise` if they
indicate none. Its derivative is the same node of the derivatives, so a derivative that is
undefined where the value is not, as for `1 / (1 + (K / S)^n)` at S = 0, gets its limit too.
"""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from rxdsl.model.expr import (
    FALSE,
    NAN,
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    equal,
    finite,
    fold,
    node,
    number,
    post_order,
    rebuild,
    select,
    substitute,
    symbol,
)
from rxdsl.model.functions import LOGARITHMS
from rxdsl.model.numeric import evaluate
from rxdsl.symbolic.quotients import (
    detect_vanishing_divisors,
    is_discrete,
    make_directions,
    resolve_quotients,
)

# Offsets of the two nearby points. The larger one is negligible in any unit of amount, and the
# smaller one does not overflow a seventh power.
NEAR_OFFSET, NEARER_OFFSET = 1e-25, 1e-40
VANISHING_RATIO = 0.03  # between the values at those points, for a power of 0.1 of the offset
LIMIT_RTOL = 1e-5
# The times after a singular point at which a rate is first evaluated, and at which it is probed.
START_AGE, PROBE_AGE = 1e-100, 1e-50


def has_singular_operation(roots: Iterable[Expr]) -> bool:
    """Whether a value or a derivative can be undefined at finite arguments."""
    return any(map(_is_singular_operation, post_order(roots)))


def find_singular_nodes(roots: Collection[Expr]) -> set[Expr]:
    """The nodes under `roots` that are such an operation or read one."""
    return depending_on(roots, set(filter(_is_singular_operation, post_order(roots))))


def guard_indicator_products(roots: Iterable[Expr]) -> list[Expr]:
    """Read `step(lag) * (t - lag)^p` as `(t - lag)^p if t >= lag else 0`, which is never NaN."""
    roots = list(roots)
    singular = find_singular_nodes(roots)
    guards: dict[Expr, Expr] = {}  # product -> the condition without which it is zero

    def visit(current: Expr, args: list[Expr]) -> Expr:
        rebuilt = rebuild(current, args)
        if current.op == "select" and ZERO in args[1:]:
            guards[current] = args[0] if args[2] is ZERO else ~args[0]
        elif current.op in ("mul", "div"):
            factors = current.args if current.op == "mul" else current.args[:1]
            conditions = [guards[factor] for factor in factors if factor in guards]
            if conditions:
                guards[current] = reduce(Expr.__and__, conditions)
                unguarded = [arg for arg in current.args if arg not in guards]
                if not singular.isdisjoint(unguarded):
                    return select(guards[current], rebuilt, 0)
        return rebuilt

    return fold(roots, visit) if singular else roots


def remove_singularities(roots: Iterable[Expr], fixed: Container[Expr] = ()) -> list[Expr]:
    """Wrap each term that can be singular in a `limit`. The symbols in `fixed` are not offset."""
    return map_terms(roots, lambda term: _take_limit(term, _find_variables(term, fixed), term))


def remove_slope_singularities(
    slopes: Mapping[Expr, Expr], fixed: Container[Expr]
) -> dict[Expr, Expr]:
    """The same for an ODE. A term without a limit, such as `A / (A + B)` at A = B = 0, takes its
    value just along the trajectory, provided that it is integrable there.
    """
    regular_parts = map_terms(slopes.values(), lambda term: select(finite(term), term, 0))
    velocities = dict(zip(slopes, regular_parts, strict=True)) | {TIME: number(1)}

    def regularize_term(term: Expr) -> Expr:
        variables = _find_variables(term, fixed)
        moving = {leaf: velocities[leaf] for leaf in variables if leaf in velocities}
        value, probe = (
            substitute_in_arithmetic(term, {leaf: leaf + age * v for leaf, v in moving.items()})
            for age in (START_AGE, PROBE_AGE)
        )
        usable = is_integrable(value, probe) & ~_detect_cancellation(term, moving, START_AGE)
        return _take_limit(term, variables, select(usable, value, term))

    return dict(zip(slopes, map_terms(slopes.values(), regularize_term), strict=True))


def is_integrable(start_value: Expr, probe_value: Expr) -> Expr:
    """Whether the integral of a rate up to START_AGE is negligible, by its values at both ages."""
    bound = 1e-3 * PROBE_AGE / START_AGE * apply("abs", probe_value)
    return finite(start_value) & (apply("abs", start_value) <= bound)


def expand_limit(value: Expr, near: Expr, nearer: Expr, otherwise: Expr) -> Expr:
    """The `limit` node in elementary operations."""
    nearer = select(equal(nearer, nearer), nearer, near)  # NaN after an overflow
    vanishes = apply("abs", nearer) <= VANISHING_RATIO * apply("abs", near)
    converges = apply("abs", nearer - near) <= LIMIT_RTOL * apply("abs", near)
    estimate = select(vanishes, 0, select(converges, nearer, otherwise))
    return select(finite(value), value, select(finite(near), estimate, otherwise))


def strip_limits(roots: Iterable[Expr]) -> list[Expr]:
    """The formulas as they are away from their singular points."""

    def visit(current: Expr, args: list[Expr]) -> Expr:
        if current.op != "limit":
            return rebuild(current, args)
        is_resolved_quotient = current.args[1] is current.args[2]
        return args[3] if is_resolved_quotient else args[0]

    return fold(roots, visit)


def evaluate_with_limits(formula: Expr, values: Mapping[Expr, Any]) -> Any:
    """Evaluate `formula` on NumPy arrays. `values` gives its symbols, or nodes around them."""
    return fill_limits(evaluate([formula], values)[0], formula, values)


def fill_limits(result: Any, formula: Expr, values: Mapping[Expr, Any]) -> Any:
    """Correct `result`, the value of `formula`, at and next to its removable singularities."""
    if not _may_be_singular(formula):
        return result
    known_nodes = tuple(part for part in post_order([formula]) if part in values)
    (is_near,) = evaluate([_detect_near_singularity(formula, known_nodes)], values)
    needs_limit = np.isnan(result) | is_near
    if not needs_limit.any():
        return result
    expanded, placeholders = _expand_with_limits(formula, known_nodes)
    (limits,) = evaluate([expanded], {placeholders[part]: values[part] for part in known_nodes})
    return np.where(needs_limit, limits, result)


@lru_cache(maxsize=1024)
def _detect_near_singularity(formula: Expr, known_nodes: tuple[Expr, ...]) -> Expr:
    placeholders = _make_placeholders(known_nodes)
    is_near = detect_vanishing_divisors(substitute([formula], placeholders))
    return substitute([is_near], {leaf: part for part, leaf in placeholders.items()})[0]


def _make_placeholders(nodes: Iterable[Expr]) -> dict[Expr, Expr]:
    return {part: symbol(f"operand {index}") for index, part in enumerate(nodes)}


@lru_cache(maxsize=1024)
def _may_be_singular(formula: Expr) -> bool:
    return has_singular_operation([formula])


@lru_cache(maxsize=256)
def _expand_with_limits(
    formula: Expr, known_nodes: tuple[Expr, ...]
) -> tuple[Expr, dict[Expr, Expr]]:
    def visit(current: Expr, args: list[Expr]) -> Expr:
        return expand_limit(*args) if current.op == "limit" else rebuild(current, args)

    placeholders = _make_placeholders(known_nodes)
    (expanded,) = fold(remove_singularities(substitute([formula], placeholders)), visit)
    return expanded, placeholders


def map_terms(roots: Iterable[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """Apply `change` to each term of the sums `roots` that has a singular operation."""
    roots = list(roots)
    singular = find_singular_nodes(roots)
    replacements: dict[Expr, Expr] = {}
    visited: set[Expr] = set()
    pending = roots[::-1]
    while pending:
        current = pending.pop()
        if current in visited:
            continue
        visited.add(current)
        if current in singular and current.op in ("add", "sub", "neg"):
            pending += current.args
        else:
            replacements[current] = change(current) if current in singular else current
    return substitute(roots, replacements)


def substitute_in_arithmetic(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Replace nodes everywhere but in conditions and in `floor` and `ceil`."""
    unchanged = {part: part for part in post_order([root]) if is_discrete(part)}
    return substitute([root], unchanged | dict(replacements))[0]


def _is_singular_operation(current: Expr) -> bool:
    if current.op == "div":
        return current.args[1].op != "number"
    if current.op == "pow":
        exponent = current.args[1]
        return not (exponent.op == "number" and exponent.value >= 0 and exponent.value.is_integer())
    return current.op == "sqrt" or current.op in LOGARITHMS


def list_arithmetic_nodes(root: Expr) -> list[Expr]:
    return post_order([root], set(filter(is_discrete, post_order([root]))))


def _find_variables(root: Expr, fixed: Container[Expr]) -> list[Expr]:
    nodes = list_arithmetic_nodes(root)
    return [part for part in nodes if part.op == "symbol" and part not in fixed]


def _offset_variables(root: Expr, direction: Mapping[Expr, Expr], offset: float) -> Expr:
    moved = {leaf: leaf + offset * component for leaf, component in direction.items()}
    return substitute_in_arithmetic(root, moved)


def _take_limit(term: Expr, variables: Collection[Expr], otherwise: Expr) -> Expr:
    first, second = make_directions(variables)
    near = _offset_variables(term, first, NEAR_OFFSET)
    near = select(_detect_cancellation(term, first, NEAR_OFFSET), NAN, near)
    nearer = _offset_variables(term, second, NEARER_OFFSET)
    return node("limit", (resolve_quotients(term, variables), near, nearer, otherwise))


def _detect_cancellation(term: Expr, direction: Mapping[Expr, Expr], offset: float) -> Expr:
    """Whether rounding loses the offset of a variable that is zero, as in `1 - exp(-x)`."""
    lost = FALSE
    for part in list_arithmetic_nodes(term):
        if part.op in ("add", "sub", *LOGARITHMS):
            zeros = [equal(leaf, 0) for leaf in _find_variables(part, ()) if leaf in direction]
            vanishes = equal(_offset_variables(part, direction, offset), 0)
            lost |= vanishes & reduce(Expr.__or__, zeros, FALSE)
    return lost
