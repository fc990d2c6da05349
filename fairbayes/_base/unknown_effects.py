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
# A quantile is sought to this share of its score's deviation, in at most so many steps.
_PRECISION, _MOST_STEPS = 1e-6, 40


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
        spread = np.sqrt(centres.var(axis=0) + (deviations**2).mean(axis=0))
        found = np.clip(centres.mean(axis=0) + ndtri(share) * spread, low, high)
        for _ in range(_MOST_STEPS):  # Newton's, or a halving where that would leave the bracket
            z = (found - centres) / deviations
            excess = ndtr(z).mean(axis=0) - share
            density = (np.exp(-z * z / 2) / deviations).mean(axis=0) / np.sqrt(2 * np.pi)
            low, high = np.where(excess < 0, found, low), np.where(excess < 0, high, found)
            aim = found - excess / np.maximum(density, 1e-100)
            before, found = found, np.where((low <= aim) & (aim <= high), aim, (low + high) / 2)
            if (np.abs(found - before) <= _PRECISION * spread).all():
                break
        quantiles[new] = found
        return quantiles

    def _deviations(self, rows: np.ndarray) -> np.ndarray:
        return np.sqrt(self.scales**2 @ self.predictors[rows].T ** 2)
