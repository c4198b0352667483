import math

import numpy as np
import pytest
from helpers import STUDIES, assert_estimate, birth_death, model
from scipy import stats

import rxdsl

PATHS = "analysis p = simulate(e, engine = ssa, discard = 10); "
RUN = "experiment e { run until 500 }; " + PATHS


def loss(change):
    return change - np.log1p(change)


def test_p53_agrees_with_an_independent_run_of_4e8_events():
    results = rxdsl.load(STUDIES / "p53.rxn").run(only=["rer"])
    exact = np.diag([90, 1.278e-4, 89.84, 5.52e-4, 45.10, 45.10, 45.10])
    for i, j, value in [(1, 2, 0.08189), (2, 3, -0.1009), (1, 3, -1.904e-5)]:
        exact[i, j] = exact[j, i] = value
    np.testing.assert_allclose(results["fim"]["fim"], exact, rtol=0.03)
    down = [0.48245, 6.39e-7, 0.4815, 2.76e-6, 0.2418, 0.2418, 0.2418]
    up = [0.42208, 6.39e-7, 0.4213, 2.76e-6, 0.2115, 0.2115, 0.2115]
    np.testing.assert_allclose(results["rer"]["rer"].T, [down, up], rtol=0.03)
    assert list(results["fim"]["block"]) == [0, 1, 1, 1, 2, 3, 4]
    assert "`bx` and `ak` matter most; `ax` and `Km` cannot be learned" in repr(results)


def test_birth_death_gives_its_closed_forms():
    results = birth_death(
        PATHS
        + "analysis log = pathwise_fim(p); analysis natural = pathwise_fim(p, scale = natural);"
        "analysis channels = pathwise_fim(p, per = reaction, scale = natural);"
        "analysis rer = entropy_rate(p, change = [-0.5, 0.1], compare = natural);"
        "analysis both = entropy_rate(p, change = 0.2, direction = birth - 2 * death)"
    ).run()
    assert_estimate(results["log"], "fim", 10 * np.eye(2))
    assert_estimate(results["log"], "cramer_rao", 0.1)
    assert_estimate(results["log"], "d_criterion", 100)
    assert_estimate(results["log"], "a_criterion", 0.2)
    assert_estimate(results["natural"], "eigenvalue", [10, 0.1])
    assert results["natural"]["eigenvector"].values.tolist() == [[0, 1], [1, 0]]
    assert_estimate(results["channels"], "diagonal", [0.1, 10], parameter=["make", "lose"])
    assert_estimate(results["rer"], "rer", 10 * loss(np.array([-0.5, 0.1])))
    assert_estimate(results["rer"], "quadratic", [1.25, 0.05])
    assert_estimate(results["both"], "rer", 10 * (loss(0.2) + loss(-0.4)))
    assert_estimate(results["both"], "quadratic", 10 * (0.2**2 + 0.4**2) / 2)
    assert np.array_equal(results["rer"]["running"].isel(time=-1), results["rer"]["rer"])
    assert not any(result.attrs["warnings"] for result in results.values())


@pytest.mark.parametrize(("replicates", "until"), [(1, 2000), (4, 500), (64, 60)])
def test_the_intervals_cover_the_exact_values_over_200_seeds(replicates, until):
    study = birth_death(
        f"analysis p = simulate(e, engine = ssa, discard = 10, replicates = {replicates}, points = 64);"
        "analysis fim = pathwise_fim(p); analysis rer = entropy_rate(p, compare = fim);"
        "analysis memory = autocorrelation(p.X, step = 0.5, until = 1)",
        until,
    )
    exact = [
        ("fim", "diagonal", 1, 10),
        ("fim", "a_criterion", (), 0.2),
        ("rer", "rer", (1, 0), 10 * loss(0.1)),
        ("memory", "autocovariance", (0, 2), 10 / math.e),
        ("memory", "autocorrelation", (0, 2), 1 / math.e),
    ]
    covered, alarms = np.zeros(len(exact)), 0
    for seed in range(200):
        results = study.run(seed=seed)
        alarms += bool(results["fim"].attrs["warnings"])
        for index, (analysis, name, cell, value) in enumerate(exact):
            found, error = (results[analysis][key].values[cell] for key in (name, f"{name}_se"))
            covered[index] += abs(found - value) <= 1.96 * error
    assert np.all((covered >= 180) & (covered <= 198)), covered
    assert alarms <= 1


