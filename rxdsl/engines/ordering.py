"""The order in which to eliminate unknowns, and the entries that elimination fills in."""

import heapq
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rxdsl.model.expr import Expr


@dataclass(frozen=True, slots=True)
class Pivot:
    """An unknown, and the later ones that have an entry in its row and in its column."""

    unknown: Expr
    right: set[Expr]
    below: set[Expr]


class TooMuchFill(Exception):
    """Factorising would take more operations than allowed."""


def markowitz(
    matrix: Mapping[Expr, Iterable[Expr]], most: float = math.inf, filling: bool = True
) -> list[Pivot]:
    """Pivots on the diagonal, in the greedy order that keeps the fill small.

    Without `filling`, they describe incomplete factors, which have only the matrix's own entries.
    """
    rows = {i: set(row) - {i} for i, row in matrix.items()}
    columns: dict[Expr, set[Expr]] = {i: set() for i in matrix}
    for i, row in rows.items():
        for j in row:
            columns[j].add(i)
    unknowns, pivots = list(matrix), []
    number = {unknown: index for index, unknown in enumerate(unknowns)}

    def priority(i: Expr) -> tuple[int, int]:
        return len(rows[i]) * len(columns[i]), number[i]

    queue = sorted(map(priority, unknowns))
    while queue:
        offered = heapq.heappop(queue)
        k = unknowns[offered[1]]
        if k not in rows or offered != priority(k):
            continue
        right, below = rows.pop(k), columns.pop(k)
        pivots.append(Pivot(k, right, below))
        if (most := most - offered[0]) < 0:
            raise TooMuchFill
        for lines, crossed, gained in ((rows, below, right), (columns, right, below)):
            for i in crossed:
                lines[i].update(gained if filling else ())
                lines[i] -= {i, k}
        for changed in right | below:
            heapq.heappush(queue, priority(changed))
    return pivots


def operations(pivots: Iterable[Pivot]) -> int:
    """The multiplications in one factorisation."""
    return sum((len(pivot.right) + 1) * len(pivot.below) + 1 for pivot in pivots)
