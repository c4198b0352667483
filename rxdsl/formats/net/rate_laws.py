"""The rate laws of `run_network`, whose propensities count a repeated reactant as x (x - 1)."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rxdsl.model.expr import Expr, apply, node, product, total

MIN_DIVISOR = 1e-100  # keeps 0 / 0 out of a rate and its derivatives


class Law(NamedTuple):
    key: Literal["rate", "factor"]  # as in a .rxn reaction
    value: Expr


def make_function_law(factor: Expr, reactants: Sequence[Expr]) -> Law:
    """A function takes the role of the constant, so it multiplies the reactants."""
    if _has_repeats(reactants):
        return Law("factor", factor)
    return Law("rate", product([factor, *reactants]))


def _has_repeats(reactants: Sequence[Expr]) -> bool:
    return len(set(reactants)) < len(reactants)


def _make_saturation_law(constants: Sequence[Expr], reactants: Sequence[Expr]) -> Law | None:
    if not reactants or not 1 <= len(constants) <= len(reactants) + 1:
        return None
    rate_constant, *half_saturations = constants
    if not half_saturations:
        return Law("rate", rate_constant)
    pairs = zip(half_saturations, reactants, strict=False)
    denominator = product(half_saturation + reactant for half_saturation, reactant in pairs)
    return make_function_law(rate_constant / denominator, reactants)


def _make_hill_law(constants: Sequence[Expr], reactants: Sequence[Expr]) -> Law | None:
    if not reactants or len(constants) != 3:
        return None
    max_rate, half_saturation, exponent = constants
    substrate, *others = reactants
    rate = max_rate * node("hill", (substrate, half_saturation, exponent))
    if _has_repeats(reactants):  # the Hill term replaces one factor of the substrate
        return Law("factor", rate / apply("max", substrate, MIN_DIVISOR))
    return Law("rate", product([rate, *others]))


def _make_michaelis_menten_law(constants: Sequence[Expr], reactants: Sequence[Expr]) -> Law | None:
    """`kcat` times the complex, in the form of the quadratic's root that has no cancellation.

    The reactants after the first add up to the enzyme, so there is no product to correct.
    """
    if len(reactants) < 2 or len(constants) != 2:
        return None
    kcat, km = constants
    substrate = reactants[0]
    enzyme = total(reactants[1:])
    root = apply("sqrt", (substrate - enzyme) ** 2 + km * (km + 2 * (substrate + enzyme)))
    return Law("rate", kcat * 2 * substrate * enzyme / (substrate + enzyme + km + root))


NAMED_LAWS = {"Sat": _make_saturation_law, "Hill": _make_hill_law, "MM": _make_michaelis_menten_law}
