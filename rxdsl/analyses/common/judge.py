"""Scores draws against data, running one experiment at a time and no more of them than it must."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rxdsl.analyses.common.space import Space, law_of
from rxdsl.model.expr import Expr, symbol
from rxdsl.model.frame import Frame
from rxdsl.results.blocks import Array
from rxdsl.runtime.sampling import OK, Term, sample
from rxdsl.stats.moves import Population
from rxdsl.stats.priors import Axes


@dataclass(slots=True)
class _Check:
    """One experiment's part of one distance."""

    stage: int
    name: str
    pieces: list[Term]
    rejected: float = 1.0
    work: float = 1.0

    @property
    def term(self) -> Term:
        if len(self.pieces) == 1:
            return self.pieces[0]
        cost = sum(piece.cost for piece in self.pieces)
        return Term(
            Frame(len(self.pieces)), lambda batch: np.hstack([*map(batch, self.pieces)]), cost
        )


class Judge:
    """The score is the outcome of the present `stage`, where each earlier one is within its limit.

    Points have a coordinate for each parameter that can reach one of the outcomes.
    """

    def __init__(
        self, spaces: Sequence[Space], limits: Sequence[float], budget: float, sign: int = 1
    ) -> None:
        self.spaces, self.limits, self.budget, self.sign = spaces, limits, budget, sign
        read, last = {name for space in spaces for name in space.read}, spaces[-1]
        self.names = [name for name in last.names if name in read] or last.names
        self.axes = Axes([law_of(last.priors[name]) for name in self.names])
        self._reads = [np.isin(self.names, space.live) for space in spaces]
        self.checks = [
            check for stage, space in enumerate(spaces) for check in _checks(stage, space)
        ]
        self.evaluations, self.failures, self.looser = 0, Counter[str](), 1.0
        self.begin(len(spaces) - 1)

    def begin(self, stage: int) -> None:
        if stage != getattr(self, "stage", None):
            self.stage, self.best, self._best_pieces = stage, math.inf, dict[Term, Array]()

    @property
    def spent(self) -> bool:
        return self.evaluations >= self.budget

    def given(self, x: Array) -> dict[Expr, Array]:
        return dict(zip(map(symbol, self.names), self.axes.values(x).T, strict=True))

    def alone(self, x: Array) -> Array:
        """For points that are known to meet the earlier stages."""
        return self(x, np.full(len(x), np.inf), first=self.stage)

    def __call__(
        self, x: Array, ceiling: Array, was: Population | None = None, first: int = 0
    ) -> Array:
        checks = [check for check in self.checks if first <= check.stage <= self.stage]
        known = {
            (check.stage, piece): np.zeros((len(x), 1))
            for check in checks
            for piece in check.pieces
        }
        moved = np.ones(x.shape, bool) if was is None else x != was.x
        score, alive, given = (
            np.zeros(len(x)) if was is None else was.score.copy(),
            np.arange(len(x)),
            self.given(x),
        )
        self.evaluations += len(x)
        for check in sorted(checks, key=lambda one: one.work / one.rejected):
            # A distance stays as it was while its own parameters do.
            touched = moved[alive][:, self._reads[check.stage]].any(axis=1)
            spared, alive = alive[~touched], alive[touched]
            if not len(alive):
                alive = spared
                continue
            chosen = {key: values[alive] for key, values in given.items()}
            found = self.spaces[check.stage].at(
                chosen, len(alive), term=check.term, looser=self.looser
            )
            self.failures.update(found.status[found.status != OK].tolist())
            for piece, values in zip(check.pieces, found.value.T, strict=True):
                known[check.stage, piece][alive, 0] = values
            least = self._whole(check.stage, _of_stage(known, check.stage, alive))
            if check.stage == self.stage:
                score[alive] = least
            passing = least <= (
                ceiling[alive] if check.stage == self.stage else self.limits[check.stage]
            )
            check.rejected = 0.9 * check.rejected + (~passing).sum() + 0.01 * len(alive)
            check.work = 0.9 * check.work + found.work
            alive = np.sort(np.concatenate([alive[passing], spared]))
        result = np.full(len(x), np.inf)
        result[alive] = np.where(score <= ceiling, score, np.inf)[alive]
        if result.min(initial=np.inf) < self.best:
            self.best, self._best_pieces = (
                result.min(),
                _of_stage(known, self.stage, np.array([result.argmin()])),
            )
        return result

    def _whole(self, stage: int, pieces: dict[Term, Array]) -> Array:
        """A piece that has not been run counts as zero, which makes this a lower bound."""
        space, count = self.spaces[stage], len(next(iter(pieces.values())))
        if (term := space.outcome.term) in pieces:
            return self.sign * pieces[term][:, 0]
        return sample(term, space.run.model, {}, count, known=pieces).value[:, 0]

    @property
    def furthest(self) -> str:
        """The experiment that adds most to the best score so far."""

        def alone(check: _Check) -> Any:
            own = {piece: x * (piece in check.pieces) for piece, x in self._best_pieces.items()}
            return self._whole(self.stage, own)[0]

        return max((check for check in self.checks if check.stage == self.stage), key=alone).name


def _of_stage(known: dict[tuple[int, Term], Array], stage: int, at: Array) -> dict[Term, Array]:
    return {piece: values[at] for (owner, piece), values in known.items() if owner == stage}


def _checks(stage: int, space: Space) -> list[_Check]:
    term = space.outcome.term
    names = list(dict.fromkeys(term.pieces.values()))
    if len(names) < 2:
        read = dict.fromkeys(course.experiment.name for course in space.outcome.uses.courses)
        return [_Check(stage, ", ".join(read), [term])]
    return [
        _Check(stage, name, [piece for piece, own in term.pieces.items() if own == name])
        for name in names
    ]
