"""Rejects rows that hold a statistic of other rows, labelled or not."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from rxdsl.model.tables import cells, vocabulary
from rxdsl.model.tables.cells import Cell, as_text
from rxdsl.model.tables.grid import SKIP_ROW_HINT, Grid
from rxdsl.model.tables.layout import SAMPLED_ROW_COUNT, Layout, is_numeric_column
from rxdsl.model.tables.usage import TableUsage

FOOTER_ROW_COUNT = 10
MAX_GROUP_SIZE = 100  # rows that one statistic is compared with
MAX_TESTED_ROWS = 10  # of one label
MAX_SUMMARY_BLOCK = 3  # mean, SD and N
MAX_ROUNDING_RTOL = 0.05
# Slices of the statistics that `_accumulate_statistics` returns.
MEAN = slice(0, 1)
SUM = slice(1, 2)
MEAN_AND_SUM = slice(0, 2)
SPREADS = slice(2, 7)
MOMENTS = slice(0, 7)
EXTREMES = slice(7, 9)


@dataclass(frozen=True)
class SummaryCheck:
    """An `index` counts the data rows from 0."""

    layout: Layout
    used_columns: Collection[int]
    usage: TableUsage
    decimal_mark: str | None

    def reject_summary_rows(self) -> None:
        for column, name in enumerate(self.layout.header.names):
            if column not in self.used_columns or column not in self._value_columns:
                column_cells = self._grid.get_cells(self.layout.data_rows, column)
                is_notes = vocabulary.NOTES_HEADING.fullmatch(name) is not None
                self._reject_labelled_rows(column, column_cells, is_notes)
                if not is_notes and self.usage.has_measurements:
                    self._reject_unlabelled_rows(column, column_cells)
        if self.usage.has_measurements:
            self._reject_detached_rows()

    @property
    def _grid(self) -> Grid:
        return self.layout.header.grid

    def _reject_labelled_rows(self, column: int, column_cells: list[Cell], is_notes: bool) -> None:
        labels = dict.fromkeys(column_cells)
        statistic_labels = [
            label
            for label in labels
            if isinstance(label, str)
            and not cells.PLAIN.fullmatch(label)
            and vocabulary.STATISTIC_WORD.search(label)
        ]
        is_compared = any(one.casefold() in self.usage.compared_labels for one in statistic_labels)
        if not statistic_labels or (is_compared and column in self.used_columns):
            return
        ordinary_labels = [as_text(label) for label in labels.keys() - statistic_labels]
        statistics = {_get_statistic_word(label) for label in statistic_labels}
        if not ordinary_labels and len(statistics) == 1:  # a table of means
            return
        numbers_replicates = bool(ordinary_labels) and all(
            not label or cells.is_number(label) or vocabulary.REPLICATE_LABEL.fullmatch(label)
            for label in ordinary_labels
        )
        indices_by_label: dict[Cell, list[int]] = {label: [] for label in statistic_labels}
        for index, cell in enumerate(column_cells):
            if cell in indices_by_label:
                indices_by_label[cell].append(index)
        excluded = {index for indices in indices_by_label.values() for index in indices}
        for label in statistic_labels:
            indices = indices_by_label[label]
            is_named = not is_notes and self._names_statistic(
                label, column, indices, numbers_replicates
            )
            if is_named or self._holds_statistics(label, indices[:MAX_TESTED_ROWS], excluded):
                cause = f"is labelled `{label}`, and looks like a summary"
                hint = f"{SKIP_ROW_HINT}; if it is a measurement, give it another label"
                raise self._grid.make_row_error(
                    self.layout.data_rows[indices[0]], column, cause, hint
                )

    def _names_statistic(
        self, label: str, column: int, indices: list[int], numbers_replicates: bool
    ) -> bool:
        """Whether the label and its position mark a summary, whatever the row's values are."""
        row = self.layout.data_rows[indices[0]]
        starts_row = all(cell == "" for cell in self._grid.rows[row][:column])
        is_whole_label = vocabulary.STATISTIC_LABEL.fullmatch(label) is not None
        is_named_column = bool(self.layout.header.names[column])
        precedes_values = starts_row or (is_named_column and column <= self._last_used_column)
        if self.usage.has_measurements and vocabulary.DEFINITE_STATISTIC_WORD.search(label):
            return precedes_values or (is_named_column and is_whole_label)
        if not is_whole_label or (label in ("N", "n") and not numbers_replicates):  # may mean no
            return False
        if vocabulary.EXTREME_LABEL.fullmatch(label) and column in self.used_columns:  # a top dose
            return False
        first_footer_index = max(1, len(self.layout.data_rows) - FOOTER_ROW_COUNT)
        is_footer = starts_row and len(indices) == 1 and indices[0] >= first_footer_index
        return is_footer or (precedes_values and numbers_replicates and indices[0] > 1)

    def _holds_statistics(self, label: str, indices: list[int], excluded: set[int]) -> bool:
        """Whether most of these rows equal the named statistic of the rows that precede them."""
        word = _get_statistic_word(label)
        if vocabulary.COUNT_WORD.fullmatch(word):
            return False
        if vocabulary.EXTREME_LABEL.fullmatch(word):
            selection = EXTREMES
        elif vocabulary.TOTAL_WORD.search(word):
            selection = SUM
        else:
            selection = SPREADS if vocabulary.SPREAD_WORD.search(word) else MEAN
        match_count = 0
        for index in indices:
            preceding = range(index - 1, max(-1, index - MAX_GROUP_SIZE - 1), -1)
            last = next((other for other in preceding if other not in excluded), -1)
            group = list(takewhile(lambda i: i not in excluded, range(last, preceding.stop, -1)))
            match_count += bool(self._match_statistics(index, group, selection).any())
        return 2 * match_count > len(indices)

    def _reject_unlabelled_rows(self, column: int, column_cells: list[Cell]) -> None:
        """Look for a row without the sample name or number that the preceding rows have."""
        name = self.layout.header.names[column]
        if "" not in column_cells or column_cells[0] == "" or column in self.used_columns:
            return
        is_first_column = not any(self.layout.header.names[:column])
        if not is_first_column and (
            not name or is_numeric_column(column_cells[:SAMPLED_ROW_COUNT])
        ):
            return
        run_start = 0  # of the labelled rows that precede `index`
        for index, cell in enumerate(column_cells):
            if cell != "":
                continue
            row = self.layout.data_rows[index]
            group = list(range(index - 1, max(run_start, index - MAX_GROUP_SIZE) - 1, -1))
            is_detached = self._grid.follows_blank_line(row)
            is_footer = column < self._last_used_column and not run_start
            is_footer = is_footer and all(other == "" for other in column_cells[index:])
            if len(group) > 1 and (
                is_footer or is_detached or self._match_statistics(index, group).any()
            ):
                heading = f"`{name}`" if name else "label"
                cause = f"has no {heading}, unlike the rows above it, and may be a summary"
                hint = f"{SKIP_ROW_HINT}; if it is a measurement, fill in its {heading}"
                raise self._grid.make_row_error(row, None, cause, hint)
            run_start = index + 1

    def _reject_detached_rows(self) -> None:
        """Look for a short block, after a blank line, that summarises the whole block above."""
        rows = self.layout.data_rows
        starts = [i for i, row in enumerate(rows) if not i or self._grid.follows_blank_line(row)]
        bounds = [*starts, len(rows)]
        for previous_start, start, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
            group = list(range(start - 1, previous_start - 1, -1))
            if end - start > min(MAX_SUMMARY_BLOCK, len(group)):
                continue
            selection = MEAN_AND_SUM if len(group) > 2 else MEAN  # 3 follows 1 and 2 anyway
            if self._match_statistics(start, group, selection)[-1:].any():
                cause = "equals the mean or the sum of the block above it"
                hint = f"{SKIP_ROW_HINT}; if it is a measurement, remove the blank line above it"
                raise self._grid.make_row_error(rows[start], None, cause, hint)

    @cached_property
    def _last_used_column(self) -> int:
        return max(self.used_columns, default=len(self.layout.header.names))

    @cached_property
    def _value_columns(self) -> list[int]:
        """The used columns that hold numbers and no labels."""
        return [
            column
            for column in self.used_columns or range(len(self.layout.header.names))
            if is_numeric_column(
                sample := self._grid.get_cells(self.layout.data_rows[:SAMPLED_ROW_COUNT], column)
            )
            and not any(map(cells.is_label, sample))
        ]

    def _read_values(self, indices: list[int]) -> NDArray[np.float64]:
        """Return the numbers by (row, value column), with NaN for any other cell."""
        rows = [self.layout.data_rows[index] for index in indices]
        columns = [self._grid.get_cells(rows, column) for column in self._value_columns]
        mark = self.decimal_mark or "."
        values = [[cells.as_number(cell, mark) for cell in column] for column in columns]
        return np.array(values, float).reshape(len(columns), len(rows)).T

    def _match_statistics(
        self, index: int, group: list[int], selection: slice = MOMENTS
    ) -> NDArray[np.bool_]:
        """Whether row `index` is a statistic of the first 2, 3, ... rows of `group`."""
        if len(group) < 2:
            return np.zeros(0, bool)
        row = self.layout.data_rows[index]
        (candidate,) = self._read_values([index])
        rounding = [cells.get_rounding(self._grid.get_cell(row, c)) for c in self._value_columns]
        tolerance = np.minimum(rounding, MAX_ROUNDING_RTOL * np.abs(candidate))
        values = self._read_values(group)
        with np.errstate(all="ignore"):
            statistics = _accumulate_statistics(values)[selection]
            is_equal = np.abs(statistics - candidate) <= tolerance + 1e-9 * np.abs(candidate)
        is_constant = np.logical_and.accumulate(values == values[0])
        is_consistent = is_equal | (is_constant & (candidate == values[0])) | np.isnan(candidate)
        is_evidence = is_equal & ~is_constant
        return (is_consistent.all(axis=2) & is_evidence.any(axis=2)).any(axis=0)[1:]


def _get_statistic_word(label: str) -> str:
    match = vocabulary.STATISTIC_WORD.search(label)
    assert match is not None
    return match[0].casefold()


def _accumulate_statistics(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return statistics of the first 1, 2, ... rows, by (statistic, row count, column)."""
    counts = np.cumsum(~np.isnan(values), axis=0)
    sums = np.nancumsum(values, axis=0)
    means = sums / counts
    squared_deviations = np.nancumsum(values**2, axis=0) - counts * means**2
    sample_sds = np.sqrt(np.maximum(squared_deviations, 0) / (counts - 1))
    population_sds = sample_sds * np.sqrt(1 - 1 / counts)
    standard_errors = sample_sds / np.sqrt(counts)
    cvs = sample_sds / means
    spreads = [sample_sds, population_sds, standard_errors, cvs, 100 * cvs]
    return np.array([means, sums, *spreads, np.fmin.accumulate(values), np.fmax.accumulate(values)])
