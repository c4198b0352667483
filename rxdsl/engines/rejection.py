"""The inner loop of the rejection SSA (Thanh, Priami and Zunino 2014), the same for every model.

Candidates are drawn from upper bounds on the propensities, and kept with the ratio of the true
value to the bound. The bounds are whole numbers in a 16-way tree of prefix sums, so that sums
never drift and one vector comparison descends a level.

A variable's own bound rises as soon as it has to. It comes down only once it has caused as many
rejections as an update would cost, so a species that thousands of reactions read is seldom updated.
"""

import math
from typing import Any

from numba import types
from numba.core.ccallback import CFunc

from rxdsl.codegen.caching import cached, enable_jit
from rxdsl.engines.driver import END, EVENT, FAULT_KINDS, NEXT, NOW, STATUS
from rxdsl.engines.intrinsics import (
    add_after,
    as_floats,
    as_integers,
    as_words,
    call_kernel,
    child_at,
    compiled,
)
from rxdsl.engines.rows import Fault

# What the table of a model holds first: counts, rows, kernels, and the addresses of its lists.
CHANNELS, VARIABLES, SPECIES, DEPTH, FIRST_LEAF, NODES, COUNTS, MOMENTS, CROSS, DRAWS = range(10)
STATE, WORK, REFILL, FOLLOW_UP, RECORDS, CHANGES, READERS_AT, READERS, PAIRS_AT, PAIRS = range(
    10, 20
)
INTEGRATING, ENTRIES = range(20, 22)
# The record of a channel. Its rate is constant * first * (second - less).
CONSTANT, FIRST, SECOND, LESS, START, STOP, LACKING, FOLLOWED, RECORD = range(9)
# The rows from STATE on.
FRESH, LAST_TIME, ALARM, ORIGIN, SCALE, TOTAL, PENDING, DRAWN = range(8)
BATCH = 64  # draws made at once
BAD_RATE, NO_REACTANT = 5, 6
assert (BAD_RATE, NO_REACTANT) == (Fault.BAD_RATE, Fault.NO_REACTANT)
HEADROOM, SLACK = 0.06, 0.88  # a bound starts this far above a count, and is loose below this share


