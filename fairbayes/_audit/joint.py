"""Two classifiers' decisions on the same rows, counted together."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._audit.paired import share_terms
from fairbayes._fairness.clusters import ClusterSums, Effective
from fairbayes._fairness.pooling import Pooling
from fairbayes._fairness.rates import Share

_SWAPPED = np.arange(8).reshape(2, 2, 2).swapaxes(1, 2).ravel()
# The first classifier's rate, the second's, and their difference.
_CONTRASTS = np.array([[1, 0], [0, 1], [1, -1]])
# A variance that leaves any change in a rate open.
_UNKNOWN_VARIANCE = 4.0


@dataclass(frozen=True, eq=False)
class Joint:
    """``table`` has the axes (position, outcome, first decision, second decision).

    With clusters or sampling weights, ``clusters`` has the last three as its terms, with the two
    decisions the other way round if ``is_swapped``.
    """

    table: np.ndarray
    clusters: ClusterSums | None = None
    is_swapped: bool = False

    def swapped(self) -> Joint:
        return replace(self, table=self.table.swapaxes(2, 3), is_swapped=not self.is_swapped)

    def pooled(self, pooling: Pooling) -> Joint:
        clusters = self.clusters and self.clusters.pooled(pooling)
        return replace(self, table=pooling.sums(self.table), clusters=clusters)

    def for_change(self, share: Share, prob: float) -> np.ndarray:
        """The table of the independent rows that say as much about the change in a rate."""
        if self.clusters is None:
            return self.table
        return self._scaled(self._worth(self.clusters, share, _CONTRASTS[2], prob))

    def moments(self, share: Share, prob: float) -> tuple[np.ndarray, np.ndarray]:
        """The two rates at each position, and their covariance, of shape (2, 2, positions).

        It is enlarged for any negative correlation of the positions, which may then be ignored.
        """
        rates, covariance = _moments(self.table, share)
        if self.clusters is None:
            return rates, covariance
        variances = []
        for contrast in _CONTRASTS:
            worth = self._worth(self.clusters, share, contrast, prob)
            own = np.einsum(
                "a,abp,b->p", contrast, _moments(self._scaled(worth), share)[1], contrast
            )
            variances.append(np.where(worth.too_few, _UNKNOWN_VARIANCE, own * worth.opposition))
        first, second = np.maximum(variances[:2], variances[2] / 4)
        shared = (first + second - variances[2]) / 2
        return rates, np.array([[first, shared], [shared, second]])

    def _scaled(self, worth: Effective) -> np.ndarray:
        return self.table * worth.scale[:, None, None, None]

    def _worth(
        self, clusters: ClusterSums, share: Share, contrast: np.ndarray, prob: float
    ) -> Effective:
        terms, counted = (
            share_terms(self.table, share)[2],
            share_terms(0 * self.table, share)[0] > 0,
        )
        order = _SWAPPED if self.is_swapped else np.arange(8)
        top = np.tensordot(contrast, terms, 1)
        return clusters.at_level(prob).effective(top[:, order], 1.0 * counted[:, order])


def _moments(table: np.ndarray, share: Share) -> tuple[np.ndarray, np.ndarray]:
    counts, rates, terms = share_terms(table, share)
    n = counts.sum(axis=1)
    return rates, np.einsum("apk,bpk,pk->abp", terms, terms, counts) / (n * (n - 1))
