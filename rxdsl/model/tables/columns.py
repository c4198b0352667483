"""Finds the columns that a name stands for: one, or several replicates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rxdsl.diagnostics import Span, StudyError, choose_from, listing, mistake
from rxdsl.model.tables import cells, vocabulary
from rxdsl.model.tables.cells import Cell, as_text, is_value
from rxdsl.model.tables.header import fold_row, folded, is_comment, spelling
from rxdsl.model.tables.layout import Layout, is_numeric_column

MAX_SPREAD_FRACTION = 0.35  # a second column below this fraction of the first may be its SD
MIN_COMPARED_ROWS = 3
MEAN_RTOL = 0.005  # a mean that was rounded to three digits
LABEL_REPLICATES = "write `rep 1`, `rep 2`, ... in a row under the header"


@dataclass(frozen=True)
class ColumnIndex:
    """Each column has a heading: its label in every header row, from top to bottom."""

    layout: Layout

    def has(self, name: str) -> bool:
        return folded(name) in self._known_names

    def find_columns(self, name: str, span: Span, *, is_measured: bool) -> list[int]:
        """Return the column that holds `name`, or several if it repeats.

        Only a measured quantity has replicate columns; a condition repeats only with its block.
        """
        columns = [
            column
            for first in self._find_by_name(name)
            for column in self._continue_column(name, first, is_measured)
        ] or self._find_by_heading(name)
        if not columns:
            header = self.layout.header
            hint = choose_from(spelling(name), list(dict.fromkeys(filter(None, header.names))))
            message = f"the header at {header.grid.place(header.row)} has no column `{name}`"
            raise mistake("missing-column", message, span, hint)
        columns = self._drop_statistics(columns)
        self._require_replicate_labels(name, columns)
        if len(columns) == 1:
            return columns
        if is_measured:
            self._reject_unlabelled_statistics(name, columns)
        elif self._is_contiguous(columns):
            filled = [c for c in columns if not all(map(cells.is_empty, self._get_cells(c)))]
            if any(self._get_cells(column) != self._get_cells(filled[0]) for column in filled):
                raise self.make_duplicate_error(name, filled)
            return (filled or columns)[:1]
        return columns

    def require_paired(self, columns_by_name: Mapping[str, list[int]]) -> None:
        """Columns that repeat at a distance must lie in equal blocks, as in `time,X,time,X`."""
        repeated = {name: columns for name, columns in columns_by_name.items() if len(columns) > 1}
        names = fold_row(self.layout.header.names)
        for name, columns in repeated.items():
            if self._is_contiguous(columns):
                continue
            names_between = set(names[columns[0] : columns[-1]]) - {""}
            if any(names.count(other) != len(columns) for other in names_between) or any(
                len(other) != len(columns) for other in repeated.values()
            ):
                raise self.make_duplicate_error(name, columns)

    def get_unit_labels(self, name: str, columns: list[int]) -> list[str]:
        """Return the labels under the header that all `columns` share and `name` does not quote."""
        return [
            label
            for label, *others in zip(*(self._headings[c][2:] for c in columns), strict=True)
            if label and set(others) <= {label} and not folded(name).endswith(f" {folded(label)}")
        ]

    def make_duplicate_error(self, name: str, columns: list[int]) -> StudyError:
        first, second = map(self.layout.header.grid.column_label, columns[:2])
        cause = f"columns {first} and {second} are both under the name `{name}`"
        hint = "give each a name of its own, or put the replicates in rows"
        return self._make_error(columns[1], cause, hint)

    def _make_error(self, column: int, cause: str, hint: str) -> StudyError:
        header = self.layout.header
        message = f"{header.grid.place(header.row)}: {cause}"
        return mistake("duplicate-column", message, header.grid.span(header.row, column), hint)

    @cached_property
    def _headings(self) -> list[tuple[str, ...]]:
        """The label above the header, the name, and the labels below; blank if there is none."""
        header = self.layout.header
        group_labels = self._read_group_labels()
        levels = [group_labels, header.continued_names]
        for row in self.layout.subheader_rows:
            labels = self._read_labels(row)
            for column, name in enumerate(header.continued_names):
                if labels[column] == name:  # merged over both rows
                    labels[column] = ""
                elif column and name and header.continued_names[column - 1] == name:
                    labels[column] = labels[column] or labels[column - 1]
            levels.append(labels)
        return list(zip(*levels, strict=True))

    def _read_labels(self, row: int) -> list[str]:
        header = self.layout.header
        row_cells = (header.grid.get_cell(row, column) for column in range(len(header.names)))
        return ["" if cells.is_empty(cell) else spelling(as_text(cell)) for cell in row_cells]

    def _read_group_labels(self) -> list[str]:
        """The row above the header, such as `,WT,,KO,`, with each label continued to the right."""
        header = self.layout.header
        grid, row = header.grid, header.row - 1
        if row < 0 or is_comment(grid.rows[row]):
            return [""] * len(header.names)
        if grid.follows_blank_line(header.row) and grid.rows[row][0] != "":  # a title
            return [""] * len(header.names)
        return grid.continue_labels(row, self._read_labels(row))

    def _get_aliases(self, column: int) -> set[str]:
        """Each run of a heading's labels names the column: `X`, `Mean` and `X Mean`."""
        labels = list(dict.fromkeys(filter(None, self._headings[column])))
        group_label, name = self._headings[0][:2]
        is_under_title = bool(name and group_label) and self._headings[column][0] == group_label
        return {
            " ".join(labels[start:end])
            for start in range(len(labels))
            for end in range(start + 1, len(labels) + 1)
        } - ({group_label} if is_under_title else set())

    @cached_property
    def _known_names(self) -> set[str]:
        columns = range(len(self._headings))
        return {folded(alias) for column in columns for alias in self._get_aliases(column)}

    def _find_by_name(self, name: str) -> list[int]:
        header = self.layout.header
        columns = [column for column, own in enumerate(header.names) if own == spelling(name)]
        if not columns:
            taken = {spelling(other) for other in header.wanted}  # `K` cannot stand for `k` as well
            columns = [
                column
                for column, own in enumerate(header.names)
                if folded(own) == folded(name) and own not in taken
            ]
            if len({header.names[column] for column in columns}) > 1:
                raise self.make_duplicate_error(name, columns)
        return columns

    def _find_by_heading(self, name: str) -> list[int]:
        header = self.layout.header
        if folded(name) in fold_row(header.names) or not self.has(name):
            return []
        columns = range(len(header.names))
        exact = [column for column in columns if spelling(name) in self._get_aliases(column)]
        return exact or [c for c in columns if folded(name) in map(folded, self._get_aliases(c))]

    def _continue_column(self, name: str, first: int, is_measured: bool) -> list[int]:
        """Return column `first`, and the unnamed numeric columns that its name extends over."""
        header = self.layout.header
        end = first + 1
        while end < len(header.names) and not header.names[end] and header.continued_names[end]:
            end += 1
        columns = [first]
        follows_gap = False
        for column in range(first + 1, end):
            has_own_label = self._headings[column][2:] != self._headings[first][2:]
            if not has_own_label and (not is_measured or self._has_labels(first)):
                break
            column_cells = self._get_cells(column)
            is_censored = all(cells.CENSORED.fullmatch(as_text(cell)) for cell in column_cells)
            if not is_numeric_column(column_cells) and not is_censored:
                follows_gap = True
            elif has_own_label or not follows_gap or header.is_group_bounded(first, end):
                # An empty replicate is kept, so that later ones stay paired with other columns.
                columns += [c for c in range(columns[-1] + 1, column) if not self._has_labels(c)]
                columns.append(column)
            elif 2 * sum(map(is_value, column_cells)) > len(column_cells):
                label = header.grid.column_label(column)
                cause = f"column {label} has no name, and may be a replicate of `{name}`"
                hint = f"name it `{name}` if it is one, and otherwise give it a name of its own"
                raise self._make_error(column, cause, hint)
        return columns

    def _get_cells(self, column: int) -> list[Cell]:
        return self.layout.header.grid.get_cells(self.layout.data_rows, column)

    def _has_labels(self, column: int) -> bool:
        column_cells = self._get_cells(column)
        return not is_numeric_column(column_cells) and any(map(cells.is_label, column_cells))

    def _is_contiguous(self, columns: list[int]) -> bool:
        names = self.layout.header.names
        return not any(names[c] for c in set(range(columns[0], columns[-1])).difference(columns))

    def _get_differing_levels(self, columns: list[int]) -> list[list[str]]:
        levels = zip(*(self._headings[column] for column in columns), strict=True)
        return [list(labels) for labels in levels if len(set(labels)) > 1]

    def _drop_statistics(self, columns: list[int]) -> list[int]:
        """Keep the replicates of `rep 1, rep 2, Mean, SD`, and the value of `nM, SD`."""
        statistics = {
            column: label
            for labels in self._get_differing_levels(columns)
            for column, label in zip(columns, labels, strict=True)
            if vocabulary.STATISTIC_LABEL.fullmatch(label)
            and not vocabulary.EXTREME_LABEL.fullmatch(label)
        }
        remaining = [column for column in columns if column not in statistics]
        return remaining if len(remaining) > 1 or remaining == columns[:1] else columns

    def _require_replicate_labels(self, name: str, columns: list[int]) -> None:
        for labels in self._get_differing_levels(columns):
            distinct_labels = list(dict.fromkeys(labels))
            if vocabulary.are_replicate_labels(distinct_labels):
                continue
            label = next(filter(None, distinct_labels))
            column = columns[labels.index(label)]
            full_name = min(
                (alias for alias in self._get_aliases(column) if _has_words(alias, name, label)),
                key=len,
                default=label,
            )
            cause = f"`{name}` has the sub-columns {listing(filter(None, distinct_labels))}"
            hint = f'read one as `data."{full_name}"`; label replicates `rep 1`, `rep 2`, ...'
            raise self._make_error(column, cause, hint)

    def _reject_unlabelled_statistics(self, name: str, columns: list[int]) -> None:
        """Prism writes mean, SD and N under one name, exactly as it writes replicates."""
        if self._get_differing_levels(columns):
            return
        values = np.array(
            [[cells.as_number(cell, ".") for cell in self._get_cells(c)] for c in columns], float
        )
        values = values[:, np.isfinite(values).all(axis=0)]
        if values.shape[1] >= MIN_COMPARED_ROWS and _resembles_spread(values[0], values[1]):
            cause = f"the columns of `{name}` may be replicates, or a mean and its error"
            hint = f"for replicates, {LABEL_REPLICATES}; otherwise give each a name of its own"
            raise self._make_error(columns[1], cause, hint)
        for index in range(2, len(columns)):
            varying_count = np.count_nonzero(np.ptp(values[:index], axis=0))
            if varying_count > 1 and _resembles_mean(values[:index], values[index]):
                label = self.layout.header.grid.column_label(columns[index])
                cause = f"column {label} equals the mean of the preceding columns of `{name}`"
                hint = f"name it `Mean`; if it is a replicate, {LABEL_REPLICATES}"
                raise self._make_error(columns[index], cause, hint)


def _has_words(alias: str, *words: str) -> bool:
    return all(f" {folded(word)} " in f" {folded(alias)} " for word in words)


def _resembles_spread(means: np.ndarray, spreads: np.ndarray) -> bool:
    is_small = spreads.sum() < MAX_SPREAD_FRACTION * np.abs(means).sum()
    return bool((spreads >= 0).all() and is_small)


def _resembles_mean(replicates: np.ndarray, candidate: np.ndarray) -> bool:
    """Within rounding of the mean, and much closer to it than the replicates are."""
    means = replicates.mean(axis=0)
    errors = np.abs(candidate - means)
    is_close = (errors <= MEAN_RTOL * np.abs(means)).all()
    return bool(is_close and errors.sum() <= 0.02 * np.ptp(replicates, axis=0).sum())
