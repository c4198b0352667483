"""The rows of an experiment: the conditions of each, from a data file or from scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rxdsl.diagnostics import Span, choose_from, mistake
from rxdsl.model.expr import Expr, symbol
from rxdsl.model.tables import Table
from rxdsl.syntax.spelling import normalize_mu

Array = NDArray[Any]
TITLES = "condition"  # a column of data that names the conditions of each row
ROW = "row value "  # starts the symbol of a condition or a data column


def row_value(name: str) -> Expr:
    return symbol(f"{ROW}{name}")


def tidied(grid: Array) -> Array:
    """A computed grid with the digits that a person would write, so that it has 0.3 exactly."""
    return np.array([float(f"{point:.14g}") for point in grid.tolist()])


def comparable(column: Array) -> Array:
    """Comparison keys: labels keep their letter case, and numbers have 11 significant digits."""
    text = (
        normalize_mu(cell) if isinstance(cell, str) else f"{cell + 0.0:.11g}"
        for cell in column.tolist()
    )
    return np.array(list(text))


def groups(columns: Sequence[Array], size: int) -> tuple[Array, Array]:
    """Rows that agree in every column: the first row of each group, and the group of each row."""
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    keys = np.array([np.zeros(size, int), *codes]).T
    _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    rank = np.argsort(np.argsort(first))
    return np.sort(first), rank[group.ravel()]


@dataclass(frozen=True, eq=False)
class Frame:
    size: int = 1
    values: Mapping[Expr, Array] = field(default_factory=dict)
    conditions: Mapping[str, Array] = field(default_factory=dict)  # what tells rows apart
    logarithmic: frozenset[str] = frozenset()  # conditions that come from `logspace`
    table: Table | None = None
    lines: Array | None = None  # each row's place in the table
    titles: Array | None = None  # from a column `condition`; they stand for what they decide

    @property
    def varying(self) -> list[str]:
        return [name for name, cells in self.conditions.items() if (cells != cells[:1]).any()]

    def column(self, name: str, span: Span) -> Array:
        """A condition, or any column of the data."""
        if name in self.conditions:
            return self.conditions[name]
        if self.table is None or not self.table.has(name):
            hint = choose_from(name, self.conditions) if self.conditions else None
            raise mistake("unknown-name", f"these rows have no `{name}`", span, hint)
        numeric = self.table.is_numeric(name)
        return np.asarray(self.table.numbers(name, True) if numeric else self.table.texts(name))[
            self.lines
        ]

    def get_labels(self, name: str, span: Span) -> tuple[Array, Array]:
        """Return the labels of a column in these rows, and in all rows of their data file."""
        cells = self.conditions.get(name)
        is_number_condition = cells is not None and cells.dtype.kind == "f"
        if is_number_condition or self.table is None or not self.table.has(name):
            cells = self.column(name, span)
            return cells, cells
        file_labels = np.array(self.table.texts(name))
        return file_labels[self.lines], file_labels

    def take(self, rows: Array) -> Frame:
        return replace(
            self,
            size=len(rows),
            values={key: cells[rows] for key, cells in self.values.items()},
            conditions={name: cells[rows] for name, cells in self.conditions.items()},
            lines=None if self.lines is None else self.lines[rows],
            titles=None if self.titles is None else self.titles[rows],
        )

    def crossed(self, name: str, grid: Array, logarithmic: bool) -> Frame:
        """Each row once for every value of a condition."""
        repeated, cells = (
            self.take(np.repeat(np.arange(self.size), len(grid))),
            np.tile(grid, self.size),
        )
        return replace(
            repeated,
            values={**repeated.values, row_value(name): cells},
            conditions={**repeated.conditions, name: cells},
            logarithmic=self.logarithmic | {name} if logarithmic else self.logarithmic,
        )

    def series(self, along: str) -> list[Array]:
        """The rows that differ only in one condition, each set in its order."""
        others = [comparable(self.conditions[name]) for name in self.varying if name != along]
        _, group = groups(others, self.size)
        order = np.lexsort((self.conditions[along], group))
        return np.split(order, np.flatnonzero(np.diff(group[order])) + 1)

    def label(self, row: int, names: Sequence[str] | None = None) -> str:
        names = tuple(self.varying if names is None else names)
        covered, titles = _titled(self, names) if self.titles is not None else ((), None)
        cells = {name: self.conditions[name][row] for name in names if name not in covered}
        said = [f"{name} = {x if isinstance(x, str) else f'{x:.6g}'}" for name, x in cells.items()]
        return ", ".join(said if titles is None else [titles[row], *said])


@lru_cache(maxsize=16)
def _titled(frame: Frame, names: tuple[str, ...]) -> tuple[list[str], Array | None]:
    """Those of the conditions that a row's title decides, and what to call each row for them."""
    assert frame.titles is not None
    first, kind = groups([comparable(frame.titles)], frame.size)
    covered = [n for n in names if (frame.conditions[n] == frame.conditions[n][first][kind]).all()]
    group = groups([frame.conditions[name][first] for name in covered], len(first))[1]
    if not covered or np.bincount(group).max() > 3:
        return [], None
    alike: dict[int, list[str]] = {}
    for number, title in zip(group.tolist(), frame.titles[first].tolist(), strict=True):
        alike.setdefault(number, []).append(title)
    return covered, np.array([" or ".join(alike[number]) for number in group.tolist()])[kind]
