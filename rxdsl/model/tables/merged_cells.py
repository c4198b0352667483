"""Merged ranges of a workbook, whose first cell holds the value of all."""

import re
from bisect import bisect_left, bisect_right
from html import unescape
from io import BytesIO
from itertools import product
from zipfile import ZipFile, is_zipfile

from rxdsl.model.tables.grid import Position

ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?![-\w])([^<>]*)>")
ODS_REPEATS = re.compile(rb'-repeated="(\d{1,12})"')
ODS_SPANS = re.compile(rb'number-(rows|columns)-spanned="(\d{1,12})"')
ODS_SHEET_NAME = re.compile(rb'table:name="([^"]*)"')

MergedRange = tuple[Position, Position]  # first and last cell in the sheet, from 0


def find_merge_anchors(
    ranges: list[MergedRange], lines: list[int], width: int
) -> dict[Position, Position]:
    """Map each merged cell of a grid to the first cell of its range.

    `lines` has the sheet row of each grid row, from 1.
    """
    anchors: dict[Position, Position] = {}
    for (top, left), (bottom, right) in ranges:
        rows = range(bisect_left(lines, top + 1), bisect_right(lines, bottom + 1))
        for position in product(rows, range(left, min(right + 1, width))):
            if position in anchors:
                raise ValueError("two merged ranges overlap")
            anchors[position] = rows[0], left
    return anchors


def read_ods_merged_ranges(content: bytes) -> dict[str, list[MergedRange]] | None:
    """Return the ranges by sheet name, which calamine does not. None for any other format."""
    if not is_zipfile(BytesIO(content)):
        return None
    with ZipFile(BytesIO(content)) as archive:
        if "content.xml" not in archive.namelist():
            return None
        xml = archive.read("content.xml")
    ranges_by_sheet: dict[str, list[MergedRange]] = {}
    ranges: list[MergedRange] = []
    row = next_row = column = 0
    for tag in ODS_TAG.finditer(xml):
        kind, attributes = tag.groups()
        repeat_count = int(repeats[1]) if (repeats := ODS_REPEATS.search(attributes)) else 1
        if kind == b"table":
            name = ODS_SHEET_NAME.search(attributes)
            ranges = ranges_by_sheet[unescape(name[1].decode()) if name else ""] = []
            next_row = 0
        elif kind == b"table-row":
            row = next_row
            next_row += repeat_count
            column = 0
        else:
            if spans := dict(ODS_SPANS.findall(attributes)):
                bottom = row + int(spans.get(b"rows", 1)) - 1
                right = column + int(spans.get(b"columns", 1)) - 1
                ranges.append(((row, column), (bottom, right)))
            column += repeat_count
    return ranges_by_sheet
