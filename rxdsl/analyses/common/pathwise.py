"""What the pathwise FIM and the entropy rate share: their windows, and their blind spots."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rxdsl.analyses.common.paths import Window, window_label
from rxdsl.diagnostics import listing
from rxdsl.model.course import Course
from rxdsl.model.expr import TIME, Expr, post_order, symbol
from rxdsl.model.functions import FUNCTIONALS
from rxdsl.symbolic.information import switching
from rxdsl.symbolic.kept_values import KeptValues, list_assignments

if TYPE_CHECKING:
    from xarray import Dataset

WINDOW_REMEDY = "; for a transient, say which `windows` you mean"


@dataclass(frozen=True, slots=True)
class BlindSpots:
    """Parameters with effects that a sum over propensities does not measure."""

    amounts: list[str]  # set a starting amount or a dose
    schedule: list[str]  # time a step of the protocol, or an event
    timing: list[str]  # move a switch in time
    thresholds: list[str]  # move a switch in the counts
    overwritten: list[str]

    @classmethod
    def of(cls, course: Course, rates: Sequence[Expr]) -> BlindSpots:
        kept = KeptValues(course)

        def find_parameters(exprs: Iterable[Expr]) -> list[str]:
            sources = set(kept.find_sources(exprs))
            return [name for name in course.model.free_parameters if symbol(name) in sources]

        amounts = [
            value
            for assignments in (course.initial, *list_assignments(course))
            for row, value in assignments.items()
            if row in course.initial
        ]
        amounts += course.units.values()
        amounts += [part for variate in course.variates.values() for part in variate.shape]
        schedule = [course.start, *(phase.end for phase in course.phases[:-1])]
        for event in course.events:
            amounts += [*event.factors.values(), *event.sizes.values()]
            schedule += [event.trigger, event.delay, event.priority]
        inputs = kept.list_inputs(rates)
        # No derivative follows a path functional that a `set` assigns to a constant.
        schedule += [part for part in post_order(inputs) if part.op in FUNCTIONALS]
        timing = find_parameters(switching([*rates, *inputs], {TIME}))
        thresholds = find_parameters(switching([*rates, *inputs], set(course.species)))
        return cls(
            find_parameters(amounts),
            find_parameters(schedule),
            timing,
            [name for name in thresholds if name not in timing],
            [
                name
                for name in course.model.free_parameters
                if symbol(name) not in kept.find_sources([course.meaning[symbol(name)]])
            ],
        )

    def warnings(self, local: bool) -> list[str]:
        """`local` is for derivatives, which also miss what happens at a switch."""
        notes = [
            (self.amounts, "The effect of {} on initial or set amounts is not counted here."),
            (self.schedule, "A step or an event depends on {}, which no propensity measures."),
            (self.overwritten, "The experiment overwrites {}, so the declared value has no effect "
             "and no information. Scale it, as in `set k = 2 * k`, or give `simulate` an `at`."),
        ]  # fmt: skip
        if local:
            notes += [
                (self.timing, "A switch in time depends on {}, so the FIM is undefined there. "
                 "`entropy_rate` measures a finite change."),
                (self.thresholds, "A threshold on counts depends on {}. The FIM sees only changes "
                 "too small to move it past a whole count; `entropy_rate` measures larger ones."),
            ]  # fmt: skip
        return [text.format(listing(names)) for names, text in notes if names]


def by_window(result: Dataset, windows: Sequence[Window] | None) -> Dataset:
    """Label the leading `window` dimension, or drop it if no windows were asked for."""
    if windows is None:
        return result.isel(window=0)
    starts, ends = zip(*windows, strict=True)
    return result.assign_coords(
        window=[window_label(window) for window in windows],
        window_start=("window", list(starts)),
        window_end=("window", list(ends)),
    )


def each_window(result: Dataset) -> Iterator[tuple[str, Dataset]]:
    """Each window's part of a result, with words to add to its titles."""
    if "window" not in result.dims:
        yield "", result
        return
    for index, label in enumerate(result["window"].values):
        yield f", {label}", result.isel(window=index)
