"""The extended Fourier amplitude sensitivity test (Saltelli, Tarantola and Chan 1999).

Along a closed curve, every parameter sweeps its range at a frequency and phase of its own. Here the
others' frequencies are all multiples of a prime, and that of the parameter under study is not. What
does not involve it then lies exactly on those multiples, whatever harmonics and sums arise.
"""

from dataclasses import dataclass

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.stats.variance import Means


def prime_from(least: int) -> int:
    return next(
        n for n in range(least, 2 * least + 2) if all(n % d for d in range(2, int(n**0.5) + 1))
    )


def separation(harmonics: int) -> int:
    return prime_from(4 * harmonics + 1)


def fewest_samples(parameters: int, harmonics: int) -> int:
    """With fewer, two of the other parameters would share a frequency."""
    return separation(harmonics) * prime_from(max(2 * parameters - 1, 5))


@dataclass(frozen=True, slots=True)
class Curve:
    angles: Array  # (point, parameter), in turns
    studied: Array
    repeats: int  # of the other parameters' values

    @classmethod
    def draw(cls, studied: Array, samples: int, harmonics: int, rng: np.random.Generator) -> Curve:
        repeats = separation(harmonics)
        length = prime_from(-(-samples // repeats))
        frequencies = repeats * (
            1 + rng.choice(length // 2, len(studied), replace=len(studied) > length // 2)
        )
        # Within a group, any remainder is as likely, which leaves a known share of its terms out.
        frequencies[studied] += (
            1 if studied.sum() == 1 else rng.integers(repeats, size=studied.sum())
        )
        steps = np.arange(repeats * length)[:, None] * frequencies % (repeats * length)
        return cls(steps / (repeats * length) + rng.random(len(studied)), studied, repeats)

    @property
    def points(self) -> Array:
        return np.clip(1 - np.abs(2 * (self.angles % 1) - 1), 2.0**-53, 1 - 2.0**-53)

    def moments(self, values: Array, noisy: Array) -> dict[str, Array]:
        """`values` is (point, row), roughly centred, and `noisy` the variance of their noise."""
        unseen = 1 if self.studied.sum() == 1 else self.repeats / (self.repeats - 1)
        within = values.reshape(self.repeats, -1, values.shape[1]).var(axis=0).mean(axis=0)
        orders = np.arange(1, 4 * self.repeats)[:, None]
        waves = 2**0.5 * np.cos(2 * np.pi * orders * self.angles[:, self.studied.argmax()])
        amplitudes = waves @ values / len(values)
        return {
            "mean": values.mean(axis=0),
            "mean squared": values.mean(axis=0) ** 2,
            "square": (values**2).mean(axis=0),
            "total": unseen * (within - noisy * (1 - 1 / self.repeats)),
            "amplitude": amplitudes,
            "amplitude squared": amplitudes**2,
        }


def indices(means: Means, count: int) -> dict[str, Array]:
    """The arrays are by studied set. Amplitudes are multiplied across curves, never within one, so
    that what the other parameters leak into them cancels.
    """

    def squared(key: str) -> Array:
        return (count * means[key] ** 2 - means[f"{key} squared"]) / (count - 1)

    variance, power = (means["square"] - squared("mean")).mean(axis=0), squared("amplitude")
    tail = power[:, power.shape[1] // 4 :].sum(axis=1)  # stands for what the cut-offs can miss
    return {
        "first": power.sum(axis=1) / variance,
        "total": means["total"] / variance,
        "tail": tail / variance,
        "variance": variance,
    }
