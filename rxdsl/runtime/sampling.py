"""Evaluates outcomes for many parameter vectors, in chunks of bounded size."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from statistics import NormalDist
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rxdsl.diagnostics import Diagnostic, SimulationError
from rxdsl.model.course import Course
from rxdsl.model.experiment import SAMPLING
from rxdsl.model.expr import Expr, substitute
from rxdsl.model.frame import Array, Frame
from rxdsl.model.network import Model
from rxdsl.model.pruning import absent, pruned
from rxdsl.runtime.checkpoints import remembered
from rxdsl.runtime.failures import brief
from rxdsl.runtime.noise import linear_noise
from rxdsl.runtime.preflight import require_engine, require_room
from rxdsl.runtime.readings import Trajectories, trajectories
from rxdsl.runtime.request import Request, direction, stream_key

NORMAL_POINTS = 200  # quantiles that stand in for replicates under `lna`
CHUNK_BYTES = 2**24  # of simulated values at once; the work on them needs a few times as much
STRIDE = 1e-6  # along exact derivatives of the simulations, to difference the formula on top
OK, UNDEFINED = "ok", "the outcome is undefined"
TAKEN = (  # names that results use themselves
    *("row", "sample", "status", "draw", "draws", "parameter", "quantile", "quantiles", "weight"),
    *("value", "mean", "variance", "elasticity", "derivative", "absolute", "condition"),
    *("family", "chain", "derived", "first", "total", "side", "bin", "candidate"),
)


@dataclass(frozen=True, eq=False)
class Term:
    """An outcome, or a part of one: a value for each sample and row."""

    frame: Frame | None  # None for a single number
    compute: Callable[[Batch], Array]  # gives (sample or 1, row or 1)
    cost: int = 1  # numbers simulated for each sample
    # An objective that this is a function of, and residuals whose Jacobian J gives that one's
    # curvature as J'J.
    squares: tuple[Term, Callable[[Batch], Array]] | None = None
    # If given, this is never negative and only rises with these terms, each of one experiment.
    pieces: Mapping[Term, str] = field(default_factory=dict)


class Manner(NamedTuple):
    """How to run experiments. Without an engine or replicates, each has its own."""

    engine: str | None = None
    replicates: int | None = None
    purpose: tuple[str, ...] = ()  # of the random streams
    looser: float = 1.0  # a factor on the solver's tolerances
    curvature: bool = False
    relative: bool = False  # hold every output to its own value, as for a log scale
    # Factors, by parameter, on the direction that the solver follows and on what it returns.
    direction_gains: tuple[float, ...] = ()
    tangent_gains: tuple[float, ...] = ()
    synthetic: Mapping[tuple[str, str], Array] = MappingProxyType(
        {}
    )  # data, by experiment and name

    def engine_of(self, course: Course) -> str:
        return self.engine or course.experiment.engine or "ode"

    def replicates_of(self, course: Course) -> int:
        if self.engine_of(course) == "lna":
            return NORMAL_POINTS
        asked = self.replicates or course.experiment.replicates or 1
        return asked if course.is_random(self.engine_of(course)) else 1


@dataclass
class Batch:
    """Some samples, with what has been simulated for them.

    With `by`, each sample stands for several: itself, then a stride up and down each parameter.
    """

    model: Model
    given: Mapping[Expr, Any]  # numbers, or one for each sample
    count: int
    by: Sequence[Expr]
    workers: int | None
    tolerant: bool
    manner: Manner = field(default_factory=Manner)
    numbers: Array | None = None  # of the samples, which pick their random streams
    _done: dict[object, Any] = field(default_factory=dict)
    status: Array = field(init=False)
    work: int = 0  # solver steps, times the species in each

    def __post_init__(self) -> None:
        self.status = np.full(self.count, OK, object)
        self.given = {**self.model.values, **self.given}
        self.units = np.empty((self.count, len(self.by)))  # of each derivative
        for index, key in enumerate(self.by):
            self.units[:, index] = np.where(self.given[key] == 0, 1, self.given[key])
        self.response = np.zeros(self.units.shape)  # see `Sampled`
        self.copies = 1 + 2 * len(self.by)
        self.values = {key: self._strided(key, value) for key, value in self.given.items()}

    def __call__(self, term: Term) -> Array:
        if term not in self._done:
            with np.errstate(all="ignore"):
                shape = (self.count * self.copies, term.frame.size if term.frame else 1)
                found = term.compute(self)
                found = self.average(found) if np.ndim(found) > 2 else found
                self._done[term] = np.broadcast_to(found, shape)
        return self._done[term]

    def select_accuracy(self, term: Term, *, relative: bool) -> Batch:
        """The batch that evaluates `term`, with an error `relative` to its own value if asked."""
        is_objective = term.squares or term.pieces
        is_exact = self.manner.relative or self.manner.engine in SAMPLING
        return self._relative_batch if relative and not (is_exact or is_objective) else self

    @cached_property
    def _relative_batch(self) -> Batch:
        """The same samples, with simulations of their own and a shared status."""
        batch = copy(self)
        batch.manner = self.manner._replace(relative=True)
        batch._done = {}
        return batch

    def average(self, values: Array) -> Array:
        """Over the first axis, which has the replicates."""
        return values.mean(axis=0)

    def overall(self, term: Term) -> Array:
        """The same for all replicates, as a control is."""
        return self(term)

    def cells(self, term: Term, replicates: int) -> Array:
        """A term worked out for each replicate on its own, by (replicate, sample, row)."""
        cells = _Cells(self, replicates)
        cells._done = self._done.setdefault(replicates, {})
        return cells(term).reshape(replicates, self.count * self.copies, -1)

    def slopes(self, values: Array) -> Array:
        """The derivatives of something computed for all copies, by (sample, row, parameter)."""
        values, ways = values.reshape(self.count, self.copies, -1), len(self.by)
        rise = values[:, 1 : 1 + ways] - values[:, 1 + ways :]
        return np.swapaxes(rise / (2 * STRIDE * self.units[:, :, None]), 1, 2)

    def unmoved(self, values: Array) -> Array:
        """Each copy gets the value of its sample."""
        return (
            values
            if len(values) == 1 or values.ndim < 2
            else values[:: self.copies].repeat(self.copies, axis=0)
        )

    def fail(self, where: Any, reason: str) -> None:
        """`where` marks samples, with or without their strided copies."""
        self.status[where.reshape(self.count, -1)[:, 0] & (self.status == OK)] = reason

    def simulated(self, course: Course, frame: Frame) -> dict[Expr, Array]:
        """Each simulated part of the experiment's readings, by sample and row."""
        if (course, frame) not in self._done:
            self._done[course, frame] = self.run(course, trajectories(course, frame))
        return self._done[course, frame]

    def _strided(self, key: Expr, value: Any) -> Any:
        if not np.ndim(value) and key not in self.by:
            return value
        copies = np.repeat(np.broadcast_to(value, self.count)[:, None], self.copies, axis=1).astype(
            float
        )
        if key in self.by:
            index = self.by.index(key)
            copies[:, 1 + index :: len(self.by)] += STRIDE * self.units[:, index, None] * [1, -1]
        return copies.reshape(-1, 1)

    def run(self, course: Course, plan: Trajectories, last_phase: bool = True) -> dict[Expr, Array]:
        """Each output of a plan, by sample and row; under a sampling engine, by replicate first."""
        from rxdsl.runtime import door

        ways, engine, outputs = len(self.by), self.manner.engine_of(course), plan.outputs
        replicates, width = self.manner.replicates_of(course), len(outputs)
        require_engine(course, engine)
        relative = outputs if self.manner.relative else plan.relative
        if engine == "lna":
            noise = linear_noise(course)
            course, outputs = (
                noise.course,
                (*outputs, *(noise.covariance(one, one) for one in outputs)),
            )
        elif engine == "ode":
            whole, course = course, pruned(course, self.given)
            if course is not whole:
                outputs = tuple(substitute(outputs, absent(whole, course)))
                relative = tuple(substitute(relative, absent(whole, course)))
        values = {
            key: np.reshape(value, (-1, 1, 1)) for key, value in self.given.items()
        } | plan.values
        for index, key in enumerate(self.by):
            unit_vector = np.multiply(self.manner.direction_gains or 1, np.arange(ways) == index)
            values[direction(key)] = (self.units * unit_vector)[:, :, None]
        request = Request(
            course,
            engine,
            plan.times,
            outputs,
            relative=() if engine in SAMPLING else relative,
            values=values,
            shape=(self.count, max(ways, 1), len(plan.rows)),
            last_phase=last_phase,
            replicates=1 if engine == "lna" else replicates,
            key=stream_key(0, *self.manner.purpose, course.experiment.name),
            numbers=self.numbers,
            looser=self.manner.looser,
            differentiate=bool(ways),
            tolerate_failures=self.tolerant,
        )
        answer = door.run(request, self.workers)
        self.work += int(answer.steps.sum() + answer.steps.size) * len(course.species)
        worst = answer.status.reshape(self.count, -1).max(axis=1)
        for status in np.unique(worst[worst > 0]):
            self.fail(
                worst == status, f"{brief(course, int(status))} (in {course.experiment.name})"
            )
        # By (replicate, sample, direction, row, output).
        found = np.moveaxis(answer.values, 3, 0)[:, :, :, *plan.of_row]
        if ways:
            base = found[:, :, :1, :, : len(outputs)]
            slopes = found[..., len(outputs) :]
            if self.count == 1:
                response = np.fmax.reduce(np.abs(slopes / base), axis=(0, 3, 4), initial=0)
                np.fmax(self.response, response, out=self.response)
            slopes = STRIDE * np.reshape(self.manner.tangent_gains or 1, (-1, 1, 1)) * slopes
            found = np.concatenate([base, base + slopes, base - slopes], axis=2)
        found = found.reshape(len(found), -1, *found.shape[3:])
        if engine == "lna":
            found = (
                found[..., :width] + np.sqrt(np.maximum(found[..., width:], 0)) * _normal_points()
            )
        return dict(
            zip(
                plan.outputs, np.moveaxis(found if replicates > 1 else found[0], -1, 0), strict=True
            )
        )


