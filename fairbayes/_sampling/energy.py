"""The energy n * H from scores, in NumPy: for a user's own loss, or a score that is not affine."""

from __future__ import annotations

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._fairness.penalty import Penalty
from fairbayes._kernels.gap import build_gap, cells_of, penalty_energy
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling.target import Target
from fairbayes.errors import ParameterError


class RowEnergy:
    """The summed loss of some rows, plus n * strength * gap."""

    def __init__(self, rows: Rows, loss: Loss, penalty: Penalty | None) -> None:
        self.rows, self.loss = rows, loss
        self.gap = build_gap(rows, penalty)
        self.cells = cells_of(rows) if self.gap.cells else None
        self.cost = 12_000.0 + len(rows) * (10 + 0.5 * rows.X.shape[1])
        self.is_step = Traits(loss).is_step
        probe = np.asarray(loss(np.full(len(rows), 0.5), rows.y))
        if probe.shape != (len(rows),):
            raise ParameterError(
                f"{loss!r} returned the shape {probe.shape} for {len(rows)} scores. "
                "Make it return one loss for each score, without summing."
            )

    @classmethod
    def of(cls, target: Target) -> RowEnergy:
        return cls(target.rows, target.loss, target.penalty)

    def value(self, scores: np.ndarray) -> float:
        total = float(self.rows.weights @ self.loss(scores, self.rows.y))
        if self.cells is not None:
            positives = np.bincount(self.cells, self.rows.weights * (scores > 0), self.gap.cells)
            total += penalty_energy(self.gap, positives)
        return total

    def slopes(self, scores: np.ndarray, width: float) -> np.ndarray:
        """The summed loss's gradient in the scores.

        A 0-1 step is blurred by ``width`` times the root mean square of the scores.
        """
        y, weights = self.rows.y, self.rows.weights
        if not self.is_step:
            return weights * self.loss.derivative(scores, y)
        size = root_mean_square(scores)
        t = scores / (3 * width * size)
        rise = self.loss(np.ones(1), y) - self.loss(np.zeros(1), y)
        slopes = weights * rise * np.maximum(1 - t * t, 0) ** 3 * (35 / 96 / (width * size))
        return slopes - scores * (slopes @ scores) / (len(scores) * size**2)


def root_mean_square(scores: np.ndarray) -> np.ndarray:
    return np.sqrt((scores**2).mean(axis=-1, keepdims=True)) + 1e-150


def is_scale_free(loss: Loss, rows: Rows) -> bool:
    """Whether the summed loss depends on theta's direction alone."""
    if not loss.scale_free or (rows.offset is not None and rows.offset.any()):
        return False
    y = rows.y[:64]
    scores = np.array([-3.0, -0.4, -0.02, 0.02, 0.4, 3.0])[:, None] * np.ones(len(y))
    if not all(np.allclose(loss(row, y), loss(7.3 * row, y)) for row in scores):
        raise ParameterError(
            f"{loss!r} says that it is scale_free, but it changes when the scores are multiplied "
            "by a positive number. Set scale_free = False."
        )
    return True
