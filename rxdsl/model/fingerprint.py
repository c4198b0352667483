"""Digests of what a part of a study means, whatever its place and layout in a file."""

from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from rxdsl.diagnostics import Span
from rxdsl.model.expr import Expr, fold
from rxdsl.model.tables import Table


class Fingerprints:
    """Shared parts are digested once. Functions are skipped: their source has to be covered."""

    def __init__(self) -> None:
        self.exprs: dict[Expr, bytes] = {}  # each after its arguments
        self._done: dict[int, tuple[object, bytes]] = {}

    def __call__(self, *things: object) -> str:
        return self._of(things).hex()[:32]

    def content(self, thing: Any) -> object:
        """What stands for a record."""
        if isinstance(thing, Table):
            return thing.path.name, thing.digest
        return [getattr(thing, field.name) for field in fields(thing)]

    def _of(self, thing: Any) -> bytes:
        if isinstance(thing, Expr):
            return self.exprs.get(thing) or fold([thing], _node, self.exprs)[0]
        if isinstance(thing, Span) or callable(thing):
            return _digest("skipped")
        if isinstance(thing, np.ndarray) and thing.dtype != object:
            return _digest((thing.dtype.str, thing.shape), np.ascontiguousarray(thing).tobytes())
        if isinstance(thing, np.ndarray):
            return self._of(thing.tolist())
        if isinstance(thing, Mapping):
            return self._of([part for item in thing.items() for part in item])
        if isinstance(thing, Set):
            return _digest("set", *sorted(map(self._of, thing)))
        if isinstance(thing, list | tuple):
            return _digest("list", *map(self._of, thing))
        if not is_dataclass(thing):
            return _digest(thing)  # an unknown object shows its address, and so matches nothing
        if id(thing) not in self._done:
            found = _digest(type(thing).__name__, self._of(self.content(thing)))
            self._done[id(thing)] = thing, found
        return self._done[id(thing)][1]


def _node(current: Expr, args: list[bytes]) -> bytes:
    return _digest((current.op, current.value), *args)


def _digest(head: object, *parts: bytes) -> bytes:
    return sha256(b"".join((repr(head).encode(), b"\0", *parts))).digest()
