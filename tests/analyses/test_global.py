import numpy as np
import pytest
from helpers import assert_estimate, diagnostics, model, outcome
from pytest import approx

import rxdsl

ISHIGAMI = "sin(a) + 7 * sin(b)^2 + 0.1 * c^4 * sin(a)"
V1, V2, V13 = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * (1 / 18 - 1 / 50)
G_WEIGHTS = np.array([0, 1, 9])
G = " * ".join(f"(abs(4 * {x} - 2) + {w}) / {1 + w}" for x, w in zip("abc", G_WEIGHTS, strict=True))
PARTS = 1 / (3 * (1 + G_WEIGHTS) ** 2)
KNOWN = {  # the formula, its range, and the exact first and total indices
    "ishigami": (
        ISHIGAMI,
        f"{-np.pi}, {np.pi}",
        np.array([[V1, V2, 0], [V1 + V13, V2, V13]]) / (V1 + V2 + V13),
    ),
    "g": (
        G,
        "0, 1",
        np.array([PARTS, PARTS * np.prod(1 + PARTS) / (1 + PARTS)]) / (np.prod(1 + PARTS) - 1),
    ),
}


def source(formula, analysis, bounds="0, 1", seed=1):
    return f"""
        study "f" {{ seed = {seed} }}
        parameters {{ a = 0.5; b = 0.5; c = 0.5 }}
        priors {{ a, b, c ~ uniform({bounds}) }}
        define {{ y = {formula} }}
        analysis s = {analysis}
    """.replace(";", "\n")


def analysed(*parts, folder=".", **named):
    return rxdsl.parse(source(*parts, **named), folder).run()["s"]


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("analysis", ["sobol(y, precision = 0.005)", "efast(y)", "hdmr(y)"])
def test_known_indices(name, analysis):
    formula, bounds, exact = KNOWN[name]
    result = analysed(formula, analysis, bounds)
    if "hdmr" in analysis:  # its errors leave out what the polynomials miss
        assert np.array([result["first"], result["total"]]) == approx(exact, abs=0.01)
    else:
        assert_estimate(result, "first", exact[0])
        assert_estimate(result, "total", exact[1])


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize(
    "analysis", ["sobol(y, samples = 1024)", pytest.param("efast(y)", marks=pytest.mark.slow)]
)
def test_intervals_cover_the_exact_indices(name, analysis):
    formula, bounds, exact = KNOWN[name]
    covered = []
    for seed in range(300):  # of 100, chance alone would put one of so many rates under 90%
        result = analysed(formula, analysis, bounds, seed)
        errors = np.array([result["first_se"], result["total_se"]])
        covered.append(np.abs([result["first"], result["total"]] - exact) <= 1.96 * errors)
    assert np.mean(covered, axis=0).min() >= 0.9


def test_pairs_and_groups():
    formula, bounds, (first, total) = KNOWN["ishigami"]
    for analysis in ("sobol(y, second = true)", "hdmr(y)"):
        second = analysed(formula, analysis, bounds)["second"]
        assert second.sel(parameter="a", parameter2="c") == approx(total[2], abs=0.02)
    for method in ("sobol", "efast"):
        result = analysed(formula, f"{method}(y, groups = [[a, c]])", bounds)
        assert_estimate(result, "first", [1 - first[1], first[1]])


def test_an_unused_parameter_has_no_share():
    result = analysed("a + 2 * b", "efast(y)")
    assert_estimate(result, "first", [0.2, 0.8, 0])
    assert result["total"].sel(parameter="c") == 0


def test_vary_holds_the_others_at_their_values():
    result = analysed("a + 2 * b + a * c", "sobol(y, vary = [a, b])")
    assert_estimate(result, "first", np.array([1.5**2, 4]) / 6.25)


def test_cases_repeat_the_analysis(tmp_path):
    (tmp_path / "cases.csv").write_text("Case;c\nlow;0,5\nhigh;2\n")
    result = analysed("a + c * b", 'sobol(y, cases = "cases.csv")', folder=tmp_path)
    assert_estimate(result, "first", [0.8, 0.2], case="low")
    assert_estimate(result, "first", [0.2, 0.8], case="high")


