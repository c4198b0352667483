"""Two Dask workers beside two threads, and what it costs to send a batch. In wall time."""

import time

from distributed import Client, LocalCluster

import rxdsl
from rxdsl.runtime import cluster

STUDY = """study "Birth and death" { amounts = molecules }
species { X = 100 }
reactions {
  0 -> X @ k = 100
  X -> 0 @ k = 1
}
"""


def seconds(study, end, paths, client, repeats):
    times = []
    with cluster.sent_to(client):
        for _ in range(repeats + 1):
            start = time.perf_counter()
            study.simulate([end], "ssa", replicates=paths, workers=2)
            times.append(time.perf_counter() - start)
    return min(times[1:])


def main():
    study, cluster.NOT_WORTH_SENDING = rxdsl.parse(STUDY), -1
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(**options, dashboard_address=None) as local, Client(local) as client:
        print(
            "| Batch | Two threads, s | Two Dask workers, "
            "s | Share of the speed |\n|---|---|---|---|"
        )
        for paths in (4096, 16384):
            here, there = (seconds(study, 1000, paths, one, 2) for one in (None, client))
            print(f"| {paths:,} paths | {here:.2f} | {there:.2f} | {here / there:.0%} |")
        for pieces in (2, 64):
            cluster.SECONDS_PER_PIECE, cluster.MOST_PIECES_PER_THREAD = 1e-12, pieces // 2
            cost = seconds(study, 1e-6, 32 * pieces, client, 10)
            print(f"An empty batch in {pieces} pieces takes {1000 * cost:.0f} ms.")


if __name__ == "__main__":
    main()
