"""Multistart fitting, profiles and MCMC of a PEtab problem, beside pyPESTO with AMICI and fides.

Usage: fitting.py PROBLEM.yaml [fit] [profile] [mcmc]

Times are CPU seconds on one thread, without compiling. AMICI needs a C++ compiler, swig and BLAS.
"""

import logging
import os
import sys
import tempfile
import warnings
from pathlib import Path

from common import race, row

# isort: split
import arviz
import numpy as np
import pypesto.petab
from pypesto import optimize, profile, sample

import rxdsl

DRAWS = 50_000  # in each of the peer's chains
STARTS, NEAR = 800, 0.1  # a start succeeds if it ends this near the published optimum


class Problem:
    def __init__(self, path):
        self.path, importer = path, pypesto.petab.PetabImporter.from_yaml(path)
        self.peer, self.optimizer = importer.create_problem(), optimize.FidesOptimizer(verbose=40)
        self.published = np.array(importer.petab_problem.x_nominal_free_scaled)

    def ours(self, analysis):
        study = rxdsl.parse(
            f'include "{self.path.name}"\nanalysis a = {analysis}', self.path.parent
        )
        study.run()
        return lambda: study.run(workers=1, seed=1)["a"]

    def minimized(self, starts):
        return optimize.minimize(self.peer, self.optimizer, starts, progress_bar=False)

    def polished(self):
        self.peer.set_x_guesses([self.peer.get_full_vector(self.published)])
        return self.minimized(1)


def fit(problem):
    runs = {
        "ours": problem.ours(f"minimize(-loglik(), starts = {STARTS})"),
        "theirs": lambda: problem.minimized(STARTS),
    }
    seconds, found = race(runs, 1)
    ends = (
        found["ours"]["start_value"].values,
        np.array(found["theirs"].optimize_result.fval, float),
    )
    ours, theirs = (np.sum(end < problem.peer.objective(problem.published) + NEAR) for end in ends)
    check = (
        f"{ours} and {theirs} of {STARTS} starts succeed; "
        f"best {ends[0][0]:.3f} and {ends[1][0]:.3f}"
    )
    show("A successful start", seconds["ours"] / ours, seconds["theirs"] / theirs, check)


def profiles(problem):
    """Ours finds its own optimum; pyPESTO starts from the published one."""
    best = problem.polished()
    runs = {
        "ours": problem.ours("profile()"),
        "theirs": lambda: profile.parameter_profile(
            problem.peer, best, problem.optimizer, progress_bar=False
        ),
    }
    seconds, found = race(runs, 1)
    paths, ratio = found["theirs"].profile_result.list[0], profile.chi2_quantile_to_ratio(0.95)
    theirs = [
        profile.calculate_approximate_ci(paths[i].x_path[i], paths[i].ratio_path, ratio)
        for i in problem.peer.x_free_indices
    ]
    ours = np.log10(np.abs([found["ours"]["lower"], found["ours"]["upper"]])).T
    gap = np.abs(ours - theirs)[np.isfinite(ours)].max()
    show(
        "All profiles",
        *seconds.values(),
        f"Closed ends within {gap:.3f} in log10; {np.isinf(ours).sum()} open",
        goal=10,
    )


def chains(problem):
    """Ours starts from the prior; pyPESTO's adaptive Metropolis starts at the optimum."""
    start = problem.peer.get_reduced_vector(problem.polished().optimize_result.x[0])

    def theirs():
        sampler = sample.AdaptiveMetropolisSampler({"show_progress": False})
        return sample.sample(problem.peer, DRAWS, sampler, x0=start).sample_result.trace_x[
            0, DRAWS // 5 :
        ]

    runs = {
        "ours": problem.ours("mcmc()"),
        "theirs": lambda: np.array([theirs() for _ in range(4)]),
    }
    seconds, found = race(runs, 1)
    ours = found["ours"]["draws"].values.reshape(
        int(found["ours"]["chain"].max()) + 1, -1, len(start)
    )
    worth = [
        min(arviz.ess(x) for x in np.moveaxis(draws, 2, 0)) for draws in (ours, found["theirs"])
    ]
    gap = np.abs(
        np.median(np.log10(ours), axis=(0, 1)) - np.median(found["theirs"], axis=(0, 1))
    ).max()
    check = (
        f"{worth[0]:,.0f} and {worth[1]:,.0f} effective draws; medians within {gap:.2f} in log10"
    )
    show(
        "1,000 effective draws",
        *(1000 * spent / size for spent, size in zip(seconds.values(), worth, strict=True)),
        check,
    )


def show(work, ours, theirs, check, goal=20):
    row(f"{work}, Boehm", ours, "pyPESTO", theirs, goal, check)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)  # AMICI reports every failed solve
    np.random.seed(1)  # pyPESTO's only source of random numbers
    source, stages = Path(sys.argv[1]).resolve(), {"fit": fit, "profile": profiles, "mcmc": chains}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # AMICI compiles into the working folder
        loaded = Problem(source)
        for name in sys.argv[2:] or stages:
            stages[name](loaded)
