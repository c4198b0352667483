"""Kernels as straight-line programs over a block of rows, with one column per lane."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rxdsl.model.expr import CONDITIONS, Expr, depending_on, fold, rebuild, select, symbol, symbols


@dataclass(frozen=True, eq=False)
class Block:
    """Assignments to rows, made all at once: every right-hand side sees the old values."""

    stores: Mapping[Expr, Expr]


@dataclass(frozen=True, eq=False)
class Routine(Block):
    """A block that does something other than assign. It cannot end a kernel with `until`."""

    stores: Mapping[Expr, Expr] = field(default_factory=dict, init=False)


@dataclass(frozen=True, eq=False)
class Gated(Routine):
    """Blocks that a group of lanes skips if `wanted` is zero in all of them, or `unless` is not.

    Lanes that do not want the blocks must come to no harm from them.
    """

    blocks: tuple[Block, ...]
    wanted: Expr  # a row
    unless: Expr | None = None  # a row


@dataclass(frozen=True, eq=False)
class Loop(Routine):
    """Makes the assignments of `body` for each place in its `columns`, one place after another.

    A key of `columns` stands for the row at that place. Other rows carry over, and so can add up.
    """

    body: Mapping[Expr, Expr]
    columns: Mapping[Expr, Sequence[Expr]]
    count: int


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the LU factors of a matrix have entries. A layout has room for one set of factors."""

    columns: Sequence[Sequence[int]]  # each in rising order
    pivoting: bool = False  # let each lane swap rows, for which the columns must be full


@dataclass(frozen=True, eq=False)
class Factorise(Routine):
    pattern: Pattern
    vector: Sequence[Expr]  # rows to work in
    entries: Mapping[tuple[int, int], Expr]  # the rows that hold the matrix


@dataclass(frozen=True, eq=False)
class Solve(Routine):
    """Replaces a vector by its solution under the latest factors."""

    pattern: Pattern
    vector: Sequence[Expr]


@dataclass(frozen=True, eq=False)
class Kernel:
    """Blocks run in order. With `until`, they repeat until it holds in some lane.

    `until` is read with the old values of the last block. That block's rows in `when_due` are not
    read by the kernel, and need only be written in lanes where `until` holds.
    """

    blocks: tuple[Block, ...]
    until: Expr | None = None
    when_due: tuple[Expr, ...] = ()
    longest: int = 400  # a block with more terms runs from tables, which gives the same bits


class Layout:
    """Gives each symbol a row, in the order of first use."""

    def __init__(self, first: Collection[Expr]) -> None:
        self.rows: dict[Expr, int] = {}
        self.size = 0
        self.reserve(first)

    def __getitem__(self, name: Expr) -> int:
        if name not in self.rows:
            self.rows[name], self.size = self.size, self.size + 1
        return self.rows[name]

    def reserve(self, names: Iterable[Expr]) -> int:
        """Consecutive rows for those symbols that are new. Returns the first."""
        first = self.size
        for name in names:
            self[name]
        return first

    def region(self, purpose: str, size: int) -> int:
        """The first of some rows that have no names of their own."""
        key = symbol(f"first of the {purpose}")
        if key not in self.rows:
            self.rows[key], self.size = self.size, self.size + size
        return self.rows[key]


class Hoister:
    """Takes out of a loop whatever depends only on `steady` symbols."""

    def __init__(self, steady: Container[Expr]) -> None:
        self.steady = steady
        self.rows: dict[Expr, Expr] = {}  # steady expression -> the row that holds it

    def __call__(self, roots: Iterable[Expr]) -> list[Expr]:
        roots = list(roots)
        live = depending_on(roots, {leaf for leaf in symbols(*roots) if leaf not in self.steady})

        def visit(current: Expr, args: list[Expr]) -> Expr:
            if current not in live:
                return current
            return rebuild(current, held(current.args, args))

        def held(originals: Iterable[Expr], results: list[Expr]) -> list[Expr]:
            pairs = zip(originals, results, strict=True)
            return [result if old in live else self._held(result) for old, result in pairs]

        return held(roots, fold(roots, visit))

    def block(self) -> Block:
        return Block({row: steady for steady, row in self.rows.items()})

    def _held(self, steady: Expr) -> Expr:
        if not steady.args:
            return steady
        if steady.op in CONDITIONS:  # rows hold numbers
            return self._held(select(steady, 1, 0)) > 0
        return self.rows.setdefault(steady, symbol(f"steady {len(self.rows)}"))
