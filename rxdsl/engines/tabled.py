"""Linear systems that are too large to solve on paper, or whose pivots cannot be fixed ahead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rxdsl.codegen.program import Factorise, Pattern, Solve
from rxdsl.engines.linear import Matrix
from rxdsl.engines.ordering import Pivot
from rxdsl.engines.rows import Stores
from rxdsl.model.expr import Expr, symbol


@dataclass(frozen=True, slots=True)
class Tabled:
    order: list[Expr]
    entries: Stores  # puts the matrix where `factorise` reads it
    factorise: Factorise

    def solve(self, vector: Mapping[Expr, Expr]) -> Solve:
        """`vector` has a row for each unknown, with the right-hand side and then the solution."""
        return Solve(self.factorise.pattern, [vector[unknown] for unknown in self.order])


def tabled(
    matrix: Matrix, pivots: Sequence[Pivot], spare: Mapping[Expr, Expr], pivoting: bool = False
) -> Tabled:
    """Factorising overwrites the `spare` row of each unknown, but leaves the matrix as it is."""
    order = [pivot.unknown for pivot in pivots]
    place = {unknown: index for index, unknown in enumerate(order)}
    columns = [list(range(len(order)))] * len(order) if pivoting else _filled(pivots, place)
    given = {(place[i], place[j]): entry for i, row in matrix.items() for j, entry in row.items()}
    # Networks repeat their rates, so many entries are equal and can share a row.
    rows = {e: symbol(f"matrix entry {n}") for n, e in enumerate(dict.fromkeys(given.values()))}
    factorise = Factorise(
        Pattern(columns, pivoting),
        [spare[unknown] for unknown in order],
        {position: rows[entry] for position, entry in given.items()},
    )
    return Tabled(order, {row: entry for entry, row in rows.items()}, factorise)


def _filled(pivots: Sequence[Pivot], place: Mapping[Expr, int]) -> list[list[int]]:
    columns: list[list[int]] = [[] for _ in pivots]
    for k, pivot in enumerate(pivots):
        columns[k] += [k, *sorted(place[i] for i in pivot.below)]
        for j in pivot.right:
            columns[place[j]].append(k)
    return columns
