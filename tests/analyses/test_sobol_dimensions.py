import numpy as np
from helpers import assert_estimate, ode
from scipy.stats.qmc import Sobol

from rxdsl.analyses import sobol
from rxdsl.stats.priors import sobol_points

# The variances of the terms are 1 : 4 : 4, and there are no interactions.
PRIORS = "priors { a ~ uniform(0, 1); b ~ uniform(0, 1); c ~ uniform(0, 1) }"
ANALYSIS = "analysis indices = sobol(a + 2 * b + 2 * c, samples = 4096, second = true)"
EXPECTED_INDICES = np.array([1, 4, 4]) / 9


def run_sobol():
    return ode("X = 1", "", "a = 1; b = 1; c = 1", f"{PRIORS}; {ANALYSIS}").run()["indices"]


def test_points_extend_beyond_the_table_of_direction_numbers():
    points = sobol_points(1, Sobol.MAXDIM + 1, np.random.default_rng(0))
    assert points.shape == (1, Sobol.MAXDIM + 1)
    assert ((points > 0) & (points < 1)).all()


def test_indices_are_unbiased_with_padded_dimensions(monkeypatch):
    monkeypatch.setattr(Sobol, "MAXDIM", 2)
    result = run_sobol()
    assert_estimate(result, "first", EXPECTED_INDICES)
    assert_estimate(result, "total", EXPECTED_INDICES)


def test_block_size_does_not_change_the_indices(monkeypatch):
    expected = run_sobol()
    monkeypatch.setattr(sobol, "MAX_BLOCK_VALUES", 1)
    assert run_sobol().identical(expected)
