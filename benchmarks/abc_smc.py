"""Effective posterior draws per CPU second for AKAR4, beside pyABC with libRoadRunner.

Both fit the same distance to the same threshold on one thread, without compiling or importing.
"""

import logging
import tempfile
from contextlib import chdir

from common import STUDIES, as_sbml, race, row

# isort: split
import numpy as np
import pandas as pd
import pyabc
import roadrunner

import rxdsl

WITHIN, PARTICLES = 0.3, (500, 2000)


def with_pyabc(study, particles):
    data = dict(list(pd.read_csv(STUDIES / "data/akar4.csv").groupby("dose")))
    tables = {dose: rows[["time", "signal", "error"]].to_numpy().T for dose, rows in data.items()}
    runner = roadrunner.RoadRunner(as_sbml(study))
    runner.timeCourseSelections = ["AKAR4p"]

    def distance(logs):
        gaps = []
        for dose, (times, signal, error) in tables.items():
            runner.reset()
            for name in study.parameters:
                runner[name] = 10 ** logs[name]
            runner["C"] = dose
            try:
                made = np.array(runner.simulate(times[0], times[-1], len(times)))[:, 0]
            except RuntimeError:
                return {"d": np.inf}
            gaps.append(np.abs(108 + 380 * made - signal) / error)
        return {"d": np.concatenate(gaps).mean()}

    prior = {name: pyabc.RV("uniform", np.log10(x) - 3, 6) for name, x in study.parameters.items()}

    def run():
        sampler = pyabc.sampler.SingleCoreSampler()
        fit = pyabc.ABCSMC(
            distance, pyabc.Distribution(**prior), lambda x, _: x["d"], particles, sampler=sampler
        )
        with tempfile.TemporaryDirectory() as folder, chdir(folder):  # pyABC reads any git checkout
            fit.new(f"sqlite:///{folder}/abc.db", {"d": 0.0})
            draws, weights = fit.run(minimum_epsilon=WITHIN).get_distribution()
        return 1 / (weights**2).sum(), weights @ draws["kf"].to_numpy()

    return run


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    roadrunner.Logger.disableLogging()
    np.random.seed(1)  # pyABC's only source of random numbers
    akar4 = rxdsl.load(STUDIES / "akar4.rxn")

    def ours():
        result = akar4.run(only=["posterior"], workers=1)["posterior"]
        return float(result["ess"]), np.log10(result["draws"].sel(parameter="kf").values).mean()

    ours()
    seconds, found = race(
        {"rxdsl": ours} | {f"pyABC, {n} particles": with_pyabc(akar4, n) for n in PARTICLES}, 1
    )
    each = {name: 1000 * seconds[name] / worth for name, (worth, _) in found.items()}
    peer = min(list(each)[1:], key=each.get)
    check = f"Mean log10 kf {found['rxdsl'][1]:.2f} and {found[peer][1]:.2f}"
    row("1,000 effective draws, AKAR4", each["rxdsl"], peer, each[peer], 25, check)
