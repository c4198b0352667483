"""Kills runs of a study at random moments, and checks what each leaves and how it ends.

Usage: kills.py STUDY.rxn [KILLS]

A folder is resumed until its run finishes, and then the next folder starts from nothing.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rxdsl


def run(study, out, seconds=None):
    """Whether it finished."""
    command = [sys.executable, "-m", "rxdsl", "run", study, "--out", out]
    try:
        subprocess.run(command, timeout=seconds, capture_output=True, check=True)
    except subprocess.TimeoutExpired:
        return False
    return True


def compare(out, expected, whole):
    found = rxdsl.open_results(out) if (out / "summary.json").exists() else {}
    assert all(found[name].identical(expected[name]) for name in found)
    assert not whole or list(found) == list(expected)
    return len(found)


def main(study, kills=20):
    rng, left = random.Random(0), int(kills)
    longest = 0
    with tempfile.TemporaryDirectory() as place:
        for label in ("An undisturbed run", "An unchanged rerun"):
            start = time.perf_counter()
            run(study, Path(place, "0"))
            print(f"{label} takes {time.perf_counter() - start:.1f} s.", flush=True)
            longest = max(time.perf_counter() - start, longest)
        expected, folder = rxdsl.open_results(Path(place, "0")), 1
        while True:
            out, moment = Path(place, str(folder)), rng.uniform(0.05, 0.5) * longest
            finished = run(study, out, moment if left else None)
            count = compare(out, expected, finished)
            how = "finished" if finished else f"killed after {moment:.1f} s"
            print(f"Folder {folder}: {how}, with {count} identical results.", flush=True)
            if finished and not left:
                return
            folder, left = folder + finished, left - (not finished)


if __name__ == "__main__":
    main(*sys.argv[1:])
