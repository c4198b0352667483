"""The whole table of ratios, each measured side by side with a peer on one thread.

Usage: ratios.py MODELS BIOMODELS BOEHM.yaml

MODELS has the published networks, BIOMODELS the entries as `BIOMD….xml`, and BOEHM.yaml is that
PEtab problem. The peers are in the extra `bench`. It takes about 40 minutes.
"""

import subprocess
import sys
from pathlib import Path

from common import HEAD, machine


def main(models, biomodels, boehm):
    scripts = {
        "ssa": [],
        "imported_ssa": [models],
        "leaping": [],
        "ode": [],
        "imported_ode": [models, biomodels],
        "global_sensitivity": [models],
        "fitting": [boehm],
        "abc_smc": [],
        "derivatives": [models],
    }
    print(f"{machine()}\n\n{HEAD}", flush=True)
    remarks, failed = [], False
    for name, arguments in scripts.items():
        command = [sys.executable, "-X", "utf8", Path(__file__).with_name(f"{name}.py"), *arguments]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        for line in done.stdout.splitlines():
            if line.startswith("| "):
                print(line, flush=True)
            elif line.startswith("- "):
                remarks.append(line)
        if done.returncode:
            failed = True
            remarks.append(f"- `{name}.py` failed: {done.stderr.strip().splitlines()[-1:]}")
    print("", *remarks, sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
