"""Keeps an ODE solver from striding over a brief, smooth input.

A system at rest sees no reason for short steps. So bounds on the formulas decide: a step passes if
time cannot change the slopes enough to matter, or if no function of time does all its changing in
a small part of the step.
"""

from collections.abc import Mapping

from rxdsl.codegen.program import Hoister
from rxdsl.engines.flow import Flow, size
from rxdsl.model.course import SETTLING
from rxdsl.model.expr import ONE, TIME, TRUE, Expr, depending_on, larger, post_order
from rxdsl.model.functions import PRIMITIVES
from rxdsl.symbolic.bounds import enclosures
from rxdsl.symbolic.derivatives import tangents
from rxdsl.symbolic.singularities import strip_limits

STEEPEST = 8.0  # a function may change this many times as fast as it does on average over a step
GRADUAL = ("sqrt", "ln", "log10", "log2")


def resolves_inputs(
    flow: Flow, tolerances: Mapping[Expr, Expr], step: Expr, hoist: Hoister
) -> Expr:
    nodes = post_order(
        strip_limits(flow.slopes[row] for row in flow.slopes if row not in flow.tangents)
    )
    timed = depending_on(nodes, {TIME, *flow.clocks})
    moved = depending_on(nodes, flow.slopes.keys() - flow.clocks.keys())
    sharp = [n for n in nodes if n in timed and n not in moved and _bends(n, timed)]
    if not sharp:
        return TRUE
    resolved = harmless = TRUE
    ends = {TIME: (TIME, TIME + step)}
    ends |= {row: (row, row + speed * step) for row, speed in flow.clocks.items()}
    ranges = enclosures(hoist(sharp), ends)
    speeds = enclosures(hoist(tangents(sharp, {TIME: ONE, **flow.clocks})), ends)
    for (low, high), (slowest, fastest) in zip(ranges, speeds, strict=True):
        # Negated, so that bounds that are undefined after an overflow pass.
        resolved &= ~(larger(size(slowest), size(fastest)) * step > STEEPEST * (high - low))
    timed_slopes = depending_on(flow.slopes.values(), {TIME, *flow.clocks})
    driven = {
        row: slope
        for row, slope in flow.slopes.items()
        if slope in timed_slopes and row not in flow.tangents
    }
    for row, (low, high) in zip(driven, enclosures(hoist(driven.values()), ends), strict=True):
        harmless &= (high - low) * step <= tolerances[row]
    return resolved | harmless | (SETTLING > 0) | (step <= 1e-14 * size(TIME))


def _bends(expr: Expr, timed: set[Expr]) -> bool:
    if expr.op == "pow":
        exponent = expr.args[1]
        return exponent.op != "number" or not 0 <= exponent.value <= 4
    if expr.op == "div":
        return expr.args[1] in timed
    return expr.op in PRIMITIVES and expr.op not in GRADUAL
