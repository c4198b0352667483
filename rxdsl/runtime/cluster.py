"""Runs a batch of jobs on this machine's threads, or in pieces on the workers of a Dask cluster."""

import logging
import math
import operator
import pickle
import pkgutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from itertools import pairwise
from time import perf_counter
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from rxdsl.diagnostics import Diagnostic, SimulationError, mistake
from rxdsl.model.expr import Expr
from rxdsl.model.fingerprint import Fingerprints
from rxdsl.runtime.system import Job
from rxdsl.version import __version__

if TYPE_CHECKING:
    from rxdsl.engines.driver import Jobs
    from rxdsl.engines.threads import Batch

Failure = tuple[int, dict[Expr, float]] | None  # the first job that failed, and its rows
Progress = Callable[[float], object]

NOT_WORTH_SENDING = 0.05  # seconds of work for one thread
SECONDS_PER_PIECE, MOST_PIECES_PER_THREAD, FEWEST_JOBS = 2.0, 16, 32
SECONDS_PER_LOOK = 0.1


@dataclass
class _Cluster:
    client: Any
    sent: dict[str, Any] = field(default_factory=dict)  # the future of each recipe
    pace: dict[str, float] = field(default_factory=dict)  # its seconds for a job


@dataclass(frozen=True)
class _Recipe:
    """What a worker compiles."""

    token: str
    # Sent first and in order, so that no formula is pickled by recursion.
    exprs: tuple[Expr, ...] = field(compare=False)
    job: Job = field(compare=False)
    given: tuple[Expr, ...] = field(compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        course = replace(self.job.course, model=replace(self.job.course.model))  # without caches
        return _Recipe, (self.token, self.exprs, self.job._replace(course=course), self.given)


_cluster: ContextVar[_Cluster | None] = ContextVar("cluster", default=None)
_compiling = threading.Lock()


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        hint = "install it with `pip install distributed`"
        raise mistake("cluster", "a cluster needs dask.distributed", hint=hint) from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise mistake("cluster", f"no Dask scheduler answers at `{address}`: {error}") from None
    for name in (
        "distributed",
        "distributed.client",
        "tornado",
    ):  # they log tracebacks for what rxdsl reports itself
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    try:
        yield client
    finally:
        with suppress(Exception):  # a dead scheduler cannot be taken leave of
            client.close()


@contextmanager
def sent_to(client: Any) -> Iterator[None]:
    token = _cluster.set(None if client is None else _Cluster(client))
    try:
        yield
    finally:
        _cluster.reset(token)


def run_batch(
    job: Job, given: tuple[Expr, ...], jobs: Jobs, batch: Batch, workers: int, progress: Progress
) -> Failure:
    """Fills in each job of the `batch` whose status is not zero yet."""
    if (cluster := _cluster.get()) is None:
        return _here(job, given, jobs, batch, workers, progress)
    recipe, count = _recipe(job, given), len(batch.status)
    if cluster.pace.get(recipe.token, math.inf) * count <= NOT_WORTH_SENDING:
        return _here(job, given, jobs, batch, workers, progress)
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        return _there(cluster, recipe, jobs, batch, progress)
    except (ImportError, AttributeError) as error:
        if isinstance(error, AttributeError) and _run_piece.__name__ not in str(error):
            raise
        message = f"a Dask worker cannot import rxdsl {__version__}: {error}"
        hint = "install this version of rxdsl on every worker"
        raise SimulationError(Diagnostic("cluster", message, hint=hint)) from None
    except (KilledWorker, CancelledError, ClosedClientError, OSError) as error:
        hint = "once it is mended, the same command carries on"
        message = f"the cluster failed: {error}"
        raise SimulationError(Diagnostic("cluster", message, hint=hint)) from None


def _here(
    job: Job, given: tuple[Expr, ...], jobs: Jobs, batch: Batch, workers: int, progress: Progress
) -> Failure:
    from rxdsl.codegen.native import host
    from rxdsl.engines.threads import run_jobs
    from rxdsl.runtime.simulator import build

    simulator = build(job, given, host().register)
    if (failed := run_jobs(simulator.program, jobs, batch, workers, progress)) is None:
        return None
    return failed[0], {key: failed[1][row] for key, row in simulator.layout.rows.items()}


@lru_cache(maxsize=64)
def _recipe(job: Job, given: tuple[Expr, ...]) -> _Recipe:
    digest = Fingerprints()
    token = digest(job, given)
    return _Recipe(token, tuple(digest.exprs), job, given)


def _there(
    cluster: _Cluster, recipe: _Recipe, jobs: Jobs, batch: Batch, progress: Progress
) -> Failure:
    client, count = cluster.client, len(batch.status)
    if recipe.token not in cluster.sent:  # as a task, so that it outlives the worker that has it
        cluster.sent[recipe.token] = client.submit(bytes, pickle.dumps(recipe), pure=False)
    threads = max(1, sum(client.nthreads().values()))
    seconds = cluster.pace.get(recipe.token, 0) * count / threads
    each = min(math.ceil(seconds / SECONDS_PER_PIECE), MOST_PIECES_PER_THREAD) or 4
    pieces = max(min(threads * each, count // FEWEST_JOBS), min(threads, count))
    edges = [count * index // pieces for index in range(pieces + 1)]
    pending = {
        _submit_piece(
            client,
            cluster.sent[recipe.token],
            _Piece(jobs.between(start, stop), (stop - start, *batch.outputs.shape[1:])),
        ): start
        for start, stop in pairwise(edges)
        if batch.status[start:stop].any()
    }
    failures, spent, done, news = [], 0.0, 0, threading.Event()
    for future in pending:
        future.add_done_callback(lambda _: news.set())
    try:
        while pending:
            news.wait(SECONDS_PER_LOOK)
            news.clear()
            ready = [future for future in pending if future.done()]
            for future, (part, failure, took) in zip(ready, client.gather(ready), strict=True):
                start = pending.pop(future)
                for whole, own in zip(batch, part, strict=True):
                    whole[start : start + len(own)] = own
                failures += [(start + failure[0], failure[1])] if failure else []
                spent, done = spent + took, done + len(part.status)
            if failures and jobs.halt_on_fault:
                break
            progress(float((batch.status == 0).mean()))
    finally:
        if pending:
            with suppress(Exception):
                client.cancel(list(pending))
    if done:
        cluster.pace[recipe.token] = spent / done
    return min(failures, key=lambda failure: failure[0], default=None)


@dataclass(frozen=True)
class _Piece:
    jobs: Jobs
    shape: tuple[int, ...]  # of its outputs


def _submit_piece(client: Any, recipe_future: Any, piece: _Piece) -> Any:
    """Submit `_run_piece` by name and with bytes, so that the scheduler needs no rxdsl.

    The scheduler unpickles each task. This one evaluates `resolve_name(name)(arguments)`.
    """
    name = f"{__name__}:{_run_piece.__name__}"
    arguments = [__version__, recipe_future, pickle.dumps(piece)]
    return client.submit(
        reduce,
        operator.call,
        [name, arguments],
        pkgutil.resolve_name,
        key=f"rxdsl-{uuid4().hex}",
    )


@lru_cache(maxsize=64)
def _load_recipe(pickled_recipe: bytes) -> _Recipe:
    """Cached, because compiled code is found by the identity of its course."""
    return pickle.loads(pickled_recipe)  # noqa: S301 (from the client, like every Dask task)


def _run_piece(arguments: list[Any]) -> tuple[Batch, Failure, float]:
    """Run on a worker. `arguments` are those of `_submit_piece`."""
    from distributed import Reschedule, get_worker

    from rxdsl.codegen.native import host
    from rxdsl.engines.threads import Batch, load_driver
    from rxdsl.runtime.simulator import build

    client_version, pickled_recipe, pickled_piece = arguments
    if client_version != __version__:
        raise ImportError(f"it has version {__version__}")
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled(progress: float = 0.0) -> None:
        # Dask marks a running task as cancelled, but cannot stop its thread. `Reschedule` is
        # also correct if the scheduler resumes the task in the meantime.
        if task.state == "cancelled":
            raise Reschedule

    piece: _Piece = pickle.loads(pickled_piece)  # noqa: S301
    jobs = piece.jobs.writable()
    batch = Batch.blank(*piece.shape)
    with _compiling:
        stop_if_cancelled()
        recipe = _load_recipe(pickled_recipe)
        load_driver(build(recipe.job, recipe.given, host().register).program, jobs)
    start = perf_counter()
    failure = _here(recipe.job, recipe.given, jobs, batch, 1, stop_if_cancelled)
    return batch, failure, perf_counter() - start
