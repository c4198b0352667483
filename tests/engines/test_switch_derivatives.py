"""Derivatives by the times of switches and events that coincide, or that lie at the start."""

from math import exp

import pytest
from helpers import compute_derivatives
from pytest import approx

RTOL = 1e-5  # a hundred steps at the solver's 1e-7
DECAYS = "X -> 0 @ k = 1; Y -> 0 @ k = 1"
READOUT = "run until 3; observe y = X + 10 * Y"


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0, 0), (0, 1), (1e-13, 1e-20)])
def test_delayed_events_have_their_own_derivatives(a, b):
    events = "event first { when t >= 1; delay = a; set X = 1 }; event second { when t >= 1; delay = b; set Y = 1 }"
    _, derivatives = compute_derivatives("X, Y = 0", DECAYS, f"a = {a}; b = {b}", READOUT, events)
    assert derivatives == approx({"a": exp(a - 2), "b": 10 * exp(b - 2)}, rel=RTOL)


def test_delayed_event_coincides_with_a_dose_and_a_step():
    _, derivatives = compute_derivatives(
        "X, Y = 0", f"{DECAYS}; 0 -> Y @ rate = step(c)", "a = 1; b, c = 2", f"at b set Y = Y + 1; {READOUT}",
        "event first { when t >= 1; delay = a; set X = 1 }",
    )  # fmt: skip
    assert derivatives == approx({"a": exp(-1), "b": 10 * exp(-1), "c": -10 * exp(-1)}, rel=RTOL)


@pytest.mark.parametrize("lag", [0, 1e-15])
@pytest.mark.parametrize(
    ("rate", "steps", "event", "sign"),
    [
        ("step(lag)", "", "", -1),
        ("1 if t - lag >= 0 else 0", "", "", -1),
        ("1 if t > lag else 0", "", "", -1),
        ("u", "settle; set u = step(lag);", "", -1),
        ("0", "at lag set X = X + 1;", "", 1),
        ("0", "", "event dose { when t >= lag; set X = X + 1 }", 1),
    ],
)
def test_derivative_by_a_lag_at_the_start_is_towards_positive_lags(rate, steps, event, sign, lag):
    rest = f"inputs {{ u = 0 }}; event other {{ when t >= 0; set Y = 1; initial_value = false }}; {event}"
    reactions = f"{DECAYS}; 0 -> X @ rate = {rate}"
    _, derivatives = compute_derivatives(
        "X, Y = 0", reactions, f"lag = {lag}", steps + READOUT, rest
    )
    assert derivatives["lag"] == approx(sign * exp(-3), rel=RTOL)


def test_event_that_waits_at_the_start_does_not_fire_under_differentiation():
    event = "event dose { when t >= lag; set X = 1; initial_value = true }"
    value, _ = compute_derivatives("X = 0; Y = 1", DECAYS, "lag = 0", READOUT, event)
    assert value == approx(10 * exp(-3), rel=RTOL)


def test_coincident_events_keep_their_priorities_under_differentiation():
    events = "event low { when t >= a; set X = 1; priority = 1 }; event high { when t >= b; set X = 5; priority = 2 }"
    value, _ = compute_derivatives("X, Y = 0", DECAYS, "a, b = 2", READOUT, events)
    assert value == approx(exp(-1), rel=RTOL)


def test_derivative_by_the_duration_of_an_empty_pulse_is_its_height():
    reactions = f"{DECAYS}; 0 -> X @ rate = 4 * pulse(1, width)"
    _, derivatives = compute_derivatives("X = 0; Y = 1", reactions, "width = 0", READOUT)
    assert derivatives["width"] == approx(4 * exp(-2), rel=RTOL)


def test_derivative_by_a_tiny_parameter_adds_its_direct_and_simulated_parts():
    steps = "set X = dose; run until 3; observe y = X + Y + 1e6 * dose"
    _, derivatives = compute_derivatives("X = 0; Y = 1", DECAYS, "dose = 1e-14", steps)
    assert derivatives["dose"] == approx(1e6 + exp(-3), rel=1e-2)  # 1e6 is differenced at 1e-20
    _, derivatives = compute_derivatives(
        "X = 0; Y = 1", DECAYS, "dose = 1e-14", "set X = dose; " + READOUT
    )
    assert derivatives["dose"] == approx(exp(-3), rel=RTOL)


def test_derivative_by_a_zero_lag_of_an_input_that_is_set_mid_run():
    steps = f"run until 1; set u = step(1 + lag); {READOUT}"
    reactions = f"{DECAYS}; 0 -> X @ rate = u"
    _, derivatives = compute_derivatives(
        "X = 0; Y = 1", reactions, "lag = 0", steps, "inputs { u = 0 }"
    )
    assert derivatives["lag"] == approx(-exp(-2), rel=RTOL)


@pytest.mark.parametrize("dose", [0, 1])
def test_derivative_by_a_dose_that_is_negligible_beside_the_amount(dose):
    steps = f"run until 1; set X = X + dose; {READOUT}"
    _, derivatives = compute_derivatives("X, Y = 1e15", DECAYS, f"dose = {dose}", steps)
    assert derivatives["dose"] == approx(exp(-2), rel=RTOL)


def test_derivative_by_a_zero_phase_of_a_periodic_input_includes_its_first_edge():
    reactions = f"{DECAYS}; 0 -> X @ rate = mod(t - lag, 2) < 0.5"
    _, derivatives = compute_derivatives("X = 0; Y = 1", reactions, "lag = 0", READOUT)
    assert derivatives["lag"] == approx(exp(-2.5) - exp(-3) + exp(-0.5) - exp(-1), rel=RTOL)
