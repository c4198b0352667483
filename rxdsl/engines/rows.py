"""The rows and status codes through which every engine talks to the driver."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from rxdsl.codegen.program import Block, Loop
from rxdsl.model.course import PHASE, SETTLING
from rxdsl.model.expr import TIME, TRUE, ZERO, Expr, select, symbol, symbols

NOW = symbol("lane clock")  # equals the model's TIME, except that it also runs while settling
LAST_TIME = symbol("last time")  # where the latest step began
LAST_SWITCH = symbol("last switch")
NEXT = symbol("next stop")  # an output time, or the end of the phase
END = symbol("phase end")
EVENT = symbol("event time")  # of a switch within the latest step, or infinity
ALERT = symbol("switch suspected")
STATUS = symbol("lane status")
DOUBT = symbol("accuracy in doubt")  # a status for a job that finishes all the same
CHOSEN = symbol("lane chosen")  # nonzero in the lanes that a change is meant for
RANDOM = tuple(symbol(f"random {word}") for word in range(4))
HEADER = (NOW, TIME, NEXT, END, EVENT, ALERT, STATUS, DOUBT, CHOSEN, PHASE, SETTLING, *RANDOM)

FAULT_KINDS = 32  # a status is its kind, plus this many times the index of what it concerns

Stores = dict[Expr, Expr]


class Fault(IntEnum):
    NONE = 0
    NOT_RUN = 1
    RUNAWAY = 2  # the run would need more steps than allowed
    BAD_TIME = 3  # of a phase: it ends before it starts
    DOUBTFUL = 4  # finished, but a species stayed below the scale that its tolerance assumed
    BAD_RATE = 5  # of a reaction: negative or not finite
    NO_REACTANT = 6  # of a reaction
    BAD_AMOUNT = 7  # of a species
    STALLED = 8  # no step is short enough
    BLOW_UP = 9  # of a species
    CHATTER = 10  # a switch flips back and forth without time passing
    OSCILLATES = 11
    DIVERGES = 12  # of a species, while settling
    UNSTABLE = 13
    NEGATIVE = 14  # of a species, at the steady state
    CASCADE = 15  # events that trigger one another without end
    BACKLOG = 16  # of an event: too many delayed firings at once
    BAD_DELAY = 17  # of an event
    LEAK = 18  # rounding has changed a conserved total
    REBOUND = 19  # finished, but a species grew back from below its tolerance

    HASTY = 20  # a rough way to the steady state could have led elsewhere
    SINGULAR = 21  # stalled at a point where a slope or one of its derivatives is undefined
    NOT_INTEGRABLE = 22  # a rate diverges too fast at a point in time
    UNRESOLVED_SINGULARITY = 23  # a rate diverges where a difference of species is zero
    UNRESOLVED_OUTPUT = 24  # finished, but a value on a log scale was below the error floor
    UNDEFINED_OUTPUT = 25  # finished, but an output that may have a limit was NaN

    def about(self, index: int) -> int:
        return self.value + FAULT_KINDS * index


def first_fault(checks: list[tuple[Expr, int]], otherwise: Expr) -> Expr:
    """The status of the first check whose condition holds."""
    for condition, status in reversed(checks):
        otherwise = select(condition, status, otherwise)
    return otherwise


def faults(checks: list[tuple[Expr, int]]) -> Stores:
    """A status that is there already stays."""
    return {STATUS: select(STATUS > 0, STATUS, first_fault(checks, STATUS))}


def only_if(condition: Expr, stores: Mapping[Expr, Expr]) -> Stores:
    return {row: select(condition, value, row) for row, value in stores.items()}


def where_chosen(stores: Mapping[Expr, Expr]) -> Block:
    return Block(only_if(CHOSEN > 0, stores))


def companion(purpose: str, row: Expr) -> Expr:
    """A further row that belongs to another."""
    return symbol(f"{purpose} of {row.value}")


def before(row: Expr) -> Expr:
    return companion("last value", row)


EACH, OWNER = symbol("each row"), symbol("owner row")  # stand-ins within `for_each`


def for_each(rows: Sequence[Expr], body: Stores, owners: Sequence[Expr] = ()) -> tuple[Loop, ...]:
    """Apply formulas of EACH and its companions to all `rows`; OWNER goes through `owners`."""
    columns = {
        leaf: [symbol(leaf.value.removesuffix(key.value) + row.value) for row in members]
        for leaf in symbols(*body, *body.values())
        for key, members in ((EACH, rows), (OWNER, owners))
        if leaf.value.endswith(key.value)
    }
    return (Loop(body, columns, len(rows)),) if rows else ()


@dataclass(frozen=True, slots=True)
class Method:
    """A way to take one step in every lane."""

    blocks: tuple[Block, ...]
    # Whatever a step changes, at a time from LAST_TIME to NOW. It takes no step of its own.
    state_at: Callable[[Expr], Stores]
    restart: Stores  # after any change from outside
    probes: tuple[float, ...] = (1.0,)  # where in a step to look for a switch
    error: Expr = ZERO  # of the latest step in EACH, as far as the method can tell
    saddle: Expr = TRUE  # whether the latest step may have had a direction that grows quickly
    keeps_totals: bool = True  # to rounding, and not just to its tolerance
    due: Expr | None = None  # in the last block's old values; saves a block of its own
    when_due: tuple[Expr, ...] = ()
