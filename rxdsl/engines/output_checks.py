"""Marks a run for repetition where a value that is read is undefined or below the error floor."""

from collections.abc import Container, Iterable, Sequence
from functools import reduce

from rxdsl.engines.flow import COMMON, COMMON_SHARE, OWN_SHARE, largest, size
from rxdsl.engines.rows import DOUBT, LAST_SWITCH, NOW, Fault, Stores
from rxdsl.engines.switches import Switches
from rxdsl.model.expr import FALSE, ZERO, Expr, equal, larger, select, symbols, total
from rxdsl.symbolic.derivatives import gradients, tangents
from rxdsl.symbolic.relative_scale import INEQUALITIES

# A value is resolved while the error floor adds at most this many times `rtol` to its error.
MAX_FLOOR_RATIO = 10


def detect_unresolved(
    values: Sequence[Expr], amounts: Container[Expr], scales: Sequence[Expr] = ()
) -> Expr:
    """Whether the error floors of `amounts` make any of `values` uncertain beside its scale.

    By default a value is its own scale.
    """
    unresolved = FALSE
    for scale, gradient in zip(scales or values, gradients(values, amounts), strict=True):
        if gradient:
            floor = total(size(by * _get_error_floor(row)) for row, by in gradient.items())
            unresolved |= floor > MAX_FLOOR_RATIO * size(scale)
    return unresolved


def add_copy_checks(
    actions: Sequence[Stores], relative: Sequence[Expr], amounts: Container[Expr]
) -> None:
    """Check, in the `actions` of the phases, the amounts that are copied into a species or into
    a value that `relative` reads later.
    """
    copies = {leaf for leaf in symbols(*relative) if leaf not in amounts}
    for stores in reversed(actions[1:]):
        copied = [value for row, value in stores.items() if row in copies or row in amounts]
        copies.update(leaf for leaf in symbols(*copied) if leaf not in amounts)
        if (unresolved := detect_unresolved(copied, amounts)) is not FALSE:
            stores[DOUBT] = raise_doubt(unresolved, Fault.UNRESOLVED_OUTPUT)


def check_thresholds(switches: Switches, slopes: Stores, triggers: Iterable[Expr]) -> Stores:
    """Doubt a run that has crossed a threshold below the error floor, as in `A < 1e-15`.

    In `triggers` that includes a threshold of zero, unless it is crossed at a resolved speed.
    """
    trigger_modes = set(symbols(*triggers))
    unresolved = FALSE
    for mode, formula in switches.modes.items():
        if formula.op not in INEQUALITIES:
            continue
        left, right = formula.args
        is_threshold = size(left * right) > 0
        is_small = detect_unresolved([size(left) + size(right)], switches.states)
        if mode in trigger_modes:
            (speed,) = tangents([left - right], slopes)
            travel = size(speed) * size(NOW - LAST_SWITCH)
            is_small &= is_threshold | detect_unresolved([left - right], switches.states, [travel])
        elif ZERO in formula.args:
            continue
        else:
            is_small &= is_threshold
        unresolved |= switches.is_stale(mode) & is_small
    return {} if unresolved is FALSE else {DOUBT: raise_doubt(unresolved, Fault.UNRESOLVED_OUTPUT)}


def detect_undefined(values: Iterable[Expr]) -> Expr:
    return reduce(Expr.__or__, (~equal(value, value) for value in values), FALSE)


def raise_doubt(condition: Expr, fault: Fault, doubt: Expr = DOUBT) -> Expr:
    """The new value of DOUBT. Of several doubts, the highest is kept."""
    return select(condition, larger(doubt, fault.value), doubt)


def _get_error_floor(row: Expr) -> Expr:
    """Zero for a species that has been absent so far, since that is exact."""
    return select(largest(row) > 0, OWN_SHARE * largest(row) + COMMON_SHARE * COMMON, 0)
