"""Whether an approximate engine suits a model, judged on its rates and on a few runs of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rxdsl.diagnostics import mistake
from rxdsl.engines.thresholds import Kind, Threshold, find_thresholds, is_product_of_counts
from rxdsl.model.course import Course
from rxdsl.model.expr import FALSE, Expr, as_number, symbols
from rxdsl.model.numeric import evaluate
from rxdsl.runtime.counting import propensities
from rxdsl.runtime.noise import LinearNoise, linear_noise
from rxdsl.runtime.request import AT_THE_END, Request
from rxdsl.symbolic.rates import omega

PATHS = 16
FEW, NOTABLE, POINTS, MOST_NAMED = 10, 0.03, 200, 3
CONSEQUENCES = {
    "tau_leap": "There the engine takes exact steps, which is right but slower than `ssa`",
    "langevin": "The Langevin equation needs more, so its results may be wrong; compare with `ssa`",
    "lna": (
        "The linear noise approximation needs more, so its results may be wrong; compare with `ssa`"
    ),
}


def require_continuous_rates(course: Course) -> None:
    """Refuse a rate that jumps with a species, since its slope says nothing of the jump.

    A guard against low counts, such as `X > 1`, is left to the check that counts are high.
    """
    species = set(course.species)
    molecules_per_unit = course.model.settings.omega or 1

    def is_low_count_guard(margin: Expr) -> bool:
        sides = margin.args if margin.op == "sub" else (margin,)
        variable = [s for s in sides if s.op != "number" or abs(s.value) * molecules_per_unit > FEW]
        return len(variable) == 1 and is_product_of_counts(variable[0], species)

    for reaction, flux in zip(course.model.reactions, course.fluxes, strict=True):
        for threshold in find_thresholds([flux], [], species):
            if threshold.kind in (Kind.JUMP, Kind.STAIR) and not is_low_count_guard(
                threshold.margin
            ):
                raise mistake(
                    "engine",
                    "the linear noise approximation cannot follow a jump with a species "
                    f"in the rate of `{reaction.name}`",
                    reaction.span,
                    "use `engine = tau_leap`, or make the rate smooth, as with `hill`",
                )


def scarcity(
    course: Course,
    engine: str,
    values: Mapping[Expr, Any],
    count: int,
    workers: int | None,
    discard: float = 0,
    paths: int = PATHS,
) -> list[str]:
    """`values` are for `count` samples. Warnings, if counts are low or rates far from linear."""
    from rxdsl.runtime import door

    if engine not in CONSEQUENCES:
        return []
    read = set(symbols(*propensities(course)))
    rows = [row for row in course.species if row in read]
    if not rows:
        return []
    counts = [omega(course.model) * course.units[row] * row for row in rows]
    start, end = evaluate([course.start, course.phases[-1].end], {**course.model.values, **values})
    first, last = np.max(start) + discard, np.max(end)
    times = np.linspace(first, last, POINTS + 1)[1:] if first < last else AT_THE_END
    if engine == "lna":
        noise = linear_noise(course)
        thresholds = find_thresholds(course.fluxes, [], set(course.species))
        bends = [one for one in thresholds if one.kind in (Kind.KINK, Kind.SIGMOID)]
        counts += [noise.covariance(one, one) for one in counts]
        counts.append(as_number(_is_near_bend(bends, noise)))
    replicates = 1 if engine == "lna" else max(paths // count, 1)
    request = Request(
        noise.course if engine == "lna" else course,
        engine,
        times,
        tuple(counts),
        values=values,
        shape=(count,),
        replicates=replicates,
        tolerate_failures=True,
    )
    found = door.run(request, workers).values.reshape(-1, len(times), len(counts))
    warnings = []
    if engine == "lna":
        if (fraction := np.mean(found[..., -1] > 0)) > NOTABLE:
            warnings.append(
                f"Fluctuations span a kink or a steep transition of a rate law for {fraction:.0%} "
                "of the time. The linear noise approximation needs rates that are nearly linear "
                "over them, so its results may be wrong; compare with `tau_leap`."
            )
        found = found[..., :-1]
    with np.errstate(invalid="ignore"):
        least = (
            np.maximum(FEW, 2 * np.sqrt(np.abs(found[..., len(rows) :])))
            if engine == "lna"
            else FEW
        )
    found = found[..., : len(rows)]
    scarce = (found < least) & (np.abs(found) > 0).any(axis=1, keepdims=True)
    shares, said = scarce.sum(axis=(0, 1)) / np.maximum(np.isfinite(found).sum(axis=(0, 1)), 1), []
    for index in (i for i in np.argsort(-shares)[:MOST_NAMED] if shares[i] > NOTABLE):
        own = scarce[..., index]
        fallen = own & np.maximum.accumulate(~own, axis=1)  # not just the start from nothing
        when = times[(fallen if fallen.any() else own).any(axis=0).argmax()]
        where = (
            f"for {shares[index]:.0%} of the time, as at t = {when:.3g}"
            if first < last
            else "at the steady state"
        )
        said.append(f"`{rows[index].value}` {where}")
    near = f"under {FEW} molecules" + ", or within two standard deviations of none" * (
        engine == "lna"
    )
    if said:
        warnings.append(f"Counts are {near}: {'; '.join(said)}. {CONSEQUENCES[engine]}.")
    return warnings


def _is_near_bend(bends: list[Threshold], noise: LinearNoise) -> Expr:
    """Whether the mean is within two standard deviations of a bend that is narrower than one."""
    is_near = FALSE
    for bend in bends:
        variance = noise.covariance(bend.margin, bend.margin)
        width = 1 if bend.kind is Kind.SIGMOID else 0
        is_near |= (bend.margin * bend.margin < 4 * variance) & (variance > width)
    return is_near
