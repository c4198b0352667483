"""Unbiased rounding of amounts to whole molecules, at random in each replicate."""

import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from rxdsl.diagnostics import mistake
from rxdsl.engines.random import hash_to_uniform
from rxdsl.engines.rows import RANDOM, Stores
from rxdsl.model.course import Course
from rxdsl.model.expr import (
    ONE,
    ZERO,
    Expr,
    apply,
    as_number,
    depending_on,
    larger,
    number,
    post_order,
    select,
    smaller,
    symbol,
    symbols,
    total,
)
from rxdsl.model.frame import Array
from rxdsl.model.functions import FUNCTIONALS, floor
from rxdsl.model.numeric import evaluate
from rxdsl.symbolic.rates import ROUNDING_NOISE, omega
from rxdsl.symbolic.structure import conservation_laws


def get_unit_count(course: Course, species: Expr) -> Expr:
    """The number of molecules in one unit of a species' state."""
    return omega(course.model) * course.units[species]


@lru_cache(maxsize=16)
def round_amounts(course: Course, perturbed: bool = False) -> Course:
    """Round each concentration that a course assigns, up or down so that its mean is exact.

    Amounts in molecules must be whole already. With `perturbed`, those that may depend on a
    parameter are rounded too, since a finite difference moves them off the whole numbers.
    """
    in_molecules = omega(course.model) is ONE
    if in_molecules and not perturbed:
        return course
    variables = {*map(symbol, course.model.free_parameters), *course.kept}
    salts: dict[tuple[int, Expr], int] = {}

    def round_assignments(
        site: int, values: Mapping[Expr, Expr], factors: Mapping[Expr, Expr]
    ) -> Stores:
        rounded_already = depending_on(values.values(), RANDOM[:1])
        parametric = depending_on([*values.values(), *course.units.values()], variables)
        scales = {
            row: get_unit_count(course, row) * factors.get(row, ONE)
            for row, value in values.items()
            if row in course.initial
            and value not in rounded_already
            and (not in_molecules or value in parametric or course.units[row] in parametric)
        }
        counts = {row: values[row] * scale for row, scale in scales.items()}
        groups = _list_conserved_groups(course) if len(counts) > 1 else []
        if site and _is_transfer(counts, scales):
            groups = [list(counts), *groups]
        whole = _round_counts(
            counts, groups, lambda row: hash_to_uniform(salts.setdefault((site, row), len(salts)))
        )
        return {**values, **{row: count / scales[row] for row, count in whole.items()}}

    return replace(
        course,
        initial=round_assignments(0, course.initial, {}),
        phases=tuple(
            replace(phase, changes=round_assignments(site, phase.changes, {}))
            for site, phase in enumerate(course.phases, 1)
        ),
        events=tuple(
            replace(event, assignments=round_assignments(site, event.assignments, event.factors))
            for site, event in enumerate(course.events, 1 + len(course.phases))
        ),
    )


def round_initial_counts(course: Course) -> Stores:
    """Initial counts, rounded without randomness. Conserved totals that are whole stay exact."""
    counts = {row: value * get_unit_count(course, row) for row, value in course.initial.items()}
    return _round_counts(counts, _list_conserved_groups(course), lambda _: number(0.5))


