"""Rodas5P (Steinebach 2023, BIT Numerical Mathematics 63:27), with a step size for each lane."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce

from rxdsl.codegen.program import Block, Hoister
from rxdsl.codegen.vectormath import BITS_OF_ONE, fma, from_word, integer, to_word
from rxdsl.engines.flow import RTOL, Flow, size
from rxdsl.engines.implicit import (
    ACCEPTED,
    PER_STEP,
    PROBES,
    PROPOSED,
    SHORTEST,
    STEP,
    check_stall,
    dense_output,
    first_step,
    linearised,
    moved_on,
    restarted,
    shifted,
    sum_of_squares,
)
from rxdsl.engines.linear import ON_PAPER, Matrix, factorise
from rxdsl.engines.ordering import markowitz, operations
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.resolution import resolves_inputs
from rxdsl.engines.rows import (
    EACH,
    END,
    LAST_TIME,
    NOW,
    Fault,
    Method,
    Stores,
    before,
    companion,
    for_each,
    only_if,
)
from rxdsl.engines.tabled import tabled
from rxdsl.model.course import SETTLING
from rxdsl.model.expr import (
    ONE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    Operand,
    depending_on,
    finite,
    larger,
    lift,
    node,
    post_order,
    select,
    smaller,
    substitute,
)

GAMMA = 0.21193756319429014
# fmt: off
_A6 = (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
       0.030198172008377946)
A = (  # where each stage evaluates the slopes; the last row gives the result
    (),
    (3.0,),
    (2.849394379747939, 0.45842242204463923),
    (-6.954028509809101, 2.489845061869568, -10.358996098473584),
    (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
    _A6, (*_A6, 1.0), (*_A6, 1.0, 1.0), (*_A6, 1.0, 1.0, 1.0),
)
C = (
    (),
    (-14.155112264123755,),
    (-17.97296035885952, -2.859693295451294),
    (147.12150275711716, -1.41221402718213, 71.68940251302358),
    (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
    (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471),
    (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662),
    (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627),
)
DENSE = (
    (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
    (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
    (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
)
# fmt: on

INLINED = 150  # operations in one stage; a longer one is compiled once and called eight times
MOST_PIVOTED = 150  # unknowns; swapping rows needs a full matrix, whose cost is their cube
MOST_GROWTH, MOST_SHRINKING = 6.0, 0.1
SINGULAR_STEP = 1e-20  # an undefined step shorter than this shrinks by this factor
LAST = len(C) - 1


def rosenbrock(flow: Flow, hoist: Hoister, peaks: Peaks, pivoting: bool = False) -> Method:
    slopes = dict(flow.slopes)
    if depending_on(slopes.values(), {TIME}):  # time is then one more unknown
        slopes[TIME] = select(SETTLING > 0, 0, ONE)
    jacobian, rate = linearised(slopes, hoist)
    slopes = dict(zip(slopes, hoist(slopes.values()), strict=True))
    state_at, noting = dense_output(lambda time: _polynomials(flow, time), peaks)

    step = smaller(PROPOSED, END - NOW)
    matrix = shifted(jacobian, (1 / step) * (1 / GAMMA))
    opening, stages, inverses = _linear_algebra(matrix, _right_sides(slopes), pivoting)
    opening |= {before(row): row for row in flow.slopes} | {STEP: step, PER_STEP: 1 / step}
    restart = {PROPOSED: select(PROPOSED > 0, PROPOSED, first_step(rate))} | restarted(flow)
    # While -J has no negative principal minor, no pivot is below the shift.
    low = (~(inverse > 0) | (inverse > 2 * GAMMA * STEP) for inverse in inverses)
    saddle = (ACCEPTED > 0) & reduce(Expr.__or__, low) if inverses else TRUE
    blocks = (Block(opening | noting), *stages, _closing(flow, hoist))
    return Method(blocks, state_at, restart, PROBES, _increment(LAST, EACH), saddle=saddle)


def _increment(stage: int, row: Expr) -> Expr:
    return companion(f"increment {stage}", row)


def _combined(start: Expr, weights: Iterable[Operand], row: Expr) -> Expr:
    for stage, weight in enumerate(weights):
        factor, increment = lift(weight), _increment(stage, row)
        plain = start is ZERO or factor is ONE
        start = start + factor * increment if plain else fma(factor, increment, start)
    return start


def _inputs(stage: int, rows: Collection[Expr]) -> Stores:
    stores = {companion("stage point", row): _combined(row, A[stage], row) for row in rows}
    return stores | {companion("stage memory", row): _combined(ZERO, C[stage], row) for row in rows}


def _outputs(stage: int, rows: Iterable[Expr], values: Iterable[Expr]) -> Stores:
    return {_increment(stage, row): value for row, value in zip(rows, values, strict=True)}


def _right_sides(slopes: Mapping[Expr, Expr]) -> Stores:
    moved = substitute(slopes.values(), {row: companion("stage point", row) for row in slopes})
    pairs = zip(slopes, moved, strict=True)
    return {row: fma(companion("stage memory", row), PER_STEP, slope) for row, slope in pairs}


def _linear_algebra(
    matrix: Matrix, right: Stores, pivoting: bool
) -> tuple[Stores, list[Block], list[Expr]]:
    """What to store as a step opens, the blocks that then find its increments, and the rows with
    the reciprocals of the pivots, if they have names.
    """
    pivots, pivoting = markowitz(matrix), pivoting and len(matrix) <= MOST_PIVOTED
    if pivoting or operations(pivots) > ON_PAPER:
        vector = {row: _increment(LAST, row) for row in right}
        system = tabled(matrix, pivots, vector, pivoting)
        stage = Block(_outputs(LAST, right, right.values())), system.solve(vector)
        return dict(system.entries), [system.factorise, *_repeated(stage, right)], []

    opening, factors = factorise(matrix, pivots).in_rows()
    inverses = [factors.entries[row][row] for row in factors.order]
    solved = factors.solve(right).values()
    if sum(bool(current.args) for current in post_order(solved)) > INLINED:
        return opening, _repeated([Block(_outputs(LAST, right, solved))], right), inverses
    stages = (_outputs(s, right, substitute(solved, _inputs(s, right))) for s in range(LAST + 1))
    return opening, list(map(Block, stages)), inverses


def _repeated(shared: Sequence[Block], rows: Collection[Expr]) -> list[Block]:
    """Every stage leaves its result in the last stage's rows, from where the next one moves it."""
    blocks = []
    for stage in range(LAST + 1):
        fresh = _outputs(stage - 1, [EACH], [_increment(LAST, EACH)]) if stage else {}
        prepared = _inputs(stage, [EACH])
        stores = dict(zip(prepared, substitute(prepared.values(), fresh), strict=True))
        blocks += [*for_each(list(rows), stores | fresh), *shared]
    return blocks


