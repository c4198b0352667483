"""Rolls a long block up into runs of small, equal shapes whose operands a table lists.

Compiling then costs time for each shape, and not for each operation. Every operation stays as it
was, so the results have the same bits as those of straight-line code.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rxdsl.codegen.instructions import element
from rxdsl.codegen.program import Layout
from rxdsl.codegen.vectormath import from_word, to_word
from rxdsl.model.expr import Expr, node, post_order, select, symbol

LARGEST_SHAPE = 4  # operations; larger ones save loads and stores, but repeat less often
ROW, NUMBER = "row", "number"
# A tree of operations as nested tuples. Its leaves are NUMBER, the LLVM type of an operand in a
# row, or an expression that has to be known when compiling.
Shape = tuple[object, ...] | str | Expr


@dataclass(slots=True, eq=False)
class _Tree:
    shape: Shape
    operands: list[Expr]
    target: Expr | None = None  # a row, or None for a temporary
    waits: int = 0  # trees that have to run first
    readers: list[_Tree] = field(default_factory=list)
    unread: int = 0
    row: int = 0


def formula_of(shape: Shape) -> tuple[Expr, list[tuple[Expr, str]]]:
    """A shape's value as a row holds it, and the symbol and kind of each operand."""
    operands: list[tuple[Expr, str]] = []

    def build(part: Shape) -> Expr:
        if isinstance(part, Expr):
            return part
        if isinstance(part, tuple):
            return node(str(part[0]), tuple(build(arg) for arg in part[1:]))  # type: ignore[arg-type]
        operands.append((symbol(f"operand {len(operands)}"), NUMBER if part == NUMBER else ROW))
        held = operands[-1][0]
        return held > 0 if part == "i1" else to_word(held) if part == "i64" else held

    value = build(shape)
    kind = element(value)
    return select(value, 1, 0) if kind == "i1" else from_word(
        value
    ) if kind == "i64" else value, operands


def rolled(
    stores: Mapping[Expr, Expr], layout: Layout, row_bytes: int
) -> Iterator[tuple[Shape, list[int]]]:
    """Runs, in order. Each tree lists its operands and then its target: a row as its offset in
    bytes, and a number as its two halves.
    """
    trees, copies = _cut(stores)
    free: list[int] = []
    used = 0
    for run in (*_scheduled(list(trees.values())), *copies):
        words: list[int] = []
        for tree in run:
            for operand in tree.operands:
                if source := trees.get(operand):
                    words.append(source.row * row_bytes)
                    source.unread -= 1
                    if not source.unread and source.target is None:
                        free.append(source.row)
                elif operand.op == "number":
                    words += struct.unpack("ii", struct.pack("d", operand.value))
                else:
                    words.append(layout[operand] * row_bytes)
            if tree.target or not free:
                tree.row = layout[tree.target or symbol(f"temporary {used}")]
                used += not tree.target
            else:
                tree.row = free.pop()
            words.append(tree.row * row_bytes)
        yield run[0].shape, words


def _cut(stores: Mapping[Expr, Expr]) -> tuple[dict[Expr, _Tree], list[list[_Tree]]]:
    """A tree ends at whatever is shared. A row that the block also reads is stored last."""
    order = post_order(stores.values())
    uses = Counter(arg for current in order for arg in current.args)
    read, results = {current for current in order if not current.args}, set(stores.values())
    trees: dict[Expr, _Tree] = {}
    loose: dict[
        Expr, tuple[Shape, list[Expr], int]
    ] = {}  # subtrees that their one user may take in
    for current in order:
        if not current.args:
            continue
        shape: list[object] = [current.op]
        operands: list[Expr] = []
        size = 1
        for place, arg in enumerate(current.args):
            if arg in loose:
                part, below, weight = loose.pop(arg)
                if size + weight <= LARGEST_SHAPE:
                    shape.append(part)
                    operands += below
                    size += weight
                    continue
                trees[arg] = _Tree(part, below)
            if arg.op in ("truth", "word") or (
                current.op == "pow" and place and arg.op == "number"
            ):
                shape.append(arg)
            else:
                shape.append(
                    NUMBER if arg.op == "number" else element(arg) if arg.args else "double"
                )
                operands.append(arg)
        if uses[current] > 1 or current in results:
            trees[current] = _Tree(tuple(shape), operands)
        else:
            loose[current] = tuple(shape), operands, LARGEST_SHAPE if current.op in COSTLY else size
    copies: dict[str, list[_Tree]] = defaultdict(list)
    for row, value in stores.items():
        if value in stores and value not in trees:  # its old value has to be saved first
            value = node("copy", (value,))
            trees.setdefault(value, _Tree("double", [*value.args]))
        if value in trees and row not in read and trees[value].target is None:
            trees[value].target = row
        else:
            kind = NUMBER if value.op == "number" else "double"
            copies[kind].append(_Tree(kind, [value], row))
    for tree in (*trees.values(), *(copy for run in copies.values() for copy in run)):
        for source in filter(None, map(trees.get, tree.operands)):
            source.unread += 1
    for tree in trees.values():
        for source in filter(None, map(trees.get, tree.operands)):
            source.readers.append(tree)
            tree.waits += 1
    return trees, list(copies.values())


COSTLY = ("exp", "ln", "pow")  # each is dozens of instructions, so it gets few shapes


def _scheduled(trees: list[_Tree]) -> Iterator[list[_Tree]]:
    """The shape with most trees ready goes next, and takes in those that it makes ready."""
    ready: dict[Shape, list[_Tree]] = defaultdict(list)
    for tree in trees:
        if not tree.waits:
            ready[tree.shape].append(tree)
    while ready:
        shape = max(ready, key=lambda key: len(ready[key]))
        for tree in ready[shape]:
            for reader in tree.readers:
                reader.waits -= 1
                if not reader.waits:
                    ready[reader.shape].append(reader)
        yield ready.pop(shape)
