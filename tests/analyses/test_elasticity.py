import math

import numpy as np
import pytest
from engines.test_ode import random_network
from helpers import assert_estimate, model, ode, outcome
from pytest import approx

import rxdsl

ASK = "analysis s = elasticity(e.y)"


def assert_matches_differences(study, formula="e.y"):
    result = study.run()["s"]
    for name, value in study.parameters.items():
        low, high = study.evaluate(formula, {name: value * np.array([1 - 1e-3, 1 + 1e-3])}).values
        exact = (high - low) / 2e-3 / result["value"].values
        # The differences carry 1e-7 / 1e-3 of solver error, and 1e-6 of curvature.
        assert result["elasticity"].sel(parameter=name).values == approx(
            exact, rel=2e-4, abs=2e-4
        ), name


def test_a_switch_time_has_a_derivative():
    reactions = "0 -> X @ rate = 1 if t < tau else 0; X -> 0 @ rate = X"
    result = outcome("X = 0", reactions, "tau = 1", "run until 2; observe y = X", ASK).run()["s"]
    assert [result["value"].item(), result["derivative"].item()] == approx(
        [0.232544, 0.367879], abs=1e-6
    )


def test_an_exponent_has_a_derivative_where_its_base_is_zero():
    reactions = "0 -> S @ rate = 1; 0 -> P @ rate = S^n"
    result = outcome("S, P = 0", reactions, "n = 2", "run until 1; observe y = P", ASK).run()["s"]
    assert [result["value"].item(), result["derivative"].item()] == approx([1 / 3, -1 / 9])


@pytest.mark.parametrize("steps", ["scan T = [0.01, 1, 30]; run until T", "settle"])
@pytest.mark.parametrize("seed", range(4))
def test_random_networks(seed, steps):
    network = random_network(seed, closed=True)
    assert_matches_differences(outcome(*network, f"{steps}; observe y = 0.01 + X0 + X3^2", ASK))


@pytest.mark.parametrize(
    ("steps", "rest"),
    [
        ("run until 2; observe y = A * k + B", ""),
        ("start at -tau; run until tau; set A = A + B * c, k = k * c; run until 3 * tau; observe y = B * t", ""),
        ("settle; observe was = B; set k = k * B; run until tau; observe y = B / was", ""),
        ("at [tau, 2 * tau] set A = A + c, k = 1.1 * k; run until 3; observe y = B", ""),
        ("set u = c * sin(k * t) * step(tau); run until 3; observe y = A + u", ""),
        ("set u = interpolate([0, tau, 2], [0, c, 1]); run until 3; observe y = A", ""),
        ("set u = spikes(tau, 0.1 * c, 0.5, 0.1 * k, 3); run until 3; observe y = A", ""),
        ("run until 5; observe y = A", "event refill { when A < c * B; set A = A + a0 * t }"),
        ("run until 3; observe y = A", "event late { when B > c; delay = tau; set A = B, k = 2 * k }"),
        ("run until 3; observe y = A", "derivatives { A = -c if B > 0.5 else tau }"),
        ("run until 3; observe y = integral(A * B, from = tau, to = 2 + c)", ""),
        ("set u = 3 * pulse(0, tau); run until 3; observe y = peak(B) + 0.1 * time_of_peak(B)", "derivatives { B = -2 * B }"),
        ("set u = 9 * pulse(0, tau); run until 3; observe y = peak(A) * time_of_peak(A)", ""),
    ],
)  # fmt: skip
def test_derivatives_follow_the_whole_protocol(steps, rest):
    study = outcome(
        "A = 2 * a0; B = 0",
        "A <-> B @ kf = k, kr = 0.5; 0 -> A @ rate = u",
        "a0 = 0.8; k = 1.3; tau = 0.7; c = 0.6",
        steps,
        f"inputs {{ u = 0 }}; {rest}; {ASK}",
    )
    assert_matches_differences(study)


def test_an_equilibrium_has_derivatives_by_its_totals_even_at_zero():
    study = outcome(
        "A = a; B = b; C = 0",
        "A + B <-> C @ kf = kf, Kd = K",
        "a = 2; b = 0; K = 1; kf = 5",
        "settle; observe y = C",
        ASK,
    )
    result = study.run()["s"]
    assert result["derivative"].values == approx([0, 2 / 3, 0, 0], abs=1e-9)
    assert np.isnan(result["elasticity"]).all()
    assert_matches_differences(study.with_values({"b": 1}))


def test_elasticity_over_time_and_over_the_prior():
    results = outcome(
        "A = a",
        "A -> 0 @ k = k",
        "a = 3; k = 0.5",
        "run until 4; observe A",
        "priors { k ~ uniform(1, 2) }; analysis p = simulate(e, points = 5);"
        "analysis course = elasticity(p.A); analysis mean = elasticity(e.A^2, over = prior)",
    ).run()
    assert results["course"]["elasticity"].values == approx(
        np.array([[1, -0.5 * t] for t in range(5)])
    )
    assert results["mean"]["elasticity"].item() == approx(-12, rel=1e-3)
    assert results["mean"]["absolute"].item() == approx(12, rel=1e-3)
    assert "<img" in results._repr_html_()


