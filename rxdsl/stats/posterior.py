"""The last stage of each sampler, which gives the draws and says whether to trust them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.stats.convergence import chain_diagnostics, disagreement, distances, family_ess
from rxdsl.stats.mixtures import Proposal
from rxdsl.stats.moves import Level, Mover, Population, Score
from rxdsl.stats.priors import Axes

RUNS = 2
MEMORY, MOST_MEMORY = 0.06, 0.3  # that is aimed at, and that still counts as mixed
MOST_SWEEPS, MOST_ROUNDS = 300, 12
MOST_CHAINS, SHORTEST_CHAIN, MOST_DOUBLINGS, RHAT = 128, 32, 3, 1.01
STRAYS = 0.02  # the largest share of chains that is helped out of a trap
HOPELESS = 30  # sweeps between draws, where warming up has failed
FEWEST_EFFECTIVE, BATCH = 100, 2**16
Progress = Callable[[float], None]


@dataclass(slots=True)
class Posterior:
    """Equally weighted draws. Those of different families are as good as independent."""

    x: Array
    score: Array
    family: Array
    chain: Array  # or independent run; each has as many draws, and the first half are apart
    ess: Array  # by coordinate
    doubts: list[str] = field(default_factory=list)
    rhat: Array | None = None

    @property
    def run_distance(self) -> Array:
        later = self.chain > self.chain.max() // 2
        return distances(self.x[later], self.x[~later])

    def judged(self) -> Posterior:
        if self.ess.min() < min(FEWEST_EFFECTIVE, len(self.x) / 4):
            self.doubts.append(f"it is worth only {self.ess.min():.0f} independent draws")
        return self


def settle(
    mover: Mover, runs: Sequence[Population], level: Level, progress: Progress
) -> tuple[Posterior, int]:
    """Move every point until it forgets its start and the whole stops changing. The runs share
    proposals here, so that each can reach a mode that only the other found.

    Also returns the sweeps that forgetting took.
    """
    points = Population.joined(runs)
    run, family = np.repeat(np.arange(len(runs)), [len(one.x) for one in runs]), points.family
    left = 1.0
    for attempt in range(MOST_ROUNDS):
        before = points.table, family
        mover.learn(points)
        memory, sweeps = mover.mix(points, level, MEMORY, MOST_SWEEPS)
        drifts = disagreement(before, (points.table, family)) > 1
        apart = (
            disagreement(*((points.table[run == one], family[run == one]) for one in (0, 1))) > 1
        )
        left *= memory
        progress((attempt + 1) / (attempt + 2))
        if mover.score.spent or (left <= MOST_MEMORY and not drifts and not apart) or memory > 0.9:
            break
    doubts = {
        "its independent runs disagree": apart,
        "its draws were still drifting": drifts,
        "its draws hardly move": left > MOST_MEMORY,
    }
    said = [text for text, holds in doubts.items() if holds]
    said += ["its budget is spent"] * bool(said and mover.score.spent)
    return Posterior(
        points.x, points.score, family, run, family_ess(points.x, family), said
    ), sweeps


def some_of(found: Posterior, count: int) -> Posterior:
    """As many from each run, but for one."""
    place = np.arange(len(found.x)) - np.searchsorted(found.chain, found.chain)
    at = np.sort(np.lexsort((found.chain, place))[:count])
    ess = family_ess(found.x[at], found.family[at])
    return Posterior(
        found.x[at], found.score[at], found.family[at], found.chain[at], ess, found.doubts
    ).judged()


def run_chains(
    mover: Mover, warm: Posterior, level: Level, count: int, thinning: int, progress: Progress
) -> Posterior:
    """Chains with fixed moves, from points of both runs. A rejected move repeats the state."""
    most = int(np.clip(count // SHORTEST_CHAIN, 4, MOST_CHAINS))
    chains = next((n for n in range(most, max(most // 2, 3), -1) if not count % n), most)
    length, starts = math.ceil(count / chains), np.linspace(0, len(warm.x) - 1, chains).astype(int)
    points, states = (
        Population.of(warm.x[starts], warm.score[starts], warm.family[starts]),
        list[Array](),
    )
    thinning = min(thinning, HOPELESS) if warm.doubts else thinning
    mover.fix()
    for attempt in range(MOST_DOUBLINGS + 1):
        states = states[1::2]
        while len(states) < length:
            for _ in range(1 if mover.score.spent else thinning << attempt):
                mover.sweep(points, level, tune=False)
            states.append(points.table)
            progress((attempt + len(states) / length) / (attempt + 1.2))
        table = np.swapaxes(states, 0, 1)
        rhat, ess = chain_diagnostics(table[..., :-1])
        # Even independent draws scatter this much in R-hat.
        allowed = RHAT + 2 / (length * chains**0.5)
        if not allowed < rhat.max() < 1.2 or warm.doubts or mover.score.spent:
            break
        # More than a few may be a mode that the proposals miss, and that has to show.
        frozen = (table[:, length // 2 :] == table[:, -1:]).all(axis=(1, 2))
        if 0 < frozen.mean() <= STRAYS:
            mover.reach(points.x[frozen])
            states = []
    table, chain = table.reshape(chains * length, -1), np.repeat(np.arange(chains), length)
    doubts = [
        *warm.doubts,
        *[f"its chains disagree (R-hat {rhat.max():.3f})"] * bool(rhat.max() > allowed),
    ]
    return Posterior(table[:, :-1], table[:, -1], chain, chain, ess, doubts, rhat).judged()


def reject(
    axes: Axes,
    proposal: Proposal,
    score: Score,
    goal: float,
    count: int,
    budget: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Posterior | None:
    """Independent draws, weighted to the prior and resampled. None if the budget cannot suffice."""
    x, scores, weights = np.empty((0, len(axes.low))), np.empty(0), np.empty(0)
    drawn, worth, size = 0, 0.0, min(count, BATCH)
    while worth < count * (1 - 1e-9) and len(x) < 20 * count and drawn < budget:
        if (len(x) + 3 + 3 * len(x) ** 0.5) * budget < count * drawn:
            return None
        new = proposal.draw(size, rng)
        new = new[np.isfinite(axes.log_density(new))]
        found = score(new, np.full(len(new), goal))
        if len(new := new[found <= goal]):
            odds = np.exp(axes.log_density(new) - proposal.log_density(new))
            x, scores, weights = (
                np.vstack([x, new]),
                np.append(scores, found[found <= goal]),
                np.append(weights, odds),
            )
            worth = weights.sum() ** 2 / (weights**2).sum()
        drawn += size
        size = int(
            np.clip(
                1.03 * drawn * (count - worth) / max(worth, 1), 256, min(BATCH, 8 * drawn + 256)
            )
        )
        progress(min(worth / count, 1))
    if len(x) < count:
        return None
    if proposal is axes:
        points = Population.of(x[:count], scores[:count])
    else:
        points = Population.of(x, scores).resampled(weights, count, rng)
    family = points.lineage[:, -1]
    ess = np.minimum(family_ess(points.x, family), worth)
    doubts = ["a few draws carry most of the weight"] * bool(worth < count / 2)
    return Posterior(
        points.x, points.score, family, np.arange(count) * RUNS // count, ess, doubts
    ).judged()
