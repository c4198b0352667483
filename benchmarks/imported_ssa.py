"""Exact stochastic simulation of published networks, beside rebop and bngsim.

Usage: imported_ssa.py MODELS [NAME ...]
"""

import sys
from pathlib import Path

from common import model_of, race, row

# isort: split
import bngsim
import numpy as np
import rebop

import rxdsl
from rxdsl.model.course import untouched
from rxdsl.model.network import MassAction
from rxdsl.model.numeric import evaluate

POINTS = 101
MOST_FOR_REBOP = 10_000  # reactions; it goes through all of them at every event
WORK = {  # end, our paths, and a peer's
    "vilar.xml": (200, 256, 16),
    "multistate.net": (100, 256, 16),
    "multisite2.net": (10, 32, 2),
    "egfr_net.net": (2, 32, 2),
    "fceri_gamma2.net": (100, 8, 2),
}


def with_rebop(study, end, paths):
    """None if a rate is not a constant times its reactants, for which rebop has a fast path."""
    model, simulator, rng = model_of(study), rebop.Gillespie(), np.random.default_rng(1)
    if len(model.reactions) > MOST_FOR_REBOP:
        return None
    if not all(isinstance(reaction.law, MassAction) for reaction in model.reactions):
        return None
    course = untouched(model)
    constants = evaluate(course.expand(r.law.constant for r in model.reactions), model.values)
    for reaction, constant in zip(model.reactions, constants, strict=True):
        left, right = (
            [name for name, count in side.items() for _ in range(int(count.value))]
            for side in (reaction.reactants, reaction.products)
        )
        simulator.add_reaction(float(constant), left, right)
    start = dict(
        zip(study.species, map(round, evaluate(course.initial.values(), model.values)), strict=True)
    )

    def run(end=end, paths=paths):
        runs = (simulator.run(start, end, POINTS - 1, rng=rng) for _ in range(paths))
        return np.array([[path.variables[name].values[-1] for name in start] for path in runs])

    return run


def with_bngsim(path, end, paths):
    simulator = bngsim.Simulator(bngsim.Model.load(str(path)), method="ssa")
    simulator.run_replicates(1, t_span=(0, end * 1e-9), n_points=2, seed=1)

    def run(end=end, paths=paths):
        runs = simulator.run_replicates(paths, t_span=(0, end), n_points=POINTS, seed=1)
        return np.array([np.asarray(one.species)[-1] for one in runs])

    return run


def compare(path, end, own_paths, peer_paths):
    study, times = rxdsl.load(path), np.linspace(0, end, POINTS)

    def ours(paths=own_paths):
        return study.simulate(times, engine="ssa", replicates=paths, workers=1).values[:, -1]

    ours(1)
    peers = {
        "bngsim": with_bngsim(path, end, peer_paths),
        "rebop": with_rebop(study, end, peer_paths),
    }
    tried, _ = race(
        {name: lambda run=run: run(end / 20, 1) for name, run in peers.items() if run}, 1
    )
    peers = {name: peers[name] for name in tried if tried[name] < 3 * min(tried.values()) + 0.1}
    seconds, found = race({"rxdsl": ours, **peers}, 2)
    peer = min(peers, key=seconds.get)
    own, theirs = seconds["rxdsl"] / own_paths, seconds[peer] / peer_paths
    # That both simulate one model: the peer's mean of each common species, in our standard errors.
    mean, spread = found["rxdsl"].mean(axis=0), found["rxdsl"].std(axis=0, ddof=1)
    common = (mean > 5) & (spread > 0)
    gaps = (found[peer].mean(axis=0) - mean)[common] / spread[common]
    score = np.sqrt(np.mean(gaps**2) / (1 / own_paths + 1 / peer_paths))
    goal = 2 if path.stem == "fceri_gamma2" else 15
    row(f"Exact path, {path.stem}", own, peer, theirs, goal, f"Gap {score:.1f}")


def main():
    folder, *wanted = sys.argv[1:]
    for name, work in WORK.items():
        if not wanted or Path(name).stem in wanted:
            compare(Path(folder, name), *work)


if __name__ == "__main__":
    main()
