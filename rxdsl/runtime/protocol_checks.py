"""Refuses protocol lines and events that would have no effect, or whose meaning is ambiguous."""

from collections.abc import Collection

import numpy as np

from rxdsl.diagnostics import Problems, mistake
from rxdsl.model.course import DOSE_RTOL, PHASE, Course, Schedule
from rxdsl.model.experiment import Dose, Observe, RunUntil, Set, Settle
from rxdsl.model.expr import TIME, Expr, substitute, symbol, symbols
from rxdsl.model.frame import Array
from rxdsl.model.network import Model
from rxdsl.model.numeric import evaluate
from rxdsl.runtime.preflight import stops


def check_protocol(
    course: Course,
    overridden: Collection[Expr],
    with_priors: Collection[Expr],
    *,
    is_recorded: bool,
) -> None:
    """Check an experiment at the declared values.

    A time or condition that reads an `overridden` symbol is not judged, nor is a time that reads
    one `with_priors`, since analyses move those. If the experiment `is_recorded`, as by `simulate`,
    its whole path is visible, and not just its observations.
    """
    problems = Problems()
    is_visible_throughout = is_recorded or not course.readings
    phase_count = len(course.phases) if is_visible_throughout else course.observed_phase_count
    for schedule in course.schedules:
        with problems:
            _check_schedule(course, schedule, {*overridden, *with_priors}, phase_count)
    with problems:
        _check_late_assignments(course)
    with problems:
        check_initial_triggers(course, overridden)
    problems.raise_if_any()


def check_initial_triggers(course: Course, overridden: Collection[Expr]) -> None:
    """Refuse an event that holds at the start where that is ambiguous, unless it says what to do.

    Of events on the state, a refill should fire there and a counter of crossings should not. An
    event on the time could be meant before or after an initial `settle`.
    """
    events = [event for event in course.events if event.has_default_initial_value]
    if not events:
        return
    start_state = {**course.initial, **course.phases[0].changes, TIME: course.start}
    values = {**course.model.values, **course.experiment.frame.values, PHASE: 0.0}
    problems = Problems()
    for event in events:
        (trigger,) = substitute([event.trigger], start_state)
        read = symbols(trigger)
        reads_state = not course.initial.keys().isdisjoint(symbols(event.trigger))
        is_known = all(leaf in values and leaf not in overridden for leaf in read)
        if not (is_known and np.any(evaluate([trigger], values)[0])):
            continue
        if course.phases[0].settles and not event.initial_value and TIME in symbols(event.trigger):
            hint = (
                "write `set …` above `settle` to make the change first, or add "
                "`initial_value = false` to fire after `settle`"
            )
        elif reads_state:
            hint = (
                "add `initial_value = false` to fire at the start, or `initial_value = true` "
                "to wait until the condition turns true again"
            )
        else:
            continue
        message = f"the condition of `{event.name}` already holds at the start"
        problems.add("event", message, event.span, hint)
    problems.raise_if_any()


