"""Draws with their outcomes, for the methods that need no design of their own."""

from dataclasses import dataclass
from typing import Annotated

from rxdsl.analyses.common.arguments import result_of
from rxdsl.analyses.common.context import Bound, Run, Setting
from rxdsl.analyses.common.draws import POSTERIORS, PRIOR, Draws, is_dependent
from rxdsl.analyses.common.ensembles import INDEPENDENT, Outcome, read_outcome
from rxdsl.analyses.common.indices import require_samples
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import mistake
from rxdsl.results.blocks import Array
from rxdsl.runtime.sampling import Sampled
from rxdsl.syntax import tree

DEFAULT_SAMPLES = 4096


@dataclass(frozen=True, slots=True)
class Ensemble:
    """An outcome, and the earlier analysis that has drawn it, if one has."""

    outcome: Outcome
    source: Bound | None = None

    def in_cube(self, run: Run, samples: int | None) -> tuple[Space, Array, Array]:
        """Independent draws as quantiles of their priors, and the values by (draw, row)."""
        space = Space(run, self.outcome)
        if self.source is None:
            units = space.points(samples or DEFAULT_SAMPLES, len(space.names))
            return space, units, space.sampled(units).value
        result = run.results[self.source.name]
        return (
            space,
            result["prior_quantile"].values,
            result["value"].values.reshape(-1, space.rows),
        )

    def drawn(self, run: Run, samples: int | None) -> tuple[Space, Draws, Array]:
        space = Space(run, self.outcome)
        if self.source is None:
            draws = PRIOR.draws(space, samples, DEFAULT_SAMPLES)
            return space, draws, along(space, draws).value
        result = run.results[self.source.name]
        values = result[
            "distance"
            if self.source.method == "abc"
            else "loglik"
            if self.source.method == "mcmc"
            else "value"
        ]
        return space, Draws.of(result), values.values.reshape(-1, space.rows)

    def check(self, bound: Bound, least: int) -> None:
        if self.source is None:
            require_samples(bound, least)
        else:
            require_same_draws(bound, self.source, ("samples", "vary", "engine", "replicates"))
            require_samples(bound, least, self.source.arguments.get("samples") or least)


def along(space: Space, draws: Draws, **more: object) -> Sampled:
    """An outcome at these draws, on the same random paths as whatever else is read of them."""
    purpose = (str(space.run.seed), draws.stream)
    return space.at_all(draws.given, (), (0, 1), purpose=purpose, numbers=draws.numbers, **more)


def require_same_draws(bound: Bound, source: Bound, keys: tuple[str, ...]) -> None:
    for key in (key for key in keys if key in bound.spans):
        message = f"the draws are those of `{source.name}`, so `{key}` belongs there"
        raise mistake("argument", message, bound.where(key))
    if bound.options and source.options and bound.options.cases != source.options.cases:
        raise mistake("argument", f"`cases` belongs in `{source.name}`", bound.where("cases"))


def _ensemble(written: tree.Node, setting: Setting, what: str) -> Ensemble:
    if setting.names.scope.kinds.get(written.span.text) != "analysis":
        return Ensemble(read_outcome(written, setting, what))
    bound = result_of("predict", "mc_filter", *POSTERIORS)(written, setting, what)
    first = next(iter(bound.arguments.values()))
    own = first.outcome if isinstance(first, Ensemble) else first
    for field in own.uses.results.values():
        setting.earlier(field.owner.span.text)
    return Ensemble(own, bound)


def _independent(written: tree.Node, setting: Setting, what: str) -> Ensemble:
    if is_dependent((found := _ensemble(written, setting, what)).source):
        raise mistake("posterior", INDEPENDENT[0], written.span, INDEPENDENT[1])
    return found


OfIndependent = Annotated[Ensemble, _independent]
OfEnsemble = Annotated[Ensemble, _ensemble]
