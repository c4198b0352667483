import numpy as np
import pytest
from scipy.signal import lfilter

from rxdsl.stats.averages import drifting, time_average
from rxdsl.stats.samples import mean_and_spread, quantiles


def correlated(paths, rho, trials=2000):
    """(path, slice, trial) of a stationary autoregression around zero."""
    noise = np.random.default_rng(0).normal(size=(paths, 164, trials))
    return lfilter([1], [1, -rho], noise, axis=1)[:, 100:]


@pytest.mark.parametrize("paths", [1, 2, 5, 40])
@pytest.mark.parametrize("rho", [0, 0.5])
def test_intervals_cover_and_a_stationary_run_is_left_alone(paths, rho):
    slices = correlated(paths, rho)
    value, error = time_average(slices)
    assert 0.9 < np.mean(np.abs(value) < 1.96 * error) < 0.98
    assert sum(drifting(slices[..., [trial]])[0] for trial in range(500)) <= 2


@pytest.mark.parametrize("paths", [1, 5, 40])
@pytest.mark.parametrize("trend", [np.linspace(0, 10, 64), 15 * np.exp(-np.arange(64) / 3)])
def test_a_trend_or_a_start_up_is_noticed(paths, trend):
    assert drifting(correlated(paths, 0, 5) + trend[:, None]).all()


def test_the_errors_of_spreads_and_quantiles_match_their_scatter():
    sample = np.random.default_rng(1).gamma(3, size=(400, 3000))
    for value, error in (*mean_and_spread(sample), quantiles(sample, [0.25]).at(0)):
        assert error.mean() == pytest.approx(value.std(), rel=0.08)  # 3000 trials give 1.3%
