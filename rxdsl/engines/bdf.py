"""Backward differentiation formulas of orders 1 to 5, with a step size and order for each lane.

A lane keeps its past as a polynomial's coefficients, h^j y^(j) / j! (Nordsieck's form, as in
Hindmarsh's LSODE). A step extends the polynomial, and corrects it by Newton's method with a matrix
that serves for many steps.

Lanes share the work of factorising, but no decision. Each asks for a new matrix after a fixed
number of steps, or sooner if it must, and idles until its neighbours ask too. Idling changes no
bit, and keeps the lanes in time with one another.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from rxdsl.codegen.program import Block, Gated, Hoister
from rxdsl.codegen.vectormath import fma
from rxdsl.engines.flow import COMMON, HUGE, Flow, size
from rxdsl.engines.implicit import (
    ACCEPTED,
    PER_STEP,
    PROBES,
    PROPOSED,
    SHORTEST,
    STEP,
    check_stall,
    dense_output,
    end_of_step,
    first_step,
    moved_on,
    restarted,
)
from rxdsl.engines.newton import (
    MATRIX_RATE,
    MATRIX_SHIFT,
    MATRIX_TIME,
    NewtonMatrix,
    linearised_at,
    newton_matrix,
)
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.resolution import resolves_inputs
from rxdsl.engines.rows import (
    EACH,
    END,
    LAST_TIME,
    NOW,
    OWNER,
    STATUS,
    Fault,
    Method,
    Stores,
    before,
    companion,
    for_each,
    only_if,
)
from rxdsl.model.expr import (
    INFINITY,
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    equal,
    finite,
    larger,
    select,
    smaller,
    substitute,
    symbol,
    total,
)

HIGHEST = 5
ORDERS = range(1, HIGHEST + 1)
# For order k, the coefficients of (1 + x)(1 + x/2)...(1 + x/k), which spread a correction.
CORRECTOR = np.array(
    [
        np.pad(np.poly(-np.arange(1, k + 1))[::-1], (0, HIGHEST - k)) / math.factorial(k)
        for k in ORDERS
    ]
)

ORDER, NEXT_ORDER = symbol("step order"), symbol("proposed order")
HELD, FAILURES = symbol("steps since a change"), symbol("failures in a row")
FUTILE = symbol("failures below the clock's resolution")
TARGET, SHIFT = symbol("step target"), symbol("step shift")  # Newton's matrix is SHIFT I - J
STRETCH, RAISED = symbol("step stretch"), symbol("order raised to")
RESCALING, CHOOSING = symbol("step or order changed"), symbol("order may change")
SQUARES, PENDING = symbol("squares of the move"), symbol("squares of the correction")
ERROR, LOWER, HIGHER = (symbol(f"error {at}") for at in ("at this order", "below", "above"))
AGE = symbol("matrix age")  # in steps
CONTRACTION, CHANGE = symbol("newton contraction"), symbol("newton change")
FRESH, WAITING, STEPPING = symbol("lane fresh"), symbol("lane waiting"), symbol("lane stepping")
ITERATING, CONVERGED = symbol("newton running"), symbol("newton converged")

ITERATIONS = {True: 4, False: 16}  # in one step at most, with complete factors and without
ROUNDS, LABOURED = (
    symbol("newton rounds"),
    10,
)  # after more rounds than this, the step does not grow
MOST_MISMATCH = 0.35  # a matrix beyond this is renewed early
NEWTON_TOLERANCE, MARGIN = 0.1, 6.0  # a step aims at an error of 1 / MARGIN of the tolerance
MOST_FUTILE = 500


def _term(power: int, row: Expr) -> Expr:
    return companion(f"term {power}", row)


def _point(row: Expr) -> Expr:
    return companion("newton point", row)


def _promised(row: Expr) -> Expr:
    """The slope of the corrected polynomial, which the model's own has to match."""
    return companion("promised slope", row)


def _correction(row: Expr) -> Expr:
    return companion("correction", row)


def _last_correction(row: Expr) -> Expr:
    return companion("last correction", row)


def _residual(row: Expr) -> Expr:
    return companion("newton residual", row)


def _weight(row: Expr) -> Expr:
    return companion("error weight", row)


def _flag(condition: Expr) -> Expr:
    return select(condition, 1, 0)


