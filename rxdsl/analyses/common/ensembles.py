"""What analyses of an outcome share: reading it, and labelling its rows."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rxdsl.analyses.common.arguments import items
from rxdsl.analyses.common.context import Setting
from rxdsl.analyses.common.paths import read_series
from rxdsl.diagnostics import mistake
from rxdsl.model.frame import Frame, groups
from rxdsl.results.blocks import Array
from rxdsl.runtime.outcomes import Uses
from rxdsl.runtime.sampling import Term, row_coords
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from xarray import Dataset

MOST_SERIES = 12  # plotted for one outcome
INDEPENDENT = (
    "this method needs independent parameters, and those of a posterior are not",
    "use `binned_sobol` on a `predict` over the posterior",
)


@dataclass(frozen=True, slots=True)
class Outcome:
    text: str
    term: Term
    uses: Uses = dataclasses.field(default_factory=Uses)

    @property
    def dims(self) -> str:
        return "row" if self.term.frame else ""

    def labels(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Coordinates for its rows, and attributes that tell a report how to plot them."""
        frame = self.term.frame or Frame()
        attrs = {"outcome": self.text, "log_axes": " | ".join(sorted(frame.logarithmic))}
        return row_coords(self.term.frame), attrs

    def squeezed(self, numbers: Array, axis: int) -> Array:
        return numbers if self.term.frame else numbers.squeeze(axis)


def read_outcome(written: tree.Node, setting: Setting, what: str) -> Outcome:
    """What a `simulate` observes, such as `paths.X`, has the output times as its rows."""
    outcomes = setting.outcomes
    if setting.names.scope.kinds.get(written.span.text) == "analysis":
        bound = setting.earlier(written.span.text)
        if bound.method in ("abc", "mcmc") or getattr(bound.arguments.get("over"), "source", None):
            raise mistake("posterior", INDEPENDENT[0], written.span, INDEPENDENT[1])

    def over_time(field: tree.Field) -> Term | None:
        owner = field.owner.span.text
        if setting.earlier(owner).method != "simulate":
            return None
        series = read_series(field, setting, what)
        if series.paths.is_random or series.paths.engine != "ode":
            hint = "name what the experiment observes, and give this analysis `engine = ssa`"
            raise mistake("engine", f"the paths of `{owner}` are no outcome", field.span, hint)
        outcomes.runs(series.paths.course, series.value)
        return series.over_time()

    outer, outcomes.of_analysis = outcomes.of_analysis, over_time
    try:
        term, uses = outcomes.tracked(lambda: outcomes.read(written))
    finally:
        outcomes.of_analysis = outer
    for field in uses.results.values():
        setting.earlier(field.owner.span.text)
    return Outcome(" ".join(written.span.text.split()), term, uses)


def _likelihood(written: tree.Node, setting: Setting, what: str) -> Outcome:
    if not (isinstance(written, tree.Call) and written.function.name == "loglik"):
        written = tree.Call(written.span, tree.Name(written.span, "loglik"), items(written))
    return dataclasses.replace(read_outcome(written, setting, what), text="log-likelihood")


OfOutcome = Annotated[Outcome, read_outcome]
OfExperiments = Annotated[Outcome, _likelihood]  # the log-likelihood of their data


@dataclass(frozen=True, slots=True)
class RowAxis:
    """How to plot rows: along one condition, with a series for each combination of the others."""

    name: str
    x: Array
    log: bool
    series: dict[str, Array]  # label -> rows, in order
    kinds: dict[str, int] = dataclasses.field(default_factory=dict)  # if only texts tell rows apart

    @classmethod
    def of(cls, frame: Frame) -> RowAxis:
        conditions, size = frame.conditions, frame.size
        numeric = [name for name in frame.varying if conditions[name].dtype.kind == "f"]
        by_row = cls("row", np.arange(size) + 1.0, False, {"": np.arange(size)})
        if not numeric:
            first = groups([conditions[name] for name in frame.varying], size)[0]
            kinds = {frame.label(row): row for row in first.tolist() if frame.varying}
            return dataclasses.replace(by_row, kinds=kinds)
        name = max(numeric[::-1], key=lambda one: len(np.unique(conditions[one])))
        others, x = [other for other in frame.varying if other != name], conditions[name]
        series = {frame.label(rows[0], others): rows for rows in frame.series(name)}
        if len(series) == size > MOST_SERIES:  # the conditions change together, as along a tissue
            return by_row
        spread = x.min() > 0 and np.median(x) < x.min() + 0.2 * np.ptp(x) and x.max() > 20 * x.min()
        return cls(name, x, name in frame.logarithmic or bool(spread), series)

    @classmethod
    def in_result(cls, result: Dataset) -> RowAxis:
        conditions = {
            str(name): c.values for name, c in result.coords.items() if c.dims == ("row",)
        }
        titles, log = conditions.pop("row_title", None), result.attrs["log_axes"].split(" | ")
        return cls.of(Frame(result.sizes["row"], {}, conditions, frozenset(log), titles=titles))

    def shown(self) -> list[tuple[str, Array]]:
        return list(self.series.items())[:MOST_SERIES]
