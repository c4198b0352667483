"""The matrix of Newton's method in a multistep formula: how to renew it, and solve with it."""

from collections.abc import Callable
from dataclasses import dataclass

from rxdsl.codegen.program import Block, Hoister
from rxdsl.engines.flow import Flow
from rxdsl.engines.implicit import fastest_rate, linearised, shifted
from rxdsl.engines.linear import ON_PAPER, factorise
from rxdsl.engines.ordering import TooMuchFill, markowitz, operations
from rxdsl.engines.rows import companion
from rxdsl.engines.tabled import tabled
from rxdsl.model.expr import TIME, Expr, substitute, symbol

MATRIX_SHIFT, MATRIX_RATE = symbol("matrix shift"), symbol("matrix rate")
MATRIX_TIME = symbol("matrix time")


MOST_OPERATIONS = 2e7  # in a complete factorisation
ByRow = Callable[[Expr], Expr]


def linearised_at(row: Expr) -> Expr:
    return companion("linearised value", row)


@dataclass(frozen=True, slots=True)
class NewtonMatrix:
    """MATRIX_SHIFT I - J, where the Jacobian is that of MATRIX_TIME and `linearised_at`."""

    factorising: list[Block]
    solving: list[Block]
    solution: ByRow  # where solving leaves its result
    rate: Expr  # the fastest, in the present state
    period: int  # steps that the factors should serve, to be worth their cost
    complete: bool  # otherwise the factors lack their fill, and a solution is only a guess


def newton_matrix(flow: Flow, hoist: Hoister, right: ByRow) -> NewtonMatrix:
    """Derivatives have the same Jacobian as their unknowns. Newton's method converges without the
    coupling between the two, so one matrix serves both.
    """
    own = {row: slope for row, slope in flow.slopes.items() if row not in flow.tangents}
    jacobian, rate = linearised(own, hoist)
    held = {row: linearised_at(row) for row in own} | {TIME: MATRIX_TIME}
    entries = iter(substitute((entry for row in jacobian.values() for entry in row.values()), held))
    jacobian = {unknown: {by: next(entries) for by in row} for unknown, row in jacobian.items()}
    try:
        pivots, complete = markowitz(jacobian, MOST_OPERATIONS), True
    except TooMuchFill:
        pivots, complete = markowitz(jacobian, filling=False), False
    matrix = shifted(jacobian, MATRIX_SHIFT)
    stores = {MATRIX_RATE: 2 * fastest_rate(jacobian)}
    systems = [{row: row for row in own}, {of: row for row, of in flow.tangents.items()}]
    systems = systems[: 1 + bool(flow.tangents)]
    cost = operations(pivots) / sum(len(pivot.right) + len(pivot.below) + 10 for pivot in pivots)
    period = 12 if complete and cost > 4 else 6
    if not complete or operations(pivots) > ON_PAPER:
        system = tabled(matrix, pivots, {row: right(row) for row in own})
        solving: list[Block] = [
            system.solve({key: right(row) for key, row in rows.items()}) for rows in systems
        ]
        return NewtonMatrix(
            [Block(stores | system.entries), system.factorise],
            solving,
            right,
            rate,
            period,
            complete,
        )
    kept, factors = factorise(matrix, pivots).in_rows()
    solving = [
        Block(
            {
                _move(rows[key]): x
                for key, x in factors.solve({key: right(row) for key, row in rows.items()}).items()
            }
        )
        for rows in systems
    ]
    return NewtonMatrix([Block(stores | kept)], solving, _move, rate, period, complete)


def _move(row: Expr) -> Expr:
    return companion("newton move", row)
