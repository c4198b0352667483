"""Sparse linear systems, solved on paper so that a kernel only does the arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rxdsl.codegen.vectormath import fma
from rxdsl.engines.ordering import Pivot, markowitz
from rxdsl.model.expr import ZERO, Expr, symbol

Matrix = Mapping[Expr, Mapping[Expr, Expr]]  # unknown -> unknown -> entry; zeros are left out
ON_PAPER = 20_000  # operations in one factorisation; a longer one runs as loops over its pattern


def less_product(value: Expr, a: Expr, b: Expr) -> Expr:
    return -(a * b) if value is ZERO else fma(-a, b, value)


@dataclass(frozen=True, slots=True)
class Factors:
    """L and U in one matrix, with the reciprocals of the pivots on its diagonal."""

    order: list[Expr]
    entries: Matrix

    def solve(self, right: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
        place = {unknown: index for index, unknown in enumerate(self.order)}
        x = dict(right)
        for i in self.order:
            for j in sorted(
                (j for j in self.entries[i] if place[j] < place[i]), key=place.__getitem__
            ):
                x[i] = less_product(x[i], self.entries[i][j], x[j])
        for i in reversed(self.order):
            later = sorted(
                (j for j in self.entries[i] if place[j] > place[i]), key=place.__getitem__
            )
            for j in reversed(later):  # the newest unknown comes last, so the rest need not wait
                x[i] = less_product(x[i], self.entries[i][j], x[j])
            x[i] = x[i] * self.entries[i][i]
        return x

    def in_rows(self) -> tuple[dict[Expr, Expr], Factors]:
        """The stores that keep these factors, and the factors as they are then read."""
        stores: dict[Expr, Expr] = {}  # value -> row

        def kept(entry: Expr) -> Expr:
            return stores.setdefault(entry, symbol(f"factor {len(stores)}"))

        entries = {i: {j: kept(entry) for j, entry in self.entries[i].items()} for i in self.order}
        return {row: entry for entry, row in stores.items()}, Factors(self.order, entries)


def factorise(matrix: Matrix, pivots: Sequence[Pivot] | None = None) -> Factors:
    entries, pivots = {i: dict(row) for i, row in matrix.items()}, pivots or markowitz(matrix)
    for pivot in pivots:
        k = pivot.unknown
        entries[k][k] = 1 / entries[k][k]
        right = [j for j in entries[k] if j in pivot.right]  # a set's order differs between runs
        for i in pivot.below:
            entries[i][k] = entries[i][k] * entries[k][k]
            for j in right:
                entries[i][j] = less_product(entries[i].get(j, ZERO), entries[i][k], entries[k][j])
    return Factors([pivot.unknown for pivot in pivots], entries)
