from functools import cache

import numpy as np
import pytest
from helpers import STUDIES, assert_mean, birth_death, model
from pytest import approx
from scipy import linalg, stats

import rxdsl

LEAPS = ("tau_leap", "langevin")
DIMERS = "S -> 0 @ k = c1; 2 S -> D @ k = c2; D -> 2 S @ k = c3; D -> P @ k = c4"
GENE = "0 -> M @ k = a; M -> 0 @ k = b; M -> M + P @ k = c; P -> 0 @ k = d"
RATES = "a = 300; b = 1; c = 2; d = 0.4"
DRIFT = np.array([[-1, 0], [2, -0.4]])
STEADY = linalg.solve_continuous_lyapunov(DRIFT, -np.diag([600.0, 1200]))


def paths(study, times, engine, count=20_000, **options):
    return study.simulate(times, engine, replicates=count, **options).values


def assert_variance(sample, exact, bias=0.0):
    assert sample.var(axis=0) == approx(exact, rel=4.5 * (2 / len(sample)) ** 0.5 + bias)


@pytest.mark.parametrize("mean", [0.3, 3.9, 4.1, 12, 1e4])
def test_a_leap_fires_a_poisson_number(mean):
    study = model("X = 100000000", f"0 -> X @ k = {2 * mean}")  # two half steps
    counts, law = paths(study, [1], "tau_leap", 200_000).ravel() - 1e8, stats.poisson(2 * mean)
    grid = np.unique(counts)
    below = np.searchsorted(np.sort(counts), grid, "right") / len(counts)
    assert np.abs(below - law.cdf(grid)).max() < 2 / len(counts) ** 0.5


@pytest.mark.parametrize("engine", LEAPS)
def test_high_counts_agree_with_exact_paths(engine):
    rest = f"""experiment e {{ run until 10; observe S }}
        analysis p = simulate(e, engine = ssa, points = 2); analysis f = pathwise_fim(p, windows = [0, 10])
        analysis q = simulate(e, engine = {engine}, points = 2); analysis g = pathwise_fim(q, windows = [0, 10])"""
    study = model("S = 5000; D, P = 0", DIMERS, "c1 = 1; c2 = 0.001; c3 = 0.5; c4 = 0.04", rest)
    exact, found = (paths(study, [0.2, 2, 10], one, 40_000) for one in ("ssa", engine))
    assert found.mean(axis=0)[1:] == approx(exact.mean(axis=0)[1:], rel=0.01)
    assert_variance(found[:, 1:], exact[:, 1:].var(axis=0), 0.015)
    results = study.run(only=["f", "g"])
    assert results["g"]["diagonal"].values == approx(results["f"]["diagonal"].values, rel=0.02)


@pytest.mark.parametrize("engine", LEAPS)
def test_errors_shrink_with_the_tolerance(engine):
    study = model("X = 1000000", "X -> 0 @ k = 1")
    errors = [
        paths(study, [3], engine, 4000, rtol=rtol).mean() / (1e6 * np.exp(-3)) - 1
        for rtol in (0.3, 0.03, 0.003)
    ]
    assert abs(errors[0]) > 5 * abs(errors[1]) > 25 * abs(errors[2]) and abs(errors[1]) < 0.01


@pytest.mark.parametrize("engine", LEAPS)
def test_the_stationary_variance_of_a_stiff_pair(engine):
    found = paths(model("M = 300; P = 1500", GENE, RATES), [30], engine, 100_000)[:, 0]
    assert np.cov(found.T) == approx(STEADY, rel=0.025)


@pytest.mark.parametrize("rtol", [0.03, 0.9])
def test_leaps_never_leave_a_negative_count(rtol):
    study = model(
        "A = 400; B = 300; C = 0",
        "A + B -> C @ k = 0.1; 2 A -> 0 @ k = 0.01; C -> 0 @ rate = 200 * C / (C + 0.1)",
    )
    found = paths(study, np.linspace(0, 5, 6), "tau_leap", rtol=rtol)
    assert found.min() == 0 and (found == found.round()).all()