@cache
def _normal_points() -> Array:
    """Evenly spaced quantiles, scaled to a sample variance of one."""
    points = np.array(
        [NormalDist().inv_cdf((i + 0.5) / NORMAL_POINTS) for i in range(NORMAL_POINTS)]
    )
    return (points / points.std(ddof=1))[:, None, None, None]


class _Cells(Batch):
    """The replicates of another batch, each as a sample."""

    def __init__(self, parent: Batch, replicates: int) -> None:
        self.parent, self.replicates, self.manner, self._done = (
            parent,
            replicates,
            parent.manner,
            {},
        )
        self.count, self.copies = parent.count * replicates, parent.copies
        self.values = {
            key: self._spread(x) if np.ndim(x) else x for key, x in parent.values.items()
        }

    def _spread(self, values: Array) -> Array:
        shape = (self.replicates, self.parent.count * self.copies, values.shape[-1])
        return np.broadcast_to(values, shape).reshape(-1, shape[-1])

    def simulated(self, course: Course, frame: Frame) -> dict[Expr, Array]:
        return {key: self._spread(x) for key, x in self.parent.simulated(course, frame).items()}

    def overall(self, term: Term) -> Array:
        return self._spread(self.parent(term))

    @cached_property
    def _relative_batch(self) -> Batch:
        return _Cells(self.parent._relative_batch, self.replicates)

    def fail(self, where: Any, reason: str) -> None:
        self.parent.fail(where.reshape(self.replicates, -1).any(axis=0), reason)


