"""Audit and predict a Parquet table that no worker could hold, on a local Dask cluster.

    python -m benchmarks.out_of_core [--rows 30000000] [--draws 1000]

Each result is checked against totals that pandas took while the files were being written.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import fairbayes as fb
from benchmarks._memory import peak_memory

PREDICTORS = [f"x{i}" for i in range(10)]
FORMULA = f"y ~ {' + '.join(PREDICTORS)}"
FPR = "false_positive_rate"


def simulate(n: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    group, x = rng.integers(0, 4, n), rng.standard_normal((n, len(PREDICTORS)))
    x[:, 0] += 0.2 * group
    score = x @ np.linspace(1, 0.1, len(PREDICTORS)) - 1
    return pd.DataFrame(x, columns=PREDICTORS).assign(
        y=(score + rng.logistic(size=n) > 0).astype("int8"),
        decision=(x[:, 0] > 1).astype("int8"),
        group=pd.Categorical.from_codes(group, ["east", "north", "south", "west"]),
    )


def write_files(folder: Path, rows: int, per_file: int, fit: fb.Fit) -> tuple[pd.DataFrame, int]:
    """Write the table. Return its in-memory totals by outcome and group, and its size in bytes."""
    totals, size = [], 0
    for number, start in enumerate(range(0, rows, per_file)):
        part = simulate(min(per_file, rows - start), seed=number + 1)
        part.to_parquet(folder / f"{number:04}.parquet", compression=None, use_dictionary=["group"])
        size += int(part.memory_usage().sum())
        share = np.asarray(fit.vote_share(part))
        part = part.assign(n=1, vote=share > 0.5, share=share)
        sums = part.groupby(["y", "group"], observed=False)[
            ["n", "decision", "vote", "share"]
        ].sum()
        totals.append(sums.astype(float))
    return sum(totals[1:], totals[0]), size


def measure(folder: Path, fit: fb.Fit, totals: pd.DataFrame, client: Client) -> bool:
    """Print a row for each call, and return whether every result was the in-memory one."""
    table, negatives = dd.read_parquet(folder), totals.loc[0]
    calls = {
        "`fb.audit`": (
            lambda: fb.audit(table.y, table.decision, sensitive_features=table.group).rate(FPR),
            negatives.decision / negatives.n,
        ),
        "`Fit.audit(with_scores=False)`": (
            lambda: fit.audit(table, with_scores=False).rate(FPR),
            negatives.share / negatives.n,
        ),
        "`Fit.predict`": (lambda: fit.predict(table).sum().compute(), totals.vote.sum()),
    }
    print("| call | seconds | largest worker's peak so far | equals the in-memory result |")
    print("|---|---|---|---|")
    all_equal = True
    for name, (call, expected) in calls.items():
        began = time.perf_counter()
        found = call()
        seconds = time.perf_counter() - began
        equal = np.allclose(getattr(found, "estimate", found), expected, rtol=1e-12, atol=0)
        all_equal &= equal
        peak = max(client.run(peak_memory).values()) / 1e9
        print(
            f"| {name} | {seconds:.1f} | {peak:.2f} GB | {'yes' if equal else 'NO'} |", flush=True
        )
    return all_equal


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--rows-per-file", type=int, default=500_000)
    parser.add_argument("--draws", type=int, default=1000, help="in all, over 4 chains")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--folder", help="where the temporary files go: about 85 bytes a row")
    options = parser.parse_args()

    model = fb.Model(FORMULA, simulate(30_000, seed=0), sensitive="group")
    fit = model.sample(options.draws // 4, random_seed=0, progressbar=False)
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        totals, size = write_files(Path(scratch), options.rows, options.rows_per_file, fit)
        print(f"{options.rows:,} rows ({size / 1e9:.1f} GB in memory), {options.draws:,} draws\n")
        cluster = LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            memory_limit="2GB",
            host="127.0.0.1",
            dashboard_address=None,
        )
        with cluster, Client(cluster) as client:
            workers = set(client.nthreads())
            all_equal = measure(Path(scratch), fit, totals, client)
            survived = workers == set(client.nthreads())
    print(
        f"\n{options.workers} workers limited to 2 GB; {'none' if survived else 'SOME'} restarted."
    )
    return 0 if all_equal and survived else 1


if __name__ == "__main__":
    sys.exit(main())
