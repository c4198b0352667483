"""Tau-leaping and the Langevin equation on decaying dimerisation, beside COPASI and our exact SSA.

The error is the largest among the species at t = 10, against 100,000 exact paths. With 20,000
paths, chance alone gives a variance about 1%.
"""

import sys
import time
from functools import partial

from common import as_sbml, duration, row

# isort: split
import basico
import COPASI
import numpy as np

import rxdsl

END, PATHS = 10, int(sys.argv[1]) if sys.argv[1:] else 20_000
STUDY = rxdsl.parse(
    """study "Decaying dimerisation (Gillespie 2001)" { amounts = molecules }
    species {
      S = 100000
      D, P = 0
    }
    reactions {
      S -> 0 @ k = 1
      2 S -> D @ k = 0.001
      D -> 2 S @ k = 0.5
      D -> P @ k = 0.04
    }"""
)


def ours(engine, count=PATHS, seed=1):
    return STUDY.simulate([END], engine, replicates=count, seed=seed, workers=1).values[:, 0]


def copasi(method, settings):
    document = basico.import_sbml(as_sbml(STUDY))
    model = document.getModel()
    model.setQuantityUnit("#", COPASI.CCore.Framework_Concentration)
    for reaction in model.getReactions():  # without these, its SDE has no noise
        reaction.setHasNoise(True)
        reaction.setNoiseExpression(reaction.getDefaultNoiseExpression())
    model.compileIfNecessary()
    task = document.getTask("Time-Course")
    task.setMethodType(method)
    for name, value in settings.items():
        task.getMethod().getParameter(name).setValue(value)
    problem = task.getProblem()
    problem.setDuration(END), problem.setStepNumber(1), problem.setTimeSeriesRequested(False)
    task.initialize(COPASI.CCopasiTask.OUTPUT_UI)
    species = [model.getMetabolite(name) for name in STUDY.species]

    def path():
        if not task.processRaw(True):
            raise RuntimeError(COPASI.CCopasiMessage.getAllMessageText())
        task.restore()
        return [one.getValue() for one in species]

    return lambda: np.array([path() for _ in range(PATHS)])


def timed(run, exact):
    start, found = time.process_time(), run()
    each = (time.process_time() - start) / PATHS
    gaps = (np.abs(of(found, axis=0) / of(exact, axis=0) - 1).max() for of in (np.mean, np.var))
    return each, " / ".join(f"{gap:.2%}" for gap in gaps)


if __name__ == "__main__":
    start, exact = time.process_time(), ours("ssa", 5 * PATHS, seed=0)
    print(
        "- An exact path of the dimerisation takes "
        f"{duration((time.process_time() - start) / len(exact))}."
    )
    methods = {
        "tau_leap": (COPASI.CTaskEnum.Method_tauLeap, {"Epsilon": 0.01}),
        "langevin": (
            COPASI.CTaskEnum.Method_stochasticRunkeKuttaRI5,
            {"Internal Steps Size": 0.01},
        ),
    }
    for engine, (method, settings) in methods.items():
        ours(engine, 32)
        own, error = timed(partial(ours, engine), exact)
        theirs, its_error = timed(copasi(method, {"Max Internal Steps": 10**7, **settings}), exact)
        row(
            f"`{engine}` path, dimerisation",
            own,
            "COPASI",
            theirs,
            10,
            f"Errors {error}, and {its_error}",
        )
