"""Keeps conserved totals from drifting in runs far longer than the fastest reaction.

Rounding leaks about 1e-16 of every flux, which adds up over 1e12 reaction times, and it makes the
solver's matrix singular. A run that leaks is stopped, and repeated with a feedback that pulls each
total back. That fills the Jacobian, which is why it is not always there.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

from rxdsl.codegen.program import Block, Gated
from rxdsl.engines.flow import ATOL, RTOL, size
from rxdsl.engines.rows import END, LAST_TIME, NOW, Fault, Stores, faults, only_if
from rxdsl.model.expr import ZERO, Expr, as_number, larger, select, symbol, total
from rxdsl.symbolic.derivatives import gradients

Law = Mapping[Expr, Expr]
UNAUDITED, AUDITING = symbol("steps since an audit"), symbol("audit due")
AUDIT_EVERY = 30
PULL = 1e-5  # of the fastest rate


class Totals:
    def __init__(self, laws: Sequence[Law]) -> None:
        self.laws = laws
        self.rows = [symbol(f"conserved total {index}") for index in range(len(laws))]
        self.gains = [symbol(f"conserving gain {index}") for index in range(len(laws))]

    def sums(self) -> Stores:
        pairs = zip(self.rows, self.laws, strict=True)
        return {row: total(n * amount for amount, n in law.items()) for row, law in pairs}

    def leaks(self) -> Stores:
        checks: list[tuple[Expr, int]] = []
        for (row, now), law in zip(self.sums().items(), self.laws, strict=True):
            allowed = larger(RTOL, 1e-10) * 0.1 * (_weight(law) + size(row)) + 1e3 * ATOL
            checks.append((size(now - row) > allowed, Fault.LEAK))
        return faults(checks)

    def audits(self) -> tuple[Stores, Block]:
        """How to count steps, and the look for leaks that is due every so often."""
        due = (UNAUDITED >= AUDIT_EVERY) | (NOW >= END)
        counting = {
            UNAUDITED: select(due, 0, UNAUDITED + as_number(NOW > LAST_TIME)),
            AUDITING: as_number(due),
        }
        return counting, Gated((Block(only_if(AUDITING > 0, self.leaks())),), AUDITING)

    def pulled(self, slopes: Stores) -> Stores:
        slopes = dict(slopes)
        for (row, now), gain, law in zip(self.sums().items(), self.gains, self.laws, strict=True):
            for amount, n in law.items():
                slopes[amount] -= gain * (now - row) * n * size(amount)
        return slopes

    def regulated(self, slopes: Stores) -> Stores:
        """The gains for the next step, from the slopes without their feedback."""
        jacobian = zip(slopes, gradients(slopes.values(), slopes), strict=True)
        rates = {row: size(gradient.get(row, ZERO)) for row, gradient in jacobian}
        return {
            gain: PULL * reduce(larger, (rates[row] for row in law)) / (_weight(law) + 1e-300)
            for gain, law in zip(self.gains, self.laws, strict=True)
        }


def _weight(law: Law) -> Expr:
    return total(n * n * size(amount) for amount, n in law.items())
