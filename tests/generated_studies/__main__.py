"""Check random studies against independent solvers. Exits with 1 if any is wrong or refused."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing

from .checks import CHECKS, Status
from .description import format_study
from .worker import Worker


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.generated_studies", description=__doc__)
    parser.add_argument("--kind", choices=CHECKS, action="append", help="all kinds by default")
    parser.add_argument("--seconds", type=float, default=60, help="duration of the run")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seed", type=int, nargs="+", help="print and check only these seeds")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one study")
    return parser.parse_args()


def run_checks(arguments, worker):
    """Print each study that does not agree, and return the counts by kind and status."""
    counts = {kind: Counter() for kind in arguments.kind or CHECKS}
    deadline = time.monotonic() + arguments.seconds
    for seed in arguments.seed or itertools.count(arguments.first_seed):
        if not arguments.seed and time.monotonic() > deadline:
            print(f"The next seed is {seed}.")
            break
        for kind in counts:
            status, details = worker.run_check(kind, seed, arguments.timeout)
            counts[kind][status] += 1
            if arguments.seed or status != Status.AGREED:
                source = format_study(CHECKS[kind].generate_study(seed))
                print(
                    f"== {status}: --kind {kind} --seed {seed}\n{details}\n\n{source}", flush=True
                )
    return counts


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as cache_directory, closing(Worker()) as worker:
        os.environ.setdefault("RXDSL_CACHE_DIR", cache_directory)
        counts = run_checks(arguments, worker)
    total = sum(counts.values(), Counter())
    for label, counter in (counts | {"total": total}).items():
        print(f"{label}: " + ", ".join(f"{counter[status]} {status}" for status in Status))
    return int(total[Status.WRONG] + total[Status.REFUSED] > 0)


if __name__ == "__main__":
    sys.exit(main())