def _check_schedule(
    course: Course, schedule: Schedule, varied: Collection[Expr], visible_phase_count: int
) -> None:
    later_phases = course.phases[schedule.first_phase :]
    if all(phase.settles or phase.is_implicit for phase in later_phases):
        settles = any(phase.settles for phase in later_phases)
        raise mistake(
            "order",
            "no run follows this schedule, so none of its changes would be made",
            schedule.span,
            "move it above the `run until` that covers its times, or write `set …` for a change "
            + ("before `settle`" if settles else "at this point"),
        )
    frame = course.experiment.frame
    values = {**course.model.values, **frame.values}
    stop_formulas = [course.start, *(phase.end for phase in course.phases)]
    read = symbols(*schedule.times, *stop_formulas)
    if any(leaf not in values or leaf in varied for leaf in read):
        return
    # By (scheduled time, row).
    times = np.array([np.broadcast_to(x, frame.size) for x in evaluate(schedule.times, values)])
    due_times = times + DOSE_RTOL * np.abs(times)
    stop_times = stops(course)
    begin, *ends = stop_times[schedule.first_phase :]
    past = np.flatnonzero((due_times < begin).all(axis=1))
    if past.size:
        raise mistake(
            "time",
            f"t = {times[past[0], 0]:.6g} is already past at this line, where t = {begin[0]:.6g}",
            schedule.span,
            "times are absolute: move the line above the earlier run, or write `t + …` for a time "
            "from now",
        )
    for phase, phase_begin in zip(later_phases, [begin, *ends], strict=False):
        if not phase.recorded:
            _check_settling(schedule, times, phase_begin, ends[-1], runs_clock=not phase.settles)
    # A parameter may put the changes beyond the end in order to switch them off.
    is_adjustable = any(leaf not in frame.values for leaf in read)
    last_visible = stop_times[visible_phase_count]
    if (due_times >= last_visible).all() and not (is_adjustable and (times > last_visible).all()):
        raise mistake(
            "time",
            f"no observation can see this change: it is due at t = {times.min():.6g}, and the "
            f"last observation comes first, at t = {last_visible.max():.6g}",
            schedule.span,
            "observe after a longer run, or write `set …` above `observe` to see it at once",
        )


def _check_settling(
    schedule: Schedule, times: Array, settle_time: Array, end_time: Array, *, runs_clock: bool
) -> None:
    """Refuse a change that could be meant either before or after a steady state is reached."""
    pending = times >= settle_time
    ambiguous = pending if runs_clock else pending & ((times == settle_time) | (times >= end_time))
    indices = np.flatnonzero(ambiguous.all(axis=1))
    if indices.size:
        keyword = "`equilibrate`" if runs_clock else "`settle`"
        raise mistake(
            "order",
            f"the change at t = {times[indices[0], 0]:.6g} is still pending at {keyword}",
            schedule.span,
            f"write `set …` to make it before {keyword}, or move the schedule below {keyword} "
            "to make it afterwards",
        )


def _check_late_assignments(course: Course) -> None:
    """Refuse a change, after the start, of a parameter that only initial values read."""
    model = course.model
    steps = course.experiment.steps
    has_started = False
    for step in steps:
        has_started |= isinstance(step, RunUntil | Settle)
        if not (isinstance(step, Dose) or (isinstance(step, Set) and has_started)):
            continue
        for name in [name for name in step.values if name not in model.species]:
            dependents = _find_dependents(model, name)
            species = [
                other
                for other, quantity in model.species.items()
                if not dependents.isdisjoint(symbols(quantity.value))
            ]
            if species and dependents.isdisjoint(_collect_symbols_read_later(course)):
                raise mistake(
                    "order",
                    f"`{name}` only gives `{species[0]}` its initial value, so changing it after "
                    "the start has no effect",
                    step.span,
                    f"write `set {name} = …` before the first run, or set `{species[0]}` itself",
                )


def _find_dependents(model: Model, name: str) -> set[Expr]:
    """The symbol of `name`, and those of the quantities that follow it during a run."""
    dependents = {symbol(name)}
    for other in model.order:
        if other not in model.species and not dependents.isdisjoint(
            symbols(model.quantities[other].value)
        ):
            dependents.add(symbol(other))
    return dependents


def _collect_symbols_read_later(course: Course) -> set[Expr]:
    """The names that rates, events, compartments and the protocol read."""
    model = course.model
    formulas = [reaction.flux for reaction in model.reactions]
    formulas += [amount for change in model.changes for amount in change.values()]
    formulas += [derivative.value for derivative in model.derivatives.values()]
    formulas += [symbol(assignment.compartment) for assignment in model.places.values()]
    for event in model.events:
        formulas += [event.trigger, event.delay, event.priority, *event.assignments.values()]
    for step in course.experiment.steps:
        match step:
            case Observe():
                formulas.append(step.value)
            case RunUntil():
                formulas.append(step.end)
            case Set() | Dose():
                formulas += step.values.values()
                formulas += step.times if isinstance(step, Dose) else ()
    return set(symbols(*formulas))
