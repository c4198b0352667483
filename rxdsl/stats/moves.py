"""Metropolis-Hastings moves for a whole population at once, which tune themselves.

The target is the prior, times exp(-power × score), where the score is at most a threshold.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.stats.convergence import effective_count, levels_in
from rxdsl.stats.mixtures import Blend, Mixture, Proposal, fit_mixture, log_sum
from rxdsl.stats.priors import Axes

STEPS, BLOCKS = (np.inf, 0.9, 0.5, 0.25, 0.1, 0.03), (1, 3, 8)  # see `Mixture.moved`
GROUP_STEPS, LARGEST_GROUP = (np.inf, 0.6, 0.25), 5
EXPLORING, FORGETTING = 0.08, 0.85  # the share of moves spread evenly; how old gains fade
REACHING = 0.15  # the share of moves that `reach` takes
FREE_COST = 0.05  # of a proposal that is turned down without a simulation
FEWEST_FAMILIES = 40  # whose scatter is to measure the effective sample size


class Score(Protocol):
    def __call__(self, x: Array, ceiling: Array, was: Population | None = None) -> Array:
        """Infinite where the model fails, or over the ceiling. The points have moved from `was`."""

    @property
    def spent(self) -> bool: ...


class Level(NamedTuple):
    threshold: float | Array = math.inf
    power: float = 0.0

    def ceiling(self, score: Array, slack: Array) -> Array:
        """The highest score that a proposal may have, given the rest of its log acceptance."""
        with np.errstate(invalid="ignore"):
            own = score + slack / self.power if self.power else np.where(slack > 0, np.inf, -np.inf)
        return np.minimum(np.where(slack > -np.inf, own, -np.inf), self.threshold)


@dataclass(slots=True)
class Population:
    x: Array
    score: Array
    lineage: Array  # (point, generation): its ancestor at each resampling, oldest first

    @classmethod
    def of(cls, x: Array, score: Array, family: Array | None = None) -> Population:
        return cls(x, score, (np.arange(len(x)) if family is None else family)[:, None])

    @classmethod
    def joined(cls, parts: Sequence[Population]) -> Population:
        """Of unrelated populations."""
        family = [part.family * len(parts) + index for index, part in enumerate(parts)]
        x, score = np.vstack([part.x for part in parts]), np.hstack([part.score for part in parts])
        return cls.of(x, score, np.hstack(family))

    def take(self, chosen: Array) -> Population:
        return Population(self.x[chosen], self.score[chosen], self.lineage[chosen])

    def resampled(self, weights: Array, count: int, rng: np.random.Generator) -> Population:
        """Systematically, so that it adds the least noise."""
        marks = (rng.random() + np.arange(count)) / count * weights.sum()
        chosen = rng.permutation(
            np.minimum(np.searchsorted(weights.cumsum(), marks), len(weights) - 1)
        )
        lineage = np.column_stack([self.lineage[chosen, -5:], chosen])
        return Population(self.x[chosen], self.score[chosen], lineage)

    @property
    def table(self) -> Array:
        return np.column_stack([self.x, self.score])

    @property
    def half(self) -> Array:
        """0 or 1, the same for a whole family."""
        return self.family * 2654435761 >> 9 & 1

    @property
    def family(self) -> Array:
        """The oldest ancestors that are still many."""
        many = (one for one in self.lineage.T[:-1] if effective_count(one) >= FEWEST_FAMILIES)
        return next(many, self.lineage[:, -1])


class _Warp:
    """Other coordinates. Plain ones keep sums straight, logarithms do so for products, and normal
    scores between the bounds make flat stretches Gaussian.
    """

    def __init__(self, axes: Axes, logs: Array, scores: Array) -> None:
        self.logs, self.scores = logs, scores
        self.low, self.width = axes.low[scores], (axes.high - axes.low)[scores]

    def there(self, x: Array) -> Array:
        from scipy.special import ndtri

        z = x.copy()
        z[:, self.logs] = np.log(np.maximum(x[:, self.logs], 1e-300))
        z[:, self.scores] = ndtri(
            np.clip((x[:, self.scores] - self.low) / self.width, 1e-300, 1 - 1e-16)
        )
        return z

    def back(self, z: Array) -> Array:
        from scipy.special import ndtr

        x = z.copy()
        x[:, self.logs], x[:, self.scores] = (
            np.exp(z[:, self.logs]),
            self.low + self.width * ndtr(z[:, self.scores]),
        )
        return x

    def log_stretch(self, z: Array) -> Array:
        return (z[:, self.scores] ** 2).sum(axis=1) / 2 - z[:, self.logs].sum(axis=1)

    def propose(
        self, mixture: Mixture, x: Array, moves: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """New points, and the log of the odds of the way back."""
        parts = mixture.parts(old := self.there(x))
        new = mixture.moved(old, parts, moves, rng)
        odds = (
            log_sum(parts)
            - mixture.log_density(new)
            + self.log_stretch(old)
            - self.log_stretch(new)
        )
        return self.back(new), odds


def _groups(x: Array) -> list[list[int]]:
    """Join the most strongly linked groups of coordinates, for as long as they stay small."""
    links = np.nan_to_num(np.corrcoef(x.T)) ** 2
    groups = [[index] for index in range(len(links))]
    while True:
        pairs = [
            pair for pair in combinations(groups, 2) if len(pair[0]) + len(pair[1]) <= LARGEST_GROUP
        ]
        if not pairs:
            return groups
        one, other = max(pairs, key=lambda pair: links[pair[0]][:, pair[1]].mean())
        groups = [*(group for group in groups if group not in (one, other)), one + other]


class Mover:
    """Each point takes one of several kinds of move, mostly those that go far for their cost.

    The choice does not depend on the point, and each half of the points moves by what was learned
    from the other. So each sweep leaves the target as it is.
    """

    def __init__(
        self, axes: Axes, score: Score, rng: np.random.Generator, jumps: Sequence[Proposal] = ()
    ) -> None:
        self.axes, self.score, self.rng, self._jumps = axes, score, rng, [axes, *jumps]
        bounded, positive = np.isfinite(axes.high - axes.low), ~axes.log & (axes.low >= 0)
        none = np.zeros_like(bounded)
        changed = [
            (logs, scores)
            for logs, scores in ((none, bounded), (positive, none))
            if (logs | scores).any()
        ]
        self._warps = [_Warp(axes, *masks) for masks in ((none, none), *changed)]
        self._moves = np.array([*STEPS, *(-count for count in BLOCKS if count < len(none))])
        self._in_groups = np.array(
            GROUP_STEPS[: len(GROUP_STEPS) * (len(none) > LARGEST_GROUP + 1)]
        )
        kinds = len(self._warps) * len(self._moves) + len(self._jumps) + len(self._in_groups)
        self._gain, self._cost, self._chances = (
            np.zeros(kinds),
            np.zeros(kinds),
            np.full(kinds, 1 / kinds),
        )
        self._trail: tuple[Population | None, list[Array]] = None, []

    def learn(self, points: Population) -> None:
        """From these points, and from where the latest `mix` has led them through."""
        half, x = points.half, np.array([points.x, *self._trail[1] * (self._trail[0] is points)])
        others = [
            (x[:, half != own] if 0 < half.sum() < len(half) else x).reshape(-1, x.shape[2])
            for own in (0, 1)
        ]
        self._groups = _groups(points.x) if len(self._in_groups) else []
        self._margins = [
            [fit_mixture(seen[:, group], self.rng) for group in self._groups] for seen in others
        ]
        self._mixtures = [
            [fit_mixture(warp.there(seen), self.rng) for warp in self._warps] for seen in others
        ]
        self._worth = 1 / (
            np.ptp(np.quantile(points.x, [0.05, 0.95], axis=0), axis=0) ** 2 + 1e-300
        )
        self._urgency = np.ones(x.shape[2])

    def _propose(self, points: Population, kind: Array) -> tuple[Array, Array]:
        x, rng, new, odds = points.x, self.rng, np.empty_like(points.x), np.empty(len(kind))
        (way, move), half = np.divmod(kind, len(self._moves)), points.half
        for own, mixtures in enumerate(self._mixtures):
            for index, (warp, mixture) in enumerate(zip(self._warps, mixtures, strict=True)):
                if len(at := np.flatnonzero((way == index) & (half == own))):
                    new[at], odds[at] = warp.propose(mixture, x[at], self._moves[move[at]], rng)
            for index, given in enumerate(self._jumps, len(self._warps) * len(self._moves)):
                if len(at := np.flatnonzero((kind == index) & (half == own))):
                    # A point could never jump from where a proposal has no density.
                    jump = Blend([given, mixtures[0]], np.array([0.7, 0.3]))
                    new[at] = jump.draw(len(at), rng)
                    odds[at] = jump.log_density(x[at]) - jump.log_density(new[at])
            self._in_group(
                own, x, np.where(half == own, kind - len(self._chances), -np.inf), new, odds
            )
        return new, odds + self.axes.log_density(new) - self.axes.log_density(x)

    def _in_group(self, half: int, x: Array, kind: Array, new: Array, odds: Array) -> None:
        """Move one group of linked coordinates. In so few dimensions a mixture fits closely."""
        if not len(movers := np.flatnonzero(kind >= -len(self._in_groups))):
            return
        need = np.array(
            [self._urgency[group].max() + 0.1 * self._urgency.max() for group in self._groups]
        )
        chosen, new[movers] = (
            self.rng.choice(len(need), len(movers), p=need / need.sum()),
            x[movers],
        )
        for index in np.unique(chosen):
            at, mixture = movers[chosen == index], self._margins[half][index]
            cells = np.ix_(at, self._groups[index])
            parts = mixture.parts(x[cells])
            new[cells] = mixture.moved(
                x[cells], parts, self._in_groups[kind[at].astype(int)], self.rng
            )
            odds[at] = log_sum(parts) - mixture.log_density(new[cells])

    def sweep(self, points: Population, level: Level, tune: bool = True) -> None:
        x = points.x
        kind = np.searchsorted(self._chances.cumsum()[:-1], self.rng.random(len(x)))
        with np.errstate(all="ignore"):
            new, slack = self._propose(points, kind)
        slack += self.rng.standard_exponential(len(x))
        ceiling = level.ceiling(points.score, slack)
        tried = ceiling > -np.inf
        found = np.full(len(x), np.inf)
        found[tried] = self.score(new[tried], ceiling[tried], points.take(tried))
        taken = np.isfinite(found) & (found <= ceiling)
        if tune:
            jumped = np.minimum((new[taken] - x[taken]) ** 2 * self._worth, 1) @ self._urgency
            self._tune(kind, taken, jumped / self._urgency.sum(), tried)
        x[taken], points.score[taken] = new[taken], found[taken]

    def fix(self) -> None:
        """For long chains: drop the kinds of move that do little, as each costs time."""
        ways = np.minimum(np.arange(len(self._chances)) // len(self._moves), len(self._warps))
        useful = (np.bincount(ways, self._chances)[ways] > 0.12) & (self._chances > 0.01)
        self._chances = self._chances * useful / self._chances[useful].sum()

    def reach(self, x: Array) -> None:
        """Offer jumps to and from these places. A point cannot leave where no proposal goes."""
        known = self._mixtures[0][0]
        widths = known.factors[[known.weights.argmax()] * len(x)]
        at = len(self._chances) - len(self._in_groups)
        self._jumps.append(Mixture(np.ones(len(x)), x.copy(), widths))
        self._chances = np.insert((1 - REACHING) * self._chances, at, REACHING)

    def _tune(self, kind: Array, taken: Array, jumped: Array, tried: Array) -> None:
        kinds = len(self._chances)
        self._gain = FORGETTING * self._gain + np.bincount(kind[taken], jumped, kinds)
        self._cost = FORGETTING * self._cost + np.bincount(kind, tried + FREE_COST, kinds)
        if (rates := self._gain / (self._cost + 5)).any():
            rates = (rates / rates.max()) ** 3
            self._chances = (1 - EXPLORING) * rates / rates.sum() + EXPLORING / kinds

    def mix(self, points: Population, level: Level, memory: float, most: int) -> tuple[float, int]:
        """Sweep until points recall little of where they began. Returns how much, and the sweeps.

        That is the largest correlation of a rank, or of its distance from the middle, then and now;
        or the share of points that have not moved.
        """
        start, size = points.table, points.x.shape[1] + 1
        ordered = np.sort(start, axis=0)

        def features() -> Array:
            levels = levels_in(ordered, points.table) - 0.5
            both = np.hstack([levels, np.abs(levels)])
            return (both - both.mean(axis=0)) / (both.std(axis=0) + 1e-300)

        before, chance = features(), np.sqrt(np.log(2 * size) / len(start))
        left, sweeps, trail, noted = 1.0, 0, list[Array](), 1.0
        while left > memory and sweeps < most and not self.score.spent:
            for _ in range(1 + sweeps // 8):
                self.sweep(points, level)
                sweeps += 1
            recalled = (before * features()).mean(axis=0).reshape(2, size).max(axis=0)
            self._urgency = np.maximum(recalled[:-1], 0.02) ** 2
            left = max(recalled.max() - chance, (points.x == start[:, :-1]).all(axis=1).mean())
            if memory < left < 0.6 * noted:
                trail, noted = [*trail, points.x.copy()], left
        self._trail = points, [start[:, :-1], *trail]
        return float(left), sweeps
