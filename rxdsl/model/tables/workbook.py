"""Reads the cells of the sheet that a study means."""

import re
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from io import BytesIO
from math import prod
from typing import Any
from zipfile import BadZipFile, ZipFile
from zlib import error as BadDeflate

from rxdsl import limits
from rxdsl.diagnostics import Span, choose_from, listing, mistake
from rxdsl.model.tables.cells import Cell, Duration
from rxdsl.model.tables.columns import ColumnIndex
from rxdsl.model.tables.grid import Grid
from rxdsl.model.tables.header import Header, find_header, folded
from rxdsl.model.tables.layout import Layout, find_subheader_rows
from rxdsl.model.tables.merged_cells import (
    ODS_REPEATS,
    ODS_TAG,
    find_merge_anchors,
    read_ods_merged_ranges,
)

ZIP, COMPOUND_FILE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
UNPACKED_BYTES = 4 * limits.FILE_BYTES
SHEET_CELLS = 20_000_000  # from A1 to the last filled row and column, all of which is allocated
FILLED_CELL = re.compile(rb' r="([A-Z]{1,7})(\d{1,12})"[^<>/]{0,200}>')
UNCALCULATED = re.compile(
    rb'<c r="(\w{2,12})"(?: s="\d+")?(?: t="n")?><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
SERIAL_EPOCH = datetime(1899, 12, 31)


class SheetGrid(Grid):
    def place(self, row: int) -> str:
        return f"{self.name}, row {self.lines[row]}"

    def column_label(self, column: int) -> str:
        before, letter = divmod(column, 26)
        return (self.column_label(before - 1) if before else "") + chr(ord("A") + letter)


def is_workbook(content: bytes) -> bool:
    return content.startswith((ZIP, COMPOUND_FILE))


def read_workbook(
    name: str, content: bytes, sheet: str | None, wanted: Collection[str], span: Span
) -> Grid:
    from python_calamine import CalamineError

    try:
        if content.startswith(ZIP):
            check_archive(name, content, span)
        grids = read_sheets(name, content, sheet, span)
    except (CalamineError, BadZipFile, BadDeflate, EOFError, RuntimeError, ValueError) as error:
        message = f"`{name}` cannot be read as a workbook: {error}"
        hint = "save it again as xlsx, without a password"
        raise mistake("unreadable", message, span, hint) from None
    headers = {title: find_header(grid, wanted) for title, grid in grids.items() if grid.rows}
    complete = [title for title, header in headers.items() if _has_all_columns(header)]
    if len(complete) > 1:
        message = f"sheets {listing(complete)} of `{name}` could each be the data"
        raise mistake("ambiguous-sheet", message, span, f'choose one: "{name}#{complete[0]}"')
    if not headers:
        return SheetGrid(name if sheet is None else f"{name}#{sheet}", [], [], span)
    if complete:
        return grids[complete[0]]
    return max(headers.values(), key=lambda header: (header.matches, len(header.body))).grid


def _has_all_columns(header: Header) -> bool:
    column_index = ColumnIndex(Layout(header, find_subheader_rows(header, header.body), []))
    return all(map(column_index.has, header.wanted))


def read_sheets(name: str, content: bytes, sheet: str | None, span: Span) -> dict[str, Grid]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(BytesIO(content))
    sheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    if sheet is None:
        titles = [about.name for about in sheets if about.visible == SheetVisibleEnum.Visible]
    else:
        titles = [about.name for about in sheets if folded(about.name) == folded(sheet)]
        if not titles:
            hint = choose_from(sheet, [about.name for about in sheets])
            raise mistake("missing-sheet", f"`{name}` has no sheet `{sheet}`", span, hint)
    grids: dict[str, Grid] = {}
    ods_ranges = read_ods_merged_ranges(content)
    area = 0
    for title in titles:
        cells = book.get_sheet_by_name(title, load_merged_cells=ods_ranges is None)
        area += prod(index + 1 for index in cells.end or ())
        check_area(name, area, span)
        values: list[Any] = cells.to_python(skip_empty_area=False, preserve_errors=True)
        filled = {
            line: row
            for line, raw in enumerate(values, 1)
            if raw.count("") < len(raw) and (row := list(map(as_cell, raw))).count("") < len(row)
        }
        rows = list(filled.values())
        lines = list(filled)
        ranges = cells.merged_cell_ranges if ods_ranges is None else ods_ranges.get(title, [])
        anchors = find_merge_anchors(ranges, lines, max(map(len, rows), default=0))
        grids[title] = SheetGrid(f"{name}#{title}", rows, lines, span, merge_anchors=anchors)
    return grids


def as_cell(value: object) -> Cell:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, timedelta):
        return _format_duration(value)
    if isinstance(value, date) and value.year == SERIAL_EPOCH.year + 1 and value.month == 1:
        # A cell formatted as a time of day reads as a date in January 1900 once it passes 24 h.
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return _format_duration(moment - SERIAL_EPOCH)
    return str(getattr(value, "value", value))  # an error's code, or a date or time


def _format_duration(duration: timedelta) -> Duration:
    hours, remainder = divmod(abs(duration), timedelta(hours=1))
    sign = "-" if duration < timedelta() else ""
    return Duration(f"{sign}{hours}{str(remainder).removeprefix('0')}")


def check_archive(name: str, content: bytes, span: Span) -> None:
    """Refuse what calamine would exhaust memory on, or would read as empty cells."""
    with ZipFile(BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > UNPACKED_BYTES:
            message = f"`{name}` unpacks to over {UNPACKED_BYTES >> 20} MB"
            raise mistake("limit", message, span, "save the data sheet alone, or as CSV")
        for part in archive.infolist():
            if part.filename == "xl/workbook.bin":
                message = f"`{name}` is a binary workbook"
                raise mistake("not-supported", message, span, "save it as xlsx")
            if not re.fullmatch(r"xl/worksheets/[^/]+|content\.xml", part.filename):
                continue
            with archive.open(part) as stream:
                xml = stream.read(part.file_size)
            measure = ods_area if part.filename == "content.xml" else xlsx_area
            check_area(name, measure(xml), span)
            if b"<f" in xml and (formula := UNCALCULATED.search(xml)):
                message = f"the formula in cell {formula[1].decode()} of `{name}` has no value yet"
                raise mistake("data-cell", message, span, "open it in a spreadsheet and save it")


def xlsx_area(xml: bytes) -> int:
    columns, rows = set(), {b"0"}
    for cell in FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        rows.add(cell[2])
    last = max(columns, key=lambda letters: (len(letters), letters), default=b"")
    width = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(last)))
    return width * max(map(int, rows))


def ods_area(xml: bytes) -> int:
    """Sheets end in long runs of empty rows and cells, which count only if a value follows."""
    area = height = width = row = column = 0
    for tag in ODS_TAG.finditer(xml):
        repeated = ODS_REPEATS.search(tag[2])
        count = int(repeated[1]) if repeated else 1
        if tag[1] == b"table":
            area, height, width, row = area + height * width, 0, 0, 0
        elif tag[1] == b"table-row":
            row, column = row + count, 0
        else:
            column += count
            if b"value" in tag[2]:
                height, width = row, max(width, column)
    return area + height * width


def check_area(name: str, area: int, span: Span) -> None:
    if area > SHEET_CELLS:
        message = f"`{name}` spreads over more than {SHEET_CELLS:,} cells"
        raise mistake("limit", message, span, "delete stray cells far from the table")
