"""``learning_rate="auto"``."""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.newton import is_smooth, minimise, weighted_gram
from fairbayes._rows import Rows
from fairbayes.errors import DataError
from fairbayes.losses import Loss, Poisson


def weak_variance(rows: Rows, loss: Loss) -> float:
    """A prior variance that keeps the minimiser finite under separation, and hardly moves it."""
    if loss.task == "regression" and not isinstance(loss, Poisson):
        return max(1.0, float(rows.weights @ rows.y**2) / rows.n)
    return 1.0


def auto_rate(rows: Rows, loss: Loss) -> float:
    """d / tr(A^-1 V), or n^(-1/3) for a scale-free loss.

    A is the mean Hessian and V the covariance of the rows' gradients, at the minimiser under the
    N(0, I) prior, widened to the size of a large outcome. This rate matches the posterior's spread
    to the minimiser's, on average over directions.
    """
    if loss.scale_free:
        return rows.n ** (-1 / 3)
    d = rows.X.shape[1]
    theta, hessian = minimise(rows, loss, 1.0, np.zeros(d), np.eye(d) / weak_variance(rows, loss))
    slopes = loss.derivative(rows.scores(theta), rows.y)
    total = (rows.weights * slopes) @ rows.X
    spread = weighted_gram(rows.X, rows.weights * slopes**2) - np.outer(total, total) / rows.n
    # A rare level can have no row near a kink. There the prior's curvature stands in, scaled by
    # the rate that the gradients suggest, and the direction counts for less than one.
    ridge = 1e-10 * np.diag(np.diag(hessian) + 1e-200)
    if not is_smooth(loss):
        ridge = ridge + np.eye(d) * min(1, np.trace(hessian) / d / rows.n)
    scale = np.diag(hessian + ridge) ** -0.5
    inverse = np.linalg.inv((hessian + ridge) * np.outer(scale, scale)) * np.outer(scale, scale)
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = float((inverse * hessian).sum() / (inverse * spread).sum())
    if not 0 < rate < np.inf:
        raise DataError(
            f'learning_rate="auto" found no rate for {loss!r}: the loss is flat, or the model fits '
            "every row exactly. Pass a number as learning_rate."
        )
    return rate
