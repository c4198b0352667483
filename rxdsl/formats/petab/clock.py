"""What `time` means in a PEtab experiment."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rxdsl.formats.draft import Draft
from rxdsl.formats.sbml.elements import Elements, Variable
from rxdsl.formats.sbml.reader import find_dependents, index_readers
from rxdsl.model.expr import TIME, ZERO, Expr, number, substitute, symbol, symbols


@dataclass(frozen=True, slots=True)
class Timing:
    matters: bool  # the model reads the time, or waits
    events: bool  # some event is triggered by the time
    offset: Expr | None  # an input that the model subtracts from the time


def prepare_timing(draft: Draft, elements: Elements, restart_times: Iterable[float]) -> Timing:
    """`restart_times` are those at which experiments go on after pre-equilibration.

    Pre-equilibration starts at time 0, whereas `equilibrate` starts at the experiment's start time.
    If the two differ, the formulas in `elements` get an offset.
    """
    reads_time = TIME in symbols(*elements.formulas())
    has_delays = any(event.delay is not ZERO for event in elements.events)
    offset = None
    if reads_time and any(restart_times):
        offset = symbol(draft.fresh("time_offset"))
        shifted = {TIME: TIME - offset}
        elements.rewrite(lambda formulas: substitute(formulas, shifted))
        elements.variables[offset] = Variable("input", draft.whole, ZERO)
    return Timing(reads_time or has_delays, reads_time and bool(elements.events), offset)


def find_time_dependent_formulas(elements: Elements) -> dict[Expr, Expr]:
    """The assignment rules and kinetic laws that read the time, directly or through others."""
    formulas = {key: one.rule for key, one in elements.variables.items() if one.rule}
    formulas |= {symbol(reaction.name): reaction.law for reaction in elements.reactions}
    dependents = find_dependents({TIME}, index_readers(formulas))
    return {key: formula for key, formula in formulas.items() if key in dependents}


def fix_time(value: Expr, period_start: float, time_dependent: Mapping[Expr, Expr]) -> Expr:
    """A target value with the time at `period_start`, where `set` would let it run on."""
    for _ in time_dependent:  # bounds the depth, also of rules that form a cycle
        (expanded,) = substitute([value], time_dependent)
        if expanded is value:
            break
        value = expanded
    return substitute([value], {TIME: ZERO if math.isinf(period_start) else number(period_start)})[
        0
    ]
