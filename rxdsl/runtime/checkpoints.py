"""Lets an interrupted analysis carry on.

An analysis is a function of its seed. So it starts again from the top, and is handed the
simulations that it had finished: whole chunks of outcomes, and single jobs of a long batch.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from rxdsl.diagnostics import SimulationError, StudyError
from rxdsl.model.fingerprint import Fingerprints
from rxdsl.results.blocks import Array

if TYPE_CHECKING:
    from rxdsl.engines.threads import Batch
    from rxdsl.results.journal import Journal

WORTH_KEEPING = 2e6  # bytes for each second of work; what comes faster is worked out again
BRIEF = 0.5  # seconds


@dataclass
class _Keeper:
    journal: Journal
    chunks: int = 0
    within_chunk: list[str] | None = None  # batches that the present chunk will make needless
    has_batches: bool = field(init=False)

    def __post_init__(self) -> None:
        self.has_batches = any(name.startswith("batch") for name in self.journal.names)


_keeper: ContextVar[_Keeper | None] = ContextVar("checkpoints", default=None)


@contextmanager
def checkpoints_in(journal: Journal) -> Iterator[None]:
    token = _keeper.set(_Keeper(journal))
    try:
        yield
    except KeyboardInterrupt, SimulationError:
        with suppress(StudyError):
            journal.save()
        raise
    finally:
        _keeper.reset(token)
        journal.close()


def remembered(inputs: Iterable[Any], compute: Callable[[], list[Array]]) -> list[Array]:
    """A chunk is known by its turn. Its numeric `inputs` have to agree as well."""
    keeper = _keeper.get()
    if keeper is None or keeper.within_chunk is not None:
        return compute()
    keeper.chunks += 1
    digest = sha256(b"".join(np.asarray(one).tobytes() for one in inputs))
    name = f"chunk {keeper.chunks} {digest.hexdigest()[:32]}"
    for arrays in keeper.journal.read(name):
        return arrays
    keeper.within_chunk, start = [], monotonic()
    try:
        arrays, batches = compute(), keeper.within_chunk
    finally:
        keeper.within_chunk = None
    if sum(array.nbytes for array in arrays) <= WORTH_KEEPING * (monotonic() - start):
        keeper.journal.forget(batches)
        keeper.journal.add(name, arrays)
    return arrays


class FinishedJobs:
    """Fills in the jobs of a batch that are on record, and records others as they finish."""

    def __init__(self, keeper: _Keeper, batch: Batch, identity: object) -> None:
        self.keeper, self.batch, self.identity = keeper, batch, identity
        self.kept: Array | None = None
        self.finished: Array | None = None
        self.began = self.since = monotonic()
        if keeper.has_batches:
            for jobs, outputs, steps in keeper.journal.read(self.name):
                batch.outputs[jobs], batch.steps[jobs], batch.status[jobs] = outputs, steps, 0
            self.kept = batch.status == 0

    @classmethod
    def of(cls, batch: Batch, *identity: object) -> FinishedJobs | None:
        return cls(keeper, batch, identity) if (keeper := _keeper.get()) else None

    @cached_property
    def name(self) -> str:
        name = f"batch {Fingerprints()(self.identity)}"
        if self.keeper.within_chunk is not None:
            self.keeper.within_chunk.append(name)
        return name

    def look(self) -> None:
        """A job is saved one look after it finished, when all that its thread wrote is visible."""
        if self.finished is not None:
            self.save(self.finished)
        self.finished = self.batch.status == 0 if self.keeper.journal.due else None

    def save(self, finished: Array) -> None:
        batch, journal = self.batch, self.keeper.journal
        jobs = np.flatnonzero(finished if self.kept is None else finished & ~self.kept)
        if (
            0
            < len(jobs) * (batch.outputs[0].nbytes + 16)
            <= WORTH_KEEPING * (monotonic() - self.since)
        ):
            journal.add(self.name, [jobs, batch.outputs[jobs], batch.steps[jobs]])
            self.kept, self.since = finished, monotonic()
        if journal.due:
            journal.save()

    def close(self) -> None:
        """A brief batch is not worth its digest."""
        if monotonic() - self.began > BRIEF:
            self.save(self.batch.status == 0)
