"""Tau-leaping and the chemical Langevin equation: many firings in one step.

Both take the two half steps of Anderson and Mattingly (2011), which get means and variances right
to second order. Under tau-leaping, a channel that changes a scarce species is critical: it fires on
its own, when its summed rate passes an exponential clock (after Cao, Gillespie and Petzold 2005).
Under both, so does a channel that moves the state near a threshold (see `engines.thresholds`).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

from rxdsl.codegen.program import Block, Hoister
from rxdsl.engines.flow import RTOL, size
from rxdsl.engines.jumps import jumped
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.random import LOG_UNIFORM, ONE_TO_TWO, draws
from rxdsl.engines.rows import LAST_TIME, NEXT, NOW, Fault, Method, Stores, before, faults, only_if
from rxdsl.engines.singular_rates import may_diverge
from rxdsl.engines.smooth import Smooth
from rxdsl.engines.ssa import Channel, denoised, skips_firings, starting_faults
from rxdsl.engines.switches import Switches
from rxdsl.engines.thresholds import Threshold, find_thresholds
from rxdsl.engines.variates import firings
from rxdsl.model.expr import (
    FALSE,
    INFINITY,
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    as_number,
    depending_on,
    finite,
    larger,
    select,
    smaller,
    substitute,
    symbol,
    symbols,
    total,
)
from rxdsl.symbolic.bounds import bounds
from rxdsl.symbolic.derivatives import gradients

STEP, ARRIVAL = symbol("leap length"), symbol("leap end")
HORIZON, SPOILT = symbol("longest leap"), symbol("leap taken back")
CLOCK, WOUND, RINGS = (
    symbol("hazard left"),
    symbol("clock needs no draw"),
    symbol("critical firing due"),
)
# With RTOL as the error that is allowed, a step may change a count by this share, and last this
# long beside the fastest turnover. At 0.03 these are 0.1 and 0.4.
CHANGE, TURNOVER = 0.6 * apply("sqrt", RTOL), 2.3 * apply("sqrt", RTOL)
FEW = 10  # molecules
# The distance to a threshold is at least these multiples of a leap's drift and standard deviation,
# so that one leap in a million crosses it. No leap is shortened to under MIN_FIRINGS.
DRIFT_CLEARANCE = 3
NOISE_CLEARANCE = 7
MIN_FIRINGS = 0.25


def leap_method(
    species: Sequence[Expr],
    channels: Sequence[Channel],
    integrals: Mapping[Expr, Expr],
    hoist: Hoister,
    peaks: Peaks,
    switches: Switches,
    smooth: Smooth,
    functionals: Sequence[Expr],
    whole: bool,
) -> Method:
    """`whole` keeps to whole counts. A step ends at any output, and at any timed switch.

    Steps resolve the thresholds in the rates, in `switches` and in the formulas of `functionals`.
    """
    formulas = [*(channel.rate for channel in channels), *functionals]
    changed = {row for channel in channels for row in channel.change}
    # A peak within a step is drawn from its formula's slope, which holds on one side of a kink.
    conditions = [*switches.modes.values(), *(peak.value for peak in peaks.peaks)]
    thresholds = find_thresholds(formulas, conditions, changed)
    leap = _Leap(species, channels, hoist, whole, thresholds)
    planned = leap.planned(hoist([switches.next_alarm()])[0])
    earlier = {row: before(row) for row in (*species, *integrals)}
    noted = peaks.noted()
    planned[SPOILT] = select(smooth.rough(leap.at, planned[STEP]), 1, planned[SPOILT])

    def between(time: Expr) -> Stores:
        share = (time - LAST_TIME) / (NOW - LAST_TIME)
        return {row: before(row) + share * (row - before(row)) for row in species} | {TIME: time}

    blocks = [
        *(draws(jitter=False) if leap.has_critical else ()),
        Block(planned | smooth.noted(leap.at) | {old: row for row, old in earlier.items()}),
        *leap.draws,
        Block(leap.moved()),
        Block(leap.corrected(integrals) | smooth.integrated(leap.at, NOW, STEP)),
        *leap.draws,
        Block(leap.moved()),
        Block(leap.finished(earlier)),
        *([Block(smooth.peaks.along_step(between, NOW))] if smooth.peaks.peaks else ()),
        *([Block(leap.critical_firing())] if leap.has_critical else ()),
        *((*draws(jitter=False), Block(leap.summits(peaks, earlier))) if noted else ()),
        *([Block(dict(zip(noted, leap.at(noted.values(), NOW), strict=True)))] if noted else ()),
    ]

    def state_at(time: Expr) -> Stores:
        return only_if(time < NOW, earlier) | {TIME: time}

    undefined = [(~finite(row), Fault.BAD_AMOUNT.about(index)) for index, row in enumerate(species)]
    restart = {HORIZON: INFINITY, CLOCK: ZERO, WOUND: ZERO, LAST_TIME: NOW}
    return Method(
        tuple(blocks), state_at, restart | faults(starting_faults(species) if whole else undefined)
    )


class _Approach(NamedTuple):
    """A threshold as seen from the present state."""

    threshold: Threshold
    distance: Expr
    scale: Expr  # see `Threshold.compute_scale`
    pushes: list[Expr]  # the change in the margin per firing of each channel

    def compute_allowance(self, clearance: float, change: Expr) -> Expr:
        """By how much the margin may move in one leap."""
        return larger(change * self.scale, self.distance * (1 / clearance))

    def sum_rates(self, rates: Sequence[Expr]) -> Expr:
        """The total rate of the channels that move the margin."""
        return total(
            select(size(push) > 0, rate, 0)
            for push, rate in zip(self.pushes, rates, strict=True)
            if push is not ZERO
        )


class _Leap:
    def __init__(
        self,
        species: Sequence[Expr],
        channels: Sequence[Channel],
        hoist: Hoister,
        whole: bool,
        thresholds: Sequence[Threshold],
    ) -> None:
        self.species, self.channels, self.hoist, self.whole = species, channels, hoist, whole
        self.rate, self.critical, self.mean, self.fired = (
            [symbol(f"{what} of channel {index}") for index in range(len(channels))]
            for what in ("rate", "criticality", "expected firings", "firings")
        )
        self.thresholds = thresholds
        # A diffusion misplaces a jump or a kink by a fraction of a molecule, so under Langevin the
        # species that one reads change by Poisson numbers too.
        counted = set(symbols(*(one.margin for one in thresholds if not one.is_smooth)))
        self.discrete = [whole or not counted.isdisjoint(one.change) for one in channels]
        self.has_critical = any(self.discrete)
        self.draws = [
            firings([self.mean[j] for j in indices], [self.fired[j] for j in indices], discrete)
            for discrete in (True, False)
            if (indices := [j for j, flag in enumerate(self.discrete) if flag == discrete])
        ]
        self.changers: dict[Expr, list[tuple[int, float]]] = {}
        for index, channel in enumerate(channels):
            for row, by in channel.change.items():
                self.changers.setdefault(row, []).append((index, by))

    def at(self, exprs: Iterable[Expr], time: Expr) -> list[Expr]:
        """A Langevin path may dip below zero, where formulas see none of the species."""
        seen = {} if self.whole else {row: larger(row, 0) for row in self.species}
        return substitute(self.hoist(exprs), seen | {TIME: time})

    def _rates(self, time: Expr) -> list[Expr]:
        rates = self.at(map(denoised, self.channels), time)
        # Between whole counts, n (n - 1) can be negative.
        return rates if self.whole else [apply("max", rate, 0) for rate in rates]

    def _scales(self, rates: Sequence[Expr]) -> tuple[Stores, list[int]]:
        """By how many molecules of each species some rate changes by all of itself, and how many
        factors of each rate can change.
        """
        scales, orders = {row: row for row in self.changers}, []
        slopes = gradients((channel.rate for channel in self.channels), scales)
        for channel, rate, slope in zip(self.channels, rates, slopes, strict=True):
            orders.append(
                max(len(slope), -int(sum(min(by, 0) for by in channel.change.values())))
                * bool(slope)
            )
            for row, steepness in (
                zip(slope, self.at(slope.values(), NOW), strict=True)
                if not channel.constant
                else ()
            ):
                scales[row] = select(
                    rate < size(steepness) * scales[row], rate / size(steepness), scales[row]
                )
        return scales, orders

    def _longest(self, leaping: Sequence[Expr], scales: Stores, orders: Sequence[int]) -> Expr:
        change, turnover = self.hoist([1 / CHANGE, 1 / TURNOVER])
        pace = ZERO
        for row, changers in self.changers.items():
            inverse = 1 / larger(scales[row], 1)
            coarse = change * (inverse if self.whole else smaller(inverse, 1 / FEW))
            drift = size(total(by * leaping[j] for j, by in changers)) * coarse
            noise = total(by * by * leaping[j] for j, by in changers) * coarse * coarse
            renewal = (
                total(abs(by) * orders[j] * leaping[j] for j, by in changers) * inverse * turnover
            )
            pace = larger(pace, larger(drift, larger(noise, renewal)))
        return 1 / (pace + 1e-300)

    def _pushes(self, formula: Expr) -> list[Expr]:
        """By how much one firing of each channel changes a formula."""
        (slopes,) = gradients([formula], self.changers)
        return self.at(
            (
                total(slopes[row] * by for row, by in channel.change.items() if row in slopes)
                for channel in self.channels
            ),
            NOW,
        )

    def _measure_approach(self, threshold: Threshold, rates: Sequence[Expr]) -> _Approach:
        pushes = self._pushes(threshold.margin)
        moves = [move for move in zip(pushes, rates, strict=True) if move[0] is not ZERO]
        firing_size = total(push * push * rate for push, rate in moves) / total(
            size(push) * rate for push, rate in moves
        )
        distance, leverage = self.at([size(threshold.margin), threshold.leverage], NOW)
        scale = replace(threshold, leverage=leverage).compute_scale(firing_size)
        return _Approach(threshold, distance, scale, pushes)

    def _limit_step(self, approach: _Approach, leaping: Sequence[Expr]) -> Expr:
        """The longest step that resolves a threshold; NaN where its margin is undefined."""
        (change,) = self.hoist([CHANGE])
        moves = list(zip(approach.pushes, leaping, strict=True))
        drift = size(total(push * rate for push, rate in moves))
        variance = total(push * push * rate for push, rate in moves)
        max_deviation = approach.compute_allowance(NOISE_CLEARANCE, change)
        step = smaller(
            approach.compute_allowance(DRIFT_CLEARANCE, change) / drift,
            max_deviation * max_deviation / variance,
        )
        return larger(MIN_FIRINGS / size(approach.sum_rates(leaping)), step)

    def _moves_with_time(self, approach: _Approach, leaping: Sequence[Expr], step: Expr) -> Expr:
        """Whether a threshold that depends on time could come too close during `step`."""
        if TIME not in symbols(approach.threshold.margin):
            return FALSE
        ((low, high),) = bounds(self.at([approach.threshold.margin], TIME), NOW, NOW + step)
        allowance = approach.compute_allowance(NOISE_CLEARANCE, self.hoist([CHANGE])[0])
        return (high - low > allowance) & (step * approach.sum_rates(leaping) > MIN_FIRINGS)

    def summits(self, peaks: Peaks, earlier: Stores) -> Stores:
        """The top of a path within the step is drawn as that of a Brownian bridge."""
        leaping = [
            select(alone > 0, 0, rate) if self.has_critical else rate
            for alone, rate in zip(self.critical, self._rates(NOW), strict=True)
        ]
        stores: Stores = {}
        for peak in peaks.peaks:
            last, counts = self.at([peak.value, peak.counts], NOW)
            (first,) = substitute(self.at([peak.value], LAST_TIME), earlier)
            moves = list(zip(self._pushes(peak.value), leaping, strict=True))
            # A formula that can only rise, or only fall, has its top at an end.
            up, down = (
                total(larger(sign * push, 0) * size(push) * rate for push, rate in moves)
                for sign in (1, -1)
            )
            spread = 2 * apply("sqrt", up * down) * (NOW - LAST_TIME)
            rise = size(last - first)
            excess = (apply("sqrt", rise * rise - 2 * spread * LOG_UNIFORM) - rise) / 2
            if self.whole:
                unit = total(push * push * rate for push, rate in moves) / total(
                    size(push) * rate for push, rate in moves
                )
                excess = unit * apply("floor", excess / unit)
            within = replace(peak, counts=counts & (excess > 0))
            stores |= within.raised(larger(first, last) + excess, (LAST_TIME + NOW) / 2)
        return stores

    def _check_time_dependence(self, step: Expr) -> tuple[Expr, list[tuple[Expr, int]]]:
        """Whether a rate changes too much with time during `step`, and the faults of rates that
        diverge within the shortest step. No pulse is too brief for this.
        """
        timed = depending_on((channel.rate for channel in self.channels), {TIME})
        channels = {j: channel for j, channel in enumerate(self.channels) if channel.rate in timed}
        rates = self.at((channel.rate for channel in channels.values()), TIME)
        (change,) = self.hoist([CHANGE])
        is_shortest = step <= size(NOW) * 2.0**-48 + 1e-300
        too_long = FALSE
        checks = []
        for (j, channel), rate, (low, high) in zip(
            channels.items(), rates, bounds(rates, NOW, NOW + step), strict=True
        ):
            is_bounded = high < INFINITY
            too_long |= ~(
                is_bounded & (high - low <= change * high) | ((high - low) * step <= RTOL / 30)
            )
            if may_diverge(channel.rate, TIME):
                (final_rate,) = substitute([rate], {TIME: NOW + step})
                skips = is_shortest & ~is_bounded & skips_firings(channel, final_rate, step)
                checks.append((skips, Fault.BAD_RATE.about(j)))
        return too_long & ~is_shortest, checks

    def planned(self, alarm: Expr) -> Stores:
        rates = self._rates(NOW)
        scales, orders = self._scales(rates)
        (least,) = self.hoist([larger(1 / RTOL, FEW)])
        critical = [
            reduce(
                Expr.__or__,
                (scales[row] < least * abs(by) for row, by in channel.change.items() if self.whole),
                FALSE,
            )
            for channel in self.channels
        ]
        approaches = [self._measure_approach(threshold, rates) for threshold in self.thresholds]
        for approach in approaches:
            if self.whole or not approach.threshold.is_smooth:
                reach = larger(approach.scale, approach.distance)
                for j, push in enumerate(approach.pushes):
                    if push is not ZERO:
                        critical[j] |= reach < least * size(push)
        leaping = [select(alone, 0, rate) for alone, rate in zip(critical, rates, strict=True)]
        limit = larger(smaller(NEXT, alarm), NOW)
        step = smaller(smaller(self._longest(leaping, scales, orders), HORIZON), limit - NOW)
        for approach in approaches:
            step = smaller(self._limit_step(approach, leaping), step)
        stores = {}
        if self.has_critical:
            hazard = total(
                select(alone, rate, 0) for alone, rate in zip(critical, rates, strict=True)
            )
            clock = select(WOUND > 0, CLOCK, CLOCK - LOG_UNIFORM)
            rings = (hazard > 0) & (clock <= hazard * step)
            step = select(rings, larger(clock, 0) / hazard, step)
            stores = {CLOCK: clock, WOUND: ONE, RINGS: as_number(rings)}
            stores |= dict(zip(self.critical, map(as_number, critical), strict=True))
        too_long, checks = self._check_time_dependence(step)
        checks += [
            (~((rate >= 0) & (rate < INFINITY)), Fault.BAD_RATE.about(j))
            for j, rate in enumerate(rates)
        ]
        stores |= dict(zip(self.rate, rates, strict=True)) | faults(checks)
        stores |= {mean: rate * (step / 2) for mean, rate in zip(self.mean, leaping, strict=True)}
        arrival = select(step < limit - NOW, NOW + step, limit)
        for approach in approaches:
            too_long |= self._moves_with_time(approach, leaping, step)
        return stores | {
            STEP: step,
            ARRIVAL: arrival,
            LAST_TIME: NOW,
            SPOILT: as_number(too_long),
        }

    def moved(self) -> Stores:
        counts = {
            row: row + total(by * self.fired[j] for j, by in own)
            for row, own in self.changers.items()
        }
        if not self.whole:
            return counts
        return counts | {SPOILT: select(reduce(smaller, counts.values(), ZERO) < 0, 1, SPOILT)}

    def corrected(self, integrals: Mapping[Expr, Expr]) -> Stores:
        """From the middle of the step: the firings to expect in its second half."""
        middle = NOW + STEP / 2
        rates = self._rates(middle)
        stores = {
            row: row + STEP * f
            for row, f in zip(integrals, self.at(integrals.values(), middle), strict=True)
        }
        for j, rate in enumerate(rates):
            mean = (rate - self.rate[j] / 2) * STEP
            stores[self.mean[j]] = (
                select(self.critical[j] > 0, 0, larger(mean, 0)) if self.discrete[j] else mean
            )
            stores |= (
                {self.rate[j]: larger(rate, 0) * self.critical[j]} if self.has_critical else {}
            )
        return stores

    def finished(self, earlier: Stores) -> Stores:
        """A step that would leave a negative count is taken back, and a shorter one is tried."""
        spoilt = SPOILT > 0
        stores = only_if(spoilt, earlier) | {
            NOW: select(spoilt, NOW, ARRIVAL),
            HORIZON: select(spoilt, STEP / 3, 2 * HORIZON),
        }
        if self.has_critical:
            stores |= {
                CLOCK: select(spoilt, CLOCK, CLOCK - STEP * total(self.rate)),
                RINGS: select(spoilt, 0, RINGS),
            }
        return stores

    def critical_firing(self) -> Stores:
        levels = list(accumulate(self.rate)) or [ZERO]
        target = select(RINGS > 0, (ONE_TO_TWO - 1) * levels[-1], INFINITY)
        reached = [target < level for level in levels]
        lacking = [
            (
                reached[j] & ~(reached[j - 1] if j else FALSE) & (row < amount),
                Fault.NO_REACTANT.about(j),
            )
            for j, channel in enumerate(self.channels)
            for row, amount in channel.needs
            if self.whole
        ]
        counts = jumped([channel.change for channel in self.channels], reached)
        return counts | faults(lacking) | {WOUND: select(RINGS > 0, 0, 1)}
