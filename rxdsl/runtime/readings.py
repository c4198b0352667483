"""Runs the rows of an experiment, sharing one trajectory among rows that differ only in time."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rxdsl.model.course import PHASE, Course
from rxdsl.model.expr import CONDITIONS, TIME, Expr, depending_on, post_order, symbols
from rxdsl.model.frame import Array, Frame, groups
from rxdsl.model.functions import FUNCTIONALS
from rxdsl.model.numeric import evaluate
from rxdsl.runtime.request import AT_THE_END
from rxdsl.symbolic.relative_scale import select_relative_parts

LOG_SCALE_NOISES = ("lognormal", "loglaplace", "poisson")


def simulated_parts(course: Course, formulas: list[Expr]) -> tuple[Expr, ...]:
    """The largest parts that need a simulation and are the same for all rows of a trajectory."""
    traced = {part for part in post_order(formulas) if part.op in FUNCTIONALS}
    moving = depending_on(
        formulas, {*course.species, *course.kept, *course.variates, TIME, PHASE, *traced}
    )
    by_row = {*course.experiment.frame.values, *course.experiment.results}
    for part in post_order(formulas, traced):
        if not by_row.isdisjoint(part.args):
            by_row.add(part)
    parts, seen, pending = [], set(), formulas[::-1]
    while pending:
        part = pending.pop()
        if part in moving and part not in seen:
            seen.add(part)
            if part in by_row or part.op in CONDITIONS:
                pending += part.args
            else:
                parts.append(part)
    return tuple(parts)


def protocol_symbols(course: Course, outputs: tuple[Expr, ...]) -> set[Expr]:
    """What decides a trajectory, apart from where it ends."""
    exprs = [
        course.start,
        *course.initial.values(),
        *(phase.end for phase in course.phases[:-1]),
        *outputs,
    ]
    exprs += [part for variate in course.variates.values() for part in variate.shape]
    exprs += [value for phase in course.phases for value in phase.changes.values()]
    exprs += [course.meaning[key] for key in course.meaning if key.value in course.model.quantities]
    exprs += [
        part for event in course.events for part in (event.trigger, *event.assignments.values())
    ]
    return set(symbols(*exprs))


@dataclass(frozen=True, slots=True)
class Trajectories:
    outputs: tuple[Expr, ...]
    rows: Array  # the row of each trajectory that runs longest
    values: dict[Expr, Array]  # by trajectory
    times: Array
    of_row: tuple[Array, Array]  # each row's trajectory, and its place in that one's times
    relative: tuple[Expr, ...] = ()  # the outputs that are read on a log scale


def find_relative_parts(course: Course, name: str, parts: Collection[Expr]) -> set[Expr]:
    """The `parts` of an observation whose relative error matters, however small they are."""
    formula = course.readings[name]
    noise = course.experiment.noises.get(name)
    is_noise_level = name.endswith(" noise")  # residuals are divided by it
    if noise in LOG_SCALE_NOISES or is_noise_level:
        return {part for part in post_order([formula]) if part in parts}
    return select_relative_parts(formula, parts)


@lru_cache(maxsize=64)
def trajectories(course: Course, frame: Frame) -> Trajectories:
    outputs = simulated_parts(course, list(course.readings.values()))
    parts = {*outputs, *course.experiment.results}
    on_log_scale = {
        part for name in course.readings for part in find_relative_parts(course, name, parts)
    }
    relative = tuple(output for output in outputs if output in on_log_scale)
    used, stops = (
        protocol_symbols(course, outputs),
        [course.start, *(phase.end for phase in course.phases)],
    )
    last = [leaf for leaf in symbols(stops[-1]) if leaf in frame.values]
    shared = bool(last) and all(leaf in frame.values for leaf in symbols(*stops))
    deciding = [key for key in frame.values if key in used or (key in last and not shared)]
    first, group = groups([frame.values[key] for key in deciding], frame.size)
    if not shared:
        values = {key: frame.values[key][first] for key in deciding}
        return Trajectories(
            outputs, first, values, AT_THE_END, (group, np.zeros_like(group)), relative
        )
    (ends,) = evaluate([stops[-1]], frame.values)
    pairs, row_of_pair, pair_of_row = np.unique(np.array([group, ends]).T, True, True, axis=0)
    owner = pairs[:, 0].astype(int)
    place = np.arange(len(pairs)) - np.searchsorted(owner, owner)
    times = np.full((len(first), place.max() + 1), np.nan)
    times[owner, place] = pairs[:, 1]
    longest = row_of_pair[np.searchsorted(owner, np.arange(len(first)), "right") - 1]
    values = {key: frame.values[key][longest] for key in (*deciding, *last)}
    return Trajectories(
        outputs, longest, values, times, (group, place[pair_of_row.ravel()]), relative
    )
