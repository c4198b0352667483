"""Draws figures in a second process while a study runs, which halves the wait for a small one."""

import signal
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from multiprocessing import get_context
from typing import Any

from rxdsl.model.fingerprint import Fingerprints
from rxdsl.results.blocks import Block, Figure

WIDTH = 360  # points: legible when shrunk to a phone, and two fit abreast on a desk
MAX_LABELS = 30


@dataclass(frozen=True, slots=True)
class Drawing:
    svg: str
    width: int
    height: int
    notes: Sequence[str]  # what the reader must know to read it

    @property
    def is_wide(self) -> bool:
        return self.width > 1.3 * WIDTH


class _Studio:
    def __init__(self) -> None:
        self.queue, self.orders = ThreadPoolExecutor(1), dict[str, Future[Drawing]]()

    @cached_property
    def _line(self) -> Any:
        context = get_context("spawn")
        ours, theirs = context.Pipe()
        with theirs:
            context.Process(target=_serve, args=(theirs,), daemon=True).start()
        return ours

    def order(self, figure: Figure) -> Future[Drawing]:
        def fetch() -> Drawing:
            self._line.send(figure)
            return self._line.recv()

        if (key := Fingerprints()(figure)) not in self.orders:
            self.orders[key] = self.queue.submit(fetch)
        return self.orders[key]


_studio: ContextVar[_Studio | None] = ContextVar("studio", default=None)


@contextmanager
def drawing_aside() -> Iterator[None]:
    """Only for a program whose main module is safe to import again."""
    token = _studio.set(studio := _Studio())
    try:
        yield
    finally:
        _studio.reset(token)
        studio.queue.shutdown(wait=False, cancel_futures=True)


def is_open() -> bool:
    return _studio.get() is not None


def prepare(blocks: Iterable[Block]) -> None:
    if studio := _studio.get():
        for block in blocks:
            if isinstance(block, Figure):
                studio.order(block)


def drawing(figure: Figure) -> Drawing:
    if studio := _studio.get():
        with suppress(OSError, EOFError):  # the process has died, so this one shows why
            return studio.order(figure).result()
    from rxdsl.report.figures.draw import draw

    return draw(figure)


def _serve(line: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its line does
    with suppress(Exception):
        from rxdsl.report.figures.draw import draw

        while True:
            line.send(draw(line.recv()))
