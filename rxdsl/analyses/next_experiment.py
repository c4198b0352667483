"""Which measurement would make a forecast most certain."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rxdsl.analyses.common.arguments import items, number
from rxdsl.analyses.common.context import Bound, Run, Setting
from rxdsl.analyses.common.draws import Draws
from rxdsl.analyses.common.ensembles import Outcome, read_outcome
from rxdsl.analyses.common.given import OfEnsemble, require_same_draws
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import Span, mistake
from rxdsl.model.course import Course
from rxdsl.model.frame import Frame
from rxdsl.model.selection import rows_where
from rxdsl.results.blocks import Array, Block, Column, Finding, Ranking, Table
from rxdsl.results.estimates import Estimate, dataset, plus_minus, read, stack
from rxdsl.runtime.sampling import Term
from rxdsl.stats.preposterior import Measurement, promise_of_points, variance_reduction
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from xarray import Dataset

TRIES, TRIES_OF_A_POINT, MOST_POINTS = 4096, 1024, 40  # imagined results; points tried one by one


@dataclass(frozen=True, slots=True)
class Series:
    outcome: Outcome
    noise: str | None = None
    spread: Term | None = None
    rows: Array | None = None  # those to measure, if not all


@dataclass(frozen=True, slots=True)
class Candidate:
    label: str
    series: tuple[Series, ...]
    span: Span


def _observed(setting: Setting, course: Course, name: str, rows: Array, span: Span) -> Series:
    outcomes, experiment = setting.outcomes, course.experiment
    if name in experiment.comparisons and experiment.comparisons[name].grouping is not None:
        raise mistake(
            "noise", f"`{name}` is in arbitrary units, and a candidate needs known ones", span
        )
    term, uses = outcomes.tracked(partial(outcomes.reading, course, name, experiment.frame, span))
    spread = (
        outcomes.reading(course, key, experiment.frame, span)
        if (key := f"{name} noise") in course.readings
        else None
    )
    return Series(
        Outcome(f"{experiment.name}.{name}", term, uses),
        experiment.noises.get(name),
        spread,
        np.intersect1d(rows, experiment.measured(name)),
    )


def _series(item: tree.Node, setting: Setting, what: str) -> list[Series]:
    """An experiment, or some of its readouts or rows, keeps its noise. Where it has data, it is
    repeated as it was measured.
    """
    whole = item.rows if isinstance(item, tree.Select) else item
    owner = whole.owner if isinstance(whole, tree.Field) else whole
    if setting.names.scope.kinds.get(owner.span.text) != "experiment":
        return [Series(read_outcome(item, setting, what))]
    course = setting.outcomes.course(owner)
    names = list(course.experiment.noises) or [name for name in course.readings if " " not in name]
    if isinstance(whole, tree.Field):
        read_outcome(whole, setting, what)  # for its messages
        names = [whole.name.name]
    rows = np.arange((frame := course.experiment.frame).size)
    if isinstance(item, tree.Select):
        rows = rows_where(setting.names, frame, item.condition)
    found = (_observed(setting, course, name, rows, item.span) for name in names)
    return [one for one in found if one.rows is not None and len(one.rows)]


def _candidates(written: tree.Node, setting: Setting, what: str) -> tuple[Candidate, ...]:
    found: dict[str, Candidate] = {}
    for item in items(written):
        label, series = " ".join(item.span.text.split()), _series(item, setting, what)
        if label in found or not series:
            raise mistake(
                "value", f"`{label}` {'comes twice' if series else 'measures nothing'}", item.span
            )
        found[label] = Candidate(label, tuple(series), item.span)
    return tuple(found.values())


def _noises(written: tree.Node, setting: Setting, what: str) -> tuple[float, ...]:
    return tuple(
        number(lambda sd: sd > 0, "positive")(item, setting, what) for item in items(written)
    )


def next_experiment(
    run: Run,
    forecast: OfEnsemble,
    candidates: Annotated[tuple[Candidate, ...], _candidates],
    noise: Annotated[tuple[float, ...], _noises] | None = None,
) -> Dataset:
    """Rank possible measurements by how much each would shrink the variance of a forecast.

    - `forecast`: a `predict`. With rows, their variances are summed.
    - `candidates`: a list of experiments, of what they observe (`e.y`), or of any outcomes, such as
      a parameter. A candidate is measured once in each of its rows, or in those that have data if
      any does. `e[dose > 1]` and `e.y[dose > 1]` select some.
    - `noise`: the standard deviation of a measurement, or one for each candidate. It is for those
      that state none, as `observe y ~ normal(sd = 0.1)` does.

    `variance_reduction` is the expected share of the variance that a `candidate` removes, and
    `expected_variance` is what it leaves of `variance`. `point_reduction` is the share that one
    `point` removes alone, for the 40 most promising of each candidate.
    """
    space, draws, values = forecast.drawn(run, None)
    if len(values) < 32 or space.spread(draws.given, values).constant.all():
        raise mistake(
            "samples",
            "the forecast has too few draws"
            if len(values) < 32
            else "the forecast is certain already: no parameter that varies changes it",
        )
    whole, points = [], dict[str, Estimate]()
    for index, candidate in enumerate(candidates):
        stated = noise[index % len(noise)] if noise else np.nan
        parts = [_simulated(run, draws, one, stated) for one in candidate.series]
        whole.append(
            variance_reduction(
                values, [Measurement(*part) for part in parts], draws.family, TRIES, space.rng
            )
        )
        rows = [
            (one, part, row)
            for one, part in zip(candidate.series, parts, strict=True)
            for row in range(part[0].shape[1])
        ]
        promise = np.concatenate([promise_of_points(values, Measurement(*part)) for part in parts])
        for best in np.sort(np.argsort(-promise)[:MOST_POINTS]) if len(rows) > 1 else ():
            one, (model, kind, spread), row = rows[best]
            frame = one.outcome.term.frame or Frame()
            label = ", ".join(
                filter(
                    None,
                    (one.outcome.text, frame.label(row if one.rows is None else one.rows[row])),
                )
            )
            if label not in points:
                alone = Measurement(model[:, [row]], kind, spread[:, [row]])
                points[label] = variance_reduction(
                    values, [alone], draws.family, TRIES_OF_A_POINT, space.rng
                )
        run.progress((index + 1) / len(candidates))
    share, variance = stack(whole), values.var(axis=0).sum()
    variables: dict[str, tuple[str, Any]] = {
        "variance_reduction": ("candidate", share),
        "variance": ("", variance),
        "expected_variance": (
            "candidate",
            Estimate(variance * (1 - share.value), variance * share.error),
        ),
    }
    coords = {"candidate": [candidate.label for candidate in candidates]}
    if points:
        variables["point_reduction"], coords["point"] = (
            ("point", stack(points.values())),
            list(points),
        )
    return dataset(variables, coords, draws.warnings, outcome=space.outcome.text)


def _simulated(run: Run, draws: Draws, series: Series, stated: float) -> tuple[Array, str, Array]:
    space = Space(run, series.outcome)
    model = space.at_all(draws.given).value
    spread = (
        space.at(draws.given, len(model), term=series.spread).value
        if series.spread
        else np.array(1 if series.noise else stated)
    )
    if series.rows is not None:
        model, spread = model[:, series.rows], np.broadcast_to(spread, model.shape)[:, series.rows]
    if not (spread > 0).all():
        raise mistake(
            "noise", f"the noise of `{series.outcome.text}` is not positive in every row and draw"
        )
    return model, series.noise or "normal", np.broadcast_to(spread, model.shape)


def check(bound: Bound) -> None:
    forecast, candidates, noise = bound.arguments.values()
    if forecast.source:
        require_same_draws(bound, forecast.source, ("vary",))
    if noise and len(noise) not in (1, len(candidates)):
        raise mistake(
            "value",
            f"`noise` is one number, or {len(candidates)}: one for each candidate",
            bound.where("noise"),
        )
    for candidate in candidates if not noise else ():
        if not all(series.noise for series in candidate.series):
            hint = "give `noise = …`, or write `observe y ~ normal(sd = …)`"
            raise mistake(
                "noise", f"how well can `{candidate.label}` be measured?", candidate.span, hint
            )


def report(result: Dataset) -> list[Block]:
    labels, share, outcome = (
        [str(one) for one in result["candidate"].values],
        read(result, "variance_reduction"),
        result.attrs["outcome"],
    )
    said = [
        f"`{labels[i]}` ({plus_minus(100 * share.value[i], 100 * share.error[i])}%)"
        for i in np.argsort(-share.value)[:3]
        if share.value[i] > max(2 * share.error[i], 0.005)
    ]
    text = (
        f"The variance of `{outcome}` would shrink most from measuring {', then '.join(said)}."
        if said
        else f"No candidate would clearly shrink the variance of `{outcome}`."
    )
    axis = "share of the variance removed"
    blocks: list[Block] = [
        Finding(text),
        Ranking("What to measure next", labels, [Column("reduction", *share)], axis),
    ]
    if "point" in result.dims:
        points = read(result, "point_reduction")
        order = np.argsort(-points.value)
        columns = [
            Column("point", [str(one) for one in result["point"].values[order]]),
            Column(axis, *points.at(order)),
        ]
        blocks.append(Table("The best single points", columns))
    return blocks
