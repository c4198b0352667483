"""The largest value of a formula along a path, and when it is reached."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rxdsl.engines.flow import size
from rxdsl.engines.rows import LAST_TIME, Stores, only_if
from rxdsl.model.expr import (
    TIME,
    ZERO,
    Expr,
    larger,
    select,
    smaller,
    substitute,
    symbol,
    total,
)
from rxdsl.symbolic.derivatives import tangents, with_tangents

NODES = (0.0, 0.25, 0.5, 0.75, 1.0)
SAMPLES = [symbol(f"peak sample {index}") for index in range(len(NODES))]
TO_POWERS = np.linalg.inv(np.vander(NODES, increasing=True))
START, LENGTH = symbol("peak from"), symbol("peak length")


@dataclass(frozen=True, slots=True)
class Peak:
    value: Expr
    counts: Expr  # a condition that holds throughout a step or not at all
    height: Expr  # rows
    when: Expr

    def raised(self, height: Expr, when: Expr) -> Stores:
        higher = self.counts & (height > self.height)
        return only_if(higher, {self.height: height, self.when: when})


@dataclass(frozen=True, slots=True)
class Peaks:
    peaks: Sequence[Peak] = ()
    seeds: Mapping[Expr, Expr] = field(default_factory=dict)  # the derivative of each symbol

    def noted(self) -> Stores:
        """Take in the present moment."""
        return {row: new for p in self.peaks for row, new in p.raised(p.value, TIME).items()}

    def along_step(self, state_at: Callable[[Expr], Stores], until: Expr) -> Stores:
        """Take in the latest step, up to a time, through a quartic fitted to it."""
        stores: Stores = {}
        time_seed = self.seeds.get(TIME, ZERO)
        for peak in self.peaks:
            states = [state_at(LAST_TIME + at * (until - LAST_TIME)) for at in NODES]
            height, where = _summit()
            # A shade lower, so that a peak at a switch is noted there, with the switch's own time.
            update = peak.raised(height - 1e-13 * size(height), START + where * LENGTH)
            filling = {START: LAST_TIME, LENGTH: until - LAST_TIME}
            (slope,) = tangents([peak.value], self.seeds)
            moving = {sample: symbol(f"slope of {sample.value}") for sample in SAMPLES}
            for sample, state in zip(SAMPLES, states, strict=True):
                filling[sample], filling[moving[sample]] = substitute([peak.value, slope], state)
            update = with_tangents(update, {**self.seeds, **moving, START: time_seed})
            filled = dict(zip(update, substitute(update.values(), filling), strict=True))
            stores |= only_if(until > LAST_TIME, filled)
        return stores


def _summit() -> tuple[Expr, Expr]:
    """The top of the quartic through SAMPLES, by Newton's method from the best of them."""
    rises = [sample - SAMPLES[0] for sample in SAMPLES]
    c = [total(float(w) * rise for w, rise in zip(row, rises, strict=True)) for row in TO_POWERS]
    best, place = SAMPLES[0], ZERO
    for at, sample in zip(NODES[1:], SAMPLES[1:], strict=True):
        best, place = larger(sample, best), select(sample > best, at, place)
    x = place
    for _ in range(5):
        slope = c[1] + x * (2 * c[2] + x * (3 * c[3] + x * 4 * c[4]))
        bend = 2 * c[2] + x * (6 * c[3] + x * 12 * c[4])
        x = select(bend < 0, smaller(larger(x - slope / bend, 0), 1), x)
    height = SAMPLES[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * c[4])))
    return larger(height, best), select(height > best, x, place)
