"""Runs a batch of jobs on threads that take them from one queue."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import typeof

from rxdsl.engines import driver
from rxdsl.engines.driver import SPARE_ROWS, Floats, Integers, Jobs, Program
from rxdsl.engines.rows import Fault

Progress = Callable[[float], None]

FAST_MEMORY = 40_000  # bytes
SECONDS_PER_LOOK, MOST_THREADS = 0.1, 1024
NOT_RUN = Fault.NOT_RUN.value

_entry: list[Callable[..., bool]] = []
_lengthy: set[int] = set()  # kernels whose latest run was not brief


class Batch(NamedTuple):
    outputs: Floats  # (job, time, output); NaN for a failed job
    status: Integers
    steps: Integers

    @classmethod
    def blank(cls, jobs: int, times: int, outputs: int) -> Batch:
        return cls(
            np.empty((jobs, times, outputs)), np.full(jobs, NOT_RUN), np.zeros(jobs, np.int64)
        )


def load_driver(program: Program, jobs: Jobs) -> None:
    """numba would otherwise work out the types again at every call."""
    if not _entry:
        results = driver.Results(*Batch.blank(1, 1, 1), np.empty(1), np.zeros(1))
        arguments = program, jobs, results, np.zeros(1), 1, False
        _entry.append(driver.drive.compile(tuple(map(typeof, arguments))))


def run_jobs(
    program: Program, jobs: Jobs, batch: Batch, workers: int, progress: Callable[[float], object]
) -> tuple[int, Floats] | None:
    """The first job that failed and its rows. No job's numbers depend on its thread or lane."""
    rows, count = program.rows, len(batch.status)
    groups = max(1, math.ceil(count / program.width))
    workers = min(workers, groups)
    fitting = max(1, min(program.most_lanes, FAST_MEMORY // (8 * rows)) // program.width)  # groups
    rounds = math.ceil(groups / (workers * fitting))
    lanes = program.width * math.ceil(groups / (workers * rounds))  # no round runs nearly empty

    def share() -> driver.Results:
        return driver.Results(*batch, np.empty(rows + 1), np.zeros(1))

    def work(results: driver.Results, brief: bool = False) -> bool:
        load_driver(program, jobs)
        memory = np.zeros((rows + SPARE_ROWS) * lanes)
        return _entry[0](program, jobs, results, memory, lanes, brief)

    # Starting a thread takes longer than a small solve. Longer work gets one even for one worker,
    # so that this thread stays free to hear Ctrl-C.
    first, identity = share(), program.kernels[driver.ADVANCE]
    if groups > 1 or identity in _lengthy or not _entry or not work(first, brief=True):
        jobs.shared[:] = 0
        shares = [share() for _ in range(workers)]
        _on_threads(work, shares, jobs, lambda done: progress(done / count))
        (_lengthy.add if batch.steps.max() > program.passes_per_look else _lengthy.discard)(
            identity
        )
        first = min(shares, key=lambda results: results.autopsy[0])
    failure = first.autopsy[0]
    return (int(failure), first.autopsy[1:]) if failure < math.inf else None


def pool() -> ThreadPoolExecutor:
    return _pool(os.getpid())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads start as they are needed and are kept. A forked process gets its own."""
    return ThreadPoolExecutor(MOST_THREADS, "rxdsl")


def _on_threads(
    work: Callable[[driver.Results], bool],
    shares: list[driver.Results],
    jobs: Jobs,
    report: Callable[[float], object],
) -> None:
    try:
        running = [pool().submit(work, results) for results in shares]
        while wait(running, SECONDS_PER_LOOK).not_done:
            report(sum(results.progress[0] for results in shares))
        for future in running:
            future.result()
    finally:
        jobs.shared[driver.STOP] = 1
