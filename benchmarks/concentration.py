"""Ng's concentration result: projected draws close in on the projected minimiser at least as fast.

    python -m benchmarks.concentration

The error of a posterior is the root mean squared Euclidean distance of its draws from their target,
and its rate is r in error ~ n^-r. The risk minimisers are known, since the data are simulated.
"""

from __future__ import annotations

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import fairbayes as fb
from benchmarks._fairness_tables import markdown
from benchmarks._parallel import add_executor_options, executor_from, run_repeats

MINIMISER = np.array([-0.5, 1.0, 1.5])
LOSSES = ("logistic", "absolute", "zero_one")
SIZES = (200, 2_000, 20_000, 200_000)
# The groups' mean scores differ by 1 at the minimiser, so the first slab holds it.
HALF_WIDTHS = {"inside": 1.1, "outside": 0.5}
# For directions, cones theta_2 <= slope * theta_1. The minimiser's own slope is 1.5.
SLOPES = {"inside": 1.7, "outside": 0.75}


def _simulate(loss: str, n: int, rng: np.random.Generator) -> pd.DataFrame:
    group = rng.integers(2, size=n)
    table = pd.DataFrame({"a": rng.normal(group - 0.5), "b": rng.normal(size=n), "group": group})
    score = MINIMISER[0] + table[["a", "b"]].to_numpy() @ MINIMISER[1:]
    if loss == "absolute":
        return table.assign(y=score + rng.exponential(size=n) - np.log(2))  # the median is 0
    return table.assign(y=rng.random(n) < expit(score))


def _error(draws: Any, target: np.ndarray) -> float:
    return float(np.sqrt(((draws.values - target) ** 2).sum(axis=-1).mean()))


def one_repeat(arguments: tuple[str, int, int]) -> dict[str, float]:
    """The errors of one posterior, unprojected and projected onto each set."""
    loss, n, seed = arguments
    table = _simulate(loss, n, np.random.default_rng([seed, n]))
    model = fb.Model("y ~ a + b", table, sensitive="group", loss=loss, standardize=False)
    fit = model.sample(500, cores=1, random_seed=seed, progressbar=False)
    name, target = "theta", MINIMISER
    if loss == "zero_one":
        name, target = "direction", MINIMISER / np.linalg.norm(MINIMISER)
    errors = {"unprojected": _error(fit.idata.posterior[name], target), "converged": fit.converged}
    for case in HALF_WIDTHS:
        if loss == "zero_one":
            normal, bound = np.array([0.0, -SLOPES[case], 1.0]), 0.0
            onto = fb.ConvexSet(lambda t, normal=normal: [normal @ t <= 0])
        else:
            design = fit.design(table)
            means = design.groupby(table.group.to_numpy()).mean().to_numpy()
            normal, bound = means[1] - means[0], HALF_WIDTHS[case]
            onto = fb.MeanScoreParity(bound**2, among="all").on(design, table.y, table.group)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fb.errors.StaleVariableWarning)
            fair = fb.project(fit.idata, onto, var_names=name, norm="euclidean")
        projected = target - max(normal @ target - bound, 0) * normal / (normal @ normal)
        errors[case] = _error(fair.posterior[name], projected)
    return errors


def study(loss: str, sizes: tuple[int, ...], repeats: int, executor: Any = None) -> pd.DataFrame:
    """A row for each size and repeat."""
    arguments = [(loss, n, seed) for n in sizes for seed in range(repeats)]
    table = pd.DataFrame(run_repeats(one_repeat, arguments, executor))
    return table.assign(n=[n for _, n, _ in arguments])


def rate(table: pd.DataFrame, column: str) -> tuple[float, float]:
    """The least-squares rate, and its standard error."""
    line, covariance = np.polyfit(np.log(table.n), np.log(table[column]), 1, cov=True)
    return float(-line[0]), float(np.sqrt(covariance[0, 0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--loss", action="append", choices=LOSSES)
    add_executor_options(parser)
    options = parser.parse_args()
    executor, rows, converged = executor_from(options), [], []
    for loss in options.loss or LOSSES:
        table = study(loss, SIZES, options.repeats, executor)
        converged += list(table.converged)
        for column in ("unprojected", *HALF_WIDTHS):
            errors = np.exp(np.log(table[column]).groupby(table.n).mean())
            rows.append(
                {"loss": loss, "posterior": column}
                | {f"n = {n:,}": f"{error:.4f}" for n, error in errors.items()}
                | {"rate": "{:.2f} ± {:.2f}".format(*rate(table, column))}
                | {"largest ratio": f"{(table[column] / table.unprojected).max():.3f}"}
            )
    print(f"{markdown(rows)}\n\nFits that converged: {sum(converged)} of {len(converged)}")


if __name__ == "__main__":
    main()
