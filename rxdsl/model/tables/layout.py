"""Separates the data rows of a table from units rows, repeated headers and comments."""

import re
from dataclasses import dataclass
from functools import cached_property

from rxdsl.model.tables import cells, vocabulary
from rxdsl.model.tables.cells import Cell, as_text, is_value, is_word
from rxdsl.model.tables.header import Header, fold_row, folded, spelling

MAX_SUBHEADER_ROWS = 3
SAMPLED_ROW_COUNT = 100  # rows that decide whether a column is numeric
DASHES = re.compile(r"[-–—=]*")
SAMPLE_NUMBER = re.compile(r"# +\d\S*")


@dataclass(frozen=True)
class Layout:
    """Row numbers index the grid."""

    header: Header
    subheader_rows: list[int]  # units and sub-column labels, directly under the header
    data_rows: list[int]


def read_layout(header: Header) -> Layout:
    rows = _include_numbered_samples(header)
    subheader_rows = find_subheader_rows(header, rows)
    data_rows = _skip_repeated_headers(header, subheader_rows, rows[len(subheader_rows) :])
    return Layout(header, subheader_rows, data_rows)


def find_subheader_rows(header: Header, rows: list[int]) -> list[int]:
    """Return the leading `rows` that hold units or sub-column labels."""
    classifier = _SubheaderClassifier(header, rows[:SAMPLED_ROW_COUNT])
    subheader_rows: list[int] = []
    for row in rows[:-1][:MAX_SUBHEADER_ROWS]:
        if not classifier.is_subheader(row):
            break
        subheader_rows.append(row)
    return subheader_rows


def is_numeric_column(column_cells: list[Cell]) -> bool:
    return sum(map(is_value, column_cells)) >= max(1, sum(map(cells.is_label, column_cells)))


@dataclass(frozen=True)
class _SubheaderClassifier:
    header: Header
    sampled_rows: list[int]

    def is_subheader(self, row: int) -> bool:
        labels = []
        for column, name in enumerate(self.header.names):
            label = spelling(as_text(self.header.grid.get_cell(row, column)))
            labels.append("" if label == name else label)  # a name merged over both rows
        if all(map(DASHES.fullmatch, labels)):  # no units, or a rule under the header
            return any(labels[column] for column in self.numeric_columns)
        return self._has_only_headings(labels) or self._subdivides_groups(labels)

    @cached_property
    def numeric_columns(self) -> set[int]:
        grid = self.header.grid
        rows = [row for row in self.sampled_rows if any(map(is_value, grid.rows[row]))]
        columns = range(len(self.header.names))
        return {column for column in columns if is_numeric_column(grid.get_cells(rows, column))}

    def _has_only_headings(self, labels: list[str]) -> bool:
        """Whether the numeric columns have words that cannot be mistyped or censored values."""
        words = [labels[column] for column in self.numeric_columns if is_word(labels[column])]
        if not words or any(map(is_value, labels)) or any(map(cells.resembles_value, words)):
            return False
        if any(
            vocabulary.is_unit(word)
            or vocabulary.REPLICATE_LABEL.fullmatch(word)
            or vocabulary.STATISTIC_LABEL.fullmatch(word)
            for word in words
        ):
            return True
        return 1 < len(words) == sum(map(is_word, labels))

    def _subdivides_groups(self, labels: list[str]) -> bool:
        """Whether the row is like `,1,2,3` or `min,10 nM,100 nM` under `time,X,X`."""
        groups: dict[str, list[str]] = {}
        for name, label in zip(self.header.continued_names, labels, strict=True):
            groups.setdefault(name, []).append(label)
        filled_groups = [[label for label in group if label] for group in groups.values()]
        subdivided = [group for group in filled_groups if len(group) > 1]
        others = [group for group in filled_groups if len(group) <= 1]
        wanted_names = set(map(folded, self.header.wanted))
        return (
            bool(subdivided and others)
            and all(len(set(group)) == len(group) for group in subdivided)
            and all(
                not cells.resembles_value(label)
                and (vocabulary.is_unit(label) or folded(label) in wanted_names)
                for group in others
                for label in group
            )
            and self._leaves_a_filled_column(labels)
        )

    def _leaves_a_filled_column(self, labels: list[str]) -> bool:
        """Whether the row lacks a value in the first column, which the data rows fill."""
        grid = self.header.grid
        for column, label in enumerate(labels):
            column_cells = grid.get_cells(self.sampled_rows, column)
            if any(cell != "" for cell in column_cells):
                is_heading = not label or (column in self.numeric_columns and not is_value(label))
                return is_heading and all(cell != "" for cell in column_cells[MAX_SUBHEADER_ROWS:])
        return False


