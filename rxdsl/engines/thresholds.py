"""Finds the states near which a formula of counts changes faster than its local slope predicts."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from rxdsl.model.expr import (
    COMPARISONS,
    ONE,
    ZERO,
    Expr,
    apply,
    depending_on,
    fold,
    lift,
    post_order,
    rebuild,
    substitute,
    symbol,
)
from rxdsl.model.functions import floor, ln
from rxdsl.symbolic.derivatives import STEPPED, gradients

# The limit on a count's relative change in one leap resolves powers up to this one.
MAX_RESOLVED_EXPONENT = 4
OVERFLOW_CAP = 1e100  # `min` with a larger number only guards against overflow, as in `hill`
MAX_FACTOR_COUNT = 64  # shared subexpressions could make a product exponentially long
KINKS = ("min", "max", "abs")
EXPONENTIALS = ("exp", "sinh", "cosh")
SIGMOIDS = ("tanh", "atan", "asinh")


class Kind(Enum):
    JUMP = auto()  # a comparison, or what a comparison reads
    STAIR = auto()  # `floor` or `ceil`
    KINK = auto()  # `min`, `max` or `abs`
    ROOT = auto()  # a difference that is raised to a power or divided by
    SIGMOID = auto()  # a smooth transition, with a dimensionless margin


@dataclass(frozen=True, slots=True)
class Threshold:
    kind: Kind
    margin: Expr  # zero at the threshold
    # For STAIR and KINK: the change in the node that would change its formula by all of itself.
    leverage: Expr = ZERO

    @property
    def is_smooth(self) -> bool:
        return self.kind in (Kind.ROOT, Kind.SIGMOID)

    def compute_scale(self, firing_size: Expr) -> Expr:
        """The distance in `margin` that a leap at the threshold must be small against.

        `firing_size` is the typical change in `margin` per firing. Negative feedback through a
        relative jump r confines a count to about 1 / r firings; through a kink of relative slope
        r per firing, to about the root of that.
        """
        match self.kind:
            case Kind.STAIR:
                return self.leverage * firing_size
            case Kind.KINK:
                return MAX_RESOLVED_EXPONENT * apply("sqrt", self.leverage * firing_size)
            case Kind.SIGMOID:
                return lift(MAX_RESOLVED_EXPONENT)
        return ZERO


def find_thresholds(
    formulas: Sequence[Expr], conditions: Sequence[Expr], species: Collection[Expr]
) -> list[Threshold]:
    """The thresholds on `species`. Those of `conditions` count however small their effect."""
    roots = [*formulas, *conditions]
    moving = depending_on(roots, species)
    nodes = [node for node in post_order(roots) if node in moving]
    tested = [arg for node in nodes if node.op in (*COMPARISONS, *STEPPED) for arg in node.args]
    deciding = set(post_order([*conditions, *tested]))

    thresholds: list[Threshold] = []
    weighed: dict[Expr, Expr] = {}  # node -> margin
    for node in nodes:
        margin = _get_margin(node, species)
        if margin is None:
            thresholds += _find_smooth_thresholds(node, moving)
        elif node.op in COMPARISONS or node in deciding:
            thresholds.append(Threshold(Kind.JUMP, margin))
        else:
            weighed[node] = margin
    for node, leverage in _compute_leverages(formulas, weighed):
        kind = Kind.KINK if node.op in KINKS else Kind.STAIR
        thresholds.append(Threshold(kind, weighed[node], leverage))
    return list(dict.fromkeys(thresholds))


def _get_margin(node: Expr, species: Collection[Expr]) -> Expr | None:
    """A formula that is zero where `node` has a jump or a kink, if it has any."""
    if node.op in STEPPED:
        return _subtract_nearest_integer(node.args[0])
    if node.op in COMPARISONS:
        return node.args[0] - node.args[1]
    if node.op not in KINKS or is_overflow_cap(node):
        return None
    margin = node.args[0] if node.op == "abs" else node.args[0] - node.args[1]
    return None if is_product_of_counts(margin, species) else margin


def is_product_of_counts(margin: Expr, species: Collection[Expr]) -> bool:
    """Whether `margin` is zero only where a species runs out, as that of `max(X, 0)` is."""
    moving = depending_on([margin], species)
    return all(factor in species for factor in _list_factors(margin) if factor in moving)


def _find_smooth_thresholds(node: Expr, moving: set[Expr]) -> Iterator[Threshold]:
    if node.op in (*EXPONENTIALS, *SIGMOIDS):
        yield Threshold(Kind.SIGMOID, node.args[0])
    elif node.op in ("sin", "cos"):
        yield Threshold(Kind.SIGMOID, _subtract_nearest_integer(node.args[0]))
    elif node.op == "add":
        # A Hill or logistic function switches where the two terms of its denominator are equal.
        factors = (factor for term in node.args for factor in _list_factors(term))
        if any(factor in moving and _is_steep(factor) for factor in factors):
            first, second = map(_expand_logarithm, node.args)
            yield Threshold(Kind.SIGMOID, first - second)
    elif node.op in ("pow", "sqrt", "div") or (node.op == "mul" and len(set(node.args)) == 1):
        for factor in _list_factors(node.args[1 if node.op == "div" else 0]):
            if factor in moving and factor.op == "sub":
                yield Threshold(Kind.ROOT, factor)


def _compute_leverages(
    formulas: Sequence[Expr], nodes: Collection[Expr]
) -> Iterator[tuple[Expr, Expr]]:
    """Each node with |f / (df / dnode)|, once for each formula f that reads it."""
    if not nodes:
        return
    offsets = {node: symbol(f"offset of node {index}") for index, node in enumerate(nodes)}
    shifted = fold(formulas, lambda node, args: rebuild(node, args) + offsets.get(node, ZERO))
    owners = {offset: node for node, offset in offsets.items()}
    zeros = dict.fromkeys(owners, ZERO)
    for formula, gradient in zip(formulas, gradients(shifted, owners), strict=True):
        for offset, slope in gradient.items():
            yield owners[offset], apply("abs", formula / substitute([slope], zeros)[0])


def _subtract_nearest_integer(value: Expr) -> Expr:
    return value - floor(value + 0.5)


def is_overflow_cap(node: Expr) -> bool:
    return node.op == "min" and node.args[1].op == "number" and node.args[1].value > OVERFLOW_CAP


def _is_steep(factor: Expr) -> bool:
    if factor.op != "pow":
        return factor.op in EXPONENTIALS
    base, exponent = factor.args
    is_resolved = exponent.op == "number" and abs(exponent.value) <= MAX_RESOLVED_EXPONENT
    return not is_resolved or any(map(_is_steep, _list_factors(base)))


def _list_signed_factors(expr: Expr) -> list[tuple[Expr, int]]:
    """The factors of a product or quotient, each with an exponent of 1 or -1, up to its sign."""
    factors: list[tuple[Expr, int]] = []
    pending = [(expr, 1)]
    while pending:
        node, exponent = pending.pop()
        if node.op in ("mul", "div") and len(factors) + len(pending) < MAX_FACTOR_COUNT:
            pending.append((node.args[0], exponent))
            pending.append((node.args[1], exponent if node.op == "mul" else -exponent))
        elif node.op == "neg" or is_overflow_cap(node):
            pending.append((node.args[0], exponent))
        else:
            factors.append((node, exponent))
    return factors


def _list_factors(expr: Expr) -> list[Expr]:
    return [factor for factor, _ in _list_signed_factors(expr)]


def _expand_logarithm(expr: Expr) -> Expr:
    """ln |expr|, in a form that stays finite where a power or an exponential overflows."""
    logarithm = ZERO
    for factor, exponent in _list_signed_factors(expr):
        if factor.op == "exp":
            term = factor.args[0]
        elif factor.op == "pow":
            term = factor.args[1] * ln(apply("abs", factor.args[0]))
        else:
            term = ZERO if factor is ONE else ln(apply("abs", factor))
        logarithm += exponent * term
    return logarithm
