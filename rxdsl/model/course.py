"""A model under one protocol, with every name traced back to state, time and given values.

`set` never overwrites a value. It changes what a name means from that phase on, so derivatives
and perturbations reach through it and nothing can go stale.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from rxdsl.diagnostics import Span, mistake
from rxdsl.model.experiment import (
    SAMPLING,
    Dose,
    Experiment,
    Observe,
    RunUntil,
    Set,
    Settle,
    observed,
)
from rxdsl.model.expr import (
    INFINITY,
    NAN,
    TIME,
    ZERO,
    Expr,
    earliest,
    fold,
    post_order,
    select,
    substitute,
    symbol,
    symbols,
)
from rxdsl.model.functions import FUNCTIONALS, spell_out
from rxdsl.model.network import Event, Model, at_start
from rxdsl.model.variation import Variate

PHASE = symbol("current phase")
SETTLING = symbol("is settling")  # positive during `settle`
KEPT = "kept "  # starts the symbol of a frozen amount
DOSE_RTOL = 2.0**-50  # a few roundings of a computed time
LONG_TIME = 1e9  # for which `equilibrate` lets the clock run before it settles


@dataclass(frozen=True, slots=True)
class Phase:
    """Changes made all at once, then a run."""

    changes: Mapping[Expr, Expr]  # species or kept value -> new value
    end: Expr
    span: Span | None
    settles: bool
    recorded: bool  # whether outputs and path functionals cover it
    is_implicit: bool = False  # a run of no length, added to carry the last changes


@dataclass(frozen=True, slots=True)
class Schedule:
    """The times of an `at … set` line, and the phase from which they count."""

    times: tuple[Expr, ...]
    first_phase: int
    span: Span | None


@dataclass(frozen=True, eq=False)
class Course:
    model: Model
    experiment: Experiment
    start: Expr
    initial: Mapping[Expr, Expr]  # species -> amount at the start
    phases: tuple[Phase, ...]
    meaning: Mapping[Expr, Expr]  # of each parameter, input and definition
    observed: Mapping[str, Expr]  # as it goes along
    readings: Mapping[str, Expr]  # at the end, with the value that each had when it was observed
    events: tuple[Event, ...]
    variates: Mapping[Expr, Variate]  # drawn for each replicate
    schedules: tuple[Schedule, ...] = ()
    observed_phase_count: int = 0  # of the phases that precede the last observation
    propensities: tuple[Expr, ...] = ()  # in counts, where they do not follow from the laws

    def is_random(self, engine: str) -> bool:
        return engine in SAMPLING or bool(self.variates)

    @cached_property
    def species(self) -> list[Expr]:
        return list(self.initial)

    @cached_property
    def kept(self) -> list[Expr]:
        """Values that only a `set` or an event changes, and that no formula gives."""
        changed = {target: None for phase in self.phases for target in phase.changes}
        return [target for target in changed if target not in self.initial]

    @cached_property
    def diluted(self) -> list[Expr]:
        """Species whose compartments change size."""
        return [row for row in self.initial if self.meaning.get(row, row) is not row]

    @cached_property
    def units(self) -> dict[Expr, Expr]:
        """The amount in one unit of each species' state."""
        units = self.expand(self.model.unit(name) for name in self.model.species)
        return dict(zip(self.species, units, strict=True))

    @cached_property
    def fluxes(self) -> list[Expr]:
        return self.expand(reaction.flux for reaction in self.model.reactions)

    def expand(self, roots: Iterable[Expr]) -> list[Expr]:
        return fold(roots, spell_out, dict(self.meaning))


def delay_dose(time: Expr) -> Expr:
    """Just after a scheduled time, so that an observation at 0.8 precedes a dose at 0.7 + 0.1."""
    return select(time > 0, time * (1 + DOSE_RTOL), time * (1 - DOSE_RTOL))


def follow(model: Model, experiment: Experiment) -> Course:
    return _Walk(model, experiment).course()


