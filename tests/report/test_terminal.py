import io
import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest
from rich.console import Console

from rxdsl.report.progress import Bars
from rxdsl.report.terminal import show_blocks, show_summary
from rxdsl.results.blocks import Caution, Column, Document, Finding, Section, Table


def printed(show, content, **options):
    console = Console(file=io.StringIO(), **{"width": 60, "force_terminal": False} | options)
    show(content, console)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (89.8412, 0.0312, "89.841 ± 0.031"),
        (1.2345, 0.0996, "1.23 ± 0.10"),
        (12345.6, 234.0, "12350 ± 230"),
        (5.5213e-4, 1.1e-5, "(5.52 ± 0.11)e-4"),
        (-1e-9, 0.5, "0.00 ± 0.50"),
        (90.00000000000001, 1e-14, "90"),
        (1.278e-7, 0, "1.278e-7"),
        (2.5, nan, "2.5"),
        (nan, 1, "undefined"),
        (-inf, nan, "-∞"),
    ],
)
def test_values_are_rounded_to_their_error(value, error, text):
    table = Table("t", [Column("v", np.array([value]), np.array([error]))])
    assert printed(show_blocks, [table]).splitlines()[-1].strip() == text


def test_the_summary_prints_text_as_text_and_leaves_tables_out():
    blocks = [Finding("[red]x[/] :smile:"), Caution("a\x1b[2Jb"), Table("Hidden", [])]
    document = Document("[/bold]", [Section("fim", "", blocks)], [Caution("Stiff.")], {}, {})
    text = printed(show_summary, document)
    for expected in "[/bold]", "[red]x[/] :smile:", "Caution: a\ufffd[2Jb", "Caution: Stiff.":
        assert expected in text
    assert "Hidden" not in text


def test_long_formulas_fold():
    text = printed(show_blocks, [Table("t", [Column("rate", ["q*" * 200], code=True)])])
    assert text.count("q") == 200
    assert max(map(len, text.splitlines())) <= 60


@pytest.mark.parametrize("is_terminal", [False, True])
def test_bars_appear_only_on_a_terminal(is_terminal, monkeypatch):
    def run(name, console):
        with Bars(console) as bars:
            bars.update(name, 0.5)

    monkeypatch.setenv("TERM", "xterm")
    text = printed(run, "[/fim]", force_terminal=is_terminal)
    assert "[/fim]" in text if is_terminal else text == ""


def test_the_terminal_loads_no_heavy_library():
    program = "import sys, rxdsl.report.terminal, rxdsl.report.progress; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"matplotlib", "jinja2", "pandas", "xarray"} & set(loaded)
