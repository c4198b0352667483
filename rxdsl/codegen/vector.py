"""Writes a kernel as LLVM vector instructions: `i64 kernel(groups, rows, watched, budget)`.

Lanes come in groups as wide as a vector, each group with `rows` rows of its own, so one kernel
serves any number of lanes up to 32. Each block runs on all groups that span the `watched` lanes
before the next block starts, which gives the CPU short, independent chains to overlap.

A kernel with `until` repeats until that holds in a watched lane, and at most `budget` times. It
returns its count of passes in the high 32 bits, and those lanes in the low ones.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from rxdsl.codegen.elimination import write_elimination
from rxdsl.codegen.instructions import Writer, lowered
from rxdsl.codegen.interpreter import Interpreter
from rxdsl.codegen.loops import write_loop
from rxdsl.codegen.program import Block, Factorise, Gated, Kernel, Layout, Loop, Routine, Solve
from rxdsl.model.expr import FALSE, Expr, as_number, post_order, symbol

PIECE = 600  # instructions in one function; LLVM's time grows faster than a function does
NEARBY = 40  # instructions for which a value is worth keeping in a register
DUE = symbol("lane due")  # stands for `until` among a block's rows

KERNEL = """{helpers}
define i64 @kernel(ptr noalias %groups, i64 %rows, i64 %watched, i64 %budget) #0 {{
entry:
  %scratch = alloca {scratch}, align 64
  %lane = call i64 @llvm.cttz.i64(i64 %watched, i1 true)
  %lowest = and i64 %lane, -{lanes}
  %unused = call i64 @llvm.ctlz.i64(i64 %watched, i1 true)
  %beyond = sub i64 64, %unused
  %offset = mul i64 %lowest, %rows
  %origin = getelementptr inbounds double, ptr %groups, i64 %offset
  br label %pass
pass:
  %done = phi i64 [0, %entry], [%passes, %start{end}]
  br label %start0
{body}
start{end}:
  %due = and i64 {due}, %watched
  %passes = add i64 %done, 1
  %calm = icmp eq i64 %due, 0
  %left = icmp slt i64 %passes, %budget
  %again = and i1 %calm, %left
  br i1 %again, label %pass, label %exit, !prof !0
exit:
  %high = shl i64 %passes, 32
  %result = or i64 %high, %due
  ret i64 %result
}}
declare i64 @llvm.cttz.i64(i64, i1)
declare i64 @llvm.ctlz.i64(i64, i1)
attributes #0 = {{ nounwind "stackrealign" }}
!0 = !{{!"branch_weights", i32 1000, i32 1}}
"""
OVER_GROUPS = """start{i}:
  br label %group{i}
group{i}:
  %first{i} = phi i64 [%lowest, %start{i}], [%next{i}, %end{i}]
  %block{i} = phi ptr [%origin, %start{i}], [%later{i}, %end{i}]
  {flags}
{body}
  br label %end{i}
end{i}:
  %next{i} = add i64 %first{i}, {lanes}
  %later{i} = getelementptr inbounds <{lanes} x double>, ptr %block{i}, i64 %rows
  %over{i} = icmp uge i64 %next{i}, %beyond
  br i1 %over{i}, label %start{following}, label %group{i}"""
TEST_DUE = """br label %test
test:
  %mask = bitcast <{lanes} x i1> {condition} to i{lanes}
  %wide = zext i{lanes} %mask to i64
  %none = icmp eq i64 %wide, 0
  br i1 %none, label %tested, label %found, !prof !0
found:
  %placed = shl i64 %wide, %first
  %more = or i64 %placed, %earlier"""
AFTER_DUE = """br label %tested
tested:
  %flagged = phi i64 [%earlier, %test], [%more, %found]"""

TEST_GATE = """%wanted = bitcast <{lanes} x i1> {wanted} to i{lanes}
  %barred = bitcast <{lanes} x i1> {barred} to i{lanes}
  %some = icmp ne i{lanes} %wanted, 0
  %free = icmp eq i{lanes} %barred, 0
  %open = and i1 %some, %free
  br i1 %open, label %run, label %skip
skip:
  ret void
