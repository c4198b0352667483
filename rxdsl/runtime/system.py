"""A course and its readouts as rows and formulas, before any engine is chosen."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

from rxdsl.engines.equalities import EqualityCrossings
from rxdsl.engines.events import EventProgram, build_event_program
from rxdsl.engines.peaks import Peak, Peaks
from rxdsl.engines.rows import Stores
from rxdsl.engines.smooth import Smooth
from rxdsl.engines.switches import Switches
from rxdsl.model.course import PHASE, SETTLING, Course
from rxdsl.model.expr import (
    INFINITY,
    NAN,
    ONE,
    TIME,
    TRUE,
    Expr,
    equal,
    fold,
    post_order,
    rebuild,
    select,
    symbol,
)
from rxdsl.model.functions import FUNCTIONALS
from rxdsl.runtime.rounding import round_amounts
from rxdsl.symbolic.rates import in_counts, omega, to_count, tolerant_of_undershoot
from rxdsl.symbolic.relative_scale import (
    find_amplified_operands,
    find_relative_operands,
    find_threshold_scale,
)
from rxdsl.symbolic.singularities import remove_singularities


class Job(NamedTuple):
    """All that decides what gets compiled."""

    course: Course
    engine: str
    outputs: tuple[Expr, ...]
    integrands: tuple[Expr, ...]
    differentiate: bool
    at_the_end: bool
    marks: tuple[tuple[Expr, ...], ...] = ()
    relative: tuple[Expr, ...] = ()  # formulas that are read on a log scale
    regularized: bool = False  # take limits at removable singularities
    sliding: bool = False  # soften switches on the state
    conserving: bool = False  # pull conserved totals back
    backlog: int = 8
    patient: bool = False  # follow the way to a steady state as closely as any other
    careful: bool = False  # use the safest ODE method, whatever it costs


@dataclass
class System:
    switches: Switches
    integrals: Stores = field(default_factory=dict)
    peaks: list[Peak] = field(default_factory=list)
    functionals: list[Expr] = field(default_factory=list)  # what path functionals evaluate
    outputs: list[Expr] = field(default_factory=list)
    relative: list[Expr] = field(default_factory=list)  # held to their own values when read
    actions: list[Stores] = field(default_factory=list)  # one for each phase
    after_actions: dict[int, Stores] = field(default_factory=dict)  # by phase
    events: EventProgram | None = None
    smooth: Smooth = field(init=False)  # for the sampling engines

    @property
    def event_rows(self) -> list[Expr]:
        """The rows that events assign."""
        return [*self.events.scheduling, *self.events.execution] if self.events else []


def formulas(job: Job) -> Callable[[Iterable[Expr]], list[Expr]]:
    """How an engine reads formulas of amounts."""
    if job.engine == "ode":
        return partial(tolerant_of_undershoot, job.course.model)
    return partial(in_counts, job.course)


def assemble(job: Job) -> System:
    counted = job.engine != "ode"
    course = round_amounts(job.course) if counted else job.course
    system = System(Switches(course.species, defers_modes=job.differentiate))
    read = formulas(job)
    traced: dict[Expr, Expr] = {}
    peaks: dict[tuple[Expr, ...], Peak] = {}

    def trace(current: Expr, args: list[Expr]) -> Expr:
        if current.op not in FUNCTIONALS:
            return rebuild(current, args)
        value, start, end = args
        during = _recording(course) & _within(start, end)
        value, during = system.switches.lock([*read([value]), during])
        system.functionals.append(value)
        if current.op == "integral":
            row = symbol(f"path integral {len(system.integrals)}")
            system.integrals[row] = select(during, value, 0)
            return row
        rows = symbol(f"peak height {len(peaks)}"), symbol(f"peak time {len(peaks)}")
        peak = peaks.setdefault(tuple(args), Peak(value, during, *rows))
        return select(
            peak.height > -INFINITY, peak.height if current.op == "peak" else peak.when, NAN
        )

    def prepared(exprs: Iterable[Expr]) -> list[Expr]:
        return read(fold(exprs, trace, traced))

    def stored(row: Expr, value: Expr) -> Expr:
        return to_count(course, row, value) if counted and row in course.initial else value

    def assigned(stores: Stores, values: list[Expr]) -> Stores:
        values = remove_singularities(values) if job.regularized else values
        return {row: stored(row, value) for row, value in zip(stores, values, strict=True)}

    system.outputs = prepared(job.outputs)
    for index, integrand in enumerate(job.integrands):
        system.outputs.append(symbol(f"integral {index}"))
        system.integrals[system.outputs[-1]] = (
            integrand if counted else select(_recording(course), read([integrand])[0], 0)
        )
    if not counted:
        system.relative = prepared(_list_relative_formulas(job))
    changes = [dict(phase.changes) for phase in course.phases]
    system.actions = [assigned(stores, prepared(stores.values())) for stores in changes]
    system.peaks = list(peaks.values())
    if job.regularized and counted:  # an ODE's integrals are among its slopes
        integrands = remove_singularities(system.integrals.values(), system.switches.modes)
        system.integrals = dict(zip(system.integrals, integrands, strict=True))
    own = {row: f for row, f in system.integrals.items() if row in traced.values()}
    system.smooth = Smooth(own, Peaks(system.peaks))
    system.actions[0] |= assigned(dict(course.initial), [*course.initial.values()])
    system.actions[0] |= {peak.height: -INFINITY for peak in system.peaks}

    if course.events:
        events = [event.mapped(read) for event in course.events]
        if job.regularized:
            events = [
                replace(event, assignments=_take_limits(event.assignments)) for event in events
            ]
        exact_states = job.engine in ("ssa", "tau_leap") and omega(course.model) is ONE
        equalities = EqualityCrossings(system.switches, exact_states=exact_states)
        system.events = build_event_program(
            events, system.switches, equalities, stored, job.backlog, seeded=counted
        )
        system.actions[0] |= system.events.initial
    return system


def list_assigned_values(course: Course) -> list[Expr]:
    """Every initial value, and every right-hand side of a `set`."""
    assignments = [course.initial, *(phase.changes for phase in course.phases)]
    assignments += [event.assignments for event in course.events]
    return [value for stores in assignments for value in stores.values()]


def _take_limits(assignments: Mapping[Expr, Expr]) -> Stores:
    return dict(zip(assignments, remove_singularities(assignments.values()), strict=True))


def _list_relative_formulas(job: Job) -> list[Expr]:
    """The formulas whose relative error reaches an output."""
    course = job.course
    amounts = {*course.species, *course.kept}
    relative = [*job.relative, *find_relative_operands(course.fluxes, amounts)]
    relative += find_amplified_operands(job.outputs, amounts)
    relative += filter(None, map(find_threshold_scale, post_order(job.outputs)))
    return relative + [part.args[0] for part in post_order(relative) if part.op in FUNCTIONALS]


def _recording(course: Course) -> Expr:
    hidden = (i for i, phase in enumerate(course.phases) if not (phase.recorded or phase.settles))
    return reduce(Expr.__and__, (~equal(PHASE, index) for index in hidden), ~(SETTLING > 0))


def _within(start: Expr, end: Expr) -> Expr:
    tests = [start <= TIME] * (start is not -INFINITY) + [end >= TIME] * (end is not INFINITY)
    return tests[0] & tests[-1] if tests else TRUE
