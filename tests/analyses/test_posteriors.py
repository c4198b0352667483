import numpy as np
import pytest
from helpers import STUDIES, assert_estimate, diagnostics, model, outcome
from pytest import approx
from scipy import stats

import rxdsl
from rxdsl.stats import copula
from rxdsl.stats.convergence import chain_diagnostics, family_ess

METHODS = ("smc", "mcmc", "rejection")


def source(priors, rest, names="a, b"):
    declared = "; ".join(f"{name} = 1" for name in names.split(", "))
    return f"parameters {{ {declared} }}; priors {{ {priors} }}; {rest}".replace(";", "\n")


def run(*parts, seed=0, **named):
    return rxdsl.parse(source(*parts, **named)).run(seed=seed)


def assert_follows(result, values, cdf):
    """A right sampler fails once in 10,000 comparisons."""
    assert result["converged"] and result["ess"] > len(values) / 4, result.attrs["warnings"]
    assert stats.kstest(values, cdf).statistic < 2.23 / np.sqrt(result["ess"])


def column(result, name):
    return result["draws"].sel(parameter=name).values


def seen(formula, value, sd):
    return f"experiment e {{ observe y = {formula} against {value} ~ normal(sd = {sd}) }}"


@pytest.mark.parametrize("method", METHODS)
def test_a_count_of_births_gives_a_gamma_posterior(method):
    rest = f"""priors {{ k ~ gamma(shape = 2, rate = 0.5) }}
        experiment e {{ run until 1; observe X against 7 }}
        analysis p = abc(max_error(e), within = 0, engine = ssa, method = {method}, samples = 1000)"""
    result = model("X = 0", "0 -> X @ k = k", "k = 1", rest).run()["p"]
    assert_follows(result, column(result, "k"), stats.gamma(9, scale=1 / 1.5).cdf)


def test_a_likelihood_gives_its_conjugate_posterior_and_goes_to_arviz():
    arviz = pytest.importorskip("arviz")
    results = run("a ~ normal(0, 2); b ~ uniform(0, 1)", seen("a", 3, 1) + "; analysis p = mcmc(e)")
    result = results["p"]
    assert_follows(result, column(result, "a"), stats.norm(2.4, 0.8**0.5).cdf)
    assert_follows(result, column(result, "b"), stats.uniform.cdf)
    assert result["entropy_reduction"].values == approx([np.log(2 / 0.8**0.5), 0], abs=0.05)
    assert float(arviz.rhat(results.chains("p"))["a"]) == approx(result["rhat"][0].item(), abs=2e-3)


@pytest.mark.parametrize("method", [*METHODS, "likelihood"])
def test_two_modes_get_their_shares(method):
    # The left mode is a third as wide as the right.
    formula = "(3 * (a + 2) if a < 0 else a - 2)"
    analysis = (
        f"abc(max_error(e), within = 1, method = {method})" if method in METHODS else "mcmc(e)"
    )
    result = run("a ~ uniform(-5, 5)", f"{seen(formula, 0, 0.02)}; analysis p = {analysis}")["p"]
    law = stats.uniform(-1, 2) if method in METHODS else stats.norm()
    assert_follows(
        result,
        column(result, "a"),
        lambda a: law.cdf((a + 2) * 150) / 4 + 0.75 * law.cdf((a - 2) * 50),
    )


@pytest.mark.parametrize(
    ("method", "width"), [("smc", 1e-5), ("mcmc", 1e-5), ("rejection", 1e-2), ("likelihood", 1e-5)]
)
def test_a_narrow_curved_ridge(method, width):
    # Along a b = 0.1, the ridge's thickness in b is as 1 / a.
    analysis = (
        f"abc(max_error(e), within = 1, method = {method})" if method in METHODS else "mcmc(e)"
    )
    result = run(
        "a, b ~ uniform(0, 1)", f"{seen('ln(a * b)', 'ln(0.1)', width)}; analysis p = {analysis}"
    )["p"]
    assert_follows(result, column(result, "a"), stats.loguniform(0.1, 1).cdf)


def test_a_thin_ring():
    result = run("a, b ~ uniform(-2, 2)", "analysis p = abc(abs(a^2 + b^2 - 1), within = 1e-3)")[
        "p"
    ]
    assert_follows(result, column(result, "a"), stats.arcsine(-1, 2).cdf)


