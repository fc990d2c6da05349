"""An outcome's units, and the prior that suits them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling.optimum import weighted_gram
from fairbayes._sampling.target import Gaussian

# In standard deviations of the outcome. Correlated predictors need coefficients above one.
_WIDTH = 2.5


class Units(NamedTuple):
    """The best constant score, and how far from it a coefficient may plausibly move a score.

    ``direct`` is whether a score is in the outcome's own units, with no link between them.
    """

    centre: float
    scale: float
    direct: bool = False

    def prior(self, rows: Rows) -> Gaussian:
        """Independent normals, whose mean gives every row the score ``centre``, if any theta does.

        Otherwise they have the mean 0, and are wide enough to reach that score.
        """
        d = rows.X.shape[1]
        constant = _constant(rows) if self.centre else np.zeros(d)
        if constant is None:
            return Gaussian(np.zeros(d), np.hypot(self.centre, self.scale) * np.eye(d))
        return Gaussian(self.centre * constant, self.scale * np.eye(d))

    def width(self, rows: Rows) -> float:
        """The standard deviation of those normals."""
        reaches = not self.centre or _constant(rows) is not None
        return self.scale if reaches else float(np.hypot(self.centre, self.scale))


STANDARD = Units(0.0, 1.0)


def for_smoothing(loss: Loss, rows: Rows) -> Loss:
    """The loss as Newton's method should see it, which takes a kink's width from the residuals."""
    if loss.task != "regression" or Traits(loss).name or units_of(rows, loss).direct:
        return loss
    return _WithoutResiduals(loss)


class _WithoutResiduals(Loss):
    """A loss with a link. Outcome less score means nothing, so it is smoothed as a classifier's."""

    task = "classification"

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.loss(score, y)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.loss.derivative(score, y)


@np.errstate(all="ignore")
def units_of(rows: Rows, loss: Loss) -> Units:
    """Those of a regression's score. A classifier's score has none, and gets N(0, I)."""
    if loss.task != "regression" or loss.scale_free:
        return STANDARD
    share, offset = rows.weights / rows.n, 0.0 if rows.offset is None else rows.offset
    rest = rows.y - offset
    mean = float(share @ rest)
    # A loss of the user's may hide a link, and then a score equal to the outcome is not the best.
    direct = not Traits(loss).has_link and bool(
        share @ loss(rows.y, rows.y) - share @ loss(np.full(len(rows), mean) + offset, rows.y) <= 0
    )
    if direct:
        spread = float(np.sqrt(share @ (rest - mean) ** 2)) if np.ptp(rest) else abs(mean) or 1.0
        return Units(_best_constant(rows, loss, mean, spread), _WIDTH * spread, direct=True)
    centre = _best_constant(rows, loss, 0.0, 1.0)
    # The change of score that would double the prediction at its present slope: 1 for a log link.
    step = 1e-4 * max(1.0, abs(centre) / 100)
    low, middle, high = loss.prediction(centre + step * np.array([-1.0, 0.0, 1.0]))
    doubling = round(float(abs(middle * 2 * step / (high - low))), 3)
    return Units(centre, doubling if 1 < doubling < np.inf else 1.0)


def _best_constant(rows: Rows, loss: Loss, start: float, step: float) -> float:
    """Where the summed loss turns upward, by bisection; ``start`` if it never does."""
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset

    def slope(score: float) -> float:
        return float(rows.weights @ loss.derivative(offset + score, rows.y))

    downhill = -np.sign(slope(start))
    near = start
    for reach in 2.0 ** np.arange(40):
        far = start + downhill * reach * step
        if downhill * slope(far) > 0:
            break
        near = far if downhill * slope(far) < 0 else near
    else:
        return start
    for _ in range(20):
        middle = (near + far) / 2
        near, far = (middle, far) if downhill * slope(middle) < 0 else (near, middle)
    return float(near + far) / 2


def _constant(rows: Rows) -> np.ndarray | None:
    """The coefficients that add 1 to every score: an intercept, or levels that stand for one."""
    X = rows.X
    if not X.shape[1]:
        return None
    for j in np.flatnonzero(X[0] == 1):
        if (X[:, j] == 1).all():
            return np.eye(X.shape[1])[j]
    theta = np.linalg.lstsq(weighted_gram(X, rows.weights), rows.weights @ X, rcond=None)[0]
    return theta if np.allclose(X @ theta, 1) else None
