"""Takes back an ODE step that was accurate by its own measure, but went where it should not.

A step far past a switch is held to a tolerance that suits values which are never reached. A step
through zero can jump a corner, such as that of a saturated enzyme, without noticing it, and so can
a step over a narrow bump or a pole in a rate. Each is undone by a switch at the step's start, and
taken again shorter.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from rxdsl.codegen.program import Block, Gated, Hoister
from rxdsl.engines.flow import ATOL, COMMON, COMMON_SHARE, OWN_SHARE, RTOL, largest, size
from rxdsl.engines.output_checks import raise_doubt
from rxdsl.engines.rows import (
    ALERT,
    DOUBT,
    EACH,
    END,
    EVENT,
    LAST_TIME,
    NOW,
    Fault,
    Stores,
    before,
    companion,
    for_each,
)
from rxdsl.model.expr import (
    FALSE,
    TIME,
    ZERO,
    Expr,
    depending_on,
    fold,
    larger,
    post_order,
    rebuild,
    select,
    substitute,
    symbol,
    symbols,
)
from rxdsl.symbolic.bounds import enclosures
from rxdsl.symbolic.derivatives import gradients

RETAKE = symbol("step to retake")  # its length, or 0
DIPPED = symbol("went negative")
BACK, DROWNED = symbol("grew back"), symbol("stayed below its tolerance")
SHAKY = symbol("bred below its tolerance")
BUMPY = ("exp", "max")


def at_switch(time: Expr) -> Stores:
    """Stop at a switch, or aim just past it if it came early in the step."""
    gap = time - LAST_TIME
    early = (gap < 0.5 * (NOW - LAST_TIME)) & (gap > 1e-12 * size(time) + 1e-15 * (NOW - LAST_TIME))
    return {EVENT: select(early, LAST_TIME, time), RETAKE: select(early, 1.2 * gap, 0)}


def get_noise_level(row: Expr) -> Expr:
    return 4 * (RTOL * (OWN_SHARE * largest(row) + COMMON_SHARE * COMMON) + ATOL)


def cleaned(row: Expr) -> Expr:
    """Zero for an amount that is negative only within its tolerance."""
    return select((row < 0) & (row >= -get_noise_level(row)), 0, row)


def dips(amounts: Sequence[Expr]) -> tuple[Block, ...]:
    """Follows each step."""
    dipped = (-get_noise_level(EACH) > EACH) & (before(EACH) >= 0)
    return for_each(amounts, {EACH: cleaned(EACH), DIPPED: select(dipped, 1, DIPPED)})


def through_zero(slopes: Mapping[Expr, Expr]) -> Expr:
    """Whether an amount crossed zero although nothing drains it there."""

    def visit(current: Expr, args: list[Expr]) -> Expr:
        return args[0] * args[1] if current.op == "mul" and ZERO in args else rebuild(current, args)

    wrong = FALSE
    for row, slope in slopes.items():
        (at_zero,) = fold([slope], visit, {row: ZERO})
        wrong |= (row < 0) & (before(row) >= 0) & (at_zero >= 0)
    return wrong & (DIPPED > 0)


def over_a_bump(slopes: Iterable[Expr], amounts: Collection[Expr]) -> Expr:
    """Whether a function of one species has a summit within the step that neither end shows."""
    missed = FALSE
    for part in post_order(slopes):
        read = [leaf for leaf in symbols(part) if leaf in amounts] if part.op in BUMPY else []
        if len(read) == 1 and TIME not in symbols(part):
            ((_, high),) = enclosures([part], {read[0]: (before(read[0]), read[0])})
            (earlier,) = substitute([part], {read[0]: before(read[0])})
            moved = size(read[0] - before(read[0])) > 1e-9 * largest(read[0])
            missed |= (high > 2 * larger(size(earlier), size(part)) + 1e-100) & moved
    return missed


def over_a_pole(slopes: Iterable[Expr], amounts: Collection[Expr]) -> Expr:
    """Whether a quotient changed sign through infinity, as x / (J + x) does at x = -J."""
    parts = post_order(slopes)
    moving = depending_on(parts, amounts)
    signed = depending_on(parts, {p for p in parts if p.op in ("sub", "neg") and p in moving})
    quotients = [part for part in parts if part.op == "div" and part.args[1] in signed]
    earlier = {row: before(row) for row in amounts} | {TIME: LAST_TIME}
    crossed = FALSE
    for now, then in zip(quotients, substitute(quotients, earlier), strict=True):
        crossed |= (now.args[1] * then.args[1] < 0) & (now * then < 0)
    return crossed & (1e-9 * size(NOW) < NOW - LAST_TIME)  # it may be harmless, so not for ever


def retaken(wrong: Expr, otherwise: Stores) -> Stores:
    undone = {EVENT: LAST_TIME, RETAKE: 0.4 * (NOW - LAST_TIME), ALERT: ZERO}
    wrong &= NOW > LAST_TIME
    return otherwise | {
        row: select(wrong, new, otherwise.get(row, row)) for row, new in undone.items()
    }


def seed(row: Expr) -> Expr:
    """The value that it was last set to."""
    return companion("seed", row)


def doubts(
    slopes: Mapping[Expr, Expr], breeders: Collection[Expr], error: Expr, hoist: Hoister
) -> Block:
    """Doubt a run in which a species mattered while it was below its tolerance.

    Either it never rose above that, and a step's `error` in EACH was large for its size. Or it fell
    below and then came back, or could have: `breeders` may speed up their own growth. Or it
    bred, or grew from a seed, while it was that small.
    """
    lowest, top = companion("was lost", EACH), largest(EACH)
    lost = (size(EACH) < 1e-2 * OWN_SHARE * top) & (size(EACH) < size(before(EACH)))
    lost &= top > COMMON_SHARE * COMMON  # or it has been noise all along
    worst = companion("worst error", EACH)
    erred = select((NOW > LAST_TIME) & (size(error) > worst), size(error), worst)
    drowned = (top < 10 * COMMON_SHARE * COMMON) & (erred > 10 * RTOL * top)
    # What grows from a seed keeps the relative error that it had while it was small.
    faint = (size(EACH) < 10 * COMMON_SHARE * COMMON) & (size(EACH) > size(before(EACH)))
    seeded = faint & (size(seed(EACH)) > 0) & (size(error) > 100 * RTOL * top)
    watch = {
        SHAKY: select(seeded, 1, SHAKY),
        worst: erred,
        lowest: select(lost, 1, lowest),
        BACK: select((lowest > 0) & (size(EACH) > 1e-3 * top), 1, BACK),
        DROWNED: select((top > 0) & drowned, 1, DROWNED),
    }
    back, own = BACK > 0, gradients((slopes[row] for row in breeders), set(breeders))
    shaky = SHAKY > 0
    for row, gradient in zip(breeders, own, strict=True):
        growth = gradient.get(row, ZERO)
        back |= (companion("was lost", row) > 0) & (growth > 0)
        unheld = (size(row) + size(slopes[row]) > 0) & (size(row) < 1e-2 * COMMON_SHARE * COMMON)
        shaky |= unheld & (growth * (END - NOW) > 1)
    doubt = select(
        DOUBT > Fault.DOUBTFUL, DOUBT, select((DROWNED > 0) | shaky, Fault.DOUBTFUL, ZERO)
    )
    doubt, shaken = hoist(
        [
            select(OWN_SHARE > 0, raise_doubt(back, Fault.REBOUND, doubt), DOUBT),
            select(shaky, 1, 0),
        ]
    )
    return Gated(
        (*for_each(list(slopes), watch), Block({DOUBT: doubt, DROWNED: ZERO, SHAKY: shaken})),
        OWN_SHARE,
    )
