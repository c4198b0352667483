"""Leaps resolve thresholds on counts. The reference is the master equation."""

from itertools import cycle

import numpy as np
import pytest
from helpers import assert_estimate, assert_mean, model
from scipy.sparse import diags
from scipy.sparse.linalg import expm_multiply
from scipy.special import expit

from rxdsl.engines.thresholds import find_thresholds
from rxdsl.model.expr import symbol
from rxdsl.model.functions import FORMULAS

COUNTS = np.arange(1.0, 1501)
INITIAL_COUNT = 500
BIRTH_RATES = {
    "2000 * (X < 1000)": 2000 * (COUNTS < 1000),
    "min(2000, max(0, 100 * (1000 - X)))": np.clip(100 * (1000 - COUNTS), 0, 2000),
    "3000 - 400 * floor(X / 200)": 3000 - 400 * (COUNTS // 200),
    "2000 * (1 - hill(X, 1000, 200))": 2000 * expit(-200 * np.log(COUNTS / 1000)),
    "2000 / (1 + exp((X - 1000) / 2))": 2000 * expit((1000 - COUNTS) / 2),
    "2000 - 1800 * exp(-(X - 1000)^2 / 200)": 2000 - 1800 * np.exp(-((COUNTS - 1000) ** 2) / 200),
}


def solve_master_equation(birth_rates, time):
    """The distribution over COUNTS of a birth-death process with a death rate constant of 1."""
    generator = diags([birth_rates[:-1], -birth_rates - COUNTS, COUNTS[1:]], [-1, 0, 1])
    return expm_multiply(generator * time, np.where(COUNTS == INITIAL_COUNT, 1.0, 0.0))


def assert_moments(sample, probabilities):
    mean = probabilities @ COUNTS
    assert_mean(sample, mean)
    assert_mean((sample - mean) ** 2, probabilities @ (COUNTS - mean) ** 2)


@pytest.mark.parametrize(
    ("rate", "engine"), list(zip(BIRTH_RATES, cycle(["langevin", "tau_leap"])))
)
def test_threshold_in_a_rate_law(rate, engine):
    study = model(f"X = {INITIAL_COUNT}", f"0 -> X @ rate = {rate}; X -> 0 @ k = 1")
    sample = study.simulate([1], engine=engine, replicates=400).values.ravel()
    assert_moments(sample, solve_master_equation(BIRTH_RATES[rate], 1))


def test_threshold_on_a_sum_in_a_definition_that_moves_with_time():
    # The total A + B is the birth-death process, and is far below the limit at t = 0.3.
    study = model(
        f"A = {INITIAL_COUNT}; B = 0",
        "0 -> A @ rate = 2000 * open; A -> B @ k = 3; A -> 0 @ k = 1; B -> 0 @ k = 1",
        rest="define { open = 1 if A + B < (5000 if t < 0.3 else 1000) else 0 }",
    )
    sample = study.simulate([0.45], engine="tau_leap", replicates=400).values.sum(axis=2).ravel()
    assert_moments(sample, solve_master_equation(BIRTH_RATES["2000 * (X < 1000)"], 0.45))


def test_thresholds_in_path_functionals():
    # A Poisson process of rate 1000 is below 500 for a mean time of 0.5, with variance 5e-4.
    rest = """experiment e {
      run until 1
      observe below = integral(X < 500)
      observe capped = peak(min(X, 700) - X / 2)
    }
    analysis s = simulate(e, engine = langevin, replicates = 1000, points = 2)"""
    result = model("X = 0", "0 -> X @ k = 1000", rest=rest).run()["s"].isel(time=-1)
    assert_estimate(result, "below", 0.5)
    assert_estimate(result, "below_sd", np.sqrt(5e-4))
    assert_estimate(result, "capped", 350)


def test_shallow_rate_laws_have_no_threshold_to_slow_them():
    x, constant = symbol("X"), symbol("K")
    rates = [constant * x * (x - 1), x / (constant + x), FORMULAS["hill"](x, constant, 2)]
    assert find_thresholds(rates, [], {x}) == []
