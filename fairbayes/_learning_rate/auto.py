"""``learning_rate="auto"``."""

from __future__ import annotations

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling.newton import minimise, weighted_gram
from fairbayes._sampling.ties import find_ties
from fairbayes._sampling.units import units_of
from fairbayes.errors import DataError


def scale_free_rate(n: float, d: int) -> float:
    """n^(-1/3), or more where that would leave too little weight on the rows to learn from.

    Much of the prior is nearly a constant classifier. Leaving it costs about a nat for each
    coefficient, which a gain of a few points of accuracy must repay. The two caps keep the
    posterior smooth enough to sample. Theorems 2 and 4 allow no other use of the rows.
    """
    return max(n ** (-1 / 3), min(16 * min(d, 50) / n, 0.5))


def auto_rate(rows: Rows, loss: Loss) -> float:
    """d / tr(A^-1 V), or :func:`scale_free_rate`.

    A is the mean Hessian and V the covariance of the rows' gradients, at the minimiser under the
    default prior. This rate matches the posterior's spread to the minimiser's, on average over
    directions.
    """
    d = rows.X.shape[1]
    if loss.scale_free:
        return scale_free_rate(rows.n, d)
    units = units_of(rows, loss)
    prior = units.prior(rows)
    if units.direct and (ties := find_ties(rows, loss)):
        rows = ties.spread(rows, ties.width)
    first = _first_rate(rows, loss, rows.scores(prior.mean), units.scale / 4)
    linked = loss.task == "regression" and not (units.direct or Traits(loss).is_smooth)
    theta, hessian = minimise(
        rows, _WithoutResiduals(loss) if linked else loss, first, prior.mean, prior.precision
    )
    slopes = loss.derivative(rows.scores(theta), rows.y)
    total = (rows.weights * slopes) @ rows.X
    spread = weighted_gram(rows.X, rows.weights * slopes**2) - np.outer(total, total) / rows.n
    # A rare level can have no row near a kink. There the curvature of an average row stands in,
    # for a classifier at most the prior's, and the direction counts for less than one.
    ridge = 1e-10 * np.diag(np.diag(hessian) + 1e-200)
    if not Traits(loss).is_smooth:
        # Predictors in large units would inflate the average, and so are counted as of size 1.
        size = np.einsum("i,ij,ij->j", rows.weights / rows.n, rows.X, rows.X)
        row = np.mean(np.diag(hessian) / np.maximum(size, 1)) / rows.n
        ridge = ridge + np.eye(d) * (row if loss.task == "regression" else min(1, row))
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


class _WithoutResiduals(Loss):
    """A loss with a link. Outcome less score means nothing, so it is smoothed as a classifier's."""

    task = "classification"

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.loss(score, y)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.loss.derivative(score, y)


def _first_rate(rows: Rows, loss: Loss, scores: np.ndarray, step: float) -> float:
    """A rate in the right units, at which to weigh the loss against the prior."""
    if loss.task != "regression":
        return 1.0
    # A loss is known only up to a constant, so the rate is taken from its slopes.
    squares = rows.weights @ loss.derivative(scores, rows.y) ** 2
    rise = loss.derivative(scores + step, rows.y) - loss.derivative(scores - step, rows.y)
    with np.errstate(all="ignore"):
        rate = float(rows.weights @ rise / (2 * step) / squares)
    return rate if 0 < rate < np.inf else 1.0
