"""The regularised minimiser of a summed loss, and the curvature there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from fairbayes._base.blas import share_out
from fairbayes._base.matrices import Matrix
from fairbayes._base.newton import newton
from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling.covariance import covariance_of

_TASK_PRODUCTS = 10**7  # Fewer do not repay a thread.
_MOST_TASKS = 8  # Each holds a whole matrix.
_TALL, _BLOCK_ROWS = 2**17, 2**14
_LAST_STEP = 0.01  # in posterior deviations
# A step may pass the minimum on its line until it climbs at this share of its first descent.
_MOST_CLIMB = 0.3
# A kink's box follows the residuals until it changes by less than this factor, in so many rounds.
_SETTLED_WIDTH, _MOST_WIDTHS = 1.25, 30
# It then narrows to these shares of itself. Each minimum is a close start for the next.
_NARROWING = (0.25, 0.05)


class Optimum(NamedTuple):
    theta: np.ndarray
    hessian: np.ndarray  # of the summed loss, without the rate or the prior


def compact(rows: Rows) -> Rows:
    """The rows, with a design of many levels held as a sparse array. It serves this module only."""
    X = rows.X
    if sparse.issparse(X) or X.shape[1] < 100 or (X[:: max(1, len(X) // 512)] != 0).mean() > 0.1:
        return rows
    return replace(rows, X=cast(np.ndarray, sparse.csr_array(X)))


def weighted_gram(X: Matrix, weights: np.ndarray, blocks: np.ndarray | None = None) -> Matrix:
    """X' diag(weights) X for weights >= 0. It is sparse if there are ``level_blocks``."""
    if sparse.issparse(X):
        gram = sparse.csr_array(X.T @ (X * weights[:, None]))
        return gram.toarray() if blocks is None else gram
    (n, d), step = X.shape, 2048
    length = step * (1 + max(_TASK_PRODUCTS // max(d, 1) ** 2, n // _MOST_TASKS) // step)

    def part(first: int) -> np.ndarray:
        gram = np.zeros((d, d))
        for start in range(first, min(first + length, n), step):
            block = X[start : start + step] * np.sqrt(weights[start : start + step, None])
            gram += block.T @ block
        return gram

    return sum(share_out(part, range(0, n, length), "Adding up the rows"), np.zeros((d, d)))


def summed(task: Callable[[Rows], np.ndarray], rows: Rows, loss: Loss) -> np.ndarray:
    """A total over the rows: of a tall table, by blocks that stay in the processor's cache.

    It may overflow. A user's own loss need not be safe in threads, and is given the rows at once.
    """
    quiet = np.errstate(over="ignore", invalid="ignore")(task)
    if len(rows) < _TALL or sparse.issparse(rows.X) or Traits(loss).name is None:
        return quiet(rows)
    blocks = [rows.take(slice(at, at + _BLOCK_ROWS)) for at in range(0, len(rows), _BLOCK_ROWS)]
    return reduce(np.add, share_out(quiet, blocks, "Adding up the rows"))


def thinned(rows: Rows, count: int) -> Rows:
    """About ``count`` evenly spaced rows, weighted to stand for them all."""
    some = rows.take(np.arange(0, len(rows), -(-len(rows) // count)))
    return replace(some, weights=some.weights * rows.n / some.n) if some.n else rows


def bandwidth(rows: Rows, loss: Loss, scores: np.ndarray) -> float:
    """Half the width of a box kernel for the density of scores at the loss's kink."""
    values = scores if loss.task == "classification" else rows.y - scores
    order = np.argsort(values)
    shares = np.cumsum(rows.weights[order]) / rows.n
    low, high = values[order[np.searchsorted(shares, [0.25, 0.75])]]
    mean = rows.weights @ values / rows.n
    deviation = np.sqrt(rows.weights @ (values - mean) ** 2 / rows.n)
    spread = min(deviation, (high - low) / 1.34) or deviation or 1.0
    if loss.task == "classification":  # scores can all sit on the margin, at -1 or 1
        spread = max(spread, 0.5)
    return float(1.5 * spread * rows.n**-0.2)


def minimise(
    rows: Rows,
    loss: Loss,
    rate: float,
    mean: np.ndarray,
    precision: Matrix,
    start: np.ndarray | None = None,
    blocks: np.ndarray | None = None,
) -> Optimum:
    """Minimise rate * summed loss + the Gaussian prior's quadratic, by Newton's method.

    A loss that may have kinks is averaged over a box around each score, and the box is narrowed
    in steps. The Hessian comes from the wider box that estimates a density best. With the
    ``blocks`` of a grouping's levels, the design and both matrices are sparse.
    """
    rows, theta = compact(rows), mean if start is None else start
    # On a tall table, most steps can be taken on fewer rows.
    if start is None and blocks is None and len(rows) > max(400 * len(theta), 4000):
        some = thinned(rows, max(100 * len(theta), len(rows) // 30))
        start = minimise(some, loss, rate, mean, precision).theta if some is not rows else mean
        both = np.array([start, mean])
        totals = summed(lambda part: loss(part.scores(both), part.y) @ part.weights, rows, loss)
        theta = start if totals[0] < totals[1] else mean
    objective = _Objective(rows, loss, rate, mean, precision, blocks)
    if Traits(loss).is_smooth:
        return objective.minimum(theta)
    width = np.inf
    for _ in range(_MOST_WIDTHS):  # the bandwidth shrinks with the residuals
        previous, width = width, bandwidth(rows, loss, rows.scores(theta))
        theta = objective._replace(width=width).minimum(theta).theta
        if 1 / _SETTLED_WIDTH < width / previous < _SETTLED_WIDTH:
            break
    for share in _NARROWING:
        theta = objective._replace(width=share * width).minimum(theta).theta
    curvatures = curvature(loss, rows.scores(theta), rows.y, width)
    return Optimum(theta, weighted_gram(rows.X, rows.weights * curvatures, blocks))


def skew_shift(
    rows: Rows, loss: Loss, rate: float, theta: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """From the mode towards the mean, in the whitened coordinates of N(theta, root @ root').

    It is a Newton step on the loss averaged over that Gaussian. Rare levels make it matter.
    """
    pull, stiffening = np.zeros(len(theta)), np.zeros(len(rows))
    for start in range(0, len(rows), 2048):
        block = rows.take(slice(start, start + 2048))
        scores, across = block.scores(theta), block.X @ root
        spread = np.sqrt(np.einsum("ij,ij->i", across, across))
        low, middle, high = (loss.derivative(scores + k * spread, block.y) for k in (-1, 0, 1))
        pulls = np.nan_to_num(block.weights * ((low + high) / 2 - middle), posinf=0, neginf=0)
        pull += pulls @ block.X
        stiffening[start : start + 2048] = np.abs(pulls) / np.where(spread > 0, spread, 1)
    step = -rate * pull @ root
    if np.abs(step).max() > 1:
        # Separated rows pull hard, but the average is as much more curved in their direction.
        # Clipping alone would spill their pull into every column of root that they touch.
        extra = rate * root.T @ weighted_gram(rows.X, stiffening) @ root
        step = _solve(np.eye(len(step)) + extra, step)
    return np.clip(np.nan_to_num(step), -1, 1)


def curvature(
    loss: Loss, scores: np.ndarray, y: np.ndarray, width: float | np.ndarray
) -> np.ndarray:
    """The loss's second derivative, averaged over ``width`` to either side of each score."""
    if not np.any(width):
        if Traits(loss).concordance is not None:
            return Traits(loss).curvature(scores, y)
        width = 1e-4
    rise = loss.derivative(scores + width, y) - loss.derivative(scores - width, y)
    return np.maximum(rise / (2 * width), 0)


class _Objective(NamedTuple):
    """What :func:`minimise` minimises, with the loss averaged over ``width`` to either side."""

    rows: Rows
    loss: Loss
    rate: float
    mean: np.ndarray
    precision: Matrix
    blocks: np.ndarray | None
    width: float = 0.0

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        loss, width = self.loss, self.width

        def of(rows: Rows) -> np.ndarray:
            scores, y = rows.scores(theta), rows.y
            if width == 0:
                slopes = loss.derivative(scores, y)
            else:
                slopes = (loss(scores + width, y) - loss(scores - width, y)) / (2 * width)
            return (rows.weights * slopes) @ rows.X

        return self.rate * summed(of, self.rows, loss) + self.precision @ (theta - self.mean)

    def hessian(self, theta: np.ndarray) -> np.ndarray:
        """Of the summed loss."""

        def of(rows: Rows) -> np.ndarray:
            curvatures = curvature(self.loss, rows.scores(theta), rows.y, self.width)
            return weighted_gram(rows.X, rows.weights * curvatures, self.blocks)

        return summed(of, self.rows, self.loss)

    @np.errstate(over="ignore", invalid="ignore")
    def minimum(self, theta: np.ndarray) -> Optimum:
        start = _AveragedIterate(self, theta, self.gradient(theta))
        last, converged = newton(start, within=_LAST_STEP)
        takes_step = converged and last.decrement > 0
        return Optimum(last.theta + last.step if takes_step else last.theta, last.hessian)


@dataclass(eq=False)
class _AveragedIterate:
    """The average over a box has no closed form, so a step is judged by its slope alone."""

    objective: _Objective
    theta: np.ndarray
    gradient: np.ndarray

    def __post_init__(self) -> None:
        objective = self.objective
        self.hessian = objective.hessian(self.theta)
        whole = objective.rate * self.hessian + objective.precision
        self.step = -_solve(whole, self.gradient, objective.blocks)
        self.decrement = -float(self.gradient @ self.step)

    def moved(self, step: np.ndarray) -> _AveragedIterate | None:
        theta = self.theta + step
        gradient = self.objective.gradient(theta)
        if not gradient @ step <= -_MOST_CLIMB * (self.gradient @ step):
            return None
        return _AveragedIterate(self.objective, theta, gradient)


def _solve(matrix: Matrix, vector: np.ndarray, blocks: np.ndarray | None = None) -> np.ndarray:
    """Solve a positive definite system whose columns may differ hugely in scale."""
    if blocks is not None:
        return covariance_of(matrix, blocks).times(vector)
    scale = 1 / np.sqrt(np.diag(matrix))
    scaled = matrix * np.outer(scale, scale) + 1e-13 * np.eye(len(scale))
    return scale * np.linalg.solve(scaled, scale * vector)
