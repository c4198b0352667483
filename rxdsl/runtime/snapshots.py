"""Data on single cells: the rows that repeat a condition and a time are one distribution."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rxdsl.diagnostics import Span, mistake
from rxdsl.model.course import Course
from rxdsl.model.expr import symbols
from rxdsl.model.frame import ROW, Array, Frame, comparable, groups
from rxdsl.model.numeric import evaluate
from rxdsl.model.scope import data_column
from rxdsl.runtime.sampling import Batch, Term
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from rxdsl.runtime.outcomes import Outcomes


def replicates_in(batch: Batch, courses: Iterable[Course], span: Span, least: int) -> int:
    counts = {batch.manner.replicates_of(course) for course in courses}
    if len(counts - {1}) > 1:
        raise mistake("cells", "these experiments have different numbers of replicates", span)
    if max(counts) < least:
        hint = "give the experiment or the analysis `engine = ssa` and `replicates = 1000`"
        message = "this needs several replicates that differ, by random paths or by `set … ~`"
        raise mistake("cells", message, span, hint)
    return max(counts)


def compute_replicate_statistic(
    batch: Batch,
    statistic: Callable[[Batch], Array],
    plans: Iterable[tuple[Course, Frame]],
    span: Span,
) -> Array:
    """Evaluate `statistic`, and refuse it under `lna` if it needs a joint distribution.

    There each readout's replicates are its own quantiles, in rising order. A statistic of one
    readout at a time is the same when each of them is shuffled.
    """
    value = statistic(batch)
    plans = list(plans)
    if all(batch.manner.engine_of(course) != "lna" for course, _ in plans):
        return value
    generator = np.random.default_rng(0)
    simulated: dict[object, Any] = {plan: dict(batch.simulated(*plan)) for plan in plans}
    for course, frame in plans:
        if batch.manner.engine_of(course) == "lna":
            for output, quantiles in simulated[course, frame].items():
                simulated[course, frame][output] = generator.permuted(quantiles, axis=0)
    shuffled = statistic(replace(batch, _done=simulated))
    # A mean can cancel to rounding noise, which depends on the order of summation.
    magnitudes = (
        np.abs(x).max(initial=0, where=np.isfinite(x))
        for plan in plans
        for x in simulated[plan].values()
    )
    if (np.abs(value - shuffled) > 1e-6 * np.abs(value) + 1e-13 * max(magnitudes)).any():
        raise mistake(
            "engine",
            "`lna` gives each readout's own distribution, and this statistic combines several",
            span,
            "`observe` the combination in the experiment, or use `engine = langevin`",
        )
    return value


@dataclass(frozen=True, eq=False)
class Snapshot:
    course: Course
    name: str
    label: str
    term: Term
    row: int  # of the term
    values: Array  # that the data have, in rising order
    levels: Array  # the share of the data up to each
    span: Span

    def cells(self, batch: Batch) -> Array:
        """By (replicate, sample)."""
        return batch.cells(self.term, replicates_in(batch, [self.course], self.span, 2))[
            ..., self.row
        ]

    def distance(self, batch: Batch) -> Array:
        """Wasserstein's: the area between the two quantile functions."""
        cells = np.sort(self.cells(batch).T, axis=1)
        edges = np.unique(np.append(np.linspace(0, 1, cells.shape[1] + 1), self.levels))
        middles = (edges[1:] + edges[:-1]) / 2
        own = np.minimum((middles * cells.shape[1]).astype(int), cells.shape[1] - 1)
        return (
            np.abs(cells[:, own] - self.values[np.searchsorted(self.levels, middles)])
            * np.diff(edges)
        ).sum(axis=1)


def snapshots(
    outcomes: Outcomes, course: Course, weight: tree.Node | None, span: Span
) -> list[Snapshot]:
    """One for each observed name and each set of conditions."""
    frame, found = course.experiment.frame, []
    first, group = groups([comparable(cells) for cells in frame.conditions.values()], frame.size)
    distinct, weights = frame.take(first), _weights(course, weight)
    for name, comparison in course.experiment.comparisons.items():
        formula = course.readings[f"{name} data"]
        if comparison.noise or not set(symbols(formula)) <= frame.values.keys():
            hint = "for measurement error, draw it: `set error ~ normal(0, 2)`, and observe the sum"
            raise mistake(
                "cells",
                f"`wasserstein` needs plain data for `{name}`, with no noise model",
                span,
                hint,
            )
        term, data = (
            outcomes.reading(course, name, distinct, span),
            np.broadcast_to(evaluate([formula], frame.values)[0], frame.size),
        )
        rows = course.experiment.measured(name)
        rows = rows[weights[rows] > 0]
        for row in np.unique(group[rows]).tolist():
            values, place = np.unique(data[own := rows[group[rows] == row]], return_inverse=True)
            below = np.bincount(place, weights[own]).cumsum()
            found.append(
                Snapshot(
                    course, name, distinct.label(row), term, row, values, below / below[-1], span
                )
            )
    if weight is None:
        _refuse_histogram(course, found, span)
    if not found:
        raise mistake("cells", f"no cell of `{course.experiment.name}` has any weight", span)
    outcomes.uses.snapshots |= dict.fromkeys(found)
    outcomes.uses.statistics["wasserstein"] = None
    return found


def _refuse_histogram(course: Course, found: list[Snapshot], span: Span) -> None:
    """Values are evenly spaced and come once each, and an unread column may count them."""
    frame, gaps = (
        course.experiment.frame,
        np.concatenate([[], *(np.diff(one.values) for one in found)]),
    )
    rows = sum(len(course.experiment.measured(name)) for name in course.experiment.comparisons)
    if frame.table is None or len(gaps) < 5 or rows > len(gaps) + len(found):
        return
    for name in frame.table.headings if np.isclose(gaps, gaps.min()).mean() > 0.6 else ():
        if not any(
            key.value.casefold() == f"{ROW}{name}".casefold() for key in frame.values
        ) and frame.table.is_numeric(name):
            cells = np.nan_to_num(frame.table.numbers(name, True))
            if (cells >= 0).all() and (np.diff(cells) < 0).any():
                message = f"these data look like a histogram, in which `{name}` counts the cells"
                column = name if name.isidentifier() else f'"{name}"'
                hint = f"add `weight = data.{column}`, or `weight = 1` if each row is one cell"
                raise mistake("cells", message, span, hint)


def _weights(course: Course, written: tree.Node | None) -> Array:
    frame = course.experiment.frame
    if written is None or written.span.text == "1":
        return np.ones(frame.size)
    if (column := data_column(written)) is None or frame.table is None or frame.lines is None:
        raise mistake(
            "argument", "`weight` is a column of the data, such as `data.cells`", written.span
        )
    frame.column(column.name, column.span)
    weights = np.nan_to_num(frame.table.numbers(column.name, True)[frame.lines])
    for line in frame.lines[weights < 0][:1]:
        raise mistake("data", "a weight cannot be negative", frame.table.span(line, column.name))
    return weights
