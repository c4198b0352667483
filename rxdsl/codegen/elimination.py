"""Writes LU factorisation and solving as loops over constant tables.

The code is the same for every matrix, so only the tables grow with the fill. Factors are kept by
columns, with the reciprocals of the pivots on the diagonal, and each column is found from those to
its left (Gilbert and Peierls 1988). Factorising and solving then share their inner loop. A
pattern without the fill gives incomplete factors, as what falls outside it is never read.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from rxdsl.codegen.instructions import Writer
from rxdsl.codegen.program import Factorise, Solve

# A diagonal pivot keeps absent species exactly absent, so it stays unless it is this much smaller
# than another.
PIVOT_RATIO = 1000.0


def write_elimination(writer: Writer, block: Factorise | Solve) -> str:
    writer.begin()
    elimination = _Elimination(writer, block)
    if isinstance(block, Factorise):
        columns = enumerate(block.pattern.columns)
        sources = (block.entries.get((i, j)) for j, column in columns for i in column)
        elimination.factorise([writer.layout[source] if source else -1 for source in sources])
    else:
        elimination.solve()
    return writer.define()


class _Function:
    """Whole numbers are i64, and values are vectors. Both are known by their LLVM names."""

    def __init__(self, writer: Writer) -> None:
        self.writer, self.lanes, self.vector = writer, writer.lanes, writer.row
        self.emit, self.table, self.look_up = writer.emit, writer.table, writer.look_up
        self.load, self.store, self.call = writer.load, writer.store, writer.intrinsic

    def plus(self, index: str, offset: int) -> str:
        return self.emit(f"add i64 {index}, {offset}")

    def row(self, index: str) -> str:
        return self.writer.address("%block", index)

    def apply(self, op: str, *values: str) -> str:
        return self.emit(f"{op} {self.vector} {', '.join(values)}")

    def select(self, mask: str, then: str, otherwise: str) -> str:
        values = f"{self.vector} {then}, {self.vector} {otherwise}"
        return self.emit(f"select <{self.lanes} x i1> {mask}, {values}")

    def splat(self, index: str) -> str:
        return self.writer.splat(self.emit(f"sitofp i64 {index} to double"))

    @contextmanager
    def loop(self, start: str, stop: str) -> Iterator[str]:
        lines = self.writer.lines
        name = f"loop{len(lines)}"
        lines += [
            f"br label %{name}.enter\n{name}.enter:",
            f"%{name}.any = icmp slt i64 {start}, {stop}",
            f"br i1 %{name}.any, label %{name}.body, label %{name}.exit\n{name}.body:",
            f"%{name} = phi i64 [{start}, %{name}.enter], [%{name}.next, %{name}.end]",
        ]
        yield f"%{name}"
        lines += [
            f"br label %{name}.end\n{name}.end:",
            f"%{name}.next = add nsw i64 %{name}, 1",
            f"%{name}.more = icmp slt i64 %{name}.next, {stop}",
            f"br i1 %{name}.more, label %{name}.body, label %{name}.exit\n{name}.exit:",
        ]


class _Elimination(_Function):
    """`k` and `j` number unknowns, and `p` numbers the entries of the factors."""

    def __init__(self, writer: Writer, block: Factorise | Solve) -> None:
        super().__init__(writer)
        self.pattern, layout, lanes = block.pattern, writer.layout, writer.lanes
        columns, rows = block.pattern.columns, [layout[row] for row in block.vector]
        starts = [0, *accumulate(map(len, columns))]
        self.size, self.entries = str(len(columns)), starts[-1]
        self.starts = self.table(starts)
        self.diagonals = self.table(starts[j] + column.index(j) for j, column in enumerate(columns))
        self.offsets = self.table(8 * lanes * rows[i] for column in columns for i in column)
        # The choices of pivots follow the factors.
        first = layout.region("factors", self.entries + len(columns))
        self.factors = self.row(str(first))

    def factorise(self, sources: Sequence[int]) -> None:
        """`sources` has the row of the matrix entry for each `p`, or -1 where that is zero."""
        source_table = self.table(sources)
        unknowns = self.table(i for column in self.pattern.columns for i in column)
        with self.loop("0", self.size) as j:
            start, diagonal, end = self._column(j)
            with self.loop(start, end) as p:
                source = self.look_up(source_table, p)
                given = self.emit(f"icmp sge i64 {source}, 0")
                entry = self.load(self.row(self.emit(f"select i1 {given}, i64 {source}, i64 0")))
                choice = f"{self.vector} {entry}, {self.vector} zeroinitializer"
                self.store(self.emit(f"select i1 {given}, {choice}"), self._element(p))
            with self.loop(start, diagonal) as p:
                self.store(self._forward(self.look_up(unknowns, p)), self._factor(p))
            if self.pattern.pivoting:
                self._choose_pivot(j)
                self._swap(j)
            inverse = self.apply("fdiv", "splat (double 1.0)", self.load(self._element(diagonal)))
            self.store(inverse, self._factor(diagonal))
            with self.loop(self.plus(diagonal, 1), end) as p:
                entry = self.apply("fmul", self.load(self._element(p)), inverse)
                self.store(entry, self._factor(p))

    def solve(self) -> None:
        with self.loop("0", self.size) as k:
            self._forward(k)
        with self.loop("0", self.size) as done:
            start, diagonal, _ = self._column(self.emit(f"sub i64 {int(self.size) - 1}, {done}"))
            element = self._element(diagonal)
            value = self.apply("fmul", self.load(element), self.load(self._factor(diagonal)))
            self.store(value, element)
            self._subtract(value, start, diagonal)

    def _column(self, k: str) -> tuple[str, str, str]:
        start, end = self.look_up(self.starts, k), self.look_up(self.starts, self.plus(k, 1))
        return start, self.look_up(self.diagonals, k), end

    def _factor(self, p: str) -> str:
        return self.emit(f"getelementptr {self.vector}, ptr {self.factors}, i64 {p}")

    def _element(self, p: str) -> str:
        """The element of the vector that is level with an entry."""
        return self.emit(f"getelementptr i8, ptr %block, i64 {self.look_up(self.offsets, p)}")

    def _forward(self, k: str) -> str:
        """Eliminate one unknown from the vector, and return its value."""
        if self.pattern.pivoting:
            self._swap(k)
        _, diagonal, end = self._column(k)
        value = self.load(self._element(diagonal))
        self._subtract(value, self.plus(diagonal, 1), end)
        return value

    def _subtract(self, multiple: str, start: str, stop: str) -> None:
        negated = self.apply("fneg", multiple)
        with self.loop(start, stop) as p:
            element, entry = self._element(p), self.load(self._factor(p))
            self.store(self.writer.fma(negated, entry, self.load(element)), element)

    def _choose_pivot(self, k: str) -> None:
        _, diagonal, end = self._column(k)
        choice, bar = self._factor(self.plus(k, self.entries)), self._factor(diagonal)
        own = self.call("fabs", self.load(self._element(diagonal)))
        self.store(self.apply("fmul", own, f"splat (double {PIVOT_RATIO})"), bar)
        self.store(self.splat(diagonal), choice)
        with self.loop(self.plus(diagonal, 1), end) as p:
            size, best = self.call("fabs", self.load(self._element(p))), self.load(bar)
            better = self.apply("fcmp ogt", size, best)
            self.store(self.select(better, size, best), bar)
            self.store(self.select(better, self.splat(p), self.load(choice)), choice)

    def _swap(self, k: str) -> None:
        """Each lane has a choice of its own, so every candidate is swapped under a mask."""
        _, diagonal, end = self._column(k)
        choice, top = self.load(self._factor(self.plus(k, self.entries))), self._element(diagonal)
        with self.loop(self.plus(diagonal, 1), end) as p:
            chosen, other = self.apply("fcmp oeq", choice, self.splat(p)), self._element(p)
            first, second = self.load(top), self.load(other)
            self.store(self.select(chosen, second, first), top)
            self.store(self.select(chosen, first, second), other)
