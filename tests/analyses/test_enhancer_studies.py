import numpy as np
from helpers import STUDIES, outcome
from pytest import approx

import rxdsl


def test_two_giant_sites_against_their_closed_form():
    x, (first, second) = 5 * np.linspace(0, 1, 5), (1 - 0.52, 1 - 0.31)
    exact = (1 + x * (first + second) + 5 * x**2 * first * second) / (1 + 2 * x + 5 * x**2)
    study = rxdsl.load(STUDIES / "fakhouri.rxn")
    assert study.evaluate("c1", {"Gt": x / 5}).values == approx(exact)


def test_the_zinzen_correlation_against_a_sum_over_counts_of_bound_sites():
    assert rxdsl.load(STUDIES / "zinzen.rxn").evaluate("fit").item() == approx(0.82838084, abs=1e-8)


def test_a_design_check_counts_curves_and_replaces_the_data(tmp_path):
    # Synthetic data of 0.5 leave (a - 0.5)^2 + 2 (b - 0.5)^2, so the shares are 1 to 4.
    (tmp_path / "d.csv").write_text("u,v,w\n9,0,0\n")
    steps = 'data "d.csv"; ' + "; ".join(
        f"observe {name} = {x} against data.{name}" for name, x in zip("uvw", "abb", strict=True)
    )
    rest = "priors { a, b ~ uniform(0, 1) }; analysis s = design_check(rmse(e)^2)"
    result = outcome("X = 0", "X -> 0 @ k = 1", "a = 0.5; b = 0.5", steps, rest, tmp_path).run()[
        "s"
    ]
    assert result["occurrences"].values.tolist() == [1, 2]
    assert result["synthetic_total"].values == approx([0.2, 0.8], abs=0.03)
    assert result["total"].values[0] > 0.95
