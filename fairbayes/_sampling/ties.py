"""Many equal outcomes under a loss with a kink, where the residuals have no density."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits

_GOLDEN = (5**0.5 - 1) / 2


class Ties(NamedTuple):
    value: float  # the commonest outcome
    share: float  # of the rows that have it
    where: np.ndarray  # the rows with any common outcome
    width: float  # a kernel's, from the other outcomes' median distance from the commonest
    slope: float  # of the loss, on average, beside its kink

    def spread(self, rows: Rows, width: float) -> Rows:
        """The rows, with each tie spread evenly over ``width`` to either side."""
        # A heavy row would be a tie by itself, so it is cut into light ones.
        pieces = np.where(self.where, np.ceil(2000 * rows.weights / rows.n), 1).astype(int)
        index = np.repeat(np.arange(len(rows)), pieces)
        cut = rows.take(index)
        shifts = self.where[index] * width * (2 * (np.arange(len(index)) * _GOLDEN % 1) - 1)
        if cut.sampling is not None:
            cut = replace(cut, sampling=replace(cut.sampling, copies=cut.copies / pieces[index]))
        return replace(cut, y=cut.y + shifts, weights=cut.weights / pieces[index])


def find_ties(rows: Rows, loss: Loss) -> Ties | None:
    """The ties, if they hold half of the rows and the loss has a kink where a score meets one."""
    if loss.task != "regression" or Traits(loss).is_smooth:
        return None
    values, index = np.unique(rows.y, return_inverse=True)
    counts = np.bincount(index, rows.weights)
    common = counts >= max(0.05 * rows.n, 3)
    if len(values) < 2 or counts[common].sum() < rows.n / 2:
        return None
    top = int(counts.argmax())
    distances, others = np.abs(np.delete(values, top) - values[top]), np.delete(counts, top)
    order = np.argsort(distances)
    distance = distances[order[np.searchsorted(np.cumsum(others[order]), others.sum() / 2)]]
    width = float(1.5 * distance * rows.n**-0.2)
    y = np.full(4, values[top])
    slopes = loss.derivative(y + width * np.array([-1, -0.1, 0.1, 1]), y)
    near, far = slopes[2] - slopes[1], slopes[3] - slopes[0]
    if not near > max(far, 0) / 2:
        return None
    return Ties(float(values[top]), counts[top] / rows.n, common[index], width, float(near) / 2)
