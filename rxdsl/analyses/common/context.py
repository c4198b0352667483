"""What an analysis gets from the runner, and what its arguments are read against."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rxdsl.diagnostics import Span
from rxdsl.model.course import Course
from rxdsl.model.expr import Expr
from rxdsl.model.network import Model
from rxdsl.model.priors import Prior
from rxdsl.model.quantities import Quantities
from rxdsl.runtime.outcomes import Outcomes
from rxdsl.runtime.request import Request

if TYPE_CHECKING:
    from xarray import Dataset

    from rxdsl.analyses.common.points import Point
    from rxdsl.runtime.door import Answer


@dataclass(frozen=True, slots=True)
class Cases:
    labels: tuple[str, ...]
    values: tuple[Mapping[Expr, float], ...]


@dataclass(frozen=True, slots=True)
class Options:
    """What any analysis of an outcome can be told."""

    priors: Mapping[str, Prior]  # of the parameters that vary
    cases: Cases | None = None
    engine: str | None = None
    replicates: int | None = None
    chosen: tuple[str, ...] = ()  # by `vary`, with or without a prior


@dataclass(frozen=True, slots=True)
class Bound:
    """One `analysis` line, with every argument read."""

    name: str
    method: str
    arguments: Mapping[str, Any]
    spans: Mapping[str, Span]  # of the arguments that were written
    span: Span
    needs: tuple[str, ...]  # analyses that it names
    options: Options | None = None
    at: Point | None = None  # values that take the place of the declared ones

    def where(self, argument: str) -> Span:
        return self.spans.get(argument, self.span)


@dataclass(frozen=True, slots=True)
class Setting:
    """The study, as one analysis's arguments see it."""

    model: Model
    names: Quantities
    priors: Mapping[str, Prior]
    outcomes: Outcomes
    course: Callable[[str], Course]  # of an experiment
    earlier: Callable[[str], Bound]  # another analysis, which becomes a dependency


@dataclass(frozen=True, slots=True)
class Run:
    name: str
    model: Model
    outcomes: Outcomes
    seed: int
    workers: int | None
    results: Mapping[str, Dataset]  # of the analyses that this one names
    progress: Callable[[float], None]
    options: Options
    needs: tuple[str, ...]
    fixed: Mapping[Expr, float]  # by the present case

    def ask(self, request: Request, part: int = 0, of: int = 1) -> Answer:
        from rxdsl.runtime import door

        return door.run(request, self.workers, lambda done: self.progress((part + done) / of))

    @property
    def time_axis(self) -> str:
        unit = self.model.settings.time
        return "time" if not unit else unit if "time" in unit.lower() else f"time ({unit})"