def test_a_ridge_in_nine_dimensions():
    names = ", ".join(f"x{i}" for i in range(9))
    rest = f"analysis p = abc(abs({names.replace(',', ' +')} - 1), within = 1e-4)"
    result = run(f"{names} ~ uniform(0, 1)", rest, names=names)["p"]
    for name in ("x0", "x8"):
        assert_follows(result, column(result, name), stats.beta(1, 8).cdf)


def test_ranks_of_true_values_are_uniform():
    rng, ranks = np.random.default_rng(0), []
    for seed in range(60):
        truth = rng.lognormal(size=2)
        # With noise that is uniform over the threshold, the ABC posterior is the true one.
        data = np.array([truth[0] / (1 + truth[1]), np.log(truth.prod())]) + rng.uniform(
            -0.1, 0.1, 2
        )
        distance = f"max(abs(a / (1 + b) - {data[0]}), abs(ln(a * b) - {data[1]}))"
        rest = f"analysis p = abc({distance}, within = 0.1, samples = 200)"
        draws = run("a, b ~ lognormal(median = 1, sd_log = 1)", rest, seed=seed)["p"][
            "draws"
        ].values
        ranks.append((draws < truth).mean(axis=0))
    assert stats.kstest(ranks, "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize(
    ("method", "has_copula"), [*((m, True) for m in METHODS), ("rejection", False)]
)
def test_earlier_data_still_have_to_be_met(method, has_copula, monkeypatch):
    if not has_copula:
        monkeypatch.setattr(copula, "available", lambda: False)
    rest = f"""analysis first = abc(a + b, within = 1)
        analysis p = abc(abs(a - b), within = 2, after = first, method = {method})"""
    result = run("a, b ~ uniform(0, 3)", rest)["p"]
    assert_follows(result, column(result, "a"), stats.beta(1, 2).cdf)
    assert ("copula" in result) == (method != "smc" and copula.available())


def test_a_later_fit_finds_what_fits_only_at_other_values_of_a_new_parameter():
    rest = """analysis first = abc(abs(a - b), within = 0.01, vary = a)
        analysis p = abc(0, within = 0, after = first)"""
    results = run("a ~ uniform(-1, 4); b ~ uniform(0, 3)", rest)
    assert np.abs(column(results["first"], "a") - 1).max() <= 0.01
    assert_follows(results["p"], column(results["p"], "b"), stats.uniform(0, 3).cdf)


def test_an_experiment_is_not_run_for_a_draw_that_another_has_rejected(monkeypatch):
    from rxdsl.runtime import door

    counts, real = {"e": 0, "f": 0}, door.run

    def counted(request, *rest):
        counts[request.course.experiment.name] += request.shape[0]
        return real(request, *rest)

    monkeypatch.setattr(door, "run", counted)
    rest = """experiment f { run until 2; observe X against 2 }; priors { k ~ uniform(0, 100) }
        analysis p = abc(rmse(e, f), within = 0.5, method = rejection, samples = 500)"""
    result = outcome(
        "X = 0", "0 -> X @ k = k", "k = 1", "run until 1; observe X against 1", rest
    ).run()["p"]
    reach = 0.5 / 2.5**0.5
    assert_follows(result, column(result, "k"), stats.uniform(1 - reach, 2 * reach).cdf)
    assert sum(counts.values()) < 1.1 * result["evaluations"]


@pytest.mark.parametrize("method", METHODS)
def test_a_threshold_out_of_reach_names_the_experiment_in_the_way(method):
    rest = f"""{seen("a", 1, 1)}; experiment f {{ observe y = b against 5 }}
        analysis p = abc(max_error(e, f), within = 0.1, method = {method})"""
    with pytest.raises(
        rxdsl.StudyError, match=r"best distance is 3(\.0\d*)?, and it comes from `f`"
    ):
        run("a, b ~ uniform(0, 2)", rest)


def test_failed_simulations_are_rejected_and_counted():
    rest = "priors { k ~ uniform(0, 2) }; analysis p = abc(e.X, within = 1e6)"
    result = outcome(
        "X = 1", "2 X -> 3 X @ k = k", "k = 0.5", "run until 1; observe X", rest
    ).run()["p"]
    assert_follows(result, column(result, "k"), stats.uniform.cdf)
    assert result["failed"] > 0.1 * result["evaluations"] and "blows up" in result.attrs["warnings"]


