"""Gillespie's direct method, one path per lane.

Rates that depend on time are simulated exactly by thinning: candidates come at a rate that bounds
the total over a stretch of time, and each is kept with the ratio of the true total to that bound.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from rxdsl.codegen.program import Block, Hoister
from rxdsl.codegen.vectormath import fma
from rxdsl.engines.jumps import jumped
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.random import JITTER, LOG_UNIFORM, ONE_TO_TWO, draws
from rxdsl.engines.rows import (
    END,
    LAST_TIME,
    NEXT,
    NOW,
    STATUS,
    Fault,
    Method,
    Stores,
    before,
    faults,
    first_fault,
    only_if,
)
from rxdsl.engines.singular_rates import may_diverge
from rxdsl.engines.smooth import Smooth
from rxdsl.model.expr import (
    FALSE,
    INFINITY,
    ONE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    apply,
    depending_on,
    fold,
    larger,
    select,
    smaller,
    substitute,
    symbol,
    total,
)
from rxdsl.symbolic.bounds import bounds
from rxdsl.symbolic.rates import countable

HORIZON = symbol("bound horizon")  # the stretch of time that the next bound covers
# Where a rate might be negative, a stretch may leave this many expected firings in doubt.
DOUBT = 1e-3
# Expected firings per reactant molecule that the shortest step may skip where a rate is unbounded.
MAX_SKIPPED_FIRINGS = 1e-4


@dataclass(frozen=True, slots=True)
class Channel:
    rate: Expr
    change: Mapping[Expr, float]
    constant: Expr | None = None  # under mass action, the one factor that can go wrong
    needs: tuple[tuple[Expr, float], ...] = ()  # otherwise, the reactants to check
    marks: tuple[tuple[Expr, Expr], ...] = ()  # integrals, and what a firing adds to each
    noise: Expr = ZERO  # a rate no larger than this is zero but for rounding


def direct_method(
    species: Sequence[Expr],
    channels: Sequence[Channel],
    integrals: Mapping[Expr, Expr],
    hoist: Hoister,
    peaks: Peaks,
    smooth: Smooth,
) -> Method:
    """`integrals` maps rows to their integrands."""

    def running(exprs: Iterable[Expr], time: Expr = NOW) -> list[Expr]:
        return substitute(hoist(exprs), {TIME: time})

    rates = running(channel.rate for channel in channels)
    noises = running(channel.noise for channel in channels)
    moving = [
        replace(
            one,
            rate=rate,
            noise=noise,
            marks=tuple((row, running([by])[0]) for row, by in one.marks),
        )
        for one, rate, noise in zip(channels, rates, noises, strict=True)
    ]
    integrands = dict(zip(integrals, running(integrals.values()), strict=True))
    noted = peaks.noted()
    earlier = {row: before(row) for row in (*species, *integrands)}

    def integrated(start: Expr, end: Expr) -> Stores:
        return _integrated(integrands, start, end) | smooth.integrated(running, start, end - start)

    def summits(until: Expr) -> Stores:
        return smooth.peaks.along_step(lambda time: earlier | {TIME: time}, until)

    def state_at(time: Expr) -> Stores:
        partial = integrated(LAST_TIME, time)
        within = earlier | dict(zip(partial, substitute(partial.values(), earlier), strict=True))
        return only_if(time < NOW, within) | summits(time) | {TIME: time}

    rough = smooth.rough(running, _horizon()) if smooth else None
    stores, due, timed = _advance(moving, integrated, rough)
    stores |= {old: row for row, old in earlier.items()} | {LAST_TIME: NOW} | smooth.noted(running)
    stores |= dict(zip(noted, substitute(running(noted.values()), summits(NOW)), strict=True))
    checks = starting_faults(species)
    checks += [
        (invalid(channel.constant), Fault.BAD_RATE.about(index))
        for index, channel in enumerate(channels)
        if channel.constant
    ]
    restart = {HORIZON: ONE, LAST_TIME: NOW} | {old: row for row, old in earlier.items()}
    return Method(
        (*draws(jitter=timed), Block(stores)),
        state_at,
        restart | faults(checks),
        due=due,
        when_due=() if smooth else (*earlier.values(), LAST_TIME, STATUS),
    )


def starting_faults(species: Sequence[Expr]) -> list[tuple[Expr, int]]:
    return [(~countable(row), Fault.BAD_AMOUNT.about(index)) for index, row in enumerate(species)]


def invalid(rate: Expr) -> Expr:
    return ~((rate >= 0) & (rate < INFINITY))


def skips_firings(channel: Channel, rate: Expr, duration: Expr) -> Expr:
    """Whether a singularity that is `duration` before the time of `rate` is too strong to skip."""
    reactants = (row for row, change in channel.change.items() if change < 0)
    return rate * duration > MAX_SKIPPED_FIRINGS * (1 + total(reactants))


def _advance(
    channels: Sequence[Channel], integrated: Callable[[Expr, Expr], Stores], rough: Expr | None
) -> tuple[Stores, Expr, bool]:
    """One step, when it needs the driver, and whether it is thinned. None is taken if `rough`."""
    stores = {}
    rates = [denoised(channel) for channel in channels]
    order = sorted(range(len(rates)), key=lambda index: _latency(rates[index]))
    ceiling = None
    if rough is not None or depending_on(rates, {NOW}):
        now, candidate, ceiling = _thinned(channels, rough or FALSE)
        rates = substitute(rates, {NOW: smaller(now, END)})
    levels = _levels([rates[index] for index in order]) or [ZERO]
    if ceiling is None:
        now, target = NOW - LOG_UNIFORM / levels[-1], fma(ONE_TO_TWO, levels[-1], -levels[-1])
    else:
        target = select(candidate, fma(ONE_TO_TWO, ceiling, -ceiling), INFINITY)
    reached = [target < level for level in levels]
    if ceiling is None:
        reached[-1] = TRUE  # with a total of zero, the wait never ends and the jump is undone

    checks = [
        (~(rates[index] >= 0), Fault.BAD_RATE.about(index))
        for index, channel in enumerate(channels)
        if not channel.constant
    ]
    if ceiling is not None:
        skipped = select(ceiling < INFINITY, 0, now - NOW)
        checks += [
            (skips_firings(channel, rates[index], skipped), Fault.BAD_RATE.about(index))
            for index, channel in enumerate(channels)
            if may_diverge(channel.rate, NOW)
        ]
    checks.append((~(levels[-1] < INFINITY), Fault.BAD_RATE.about(len(channels))))
    for place, index in enumerate(order):
        hit = reached[place] & ~(reached[place - 1] if place else FALSE) & (now < END)
        lacking = Fault.NO_REACTANT.about(index)
        checks += [
            (hit & (row < amount), lacking)
            for row, amount in channels[index].needs
            if amount > 1 or not _vanishes(rates[index], row)
        ]

    if ceiling is not None:
        grown = select(now > NOW, 2, 0.25)
        stores[HORIZON] = _horizon() * select(candidate, select(reached[-1], 1, 0.5), grown)
    stores |= integrated(NOW, now)
    for place, index in enumerate(order):
        hit = reached[place] & ~(reached[place - 1] if place else FALSE)
        for row, by in channels[index].marks:
            stores[row] += select(hit, substitute([by], {NOW: now})[0], 0)
    stores |= jumped([channels[index].change for index in order], reached)
    stores |= {NOW: now, STATUS: first_fault(checks, ZERO)}
    due = now >= NEXT
    for condition, _ in checks:
        due |= condition
    return stores, due, ceiling is not None


def _levels(rates: Sequence[Expr]) -> list[Expr]:
    """Running totals. Stretches are summed apart, or the CPU would wait for one long chain."""
    levels: list[Expr] = []
    length = 4 if len(rates) > 6 else 6
    for start in range(0, len(rates), length):
        base, stretch = levels[-1] if levels else ZERO, rates[start : start + length]
        levels += [base + own for own in accumulate(stretch, _plus, initial=ZERO)][1:]
    return levels


def _plus(level: Expr, rate: Expr) -> Expr:
    """Starting from +0 keeps a total of -0, and so a wait of minus infinity, out."""
    return apply("fma", *rate.args, level) if rate.op == "mul" else apply("add", level, rate)


def _vanishes(rate: Expr, species: Expr) -> bool:
    """Whether the formula shows that a rate is zero, or NaN, once a species is gone."""

    def visit(at: Expr, args: list[bool]) -> bool:
        if at.op in ("add", "sub", "select"):
            return all(args[-2:])
        return (
            at is species
            or at is ZERO
            or {"mul": any(args), "div": args[:1] == [True]}.get(at.op, False)
        )

    return fold([rate], visit)[0]


def _latency(rate: Expr) -> int:
    """Roughly the cycles until a rate is known. Summing the slowest last shortens every step."""
    cost = {"div": 4, "sqrt": 4, "pow": 40, "exp": 20, "ln": 20}
    return fold([rate], lambda at, args: max(args) + cost.get(at.op, 1) if args else 0)[0]


def _integrated(integrands: Mapping[Expr, Expr], start: Expr, end: Expr) -> dict[Expr, Expr]:
    """One random point in each step integrates a function of time without bias."""
    slopes = substitute(integrands.values(), {NOW: fma(JITTER, end - start, start)})
    return {row: fma(end - start, f, row) for row, f in zip(integrands, slopes, strict=True)}


def denoised(channel: Channel) -> Expr:
    if channel.noise is ZERO:
        return channel.rate
    return select(apply("abs", channel.rate) < channel.noise, 0, channel.rate)


def _shortest() -> Expr:
    return larger(apply("abs", NOW) * 2.0**-50, 1e-300)


def _horizon() -> Expr:
    return larger(HORIZON, _shortest())


def _thinned(channels: Sequence[Channel], rough: Expr) -> tuple[Expr, Expr, Expr]:
    """The next time, whether it is a candidate, and the rate that candidates come at."""
    horizon = _horizon()
    ranges = bounds(substitute((c.rate for c in channels), {NOW: TIME}), NOW, NOW + horizon)
    ceiling = apply("abs", total(larger(0, high) for _, high in ranges))
    doubt = total(select(low < 0, high - low, 0) for low, high in ranges if low is not high)
    last_resort = _shortest() >= HORIZON
    usable = (ceiling < INFINITY) & ((doubt * horizon <= DOUBT) & ~rough | last_resort)
    delay = -LOG_UNIFORM / ceiling
    fires = usable & (delay < horizon)
    return NOW + select(fires, delay, select(usable | last_resort, horizon, 0)), fires, ceiling
