"""Writes expressions as LLVM vector instructions, one function at a time."""

import struct
from collections.abc import Iterable, Mapping

import numpy as np

from rxdsl.codegen.program import Layout
from rxdsl.codegen.vectormath import as_instructions
from rxdsl.model.expr import CONDITIONS, Expr, post_order
from rxdsl.model.functions import PRIMITIVES

BINARY = {
    **{op: f"f{op}" for op in ("add", "sub", "mul", "div")},
    **{op: f"fcmp o{op}" for op in ("lt", "le", "gt", "ge", "eq")},
    **{f"word {op}": op for op in ("add", "sub", "mul", "and", "or", "xor", "shl", "lshr")},
    "ne": "fcmp une",
    "and": "and",
    "or": "or",
}
INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "ceil": "ceil", "fma": "fma"}


def element(expr: Expr) -> str:
    if expr.op in CONDITIONS:
        return "i1"
    return "i64" if expr.op.startswith("word") or expr.op == "to word" else "double"


def lowered(stores: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    pairs = zip(stores, as_instructions(stores.values()), strict=True)
    return {row: value for row, value in pairs if row is not value}


class Writer:
    """A module's functions and tables, and the state of the function being written."""

    def __init__(self, layout: Layout, lanes: int, fused: bool) -> None:
        self.layout, self.lanes, self.fused = layout, lanes, fused
        self.row, self.row_bytes = f"<{lanes} x double>", 8 * lanes
        self.declared: dict[str, None] = {}
        self.functions: list[str] = []
        self.tables: dict[bytes, str] = {}
        self.lines: list[str] = []
        self.values: dict[Expr, str] = {}  # what the function has at hand
        self.slots: dict[Expr, int] = {}  # what earlier functions left in scratch rows
        self.homes: dict[Expr, Expr] = {}  # what has been stored in a row of its own
        self.count, self.manner = 0, ""

    def __contains__(self, expr: object) -> bool:
        return expr in self.values or expr in self.slots or expr in self.homes

    def begin(self, rereading: bool = False) -> None:
        self.manner = "volatile" * rereading  # or LLVM would merge the loads of one row
        self.lines, self.values, self.slots, self.homes = [], {}, {}, {}

    def define(self) -> str:
        """Make a function of the lines so far, and return its call."""
        name = f"@piece{len(self.functions)}"
        head = f"define internal void {name}(ptr noalias %block, ptr noalias %scratch)"
        self.functions += [f"{head} noinline nounwind {{", *self.lines, "ret void", "}"]
        return f"call void {name}(ptr %block, ptr %scratch)"

    def helpers(self) -> str:
        tables = (
            f'{name} = private constant [{len(data)} x i8] c"\\{data.hex(chr(92))}", align 8'
            for data, name in self.tables.items()
        )
        return "\n".join([*self.declared, *tables, *self.functions])

    def table(self, numbers: Iterable[int]) -> str:
        """A constant array of i32. Equal ones are shared."""
        data = np.fromiter(numbers, np.int32).tobytes() or bytes(4)
        return self.tables.setdefault(data, f"@table{len(self.tables)}")

    def emit(self, instruction: str) -> str:
        self.count += 1
        self.lines.append(f"%v{self.count} = {instruction}")
        return f"%v{self.count}"

    def look_up(self, table: str, index: str | int) -> str:
        address = self.emit(f"getelementptr i32, ptr {table}, i64 {index}")
        return self.emit(f"sext i32 {self.emit(f'load i32, ptr {address}')} to i64")

    def address(self, base: str, row: str | int) -> str:
        return self.emit(f"getelementptr inbounds {self.row}, ptr {base}, i64 {row}")

    def listed(self, table: str, index: str | int) -> str:
        """The address of a row whose offset in bytes a table holds."""
        return self.emit(f"getelementptr i8, ptr %block, i64 {self.look_up(table, index)}")

    def load(self, address: str, kind: str | None = None) -> str:
        return self.emit(
            f"load {self.manner} {kind or self.row}, ptr {address}, align {self.row_bytes}"
        )

    def store(self, value: str, address: str, kind: str | None = None) -> None:
        self.lines.append(
            f"store {kind or self.row} {value}, ptr {address}, align {self.row_bytes}"
        )

    def splat(self, number: str) -> str:
        first = self.emit(f"insertelement {self.row} poison, double {number}, i32 0")
        everywhere = f"<{self.lanes} x i32> zeroinitializer"
        return self.emit(f"shufflevector {self.row} {first}, {self.row} poison, {everywhere}")

    def intrinsic(self, name: str, *operands: str) -> str:
        function = f"{self.row} @llvm.{name}.v{self.lanes}f64"
        self.declared[f"declare {function}({', '.join([self.row] * len(operands))})"] = None
        return self.emit(f"call {function}({', '.join(f'{self.row} {x}' for x in operands)})")

    def fma(self, a: str, b: str, c: str) -> str:
        if self.fused:
            return self.intrinsic("fma", a, b, c)
        return self.emit(f"fadd {self.row} {c}, {self.emit(f'fmul {self.row} {a}, {b}')}")

    def compute(self, roots: Iterable[Expr]) -> list[str]:
        roots = list(roots)
        for current in post_order(roots, self):
            if current.args:
                operands = [self.value(arg) for arg in current.args]
                self.values[current] = self._instruction(current, operands)
        return [self.value(root) for root in roots]

    def kind(self, expr: Expr) -> str:
        return f"<{self.lanes} x {element(expr)}>"

    def value(self, expr: Expr) -> str:
        if expr.op == "number":
            return f"splat (double 0x{struct.pack('>d', expr.value).hex()})"
        if expr.op in ("truth", "word"):
            return f"splat ({element(expr)} {int(expr.value)})"
        if expr not in self.values:
            row = self.homes.get(expr, expr)
            place = ("%scratch", self.slots[expr]) if row.args else ("%block", self.layout[row])
            self.values[expr] = self.load(self.address(*place), self.kind(expr))
        return self.values[expr]

    def _instruction(self, expr: Expr, operands: list[str]) -> str:
        op, result = expr.op, self.kind(expr)
        typed = [f"{self.kind(arg)} {name}" for arg, name in zip(expr.args, operands, strict=True)]
        if op in BINARY:
            return self.emit(f"{BINARY[op]} {typed[0]}, {operands[1]}")
        if op == "select":
            return self.emit(f"select {', '.join(typed)}")
        if op == "neg":
            return self.emit(f"fneg {typed[0]}")
        if op == "not":
            return self.emit(f"xor {typed[0]}, splat (i1 1)")
        if op in ("to word", "from word"):
            return self.emit(f"bitcast {typed[0]} to {result}")
        if op == "fma":
            return self.fma(*operands)
        if op in INTRINSICS:
            return self.intrinsic(INTRINSICS[op], *operands)
        return self._lane_by_lane(PRIMITIVES[op].c, typed[0])

    def _lane_by_lane(self, function: str, operand: str) -> str:
        self.declared[f"declare double @{function}(double) nounwind memory(none)"] = None
        result = "poison"
        for lane in range(self.lanes):
            x = self.emit(f"extractelement {operand}, i32 {lane}")
            y = self.emit(f"call double @{function}(double {x})")
            result = self.emit(f"insertelement {self.row} {result}, double {y}, i32 {lane}")
        return result
