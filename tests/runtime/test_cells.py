import numpy as np
import pytest
from helpers import STUDIES, assert_estimate, model
from pytest import approx
from scipy import stats

import rxdsl


def cells(steps, rest="", folder=".", engine="engine = ssa"):
    rest = f"experiment e {{ {engine}; replicates = 40000; {steps} }}; {rest}"
    return model("X = 0", "0 -> X @ k = k", "k = 10; spread = 0.5", rest, folder=folder)


@pytest.mark.parametrize(
    ("written", "law"),
    [
        ("lognormal(median = k, sd_log = spread)", stats.lognorm(0.5, scale=10)),
        ("lognormal(mean = 10, sd = 5)", stats.lognorm(np.log(1.25) ** 0.5, scale=10 / 1.25**0.5)),
        ("normal(sd = 2)", stats.norm(10, 2)),
        ("uniform(5, 2 * k)", stats.uniform(5, 15)),
        ("gamma(shape = 1 / spread, rate = 0.2)", stats.gamma(2, scale=5)),
        ("poisson(k)", stats.poisson(10)),
    ],
)
def test_a_rate_that_differs_between_cells_adds_to_the_variance(written, law):
    study = cells(f"set k ~ {written}; run until 1; observe X; observe own = k")
    assert study.evaluate("e.X").item() == approx(law.mean(), rel=0.02)
    assert study.evaluate("variance(e.X, along = replicate)").item() == approx(
        law.mean() + law.var(), rel=0.06
    )
    assert study.evaluate("quantile(e.own, 0.9, along = replicate)").item() == approx(
        law.ppf(0.9), rel=0.02
    )


def test_deterministic_cells_have_spreads_and_derivatives():
    rest = "analysis s = simulate(e, points = 2); analysis d = elasticity(e.X)"
    results = cells(
        "set k ~ lognormal(sd_log = spread); run until 1; observe X", rest, engine=""
    ).run()
    assert_estimate(results["s"], "X", 10 * np.exp(0.125), time=1)
    assert results["d"]["elasticity"].values == approx([1, 0.25], abs=0.02)


def test_a_formula_is_taken_cell_by_cell_within_a_statistic():
    study = cells("scan end = [1, 2]; run until end; observe X")
    assert study.evaluate("variance(diff(e.X), along = replicate)").item() == approx(10, rel=0.04)
    assert study.evaluate("mean(e.X > 10, along = replicate)").values == approx(
        stats.poisson.sf(10, [10, 20]), abs=0.01
    )


def test_a_list_of_cells_and_their_histogram_give_one_distance(tmp_path):
    rng = np.random.default_rng(0)
    seen = {1: rng.poisson(13, 300), 2: rng.poisson(20, 200)}
    (tmp_path / "c.csv").write_text(
        "time,x\n" + "".join(f"{t},{x}\n" for t, xs in seen.items() for x in xs)
    )
    (tmp_path / "h.csv").write_text(
        "time,x,n\n"
        + "".join(f"{t},{x},{n}\n" for t, xs in seen.items() for x, n in enumerate(np.bincount(xs)))
    )
    steps, counts = "run until data.time; observe X against data.x", np.arange(100)
    exact = np.mean(
        [
            stats.wasserstein_distance(counts, xs, stats.poisson.pmf(counts, 10 * t))
            for t, xs in seen.items()
        ]
    )
    listed = cells(f'data "c.csv"; {steps}', folder=tmp_path)
    binned = cells(f'data "h.csv"; {steps}', folder=tmp_path).evaluate(
        "wasserstein(e, weight = data.n)"
    )
    assert (
        listed.evaluate("wasserstein(e)").item() == approx(binned.item()) == approx(exact, abs=0.04)
    )
    with pytest.raises(rxdsl.StudyError, match="different cells"):
        listed.evaluate("rmse(e)")


def test_a_spread_needs_replicates():
    study = model("X = 0", "0 -> X @ k = 1", "", "experiment e { run until 1; observe X }")
    with pytest.raises(rxdsl.StudyError, match="several replicates"):
        study.evaluate("variance(e.X, along = replicate)")


def test_the_telegraph_fit_covers_the_values_that_made_its_data():
    result = rxdsl.load(STUDIES / "telegraph.rxn").run(only=["posterior"])["posterior"]
    low, high = result["quantiles"].values[[0, -1]]
    assert result["converged"] and (high < 10 * low).all()
    assert (low < [0.5, 1.5, 40]).all() and (high > [0.5, 1.5, 40]).all()


def test_a_rate_constant_may_not_be_drawn_negative():
    with pytest.raises(rxdsl.StudyError, match=r"negative in about 2\.\d+% of cells"):
        cells("set k ~ normal(sd = 5); run until 1; observe X", engine="engine = ode").evaluate(
            "e.X"
        )
