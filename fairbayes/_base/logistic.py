"""A logistic regression to full accuracy, for calculations that rest on one."""

from __future__ import annotations

import numpy as np

from fairbayes._base.newton import Quadratic, SmoothIterate, newton
from fairbayes._base.rows import Rows

# A last step of so many deviations of one row's information leaves only rounding.
_LAST_STEP = 1e-8


def logistic_mode(
    rows: Rows, precisions: np.ndarray, guess: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The mode and the Hessian there, under independent normal priors about 0; None if not found.

    An outcome may be a share of positives, and a prior's precision may be 0.
    """
    columns, zeros = np.ascontiguousarray(rows.X.T), np.zeros(len(precisions))

    def expand(theta: np.ndarray) -> Quadratic:
        scores = rows.scores(theta)
        odds, is_positive = np.exp(-np.abs(scores)), scores > 0  # of the less likely outcome
        p = np.maximum(odds, is_positive) / (1 + odds)
        losses = np.log1p(odds) + scores * (is_positive - rows.y)
        return Quadratic(
            float(rows.weights @ losses + precisions @ theta**2 / 2),
            columns @ (rows.weights * (p - rows.y)) + precisions * theta,
            (columns * (rows.weights * p * (1 - p))) @ columns.T + np.diag(precisions),
        )

    start = SmoothIterate.before(expand, zeros if guess is None else guess, zeros)
    last, converged = newton(start, within=_LAST_STEP * np.sqrt(rows.n), most_halvings=200)
    return (last.mode, expand(last.mode).hessian) if converged else None
