"""Writes kernels as listings for `codegen.bytecode_interpreter`.

An instruction is an opcode, a target and its operands, as in `mul r41 r7 0.5`. `r7` is a row, `@7`
an integer and `0x7` a 64-bit word. A kernel is a sequence of routines, which kernels share. In
a loop, `c0` takes each row of the first list of rows that follows a `|`.
"""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import NamedTuple

from rxdsl.codegen.elimination import PIVOT_RATIO
from rxdsl.codegen.native import Native
from rxdsl.codegen.program import Block, Factorise, Gated, Kernel, Layout, Loop, Solve
from rxdsl.codegen.vectormath import EXPANSIONS, LONGEST_PRODUCT
from rxdsl.model.expr import TRUE, Expr, fold, node, post_order, substitute, symbol, symbols
from rxdsl.model.printing import number_text

CONDITION = symbol("branch condition")
OPCODE_NAMES = {"and": "both", "or": "either", "not": "invert"}

Instruction = tuple[str, list[Expr]]  # an operation; its target and then its operands


class Routine(NamedTuple):
    text: str
    length: int = 1  # in instructions, with loops unrolled


class Listing:
    """The routines, kernels and integer tables of one generated module."""

    def __init__(self) -> None:
        self.routines: dict[Routine, int] = {}  # -> index
        self.kernels: dict[tuple[int, ...], int] = {}  # routine indices -> address, from 1
        self.tables: dict[tuple[int, ...], int] = {}  # entries -> offset

    @property
    def character_count(self) -> int:
        return sum(len(routine.text) for routine in self.routines)

    def add_kernel(self, kernel: Kernel, layout: Layout, lanes: int) -> Native:
        """Takes the role of `compile_kernel`, for one lane."""
        blocks = list(kernel.blocks)
        if kernel.until is not None:
            blocks[-1] = Block({**blocks[-1].stores, CONDITION: kernel.until})
        routines = self._write_blocks(blocks, layout, {})
        if kernel.until is not None:
            routines.append(Routine(f"repeat_until r{layout[CONDITION]}"))
        indices = tuple(self.routines.setdefault(one, len(self.routines)) for one in routines)
        return Native(self.kernels.setdefault(indices, len(self.kernels) + 1), self)

    def _write_blocks(
        self, blocks: Iterable[Block], layout: Layout, cache: dict[Block, list[Routine]]
    ) -> list[Routine]:
        routines = []
        for block in blocks:
            if block not in cache:
                cache[block] = self._write_block(block, layout, cache)
            routines += cache[block]
        return routines

    def _write_block(
        self, block: Block, layout: Layout, cache: dict[Block, list[Routine]]
    ) -> list[Routine]:
        if isinstance(block, Gated):
            body = self._write_blocks(block.blocks, layout, cache)
            is_open = (block.wanted > 0) & (~(block.unless > 0) if block.unless else TRUE)
            test = _write_stores({CONDITION: is_open}, layout, {})
            body_length = sum(routine.length for routine in body)
            return [test, Routine(f"skip_unless r{layout[CONDITION]} @{body_length}"), *body]
        if isinstance(block, Factorise | Solve):
            return [Routine(self._write_linear_routine(block, layout))]
        if isinstance(block, Loop):
            return _write_loop(block, layout)
        return [_write_stores(block.stores, layout, {})]

    def _write_linear_routine(self, block: Factorise | Solve, layout: Layout) -> str:
        columns = block.pattern.columns
        starts = [0, *accumulate(map(len, columns))]
        pattern = self._add_table(
            len(columns),
            layout.region("factors", starts[-1] + len(columns)),
            int(PIVOT_RATIO) if block.pattern.pivoting else 0,
            *starts,
            *(starts[j] + column.index(j) for j, column in enumerate(columns)),
            *(i for column in columns for i in column),
        )
        vector = self._add_table(*(layout[row] for row in block.vector))
        if isinstance(block, Solve):
            return f"solve @{pattern} @{vector}"
        entries = (block.entries.get((i, j)) for j, column in enumerate(columns) for i in column)
        sources = self._add_table(*(layout[entry] if entry else -1 for entry in entries))
        return f"factorize @{pattern} @{vector} @{sources}"

    def _add_table(self, *entries: int) -> int:
        return self.tables.setdefault(entries, sum(map(len, self.tables)))


