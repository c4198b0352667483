"""Wall time and peak memory of whole commands, with empty caches and with full ones.

Usage: commands.py [MODELS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

P53 = Path(__file__).parent.parent / "studies" / "p53.rxn"


FIRST_RUN = "import rxdsl, sys; rxdsl.load(sys.argv[1]).simulate([float(sys.argv[2])], sys.argv[3])"
FIRST_RUNS = (
    ("schoeberl.xml", 60, "ode"),
    ("egfr_net.net", 120, "ode"),
    ("fceri_gamma2.net", 100, "ode"),
    ("fceri_gamma2.net", 100, "ssa"),
)


def measure(label, arguments, caches, program=("-m", "rxdsl"), **other):
    env = (
        os.environ
        | dict.fromkeys(("RXDSL_CACHE_DIR", "NUMBA_CACHE_DIR", "MPLCONFIGDIR"), caches)
        | other
    )
    start = time.perf_counter()
    command = [sys.executable, *program, *map(str, arguments)]
    _, status, usage = os.wait4(
        subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL).pid, 0
    )
    assert status == 0
    print(f"| {label} | {time.perf_counter() - start:.2f} | {usage.ru_maxrss / 1024:.0f} |")


def main():
    print("| Command | Seconds | Peak MB |\n|---|---|---|")
    for command in ("check", "run"):
        with tempfile.TemporaryDirectory() as caches:
            arguments = [command, P53, *(["--out", f"{caches}/out"] if command == "run" else [])]
            measure(f"`rxdsl {command} p53.rxn`, empty caches", arguments, caches)
            measure(f"`rxdsl {command} p53.rxn`, again", arguments, caches)
            if command == "run":
                lengthen(Path(caches, "long.rxn"))
                for folder in sys.argv[1:]:
                    first_runs(Path(folder), caches)


def first_runs(models, caches):
    """With the solvers that all models share in the cache, and nothing of this model."""
    warm_up = [sys.executable, "-c", FIRST_RUN, models / "multisite2.net", "1", "ssa"]
    subprocess.run(warm_up, env=os.environ | {"NUMBA_CACHE_DIR": caches}, check=True)
    for name, end, engine in FIRST_RUNS:
        label = f"Python: load `{name}` and run it once to t = {end}, `{engine}`"
        own = {"RXDSL_CACHE_DIR": f"{caches}/{name}"}
        measure(label, [models / name, end, engine], caches, ("-c", FIRST_RUN), **own)


def lengthen(study):
    for end in (1000, 30_000):
        study.write_text(P53.read_text("utf-8").replace("until 1000", f"until {end}"), "utf-8")
        arguments = ["run", study, "--only", "fim"]
        measure(f"The FIM alone, paths to t = {end:,}", arguments, str(study.parent))


if __name__ == "__main__":
    main()
