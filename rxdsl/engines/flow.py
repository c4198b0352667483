"""A system of ODEs, and the tolerance to which each of its unknowns is held."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

from rxdsl.codegen.vectormath import fma
from rxdsl.engines.rows import EACH, END, LAST_SWITCH, NOW, OWNER, Fault, Stores, companion
from rxdsl.model.course import SETTLING
from rxdsl.model.expr import (
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    equal,
    larger,
    select,
    smaller,
    symbol,
)

RTOL, ATOL = symbol("relative tolerance"), symbol("absolute tolerance")
OWN_SHARE = symbol(
    "share of own scale"
)  # below this share of its largest value, a species is noise
COMMON_SHARE = symbol("share of common scale")  # the same for the largest species of all
COMMON = symbol("common scale")
LOWEST = symbol("lowest amount")  # or zero, since it was last reset
TOLERANCES = (RTOL, ATOL, OWN_SHARE, COMMON_SHARE)

TANGENT_SHARE = 1e-2  # of its unknown; an elasticity smaller than this is held absolutely
HASTY_RTOL, HASTY_SHARE = 5e-2, 1e-3
NUDGED_RTOL = 1e-5  # a tenth of the nudge, so that a growing oscillation is not damped
HUGE = 1e150


def size(x: Expr) -> Expr:
    return apply("abs", x)


def largest(row: Expr) -> Expr:
    return companion("largest value", row)


@dataclass(frozen=True, slots=True)
class Flow:
    slopes: Mapping[Expr, Expr]  # of every unknown
    amounts: list[Expr]  # the species
    integrals: list[Expr] = field(default_factory=list)  # no slope reads these
    tangents: Mapping[Expr, Expr] = field(default_factory=dict)  # derivative -> its unknown
    hasty: bool = False  # on the way to a steady state, follow the dynamics only roughly
    clocks: Mapping[Expr, Expr] = field(default_factory=dict)  # unknown -> its speed in time
    sinks: Container[Expr] = ()  # amounts that may grow without bound, so they set no common scale
    stall_fault: Fault = Fault.STALLED  # of a stall at a point where the step is undefined

    @property
    def rtol(self) -> Expr:
        if not self.hasty:
            return RTOL
        return larger(RTOL, select(SETTLING > 1, NUDGED_RTOL, select(SETTLING > 0, HASTY_RTOL, 0)))

    def tolerances(self, old: Mapping[Expr, Expr], new: Mapping[Expr, Expr], step: Expr) -> Stores:
        """The error allowed in a step from `old` to `new`."""
        reach = {row: larger(size(old[row]), size(new[row])) for row in self.slopes}
        share = (
            select(equal(SETTLING, 1), HASTY_SHARE, COMMON_SHARE) if self.hasty else COMMON_SHARE
        )
        common = share * self._common(new)
        scale = {row: fma(OWN_SHARE, largest(row), reach[row]) + common for row in self.amounts}
        remaining = END - NOW
        ages = [clock / speed for clock, speed in self.clocks.items()]
        for age in ages:  # a slope near a singular point says nothing about the rest of the run
            remaining = select(age > 0, smaller(1e3 * age, remaining), remaining)
        for row in self.integrals:  # from zero, an integral is held to what it may come to
            span = select(step > 1e-12 * remaining, 1e-3 * remaining / step, 1e100)
            scale[row] = fma(size(new[row] - old[row]), span, reach[row])
        scale |= {
            row: fma(TANGENT_SHARE, scale[of], reach[row]) for row, of in self.tangents.items()
        }
        allowed = {row: fma(self.rtol, scale[row], ATOL) for row in self.slopes}
        # Just after a switch, as in sqrt(t - 5), the rounding of the time itself limits accuracy.
        is_blurred = 1e-6 * size(NOW) > NOW - LAST_SWITCH
        for age in ages:  # a clock that has just started is exact
            is_blurred &= ~((age > 0) & (age < 1e-6 * size(NOW)))
        blur = select(is_blurred, 1e-13 * size(NOW) / step, 0)
        timed = depending_on(self.slopes.values(), {TIME})
        for row in (row for row, slope in self.slopes.items() if slope in timed):
            allowed[row] = fma(size(new[row] - old[row]), blur, allowed[row])
        return allowed

    def kinds(self) -> Iterator[tuple[Flow, list[Expr], list[Expr]]]:
        """Unknowns that are held alike: a flow of EACH that stands for them, and their owners."""
        timed, amounts = depending_on(self.slopes.values(), {TIME}), set(self.amounts)
        alike: dict[tuple[bool, bool, bool], list[Expr]] = {}
        for row, slope in self.slopes.items():
            key = self.tangents.get(row, row) in amounts, row in self.tangents, slope in timed
            alike.setdefault(key, []).append(row)
        for (amount, derived, with_time), rows in alike.items():
            own = OWNER if derived else EACH
            slopes = {own: ZERO, EACH: TIME if with_time else ZERO}
            typical = Flow(
                slopes,
                [own] * amount,
                [own] * (not amount),
                {EACH: OWNER} if derived else {},
                clocks=self.clocks,
            )
            yield typical, rows, [self.tangents[row] for row in rows if derived]

    def scales(self, new: Mapping[Expr, Expr]) -> Stores:
        """What to remember once `new` is reached."""
        tops = {largest(row): larger(size(new[row]), largest(row)) for row in self.amounts}
        lowest = reduce(smaller, [new[row] for row in self.amounts], LOWEST)
        return tops | {COMMON: self._common(new), LOWEST: lowest}

    def blow_ups(self, new: Mapping[Expr, Expr]) -> list[tuple[Expr, int]]:
        return [(self._common(new) > HUGE, Fault.BLOW_UP.value)]

    def _common(self, new: Mapping[Expr, Expr]) -> Expr:
        bounded = [size(new[row]) for row in self.amounts if row not in self.sinks]
        return reduce(larger, bounded, COMMON)
