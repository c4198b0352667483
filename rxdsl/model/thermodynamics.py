"""The Wegscheider conditions: around each cycle of `Kd` reactions, their product is one."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction

from rxdsl.diagnostics import StudyError, listing, mistake
from rxdsl.model.exact import echelon, null_space
from rxdsl.model.expr import ONE, Expr, fold, number, product, rebuild, symbol
from rxdsl.model.network import Reaction
from rxdsl.model.printing import formula
from rxdsl.model.quantities import Quantities

Powers = dict[Expr, Fraction]  # a product: each factor with its exponent


def _label(reaction: Reaction) -> str:
    return reaction.name.removesuffix("_forward").replace(" -> ", " <-> ")


def balance(
    reactions: Sequence[Reaction], names: Quantities
) -> tuple[tuple[tuple[str, ...], ...], dict[str, Expr]]:
    """The cycles, and a formula for each constant that is marked `detailed_balance()`."""
    steps = [reaction for reaction in reactions if reaction.dissociation]
    cycles = _cycles(steps)
    marked = [symbol(name) for name in names.marked]
    if not cycles and not marked:
        return (), {}
    written = {
        symbol(name): q.value for name, q in names.resolved.items() if name not in names.marked
    }
    meanings: dict[Expr, Expr] = {}
    for name in names.order:  # a free parameter stands for itself, whatever its value
        key = symbol(name)
        if key in written and (
            written[key].op != "number" or names.scope.kinds[name] == "definition"
        ):
            (meanings[key],) = fold([written[key]], rebuild, dict(meanings))
    constants = [
        _powers(fold([step.dissociation or ONE], rebuild, dict(meanings))[0]) for step in steps
    ]
    conditions = [
        _multiplied([(constants[j], Fraction(n)) for j, n in cycle.items()]) for cycle in cycles
    ]

    factors = list({factor: None for condition in conditions for factor in condition})
    numbers = [factor for factor in factors if factor.op == "number"]
    others = [factor for factor in factors if factor not in marked and factor not in numbers]
    solved = echelon(conditions, [*marked, *others, *numbers]) if conditions else {}
    valid = echelon(conditions, [*marked, *others]) if conditions and not numbers else solved
    choice = [formula(factor) for factor in valid if factor.op == "symbol"]
    hint = (
        f"a valid choice to mark with `detailed_balance()` is {listing(choice, most=12)}"
        if choice
        else None
    )

    if spare := [key.value for key in marked if key not in solved]:
        message = f"too many constants are marked: no cycle is left to fix {listing(spare)}"
        hint = hint or "only constants in a cycle of `Kd` reactions can be derived"
        raise mistake("cycle", message, names.scope.places[spare[0]], hint)
    formulas = {key: {factor: -power for factor, power in solved[key].items()} for key in marked}
    for cycle, condition in zip(cycles, conditions, strict=True):
        left = _multiplied(
            [(formulas.get(f, {f: Fraction(1)}), power) for f, power in condition.items()]
        )
        plain = all(factor.op == "number" and factor.value > 0 for factor in left)
        if not plain or abs(sum(math.log(f.value) * power for f, power in left.items())) > 1e-9:
            raise _unbalanced([steps[j] for j in cycle], left, hint)
    labels = tuple(tuple(_label(steps[j]) for j in cycle) for cycle in cycles)
    return labels, {key.value: _as_formula(powers) for key, powers in formulas.items()}


def _cycles(steps: Sequence[Reaction]) -> list[dict[int, int]]:
    rows: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for index, step in enumerate(steps):
        for side, sign in ((step.reactants, -1), (step.products, 1)):
            for name, count in side.items():
                rows[name][index] += sign * count.value
    return null_space(list(rows.values()), range(len(steps))) if len(steps) > 1 else []


def _multiplied(parts: Sequence[tuple[Mapping[Expr, Fraction], Fraction]]) -> Powers:
    result: Powers = defaultdict(Fraction)
    for powers, exponent in parts:
        for factor, power in powers.items():
            result[factor] += power * exponent
    return {factor: power for factor, power in result.items() if power and factor is not ONE}


def _powers(expr: Expr) -> Powers:
    def visit(current: Expr, args: list[Powers]) -> Powers:
        if current.op in ("mul", "div"):
            return _multiplied(
                [(args[0], Fraction(1)), (args[1], Fraction(1 if current.op == "mul" else -1))]
            )
        if current.op == "sqrt" or (current.op == "pow" and current.args[1].op == "number"):
            exponent = Fraction(current.args[1].value if current.op == "pow" else 0.5)
            return _multiplied([(args[0], exponent.limit_denominator(10**6))])
        return {current: Fraction(1)}

    return fold([expr], visit)[0]


def _as_formula(powers: Mapping[Expr, Fraction]) -> Expr:
    above, below = (
        product(
            factor ** number(float(abs(power)))
            for factor, power in powers.items()
            if power * sign > 0
        )
        for sign in (1, -1)
    )
    return above / below


def _unbalanced(cycle: Sequence[Reaction], left: Powers, hint: str | None) -> StudyError:
    message = (
        f"the cycle {listing(map(_label, cycle), most=12)} is in detailed balance only if "
        f"`{formula(_as_formula(left))}` is 1, so one more constant has to follow from the rest"
    )
    driven = "for a driven cycle, give a reaction `kr` in place of `Kd`"
    return mistake("cycle", message, cycle[-1].span, f"{hint}; {driven}" if hint else driven)
