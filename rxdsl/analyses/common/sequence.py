"""Fits that follow one another: what each must still meet, and where it may start."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from rxdsl.analyses.common.arguments import result_of
from rxdsl.analyses.common.context import Bound, Run, Setting
from rxdsl.analyses.common.draws import Draws
from rxdsl.analyses.common.judge import Judge
from rxdsl.analyses.common.space import Space
from rxdsl.model.expr import symbol
from rxdsl.stats.moves import Population
from rxdsl.stats.posterior import RUNS
from rxdsl.syntax import tree

PROBES, SAME, MOST_FAILING = 256, 1e-4, 0.02


@dataclass(frozen=True, slots=True)
class After:
    source: Bound
    widens = True  # `vary` is not inherited

    @property
    def fits(self) -> list[Bound]:
        """Oldest first."""
        earlier = self.source.arguments["after"]
        return [*(earlier.fits if earlier else ()), self.source]

    def spaces(self, run: Run) -> list[Space]:
        """Each earlier distance, on its own engine, over what varies now."""
        return [
            Space(
                replace(
                    run,
                    name=f"{run.name} {fit.name}",
                    options=replace(fit.options or run.options, priors=run.options.priors),
                ),
                fit.arguments["distance"],
            )
            for fit in self.fits
        ]


def _after(written: tree.Node, setting: Setting, what: str) -> After:
    after = After(result_of("abc")(written, setting, what))
    for name in after.source.needs:
        setting.earlier(name)
    return after


AfterFit = Annotated[After, _after]


@dataclass(frozen=True, slots=True)
class Start:
    """An exact posterior for the first `stages` distances, as independent runs."""

    stages: int = 0
    runs: tuple[Population, ...] = ()
    converged: bool = True


def start_of(run: Run, after: After | None, judge: Judge, rng: np.random.Generator) -> Start:
    """The latest earlier posterior that the newly varied parameters leave as it is. Starting from
    a later one would miss what fits only at other values of those.
    """
    for stages, fit in reversed(list(enumerate(after.fits if after else (), 1))):
        result = run.results[fit.name]
        draws = Draws.of(result)
        values = judge.axes.values(judge.axes.draw(len(draws.values), rng))
        for index, name in enumerate(judge.names):
            if name in draws.names:
                values[:, index] = draws.given[symbol(name)]
        x = judge.axes.places(values)
        if not any(_changed(judge, stage, draws, x) for stage in range(stages)):
            chain, everything = (
                result["chain"].values,
                Population.of(x, np.zeros(len(x)), draws.family),
            )
            runs = (
                everything.take(chain * RUNS // (chain.max() + 1) == one) for one in range(RUNS)
            )
            return Start(stages, tuple(runs), draws.converged)
    return Start()


def _changed(judge: Judge, stage: int, draws: Draws, x: np.ndarray) -> bool:
    space = judge.spaces[stage]
    if not (fresh := set(space.read) - set(draws.names)) or space.stochastic:
        return bool(fresh)
    given = judge.given(x := x[:: max(len(x) // PROBES, 1)])
    held = {key: values for key, values in given.items() if key.value not in fresh}
    old, new = (space.at(one, len(x)).value for one in (held, given))
    gaps = np.abs(new - old) > SAME * (np.abs(old) + abs(judge.limits[stage]))
    return bool(gaps.any() or np.isnan(new).mean() > MOST_FAILING)
