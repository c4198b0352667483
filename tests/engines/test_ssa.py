import math
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import STUDIES, assert_mean, draws, model
from scipy import integrate, linalg, stats

import rxdsl
from rxdsl.codegen import native


def test_a_pair_reacts_at_n_times_n_minus_one():
    x = draws(model("X = 3", "2 X -> 0 @ k = 0.5"), [1], 40_000).ravel()
    assert set(x) == {1, 3}
    assert_mean(x, 1.099574)


def test_a_repeated_product_counts_twice():
    p = draws(model("S = 100; P = 0", "S -> P + P @ rate = S"), [1], 20_000)[:, 0, 1]
    assert_mean(p, 126.4241)
    assert_mean((p - 126.4241) ** 2, 93.0177)


def test_a_reversible_reaction_is_two_channels():
    a = draws(model("A = 20; B = 0", "A <-> B @ kf = 1, kr = 1"), [10], 20_000)[:, 0, 0]
    assert_mean(a, 10)
    assert_mean((a - 10) ** 2, 5)


def test_the_whole_distribution_of_a_nonlinear_model_matches_the_master_equation():
    study = model(
        "X = 2",
        "0 -> X @ rate = 2 + 9 * hill(X, 4, 2.5); X -> 0 @ rate = 0.4 * X^1.3;"
        "2 X -> 0 @ rate = 0.5 if X > 6 else 0",
    )
    n = np.arange(60.0)
    rates = {1: 2 + 9 * n**2.5 / (4**2.5 + n**2.5), -1: 0.4 * n**1.3, -2: 0.5 * (n > 6)}
    generator = sum(np.eye(60, k=-step) * rate - np.diag(rate) for step, rate in rates.items())
    exact = linalg.expm(1.5 * generator)[:, 2]
    counts = np.bincount(np.minimum(draws(study, [1.5], 200_000).ravel().astype(int), 20))
    expected = np.append(exact[:20], 1 - exact[:20].sum()) * counts.sum()
    assert stats.chisquare(counts, expected).pvalue > 1e-4


@pytest.mark.parametrize(
    ("law", "mean"),
    [
        ("2 * t", 9),
        ("5 + 5 * sin(4 * t)", 15 + 1.25 * (1 - math.cos(12))),
        ("3e6 * pulse(2, 1e-6)", 3),
        ("1e4 * exp(-((t - 2) / 1e-4)^2)", math.sqrt(math.pi)),
        ("4 if 1 <= t and t < 1.5 else 0", 2),
        ("5 * (exp(-t) - exp(-2 * t))", 5 * (0.5 - math.exp(-3) + math.exp(-6) / 2)),
        ("3 - t", 4.5),
        ("hill(t, 1, 2)", 3 - math.atan(3)),
    ],
)
def test_a_rate_that_depends_on_time_gives_a_poisson_count(law, mean):
    x = draws(model("X = 0", f"0 -> X @ rate = {law}"), [3], 30_000).ravel()
    assert_mean(x, mean)
    assert_mean((x - mean) ** 2, mean)


def test_an_input_that_varies_in_time_can_be_a_reactant():
    study = model("X = 50", "X + u -> 0 @ k = 0.5", rest="inputs { u = 1 + cos(t) }")
    assert_mean(draws(study, [2]).ravel(), 50 * math.exp(-0.5 * (2 + math.sin(2))))


def test_spikes_peak_at_one_and_add():
    def spike(age):
        return np.where(age > 0, np.exp(-np.abs(age) / 0.4) - np.exp(-np.abs(age) / 0.1), 0)

    times = np.linspace(0, 3, 601)
    exact = (
        sum(spike(times - 0.2 - 0.5 * k) for k in range(3)) / spike(np.linspace(0, 1, 10**6)).max()
    )
    study = model(
        "X = 0", "0 -> X @ rate = 9 * u", rest="inputs { u = spikes(0.5, 0.1, 0.4, 0.2, 3) }"
    )
    np.testing.assert_allclose(draws(study, times, 1, outputs=["u"]).ravel(), exact, atol=1e-9)
    assert_mean(draws(study, [3], 20_000).ravel(), 9 * integrate.simpson(exact, x=times))


def test_concentrations_become_counts_through_the_volume():
    omega = 6.02214076e23 * 1e-9 * 1e-14
    study = model(
        "A = 0.5; B, C, D = 0",
        "2 A -> B @ k = 1.5; 0 -> C @ k = 2; 0 -> D @ rate = 3 * C",
        settings="amounts = nM; volume = 1e-14",
    )
    result = study.simulate([1], engine="ssa", replicates=20_000)
    assert "3.01107 molecules, rounded to 3 or 4 at random" in result.attrs["warnings"]
    counts = result.values[:, 0] * omega
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    # From 3 molecules one pair forms at rate 6 c. From 4, two form at rates 12 c and 2 c.
    c = 1.5 / omega
    from_three = 1 - math.exp(-6 * c)
    from_four = 2 - 0.8 * math.exp(-12 * c) - 1.2 * math.exp(-2 * c)
    pairs = from_three + (omega / 2 - 3) * (from_four - from_three)
    assert_mean(counts, [omega / 2 - 2 * pairs, pairs, 2 * omega, 3 * omega])


