"""An outcome as a function on the unit cube: each axis is the quantile of one parameter's prior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rxdsl.analyses.common.context import Run
from rxdsl.analyses.common.ensembles import Outcome
from rxdsl.diagnostics import Diagnostic, SimulationError, StudyError, mistake
from rxdsl.model.experiment import SAMPLING
from rxdsl.model.expr import Expr, number, symbol
from rxdsl.model.priors import Prior
from rxdsl.results.blocks import Array
from rxdsl.runtime.preflight import require_room
from rxdsl.runtime.request import stream_key
from rxdsl.runtime.sampling import OK, Manner, Sampled, sample
from rxdsl.stats.priors import Law, region_of, sobol_points
from rxdsl.stats.variance import heavy_tailed

PROBES, STOCHASTIC_PROBES = 32, 1024  # runs that are repeated to measure the noise
MOST_NUMBERS = 2**23  # in the draws and values of one call, where a design can be split


@dataclass(frozen=True, slots=True)
class Spread:
    """By row: what a sample says of an outcome's variation."""

    noise: Array  # the variance between stochastic runs of one draw
    noise_error: Array
    constant: Array
    heavy: Array
    variance: Array


class Space:
    """`names` vary. Only the `live` ones can reach the outcome, so only they get an axis."""

    def __init__(self, run: Run, outcome: Outcome, **manner: Any) -> None:
        self.run, self.outcome, self.priors = run, outcome, run.options.priors
        self.names, self.rng = (
            list(self.priors),
            np.random.default_rng(stream_key(run.seed, "analysis", run.name)),
        )
        self.fixed = dict(run.fixed) | {key: _number(run, key) for key in outcome.uses.results}
        switches = {
            key: number(value)
            for key, value in run.fixed.items()
            if key.value not in run.model.parameters
        }
        read = outcome.uses.inputs(run.model.values | self.fixed, switches)
        self.read = [name for name in self.names if symbol(name) in read]
        self.live = self.read or self.names
        self.manner = Manner(
            run.options.engine, run.options.replicates, (str(run.seed), run.name), **manner
        )
        self.stochastic = any(
            course.is_random(self.manner.engine_of(course)) for course in outcome.uses.courses
        )
        self.runs = 0

    @property
    def rows(self) -> int:
        return self.outcome.term.frame.size if self.outcome.term.frame else 1

    def points(self, count: int, dimensions: int) -> Array:
        require_room(count, dimensions, 1)
        return sobol_points(count, dimensions, self.rng)

    def draws(self, units: Array) -> dict[Expr, Array]:
        """`units` has a column for each name, or for each live one."""
        found = {}
        for name, column in zip(self._axes(units), units.T, strict=True):
            prior = self.priors[name]
            found[symbol(name)] = law_of(prior).quantile(column)
            if not np.isfinite(found[symbol(name)]).all():
                raise mistake(
                    "prior",
                    "this prior is too wide, or its bounds too far out, to draw from",
                    prior.span,
                )
        return found

    def at(
        self,
        given: Mapping[Expr, Any],
        count: int | None,
        by: Sequence[Expr] = (),
        progress: Callable[[float], None] | None = None,
        **more: Any,
    ) -> Sampled:
        """`more` changes the manner, or is for `sample`. Without `by`, random streams are new."""
        if by and any(
            self.manner.engine_of(course) in SAMPLING for course in self.outcome.uses.courses
        ):
            raise without_derivatives()
        changes = {key: more.pop(key) for key in Manner._fields if key in more}
        manner = self.manner._replace(
            purpose=(*self.manner.purpose, str(0 if by else self.runs))
        )._replace(**changes)
        self.runs += count or 1
        return sample(
            more.pop("term", self.outcome.term),
            self.run.model,
            self.fixed | dict(given),
            count,
            by,
            self.run.workers,
            progress,
            manner,
            **more,
        )

    def sampled(
        self, units: Array, by: Sequence[Expr] = (), part: tuple[float, float] = (0, 1)
    ) -> Sampled:
        """It is this `part` of the whole work."""
        return self.at_all(self.draws(units), by, part)

    def at_all(
        self,
        draws: Mapping[Expr, Array],
        by: Sequence[Expr] = (),
        part: tuple[float, float] = (0, 1),
        **more: Any,
    ) -> Sampled:
        """The design is fixed, so any failure stops it."""
        count = len(next(iter(draws.values())))
        found = self.at(
            draws,
            count,
            by,
            lambda done: self.run.progress(part[0] + done * (part[1] - part[0])),
            **more,
        )
        found.status[(found.status == OK) & np.isinf(found.value).any(axis=1)] = (
            "the outcome is infinite"
        )
        if (failed := found.status != OK).any():
            reasons, counts = np.unique(found.status[failed].astype(str), return_counts=True)
            message = (
                f"{failed.sum():,} of {count:,} draws failed "
                f"({100 * failed.mean():.3g}%); mostly, {reasons[counts.argmax()]}"
            )
            column, above, cut, share = region_of(failed, np.array([*draws.values()]).T)
            where = (
                f"{share:.0%} of them have `{[*draws][column].value}` "
                f"{'above' if above else 'below'} {cut:.3g}"
            )
            hint = None if failed.all() else f"{where}: narrow the prior, or mend the model there"
            raise SimulationError(Diagnostic("failed-draws", message, hint=hint))
        return found

    def spread(self, points: Array | Mapping[Expr, Array], values: Array) -> Spread:
        """Some draws are run again with other rounding, steps and random numbers. What then differs
        is noise, and an outcome that varies by little more is constant.
        """
        count = min(len(values), STOCHASTIC_PROBES if self.stochastic else PROBES)
        given = points if isinstance(points, Mapping) else self.draws(points[:count])
        nudged = {key: draws[:count] * (1 + 1e-12) for key, draws in given.items()}
        unit = np.abs(values).max(axis=0) + ~values.any(axis=0)  # or squares could underflow
        values = values / unit
        gaps = (self.at(nudged, count, looser=0.3).value / unit - values[:count]) ** 2 / 2
        gaps[~np.isfinite(gaps)] = 0
        noise, error = gaps.mean(axis=0), gaps.std(axis=0) / count**0.5
        constant = values.std(axis=0) <= 1e-14
        if not self.stochastic:
            constant |= values[:count].var(axis=0) < 100 * noise
            noise, error = 0 * noise, 0 * error
        return Spread(
            noise * unit * unit,
            error * unit * unit,
            constant,
            heavy_tailed(values) & ~constant,
            values.var(axis=0) * unit * unit,
        )

    def _axes(self, units: Array) -> list[str]:
        return self.names if units.shape[1] == len(self.names) else self.live


def without_derivatives() -> StudyError:
    hint = "use `mean_sensitivity`, `abc`, or `engine = ode`"
    return mistake("engine", "this needs derivatives, which random paths do not have", hint=hint)


def law_of(prior: Prior) -> Law:
    return Law(prior.family, prior.shape, prior.log, prior.lower, prior.upper, prior.log_axis)


def _number(run: Run, key: Expr) -> float:
    analysis, _, name = key.value.partition(" has ")
    result = run.results[analysis]
    if name in result and not result[name].dims:
        return float(result[name])
    if "estimate" in result and name in result["parameter"].values:
        return float(result["estimate"].sel(parameter=name))
    raise mistake("unknown-name", f"`{analysis}` has no single number `{name}`")
