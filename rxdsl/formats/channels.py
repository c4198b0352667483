"""Finds the directions in a kinetic law, and recognises mass action."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping

from rxdsl import limits
from rxdsl.model.expr import (
    ONE,
    ZERO,
    Expr,
    depending_on,
    fold,
    product,
    select,
    substitute,
    symbol,
    total,
)
from rxdsl.model.network import Side

DEEPEST = 40  # levels of a law that are searched for a difference
Split = tuple[Expr, Expr]  # the terms that are added, and those that are subtracted


class Laws:
    """`changing` has the names that may differ between runs of one reaction: state and time."""

    def __init__(
        self, changing: Container[Expr], species: Container[Expr], definitions: Mapping[Expr, Expr]
    ) -> None:
        self.changing, self.species, self.definitions = changing, species, definitions

    def rates(self, law: Expr, left: Side, right: Side, reversible: bool) -> dict[str, Expr]:
        """The keys that a .rxn reaction would have. The sides list boundary species too."""
        opened, whole = law, all(map(_is_small_whole, (*left.values(), *right.values())))
        for _ in range(4):  # a law may be the name of a rule that has the formula
            forward, reverse = _Splitter(opened, self, left).split(opened)
            if reverse is not ZERO:
                break
            (opened,) = substitute([opened], self.definitions)
        if reverse is ZERO or (forward is ZERO and not reversible):
            constant = whole and self._constant(law, left)
            return {"k": constant} if constant else {"rate": law}
        forward, reverse = self._cancelled(forward), self._cancelled(reverse)
        sound = self._stops(forward, left) and self._stops(reverse, right) and forward is not ZERO
        if not sound or not (reversible or self._plainly_reversible(forward, reverse, left, right)):
            return {"net" if reversible else "rate": law}
        kf, kr = whole and self._constant(forward, left), whole and self._constant(reverse, right)
        return {"kf": kf, "kr": kr} if kf and kr else {"forward": forward, "reverse": reverse}

    def _plainly_reversible(self, forward: Expr, reverse: Expr, left: Side, right: Side) -> bool:
        """Many files mark such a law as irreversible, but a minus sign alone proves nothing.

        Each direction has to use up a species that the other does not need.
        """
        ways = ((left, right, reverse), (right, left, forward))
        return all(
            (own := [symbol(name) for name in side if name not in other])
            and all(_order(opposite, species) <= 0 for species in own)
            for side, other, opposite in ways
        )

    def _cancelled(self, rate: Expr) -> Expr:
        """Haldane's form, A (1 - B / (K A)), leaves A above and below the line."""
        factors = list(_factors(rate, depending_on([rate], self.changing)))
        powers = Counter[Expr]()
        for factor, power in factors:
            powers[factor] += power
        if sum(map(abs, powers.values())) == len(factors):
            return rate
        above, below = (
            product(f ** (n * sign) for f, n in powers.items() if n * sign > 0) for sign in (1, -1)
        )
        return above / below

    def _stops(self, rate: Expr, side: Side) -> bool:
        """Whether a direction ceases when any of its reactants is gone."""
        (opened,) = substitute([rate], self.definitions)
        return all(
            _order(rate, symbol(name)) > 0 or _order(opened, symbol(name)) > 0
            for name in side
            if symbol(name) in self.species
        )

    def _constant(self, rate: Expr, side: Side) -> Expr | None:
        """The factor in front of the reactants, if the rate is mass action."""
        wanted = Counter({symbol(name): int(n.value) for name, n in side.items()})
        moving = depending_on([rate], _Either(self.changing, wanted))
        constant = ONE
        for factor, power in _factors(rate, moving):
            if factor not in moving:
                constant = constant * factor if power > 0 else constant / factor
            elif factor in wanted:
                wanted[factor] -= power
            else:
                return None
        return None if any(wanted.values()) else constant


def _is_small_whole(count: Expr) -> bool:
    return count.op == "number" and count.value in range(1, limits.REACTANT_ORDER + 1)


