import numpy as np
import pytest
from helpers import assert_mean, model
from pytest import approx

ENGINES = ["ssa", "tau_leap", "langevin"]


@pytest.mark.parametrize("engine", ENGINES)
def test_functionals_follow_the_time_while_nothing_fires(engine):
    study, times = model("X = 3", "X -> 0 @ k = 0"), np.array([2, 40.0])
    narrow = "X * exp(-((t - 25) / 0.01)^2)"
    outputs = ["integral(X * (1 + 0.01 * sin(9 * t)))", f"integral({narrow})", f"peak({narrow})"]
    outputs += ["peak(X * t * exp(-t))", "time_of_peak(X * t * exp(-t))"]
    found = study.simulate(times, engine, outputs=outputs).values[0]
    assert found[:, 0] == approx(3 * times + (1 - np.cos(9 * times)) / 300, rel=1e-7)
    assert found[1, 1:4] == approx([0.03 * np.pi**0.5, 3, 3 / np.e], rel=1e-6)
    assert found[:, 4] == approx(1, abs=1e-4)


def test_each_path_has_its_own_integral_and_peak():
    # One molecule that lives until T: the plain integral is T, and gives the others.
    outputs = ["integral(X)", "integral(X * cos(t), from = 0.5)", "peak(X * sin(t))"]
    found = model("X = 1", "X -> 0 @ k = 0.5").simulate([3], "ssa", outputs=outputs, replicates=200)
    life, area, top = found.values[:, 0].T
    assert area == approx(np.sin(np.maximum(life, 0.5)) - np.sin(0.5), abs=1e-7)
    assert top == approx(np.sin(np.minimum(life, np.pi / 2)), abs=1e-6)
    assert_mean(life, 2 * (1 - np.exp(-1.5)))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_discounted_count_has_its_mean(engine):
    study = model("X = 50", "0 -> X @ k = 50; X -> 0 @ k = 1")
    found = study.simulate([4], engine, outputs=["integral(X * exp(-t))"], replicates=2000)
    assert_mean(found.values.ravel(), 50 * (1 - np.exp(-4)))
