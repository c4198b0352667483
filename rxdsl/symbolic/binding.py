"""Recognises a network of reversible binding steps, and writes each complex by its parts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from rxdsl.model.course import Course
from rxdsl.model.expr import ONE, Expr, product, symbol
from rxdsl.model.network import MassAction, Model, Reaction, Side


@dataclass(frozen=True, slots=True)
class Binding:
    """At equilibrium, a species is its constant times the product of its free components."""

    components: list[Expr]
    composition: Mapping[Expr, Mapping[Expr, int]]
    constants: Mapping[Expr, Expr]
    fluxes: list[tuple[Expr, Expr]]  # both ways through each step
    speeds: list[Expr]  # positive unless a step is blocked


def _reversible_steps(model: Model) -> list[tuple[Reaction, Reaction]] | None:
    unpaired: dict[tuple[object, object], Reaction] = {}
    steps = []
    for reaction in model.reactions:
        left, right = frozenset(reaction.reactants.items()), frozenset(reaction.products.items())
        if not isinstance(reaction.law, MassAction) or (left, right) in unpaired:
            return None
        if (right, left) in unpaired:
            steps.append((unpaired.pop((right, left)), reaction))
        else:
            unpaired[left, right] = reaction
    return None if unpaired else steps


def _lone_species(side: Side, model: Model) -> str | None:
    return next(
        (n for n, count in side.items() if len(side) == 1 and count is ONE and n in model.species),
        None,
    )


def binding_network(course: Course) -> Binding | None:
    """None unless every complex can fall apart into components, with nothing else's help."""
    model = course.model
    steps = _reversible_steps(model)
    if not steps or model.derivatives or course.events:
        return None
    if len(set(course.units.values())) > 1 or course.diluted:
        return None  # totals are plain sums only in one compartment of fixed size
    formed: list[tuple[str, Reaction, Reaction]] = [
        (name, making, breaking)
        for step in steps
        for making, breaking in (step, step[::-1])
        if (name := _lone_species(making.products, model))
    ]
    assembled = {name for name, making, _ in formed if not _lone_species(making.reactants, model)}
    candidates = sorted(model.species, key=assembled.__contains__)
    made: dict[str, Counter[str]] = {}
    constants: dict[str, Expr] = {}

    def parts(side: Side) -> Counter[str]:
        counts = (
            made[name] for name, n in side.items() if name in made for _ in range(int(n.value))
        )
        return sum(counts, Counter())

    components, makeable = [], {name for name, _, _ in formed}
    for candidate in sorted(candidates, key=makeable.__contains__):
        if candidate in made:
            continue
        components.append(candidate)
        made[candidate], constants[candidate], progress = Counter([candidate]), ONE, True
        while progress:
            progress = False
            for name, making, breaking in formed:
                if name not in made and all(
                    n in made or n in model.inputs for n in making.reactants
                ):
                    powers = (constants.get(n, symbol(n)) ** k for n, k in making.reactants.items())
                    constants[name] = product([_constant(making) / _constant(breaking), *powers])
                    made[name], progress = parts(making.reactants), True
    if any(parts(step.reactants) != parts(step.products) for step, _ in steps):
        return None
    fluxes = course.expand(reaction.flux for step in steps for reaction in step)
    return Binding(
        [symbol(name) for name in components],
        {
            symbol(name): {symbol(part): n for part, n in counts.items()}
            for name, counts in made.items()
        },
        dict(zip(map(symbol, constants), course.expand(constants.values()), strict=True)),
        list(zip(fluxes[::2], fluxes[1::2], strict=True)),
        course.expand(_constant(forward) * _constant(back) for forward, back in steps),
    )


def _constant(reaction: Reaction) -> Expr:
    assert isinstance(reaction.law, MassAction)
    return reaction.law.constant
