"""Writes the one function of a kernel that runs its rolled blocks."""

from collections.abc import Mapping

from rxdsl.codegen.instructions import Writer
from rxdsl.codegen.rolling import NUMBER, Shape, formula_of, rolled
from rxdsl.codegen.vectormath import as_instructions
from rxdsl.model.expr import Expr

DISPATCH = """entry:
  br label %dispatch
dispatch:
  %run = phi ptr [%program, %entry]{returns}
  %shape = load i32, ptr %run
  %length_at = getelementptr i32, ptr %run, i64 1
  %length = load i32, ptr %length_at
  %first = getelementptr i32, ptr %run, i64 2
  %last = getelementptr i32, ptr %first, i32 %length
  switch i32 %shape, label %exit [{cases}]"""


class Interpreter:
    """A program is runs: a shape's number, a length in words, and the words. -1 ends it."""

    def __init__(self, writer: Writer) -> None:
        self.writer, self.shapes = writer, dict[Shape, int]()

    def call(self, stores: Mapping[Expr, Expr]) -> str:
        program = []
        for shape, words in rolled(stores, self.writer.layout, self.writer.row_bytes):
            program += [self.shapes.setdefault(shape, len(self.shapes)), len(words), *words]
        return f"call void @interpret(ptr %block, ptr {self.writer.table([*program, -1, 0])})"

    def finish(self) -> None:
        writer, numbers = self.writer, self.shapes.values()
        if not self.shapes:
            return
        writer.begin()
        for shape, number in self.shapes.items():
            self._run(shape, number)
        dispatch = DISPATCH.format(
            returns="".join(f", [%last, %shape{n}]" for n in numbers),
            cases=" ".join(f"i32 {n}, label %shape{n}" for n in numbers),
        )
        head = "define internal void @interpret(ptr %block, ptr %program) noinline nounwind {"
        writer.functions += [head, dispatch, *writer.lines, "exit:\nret void\n}"]

    def _run(self, shape: Shape, n: int) -> None:
        writer, (value, operands), word = self.writer, formula_of(shape), 0
        writer.values = {}
        writer.lines.append(
            f"shape{n}:\n%at{n} = phi ptr [%first, %dispatch], [%next{n}, %shape{n}]"
        )
        for operand, kind in operands:
            if kind == NUMBER:
                address = writer.emit(f"getelementptr i32, ptr %at{n}, i64 {word}")
                writer.values[operand] = writer.splat(
                    writer.emit(f"load double, ptr {address}, align 4")
                )
            else:
                writer.values[operand] = writer.load(writer.listed(f"%at{n}", word))
            word += 2 if kind == NUMBER else 1
        (result,) = writer.compute(as_instructions([value]))
        writer.store(result, writer.listed(f"%at{n}", word))
        writer.lines += [
            f"%next{n} = getelementptr i32, ptr %at{n}, i64 {word + 1}",
            f"%more{n} = icmp ne ptr %next{n}, %last",
            f"br i1 %more{n}, label %shape{n}, label %dispatch",
        ]
