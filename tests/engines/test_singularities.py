"""Rates with removable and integrable singularities, against closed forms and quadrature."""

from math import atan, exp, log

import numpy as np
import pytest
from helpers import assert_mean, compute_derivatives, draws, model, ode, outcome
from pytest import approx
from scipy.integrate import quad
from scipy.special import erfc, gammainc, sici

import rxdsl

VALUE_RTOL = 2e-6  # the solver's 1e-7 per step, over some hundred steps
DERIVATIVE_RTOL = 2e-5  # a derivative under 1% of its value is held to an absolute tolerance
WEIBULL_HAZARD = "shape / scale * ((t - lag) / scale)^(shape - 1)"


def integrate_hill(K, n):
    """The integral of the Hill function from 0 to 2, and its derivatives by K and n."""

    def hill(s):
        return s**n / (K**n + s**n)

    integrands = (
        hill,
        lambda s: -n / K * hill(s) * (1 - hill(s)),
        lambda s: log(s / K) * hill(s) * (1 - hill(s)),
    )
    return [quad(integrand, 0, 2, epsabs=1e-12)[0] for integrand in integrands]


@pytest.mark.parametrize(
    "rate",
    [
        "1 / (1 + (K / S)^n)",
        "1 / (1 + (S / K)^(-n))",
        "1 / (1 + 10^(n * (log10(K) - log10(S))))",
        "exp(n * ln(t)) / (K^n + exp(n * ln(t)))",
        "(S / K)^n / (1 + (K / S)^n) * (K / S)^n",
    ],
)
def test_hill_function_from_zero_has_exact_value_and_derivatives(rate):
    for n in (0.6, 1, 2.5):
        value, derivatives = compute_derivatives(
            "S, P = 0", f"0 -> S @ k = 1; 0 -> P @ rate = {rate}", f"K = 0.5; n = {n}", "run until 2; observe y = P"
        )  # fmt: skip
        expected = integrate_hill(0.5, n)
        assert value == approx(expected[0], rel=VALUE_RTOL)
        assert derivatives == approx({"K": expected[1], "n": expected[2]}, rel=DERIVATIVE_RTOL)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("1 + S * ln(S)", 1 + 2 * log(2)),
        ("sin(t) / t", sici(2)[0]),
        ("(1 - exp(-t)) / t", quad(lambda t: -np.expm1(-t) / t, 0, 2)[0]),
        ("(1 - exp(-S)) * (1 / S)", quad(lambda s: -np.expm1(-s) / s, 0, 2)[0]),
        ("S / (1 - exp(-S))", quad(lambda s: -s / np.expm1(-s), 0, 2)[0]),
        ("S * R / (S + R)", 1.5),
        ("S / (S + R)", 0.5),
        ("1 / sqrt(S)", 2 * 2**0.5),
        ("1 / sqrt(t)", 2 * 2**0.5),
        ("2 - ln(t)", 6 - 2 * log(2)),
        ("exp(-1 / t) / t^2", exp(-0.5)),
        ("1 / (1 + exp(-2000 * (t - 1)))", 1),
    ],
)
def test_rate_that_is_undefined_at_the_start_is_integrated(rate, expected):
    study = ode("S, R, P = 0", f"0 -> S @ k = 1; 0 -> R @ k = 3; 0 -> P @ rate = {rate}")
    assert study.simulate([0, 2], outputs=["P"]).values.ravel() == approx(
        [0, expected], rel=VALUE_RTOL
    )


def test_singular_point_that_is_an_unstable_steady_state_is_not_left():
    value, derivatives = compute_derivatives(
        "X = 0; Y = 1", "0 -> X @ rate = r * X * ln(K / X); Y -> 0 @ rate = r * Y + Y / (1 + K / X)",
        "r = 1; K = 5", "run until 5; observe y = X + Y",
    )  # fmt: skip
    assert value == approx(exp(-5), rel=VALUE_RTOL)
    assert derivatives == approx({"r": -5 * exp(-5), "K": 0}, rel=DERIVATIVE_RTOL, abs=1e-14)


