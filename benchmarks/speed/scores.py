"""An audit of a million scores, beside fairlearn's MetricFrame with a bootstrap."""

from __future__ import annotations

import time
import tracemalloc

import numpy as np
from fairlearn.metrics import MetricFrame
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score

import fairbayes as fb

METRICS = {"auc": roc_auc_score, "brier": brier_score_loss}
SAMPLES = 5


def _table(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    group = rng.integers(0, 4, n)
    scores = expit(rng.normal(0.3 * group - 1, 1.2))
    return 1 * (rng.random(n) < scores), scores, group


def _audit(y: np.ndarray, scores: np.ndarray, group: np.ndarray) -> fb.Audit:
    audit = fb.audit_scores(y, scores, sensitive_features=group)
    audit.summary()
    audit.thresholds("false_positive_rate")
    audit.reliability()
    return audit


def _peak_megabytes(n: int) -> float:
    table = _table(n)
    tracemalloc.start()
    _audit(*table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def run(quick: bool = False) -> list[dict]:
    """The peer draws a few bootstrap samples, and their time is scaled to 1,000."""
    n = 50_000 if quick else 1_000_000
    y, scores, group = _table(n)
    times = []
    for _ in range(4):
        began = time.perf_counter()
        audit = _audit(y, scores, group)
        times.append(time.perf_counter() - began)
    ours = float(np.median(times[1:]))

    def peer(**options: object) -> tuple[MetricFrame, float]:
        began = time.perf_counter()
        frame = MetricFrame(
            metrics=METRICS, y_true=y, y_pred=scores, sensitive_features=group, **options
        )
        return frame, time.perf_counter() - began

    frame, once = peer()
    _, booted = peer(n_boot=SAMPLES, ci_quantiles=[0.025, 0.975], random_state=0)
    theirs = once + (booted - once) * 1000 / SAMPLES

    for name in METRICS:
        np.testing.assert_allclose(audit.rate(name)["estimate"], frame.by_group[name])
    peaks = ", ".join(f"{_peak_megabytes(size):.0f} MB for {size:,} rows" for size in (n, 2 * n))
    return [
        {
            "job": f"Audit of {n:,} scores in four groups, with intervals",
            "peer": "fairlearn MetricFrame, 1,000 bootstrap samples",
            "ours": f"{ours:.2f} s",
            "theirs": f"{theirs:,.0f} s",
            "ratio": theirs / ours,
            "note": "Ours is the summary of 5 metrics and both curves, the median of 3 warm runs; "
            f"the peer computes the AUC and Brier score, and its time is scaled from {SAMPLES} "
            f"samples. Our peak allocation is {peaks}.",
        }
    ]
