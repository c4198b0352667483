"""What the linear noise approximation refuses, and what it warns of."""

import pytest
from helpers import diagnostics, model, text
from pytest import approx

import rxdsl

SIMULATION = "experiment e { run until 20 }; analysis s = simulate(e, engine = lna)"


def make_birth_death(birth_rate):
    return text("X = 990", f"0 -> X @ rate = {birth_rate}; X -> 0 @ k = 1", rest=SIMULATION)


@pytest.mark.parametrize("rate", ["2000 * (X < 1000)", "3000 - 400 * floor(X / 200)"])
def test_jump_in_a_rate_law_is_refused(rate):
    (error,) = diagnostics(make_birth_death(rate))
    assert "jump with a species in the rate of `0 -> X`" in error.message
    assert "tau_leap" in error.hint


def test_low_count_guard_and_distant_kink_keep_the_poisson_variance():
    result = rxdsl.parse(make_birth_death("min(1000, 5000 - X) if X > 1 else 0")).run()["s"]
    assert result["X_sd"].values[-1] ** 2 == approx(1000, rel=1e-5)
    assert not result.attrs["warnings"]


def test_kink_within_the_fluctuations_is_reported():
    result = rxdsl.parse(make_birth_death("2000 * max(0, 1000 - X)")).run()["s"]
    assert "span a kink" in result.attrs["warnings"]


def test_statistic_of_two_readouts_is_refused_unless_their_combination_is_observed():
    def evaluate(statistic):
        rest = f"""experiment e {{
          engine = lna; run until 1; observe X; observe Y; observe difference = X - Y
        }}
        analysis v = evaluate({statistic})"""
        study = model("X, Y = 0", "0 -> X @ k = 100; 0 -> Y @ k = 100", rest=rest)
        return study.run()["v"]["value"].item()

    assert evaluate("variance(e.difference, along = replicate)") == approx(200)
    assert evaluate("mean(e.X - e.Y, along = replicate)") == approx(0, abs=1e-9)
    with pytest.raises(rxdsl.StudyError, match="`observe` the combination"):
        evaluate("variance(e.X - e.Y, along = replicate)")
