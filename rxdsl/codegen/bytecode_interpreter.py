"""Interprets the listings of `codegen.bytecode`, for one lane.

Generated modules contain this source, so it imports only the standard library, numpy and numba.
Its compilation time does not depend on the model.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numba import njit
from numpy.typing import NDArray

# An instruction is an opcode, a target and three operands. A condition is 0 or 1.
INSTRUCTION_LENGTH = 5
Opcode = IntEnum(
    "Opcode",
    "copy add sub mul div fma neg pow min max select lt le gt ge eq ne both either invert "
    "word_add word_sub word_mul word_and word_or word_xor word_shl word_lshr "
    "exp ln log10 log2 sqrt abs floor ceil sin cos asin acos atan sinh cosh tanh asinh acosh atanh "
    "skip_unless repeat_until factorize solve",
)


class Assembler:
    """Parses listings. Constants get negative rows, which index from the end of the memory."""

    def __init__(self) -> None:
        self.constant_rows: dict[str, int] = {}
        self.parsed: dict[str, NDArray[np.int32]] = {}

    def assemble(self, routines: Sequence[str]) -> NDArray[np.int32]:
        """Return an array of shape (instruction, INSTRUCTION_LENGTH)."""
        for routine in routines:
            if routine not in self.parsed:
                self.parsed[routine] = self._parse_routine(routine)
        return np.concatenate([self.parsed[routine] for routine in routines])

    def get_constants(self) -> NDArray[np.float64]:
        constants = np.empty(len(self.constant_rows))
        for token, row in self.constant_rows.items():
            if token.startswith("0x"):
                constants.view(np.uint64)[row] = int(token, 16)
            else:
                constants[row] = float(token)
        return constants

    def _parse_routine(self, routine: str) -> NDArray[np.int32]:
        body, *column_texts = routine.split("|")
        columns = [np.array(text.split(), np.int32) for text in column_texts]
        instructions = [text.split() for text in body.split(";") if text]
        iteration_count = len(columns[0]) if columns else 1
        code = np.zeros((iteration_count, len(instructions), INSTRUCTION_LENGTH), np.int32)
        for index, (name, *operands) in enumerate(instructions):
            code[:, index, 0] = Opcode[name]
            for position, token in enumerate(operands, 1):
                code[:, index, position] = self._parse_operand(token, columns)
        return code.reshape(-1, INSTRUCTION_LENGTH)

    def _parse_operand(
        self, token: str, columns: Sequence[NDArray[np.int32]]
    ) -> int | NDArray[np.int32]:
        if token[0] == "c":
            return columns[int(token[1:])]
        if token[0] in "r@":
            return int(token[1:])
        return self.constant_rows.setdefault(token, -1 - len(self.constant_rows))


@njit(error_model="numpy")
def apply_operation(op: int, a: float, b: float, c: float) -> float:
    if op == Opcode.add:
        return a + b
    if op == Opcode.sub:
        return a - b
    if op == Opcode.mul:
        return a * b
    if op == Opcode.div:
        return a / b
    if op == Opcode.fma:
        return a * b + c
    if op == Opcode.neg:
        return -a
    if op == Opcode.pow:
        return a**b
    if op == Opcode.min:
        return a if a < b or a != a else b
    if op == Opcode.max:
        return a if a > b or a != a else b
    if op == Opcode.select:
        return b if a else c
    if op == Opcode.lt:
        return 1.0 if a < b else 0.0
    if op == Opcode.le:
        return 1.0 if a <= b else 0.0
    if op == Opcode.gt:
        return 1.0 if a > b else 0.0
    if op == Opcode.ge:
        return 1.0 if a >= b else 0.0
    if op == Opcode.eq:
        return 1.0 if a == b else 0.0
    if op == Opcode.ne:
        return 1.0 if a != b else 0.0
    if op == Opcode.both:
        return b if a else 0.0
    if op == Opcode.either:
        return 1.0 if a else b
    if op == Opcode.invert:
        return 1.0 - a
    if op == Opcode.exp:
        return np.exp(a)
    if op == Opcode.ln:
        return np.log(a)
    if op == Opcode.log10:
        return np.log10(a)
    if op == Opcode.log2:
        return np.log2(a)
    if op == Opcode.sqrt:
        return np.sqrt(a)
    if op == Opcode.abs:
        return np.abs(a)
    if op == Opcode.floor:
        return np.floor(a)
    if op == Opcode.ceil:
        return np.ceil(a)
    if op == Opcode.sin:
        return np.sin(a)
    if op == Opcode.cos:
        return np.cos(a)
    if op == Opcode.asin:
        return np.arcsin(a)
    if op == Opcode.acos:
        return np.arccos(a)
    if op == Opcode.atan:
        return np.arctan(a)
    if op == Opcode.sinh:
        return np.sinh(a)
    if op == Opcode.cosh:
        return np.cosh(a)
    if op == Opcode.tanh:
        return np.tanh(a)
    if op == Opcode.asinh:
        return np.arcsinh(a)
    if op == Opcode.acosh:
        return np.arccosh(a)
    if op == Opcode.atanh:
        return np.arctanh(a)
    return a


@njit(error_model="numpy")
def apply_word_operation(op: int, a: np.uint64, b: np.uint64) -> np.uint64:
    if op == Opcode.word_add:
        return a + b
    if op == Opcode.word_sub:
        return a - b
    if op == Opcode.word_mul:
        return a * b
    if op == Opcode.word_and:
        return a & b
    if op == Opcode.word_or:
        return a | b
    if op == Opcode.word_xor:
        return a ^ b
    if op == Opcode.word_shl:
        return a << b
    return a >> b


@njit(error_model="numpy")
def run_linear_routine(
    rows: NDArray[np.float64], tables: NDArray[np.int32], pattern: int, vector: int, sources: int
) -> None:
    """Factorize the matrix in the rows `sources`, or solve for `vector` if `sources` is negative.

    The arguments are offsets into `tables`. The factors are stored by column, with reciprocal
    pivots on the diagonal, and are followed by the choice of each pivot.
    """
    size = tables[pattern]
    factors = tables[pattern + 1]
    pivot_ratio = tables[pattern + 2]
    starts = pattern + 3
    diagonals = starts + size + 1
    unknowns = diagonals + size
    pivots = factors + tables[starts + size]

    def get_row(entry: int) -> int:
        return tables[vector + tables[unknowns + entry]]

    def swap_pivot(column: int) -> None:
        top = tables[vector + column]
        chosen = get_row(int(rows[pivots + column]))
        rows[top], rows[chosen] = rows[chosen], rows[top]

    def subtract_column(multiple: float, first_entry: int, end_entry: int) -> None:
        for entry in range(first_entry, end_entry):
            rows[get_row(entry)] -= multiple * rows[factors + entry]

    def eliminate(column: int) -> float:
        if pivot_ratio:
            swap_pivot(column)
        value = rows[tables[vector + column]]
        subtract_column(value, tables[diagonals + column] + 1, tables[starts + column + 1])
        return value

    if sources < 0:
        for column in range(size):
            eliminate(column)
        for column in range(size - 1, -1, -1):
            diagonal = tables[diagonals + column]
            rows[get_row(diagonal)] *= rows[factors + diagonal]
            subtract_column(rows[get_row(diagonal)], tables[starts + column], diagonal)
        return
    for column in range(size):
        diagonal = tables[diagonals + column]
        end_entry = tables[starts + column + 1]
        for entry in range(tables[starts + column], end_entry):
            source = tables[sources + entry]
            rows[get_row(entry)] = rows[source] if source >= 0 else 0.0
        for entry in range(tables[starts + column], diagonal):
            rows[factors + entry] = eliminate(tables[unknowns + entry])
        if pivot_ratio:
            largest = pivot_ratio * abs(rows[get_row(diagonal)])
            rows[pivots + column] = diagonal
            for entry in range(diagonal + 1, end_entry):
                if abs(rows[get_row(entry)]) > largest:
                    largest = abs(rows[get_row(entry)])
                    rows[pivots + column] = entry
            swap_pivot(column)
        rows[factors + diagonal] = 1.0 / rows[get_row(diagonal)]
        for entry in range(diagonal + 1, end_entry):
            rows[factors + entry] = rows[get_row(entry)] * rows[factors + diagonal]


@njit(error_model="numpy", nogil=True)
def run_kernel(
    code: NDArray[np.int32],
    tables: NDArray[np.int32],
    rows: NDArray[np.float64],
    words: NDArray[np.uint64],
    max_passes: int,
) -> int:
    """Return the number of passes in the high 32 bits, and in bit 0 whether the kernel finished.

    `words` is a view of `rows`.
    """
    passes = 1
    index = 0
    while index < len(code):
        op = code[index, 0]
        target = code[index, 1]
        first = code[index, 2]
        second = code[index, 3]
        third = code[index, 4]
        index += 1
        if op >= Opcode.skip_unless:
            if op == Opcode.skip_unless:
                index += 0 if rows[target] else first
            elif op != Opcode.repeat_until:
                sources = second if op == Opcode.factorize else -1
                run_linear_routine(rows, tables, target, first, sources)
            elif not rows[target]:
                if passes >= max_passes:
                    return passes << 32
                passes += 1
                index = 0
        elif Opcode.word_add <= op <= Opcode.word_lshr:
            words[target] = apply_word_operation(op, words[first], words[second])
        else:
            rows[target] = apply_operation(op, rows[first], rows[second], rows[third])
    return passes << 32 | 1
