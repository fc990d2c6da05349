"""Notions that compare mean scores. Those are linear in theta, so the sets need no calibration."""

from __future__ import annotations

import numpy as np

from fairbayes._convex.region import Region
from fairbayes._fairness.notions import MeanPredictionParity, MeanScoreParity, Notion, rows_among
from fairbayes._fairness.pairs import all_pairs
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._projection.leaning import lean
from fairbayes._projection.promise import Achieved
from fairbayes._projection.requirements import compared_groups, need_task
from fairbayes._projection.totals import Cells
from fairbayes.errors import ConstraintError

_MOST_GROUPS = 64


def is_linear(notion: Notion, loss: Loss) -> bool:
    """Whether the notion's values are mean scores."""
    plain = isinstance(notion, MeanPredictionParity) and not Traits(loss).has_link
    return plain or isinstance(notion, MeanScoreParity)


class MeanScores:
    """The groups' mean scores, ``design @ theta + offset``, with ``ratio * max - min <= gap``."""

    def __init__(self, notion: Notion, cells: Cells) -> None:
        self.notion, self.cells = notion, cells
        self.by_ratio = getattr(notion, "min_ratio", None) is not None
        self.ratio = getattr(notion, "min_ratio", None) or 1.0
        if isinstance(notion, MeanScoreParity):
            self.metric, self.gap = "mean_score", (notion.c or 0.0) ** 0.5
            among = notion.among or ("negatives" if cells.classifies else "all")
        else:
            self.metric, self.gap = "mean_prediction", getattr(notion, "max_gap", None) or 0.0
            among = "all"
        if among != "all" or isinstance(notion, MeanPredictionParity):
            need_task(notion, cells, classifies=among != "all")

        rows, count = cells.rows, len(cells.names)
        assert rows.groups is not None
        codes = rows.groups.codes
        weights = rows.weights * rows_among(among, rows.y)
        sizes = np.bincount(codes, weights, count)
        kept = compared_groups(notion, cells, sizes, among)

        def mean(column: np.ndarray) -> np.ndarray:
            return np.bincount(codes, weights * column, count)[kept] / sizes[kept]

        self.groups = tuple(cells.names[g] for g in kept)
        self.design = np.column_stack([mean(column) for column in rows.X.T])
        self.magnitudes = np.array([mean(np.abs(column)).max() for column in rows.X.T])
        self.offset = np.zeros(len(kept))
        # An exposure says how long a row was observed, and is no part of its predicted rate.
        if rows.offset is not None and not Traits(cells.loss).has_log_link:
            self.offset = mean(rows.offset)

    def values(self, theta: np.ndarray) -> np.ndarray:
        return theta @ self.design.T + self.offset

    def leaned(self, theta: np.ndarray, edge: float) -> MeanScores:
        """Stricter, as in :func:`lean`, on the side where the groups stand at the draws' mean."""
        notion, factor, shift = lean(self.notion, self.values(theta.mean(axis=0)), edge)
        other = MeanScores(notion, self.cells)
        other.design, other.offset = factor[:, None] * self.design, factor * self.offset + shift
        return other

    def region(self, theta: np.ndarray) -> Region:
        """The polyhedron with a face for each ordered pair of groups."""
        if len(self.groups) > _MOST_GROUPS:
            raise ConstraintError(
                f"{self.notion!r} would compare {len(self.groups)} groups in pairs, and the limit "
                f"is {_MOST_GROUPS}. Merge groups, or leave some out with exclude=."
            )
        values = self.values(theta.mean(axis=0))
        if self.by_ratio and values.min() <= 0:
            raise ConstraintError(
                f"A ratio needs positive means, but group {self.groups[values.argmin()]!r} has "
                f"the mean prediction {values.min():.4g}. Pass max_gap instead of min_ratio."
            )
        gap, ratio = self.gap, self.ratio
        description = f"the mean-score set of {self.notion!r}, which bounds no real 0-1 rate"
        if isinstance(self.notion, MeanPredictionParity):
            # Stay inside by more than rounding, so that a recomputed gap or ratio still passes.
            gap, ratio = gap * (1 - 1e-9), min(1.0, ratio * (1 + 1e-9))
            description = f"the exact set of {self.notion!r}"
        high, low = all_pairs(len(self.groups))
        A = ratio * self.design[high] - self.design[low]
        # Means that differ only by rounding, as in a balanced design, are equal.
        A[np.abs(A) <= 1e-12 * self.magnitudes] = 0.0
        return Region(A, gap - ratio * self.offset[high] + self.offset[low], description)

    def record(self, theta: np.ndarray) -> Achieved:
        """What the draws reach, in JSON's types."""
        each, mean = self.values(theta), self.values(theta.mean(axis=0))
        excess = self.ratio * each.max(axis=1) - each.min(axis=1) - self.gap
        rounding = 1e-10 * (np.abs(theta) @ self.magnitudes + self.gap)
        reached = float(mean.min() / (mean.max() or 1.0) if self.by_ratio else np.ptp(mean))
        return {
            "notion": repr(self.notion),
            "metric": self.metric,
            "measure": "ratio" if self.by_ratio else "gap",
            "tolerance": self.ratio if self.by_ratio else self.gap,
            "vote": reached,
            "gibbs": reached,
            "share_of_draws": float((excess <= rounding).mean()),
        }
