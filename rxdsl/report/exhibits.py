"""Tables and figures made ready for a page, with the files that go with them."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rxdsl.report.numbers import first_rows, row_count
from rxdsl.report.studio import MAX_LABELS, Drawing, drawing
from rxdsl.report.summary import Sentence
from rxdsl.report.tabulate import to_csv
from rxdsl.report.text import left_out, slugs
from rxdsl.results.blocks import Block, Column, Figure, Table

HALF_PAGE_CHARACTERS = 64
WHOLE_TABLE_ROWS = 100  # a model's reactions are worth listing in full, up to a point


@dataclass(frozen=True, slots=True)
class ShownFigure:
    block: Figure
    slug: str
    drawing: Drawing

    @property
    def source(self) -> str:
        """As an image, an SVG shares neither its IDs nor its styles with the page."""
        return "data:image/svg+xml;base64," + b64encode(self.drawing.svg.encode()).decode()

    def files(self) -> dict[str, str]:
        return {f"{self.slug}.svg": self.drawing.svg, f"{self.slug}.csv": to_csv(self.block)}


@dataclass(frozen=True, slots=True)
class ShownTable:
    block: Table
    slug: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]

    @property
    def is_wide(self) -> bool:
        headings = [column.heading for column in self.columns]
        lengths = (max(map(len, cells)) + 2 for cells in zip(headings, *self.rows, strict=True))
        return sum(lengths) > HALF_PAGE_CHARACTERS

    def files(self) -> dict[str, str]:
        return {f"{self.slug}.csv": to_csv(self.block)}


Exhibit = ShownFigure | ShownTable


def exhibits(blocks: Iterable[Block]) -> list[Exhibit]:
    shown = [block for block in blocks if not isinstance(block, Sentence)]
    return [
        _table(block, slug)
        if isinstance(block, Table)
        else ShownFigure(block, slug, drawing(block))
        for block, slug in zip(shown, slugs(block.title for block in shown), strict=True)
    ]


def _table(table: Table, slug: str) -> ShownTable:
    total, columns = row_count(table.columns), table.columns[:MAX_LABELS]
    rows = first_rows(columns, total if total <= WHOLE_TABLE_ROWS else MAX_LABELS)
    notes = left_out(len(rows), total, "row") + left_out(len(columns), len(table.columns), "column")
    if any(
        column.error is not None and "±" in cell
        for row in rows
        for column, cell in zip(columns, row, strict=True)
    ):
        notes.insert(0, "± is one standard error.")
    return ShownTable(table, slug, columns, rows, notes)
