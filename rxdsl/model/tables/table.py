"""The columns of a data file, converted when they are asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rxdsl.diagnostics import Diagnostic, Span, StudyError, mistake
from rxdsl.model.tables import cells
from rxdsl.model.tables.cells import Cell
from rxdsl.model.tables.clock import parse_clock_times
from rxdsl.model.tables.columns import ColumnIndex
from rxdsl.model.tables.grid import MOST_REPORTED, Grid, Position, bounded
from rxdsl.model.tables.header import spelling
from rxdsl.model.tables.usage import StudyUnits
from rxdsl.model.tables.vocabulary import parse_molar_unit, parse_time_unit


@dataclass(frozen=True, eq=False)
class Table:
    """Data rows in file order, counted from 0. Each replicate column gives a row of its own."""

    path: Path
    digest: str  # SHA-256 of the file
    _column_index: ColumnIndex = field(repr=False)
    _columns: dict[str, list[int]] = field(repr=False)  # of the names that the experiment uses
    _units: StudyUnits = field(repr=False)
    _other_columns: dict[str, list[int]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self._records)

    @property
    def headings(self) -> list[str]:
        return [name for name in self._column_index.layout.header.names if name]

    def has(self, name: str) -> bool:
        return name in self._columns or self._column_index.has(name)

    def numbers(self, name: str, allow_empty: bool = False) -> NDArray[np.float64]:
        """Finite values, with NaN for empty cells where those are allowed.

        Clock times, and times under a row of units, are converted to the study's time unit.
        """
        column = self._cells(name)
        mark = self._find_decimal_mark(column)
        values = np.array([cells.as_number(cell, mark) for cell in column], dtype=np.float64)
        if _has_clock_times(column):
            self._read_clock_times(name, column, values)
        else:
            self._require_amount_unit(name)
            values *= self.get_time_factor(name)
        unread = np.flatnonzero(~np.isfinite(values)).tolist()
        bad = [row for row in unread if not (allow_empty and cells.is_empty(column[row]))]
        self._refuse(name, bad, column, "write a number, or delete the row")
        return values

    def texts(self, name: str) -> list[str]:
        """Labels, of which `NA`, `null` and `-` are three. Only a blank cell is missing."""
        labels = [cells.as_label(cell) for cell in self._cells(name)]
        invalid_labels = {label for label in set(labels) if not label or cells.is_error(label)}
        invalid_rows = [row for row, label in enumerate(labels) if label in invalid_labels]
        self._refuse(name, invalid_rows, labels, "fill it in on every row")
        return labels

    def get_group_labels(self, name: str) -> list[str]:
        """Return `texts`, but reject a marker such as `NA` if the groups are numbered."""
        labels = self.texts(name)
        if self.is_numeric(name) and any(map(cells.is_number, labels)):
            missing_rows = [row for row, label in enumerate(labels) if cells.is_empty(label)]
            self._refuse(name, missing_rows, labels, "fill it in on every row")
        return labels

    def is_numeric(self, name: str) -> bool:
        """Whether no cell is a label. `numbers` still reports the broken numbers among them."""
        words = map(cells.as_text, filter(cells.is_word, set(self._cells(name))))
        return all(
            cells.SPREADSHEET_ERROR.fullmatch(word)
            or cells.INFINITY.fullmatch(word)
            or (word.count(":") == 2 and cells.is_value(word))
            for word in words
        )

    def get_time_factor(self, name: str) -> float:
        """Return the factor from the time unit under the column's name to the study's."""
        study_seconds = parse_time_unit(self._units.time or "")
        for label in self._get_unit_labels(name):
            if study_seconds and (column_seconds := parse_time_unit(label)):
                return column_seconds / study_seconds
        return 1.0

    def get_unconverted_time_factor(self, name: str) -> float:
        """Return the factor to the study's time unit that a unit within `name` still needs."""
        study_seconds = parse_time_unit(self._units.time or "")
        column_seconds = parse_time_unit(name)
        if not (study_seconds and column_seconds):
            return 1.0
        is_converted = self.get_time_factor(name) != 1 or _has_clock_times(self._cells(name))
        return 1.0 if is_converted else column_seconds / study_seconds

    def get_full_name(self, name: str) -> str:
        """Return the name with its units, under which a column is read without conversion."""
        return " ".join([name, *self._get_unit_labels(name)])

    def require_single_column(self, name: str) -> None:
        """Reject replicate columns, named or not, where a single curve is needed."""
        columns = self._column_index.find_columns(name, self._grid.named_at, is_measured=True)
        if len(columns) > 1:
            raise self._column_index.make_duplicate_error(name, columns)

    def find_repeated_rows(self, names: Collection[str]) -> NDArray[np.bool_]:
        """Mark the rows that read the same cells of the file as an earlier row, in all `names`.

        That happens in a merged range, and beside the replicate columns of another name.
        """
        is_repeated = np.zeros(len(self), bool)
        anchors = self._grid.merge_anchors
        if anchors or self._replicate_count > 1:
            seen = set()
            for row in range(len(self)):
                positions = (self._get_position(row, name) for name in names)
                sources = tuple(anchors.get(at, at) if at else None for at in positions)
                is_repeated[row] = sources in seen
                seen.add(sources)
        return is_repeated

    def place(self, row: int, name: str) -> str:
        return f"{self._grid.place(self._records[row][0])}, column `{name}`"

    def span(self, row: int, name: str | None) -> Span:
        """The cell or row in a text file; for a workbook, the study's `data` line."""
        position = None if name is None else self._get_position(row, name)
        return self._grid.span(*position) if position else self._grid.span(self._records[row][0])

    def cell(self, row: int, name: str) -> Cell:
        """Empty if there is no such column, or the row ends before it."""
        position = self._get_position(row, name) if self.has(name) else None
        return self._grid.get_cell(*position) if position else ""

    @cached_property
    def decimal_mark(self) -> str | None:
        return cells.decimal_mark(self._iterate_data_cells())

    @cached_property
    def _evident_decimal_mark(self) -> str | None:
        return cells.decimal_mark(self._iterate_data_cells(), assume_point=False)

    def _iterate_data_cells(self) -> chain[Cell]:
        rows = self._grid.rows
        return chain.from_iterable(rows[row] for row in self._column_index.layout.data_rows)

    def _find_decimal_mark(self, column: list[Cell]) -> str | None:
        has_ambiguous_cell = any(
            isinstance(cell, str) and cell[-4:-3] == "." and cells.AMBIGUOUS.fullmatch(cell)
            for cell in column
        )
        if has_ambiguous_cell and self._grid.allows_thousands_points(column):
            return self._evident_decimal_mark
        return self.decimal_mark

    @property
    def _grid(self) -> Grid:
        return self._column_index.layout.header.grid

    @cached_property
    def _replicate_count(self) -> int:
        return max(map(len, self._columns.values()), default=1)

    @cached_property
    def _records(self) -> list[tuple[int, int]]:
        """The grid row and replicate index of each row. Replicates without a value are left out."""
        data_rows = self._column_index.layout.data_rows
        groups = [columns for columns in self._columns.values() if len(columns) > 1]
        if not groups:
            return [(row, 0) for row in data_rows]
        replicate_columns = [
            [columns[index] for columns in groups if index < len(columns)]
            for index in range(self._replicate_count)
        ]
        records = []
        for row in data_rows:
            indices = [
                index
                for index, columns in enumerate(replicate_columns)
                if not all(cells.is_empty(self._grid.get_cell(row, column)) for column in columns)
            ]
            records += [(row, index) for index in indices or [0]]
        return records

    def _find_columns(self, name: str) -> list[int]:
        if name in self._columns:
            return self._columns[name]
        if name not in self._other_columns:
            columns = self._column_index.find_columns(name, self._grid.named_at, is_measured=False)
            if len(columns) not in (1, self._replicate_count):
                raise self._column_index.make_duplicate_error(name, columns)
            self._column_index.require_paired({**self._columns, name: columns})
            self._other_columns[name] = columns
        return self._other_columns[name]

    def _get_position(self, row: int, name: str) -> Position | None:
        """None where `name` has fewer replicates than another column."""
        grid_row, replicate_index = self._records[row]
        columns = self._find_columns(name)
        if len(columns) == 1:
            return grid_row, columns[0]
        return (grid_row, columns[replicate_index]) if replicate_index < len(columns) else None

    def _cells(self, name: str) -> list[Cell]:
        columns = self._find_columns(name)
        if len(columns) == 1:
            return self._grid.get_cells((row for row, _ in self._records), columns[0])
        return [self.cell(row, name) for row in range(len(self))]

    def _get_unit_labels(self, name: str) -> list[str]:
        return self._column_index.get_unit_labels(name, self._find_columns(name))

    def _require_amount_unit(self, name: str) -> None:
        study_unit = parse_molar_unit(spelling(self._units.amounts or ""))
        for label in self._get_unit_labels(name) if study_unit else ():
            if parse_molar_unit(label) not in (None, study_unit):
                cause = f"the column is in {label}, but the study's `amounts` are in {study_unit}"
                full_name = self.get_full_name(name)
                hint = f'convert it, or read the numbers as written with `data."{full_name}"`'
                raise self._make_cell_error(name, 0, cause, hint)

    def _read_clock_times(self, name: str, column: list[Cell], values: NDArray[np.float64]) -> None:
        """Write the clock times of `column` into `values`, in the study's time unit."""
        make_error = partial(self._make_cell_error, name)
        seconds = parse_clock_times(column, self.get_full_name(name), make_error)
        if not seconds:
            return
        first_row = next(iter(seconds))
        study_seconds = parse_time_unit(self._units.time or "")
        if study_seconds is None:
            cause = f"`{column[first_row]}` is a clock time, but the study has no known time unit"
            hint = 'set `time = "min"` in the `study` block, or "s", "h" or "days"'
            raise make_error(first_row, cause, hint)
        number_rows = np.flatnonzero(np.nan_to_num(values))
        if number_rows.size:
            cause = f"`{cells.as_text(column[number_rows[0]])}` is a number among clock times"
            raise make_error(int(number_rows[0]), cause, "write every time as h:mm:ss")
        values[list(seconds)] = np.array(list(seconds.values())) / study_seconds

    def _make_cell_error(self, name: str, row: int, cause: str, hint: str) -> StudyError:
        return mistake("data-cell", f"{self.place(row, name)}: {cause}", self.span(row, name), hint)

    def _refuse(self, name: str, bad: list[int], column: Sequence[Cell], if_empty: str) -> None:
        found: list[Diagnostic] = []
        mark = self._find_decimal_mark(list(column)) if bad else None
        for row in bad[:MOST_REPORTED]:
            cell = column[row]
            if cells.is_empty(cell):
                what = f"`{cell}` counts as empty" if cell else "the cell is empty"
                what, fix = f"{what}, but a value is needed", if_empty
            else:
                what, fix = cells.fault(cell, mark)
            found += self._make_cell_error(name, row, what, fix).diagnostics
        if found:
            raise StudyError(*bounded(found, len(bad), "bad cells in this column"))


def _has_clock_times(column: list[Cell]) -> bool:
    return any(isinstance(cell, str) and ":" in cell for cell in column)
