"""`mratio(a, b, z)`, the ratio M(a + 1, b + 1, z) / M(a, b, z) of Kummer's functions.

It is Gauss's continued fraction, unrolled into a formula, so it follows its arguments and has
derivatives. Outside `DOMAIN` the fraction can converge to another number, so the formula is NaN
there, and wherever it has not converged.
"""

import math
from collections.abc import Callable, Sequence

from rxdsl.model.expr import NAN, Expr, apply, select, symbol
from rxdsl.model.numeric import evaluate

DOMAIN = "b > 0 and one of: a ≤ b / 2 and z ≤ 0; a ≥ 1 and z ≥ 0; |z| ≤ max(10, b / 2)"
TERM_COUNTS = (32, 64, 128, 256, 512, 1024, 2048)
TERM_COUNT_MARGIN = 4  # lets the arguments grow beyond their declared values
TERMS_PER_PART = 128  # bounds the nesting depth in a converted file
CONVERGENCE_RTOL = 1e-12


def choose_term_count(values: Sequence[float]) -> int | None:
    """The number of terms for arguments near these values; None if none is enough."""
    arguments = [symbol(f"mratio argument {index}") for index in range(3)]
    bindings = dict(zip(arguments, values, strict=True))
    for term_count in TERM_COUNTS:
        formula = build_mratio(arguments, term_count, lambda part: part)
        if math.isfinite(evaluate([formula], bindings)[0]):
            return TERM_COUNT_MARGIN * term_count
    return None


def build_mratio(
    arguments: Sequence[Expr], term_count: int, define_part: Callable[[Expr], Expr]
) -> Expr:
    """`define_part` declares a subexpression and returns its symbol."""
    a, b, z = (define_part(argument) if argument.args else argument for argument in arguments)

    def build_convergent(last_term: int) -> Expr:
        denominator = b + last_term
        for term in range(last_term, 0, -1):
            numerator = a - b - term // 2 if term % 2 else a + term // 2
            denominator = b + (term - 1) + z * numerator / denominator
            if term % TERMS_PER_PART == 1:
                denominator = define_part(denominator)
        return b / denominator

    value = build_convergent(term_count)
    error = apply("abs", value - build_convergent(term_count - 1))
    is_stable = (
        ((a <= b / 2) & (z <= 0))
        | ((a >= 1) & (z >= 0) & (z <= term_count / 4))
        | (apply("abs", z) <= apply("max", 10, b / 2))
    )
    # Zero, or NaN without convergence. A comparison would be a switch for the solver to locate.
    convergence_guard = apply(
        "min", 0, apply("sqrt", CONVERGENCE_RTOL * apply("abs", value) - error)
    )
    return select((b > 0) & is_stable, value + convergence_guard, NAN)
