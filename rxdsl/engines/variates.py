"""Normal and Poisson numbers by inversion, without a branch or a loop."""

from collections.abc import Sequence

from rxdsl.codegen.program import Loop
from rxdsl.codegen.vectormath import ROUGH_SERIES, fma, ln_from_parts, ln_parts, polynomial
from rxdsl.engines.random import coarse_uniform
from rxdsl.model.expr import ONE, ZERO, Expr, apply, as_number, larger, select, smaller, symbol
from rxdsl.model.functions import exp, floor

# The normal quantile over 2u - 1, in powers of sqrt(2 - ln(4u(1 - u))) - 3.1. This least-squares
# fit is good to 3e-5 of the value, for u down to 2^-33.
QUANTILE = (
    *(3.6654638068354086, 1.5818126349071506, -0.03570689900550932, -0.0058667479301561945),
    *(0.018832772207143612, -0.017740472370636008, 0.0065553815667556675, 0.0027996961503312648),
    *(-0.0025638333590702798, -5.090344592396769e-06, 0.00027522202272748026),
    -2.473417174483355e-05,
)
SMALL, TERMS = 4, 19  # a Poisson number with a lower mean passes so many once in 1e8
_MEAN, _COUNT = symbol("each mean"), symbol("each count")


def normal(u: Expr) -> Expr:
    tail = ln_from_parts(*ln_parts(4 * u * (1 - u)), ROUGH_SERIES)
    return fma(u, 2, -1) * polynomial(apply("sqrt", 2 - tail) - 3.1, QUANTILE)


def poisson(mean: Expr, u: Expr) -> Expr:
    """Small means are summed exactly. Others take the expansion of Giles (2016), whose mean and
    variance are right to 0.1%.
    """
    z, root = normal(u), apply("sqrt", larger(mean, SMALL))
    large = floor(
        fma(root, z, mean) + fma(z * z, 1 / 6, 1 / 3) - z * fma(z * z, 1 / 72, 1 / 36) / root
    )
    low = smaller(mean, SMALL)
    left, term, count = u * exp(low), ONE, ZERO
    for k in range(1, TERMS + 1):
        left, term = left - term, term * (low * (1 / k))
        count += as_number(left > 0)
    return select(mean < SMALL, count, larger(large, 0))


def firings(means: Sequence[Expr], counts: Sequence[Expr], whole: bool) -> Loop:
    """Fills the rows of `counts`: Poisson numbers, or normal ones with the same variance."""
    u, stores = coarse_uniform()
    count = poisson(_MEAN, u) if whole else fma(apply("sqrt", larger(_MEAN, 0)), normal(u), _MEAN)
    return Loop(stores | {_COUNT: count}, {_MEAN: means, _COUNT: counts}, len(means))
