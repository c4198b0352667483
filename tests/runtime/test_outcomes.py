import numpy as np
import pytest
from helpers import diagnostics, outcome, text
from pytest import approx
from scipy import stats

import rxdsl
from rxdsl.runtime import sampling

LINE = ("X = 0", "0 -> X @ k = k", "k = 2")
TABLE = "time,y,sd,gel,dose\n3,7,0.5,a,1\n1,2,1,a,1\n3,5,2,b,1\n2,,,b,1\n4,17,1,b,2\n"
MODEL, DATA, SD = np.array([6.0, 2, 6, 16]), np.array([7.0, 2, 5, 17]), np.array([0.5, 1, 2, 1])
STEPS = 'data "d.csv"; set k = k * data.dose; run until data.time; '


@pytest.fixture
def fitted(tmp_path):
    (tmp_path / "d.csv").write_text(TABLE)
    return lambda noise, rest="": outcome(
        *LINE, f"{STEPS}observe X against data.y {noise}", rest, tmp_path
    )


@pytest.mark.parametrize(
    ("noise", "formula", "exact"),
    [
        ("", "rmse(e)", np.sqrt(0.75)),
        ("", "mean_error(e)", 0.75),
        ("", "pearson(e)", np.corrcoef(MODEL, DATA)[0, 1]),
        ("~ normal(sd = data.sd)", "rmse(e)", np.sqrt(0.75)),
        ("~ normal(sd = data.sd)", "max_error(e)", 2),
        ("~ normal(sd = data.sd)", "chi2(e)", 5.25),
        ("~ normal(sd = data.sd)", "loglik()", stats.norm.logpdf(DATA, MODEL, SD).sum()),
        ("~ normal(sd = 0.1 * X)", "loglik()", stats.norm.logpdf(DATA, MODEL, MODEL / 10).sum()),
        ("~ lognormal(sd = 0.3)", "loglik()", stats.lognorm.logpdf(DATA, 0.3, scale=MODEL).sum()),
        ("~ laplace(scale = 2)", "loglik()", stats.laplace.logpdf(DATA, MODEL, 2).sum()),
        ("~ poisson()", "loglik()", stats.poisson.logpmf(DATA, MODEL).sum()),
        ("", "e.X", [6, 2, 6, 4, 16]),
        ("", 'e.X[gel == "b" and time < 4] / k', [3, 2]),
        ("", "max(e.X) - min(e.X) + sum(e.X > 5) + all(e.X > 3) + any(e.X > 3)", 18),
        ("", "mean(e.X, along = time)", [4.5, 16]),
        ("", "area(e.X[dose == 1])", 8),
    ],
)
def test_outcomes_of_a_small_table(fitted, noise, formula, exact):
    assert fitted(noise).evaluate(formula).values == approx(exact)


def test_a_scale_factor_per_group_is_the_least_squares_one(fitted):
    study = fitted("~ normal(sd = data.sd, scale = per(data.gel))")
    parts = [
        np.linalg.lstsq((MODEL / SD)[at, None], (DATA / SD)[at])[1]
        for at in (slice(2), slice(2, 4))
    ]
    assert study.evaluate("chi2(e)", {"k": [2, 50]}).values == approx(np.sum(parts))
    logs = np.log(DATA / MODEL).reshape(2, 2)
    study = fitted("~ lognormal(sd = 1, scale = per(data.gel))")
    assert study.evaluate("chi2(e)").item() == approx(2 * logs.var(axis=1).sum())


def test_an_outcome_can_be_defined_and_is_the_same_in_chunks(fitted, monkeypatch):
    study, k = fitted("", "define { misfit = rmse(e); twice = 2 * misfit }"), np.linspace(1, 3, 50)
    whole = study.evaluate("twice", {"k": k})
    assert whole.values == approx(2 * np.sqrt(((k[:, None] * MODEL / 2 - DATA) ** 2).mean(axis=1)))
    monkeypatch.setattr(sampling, "CHUNK_BYTES", 1000)
    assert study.evaluate("twice", {"k": k}).identical(whole)


