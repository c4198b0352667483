"""The one way in which analyses get their numbers."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxdsl.codegen.native import host
from rxdsl.diagnostics import Diagnostic, SimulationError, mistake
from rxdsl.engines.driver import Floats, Integers, Jobs
from rxdsl.engines.flow import TOLERANCES
from rxdsl.engines.rows import FAULT_KINDS, Fault
from rxdsl.engines.threads import Batch, Progress
from rxdsl.model.course import Course
from rxdsl.model.experiment import LEAPING
from rxdsl.model.expr import Expr, symbol, symbols
from rxdsl.model.numeric import evaluate
from rxdsl.resources import available_cores
from rxdsl.runtime.cells import drawn
from rxdsl.runtime.checkpoints import FinishedJobs
from rxdsl.runtime.cluster import run_batch
from rxdsl.runtime.failures import explain
from rxdsl.runtime.preflight import require_engine, require_room
from rxdsl.runtime.request import Request, direction
from rxdsl.runtime.simulator import build
from rxdsl.runtime.system import Job, list_assigned_values
from rxdsl.symbolic.singularities import has_singular_operation

DEFAULT_RTOL = 1e-7
LEAP_RTOL, TIGHTEST_SHARED = 0.03, 1e-3  # a study's own `rtol` is mostly meant for the ODE
ANSWERED = (
    Fault.NONE,
    Fault.DOUBTFUL,
    Fault.REBOUND,
    Fault.UNRESOLVED_OUTPUT,
    Fault.UNDEFINED_OUTPUT,
)
OUT_OF_PRECISION = (Fault.STALLED, Fault.RUNAWAY)
SAMPLING_FAULTS = (
    Fault.BACKLOG,
    Fault.BAD_AMOUNT,
    Fault.BAD_RATE,
    Fault.UNDEFINED_OUTPUT,
)  # those with a remedy
# By level of care: the factor on rtol, then the own and the common share (see `engines.flow`).
CARE = (
    (1, 1e-6, 1e-9),
    (1, 1e-6, 1e-20),
    (1, 1e-6, 1e-45),
    (1e-2, 1e-6, 1e-45),
    (1, 1e-60, 1e-70),
    (1, 1e-280, 1e-290),
)


class Answer(NamedTuple):
    values: NDArray[np.float64]  # (sample axes, replicate, time, output)
    status: NDArray[np.int64]  # (sample axes, replicate); 0 where all went well
    steps: NDArray[np.int64]


def run(request: Request, workers: int | None = None, progress: Progress | None = None) -> Answer:
    """Under `lna` this solves the ODE; `runtime.noise` gives the course that has covariances."""
    if request.engine == "lna":
        request = request._replace(engine="ode")
    require_engine(request.course, request.engine)
    runner = _Runner(request, workers or available_cores(), progress)
    job = Job(
        request.course,
        request.engine,
        request.outputs,
        request.integrands,
        request.differentiate,
        at_the_end=request.times.item(0) == math.inf,
        marks=request.marks,
        relative=request.relative,
    )
    retries = request.engine == "ode"
    batch, failure = runner.attempt(job, None, halt=not (request.tolerate_failures or retries))
    troubled = np.count_nonzero(batch.status)
    if troubled and retries:
        failure = runner.retry(job, batch)
    while troubled and not retries:  # the same paths, with a program that can follow them
        repaired = job
        for fault in np.intersect1d(batch.status % FAULT_KINDS, SAMPLING_FAULTS):
            repaired, _ = choose_remedy(Fault(fault), repaired, 0)
        if repaired == job:
            break
        job = repaired
        batch, failure = runner.attempt(job, None, halt=not request.tolerate_failures)
    if failure and not request.tolerate_failures:
        raise SimulationError(failure)
    shape = (*request.shape, request.replicates)
    values = batch.outputs.reshape(*shape, *batch.outputs.shape[1:])
    return Answer(values, batch.status.reshape(shape), batch.steps.reshape(shape))


@lru_cache(maxsize=64)
def list_columns(
    course: Course, differentiate: bool, named: tuple[Expr, ...]
) -> tuple[tuple[Expr, ...], Floats, Integers]:
    """The symbols that have a value in each sample, their defaults, and where the `named` are."""
    values = (
        dict.fromkeys(TOLERANCES, 0.0) | course.model.values | dict.fromkeys(course.variates, 0.0)
    )
    if differentiate:
        values |= {direction(symbol(name)): 0.0 for name in course.model.free_parameters}
    values |= dict.fromkeys(named, 0.0)
    place = {key: index for index, key in enumerate(values)}
    return (
        tuple(values),
        np.array([*values.values()]),
        np.array([place[key] for key in named], int),
    )


def _filled(
    shape: tuple[int, ...], defaults: Floats, places: Integers, columns: list[Any]
) -> Floats:
    """By sample and column. What varies only along the first axis is spread out in one go."""
    if shape == (1,) and {*map(type, columns)} <= {float}:
        table = defaults[None].copy()
        table[0, places] = columns
        return table
    lead, later = np.empty((len(defaults), shape[0], *[1] * (len(shape) - 1))), []
    lead.T[:] = defaults
    for place, column in zip(places, columns, strict=True):
        if len(shape) == 1 or np.size(column) == 1 or np.shape(column) == lead.shape[1:]:
            lead[place] = column
        else:
            later.append((place, column))
    table = np.ascontiguousarray(lead.reshape(len(defaults), -1).T).repeat(
        math.prod(shape[1:]), axis=0
    )
    for place, column in later:
        table.reshape(*shape, -1)[..., place] = column
    return table


def compute_tolerances(request: Request, care: int) -> tuple[float, ...]:
    """The values of the rows `TOLERANCES`."""
    settings = request.course.model.settings
    rtol = request.rtol or settings.rtol or DEFAULT_RTOL
    atol = request.atol or settings.atol
    tighter, *shares = CARE[care]
    rtol = min(rtol * request.looser, max(rtol, 1e-4))
    if request.engine in LEAPING:
        rtol = request.rtol or max(settings.rtol or LEAP_RTOL, TIGHTEST_SHARED)
    floor = (atol * min(request.looser, 1), 0, 0) if atol else (1e-300, *shares)
    return (max(rtol * tighter, 1e-14), *floor)


class _Runner:
    def __init__(self, request: Request, workers: int, progress: Progress | None) -> None:
        self.request, self.workers, self.progress = request, workers, progress
        course, samples = request.course, math.prod(request.shape)
        self.width = (len(request.outputs) + len(request.integrands)) * (1 + request.differentiate)
        require_room(samples * request.replicates, request.times.shape[-1], self.width)
        self.given, defaults, places = list_columns(
            course, request.differentiate, tuple(request.values)
        )
        self.values = _filled(request.shape, defaults, places, [*request.values.values()])
        stops = [course.start, *[phase.end for phase in course.phases]]
        times = [stop.value if stop.op == "number" else request.values.get(stop) for stop in stops]
        if type(None) in map(type, times):
            times = evaluate(stops, {**course.model.values, **request.values})
        self.stops = _filled(request.shape, np.zeros(len(times)), np.arange(len(times)), times)
        self.numbers = np.arange(samples)
        if request.numbers is not None:
            each = samples // len(request.numbers)
            self.numbers = (request.numbers[:, None] * each + np.arange(each)).ravel()
        self.replicates = request.replicates
        if course.variates:
            self._draw_cells()

    def _draw_cells(self) -> None:
        """Each replicate becomes a sample, with a number that picks the same row of times."""
        request, count, self.replicates = self.request, self.replicates, 1
        read = symbols(*(part for one in request.course.variates.values() for part in one.shape))
        if request.differentiate and any(direction(key) in request.values for key in read):
            raise mistake(
                "engine",
                "no derivative follows the shape of a distribution",
                request.course.experiment.span,
                "vary its scale, or use `lognormal`",
            )
        stride = len(np.atleast_2d(request.times)) << 36
        self.numbers = (self.numbers[:, None] + stride * np.arange(count)).ravel()
        self.values, self.stops = (
            table.repeat(count, axis=0) for table in (self.values, self.stops)
        )
        # Derivatives along different directions have to see the same cells.
        cells = self.numbers
        if request.differentiate and len(request.shape) == 3:
            cells = cells.reshape(*request.shape, count)[:, [0] * request.shape[1]].ravel()
        columns = dict(zip(self.given, self.values.T, strict=True))
        for key, values in drawn(request.course, columns, request.key, cells).items():
            columns[key][:] = values

    def attempt(
        self, job: Job, chosen: Integers | None, halt: bool, care: int = 0
    ) -> tuple[Batch, Diagnostic | None]:
        """Run the `chosen` samples, or all. Returns why the first of them failed, if one did."""
        request = self.request
        values = self.values if chosen is None else self.values[chosen]
        values[:, : len(TOLERANCES)] = compute_tolerances(request, care)
        jobs = Jobs(
            values=values,
            stops=self.stops if chosen is None else self.stops[chosen],
            samples=self.numbers if chosen is None else self.numbers[chosen],
            times=np.array(request.times, float, ndmin=2, order="C"),
            first_recorded=len(job.course.phases) - 1 if request.last_phase else 0,
            key=request.key,
            replicates=self.replicates,
            shared=np.zeros(2, np.int64),
            halt_on_fault=halt,
        )
        batch = Batch.blank(len(values) * self.replicates, jobs.times.shape[1], self.width)
        finished = FinishedJobs.of(batch, job, self.given, jobs.content)

        def look(done: float) -> None:
            if finished:
                finished.look()
            if self.progress and not care:
                self.progress(done)

        failure = run_batch(job, self.given, jobs, batch, self.workers, look)
        if finished:
            finished.close()
        if failure is None or request.tolerate_failures:
            return batch, None
        return batch, explain(job, int(batch.status[failure[0]]), failure[1])

    def retry(self, job: Job, batch: Batch) -> Diagnostic | None:
        """Run failed jobs again, each with the remedies for all that has gone wrong with it."""
        pending, latest = [(job, 0, np.flatnonzero(batch.status))], dict[int, tuple[Job, int]]()
        doubtful = np.isin(batch.status, ANSWERED[1:])  # these have an answer to fall back on
        while pending:
            tried, care, jobs = pending.pop()
            kinds = batch.status[jobs] % FAULT_KINDS
            for kind in np.unique(kinds[kinds != Fault.NONE]):
                chosen, safer = jobs[kinds == kind], choose_remedy(Fault(kind), tried, care)
                if build(tried, self.given, host().register).hasty:  # no verdict of haste counts
                    safer, doubtful[chosen] = (tried._replace(patient=True), care), False
                latest |= dict.fromkeys(chosen.tolist(), (tried, care))
                if kind in OUT_OF_PRECISION:
                    chosen = chosen[~doubtful[chosen]]
                if safer == (tried, care) or not len(chosen):
                    continue
                again, _ = self.attempt(safer[0], chosen, False, safer[1])
                answered = np.isin(again.status, ANSWERED)
                batch.outputs[chosen[answered]], batch.status[chosen] = (
                    again.outputs[answered],
                    again.status,
                )
                doubtful[chosen[answered]] = True
                pending.append((*safer, chosen))
        # An answer stands if a closer look only ran out of precision, not if it found a fault.
        inconclusive = np.isin(batch.status, (*ANSWERED, *OUT_OF_PRECISION))
        batch.status[doubtful & inconclusive] = Fault.NONE
        failed = np.flatnonzero(batch.status)
        batch.outputs[failed] = np.nan
        if not len(failed) or self.request.tolerate_failures:
            return None
        tried, care = latest[failed[0]]
        return self.attempt(tried, failed[:1], True, care)[1]


def choose_remedy(fault: Fault, job: Job, care: int) -> tuple[Job, int]:
    match fault:
        case Fault.CHATTER:
            return job._replace(sliding=True), max(care, 2)
        case Fault.BACKLOG:
            return job._replace(backlog=128), care
        case Fault.LEAK:
            return job._replace(conserving=True), care
        case Fault.DOUBTFUL:
            return job, max(care, min(care + 1, 2))
        case Fault.STALLED | Fault.RUNAWAY | Fault.BLOW_UP | Fault.NEGATIVE | Fault.DIVERGES:
            return job._replace(careful=True), max(care, 3)
        case Fault.REBOUND:
            return job, max(care, 4)
        case Fault.UNRESOLVED_OUTPUT:
            return job, 4 if care < 4 else 5
        case Fault.SINGULAR | Fault.UNDEFINED_OUTPUT:
            return job._replace(regularized=True), care
        case Fault.BAD_RATE if has_singular_operation(job.course.fluxes):
            return job._replace(regularized=True), care
        case Fault.BAD_AMOUNT if has_singular_operation(list_assigned_values(job.course)):
            return job._replace(regularized=True), care
    return job, care
