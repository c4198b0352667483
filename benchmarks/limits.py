"""Input past each limit, under a cap of 2 GB; then jobs of a usual size, and of ten times that.

Usage: limits.py [refusals|scaling]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CAP = 2 * 2**30
MODEL = """study "s" { amounts = molecules }
species { X = 5 }
parameters { a, b = 1 }
priors { a, b ~ loguniform(fold = 3) }
reactions { X <-> 0 @ kf = a, kr = b }
experiment e {
run until 1
observe X against 2 ~ normal(sd = 1)
}
"""
BY_ROW = 'experiment d {\ndata "rows.csv"\nrun until data.t\nobserve X against data.y\n}\n'


def lines(template, count):
    return "".join(template.replace("§", str(i)).replace("¶", str(i + 1)) for i in range(count))


def study(more, **files):
    return {"s.rxn": MODEL + more, **{name.replace("_", "."): text for name, text in files.items()}}


def asking(call):
    return study(f"analysis it = {call}\n")


def rows(count):
    return study(
        BY_ROW + "analysis it = predict(rmse(d), samples = 16)",
        rows_csv="t,y\n" + lines("¶e-4,2\n", count),
    )


def chain(count):
    species, reactions = lines("S¶ = 9\n", count), lines("S§ -> S¶ @ k = a\n", count)
    return study(
        f"species {{\nS0 = 9\n{species}}}\nreactions {{\n{reactions}}}\nanalysis it = simulate(e)"
    )


def oversized():
    yield "file size", study("#" * 65 * 2**20)
    yield "species", study("species {\n" + lines("S§ = 0\n", 4_000_000) + "}")
    yield "reactions", study("reactions {\n" + "X -> 0 @ k = a\n" * 4_000_000 + "}")
    network = "begin species\n1 A 1\nend species\nbegin reactions\n" + lines("¶ 1 0 1\n", 4_000_000)
    yield "reactions of a .net", study('include "m.net"', m_net=network + "end reactions\n")
    yield (
        "species of SBML",
        study('include "m.xml"', m_xml="<sbml>" + lines('<species id="s§"/>', 2_000_000)),
    )
    yield "analyses", study(lines("analysis a§ = simulate(e)\n", 1_000_000))
    yield "nesting", study(f"define {{ y = {'-(1 + ' * 10_000}X{')' * 10_000} }}")
    doubling = lines("f¶(x) = f§(x + 1) + f§(x * 2)\n", 60)
    yield "expansion", study(f"define {{\nf0(x) = x * x\n{doubling}y = f60(X)\n}}")
    nested = {f"i{i}_rxn": f'include "i{i + 1}.rxn"' for i in range(50)}
    yield "include depth", study('include "i0.rxn"', **nested)
    yield "rows of a table", rows(3_000_000)
    yield (
        "rows of a scan",
        study("experiment s {\nscan u = linspace(0, 1, 2000000)\nrun until 1\n}"),
    )
    yield "output", asking("simulate(e, engine = ssa, replicates = 1e6, points = 1e6)")
    yield "samples", asking("predict(e.X, samples = 1e12)")
    for call in (
        "predict(e.X",
        "sobol(e.X",
        "efast(e.X",
        "morris(e.X",
        "elasticity(e.X, over = prior",
        "abc(rmse(e), within = 1",
        "mcmc(e",
    ):
        yield f"memory of {call.partition('(')[0]}", asking(f"{call}, samples = 1e9)")
    yield "memory of minimize", asking("minimize(rmse(e), starts = 1e9)")
    yield "memory of cells", asking("predict(e.X, engine = ssa, replicates = 1e9)")


def run(files, cap=None):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        start = time.perf_counter()
        process = subprocess.Popen(
            [
                "timeout",
                "30" if cap else "300",
                sys.executable,
                "-m",
                "rxdsl",
                "run",
                "s.rxn",
                "--workers=1",
            ],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: cap and resource.setrlimit(resource.RLIMIT_AS, (cap, cap)),
        )
        said = [line for line in process.stderr if "rror" in line]
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - start, usage, "".join(said[:1]).strip()


def refusals():
    print("| Past the limit | Seconds | CPU seconds | Message |\n|---|---|---|---|")
    for label, files in oversized():
        seconds, usage, message = run(files, CAP)
        print(
            f"| {label} | {seconds:.1f} | {usage.ru_utime:.1f} | {message or 'NOT REFUSED'} |",
            flush=True,
        )


def scaling():
    jobs = {
        "reactions": (chain, 2000),
        "rows": (rows, 20_000),
        "samples": (lambda count: asking(f"sobol(e.X, samples = {count})"), 100_000),
        "analyses": (lambda count: study(lines("analysis a§ = predict(e.X)\n", count)), 10),
    }
    print("| What | Count | CPU seconds | Peak MB |\n|---|---|---|---|")
    for label, (make, usual) in jobs.items():
        for count in (usual, 10 * usual):
            _, usage, message = run(make(count))
            print(
                (
                    f"| {label} | {count:,} | {usage.ru_utime:.1f} "
                    f"| {usage.ru_maxrss >> 10} | {message}"
                ),
                flush=True,
            )


if __name__ == "__main__":
    for part in (refusals, scaling):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
