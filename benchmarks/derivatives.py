"""`mean_sensitivity` on a large network, beside independent central differences of each constant.

Usage: derivatives.py MODELS

Both use our exact paths on one thread, and steps of 10%. The time that the differences need for the
same error follows from theirs, as an error falls with the root of the number of paths.
"""

import sys
from pathlib import Path

from common import race, row

# isort: split
import numpy as np

import rxdsl

OUTPUT, END, STEP, PATHS = "R_G_S", 10, 0.1, 12

if __name__ == "__main__":
    study = rxdsl.parse(
        f"""include "egfr_net.net"
        experiment e {{
          run until {END}
          observe y = {OUTPUT}
        }}
        analysis s = mean_sensitivity(e.y)""",
        Path(sys.argv[1]),
    )
    names = [name for name in study.parameters if name.startswith("k")]
    moves = 1 + STEP * np.vstack([np.eye(len(names)), -np.eye(len(names))])
    given = {
        name: study.parameters[name] * column for name, column in zip(names, moves.T, strict=True)
    }

    def independent(count=PATHS):
        return study.simulate([END], "ssa", given, [OUTPUT], count, workers=1).values.reshape(
            2, len(names), -1
        )

    study.run(), independent(1)
    seconds, found = race(
        {"ours": lambda: study.run(workers=1, seed=1)["s"], "independent": independent}, 1
    )
    result, (up, down) = found["ours"].sel(parameter=names), found["independent"]
    ours, error = (
        result[key].values * result["at"].values for key in ("derivative", "derivative_se")
    )
    theirs, scatter = (
        (up - down).mean(axis=1) / (2 * STEP),
        np.sqrt((up - down).var(axis=1, ddof=1).mean() / PATHS) / (2 * STEP),
    )
    needed = seconds["independent"] * (scatter / np.nanmax(error)) ** 2
    gap = np.sqrt(np.nanmean((ours - theirs) ** 2 / (error**2 + scatter**2)))
    work = f"{len(names)} derivatives of a mean, egfr_net"
    row(work, seconds["ours"], "Independent differences", needed, 20, f"Gap {gap:.1f}")
