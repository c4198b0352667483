import math

import pytest
from helpers import assert_mean, draws
from pytest import approx
from scipy.optimize import brentq

import rxdsl

CLOSE = 1e-6  # ten times the tolerance of one step
NETWORK = """# by hand
begin parameters
  1 k     0.5  # Constant
  2 start 2*(1+k)  # ConstantExpression
  3 pi    4
end parameters
begin functions
  1 speed() if(Total>100,0,k*Fixed)
end functions
begin species
  1 A(x~U) start
  2 A(x~P) 0
  3 $E()   2
end species
begin reactions
  1 {}
end reactions
begin groups
  1 Total 1,2*2
  2 Fixed 3
  3 Empty
end groups
"""


def network(folder, reaction, change=("", "")):
    (folder / "m.net").write_text(NETWORK.format(reaction).replace(*change))
    return rxdsl.load(folder / "m.net")


@pytest.mark.parametrize(
    ("reaction", "left"),
    [
        ("1 2 k #_R1", 3 * math.exp(-0.5)),
        ("1 2 0.5*pi", 3 * math.exp(-2)),
        ("1,3 2 k", 3 * math.exp(-1)),
        ("1 2 speed", 3 * math.exp(-1)),
        ("1,1 2 k", 0.75),
        ("0 1 k", 3.5),
        ("1 2 Sat k pi", brentq(lambda a: a - 3 + 4 * math.log(a / 3) + 0.5, 1, 3)),
        ("1 2 Hill k pi 2", brentq(lambda a: a - 3 - 16 * (1 / a - 1 / 3) + 0.5, 1, 3)),
    ],
)
def test_rates(tmp_path, reaction, left):
    assert network(tmp_path, reaction).simulate([1], outputs=["S1"]).item() == approx(
        left, rel=CLOSE
    )


def test_michaelis_menten_counts_the_substrate_that_the_enzyme_holds(tmp_path):
    bound = brentq(lambda c: (3 - c) * (2 - c) - 4 * c, 0, 2)
    made = network(tmp_path, "1,3 2,3 MM k pi").simulate([1e-5], outputs=["S2"]).item()
    assert made / 1e-5 == approx(0.5 * bound, rel=1e-5)


def test_groups_are_weighted_and_amounts_are_molecules(tmp_path):
    study = network(tmp_path, "1,1 2 k")
    counts = draws(study, [1], outputs=["S1", "Total", "Empty"])[:, 0]
    assert_mean(counts, [1 + 2 * math.exp(-3), 3, 0])
    assert study.simulate([0], parameters={"k": 1}, outputs=["S1"]).item() == 4


@pytest.mark.parametrize(
    ("reaction", "change", "words", "line"),
    [
        ("1 9 k", ("", ""), "no species number `9`", 16),
        ("1 2 kk", ("", ""), "`kk` is not defined", 16),
        ("1 2", ("", ""), "reactants, products and a rate", 16),
        ("1 2 __import__('os')", ("", ""), "not a formula", 16),
        ("1 2 k", ("end groups", ""), "no `end`", 18),
        ("1 2 k", ("begin functions", "begin population maps"), "not supported", 7),
    ],
)
def test_a_mistake_has_its_line(tmp_path, reaction, change, words, line):
    with pytest.raises(rxdsl.StudyError) as caught:
        network(tmp_path, reaction, change)
    (found,) = caught.value.diagnostics
    assert (words in found.message, found.span.line) == (True, line)
