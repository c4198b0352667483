"""Fisher's information in a Gaussian time series, by a Kalman filter and its derivatives.

Each array of a `Step` starts with an axis that holds its value, then its derivative by each
parameter.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rxdsl.results.blocks import Array

SINGULAR = 1e-7  # an eigenvalue of a correlation matrix, as of conserved totals


class Step(NamedTuple):
    """The deviation from the mean is x = F x + noise, and a sample is mean + H x + error."""

    transition: Array
    noise: Array
    mean: Array
    reading: Array
    error: Array  # variances


def _times(a: Array, b: Array) -> Array:
    return np.concatenate([a[:1] @ b[:1], a[1:] @ b[0] + a[0] @ b[1:]])


def _inverse(matrix: Array) -> Array:
    scale = np.sqrt(np.abs(np.diag(matrix[0])))
    scale = np.outer(*[np.where(scale > 0, scale, 1)] * 2)
    inverse = np.linalg.pinv(matrix[0] / scale, SINGULAR, hermitian=True) / scale
    return np.concatenate([inverse[None], -inverse @ matrix[1:] @ inverse])


def series_information(steps: Iterable[Step], size: int, count: int) -> Array:
    """For a state of this `size` and `count` parameters. The cost of a step is always the same."""
    information, covariance = np.zeros((count, count)), np.zeros((1 + count, size, size))
    # The filter's estimate and its derivatives are `level`, plus `weights` times unit normals.
    level, weights = np.zeros((1 + count, size, 1)), np.zeros((1 + count, size, 0))
    for step in steps:
        covariance = _times(_times(step.transition, covariance), step.transition.mT) + step.noise
        both = _times(step.transition, np.concatenate([level, weights], axis=2))
        cross = _times(covariance, step.reading.mT)
        spread = _times(step.reading, cross) + step.error[..., None] * np.eye(step.mean.shape[1])
        gain = _times(cross, inverse := _inverse(spread))

        shifts = _times(step.reading, both)[1:]  # of the forecast of this sample
        shifts[..., 0] += step.mean[1:]
        information += shifts.reshape(count, -1) @ (inverse[0] @ shifts).reshape(count, -1).T
        relative = inverse[0] @ spread[1:]
        information += relative.reshape(count, -1) @ relative.mT.reshape(count, -1).T / 2

        strengths, directions = np.linalg.eigh(spread[0])
        both[1:] -= gain[0] @ shifts
        level, weights = (
            both[..., :1],
            np.concatenate(
                [both[..., 1:], gain @ (directions * np.sqrt(np.maximum(strengths, 0)))], axis=2
            ),
        )
        if weights.shape[2] > 2 * (1 + count) * size:
            weights = np.asarray(
                np.linalg.qr(weights.reshape(-1, weights.shape[2]).T, "r")
            ).T.reshape(1 + count, size, -1)
        covariance = covariance - _times(gain, cross.mT)
        covariance = (covariance + covariance.mT) / 2
    return (information + information.T) / 2
