"""Where the 0-1 sampler stops converging: default settings, at higher and higher rates."""

from __future__ import annotations

import sys
import time
import warnings

import pandas as pd

import fairbayes as fb
from benchmarks.speed._runs import ALL, Run, adult, build
from benchmarks.speed.growth import simulate

RATES = ("auto", 0.1, 0.3, 1.0)
ROWS, COEFFICIENTS = 30_000, (5, 21, 50, 200)


def measure(table: pd.DataFrame, rate: float | str) -> Run:
    model = build(ALL, table, "zero_one", rate)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fb.errors.ConvergenceWarning)  # reported in the table
        began = time.perf_counter()
        fit = model.sample(random_seed=1, progressbar=False)
        seconds = time.perf_counter() - began
    return Run.judged("fairbayes", seconds, fit.idata.posterior["theta"].values, "zero_one")


def climb(name: str, table: pd.DataFrame) -> dict[str, str]:
    """One table's row. Rates above the first that fails are left blank."""
    cells, converged = {"table": name}, True
    for rate in RATES:
        cell = ""
        if converged:
            result = measure(table, rate)
            converged, cell = result.converged, f"{result.seconds:.1f} s"
            if not converged:
                cell = f"**no**: R-hat {result.r_hat:.3f} and ESS {result.ess:,.0f} after {cell}"
        cells["default rate" if rate == "auto" else f"omega = {rate:g}"] = cell
    print(cells, file=sys.stderr)
    return cells


def run(quick: bool = False) -> list[dict]:
    measure(simulate(500, 3), "auto")  # loads the kernels
    if quick:
        return [climb("3 coefficients", simulate(1000, 3))]
    simulated = [climb(f"{count} coefficients", simulate(ROWS, count)) for count in COEFFICIENTS]
    return [*simulated, climb("Adult-43", adult().train)]
