"""Train on a Parquet table that no worker could hold, on a local Dask cluster.

    python -m benchmarks.dask_training [--rows 100000000]

The coefficients are checked against those that made the table, and the projection against a count
of its predictions by Dask itself. The scheduler counts the passes.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster, SchedulerPlugin

import fairbayes as fb
from benchmarks._memory import peak_memory
from benchmarks.out_of_core import FORMULA, PREDICTORS, simulate

TRUTH = np.array([-1, *np.linspace(1, 0.1, len(PREDICTORS))])
POLICY = fb.FalsePositiveRateParity(max_gap=0.03)


class Graphs(SchedulerPlugin):
    """Counts the computations that are submitted. Each reads a table once."""

    count = 0

    def update_graph(self, scheduler: object, **about: object) -> None:
        self.count += 1


def write_file(path: Path, rows: int, seed: int) -> None:
    part = simulate(rows, seed).drop(columns="decision")
    part.to_parquet(path, compression=None, use_dictionary=["group"])


def write_table(client: Client, folder: Path, rows: int, per_file: int, seed: int) -> dd.DataFrame:
    folder.mkdir()
    sizes = [min(per_file, rows - start) for start in range(0, rows, per_file)]
    paths = [folder / f"{number:04}.parquet" for number in range(len(sizes))]
    client.gather(client.map(write_file, paths, sizes, range(seed, seed + len(sizes))))
    return dd.read_parquet(folder)


def measure(client: Client, graphs: Graphs, train: dd.DataFrame, validation: dd.DataFrame) -> bool:
    """Print a row for each step, and return whether the results passed their checks."""

    @contextmanager
    def step(name: str) -> Iterator[None]:
        began, before = time.perf_counter(), graphs.count
        yield
        seconds, passes = time.perf_counter() - began, graphs.count - before
        peaks = max(client.run(peak_memory).values()) / 1e9, peak_memory() / 1e9
        print(f"| {name} | {seconds:.0f} | {passes} | {peaks[0]:.2f} GB | {peaks[1]:.2f} GB |")
        sys.stdout.flush()

    print("| step | seconds | passes | largest worker's peak so far | client's peak so far |")
    print("|---|---|---|---|---|")
    with step("`fb.Model`"):
        model = fb.Model(FORMULA, train, sensitive="group", progressbar=False)
    with step("`sample`"):
        fit = model.sample(random_seed=0, progressbar=False)
    with step("`project`"):
        fair = fit.project(POLICY)
    with step("`meet`"):
        met = fit.meet(POLICY, validation, progressbar=False)

    draws = fit.idata.posterior["coefficients"].to_numpy().reshape(-1, len(TRUTH))
    worst = np.abs((draws.mean(axis=0) - TRUTH) / draws.std(axis=0)).max()
    negatives = train[train.y == 0]
    rates = negatives.assign(said=fair.predict(negatives)).groupby("group", observed=True).said
    counted, claimed = np.ptp(rates.mean().compute()), fair.achieved.vote[0]
    print(
        f"\nConverged: {fit.converged}. Learning rate {fit.learning_rate:.4f}. The furthest "
        f"coefficient is {worst:.1f} posterior deviations from the truth.\nThe projected vote's "
        f"gap is {claimed:.6f}, and Dask counts {counted:.6f}.\n{met.evidence.statement}"
    )
    is_kept = np.isclose(counted, claimed, rtol=1e-9) and counted <= POLICY.max_gap
    return bool(fit.converged and worst < 4.5 and is_kept)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--validation-rows", type=int, default=2_000_000)
    parser.add_argument("--rows-per-file", type=int, default=500_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--folder", help="where the temporary files go: about 85 bytes a row")
    options = parser.parse_args()

    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch, cluster, Client(cluster) as c:
        cluster.scheduler.add_plugin(graphs := Graphs())
        workers, began, per_file = set(c.nthreads()), time.perf_counter(), options.rows_per_file
        train = write_table(c, Path(scratch, "train"), options.rows, per_file, 1)
        validation = write_table(c, Path(scratch, "new"), options.validation_rows, per_file, 10**6)
        print(
            f"{options.rows:,} training and {options.validation_rows:,} validation rows, written "
            f"in {time.perf_counter() - began:.0f} s\n"
        )
        passed = measure(c, graphs, train, validation)
        survived = workers == set(c.nthreads())
    print(f"{options.workers} workers limited to 2 GB; {'none' if survived else 'SOME'} restarted.")
    return 0 if passed and survived else 1


if __name__ == "__main__":
    sys.exit(main())
