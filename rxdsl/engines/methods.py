"""Chooses the method for a system of ODEs."""

from rxdsl.codegen.program import Hoister
from rxdsl.diagnostics import mistake
from rxdsl.engines.bdf import bdf
from rxdsl.engines.flow import Flow
from rxdsl.engines.newton import MOST_OPERATIONS
from rxdsl.engines.ordering import TooMuchFill, markowitz
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.rosenbrock import rosenbrock
from rxdsl.engines.rows import Method
from rxdsl.model.expr import symbols

# From either size on, BDF reaches a given accuracy sooner.
MANY_SPECIES = 60
HEAVY_FILL = 10_000  # operations in one factorisation
HOPELESS_FILL = 3e8


def ode_method(flow: Flow, hoist: Hoister, peaks: Peaks, delicate: bool, careful: bool) -> Method:
    """A `delicate` flow (settling, sliding, conserving) needs a new Jacobian at every step."""
    many = len(flow.amounts) >= MANY_SPECIES
    if delicate and many and _fills(flow, HOPELESS_FILL):
        message = "this network is too densely coupled for a steady state or a sliding switch"
        raise mistake("limit", message, hint="use a long `run until`")
    if delicate or (careful and not (many and _fills(flow, MOST_OPERATIONS))):
        return rosenbrock(flow, hoist, peaks, pivoting=careful)
    if many or _fills(flow, HEAVY_FILL):
        return bdf(flow, hoist, peaks)
    return rosenbrock(flow, hoist, peaks, pivoting=False)


def _fills(flow: Flow, operations: float) -> bool:
    """Whether one factorisation takes more than this."""
    species = set(flow.amounts)
    try:
        markowitz(
            {row: species.intersection(symbols(flow.slopes[row])) for row in flow.amounts},
            operations,
        )
    except TooMuchFill:
        return True
    return False
