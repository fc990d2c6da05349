"""By how much clusters raise the variance of a loss's minimiser, on average over directions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from fairbayes._base.matrices import Matrix
from fairbayes._base.rows import Rows
from fairbayes._base.units import cluster_sums
from fairbayes._sampling.covariance import Covariance


class ClusterGradients(NamedTuple):
    """Each cluster's sum of its rows' gradients. Those of separate rows add up.

    ``alone`` is tr(M V) for independent rows, where M is the metric in which they are measured.
    """

    ids: np.ndarray
    sums: Matrix
    alone: float
    copies: float

    @classmethod
    def of(
        cls, rows: Rows, sizes: np.ndarray, slopes: np.ndarray, metric: Covariance
    ) -> ClusterGradients:
        """``sizes`` are the weights of one copy of each row."""
        assert rows.sampling is not None and rows.sampling.clusters is not None
        ids, codes = np.unique(rows.sampling.clusters, return_inverse=True)
        sums = cluster_sums(codes, rows.weights * slopes, rows.X)
        alone = (rows.weights * sizes * slopes**2) @ metric.variances(rows.X)
        return cls(ids, sums, float(alone), float(rows.copies.sum()))

    @classmethod
    def total(cls, parts: list[ClusterGradients]) -> ClusterGradients:
        ids, codes = np.unique(np.concatenate([one.ids for one in parts]), return_inverse=True)
        sums = cluster_sums(codes, np.ones(len(codes)), np.vstack([one.sums for one in parts]))
        return cls(ids, sums, sum(one.alone for one in parts), sum(one.copies for one in parts))

    def design_effect(self, metric: Covariance) -> float:
        """tr(M V) with clusters over that without, widened as by Student's t if they are few.

        It is at least 1: clusters can hide their likeness in a predictor or a group effect.
        """
        if not self.alone or len(self.ids) >= self.copies:
            return 1.0
        parts, count = metric.variances(self.sums), len(self.ids)
        if count < 2 or not parts.any():
            return 1.0
        # Satterthwaite's, as a few large clusters tell no more than a few do.
        freedom = np.clip(2 * parts.sum() ** 2 / (parts @ parts), 2, max(count - 1, 2))
        widening = (stdtrit(freedom, 0.975) / ndtri(0.975)) ** 2 * count / (count - 1)
        return max(1.0, float(widening * parts.sum() / self.alone))