def test_derivative_by_a_zero_dose_is_the_initial_slope_of_the_response():
    _, derivatives = compute_derivatives(
        "S = dose; P = 0", "0 -> P @ rate = 3 / (1 + K / S)", "dose = 0; K = 0.5", "run until 2; observe y = P"
    )  # fmt: skip
    assert derivatives == approx({"dose": 12, "K": 0}, rel=DERIVATIVE_RTOL)


def test_quotient_of_equal_constants_has_its_limit_and_derivatives():
    # The limit is t exp(-a t). Each constant carries half of the derivative -t^2 exp(-a t).
    value, derivatives = compute_derivatives(
        "P = 0", "0 -> P @ rate = (exp(-a * t) - exp(-b * t)) / (b - a)", "a, b = 1", "run until 2; observe y = P"
    )  # fmt: skip
    by_either = -(2 - 10 * exp(-2)) / 2
    assert value == approx(1 - 3 * exp(-2), rel=VALUE_RTOL)
    assert derivatives == approx({"a": by_either, "b": by_either}, rel=DERIVATIVE_RTOL)


def test_readouts_have_limits_and_derivatives_at_a_zero_dose():
    steps = "scan dose = [0, 2]; set S = dose; run until 1; observe y = 1 / (1 + (K / S)^2) + S * ln(S) + dose * ln(dose)"
    value, derivatives = compute_derivatives("S = 0", "", "K = 2", steps)
    assert value == approx([0, 0.5 + 4 * log(2)])
    assert derivatives["K"] == approx([0, -0.25], abs=1e-8)


@pytest.mark.parametrize("rate", ["1 / t", "t^(-1.2)", "1 / S", "1 / Z", "Z / (Z + W)"])
def test_pole_or_indeterminate_rate_is_an_error(rate):
    study = ode("S, Z, W, P = 0", f"0 -> S @ k = 1; 0 -> P @ rate = {rate}")
    with pytest.raises(rxdsl.SimulationError, match=r"infinite|not a number|cannot be integrated"):
        study.simulate([1])


def test_stochastic_rate_has_its_limit_when_the_population_dies_out():
    study = model(
        "A, B = 1; P = 0", "A -> 0 @ k = 1; B -> 0 @ k = 1; 0 -> P @ rate = 8 * A * B / (A + B)"
    )
    assert_mean(draws(study, [3], outputs=["P"]), 2 * (1 - exp(-6)))


@pytest.mark.parametrize("lag", [0, 1e-12, 0.5])
@pytest.mark.parametrize("shape", [0.2, 0.7, 1, 1.1, 2.5])
def test_weibull_absorption_has_exact_value_and_derivatives(shape, lag):
    value, derivatives = compute_derivatives(
        "Depot = 1", f"Depot -> 0 @ rate = Depot * ({WEIBULL_HAZARD} if t > lag else 0)",
        f"shape = {shape}; scale = 2; lag = {lag}", "run until 3; observe y = Depot",
    )  # fmt: skip
    age = (3 - lag) / 2
    survival = exp(-(age**shape))
    slope = survival * age**shape
    expected = {
        "shape": -slope * log(age),
        "scale": slope * shape / 2,
        "lag": slope * shape / (3 - lag),
    }
    assert value == approx(survival, rel=VALUE_RTOL)
    assert derivatives == approx(expected, rel=DERIVATIVE_RTOL)


