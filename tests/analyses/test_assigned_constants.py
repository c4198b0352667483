"""Pathwise analyses of rate constants that a `set`, an `at … set` or an event assigns."""

from math import exp, log

import numpy as np
import pytest
from helpers import assert_estimate, model
from pytest import approx


def run_birth_process(steps, analyses, events="", parameters="birth = 10"):
    rest = f"{events}; experiment e {{; {steps}; observe X; }}; {analyses}"
    return model("X = 0", "0 -> X @ k = birth", parameters, rest).run()


def make_analyses(engine, end):
    window = f"windows = [[0, {end}]]"
    return (
        f"analysis paths = simulate(e, engine = {engine});"
        f"analysis fim = pathwise_fim(paths, {window});"
        f"analysis rate = entropy_rate(paths, {window})"
    )


def compute_entropy_rate(propensity, factor):
    return propensity * (factor - 1 - log(factor))


@pytest.mark.parametrize("engine", ["ssa", "ode"])
def test_constant_that_is_rescaled_and_squared(engine):
    # For one time unit each, the propensity is birth, 2 birth, 4 birth and (4 birth)^2 / 100.
    steps = "at [1, 2] set birth = 2 * birth; run until 3; set birth = birth^2 / 100; run until 4"
    results = run_birth_process(steps, make_analyses(engine, 4))

    # No count enters the integrands, so they are exact up to the solver's tolerance.
    assert results["fim"]["diagonal"].item() == approx((70 + 2**2 * 16) / 4)
    expected = (compute_entropy_rate(70, 1.1) + compute_entropy_rate(16, 1.1**2)) / 4
    assert results["rate"]["rer"].item() == approx(expected)
    assert "overwrites" not in results["fim"].attrs["warnings"]


@pytest.mark.parametrize("engine", ["ssa", "ode"])
def test_constant_that_a_state_triggered_event_replaces(engine):
    # The fifth birth comes at a mean time of 0.5, and `later` is the propensity from then on.
    event = "event change {; when X >= 5; set birth = later; }"
    results = run_birth_process(
        "run until 10", make_analyses(engine, 10), event, "birth = 10; later = 3"
    )
    expected = np.array([[10 * 0.5, 3 * 9.5]]) / 10
    assert_estimate(results["fim"], "diagonal", expected)
    assert_estimate(results["rate"], "rer", compute_entropy_rate(expected[..., None], 1.1))


def test_parameter_that_reaches_a_trigger_through_an_assigned_constant_is_undefined():
    event = "event change {; when X >= limit; set birth = 2 * birth; set limit = limit + gap; }"
    parameters = "birth = 10; limit = 5; gap = 50"
    results = run_birth_process("run until 1", make_analyses("ode", 1), event, parameters)
    assert results["fim"]["diagonal"].values[0] == approx([15, np.nan, np.nan], nan_ok=True)


def test_likelihood_ratio_follows_an_assigned_constant():
    # The mean is birth * (1 + gain * exp(-1)), as the last time unit has birth * gain * exp(-1).
    results = run_birth_process(
        "at [1] set birth = birth * gain * exp(-t); run until 2",
        "analysis s = mean_sensitivity(e.X, method = likelihood_ratio)",
        parameters="birth = 10; gain = 3",
    )
    assert list(results["s"]["estimator"].values) == ["likelihood_ratio"] * 2
    assert_estimate(results["s"], "derivative", [1 + 3 * exp(-1), 10 * exp(-1)])
