"""Says why a run failed, in the modeller's words."""

import math
from collections.abc import Mapping
from dataclasses import replace

from rxdsl import limits
from rxdsl.diagnostics import Diagnostic, Span
from rxdsl.engines.rows import END, FAULT_KINDS, LAST_TIME, NOW, Fault, before
from rxdsl.engines.singular_rates import may_diverge
from rxdsl.model.course import PHASE, SETTLING, Course
from rxdsl.model.experiment import Dose, Set
from rxdsl.model.expr import TIME, Expr, symbol, symbols
from rxdsl.model.frame import row_value
from rxdsl.model.network import MOLAR, Model
from rxdsl.model.numeric import evaluate
from rxdsl.runtime.counting import propensity_parts
from rxdsl.runtime.system import Job, formulas

Rows = Mapping[Expr, float]

UNDEFINED = "look for a division by zero, or a root or logarithm of a negative number"
# What happened, with {species}, {reaction} or {event} for what it concerns, and a hint.
WORDS: dict[Fault, tuple[str, str | None]] = {
    Fault.NONE: ("ok", None),
    Fault.NOT_RUN: ("not run", None),
    Fault.RUNAWAY: ("too many steps", "look for a very fast oscillation, or loosen `rtol`"),
    Fault.BAD_TIME: ("runs backwards", None),
    Fault.BAD_RATE: ("negative or undefined rate in {reaction}", None),
    Fault.NO_REACTANT: (
        "{reaction} fired without its reactants",
        "its rate has to fall to zero when a reactant runs out",
    ),
    Fault.BAD_AMOUNT: ("impossible amount of {species}", UNDEFINED),
    Fault.STALLED: ("no step is short enough: a rate is undefined or blows up", UNDEFINED),
    Fault.SINGULAR: ("a rate or its derivative is undefined", UNDEFINED),
    Fault.BLOW_UP: ("the solution blows up", None),
    Fault.CHATTER: (
        "a switch or event repeats without time passing",
        "smooth it, for example with `hill`",
    ),
    Fault.OSCILLATES: (
        "no steady state: the system oscillates, or never comes to rest",
        "use `run until`",
    ),
    Fault.DIVERGES: ("no steady state: {species} diverges", None),
    Fault.UNSTABLE: (
        "the system rests at an unstable steady state",
        "start it slightly to one side",
    ),
    Fault.NEGATIVE: (
        "{species} is negative at the steady state",
        "a rate has to fall to zero when its reactant runs out",
    ),
    Fault.LEAK: ("the time scales are too far apart for double precision", None),
    Fault.HASTY: ("not settled", None),
    Fault.NOT_INTEGRABLE: (
        "a rate has a singularity that cannot be integrated",
        "a power of the time since a switch needs an exponent above -0.94",
    ),
    Fault.UNRESOLVED_SINGULARITY: (
        "a rate is infinite where a species crosses a threshold",
        "store the time of the crossing with an event, and write the rate in `t` minus that time",
    ),
    Fault.CASCADE: ("events trigger one another without end", None),
    Fault.BACKLOG: ("too many delayed firings of {event} are waiting", None),
    Fault.BAD_DELAY: ("the delay of {event} is negative or undefined", None),
}


def brief(course: Course, status: int, quote: str = "") -> str:
    """For the `status` coordinate of an ensemble."""
    index, kind = divmod(status, FAULT_KINDS)
    groups = {
        "species": list(course.model.species),
        "reaction": [reaction.name for reaction in course.model.reactions],
        "event": [event.name for event in course.events],
    }
    names = {
        key: f"{quote}{group[index]}{quote}" if index < len(group) else f"a {key}"
        for key, group in groups.items()
    }
    return WORDS[Fault(kind)][0].format(**names)


def explain(job: Job, status: int, rows: Rows) -> Diagnostic:
    found, frame = _explain(job, status, rows), job.course.experiment.frame
    place = [
        f"{name} = {rows[row_value(name)]:.6g}" for name in frame.varying if row_value(name) in rows
    ]
    return replace(found, message=f"{found.message}, with {', '.join(place)}") if place else found


