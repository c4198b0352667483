"""Exact stochastic simulation of the p53 model, beside rebop and bngsim."""

import tempfile
import time
from pathlib import Path

from common import STUDIES, as_sbml, model_of, race, row

# isort: split
import bngsim
import numpy as np
import rebop

import rxdsl
from rxdsl.model.network import MassAction
from rxdsl.model.printing import formula

PATHS, END, POINTS = 512, 1000, 101


def with_rebop(study):
    model, simulator, rng = model_of(study), rebop.Gillespie(), np.random.default_rng(1)
    for reaction in model.reactions:
        left, right = (
            [name for name, count in side.items() for _ in range(int(count.value))]
            for side in (reaction.reactants, reaction.products)
        )
        if isinstance(reaction.law, MassAction):  # a number takes rebop's fast path
            simulator.add_reaction(study.parameters[reaction.law.constant.value], left, right)
        else:
            simulator.add_reaction(formula(reaction.law.rate), left, right)
    start = {name: int(species.value.value) for name, species in model.species.items()}

    def run():
        runs = (
            simulator.run(start, END, POINTS - 1, params=study.parameters, rng=rng)
            for _ in range(PATHS)
        )
        return np.array(
            [[path.variables[name].values for name in study.species] for path in runs]
        ).swapaxes(1, 2)

    return run


def with_bngsim(study):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.xml")
        path.write_text(as_sbml(study), encoding="utf-8")
        network = bngsim.Model.from_sbml(str(path))
    simulator = bngsim.Simulator(network, method="ssa")
    simulator.run_replicates(1, t_span=(0, 1e-6), n_points=2, seed=1)
    columns = [network.species_names.index(name) for name in study.species]

    def run():
        runs = simulator.run_replicates(PATHS, t_span=(0, END), n_points=POINTS, seed=1)
        return np.array([np.asarray(path.species)[:, columns] for path in runs])

    return run


def main():
    text = (STUDIES / "p53.rxn").read_text(encoding="utf-8").replace("= 128", f"= {PATHS}")
    study, times = rxdsl.parse(text), np.linspace(0, END, POINTS)

    def ours(paths=PATHS, workers=1):
        return study.simulate(times, engine="ssa", replicates=paths, workers=workers).values

    study.run(only=["fim"])
    seconds, paths = race(
        {"rxdsl": ours, "rebop": with_rebop(study), "bngsim": with_bngsim(study)}, 2
    )
    levels = {name: found[:, 10:, 0].mean(axis=1) for name, found in paths.items()}
    peer = min(("rebop", "bngsim"), key=seconds.get)
    means = (
        f"{levels[one].mean():.2f} ± {levels[one].std() / PATHS**0.5:.2f}"
        for one in ("rxdsl", peer)
    )
    row(
        "Exact path, p53",
        seconds["rxdsl"] / PATHS,
        peer,
        seconds[peer] / PATHS,
        20,
        f"Means {' and '.join(means)}",
    )

    def analyses(name):
        return lambda: study.run(only=[name], workers=1)

    own, _ = race(
        {"plain": ours, "one": lambda: ours(1), "paths": analyses("paths"), "fim": analyses("fim")}
    )
    wall, _ = race({1: ours, 2: lambda: ours(workers=2)}, clock=time.perf_counter)
    print(f"- One path of p53 alone takes {1000 * own['one']:.1f} ms.")
    print(f"- Its FIM costs {(own['fim'] - own['paths']) / own['plain']:.2f} times a plain run.")
    print(f"- Two workers give {wall[1] / wall[2]:.2f} times one.")


if __name__ == "__main__":
    main()
