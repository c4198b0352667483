"""The rate of each reaction: as a flux of amounts, and as a propensity of counts."""

from collections.abc import Iterable

from rxdsl import limits
from rxdsl.model.course import Course
from rxdsl.model.expr import (
    NAN,
    ONE,
    ZERO,
    Expr,
    apply,
    equal,
    fold,
    larger,
    number,
    post_order,
    product,
    rebuild,
    select,
    substitute,
    symbol,
    total,
)
from rxdsl.model.functions import floor
from rxdsl.model.network import MOLAR, OMEGA, MassAction, Model, RateLaw, Reaction

ROUNDING_NOISE = 1e-9  # of a count, and 1e-12 of a large one


def omega(model: Model) -> Expr:
    """Molecules per unit of amount."""
    return OMEGA if model.settings.amounts in MOLAR else ONE


def mass_action_parts(model: Model, reaction: Reaction, law: MassAction) -> tuple[Expr, list[Expr]]:
    """The propensity is the first part times the rest, in which species stand for counts."""
    scale, factors = law.constant, []
    for name, order in reaction.reactants.items():
        if name in model.species:
            factors += [symbol(name) - taken for taken in range(int(order.value))]
            scale = scale / model.size(name) ** order
        else:
            scale = scale * symbol(name) ** order
    if not factors:
        return scale * omega(model), factors
    return scale / omega(model) ** (len(factors) - 1) if omega(model) is OMEGA else scale, factors


def propensity(model: Model, reaction: Reaction) -> Expr:
    """Firings per unit time, with species standing for amounts in the model's units."""
    if isinstance(reaction.law, RateLaw) and reaction.law.net:
        return NAN
    if model.settings.omega is None:
        return reaction.flux
    law = reaction.propensity_law
    if not isinstance(law, MassAction):
        return omega(model) * law.rate
    scale, factors = mass_action_parts(model, reaction, law)
    counts = {
        symbol(name): omega(model) * model.size(name) * symbol(name) for name in reaction.reactants
    }
    return product([scale, *substitute(factors, counts)])


def in_counts(course: Course, exprs: Iterable[Expr]) -> list[Expr]:
    """Rewrite expanded expressions so that species stand for counts."""
    per_amount, counted = omega(course.model), {}
    for row, unit in course.units.items():
        counted[row] = row / (per_amount * unit)
        counted[row * unit] = row / per_amount  # `amount(…)` stays a whole number
    return substitute(exprs, counted)


def to_count(course: Course, row: Expr, value: Expr) -> Expr:
    """A species' state as molecules. Only concentrations and rounding noise are rounded."""
    exact = omega(course.model) * course.units[row] * value
    count = floor(exact + 0.5)
    allowed = exact >= -ROUNDING_NOISE
    if omega(course.model) is ONE:
        allowed &= apply("abs", exact - count) <= larger(ROUNDING_NOISE, 1e-12 * count)
    return select(allowed, count, exact)


def countable(count: Expr) -> Expr:
    return (count >= 0) & (count < limits.MOLECULES / 2) & equal(floor(count), count)


def rates_of_change(model: Model) -> list[Expr]:
    """The right-hand side of the ODE, for each species.

    Opposite reactions are netted first. Rounding in a fast equilibrium then moves amounts along
    that reaction only, and neither breaks a conservation law nor drowns a slow process.
    """
    net: dict[frozenset[tuple[str, Expr]], tuple[dict[str, Expr], Expr]] = {}
    for reaction, change in zip(model.reactions, model.changes, strict=True):
        opposite = frozenset((name, -amount) for name, amount in change.items())
        key, sign = (opposite, -ONE) if opposite in net else (frozenset(change.items()), ONE)
        change, rate = net.get(key, (change, ZERO))
        net[key] = change, rate + sign * reaction.flux
    slopes: dict[str, Expr] = {}
    for change, rate in net.values():
        for name, amount in change.items():
            negative = amount.op == "number" and amount.value < 0
            slopes[name] = slopes.get(name, ZERO) + (
                -(-amount * rate) if negative else amount * rate
            )
    own = {name: derivative.value for name, derivative in model.derivatives.items()}
    return [
        own.get(name, ZERO) + slopes.get(name, ZERO) * (1 / model.unit(name))
        for name in model.species
    ]


def tolerant_of_undershoot(model: Model, exprs: Iterable[Expr]) -> list[Expr]:
    """Let fractional powers of amounts survive a solver's step to just below zero.

    Only bases that cannot be negative in exact arithmetic are touched, so a real mistake such as
    `sqrt(1 - X)` still gives NaN.
    """
    amounts = {symbol(name) for name in model.species}
    reciprocals: set[Expr] = set()  # these pass through infinity, not zero, when they turn negative

    def visit(current: Expr, args: list[Expr]) -> Expr:
        result = rebuild(current, args)
        if result.op in ("add", "mul", "div") and not amounts.isdisjoint(args):
            if all(arg in amounts or _plain_factor(arg) for arg in args):
                amounts.add(result)
                is_reciprocal = result.op == "div" and args[1] in amounts
                if is_reciprocal or not reciprocals.isdisjoint(args):
                    reciprocals.add(result)
        elif result.op in ("pow", "sqrt") and args[0] in amounts:
            base = apply("abs", args[0]) if args[0] in reciprocals else apply("max", args[0], 0)
            if result.op == "sqrt":
                result = apply("sqrt", base)
            elif args[1].op != "number" or not args[1].value.is_integer():
                whole = equal(floor(args[1]), args[1])
                result = select(whole, args[0], base) ** args[1]
            amounts.add(result)
        return result

    return fold(exprs, visit)


def _plain_factor(expr: Expr) -> bool:
    def visit(current: Expr, args: list[bool]) -> bool:
        if current.op == "number":
            return current.value >= 0
        return current.op == "exp" or (current.op not in SIGNED and all(args))

    return fold([expr], visit)[0]


SIGNED = ("sub", "neg", "sin", "cos", "ln", "log10", "log2")


def magnitudes(exprs: Iterable[Expr]) -> list[Expr]:
    """What each formula would come to if none of its terms cancelled."""

    def visit(current: Expr, args: list[Expr]) -> Expr:
        if current.op == "select":
            return select(current.args[0], *args[1:])
        if current.op == "div":
            return args[0] / apply("abs", current.args[1])
        if current.op in ("add", "sub", "mul", "neg"):
            return product(args) if current.op == "mul" else total(args)
        return number(abs(current.value)) if current.op == "number" else apply("abs", current)

    return fold(exprs, visit)


def rounding_noise(rate: Expr) -> Expr:
    """How far from zero rounding can leave a rate whose terms cancel, as in `0.3 - 0.1 * X`."""
    if not any(current.op in ("sub", "neg") for current in post_order([rate])):
        return ZERO
    return 2.0**-51 * magnitudes([rate])[0]