def test_weibull_hazard_restarts_at_each_dose():
    hazard = "shape * (t - last)^(shape - 1)"
    value, derivatives = compute_derivatives(
        "Depot = 1", f"Depot -> 0 @ rate = Depot * {hazard}", "shape = 0.3; last = 0; second = 2",
        "at second set Depot = Depot + 1, last = t; run until 3; observe y = Depot",
    )  # fmt: skip
    remaining = exp(-(2**0.3))
    assert value == approx((remaining + 1) / np.e, rel=VALUE_RTOL)
    by_second = (-0.3 * 2**-0.7 * remaining + 0.3 * (remaining + 1)) / np.e
    assert derivatives["second"] == approx(by_second, rel=DERIVATIVE_RTOL)


def test_periodic_weibull_hazard_is_integrated_over_each_period():
    study = ode("H = 0", "0 -> H @ rate = 0.3 * mod(t, 0.7)^(-0.7)")
    assert study.simulate([7.35]).item() == approx(10 * 0.7**0.3 + 0.35**0.3, rel=VALUE_RTOL)


def test_singular_rates_and_a_dose_at_one_time_have_their_own_derivatives():
    _, derivatives = compute_derivatives(
        "A, B = 1; C = 0",
        "A -> 0 @ rate = A * (0.5 / sqrt(t - a) if t > a else 0); B -> 0 @ rate = B * (0.6 * (t - b)^(-0.4) if t >= b else 0); C -> 0 @ k = 1",
        "a, b, c = 1", "at c set C = 1; run until 2; observe y = A + 10 * B + 100 * C",
    )  # fmt: skip
    # The two clocks start 1e-7 apart, which costs a factor of about 3,000 in accuracy.
    assert derivatives == approx({"a": 0.5 / np.e, "b": 6 / np.e, "c": 100 / np.e}, rel=1e-3)


def test_derivative_by_a_singular_lag_is_accurate_in_a_stiff_model():
    # Free and Bound share the absorbed amount equally, within 1e-7.
    _, derivatives = compute_derivatives(
        "Depot = 1; Free, Bound = 0",
        "Depot -> Free @ rate = Depot * (0.5 / sqrt(t - lag) if t > lag else 0); Free <-> Bound @ kf = 1e7, kr = 1e7",
        "lag = 1", "scan end = [1.5, 2, 5]; run until end; observe y = Bound",
    )  # fmt: skip
    ages = np.array([0.5, 1, 4])
    assert derivatives["lag"] == approx(
        -0.25 / np.sqrt(ages) * np.exp(-np.sqrt(ages)), rel=DERIVATIVE_RTOL
    )


def test_brief_input_in_the_logarithm_of_time_is_not_skipped():
    density = "exp(-(ln(t - 1) - 3)^2 / (2 * 0.001^2)) / ((t - 1) * 0.001 * sqrt(2 * pi))"
    study = ode("P = 1", f"0 -> P @ rate = {density} if t > 1 else 0")
    assert study.simulate([100]).item() == approx(2, rel=VALUE_RTOL)


def test_large_model_integrates_a_reciprocal_hill_rate_from_zero():
    chain = "; ".join(f"X{index} -> X{index + 1} @ k = 1" for index in range(60))
    species = "S, P = 0; " + "; ".join(f"X{index} = 1" for index in range(61))
    rates = "0 -> S @ k = 1; 0 -> P @ rate = 1 / (1 + (0.5 / S)^2) + 1 / sqrt(t)"
    study = outcome(species, f"{chain}; {rates}", "", "run until 2; observe P")
    # BDF's error at the same tolerance is up to thirty times larger.
    assert study.evaluate("e.P").item() == approx(2 - 0.5 * atan(4) + 8**0.5, rel=30 * VALUE_RTOL)


def test_integral_of_a_singular_input_has_exact_value_and_derivative():
    steps = "run until 2.5; observe y = integral(0.2 * mod(t - lag, 2)^(-0.8) if t > lag else 0)"
    value, derivatives = compute_derivatives("A = 1", "A -> 0 @ k = 1", "lag = 0.25", steps)
    assert value == approx(2**0.2 + 0.25**0.2, rel=VALUE_RTOL)
    assert derivatives["lag"] == approx(-0.2 * 0.25**-0.8, rel=DERIVATIVE_RTOL)


