"""Follows the dynamics until they rest, then checks that the rest is stable.

Implicit steps grow without limit as a system settles, and so turn into Newton's method. Once it
rests, the state is nudged. Only if it comes back is it a steady state that can really be reached.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from functools import reduce

from rxdsl.codegen.program import Block, Gated, Hoister
from rxdsl.engines.flow import COMMON, Flow, largest, size
from rxdsl.engines.rosenbrock import ACCEPTED, PROPOSED
from rxdsl.engines.rows import (
    END,
    LAST_TIME,
    NOW,
    Fault,
    Stores,
    before,
    companion,
    faults,
    only_if,
)
from rxdsl.model.course import SETTLING
from rxdsl.model.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expr,
    as_number,
    equal,
    larger,
    lift,
    select,
    symbol,
    total,
)
from rxdsl.symbolic.derivatives import gradients
from rxdsl.symbolic.rates import magnitudes

TRIES = symbol("settling steps")
CALM, LOOKING = symbol("step changed nothing"), symbol("settling may be over")
MOST_STEPS, MOST_HASTY = 100_000, 400
BALANCED = 1e-13  # of the fluxes through a species; rounding leaves about 1e-16
RUN_TIME = symbol("time run before settling")
ACCUMULATION_RTOL = 1e-6  # a sink that would gain more in as much time again has no limit
STRAYED = 1e-2  # a hundred times the nudge


def settle(
    flow: Flow, nudges: Mapping[Expr, Expr], signed: Container[Expr], hoist: Hoister, saddle: Expr
) -> list[Block]:
    """Follows each step. SETTLING is 1 before the nudge and 2 after it.

    `signed` holds the unknowns that may be negative. A hasty flow is given up wherever the way
    could matter: near a `saddle`, when a species dies out, or if the rest is not isolated.
    """
    bounded = dict.fromkeys(row for row in flow.amounts if row not in flow.sinks)
    rows = [*bounded, *(row for row, of in flow.tangents.items() if of in bounded)]
    everything = {row: row for row in flow.slopes}
    tolerances = replace(flow, hasty=False).tolerances(everything, everything, ONE)
    # A species that dies out like 1 / t gets only so close to zero before rounding takes over.
    leeway = select(TRIES > MOST_STEPS / 20, 1e4, ONE)
    calm = (SETTLING > 0) & (ACCEPTED > 0)
    for row in rows:
        calm &= size(row - before(row)) <= 0.1 * tolerances[row] * leeway
    spent = (SETTLING > 0) & ((TRIES >= MOST_STEPS) | (NOW > 1e150))
    early = (TRIES < MOST_STEPS / 2) & (NOW < 1e100)
    stores = {
        CALM: as_number(calm),
        LOOKING: as_number(calm | spent),
        TRIES: TRIES + as_number(SETTLING > 0),
    }
    stores |= only_if(early, {_mark(row): largest(row) for row in flow.amounts})
    if flow.hasty:
        stores |= faults(
            [(equal(SETTLING, 1) & ~calm & (saddle | (TRIES > MOST_HASTY)), Fault.HASTY)]
        )
    closer = _at_rest(flow, rows, tolerances, leeway, nudges, signed, hoist)
    return [Block(stores), Gated((closer,), LOOKING)]


def _mark(row: Expr) -> Expr:
    return companion("halfway scale", row)


def _at_rest(
    flow: Flow,
    rows: list[Expr],
    tolerances: Mapping[Expr, Expr],
    leeway: Expr,
    nudges: Mapping[Expr, Expr],
    signed: Container[Expr],
    hoist: Hoister,
) -> Block:
    slopes = [flow.slopes[row] for row in rows]
    jacobian = gradients(slopes, set(rows))
    stiffness = [total(size(entry * by) for by, entry in row.items()) for row in jacobian]
    noises = hoist(a + b for a, b in zip(magnitudes(slopes), stiffness, strict=True))
    resting, strayed, checks = CALM > 0, FALSE, []
    saved = {row: companion("resting value", row) for row in rows}
    final = dict(saved)
    species_index = {row: index for index, row in enumerate(flow.amounts)}
    for row, slope, noise in zip(rows, hoist(slopes), noises, strict=True):
        tolerance, derived = tolerances[row] * leeway, row in flow.tangents
        fading = (
            TRUE if derived else (slope <= 0) | (row <= select(leeway > 1, 1e-12, 1e-30) * COMMON)
        )
        balanced = size(slope) <= (100 * BALANCED if derived else BALANCED) * noise
        balanced |= (leeway > 1) & (size(slope) * NOW <= 1e-3 * tolerances[row])
        resting &= balanced | (size(row) <= tolerance) & fading
        if flow.hasty:
            strayed |= (size(row - saved[row]) > tolerance) | (largest(row) > 0) & (
                size(row) <= 1e3 * tolerance
            )
        elif not derived:
            strayed |= size(row - saved[row]) > STRAYED * size(saved[row]) + 1e3 * tolerance
        if not derived and row not in signed:
            final[row] = larger(saved[row], 0)
            is_negative = resting & (row < -100 * tolerance)
            checks.append((is_negative, Fault.NEGATIVE.about(species_index[row])))

    first, second = resting & (SETTLING < 2), resting & (SETTLING > 1)
    spent = (TRIES >= MOST_STEPS) | (NOW > 1e150)
    growing = [
        (spent & (largest(row) > 1.2 * _mark(row)), Fault.DIVERGES.about(index))
        for row, index in species_index.items()
        if row not in flow.sinks
    ]
    checks += [(second & strayed, Fault.UNSTABLE), *growing, (spent, Fault.OSCILLATES)]

    stores = {
        row: select(first, row + nudges.get(row, ZERO), select(second, final[row], row))
        for row in rows
    }
    stores |= only_if(first, {saved[row]: row for row in rows} | {SETTLING: ONE + ONE})
    stores |= _finish_sinks(flow, first, second, hoist)
    # The nudge must be followed with short steps, or the solver would damp what it sets off.
    diagonal = (size(g[row]) for row, g in zip(rows, jacobian, strict=True) if row in g)
    (fastest,) = hoist([reduce(larger, diagonal, 1 / PROPOSED * 1e-3)])
    stores[PROPOSED] = select(first, 1 / fastest, PROPOSED)
    stores |= {NOW: select(second, END, NOW), TRIES: select(second, 0, TRIES)}
    stores[LAST_TIME] = select(resting, stores[NOW], LAST_TIME)
    return Block(only_if(LOOKING > 0, stores | faults(checks)))


def save_sinks(rows: Iterable[Expr], run_time: float) -> Stores:
    """Remember sinks and their tangents `run_time` before a settling phase begins."""
    return {_get_unsettled(row): row for row in rows} | {RUN_TIME: lift(run_time)}


def _get_unsettled(row: Expr) -> Expr:
    return companion("unsettled value", row)


def _finish_sinks(flow: Flow, first_rest: Expr, second_rest: Expr, hoist: Hoister) -> Stores:
    """A sink that is still growing when the rest has settled gets back its earlier amount."""
    stores: Stores = {}
    for sink in (row for row in flow.amounts if row in flow.sinks):
        (slope,) = hoist([flow.slopes[sink]])
        gain = size(sink - _get_unsettled(sink))
        accumulates = size(slope) * (NOW + RUN_TIME) > ACCUMULATION_RTOL * gain
        for row in (sink, *(row for row, of in flow.tangents.items() if of is sink)):
            saved = companion("resting value", row)
            stores[saved] = select(first_rest, select(accumulates, _get_unsettled(row), row), saved)
            stores[row] = select(second_rest, saved, row)
        stores[largest(sink)] = select(second_rest, 0, largest(sink))
    return stores