@compiled
def _advance(address: int, table_address: int, budget: int) -> int:
    block, table = as_floats(address), as_words(table_address)
    channels, variables, species, depth = (
        table[CHANNELS],
        table[VARIABLES],
        table[SPECIES],
        table[DEPTH],
    )
    records, changes = as_integers(table[RECORDS]), as_integers(table[CHANGES])
    readers_at, readers = as_integers(table[READERS_AT]), as_integers(table[READERS])
    pairs_at, pairs = as_integers(table[PAIRS_AT]), as_integers(table[PAIRS])
    x, state = as_floats(address + 8 * table[COUNTS]), as_floats(address + 8 * table[STATE])
    moments, cross = as_floats(address + 8 * table[MOMENTS]), as_floats(address + 8 * table[CROSS])
    draws, work = as_floats(address + 8 * table[DRAWS]), address + 8 * table[WORK]
    high, waste = as_floats(work), as_floats(work + 8 * variables)
    earlier, weights = as_floats(work + 16 * variables), as_words(work + 24 * variables)
    tree_at = (work + 24 * variables + 8 * channels + 63) & -64
    tree, first_leaf, integrating = as_integers(tree_at), table[FIRST_LEAF], table[INTEGRATING]

    def rate(channel: int, values: Any) -> float:
        at = channel * RECORD
        second = values[records[at + SECOND]] - records[at + LESS]
        return block[records[at + CONSTANT]] * values[records[at + FIRST]] * second

    def reweigh(channel: int, scale: float) -> int:
        change = math.ceil(min(rate(channel, high) * scale, 2.0**40)) - weights[channel]
        weights[channel] += change
        entry = first_leaf * 16 + channel  # entry e leads to node e + 1
        for _ in range(depth if change else 0):
            add_after(tree_at, entry >> 4, entry & 15, change)
            entry = (entry >> 4) - 1
        return change

    def bound(variable: int) -> None:
        room = HEADROOM * x[variable]
        high[variable] = x[variable] + (math.floor(room) if variable < species else room)
        waste[variable] = 0.0

    def rebound(variable: int, scale: float) -> int:
        bound(variable)
        change = 0
        for at in range(readers_at[variable], readers_at[variable + 1]):
            change += reweigh(readers[at], scale)
        return change

    def integrate(variable: int, change: float, time: float) -> None:
        """By parts: the area under x is x t minus the sum of its jumps times their times."""
        for pair in range(pairs_at[variable], pairs_at[variable + 1]):
            cross[pair] += change * (x[pairs[pair]] * time - moments[pairs[pair]])
        moments[variable] += change * time

    now, last, origin = block[NOW], state[LAST_TIME], state[ORIGIN]
    scale, total, pending, drawn = (
        state[SCALE],
        int(state[TOTAL]),
        state[PENDING],
        int(state[DRAWN]),
    )
    stop, passes, lowest = min(block[NEXT], state[ALARM]), 0, 16 * channels + 4096
    rebuilding = state[FRESH] > 0
    if rebuilding:
        state[FRESH], pending = 0.0, 0.0
        for variable in range(variables):
            bound(variable)
            earlier[variable] = x[variable]
        high[variables - 1] = 1.0
    mean_wait = scale / total
    while passes < budget and not block[STATUS]:
        if pending:  # a candidate at `now`, whose lot is this number from one to two
            if now >= stop:
                break
            place = (pending - 1.0) * total
            whole, node, pending = int(place), 0, 0.0
            fraction = place - whole
            for _ in range(depth):
                entry = node * 16 + child_at(tree_at, node, whole)
                whole, node = whole - tree[entry], entry + 1
            channel = node - 1 - first_leaf * 16
            at, change = channel * RECORD, 0
            if whole + fraction >= rate(channel, x) * scale:
                for variable in (records[at + FIRST], records[at + SECOND]):
                    if x[variable] < SLACK * high[variable]:
                        waste[variable] += 1.0
                        if 4 * waste[variable] > readers_at[variable + 1] - readers_at[variable]:
                            change += rebound(variable, scale)
            elif records[at + LACKING] and block[records[at + LACKING]]:
                block[STATUS] = NO_REACTANT + FAULT_KINDS * channel
            else:
                last = now
                for term in range(records[at + START], records[at + STOP]):
                    variable, by = changes[2 * term], changes[2 * term + 1]
                    if integrating:
                        integrate(variable, by, now - origin)
                    x[variable] += by
                    if x[variable] > high[variable]:
                        change += rebound(variable, scale)
                if records[at + FOLLOWED]:
                    block[NOW] = now
                    call_kernel(table[FOLLOW_UP], address, 0, 1, 1, 0)
                    for variable in range(species, variables - 2):
                        if integrating:
                            new, x[variable] = x[variable], earlier[variable]
                            integrate(variable, new - x[variable], now - origin)
                            x[variable] = earlier[variable] = new
                        if x[variable] > high[variable]:
                            change += rebound(variable, scale)
                    if block[EVENT] < math.inf:
                        break
            if change:
                total += change
                rebuilding, mean_wait = not lowest < total < 2**31, scale / total
        if rebuilding:
            bounded, total, rebuilding = 0.0, 0, False
            for channel in range(channels):
                bounded += rate(channel, high)
                weights[channel] = 0
            if not bounded < math.inf:
                block[STATUS] = BAD_RATE + FAULT_KINDS * channels
                break
            for entry in range(16 * table[NODES]):
                tree[entry] = 0
            scale = 2.0**27 / max(bounded, 1e-290)
            for channel in range(channels):
                total += reweigh(channel, scale)
            mean_wait = scale / total
        if not drawn:
            call_kernel(table[REFILL], address, 0, 1, 1, 0)
            drawn = BATCH
        drawn, passes = drawn - 1, passes + 1
        now, pending = now - draws[BATCH + drawn] * mean_wait, draws[drawn]
    block[NOW], state[LAST_TIME], state[SCALE], state[TOTAL] = now, last, scale, total
    state[PENDING], state[DRAWN] = pending, drawn
    if state[ALARM] <= min(now, block[END]) and state[ALARM] < block[EVENT]:
        block[EVENT] = state[ALARM]
    return passes << 32 | (now >= stop or block[STATUS] > 0 or block[EVENT] < math.inf)


def _kernel(block: int, rows: int, watched: int, budget: int, table: int) -> int:
    """A kernel for one lane. The state is that of just before NOW, the next candidate's time."""
    return _advance(block, table, budget)


advance = cached(CFunc(_kernel, ((types.int64,) * 5, types.int64), {}, {"error_model": "numpy"}))
with enable_jit():
    advance.compile()
