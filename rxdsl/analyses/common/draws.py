"""Equally weighted draws of the parameters, as one analysis hands them to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rxdsl.analyses.common.arguments import result_of
from rxdsl.analyses.common.context import Bound, Run, Setting
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import mistake
from rxdsl.model.course import untouched
from rxdsl.model.expr import Expr, symbol, symbols
from rxdsl.model.numeric import evaluate
from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate
from rxdsl.stats.priors import over_scrambles
from rxdsl.stats.ranks import dependent_quantiles, leaving_out
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from xarray import Dataset

POSTERIORS, FITS = ("abc", "mcmc"), ("minimize", "maximize")
UNSETTLED = "These draws come from a posterior that has not converged, so neither has this result."


@dataclass(frozen=True, slots=True)
class Over:
    """The analysis whose draws to use, or none for the prior."""

    source: Bound | None = None

    @property
    def label(self) -> str:
        return self.source.name if self.source else "prior"

    def draws(self, space: Space, samples: int | None, default: int) -> Draws:
        if self.source is None:
            return Draws.from_prior(space, space.points(samples or default, len(space.names)))
        found = Draws.of(space.run.results[self.source.name])
        if (count := len(found.values)) < 2:
            raise mistake("samples", f"`{self.label}` has kept too few draws to go on with")
        wanted = samples or count
        if not space.stochastic:
            wanted = min(wanted, count)
        return replace(
            found.take(np.arange(wanted) * count // wanted),
            numbers=np.arange(wanted),
            stream=space.run.name,
        )


def read_over(written: tree.Node, setting: Setting, what: str) -> Over:
    if written.span.text == "prior":
        return Over()
    text = written.span.text
    fitted = (
        setting.names.scope.kinds.get(text) == "analysis" and setting.earlier(text).method in FITS
    )
    if fitted or text == "declared" or text.startswith("values("):
        hint = f"for one set of values, write `evaluate(…, at = {text})`"
        raise mistake(
            "wrong-kind", f"{what} is `prior`, or an analysis with draws", written.span, hint
        )
    return Over(result_of(*POSTERIORS, "mc_filter")(written, setting, what))


OverDraws = Annotated[Over, read_over]
PRIOR = Over()


def is_dependent(bound: Bound | None) -> bool:
    """Whether an analysis has draws in which the parameters need not be independent."""
    if bound is None or bound.method in (*POSTERIORS, "mc_filter"):
        return bound is not None
    return bound.method == "predict" and bound.arguments["over"].source is not None


@dataclass(frozen=True, slots=True)
class Columns:
    """The sampled parameters, then the constants that detailed balance derives from them."""

    names: list[str]
    values: Array
    log: Array
    derived: Array

    def variables(self) -> dict[str, tuple[str, Any]]:
        return {"derived": ("parameter", self.derived), "log_axis": ("parameter", self.log)}


@dataclass(frozen=True, slots=True)
class Draws:
    names: list[str]
    values: Array  # (draw, name), in natural units
    family: Array  # draws of different families are as good as independent
    numbers: Array  # with the name of the analysis in `stream`, these fix any random paths
    stream: str
    origin: str  # for a sentence
    converged: bool = True

    @classmethod
    def from_prior(cls, space: Space, units: Array) -> Draws:
        values, numbers = np.array([*space.draws(units).values()]).T, np.arange(len(units))
        return cls(space.names, values, numbers, numbers, space.run.name, "the prior")

    @classmethod
    def of(cls, result: Dataset) -> Draws:
        own = ~result["derived"].values.astype(bool)
        names = [str(name) for name in result["parameter"].values[own]]
        family, numbers = (result[key].values.astype(int) for key in ("family", "path_number"))
        stream, origin = result.attrs["stream"], result.attrs["origin"]
        return cls(
            names,
            result["draws"].values[:, own],
            family,
            numbers,
            stream,
            origin,
            bool(result["converged"]),
        )

    def take(self, chosen: Array) -> Draws:
        return replace(
            self,
            values=self.values[chosen],
            family=self.family[chosen],
            numbers=self.numbers[chosen],
        )

    @property
    def given(self) -> dict[Expr, Array]:
        return dict(zip(map(symbol, self.names), self.values.T, strict=True))

    @property
    def warnings(self) -> list[str]:
        return [UNSETTLED] * (not self.converged)

    def estimate(self, statistic: Callable[[Array], Any], values: Array) -> Estimate:
        """Of some values by draw."""
        if self.origin == "the prior":
            return over_scrambles(values, statistic)
        return leaving_out(self.family, lambda chosen: statistic(values[chosen]))

    def quantiles(self, levels: Sequence[float], values: Array) -> Estimate:
        if self.origin == "the prior":
            return self.estimate(partial(np.quantile, q=levels, axis=0), values)
        return dependent_quantiles(values, np.array(levels), self.family)

    def columns(self, run: Run, derived: bool = True) -> Columns:
        model, given, constants = run.model, self.given, {}
        names = model.balanced if derived else ()
        for name, formula in zip(
            names, untouched(model).expand(map(symbol, names)) if names else (), strict=True
        ):
            if not given.keys().isdisjoint(symbols(formula)):
                (constants[name],) = evaluate([formula], {**model.values, **run.fixed, **given})
        log = [run.options.priors[name].log_axis for name in self.names]
        log += [bool((values > 0).all()) for values in constants.values()]
        values = np.column_stack([self.values, *constants.values()])
        return Columns(
            [*self.names, *constants], values, np.array(log), np.arange(len(log)) >= len(self.names)
        )

    def variables(self, columns: Columns) -> dict[str, tuple[str, Any]]:
        return columns.variables() | {
            "draws": ("draw parameter", columns.values),
            "weight": ("draw", np.ones(len(self.values)) / max(len(self.values), 1)),
            "family": ("draw", self.family),
            "path_number": ("draw", self.numbers),
            "converged": ("", self.converged),
        }

    @property
    def attrs(self) -> dict[str, Any]:
        return {"stream": self.stream, "origin": self.origin}


def marked_names(result: Dataset) -> list[str]:
    pairs = zip(result["parameter"].values, result["derived"].values, strict=True)
    return [f"{name}{' (derived)' * bool(derived)}" for name, derived in pairs]
