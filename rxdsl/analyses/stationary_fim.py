"""Fisher's information in the equilibrium distribution, from the master equation."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from rxdsl.analyses.common.arguments import OfExperiment
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.matrices import report_matrix, result_of_matrix
from rxdsl.analyses.common.pathwise import BlindSpots
from rxdsl.diagnostics import mistake
from rxdsl.engines.rows import FAULT_KINDS, Fault
from rxdsl.model.course import PHASE, Course, follow
from rxdsl.model.experiment import Set, Settle
from rxdsl.model.expr import TIME, Expr, number, substitute, symbol, symbols
from rxdsl.model.network import initial
from rxdsl.model.numeric import evaluate
from rxdsl.results.blocks import Array, Block, Curves, Finding, Line
from rxdsl.runtime.counting import propensities, require_countable
from rxdsl.runtime.failures import brief
from rxdsl.runtime.preflight import check_counts
from rxdsl.runtime.readings import trajectories
from rxdsl.runtime.request import AT_THE_END, Request
from rxdsl.runtime.rounding import require_whole_totals, round_initial_counts
from rxdsl.stats.master import Box, stationary
from rxdsl.symbolic.derivatives import gradients
from rxdsl.symbolic.rates import omega
from rxdsl.symbolic.structure import conservation_laws, unconserved

if TYPE_CHECKING:
    from xarray import Dataset

STARTS, MOST_SPECIES, MOST_PLOTTED, POINTS = 48, 40, 6, 400
TOTAL_RTOL = 0.01  # by which rounding may change a conserved total


def stationary_fim(
    run: Run, experiment: OfExperiment, scale: Literal["log", "natural"] = "log"
) -> Dataset:
    """Measure what one snapshot of all counts, at equilibrium, tells about each parameter.

    The distribution comes from the master equation, on a box of counts that grows until under 1e-11
    of the mass lies at each edge. That suits up to three or four species that vary freely.

    - `experiment`: gives the conditions and the conserved totals. How long it runs does not matter.
    - `scale`: as for `pathwise_fim`.
    - `at`: as for `simulate`.

    The result holds `fim`, its `diagonal` and `rank`, and each `eigenvalue`, `eigenvector` and
    `combination`. Each `species` has its `mean`, `sd` and `probability` by `count`. `states` and
    `lost_mass` describe the box.
    """
    course, model = _resting(experiment), experiment.model
    names, values = (
        model.free_parameters,
        model.values | {key: cells[0] for key, cells in course.experiment.frame.values.items()},
    )
    rates = substitute(propensities(course), {PHASE: number(len(course.phases) - 1)})
    slopes = {
        (j, names.index(key.value)): slope * (values[key] or 1)
        for j, own in enumerate(gradients(rates, {*map(symbol, names)}))
        for key, slope in own.items()
    }
    changes = np.array(
        [[change[n].value if n in change else 0 for n in model.species] for change in model.changes]
    )
    start = np.array(evaluate(round_initial_counts(course).values(), values), float)

    def rates_at(states: Array) -> tuple[Array, dict[tuple[int, int], Array]]:
        found = evaluate(
            [*rates, *slopes.values()], values | dict(zip(course.species, states.T, strict=True))
        )
        table = np.array([np.broadcast_to(rate, len(states)) for rate in found[: len(rates)]]).T
        for reaction, own, change in zip(model.reactions, table.T, changes, strict=True):
            if not np.isfinite(own).all() or ((own > 0) & (states + change < 0).any(axis=1)).any():
                raise mistake(
                    "bad-rate",
                    (
                        f"`{reaction.name}` is undefined, or fires "
                        "without its reactants, at some counts"
                    ),
                    reaction.span,
                )
        return np.maximum(table, 0), dict(zip(slopes, found[len(rates) :], strict=True))

    found = stationary(
        Box(changes, start, _typical(run, course, values, start), _caps(course, start)),
        rates_at,
        len(names),
    )
    mean = found.probability @ found.states
    margins = np.array([_margin(column, found.probability) for column in found.states.T])
    more = {
        "mean": ("species", mean),
        "sd": ("species", np.sqrt(found.probability @ (found.states - mean) ** 2)),
        "count": ("species level", margins[:, 0]),
        "probability": ("species level", margins[:, 1]),
        "species": ("species", list(model.species)),
        "states": ("", len(found.states)),
        "lost_mass": ("", found.lost),
    }
    warnings = BlindSpots.of(course, rates).warnings(local=True)
    return result_of_matrix(
        found.information,
        names,
        np.array([values[symbol(n)] for n in names]),
        scale,
        more,
        warnings,
    )


def _resting(course: Course) -> Course:
    """All that the experiment sets, and then a steady state."""
    steps = [step for step in course.experiment.steps if isinstance(step, Set)]
    return follow(
        course.model, replace(course.experiment, steps=(*steps, Settle(course.experiment.span)))
    )


def _typical(run: Run, course: Course, values: dict[Expr, float], start: Array) -> Array:
    """The steady states of the ODE, from its own start and from others, as there may be several."""
    rng, free = np.random.default_rng(0), sorted(unconserved(course.model))
    molecules = 10 ** rng.uniform(0, 6, (len(free), STARTS)) / (course.model.settings.omega or 1)
    starts = {
        initial(n): np.append(values[initial(n)], row)
        for n, row in zip(free, molecules, strict=True)
        if initial(n) in values
    }
    counts = tuple(omega(course.model) * course.units[row] * row for row in course.species)
    answer = run.ask(
        Request(
            replace(course, readings={row.value: row for row in course.species}),  # none is a sink
            "ode",
            AT_THE_END,
            counts,
            values=values | starts,
            shape=(STARTS + 1,),
            last_phase=True,
            tolerate_failures=True,
        )
    )
    if (status := int(answer.status[0, 0])) % FAULT_KINDS in (
        Fault.DIVERGES,
        Fault.BLOW_UP,
        Fault.STALLED,
    ):
        raise mistake(
            "stationary",
            f"there is no stationary distribution: {brief(course, status, '`')}",
            hint="`pathwise_fim` with `windows` needs none",
        )
    found = answer.values[answer.status[:, 0] == 0, 0, 0]
    return np.maximum(found, 0) if len(found) else start[None]


def _caps(course: Course, start: Array) -> Array:
    names, caps = list(course.model.species), np.full(len(start), np.inf)
    for law in conservation_laws(course.model):
        if (weights := np.array([law.get(name, 0) for name in names])).min() >= 0:
            caps = np.where(
                weights > 0, np.minimum(caps, weights @ start / np.maximum(weights, 1)), caps
            )
    return caps


def _margin(counts: Array, probability: Array) -> Array:
    """Counts and their probabilities; every so many, where there are over POINTS."""
    values, place = np.unique(counts, return_inverse=True)
    table = np.array([values, np.bincount(place, probability)])
    table = table[:, table[1] > 1e-9 * table[1].max()]
    table = table[:, :: -(-table.shape[1] // POINTS)]
    return np.pad(table, ((0, 0), (0, POINTS - table.shape[1])), constant_values=np.nan)


def check(bound: Bound) -> None:
    course, where = bound.arguments["experiment"], bound.where("experiment")
    require_countable(model := course.model)
    if not (model.free_parameters and any(model.changes)):
        raise mistake(
            "value", "the model needs parameters, and reactions that change a species", bound.span
        )
    if len(model.species) > MOST_SPECIES:
        message = (
            f"with {len(model.species):,} species, the state "
            f"space has over 2^{len(model.species) // 2} states"
        )
        raise mistake("limit", message, where, "`lna_fim` and `pathwise_fim` need no state space")
    refused = {
        "several conditions": len(trajectories(course, course.experiment.frame).rows) > 1,
        "events, doses or amounts that are set on the way": course.events
        or any(phase.changes for phase in course.phases),
        "values that differ between cells": course.variates,
        "a rate that varies in time": TIME
        in symbols(*propensities(course if course.events else _resting(course))),
    }
    for what in (what for what, present in refused.items() if present):
        raise mistake("stationary", f"with {what}, there is no one stationary distribution", where)
    check_counts(course)
    alternative = "use `pathwise_fim`, whose replicates each round it at random"
    require_whole_totals(course, TOTAL_RTOL, "one stationary distribution", alternative)


def report(result: Dataset) -> list[Block]:
    text = (
        f"The master equation has {int(result['states']):,} states, and "
        f"{float(result['lost_mass']):.1g} of the mass lies at their edge."
    )
    blocks = [
        *report_matrix(result, "The counts in one snapshot at equilibrium"),
        Finding(text, minor=True),
    ]
    for name, counts, mass in list(
        zip(
            result["species"].values,
            result["count"].values,
            result["probability"].values,
            strict=True,
        )
    )[:MOST_PLOTTED]:
        shown = mass > 1e-4 * np.nanmax(mass)
        blocks.append(
            Curves(
                f"The distribution of {name}",
                [Line("", counts[shown], mass[shown], style="points")],
                str(name),
                "probability",
            )
        )
    return blocks