def test_leaps_are_exact_at_low_counts_and_right_beside_them():
    assert_mean(
        paths(birth_death("", start=0), [1], "tau_leap")[:, 0, 0] == 6,
        stats.poisson.pmf(6, 10 - 10 / np.e),
    )
    # A rare event whose rate follows a falling abundant species.
    found = paths(
        model("X = 100000; Y = 0", "X -> 0 @ k = 1; X -> X + Y @ k = 5e-5"),
        [3],
        "tau_leap",
        100_000,
    )
    assert found[:, 0, 1].mean() == approx(5 * (1 - np.exp(-3)), rel=0.01)


@pytest.mark.parametrize("engine", LEAPS)
def test_a_brief_pulse_a_dose_and_a_trigger(engine):
    rest = """experiment e { at [7] set X = X + 500; run until 9; observe X; observe area = integral(X) }
        event stop { when X > 2400; set Y = 1 }"""
    study = model(
        "X = 1000; Y = 0",
        "0 -> X @ rate = 1e6 * pulse(5, 0.001)",
        "",
        f"{rest}; analysis s = simulate(e, engine = {engine}, replicates = 4000, points = 2)",
    )
    result = study.run()["s"].isel(time=-1)
    assert (result["X"].item(), result["area"].item()) == approx((2500, 14000), rel=0.002)
    assert result["X_sd"].item() == approx(1000**0.5, rel=0.05)


@pytest.mark.parametrize("engine", [*LEAPS, "lna"])
def test_an_engine_names_the_species_that_is_too_scarce(engine):
    warning = (
        rxdsl.load(STUDIES / "p53.rxn")
        .simulate([0, 60], engine, parameters={"p53": 50})
        .attrs.get("warnings")
    )
    assert "`p53` for" in warning and "at t = " in warning
    assert "warnings" not in model("M = 300; P = 1500", GENE, RATES).simulate([10], engine).attrs


@pytest.mark.parametrize("settings", ["amounts = molecules", "amounts = nM; volume = 1e-14"])
def test_linear_noise_is_exact_on_a_linear_network(settings):
    rest = "experiment e { settle; observe M; observe P }; analysis s = simulate(e, engine = lna)"
    study = model("M = 300; P = 1500", GENE, RATES, rest, settings=settings)
    unit, times = 1 if "molecules" in settings else 1 / 6.02214076, [0.5, 3]
    found = study.simulate(times, "lna")
    exact = [STEADY - linalg.expm(DRIFT * t) @ STEADY @ linalg.expm(DRIFT * t).T for t in times]
    assert found.attrs["covariance"].values == approx(unit * np.array(exact), rel=1e-5)
    assert found.values == approx(np.array([[300, 1500]] * 2))
    assert study.run()["s"]["covariance"].values == approx(unit * STEADY, rel=1e-5)


def test_linear_noise_keeps_totals_and_follows_a_protocol():
    steps = "settle; observe before = A; set A = 2 * A; at [1] set B = 0; run until 2; observe sum = A + B"
    study = model(
        "A = 100; B = 0",
        "A <-> B @ kf = 1, kr = 3",
        "",
        f"experiment e {{ engine = lna; {steps} }}; experiment f {{ engine = lna; settle; observe A; observe all = A + B }}",
    )
    assert study.evaluate("variance(e.before, along = replicate)").item() == approx(
        100 * 3 / 16, rel=1e-5
    )
    assert study.evaluate("variance(f.all, along = replicate)").item() == approx(0, abs=1e-4)
    # What is left is A at t = 1: each molecule is there with a chance that depends on its start.
    p, q = 0.75 + 0.25 * np.exp(-4), 0.75 - 0.75 * np.exp(-4)
    exact = (2 * p - q) ** 2 * 18.75 + 150 * p * (1 - p) + 25 * q * (1 - q)
    assert study.evaluate("variance(e.sum, along = replicate)").item() == approx(exact, rel=1e-5)