def test_failed_draws_are_located_and_give_no_indices():
    rest = "priors { k ~ uniform(0, 2) }; analysis s = sobol(e.y)"
    study = outcome(
        "X = 1", "2 X -> 3 X @ rate = k * X^2", "k = 0.5", "run until 1; observe y = X", rest
    )
    with pytest.raises(
        rxdsl.SimulationError, match=r"(?s)draws failed \(50%\).*`k` above (1|0\.99)"
    ):
        study.run()


@pytest.mark.parametrize("method", ["sobol", "efast", "hdmr", "morris", "pawn", "prcc"])
def test_a_conserved_total_has_no_indices(method):
    rest = f"priors {{ f, r ~ loguniform(fold = 10) }}; analysis s = {method}(e.y)"
    reactions = "A -> B @ k = f; B -> A @ k = r"
    study = outcome(
        "A = 1; B = 0.3", reactions, "f = 1; r = 2", "run until 1; observe y = A + B", rest
    )
    result = study.run()["s"]
    assert result["constant"] and np.isnan(result[result.attrs["ranked_by"]]).all()


def test_a_heavy_tail_has_no_shares():
    result = analysed("b / a", "sobol(y, samples = 4096)")
    assert result["heavy"] and np.isnan(result["total"]).all()


@pytest.mark.parametrize("method", ["sobol", "efast", "hdmr", "pawn", "prcc"])
def test_too_few_samples_say_how_many_are_needed(method):
    assert "at least" in diagnostics(source("a", f"{method}(y, samples = 3)"))[0].message


def test_intrinsic_noise_is_kept_apart():
    # X(1) is Poisson with mean k: the variance is E k = 6 from noise, and Var k = 12 from k.
    rest = """priors { k ~ uniform(0, 12) }; experiment e { run until 1; observe y = X }
        analysis s = sobol(e.y, engine = ssa, replicates = 1, samples = 8192)"""
    result = model("X = 0", "0 -> X @ k = k", "k = 1", rest).run()["s"]
    assert_estimate(result, "noise", 1 / 3)
    assert_estimate(result, "first", 2 / 3)
    assert_estimate(result, "total", 2 / 3)


def test_morris_finds_the_slopes_of_a_plane():
    result = analysed("a - 2 * b", "morris(y)")
    assert result["mu"].values == approx([1, -2, 0])
    assert result["mu_star"].values == approx([1, 2, 0])


def test_pawn_against_its_closed_form():
    # On slice i of ten, a itself is at a distance of max(i, 9 - i) / 10 from the whole.
    result = analysed("a + 1e-9 * b", "pawn(y)")
    assert result["median"].values[0] == approx(0.7, abs=0.005)
    assert result["median"].values[1] < 2 * result["noise_floor"].values.max()


def test_prcc_against_a_matrix_inverse():
    rng = np.random.default_rng(0)
    a, b, c = rng.random((3, 400_000))
    ranks = np.argsort(np.argsort([a, b, c, a - b**3 + c * a]))
    inverse = np.linalg.inv(np.corrcoef(ranks))
    exact = -inverse[-1, :3] / np.sqrt(inverse[-1, -1] * inverse.diagonal()[:3])
    assert analysed("a - b^3 + c * a", "prcc(y)")["prcc"].values == approx(exact, abs=0.01)


def test_a_filter_keeps_its_share():
    result = analysed("a + b", "mc_filter(y, keep = a < 0.25)")
    assert_estimate(result, "fraction", 0.25)
    assert result["ks"].values == approx([1, 0, 0], abs=0.03)


def test_an_optimum_and_its_bounds():
    for analysis, sign in (("minimize(y)", ""), ("maximize(y)", "-")):
        result = analysed(f"{sign}((a - 0.3)^2 + (b - 2)^2 + (c - a)^2)", analysis)
        assert result["estimate"].values == approx([0.3, 1, 0.3], abs=1e-4)
        assert result["at_bound"].values.tolist() == [False, True, False]


def test_a_fit_to_a_file_with_decimal_commas(tmp_path):
    (tmp_path / "d.csv").write_text("time;X\n1;0,5\n3;1,5\n")
    steps = 'data "d.csv"; run until data.time; observe X against data.X'
    rest = "priors { k ~ loguniform(fold = 100) }; analysis s = minimize(rmse(e))"
    result = outcome("X = 0", "0 -> X @ k = k", "k = 3", steps, rest, tmp_path).run()["s"]
    assert [result["estimate"].item(), result["value"].item()] == approx([0.5, 0], abs=1e-6)