def test_a_michaelis_menten_block_matches_the_stationary_distribution():
    results = model(
        "S = 5",
        "0 -> S @ k = 6; S -> 0 @ rate = V * S / (K + S)",
        "V = 10; K = 3",
        RUN + "analysis fim = pathwise_fim(p); analysis rer = entropy_rate(p, change = 0.5)",
    ).run()
    n = np.arange(1, 200)
    rate, share = 10 * n / (3 + n), 3 / (3 + n)
    weight = np.cumprod(6 / rate)
    weight /= 1 + weight.sum()
    exact = np.array([[weight @ (rate * (-share) ** (i + j)) for j in (0, 1)] for i in (0, 1)])
    assert_estimate(results["fim"], "fim", exact)
    assert_estimate(results["fim"], "cramer_rao", np.diag(np.linalg.inv(exact)))
    assert_estimate(results["fim"], "eigenvalue", np.linalg.eigvalsh(exact)[::-1])
    moved = 10 * n / (4.5 + n)
    divergence = weight @ (moved - rate - rate * np.log(moved / rate))
    assert_estimate(results["rer"], "rer", divergence, parameter="K")


def test_a_product_of_two_parameters_identifies_neither():
    fim = model(
        "X = 5",
        "0 -> X @ k = c; X -> 0 @ k = a * b",
        "a = 2; b = 0.3; c = 3; unused = 1",
        RUN + "analysis fim = pathwise_fim(p)",
    ).run()["fim"]
    assert list(fim["identifiable"]) == [False, False, True, False]
    assert list(fim["eigenvalue"][2:]) == [0, 0]
    assert fim["d_criterion"] == 0
    assert fim["a_criterion"] == np.inf


def test_windows_follow_a_transient_and_a_drift_is_reported_without_them():
    results = birth_death(
        "analysis p = simulate(e, engine = ssa, replicates = 500); analysis all = pathwise_fim(p);"
        "analysis parts = pathwise_fim(p, windows = [[0, 1], [0.5, 3]])",
        until=3,
        start=0,
    ).run()
    exact = [10 * (1 - (math.exp(-a) - math.exp(-b)) / (b - a)) for a, b in [(0, 1), (0.5, 3)]]
    assert_estimate(results["parts"], "diagonal", exact, parameter="death")
    assert not results["parts"].attrs["warnings"]
    assert "`death` is still drifting" in results["all"].attrs["warnings"]


def test_information_follows_set_and_rates_that_vary_in_time():
    results = model(
        "X = 0",
        "0 -> X @ k = k; 0 -> X @ rate = a * t^n",
        "k = 2; a = 3; n = 2",
        "experiment e { run until 0.5; set k = k^2; run until 1 };"
        "analysis p = simulate(e, engine = ssa, replicates = 4000);"
        "analysis fim = pathwise_fim(p, windows = [0, 1])",
    ).run()
    # k, then (d ln k^2 / d ln k)^2 k^2; and the integrals of 3 t^2 (2 ln t)^m.
    assert_estimate(results["fim"], "fim", [[9, 0, 0], [0, 1, -2 / 3], [0, -2 / 3, 8 / 9]])


