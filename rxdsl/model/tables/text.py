"""Splits delimited text into cells, with the separator that makes a table of it."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice

from rxdsl import limits
from rxdsl.diagnostics import Diagnostic, Source, Span, StudyError, mistake
from rxdsl.model.sources import decode_source
from rxdsl.model.tables.cells import Cell, as_text, is_number
from rxdsl.model.tables.grid import MOST_REPORTED, Grid, bounded
from rxdsl.model.tables.header import SEARCHED_ROWS, Header, find_header

SEPARATORS = "\t;,| "  # the earlier wins a tie
DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)
CLOSE_QUOTE = "close the quote on its line, or remove it"


@dataclass(frozen=True)
class TextGrid(Grid):
    source: Source
    separator: str
    runaway_quotes: list[tuple[int, int]]  # cells that span lines and seem to have swallowed data

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.source.lines)]

    def span(self, row: int, column: int | None = None) -> Span:
        text, start = self.source.text, self.line_starts[self.lines[row] - 1]
        if column is None:
            return Span(self.source, start, self.line_starts[self.lines[row]] - 1)
        gap = r" \t" if self.separator == " " else re.escape(self.separator)
        padding = r"[ \t]*" if self.separator == " " else " *"
        cell = re.compile(rf'{padding}((?:"[^"]*")*[^{gap}\n]*)[{gap}]?')
        found = next(islice(cell.finditer(text, start), column, None), None)
        if found is None:
            return self.span(row)
        return Span(self.source, found.start(1), found.start(1) + len(found[1].rstrip()))

    def allows_thousands_points(self, column_cells: list[Cell]) -> bool:
        # Spreadsheets separate cells with semicolons in the locales that group digits with points.
        if self.separator in ",;":
            return self.separator == ";"
        return super().allows_thousands_points(column_cells)

    def ragged(self, header: int, body: list[int]) -> list[int]:
        names = self.rows[header]
        named = max(column for column, name in enumerate(names) if name != "") + 1
        # A decimal comma can push an empty cell off the end, so uneven padding is suspect.
        padded = self.separator != "," or len({len(self.rows[row]) for row in body}) == 1

        def fits(cells: list[Cell]) -> bool:
            return (
                len(cells) >= named and not any(cells[named:]) and (padded or len(cells) == named)
            )

        return [r for r in body if len(self.rows[r]) != len(names) and not fits(self.rows[r])]

    def misshapen(self, header: int, body: list[int]) -> list[Diagnostic]:
        for row, column in self.runaway_quotes:
            message = f"{self.place(row)}: the quote in column {column + 1} runs over later rows"
            return [Diagnostic("data-row", message, self.span(row, column), CLOSE_QUOTE)]
        width, ragged, found = len(self.rows[header]), self.ragged(header, body), []
        for row in ragged[:MOST_REPORTED]:
            count = len(self.rows[row])
            message = (
                f"{self.place(row)} has {count} cell{'s' * (count != 1)}, "
                f"but the header on line {self.lines[header]} has {width}"
            )
            if count < width:
                hint = "write NA in empty cells; start a row of notes with `# ` to skip it"
            elif self.separator == ",":
                hint = "name every column, and quote cells that hold a comma, decimal commas too"
            else:
                hint = "name every column, and quote cells that hold the separator"
            found.append(Diagnostic("data-row", message, self.span(row), hint))
        return bounded(found, len(ragged), "rows like it")


def read_text(name: str, content: bytes, wanted: Collection[str], span: Span) -> Grid:
    if max(content.count(b"\n"), content.count(b"\r")) > limits.TABLE_LINES:
        raise mistake("limit", f"`{name}` has over {limits.TABLE_LINES:,} lines", span)
    source = decode_source(name, content, span)
    lines = source.lines
    if declared := DECLARED_SEPARATOR.fullmatch(lines[0]):
        separator = declared[1] if declared[1] != '"' else ","
        return split(source, ["", *lines[1:]], separator, span)

    def rank(separator: str) -> tuple[float, ...]:
        try:
            head = split(source, lines[:SEARCHED_ROWS], separator, span)
        except StudyError:
            return (-1,)
        return plausibility(head, find_header(head, wanted)) if head.rows else (-1,)

    return split(source, lines, max(SEPARATORS, key=rank), span)


def plausibility(grid: TextGrid, header: Header) -> tuple[float, ...]:
    body = header.body
    fitting = 1 - len(grid.ragged(header.row, body)) / max(1, len(body))
    is_table = len(header.names) > 1 and fitting > 0.5
    # Spaces and commas also occur inside names and numbers: `time, s;X` above `0,5;1`.
    stronger = re.compile("[;\t]" if grid.separator == "," else "[;|]")
    inside_cells = grid.separator in ", " and all(
        any(stronger.search(as_text(cell)) for cell in grid.rows[row])
        for row in (header.row, *body)
    )
    if inside_cells or (grid.separator == " " and not is_table):
        return (-1,)
    return header.matches, is_table, fitting, -grid.lines[header.row]


def split(source: Source, lines: list[str], separator: str, span: Span) -> TextGrid:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows: list[list[Cell]] = []
    starts, spilled, line = [], [], 1

    def holds_a_row(cell: str, width: int) -> bool:
        if "\n" not in cell or cell.count(separator) < width - 1:
            return False
        return any(
            is_number(part.strip()) for part in cell.replace("\n", separator).split(separator)
        )

    try:
        for record in reader:
            cells: list[Cell] = [cell.strip() for cell in record]
            if separator == " " and len(cells) > 1 and cells[0] == "#":
                cells[:2] = [f"# {cells[1]}"]  # in `# time X`, the mark is not a column
            if reader.line_num > line:
                spilled += [
                    (len(rows), n)
                    for n, cell in enumerate(record)
                    if holds_a_row(cell, len(record))
                ]
            if any(cells):
                rows.append(cells)
                starts.append(line)
            line = reader.line_num + 1
    except csv.Error:
        message = f"{source.name}:{line} has a cell that does not end"
        raise mistake("data-row", message, span, CLOSE_QUOTE) from None
    return TextGrid(source.name, rows, starts, span, source, separator, spilled)
