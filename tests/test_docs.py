"""Runs the manual's examples. As a script, rewrites the page that comes from docstrings."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import rxdsl
from rxdsl.analyses.common import catalogue
from rxdsl.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    pattern = r"^```(rxn|python|console|csv|net)\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def analyses_page():
    methods = map(catalogue.method, catalogue.METHODS)
    sections = [f"## {method.name}\n\n`{method.usage}`\n\n{method.manual}\n" for method in methods]
    head = (
        "# Analyses\n\n`rxdsl explain NAME` prints the same text. Every estimate `x` has its standard "
        "error in `x_se`.\n[Methods](methods.md) has the formulas. Every analysis of an outcome also "
        "takes [`vary`, `cases`, `engine` and\n`replicates`](sensitivity.md).\n"
    )
    return "\n".join([head, *sections])


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    for kind, code in examples(page):
        if saved := re.match(r"# (\w+\.\w+)\n", code):
            Path(saved[1]).write_text(code, encoding="utf-8")
        elif kind == "rxn":
            assert rxdsl.parse(code).run("out")
        elif kind == "python":
            Path("example.py").write_text(code, encoding="utf-8")
            names = runpy.run_path("example.py", names)
        else:
            for command in re.findall(r"^\$ rxdsl (.*)", code, re.MULTILINE):
                result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
                assert result.exit_code == 0, result.output


def test_the_analyses_page_is_current():
    assert (ROOT / "docs/analyses.md").read_text(encoding="utf-8") == analyses_page()


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./]+)[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


if __name__ == "__main__":
    (ROOT / "docs/analyses.md").write_text(analyses_page(), encoding="utf-8")
