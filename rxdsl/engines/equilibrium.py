"""The steady state of a binding network, from its free concentrations alone.

Every species is a constant times a product of free ones, and the totals give as many equations,
which are those of a convex minimum. A lane that does not end in detailed balance is left as it
was, and settles by its dynamics.
"""

from collections.abc import Mapping

from rxdsl.codegen.program import Block, Hoister, Kernel
from rxdsl.engines.flow import size
from rxdsl.engines.linear import factorise
from rxdsl.engines.rows import DOUBT, END, LAST_TIME, NOW, Stores, companion, only_if
from rxdsl.model.course import SETTLING
from rxdsl.model.expr import (
    ONE,
    ZERO,
    Expr,
    finite,
    larger,
    product,
    select,
    smaller,
    substitute,
    symbol,
    total,
)
from rxdsl.model.functions import exp, ln
from rxdsl.symbolic.binding import Binding
from rxdsl.symbolic.derivatives import gradients, with_tangents

ROUNDS = symbol("equilibrium rounds")  # left; 0 once converged or given up
REACH = symbol("equilibrium reach")  # the longest step, in natural logarithms
CONVERGED = symbol("equilibrium found")
MOST_ROUNDS = 200


def equilibrate(
    binding: Binding, seeds: Mapping[Expr, Expr], hoist: Hoister
) -> tuple[Stores, Kernel, Kernel]:
    """What to set when a settling phase opens, the search, and the kernel that takes its result."""
    free = {row: companion("free amount", row) for row in binding.components}
    totals = {
        part: total(made[part] * row for row, made in binding.composition.items() if part in made)
        for part in free
    }
    amounts = {
        row: product([binding.constants[row], *(free[part] ** n for part, n in made.items())])
        for row, made in binding.composition.items()
    }
    sums = dict(zip(free, substitute(totals.values(), amounts), strict=True))
    slopes = dict(zip(free, gradients(sums.values(), set(free.values())), strict=True))
    # The slight excess on the diagonal keeps binding too tight for rounding from being singular.
    factors = factorise(
        {
            a: {b: row[c] * (1 + 1e-15 if a is b else 1) for b, c in free.items() if c in row}
            for a, row in slopes.items()
        }
    )

    # Newton's method on the logarithms of both sides, which is near exact far from the solution.
    gaps = {a: select(totals[a] > 0, ln(totals[a] / sums[a]), 0) for a in free}
    moves = factors.solve({a: sums[a] * gaps[a] for a in free})
    moves = {a: select(free[a] > 0, moves[a] / free[a], 0) for a in free}
    longest, error = total(map(size, moves.values())), total(map(size, gaps.values()))
    damping = smaller(REACH / longest, 1)
    done = (longest < 1e-7) | (error < 1e-15 * len(free))
    stepping = {
        c: select(error < 1e-15 * len(free), c, c * exp(moves[a] * damping))
        for a, c in free.items()
    }
    stepping |= {ROUNDS: select(done, 0, ROUNDS - 1), REACH: larger(0.8 * REACH, 1)}
    stepping = only_if(ROUNDS > 0, stepping | {CONVERGED: select(done, 1, 0)})

    # One plain Newton step changes next to nothing, but its derivative is that of the solution.
    corrections = factors.solve({a: totals[a] - sums[a] for a in free})
    polished = {
        c: select(size(corrections[a]) <= 0.5 * c, c + corrections[a], c) for a, c in free.items()
    }
    result = dict(zip(amounts, substitute(amounts.values(), polished), strict=True))
    balanced = CONVERGED > 0
    for (forward, backward), constant in zip(binding.fluxes, binding.speeds, strict=True):
        there, back = substitute([forward, backward], result)
        balanced &= (size(there - back) <= 1e-9 * there) & (constant > 0) & finite(there)
    for value in totals.values():
        balanced &= value >= 0
    result = with_tangents(result, seeds) | {NOW: END, LAST_TIME: END, DOUBT: ZERO}
    closing = only_if(balanced, result) | {CONVERGED: ZERO}

    def hoisted(stores: Stores) -> Block:
        return Block(dict(zip(stores, hoist(stores.values()), strict=True)))

    begin = {free[a]: totals[a] for a in free} | {ROUNDS: select(SETTLING > 0, MOST_ROUNDS, 0)}
    search = Kernel((hoisted(stepping), Block({})), until=~(ROUNDS > 0))
    return begin | {REACH: 30 * ONE}, search, Kernel((hoisted(closing),))
