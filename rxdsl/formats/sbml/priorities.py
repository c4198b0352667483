"""Event priorities that make an SBML simulator break ties as rxdsl does."""

from collections.abc import Sequence

from rxdsl.model.expr import ZERO, Expr, equal, number, select
from rxdsl.model.network import Event

TIE_BREAK_STEP = 1e-100  # far smaller than any priority that a model gives


def assign_priorities(events: Sequence[Event]) -> list[Expr]:
    """One priority per event. ZERO means that the event needs none.

    rxdsl fires events of priority 0 in source order, which SBML leaves to the simulator. Ties
    between explicit priorities are random in both.
    """
    explicit_count = sum(event.priority is not ZERO for event in events)
    if len(events) == 1 or explicit_count == len(events):
        return [event.priority for event in events]
    if not explicit_count:
        return [number(len(events) - index) for index in range(len(events))]
    priorities = []
    for rank, event in enumerate(events, 1):
        tie_break = number(-rank * TIE_BREAK_STEP)
        if event.priority is ZERO:
            priorities.append(tie_break)
        elif explicit_count == 1:  # a formula that evaluates to 0 keeps its source position
            priorities.append(select(equal(event.priority, 0), tie_break, event.priority))
        else:
            priorities.append(event.priority)
    return priorities
