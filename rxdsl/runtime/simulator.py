"""Builds and compiles the kernels that run one course on one engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np

from rxdsl.codegen.native import Native, compile_kernel
from rxdsl.codegen.program import Block, Hoister, Kernel, Layout
from rxdsl.engines.driver import ADVANCE, Program
from rxdsl.engines.leaping import leap_method
from rxdsl.engines.output_checks import detect_undefined, detect_unresolved, raise_doubt
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.retakes import retaken
from rxdsl.engines.rows import (
    CHOSEN,
    DOUBT,
    END,
    EVENT,
    HEADER,
    LAST_TIME,
    NEXT,
    NOW,
    STATUS,
    Fault,
    Stores,
    only_if,
    where_chosen,
)
from rxdsl.engines.singular_rates import average_singular_powers
from rxdsl.engines.sparse import Sparse, suits_sparse
from rxdsl.engines.ssa import Channel, direct_method
from rxdsl.model.course import PHASE, Course
from rxdsl.model.experiment import LEAPING
from rxdsl.model.expr import (
    FALSE,
    INFINITY,
    ZERO,
    Expr,
    in_bulk,
    larger,
    select,
    smaller,
    substitute,
    symbol,
)
from rxdsl.model.network import RateLaw
from rxdsl.runtime.counting import propensity_parts
from rxdsl.runtime.deterministic import Engine, build_slopes, deterministic
from rxdsl.runtime.request import direction
from rxdsl.runtime.sensitivities import add_switch_derivatives, build_seeds, differentiate_outputs
from rxdsl.runtime.system import Job, System, assemble
from rxdsl.symbolic.derivatives import with_tangents
from rxdsl.symbolic.quotients import detect_vanishing_divisors
from rxdsl.symbolic.rates import rounding_noise
from rxdsl.symbolic.singularities import (
    find_singular_nodes,
    guard_indicator_products,
    remove_singularities,
)

LANES = 32  # per thread: several vectors' worth, so that one hides the latency of another
MOST_ODE_STEPS = 1e8
FIRST_AUDIT = {"ode": 2**16, "ssa": 2**24, "tau_leap": 2**20, "langevin": 2**20}
ROWS_PER_LOOK = 2**24  # about as much work as fits in a tenth of a second
# Terms in a block that runs often enough to be worth compiling in full.
LONGEST_STEP, LONGEST_READOUT = 5000, 2000


@dataclass(frozen=True, slots=True)
class Simulator:
    layout: Layout
    program: Program
    hasty: bool
    owned: list[object]  # the code and tables that the program points to


@lru_cache(maxsize=64)
@in_bulk()
def build(
    job: Job,
    given: tuple[Expr, ...],
    lanes: int,
    compiler: Callable[[Kernel, Layout, int], Native] = compile_kernel,
) -> Simulator:
    """`given` are the symbols that have a value for each sample."""
    course, system = job.course, assemble(job)
    slopes, clocks = build_slopes(job, system) if job.engine == "ode" else ({}, None)
    channels = _channels(course, job.marks) if job.engine != "ode" else []
    if job.regularized:
        rates = remove_singularities(channel.rate for channel in channels)
        channels = [replace(one, rate=rate) for one, rate in zip(channels, rates, strict=True)]
    sparse = None
    if (
        job.engine == "ssa"
        and compiler is compile_kernel  # the rejection SSA calls machine code
        and not system.smooth
        and suits_sparse(course.species, channels, system.switches)
    ):
        sparse, lanes = Sparse(course.species, channels, system.switches), 1
    seeds = build_seeds(job, system, slopes, clocks) if clocks and job.differentiate else {}
    moving = {*slopes, *course.species, *(row for p in system.peaks for row in (p.height, p.when))}
    steady = (
        {*given, *course.kept, *system.event_rows, *system.switches.modes}
        - moving
        - {STATUS, DOUBT}
    )
    hoist = Hoister({*steady, *map(direction, steady), PHASE})
    if clocks:
        engine = deterministic(job, system, slopes, clocks, hoist, seeds)
        if seeds:
            engine = add_switch_derivatives(job, system, slopes, clocks, engine)
    elif sparse:
        engine = Engine(sparse.method(system.integrals, hoist, Peaks(system.peaks)), {})
    elif job.engine in LEAPING:
        peaks, whole = Peaks(system.peaks), job.engine == "tau_leap"
        method = leap_method(
            course.species,
            channels,
            system.integrals,
            hoist,
            peaks,
            system.switches,
            system.smooth,
            system.functionals,
            whole,
        )
        engine = Engine(
            method, {}, shown={} if whole else {row: larger(row, 0) for row in course.species}
        )
    else:
        method = direct_method(
            course.species, channels, system.integrals, hoist, Peaks(system.peaks), system.smooth
        )
        engine = Engine(method, {})

    advance, locate = (None, None) if sparse else _advance(system, engine, hoist)
    rows, readout = _build_readout(job, system, engine, slopes, seeds, hoist)
    noting = with_tangents(Peaks(system.peaks).noted(), engine.seeds)
    restart = _chosen(noting, *engine.restarting, (engine.leaving or {}) | engine.method.restart)
    actions = [
        Kernel(
            _chosen(
                with_tangents(stores, engine.seeds),
                (engine.opening or {}) | system.after_actions.get(index, {}),
            )
        )
        for index, stores in enumerate(system.actions)
    ]

    layout = Layout((*HEADER, *given))
    owned: list[object] = []

    def compiled(kernel: Kernel | None) -> int:
        if kernel is None:
            return 0
        owned.append(native := compiler(kernel, layout, lanes))
        return native.address

    # The stepping kernel comes first, so that outputs do not move its rows.
    stepping, tables = sparse.link(layout, compiled) if sparse else (compiled(advance), [])
    first_output = layout.reserve(rows)
    kernels = [
        Kernel((hoist.block(), *restart)),
        *(None, readout, _land(system, engine, noting), locate, _fire(system, engine)),
        *engine.equilibrium,
        *actions,
    ]
    addresses = np.array([compiled(kernel) for kernel in kernels])
    addresses[ADVANCE] = stepping
    program = Program(
        kernels=addresses,
        settles=np.array([phase.settles for phase in course.phases]),
        recorded=np.array([phase.recorded for phase in course.phases]),
        rows=layout.size,
        width=lanes,
        most_lanes=1 if sparse else LANES,
        table=tables[0].ctypes.data if sparse else 0,
        first_output=first_output,
        passes_per_look=2**18 if sparse else max(1, min(4096, ROWS_PER_LOOK // layout.size)),
        first_audit=FIRST_AUDIT[job.engine],
        most_steps=MOST_ODE_STEPS
        if job.engine == "ode"
        else float(course.model.settings.max_events),
    )
    return Simulator(layout, program, engine.hasty, [*owned, *tables])


def _chosen(*steps: Stores) -> tuple[Block, ...]:
    return tuple(where_chosen(stores) for stores in steps if stores) or (Block({}),)


def _advance(system: System, engine: Engine, hoist: Hoister) -> tuple[Kernel, Kernel | None]:
    method = engine.method
    if method.due and not system.switches.modes:
        return Kernel(method.blocks, method.due, method.when_due, LONGEST_STEP), None
    noted: Stores = {}
    alert, locate = FALSE, None
    if system.switches.modes:
        noted, alert, locate = system.switches.watch(method, hoist, engine.stop)
    noted = retaken(engine.wrong_step, noted) if engine.wrong_step is not FALSE else noted
    due = (NOW >= NEXT) | (STATUS > 0) | alert | engine.wrong_step
    return Kernel((*method.blocks, Block(noted)), due, tuple(noted), LONGEST_STEP), locate


def _build_readout(
    job: Job, system: System, engine: Engine, slopes: Stores, seeds: Stores, hoist: Hoister
) -> tuple[list[Expr], Kernel]:
    """The output rows, and the kernel that fills them for the time NEXT."""
    outputs = substitute(system.outputs, Peaks(system.peaks).noted())
    integrands = [system.integrals.get(output, ZERO) for output in outputs]
    if job.regularized:
        outputs = remove_singularities(outputs, system.switches.modes)
    singular = find_singular_nodes([*outputs, *integrands]) if not job.regularized else set()
    may_have_limit = [
        not singular.isdisjoint(pair) for pair in zip(outputs, integrands, strict=True)
    ]
    state = engine.method.state_at(NEXT)
    is_near_singularity = FALSE if job.regularized else detect_vanishing_divisors(outputs)
    if seeds:
        derivatives, velocities = differentiate_outputs(job, outputs, slopes, seeds, engine.method)
        outputs += derivatives
        may_have_limit *= 2
        state |= velocities
    outputs = substitute(hoist(substitute(outputs, engine.shown)), state)
    rows = [symbol(f"output {index}") for index in range(len(outputs))]
    stores = dict(zip(rows, outputs, strict=True))

    (unresolved,) = substitute([detect_unresolved(system.relative, job.course.initial)], state)
    doubt = raise_doubt(unresolved, Fault.UNRESOLVED_OUTPUT)
    (undefined,) = substitute([is_near_singularity], state)
    undefined |= detect_undefined(compress(outputs, may_have_limit))
    doubt = raise_doubt(undefined, Fault.UNDEFINED_OUTPUT, doubt)
    if doubt is not DOUBT:  # the kernel also runs in lanes that have not reached an output time
        stores |= only_if((NEXT <= NOW) & (NEXT < EVENT) & (NEXT >= LAST_TIME), {DOUBT: doubt})
    return rows, Kernel((Block(stores),), longest=LONGEST_READOUT)


def _land(system: System, engine: Engine, noting: Stores) -> Kernel:
    """Go back to the switch, or to the end of the phase."""
    time, switched = smaller(EVENT, END), EVENT < INFINITY
    back = engine.method.state_at(time) | {NOW: time, LAST_TIME: time}
    chatter = system.switches.chatter() if system.switches.modes else {}
    onward = {EVENT: INFINITY, PHASE: select(switched, PHASE, PHASE + 1)}
    crossings = system.events.arrival if system.events else {}
    return Kernel(_chosen(back, *engine.arriving, noting | chatter | crossings | onward))


def _fire(system: System, engine: Engine) -> Kernel | None:
    """Refresh the modes and process events, in rounds until nothing is left to do."""
    switches = system.switches
    events = system.events
    if not switches.modes and not events:
        return None
    steps = [switches.refreshed(), *engine.between_events]
    repeats = switches.has_deferred_modes
    if events:
        steps.insert(1, with_tangents(events.scheduling, engine.seeds))
        steps.append(with_tangents(events.execution, engine.seeds))
        repeats |= events.needs_another_round
    return Kernel(_chosen(*steps), until=None if repeats is FALSE else ~(repeats & (CHOSEN > 0)))


def _channels(course: Course, marks: tuple[tuple[Expr, ...], ...]) -> list[Channel]:
    model, channels = course.model, []
    parts = propensity_parts(course)
    rates = guard_indicator_products(rate for rate, _ in parts)
    rates = average_singular_powers(rates, set(course.species))
    for reaction, changed, rate, (_, constant) in zip(
        model.reactions, model.changes, rates, parts, strict=True
    ):
        change = {symbol(name): amount.value for name, amount in changed.items()}
        if isinstance(reaction.law, RateLaw):
            reactants = reaction.reactants.items()
            needs = tuple((symbol(name), n.value) for name, n in reactants if name in model.species)
            channels.append(Channel(rate, change, needs=needs, noise=rounding_noise(rate)))
        else:
            channels.append(Channel(rate, change, constant))
    added = [
        [(symbol(f"integral {i}"), by[j]) for i, by in enumerate(marks) if by[j] is not ZERO]
        for j in range(len(channels))
    ]
    return [replace(one, marks=tuple(own)) for one, own in zip(channels, added, strict=True)]