@pytest.mark.parametrize("engine", [*LEAPS, "lna"])
def test_abc_runs_on_each_engine(engine):
    rest = f"""priors {{ k ~ uniform(800, 1200) }}; experiment e {{ run until 1; observe X against 2000 }}
        analysis p = abc(max_error(e), within = 5, engine = {engine})"""
    draws = model("X = 1000", "0 -> X @ k = k", "k = 1000", rest).run()["p"]["draws"].values
    assert (draws.mean(), draws.var()) == approx(
        (1000, 25 / 3 + 1000 * (engine != "lna")), rel=0.15
    )


@cache
def reaches(level):
    """The chance that birth and death takes 1,000 molecules to this level by t = 20."""
    counts = np.arange(850.0, level)
    rates = -(1000 + np.r_[0, counts[1:]])
    decay, modes = linalg.eigh_tridiagonal(rates, np.sqrt(1000 * counts[1:]))
    scale = np.exp(stats.poisson.logpmf(counts, 1000) / 2)
    return 1 - (modes[150] * np.exp(20 * decay) * (scale @ modes)).sum() / scale[150]


@pytest.mark.parametrize("engine", LEAPS)
def test_a_leap_misses_no_crossing_and_no_peak(engine):
    rest = f"""event hit {{ when X >= 1090; set N = 1 }}
        experiment e {{ run until 20; observe N }}; experiment f {{ run until 20; observe top = peak(X) }}
        analysis s = simulate(e, engine = {engine}, replicates = 4000, points = 2)
        analysis u = simulate(f, engine = {engine}, replicates = 4000, points = 2)"""
    network = "0 -> X @ k = 1000; X -> 0 @ k = 1"

    found = model("X = 1000; N = 0", network, "", rest).run(only=["s"])["s"].isel(time=-1)
    assert found["N"].item() == approx(reaches(1090), abs=4 * found["N_se"].item())
    rest = rest.split("\n", 1)[1].replace("observe N", "observe X")
    found = model("X = 1000", network, "", rest).run(only=["u"])["u"].isel(time=-1)
    exact = 1000 + 5 * sum(reaches(level) for level in range(1003, 1200, 5))
    assert found["top"].item() == approx(exact, abs=0.1 * found["top_sd"].item())


def test_a_count_that_only_rises_peaks_at_its_end():
    rest = "experiment e { engine = tau_leap; replicates = 200; run until 1; observe over = peak(X) - X }"
    assert model("X = 1000", "0 -> X @ k = 1e4", "", rest).evaluate("e.over").item() == 0


def test_linear_noise_passes_through_rounding_and_refuses_a_threshold():
    def study(steps):
        rest = f"experiment e {{ settle; {steps} }}; analysis s = simulate(e, engine = lna)"
        return model("X = 100", "0 -> X @ k = 100; X -> 0 @ k = 1", "", rest)

    assert study("set X = round(X / 2); observe X").run()["s"]["X_sd"].item() == approx(5, rel=1e-4)
    assert study("observe y = floor(X / 4)").run()["s"]["y_sd"].item() == approx(2.5, rel=1e-4)
    for steps in ("observe high = X > 110", "set X = X * (X > 110); observe X"):
        with pytest.raises(rxdsl.StudyError, match="threshold"):
            study(steps).run()


@pytest.mark.parametrize("engine", ["ode", "ssa", "lna"])
def test_a_time_course_ends_after_its_last_step(engine):
    rest = f"""experiment e {{ run until 1; set X = X + 1000; observe X }}
        analysis s = simulate(e, engine = {engine}, points = 3)"""
    found = model("X = 0", "0 -> X @ k = 10", "", rest).run()["s"]["X"].values
    assert found == approx([0, 5, 1010], abs=2)
