"""What every analysis asks for, as plain data."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rxdsl.model.course import Course
from rxdsl.model.expr import Expr, symbol

AT_THE_END = np.array([np.inf])  # as `times`: one reading, when the protocol is over


@lru_cache(maxsize=64)
def stream_key(seed: int, *purpose: str) -> NDArray[np.uint64]:
    """Random streams for one purpose, unrelated to those for any other."""
    digest = blake2b(repr((int(seed), *purpose)).encode(), digest_size=16).digest()
    return np.frombuffer(digest, "<u8").astype(np.uint64)


def direction(row: Expr) -> Expr:
    """The symbol for how fast a value changes along the direction of a derivative."""
    return symbol(f"derivative of {row.value}")


class Request(NamedTuple):
    """Run a course for each sample and replicate, and read it at `times`.

    `outputs` are expanded expressions of amounts. `integrands` are expanded expressions of the
    engine's own state; their integrals since the start follow the outputs. With `differentiate`,
    the derivatives of all these follow, along the `direction` of each parameter in `values`.
    """

    course: Course
    engine: str
    times: NDArray[
        np.float64
    ]  # or a row of times, padded with NaN, for each place on the last axis
    outputs: tuple[Expr, ...] = ()
    integrands: tuple[Expr, ...] = ()
    marks: tuple[tuple[Expr, ...], ...] = ()  # for the first integrands: what each firing adds
    relative: tuple[Expr, ...] = ()  # outputs that must be accurate relative to their own values
    values: Mapping[Expr, ArrayLike] = MappingProxyType({})  # broadcast to `shape`
    shape: tuple[int, ...] = (1,)  # of the samples
    last_phase: bool = False  # read nothing before it, not even at the same time
    replicates: int = 1
    key: NDArray[np.uint64] = stream_key(0)
    numbers: NDArray[np.int64] | None = None  # pick the streams along the first axis of `shape`
    differentiate: bool = False
    rtol: float | None = None
    atol: float | None = None
    looser: float = 1.0  # a factor on the tolerances, which loosens only `rtol`
    tolerate_failures: bool = False  # mark failed jobs, where the default raises
