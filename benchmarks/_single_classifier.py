"""The reference of ``benchmarks.policy``: one linear classifier under a ratio and a gap.

It shares no code with fairbayes, minimises the training rows' 0-1 loss alone, and has no draws to
leave room for. The ratio is of two groups' selection rates, and the gap of their recalls.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import linprog, minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

WIDTHS = (0.3, 0.15, 0.07, 0.04)
SPARE = 0.0015
SCORE_BINS, CHANCE_BINS = 20, 6


def _clauses(y: np.ndarray, member: np.ndarray, ratio: float, gap: float) -> tuple[np.ndarray, ...]:
    """``A`` and ``b``, for which decisions keep the policy if ``A @ decisions <= b``."""
    a, b, c, d = (rows / rows.sum() for rows in (member, ~member, member & y, ~member & y))
    return np.array([ratio * a - b, ratio * b - a, c - d, d - c]), np.array([0, 0, gap, gap])


def _bins(values: np.ndarray, count: int) -> np.ndarray:
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


def _logistic(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return LogisticRegression(fit_intercept=False, max_iter=500).fit(X, y, weights).coef_[0]


def best_accuracy(
    X: np.ndarray, y: np.ndarray, member: np.ndarray, ratio: float, gap: float, rising: bool
) -> float:
    """On these rows. X starts with ones, and if ``rising`` its next coefficient is positive."""
    (A, b), costs = _clauses(y, member, ratio, gap), (1 - 2 * y) / len(y)
    centre, lift = _logistic(X, y), np.eye(X.shape[1])[0]
    centre /= np.std(X @ centre)
    bins = SCORE_BINS * _bins(X @ _logistic(X, member), CHANCE_BINS) + _bins(X @ centre, SCORE_BINS)
    count = SCORE_BINS * CHANCE_BINS
    summed = np.array([np.bincount(bins, row, count) for row in (costs, *A)])
    falls = -np.diff(np.eye(count), axis=0)[np.arange(1, count) % SCORE_BINS > 0]
    limits = np.append(b, np.zeros(len(falls)))
    chances = linprog(summed[0], np.vstack([summed[1:], falls]), limits, bounds=(0, 1)).x[bins]
    twice = np.vstack([X, X]), np.repeat([1, 0], len(y)), np.append(chances, 1 - chances).clip(0)
    starts = [centre, centre + 0.7 * lift, centre - 0.7 * lift, _logistic(*twice)]
    rows, best = np.vstack([costs, A]), max(y.mean(), 1 - y.mean())
    bounds = [(None, None), (0 if rising else None, None)] + [(None, None)] * (X.shape[1] - 2)
    covariance = np.cov(X.T, bias=True)

    def smoothed(theta: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """The loss and the clauses' sides, and their Jacobian."""
        spread = np.sqrt(theta @ covariance @ theta) + 1e-12
        scores = X @ theta / spread
        yes = expit(1.7 * scores / width)
        slopes = rows * (1.7 * yes * (1 - yes) / width / spread)
        return rows @ yes, slopes @ X - np.outer(slopes @ scores, covariance @ theta / spread)

    for theta in starts:
        for width in WIDTHS:
            theta = theta / (np.std(X @ theta) or 1.0)
            room = b - SPARE - A @ (X @ theta > 0) + smoothed(theta, width)[0][1:]
            theta = minimize(
                lambda t, width=width: tuple(part[0] for part in smoothed(t, width)),
                theta,
                jac=True,
                method="SLSQP",
                bounds=bounds,
                constraints=dict(
                    type="ineq",
                    fun=lambda t, width=width, room=room: room - smoothed(t, width)[0][1:],
                    jac=lambda t, width=width: -smoothed(t, width)[1][1:],
                ),
            ).x
            if (A @ (decisions := X @ theta > 0) <= b).all():
                best = max(best, np.mean(decisions == y))
    return float(best)
