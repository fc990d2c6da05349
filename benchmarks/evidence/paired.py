"""Settings for comparisons of two classifiers on the same rows."""

from __future__ import annotations

from functools import partial

import numpy as np

import fairbayes as fb
from benchmarks.evidence.findings import FPR, Finding, interval
from benchmarks.evidence.population import data_rng


def paired(
    sizes: list[int], old: list[float], new: list[float], alike: float, strata: int, seed: int
) -> list[Finding]:
    """Even odds, these false positive rates by group, and true positive rates 0.5 higher.

    The two classifiers share their luck on the share ``alike`` of the rows.
    """
    rng, shares = data_rng(seed), np.array(sizes) / sum(sizes)
    cell, y = rng.choice(len(sizes), sum(sizes), p=shares), rng.integers(0, 2, sum(sizes))
    cell[: len(sizes)] = np.arange(len(sizes))
    false = np.array([new, old])
    luck = rng.random((2, len(y)))
    luck[1] = np.where(rng.random(len(y)) < alike, luck[0], luck[1])
    said = luck < false[:, cell] + 0.5 * y
    stratum, group = np.divmod(cell, len(sizes) // strata)
    result = fb.compare(
        y,
        {"old": said[1], "new": said[0]},
        sensitive_features=group,
        control_features=stratum if strata > 1 else None,
    )

    def gap(values: np.ndarray) -> float:
        return np.ptp(values.reshape(2, strata, -1), axis=2).max(axis=1) @ [1, -1]

    def precision(rate: np.ndarray) -> np.ndarray:
        return (rate + 0.5) / (2 * rate + 0.5)

    overall = false @ shares
    differences = {
        "accuracy": 0.0,
        FPR: overall @ [1, -1],
        "precision": precision(overall) @ [1, -1],
    }
    gaps = {FPR: gap(false), "equalized_odds": gap(false), "precision": gap(precision(false))}
    stated = [(m, result.difference(m, "new", "old"), truth) for m, truth in differences.items()]
    for metric, truth in gaps.items():
        # With strata, a group without a value changes which gap is meant.
        parts = [FPR, "true_positive_rate"] if metric == "equalized_odds" else [metric]
        if strata == 1 or not any(a.undefined(m) for a in result.audits.values() for m in parts):
            stated.append((f"gap in {metric}", result.gap_difference(metric, "new", "old"), truth))
    return [interval(*one) for one in stated if not np.isnan(one[1].estimate)]


SETTINGS = {
    "paired": (partial(paired, [1000, 400], [0.1, 0.3], [0.12, 0.25], 0.8, 1), 500),
    "paired-small": (partial(paired, [20, 10], [0.1, 0.4], [0.2, 0.3], 0.5, 1), 500),
    "paired-alike": (partial(paired, [100, 60], [0.1, 0.3], [0.1, 0.28], 1.0, 1), 500),
    "paired-no-gap": (partial(paired, [1000, 1000], [0.1, 0.3], [0.2, 0.2], 0.5, 1), 500),
    "paired-reversed": (partial(paired, [400, 400], [0.1, 0.3], [0.3, 0.15], 0.5, 1), 500),
    "paired-six": (partial(paired, [300] * 6, [0.05, *[0.2] * 4, 0.4], [0.2] * 6, 0.5, 1), 500),
    "paired-strata": (
        partial(paired, [200] * 4, [0.1, 0.3, 0.3, 0.4], [0.1, 0.2, 0.3, 0.4], 0.8, 2),
        500,
    ),
}
