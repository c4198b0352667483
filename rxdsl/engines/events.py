"""Fires events as SBML does: one at a time, by priority, looking at every trigger in between."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from rxdsl.engines.equalities import EqualityCrossings
from rxdsl.engines.output_checks import detect_unresolved, raise_doubt
from rxdsl.engines.random import uniform_of_seed
from rxdsl.engines.rows import DOUBT, Fault, Stores, companion, faults, only_if
from rxdsl.engines.switches import Switches
from rxdsl.model.course import SETTLING
from rxdsl.model.expr import (
    FALSE,
    INFINITY,
    ONE,
    TIME,
    ZERO,
    Expr,
    equal,
    select,
    symbol,
    symbols,
)
from rxdsl.model.functions import floor
from rxdsl.model.network import Event

CASCADE = symbol("events in a row")
LONGEST_CASCADE = 10_000


LOT = symbol("event lot")
MODULUS = 2**31 - 1


def _next_lot(lot: Expr) -> Expr:
    """Lehmer's generator, which is exact in doubles."""
    return floor(lot * 48271 - MODULUS * floor(lot * 48271 / MODULUS))


@dataclass(frozen=True, slots=True)
class EventProgram:
    """The assignments that process events. `scheduling` and `execution` alternate in rounds."""

    initial: Stores  # at the start of a run
    arrival: Stores  # at each switch, before the modes are refreshed
    scheduling: Stores  # queues the events whose triggers rose, and cancels non-persistent ones
    execution: Stores  # executes the due event of the highest priority
    execution_time: Expr  # the queued time of that event; its derivative is the event's own
    triggers: list[Expr]  # in terms of modes
    needs_another_round: Expr  # in the values that `execution` reads


class QueueSlot(NamedTuple):
    event: Event
    due_time: Expr  # a row; infinity while the slot is empty
    assignments: Stores


def build_event_program(
    events: Sequence[Event],
    switches: Switches,
    equalities: EqualityCrossings,
    convert_value: Callable[[Expr, Expr], Expr],
    queue_capacity: int,
    seeded: bool,
) -> EventProgram:
    """Build the assignments that trigger, queue and execute `events`.

    Parameters
    ----------
    convert_value
        Converts a value that is assigned to a row into that row's representation.
    queue_capacity
        The number of pending executions that a delayed event can have.
    seeded
        Break ties of priority by the lane's random stream. Otherwise they are broken in the same
        pseudo-random order in every run.
    """
    initial: Stores = {}
    scheduling: Stores = {}
    checks: list[tuple[Expr, int]] = []
    slots: list[QueueSlot] = []
    triggers: list[Expr] = []
    for index, event in enumerate(events):
        was_true = symbol(f"event {index} was true")
        is_true = _evaluate_trigger(event.trigger, was_true > 0, switches, equalities)
        triggers.append(is_true)
        initial[was_true] = ONE if event.initial_value else ZERO
        scheduling[was_true] = select(is_true, 1, 0)
        unqueued = rising = is_true & ~(was_true > 0)
        for slot_index in range(queue_capacity // 4 if event.delay is ZERO else queue_capacity):
            due_time = symbol(f"event {index} due {slot_index}")
            initial[due_time] = INFINITY
            if event.delay is not ZERO:
                switches.lock([due_time <= TIME])  # so that the lane stops there
            remaining = due_time if event.persistent else select(is_true, due_time, INFINITY)
            queued = unqueued & ~(remaining < INFINITY)
            unqueued &= remaining < INFINITY
            scheduling[due_time] = select(queued, TIME + event.delay, remaining)
            assignments = dict(event.assignments)
            if event.values_from_trigger_time:
                for target, value in event.assignments.items():
                    assignments[target] = saved = companion(due_time.value, target)
                    scheduling[saved] = select(queued, value, saved)
            slots.append(QueueSlot(event, due_time, assignments))
        checks.append((unqueued, Fault.BACKLOG.about(index)))
        checks.append((rising & ~(event.delay >= 0), Fault.BAD_DELAY.about(index)))

    selected_index, last_lot = _select_due_slot(slots)
    execution = dict.fromkeys(equalities.flags, ZERO)
    if last_lot is not LOT:
        initial[LOT] = floor(1 + uniform_of_seed() * (MODULUS - 1)) if seeded else ONE
        execution[LOT] = last_lot
    execution_time = TIME
    unresolved = FALSE
    for slot_index, (event, due_time, assignments) in enumerate(slots):
        selected = equal(selected_index, slot_index)
        execution[due_time] = select(selected, INFINITY, due_time)
        execution_time = select(selected, due_time, execution_time)
        converted = {
            row: convert_value(row, value * event.factors.get(row, ONE))
            for row, value in assignments.items()
        }
        for row, value in event.resized(converted).items():
            execution[row] = select(selected, value, execution.get(row, row))
        amounts = [value for row, value in converted.items() if row in switches.states]
        unresolved |= selected & detect_unresolved(amounts, switches.states)
    if unresolved is not FALSE and not seeded:  # only the ODE has an error floor
        execution[DOUBT] = raise_doubt(unresolved, Fault.UNRESOLVED_OUTPUT)
    executes = (selected_index >= 0) & (CASCADE < LONGEST_CASCADE)
    execution[CASCADE] = select(executes, CASCADE + 1, 0)
    execution |= faults([(CASCADE >= LONGEST_CASCADE, Fault.CASCADE)])
    return EventProgram(
        initial,
        equalities.flags,
        scheduling | faults(checks),
        only_if(~switches.has_deferred_modes, execution),
        execution_time,
        triggers,
        reduce(Expr.__or__, (flag > 0 for flag in equalities.flags), executes),
    )


def _evaluate_trigger(
    trigger: Expr, was_true: Expr, switches: Switches, equalities: EqualityCrossings
) -> Expr:
    """The trigger in terms of modes. One that reads the time keeps its value during `settle`."""
    suspended = SETTLING > 0 if TIME in symbols(trigger) else FALSE
    trigger = equalities.rewrite_trigger(trigger)
    (is_true,) = switches.lock([trigger])
    if switches.has_deferred_modes is not FALSE:
        # While coincident modes change in turn, a trigger changes only towards its final value.
        is_true = (trigger & was_true & switches.has_deferred_modes) | (
            is_true & (trigger | ~switches.has_deferred_modes)
        )
    return (suspended & was_true) | (~suspended & is_true)


def _select_due_slot(slots: Sequence[QueueSlot]) -> tuple[Expr, Expr]:
    """The index of the due slot with the highest priority, or -1, and the last lot drawn."""
    prioritised_events = {id(slot.event) for slot in slots if slot.event.priority is not ZERO}
    best_priority = -INFINITY
    best_index = -ONE
    best_lot = ZERO
    lot = LOT
    for index, (event, due_time, _) in enumerate(slots):
        is_due = due_time <= TIME
        precedes = (best_index < 0) | (event.priority > best_priority)
        if len(prioritised_events) > 1 and event.priority is not ZERO:
            lot = _next_lot(lot)
            precedes |= equal(event.priority, best_priority) & (lot > best_lot)
            best_lot = select(is_due & precedes, lot, best_lot)
        best_priority = select(is_due & precedes, event.priority, best_priority)
        best_index = select(is_due & precedes, index, best_index)
    return best_index, lot
