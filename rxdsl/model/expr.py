"""Expressions, from a modeller's rate law down to a kernel's bit shifts.

Equal expressions are one object, so a common subexpression is found by `is` and computed once.
Every walk is a loop over `post_order`, so neither depth nor sharing is a cost.
"""

import gc
import operator
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any
from weakref import ref

COMPARISONS = {op: getattr(operator, op) for op in ("lt", "le", "gt", "ge", "eq", "ne")}
CONDITIONS = frozenset((*COMPARISONS, "and", "or", "not", "truth"))
_ARITHMETIC = {op: getattr(operator, op) for op in ("add", "sub", "mul", "neg")}


class Expr:
    """A leaf (`number`, `truth`, `symbol`) with a `value`, or an `op` applied to `args`.

    Python's operators build simplified nodes. `==` stays identity; see `equal`.
    """

    __slots__ = ("__weakref__", "args", "op", "value")
    op: str
    args: tuple[Expr, ...]
    value: Any

    def __add__(self, other: Operand) -> Expr:
        other = lift(other)
        if ZERO in (self, other):
            return other if self is ZERO else self
        return self - other.args[0] if other.op == "neg" else apply("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        other = lift(other)
        return self if other is ZERO else -other if self is ZERO else apply("sub", self, other)

    def __mul__(self, other: Operand) -> Expr:
        other = lift(other)
        if ZERO in (self, other):
            return ZERO
        for factor, rest in ((self, other), (other, self)):
            if factor in (ONE, MINUS_ONE):
                return rest if factor is ONE else -rest
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        other = lift(other)
        return self if self is ZERO or other is ONE else apply("div", self, other)

    def __pow__(self, other: Operand) -> Expr:
        other = lift(other)
        return ONE if other is ZERO else self if ONE in (self, other) else apply("pow", self, other)

    def __neg__(self) -> Expr:
        return self.args[0] if self.op == "neg" else apply("neg", self)

    def __radd__(self, other: float) -> Expr:
        return lift(other) + self

    def __rsub__(self, other: float) -> Expr:
        return lift(other) - self

    def __rmul__(self, other: float) -> Expr:
        return lift(other) * self

    def __rtruediv__(self, other: float) -> Expr:
        return lift(other) / self

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("gt", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return apply("ge", self, other)

    def __and__(self, other: Expr) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Expr) -> Expr:
        return apply("or", self, other)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (self.op, self.args, self.value)

    def __repr__(self) -> str:
        return f"Expr({self.op}, {self.value!r})" if not self.args else f"Expr({self.op}, ...)"


Operand = Expr | float


class _Nodes:
    """Every living node by its parts. A WeakValueDictionary takes twice as long to fill."""

    def __init__(self) -> None:
        self.table: dict[tuple[Any, ...], ref[Expr]] = {}
        self.creating, self.room = threading.Lock(), 100_000

    def sweep(self) -> None:
        """Forget the dead. A key keeps its operands alive, so the newest go first."""
        keys = list(self.table)
        while keys:
            if self.table[keys[-1]]() is None:
                del self.table[keys[-1]]
            keys.pop()
        self.room = max(100_000, 2 * len(self.table))


_nodes = _Nodes()


def node(op: str, args: tuple[Expr, ...] = (), value: Any = None) -> Expr:
    """The one node with these parts, exactly as given."""
    key, table = (op, args, value if value == value else "nan"), _nodes.table
    if (known := table.get(key)) and (found := known()):
        return found
    with _nodes.creating:
        if (known := table.pop(key, None)) is None or (found := known()) is None:
            found = Expr()
            found.op, found.args, found.value = op, args, value
        table[key] = ref(found)
        if len(table) > _nodes.room:
            _nodes.sweep()
    return found


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the garbage collector, which would go over a large model's nodes again and again."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def number(value: float) -> Expr:
    return node("number", (), float(value) + 0.0)  # adding zero turns -0.0 into 0.0


def symbol(name: str) -> Expr:
    """Names with a space are ours, so they cannot collide with a modeller's."""
    return node("symbol", (), name)


def lift(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else number(operand)


ZERO, ONE, MINUS_ONE = number(0), number(1), number(-1)
INFINITY, NAN = number(float("inf")), number(float("nan"))
TRUE, FALSE = node("truth", (), True), node("truth", (), False)
TIME = symbol("t")


def apply(op: str, *operands: Operand) -> Expr:
    """A node, folded where that changes no value."""
    args = tuple([x if isinstance(x, Expr) else number(x) for x in operands])
    first = args[0]
    if first.op == "number" and all(arg.op == "number" for arg in args):
        values = [arg.value for arg in args]
        if op in _ARITHMETIC:
            return number(_ARITHMETIC[op](*values))
        if op in COMPARISONS:
            return TRUE if COMPARISONS[op](*values) else FALSE
        if op == "div" and values[1]:
            return number(values[0] / values[1])
    elif op == "select" and (first.op == "truth" or args[1] is args[2]):
        return args[2] if first is FALSE else args[1]
    elif op in ("and", "or") and (first.op == "truth" or args[1].op == "truth"):
        decisive = FALSE if op == "and" else TRUE
        return decisive if decisive in args else args[1] if first.op == "truth" else first
    elif op == "not" and first.op in ("truth", "not"):
        return first.args[0] if first.args else FALSE if first is TRUE else TRUE
    elif op == "ne" and args[1] is ZERO and first.op == "select" and first.args[1:] == (ONE, ZERO):
        return first.args[0]
    return node(op, args)


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return apply("select", condition, then, otherwise)


def as_number(expr: Expr) -> Expr:
    """A condition counts as 1 or 0."""
    return select(expr, ONE, ZERO) if expr.op in CONDITIONS else expr


def equal(a: Operand, b: Operand) -> Expr:
    return apply("eq", a, b)


def larger(a: Operand, b: Operand) -> Expr:
    """One instruction, unlike `max`, because it gives `b` where either is NaN."""
    return select(lift(a) > b, a, b)


def smaller(a: Operand, b: Operand) -> Expr:
    return select(lift(a) < b, a, b)


def earliest(times: Iterable[Expr]) -> Expr:
    """The smallest, as a balanced tree: LLVM is very slow on a long chain of choices."""
    level = list(times) or [INFINITY]
    while len(level) > 1:
        level = [reduce(smaller, level[at : at + 2]) for at in range(0, len(level), 2)]
    return level[0]


def finite(x: Expr) -> Expr:
    return apply("abs", x) < INFINITY


def total(terms: Iterable[Expr]) -> Expr:
    return reduce(operator.add, terms, ZERO)


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(operator.mul, factors, ONE)


def post_order(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Each node once, after its arguments. `known` nodes and what lies below them are left out."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack: list[Any] = list(roots)[::-1]
    while stack:
        current = stack.pop()
        if current is None:  # marks a node whose arguments are done
            order.append(stack.pop())
        elif current not in seen and current not in known:
            seen.add(current)
            if current.args:
                stack += (current, None, *current.args[::-1])
            else:
                order.append(current)
    return order


def fold[T](
    roots: Iterable[Expr], visit: Callable[[Expr, list[T]], T], done: dict[Expr, T] | None = None
) -> list[T]:
    """Visit nodes bottom-up with their arguments' results. `done` keeps results between calls."""
    roots, done = list(roots), {} if done is None else done
    result = done.__getitem__
    for current in post_order(roots, done):
        done[current] = visit(current, [*map(result, current.args)])
    return [done[root] for root in roots]


def rebuild(original: Expr, args: list[Expr]) -> Expr:
    return original if tuple(args) == original.args else apply(original.op, *args)


def substitute(roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """Replace nodes all at once; replacements are not searched again."""
    return fold(roots, rebuild, dict(replacements))


def symbols(*roots: Expr) -> list[Expr]:
    return [current for current in post_order(roots) if current.op == "symbol"]


def depending_on(roots: Iterable[Expr], leaves: Container[Expr]) -> set[Expr]:
    """The nodes under `roots` whose value depends on any of `leaves`."""
    found: set[Expr] = set()
    for current in post_order(roots):
        if current in leaves or not found.isdisjoint(current.args):
            found.add(current)
    return found
