"""Adds forward sensitivities to an ODE engine: across switches, and at the outputs."""

from dataclasses import replace
from functools import reduce

from rxdsl.engines.clocks import Clocks
from rxdsl.engines.flow import size
from rxdsl.engines.rows import (
    DOUBT,
    LAST_TIME,
    NEXT,
    NOW,
    STATUS,
    Method,
    Stores,
    companion,
)
from rxdsl.engines.switch_derivatives import SHIFT, STEP_SHIFT, SwitchDerivatives
from rxdsl.model.course import PHASE, Course
from rxdsl.model.expr import (
    ONE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    finite,
    number,
    post_order,
    select,
    substitute,
    symbol,
    symbols,
)
from rxdsl.runtime.deterministic import Engine
from rxdsl.runtime.request import direction
from rxdsl.runtime.system import Job, System
from rxdsl.symbolic.derivatives import tangents, with_tangents


def build_seeds(job: Job, system: System, slopes: Stores, clocks: Clocks) -> Stores:
    """The tangent row of each parameter, of each row that a run changes, and of the time if any."""
    assigned = [*(row for stores in system.actions for row in stores), *system.event_rows]
    peak_rows = [row for peak in system.peaks for row in (peak.height, peak.when)]
    parameters = map(symbol, job.course.model.free_parameters)
    rows = (*parameters, *slopes, *assigned, *peak_rows)
    seeds = {row: direction(row) for row in rows if row not in (STATUS, DOUBT)}
    if job.regularized or clocks.clocks:  # tangents may have to keep a singular point's shift
        seeds[TIME] = STEP_SHIFT
    return seeds


def add_switch_derivatives(
    job: Job, system: System, slopes: Stores, clocks: Clocks, engine: Engine
) -> Engine:
    """Add the assignments that carry the tangents across switches, events and phase ends."""
    course = job.course
    derivatives = SwitchDerivatives(system.switches, slopes, engine.seeds)
    start_shift, *end_shifts = tangents(
        [course.start, *(phase.end for phase in course.phases)], engine.seeds
    )
    phase_end_shift = ZERO
    for index in reversed(range(len(end_shifts))):
        phase_end_shift = select(index >= PHASE, end_shifts[index], phase_end_shift)
    system.actions[0][SHIFT] = start_shift

    limits = (part for part in post_order(slopes.values()) if part.op == "limit")
    is_singular = reduce(
        Expr.__or__, (~finite(part.args[0]) for part in limits), clocks.is_any_starting
    )
    seeds = engine.seeds | {TIME: SHIFT}
    execution_time = system.events.execution_time if system.events else TIME
    return replace(
        engine,
        seeds=seeds,
        arriving=(*engine.arriving, *derivatives.build_arrival(phase_end_shift)),
        between_events=derivatives.build_turn(execution_time),
        restarting=tuple(with_tangents(stores, seeds) for stores in engine.restarting),
        leaving=derivatives.build_departure(
            select(is_singular, SHIFT, clocks.select_step_shift(seeds, STEP_SHIFT))
        ),
        opening=(engine.opening or {})
        | derivatives.build_start(course.start, _find_first_phases(course, system, slopes)),
    )


def _find_first_phases(course: Course, system: System, slopes: Stores) -> dict[Expr, int]:
    """The first phase in which a slope reads each mode that no event reads."""
    modes = set(system.switches.modes)
    if system.events:
        modes -= set(symbols(*system.events.scheduling.values()))
    first_phases: dict[Expr, int] = {}
    for index in range(len(course.phases) if modes else 0):
        for leaf in symbols(*substitute(slopes.values(), {PHASE: number(index)})):
            if leaf in modes:
                first_phases.setdefault(leaf, index)
    return first_phases


def differentiate_outputs(
    job: Job, outputs: list[Expr], slopes: Stores, seeds: Stores, method: Method
) -> tuple[list[Expr], Stores]:
    """The derivatives of `outputs`, and what their velocity symbols are at the time NEXT.

    An output that is read at the end of the run moves with that end.
    """
    (end_shift,) = tangents([job.course.phases[-1].end], seeds) if job.at_the_end else (ZERO,)
    velocities = slopes
    interpolated: Stores = {}
    if TIME in seeds:
        # A slope would multiply the interpolation error by the stiffness.
        velocities = {row: companion("velocity", row) for row in slopes}
        state = method.state_at(NEXT)
        polynomials = substitute((state[row] for row in slopes), {NEXT < NOW: TRUE})
        exact = substitute(slopes.values(), state)
        for row, velocity, slope in zip(
            slopes, tangents(polynomials, {NEXT: ONE}), exact, strict=True
        ):
            interpolated[velocities[row]] = select(NOW > LAST_TIME, velocity, slope)
    change = end_shift - seeds.get(TIME, ZERO)
    at_output = {
        row: seeds[row] + select(size(change) > 0, velocity * change, 0)
        for row, velocity in velocities.items()
    }
    return tangents(outputs, seeds | at_output | {TIME: end_shift}), interpolated