def _explain(job: Job, status: int, rows: Rows) -> Diagnostic:
    course, (index, kind) = job.course, divmod(status, FAULT_KINDS)
    phase = course.phases[int(rows[PHASE])]
    if kind == Fault.BAD_TIME:
        return backwards(rows[TIME], rows[END], phase.span)
    now = rows[TIME] if job.engine == "ode" else rows[NOW]
    special = _deterministic if job.engine == "ode" else _stochastic
    if found := special(job, Fault(kind), index, {**rows, TIME: now}):
        return found
    when = "" if rows[SETTLING] else f" at t = {now:.6g}"
    return Diagnostic(
        Fault(kind).name.lower().replace("_", "-"),
        brief(course, status, "`") + when,
        phase.span if course.experiment.name else _find_subject_span(course, status),
        WORDS[Fault(kind)][1],
    )


def _find_subject_span(course: Course, status: int) -> Span:
    """The declaration that a fault's message names, for a Python call, which has no protocol."""
    index, kind = divmod(status, FAULT_KINDS)
    spans: dict[str, list[Span | None]] = {
        "{species}": [species.span for species in course.model.species.values()],
        "{reaction}": [reaction.span for reaction in course.model.reactions],
        "{event}": [event.span for event in course.events],
    }
    for placeholder, candidates in spans.items():
        if placeholder in WORDS[Fault(kind)][0] and index < len(candidates):
            return candidates[index] or course.model.settings.span
    return course.model.settings.span


def backwards(start: float, end: float, span: Span | None) -> Diagnostic:
    problem = f"would go backwards, from t = {start:.6g} to" if end < start else "would end at"
    hint = "`run until` takes a time, not a duration" if 0 < end < start else None
    return Diagnostic("time", f"this run {problem} t = {end:.6g}", span, hint)


def uncountable(model: Model, name: str, amount: float, when: str = "") -> Diagnostic:
    unit, hint = model.settings.amounts, None
    if not amount >= 0:
        problem = "which is not an amount"
    elif amount * (model.settings.omega or 1) >= limits.MOLECULES / 2:
        problem = "which is too many molecules to count one by one"
    else:
        problem = "which is not a whole number"
        hint = f"if it is a concentration, set `amounts` to one of {', '.join(MOLAR)}"
    message = f"`{name}` is {amount:.12g} {unit}{when}, {problem}"
    return Diagnostic("count", message, model.species[name].span, hint)


def _state(species: list[Expr], rows: Rows, unit: str = "") -> str:
    shown = ", ".join(f"{name.value} = {rows[name]:.10g}" for name in species[:8])
    return f" ({unit}{shown})" if shown else ""


def _wrong(value: float) -> str:
    return "negative" if value < 0 else "not a number (NaN)" if math.isnan(value) else "infinite"


def _deterministic(job: Job, kind: Fault, index: int, rows: Rows) -> Diagnostic | None:
    course, model = job.course, job.course.model
    if kind not in (Fault.STALLED, Fault.BLOW_UP) or not course.species:
        return None
    largest = max(course.species, key=lambda row: abs(rows[row]))
    when = "while settling" if rows[SETTLING] else f"at t = {rows[TIME]:.6g}"
    laws = {r.name: (r.flux, r.span) for r in model.reactions}
    laws |= {name: (own.value, own.span) for name, own in model.derivatives.items()}
    rates = formulas(job)(course.expand(law for law, _ in laws.values()))
    if kind == Fault.STALLED and abs(rows[largest]) < 1e30:
        for name, rate, value in zip(laws, rates, evaluate(rates, rows), strict=True):
            if not math.isfinite(value):
                state = _state([row for row in symbols(rate) if row in course.initial], rows)
                message = f"the rate of `{name}` is {_wrong(abs(value))} {when}{state}"
                return Diagnostic("bad-rate", message, laws[name][1], UNDEFINED)
        message = f"the solver cannot go on {when}{_state(course.species, rows)}"
        return Diagnostic("stalled", message, course.phases[int(rows[PHASE])].span, UNDEFINED)
    what = "no steady state: `{}` diverges" if rows[SETTLING] else f"`{{}}` blows up {when}"
    return Diagnostic("blow-up", what.format(largest.value), model.species[largest.value].span)