@dataclass(slots=True)
class Sampled:
    value: Array  # (sample, row); NaN for a failed sample
    derivative: Array  # (sample, row, parameter)
    status: Array  # "ok", or why the sample failed
    curvature: Array | None = None  # (sample, parameter, parameter), as Gauss and Newton have it
    work: int = 0
    # Of a single sample, by parameter: the largest elasticity of any simulated value.
    response: Array | None = None


def row_coords(frame: Frame | None) -> dict[str, Any]:
    """The conditions, as coordinates of the dimension `row`. netCDF allows them no spaces."""
    conditions = frame.conditions if frame else {}
    titles = {"row_title": ("row", frame.titles)} if frame and frame.titles is not None else {}
    return titles | {
        f"{name}_" if name in TAKEN else "_".join(name.replace("/", " per ").split()): (
            "row",
            cells,
        )
        for name, cells in conditions.items()
    }


def _chunk(batch: Batch, term: Term) -> list[Array]:
    """Values, derivatives, curvatures, the samples that failed, why, the work and the response."""
    values, bends = batch(term).reshape(batch.count, batch.copies, -1), np.empty(0)
    batch.fail(np.isnan(values[:, 0]).any(axis=1), UNDEFINED)
    with np.errstate(all="ignore"):
        slopes = batch.slopes(values)
        if batch.manner.curvature and term.squares:
            inner, jacobian = (
                batch.slopes(batch(term.squares[0])),
                batch.slopes(term.squares[1](batch)),
            )
            outer = np.nan_to_num(
                np.abs((slopes * inner).sum(axis=2)) / (inner**2).sum(axis=2), nan=1
            )
            bends = outer[:, :, None] * (np.swapaxes(jacobian, 1, 2) @ jacobian)
    failed = np.flatnonzero(batch.status != OK)
    reasons = np.array(batch.status[failed].tolist(), str)
    return [values[:, 0], slopes, bends, failed, reasons, np.array(batch.work), batch.response]