def untouched(model: Model) -> Course:
    """The model as it is declared, with no protocol and no event to change what a name means."""
    return follow(replace(model, events=()), Experiment("", ()))


def _starts(model: Model, assigned: Mapping[str, Expr], at: Expr) -> dict[Expr, Expr]:
    """The value of each name at the start time `at`."""
    done = {TIME: at, at_start("t"): at}
    for name in model.order:
        if name in assigned:
            (value,) = substitute([assigned[name]], {TIME: at})
        else:
            value = _declared(model, name, done)
        done[symbol(name)] = done[at_start(name)] = value
    return {at_start(name): done[at_start(name)] for name in ("t", *model.order)}


def _declared(model: Model, name: str, done: dict[Expr, Expr]) -> Expr:
    quantity = model.quantities[name]
    if quantity.free and name not in model.definitions:
        return model.handle(name)
    return fold([quantity.value], spell_out, done)[0]


def _meanings(
    model: Model, assigned: Mapping[str, Expr], starts: Mapping[Expr, Expr]
) -> dict[Expr, Expr]:
    """What each name stands for during a run."""
    diluted: dict[Expr, Expr] = {}
    # A size may follow a concentration in another compartment, which may change size in turn.
    for _ in range(len({place.compartment for place in model.places.values()}) + 1):
        done = {**starts, **diluted}
        for name in model.order:
            if name not in model.species:
                done[symbol(name)] = assigned.get(name) or _declared(model, name, done)
        earlier, diluted = (
            diluted,
            {
                symbol(name): symbol(name) * (starts[unit] / size)
                for name in model.places
                if name in model.species
                and (unit := model.unit(name)) in starts
                and (size := done.get(model.size(name), model.size(name))) is not starts[unit]
            },
        )
        if diluted == earlier:
            return done
    name = next(row.value for row in diluted if diluted[row] is not earlier.get(row))
    compartment = model.places[name].compartment
    message = f"the size of `{compartment}` depends on the concentration of what is in it"
    raise mistake("circular", message, model.quantities[compartment].span)


