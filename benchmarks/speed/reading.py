"""Reading clean CSV files of a million rows, beside pandas."""

from __future__ import annotations

import csv
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fairbayes._tables.files.read import read_table

REPEATS = 5


def applicants(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "children": rng.poisson(1, n),
            "debt": rng.integers(0, 200_000, n),
            "pay": rng.lognormal(10, 0.5, n).round(2),
            "hours": rng.normal(38, 8, n).round(1),
            "score": rng.normal(size=n),
            "sex": rng.choice(["female", "male"], n),
            "job": rng.choice([f"trade {k}" for k in range(40)], n),
            "town": rng.choice(["Zürich", "Köln", "Lyon", "Leeds"], n),
            "approved": rng.choice(["yes", "no"], n),
        }
    )


def files(n: int, folder: Path) -> Iterator[tuple[str, Path]]:
    table, path = applicants(n), folder / "table.csv"
    table.to_csv(path, index=False)
    yield "6 columns of numbers and 4 of text", path
    table["pay"] = table["pay"].mask(table["children"] > 2)
    table["id"] = [f"C{k:08}" for k in range(n)]
    table.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC, na_rep="NA")
    yield "the same with quotes, missing values and an identifier", path


def best_times(path: Path, clock: Callable[[], float]) -> np.ndarray:
    """Ours, pandas' default, and pandas with Arrow's parser; in turn."""
    readers = (read_table, pd.read_csv, partial(pd.read_csv, engine="pyarrow"))
    times = np.empty((REPEATS, len(readers)))
    for repeat, which in np.ndindex(times.shape):
        began = clock()
        readers[which](path)
        times[repeat, which] = clock() - began
    return times.min(axis=0)


def run(quick: bool = False, clock: Callable[[], float] = time.perf_counter) -> list[dict]:
    n, rows = 100_000 if quick else 1_000_000, []
    with tempfile.TemporaryDirectory() as folder:
        for kind, path in files(n, Path(folder)):
            # Only this option makes pandas read every digit, as we do.
            exact = pd.read_csv(path, float_precision="round_trip")
            found = read_table(path).reset_index(drop=True)
            pd.testing.assert_frame_equal(found, exact, check_exact=True)
            ours, theirs, arrow = best_times(path, clock)
            rows.append(
                {
                    "job": f"Reading a CSV file of {n:,} rows: {kind}",
                    "peer": "pandas.read_csv",
                    "ours": f"{ours:.2f} s",
                    "theirs": f"{theirs:.2f} s",
                    "ratio": theirs / ours,
                    "note": f"The best of {REPEATS} runs, on {path.stat().st_size / 1e6:.0f} MB. "
                    f'With engine="pyarrow" pandas takes {arrow:.2f} s, and we take '
                    f"{ours / arrow:.1f} times that.",
                }
            )
    return rows