def _closing(flow: Flow, hoist: Hoister) -> Block:
    """Judge the step, take it or leave it, and propose the next."""
    new = {row: _combined(row, A[-1], row) for row in flow.slopes}
    tolerances = flow.tolerances({row: row for row in new}, new, STEP)
    # A stiff unknown can be exact at both ends of a long step and wrong between them, so the top
    # term of the dense output is held to the tolerance that suits its lower order.
    (leniency,) = hoist([RTOL**0.2 / 40])
    leniency = select(SETTLING > 0, 0, leniency) if flow.hasty else leniency
    bends = {row: size(_combined(ZERO, DENSE[-1], row)) * leniency for row in new}
    error = sum_of_squares(
        larger(bends[row], size(_increment(LAST, row))) / tolerances[row] for row in new
    )
    error = select(resolves_inputs(flow, tolerances, STEP, hoist), error, larger(1e4, error))

    accepted = error <= 1
    factor = larger(smaller(0.85 * _power_of_error(error), MOST_GROWTH), MOST_SHRINKING)
    shrinking = lift(MOST_SHRINKING)
    if flow.stall_fault is Fault.SINGULAR:  # reach that verdict in few steps
        shrinking = select(STEP < SINGULAR_STEP, SINGULAR_STEP, shrinking)
    factor = select(finite(error), factor, shrinking)
    final = accepted & (STEP >= END - NOW)
    proposed = select(final, PROPOSED, STEP * select(ACCEPTED > 0, factor, smaller(factor, 1)))
    stores = {LAST_TIME: NOW, PROPOSED: proposed, ACCEPTED: select(accepted, 1, 0)}
    checks = [(accepted & sign, status) for sign, status in flow.blow_ups(new)]
    stores |= moved_on(accepted, [*checks, *check_stall(flow, proposed < SHORTEST, error)])
    return Block(only_if(accepted, new | flow.scales(new)) | stores)


def _power_of_error(squared: Expr) -> Expr:
    """About squared^(-3/32), by arithmetic on its exponent. A step size needs no more."""
    bits = to_word(squared)
    scaled = integer("add", integer("lshr", bits, 4), integer("lshr", bits, 5))
    return from_word(integer("sub", node("word", (), BITS_OF_ONE * 35 // 32), scaled))


def _weights(theta: Expr) -> Sequence[Expr]:
    return [
        theta * fma(1 - theta, fma(theta, fma(theta, d3, d2), d1), b)
        for b, d1, d2, d3 in zip(A[-1], *DENSE, strict=True)
    ]


def _polynomials(flow: Flow, time: Expr) -> Stores:
    weights = _weights((time - LAST_TIME) * PER_STEP)
    return {row: _combined(before(row), weights, row) for row in flow.slopes}