def test_a_posterior_cut_short_says_so_and_so_does_what_follows():
    rest = "analysis p = abc(abs(a * b - 0.1), within = 0.003, budget = {}, samples = 500); analysis f = predict(a, over = p)"
    verdicts = []
    for budget in range(1000, 16000, 1000):
        try:
            results = run("a, b ~ uniform(0, 1)", rest.format(budget))
        except rxdsl.StudyError as error:
            assert "raise `budget`" in str(error)
            continue
        verdicts.append(bool(results["p"]["converged"]))
        assert all(
            ("not converged" in one.attrs["warnings"]) != verdicts[-1] for one in results.values()
        )
    assert not verdicts[0] and verdicts[-1]


@pytest.mark.parametrize(
    "call", ["sobol(f)", "efast(p)", "sobol(a, over = p)", "hdmr(f)", "prcc(f)"]
)
def test_methods_for_independent_inputs_refuse_a_posterior(call):
    rest = f"analysis p = abc(a + b, within = 1); analysis f = predict(a, over = p); analysis s = {call}"
    (found,) = diagnostics(source("a, b ~ uniform(0, 1)", rest))
    assert "binned_sobol" in found.hint


@pytest.fixture(scope="module")
def correlated():
    # Seeing a - b with variance 1/4 leaves a correlation of 1 / (1 + 1/4), and variances of 5/9.
    rest = f"""{seen("a - b", 0, 0.5)}; analysis p = mcmc(e, samples = 8000); analysis f = predict(a, over = p)
        analysis s = binned_sobol(f)
        experiment look {{ scan w = [0, 1]; observe y = b + w * c ~ normal(sd = 0.5) }}
        analysis n = next_experiment(f, [a, b, c, look], noise = [0.3, 1, 1, 9])
        analysis m = mc_filter(f, keep = a * c > 0, pairs = true); analysis k = binned_sobol(m)
        analysis q = predict(a^2, over = p); analysis u = next_experiment(q, a, noise = 0.1)"""
    return run("a, b, c ~ normal(0, 1)", rest, names="a, b, c")


def test_correlated_parameters_share_credit(correlated):
    assert correlated["s"]["first"].values == approx([1, 0.64, 0], abs=0.025)
    assert abs(correlated["s"]["first"][2]) < 2 * correlated["s"]["noise_floor"] < 0.03
    assert_estimate(correlated["f"], "variance", 5 / 9)


def test_the_next_experiment_of_a_linear_gaussian_model(correlated):
    covariance = np.array([[5 / 9, 4 / 9, 0], [4 / 9, 5 / 9, 0], [0, 0, 1]])

    def exact(rows, sd):
        rows = np.atleast_2d(rows)
        cross = rows @ covariance[0]
        return (
            cross
            @ np.linalg.solve(rows @ covariance @ rows.T + sd**2 * np.eye(len(rows)), cross)
            / covariance[0, 0]
        )

    shares = [*map(exact, np.eye(3), (0.3, 1, 1), strict=True), exact([[0, 1, 0], [0, 1, 1]], 0.5)]
    assert_estimate(correlated["n"], "variance_reduction", np.array(shares) + 1e-9)
    assert_estimate(correlated["n"], "point_reduction", [exact([0, 1, w], 0.5) for w in (0, 1)])
    # No straight line links a to its square, which it leaves with a variance of about 4 a² sd².
    assert correlated["u"]["variance_reduction"].item() == approx(
        (5 / 9 / (5 / 9 + 0.01)) ** 2, abs=0.015
    )


def test_a_pair_can_set_draws_apart_where_no_single_parameter_does(correlated):
    result = correlated["m"]
    assert (result["ks"] < 1.3 * result["ks_floor"]).all()
    assert result["kl"][0, 2] > 2 and abs(result["kl"][0, 1]) < 0.02
    assert correlated["k"]["first"][2] > 0.55  # the sign of c now tells that of a: 2 / π
    assert "Pairs that set them apart" in correlated._repr_html_()


def test_a_filter_reads_the_same_random_paths_as_its_ensemble():
    rest = """priors { k ~ uniform(4, 6) }; experiment e { engine = ssa; run until 1; observe X }
        analysis f = predict(2 * e.X); analysis m = mc_filter(f, keep = e.X > 4)
        analysis n = mc_filter(m, keep = e.X < 7)"""
    assert set(model("X = 0", "0 -> X @ k = k", "k = 1", rest).run()["n"]["value"].values) == {
        10,
        12,
    }


