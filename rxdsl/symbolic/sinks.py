"""Finds the species that may accumulate during `settle` without affecting a result."""

from rxdsl.model.course import Course
from rxdsl.model.expr import Expr, post_order, symbol, symbols
from rxdsl.model.functions import FUNCTIONALS
from rxdsl.symbolic.rates import rates_of_change
from rxdsl.symbolic.structure import conservation_laws, names_read


def find_sinks(course: Course) -> list[Expr]:
    """The species that no conservation law bounds, and whose settled amounts nothing reads."""
    model = course.model
    observed = _find_observed_symbols(course)
    candidates = {name for name in model.species if symbol(name) not in observed}
    reads = names_read(course.expand(rates_of_change(model)), model.species)
    reads_by_species = dict(zip(model.species, reads, strict=True))
    sinks: set[str] = set()
    while True:  # a species that only sinks read is a sink too
        read = {
            name for reader in model.species.keys() - sinks for name in reads_by_species[reader]
        }
        if candidates - read == sinks:
            break
        sinks = candidates - read
    if sinks:
        for law in conservation_laws(model):
            if min(law.values()) > 0:
                sinks -= law.keys()
    return [symbol(name) for name in model.species if name in sinks]


def _find_observed_symbols(course: Course) -> set[Expr]:
    """The symbols whose values after a `settle` reach a readout, a `set` or an event."""
    formulas = [*course.readings.values()]
    live = set(symbols(*formulas))
    formulas += [value for phase in course.phases for value in phase.changes.values()]
    traced = set(symbols(*(part for part in post_order(formulas) if part.op in FUNCTIONALS)))
    observed: set[Expr] = set()
    for phase in reversed(course.phases):
        if phase.settles:
            observed |= live
        elif phase.recorded:
            live |= traced
        live = (live - phase.changes.keys()) | set(symbols(*phase.changes.values()))
    read_throughout: list[Expr] = []
    for event in course.events:
        read_throughout += [event.trigger, event.delay, event.priority]
        read_throughout += [
            leaf
            for target, value in event.assignments.items()
            for leaf in symbols(value)
            if leaf is not target
        ]
    return observed | set(symbols(*read_throughout))
