"""A tall table beside scikit-learn's point estimate, and a wide category beside a narrow one."""

from __future__ import annotations

import os
import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fairbayes as fb
from benchmarks.speed._runs import Run, row


def tall_table(rows: int) -> pd.DataFrame:
    """20 predictors: 10 normal, 5 skewed, and 5 indicators, the rarest in 1 row of 20,000."""
    rng = np.random.default_rng(0)
    skewed = rng.lognormal(0, np.linspace(0.5, 1.5, 5)[:, None], (5, rows))
    rare = rng.random((5, rows)) < np.array([0.3, 0.05, 0.01, 1e-3, 5e-5])[:, None]
    normal = rng.standard_normal((10, rows))
    score = -1.5 + rng.normal(0, 0.4, 10) @ normal + 0.5 * rare.sum(axis=0)
    score += rng.normal(0, 0.3, 5) / skewed.std(axis=1) @ skewed
    columns = {f"x{j}": values for j, values in enumerate([*normal, *skewed, *rare])}
    group, noise = rng.random(rows) < 0.4, rng.logistic(size=rows)
    return pd.DataFrame({**columns, "group": group, "y": score + noise > 0})


def category_table(levels: int, rows: int = 10_000) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, level = rng.standard_normal((3, rows)), rng.integers(levels, size=rows)
    score = -0.5 + np.array([1.0, -0.5, 0.3]) @ x + rng.normal(0, 0.5, levels)[level]
    columns = {"a": x[0], "b": x[1], "c": x[2], "level": [f"L{k}" for k in level]}
    group, noise = rng.random(rows) < 0.4, rng.logistic(size=rows)
    return pd.DataFrame({**columns, "group": group, "y": score + noise > 0})


def ours(table: pd.DataFrame, seeds: int = 3) -> tuple[Run, float]:
    """The run of median time from the table, and that run's seconds for sampling alone."""
    runs = []
    for seed in range(seeds + 1):  # the first loads the code
        began = time.perf_counter()
        model = fb.Model("y ~ .", table, sensitive="group")
        built = time.perf_counter()
        fit = model.sample(random_seed=seed, progressbar=False)
        ended = time.perf_counter()
        theta = fit.idata.posterior["theta"].values
        runs.append((Run.judged("fairbayes", ended - began, theta, "logistic"), ended - built))
    ranked = sorted(runs[1:], key=lambda run: run[0].seconds if run[0].converged else np.inf)
    return ranked[seeds // 2]


def point_estimate(table: pd.DataFrame) -> float:
    """Seconds for newton-cholesky on a ready array: the median of 3, at its best threading."""
    from sklearn.linear_model import LogisticRegression

    X, y = np.ascontiguousarray(table.drop(columns=["group", "y"]), float), table["y"].to_numpy()
    medians = []
    for threads in {1, os.cpu_count()}:
        times = []
        with threadpool_limits(threads):
            for _ in range(3):
                began = time.perf_counter()
                LogisticRegression(solver="newton-cholesky").fit(X, y)
                times.append(time.perf_counter() - began)
        medians.append(float(np.median(times)))
    return min(medians)


def run(quick: bool = False) -> list[dict]:
    table = tall_table(100_000 if quick else 2_000_000)
    (whole, sampling), theirs = ours(table), point_estimate(table)
    job = f"Logistic posterior of {len(table):,} rows and 21 coefficients"
    peer, how = "scikit-learn's newton-cholesky point estimate", f"{theirs:.2f} s"
    note = f"{whole}, the median of 3 seeds. Five predictors are skewed, and three are rare"
    levels = 100 if quick else 500
    narrow, wide = (ours(category_table(count))[0] for count in (50, levels))
    theirs = theirs if whole.converged else np.nan  # no ratio without convergence
    return [
        row(
            f"{job}, from the table",
            peer,
            f"{whole.seconds:.2f} s",
            how,
            theirs / whole.seconds,
            note,
        ),
        row(
            "The same, sampling alone",
            peer,
            f"{sampling:.2f} s",
            how,
            theirs / sampling,
            "The same run",
        ),
        row(
            f"Logistic posterior of 10,000 rows with a category of {levels} levels",
            "50 levels",
            f"{wide.seconds:.2f} s",
            f"{narrow.seconds:.2f} s",
            narrow.seconds / wide.seconds if narrow.converged and wide.converged else np.nan,
            note=f"From the table, the medians of 3 seeds. {wide}. With 50 levels, {narrow}",
        ),
    ]
