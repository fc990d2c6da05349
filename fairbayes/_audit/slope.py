"""The calibration slope (Cox, 1958): the logistic regression of outcomes on scores' log-odds.

``x`` holds distinct log-odds, and ``weights`` the rows at each with each outcome.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit

_MOST_STEPS = 100
_MOST_HALVINGS = 40
_SETTLED = 1e-16


def why_no_slope(x: np.ndarray, weights: np.ndarray) -> str | None:
    """What the rows have, if their likelihood has no maximum."""
    if len(x) < 2:
        return "fewer than two different scores between 0 and 1"
    negatives, positives = (x[weights[:, outcome] > 0] for outcome in (0, 1))
    if not len(negatives) or not len(positives):
        return "only one outcome among the scores between 0 and 1"
    if negatives.max() <= positives.min() or positives.max() <= negatives.min():
        return "outcomes that the scores separate completely"
    return None


def calibration_slope(x: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """The rows counted, the slope, and its standard error.

    The error is the larger of the likelihood's, which is too small if the true curve is not
    logistic, and the sandwich's, which is too small in few rows.
    """
    total, hits = weights.sum(axis=1), np.ascontiguousarray(weights[:, 1])
    n = float(total.sum())
    if why_no_slope(x, weights):
        return n, np.nan, np.nan
    x = x - total @ x / n
    unit = np.sqrt(total @ x**2 / n)
    design = np.stack([np.ones(len(x)), x / unit])

    def deviance(beta: np.ndarray) -> float:
        score = beta @ design
        return float(total @ (np.maximum(score, 0) + np.log1p(np.exp(-abs(score)))) - hits @ score)

    beta = np.array([np.log(hits.sum() / weights[:, 0].sum()), 0.0])
    value = deviance(beta)
    for _ in range(_MOST_STEPS):
        p = expit(beta @ design)
        inverse = np.linalg.pinv((design * (total * p * (1 - p))) @ design.T)
        gradient = design @ (hits - total * p)
        step = inverse @ gradient
        if step @ gradient < _SETTLED * n:
            squares = hits * (1 - p) ** 2 + (total - hits) * p**2
            variance = max(inverse[1, 1], squares @ (inverse[1] @ design) ** 2)
            return n, float((beta + step)[1] / unit), float(np.sqrt(variance) / unit)
        for _ in range(_MOST_HALVINGS):
            # Near the maximum, a step gains less than the sum's rounding.
            if (found := deviance(beta + step)) <= value + 1e-12 * n:
                break
            step /= 2
        beta, value = beta + step, found
    return n, np.nan, np.nan
