"""Analyses at a fit or at other values, and over several conditions."""

import numpy as np
import pytest
from helpers import assert_estimate, birth_death, diagnostics, ode, text
from pytest import approx

from rxdsl.stats.ranks import dependent_quantiles

FIT = """priors { birth ~ uniform(1, 50) }; experiment rest { settle; observe X against 20 ~ normal(sd = 0.1) }
analysis best = maximize(loglik(), starts = 2); """


def test_paths_and_what_builds_on_them_are_at_the_values_of_a_fit():
    results = birth_death(
        FIT
        + """analysis post = mcmc(samples = 200); analysis top = evaluate(loglik(), at = best)
        analysis paths = simulate(e, ssa, discard = 10, at = best); analysis fim = pathwise_fim(paths)
        analysis central = simulate(e, at = post); analysis snap = stationary_fim(e, at = values(birth = 3))""",
        200,
    ).run()
    assert_estimate(results["fim"], "diagonal", 20)
    assert results["top"]["value"] == approx(-np.log(0.1 * np.sqrt(2 * np.pi)), abs=1e-6)
    assert results["central"]["X"][-1] == approx(20, abs=0.04)  # four errors of the median
    assert results["snap"]["diagonal"].values == approx(3, rel=1e-6)
    assert "This is at `birth = 20`" in repr(results)


def test_draws_of_paths_at_other_values_hand_those_values_on():
    rest = """priors { birth ~ uniform(1, 50) }; analysis paths = simulate(e, points = 3, at = values(death = 5))
    analysis cloud = predict(paths.X[time == 9], samples = 256); analysis shares = hdmr(cloud)"""
    results = birth_death(rest, 9).run()
    assert_estimate(results["cloud"], "mean", 25.5 / 5)
    assert results["shares"]["first"].values == approx([1], abs=1e-3)


def test_a_random_outcome_is_evaluated_with_its_error():
    rest = "experiment f { engine = ssa; replicates = 25; set X = 0; run until 20; observe X }; analysis v = evaluate(f.X)"
    result = birth_death(rest).run()["v"]
    assert_estimate(result, "value", 10)
    assert abs(result["sd"] - (10 / 25) ** 0.5) < 4.5 * result["sd_se"]


def test_the_information_of_conditions_adds_up():
    rest = """experiment two { scan f = [1, 3]; set birth = f * birth, X = 10 * f; run until 100 }
    analysis paths = simulate(two, ssa); analysis fim = pathwise_fim(paths); analysis rer = entropy_rate(paths, change = 0.1)"""
    results = birth_death(rest).run()
    assert_estimate(results["fim"], "diagonal", 40)
    assert results["rer"]["rer"].sel(parameter="birth").values.ravel()[0] == approx(
        40 * (0.1 - np.log(1.1))
    )


def test_a_flag_that_guards_a_pole_does_not_stop_an_elasticity():
    rest = """derivatives { X = -k * X + (flag + off) / (t - 1)^2 }
    event go { when t >= 2 and flag == 0; set flag = 1 }
    experiment e { run until 1.5; observe X }; analysis it = elasticity(e.X, vary = [k, "f*"])"""
    result = ode("X = 1", "", "k = 1; flag, off = 0", rest).run()["it"]
    assert result["elasticity"].to_series().to_dict() == approx({"k": -1.5, "flag": 0}, rel=1e-5)


def test_a_peak_that_is_only_the_end_of_the_run_is_called_out():
    rest = """priors { k ~ uniform(0.5, 1.5) }; experiment e { run until 1; observe when = time_of_peak(B) }
    analysis it = predict(e.when, samples = 256)"""
    result = ode("A = 1; B = 0", "A -> B @ k = k; B -> 0 @ k = k", "k = 1", rest).run()["it"]
    share = int(result.attrs["warnings"].split("about ")[1].split("%")[0])
    assert 35 < share < 65  # the peak is at 1 / k


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("elasticity(max(f.X))", "peak(X)"),
        ("minimize(f.X, engine = ssa)", "needs derivatives"),
        ("predict(f.X, over = declared)", "evaluate(…, at = declared)"),
    ],
)
def test_a_likely_slip_is_caught_before_the_run(call, words):
    rest = f"priors {{ k ~ uniform(1, 2) }}; experiment f {{ run until 1; observe X }}; analysis it = {call}"
    assert words in str(diagnostics(text("X = 1", "X -> 0 @ k = k", "k = 1", rest))[0])


def test_a_histogram_is_not_taken_for_single_cells(tmp_path):
    (tmp_path / "d.csv").write_text(
        "x,n\n" + "".join(f"{x},{n}\n" for x, n in enumerate([3, 9, 7, 4, 2, 1]))
    )
    rest = 'experiment f { data "d.csv"; engine = ssa; replicates = 9; run until 1; observe X against data.x }'
    source = text("X = 1", "X -> 0 @ k = 1", "", rest + "; analysis it = evaluate(wasserstein(f))")
    assert "weight = data.n" in diagnostics(source, tmp_path)[0].hint


def test_the_error_of_a_quantile_is_steady_and_knows_of_repeated_draws():
    values = np.random.default_rng(0).random((500, 200)).repeat(2, axis=0)
    error = dependent_quantiles(values, np.array([0.025, 0.5]), np.arange(1000) // 2).error
    ratio = error / np.sqrt([[0.025 * 0.975 / 500], [0.25 / 500]])
    assert np.median(ratio, axis=1) == approx(1, abs=0.2)
    assert (np.quantile(ratio, 0.05, axis=1) > 0.5).all()