def test_decimal_commas_fit_exactly(tmp_path):
    (tmp_path / "d.csv").write_text("time;X\n1;0,5\n3;1,5\n")
    study = outcome(
        *LINE, 'data "d.csv"; run until data.time; observe X against data.X', folder=tmp_path
    )
    assert study.evaluate("rmse(e)", {"k": 0.5}).item() == approx(0, abs=1e-12)


def test_the_report_plots_the_fit_and_records_the_data(fitted, tmp_path):
    fitted("~ normal(sd = data.sd)", "analysis p = simulate(e, points = 5)").run(tmp_path / "out")
    results = rxdsl.open_results(tmp_path / "out")
    assert list(results["p"]["condition"]) == ["dose = 1", "dose = 2"]
    np.testing.assert_allclose(results["p"]["X"], [[0, 2, 4, 6, np.nan], [0, 4, 8, 12, 16]])
    assert len(results.record["data"]["d.csv"]) == 64
    assert len(list(tmp_path.glob("out/the-model/residuals*.svg"))) == 1


def test_a_control_is_matched_on_its_conditions_not_on_position():
    control = "experiment control { scan T = [4, 1, 2]; run until T; observe X }; experiment one { run until 1; observe X }"
    steps = "scan dose = [1, 3]; scan T = [1, 2]; set k = k * dose; run until T; observe fold = X / control.X; observe y = X / one.X"
    study = outcome(*LINE, steps, control)
    assert study.evaluate("e.fold").values == approx([1, 1, 3, 3])
    assert study.evaluate("e.y").values == approx([1, 2, 3, 6])
    assert study.evaluate("diff(e.y, along = T)")["dose"].values.tolist() == [1, 3]
    assert study.evaluate("e.y / max(e.y, along = T)").values == approx([0.5, 1, 0.5, 1])


def test_an_ec50_or_why_there_is_none():
    steps = "scan dose = logspace(1e-4, 1e6, points = 201); set u = dose; settle; observe X"
    study = outcome(
        "X = 0",
        "0 -> X @ rate = 1 + top * hill(u, K, 2); X -> 0 @ k = 1",
        "K = 7; top = 1",
        steps,
        "inputs { u = 0 }",
    )
    found = study.evaluate("ec50(e.X)", {"top": [1, -0.5, 0]})
    assert found.values == approx([7, 7, np.nan], rel=1e-3, nan_ok=True)
    assert "flat" in found["status"].values[2]
    assert study.evaluate("ec50(e.X, otherwise = 1e9)", {"top": 0}).item() == 1e9
    with pytest.raises(rxdsl.SimulationError, match="no ec50"):
        study.evaluate("ec50(e.X)", {"top": 0})


def test_the_curve_distance_is_to_the_polyline_on_scaled_axes(tmp_path):
    (tmp_path / "d.csv").write_text("time,y\n1,2\n5,14\n9,18\n")
    study = outcome(
        *LINE, 'data "d.csv"; run until data.time; observe X against data.y', folder=tmp_path
    )
    found = study.evaluate(
        "curve_distance(e, time = linspace(0, 10, points = 4))", {"k": [2, 2000]}
    )
    # The diagonal misses (0.5, 0.7) by 0.2 / sqrt(2). A huge curve hugs the y axis and gains nothing.
    assert found.values == approx([0.4 / np.sqrt(2), 1.8], rel=2e-3)


def test_the_curve_distance_takes_scaled_data_back_to_the_model(tmp_path):
    (tmp_path / "d.csv").write_text("time,y,gel\n1,20,a\n5,100,a\n2,2,b\n9,9,b\n")
    steps = 'data "d.csv"; run until data.time; observe X against data.y ~ normal(sd = 1, scale = per(data.gel))'
    study = outcome(*LINE, steps, folder=tmp_path)
    assert study.evaluate("curve_distance(e, time = linspace(0, 10, points = 4))") < 1e-9


