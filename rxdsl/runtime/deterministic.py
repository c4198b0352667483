"""A system as ODEs: its flow, the checks on its steps, and its steady states."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from rxdsl.codegen.program import Block, Gated, Hoister, Kernel
from rxdsl.diagnostics import use_default_span
from rxdsl.engines.clocks import Clocks
from rxdsl.engines.conservation import Totals
from rxdsl.engines.equilibrium import equilibrate
from rxdsl.engines.flow import COMMON, LOWEST, Flow, largest, size
from rxdsl.engines.implicit import PROPOSED
from rxdsl.engines.methods import ode_method
from rxdsl.engines.output_checks import add_copy_checks, check_thresholds, raise_doubt
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.retakes import (
    DIPPED,
    RETAKE,
    at_switch,
    cleaned,
    dips,
    doubts,
    over_a_bump,
    over_a_pole,
    seed,
    through_zero,
)
from rxdsl.engines.rows import (
    DOUBT,
    EACH,
    EVENT,
    Fault,
    Method,
    Stores,
    before,
    for_each,
    only_if,
)
from rxdsl.engines.settling import save_sinks, settle
from rxdsl.engines.switches import softened
from rxdsl.model.course import LONG_TIME, SETTLING, Course
from rxdsl.model.expr import (
    FALSE,
    INFINITY,
    ONE,
    ZERO,
    Expr,
    Operand,
    as_number,
    larger,
    lift,
    post_order,
    select,
    smaller,
    symbol,
)
from rxdsl.runtime.request import direction
from rxdsl.runtime.system import Job, System, formulas, list_assigned_values
from rxdsl.symbolic.binding import binding_network
from rxdsl.symbolic.derivatives import with_tangents
from rxdsl.symbolic.quotients import detect_vanishing_divisors
from rxdsl.symbolic.rates import rates_of_change
from rxdsl.symbolic.singularities import (
    NEAR_OFFSET,
    guard_indicator_products,
    has_singular_operation,
    remove_slope_singularities,
)
from rxdsl.symbolic.sinks import find_sinks
from rxdsl.symbolic.structure import conservation_laws, unconserved

WRONG = symbol("step to be taken back")
NEGATIVE = symbol("an amount is negative")
MIN_COMMON_SCALE = 1e-40
NUDGE = 1e-4
WORTH_HASTE = 10  # species


@dataclass(frozen=True, slots=True)
class Engine:
    """A method, and what else its engine needs done where the path is not smooth."""

    method: Method
    seeds: Stores  # the derivative of each row and value, at such a moment
    arriving: tuple[Stores, ...] = ()
    between_events: tuple[Stores, ...] = ()  # after events are queued, before one executes
    restarting: tuple[Stores, ...] = ()  # after the events, before `leaving`
    leaving: Stores | None = None
    stop: Callable[[Expr], Stores] = lambda time: {EVENT: time}  # at a switch
    wrong_step: Expr = FALSE  # whether to take the latest step back
    shown: Stores = field(default_factory=dict)  # how outputs see the state
    hasty: bool = False
    opening: Stores | None = None  # of every phase, after its changes
    equilibrium: tuple[Kernel | None, Kernel | None] = (None, None)


def build_slopes(job: Job, system: System) -> tuple[Stores, Clocks]:
    """The slope of each species, integral and clock, in terms of modes."""
    course = job.course
    switches = system.switches
    rates = guard_indicator_products(formulas(job)(course.expand(rates_of_change(course.model))))
    if job.sliding:
        rates = softened(rates, course.initial)
    run_length = course.phases[-1].end - course.start if job.differentiate else ZERO
    integrands = switches.unlock_modes(system.integrals.values())
    clocks = Clocks(
        [*rates, *integrands], dict(zip(course.species, rates, strict=True)), switches, run_length
    )
    locked = switches.lock(clocks.rewrite_slopes(rates))
    locked += switches.reuse(clocks.rewrite_slopes(integrands))
    slopes = dict(zip([*course.species, *system.integrals], locked, strict=True))
    slopes |= clocks.build_slopes()
    if job.regularized:
        slopes = remove_slope_singularities(slopes, switches.find_fixed_symbols())
    return slopes, clocks


def deterministic(
    job: Job, system: System, slopes: Stores, clocks: Clocks, hoist: Hoister, seeds: Stores
) -> Engine:
    course, species = job.course, job.course.species
    signed = {symbol(name) for name in course.model.derivatives}
    amounts = {row: slopes[row] for row in species if row not in signed}
    laws = conservation_laws(course.model)
    totals = Totals([_in_units(course, law, 1) for law in laws if len(law) > 1])
    plain = slopes
    if job.conserving:
        slopes = totals.pulled(slopes)
        seeds = seeds and seeds | {row: direction(row) for row in totals.rows}

    everything = with_tangents(slopes, seeds)
    settles = any(phase.settles for phase in course.phases)
    binding = binding_network(course) if settles else None
    plain_run = not (job.patient or job.careful or seeds or binding or system.switches.modes)
    sinks = find_sinks(course) if settles else []
    hasty = settles and plain_run and not sinks and len(species) >= WORTH_HASTE
    derived = {seeds[row]: row for row in slopes if seeds}
    clock_speeds = clocks.build_slopes()
    may_regularize = not job.regularized and has_singular_operation(
        [*slopes.values(), *list_assigned_values(course)]
    )
    flow = Flow(
        everything,
        species,
        [*system.integrals, *clock_speeds],
        derived,
        hasty,
        clocks=clock_speeds,
        sinks=set(sinks),
        stall_fault=Fault.SINGULAR if may_regularize else Fault.STALLED,
    )
    delicate = settles or job.sliding or job.conserving
    settle_spans = (phase.span for phase in course.phases if phase.settles)
    with use_default_span(next(settle_spans, course.experiment.span)):
        method = ode_method(flow, hoist, Peaks(system.peaks, seeds), delicate, job.careful)

    totals = totals if method.keeps_totals else Totals([])
    error = select(SETTLING > 0, 0, method.error) if hasty else method.error
    # Scales that a step reached beyond a switch are forgotten, and a new amount has a new scale.
    scales = [COMMON, *map(largest, species)] if system.switches.modes else []
    back = only_if(EVENT < INFINITY, {row: before(row) for row in scales})
    # A ramp is entered with a short step, since a long one interpolates back out of it.
    next_step = ZERO if job.sliding else PROPOSED
    back |= {PROPOSED: select(RETAKE > 0, RETAKE, next_step), RETAKE: ZERO}
    for stores in system.actions:
        changed = [row for row in species if row in stores]
        stores |= {largest(row): ZERO for row in changed} | {
            seed(row): stores[row] for row in changed
        }
    add_copy_checks(system.actions, system.relative, course.initial)
    if sinks:
        _save_sinks(course, system, [*sinks, *(seeds[row] for row in sinks if seeds)])

    blocks = [
        *for_each(scales, {before(EACH): EACH}),
        *method.blocks,
        *_guards(job, plain, amounts, totals, error, hoist),
    ]
    restart = method.restart | with_tangents(totals.sums(), seeds)
    # No step from a singular point, or through subnormal numbers, is accurate relative to itself.
    restart[COMMON] = larger(restart[COMMON], NEAR_OFFSET if job.regularized else MIN_COMMON_SCALE)
    solver: list[Kernel | None] = [None, None]
    if settles:
        blocks += settle(flow, _nudges(course), signed, hoist, method.saddle)
        if binding:
            begin, solver[0], solver[1] = equilibrate(binding, seeds, hoist)
            restart |= begin
    return Engine(
        replace(method, blocks=tuple(blocks), restart=restart),
        seeds,
        arriving=(
            back if job.conserving else back | totals.leaks(),
            check_thresholds(
                system.switches, slopes, system.events.triggers if system.events else ()
            ),
        ),
        restarting=(clocks.build_restart(), clocks.build_checks() | _check_divisors(job, slopes)),
        stop=at_switch,
        wrong_step=WRONG > 0,
        shown={row: cleaned(row) for row in amounts},
        hasty=hasty,
        opening={PROPOSED: ZERO},
        equilibrium=(solver[0], solver[1]),
    )


def _guards(
    job: Job, slopes: Stores, amounts: Stores, totals: Totals, error: Expr, hoist: Hoister
) -> list[Block]:
    """What follows each step. A costly look is taken only when a cheap sign calls for it."""
    course = job.course
    own = {row: slopes[row] for row in course.species}
    jumped = over_a_bump(own.values(), course.initial) | over_a_pole(own.values(), course.initial)
    jumped, crossed = hoist([jumped, through_zero(amounts)])
    signs = {WRONG: as_number(jumped), DIPPED: ZERO, NEGATIVE: as_number(LOWEST < 0), LOWEST: ZERO}
    looks = [
        Gated(dips(list(amounts)), NEGATIVE),
        Gated((Block({WRONG: select(crossed, 1, WRONG)}),), DIPPED),
        doubts(own, _breeders(course), error, hoist),
    ]
    if job.conserving:
        signs |= totals.regulated(slopes)
    elif totals.laws:
        counting, audit = totals.audits()
        signs, looks = signs | counting, [*looks, audit]
    return [Block(signs), *looks]


def _check_divisors(job: Job, slopes: Stores) -> Stores:
    """Repeat a run that starts within rounding of a removable singularity, such as a = b."""
    is_near = FALSE if job.regularized else detect_vanishing_divisors(slopes.values())
    return {} if is_near is FALSE else {DOUBT: raise_doubt(is_near, Fault.UNDEFINED_OUTPUT)}


def _save_sinks(course: Course, system: System, rows: list[Expr]) -> None:
    """Remember `rows` as they are after the changes that precede `settle` or `equilibrate`."""
    for index, phase in enumerate(course.phases):
        if phase.settles:
            previous = course.phases[index - 1]
            equilibrates = index > 0 and not (previous.recorded or previous.settles)
            stores = save_sinks(rows, LONG_TIME if equilibrates else 0)
            system.after_actions[index - equilibrates] = stores


def _breeders(course: Course) -> list[Expr]:
    """Species that some process makes at a rate that depends on them."""
    model = course.model
    found = {symbol(name) for name in model.derivatives}
    for change, rate in zip(model.changes, course.fluxes, strict=True):
        made = {symbol(name) for name, by in change.items() if by.op != "number" or by.value > 0}
        parts = post_order([rate])
        if any(part.op in ("sub", "neg") for part in parts):  # it may run backwards
            made = set(map(symbol, change))
        found |= made.intersection(parts)
    return [row for row in course.species if row in found]


def _in_units(course: Course, weights: Mapping[str, Operand], power: int) -> Stores:
    """Weights times a `power` of each species' unit, relative to that of the first."""
    units = {symbol(name): course.units[symbol(name)] for name in weights}
    first = next(iter(units.values()), ONE)
    return {
        row: lift(weight) if unit is first else weight * (unit / first) ** power
        for (row, unit), weight in zip(units.items(), weights.values(), strict=True)
    }


def _nudges(course: Course) -> Stores:
    """Small changes that keep every conserved total, and leave absent species absent."""
    model, weights = course.model, random.Random(0)

    def weight() -> float:
        return NUDGE * weights.choice((-1, 1)) * weights.uniform(0.5, 1)

    free = unconserved(model)
    nudges = {symbol(name): weight() * symbol(name) for name in model.species if name in free}
    for amounts in model.changes:
        if change := _in_units(course, {n: by for n, by in amounts.items() if n not in free}, -1):
            extent = weight() * reduce(smaller, (size(row / by) for row, by in change.items()))
            nudges |= {row: nudges.get(row, ZERO) + by * extent for row, by in change.items()}
    return nudges