def test_rounding_noise_is_a_whole_count_and_a_zero_rate():
    assert draws(model("X = 0.29 * 100", ""), [1], 1).item() == 29
    assert draws(model("X = 0", "0 -> X @ rate = 0.3 - 0.1 * X"), [1e6], 1).item() == 3
    with pytest.raises(rxdsl.StudyError, match="not a whole number"):
        draws(model("X = 0.3", ""), [1])


@pytest.mark.parametrize(
    ("reaction", "words"),
    [
        ("X -> 0 @ rate = 1", "`r` fired at t = .* without its reactants .*X = 0"),
        ("2 X -> 0 @ rate = X", "`r` fired"),
        ("E -> E + X @ rate = 1", "`r` fired"),
        ("0 -> X @ rate = 4.5 - X", r"rate of `r` is negative \(-0.5\).*X = 5"),
        ("0 -> X @ rate = 1e-2 * (50 - t)", "rate of `r` is negative"),
        ("0 -> X @ rate = 1 - 5 * pulse(3, 0.01)", "rate of `r` is negative"),
        ("0 -> X @ rate = sqrt(4.5 - X)", "rate of `r` is not a number"),
        ("0 -> X @ rate = max(0, sqrt(E - 1))", "rate of `r` is not a number"),
        ("0 -> X @ rate = 1 / E", "rate of `r` is infinite"),
        ("X -> 0 @ k = -1", "rate constant of `r` is negative"),
        ("X -> 2 X @ k = 1", "running away.*`X`"),
        ("2 X -> 3 X @ k = 1", "running away.*`X`"),
    ],
)
def test_a_run_that_goes_wrong_stops_and_names_the_reaction(reaction, words):
    with pytest.raises(rxdsl.SimulationError, match=words):
        draws(model("X = 3; E = 0", f"r: {reaction}"), [100], 2)


def test_a_long_but_finite_burst_is_not_taken_for_an_explosion():
    assert draws(model("X = 7e7", "X -> 0 @ k = 1"), [1e9], 1).item() == 0


def test_failed_samples_are_nan_with_a_reason_and_spare_the_others():
    study = model("X = 3", "r: X -> 0 @ k = k", "k = 1")
    given = {"k": [1, -1, np.nan, 0, 1], "X": [3, 3, 3, 3, 2.5]}
    result = study.simulate([0, 50], "ssa", given)
    np.testing.assert_array_equal(result.values[:, 0, 1, 0], [0, np.nan, np.nan, 3, np.nan])
    assert list(result["status"].values[[0, 1, 4], 0]) == [
        "ok",
        "negative or undefined rate in r",
        "impossible amount of X",
    ]


@pytest.mark.parametrize("law", ["20", "20 + 20 * sin(t)"])
def test_a_path_depends_only_on_the_seed_and_its_index(law):
    study = model("X = 0", f"0 -> X @ rate = {law}; X -> 0 @ k = 0.1")
    times = np.linspace(0, 20, 41)
    paths = draws(study, times, 300, workers=1, seed=5)
    assert np.array_equal(paths, draws(study, times, 300, workers=2, seed=5))
    assert np.array_equal(paths[:1], draws(study, times, 1, seed=5))
    assert np.array_equal(paths[:37, [30, 4, 4]], draws(study, times[[30, 4, 4]], 37, seed=5))
    others = [draws(study, times, 300, seed=6), draws(study, times, 150, parameters={"X": [0, 0]})]
    everything = np.concatenate([part.reshape(300, 41) for part in (paths, *others)])
    assert len(np.unique(everything, axis=0)) == 900


def test_a_network_too_long_for_one_function_is_simulated_right():
    size = 150
    chain = "; ".join(f"X{i} -> X{i + 1} @ rate = 2 * X{i}" for i in range(size))
    study = model("X0 = 1; " + ", ".join(f"X{i + 1}" for i in range(size)) + " = 0", chain)
    assert_mean(draws(study, [40])[:, 0] @ np.arange(size + 1), 80)


def test_a_new_value_compiles_nothing(monkeypatch):
    def study(k, x):
        steps = f"experiment e {{ set k = {x} * k; run until {x} }}"
        return model(f"X = {x}", "X -> 0 @ k = k", f"k = {k}", steps)

    draws(study(1, 5), [1])
    native._load.cache_clear()
    monkeypatch.setattr(native, "_compile", lambda *_: pytest.fail("compiled again"))
    assert_mean(draws(study(0.25, 70), [2]).ravel(), 70 * math.exp(-0.5))


def test_a_cpu_without_wide_vectors_gives_the_same_statistics(tmp_path):
    script = f"""
import rxdsl
from rxdsl.codegen.native import host
print(host().register, *rxdsl.load({str(STUDIES / "birth_death.rxn")!r}).run(only=["fim"])["fim"]["diagonal"].values)
"""
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    width, *diagonal = subprocess.check_output([sys.executable, "-c", script], env=env).split()
    assert int(width) == 2
    # The average of X has variance 2 * 10 / (64 paths * 980).
    assert list(map(float, diagonal)) == pytest.approx([10, 10], abs=4.5 * 0.018)
