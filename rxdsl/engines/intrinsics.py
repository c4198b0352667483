"""The few machine operations that our numba functions need and Python lacks."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rxdsl.codegen.caching import AlwaysJitDispatcher, cached

WORD, NODE = ir.IntType(64), ir.VectorType(ir.IntType(32), 16)


def compiled(function: Any) -> Any:
    options = {"nopython": True, "nogil": True, "error_model": "numpy", "_nrt": False}
    return cached(AlwaysJitDispatcher(function, targetoptions=options))


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


@intrinsic
def call_kernel(
    typing: Any, address: Any, block: Any, rows: Any, watched: Any, budget: Any, table: Any
) -> Any:
    """`block` and `table` are addresses too. Only the rejection SSA takes a table."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kernel = ir.FunctionType(WORD, [WORD] * 5).as_pointer()
        return builder.call(builder.inttoptr(args[0], kernel), args[1:])

    return types.int64(*[types.int64] * 6), emit


def _pointer_to(kind: Any) -> Any:
    @intrinsic
    def cast(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(types.CPointer(kind)))

        return types.CPointer(kind)(types.int64), emit

    return cast


as_floats, as_integers, as_words = map(_pointer_to, (types.float64, types.int32, types.int64))


def _node(builder: Any, tree: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(tree, NODE.as_pointer()), [index])


def _everywhere(builder: Any, value: Any) -> Any:
    first = builder.insert_element(NODE(None), builder.trunc(value, NODE.element), NODE.element(0))
    return builder.shuffle_vector(first, first, NODE(None))


@intrinsic
def child_at(typing: Any, tree: Any, node: Any, value: Any) -> Any:
    """The place of the last of a node's 16 prefix sums that is at most `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = builder.load(_node(builder, *args[:2]), align=64)
        above = builder.icmp_signed(">", sums, _everywhere(builder, args[2]))
        count = builder.ctpop(builder.zext(builder.bitcast(above, ir.IntType(16)), WORD))
        return builder.sub(WORD(15), count)

    return types.int64(*[types.int64] * 3), emit


@intrinsic
def add_after(typing: Any, tree: Any, node: Any, child: Any, change: Any) -> Any:
    """Add to those prefix sums of a node that include a child."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _node(builder, *args[:2])
        later = builder.icmp_signed(">", NODE(list(range(16))), _everywhere(builder, args[2]))
        added = builder.select(later, _everywhere(builder, args[3]), NODE(None))
        builder.store(builder.add(builder.load(address, align=64), added), address, align=64)

    return types.void(*[types.int64] * 4), emit


@intrinsic
def take_next(typing: Any, counter: Any) -> Any:
    """Add one to the first cell, atomically, and return what it held."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _data(context, builder, counter, args[0])
        return builder.atomic_rmw("add", data, WORD(1), "monotonic")

    return types.int64(counter), emit


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


@compiled
def mix(z: Any) -> Any:
    """The output function of SplitMix64: a bijection."""
    z += np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)
