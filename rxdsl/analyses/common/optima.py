"""An outcome as an objective within the bounds of the priors, and the search for its optima."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import Diagnostic, SimulationError
from rxdsl.model.expr import Expr
from rxdsl.results.blocks import Array
from rxdsl.stats.descent import descend
from rxdsl.stats.priors import off_axis, on_axis

TAIL = 1e-9  # where a prior without a bound is cut off
# The factor on the solver's tolerance, the relative gain at which a start rests, its first step.
ROUGH, FINE = (300, 1e-5, 0.1), (1, 1e-10, 1e-3)
MOST_POLISHED, CONTENDING = 32, 1e-3  # starts; more are, within this relative gap of the best


class Box:
    """The live parameters, each scaled to run from 0 to 1 between its bounds, on its own axis."""

    def __init__(self, space: Space, sign: int) -> None:
        self.space, self.sign, priors = space, sign, [space.priors[name] for name in space.live]
        tails = space.draws(np.tile([[TAIL], [1 - TAIL]], len(priors)))
        self.keys, self.log = list(tails), np.array([prior.log_axis for prior in priors])
        stated = np.array([[prior.lower, prior.upper] for prior in priors]).T
        self.bounds = np.where(
            np.isfinite(stated) & ~(self.log & (stated <= 0)), stated, np.array([*tails.values()]).T
        )
        # A flat prior spans too many decades for a linear axis, so it gets an asinh axis.
        self.asinh = np.array([not prior.proper for prior in priors]) & ~self.log
        self.centre, self.spread = np.array([prior.shape[-2:] for prior in priors]).T
        self.low, high = self._map_to_axes(self.bounds)
        self.width = high - self.low

    def places(self, given: Mapping[Expr, Any]) -> Array:
        values = np.column_stack([given[key] for key in self.keys])
        return np.clip((self._map_to_axes(values) - self.low) / self.width, 0, 1)

    def values(self, x: Array) -> Array:
        coordinates = self.low + x * self.width
        stretched = self.centre + self.spread * np.sinh(np.where(self.asinh, coordinates, 0))
        values = np.where(self.asinh, stretched, off_axis(coordinates, self.log))
        return np.clip(values, *self.bounds)

    def _map_to_axes(self, values: Array) -> Array:
        compressed = np.arcsinh((values - self.centre) / self.spread)
        return np.where(self.asinh, compressed, on_axis(values, self.log))

    def _compute_slopes(self, x: Array) -> Array:
        """The derivative of each value by its coordinate in the unit cube."""
        values = self.values(x)
        slopes = np.where(self.log, values, 1)
        return (
            np.where(self.asinh, np.hypot(self.spread, values - self.centre), slopes) * self.width
        )

    def given(self, x: Array) -> dict[Expr, Array]:
        return dict(zip(self.keys, self.values(x).T, strict=True))

    def starts(self, count: int) -> Array:
        return self.places(self.space.draws(self.space.points(count, len(self.keys))))

    def objective(self, x: Array, looser: float = 1) -> tuple[Array, Array, Array | None]:
        found = self.space.at(self.given(x), len(x), self.keys, looser=looser, curvature=True)
        scale = self._compute_slopes(x)
        value = self.sign * found.value[:, 0]
        with np.errstate(all="ignore"):
            curvature = (
                None
                if found.curvature is None
                else found.curvature * scale[:, :, None] * scale[:, None]
            )
            return (
                np.where(np.isfinite(value), value, np.nan),
                self.sign * found.derivative[:, 0] * scale,
                curvature,
            )

    def search(
        self, starts: Array, progress: Callable[[float], None], rough: bool = False
    ) -> tuple[Array, Array, Array]:
        """Where each start ends, its value and whether it came to rest, best first."""
        x, value, resting = descend(
            partial(self.objective, looser=ROUGH[0]), starts, *ROUGH[1:], progress
        )
        order = np.argsort(value)
        x, value, resting = x[order], value[order], resting[order]
        if rough:
            return x, value, resting
        if not np.isfinite(value[0]):
            reason = self.space.at(self.given(x[:1]), 1, self.keys).status[0]
            message = (
                f"all {len(x)} starts fail: "
                f"{reason if reason != 'ok' else 'the objective is infinite'}"
            )
            raise SimulationError(Diagnostic("failed-draws", message))
        near = value <= value[0] + CONTENDING * max(abs(value[0]), 1e-2)
        best = slice(max(min(MOST_POLISHED, len(x) // 4), near.sum()))
        x[best], value[best], resting[best] = descend(
            partial(self.objective, looser=FINE[0]), x[best], *FINE[1:], lambda _: None
        )
        order = np.argsort(value)
        return x[order], value[order], resting[order]
