"""Leaves out of a course the species that it can never have, and the reactions that need them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import Any

from rxdsl.model.course import Course
from rxdsl.model.expr import ZERO, Expr, fold, post_order, substitute, symbol, symbols
from rxdsl.model.functions import LOGARITHMS
from rxdsl.model.network import initial

MOST_REACTIONS = 5000  # in a larger network the search could cost more than a run


def pruned(course: Course, values: Mapping[Expr, Any]) -> Course:
    """`values` has the starting amounts. One that differs between samples counts as present."""
    starts = [initial(name) for name in course.model.species]
    zero = [key for key in starts if isinstance(x := values.get(key), float) and x == 0]
    return _pruned(course, frozenset(zero))


def absent(course: Course, part: Course) -> dict[Expr, Expr]:
    """What to put into a formula of the whole course, to read it in its pruned part."""
    return {row: ZERO for row in course.species if row not in part.initial}


def find_vanishing(roots: list[Expr], zeros: Collection[Expr]) -> list[bool]:
    """Whether each of `roots` is zero wherever all of `zeros` are."""

    def visit(current: Expr, args: list[bool]) -> bool:
        if current.op == "mul":
            return any(args)
        if current.op in ("add", "sub", "neg"):
            return all(args)
        if current.op == "pow":
            return args[0] and current.args[1].op == "number" and current.args[1].value > 0
        return (
            args[0] if current.op == "div" and not args[1] else current is ZERO or current in zeros
        )

    return fold(roots, visit)


def _find_singular_species(course: Course, zeros: Collection[Expr]) -> set[Expr]:
    """The symbols in each divisor or logarithm that vanishes with `zeros`; limits need them."""
    nodes = post_order([*course.fluxes, *course.readings.values()])
    operands = [node.args[-1] for node in nodes if node.op in ("div", *LOGARITHMS)]
    return set(symbols(*compress(operands, find_vanishing(operands, zeros))))


@lru_cache(maxsize=256)
def _pruned(course: Course, zeros: frozenset[Expr]) -> Course:
    model = course.model
    if course.events or len(model.reactions) > MOST_REACTIONS:
        return course
    empty = find_vanishing([*course.initial.values()], zeros)
    missing = {row for row, is_empty in zip(course.species, empty, strict=True) if is_empty}
    missing -= {row for phase in course.phases for row in phase.changes}
    missing -= {*map(symbol, model.derivatives), *course.diluted}
    missing -= _find_singular_species(course, missing)
    idle = list(range(len(model.reactions)))
    while missing:
        still = find_vanishing([course.fluxes[j] for j in idle], missing)
        if all(still):
            break
        missing -= {
            symbol(n)
            for j, off in zip(idle, still, strict=True)
            if not off
            for n in model.changes[j]
        }
        idle = [j for j, off in zip(idle, still, strict=True) if off]
    if not missing or len(missing) == len(course.species) or len(idle) == len(model.reactions):
        return course
    gone, dropped = dict.fromkeys(missing, ZERO), set(idle)

    def without(formulas: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
        return dict(zip(formulas, substitute(formulas.values(), gone), strict=True))

    part = replace(
        model,
        species={name: one for name, one in model.species.items() if symbol(name) not in missing},
        reactions=tuple(one for j, one in enumerate(model.reactions) if j not in dropped),
    )
    return replace(
        course,
        model=part,
        initial={row: value for row, value in course.initial.items() if row not in missing},
        phases=tuple(replace(phase, changes=without(phase.changes)) for phase in course.phases),
        meaning=without(course.meaning) | gone,
    )
