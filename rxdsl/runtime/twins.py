"""Courses for finite differences of random paths."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from rxdsl.model.course import PHASE, SETTLING, Course
from rxdsl.model.expr import TIME, ZERO, Expr, larger, smaller, substitute, symbol
from rxdsl.model.network import Event, RateLaw
from rxdsl.runtime.counting import propensities


def twin(row: Expr) -> Expr:
    return symbol(f"twin of {row.value}")


def twins_of(course: Course) -> dict[Expr, Expr]:
    targets = (row for event in course.events for row in event.assignments)
    own = [
        *course.species,
        *course.kept,
        *targets,
        *course.variates,
        *map(symbol, course.model.free_parameters),
    ]
    return {row: twin(row) for row in own if row not in (TIME, PHASE, SETTLING)}


@lru_cache(maxsize=16)
def coupled(course: Course) -> Course:
    """Two copies of the system, each with parameters of its own, whose reactions share a clock for
    as much of their rates as they have in common (Anderson 2012).
    """
    model, twins = course.model, twins_of(course)

    def copy(exprs: list[Expr]) -> list[Expr]:
        return substitute(exprs, twins)

    def copied(stores: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
        return dict(zip(copy([*stores]), copy([*stores.values()]), strict=True))

    def renamed(side: Mapping[str, Expr]) -> dict[str, Expr]:
        return {
            twin(symbol(name)).value: count for name, count in side.items() if name in model.species
        }

    def second(event: Event) -> Event:
        moved = event.mapped(copy)
        return replace(moved, assignments=copied(event.assignments), factors=copied(event.factors))

    reactions, rates = [], []
    for one, rate, other in zip(
        model.reactions, propensities(course), copy(propensities(course)), strict=True
    ):
        own, left, right = (
            replace(one, law=RateLaw(ZERO)),
            renamed(one.reactants),
            renamed(one.products),
        )
        reactions += [
            replace(own, reactants={**one.reactants, **left}, products={**one.products, **right}),
            own,
            replace(own, reactants=left, products=right),
        ]
        rates += [smaller(rate, other), larger(rate - other, 0), larger(other - rate, 0)]
    species = {twin(symbol(name)).value: quantity for name, quantity in model.species.items()}
    places = {
        twin(symbol(name)).value: place
        for name, place in model.places.items()
        if name in model.species
    }
    return replace(
        course,
        model=replace(
            model,
            species={**model.species, **species},
            reactions=tuple(reactions),
            places={**model.places, **places},
        ),
        initial={**course.initial, **copied(course.initial)},
        phases=tuple(
            replace(phase, changes={**phase.changes, **copied(phase.changes)})
            for phase in course.phases
        ),
        events=tuple(chain(course.events, map(second, course.events))),
        variates={
            **course.variates,
            **{
                twin(row): replace(one, shape=tuple(copy([*one.shape])))
                for row, one in course.variates.items()
            },
        },
        propensities=tuple(rates),
    )