class _Either:
    def __init__(self, *sets: Container[Expr]) -> None:
        self.sets = sets

    def __contains__(self, item: object) -> bool:
        return any(item in one for one in self.sets)


def _factors(expr: Expr, moving: Container[Expr]) -> Iterator[tuple[Expr, int]]:
    pending = [(expr, 1)]
    for _ in range(1000):
        if not pending:
            return
        current, power = pending.pop()
        exponent = current.args[-1] if current.op == "pow" else ONE
        if current in moving and current.op in ("mul", "div"):
            pending += [(current.args[1], power if current.op == "mul" else -power)]
            pending += [(current.args[0], power)]
        elif current in moving and current.op == "pow" and exponent.value in range(1, 11):
            pending += [(current.args[0], power)] * int(exponent.value)
        else:
            yield current, power
    yield from pending


def _order(rate: Expr, species: Expr) -> float:
    """The power at which a rate falls as a species runs out."""

    def visit(current: Expr, orders: list[float]) -> float:
        if current.op in ("mul", "div"):
            return orders[0] + (orders[1] if current.op == "mul" else -orders[1])
        if current.op == "pow":
            exponent = current.args[1]
            return orders[0] * (exponent.value if exponent.op == "number" else 1)
        if current.op in ("add", "sub", "select", "max"):
            return min(orders[-2:])
        if current.op in ("neg", "sqrt", "abs", "min"):
            return max(orders)
        return 1 if current is species else 100 if current is ZERO else 0

    return fold([rate], visit)[0]


class _Splitter:
    """Opens a law only as far as its outermost difference, so that what is inside stays whole."""

    def __init__(self, law: Expr, laws: Laws, reactants: Side) -> None:
        self.moving = depending_on([law], _Either(laws.changing, laws.species))
        self.reactants = set(map(symbol, reactants))
        self.done: dict[Expr, Split] = {}

    def split(self, expr: Expr, depth: int = 0) -> Split:
        if expr not in self.done:
            self.done[expr] = self._split(expr, lambda part: self.split(part, depth + 1), depth)
        return self.done[expr]

    def _split(self, expr: Expr, inner: Callable[[Expr], Split], depth: int) -> Split:
        op, args = expr.op, expr.args
        if op == "neg" or (op == "number" and expr.value < 0):
            return inner(-expr)[::-1]
        falling = op == "sub" and args[0] in self.reactants and args[1].op == "number"  # n (n - 1)
        if depth > DEEPEST or falling or (expr not in self.moving and op not in ("mul", "div")):
            return expr, ZERO
        if op in ("add", "sub"):
            terms = list(_terms(expr))
            plain = any(subtracted for _, subtracted in terms)
            parts = [
                ((term, ZERO) if plain and not _negated(term) else inner(term))[
                    :: -1 if subtracted else 1
                ]
                for term, subtracted in terms
            ]
            found = total(part[0] for part in parts), total(part[1] for part in parts)
        elif op == "mul":
            (a, minus_a), (b, minus_b) = inner(args[0]), inner(args[1])
            if ZERO not in (a, minus_a, b, minus_b):
                return ZERO, expr  # two differences, and no telling which is the direction
            found = a * b + minus_a * minus_b, a * minus_b + minus_a * b
        elif op == "div":
            above, below = inner(args[0])
            found = above / args[1], below / args[1]
        elif op == "select":
            then, otherwise = inner(args[1]), inner(args[2])
            found = select(args[0], then[0], otherwise[0]), select(args[0], then[1], otherwise[1])
        else:
            return expr, ZERO
        return (expr, ZERO) if found[1] is ZERO else found


def _terms(expr: Expr) -> Iterator[tuple[Expr, bool]]:
    """The terms of a sum in order, and whether each is subtracted."""
    terms = []
    while expr.op in ("add", "sub"):
        terms.append((expr.args[1], expr.op == "sub"))
        expr = expr.args[0]
    yield expr, False
    yield from reversed(terms)


def _negated(term: Expr) -> bool:
    while term.op in ("mul", "div"):
        term = term.args[0]
    return term.op == "neg" or (term.op == "number" and term.value < 0)
