"""Test accuracy beside fairlearn's, on the same splits and at the same achieved training gap.

    python -m benchmarks.accuracy --data FOLDER

ExponentiatedGradient runs with its defaults on our design matrix. Our tolerance is then set, on the
training rows alone, so that our randomised classifier's gap comes up to its gap and no higher.
"""

from __future__ import annotations

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from fairlearn import reductions
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.linear_model import LogisticRegression

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks._parallel import add_executor_options, executor_from, run_repeats

PEERS = {
    "false positive rate": (reductions.FalsePositiveRateParity, "false_positive_rate_parity"),
    "demographic parity": (reductions.DemographicParity, "demographic_parity"),
    "equalised odds": (reductions.EqualizedOdds, "equalized_odds"),
}


def exponentiated_gradient(notion: str, X: np.ndarray, task: tables.Task) -> Any:
    peer = reductions.ExponentiatedGradient(LogisticRegression(max_iter=1000), PEERS[notion][0]())
    return peer.fit(X, task.train.y.astype(int), sensitive_features=task.train.group)


def _peer_shares(notion: str, task: tables.Task, designs: list[np.ndarray]) -> dict[str, list]:
    """Each peer's chance of saying yes to each training row and each test row."""
    reduction = exponentiated_gradient(notion, designs[0], task)
    mixture = [(w, reduction.predictors_[i]) for i, w in reduction.weights_.items() if w > 0]
    thresholds = ThresholdOptimizer(
        estimator=LogisticRegression(max_iter=1000),
        constraints=PEERS[notion][1],
        predict_method="predict_proba",
    ).fit(designs[0], task.train.y.astype(int), sensitive_features=task.train.group)
    parts = zip(designs, (task.train, task.test), strict=True)
    return {
        "reduction": [sum(w * one.predict(X) for w, one in mixture).tolist() for X in designs],
        "thresholds": [
            thresholds._pmf_predict(X, sensitive_features=part.group)[:, 1].tolist()
            for X, part in parts
        ],
    }


def _matched(fit: Any, notion: str, target: float) -> Any:
    """Of a few projections, the one whose training gap is closest to ``target`` from below."""
    low, high, tolerance, best = target, np.inf, target, (-1.0, None)
    for _ in range(3):
        fair = fit.project(tables.NOTIONS[notion](max_gap=tolerance))
        reached = fair.achieved["randomized"].max()
        if reached > target:
            high = tolerance
        else:
            low, best = tolerance, max(best, (reached, fair), key=lambda one: one[0])
        if best[0] > 0.97 * target:
            break
        tolerance = (low + high) / 2 if np.isfinite(high) else low + 0.85 * (target - reached)
    return best[1]


def one_split(arguments: tuple[str, int, Path | None, Path | None]) -> dict[str, Any]:
    """For each notion and method: each test row's chance of being right, and both gaps."""
    name, seed, folder, cache = arguments
    makers = {"COMPAS": tables.compas, "German credit": tables.german}
    task = tables.adult() if name == "Adult" else makers[name](folder, seed)
    fit, parts = task.fit(), (task.train, task.test)
    designs = [fit.design(part).to_numpy()[:, 1:] for part in parts]
    results = {}
    for notion in PEERS:
        path = None if cache is None else cache / f"{name}-{seed}-{notion}.json"
        if path is not None and path.exists():
            shares = json.loads(path.read_text())
        else:
            shares = _peer_shares(notion, task, designs)
            if path is not None:
                path.write_text(json.dumps(shares))
        target = tables.gap(
            notion, np.array(shares["reduction"][0]), task.train.y, task.train.group
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fb.errors.FairbayesWarning)
            fair = _matched(fit, notion, float(target))
        shares["ours"] = [np.asarray(fair.vote_share(part)) for part in parts]
        shares["vote"] = [share > 0.5 for share in shares["ours"]]
        results[notion] = {"spread": fair.achieved["spread_kept"].iloc[0]}
        for method, both in shares.items():
            train, test = (np.asarray(share, dtype=float) for share in both)
            results[notion][method] = {
                "right": tables.right(test, task.test.y),
                "train": tables.gap(notion, train, task.train.y, task.train.group),
                "test": tables.gap(notion, test, task.test.y, task.test.group),
                "test_error": _gap_error(notion, test, task) if name == "Adult" else np.nan,
            }
    return results


