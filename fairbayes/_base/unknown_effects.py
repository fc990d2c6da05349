"""The effects of levels that training never saw, and means and quantiles over them.

Under a draw, such an effect is normal with mean 0 and that draw's scale. So a row's score is normal
around the one that the draw's coefficients give it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

# The trapezoid rule under a normal density, in standard deviations. Unit steps are exact to 1e-8
# for a smooth link, and the range holds the mean of an exponential up to a deviation of 3.
_NODES = np.arange(-8.0, 8.0)
# Each draw's nodes are shifted by a multiple of this, so that a steep link's errors cancel.
_GOLDEN = (np.sqrt(5) - 1) / 2
# These leave under a millionth of a quantile's bracket.
_HALVINGS = 20


@dataclass(frozen=True, eq=False)
class UnknownEffects:
    """What some rows' scores lack.

    Attributes
    ----------
    predictors : ndarray of shape (rows, group effects)
        What multiplies each effect where the row's level is new, and 0 where it is known.
    scales : ndarray of shape (draws, group effects)
        The effects' standard deviations.
    """

    predictors: np.ndarray
    scales: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        """The positions of the rows that have any."""
        return np.flatnonzero(self.predictors.any(axis=1))

    def take(self, index: np.ndarray | slice) -> UnknownEffects:
        return UnknownEffects(self.predictors[index], self.scales)

    def mean(self, link: Callable[[np.ndarray], np.ndarray], scores: np.ndarray) -> np.ndarray:
        """The mean of ``link`` over the effects, for scores of shape (draws, rows)."""
        new, means = self.rows, np.array(link(scores))
        centres, deviations = scores[:, new], self._deviations(new)
        nodes = _NODES[:, None, None] + np.arange(len(scores))[:, None] * _GOLDEN % 1
        weights = np.exp(-(nodes**2) / 2)
        weights /= weights.sum(axis=0)
        means[:, new] = sum(
            weight * link(centres + node * deviations)
            for node, weight in zip(nodes, weights, strict=True)
        )
        return means

    def quantile(self, scores: np.ndarray, share: float) -> np.ndarray:
        """Each row's quantile of its score, over both the draws and the effects."""
        new, quantiles = self.rows, np.quantile(scores, share, axis=0)
        centres, deviations = scores[:, new], self._deviations(new)
        each_draw = centres + ndtri(share) * deviations
        low, high = each_draw.min(axis=0), each_draw.max(axis=0)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_short = ndtr((middle - centres) / deviations).mean(axis=0) < share
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        quantiles[new] = (low + high) / 2
        return quantiles

    def _deviations(self, rows: np.ndarray) -> np.ndarray:
        return np.sqrt(self.scales**2 @ self.predictors[rows].T ** 2)
