"""What can be known of a course at the study's own values, before it runs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from rxdsl import limits
from rxdsl.diagnostics import Problems, StudyError, listing, mistake
from rxdsl.model.course import PHASE, Course
from rxdsl.model.expr import (
    CONDITIONS,
    TIME,
    ZERO,
    Expr,
    depending_on,
    number,
    post_order,
    substitute,
    symbol,
    symbols,
)
from rxdsl.model.frame import Array, row_value
from rxdsl.model.functions import FUNCTIONALS
from rxdsl.model.network import MassAction
from rxdsl.model.numeric import evaluate
from rxdsl.resources import free_memory
from rxdsl.runtime.cells import drawn
from rxdsl.runtime.counting import require_countable
from rxdsl.runtime.failures import backwards, uncountable
from rxdsl.runtime.noise import random_rows
from rxdsl.runtime.premises import require_continuous_rates
from rxdsl.runtime.request import stream_key
from rxdsl.symbolic.rates import countable, rates_of_change, to_count

NOTABLE_ROUNDING = 1e-6  # of a count
MIN_TOTAL_COUNT = 0.01  # of all initial amounts; less suggests wrong units
PROBED_CELLS = 10_000
SURELY_FITS, COPIES = 2**25, 3  # bytes, and how many times their size the work on results needs


def stops(course: Course) -> list[Array]:
    """The start time, then the end of each phase, in each row."""
    frame, exprs = course.experiment.frame, [course.start, *(phase.end for phase in course.phases)]
    values = evaluate(exprs, {**course.model.values, **frame.values})
    times = [np.broadcast_to(time, frame.size) for time in values]
    for phase, start, end in zip(course.phases, times, times[1:], strict=False):
        for row in np.flatnonzero(~(((start <= end) | phase.settles) & np.isfinite(start + end)))[
            :1
        ]:
            found = backwards(start[row], end[row], phase.span)
            read = [name for name in frame.conditions if row_value(name) in symbols(phase.end)]
            if (
                read
                and frame.table is not None
                and frame.lines is not None
                and frame.table.has(read[0])
            ):
                place = frame.table.place(frame.lines[row], read[0])
                found = replace(found, message=f"{found.message} ({place})", hint="see `start at`")
            raise StudyError(found)
    return times


@lru_cache(maxsize=64)
def require_engine(course: Course, engine: str) -> None:
    """Refuse what an engine cannot do with this course."""
    model, settling = course.model, [i for i, phase in enumerate(course.phases) if phase.settles]
    if course.variates:
        _require_positive_constants(course)
    if engine != "ode":
        require_countable(model)
        if engine == "lna":
            require_linear_noise(course)
        elif settling:
            hint = "stochastic paths never rest; run them for a while first"
            raise mistake(
                "engine", "`settle` needs `engine = ode`", course.phases[settling[0]].span, hint
            )
    # `equilibrate` lets the time pass before it settles.
    settling = [
        i
        for i in settling
        if not i or course.phases[i - 1].recorded or course.phases[i - 1].settles
    ]
    for event in course.events if settling else ():
        if event.delay is not ZERO and TIME not in symbols(event.trigger):
            message = (
                f"time stands still while settling, so `{event.name}` could not wait for its delay"
            )
            raise mistake(
                "time", message, event.span, "use a long `run until` in place of `settle`"
            )
    for index in settling:
        slopes = substitute(course.expand(rates_of_change(model)), {PHASE: number(index)})
        if TIME in symbols(*slopes):
            inputs = {
                n: substitute([course.meaning[symbol(n)]], {PHASE: number(index)})[0]
                for n in model.inputs
            }
            culprits = [name for name, meaning in inputs.items() if TIME in symbols(meaning)]
            message = (
                "there is no steady state while "
                f"{listing(culprits) if culprits else 'a rate'} varies in time"
            )
            raise mistake(
                "time",
                message,
                course.phases[index].span,
                "`set` the input to a number first, or use `equilibrate`",
            )


def _require_positive_constants(course: Course) -> None:
    model, frame = course.model, course.experiment.frame
    values: dict[Expr, Any] = {**model.values, **{key: x[0] for key, x in frame.values.items()}}
    values |= drawn(course, values, stream_key(0, "probe"), np.arange(PROBED_CELLS))
    laws = [(one, one.law.constant) for one in model.reactions if isinstance(one.law, MassAction)]
    for (reaction, _), constant in zip(laws, course.expand(k for _, k in laws), strict=True):
        read = {*symbols(constant)} - {PHASE}
        if read.isdisjoint(course.variates) or not read <= values.keys():
            continue
        (found,) = evaluate([constant], {**values, PHASE: np.arange(len(course.phases))[:, None]})
        if share := (np.atleast_2d(found) < 0).any(axis=0).mean():
            message = (
                f"the rate constant of `{reaction.name}` is negative in about {share:.2%} of cells"
            )
            raise mistake("value", message, course.experiment.span, "use `lognormal` or `gamma`")


def require_linear_noise(course: Course, most: int = limits.NOISY_SPECIES) -> None:
    span, hint = course.experiment.span, "use `engine = langevin`"
    changes = [value for phase in course.phases for value in phase.changes.values()]
    assigned = [value for event in course.events for value in event.assignments.values()]
    traced = any(
        part.op in FUNCTIONALS for part in post_order([*changes, *course.readings.values()])
    )
    timed = all(
        {*course.species}.isdisjoint(symbols(event.trigger)) and event.delay is ZERO
        for event in course.events
    )
    refused = {
        f"over {most} species": len(course.species) > most,
        "`integral`, `peak` or `time_of_peak`": traced,
        "an event that has a delay or waits for a species": not timed,
        "a threshold on a species in a readout or a `set`": _has_threshold(
            [*changes, *assigned, *course.readings.values()], course
        ),
        "values that differ between cells": course.variates,
        "a compartment that changes size": course.diluted,
    }
    for what in (what for what, present in refused.items() if present):
        raise mistake("engine", f"the linear noise approximation cannot follow {what}", span, hint)
    require_continuous_rates(course)


def _has_threshold(formulas: list[Expr], course: Course) -> bool:
    """A test of the sign that only picks a formula, as in `round`, is no jump."""
    random = depending_on(formulas, set(random_rows(course)))
    return any(
        part.op == "select"
        and (test := part.args[0]) in random
        and not (ZERO in test.args and not random.isdisjoint(part.args[1:]))
        for part in post_order(formulas)
    ) or any(formula.op in CONDITIONS and formula in random for formula in formulas)


def check_counts(course: Course, given: Mapping[Expr, Any] | None = None) -> list[str]:
    """Refuse initial amounts that cannot be counted, and describe those that get rounded."""
    model, problems, rounded = course.model, Problems(), []
    require_countable(model)
    exprs = [
        part
        for row, value in course.initial.items()
        for count in [to_count(course, row, value)]
        for part in (value * course.units[row], count, countable(count))
    ]
    if not course.variates.keys().isdisjoint(symbols(*exprs)):
        return []  # each cell is checked as it starts
    values = evaluate(exprs, {**model.values, **course.experiment.frame.values, **(given or {})})
    for index, species in enumerate(course.species):
        amounts, counts, fine = np.broadcast_arrays(
            *map(np.atleast_1d, values[3 * index : 3 * index + 3])
        )
        amount, count, allowed = (part[fine.argmin()] for part in (amounts, counts, fine))
        exact = amount * model.settings.omega
        with problems:
            if not allowed:
                raise StudyError(uncountable(model, species.value, amount))
            if abs(exact - count) > NOTABLE_ROUNDING * exact:
                rounded.append(
                    f"`{species.value}` = {amount:.6g} {model.settings.amounts} is {exact:.7g} "
                    f"molecules, rounded to {int(exact)} or {int(exact) + 1} at random in each "
                    "replicate."
                )
    problems.raise_if_any()
    total_count = sum(map(np.max, values[::3])) * (model.settings.omega or 1)
    if rounded and total_count < MIN_TOTAL_COUNT:
        message = f"almost every replicate would start with no molecules: {rounded[0].rstrip('.')}"
        hint = (
            model.settings.declared_amounts
            and f"the file's own units mean {model.settings.declared_amounts}"
        )
        raise mistake("count", message, hint=hint or "check `amounts` and `volume`")
    return rounded


def require_room(jobs: int, times: int, outputs: int) -> None:
    size = 8 * jobs * (times * outputs + 2)
    if size < SURELY_FITS:
        return
    most, why = min(
        (limits.OUTPUT_BYTES, "the limit is"), (free_memory() / COPIES, "there is room for")
    )
    if size > most:
        each = (
            f"{times:,} times and {outputs:,} outputs"
            if min(times, outputs) > 1
            else f"{times * outputs:,} values"
        )
        message = (
            f"{jobs:,} runs of {each} need {size / 2**30:,.1f} GB; {why} {most / 2**30:.2g} GB"
        )
        raise mistake("limit", message, hint="ask for fewer of one of them")