def test_a_tiny_outcome_is_not_taken_for_a_constant():
    assert analysed("1e-200 * a", "prcc(y)")["prcc"].values == approx([1, 0, 0])


def test_sobol_and_pawn_agree_with_salib():
    from SALib.analyze import pawn, sobol
    from SALib.sample.sobol import sample

    problem = {"num_vars": 3, "names": list("abc"), "bounds": [[0, 1]] * 3}
    formula = "exp(2 * a * b) + 3 * c^2 * a"

    def values(x):
        return np.exp(2 * x[:, 0] * x[:, 1]) + 3 * x[:, 2] ** 2 * x[:, 0]

    theirs = sobol.analyze(problem, values(sample(problem, 8192, seed=1)), num_resamples=2, seed=1)
    ours, pairs = (
        analysed(formula, "sobol(y, second = true, precision = 0.003)"),
        np.triu_indices(3, 1),
    )
    assert [*ours["first"].values, *ours["total"].values, *ours["second"].values[pairs]] == approx(
        [*theirs["S1"], *theirs["ST"], *theirs["S2"][pairs]], abs=0.007
    )
    x = np.random.default_rng(0).random((50_000, 3))  # a distance is then good to about 0.007
    medians = analysed(formula, "pawn(y, samples = 50000)")["median"].values
    assert medians == approx(pawn.analyze(problem, x, values(x), seed=1)["median"], abs=0.02)


@pytest.mark.parametrize("analysis", ["minimize(e.y)", "mc_filter(e.y, keep = e.y > 1)"])
def test_rows_are_refused_where_one_value_is_needed(analysis):
    steps = "scan end = [1, 2]; run until end; observe y = X"
    rest = f"priors {{ k ~ uniform(0, 2) }}; analysis s = {analysis}"
    with pytest.raises(rxdsl.StudyError, match="one value for each draw"):
        outcome("X = 0", "0 -> X @ k = k", "k = 1", steps, rest)


def test_efast_agrees_with_salib():
    from SALib.analyze import fast
    from SALib.sample.fast_sampler import sample

    problem = {"num_vars": 3, "names": list("abc"), "bounds": [[0, 1]] * 3}
    x = sample(problem, 8193, seed=1)
    theirs = fast.analyze(problem, np.exp(2 * x[:, 0] * x[:, 1]) + x[:, 2], num_resamples=2, seed=1)
    ours = analysed("exp(2 * a * b) + c", "efast(y)")  # SALib keeps only four harmonics
    assert [*ours["first"].values, *ours["total"].values] == approx(
        [*theirs["S1"], *theirs["ST"]], abs=0.02
    )


def test_morris_sees_tails_and_periodic_effects():
    found = analysed("100 * max(a - 0.9, 0) + sin(4 * pi * b)", "morris(y)")
    assert (found["mu_star"] > 0.5).values.tolist() == [True, True, False]


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_effect_is_not_missed(seed):
    found = analysed("1000 * (a > 0.999) + b", "sobol(y)", seed=seed)
    assert abs(found["total"][0] - 1) < 3 * found["total_se"][0]


def test_elasticities_that_have_no_rank_or_no_mean():
    assert analysed("(a - 0.5)^2 + (b - 0.5)^2 + 1", "elasticity(y)")["stationary"]
    found = analysed("a - b", "elasticity(y, over = prior)")
    assert np.isnan(found["absolute"]).all() and found["derivative"].values == approx([1, -1, 0])


def test_the_report_says_where_methods_disagree():
    study = source("20 * (a - 0.5)^2 + b", "sobol(y); analysis r = prcc(y)")
    assert "`s` puts `a` above `b`, and `r` the reverse" in repr(rxdsl.parse(study).run())


def test_a_formula_of_a_simulation_is_an_outcome():
    rest = "priors { k ~ loguniform(1, 9) }; analysis p = simulate(e, points = 3); analysis s = predict(ln(p.X))"
    found = outcome("X = 1", "X -> 0 @ k = k", "k = 1", "run until 1; observe X", rest).run()["s"]
    assert found["value"].values == approx(-found["draws"].values * [0, 0.5, 1], abs=1e-5)
