"""An axis: where values fall on it, and its ticks as plain text."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from rxdsl.report.figures.lettering import SIZE, widest
from rxdsl.report.numbers import number
from rxdsl.results.blocks import Array

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_HUGE = 1e300  # beyond it, the length of a linear axis overflows

Ticks = tuple[Sequence[float], Sequence[str]]


@dataclass(frozen=True, slots=True)
class Scale:
    """Maps values to 0..1. Matplotlib's log axes spend most of a figure's time on their ticks."""

    low: float  # as logarithms on a log scale
    high: float
    log: bool

    @classmethod
    def around(cls, arrays: Iterable[Array], *, log: bool, padding: float = 0.04) -> Scale:
        values = np.concatenate([np.empty(0), *(np.ravel(array) for array in arrays)])
        values = _transform(values[drawable(values, log)], log)
        low, high = (values.min(), values.max()) if values.size else (0.0, 1.0)
        if high - low <= max(1e-10 * abs(high), 1e-10 if log else 1e-280):
            spare = 1 if log or abs(high) < 1e-270 else abs(high) / 10
        else:
            spare = padding * (high - low)
        # Amounts and times that start at zero keep it as their edge.
        return cls(0 if low == 0 and not log else low - spare, high + spare, log)

    def place(self, values: Array) -> Array:
        """Positions, with NaN for what this scale cannot show."""
        return np.where(drawable(values, self.log), self.reach(values), np.nan)

    def reach(self, values: Array) -> Array:
        """Positions for the ends of intervals, which stop at the edge if they go past it."""
        return np.clip((_transform(values, self.log) - self.low) / (self.high - self.low), 0, 1)

    def ticks(self, count: int) -> Ticks:
        """About `count` round values: their positions and their labels."""
        if self.log and self.high - self.low >= 2:
            powers = _round_values(self.low, self.high, count, integer=True)
            labels = [decade(int(power), plain=self.low > -4 and self.high < 5) for power in powers]
            return list((powers - self.low) / (self.high - self.low)), labels
        if self.log:
            values = self._values_within_two_decades(count)
        else:
            values = _round_values(self.low, self.high, count)
        return list(self.reach(values)), [number(value, 12).replace("-", "−") for value in values]

    def ticks_along(self, length: float) -> Ticks:
        """As many ticks as can be written side by side."""
        for count in range(7, 0, -1):
            positions, labels = self.ticks(count)
            if all(np.diff(positions) * length > widest(labels) + SIZE):
                return positions, labels
        return positions[:1], labels[:1]

    def _values_within_two_decades(self, count: int) -> Array:
        low, high = np.power(10, np.clip([self.low, self.high], -323, 308))
        if self.high - self.low < 1:
            return _round_values(low, high, count)
        powers = np.power(10.0, np.arange(math.floor(self.low), math.ceil(self.high)))
        values = np.outer(powers, [1, 2, 5] if count > 4 else [1, 3]).ravel()
        return values[(low <= values) & (values <= high)]


def drawable(values: Array, log: bool) -> Array:
    return np.isfinite(values) & (values > 0) if log else np.isfinite(values)


def lower_reach(values: Array, lower: Array, log: bool) -> Array:
    """How far down an axis follows intervals. One that nears zero would add empty decades."""
    return np.maximum(lower, values / 3) if log else lower


def decade(power: int, *, plain: bool = False) -> str:
    return number(10.0**power) if plain else "10" + str(power).translate(_SUPERSCRIPTS)


def mark(axis: Axis, ticks: Ticks) -> None:
    axis.set_ticks(*ticks)
    axis.grid(True)


def _transform(values: Array, log: bool) -> Array:
    return np.log10(np.maximum(values, 0)) if log else np.clip(values, -_HUGE, _HUGE)


def _round_values(low: float, high: float, count: int, *, integer: bool = False) -> Array:
    locator = MaxNLocator(count, steps=[1, 2, 5, 10], integer=integer)
    values = np.asarray(locator.tick_values(low, high))
    slack = 1e-9 * (high - low)
    values[abs(values) < slack] = 0
    return values[(low - slack <= values) & (values <= high + slack)]