def _gap_error(notion: str, said: np.ndarray, task: tables.Task) -> float:
    """The test gap's standard error, by a bootstrap of the rows."""
    y, groups = task.test.y.to_numpy(), task.test.group.factorize()[0]
    samples = np.random.default_rng(0).integers(len(y), size=(200, len(y)))
    return float(np.std([tables.gap(notion, said[s], y[s], groups[s]) for s in samples]))


def _mean(values: Any) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(len(values)))


def _accuracies(splits: list[dict], method: str) -> np.ndarray:
    """A value for each split or, where there is one fixed split, for each row."""
    rows = [split[method]["right"] for split in splits]
    return rows[0] if len(rows) == 1 else np.array([one.mean() for one in rows])


def summarise(name: str, notion: str, splits: list[dict]) -> tuple[dict, dict, float, float]:
    """A row of each table, and the paired difference in accuracy with its error."""
    ours, peer, vote, thresholds = (
        _accuracies(splits, method) for method in ("ours", "reduction", "vote", "thresholds")
    )
    difference, error = _mean(ours - peer)
    accuracy = {
        "table": name,
        "notion": notion,
        "fairbayes": "{:.4f} ± {:.4f}".format(*_mean(ours)),
        "ExponentiatedGradient": "{:.4f} ± {:.4f}".format(*_mean(peer)),
        "difference": f"{difference:+.4f} ± {error:.4f}",
        "difference, our vote": "{:+.4f} ± {:.4f}".format(*_mean(vote - peer)),
        "ThresholdOptimizer": "{:.4f} ± {:.4f}".format(*_mean(thresholds)),
    }

    def test_gap(method: str) -> str:
        gaps = [split[method]["test"] for split in splits]
        value = _mean(gaps) if len(gaps) > 1 else (gaps[0], splits[0][method]["test_error"])
        return "{:.3f} ± {:.3f}".format(*value)

    trained = [np.mean([split[m]["train"] for split in splits]) for m in ("ours", "reduction")]
    gaps = {
        "table": name,
        "notion": notion,
        "training gap, ours / theirs": "{:.4f} / {:.4f}".format(*trained),
        "fairbayes": test_gap("ours"),
        "ExponentiatedGradient": test_gap("reduction"),
        "ThresholdOptimizer": test_gap("thresholds"),
        "spread kept": f"{np.median([split['spread'] for split in splits]):.2f}",
    }
    return accuracy, gaps, difference, error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--cache", type=Path, help="an existing folder that keeps the peers' fits")
    add_executor_options(parser)
    options = parser.parse_args()
    executor, cells = executor_from(options), []
    for name in ["Adult"] + (["COMPAS", "German credit"] if options.data else []):
        seeds = range(1 if name == "Adult" else options.splits)
        arguments = [(name, seed, options.data, options.cache) for seed in seeds]
        results = run_repeats(one_split, arguments, executor)
        cells += [summarise(name, notion, [one[notion] for one in results]) for notion in PEERS]
    accuracy, gaps, differences, errors = zip(*cells, strict=True)
    print(f"Test accuracy\n\n{tables.markdown(list(accuracy))}\n")
    print(f"Test gap\n\n{tables.markdown(list(gaps))}\n")
    worst = np.argmin(differences)
    print(f"Least difference: {differences[worst]:+.4f} ± {errors[worst]:.4f}")
    print(f"Ahead: {np.sum(np.array(differences) > 0)} of {len(cells)}")


if __name__ == "__main__":
    main()