def test_what_the_matrix_cannot_see_is_never_reported_as_no_effect():
    results = model(
        "X = x0",
        "0 -> X @ rate = 5 * step(onset); X -> 0 @ k = off",
        "x0 = 4; onset = 20; off = 0",
        RUN + "analysis fim = pathwise_fim(p, scale = natural); analysis rer = entropy_rate(p)",
    ).run()
    np.testing.assert_array_equal(results["fim"]["diagonal"], [0, np.nan, np.inf])
    assert "`x0` on initial" in results["fim"].attrs["warnings"]
    assert "switch in time depends on `onset`" in results["fim"].attrs["warnings"]
    assert results["rer"]["rer"].sel(parameter="onset") == np.inf
    assert "<img" in results._repr_html_()


def test_simulate_summarises_a_poisson_process():
    result = birth_death("analysis p = simulate(e, ssa, 5000, points = 4)", 3, 0).run()["p"]
    mean = 10 * (1 - np.exp(-np.arange(4)))
    assert_estimate(result, "X", mean)
    assert_estimate(result, "X_sd", np.sqrt(mean))
    assert result["X_quantile"].sel(time=3, quantile=0.75) == stats.poisson.ppf(0.75, mean[3])
    assert result["X_paths"].shape == (3, 4)


def test_spectrum_and_autocovariance_of_birth_death():
    results = birth_death(
        "experiment quick { set birth = 20, death = 2; run until 1000 };"
        + PATHS
        + "analysis q = simulate(quick, ssa, discard = 10); analysis again = simulate(e, ssa, discard = 10);"
        "analysis power = spectrum(p.X, step = 0.1, segment = 100);"
        "analysis memory = autocorrelation([p.X, q.X, again.X], step = 0.1, until = 4)"
    ).run()
    frequency, rho = results["power"]["frequency"].values, math.exp(-0.1)
    exact = 2 * 0.1 * 10 * (1 - rho**2) / (1 + rho**2 - 2 * rho * np.cos(0.2 * np.pi * frequency))
    assert_estimate(results["power"], "power", exact)
    memory = results["memory"]
    assert_estimate(memory, "autocovariance", 10 * np.exp(-memory["lag"].values), series="p.X")
    area = 10 * (1 - math.exp(-4)) - 5 * (1 - math.exp(-8))
    assert_estimate(memory, "distance", area, series="p.X", series2="q.X")
    assert memory["distance"][0, 2] < 4 * memory["noise_floor"][0, 2]


def fast(law, analyses, death=50):
    reactions = f"0 -> X @ rate = {law}; X -> 0 @ k = {death}"
    rest = "experiment e { run until 1000 }; analysis p = simulate(e, ssa, 8, discard = 1);"
    return model("X = 0", reactions, rest=rest + analyses).run()


def test_a_time_average_does_not_alias_with_the_output_times():
    assert_estimate(fast("100 * (1 + cos(2 * pi * t / 0.999))", "")["p"], "X_average", 2)


def test_the_default_step_resolves_a_fast_signal_and_a_coarse_one_is_called_out():
    analyses = "analysis a = spectrum(p.X); analysis b = spectrum(p.X, step = 0.244)"
    results = fast("1000 * (1 + cos(2 * pi * t / 0.3))", analyses)
    assert 1 / results["a"]["power"].idxmax("frequency").item() == pytest.approx(0.3, rel=0.01)
    assert not results["a"].attrs["warnings"]
    assert "Lower `step`" in results["b"].attrs["warnings"]


def test_a_path_shorter_than_its_own_memory_is_called_out():
    rest = "experiment e { run until 100 }; analysis p = simulate(e, ssa, 1); analysis m = autocorrelation(p.X)"
    results = model("X = 1000", "0 -> X @ k = 1; X -> 0 @ k = 0.001", rest=rest).run()
    assert all(result.attrs["warnings"] for result in results.values())


def test_an_observation_is_undefined_before_it_is_made():
    steps = "experiment e { run until 1; observe was = X; set X = 7; run until 2; observe gain = X - was };"
    result = model("X = 3", "", rest=steps + "analysis p = simulate(e, points = 5)").run()["p"]
    np.testing.assert_array_equal(result["gain"], [np.nan, np.nan, np.nan, 4, 4])
