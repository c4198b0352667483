"""Finds the row of column names, and the columns that a study names."""

import re
import unicodedata
from bisect import bisect
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from rxdsl.model.tables.cells import Cell, as_text, is_value, is_word
from rxdsl.model.tables.grid import Grid
from rxdsl.model.tables.vocabulary import is_unit
from rxdsl.syntax.spelling import normalize_mu

SEARCHED_ROWS, SEARCHED_CELLS = 500, 50_000
COMMENT = re.compile(r"#{1,2}$|#+\s|```")


def spelling(name: str) -> str:
    """One spelling for names that look the same."""
    name = normalize_mu(re.sub("[\u200b\u2060\ufeff]", "", name))
    return " ".join(unicodedata.normalize("NFC", name).split())


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", spelling(name)).casefold()


def fold_row(row: Sequence[Cell]) -> list[str]:
    """Return comparison keys for a row of names, without trailing blanks."""
    names = [folded(as_text(cell)) for cell in row]
    while names and not names[-1]:
        names.pop()
    return names


def is_comment(row: list[Cell]) -> bool:
    first = row[0]
    return isinstance(first, str) and first.startswith(("#", "`")) and bool(COMMENT.match(first))


def names_in(row: list[Cell], wanted: Collection[str]) -> list[str]:
    names = [spelling(as_text(cell)) for cell in row]
    # NumPy and gnuplot write the header as a comment.
    if names[0].startswith("#") and folded(names[0]) not in map(folded, wanted):
        names[0] = names[0].lstrip("# ") or names[0]
    return names


@dataclass(frozen=True)
class Header:
    grid: Grid
    row: int
    wanted: Collection[str]

    @cached_property
    def names(self) -> list[str]:
        return names_in(self.grid.rows[self.row], self.wanted)

    @cached_property
    def matched(self) -> list[int]:
        """The columns that the study may mean."""
        keys = {folded(name) for name in self.wanted}
        return [column for column, name in enumerate(self.names) if folded(name) in keys]

    @property
    def matches(self) -> int:
        present = {folded(self.names[column]) for column in self.matched}
        return sum(folded(name) in present for name in self.wanted)

    @cached_property
    def body(self) -> list[int]:
        rows = self.grid.rows
        return [row for row in range(self.row + 1, len(rows)) if not is_comment(rows[row])]

    @cached_property
    def comment_rows(self) -> list[int]:
        return sorted(set(range(self.row + 1, len(self.grid.rows))).difference(self.body))

    @cached_property
    def continued_names(self) -> list[str]:
        """`X,,,Y` as `X,X,X,Y`."""
        return self.grid.continue_labels(self.row, self.names)

    def is_group_bounded(self, first: int, end: int) -> bool:
        """Whether a merged range or the next name shows that a group ends before column `end`."""
        return (self.row, first) in self.grid.merge_anchors or any(self.names[end:])


def find_header(grid: Grid, wanted: Collection[str]) -> Header:
    """The first row with the most wanted names; without any, the one that looks most like names."""
    rows = grid.rows[:SEARCHED_ROWS]
    rows = rows[: bisect(list(accumulate(map(len, rows))), SEARCHED_CELLS) + 2]
    numbers = [sum(map(is_value, row)) for row in rows] + [0]

    def rank(row: int) -> tuple[int, ...]:
        plain = not as_text(rows[row][0]).startswith("#") or rows[row][0] == "#"
        if matches := Header(grid, row, wanted).matches:
            return matches, plain, numbers[row + 1] > 0
        words = sum(map(is_word, rows[row]))
        return 0, words > 0, plain, words, not _is_units_row(rows[row]), numbers[row + 1]

    best = max(range(len(rows)), key=rank)
    names = sorted(fold_row(rows[best]))
    # A repeated header must not hide the rows above it.
    first = next(row for row in range(best + 1) if sorted(fold_row(rows[row])) == names)
    return Header(grid, first, wanted)


def _is_units_row(row: list[Cell]) -> bool:
    words = [spelling(as_text(cell)) for cell in row if is_word(cell)]
    return bool(words) and all(map(is_unit, words[1:] or words))
