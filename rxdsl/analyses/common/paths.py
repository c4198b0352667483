"""The paths of a `simulate`, which later analyses replay from their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from rxdsl.analyses.common.arguments import result_of, several
from rxdsl.analyses.common.context import Bound, Run, Setting
from rxdsl.diagnostics import choose_from, listing, mistake
from rxdsl.model.course import PHASE, Course
from rxdsl.model.experiment import SAMPLING
from rxdsl.model.expr import ONE, TIME, Expr, apply, depending_on, substitute, symbol, symbols
from rxdsl.model.frame import Frame, row_value, tidied
from rxdsl.model.network import OMEGA
from rxdsl.model.numeric import evaluate
from rxdsl.results.blocks import Array
from rxdsl.runtime.counting import propensities, require_channels
from rxdsl.runtime.preflight import stops
from rxdsl.runtime.premises import scarcity
from rxdsl.runtime.readings import Trajectories, trajectories
from rxdsl.runtime.request import Request, stream_key
from rxdsl.runtime.sampling import Term
from rxdsl.symbolic.information import UNBOUNDED
from rxdsl.syntax import tree

MOST_RECORDED = 200  # species; a larger model records its definitions unless told otherwise
SLICES = 64  # of a window, for batch means and the running estimate
MOST_SLICE_BYTES = 2**27

Window = tuple[float, float]

DEFAULT_REPLICATES = 64


@dataclass(frozen=True, slots=True)
class Paths:
    name: str
    course: Course
    engine: str
    replicates: int
    discard: float
    points: int

    @classmethod
    def of(
        cls,
        name: str,
        experiment: Course,
        engine: str | None,
        replicates: int | None,
        discard: float,
        points: int,
    ) -> Paths:
        """An analysis's own choices win over the experiment's."""
        engine = engine or experiment.experiment.engine or "ode"
        replicates = replicates or experiment.experiment.replicates or DEFAULT_REPLICATES
        return cls(
            name,
            experiment,
            engine,
            replicates if experiment.is_random(engine) else 1,
            discard,
            points,
        )

    @property
    def is_random(self) -> bool:
        return self.course.is_random(self.engine)

    def doubts(self, run: Run) -> list[str]:
        """About the premise of an approximate engine."""
        return scarcity(
            self.course, self.engine, self.values, len(self.rows), run.workers, self.discard
        )

    @property
    def rows(self) -> Array:
        """A row of the experiment for each of its trajectories."""
        return trajectories(self.course, self.course.experiment.frame).rows

    @property
    def values(self) -> dict[Expr, Array]:
        return {key: cells[self.rows] for key, cells in self.course.experiment.frame.values.items()}

    @property
    def labels(self) -> list[str]:
        frame = self.course.experiment.frame.take(self.rows)
        ends = symbols(self.course.phases[-1].end)
        names = [name for name in frame.varying if row_value(name) not in ends] or frame.varying
        return [frame.label(row, names) for row in range(frame.size)]

    @property
    def span(self) -> Window:
        start, *_, end = stops(self.course)
        return float(start.max()) + self.discard, float(end.max())

    @property
    def times(self) -> Array:
        start, end = self.span
        return np.array([start, *tidied(np.linspace(start, end, self.points)[1:-1]), end])

    @property
    def reached(self) -> Array:
        """By trajectory and time: whether it runs that long."""
        return self.times <= stops(self.course)[-1][self.rows, None]

    @property
    def observed(self) -> dict[str, Expr]:
        """What has a time course."""
        course, (start, end) = self.course, self.span
        model = course.model
        huge = len(model.species) > MOST_RECORDED and model.definitions
        names = model.definitions if huge else model.species
        named = dict(course.observed) or {
            n: course.meaning.get(symbol(n), symbol(n)) for n in names
        }
        own = {
            name: expr
            for name, expr in named.items()
            if course.experiment.results.keys().isdisjoint(symbols(expr))
        }
        return own if start < end else {}

    @property
    def rates(self) -> list[Expr]:
        """The propensities, or their mean field."""
        model = self.course.model
        if self.engine in SAMPLING:
            return propensities(self.course)
        scale = OMEGA if model.settings.omega and model.settings.amounts != "molecules" else ONE
        require_channels(model)
        fluxes = [scale * flux for flux in self.course.fluxes]
        amounts = [row for row in self.course.species if row.value not in model.derivatives]
        return substitute(fluxes, {row: apply("max", row, 0) for row in amounts})

    def request(
        self, run: Run, times: Array, outputs: Sequence[Expr] = (), integrands: Sequence[Expr] = ()
    ) -> Request:
        return Request(
            self.course,
            self.engine,
            times,
            tuple(outputs),
            tuple(integrands),
            values=self.values,
            shape=(len(self.rows),),
            replicates=self.replicates,
            key=stream_key(run.seed, "analysis", self.name),
        )

    def check_windows(self, bound: Bound) -> None:
        start, end = self.span[0] - self.discard, self.span[1]
        for window in bound.arguments["windows"] or ():
            if window[0] < start or window[1] > end:
                message = f"{window_label(window)} is outside the run, {window_label((start, end))}"
                raise mistake("value", message, bound.where("windows"))

    def averages(self, run: Run, integrands: Sequence[Expr], windows: Sequence[Window]) -> Array:
        """Time averages over equal slices of each window: (window, path, slice, integrand).

        Conditions add up.
        """
        moving = depending_on(
            integrands,
            {
                *self.course.species,
                *self.course.kept,
                *self.course.variates,
                TIME,
                PHASE,
                *self.values,
            },
        )
        live = list(dict.fromkeys(expr for expr in integrands if expr in moving))
        room = MOST_SLICE_BYTES // (8 * self.replicates * len(windows) * max(len(integrands), 1))
        count = max(2, min(SLICES, 1 << max(room.bit_length() - 1, 0)))
        edges = np.array([np.linspace(*window, count + 1) for window in windows])
        times, place = np.unique(edges, return_inverse=True)
        sums = run.ask(self.request(run, times, integrands=live)).values.sum(axis=0)
        sums = np.moveaxis(sums[:, place.reshape(edges.shape)], 0, 1)
        with np.errstate(all="ignore"):
            rates = np.diff(sums, axis=2) / np.diff(edges)[:, None, :, None]
        rates[np.abs(sums[:, :, 1:]) > UNBOUNDED] = np.inf

        steady = [expr for expr in integrands if expr not in moving]
        columns = dict(zip(steady, evaluate(steady, self.course.model.values), strict=True))
        columns = {
            expr: np.inf if value > UNBOUNDED else value * len(self.rows)
            for expr, value in columns.items()
        }
        columns |= {expr: rates[..., index] for index, expr in enumerate(live)}
        result = np.empty((*rates.shape[:3], len(integrands)))
        for index, expr in enumerate(integrands):
            result[..., index] = columns[expr]
        # Two copies of a solution have no scatter, so every standard error comes out as zero.
        return np.repeat(result, 2, axis=1) if not self.is_random else result


def window_label(window: Window) -> str:
    return f"t = {window[0]:.7g} to {window[1]:.7g}"


def drift_warning(what: str, names: Sequence[str], remedy: str = "") -> list[str]:
    if not names:
        return []
    return [
        f"The run is not stationary: {what} {listing(dict.fromkeys(names))} is still drifting, "
        "or varies too slowly for a run of this length. "
        f"Raise `discard`, or run for longer{remedy}."
    ]


@dataclass(frozen=True, slots=True)
class Series:
    """One observed quantity along some paths."""

    label: str
    paths: Paths
    value: Expr

    def over_time(self) -> Term:
        """As an outcome whose rows are the output times."""
        paths, times = self.paths, self.paths.times
        places = np.zeros(len(times), int), np.arange(len(times))
        plan = Trajectories((self.value,), paths.rows, paths.values, times, places)
        frame = Frame(len(times), conditions={"time": times})
        return Term(
            frame, lambda batch: batch.run(paths.course, plan, False)[self.value], len(times)
        )


def _paths(written: tree.Node, setting: Setting, what: str) -> Paths:
    bound = result_of("simulate")(written, setting, what)
    paths = Paths.of(bound.name, **bound.arguments)
    start, *_, end = (times[paths.rows] for times in stops(paths.course))
    if not paths.span[0] < paths.span[1]:
        raise mistake("rows", f"`{paths.name}` has no time course", written.span)
    if np.ptp(start) or np.ptp(end):
        message = f"the conditions of `{paths.name}` do not all run over the same times"
        raise mistake("rows", message, written.span, "write an experiment in which they do")
    return paths


def _one_condition(written: tree.Node, setting: Setting, what: str) -> Paths:
    if len((paths := _paths(written, setting, what)).rows) > 1:
        hint = f"write an experiment for one, as with `like {paths.course.experiment.name}[…]`"
        message = f"this needs one time course, and `{paths.name}` has {len(paths.rows)} conditions"
        raise mistake("rows", message, written.span, hint)
    return paths


def read_series(written: tree.Node, setting: Setting, what: str) -> Series:
    if not isinstance(written, tree.Field):
        message = f"{what} names observed quantities of simulations"
        raise mistake("wrong-kind", message, written.span, "as in `[paths.X, other.X]`")
    paths, name = _one_condition(written.owner, setting, what), written.name
    if name.name not in paths.observed:
        message = f"`{paths.name}` does not observe `{name.name}`"
        hint = choose_from(name.name, paths.observed)
        if name.name in setting.model.quantities:
            hint = f"add `observe {name.name}` to `{paths.course.experiment.name}`"
        raise mistake("unknown-name", message, name.span, hint)
    return Series(f"{paths.name}.{name.name}", paths, paths.observed[name.name])


OfPaths = Annotated[Paths, _paths]
SeriesList = Annotated[tuple[Series, ...], several(read_series)]