def test_species_that_is_never_present_keeps_its_limit():
    reactions = "X -> 0 @ k = 1; 0 -> P @ rate = 1 + X * ln(X)"
    assert outcome("X, P = 0", reactions, "", "run until 2; observe P").evaluate("e.P") == approx(2)


def test_rate_that_diverges_before_a_switch_has_exact_value_and_derivative():
    reactions = "0 -> P @ rate = (1 + t) * (end - t)^(-0.4) if t < end else 0"
    value, derivatives = compute_derivatives(
        "P = 0", reactions, "end = 1", "run until 2; observe y = P"
    )
    assert value == approx(2 / 0.6 - 1 / 1.6, rel=VALUE_RTOL)
    assert derivatives["end"] == approx(1 / 0.6 + 1, rel=DERIVATIVE_RTOL)


@pytest.mark.parametrize("lag", [0, 0.4])
@pytest.mark.parametrize("shape", [0.3, 0.95])
def test_weibull_hazard_of_a_species_that_counts_the_time_after_a_dose(shape, lag):
    hazard = "shape * (age - lag)^(shape - 1) if age > lag else 0"
    value, derivatives = compute_derivatives(
        "Gut = 1; age = 0", f"Gut -> 0 @ rate = Gut * ({hazard})", f"shape = {shape}; lag = {lag}; second = 2",
        "at second set age = 0; run until 3; observe y = Gut", "derivatives { age = 1 }",
    )  # fmt: skip
    first_age, second_age = 2 - lag, 1 - lag
    expected = exp(-(first_age**shape) - second_age**shape)
    first_slope, second_slope = (
        expected * shape * age ** (shape - 1) for age in (first_age, second_age)
    )
    assert value == approx(expected, rel=VALUE_RTOL)
    assert derivatives["lag"] == approx(first_slope + second_slope, rel=DERIVATIVE_RTOL)
    assert derivatives["second"] == approx(
        second_slope - first_slope, abs=DERIVATIVE_RTOL * first_slope
    )


def test_rate_that_diverges_at_a_threshold_of_a_species_is_an_error():
    study = ode(
        "S = 0; P = 1",
        "0 -> S @ k = 1; S -> 0 @ k = 1; P -> 0 @ rate = P * ((S - 0.5)^(-0.7) if S > 0.5 else 0)",
    )
    with pytest.raises(rxdsl.SimulationError, match="infinite where a species crosses"):
        study.simulate([2])


@pytest.mark.parametrize(
    "rate", ["X * step(1) * 0.5 * (t - 1)^(-0.5)", "(t > 1) * X / 2 / sqrt(max(t - 1, 0))"]
)
def test_indicator_factor_switches_off_an_undefined_rate(rate):
    study = model("X = 50", f"X -> 0 @ rate = {rate}")
    assert study.simulate([5]).item() == approx(50 * exp(-2), rel=VALUE_RTOL)
    assert_mean(draws(study, [5], count=500), 50 * exp(-2))


def test_transit_model_has_a_derivative_by_a_whole_number_of_compartments():
    rate = "2 * (2 * t)^n * exp(-2 * t) / factorial(n)"
    value, derivatives = compute_derivatives(
        "A = 0", f"0 -> A @ rate = {rate}", "n = 1", "run until 3; observe y = A"
    )
    assert value == approx(gammainc(2, 6), rel=VALUE_RTOL)
    assert derivatives["n"] == approx(
        (gammainc(2.0001, 6) - gammainc(1.9999, 6)) / 2e-4, rel=DERIVATIVE_RTOL
    )


