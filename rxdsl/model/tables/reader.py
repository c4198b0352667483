"""From a path to a table that has the columns a study uses."""

import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from rxdsl.diagnostics import Problems, Span, StudyError, mistake
from rxdsl.model.sources import read_bytes
from rxdsl.model.tables.cells import is_word
from rxdsl.model.tables.columns import ColumnIndex
from rxdsl.model.tables.header import find_header
from rxdsl.model.tables.layout import Layout, read_layout
from rxdsl.model.tables.strays import stray_rows
from rxdsl.model.tables.summaries import SummaryCheck
from rxdsl.model.tables.table import Table
from rxdsl.model.tables.text import read_text
from rxdsl.model.tables.usage import DEFAULT_USAGE, TableUsage
from rxdsl.model.tables.workbook import is_workbook, read_workbook

WITH_SHEET = re.compile(r"(.+?\.(?:xlsx|xlsm|xls|ods))#(.+)", re.IGNORECASE)


def read_table(
    path: Path,
    wanted: Mapping[str, Span],
    span: Span,
    content: bytes | None = None,
    records: bool = False,
    usage: TableUsage = DEFAULT_USAGE,
) -> Table:
    """Read the file named at `span`. `wanted` says where the study names each column it uses.

    A table of `records` follows a format of its own, in which any row may be all text or end early.
    """
    sheet = None
    if chosen := WITH_SHEET.fullmatch(path.name):
        path, sheet = path.with_name(chosen[1]), chosen[2]
    content = read_bytes(path, span) if content is None else content
    if is_workbook(content):
        grid = read_workbook(path.name, content, sheet, wanted, span)
    elif sheet is None:
        grid = read_text(path.name, content, wanted, span)
    else:
        message = f"`{path.name}` is not a workbook, so it has no sheets"
        raise mistake("missing-sheet", message, span, f"remove `#{sheet}`")
    if not grid.rows:
        raise mistake("no-data", f"`{grid.name}` is empty", span)

    header = find_header(grid, wanted)
    if not header.matches and not any(map(is_word, header.names)):
        message = f"`{grid.name}` has no header"
        raise mistake("missing-column", message, span, "add a first row that names the columns")
    layout = Layout(header, [], header.body) if records else read_layout(header)
    column_index = ColumnIndex(layout)
    columns = _find_columns(column_index, wanted, usage)
    table = Table(path, sha256(content).hexdigest(), column_index, columns, usage.units)
    if records:
        long = [row for row in header.body if len(grid.rows[row]) > len(header.names)]
        if found := grid.misshapen(header.row, long):
            raise StudyError(*found)
        return table

    if not layout.data_rows:
        message = f"there are no rows below the header at {grid.place(header.row)}"
        raise mistake("no-data", message, span)
    if found := grid.misshapen(header.row, layout.data_rows) or list(stray_rows(layout)):
        raise StudyError(*found)
    used_columns = sorted({column for group in columns.values() for column in group})
    SummaryCheck(layout, used_columns, usage, table.decimal_mark).reject_summary_rows()
    return table


def _find_columns(
    column_index: ColumnIndex, names: Mapping[str, Span], usage: TableUsage
) -> dict[str, list[int]]:
    problems = Problems()
    columns = {}
    for name, span in names.items():
        with problems:
            is_measured = name in usage.measured_columns
            columns[name] = column_index.find_columns(name, span, is_measured=is_measured)
    problems.raise_if_any()
    column_index.require_paired(columns)
    return columns
