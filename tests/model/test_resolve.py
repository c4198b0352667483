import math

import pytest
from helpers import diagnostics, draws, text

import rxdsl

RUN = "experiment e { run until 10 }; "
PATHS = RUN + "analysis p = simulate(e, engine = ssa); "


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("1/2*3^2", 4.5),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("8 / 4 / 2 - 1 - 1", -1),
        ("2 * (3 + 4) - (1 - 2)", 15),
        ("1 if 2 < 1 else 2 if not 0 else 3", 2),
        ("(1 < 2) + (2 < 1 or true)", 2),
        ("log10(1000) + ln(exp(2)) + max(1, 5, 3)", 10),
        ("hill(n = 2, x = 3, K = 1)", 0.9),
        ("round(-2.5) + mod(-1, 3) + sign(-4)", -2),
        ("tan(pi / 4)", math.tan(math.pi / 4)),
    ],
)
def test_arithmetic(formula, value):
    assert rxdsl.parse(f"parameters {{ k = {formula} }}").parameters["k"] == pytest.approx(value)


@pytest.mark.parametrize(
    ("parts", "marked", "words"),
    [
        (("Mdm2 = 1", "mdm2 -> 0 @ k = 1"), "mdm2", "did you mean `Mdm2`?"),
        (("A = 1", "", "A = 2"), "A", "already a species"),
        (("t = 1", ""), "t", "reserved"),
        (("A = 1", "", "a = b; b = 2 * a"), "a", "a -> b -> a"),
        (("A = 1", "", "", "define { f(x) = g(x); g(x) = f(x) }"), "f", "calls itself"),
        (("A = 1", "A -> 0 @ k = 2 * A"), "2 * A", "may not depend on `A`"),
        (("A = 1", "A -> 0 @ k = d", "", "define { d = step(1) }"), "d", "`t` (through `d`)"),
        (("A = 1", "A <-> 0 @ rate = A"), "rate = A", "no propensity"),
        (("A = 1", "A <-> 0 @ kf = 1, kd = 2"), "kd", "did you mean `Kd`?"),
        (("A = 1", "A -> 0 @ k = 1, rate = 2"), "k = 1", "`->` takes"),
        (("A = 1", "(0.5) A -> 0 @ k = 1"), "(0.5) A", "whole-number"),
        (("A = 1", "k -> 0 @ k = 1", "k = 1"), "k", "is a parameter"),
        (("A = 1", "A -> 0 @ rate = log(A)"), "log(A)", "`ln(…)`"),
        (("A = 1", "A -> 0 @ rate = hill(A, 1)"), "hill(A, 1)", "needs `n`"),
        (("A = 1", "", "k = A"), "A", "may not depend on `A`"),
        (("A = 1", "", "k = 1 / 0"), "1 / 0", "inf"),
        (("A = 1", "", "", "experiment e { set A = t }"), "t", "only an input"),
        (("A = 1", "", "", "experiment e { run until 5; run until 2 }"), "run until 2", "backwards"),
        (("A = 0.3", "", "", PATHS), "A", "not a whole number"),
        (("A = -1", "", "", PATHS), "A", "not an amount"),
        (("A = 1", "", "", PATHS, ""), "ssa", "amounts = molecules"),
        (("A = 1", "", "", PATHS, "amounts = nM"), "ssa", "needs a volume"),
        (("A = 1", "", "", "", "amounts = nm"), "nm", "did you mean `nM`?"),
        (("A = 1", "", "", RUN + "analysis p = simulat(e)"), "simulat", "`simulate`?"),
        (("A = 1", "", "", RUN + "analysis p = simulate(e, point = 3)"), "point", "`points`?"),
        (("A = 1", "", "", RUN + "analysis p = simulate(e, engine = SSA)"), "SSA", "`ssa`?"),
        (("A = 1", "", "", RUN + "analysis p = simulate(e, replicates = 0.5)"), "0.5", "whole"),
        (("A = 1", "", "", RUN + "analysis p = simulate(e, discard = 10)"), "10", "leaves nothing"),
        (("A = 1", "", "", RUN + "analysis f = pathwise_fim(e)"), "e", "add `analysis paths"),
        (("A = 1", "", "", "analysis f = pathwise_fim(f)"), "pathwise_fim(f)", "itself"),
        (("A = 1", "", "", PATHS + "analysis s = spectrum(p.B)"), "B", "does not observe"),
        (("A = 1", "", "", PATHS + "analysis f = pathwise_fim(p, windows = [5, 20])"), "[5, 20]", "outside"),
    ],
)  # fmt: skip
def test_a_mistake_is_pointed_at_and_explained(parts, marked, words):
    (found,) = diagnostics(text(*parts))
    assert found.span.text == marked
    assert words in str(found)


def test_the_message_shows_the_line():
    (found,) = diagnostics("species { Mdm2 = 1 }\nreactions {\n  lose:  mdm2 -> 0  @ k = 1\n}")
    assert str(found) == (
        "<study>:3:10: error[unknown-name]: `mdm2` is not declared\n"
        "3 |   lose:  mdm2 -> 0  @ k = 1\n"
        "  |          ^^^^ did you mean `Mdm2`?"
    )


def test_functions_that_double_at_each_level_are_refused_quickly():
    chain = "; ".join(f"f{n + 1}(x) = f{n}(f{n}(x))" for n in range(40))
    source = text("A = 1", "", rest=f"define {{ f0(x) = x * x + 1; {chain} }}")
    assert {found.code for found in diagnostics(source)} == {"limit"}


def test_includes_are_relative_and_take_new_values(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/core.rxn").write_text('include "values.rxn"\n' + text("A = 2 * n", ""))
    (tmp_path / "sub/values.rxn").write_text("parameters { n = 1 }")
    study = rxdsl.parse('include "sub/core.rxn" { n = 4 }\ninclude "sub/values.rxn"', tmp_path)
    assert draws(study, [1], 1).item() == 8
    (found,) = diagnostics('include "sub/core.rxn"\nparameters { n = 2 }', tmp_path)
    assert "include" in found.hint


def test_a_missing_or_circular_include_is_one_error(tmp_path):
    (tmp_path / "loop.rxn").write_text('include "loop.rxn"')
    (found,) = diagnostics('include "lop.rxn"\nreactions { A -> 0 @ k = k }', tmp_path)
    assert found.hint == "did you mean `loop.rxn`?"
    (found,) = diagnostics('include "loop.rxn"', tmp_path)
    assert found.code == "circular"


def test_a_file_reads_the_same_however_an_editor_saved_it(tmp_path):
    saved = "\ufeffparameters {\r\n\tκ = 1\r\n  e\u0301 = 2\r\n  k = \u00e9 *\u00a03\r\n}"
    (tmp_path / "a.rxn").write_bytes(saved.encode())
    assert rxdsl.load(tmp_path / "a.rxn").parameters == {"κ": 1, "é": 2}
