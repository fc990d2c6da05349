"""Time and memory as rows and coefficients grow. Each size runs in a process of its own."""

from __future__ import annotations

import json
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import fairbayes as fb
from benchmarks._memory import peak_memory

# The last is left out under the 0-1 loss, where the part `reach` measures it.
SIZES = [(30_000, 21), (300_000, 21), (3_000_000, 21), (30_000, 5), (30_000, 50), (30_000, 200)]


def simulate(rows: int, coefficients: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    X, group = rng.standard_normal((coefficients - 1, rows)), rng.random(rows) < 0.4
    X[0] += group
    slopes = rng.standard_normal(len(X))
    slopes *= 2 / np.linalg.norm(slopes)
    slopes[0] = 0.6
    table = pd.DataFrame(X.T, columns=[f"x{j}" for j in range(len(X))], copy=False)
    return table.assign(group=group, y=slopes @ X - 0.5 + rng.logistic(size=rows) > 0)


def measure(loss: str, rows: int, coefficients: int) -> dict[str, str]:
    warnings.simplefilter("ignore", fb.errors.ConvergenceWarning)  # reported in the table
    quiet = {"random_seed": 1, "progressbar": False}
    fb.Model("y ~ .", simulate(500, 3), sensitive="group", loss=loss).sample(**quiet).project(
        fb.FalsePositiveRateParity(max_gap=0.02)
    )
    table = simulate(rows, coefficients)
    began = time.perf_counter()
    fit = fb.Model("y ~ .", table, sensitive="group", loss=loss).sample(**quiet)
    sampled = time.perf_counter() - began
    fair = fit.project(fb.FalsePositiveRateParity(max_gap=0.02))
    fair.audit().summary()
    fair.predict(table)
    whole = time.perf_counter() - began
    attrs = fit.idata.posterior.attrs
    return {
        "loss": loss,
        "rows": f"{rows:,}",
        "coefficients": str(coefficients),
        "sample": f"{sampled:.1f} s",
        "whole job": f"{whole:.1f} s",
        "for each row": f"{1e6 * whole / rows:,.0f} µs",
        "R-hat": f"{attrs['r_hat']:.3f}" + ("" if fit.converged else " (not converged)"),
        "ESS": f"{attrs['ess_bulk']:,.0f}",
        "peak": f"{peak_memory() / 1e9:.2f} GB",
    }


def run(quick: bool = False) -> list[dict]:
    results = []
    for loss in ("logistic", "zero_one"):
        for size in [(3000, 5)] if quick else SIZES[: -1 if loss == "zero_one" else None]:
            command = [sys.executable, "-m", "benchmarks.speed.growth", loss, *map(str, size)]
            results.append(json.loads(subprocess.check_output(command)))
            print(results[-1], file=sys.stderr)
    return results


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))))
