"""An R-vine copula with kernel margins, as a proposal (Eriksson et al. 2019)."""

from importlib.util import find_spec

import numpy as np

from rxdsl.results.blocks import Array

TREES, MOST_FITTED, EDGE = 3, 3000, 1e-10


def available() -> bool:
    return find_spec("pyvinecopulib") is not None


class Copula:
    def __init__(self, x: Array, low: Array, high: Array) -> None:
        import pyvinecopulib as vines

        x, self.margins = x[:: -(-len(x) // MOST_FITTED)], []
        for column, *ends in zip(x.T, low, high, strict=True):
            # A far bound would spread the margin's grid over a range that has no draws.
            first, last = (
                end if abs(end - column.mean()) < np.ptp(column) else None for end in ends
            )
            self.margins.append(vines.core.Kde1d(first, last))
            self.margins[-1].fit(np.ascontiguousarray(column))
        controls = vines.FitControlsVinecop(
            [vines.BicopFamily.indep, vines.BicopFamily.tll], trunc_lvl=TREES
        )
        self.vine = vines.Vinecop.from_data(self._levels(x), controls) if x.shape[1] > 1 else None

    def _each(self, method: str, x: Array) -> Array:
        columns = zip(self.margins, np.ascontiguousarray(x.T), strict=True)
        return np.array([getattr(margin, method)(column) for margin, column in columns]).T

    def _levels(self, x: Array) -> Array:
        return np.clip(self._each("cdf", x), EDGE, 1 - EDGE)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        units = rng.uniform(EDGE, 1 - EDGE, (len(self.margins), count)).T
        return self._each("icdf", self.vine.inverse_rosenblatt(units) if self.vine else units)

    def log_density(self, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            joint = np.log(self.vine.pdf(self._levels(x))) if self.vine else 0
            return joint + np.log(self._each("pdf", x)).sum(axis=1)