def sample(
    term: Term,
    model: Model,
    given: Mapping[Expr, Any],
    count: int | None,
    by: Sequence[Expr] = (),
    workers: int | None = None,
    progress: Callable[[float], None] | None = None,
    manner: Manner | None = None,
    numbers: Array | None = None,
    known: Mapping[Term, Array] = MappingProxyType({}),
) -> Sampled:
    """With a `count` of None there is one sample, and a failure raises.

    A sample's `number` picks its random streams. `known` parts are not worked out again.
    """
    total, rows = count or 1, term.frame.size if term.frame else 1
    require_room(total, rows, 1 + len(by))
    manner = manner or Manner()
    curvature = np.empty((total, len(by), len(by))) if manner.curvature and term.squares else None
    result = Sampled(
        np.empty((total, rows)),
        np.empty((total, rows, len(by))),
        np.empty(total, object),
        curvature,
    )
    size = max(
        1,
        CHUNK_BYTES
        // (
            8
            * (
                term.cost * (NORMAL_POINTS if manner.engine == "lna" else manner.replicates or 1)
                + len(model.values)
            )
            * (1 + 2 * len(by))
        ),
    )
    for start in range(0, total, size):
        part = slice(start, min(start + size, total))
        chunk = {key: value[part] if np.ndim(value) else value for key, value in given.items()}
        batch = Batch(
            model,
            chunk,
            part.stop - start,
            list(by),
            workers,
            count is not None,
            manner,
            np.arange(start, part.stop) if numbers is None else numbers[part],
            {key: value[part] for key, value in known.items()},
        )
        inputs = (
            *chunk.values(),
            batch.numbers,
            rows,
            len(by),
            manner.looser,
            *manner.direction_gains,
            *manner.tangent_gains,
        )
        value, slopes, bends, failed, reasons, work, response = remembered(
            inputs, partial(_chunk, batch, term)
        )
        result.value[part], result.derivative[part], result.status[part] = value, slopes, OK
        result.status[start + failed], result.work = reasons.tolist(), result.work + int(work)
        if total == 1:
            result.response = response[0]
        if curvature is not None:
            curvature[part] = bends
        if progress:
            progress(part.stop / total)
    failed = result.status != OK
    if count is None and failed[0]:
        hint = (
            "look for a division by zero, a logarithm or "
            "noise level that is not positive, or a flat series"
        )
        raise SimulationError(
            Diagnostic(
                "undefined", result.status[0], hint=hint if result.status[0] == UNDEFINED else None
            )
        )
    result.value[failed] = result.derivative[failed] = np.nan
    return result
