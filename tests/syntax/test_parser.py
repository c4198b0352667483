import pytest
from helpers import STUDIES, diagnostics, text
from hypothesis import given, settings
from hypothesis import strategies as st

import rxdsl
from rxdsl.diagnostics import Problems, Source
from rxdsl.syntax.parser import build_parser, parse_file

EVERY_CONSTRUCT = """
study "all" { amounts = nM }
include "other.rxn" { k = 2 }
inputs { u = 0 }
priors { k, "K*" ~ loguniform(fold = 10) }
define { f(a, b) = a if a <= b and not b > 3 else -b ** 2 }
reactions { r: 2E1 + (0.5) B <-> 0 @ kf = 1, Kd = 2 }
derivatives { V = g * V }
event dose {
  when t >= 5
  set A = A + 1, B = 0
  delay = 1
}
enhancer near {
  site g1, g2 weight R
  pair g1, g2 weight C
  activity g1 * g2
}
experiment e {
  data "x.csv"
  scan level = logspace(1, 10, points = 3)
  start at -1
  set k ~ lognormal(median = k, sd_log = 1)
  at [0, 1] set A = data."Ca (nM)"
  settle
  run until data.time
  observe y = A / c.A against data.y ~ normal(sd = 1)
  engine = ssa
}
analysis a = f(
  max(e.y[level < 5]),  # a comment
  within = 0.1,
)
"""


def test_the_grammar_has_no_conflicts():
    assert build_parser(strict=True).parse("species { setx = 1 }\n", start="start")


def test_every_construct_parses():
    problems = Problems()
    sections = parse_file(Source("all", EVERY_CONSTRUCT), problems).sections
    problems.raise_if_any()
    assert len(sections) == 11
    assert sections[5].items[0].left[0].name.name == "E1"


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("specis { A = 1 }", 1, "did you mean `species`"),
        ("species {\n A = 1, B = 2\n}", 2, "its own line"),
        ("parameters {\n k = 0,5\n}", 2, "with a point"),
        ("parameters {\n k = (1 + 2\n j = 1\n}", 2, "never closed"),
        ("parameters {\n k = 1\nspecies { A = 1 }", 1, "never closed"),
        ("parameters {\n k = 2 j\n}", 2, "`*`"),
        (
            "reactions {\n A -> B @ k1\n}",
            2,
            "`@ k = k1` for a mass-action constant, or `@ rate = k1`",
        ),
        ("reactions {\n -> B @ k = 1\n}", 2, "`0` for nothing"),
        ("reactions {\n A => B @ k = 1\n}", 2, "arrows"),
        ("experiment e {\n runn until 3\n}", 2, "did you mean `run`"),
        ("experiment e {\n setx = 1\n}", 2, "not an option"),
        ("species\n{ A = 1 }", 1, "goes on this line"),
    ],
)
def test_a_slip_gets_one_message_with_its_fix(source, line, words):
    (found,) = diagnostics(source)
    assert found.span.line == line
    assert words in str(found)


def test_syntax_and_meaning_are_checked_in_one_pass_without_echoes():
    source = text("A = 1; B = = 2", "A -> B @ k = kk; A -> 0 @ k1; A -> C @ k = 1", "k = 1")
    assert [found.code for found in diagnostics(source)] == [
        "syntax",
        "unknown-name",
        "syntax",
        "unknown-name",
    ]


def test_a_long_sum_is_flat_and_deep_nesting_is_refused():
    assert rxdsl.parse(f"parameters {{ k = {' + '.join(['1'] * 5000)} }}").parameters["k"] == 5000
    assert diagnostics(f"parameters {{ k = {'-(' * 5000}1{')' * 5000} }}")[0].code == "limit"


SHIPPED = [path.read_text(encoding="utf-8") for path in sorted(STUDIES.glob("*.rxn"))]
WORDS = ("t", "data.time", "peak(t)", "-1", "[1, 2]", "loglik()", "prior", '"x"', "settle\n")


@settings(max_examples=400)
@given(
    st.sampled_from(SHIPPED),
    st.floats(0.1, 1),
    st.integers(0, 12),
    st.text('{}()[]=@,."-> \n0ak^~:#', max_size=3) | st.sampled_from(WORDS),
)
def test_a_damaged_study_is_read_or_explained(source, place, length, inserted):
    start = int(place * len(source))
    try:
        assert rxdsl.parse(source[:start] + inserted + source[start + length :], STUDIES).describe()
    except rxdsl.StudyError as error:
        assert error.diagnostics
        assert all(found.span for found in error.diagnostics)
        assert "error[" in str(error)


def test_a_file_that_is_all_mistakes_reports_the_first_twenty():
    assert [found.span.line for found in diagnostics("k = 1\n" * 50)] == list(range(1, 21))
