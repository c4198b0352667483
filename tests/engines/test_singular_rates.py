"""Sampling engines on rates that diverge at an instant."""

import numpy as np
import pytest
from helpers import assert_mean, model

import rxdsl

WEIBULL_HAZARD = "shape / scale * ((t - lag) / scale)^(shape - 1) if t >= lag else 0"


def make_decay(hazard):
    return model("A = 200", f"A -> 0 @ rate = A * ({hazard})", "shape = 0.05; scale = 2; lag = 1")


@pytest.mark.parametrize("engine", ["ssa", "tau_leap", "langevin"])
def test_weibull_hazard_gives_binomial_survivors(engine):
    # With a shape of 0.05, 16% of the cumulative hazard lies within one ulp of a lag of 1.
    shapes = np.array([0.5, 0.05, 0.5, 0.05, 2])
    lags = np.array([0, 0, 1, 1, 1])
    result = make_decay(WEIBULL_HAZARD).simulate(
        [2], engine=engine, parameters={"shape": shapes, "lag": lags}, replicates=200
    )
    survivors = result.values.reshape(len(shapes), -1).T
    survival = np.exp(-(((2 - lags) / 2) ** shapes))
    assert_mean(survivors, 200 * survival)
    assert_mean((survivors - 200 * survival) ** 2, 200 * survival * (1 - survival))


def test_source_that_divides_by_a_root_of_time():
    study = model("X = 0", "0 -> X @ rate = 10 / (2 * sqrt(abs(t - 1)))")
    assert_mean(study.simulate([5], engine="ssa", replicates=1000).values, 10 + 20)


@pytest.mark.parametrize(
    ("hazard", "engine"),
    [
        ("(t - lag)^(shape - 1)", "ssa"),  # undefined before the lag
        ("(t - lag)^shape / (t - lag) / 20 if t > lag else 0", "ssa"),
        ("(t - lag)^shape / (t - lag) / 20 if t > lag else 0", "tau_leap"),
    ],
)
def test_other_singular_rates_stop_the_run(hazard, engine):
    with pytest.raises(rxdsl.SimulationError, match=r"rate of `A -> 0` is (infinite|not a number)"):
        make_decay(hazard).simulate([2], engine=engine)


def test_integral_of_a_singular_hazard():
    rest = f"""experiment e {{; run until 3; observe y = integral({WEIBULL_HAZARD}); }}
    analysis s = simulate(e, engine = ssa, replicates = 2, points = 2)"""
    study = model("X = 0", "0 -> X @ k = 1", "shape = 0.1; scale = 2; lag = 1", rest)
    # The window's edges are resolved to 1e-4 of it, and it holds 12% of the integral.
    assert study.run()["s"]["y"].values[-1] == pytest.approx(1, rel=1e-4)
