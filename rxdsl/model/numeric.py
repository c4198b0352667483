"""Evaluates expressions on NumPy arrays, for work that is not worth compiling."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rxdsl.model.expr import COMPARISONS, Expr, post_order
from rxdsl.model.functions import PRIMITIVES

OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "fma": lambda a, b, c: a * b + c,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
    **COMPARISONS,
    **{name: getattr(np, primitive.numpy) for name, primitive in PRIMITIVES.items()},
}
BLOCK = 2**14  # numbers in an intermediate array; larger ones leave the cache


def evaluate(roots: Iterable[Expr], values: Mapping[Expr, Any]) -> list[Any]:
    """`values` gives every symbol, or a formula around it. Functions must be spelled out."""
    roots = list(roots)
    order = post_order(roots, values)
    last_reader: dict[Expr, Expr | None] = {arg: node for node in order for arg in node.args}
    last_reader |= dict.fromkeys(roots)
    given = {key: values[key] for key in last_reader if key in values}

    def run(done: dict[Expr, Any]) -> list[Any]:
        for node in order:
            args = [done[arg] for arg in node.args]
            if node.op == "symbol":
                raise KeyError(node)
            done[node] = OPERATIONS[node.op](*args) if args else node.value
            for arg in node.args:
                if last_reader[arg] is node:
                    done.pop(arg, None)
        return [done[root] for root in roots]

    arrays = [value for value in given.values() if isinstance(value, np.ndarray)]
    with np.errstate(all="ignore"):
        if max((array.ndim for array in arrays), default=0) != 2 or len(order) < 8:
            return run(given)
        samples = max(len(array) for array in arrays if array.ndim == 2)
        rows = max(array.shape[-1] for array in arrays if array.ndim)
        pieces = min(samples * rows // BLOCK, samples // 2)
        if pieces < 2:
            return run(given)
        split = {key: np.array_split(x, pieces) for key, x in given.items() if _by_sample(x)}
        found = [run(given | {key: x[i] for key, x in split.items()}) for i in range(pieces)]
    return [
        np.concatenate(parts) if _by_sample(parts[0]) else parts[0]
        for parts in zip(*found, strict=True)
    ]


def _by_sample(value: Any) -> bool:
    return np.ndim(value) == 2 and len(value) > 1
