"""A large network as tables for the rejection SSA.

Its variables are the counts, and one for each rate or integrand that is not a product of at most
two counts. A compiled follow-up renews those after any firing that changes what they read.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from rxdsl.codegen.program import Block, Hoister, Kernel, Layout, Loop
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.random import LOG_UNIFORM, ONE_TO_TWO, one_draw
from rxdsl.engines.rows import EVENT, LAST_TIME, NOW, Fault, Method, Stores, companion, faults
from rxdsl.engines.ssa import Channel, denoised, invalid, starting_faults
from rxdsl.engines.switches import Switches
from rxdsl.model.expr import (
    FALSE,
    ONE,
    TIME,
    ZERO,
    Expr,
    as_number,
    depending_on,
    select,
    substitute,
    symbol,
    symbols,
    total,
)
from rxdsl.symbolic.information import factored
from rxdsl.symbolic.polynomials import quadratics

MANY_CHANNELS = 80  # from here on, the direct method is slower even with a path in every lane
MOST_LAWS = 0.15  # the share of channels that may need the follow-up
FRESH, ALARM, ORIGIN = symbol("bounds outdated"), symbol("next alarm"), symbol("integrated since")
STATE = (FRESH, LAST_TIME, ALARM, ORIGIN, *(symbol(f"sparse state {n}") for n in range(4)))
NOTHING, UNIT = symbol("no species"), symbol("one molecule")
Product = tuple[Expr, Expr, Expr, int]  # constant * first * (second - less)


def _products(channels: Sequence[Channel], species: set[Expr]) -> list[Product | None]:
    moving = depending_on((channel.rate for channel in channels), species)

    def product(channel: Channel) -> Product | None:
        constant, rest = factored(channel.rate, moving)
        first, second = rest.args if rest.op == "mul" else (UNIT if rest is ONE else rest, UNIT)
        less = second.op == "sub" and second.args == (first, ONE)
        second = first if less else second
        factors = [first, second] if less or first is not second else [first]
        if any(row not in species and row is not UNIT for row in factors):
            return None
        lacking = any(factors.count(row) < count for row, count in channel.needs)
        return None if lacking else (constant, first, second, int(less))

    return [product(channel) for channel in channels]


def suits_sparse(species: Sequence[Expr], channels: Sequence[Channel], switches: Switches) -> bool:
    """Rates may jump at fixed times, but not otherwise follow the time."""
    if (
        len(channels) < MANY_CHANNELS
        or any(one.marks for one in channels)
        or switches.at_jumps() is None
    ):
        return False
    trial = Switches(species)
    held = _held_between_switches(channels, trial)
    if trial.at_jumps() is None or depending_on((channel.rate for channel in held), {TIME}):
        return False
    return _products(held, set(species)).count(None) <= MOST_LAWS * len(channels)


def _held_between_switches(channels: Sequence[Channel], switches: Switches) -> list[Channel]:
    timed = depending_on((channel.rate for channel in channels), {TIME})
    return [
        replace(one, rate=switches.lock([one.rate])[0], noise=switches.reuse([one.noise])[0])
        if one.rate in timed
        else one
        for one in channels
    ]


class Sparse:
    """Holding the rates between switches adds to `switches`."""

    def __init__(
        self, species: Sequence[Expr], channels: Sequence[Channel], switches: Switches
    ) -> None:
        self.species, self.switches = species, switches
        self.channels = _held_between_switches(channels, switches)
        self.others: Stores = {}  # formula -> its variable
        self.lacking: dict[int, Expr] = {}  # by channel: whether its reactants are missing
        self.checks: list[tuple[Expr, int]] = []
        found = _products(self.channels, set(species))
        self.products = [product or self._by_law(index) for index, product in enumerate(found)]
        self.constants = {
            k: symbol(f"rate constant {n}")
            for n, k in enumerate(dict.fromkeys(p[0] for p in self.products))
        }
        self.pairs: dict[Expr, dict[Expr, Expr]] = {}  # variable -> partner -> row
        self.follow_up: Stores = {}
        self.integrating = False

    def method(self, integrals: Mapping[Expr, Expr], hoist: Hoister, peaks: Peaks) -> Method:
        terms = quadratics(integrals.values(), set(self.species), self._other)
        self._pair_up(
            [monomial for polynomial in terms for monomial in polynomial if len(monomial) > 1]
        )
        self.integrating = bool(integrals)
        alarm, stale = self.switches.at_jumps() or (ZERO, FALSE)
        renewed = {row: formula for formula, row in self.others.items()}
        renewed |= {_lacking(index): as_number(test) for index, test in self.lacking.items()}
        after = renewed | faults(self.checks) | peaks.noted() | {EVENT: select(stale, NOW, EVENT)}
        self.follow_up = dict(
            zip(after, substitute(hoist(after.values()), {TIME: NOW}), strict=True)
        )
        factors = iter(hoist(factor for polynomial in terms for factor in polynomial.values()))
        held = [[(next(factors), monomial) for monomial in polynomial] for polynomial in terms]

        def state_at(time: Expr) -> Stores:
            areas = (
                total(k * self._area(monomial, time - ORIGIN) for k, monomial in parts)
                for parts in held
            )
            return {row: row + area for row, area in zip(integrals, areas, strict=True)} | {
                TIME: time
            }

        first = {product[0]: index for index, product in reversed([*enumerate(self.products)])}
        checks = [(invalid(k), Fault.BAD_RATE.about(first[k])) for k in self.constants]
        restart = {row: k for k, row in self.constants.items()} | renewed
        restart |= faults([*starting_faults(self.species), *checks, *self.checks])
        restart |= dict.fromkeys(self._sums if integrals else (), ZERO)
        restart |= {FRESH: ONE, UNIT: ONE, ALARM: alarm, ORIGIN: NOW, LAST_TIME: NOW}
        return Method((), state_at, restart)

    def link(self, layout: Layout, compiled: Callable[[Kernel], int]) -> tuple[int, list[Any]]:
        """Lay out the rows. Returns the stepping kernel's address, and its table followed by the
        lists that the table points to.
        """
        from rxdsl.engines import rejection as r

        variables = {row: index for index, row in enumerate(self._variables)}
        count, depth = len(self.channels), 1
        while 16**depth < count:
            depth += 1
        table, first_leaf = np.zeros(r.ENTRIES, np.int64), (16 ** (depth - 1) - 1) // 15
        table[: r.NODES + 1] = (
            count,
            len(variables),
            len(self.species),
            depth,
            first_leaf,
            first_leaf + 16 ** (depth - 1),
        )
        table[r.COUNTS], table[r.STATE] = layout.reserve(variables), layout.reserve(STATE)
        table[r.MOMENTS] = layout.reserve(self._sums)
        table[r.CROSS], table[r.INTEGRATING] = table[r.MOMENTS] + len(variables), self.integrating
        lots = {
            row: [symbol(f"{row.value} {n}") for n in range(r.BATCH)]
            for row in (ONE_TO_TWO, LOG_UNIFORM)
        }
        table[r.DRAWS] = layout.reserve(row for rows in lots.values() for row in rows)
        table[r.WORK] = layout.region(
            "bounds", 3 * len(variables) + count + 8 * int(table[r.NODES]) + 8
        )
        table[r.REFILL] = compiled(Kernel((Loop(one_draw(), lots, r.BATCH),)))
        table[r.FOLLOW_UP] = compiled(Kernel((Block(self.follow_up),)))
        lists = dict(zip((r.RECORDS, r.CHANGES), self._records(variables, layout), strict=True))
        readers: list[list[int]] = [[] for _ in variables]
        for index, (_, *factors, _) in enumerate(self.products):
            for row in set(factors) - {UNIT}:
                readers[variables[row]].append(index)
        partners = [[variables[other] for other in self.pairs.get(row, ())] for row in variables]
        for starts, place, rows in (
            (r.READERS_AT, r.READERS, readers),
            (r.PAIRS_AT, r.PAIRS, partners),
        ):
            lists[starts], lists[place] = (
                [0, *accumulate(map(len, rows))],
                [n for row in rows for n in row],
            )
        arrays = {place: np.array(numbers, np.int32) for place, numbers in lists.items()}
        for place, array in arrays.items():
            table[place] = array.ctypes.data
        return r.advance.address, [table, *arrays.values()]

    def _records(
        self, variables: Mapping[Expr, int], layout: Layout
    ) -> tuple[list[int], list[int]]:
        """Changes are padded to a common length, so that the CPU can predict their loop."""
        watched = set(symbols(*self.follow_up.values()))
        width = sorted(len(channel.change) for channel in self.channels)[
            len(self.channels) * 9 // 10
        ]
        records, changes = list[int](), list[int]()
        for index, (channel, (constant, first, second, less)) in enumerate(
            zip(self.channels, self.products, strict=True)
        ):
            start = len(changes) // 2
            for row, by in [
                *channel.change.items(),
                *[(NOTHING, 0)] * (width - len(channel.change)),
            ]:
                changes += variables[row], int(by)
            records += layout[self.constants[constant]], variables[first], variables[second], less
            records += (
                start,
                len(changes) // 2,
                layout[_lacking(index)] if index in self.lacking else 0,
            )
            records.append(not watched.isdisjoint(channel.change))
        return records, changes

    @property
    def _variables(self) -> list[Expr]:
        return [*self.species, *self.others.values(), NOTHING, UNIT]

    @property
    def _sums(self) -> list[Expr]:
        crosses = (
            row for variable in self._variables for row in self.pairs.get(variable, {}).values()
        )
        return [*map(_moment, self._variables), *crosses]

    def _other(self, formula: Expr) -> Expr:
        return self.others.setdefault(formula, symbol(f"followed formula {len(self.others)}"))

    def _by_law(self, index: int) -> Product:
        channel = self.channels[index]
        self.checks.append((invalid(denoised(channel)), Fault.BAD_RATE.about(index)))
        for row, count in channel.needs:
            self.lacking[index] = self.lacking.get(index, FALSE) | (row < count)
        return ONE, self._other(denoised(channel)), UNIT, 0

    def _pair_up(self, monomials: list[tuple[Expr, ...]]) -> None:
        """The integral of a product is kept up by whichever factor is in fewer products."""
        distinct = dict.fromkeys(monomials)
        degree = Counter(row for monomial in distinct for row in monomial)
        for monomial in distinct:
            own, partner = sorted(monomial, key=degree.__getitem__)
            self.pairs.setdefault(own, {})[partner] = symbol(
                f"cross of {own.value}, {partner.value}"
            )

    def _area(self, monomial: tuple[Expr, ...], span: Expr) -> Expr:
        if len(monomial) < 2:
            return monomial[0] * span - _moment(monomial[0]) if monomial else span
        own, partner = (
            monomial if monomial[1] in self.pairs.get(monomial[0], ()) else monomial[::-1]
        )
        return own * self._area((partner,), span) - self.pairs[own][partner]


def _moment(row: Expr) -> Expr:
    return companion("moment", row)


def _lacking(channel: int) -> Expr:
    return symbol(f"reactants of {channel} are missing")
