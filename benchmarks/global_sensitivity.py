"""A whole Sobol study beside SALib with libRoadRunner, and HDMR beside SALib's.

Usage: global_sensitivity.py MODELS
"""

import sys
import warnings
from pathlib import Path

from common import race, row

# isort: split
import numpy as np
from imported_ode import FLOOR, Ensemble, errors
from SALib.analyze import hdmr, sobol
from SALib.sample.sobol import sample

import rxdsl

BASE, POINTS, END = 256, 100, 600


def whole_study(path):
    """Both sides use Saltelli's design, of one size, over the same ranges.

    Our tolerance is the loosest at which the errors of the outcome, in median and at worst, are no
    larger than the peer's.
    """
    peer = Ensemble(path, 256, fold=2)
    names, times = peer.names, np.linspace(0, END, POINTS + 1)
    moved = np.ptp(peer.study.simulate(times).values.reshape(len(times), -1), axis=0).argmax()
    exact = peer.roadrunner(times, 1e-11)()[..., moved]
    allowed = errors(peer.roadrunner(times)()[..., moved], exact)
    for rtol in np.geomspace(1e-3, 1e-8, 21):
        found = peer.study.simulate(times, parameters=peer.given(), rtol=rtol, atol=rtol * FLOOR)
        error = errors(found[..., moved], exact)
        if np.median(error) <= np.median(allowed) and error.max() <= allowed.max():
            break
    study = rxdsl.parse(
        f"""study "s" {{ rtol = {rtol}\n atol = {rtol * FLOOR} }}
        include "{path.name}"
        priors {{ {", ".join(names)} ~ loguniform(fold = 2) }}
        experiment e {{
          scan moment = linspace({times[1]}, {END}, points = {POINTS})
          run until moment
          observe y = {peer.species[moved]}
        }}
        analysis s = sobol(e.y, samples = {BASE})""",
        path.parent,
    )
    middle = np.log([peer.study.parameters[name] for name in names])
    bounds = middle[:, None] + np.log([0.5, 2])
    problem = {"num_vars": len(names), "names": names, "bounds": bounds}

    def theirs():
        peer.draws = np.exp(sample(problem, BASE, calc_second_order=False, seed=1))
        values = peer.roadrunner(times)()[:, 1:, moved]
        return np.array([sobol.analyze(problem, y, False, seed=1)["ST"] for y in values.T])

    seconds, found = race({"ours": lambda: study.run(workers=1)["s"], "theirs": theirs}, 2)
    gap = np.abs(found["ours"]["total"].sel(parameter=names).values - found["theirs"]).mean()
    row(
        f"Sobol study, {len(names)} parameters",
        seconds["ours"],
        "SALib",
        seconds["theirs"],
        20,
        f"Total indices {gap:.4f} apart",
    )


def expansion(size, draws):
    """Sobol's g-function. Our time includes drawing and evaluating it; SALib's does not."""
    weights, names = np.arange(size) ** 2, [f"x{i}" for i in range(size)]
    factors = [f"(abs(4 * x{i} - 2) + {w}) / {1 + w}" for i, w in enumerate(weights)]
    declared = "\n".join(f"{name} = 0.5" for name in names)
    study = rxdsl.parse(
        f"""parameters {{ {declared} }}
        priors {{ {", ".join(names)} ~ uniform(0, 1) }}
        analysis s = hdmr({" * ".join(factors)}, samples = {draws})"""
    )
    parts = 1 / (3 * (1 + weights) ** 2)
    exact = parts / (np.prod(1 + parts) - 1)
    problem = {"num_vars": size, "names": names, "bounds": [[0, 1]] * size}
    x = np.random.default_rng(0).random((draws, size))
    y = np.prod((np.abs(4 * x - 2) + weights) / (1 + weights), axis=1)
    seconds, found = race(
        {
            "ours": lambda: study.run(workers=1)["s"]["first"].values,
            "theirs": lambda: hdmr.analyze(problem, x, y, seed=1)["Sa"][:size],
        },
        2,
    )
    ours, theirs = (np.abs(first - exact).max() for first in found.values())
    check = f"Worst errors {ours:.1g} and {theirs:.1g}"
    row(f"HDMR, {size} parameters", seconds["ours"], "SALib", seconds["theirs"], 10, check)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    expansion(3, 4096)
    expansion(10, 16384)
    whole_study(Path(sys.argv[1]).resolve() / "camkii.xml")
