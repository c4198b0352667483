"""An enhancer's mean activity over all ways to fill its sites, without listing them.

Sites are summed out one after another. What the rest has to know of those already decided is the
factor that pairs have put on each later site, and what is left of the activity's formula. Equal
cases are worked out once. A weight w is kept as w / (1 + w) and ln(1 + w), so that no size of it
overflows, and zero has derivatives.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import TYPE_CHECKING

from rxdsl import limits
from rxdsl.diagnostics import Span, choose_from, mistake
from rxdsl.model.expr import (
    NAN,
    ONE,
    ZERO,
    Expr,
    apply,
    fold,
    product,
    rebuild,
    select,
    symbol,
    total,
)
from rxdsl.model.functions import exp, ln
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from rxdsl.model.scope import Lowering

UNDERSHOOT = -1e-6  # of a weight, by a solver's error; a lower one leaves the activity undefined
State = tuple[tuple[Expr, ...], ...]  # for each site still open, the pair weights that it would get
Pairs = Mapping[frozenset[Expr], Expr]


def enhancer(section: tree.Section, lowering: Lowering) -> Expr:
    steps, local, weights = section.all(tree.Step), dict[str, Expr](), dict[Expr, Expr]()
    pairs: dict[frozenset[Expr], Expr] = {}

    def weight(step: tree.Step) -> Expr:
        value = lowering.number(step.values[-1] or step, {})
        if value.op == "number" and value.value < 0:
            raise mistake("value", "a weight cannot be negative", (step.values[-1] or step).span)
        return value

    for step in (step for step in steps if step.kind == "site"):
        for name in _names(step):
            if name.name in local:
                raise mistake("duplicate", f"`{name.name}` is a site already", name.span)
            local[name.name] = symbol(f"site {name.name}")
            weights[local[name.name]] = weight(step)
    for step in (step for step in steps if step.kind == "pair"):
        for name in (name for name in _names(step) if name.name not in local):
            message = f"`{name.name}` is not a site of `{section.name.name}`"
            raise mistake("unknown-name", message, name.span, choose_from(name.name, local))
        key = frozenset(local[name.name] for name in _names(step))
        if len(key) < 2 or key in pairs:
            raise mistake(
                "duplicate", "a pair is two different sites, and is given once", step.span
            )
        pairs[key] = weight(step)
    activities = [step.values[0] or step for step in steps if step.kind == "activity"]
    if len(activities) != 1:
        raise mistake("enhancer", "an enhancer needs one `activity`", section.name.span)
    if len(weights) > limits.SITES:
        raise mistake("limit", f"an enhancer has at most {limits.SITES} sites", section.name.span)
    return _Sum(weights, pairs, section.name.span).mean(lowering.number(activities[0], local))


def _names(step: tree.Step) -> list[tree.Name]:
    parts = (part for value in step.values[:-1] if value for part in tree.walk(value))
    return [part for part in parts if isinstance(part, tree.Name)]


def _ordered(sites: list[Expr], pairs: Pairs) -> list[Expr]:
    """Each next site is the one that leaves fewest others touched by a pair and still open."""
    partners = {site: {other for key in pairs if site in key for other in key} for site in sites}
    order, touched, left = list[Expr](), set[Expr](), list(sites)
    while left:
        done = set(order)
        site = min(left, key=lambda one: len((touched | partners[one]) - done - {one}))
        order.append(site)
        left.remove(site)
        touched |= partners[site]
    return order


def _parts(expr: Expr, kinds: tuple[str, ...]) -> Iterator[tuple[Expr, bool]]:
    """The terms of a sum or the factors of a product, and whether each is subtracted."""
    pending = [(expr, False)]
    while pending:
        current, minus = pending.pop()
        if current.op in kinds:
            flips = [current.op == "neg", current.op == "sub"]
            pending += reversed(
                [(arg, minus ^ flip) for arg, flip in zip(current.args, flips, strict=False)]
            )
        else:
            yield current, minus


SUM = ("add", "sub", "neg")


class _Sum:
    def __init__(self, weights: Mapping[Expr, Expr], pairs: Pairs, span: Span) -> None:
        self.weights, self.pairs, self.span = weights, pairs, span
        self.sites = _ordered(list(weights), pairs)
        self.read: dict[Expr, frozenset[Expr]] = {site: frozenset([site]) for site in weights}
        self.sums: dict[State, tuple[Expr, list[tuple[Expr, Expr, State]]]] = {}
        self.means: dict[tuple[Expr, State], Expr] = {}

    def mean(self, activity: Expr) -> Expr:
        return self._mean(activity, ((),) * len(self.sites))

    def _sites_in(self, expr: Expr) -> frozenset[Expr]:
        return fold([expr], lambda _, below: frozenset().union(*below), self.read)[0]

    def _require_room(self) -> None:
        if len(self.sums) + len(self.means) > limits.ENHANCER_CASES:
            message = f"summing this enhancer takes over {limits.ENHANCER_CASES:,} partial sums"
            hint = "fewer far-reaching pairs, or an activity made of sums and products, needs fewer"
            raise mistake("limit", message, self.span, hint)

    def _choices(self, state: State) -> tuple[Expr, list[tuple[Expr, Expr, State]]]:
        """The log of the open sites' partition function, and the ways to decide the first one:
        each with its value, its probability and the state that it leaves.
        """
        if not state:
            return ZERO, []
        if state not in self.sums:
            self._require_room()
            site, *later = self.sites[-len(state) :]
            empty = self._choices(state[1:])[0]
            if ZERO in state[0] or self.weights[site] is ZERO:
                self.sums[state] = empty, [(ZERO, ONE, state[1:])]
                return self.sums[state]
            added = (self.pairs.get(frozenset([site, other]), ONE) for other in later)
            after = tuple(
                (ZERO,) if ZERO in (new, *old) else old if new is ONE else (*old, new)
                for old, new in zip(state[1:], added, strict=True)
            )
            weights = [select(w > UNDERSHOOT, w, NAN) for w in (self.weights[site], *state[0])]
            bound = total(ln(1 + w) for w in weights) + self._choices(after)[0]
            top = apply("max", empty, bound)
            off, on = exp(empty - top), product([exp(bound - top), *(w / (1 + w) for w in weights)])
            both = off + on
            self.sums[state] = (
                top + ln(both),
                [(ZERO, off / both, state[1:]), (ONE, on / both, after)],
            )
        return self.sums[state]

    def _mean(self, expr: Expr, state: State) -> Expr:
        means = []
        for factor, rest in self._expanded(expr):
            if rest is not ONE and (rest, state) not in self.means:
                self._require_room()
                site, found = self.sites[-len(state)], ZERO
                for value, chance, after in self._choices(state)[1]:
                    found += chance * self._mean(self._decided(rest, site, value), after)
                self.means[rest, state] = found
            means.append(factor * self.means.get((rest, state), ONE))
        return total(means)

    def _expanded(self, expr: Expr) -> Iterator[tuple[Expr, Expr]]:
        """As a sum of products, each of a factor without sites and a rest."""
        for term, minus in _parts(expr, SUM):
            factors = [factor for factor, _ in _parts(term, ("mul",))]
            if term.op == "div" and not self._sites_in(term.args[1]):
                yield from (
                    (f / (-term.args[1] if minus else term.args[1]), rest)
                    for f, rest in self._expanded(term.args[0])
                )
                continue
            own = product(factor for factor in factors if not self._sites_in(factor))
            yield -own if minus else own, product(filter(self._sites_in, factors))

    def _decided(self, expr: Expr, site: Expr, value: Expr) -> Expr:
        """With one site's value put in, in a form that lets equal cases look alike."""

        def visit(current: Expr, args: list[Expr]) -> Expr:
            if tuple(args) == current.args:
                return current
            if current.op in ("mul", "div"):
                return args[0] * args[1] if current.op == "mul" else args[0] / args[1]
            if current.op not in SUM:
                return rebuild(current, args)
            return reduce(Expr.__add__, self._apart(rebuild(current, args)))

        factors = [factor for factor, _ in _parts(expr, ("mul",))]
        decided = fold(factors, visit, {site: value})
        for place, (old, new) in enumerate(zip(factors, decided, strict=True)):
            settled, rest = self._apart(new)
            if new is not old and ZERO not in (settled, rest):  # or each history would be a case
                others = product(decided[:place] + decided[place + 1 :])
                return settled * others + rest * others
        return product(decided)

    def _apart(self, expr: Expr) -> tuple[Expr, Expr]:
        """The terms without sites, and those with."""
        terms = [-term if minus else term for term, minus in _parts(expr, SUM)]
        return total(t for t in terms if not self._sites_in(t)), total(
            filter(self._sites_in, terms)
        )
