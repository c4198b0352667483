"""The micro sign and the Greek letter mu are one letter in names."""

import pytest

import rxdsl

MICRO_SIGN = "\u00b5"
GREEK_MU = "\u03bc"
BOTH_ORDERS = pytest.mark.parametrize(
    ("declared", "other"), [(MICRO_SIGN, GREEK_MU), (GREEK_MU, MICRO_SIGN)]
)


@BOTH_ORDERS
def test_either_letter_names_a_parameter(declared, other):
    study = rxdsl.parse(f"parameters {{ {declared}_max = 2 }}\nspecies {{ A = 3 * {other}_max }}")
    name = f"{other}_max"
    assert study.parameters == {f"{declared}_max": 2}
    assert study.with_values({name: 5}).parameters == {f"{declared}_max": 5}
    assert study.evaluate(f"2 * {name}", {name: 4}).item() == 8
    result = study.simulate([0], parameters={name: 4}, outputs=[name, f"A + {name}"])
    assert result.values.tolist() == [[4, 16]]


@BOTH_ORDERS
def test_either_letter_names_a_column_but_not_a_file(tmp_path, declared, other):
    (tmp_path / f"5 {other}M.csv").write_text(f"{other},Ca ({other}M)\n1,10\n2,20\n", "utf-8")
    (tmp_path / "part.rxn").write_text(f"parameters {{ {other}0 = 1 }}", "utf-8")
    source = f"""
    include "part.rxn"
    species {{ A = {declared}0 }}
    experiment at_{declared}M {{
      data "5 {other}M.csv"
      observe y = A * data.{declared} + data."Ca ({declared}M)"
    }}"""
    assert rxdsl.parse(source, tmp_path).evaluate(f"at_{other}M.y[{other} > 1]").item() == 22


@BOTH_ORDERS
def test_both_letters_declare_one_name(declared, other):
    with pytest.raises(rxdsl.StudyError, match="is already a parameter"):
        rxdsl.parse(f"parameters {{\n{declared} = 1\n{other} = 2\n}}")
