"""Every analysis at its defaults, and every format, on a small cascade and on a large one.

Usage: sweep.py [WORD ...]

Times are CPU seconds on one thread, once the kernels are compiled. Only rows with a WORD are run.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import machine

# isort: split
import rxdsl

SIZES = (2, 8)  # stages, each of two species and three parameters
RANDOM = ("ssa", "tau_leap", "langevin", "lna")
CALLS = [
    *(f"simulate(e, engine = {engine})" for engine in ("ode", *RANDOM)),
    *(f"predict(e.y, engine = {engine}, samples = 128)" for engine in ("ode", *RANDOM)),
    *("pathwise_fim(paths)", "entropy_rate(paths)", "lna_fim(e)", "stationary_fim(e)"),
    *("spectrum(paths.y, step = 0.1)", "autocorrelation(paths.y, step = 0.1)"),
    *(
        f"{method}(e.y)"
        for method in (
            "elasticity",
            "sobol",
            "efast",
            "hdmr",
            "morris",
            "pawn",
            "prcc",
        )
    ),
    *("mc_filter(cloud, keep = e.y > 100)", "binned_sobol(cloud)", "next_experiment(cloud, [fit])"),
    *("minimize(chi2())", "profile()", "identifiability()", "design_check(chi2())"),
    "mean_sensitivity(e.y, precision = 0.2)",
    *("mcmc()", "abc(rmse(), within = 20)"),
]


def cascade(stages):
    def each(line):
        return "\n".join(line.format(i=i, up=f"On{i - 1}" if i else "100") for i in range(stages))

    return f"""study "cascade" {{ amounts = molecules }}
    species {{\n{each("Off{i} = 200")}\n{each("On{i} = 0")}\n}}
    parameters {{\n{each("a{i} = 0.02")}\n{each("v{i}, K{i} = 150")}\n}}
    priors {{ "*" ~ loguniform(fold = 1.5) }}
    reactions {{
      {each("Off{i} -> On{i} @ rate = a{i} * {up} * Off{i}")}
      {each("On{i} -> Off{i} @ rate = v{i} * On{i} / (K{i} + On{i})")}
    }}
    experiment e {{\nrun until 20\nobserve y = On{stages - 1}\n}}
    experiment fit {{
      scan time = linspace(12, 20, points = 8)
      run until time
      observe y = On{stages - 1} against 170 ~ normal(sd = 10)
    }}
    analysis paths = simulate(e, engine = ssa, discard = 12)
    analysis cloud = predict(e.y)
    """


def spent(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def analysis(call, stages, folder):
    """What it builds on is left out."""
    study, marks = rxdsl.parse(f"{cascade(stages)}analysis it = {call}"), {}
    study.run(only="it", workers=1)
    study.run(
        folder, "it", workers=1, progress=lambda *at: marks.setdefault(at, time.process_time())
    )
    return marks["it", 1] - marks["it", 0], time.process_time() - marks["it", 1]


def formats(stages, folder):
    study = rxdsl.parse(text := cascade(stages))
    yield "Read `.rxn`", partial(rxdsl.parse, text)
    yield "Write SBML", partial(study.convert, folder / "m.xml")
    yield "Read SBML", partial(rxdsl.load, folder / "m.xml")
    yield "Write a module", partial(study.compile, folder / "m.py")


def main(words):
    print(
        f"{machine()}\n\n| Analysis | "
        + " | ".join(f"{2 * n} species | Saving and report" for n in SIZES)
        + " |"
    )
    print("|---" * 5 + "|")
    for call in (one for one in CALLS if not words or any(word in one for word in words)):
        cells = []
        for stages in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    cells += [f"{seconds:.2f}" for seconds in analysis(call, stages, folder)]
                except rxdsl.StudyError as error:
                    cells += [error.diagnostics[0].code, ""]
        print(f"| `{call}` | {' | '.join(cells)} |", flush=True)
    for stages in () if words else (20, 2000):
        with tempfile.TemporaryDirectory() as folder:
            times = (f"{label} {spent(work):.2f}" for label, work in formats(stages, Path(folder)))
            print(f"\n{2 * stages} species: {', '.join(times)}")


if __name__ == "__main__":
    main(sys.argv[1:])