def _include_numbered_samples(header: Header) -> list[int]:
    """Return the rows under the header, with those that start like `# 1` if all rows do."""
    grid = header.grid
    numbered_rows = [
        row
        for row in header.comment_rows
        if SAMPLE_NUMBER.fullmatch(as_text(grid.rows[row][0]))
        and len(grid.rows[row]) >= sum(map(bool, header.names))
        and any(map(is_value, grid.rows[row][1:]))
    ]
    if not numbered_rows:
        return header.body
    first_cells = [grid.rows[row][0] for row in header.body if any(map(is_value, grid.rows[row]))]
    if not first_cells:
        return sorted([*header.body, *numbered_rows])
    if is_numeric_column(first_cells):  # rows like the others, which were commented out
        return header.body
    row = numbered_rows[0]
    label = as_text(grid.rows[row][0])
    hint = f"write `{label.lstrip('# ')}` to keep the row, or `#{label}` to skip it"
    raise grid.make_row_error(row, 0, f"starts with `{label}`, a sample number or a comment", hint)


def _skip_repeated_headers(header: Header, subheader_rows: list[int], rows: list[int]) -> list[int]:
    grid = header.grid
    names = fold_row(header.names)
    key_column = next((column for column, name in enumerate(names) if name), 0)
    first_letters = {name[:1] for name in names if name}
    skipped_rows: set[int] = set()
    for index, row in enumerate(rows):
        key = grid.get_cell(row, key_column)
        if not isinstance(key, str) or key[:1].casefold() not in first_letters:
            continue
        repeated_names = fold_row(grid.rows[row])
        if sorted(repeated_names) != sorted(names):
            continue
        if repeated_names != names:
            cause = "repeats the header with its columns in another order"
            raise grid.make_row_error(row, None, cause, "give every block the same column order")
        following_rows = rows[index + 1 : index + 1 + SAMPLED_ROW_COUNT]
        repeated_subheader = find_subheader_rows(header, following_rows)
        _require_same_subheader(header, subheader_rows, repeated_subheader)
        skipped_rows.update([row, *repeated_subheader])
        if index and _is_block_title(header, rows[index - 1], skipped_rows):
            skipped_rows.add(rows[index - 1])
    return [row for row in rows if row not in skipped_rows]


def _require_same_subheader(header: Header, original: list[int], repeated: list[int]) -> None:
    grid = header.grid
    original_labels = [fold_row(grid.rows[row]) for row in original]
    for row in repeated:
        if fold_row(grid.rows[row]) not in original_labels:
            cause = f"has other units or labels than the header at {grid.place(header.row)}"
            hint = "convert the block to the same units, or move it to a file of its own"
            raise grid.make_row_error(row, None, cause, hint)


def _is_block_title(header: Header, row: int, skipped_rows: set[int]) -> bool:
    """Whether the row above a repeated header is a title. Reject one that names a condition."""
    grid = header.grid
    words = [as_text(cell) for cell in grid.rows[row] if is_word(cell)]
    if row in skipped_rows or not words or any(map(is_value, grid.rows[row])):
        return False
    if len(words) == sum(map(bool, header.names)):  # a data row of labels
        return False
    is_repeated = header.row > 0 and fold_row(grid.rows[row]) == fold_row(grid.rows[header.row - 1])
    if is_repeated or (len(words) == 1 and vocabulary.REPLICATE_LABEL.fullmatch(words[0])):
        return True
    hint = "put the titles in a column; if the blocks are replicates, start the title with `# `"
    cause = f"gives the next block the title `{words[0]}`, which may be a condition"
    raise grid.make_row_error(row, None, cause, hint)
