"""Numbers with their standard errors, and the Dataset that an analysis returns."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rxdsl.results.blocks import Array

if TYPE_CHECKING:
    from xarray import Dataset


class Estimate(NamedTuple):
    value: Array
    error: Array  # one standard error

    def at(self, index: Any) -> Estimate:
        return Estimate(self.value[index], self.error[index])


def stack(estimates: Iterable[Estimate]) -> Estimate:
    values, errors = zip(*estimates, strict=True)
    return Estimate(np.stack(values), np.stack(errors))


def read(result: Dataset, name: str) -> Estimate:
    return Estimate(result[name].values, result[f"{name}_se"].values)


def dataset(
    variables: Mapping[str, tuple[str, Any]],
    coords: Mapping[str, Any],
    warnings: Iterable[str] = (),
    **attrs: Any,
) -> Dataset:
    """Each variable is (its dimensions, with spaces between; its numbers). `x` gains an `x_se`."""
    from xarray import Dataset

    data = {}
    for name, (dims, numbers) in variables.items():
        if isinstance(numbers, Estimate):
            data[name], data[f"{name}_se"] = ((dims.split(), part) for part in numbers)
        else:
            data[name] = (dims.split(), np.asarray(numbers))
    return Dataset(data, coords, {"warnings": "\n".join(warnings), **attrs})


def plus_minus(value: Any, error: Any) -> str:
    """For a sentence: one value, to the digits that its error supports."""
    value, error = float(value), float(error)
    if not (math.isfinite(value) and 1e-12 * abs(value) < error < math.inf):
        return f"{value:.4g}"
    error = max(error, 1e-6 * abs(value))  # more digits would only be noise to a reader
    if not 1e-4 <= max(abs(value), error) < 1e6:
        power = math.floor(math.log10(max(abs(value), error)))
        return f"({plus_minus(value / 10.0**power, error / 10.0**power)})e{power}"
    places = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{places}f} ± {error:.{places}f}"


def between(low: float, high: float) -> str:
    """Two numbers for a sentence, with digits enough to differ, and rounding noise shown as 0."""
    size = max(abs(low), abs(high))
    digits = (
        3 if not 0 < high - low < size else min(7, 2 + math.ceil(math.log10(size / (high - low))))
    )
    return " and ".join(
        f"{end if abs(end) > 1e-10 * size else 0:.{digits}g}" for end in (low, high)
    )