def test_effective_sizes_allow_for_repeats_and_for_memory():
    rng = np.random.default_rng(0)
    family = np.repeat(np.arange(1000), 5)
    assert family_ess(rng.random((1000, 1))[family], family) == approx(1000, rel=0.01)
    chains = rng.standard_normal((8, 4000, 1))
    for step in range(1, 4000):
        chains[:, step] = 0.8 * chains[:, step - 1] + 0.6 * chains[:, step]
    rhat, ess = chain_diagnostics(chains)
    assert rhat < 1.01 and ess == approx(32000 * 0.2 / 1.8, rel=0.15)
    assert chain_diagnostics(chains + (np.arange(8) == 0)[:, None, None])[0] > 1.03


def test_profiles_of_a_linear_model_and_an_open_end():
    steps = "observe u = a + b against 1 ~ normal(sd = 0.3); observe v = b against 0 ~ normal(sd = 0.4); observe w = 1 / c against 0 ~ normal(sd = 0.5)"
    rest = f"experiment e {{ {steps} }}; analysis p = profile(e)"
    results = run("a, b ~ uniform(-9, 9); c, d ~ loguniform(1e-3, 1e6)", rest, names="a, b, c, d")
    assert results["p"]["lower"].values == approx([1 - 0.98, -0.784, 1 / 0.98, -np.inf], abs=0.003)
    assert results["p"]["upper"].values == approx([1.98, 0.784, np.inf, np.inf], abs=0.003)
    assert "no upper limit on `c`, and no limit at all on `d`" in repr(results)


def test_a_profile_spans_a_second_optimum():
    result = run("a ~ uniform(-5, 5)", seen("a^2", 4, 0.1) + "; analysis p = profile()")["p"]
    assert (result["lower"].item(), result["upper"].item()) == approx(
        (-(4.196**0.5), 4.196**0.5), abs=1e-3
    )


def test_only_a_ratio_is_identifiable_at_a_steady_state():
    steps = "settle; observe X against 5 ~ normal(sd = 0.5)"
    results = outcome(
        "X = 0",
        "0 -> X @ k = b; X -> 0 @ k = d",
        "b = 10; d = 2",
        steps,
        "analysis i = identifiability(e)",
    ).run()
    assert results["i"]["fim"].values == approx(100 * np.array([[1, -1], [-1, 1]]), rel=1e-6)
    assert results["i"]["combination"].values.tolist() == ["b / d", "b * d"]
    assert not results["i"]["identifiable"].any()


def test_akar4_against_plain_rejection():
    # The figures are from 12,486 draws that libRoadRunner and plain rejection kept of 300,000.
    results = rxdsl.load(STUDIES / "akar4.rxn").run(only=["forecast"])
    logs = np.log10(results["posterior"]["draws"].values)
    assert logs.mean(axis=0) == approx([-1.44, -1.04, 1.01], abs=0.15)
    assert results["forecast"]["quantiles"].values[::2] == approx([123.1, 127.0, 131.6], abs=0.3)
    assert "stated errors of `doses.signal` are 6" in repr(results)


def test_a_signed_difference_is_refused_as_a_distance():
    rest = "priors { k ~ uniform(0, 5) }; experiment e { run until 1; observe X }"
    study = model(
        "X = 0", "0 -> X @ k = k", "k = 1", f"{rest}; analysis p = abc(e.X - 3, within = 0.5)"
    )
    with pytest.raises(rxdsl.StudyError, match="no distance"):
        study.run()


def test_the_chains_of_one_case_and_the_ridge_in_the_headline(tmp_path):
    (tmp_path / "cases.csv").write_text("name,goal\nlow,1\nhigh,2\n")
    rest = """priors { a ~ uniform(0, 2); b ~ uniform(0, 2) }; experiment e { run until 1; observe X }
        analysis p = abc(abs(e.X - goal), within = 0.02, samples = 500, cases = "cases.csv")"""
    results = model(
        "X = 0", "0 -> X @ k = a + b", "a = 1; b = 1; goal = 1", rest, folder=tmp_path
    ).run()
    chains = results.chains("p", case="high")
    assert (chains["a"] + chains["b"]).values == approx(2, abs=0.0201)
    assert "far better together" in repr(results.document())
    with pytest.raises(rxdsl.StudyError, match="`low` and `high`"):
        results.chains("p")