class _Walk:
    """Goes through the steps once, on paper."""

    def __init__(self, model: Model, experiment: Experiment) -> None:
        self.model, self.experiment = model, experiment
        self.assigned: dict[str, Expr] = {}
        self.start = experiment.start
        if self.start.op != "number":
            declared = _meanings(model, {}, _starts(model, {}, ZERO))
            (self.start,) = fold([self.start], spell_out, declared)
        self.now = self.start
        self._begin()
        self.phases: list[Phase] = []
        self.eras: list[dict[Expr, Expr]] = []  # the meanings during each phase
        self.changes: dict[Expr, Expr] = {}  # made since the last run
        self.formulas: dict[str, Expr] = {}  # of every observation
        self.readings: dict[Expr, Expr] = {}  # observations that later steps have overtaken
        self.bound: dict[Expr, int] = {}  # the phase from which each of those has its value
        self.events = list(model.events)
        self.variates: dict[Expr, Variate] = {}
        self.schedules: list[Schedule] = []

    def course(self) -> Course:
        ran = False  # whether the last step was a run
        observed_phase_count = 0
        for step in self.experiment.steps:
            if isinstance(step, Observe):
                live = {observed(name): formula for name, formula in self.formulas.items()}
                live |= {key: key for key in self.readings}
                (self.formulas[step.name],) = substitute([step.value], live)
                observed_phase_count = len(self.phases)
                continue
            for name, formula in self.formulas.items():
                if observed(name) not in self.readings:
                    self.readings[observed(name)] = self._frozen(self._at_present(formula))
                    self.bound[observed(name)] = len(self.phases)
            ran = isinstance(step, RunUntil)
            if isinstance(step, Set):
                self._set(step)
            elif isinstance(step, Dose):
                self._dose(step)
            elif isinstance(step, Settle) and step.in_time:
                back = self.now
                self._run(RunUntil(TIME + LONG_TIME, step.span), recorded=False)
                self._run(step, back)
            else:
                self._run(step)
        if not ran:
            self._run(RunUntil(TIME, self.experiment.span))
            self.phases[-1] = replace(self.phases[-1], is_implicit=True)
        meaning = _meanings(self.model, self._across_phases(), self.starts) | self.readings

        def expand(roots: Iterable[Expr]) -> list[Expr]:
            return fold(roots, spell_out, dict(meaning))

        final = dict(zip(self.formulas, expand(self.formulas.values()), strict=True))
        final = {name: self.readings.get(observed(name), value) for name, value in final.items()}
        unknown = {key: select(at <= PHASE, key, NAN) for key, at in self.bound.items() if at}
        own = {name: formula for name, formula in self.formulas.items() if " " not in name}
        shown = dict(zip(own, expand(substitute(own.values(), unknown)), strict=True))
        events = tuple(
            self._retargeted(self._with_factors(event).mapped(expand)) for event in self.events
        )
        phases = tuple(self.phases)
        return Course(
            self.model,
            self.experiment,
            self.start,
            self.initial,
            phases,
            meaning,
            shown,
            final,
            events,
            self.variates,
            tuple(self.schedules),
            observed_phase_count,
        )

    def _dose(self, step: Dose) -> None:
        """Distinct constant times share an event. Any other has its own, as it may coincide."""
        times = [self._frozen(self._at_present(time)) for time in step.times]
        self.schedules.append(Schedule(tuple(times), len(self.phases), step.span))
        constant_times: dict[Expr, None] = {}
        for time in times:
            if time.op == "number" and time not in constant_times:
                constant_times[time] = None
            else:
                self._add_dose_event(step, [time])
        if constant_times:
            self._add_dose_event(step, list(constant_times))

    def _add_dose_event(self, step: Dose, times: list[Expr]) -> None:
        """An event that is always waiting for the next of the times."""
        due = symbol(f"{KEPT}dose {len(self.events)}")

        def next_time(counts: Callable[[Expr], Expr]) -> Expr:
            return earliest(select(counts(time), time, INFINITY) for time in times)

        self.changes[due] = next_time(lambda time: delay_dose(time) >= self.now)
        # The times are traced back already, so they hide behind a name of their own.
        following = symbol(f"after {due.value}")
        self.readings[following] = next_time(lambda time: time > due)
        changes = {symbol(name): value for name, value in step.values.items()} | {due: following}
        trigger = (len(self.phases) <= PHASE) & (delay_dose(due) < TIME)
        self.events.append(
            Event(
                "at … set",
                trigger,
                changes,
                step.span,
                initial_value=False,
                values_from_trigger_time=False,  # so that coincident doses add up
            )
        )

    def _targets(self) -> list[str]:
        """Parameters and inputs that events change, which makes them part of the state."""
        names = {target.value for event in self.events for target in event.assignments}
        return [name for name in (*self.model.parameters, *self.model.inputs) if name in names]

    def _with_factors(self, event: Event) -> Event:
        sizes = {
            row: (self.model.size(row.value), self.model.unit(row.value))
            for row in event.assignments
            if row in self.initial and any(row in era for era in self.eras)
        }
        factors = {row: size / unit for row, (size, unit) in sizes.items()}
        return replace(event, factors=factors, sizes=self.model.plain_concentrations)

    def _retargeted(self, event: Event) -> Event:
        moved = {symbol(name): symbol(f"{KEPT}{name}") for name in self._targets()}
        return replace(
            event, assignments={moved.get(k, k): v for k, v in event.assignments.items()}
        )

    def _set(self, step: Set) -> None:
        for key, variate in step.variates.items():
            self.variates[key] = replace(variate, shape=tuple(map(self._at_present, variate.shape)))
            if self._moves(*self.variates[key].shape):
                raise mistake(
                    "level", "the shape of this distribution cannot depend on the state", step.span
                )
        values = {
            name: self._at_present(
                value, live_time=name in self.model.inputs or name in self.model.definitions
            )
            for name, value in step.values.items()
        }
        plain = self.model.plain_concentrations if self.phases else {}
        earlier = {
            row: self._at_present(size) for row, size in plain.items() if row.value not in values
        }
        for name, value in values.items():
            if name in self.model.species and self.phases:
                self.changes[symbol(name)] = value
            else:
                self.assigned[name] = self._frozen(value)
        if not self.phases:
            self._begin()
            return
        self.meaning = _meanings(self.model, self.assigned, self.starts)
        for row, size in earlier.items():
            if (resized := self._at_present(plain[row])) is not size:
                self.changes[row] = self._at_present(row) * size / resized
        for name in values:
            if name in self.model.species and symbol(name) in self.meaning:
                swelling = self.model.size(name) / self.model.unit(name)
                self.changes[symbol(name)] *= self._at_present(swelling)

    def _run(
        self, step: RunUntil | Settle, back: Expr | None = None, recorded: bool = True
    ) -> None:
        """After settling, the clock may go `back`."""
        end = self._at_present(step.end) if isinstance(step, RunUntil) else back or self.now
        if self._moves(end) or not self.variates.keys().isdisjoint(symbols(end)):
            message = (
                "the end of a run may not depend on a species, "
                "on chance, or on what an event changes"
            )
            raise mistake("level", message, step.span)
        for name in self._targets():
            kept = symbol(f"{KEPT}{name}")
            if TIME in symbols(self.meaning[symbol(name)]):
                message = (
                    f"`{name}` varies in time, so an event or `at … set` cannot also change it"
                )
                raise mistake("level", message, step.span)
            self.changes[kept], self.assigned[name] = self._at_present(symbol(name)), kept
        if self._targets():
            self.meaning = _meanings(self.model, self.assigned, self.starts)
        settles = isinstance(step, Settle)
        self.phases.append(Phase(self.changes, end, step.span, settles, recorded and not settles))
        self.eras.append(self.meaning)
        self.changes, self.now = {}, end

    def _moves(self, *exprs: Expr) -> bool:
        return any(leaf in self.initial or leaf.value.startswith(KEPT) for leaf in symbols(*exprs))

    def _begin(self) -> None:
        self.starts = _starts(self.model, self.assigned, self.start)
        self.initial = {symbol(name): self.starts[at_start(name)] for name in self.model.species}
        self.meaning = _meanings(self.model, self.assigned, self.starts)

    def _at_present(self, expr: Expr, live_time: bool = False) -> Expr:
        """In terms of given values, and of the state as the last run left it."""
        expanded = fold([expr], spell_out, self.meaning | self.readings)
        state = dict(self.changes if self.phases else self.initial)
        # What a path functional reads is not of the present.
        state |= {part: part for part in post_order(expanded) if part.op in FUNCTIONALS}
        return substitute(expanded, state if live_time else state | {TIME: self.now})[0]

    def _frozen(self, expr: Expr) -> Expr:
        """The same value, proof against later changes of state."""
        copies, changing = {}, {symbol(f"{KEPT}{name}") for name in self._targets()}
        for leaf in post_order([expr]):
            if leaf.op in FUNCTIONALS and not self.phases:
                message = f"`{leaf.op}` is observed before anything has run"
                raise mistake(
                    "order", message, self.experiment.span, "move `observe` after the run"
                )
            if leaf in self.initial or leaf in changing or leaf.op in FUNCTIONALS:
                copies[leaf] = symbol(f"{KEPT}copy {len(self.phases)} {len(self.changes)}")
                self.changes[copies[leaf]] = leaf
        return substitute([expr], copies)[0]

    def _across_phases(self) -> dict[str, Expr]:
        merged = {}
        for name in self.assigned.keys() - self.model.species.keys():
            value = self.eras[-1][symbol(name)]
            for index in reversed(range(len(self.eras) - 1)):
                value = select(index >= PHASE, self.eras[index][symbol(name)], value)
            merged[name] = value
        return merged
