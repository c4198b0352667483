"""Values on a log scale keep their relative accuracy, and sinks do not block `settle`."""

from math import exp, factorial, log, pi

import numpy as np
import pytest
from helpers import compute_derivatives, ode, outcome
from pytest import approx

import rxdsl

DECAY_RATES = np.array([1, 2, 3, 20])
LOG_ATOL = 1e-4  # up to 480 e-foldings, each with a relative error of about 1e-7


def evaluate_decay(steps, formula, rest=""):
    study = outcome("A = 1; B = 0", "A -> B @ k = k", "k = 1", steps, rest)
    return study.evaluate(formula, parameters={"k": DECAY_RATES}).values


@pytest.mark.parametrize(
    ("steps", "formula"),
    [
        ("run until 24; observe y = ln(A)", "e.y"),
        ("run until 24; observe A", "ln(e.A)"),
        ("run until 24; observe A", "e.A + logarithm"),
        ("run until 24; observe y = ln(A); set A = 1; run until 24.001", "e.y"),
        ("run until 24; observe y = A; set A = 1; run until 24.001; observe z = ln(y)", "e.z"),
        ("run until 24; set B = A; run until 24; observe y = ln(B)", "e.y"),
        ("at 24 set B = A, k = 0; run until 25; observe y = ln(B)", "e.y"),
        ("run until 24; observe y = A^0.01", "100 * ln(e.y)"),
        ("scan scale = [1]; run until 24; observe y = ln(scale * A)", "max(e.y)"),
        ("run until 24; observe y = k * integral(A, from = 23) / (exp(k) - 1)", "ln(e.y)"),
    ],
)
def test_logarithm_of_a_decayed_species_is_accurate(steps, formula):
    rest = "define { logarithm = ln(e.A) }" if "logarithm" in formula else ""
    assert evaluate_decay(steps, formula, rest) == approx(-24 * DECAY_RATES, abs=LOG_ATOL)


def test_lognormal_likelihood_of_a_decayed_species_is_accurate():
    found = evaluate_decay("run until 24; observe A against 0.01 ~ lognormal(sd = 0.3)", "loglik()")
    residuals = (log(0.01) + 24 * DECAY_RATES) / 0.3
    assert found == approx(-(residuals**2) / 2 - log(0.003 * (2 * pi) ** 0.5), rel=1e-6)


def test_ratio_to_a_decayed_control_is_accurate():
    control = "experiment control { run until 23; observe A }"
    found = evaluate_decay("run until 24; observe y = A / control.A", "e.y", control)
    assert found == approx(np.exp(-DECAY_RATES), rel=LOG_ATOL)


def test_logarithm_of_a_species_that_has_barely_appeared_is_accurate():
    chain = "; ".join(f"X{index} -> X{index + 1} @ k = 1" for index in range(8))
    study = ode("X0 = 1; " + ", ".join(f"X{index}" for index in range(1, 9)) + " = 0", chain)
    found = study.simulate([0.003, 5], outputs=["ln(X7)"]).values.ravel()
    assert found == approx([log(t**7 * exp(-t) / factorial(7)) for t in (0.003, 5)], abs=LOG_ATOL)


def test_elasticity_of_a_decayed_species_is_accurate():
    value, derivatives = compute_derivatives(
        "A = 1", "A -> 0 @ k = k", "k = 2", "run until 24; observe y = A"
    )
    assert derivatives["k"] / value == approx(-24, rel=1e-5)


def test_threshold_far_below_the_initial_amount_is_located():
    study = ode("A = 1; T = 0", "A -> 0 @ k = 1", "", "event extinct { when A < 1e-20; set T = t }")
    assert study.simulate([100], outputs=["T"]).item() == approx(20 * log(10), abs=LOG_ATOL)


def test_rate_that_reads_a_ratio_of_decayed_species_is_accurate():
    study = ode("A, B = 1; P = 0", "A -> 0 @ k = 1; B -> 0 @ k = 1.01; 0 -> P @ rate = B / A")
    assert study.simulate([100], outputs=["P"]).item() == approx(100 * (1 - exp(-1)), rel=1e-5)


SINK_MODEL = ("A, Degraded = 0; Exposure = 3", "0 -> A @ k = source; A -> Degraded @ k = k; 0 -> Exposure @ rate = Degraded", "source = 2; k = 0.5")  # fmt: skip


@pytest.mark.parametrize("step", ["settle", "equilibrate"])
def test_sinks_do_not_block_a_steady_state(step):
    value, derivatives = compute_derivatives(
        *SINK_MODEL, f"{step}; set source = 0; run until 1; observe y = A"
    )
    assert value == approx(4 * exp(-0.5), rel=1e-6)
    assert derivatives == approx({"source": 2 * exp(-0.5), "k": -12 * exp(-0.5)}, rel=1e-5)


@pytest.mark.parametrize("step", ["settle", "equilibrate"])
def test_sink_keeps_its_amount_from_before_the_steady_state(step):
    study = outcome(*SINK_MODEL, f"{step}; run until 1", "analysis path = simulate(e, points = 2)")
    result = study.run()["path"]
    assert result["Degraded"].values == approx([0, 2], abs=1e-6)
    assert result["Exposure"].values == approx([3, 4], rel=1e-6)


def test_sink_that_is_reset_after_settling_can_be_observed():
    study = outcome(*SINK_MODEL, "settle; set Degraded = 0; run until 3; observe Degraded")
    assert study.evaluate("e.Degraded").item() == approx(6, rel=1e-6)


def test_sink_with_a_finite_limit_reaches_it():
    reactions = "A -> 0 @ k = 1; A -> A + Product @ k = 3"
    study = outcome(
        "A = 2; Product = 0",
        reactions,
        "",
        "settle; run until 1",
        "analysis path = simulate(e, points = 2)",
    )
    assert study.run()["path"]["Product"].values == approx([6, 6], rel=1e-6)


def test_sink_that_is_read_has_no_steady_state():
    study = outcome(*SINK_MODEL, "settle; run until 1; observe Degraded")
    assert study.steady_state(outputs=["A"]).item() == approx(4, rel=1e-9)
    with pytest.raises(rxdsl.SimulationError, match="diverges"):
        study.evaluate("e.Degraded")
    with pytest.raises(rxdsl.SimulationError, match="diverges"):
        study.steady_state(outputs=["A", "Degraded"])


def test_saturation_at_a_tiny_constant_is_accurate():
    found = evaluate_decay("run until 30; observe y = A / (A + 1e-26)", "e.y")
    assert found == approx(1 / (1 + 1e-26 * np.exp(30 * DECAY_RATES)), abs=LOG_ATOL)


def test_sink_that_is_reset_after_settling_can_be_integrated():
    study = outcome(
        *SINK_MODEL, "settle; set Degraded = 0; run until 3; observe y = integral(Degraded)"
    )
    assert study.evaluate("e.y").item() == approx(9, rel=1e-6)