@pytest.mark.parametrize("a", ["0.3", "0.1 + 0.2"])
@pytest.mark.parametrize("time", ["t", "1"], ids=["solver", "numpy"])
def test_bateman_readout_at_and_next_to_equal_constants(a, time):
    steps = f"run until 1; observe y = a / (a - b) * (exp(-b * {time}) - exp(-a * {time}))"
    value, derivatives = compute_derivatives("A = 1", "", f"a = {a}; b = 0.3", steps)
    assert value == approx(0.3 * exp(-0.3), rel=1e-9)
    assert derivatives == approx(
        {"a": 0.85 * exp(-0.3), "b": -0.15 * exp(-0.3)}, rel=DERIVATIVE_RTOL
    )


def test_gating_rate_one_rounding_away_from_its_singularity():
    reactions = "0 -> A @ rate = 0.1 * (V + 40) / (1 - exp(-(V + 40) / 10))"
    value, derivatives = compute_derivatives(
        "A = 0", reactions, "V = -40.00000000000001", "run until 3; observe y = A"
    )
    assert (value, derivatives["V"]) == approx((3, 0.15), rel=DERIVATIVE_RTOL)


def test_box_cox_readout_has_its_derivative_at_the_logarithm():
    value, derivatives = compute_derivatives(
        "A = 1", "A -> 0 @ k = 1", "p = 0", "run until 1; observe y = (A^p - 1) / p"
    )
    assert (value, derivatives["p"]) == approx((-1, 0.5), rel=DERIVATIVE_RTOL)


@pytest.mark.parametrize(
    ("species", "steps", "rest"),
    [
        ("A = {}", "", ""),
        ("A = 0", "run until 1; set A = {};", ""),
        ("A = 0", "", "event e1 {{ when t > 1; set A = {} }}"),
    ],
)
def test_assigned_values_take_their_limits(species, steps, rest):
    formula = "(1 - exp(-2 * k)) / k + 1 / (1 + (2 / k)^2)"
    species, steps, rest = (part.format(formula) for part in (species, steps, rest))
    value, derivatives = compute_derivatives(
        species, "", "k = 0", f"{steps} run until 2; observe y = A", rest
    )
    assert (value, derivatives["k"]) == approx((2, -2), rel=DERIVATIVE_RTOL)


def test_infusion_of_no_duration_is_an_error():
    with pytest.raises(rxdsl.SimulationError, match="not a number"):
        ode("A = 0", "0 -> A @ rate = pulse(1, duration) / duration", "duration = 0").simulate([2])


def test_fractional_power_of_an_input_that_rises_through_subnormal_numbers():
    study = ode("A, B = 0", "0 -> A @ rate = exp(-((t - 1.3) / 0.03)^2); 0 -> B @ rate = A^0.8")
    expected = quad(
        lambda t: (0.015 * np.pi**0.5 * erfc((1.3 - t) / 0.03)) ** 0.8, 1, 2, points=[1.3]
    )[0]
    assert study.simulate([2], outputs=["B"]).item() == approx(expected, rel=VALUE_RTOL)


@pytest.mark.parametrize("shape", [0.5, 2])
def test_regular_terms_beside_a_singular_one_keep_their_own_switch_times(shape):
    hazard = "step(onset) + 1 + (shape * (t - lag)^(shape - 1) if t > lag else 0)"
    value, derivatives = compute_derivatives(
        "A = 1", f"A -> 0 @ rate = A * ({hazard})", f"shape = {shape}; lag, onset = 0", "run until 1; observe y = A"
    )  # fmt: skip
    assert value == approx(exp(-3), rel=VALUE_RTOL)
    assert (derivatives["lag"], derivatives["onset"]) == approx(
        (shape * exp(-3), exp(-3)), rel=DERIVATIVE_RTOL
    )


def test_derivative_of_a_quotient_whose_divisor_rests_at_its_limit():
    reactions = "0 -> P @ rate = k / (1 + X * ln(X))"
    value, derivatives = compute_derivatives(
        "X, P = 0", reactions, "k = 2", "run until 3; observe y = P"
    )
    assert (value, derivatives["k"]) == approx((6, 3), rel=VALUE_RTOL)
