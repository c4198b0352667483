"""Every number of a table or a figure as CSV, at full precision."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, assert_never

import numpy as np

from rxdsl.diagnostics import printable
from rxdsl.results.blocks import (
    BlockGraph,
    Column,
    Curves,
    Figure,
    Line,
    Matrix,
    Ranking,
    Strands,
    Table,
)

Row = Sequence[Any]

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\n]")
_SIGNED_NUMBER = re.compile(r"[+-](\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def to_csv(block: Table | Figure) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(_rows(block))
    return text.getvalue()


def _rows(block: Table | Figure) -> Iterable[Row]:
    match block:
        case Table():
            return _side_by_side(block.columns)
        case Ranking():
            heading, *rows = _side_by_side([Column("name", block.labels), *block.bars])
            return [heading, *(rows[index] for index in block.order)]
        case Matrix():
            return _side_by_side([Column("row", block.rows), *_matrix_columns(block)])
        case Strands():
            return _side_by_side([*map(Column, block.labels, block.values.T, strict=True)])
        case BlockGraph():
            return _edges(block)
        case Curves():
            return _points(block)
    assert_never(block)


def _side_by_side(columns: Sequence[Column]) -> Iterator[Row]:
    fields: list[tuple[str, Any]] = []
    for column in columns:
        fields.append((column.heading, column.values))
        if column.error is not None:
            fields.append((f"{column.heading} se", column.error))
    yield _inert([heading for heading, _ in fields])
    yield from zip_longest(*(_inert(values) for _, values in fields))


def _matrix_columns(matrix: Matrix) -> Iterator[Column]:
    for index, name in enumerate(matrix.columns):
        error = None if matrix.error is None else matrix.error[:, index]
        yield Column(name, matrix.values[:, index], error)


def _edges(graph: BlockGraph) -> Iterator[Row]:
    """One row per edge, and one for each reaction or parameter that has none."""
    block_of = {name: number for number, block in enumerate(graph.blocks, 1) for name in block}
    read = {name for names in graph.reads.values() for name in names}
    yield "reaction", "parameter", "block"
    for reaction, names in graph.reads.items():
        yield from (_inert([reaction, name, block_of.get(name)]) for name in names or [""])
    yield from (_inert(["", name, block_of[name]]) for name in block_of if name not in read)


def _points(curves: Curves) -> Iterator[Row]:
    """One row per point, because lines need not share their x values."""
    extras = [_extras(line, curves.y_axis) for line in curves.lines]
    headings = list(dict.fromkeys(heading for extra in extras for heading in extra))
    yield _inert(["line", curves.x_axis, curves.y_axis, *headings])
    for line, extra in zip(curves.lines, extras, strict=True):
        labels = _inert([line.label]) * len(line.x)
        fields = [line.x, line.y, *(extra.get(heading, ()) for heading in headings)]
        yield from zip_longest(labels, *map(_inert, fields))


def _extras(line: Line, y_axis: str) -> dict[str, Any]:
    fields = {} if line.error is None else {f"{y_axis} se": line.error}
    for band in line.bands:
        fields |= {f"{band.label} lower": band.lower, f"{band.label} upper": band.upper}
    if line.samples is not None:
        fields |= {f"sample {number}": path for number, path in enumerate(line.samples, 1)}
    return fields


def _inert(values: Any) -> list[Any]:
    """Cells that no spreadsheet will run. Numbers pass unchanged."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values.tolist()
    return [_inert_text(value) if isinstance(value, str) else value for value in values]


def _inert_text(text: str) -> str:
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