def require_whole_totals(course: Course, rtol: float, subject: str, alternative: str) -> None:
    """Refuse a conserved total that rounding changes by more than `rtol` of itself.

    Such a total is never forgotten, so one rounding does not represent the amounts as written.
    `subject` names what needs whole totals, and `alternative` is the remedy that keeps the amounts.
    """
    model = course.model
    if omega(model) is ONE or not course.variates.keys().isdisjoint(
        symbols(*course.initial.values())
    ):
        return
    values = {**model.values, **course.experiment.frame.values}

    def tabulate(exprs: Iterable[Expr]) -> dict[str, Array]:
        size = course.experiment.frame.size
        columns = (np.broadcast_to(column, size) for column in evaluate(exprs, values))
        return dict(zip(model.species, columns, strict=True))

    scales = tabulate(get_unit_count(course, row) for row in course.species)
    amounts = tabulate(course.initial.values())
    rounded = tabulate(round_initial_counts(course).values())
    for law in conservation_laws(model):
        weights = np.array([*law.values()])
        counts = np.array([amounts[name] * scales[name] for name in law])
        errors = np.array([rounded[name] for name in law]) - counts
        failed_rows = np.flatnonzero(np.abs(weights @ errors) > rtol * (np.abs(weights) @ counts))
        if failed_rows.size:
            row_index = failed_rows[0]
            species_index = np.abs(errors[:, row_index]).argmax()
            name = [*law][species_index]
            count = counts[species_index, row_index]
            whole_count = max(round(count), 1)
            raise mistake(
                "count",
                f"`{name}` starts at {count:.4g} molecules and is in a conserved total, "
                f"which must be a whole number for {subject}",
                model.species[name].span,
                f"write `{name} = {whole_count / scales[name][row_index]:.10g}` for a count of "
                f"{whole_count}, or {alternative}",
            )


@lru_cache(maxsize=16)
def _list_conserved_groups(course: Course) -> list[list[Expr]]:
    """The species that have equal weight in a conservation law."""
    groups: dict[tuple[int, int], list[Expr]] = {}
    for index, law in enumerate(conservation_laws(course.model)):
        for name, weight in law.items():
            groups.setdefault((index, weight), []).append(symbol(name))
    return list(groups.values())


def _is_transfer(counts: Stores, scales: Stores) -> bool:
    """Whether assigning `counts` leaves their sum unchanged, as tested at one random point."""
    sums = [total(counts.values()), total(row * scale for row, scale in scales.items())]
    if len(counts) < 2 or any(part.op in FUNCTIONALS for part in post_order(sums)):
        return False
    generator = random.Random(0)
    new_sum, old_sum = evaluate(sums, {leaf: generator.uniform(1, 2) for leaf in symbols(*sums)})
    return math.isclose(new_sum, old_sum)


def _round_counts(
    counts: Stores, groups: Iterable[Collection[Expr]], get_uniform: Callable[[Expr], Expr]
) -> Stores:
    """Round so that the sum over each group, too, goes to a neighbouring whole number.

    Each species is rounded conditionally on the error of the sum before it in its group
    (sequential dependent rounding), and independently of all other groups. Species that groups
    share come first, so that a later group can continue from an earlier one's partial sum.
    """
    members = [[row for row in group if row in counts] for group in groups]
    group_counts = Counter(row for group in members for row in group)
    rounded: Stores = {}
    # (error of a partial sum, next species) -> error of the sum that includes that species
    extended_errors: dict[tuple[Expr, Expr], Expr] = {}
    for group in [*members, *([row] for row in counts)]:
        error = ZERO
        for row in sorted(group, key=lambda row: (row not in rounded, -group_counts[row])):
            if row not in rounded:
                rounded[row], own_error = _round_count(counts[row], error, get_uniform(row))
                extended_errors[ZERO, row] = own_error
                extended_errors[error, row] = error + own_error
            error = extended_errors.get((error, row), error)
    return rounded


def _round_count(count: Expr, sum_error: Expr, uniform: Expr) -> tuple[Expr, Expr]:
    """Return the whole count and its error, `count` minus that.

    `sum_error` is the error of an unbiased rounding of a sum, which this count is added to.
    A negative or undefined `count` is returned as it is, for the engine to report.
    """
    noise = larger(ROUNDING_NOISE, 1e-12 * count)
    lower = floor(count + noise)
    fraction = select((count > 0) & (count - lower > noise), count - lower, 0)
    carry = as_number(uniform * (1 - apply("abs", sum_error)) < fraction + smaller(sum_error, 0))
    return select(count >= -noise, lower + carry, count), fraction - carry
