"""Carries derivatives across switches, events and phase ends whose times depend on parameters.

A tangent is the derivative of an unknown at a time that itself has a derivative, the shift.
Changing the shift by d adds d times the unknown's slope to its tangent. While a switch is
processed, the shift is that of the switch's time, so assignments differentiate as they stand.
Between switches the shift is zero, except next to a singular point (see `engines.clocks`).

Switches that coincide may have different shifts. Their modes then change in turn, each under its
own shift, and events execute only when all have changed, in the same order as without derivatives.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from rxdsl.engines.flow import size
from rxdsl.engines.rows import END, EVENT, Stores, companion
from rxdsl.engines.switches import Switches, get_deferral_flag
from rxdsl.model.course import PHASE, SETTLING
from rxdsl.model.expr import (
    INFINITY,
    ONE,
    TIME,
    ZERO,
    Expr,
    as_number,
    depending_on,
    equal,
    select,
    substitute,
    symbol,
)
from rxdsl.symbolic.derivatives import STEPPED, tangents

SHIFT = symbol("derivative of this moment")
NEXT_SHIFT = symbol("next derivative of this moment")
STEP_SHIFT = symbol("derivative of the time during steps")
START_RTOL, START_ATOL = 2.0**-50, 1e-200  # how far before a start a mode's earlier value is taken
SHIFT_RTOL = 1e-6  # switches whose shifts agree this closely change together


@dataclass(frozen=True, slots=True)
class SwitchDerivatives:
    """`seeds` maps each row to its tangent, and TIME to the shift during steps if there is one."""

    switches: Switches
    slopes: Stores
    seeds: Stores

    @property
    def step_shift(self) -> Expr:
        return self.seeds.get(TIME, ZERO)

    def build_arrival(self, phase_end_shift: Expr) -> tuple[Stores, ...]:
        """Adopt the shift of the first stale mode or of the phase end, and defer other modes."""
        velocities = self.slopes | {TIME: select(SETTLING > 0, 0, ONE)}
        shifts = _compute_shifts(self.switches.modes, self.seeds, velocities)
        stale = {mode: self.switches.is_stale(mode) for mode in shifts}
        first = _select_first(stale, shifts, self.step_shift)
        first = select(EVENT < INFINITY, first, phase_end_shift)
        stores = {NEXT_SHIFT: first, SHIFT: self.step_shift}
        stores |= {_get_shift_row(mode): shift for mode, shift in shifts.items()}
        return stores | _defer_modes(stale, shifts, first), self._change_shift(NEXT_SHIFT)

    def build_start(self, start_time: Expr, first_phases: Mapping[Expr, int]) -> Stores:
        """Undo and defer the modes that change just as they take effect, such as `t >= 0`.

        A mode takes effect at `start_time`, or when its entry in `first_phases` opens. A derivative
        by a lag of zero is then the one towards positive lags.
        """
        stateful = depending_on(self.switches.unlocked.values(), self.switches.states)
        formulas = {
            mode: formula
            for mode, formula in self.switches.unlocked.items()
            if formula not in stateful
        }
        shifts = _compute_shifts(formulas, self.seeds | {TIME: SHIFT}, {TIME: ONE})
        just_before = TIME - (START_RTOL * size(TIME) + START_ATOL)
        values = [as_number(formula) for formula in formulas.values()]
        advances = (END > TIME) & ~(SETTLING > 0)
        stores = {}
        for mode, value, earlier in zip(
            formulas, values, substitute(values, {TIME: just_before}), strict=True
        ):
            changes = ~equal(earlier, value)
            takes_effect = equal(TIME, start_time) | equal(PHASE, first_phases.get(mode, 0))
            deferred = advances & takes_effect & changes & _shifts_differ(shifts[mode], SHIFT)
            stores[mode] = select(deferred, earlier, mode)
            stores[get_deferral_flag(mode)] = select(deferred, 1, get_deferral_flag(mode))
            stores[_get_shift_row(mode)] = select(deferred, shifts[mode], _get_shift_row(mode))
        return stores

    def build_turn(self, execution_time: Expr) -> tuple[Stores, ...]:
        """Adopt the shift of the next deferred mode or, if there is none, of the next event."""
        deferred = {mode: get_deferral_flag(mode) > 0 for mode in self.switches.modes}
        shifts = {mode: _get_shift_row(mode) for mode in deferred}
        (event_shift,) = tangents([execution_time], self.seeds | {TIME: SHIFT})
        first = _select_first(deferred, shifts, event_shift)
        stores = {NEXT_SHIFT: first} | _defer_modes(deferred, shifts, first)
        return stores, self._change_shift(NEXT_SHIFT)

    def build_departure(self, step_shift: Expr) -> Stores:
        """Adopt the shift for the steps that follow."""
        if self.step_shift is ZERO:
            return self._change_shift(ZERO)
        shift = select(SETTLING > 0, 0, step_shift)
        return self._change_shift(shift) | {STEP_SHIFT: shift}

    def _change_shift(self, shift: Expr) -> Stores:
        change = shift - SHIFT
        return {SHIFT: shift} | {
            self.seeds[row]: self.seeds[row] + select(size(change) > 0, slope * change, 0)
            for row, slope in self.slopes.items()
        }


def _get_shift_row(mode: Expr) -> Expr:
    return companion("shift", mode)


def _get_gap(formula: Expr) -> Expr:
    """The quantity whose passage through a fixed value changes a mode."""
    return formula.args[0] if formula.op in STEPPED else formula.args[0] - formula.args[1]


def _compute_shifts(
    formulas: Mapping[Expr, Expr], seeds: Stores, velocities: Stores
) -> dict[Expr, Expr]:
    """The derivative of the time at which each mode changes, by the implicit function theorem."""
    gaps = [_get_gap(formula) for formula in formulas.values()]
    parts = zip(formulas, tangents(gaps, seeds), tangents(gaps, velocities), strict=True)
    return {
        mode: seeds.get(TIME, ZERO) - select(equal(derivative, 0), 0, derivative / speed)
        for mode, derivative, speed in parts
    }


def _select_first(conditions: Mapping[Expr, Expr], shifts: Stores, otherwise: Expr) -> Expr:
    for mode in reversed(list(conditions)):
        otherwise = select(conditions[mode], shifts[mode], otherwise)
    return otherwise


def _defer_modes(changing: Mapping[Expr, Expr], shifts: Stores, current_shift: Expr) -> Stores:
    return {
        get_deferral_flag(mode): as_number(changes & _shifts_differ(shifts[mode], current_shift))
        for mode, changes in changing.items()
    }


def _shifts_differ(first: Expr, second: Expr) -> Expr:
    return size(first - second) > SHIFT_RTOL * (size(first) + size(second))
