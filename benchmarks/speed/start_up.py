"""The import, compilation, and the demo, each in new processes."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.speed._runs import row

_LOGISTIC_JOB = """
import fairbayes as fb
train, test = fb.datasets.load_adult()
formula = "income ~ . - fnlwgt - education - native_country"
model = fb.Model(formula, train, sensitive="sex", positive=">50K")
fit = model.sample(random_seed=0, progressbar=False)
assert fit.converged
fit.project(fb.FalsePositiveRateParity(max_gap=0.02)).audit(test).summary()
"""
# Without stored bytecode, an import's time would be mostly the parsing of its source.
_ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}


def _timed(*arguments: str, **options: object) -> float:
    options, began = {"env": _ENVIRONMENT, **options}, time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)
    return time.perf_counter() - began


def run(quick: bool = False) -> list[dict]:
    mine, theirs, usable = (
        float(np.median([_timed("-c", code) for _ in range(5)]))
        for code in ("import fairbayes", "import pandas", "from fairbayes import audit")
    )
    rows = [
        row(
            "import fairbayes",
            "import pandas",
            f"{mine:.2f} s",
            f"{theirs:.2f} s",
            theirs / mine,
            note=f"Names load on first use: with `fb.audit` it takes {usable:.2f} s",
        )
    ]
    job = "Adult-43 in a new process, table to held-out audit"
    rows.append(_twice(job, 1 if quick else 3, "-c", _LOGISTIC_JOB))
    return rows if quick else [*rows, _twice("`fairbayes demo`", 3, "-m", "fairbayes", "demo")]


def _first_and_second(*arguments: str) -> list[float]:
    """With nothing compiled, and then again."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": {**_ENVIRONMENT, "NUMBA_CACHE_DIR": folder}}
        return [_timed(*arguments, **options) for _ in range(2)]


def _twice(job: str, pairs: int, *arguments: str) -> dict:
    runs = np.array([_first_and_second(*arguments) for _ in range(pairs)])
    (first, second), ratios = np.median(runs, axis=0).tolist(), runs[:, 0] / runs[:, 1]
    note = (
        f"The medians of {pairs} pairs of runs ({ratios.min():.2f} to {ratios.max():.2f} times). "
        "The difference is compilation, which is cached and is left out of the other rows"
    )
    times = f"{second:.1f} s", f"{first:.1f} s"
    return row(f"{job}, second run", "first run", *times, first / second, note)
