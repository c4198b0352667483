"""The posteriors of the shipped studies: against exact draws, and from one seed to another.

Usage: papers.py calmodulin EXACT.csv | papers.py camkii

EXACT.csv has draws from plain rejection, in log10, with a column for each parameter.
"""

import sys
import time

from common import STUDIES, machine

# isort: split
import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

import rxdsl


def calmodulin(path):
    exact, source = pd.read_csv(path), (STUDIES / "calmodulin.rxn").read_text(encoding="utf-8")
    for method, seeds in (("smc", 5), ("mcmc", 1), ("rejection", 1)):
        study = rxdsl.parse(
            source.replace("samples = 5000", f"samples = 5000, method = {method}"), STUDIES
        )
        for seed in range(seeds):
            start = time.process_time()
            result = study.run(only=["posterior"], seed=seed, workers=1)["posterior"]
            seconds, draws = time.process_time() - start, np.log10(result["draws"].to_pandas())
            worst = max(ks_2samp(draws[name], exact[name]).statistic for name in exact)
            print(
                (
                    f"{method}, seed {seed}: {seconds:.0f} CPU s, distance "
                    f"{worst:.3f}, converged {bool(result['converged'])}"
                ),
                flush=True,
            )


def camkii():
    study, draws = rxdsl.load(STUDIES / "camkii.rxn"), []
    for seed in (2019, 7):
        start = time.perf_counter()
        draws.append(study.run(seed=seed)["posterior"]["draws"].values)
        print(f"seed {seed}: {time.perf_counter() - start:.0f} s", flush=True)
    print(f"largest distance between the seeds: {ks_2samp(*draws).statistic.max():.3f}")


if __name__ == "__main__":
    print(machine())
    {"calmodulin": calmodulin, "camkii": camkii}[sys.argv[1]](*sys.argv[2:])