def _by_order(order: Expr, values: Sequence[float]) -> Expr:
    return reduce(lambda rest, k: select(equal(order, k), values[k - 1], rest), ORDERS, ZERO)


def bdf(flow: Flow, hoist: Hoister, peaks: Peaks) -> Method:
    """For courses that do not settle."""
    rows = list(flow.slopes)
    at_point = {row: _point(row) for row in rows} | {TIME: TARGET}
    slopes = substitute(hoist(flow.slopes.values()), at_point)
    residuals = Block(
        {_residual(row): slope - _promised(row) for row, slope in zip(rows, slopes, strict=True)}
    )
    newton = newton_matrix(flow, hoist, _residual)
    measuring = (
        ()
        if newton.complete
        else for_each(rows, {SQUARES: _with_square(SQUARES, _residual(EACH) * (1 / SHIFT))})
    )
    iteration = Gated(
        (residuals, *measuring, *newton.solving, *_corrected(rows, newton)), ITERATING
    )
    state_at, noting = dense_output(lambda time: _polynomials(rows, time), peaks)
    renewed = {MATRIX_SHIFT: SHIFT, MATRIX_TIME: TARGET, AGE: ZERO, CONTRACTION: ONE, STEPPING: ONE}
    renewing = (
        *for_each(rows, only_if(WAITING > 0, {linearised_at(EACH): _point(EACH)})),
        Block(only_if(WAITING > 0, renewed)),
        *newton.factorising,
    )
    blocks = (
        _priming(rows, residuals),
        Block(noting | _planned(newton.period)),
        *_predicted(flow),
        Gated(renewing, WAITING, unless=STEPPING),
        Block({ITERATING: STEPPING, CONVERGED: ZERO, CHANGE: INFINITY, ROUNDS: ZERO, ERROR: ZERO}),
        *[iteration] * ITERATIONS[newton.complete],
        *_advanced(flow, hoist, newton.period),
        _judged(flow),
    )
    # The first order needs a far shorter step than a Rosenbrock method does.
    first = larger(1e-3 * first_step(newton.rate), SHORTEST)
    restart = {PROPOSED: select(PROPOSED > 0, smaller(PROPOSED, first), first), AGE: INFINITY}
    restart |= dict.fromkeys((FRESH, STEP, ORDER, NEXT_ORDER), ONE)
    restart |= dict.fromkeys((HELD, FAILURES, FUTILE), ZERO)
    return Method(
        blocks,
        state_at,
        restart | restarted(flow),
        PROBES,
        _correction(EACH) * (1 / (ORDER + 1)),
        keeps_totals=newton.complete,
    )


def _mismatch(shift: Expr) -> Expr:
    """By what share a Newton step overshoots in the fastest mode, beyond that in the slowest.

    Steps that are short against every rate can thus change freely under one matrix.
    """
    return (MATRIX_SHIFT / shift - 1) * (MATRIX_RATE / (MATRIX_SHIFT + MATRIX_RATE))


def _priming(rows: Sequence[Expr], residuals: Block) -> Block:
    """After a restart the polynomial is the tangent line, and a bare residual is its slope."""
    bare = for_each(rows, {_point(EACH): EACH, _promised(EACH): ZERO})
    line = only_if(FRESH > 0, {_term(j, EACH): _residual(EACH) if j == 1 else ZERO for j in ORDERS})
    blocks = Block({TARGET: TIME}), *bare, residuals, *for_each(rows, line), Block({FRESH: ZERO})
    return Gated(blocks, FRESH)


def _planned(period: int) -> Stores:
    """Change the step and order. A repeat changes nothing."""
    step = smaller(PROPOSED, END - NOW)
    stores = {STEP: step, PER_STEP: 1 / step, ORDER: NEXT_ORDER, TARGET: end_of_step(step)}
    stores |= {STRETCH: step / STEP, RAISED: select(NEXT_ORDER > ORDER, NEXT_ORDER, 0)}
    shift = _by_order(NEXT_ORDER, CORRECTOR[:, 1].tolist()) / step
    running = (NOW < END) & ~(STATUS > 0)
    usable = (period > AGE) & (size(_mismatch(shift)) <= MOST_MISMATCH)
    stores |= {WAITING: _flag(running & ~usable), STEPPING: _flag(running & usable)}
    stores[CONTRACTION] = select(equal(step, STEP), CONTRACTION, 1)  # it must be measured anew
    return stores | {
        SHIFT: shift,
        LAST_TIME: NOW,
        RESCALING: _flag(~equal(step, STEP) | ~equal(NEXT_ORDER, ORDER)),
    }