def test_the_mean_field_matrix_and_entropy_rate_in_windows():
    results = model(
        "X, S = 0",
        "0 -> X @ k = b; X -> 0 @ k = d; 0 -> S @ rate = step(0.5); S -> 0 @ rate = 3 * S / (K + S)",
        "b = 10; d = 1; K = 1",
        "experiment e { run until 60 }; analysis p = simulate(e);"
        "analysis fim = pathwise_fim(p, windows = [[0, 1], [50, 60]]); analysis whole = pathwise_fim(p);"
        "analysis rer = entropy_rate(p, windows = [50, 60])",
    ).run()
    assert results["fim"]["diagonal"].values[:, :2] == approx(
        np.array([[10, 10 / math.e], [10, 10]])
    )
    assert results["fim"]["diagonal"].values[1, 2] == approx(4 / 9)
    assert not results["fim"]["diagonal_se"].any()
    assert results["rer"]["rer"].values[0, :2, 0] == approx(10 * (0.1 - math.log(1.1)))
    assert "drifting" in results["whole"].attrs["warnings"]


@pytest.mark.parametrize(
    ("prior", "mean", "variance"),
    [
        ("uniform(1, 3)", 2, 1 / 3),
        ("loguniform(fold = 10)", 49.5 / math.log(100), 2499.75 / math.log(1e4) - (49.5 / math.log(100)) ** 2),
        ("normal(mean = 1, sd = 2)", 1, 4),
        ("normal(0, 1, lower = 0)", math.sqrt(2 / math.pi), 1 - 2 / math.pi),
        ("normal(0, 1, lower = 10)", 10.098093233963, 0.009445377825),
        ("lognormal(mean = 5, sd = 0.4)", 5, 0.16),
        ("lognormal(sd_log = 0.3)", 5 * math.exp(0.045), 25 * math.exp(0.09) * math.expm1(0.09)),
        ("gamma(shape = 2, rate = 4)", 0.5, 0.125),
        ("beta(2, 3)", 0.4, 0.04),
        ("laplace(k, 0.5)", 5, 0.5),
    ],
)  # fmt: skip
def test_a_prediction_has_the_moments_of_its_prior(prior, mean, variance):
    result = ode(
        "", "", "k = 5", f"priors {{ k ~ {prior} }}; analysis p = predict(k, over = prior)"
    ).run()["p"]
    assert_estimate(result, "mean", mean)
    assert_estimate(result, "variance", variance)


def test_patterns_skip_what_cannot_vary_and_a_name_wins():
    study = ode(
        "",
        "",
        "k1, k2 = 4; k3 = 0; k4 = 2 * k1; j = 1",
        'priors { k2 ~ uniform(0, 1); "k*" ~ loguniform(fold = 2) }',
    )
    table = next(block for block in study.describe() if block.title == "Priors")
    assert [column.values for column in table.columns[::3]] == [["k1", "k2"], ["8", "1"]]
    assert table.caption == "Skipped as derived: `k4`. Skipped as zero: `k3`."


def test_failed_draws_stop_a_prediction_and_are_located():
    rest = "priors { other ~ uniform(0, 1); k ~ uniform(0, 2) }; analysis p = predict(e.X, over = prior, samples = 512)"
    study = outcome(
        "X = 1", "2 X -> 3 X @ rate = k * X^2", "other, k = 0.5", "run until 1; observe X", rest
    )
    with pytest.raises(
        rxdsl.SimulationError,
        match=r"(?s)256 of 512 .*blows up.*100% of them have `k` above (1|0\.99\d)\b",
    ):
        study.run()


@pytest.mark.parametrize(
    ("rest", "steps", "exact"),
    [
        (
            "derivatives { A = -A; B = -B }",
            "at [a] set A = 2; at [b] set B = 2",
            np.array([2, 20]) / math.e,
        ),
        ("derivatives { A = step(a); B = step(b) }", "", [-1, -10]),
        ("derivatives { A = pulse(0, a); B = pulse(1, 0.5 * b) }", "", [1, 5]),
        ("derivatives { A = -a if A > 0.5 else 0; B = -b if B > 0.5 else -1 }", "", [0, -5]),
        ("event v { when t >= 1; set a = 2 * a }", "", [0, 0]),
    ],
)
def test_switches_that_coincide_keep_their_own_derivatives(rest, steps, exact):
    study = outcome(
        "A, B = 1",
        "",
        "a, b = 1",
        f"{steps}; run until 2; observe y = A + 10 * B",
        f"{rest}; analysis s = elasticity(e.y + 0 * a)",
    )
    assert study.run()["s"]["derivative"].values == approx(exact, abs=1e-6)
