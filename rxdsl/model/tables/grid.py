"""Rows of cells that remember where they came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rxdsl.diagnostics import Diagnostic, Span, StudyError, mistake
from rxdsl.model.tables.cells import Cell, as_text

MOST_REPORTED = 10
SKIP_ROW_HINT = "delete the row, or start it with `# `"

Position = tuple[int, int]  # a row of the grid, and a column


@dataclass(frozen=True)
class Grid:
    """The rows of a file or a sheet that are not blank."""

    name: str
    rows: list[list[Cell]]
    lines: list[int]  # where each row starts, from 1
    named_at: Span  # the study's `data` line
    # The first cell of the merged range that each cell lies in.
    merge_anchors: Mapping[Position, Position] = field(default_factory=dict, kw_only=True)

    def get_cell(self, row: int, column: int) -> Cell:
        """Return the cell's value, which a merged range shares. A short row ends in blanks."""
        row, column = self.merge_anchors.get((row, column), (row, column))
        return self.rows[row][column] if column < len(self.rows[row]) else ""

    def get_cells(self, rows: Iterable[int], column: int) -> list[Cell]:
        if self.merge_anchors:
            return [self.get_cell(row, column) for row in rows]
        return [cells[column] if column < len(cells := self.rows[row]) else "" for row in rows]

    def continue_labels(self, row: int, labels: list[str]) -> list[str]:
        """Extend each label over the blanks to its right, but not past its merged range."""
        continued = labels[:1]
        for column, label in enumerate(labels[1:], 1):
            left_anchor = self.merge_anchors.get((row, column - 1))
            is_continued = left_anchor in (None, self.merge_anchors.get((row, column)))
            continued.append(label or (continued[-1] if is_continued else ""))
        return continued

    def follows_blank_line(self, row: int) -> bool:
        return row > 0 and self.lines[row] > self.lines[row - 1] + 1

    def allows_thousands_points(self, column_cells: list[Cell]) -> bool:
        """Whether a column's `1.200` may be 1200: it also has whole numbers such as 950."""
        whole_numbers = (as_text(cell).lstrip("-") for cell in column_cells)
        return any(text.isdecimal() and 2 <= len(text) <= 3 for text in whole_numbers)

    def make_row_error(self, row: int, column: int | None, cause: str, hint: str) -> StudyError:
        return mistake("data-row", f"{self.place(row)} {cause}", self.span(row, column), hint)

    def place(self, row: int) -> str:
        return f"{self.name}:{self.lines[row]}"

    def span(self, row: int, column: int | None = None) -> Span:
        """What a message points at. A workbook has no text to show, so the study stands in."""
        return self.named_at

    def column_label(self, column: int) -> str:
        return str(column + 1)

    def misshapen(self, header: int, body: list[int]) -> list[Diagnostic]:
        """Rows whose cells may not lie under their names, which a workbook cannot have."""
        return []


def bounded(first: list[Diagnostic], total: int, what: str) -> list[Diagnostic]:
    """The first few mistakes of one kind, and a count of the rest."""
    if total <= MOST_REPORTED:
        return first
    last = first[MOST_REPORTED - 1]
    message = f"{last.message} (and {total - MOST_REPORTED} more {what})"
    return [*first[: MOST_REPORTED - 1], Diagnostic(last.code, message, last.span, last.hint)]
