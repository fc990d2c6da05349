"""How often 95% intervals hold the population's risk minimiser, by choice of learning rate.

python -m benchmarks.calibration_coverage [--repeats 200] [--settings skewed ...]
"""

from __future__ import annotations

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

import fairbayes as fb
from benchmarks._parallel import add_executor_options, executor_from, run_repeats

# name: loss, rows
SETTINGS = {
    "skewed": ("absolute", 300),
    "heteroscedastic": ("absolute", 300),
    "misspecified": ("logistic", 300),
    "zero_one": ("zero_one", 1000),
}
LINE = np.array([1.0, 0.5])
PLANE = np.array([0.6, 2.0, -1.2])


def bent_probability(x: np.ndarray) -> np.ndarray:
    return special.expit(-0.6 + x + 0.5 * x**2)


def population_value(setting: str) -> np.ndarray:
    if setting == "zero_one":
        return PLANE / np.linalg.norm(PLANE)
    if setting != "misspecified":
        return LINE
    x, weights = np.polynomial.hermite_e.hermegauss(120)
    design = np.column_stack([np.ones_like(x), x])
    return optimize.fsolve(
        lambda theta: (weights * (special.expit(design @ theta) - bent_probability(x))) @ design,
        np.zeros(2),
    )


def simulate(setting: str, rng: np.random.Generator, n: int | None = None) -> pd.DataFrame:
    n = n or SETTINGS[setting][1]
    x, z = rng.normal(size=(2, n))
    if setting == "skewed":
        y = LINE[0] + LINE[1] * x + 2 * (rng.exponential(size=n) - np.log(2))
    elif setting == "heteroscedastic":
        y = LINE[0] + LINE[1] * x + (1.5 + 1.5 * np.abs(x)) * z
    elif setting == "misspecified":
        y = rng.random(n) < bent_probability(x)
    else:
        y = PLANE[0] + PLANE[1] * x + PLANE[2] * z + rng.logistic(size=n) > 0
        return pd.DataFrame({"y": y, "x": x, "z": z})
    return pd.DataFrame({"y": y, "x": x})


def one_repeat(job: tuple[str, int]) -> list[dict[str, Any]]:
    setting, seed = job
    data = simulate(setting, np.random.default_rng([seed, list(SETTINGS).index(setting)]))
    truth, loss = population_value(setting), SETTINGS[setting][0]
    options = {"sensitive": None, "loss": loss, "standardize": False}
    quiet = {"random_seed": seed, "progressbar": False}
    records = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fb.errors.FairbayesWarning)  # counted below, not dropped
        auto = fb.Model("y ~ .", data, **options)
        models = {
            "1": fb.Model("y ~ .", data, learning_rate=1.0, **options),
            "auto": auto,
            "calibrated": auto.calibrate(**quiet),
        }
        for name, model in models.items():
            fit = model.sample(500, **quiet)
            draws = fit.idata.posterior["direction" if loss == "zero_one" else "theta"].values
            low, high = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
            settled = model.calibration is None or model.calibration.converged
            records.append(
                {
                    "rate": name,
                    "omega": model.learning_rate,
                    "covered": (low <= truth) & (truth <= high),
                    "width": np.mean(high - low),
                    "warned": not (fit.converged and settled),
                }
            )
    return records


def study(
    setting: str, repeats: int, executor: Any = None, workers: int | None = None
) -> pd.DataFrame:
    results = run_repeats(one_repeat, [(setting, s) for s in range(repeats)], executor, workers)
    records = pd.DataFrame([record for result in results for record in result])
    rows = {}
    for rate, part in records.groupby("rate", sort=False):
        covered = np.stack(part["covered"].tolist())
        rows[rate] = {
            "omega": part["omega"].median(),
            "coverage": covered.mean(),
            "se": covered.mean(axis=1).std(ddof=1) / np.sqrt(repeats),
            "each": ", ".join(f"{share:.3f}" for share in covered.mean(axis=0)),
            "width": part["width"].mean(),
            "warned": int(part["warned"].sum()),
        }
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    add_executor_options(parser)
    arguments = parser.parse_args()
    executor = executor_from(arguments)
    print(
        "| setting | rate | median omega | coverage (se) | by coefficient | mean width | warned |"
    )
    print("|---|---|---|---|---|---|---|")
    for setting in arguments.settings:
        for rate, row in study(setting, arguments.repeats, executor).iterrows():
            print(
                f"| {setting} | {rate} | {row.omega:.3g} | {row.coverage:.3f} ({row.se:.3f}) "
                f"| {row.each} | {row.width:.3f} | {row.warned} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