run:"""


def to_llvm(kernel: Kernel, layout: Layout, lanes: int, fused: bool) -> str:
    return _Module(layout, lanes, fused).write(kernel)


def _loops(blocks: Iterable[Block]) -> Iterator[Loop]:
    for block in blocks:
        yield from (
            _loops(block.blocks) if isinstance(block, Gated) else [block] * isinstance(block, Loop)
        )  # type: ignore[misc]


def _operations(stores: Mapping[Expr, Expr]) -> int:
    return len(post_order(stores.values()))


class _Module(Writer):
    def __init__(self, layout: Layout, lanes: int, fused: bool) -> None:
        super().__init__(layout, lanes, fused)
        self.scratch_rows, self.longest = 1, 0
        self.calls: dict[Block, list[str]] = {}
        self.interpreter = Interpreter(self)

    def write(self, kernel: Kernel) -> str:
        body, looping, self.longest = [], kernel.until is not None, kernel.longest
        for loop in sorted(_loops(kernel.blocks), key=lambda loop: -loop.count):
            for column in loop.columns.values():  # rows in a run need no table
                self.layout.reserve(column)
        for index, block in enumerate(kernel.blocks):
            last = looping and index == len(kernel.blocks) - 1
            if kernel.until and last:
                block = Block({**block.stores, DUE: kernel.until})
            once = kernel.blocks.count(block) <= 1 and not isinstance(block, Routine)
            short = once and _operations(block.stores) <= min(PIECE, self.longest)
            if short and _operations(stores := lowered(block.stores)) <= PIECE:
                inner = self._inline(stores, kernel.when_due)
            else:
                inner = self._called(block, last)
            body.append(self._over_groups(index, inner, last))
        self.interpreter.finish()
        return KERNEL.format(
            helpers=self.helpers(),
            scratch=f"{self.row}, i64 {self.scratch_rows}",
            body="\n".join(body),
            lanes=self.lanes,
            end=len(kernel.blocks),
            due="%flagged" if looping else "-1",
        )

    def _called(self, block: Block, last: bool) -> list[str]:
        if last:
            block = Block({row: as_number(value) for row, value in block.stores.items()})
        calls = self._shared(block)
        self.begin()
        self.lines += calls
        if last:
            self._note_due(self.compute([DUE > 0])[0], {})
        return self.lines

    def _over_groups(self, index: int, lines: list[str], last: bool) -> str:
        return OVER_GROUPS.format(
            i=index,
            following=index + 1,
            lanes=self.lanes,
            flags=f"%earlier = phi i64 [0, %start{index}], [%flagged, %end{index}]" * last,
            body="\n".join(lines)
            .replace("ptr %block", f"ptr %block{index}")
            .replace("%first", f"%first{index}"),
        )

    def _inline(self, stores: dict[Expr, Expr], when_due: Collection[Expr]) -> list[str]:
        self.begin()
        if DUE in stores:
            (condition,) = self.compute([stores.pop(DUE)])
            self._note_due(condition, {row: stores.pop(row) for row in when_due if row in stores})
        self._assign(stores)
        return self.lines

    def _note_due(self, condition: str, on_exit: Mapping[Expr, Expr]) -> None:
        self.lines.append(TEST_DUE.format(lanes=self.lanes, condition=condition))
        shared = dict(self.values)
        self._assign(on_exit)
        self.values = shared
        self.lines.append(AFTER_DUE)

    def _shared(self, block: Block) -> list[str]:
        """The lines that call a block, which is written only once."""
        if block not in self.calls:
            if isinstance(block, Gated):
                self.calls[block] = [self._gated(block)]
            elif isinstance(block, Factorise | Solve):
                self.calls[block] = [write_elimination(self, block)]
            elif isinstance(block, Loop):
                self.calls[block] = [write_loop(self, block)]
            elif _operations(block.stores) > self.longest:
                changed = {row: value for row, value in block.stores.items() if row is not value}
                self.calls[block] = [self.interpreter.call(changed)]
            else:
                self.calls[block] = self._calls(lowered(block.stores))
        return self.calls[block]

    def _gated(self, block: Gated) -> str:
        inner = [line for part in block.blocks for line in self._shared(part)]
        self.begin()
        tests = [block.wanted > 0, block.unless > 0 if block.unless else FALSE]
        wanted, barred = self.compute(tests)
        self.lines += [TEST_GATE.format(lanes=self.lanes, wanted=wanted, barred=barred), *inner]
        return self.define()

    def _calls(self, stores: Mapping[Expr, Expr]) -> list[str]:
        """Write a block as functions of bounded size, and return the lines that call them.

        A value goes to memory as soon as it is known, and is read again when it is next needed.
        Left to itself, LLVM keeps everything in registers that it does not have.
        """
        order = [current for current in post_order(stores.values()) if current.args]
        uses: dict[Expr, list[int]] = defaultdict(list)
        for index, current in enumerate(order):
            for arg in current.args:
                uses[arg].append(index)
        made, due = {current: index for index, current in enumerate(order)}, defaultdict(list)
        copied = set(stores.values())
        for row, value in stores.items():  # a row is stored once nothing needs its old value
            at = len(order) if row in copied or not value.args else max([made[value], *uses[row]])
            due[at].append(row)
            uses[value] = sorted([*uses[value], at])
        calls, free, used = [], list[int](), 0
        self.begin(rereading=True)
        for index, current in enumerate(order):
            self.compute([current])
            for row in due[index]:
                self._assign({row: stores[row]})
                self.homes[stores[row]] = row
            for value in dict.fromkeys(
                (*current.args, *(stores[row] for row in due[index]), current)
            ):
                later = next(iter(uses[value][bisect(uses[value], index) :][:1]), None)
                if later is None and value in self.slots:
                    free.append(self.slots.pop(value))
                elif (
                    later
                    and (later - index > NEARBY or later // PIECE > index // PIECE)
                    and value in self.values
                ):
                    if value.args and value not in self.slots and value not in self.homes:
                        self.slots[value], used = (free.pop(), used) if free else (used, used + 1)
                        address = self.address("%scratch", self.slots[value])
                        self.store(self.values[value], address, self.kind(value))
                    del self.values[value]
            if (index + 1) % PIECE == 0:
                calls.append(self.define())
                self.lines, self.values = [], {}
        self._assign({row: stores[row] for row in due[len(order)]})
        self.scratch_rows = max(self.scratch_rows, used)
        return [*calls, self.define()]

    def _assign(self, stores: Mapping[Expr, Expr]) -> None:
        for row, value in zip(stores, self.compute(stores.values()), strict=True):
            self.store(value, self.address("%block", self.layout[row]))
