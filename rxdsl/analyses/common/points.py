"""A chosen point in parameter space: an optimum, or values that are written out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from rxdsl.analyses.common.arguments import result_of, several
from rxdsl.analyses.common.context import Run, Setting
from rxdsl.analyses.common.draws import FITS, POSTERIORS, Draws
from rxdsl.diagnostics import mistake
from rxdsl.model.expr import Expr, symbol
from rxdsl.syntax import tree


@dataclass(frozen=True, slots=True)
class Point:
    label: str
    written: Mapping[Expr, float]
    optimum: str | None = None  # the analysis that finds it

    @property
    def description(self) -> str:
        if self.optimum:
            return f"the values of `{self.optimum}`"
        return f"`{self.label}`" if self.written else "the declared values"

    def values(self, run: Run) -> dict[Expr, float]:
        if self.optimum is None:
            return dict(self.written)
        if "estimate" not in (result := run.results[self.optimum]):
            draws = Draws.of(result)
            ranks = draws.values.argsort(axis=0).argsort(axis=0) / len(draws.values)
            central = ((ranks - 0.5) ** 2).sum(axis=1).argmin()  # medians could be off a ridge
            return {key: float(values[central]) for key, values in draws.given.items()}
        estimate = result["estimate"]
        return {
            symbol(str(name)): float(x)
            for name, x in zip(estimate["parameter"].values, estimate.values, strict=True)
        }


DECLARED = Point("declared", {})


def read_point(written: tree.Node, setting: Setting, what: str) -> Point:
    label = " ".join(written.span.text.split())
    if label in ("declared", "nominal") and label not in setting.names.scope.kinds:
        return DECLARED
    if isinstance(written, tree.Name):
        return Point(label, {}, result_of(*FITS, *POSTERIORS)(written, setting, what).name)
    bindings = (
        written.arguments
        if isinstance(written, tree.Call) and written.function.name == "values"
        else [written]
    )
    found = {}
    for binding in bindings:
        if not isinstance(binding, tree.Binding):
            message = f"{what} is `declared`, a fit, a posterior, or `values(k = 2, …)`"
            raise mistake("value", message, binding.span)
        setting.names.scope.find(binding.name, "parameter")
        if binding.name.name not in setting.model.free_parameters:
            raise mistake(
                "value", f"`{binding.name.name}` follows other parameters", binding.name.span
            )
        found[symbol(binding.name.name)] = setting.names.nominal(binding.value, "a value")
    return Point(label, found)


AtPoint = Annotated[Point, read_point]
AtPoints = Annotated[tuple[Point, ...], several(read_point)]