@pytest.mark.parametrize(
    ("table", "steps", "rest", "words"),
    [
        (TABLE, STEPS + "observe X against data.yy", "", "did you mean `y`"),
        ("time,y,dose\n1,2,1\n,3,1\n", STEPS + "observe X against data.y", "", "d.csv:3, column `time`"),
        ("time,y,dose\n1,2,1\n2,oops,1\n", STEPS + "observe X against data.y", "", "d.csv:3, column `y`"),
        ("time,y,dose\n1,2,1\n-2,3,1\n", STEPS + "observe X", "", "d.csv:3, column `time`"),
        ("time,y,s,dose\n1,2,0,1\n", STEPS + "observe X against data.y ~ normal(sd = data.s)", "", "positive (d.csv:2"),
        ("time,y,s,dose\n1,2,,1\n", STEPS + "observe X against data.y ~ normal(sd = k * data.s)", "", "must be given"),
        (TABLE, STEPS + 'set k = 1 if data.gel == "c" else 2; observe X', "", 'no row has "c"'),
        (TABLE, STEPS + "observe X against data.y", "analysis s = elasticity(loglik())", "needs a noise model"),
        (TABLE, STEPS + "observe X", "analysis s = elasticity(rmse(e))", "nothing to compare"),
        (TABLE, STEPS + "observe X", "analysis s = elasticity(X)", "`experiment.name`"),
        (TABLE, STEPS + "observe X", "analysis s = elasticity(area(e.X))", "along"),
        (TABLE, STEPS + "observe y = X / c.X", "experiment c { scan time = [1, 2]; run until time; observe X }", "no row with time = 3"),
        (TABLE, STEPS + "observe y = X / c.X", "experiment c { scan T = [1, 2]; run until T; observe X }", "only one side has `T`"),
        (TABLE, "observe y = X / e.y", "", "depends on itself"),
        (TABLE, "observe X", "reactions { X -> 0 @ rate = rmse(e) }", "result of experiments"),
        (TABLE, "observe X", "reactions { X -> 0 @ rate = peak(X) }", "not fed back"),
        (TABLE, "scan k = [1, 2]; run until 1; observe X", "", "a scan variable is local"),
        (TABLE, "scan d = logspace(-2, 2, points = 5); set k = d", "", "not the exponents"),
        (TABLE, "observe X", "parameters { j = 1 }; priors { k ~ normal(j, 1); j ~ uniform(0, 1) }", "independent"),
        (TABLE, STEPS + "observe X against data.y ~ normal(sd = X, scale = per())", "", "data's units"),
        (TABLE, "set k = integral(X); run until 1", "", "not fed back"),
        (TABLE, "observe a = peak(X); run until 1", "", "before anything has run"),
        (TABLE, "settle", "event late { when X > 1; delay = 1; set k = 0 }", "could not wait"),
        (TABLE, "observe X", "priors { k ~ lognormal(5, 0.4) }", "name them"),
        (TABLE, "observe X", "priors { k ~ loguniform(-3, 3) }", "not logarithms"),
        (TABLE, "observe X", 'priors { "K*" ~ uniform(0, 1) }', "matches no parameter"),
    ],
)  # fmt: skip
def test_a_mistake_about_data_or_rows_is_found_before_running(
    tmp_path, monkeypatch, table, steps, rest, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_text(table)
    (found,) = diagnostics(text(*LINE, f"experiment e {{\n{steps}\n}}\n{rest}"))
    assert words in str(found)


def test_an_input_from_a_file(tmp_path):
    (tmp_path / "u.csv").write_text("when,note,level\n2,b,4\n1,a,0\n3,c,\n4,d,0\n")
    rest = 'inputs { u = interpolate("u.csv", "when", "level") }'
    study = outcome("X = 0", "0 -> X @ rate = u", "", "", rest, tmp_path)
    assert (
        approx(np.array([[0, 2, 2, 0], [0, 0.5, 5, 6]]))
        == study.simulate([0.5, 1.5, 3, 9], outputs=["u", "X"]).values.T
    )
    steps = (
        'data "u.csv"; set u = interpolate(data.when, data.level); run until data.when; observe X'
    )
    study = outcome("X = 0", "0 -> X @ rate = u", "", steps, "inputs { u = 0 }", tmp_path)
    assert study.evaluate("e.X").values == approx([2, 0, 5, 6])
