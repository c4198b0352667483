"""Spectra and autocovariances of evenly sampled paths, as (path, slice, point) for averaging."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate
from rxdsl.stats.averages import ENOUGH_BATCHES, batches, time_average

SHORTEST_SEGMENT = 8
FADED = 0.02  # an autocorrelation this small has nothing more to show


def pieces_needed(paths: int) -> int:
    return math.ceil(ENOUGH_BATCHES / max(paths - 1, 1))


def segment_length(paths: int, samples: int) -> int:
    """Enough segments for a standard error, and up to eight if they stay long."""
    count = max(pieces_needed(paths), min(samples // 1024, 8))
    return min(samples, max(samples // count, SHORTEST_SEGMENT))


def periodograms(series: Array, length: int, step: float) -> Array:
    """One-sided densities of Hann-tapered segments. Each integrates to the variance."""
    count = series.shape[1] // length
    segments = (series - series.mean())[:, : count * length].reshape(len(series), count, length)
    taper = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2
    return np.abs(np.fft.rfft(segments * taper)) ** 2 * (2 * step / (taper**2).sum())


def lagged_products(series: Array, lags: int) -> Array:
    """Autocovariances at lags 0 to `lags`, all from the same starting times, so none is biased."""
    centred = series - series.mean()
    starts = series.shape[1] - lags
    count = min(pieces_needed(len(series)), starts)
    length = starts // count
    size = 1 << (length + lags).bit_length()
    products = np.empty((len(series), count, lags + 1))
    for piece in range(count):
        window = centred[:, piece * length : (piece + 1) * length + lags]
        cross = np.fft.rfft(window[:, :length], size).conj() * np.fft.rfft(window, size)
        products[:, piece] = np.fft.irfft(cross, size)[:, : lags + 1] / length
    return products


def lags_until_faded(covariance: Estimate) -> int:
    """Twice the first lag after which, for as long again, nothing stands out."""
    floor = np.maximum(FADED * covariance.value[0], 3 * np.nan_to_num(covariance.error))
    loud = np.cumsum(np.abs(covariance.value) > floor)
    lag = np.arange(4, len(loud) // 2)
    quiet = lag[loud[2 * lag] == loud[lag]]
    return 2 * int(quiet[0]) if len(quiet) else len(loud) - 1


def distances(curves: Sequence[Array], grid: Array) -> tuple[Estimate, Array]:
    """The area between each pair of mean curves, and the area that noise alone would leave."""
    weights = np.gradient(grid)
    weights[[0, -1]] /= 2
    means = [time_average(curve) for curve in curves]
    value, error, floor = np.zeros((3, len(curves), len(curves)))
    for i, j in combinations(range(len(curves)), 2):
        gap = means[i].value - means[j].value
        signed = np.sign(gap) * weights
        value[i, j] = gap @ signed
        errors = [time_average(batches(curves[k]) @ signed).error for k in (i, j)]
        error[i, j] = np.hypot(*errors)
        floor[i, j] = math.sqrt(2 / math.pi) * np.hypot(means[i].error, means[j].error) @ weights
    return Estimate(value + value.T, error + error.T), floor + floor.T
