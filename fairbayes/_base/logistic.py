"""A logistic regression to full accuracy, for calculations that rest on one."""

from __future__ import annotations

import numpy as np

from fairbayes._base.newton import Quadratic, SmoothIterate, newton
from fairbayes._base.rows import Rows

# A last step of so many deviations of one row's information leaves only rounding.
_LAST_STEP = 1e-8
_BLOCK = 8192  # rows at a time, whose values stay in the processor's cache


def logistic_mode(
    rows: Rows, precisions: np.ndarray, guess: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The mode and the Hessian there, under independent normal priors about 0; None if not found.

    An outcome may be a share of positives, and a prior's precision may be 0.
    """
    blocks = [rows.take(slice(at, at + _BLOCK)) for at in range(0, len(rows), _BLOCK)]
    zeros = np.zeros(len(precisions))

    def expand(theta: np.ndarray) -> Quadratic:
        prior = Quadratic(precisions @ theta**2 / 2, precisions * theta, np.diag(precisions))
        return Quadratic.total([prior, *(_summed(block, theta) for block in blocks)])

    start = SmoothIterate.before(expand, zeros if guess is None else guess, zeros)
    last, converged = newton(start, within=_LAST_STEP * np.sqrt(rows.n), most_halvings=200)
    return (last.mode, expand(last.mode).hessian) if converged else None


def _summed(rows: Rows, theta: np.ndarray) -> Quadratic:
    scores = rows.scores(theta)
    odds, is_positive = np.exp(-np.abs(scores)), 1.0 * (scores > 0)  # of the less likely outcome
    p = np.maximum(odds, is_positive) / (1 + odds)
    return Quadratic(
        float(rows.weights @ (np.log1p(odds) + scores * (is_positive - rows.y))),
        (rows.weights * (p - rows.y)) @ rows.X,
        (rows.X.T * (rows.weights * p * (1 - p))) @ rows.X,
    )
