"""Arrays that a running analysis has worked out, kept on disk until it finishes."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from time import monotonic

import numpy as np

from rxdsl.diagnostics import mistake
from rxdsl.results.blocks import Array

SECONDS_PER_SAVE = 2.0
TABLE = "CREATE TABLE IF NOT EXISTS entries (name TEXT, layout TEXT, content BLOB)"
INDEX = "CREATE INDEX IF NOT EXISTS by_name ON entries (name)"


class Journal:
    """An analysis that is over before the first save never touches the disk."""

    def __init__(self, path: Path) -> None:
        self.path, self.saved_at = path, monotonic()
        self._changes: list[tuple[str, str, bytes] | str] = []  # entries, and names to forget
        self._database: sqlite3.Connection | None = None
        self.names: set[str] = set()  # that an earlier run has left
        if path.exists():
            try:
                rows = self._opened().execute("SELECT DISTINCT name FROM entries")
                self.names = {name for (name,) in rows}
            except sqlite3.DatabaseError:
                self.discard()

    @property
    def due(self) -> bool:
        return monotonic() - self.saved_at >= SECONDS_PER_SAVE

    def read(self, name: str) -> list[list[Array]]:
        if name not in self.names:
            return []
        query = "SELECT layout, content FROM entries WHERE name = ?"
        try:
            with closing(self._opened().execute(query, (name,))) as rows:
                return [_unpacked(layout, content) for layout, content in rows]
        except sqlite3.DatabaseError, ValueError:
            return []

    def add(self, name: str, arrays: Sequence[Array]) -> None:
        layout = json.dumps([(array.dtype.str, array.shape) for array in arrays])
        self._changes.append((name, layout, b"".join(array.tobytes() for array in arrays)))
        if self.due:
            self.save()

    def forget(self, names: Iterable[str]) -> None:
        self._changes += names

    def save(self) -> None:
        changes, self._changes = self._changes, []
        try:
            for change in changes:
                if isinstance(change, str):
                    self._opened().execute("DELETE FROM entries WHERE name = ?", (change,))
                else:
                    self._opened().execute("INSERT INTO entries VALUES (?, ?, ?)", change)
            if self._database:
                self._database.commit()
        except sqlite3.Error as error:
            raise mistake("results", f"cannot write to `{self.path.parent}`: {error}") from None
        self.saved_at = monotonic()

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def discard(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)

    def _opened(self) -> sqlite3.Connection:
        if not self._database:
            self._database = sqlite3.connect(self.path)
            self._database.execute(TABLE)
            self._database.execute(INDEX)
        return self._database


def _unpacked(layout: str, content: bytes) -> list[Array]:
    arrays, start = [], 0
    for kind, shape in json.loads(layout):
        array = np.frombuffer(content, kind, int(np.prod(shape)), start)
        arrays.append(array.reshape(shape).copy())
        start += array.nbytes
    return arrays
