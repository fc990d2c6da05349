"""The calibration slope (Cox, 1958): the logistic regression of outcomes on scores' log-odds.

``x`` holds distinct log-odds, and ``weights`` the rows at each with each outcome.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from fairbayes._base.logistic import logistic_mode
from fairbayes._base.rows import Rows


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
    rows = Rows(design.T, hits / np.where(total > 0, total, 1), total)
    constant = np.array([np.log(hits.sum() / weights[:, 0].sum()), 0.0])
    if (found := logistic_mode(rows, np.zeros(2), constant)) is None:
        return n, np.nan, np.nan
    beta, inverse = found[0], np.linalg.pinv(found[1])
    p = expit(beta @ design)
    squares = hits * (1 - p) ** 2 + (total - hits) * p**2
    variance = max(inverse[1, 1], squares @ (inverse[1] @ design) ** 2)
    return n, float(beta[1] / unit), float(np.sqrt(variance) / unit)