def _write_loop(loop: Loop, layout: Layout) -> list[Routine]:
    leaves = symbols(*loop.body, *loop.body.values())
    columns = {leaf: loop.columns[leaf] for leaf in leaves if leaf in loop.columns}
    carried = {*leaves} - columns.keys()
    iterations = list(zip(*columns.values(), strict=True))
    if iterations and all(len(carried.union(rows)) == len(leaves) for rows in iterations):
        body = _write_stores(loop.body, layout, {key: f"c{i}" for i, key in enumerate(columns)})
        tables = (" ".join(str(layout[row]) for row in column) for column in columns.values())
        return [Routine(" | ".join([body.text, *tables]), body.length * loop.count)]
    # Two symbols can be one row, which changes when that row may be overwritten.
    routines = []
    for index in range(loop.count):
        aliases = {key: column[index] for key, column in columns.items()}
        targets = substitute(loop.body, aliases)
        values = substitute(loop.body.values(), aliases)
        routines.append(_write_stores(dict(zip(targets, values, strict=True)), layout, {}))
    return routines


def _write_stores(
    stores: Mapping[Expr, Expr], layout: Layout, column_names: Mapping[Expr, str]
) -> Routine:
    def format_operand(leaf: Expr) -> str:
        if leaf.op == "symbol":
            return column_names.get(leaf) or f"r{layout[leaf]}"
        return hex(leaf.value) if leaf.op == "word" else number_text(leaf.value)

    instructions = [
        " ".join([OPCODE_NAMES.get(op, op.replace(" ", "_")), *map(format_operand, operands)])
        for op, operands in _schedule_instructions(stores)
    ]
    return Routine("; ".join(instructions), len(instructions))


def _lower_node(current: Expr, args: list[Expr]) -> Expr:
    """A row holds a number or a word, so a cast is free. Small integer powers are products."""
    if current.op in ("to word", "from word"):
        return args[0]
    if current.op == "limit":
        return EXPANSIONS["limit"](*args)  # type: ignore[operator]
    if current.op == "pow" and args[1].op == "number" and args[1].value in range(LONGEST_PRODUCT):
        return EXPANSIONS["pow"](*args)  # type: ignore[operator]
    return node(current.op, tuple(args), current.value)


def _schedule_instructions(stores: Mapping[Expr, Expr]) -> list[Instruction]:
    """Instructions that make the assignments all at once, with reused temporary rows."""
    lowered = zip(stores, fold(stores.values(), _lower_node), strict=True)
    values = {row: value for row, value in lowered if row is not value}
    # A row that is copied and also assigned has to be saved first.
    values = {row: node("copy", (x,)) if x in values else x for row, x in values.items()}
    order = [current for current in post_order(values.values()) if current.args]
    last_reads = {arg: index for index, current in enumerate(order) for arg in current.args}
    result_rows = {value: row for row, value in values.items()}
    locations: dict[Expr, Expr] = {}
    free_temporaries: list[Expr] = []
    temporary_count = 0
    instructions: list[Instruction] = []
    for index, current in enumerate(order):
        for arg in dict.fromkeys(current.args):
            if arg.args and last_reads[arg] == index and arg not in result_rows:
                free_temporaries.append(locations[arg])
        row = result_rows.get(current)
        if row is not None and last_reads.get(row, 0) <= index:
            locations[current] = row
        elif free_temporaries:
            locations[current] = free_temporaries.pop()
        else:
            locations[current] = symbol(f"temporary {temporary_count}")
            temporary_count += 1
        operands = (locations.get(arg, arg) for arg in current.args)
        instructions.append((current.op, [locations[current], *operands]))
    for row, value in values.items():
        if (location := locations.get(value, value)) is not row:
            instructions.append(("copy", [row, location]))
    return instructions