def _predicted(flow: Flow) -> Iterator[Block]:
    """Fit the polynomial to the new step and order, extend it, and weigh errors by what it says."""
    terms = {j: _term(j, EACH) for j in ORDERS}
    gains = {j: select(equal(RAISED, j), 1 / math.factorial(j), 0) for j in ORDERS[1:]}
    raised = terms | {j: fma(gain, _last_correction(EACH), terms[j]) for j, gain in gains.items()}
    rescaled = {terms[j]: raised[j] * select(j <= ORDER, STRETCH**j, 0) for j in ORDERS}
    yield Gated(for_each(list(flow.slopes), rescaled), RESCALING)

    slope = reduce(lambda rest, j: fma(j, terms[j], rest), ORDERS[1:], terms[1])
    point = EACH + total(reversed(terms.values()))
    for typical, rows, owners in flow.kinds():  # derivatives come after their owners
        old, new = {EACH: EACH, OWNER: OWNER}, {EACH: point, OWNER: _point(OWNER)}
        stores = {before(EACH): EACH, _point(EACH): point, _promised(EACH): slope * PER_STEP}
        stores |= {
            _correction(EACH): ZERO,
            _weight(EACH): 1 / typical.tolerances(old, new, STEP)[EACH],
        }
        yield from for_each(rows, stores, owners)


def _corrected(rows: Sequence[Expr], newton: NewtonMatrix) -> tuple[Block, ...]:
    """Take one step of Newton's method, and see whether another is needed.

    Under incomplete factors a small move proves nothing, so the residual itself has to be small.
    """
    running, mismatch = ITERATING > 0, _mismatch(SHIFT)
    # This suits the slowest and the fastest modes equally well, when the matrix has another shift.
    damping = MATRIX_SHIFT / SHIFT / (1 + mismatch / 2)
    move = select(running, damping * newton.solution(EACH), 0)
    correction = _correction(EACH) + move
    moving = {_point(EACH): _point(EACH) + move, _correction(EACH): correction}
    moving[_promised(EACH)] = fma(SHIFT, move, _promised(EACH))
    moving[PENDING] = _with_square(PENDING, correction)
    moving |= {SQUARES: _with_square(SQUARES, move)} if newton.complete else {}

    change = apply("sqrt", SQUARES)
    contraction = select(finite(CHANGE), larger(change / CHANGE, 0.3 * CONTRACTION), CONTRACTION)
    left = change * smaller(larger(contraction, size(mismatch) / 2), 1)
    converged = (left if newton.complete else change) <= NEWTON_TOLERANCE * (ORDER + 1)
    hopeful = finite(change) & (change < 2 * CHANGE)
    progress = {
        CHANGE: change,
        CONTRACTION: contraction,
        CONVERGED: _flag(converged),
        ROUNDS: ROUNDS + 1,
    }
    progress |= {
        ITERATING: _flag(hopeful & ~converged),
        ERROR: apply("sqrt", PENDING) / (ORDER + 1),
    }
    return *for_each(rows, moving), Block(
        only_if(running, progress) | {SQUARES: ZERO, PENDING: ZERO}
    )


def _with_square(so_far: Expr, term: Expr) -> Expr:
    return fma(term * _weight(EACH), term * _weight(EACH), so_far)


