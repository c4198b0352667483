import numpy as np
import pytest
from helpers import diagnostics, text
from pytest import approx

import rxdsl

TABLE = "condition,dose,rate,time,y,sd\nlow,1,1,1,0.4,0.1\nlow,1,1,2,0.1,0.1\nhigh,5,2,1,0.7,0.2\nhigh,5,2,2,,0.3\n"
MEASURED = """experiment measured {
  data "d.csv"; set X = data.dose, k = data.rate * k; run until data.time
  observe y = 2 * X against data.y ~ normal(sd = data.sd)
}; priors { k ~ uniform(0.5, 1.5) };"""


def source(folder, rest):
    (folder / "d.csv").write_text(TABLE)
    return text(
        "X = 0",
        "X -> 0 @ k = k",
        "k = 1",
        f"{rest};{MEASURED}" if "like" in rest else MEASURED + rest,
        "",
    )


def test_an_experiment_borrows_the_protocol_readout_and_noise_of_some_rows(tmp_path):
    rest = (
        'experiment e { like measured[condition == "high"]; set X = X + 1; run until 3; observe y }'
    )
    study = rxdsl.parse(source(tmp_path, rest), tmp_path)
    assert study.evaluate("e.y", {"k": [1, 0.5]}).values == approx(12 * np.exp([-6, -3]), rel=1e-5)
    course = study._plan.outcomes.courses["e"]
    assert course.readings["y noise"].value == 0.2  # of the row that has a measurement


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("like measured; run until 1", 'like measured[condition == "low"]'),
        ("run until 1; observe y", "start with `like measured`"),
        ("run until 1; like measured[dose == 1]", "only `set` may come before"),
        ("like e; run until 1", "put it first"),
        ("like X", "is a species"),
    ],
)
def test_a_wrong_likeness_is_explained(tmp_path, steps, words):
    (found,) = diagnostics(source(tmp_path, f"experiment e {{ {steps} }}"), tmp_path)
    assert words in str(found)


def test_rows_go_by_their_title_and_candidates_keep_their_noise_and_their_gaps(tmp_path):
    rest = """analysis f = predict(k, samples = 1024); analysis paths = simulate(measured)
    analysis plan = next_experiment(f, [measured, measured.y[condition == "high"], measured[time == 1]])"""
    results = rxdsl.parse(source(tmp_path, rest), tmp_path).run()
    assert list(results["paths"]["condition"].values) == ["low", "high"]
    points = results["plan"]["point_reduction"].to_series()
    assert list(points.index) == [
        f"measured.y, {one}" for one in ("low, time = 1", "low, time = 2", "high, time = 1")
    ]
    whole, high, first = results["plan"]["variance_reduction"].values
    assert high == approx(points.iloc[2], abs=0.02) and high < first < whole


def test_a_definition_that_is_a_formula_of_time_can_be_set():
    rest = (
        "define { u = k * t }; experiment e { run until 1; set u = 3 * u; run until 2; observe X }"
    )
    assert rxdsl.parse(text("X = 0", "0 -> X @ rate = u", "k = 2", rest, "")).evaluate(
        "e.X"
    ) == approx(10)
