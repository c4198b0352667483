"""Works out a costly formula of parameters and conditions in vector lanes, as for an enhancer.

The formula alone decides what is compiled, so a sample has the same bits in any batch.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from rxdsl.model.expr import CONDITIONS, Expr, depending_on, post_order, substitute, symbol, symbols
from rxdsl.model.frame import Array, Frame
from rxdsl.model.numeric import evaluate
from rxdsl.resources import available_cores

COSTLY, FEWEST_COSTLY = ("exp", "ln", "pow"), 4
LONGEST = 2000  # terms; a longer formula runs from a table, which needs no compiling
WORTH_A_THREAD = 20_000  # results


def by_row(formula: Expr, given: Mapping[Expr, Any], frame: Frame, workers: int | None) -> Any:
    """`given` has numbers, or arrays of shape (sample, 1)."""
    if (plan := _plan(formula, frame)) is None:
        return evaluate([formula], {**given, **frame.values})[0]
    from rxdsl.engines.pairs import LANES, fill
    from rxdsl.engines.threads import pool

    kernel, rows, sampled, listed = plan
    by_sample = np.stack(np.broadcast_arrays(*evaluate(sampled, given)), axis=-1, dtype=float)
    by_sample = by_sample.reshape(-1, len(sampled))
    result = np.empty((len(by_sample), frame.size))
    threads = min(workers or available_cores(), 1 + result.size // WORTH_A_THREAD)

    def work(own: Array, part: Array) -> None:
        fill(kernel.address, _width(), rows, own, listed, np.zeros(rows * LANES + 16), part)

    parts = (np.array_split(whole, threads) for whole in (by_sample, result))
    list((pool().map if threads > 1 else map)(work, *parts))
    return result


def _width() -> int:
    """Several vectors side by side, because each step of such a formula waits for the last."""
    from rxdsl.codegen.native import host

    return 2 * host().register


@lru_cache(maxsize=256)
def _plan(formula: Expr, frame: Frame) -> tuple[Any, int, list[Expr], Array] | None:
    """The kernel, its count of rows, what it is handed for each sample, and its table by row."""
    listed = depending_on([formula], frame.values)
    sampled = depending_on([formula], {*symbols(formula)} - listed)
    outer = {
        x for x in post_order([formula]) if x.op != "number" and not (x in sampled and x in listed)
    }
    inner = post_order([formula], outer)
    if formula.op in CONDITIONS or sum(x.op in COSTLY for x in inner) < FEWEST_COSTLY:
        return None
    from rxdsl.codegen.native import compile_kernel
    from rxdsl.codegen.program import Block, Kernel, Layout

    inputs = dict.fromkeys(arg for x in inner for arg in x.args if arg in outer)
    own, shared = ([x for x in inputs if (x in listed) == side] for side in (False, True))
    slots = {x: symbol(f"input {index}") for index, x in enumerate((*own, *shared))}
    read = {x: slot > 0 if x.op in CONDITIONS else slot for x, slot in slots.items()}
    layout = Layout([result := symbol("the result"), *slots.values()])
    kernel = Kernel((Block({result: substitute([formula], read)[0]}),), longest=LONGEST)
    native = compile_kernel(kernel, layout, _width())
    return native, layout.size, own, np.stack(evaluate(shared, frame.values), axis=-1, dtype=float)
