"""Whether the search finds the best model for two clauses, and how its time grows.

    python -m benchmarks.policy --data FOLDER [--table census COMPAS] [--model trees]
    python -m benchmarks.policy --growth

A looser policy allows every model that a tighter one does. So on a grid of a ratio of selection
rates by a gap in recalls, the *regret* is the most by which a tighter policy's training accuracy
beats a looser one's. The reference is one classifier on the same columns, found by other code.
With ``--no-reference`` only public names are used, so an older fairbayes can be the control.
The exit status is 1 if a figure misses its bound.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks._single_classifier import best_accuracy

# Ratios and gaps, from loose to tight.
GRIDS = {
    "census": ((0.8, 0.83, 0.86, 0.9), (0.06, 0.04, 0.03, 0.02)),
    "COMPAS": ((0.7, 0.75, 0.8, 0.85), (0.15, 0.11, 0.07, 0.04)),
    "Adult": ((0.5, 0.6, 0.7, 0.8), (0.2, 0.15, 0.1, 0.05)),
    "German": ((0.8, 0.85, 0.9, 0.95), (0.1, 0.07, 0.04, 0.02)),
    "health": ((0.8, 0.85, 0.9, 0.95), (0.1, 0.07, 0.04, 0.02)),
    "bank": ((0.7, 0.8, 0.85, 0.9), (0.1, 0.07, 0.04, 0.02)),
}
MOST_REGRET, MOST_ON_CENSUS, MOST_BEHIND = 0.008, 0.005, 0.005
MOST_FOR_TWO_CLAUSES, MOST_FOR_TENFOLD = 3, 30


def rows_of(name: str, folder: Path) -> pd.DataFrame:
    """A table with two groups."""
    if name == "census":
        rows = pd.read_csv(folder / "acs-income.csv.gz", nrows=30_000)
        predictors = rows[["age", "school", "hours", "occ", "cow"]]
        return predictors.assign(y=rows["good"] == 1, group=rows["sex"])
    if name == "Adult":
        return tables.adult().train
    if name == "health":
        rows = pd.read_csv(folder / "health-panel.csv.gz")
        predictors = rows.drop(columns=["id", "visited", "docvis", "sex"])
        return predictors.assign(y=rows["visited"] == 1, group=rows["sex"])
    task = {"COMPAS": tables.compas, "German": tables.german, "bank": tables.bank}[name](folder, 0)
    rows = pd.concat([task.train, task.test], ignore_index=True)
    return rows[rows["group"].isin(rows["group"].value_counts().index[:2])]


def _fit(rows: pd.DataFrame, model: str, seed: int) -> fb.Fit:
    if model == "linear":
        return tables.Task(rows, rows).fit(random_seed=seed)
    X = rows.drop(columns=["y", "group"])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    classifier = fb.FairGibbsClassifier(
        estimator=HistGradientBoostingClassifier(), random_state=seed
    )
    return classifier.fit(X, rows["y"], sensitive_features=rows["group"]).fit_


def _policy(ratio: float, gap: float) -> list[fb.RateParity]:
    return [fb.DemographicParity(min_ratio=ratio), fb.TruePositiveRateParity(max_gap=gap)]


def _accuracy(fit: fb.Fit) -> float:
    """The vote's on the training rows, where a learner's scores are the cross-fitted ones."""
    errors = fit.audit(rule="vote").rate("error_rate")
    return 1 - np.average(errors["estimate"], weights=errors["n"])


def _reference(fit: fb.Fit, model: str, cells: Iterator[tuple[float, float]]) -> np.ndarray:
    rows = fit._state.training.rows
    given = rows.X, rows.y > 0, rows.groups.codes == 0
    found = [best_accuracy(*given, ratio, gap, rising=model == "trees") for ratio, gap in cells]
    return np.reshape(found, (4, 4))


def regret(grid: np.ndarray) -> float:
    return max(grid[i:, j:].max() - grid[i, j] for i, j in np.ndindex(grid.shape))


def study(name: str, model: str, options: argparse.Namespace) -> tuple[dict[str, str], bool]:
    """A row of the table, and whether it keeps the bounds. The reference has the first seed."""
    rows, grids, reference = rows_of(name, options.data), [], np.full((4, 4), np.nan)
    unprojected = np.nan
    for seed in options.seeds:
        fit = _fit(rows, model, seed)
        found = [_accuracy(fit.project(_policy(*cell))) for cell in product(*GRIDS[name])]
        grids.append(np.reshape(found, (4, 4)))
        print(f"{name}, {model}, seed {seed}\n{grids[-1].round(3)}", file=sys.stderr)
        unprojected = _accuracy(fit) if len(grids) == 1 else unprojected
        if len(grids) == 1 and not options.no_reference:
            reference = _reference(fit, model, product(*GRIDS[name]))
    regrets = [regret(grid) for grid in grids]
    row = {
        "table": name,
        "model": model,
        "regret, by seed": ", ".join(f"{one:.4f}" for one in regrets),
        "worst cell": f"{np.min(grids):.3f}",
        "unprojected": f"{unprojected:.4f}",
        "mean accuracy": f"{grids[0].mean():.4f}",
        "the reference's": f"{reference.mean():.4f}",
        "its regret": f"{regret(reference):.4f}",
    }
    print(" | ".join(row.values()), file=sys.stderr)
    is_behind = grids[0].mean() < reference.mean() - MOST_BEHIND
    most = MOST_ON_CENSUS if name == "census" else MOST_REGRET
    return row, max(regrets) <= most and not is_behind


def _seconds(size: int) -> tuple[float, float]:
    """Processor time for one clause and for two, on 30,000 simulated rows."""
    rng = np.random.default_rng(size)
    group, X = rng.integers(2, size=30_000), rng.standard_normal((30_000, size - 1))
    X[:, 0] += 1.2 * group - 0.6
    slopes = np.r_[1.0, rng.standard_normal(size - 2) * 1.3 / size**0.5]
    rows = pd.DataFrame(X).add_prefix("x")
    rows = rows.assign(y=rng.random(len(X)) < expit(X @ slopes - 0.5), group=group)
    fit, times = tables.Task(rows, rows).fit(), []
    for policy in (_policy(0.85, 0.03)[:1], _policy(0.85, 0.03)[:1], _policy(0.85, 0.03)):
        start = time.process_time()  # The first run loads the compiled loops.
        fit.project(policy)
        times.append(time.process_time() - start)
    return times[1], times[2]


def growth() -> bool:
    few, many = _seconds(30), _seconds(300)
    for size, (one, two) in ((30, few), (300, many)):
        print(f"{size} coefficients: {one:.2f} s for one clause, {two:.2f} s for two")
    tenfold = max(np.divide(many, few)) <= MOST_FOR_TENFOLD
    return tenfold and all(two <= MOST_FOR_TWO_CLAUSES * one for one, two in (few, many))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--table", nargs="+", choices=list(GRIDS))
    parser.add_argument("--model", nargs="+", choices=["linear", "trees"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--no-reference", action="store_true")
    parser.add_argument("--growth", action="store_true", help="time the search instead")
    options = parser.parse_args()
    names = options.table or (list(GRIDS) if options.data else ["Adult"])
    with warnings.catch_warnings(action="ignore", category=fb.errors.FairbayesWarning):
        if options.growth:
            sys.exit(int(not growth()))
        settings = product(names, options.model or ["linear", "trees"])
        rows, kept = zip(*(study(*setting, options) for setting in settings), strict=True)
    print(tables.markdown(list(rows)))
    sys.exit(int(not all(kept)))


if __name__ == "__main__":
    main()
