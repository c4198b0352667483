"""Findings and tables for a terminal. It imports little, so that commands start fast."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from rxdsl.diagnostics import printable
from rxdsl.report.numbers import first_rows, is_numeric, row_count
from rxdsl.report.summary import summary
from rxdsl.report.text import counted, spans
from rxdsl.results.blocks import Block, Caution, Document, Finding, Table

MAX_ROWS = 200


def show_summary(document: Document, console: Console) -> None:
    """Print the title, each analysis's findings and cautions, and the model's cautions."""
    console.print(_text(document.title, console, "bold"))
    for name, sentences in summary(document):
        console.print()
        console.print(_text(name, console, "bold cyan"))
        show_blocks(sentences, console)


def show_blocks(blocks: Iterable[Block], console: Console) -> None:
    """Print findings, cautions and tables, and skip figures."""
    for block in blocks:
        match block:
            case Finding():
                _show_item(Text("-", "dim"), block.text, console)
            case Caution():
                _show_item(Text("Caution:", "bold yellow"), block.text, console)
            case Table():
                _show_table(block, console)


def _show_item(marker: Text, sentence: str, console: Console) -> None:
    hanging = RichTable.grid(padding=(0, 1))
    hanging.add_column(no_wrap=True)
    hanging.add_column(overflow="fold")
    hanging.add_row(marker, _sentence(sentence, console))
    console.print(hanging)


def _show_table(table: Table, console: Console) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        heading = _text(column.heading, console)
        grid.add_column(heading, justify="right" if is_numeric(column) else "left", overflow="fold")
    for row in first_rows(table.columns, MAX_ROWS):
        grid.add_row(*(_text(cell, console) for cell in row))
    console.print()
    console.print(_text(table.title, console, "bold"))
    console.print(grid)
    if (hidden := row_count(table.columns) - MAX_ROWS) > 0:
        console.print(Text(f"and {counted(hidden, 'more row')}", "dim"))
    if table.caption:
        console.print(_sentence(table.caption, console), style="dim")


def _sentence(sentence: str, console: Console) -> Text:
    """Set names in bold, or leave them their backticks where there are no styles."""
    if console.color_system is None:
        return _text(sentence, console)
    parts = (_text(text, console, "bold" if name else "") for text, name in spans(sentence))
    return Text.assemble(*parts)


def _text(text: str, console: Console, style: str = "") -> Text:
    """Literal text, free of markup and of characters that the console cannot encode."""
    encoded = printable(text).encode(console.encoding, "backslashreplace")
    return Text(encoded.decode(console.encoding), style)
