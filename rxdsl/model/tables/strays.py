"""Rows that are not measurements but could pass for them."""

from collections.abc import Iterator

from rxdsl.diagnostics import Diagnostic
from rxdsl.model.tables.cells import (
    SPREADSHEET_ERROR,
    as_text,
    is_empty,
    is_label,
    is_number,
    is_value,
)
from rxdsl.model.tables.grid import SKIP_ROW_HINT
from rxdsl.model.tables.layout import SAMPLED_ROW_COUNT, Layout, is_numeric_column


def stray_rows(layout: Layout) -> Iterator[Diagnostic]:
    header = layout.header
    grid = header.grid
    body = layout.data_rows
    rows = grid.rows

    def stray(row: int, column: int | None, what: str, hint: str = SKIP_ROW_HINT) -> Diagnostic:
        return Diagnostic("data-row", f"{grid.place(row)} {what}", grid.span(row, column), hint)

    def holds_numbers(column: int) -> bool:
        return is_numeric_column(grid.get_cells(body[:SAMPLED_ROW_COUNT], column))

    above = list(map(is_number, rows[header.row - 1])) if header.row else []
    if sum(above) > 1 and above == list(map(is_number, rows[body[0]])):
        yield stray(header.row - 1, None, "is data above the header", "move the header to the top")

    for row, what in {body[-1]: "a footer", body[0]: "a note"}.items():
        label_columns = [column for column, cell in enumerate(rows[row]) if is_label(cell)]
        if (
            len(header.names) > 1
            and not any(map(is_value, rows[row]))
            and any(map(holds_numbers, label_columns))
        ):
            yield stray(row, None, f"has no numbers, and looks like {what}")
            return

    marked = [row for row in body if isinstance(first := rows[row][0], str) and first[:1] == "#"]
    marked = [
        row
        for row in marked
        if not is_empty(rows[row][0]) and not SPREADSHEET_ERROR.fullmatch(as_text(rows[row][0]))
    ]
    if 0 < len(marked) < len(body):
        hint = "put a space after `#` to skip the row, or remove `#` to keep it"
        yield stray(marked[0], 0, "may be a comment or data", hint)