def _stochastic(job: Job, kind: Fault, index: int, rows: Rows) -> Diagnostic | None:
    course, model, now = job.course, job.course.model, rows[NOW]
    if kind == Fault.BAD_AMOUNT:
        amount = rows[course.species[index]] / (model.settings.omega or 1)
        row = course.species[index]
        found = uncountable(model, row.value, amount, f" at t = {now:.6g}")
        steps = [
            s
            for s in course.experiment.steps
            if isinstance(s, Set | Dose) and row.value in s.values
        ]
        spans = [step.span for step in steps] + [
            e.span for e in model.events if row in e.assignments
        ]
        hint = "use `round`, `floor` or `max` to keep it a count, or draw it with `poisson`"
        return replace(found, span=spans[-1], hint=hint) if spans else found
    if kind == Fault.RUNAWAY:
        return _runaway(course, rows)
    earlier = {**rows, **{row: rows.get(before(row), rows[row]) for row in course.species}}
    if kind == Fault.BAD_RATE:
        return _bad_rate(course, index, earlier | {TIME: min(now, rows[END])})
    if kind != Fault.NO_REACTANT:
        return None
    reaction = model.reactions[index]
    state = _state(
        [symbol(n) for n in reaction.reactants if n in model.species], earlier, "molecules: "
    )
    message = f"`{reaction.name}` fired at t = {now:.6g} without its reactants{state}"
    return Diagnostic("no-reactant", message, reaction.span, WORDS[kind][1])


def _bad_rate(course: Course, index: int, rows: Rows) -> Diagnostic:
    parts = propensity_parts(course)
    if index == len(parts):  # only the total is known to be wrong
        values = evaluate([rate for rate, _ in parts], rows)
        index = max(range(index), key=lambda j: math.inf if math.isnan(values[j]) else values[j])
    reaction, (rate, constant) = course.model.reactions[index], parts[index]
    read = symbols(rate)
    when = rows[TIME] if TIME in read else rows[LAST_TIME]
    factor, value = evaluate([constant or rate, rate], rows)
    if constant and not 0 <= factor < math.inf:
        message = f"the rate constant of `{reaction.name}` is {_wrong(factor)}"
        return Diagnostic("bad-rate", message, reaction.span)
    state = _state([species for species in read if species in course.initial], rows, "molecules: ")
    what = f"negative ({value:.6g})" if value < 0 else _wrong(value)
    net = "write a net rate as two reactions, or use `max(0, …)` if it should stop at zero"
    message = f"the rate of `{reaction.name}` is {what} at t = {when:.6g}{state}"
    hint = net if value < 0 else UNDEFINED
    if not value < 0 and may_diverge(rate, TIME):
        hint += "; write an integrable singularity in time as `(t - t0)^p`, with -1 < p < 0"
    return Diagnostic("bad-rate", message, reaction.span, hint)


def _runaway(course: Course, rows: Rows) -> Diagnostic:
    rates = evaluate([rate for rate, _ in propensity_parts(course)], rows)
    reaction = course.model.reactions[max(range(len(rates)), key=rates.__getitem__)]
    largest = max(course.species, key=rows.__getitem__)
    message = (
        f"this path is running away: at t = {rows[NOW]:.6g}, `{largest.value}` has "
        f"{rows[largest]:.3g} molecules and `{reaction.name}` "
        f"fires {max(rates):.3g} times per unit "
        f"time, so it would take over {course.model.settings.max_events:.0e} events"
    )
    hint = "if the population explodes, check the rates; if this is meant, raise `max_events`"
    return Diagnostic("runaway", message, reaction.span, hint)
