"""The calibration slope (Cox, 1958): the logistic regression of outcomes on scores' log-odds.

``x`` holds distinct log-odds, and ``weights`` the rows at each with each outcome.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fairbayes._base.logistic import logistic_mode
from fairbayes._base.rows import Rows


class Slope(NamedTuple):
    """The rows counted, the slope, its standard error, and each kind of row's influence on it."""

    n: float
    slope: float
    error: float
    influence: np.ndarray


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


def calibration_slope(x: np.ndarray, weights: np.ndarray) -> Slope:
    """The slope on one group's rows.

    The error is the larger of the likelihood's, which is too small if the true curve is not
    logistic, and the sandwich's, which is too small in few rows.
    """
    total, hits = weights.sum(axis=1), np.ascontiguousarray(weights[:, 1])
    n = float(total.sum())
    undefined = Slope(n, np.nan, np.nan, np.zeros(weights.shape))
    if why_no_slope(x, weights):
        return undefined
    x = x - total @ x / n
    unit = np.sqrt(total @ x**2 / n)
    design = np.stack([np.ones(len(x)), x / unit])
    rows = Rows(design.T, hits / np.where(total > 0, total, 1), total)
    constant = np.array([np.log(hits.sum() / weights[:, 0].sum()), 0.0])
    if (found := logistic_mode(rows, np.zeros(2), constant)) is None:
        return undefined
    beta, inverse = found[0], np.linalg.pinv(found[1])
    p = expit(beta @ design)
    moves = np.column_stack([-p, 1 - p]) * (inverse[1] @ design)[:, None]
    variance = max(inverse[1, 1], (weights * moves**2).sum())
    return Slope(n, float(beta[1] / unit), float(np.sqrt(variance) / unit), moves * n / unit)
