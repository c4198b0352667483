"""What the implicit ODE methods have in common."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from rxdsl.codegen.program import Hoister
from rxdsl.codegen.vectormath import fma
from rxdsl.engines.flow import Flow, size
from rxdsl.engines.linear import Matrix
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.rows import END, LAST_TIME, NOW, Fault, Stores, faults, only_if
from rxdsl.model.course import SETTLING
from rxdsl.model.expr import TIME, ZERO, Expr, finite, larger, select, smaller, symbol
from rxdsl.symbolic.derivatives import gradients

PROPOSED, STEP, PER_STEP = symbol("proposed step"), symbol("latest step"), symbol("per step")
ACCEPTED = symbol("step accepted")
SHORTEST = 1e-300
PROBES = (0.25, 0.5, 0.75, 1.0)


def linearised(slopes: Mapping[Expr, Expr], hoist: Hoister) -> tuple[Matrix, Expr]:
    """The Jacobian, and the fastest rate on its diagonal, in which nothing is hoisted."""
    jacobian = dict(zip(slopes, gradients(slopes.values(), slopes), strict=True))
    entries = iter(hoist(entry for row in jacobian.values() for entry in row.values()))
    hoisted = {unknown: {by: next(entries) for by in row} for unknown, row in jacobian.items()}
    return hoisted, fastest_rate(jacobian)


def fastest_rate(jacobian: Matrix) -> Expr:
    return reduce(larger, (size(row[i]) for i, row in jacobian.items() if i in row), ZERO)


def shifted(jacobian: Matrix, shift: Expr) -> Matrix:
    """shift I - J."""
    return {
        i: {j: -d for j, d in row.items()} | {i: shift - row.get(i, ZERO)}
        for i, row in jacobian.items()
    }


def first_step(rate: Expr) -> Expr:
    return smaller(0.05 / rate, larger(select(SETTLING > 0, 1, END - NOW), SHORTEST))


def restarted(flow: Flow) -> Stores:
    unusable = [(~finite(row), Fault.BAD_AMOUNT.about(i)) for i, row in enumerate(flow.amounts)]
    return {LAST_TIME: NOW} | flow.scales({row: row for row in flow.amounts}) | faults(unusable)


def end_of_step(step: Expr) -> Expr:
    return select(step >= END - NOW, END, NOW + step)


def moved_on(accepted: Expr, checks: list[tuple[Expr, int]]) -> Stores:
    """The clock after a step."""
    now = end_of_step(STEP)
    return only_if(accepted, {NOW: now, TIME: select(SETTLING > 0, TIME, now)}) | faults(checks)


def check_stall(flow: Flow, stalled: Expr, error: Expr) -> list[tuple[Expr, int]]:
    """The faults of a lane whose step size has underflowed, by the `error` of its last step."""
    if flow.stall_fault is Fault.STALLED:
        return [(stalled, Fault.STALLED.value)]
    return [(stalled & ~finite(error), flow.stall_fault.value), (stalled, Fault.STALLED.value)]


def dense_output(
    polynomials: Callable[[Expr], Stores], peaks: Peaks
) -> tuple[Callable[[Expr], Stores], Stores]:
    """A method's `state_at`, and how to take in the peaks of a step before the next one begins."""

    def unknowns_at(time: Expr) -> Stores:
        return only_if(time < NOW, polynomials(time)) | {TIME: select(SETTLING > 0, TIME, time)}

    def state_at(time: Expr) -> Stores:
        return unknowns_at(time) | peaks.along_step(unknowns_at, time)

    return state_at, peaks.along_step(unknowns_at, NOW)


def sum_of_squares(terms: Iterable[Expr]) -> Expr:
    return reduce(lambda so_far, term: fma(term, term, so_far), terms, ZERO)
