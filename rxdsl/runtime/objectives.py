"""Objectives: one number for how far experiments are from their data."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rxdsl.diagnostics import Span, listing, mistake
from rxdsl.model.course import Course
from rxdsl.model.frame import Array, comparable, groups, row_value
from rxdsl.model.grids import read_grid
from rxdsl.runtime.sampling import Batch, Term
from rxdsl.runtime.snapshots import Snapshot, snapshots
from rxdsl.stats.objectives import JOINED, OBJECTIVES, Fit, curve_distance
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from rxdsl.runtime.outcomes import Outcomes

NAMES = (*OBJECTIVES, "curve_distance", "wasserstein")


def fit_of(
    outcomes: Outcomes, course: Course, name: str, span: Span
) -> tuple[Callable[[Batch], Fit], int]:
    """One observed series beside its data, and what it costs."""
    frame, comparison = course.experiment.frame, course.experiment.comparisons[name]
    names = [key for key in (name, f"{name} data", f"{name} noise") if key in course.readings]
    terms, rows = (
        [outcomes.reading(course, key, frame, span) for key in names],
        course.experiment.measured(name),
    )
    outcomes.uses.series[course, name] = None
    grouping = None if comparison.grouping is None else frame.values[comparison.grouping][rows]
    chosen = slice(None) if len(rows) == frame.size else rows

    repeats = len(
        groups([comparable(cells[rows]) for cells in frame.conditions.values()], len(rows))[0]
    ) < len(rows)

    def fit(batch: Batch) -> Fit:
        if repeats and course.is_random(batch.manner.engine_of(course)):
            message = (
                f"rows of `{course.experiment.name}` that repeat a condition are different cells, "
                "and comparing them point by point would favour a model with too little noise"
            )
            raise mistake("cells", message, span, "use `wasserstein`")
        model, data, *spread = (batch(term)[:, chosen] for term in terms)
        data = np.atleast_2d(batch.manner.synthetic.get((course.experiment.name, name), data))
        return Fit.of(model, data, comparison.noise, spread[0] if spread else np.ones(1), grouping)

    return fit, terms[0].cost


def called(outcomes: Outcomes, call: tree.Call) -> Term:
    name = call.function.name
    named = [item for item in call.arguments if isinstance(item, tree.Binding)]
    listed = [item for item in call.arguments if not isinstance(item, tree.Binding)]
    listed = [
        part for item in listed for part in (item.items if isinstance(item, tree.List) else [item])
    ]
    courses = list(dict.fromkeys(map(outcomes.course, listed)))
    if not listed:
        with_data = (
            course for course in outcomes.courses.values() if course.experiment.comparisons
        )
        courses = [outcomes.usable(course) for course in with_data]
    bare = [course.experiment.name for course in courses if not course.experiment.comparisons]
    if bare or not courses:
        message = f"{listing(bare) if bare else 'the study'} has nothing to compare with"
        raise mistake("no-data", message, call.span, "write `observe y against data.y`")
    if name == "curve_distance":
        if len(named) != 1:
            hint = "as in `curve_distance(binding, ca = logspace(10, 1e6, points = 26))`"
            raise mistake(
                "argument", "`curve_distance` needs one column with its grid", call.span, hint
            )
        curves = [_largest(_distances(outcomes, course, named[0])) for course in courses]
        return replace(_largest(curves), pieces=_pieces(curves, courses))
    if name == "wasserstein":
        for extra in (one for one in named if one.name.name != "weight"):
            raise mistake("argument", "`wasserstein` takes experiments, and a `weight`", extra.span)
        each = [
            snapshots(outcomes, course, named[0].value if named else None, call.span)
            for course in courses
        ]
        parts, count = [_mean_distance(own) for own in each], sum(map(len, each))
        shares = np.array([len(own) / count for own in each])
        return Term(
            None,
            lambda batch: (np.hstack([*map(batch, parts)]) * shares).sum(axis=1, keepdims=True),
            sum(part.cost for part in parts),
            pieces=_pieces(parts, courses),
        )
    if named:
        raise mistake("argument", f"`{name}` takes only experiments", named[0].span)
    series = [(course, key) for course in courses for key in course.experiment.comparisons]
    quiet = [
        f"{c.experiment.name}.{key}" for c, key in series if not c.experiment.comparisons[key].noise
    ]
    if name == "loglik" and quiet:
        message = f"a likelihood needs a noise model for {listing(quiet)}"
        raise mistake("noise", message, call.span, "add `~ normal(sd = …)` to the `observe` line")
    fits = [fit_of(outcomes, course, key, call.span) for course, key in series]
    term = _pooled(name, fits)
    if name in JOINED:
        parts = [
            _pooled(
                name, [fit for fit, (owner, _) in zip(fits, series, strict=True) if owner is course]
            )
            for course in courses
        ]
        sizes = np.array(
            [
                sum(len(c.experiment.measured(key)) for key in c.experiment.comparisons)
                for c in courses
            ]
        )
        term = replace(
            term,
            compute=lambda batch: JOINED[name](
                np.hstack([*map(batch, parts)]), sizes / sizes.sum()
            )[:, None],
            pieces=_pieces(parts, courses),
        )

    def residuals(batch: Batch) -> Array:
        parts = [part for fit, _ in fits for part in fit(batch).squares(name, batch.unmoved)]
        found = np.concatenate(
            [np.broadcast_to(part, (len(batch(term)), part.shape[-1])) for part in parts], axis=1
        )
        return (
            found / np.sqrt(found.shape[1] * batch.unmoved(batch(term)))
            if name == "rmse"
            else found
        )

    return replace(term, squares=(term, residuals)) if name in ("rmse", "chi2", "loglik") else term


def _pooled(name: str, fits: list[tuple[Callable[[Batch], Fit], int]]) -> Term:
    return Term(
        None,
        lambda batch: OBJECTIVES[name]([fit(batch) for fit, _ in fits])[:, None],
        sum(cost for _, cost in fits),
    )


def _mean_distance(own: list[Snapshot]) -> Term:
    return Term(
        None,
        lambda batch: np.mean([one.distance(batch) for one in own], axis=0)[:, None],
        2 * sum(one.term.cost for one in own if not one.row),
    )


def _pieces(terms: list[Term], courses: list[Course]) -> dict[Term, str]:
    """Experiments that read others cannot be run apart."""
    apart = not any(course.experiment.results for course in courses)
    return {
        term: course.experiment.name for term, course in zip(terms, courses, strict=True) if apart
    }


def _largest(terms: list[Term]) -> Term:
    return Term(
        None,
        lambda batch: np.max([batch(term) for term in terms], axis=0),
        sum(term.cost for term in terms),
    )


def _distances(outcomes: Outcomes, course: Course, binding: tree.Binding) -> list[Term]:
    """One for each observed series, and each combination of the other conditions."""
    frame, column, span = course.experiment.frame, binding.name.name, binding.span
    x = frame.column(column, binding.name.span)
    grid, log = read_grid(binding.value, outcomes.names)
    grid = np.unique(grid)
    if column not in frame.conditions or row_value(column) not in frame.values or len(grid) < 2:
        raise mistake(
            "argument", f"`{column}` must be a numeric condition, with two points or more", span
        )
    if log and (x <= 0).any():
        raise mistake(
            "data", f"`{column}` has a value that a log axis cannot show", span, "use `linspace`"
        )
    others = [comparable(frame.conditions[name]) for name in frame.varying if name != column]
    first, group = groups(others, frame.size)
    dense, scale = frame.take(first).crossed(column, grid, log), np.log if log else np.asarray

    def distance(name: str, index: int, rows: Array) -> Term:
        curves = outcomes.reading(course, name, dense, span)
        data = outcomes.reading(course, f"{name} data", frame, span)
        outcomes.uses.series[course, name] = None
        scaled = course.experiment.comparisons[name].grouping is not None
        fit = fit_of(outcomes, course, name, span)[0] if scaled else None
        own = np.searchsorted(course.experiment.measured(name), rows)
        points = slice(index * len(grid), (index + 1) * len(grid))

        def compute(batch: Batch) -> Array:
            y = batch(data)[:, rows] / (fit(batch).factor[:, own] if fit else 1)
            return curve_distance(scale(grid), batch(curves)[:, points], scale(x[rows]), y)[:, None]

        return Term(None, compute, curves.cost // len(first) + 1)

    rows = {name: course.experiment.measured(name) for name in course.experiment.comparisons}
    return [
        distance(name, i, at[group[at] == i])
        for name, at in rows.items()
        for i in np.unique(group[at])
    ]