def _advanced(flow: Flow, hoist: Hoister, period: int) -> Iterator[Block]:
    """Accept the step or not, and centre the corrected polynomial on its end.

    Where the order may change, first find the errors that the neighbouring orders would have had.
    """
    resolved = resolves_inputs(flow, {row: 1 / _weight(row) for row in flow.slopes}, STEP, hoist)
    sound = (CONVERGED > 0) & resolved
    accepted = (STEPPING > 0) & sound & (ERROR <= 1)
    # The formulas assume even steps. A change may need a new matrix, so it waits until one is due.
    free = (period <= AGE + 1) | (size(_mismatch(SHIFT / 4)) <= MOST_MISMATCH)
    verdict = {ACCEPTED: _flag(accepted), CONVERGED: CONVERGED + _flag(sound)}
    yield Block(
        verdict | {CHOOSING: _flag(accepted & free & (HELD >= ORDER)), LOWER: ZERO, HIGHER: ZERO}
    )

    terms, top = {j: _term(j, EACH) for j in ORDERS}, _correction(EACH)
    for k in ORDERS[1:]:
        top = fma(select(equal(ORDER, k), math.factorial(k), 0), terms[k], top)
    drift = _correction(EACH) - _last_correction(EACH)
    errors = {LOWER: _with_square(LOWER, top), HIGHER: _with_square(HIGHER, drift)}
    yield Gated(for_each(list(flow.slopes), errors), CHOOSING)

    correction = select(ACCEPTED > 0, _correction(EACH), 0)
    for j in ORDERS:  # Pascal's triangle
        for higher in range(j + 1, HIGHEST + 1):
            terms[j] = fma(math.comb(higher, j) * ACCEPTED, terms[higher], terms[j])
    shares = {j: _by_order(ORDER, CORRECTOR[:, j].tolist()) for j in ORDERS}
    stores = {_term(j, EACH): fma(shares[j], correction, terms[j]) for j in ORDERS}
    stores |= only_if(ACCEPTED > 0, {_last_correction(EACH): _correction(EACH), EACH: _point(EACH)})
    amounts = set(flow.amounts)
    scales = Flow({}, [EACH]).scales({EACH: stores[EACH]})
    yield from for_each(flow.amounts, stores | scales)
    yield from for_each([row for row in flow.slopes if row not in amounts], stores)


def _judged(flow: Flow) -> Block:
    """Propose the next size and order. CONVERGED is 2 where only the error can be too large."""

    def growth(error: Expr, order: Expr) -> Expr:
        return (MARGIN * error + 1e-30) ** (-1 / (order + 1))

    same, accepted = growth(ERROR, ORDER), ACCEPTED > 0
    down = select(ORDER > 1, growth(apply("sqrt", LOWER) / ORDER, ORDER - 1), 0)
    up = select(ORDER < HIGHEST, growth(1.5 * apply("sqrt", HIGHER) / (ORDER + 2), ORDER + 1), 0)
    best = select(CHOOSING > 0, larger(larger(up, down), same), same)
    best = select(ROUNDS > LABOURED, smaller(best, 1), best)
    gains = (CHOOSING > 0) & ((best > 1.2) | (best < 0.9))
    changes = gains | ((HELD >= ORDER) & ((best > 3) | (best < 0.8)))
    onward = {
        PROPOSED: STEP * select(changes, smaller(best, 10), 1),
        NEXT_ORDER: ORDER + select(changes & (best > same), select(up > down, 1, -1), 0),
        HELD: select(changes, 0, HELD + 1),
        FAILURES: ZERO,
        AGE: AGE + 1,
    }
    stale = ~(CONVERGED > 0) & (AGE > 0)
    shrinking = larger(smaller(same, 0.9), select(ORDER > 1, 0.2, 1e-3))
    again = {
        PROPOSED: STEP * select(CONVERGED > 1, shrinking, select(stale, 1, 0.25)),
        NEXT_ORDER: select(FAILURES > 1, larger(ORDER - 1, 1), ORDER),
        HELD: select(stale, HELD, 0),
        FAILURES: FAILURES + _flag(~stale),
        AGE: select(CONVERGED > 0, AGE + 1, INFINITY),
    }
    stores = {row: select(accepted, onward[row], again[row]) for row in onward}
    if depending_on(flow.slopes.values(), {TIME}):  # an input that rounding has made a staircase
        stores[FUTILE] = FUTILE + _flag(~accepted & (1e-14 * size(NOW) > STEP))
    stalled = (STEPPING > 0) & ((stores[PROPOSED] < SHORTEST) | (FUTILE > MOST_FUTILE))
    checks = [(COMMON > HUGE, Fault.BLOW_UP.value), *check_stall(flow, stalled, CHANGE)]
    return Block(only_if(STEPPING > 0, stores) | moved_on(accepted, checks))


def _polynomials(rows: Sequence[Expr], time: Expr) -> Stores:
    theta = (time - NOW) * PER_STEP

    def value(row: Expr) -> Expr:
        terms = [row, *(_term(j, row) for j in ORDERS)]
        return reduce(lambda higher, term: fma(higher, theta, term), reversed(terms))

    return {row: value(row) for row in rows}
