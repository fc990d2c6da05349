"""Accuracy beside fairlearn's, at the same gap in the population.

    python -m benchmarks.accuracy --data FOLDER

Real tables are the populations. ExponentiatedGradient runs with its defaults on our design matrix,
which gives one mean gap and accuracy over the repeats. Our projections onto a grid of tolerances
give a curve, which is read at that gap. Both are judged as randomised classifiers.
"""

from __future__ import annotations

import argparse
import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from fairlearn import reductions
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.linear_model import LogisticRegression

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks._parallel import add_executor_options, executor_from, run_repeats
from benchmarks._populations import draw, population

PEERS = {
    "false positive rate": (reductions.FalsePositiveRateParity, "false_positive_rate_parity"),
    "demographic parity": (reductions.DemographicParity, "demographic_parity"),
    "equalised odds": (reductions.EqualizedOdds, "equalized_odds"),
}
TRAINING_ROWS = {"Adult, sex": 10_000, "COMPAS, race": 3_700, "German credit, age": 700}
MAX_GAPS = (0.005, 0.015, 0.03, 0.06)


class Job(NamedTuple):
    table: str
    seed: int
    folder: Path | None
    cache: Path | None


def _judged(notion: str, said: np.ndarray, everyone: pd.DataFrame) -> list[float]:
    """The population's gap and accuracy, from each row's chance of a yes."""
    gap = tables.gap(notion, said, everyone["y"], everyone["group"].factorize()[0])
    return [float(gap), float(tables.right(said, everyone["y"]).mean())]


def _peers(
    notion: str, fit: fb.Fit, train: pd.DataFrame, everyone: pd.DataFrame
) -> list[list[float]]:
    X, everyones = (fit.design(part).to_numpy()[:, 1:] for part in (train, everyone))
    y, groups = train["y"].astype(int), train["group"]
    reduction = reductions.ExponentiatedGradient(
        LogisticRegression(max_iter=1000), PEERS[notion][0]()
    )
    reduction.fit(X, y, sensitive_features=groups)
    mixture = [(w, reduction.predictors_[i]) for i, w in reduction.weights_.items() if w > 0]
    thresholds = ThresholdOptimizer(
        estimator=LogisticRegression(max_iter=1000),
        constraints=PEERS[notion][1],
        predict_method="predict_proba",
    ).fit(X, y, sensitive_features=groups)
    shares = (
        sum(w * one.predict(everyones) for w, one in mixture),
        thresholds._pmf_predict(everyones, sensitive_features=everyone["group"])[:, 1],
    )
    return [_judged(notion, said, everyone) for said in shares]


def one_repeat(job: Job, max_gaps: tuple[float, ...] = MAX_GAPS) -> np.ndarray:
    """The gap and accuracy, by notion: of the two peers, each projection, and the plain fit."""
    everyone, rng = population(job.table, job.folder), np.random.default_rng([job.seed, 14])
    train = draw(everyone, TRAINING_ROWS[job.table], rng)
    found = []
    with warnings.catch_warnings(action="ignore", category=fb.errors.FairbayesWarning):
        fit = tables.Task(train, everyone).fit(draws=250, chains=2, cores=1, random_seed=job.seed)
        for notion in PEERS:
            path = job.cache and job.cache / f"{job.table}-{job.seed}-{notion}.json"
            known = path is not None and path.exists()
            peers = json.loads(path.read_text()) if known else _peers(notion, fit, train, everyone)
            if path is not None:
                path.write_text(json.dumps(peers))
            fits = [*(fit.project(tables.NOTIONS[notion](max_gap=gap)) for gap in max_gaps), fit]
            found.append(
                peers + [_judged(notion, one.vote_share(everyone), everyone) for one in fits]
            )
    return np.array(found)


def _at_their_gap(means: np.ndarray, constant: float) -> float:
    """Our accuracy at the reduction's gap.

    Below our least gap, the curve runs to the better constant classifier: deciding as that does
    for a share of the rows takes the same share off the gap.
    """
    gaps, accuracies = np.vstack([[0.0, constant], means[2:][np.argsort(means[2:, 0])]]).T
    return float(np.interp(means[0, 0], gaps, accuracies))


def summarise(table: str, notion: str, found: np.ndarray, constant: float) -> dict[str, str]:
    """A row of the table, from one notion's results by repeat."""
    means = found.mean(axis=0)
    samples = np.random.default_rng(0).integers(len(found), size=(1000, len(found)))
    again = [_at_their_gap(one, constant) - one[0, 1] for one in found[samples].mean(axis=1)]
    ours = _at_their_gap(means, constant)
    return {
        "table": table.partition(",")[0],
        "notion": notion,
        "population gap": f"{means[0, 0]:.3f}",
        "our least gap": f"{means[2:, 0].min():.3f}",
        "fairbayes": f"{ours:.4f}",
        "ExponentiatedGradient": f"{means[0, 1]:.4f}",
        "difference": f"{ours - means[0, 1]:+.4f} ± {np.std(again):.4f}",
        "ThresholdOptimizer: accuracy, gap": f"{means[1, 1]:.4f}, {means[1, 0]:.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument(
        "--cache", type=Path, help="an existing folder that keeps the peers' results"
    )
    add_executor_options(parser)
    options = parser.parse_args()
    executor, rows = executor_from(options), []
    for table in TRAINING_ROWS if options.data else ["Adult, sex"]:
        jobs = [Job(table, seed, options.data, options.cache) for seed in range(options.repeats)]
        found = np.array(run_repeats(one_repeat, jobs, executor))
        constant = population(table, options.data)["y"].value_counts(normalize=True).max()
        rows += [summarise(table, one, found[:, i], constant) for i, one in enumerate(PEERS)]
    print(tables.markdown(rows))


if __name__ == "__main__":
    main()
