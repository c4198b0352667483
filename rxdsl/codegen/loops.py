"""Writes a `Loop`: the same formulas for each of many rows, compiled once."""

from rxdsl.codegen.instructions import Writer, lowered
from rxdsl.codegen.program import Loop
from rxdsl.model.expr import Expr, depending_on, post_order


def write_loop(writer: Writer, loop: Loop) -> str:
    stores, layout = lowered(loop.body), writer.layout
    parts = post_order(stores.values())
    carried = [row for row in stores if row not in loop.columns]
    varying = depending_on(parts, {*loop.columns, *carried})
    writer.begin()
    writer.lines.append("entry:")
    writer.compute(part for part in parts if part not in varying)
    first = writer.compute(carried)
    writer.lines += ["br label %each\neach:", "%index = phi i64 [0, %entry], [%next, %each]"]
    head = len(writer.lines)
    writer.values |= {row: f"%carried{place}" for place, row in enumerate(carried)}
    origin, addresses, read = writer.address("%block", "%index"), {}, set(parts)

    def address(key: Expr) -> str:
        if key not in addresses:
            rows = [layout[row] for row in loop.columns[key]]
            if rows == list(range(rows[0], rows[0] + len(rows))):
                addresses[key] = writer.address(origin, rows[0])
            else:
                table = writer.table(row * writer.row_bytes for row in rows)
                addresses[key] = writer.listed(table, "%index")
        return addresses[key]

    for key in filter(read.__contains__, loop.columns):
        writer.values[key] = writer.load(address(key))
    results = dict(zip(stores, writer.compute(stores.values()), strict=True))
    for key in filter(stores.__contains__, loop.columns):
        writer.store(results[key], address(key))
    writer.lines[head:head] = [
        f"%carried{place} = phi {writer.row} [{start}, %entry], [{results[row]}, %each]"
        for place, (row, start) in enumerate(zip(carried, first, strict=True))
    ]
    writer.lines += [
        "%next = add nsw i64 %index, 1",
        f"%more = icmp slt i64 %next, {loop.count}",
        "br i1 %more, label %each, label %exit\nexit:",
    ]
    for row in carried:
        writer.store(results[row], writer.address("%block", layout[row]))
    return writer.define()
