"""Notions that compare mean scores. Those are linear in theta, so the sets need no calibration."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._convex.region import Region
from fairbayes._fairness.cells import Compared, in_stratum
from fairbayes._fairness.notions import MeanPredictionParity, MeanScoreParity, Notion, rows_among
from fairbayes._fairness.pairs import all_pairs
from fairbayes._fairness.tolerances import metrics_of
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._projection.leaning import Subject, lean
from fairbayes._projection.promise import Achieved, placed
from fairbayes._projection.requirements import compared_groups, need_task
from fairbayes._projection.totals import Cells
from fairbayes.errors import ConstraintError

_MOST_GROUPS = 64


def is_linear(notion: Notion, loss: Loss) -> bool:
    """Whether the notion's values are mean scores."""
    plain = isinstance(notion, MeanPredictionParity) and not Traits(loss).has_link
    return plain or isinstance(notion, MeanScoreParity)


def mean_scores(notion: Notion, cells: Cells) -> list[MeanScores]:
    """The mean scores that the notion compares, stratum by stratum."""
    among = "all"
    if isinstance(notion, MeanScoreParity):
        among = notion.among or ("negatives" if cells.classifies else "all")
    if among != "all" or isinstance(notion, MeanPredictionParity):
        need_task(notion, cells, classifies=among != "all")
    count, rows = len(cells.names), cells.summed

    def mean(of: Rows, columns: Iterable[np.ndarray]) -> np.ndarray:
        assert of.groups is not None
        codes, weights = of.groups.codes, of.weights * rows_among(among, of.y)
        sums = np.column_stack([np.bincount(codes, weights * one, count) for one in columns])
        return sums / np.where(sizes > 0, sizes, 1)[:, None]

    assert rows.groups is not None
    sizes = np.bincount(rows.groups.codes, rows.weights * rows_among(among, rows.y), count)
    parts = compared_groups(notion, cells, sizes, among)
    design, magnitudes = mean(rows, rows.X.T), mean(cells.rows, map(np.abs, cells.rows.X.T))
    missed = 0 * design if cells.whole is None else design - mean(cells.rows, cells.rows.X.T)
    offset = np.zeros(count)
    # An exposure says how long a row was observed, and is no part of its predicted rate.
    if rows.offset is not None and not Traits(cells.loss).has_log_link:
        offset = mean(rows, [rows.offset])[:, 0]
    made: list[MeanScores] = []
    for part in parts:
        own = part.positions
        largest = magnitudes[own].max(axis=0)
        made.append(
            MeanScores(notion, part, design[own], offset[own], largest, not made, missed[own])
        )
    return made


@dataclass(frozen=True, eq=False)
class MeanScores:
    """The groups' mean scores, ``design @ theta + offset``, with ``ratio * max - min <= gap``."""

    notion: Notion
    groups: Compared
    design: np.ndarray
    offset: np.ndarray
    magnitudes: np.ndarray  # of each column, by which rounding is judged
    leads: bool  # whether its set is described: the first stratum speaks for all
    missed: np.ndarray  # the part of ``design`` that a sample of the rows misses

    @property
    def key(self) -> Subject:
        return self.notion, next(iter(metrics_of(self.notion))), self.groups.stratum

    @property
    def by_ratio(self) -> bool:
        return getattr(self.notion, "min_ratio", None) is not None

    @property
    def ratio(self) -> float:
        return getattr(self.notion, "min_ratio", None) or 1.0

    @property
    def gap(self) -> float:
        if isinstance(self.notion, MeanScoreParity):
            return float((self.notion.c or 0.0) ** 0.5)
        return getattr(self.notion, "max_gap", None) or 0.0

    def values(self, theta: np.ndarray) -> np.ndarray:
        return theta @ self.design.T + self.offset

    def leaned(self, theta: np.ndarray, edge: float) -> MeanScores:
        """Stricter, as in :func:`lean`, on the side where the groups stand at the draws' mean."""
        notion, factor, shift = lean(self.notion, self.values(theta.mean(axis=0)), edge)
        design, offset = factor[:, None] * self.design, factor * self.offset + shift
        return replace(self, notion=notion, design=design, offset=offset)

    def region(self, theta: np.ndarray) -> Region:
        """The polyhedron with a face for each ordered pair of groups."""
        names = self.groups.names
        if len(names) > _MOST_GROUPS:
            raise ConstraintError(
                f"{self.notion!r} would compare {len(names)} groups in pairs, and the limit "
                f"is {_MOST_GROUPS}. Merge groups, or leave some out with exclude=."
            )
        values = self.values(theta.mean(axis=0))
        if self.by_ratio and values.min() <= 0:
            raise ConstraintError(
                f"A ratio needs positive means, but group {names[values.argmin()]!r}"
                f"{in_stratum(self.groups.stratum)} has the mean prediction {values.min():.4g}. "
                "Pass max_gap instead of min_ratio."
            )
        gap, ratio = self.gap, self.ratio
        description = f"the mean-score set of {self.notion!r}, which bounds no real 0-1 rate"
        if isinstance(self.notion, MeanPredictionParity):
            # Stay inside by more than rounding, so that a recomputed gap or ratio still passes.
            gap, ratio = gap * (1 - 1e-9), min(1.0, ratio * (1 + 1e-9))
            description = f"the exact set of {self.notion!r}"
        if not self.leads:
            description = ""
        high, low = all_pairs(len(names))
        A = ratio * self.design[high] - self.design[low]
        # Means that differ only by rounding, as in a balanced design, are equal.
        A[np.abs(A) <= 1e-12 * self.magnitudes] = 0.0
        b = gap - ratio * self.offset[high] + self.offset[low]
        return Region(A, b, description, estimated=True)

    def record(self, theta: np.ndarray) -> Achieved:
        """What the draws reach, in JSON's types."""
        each, mean = self.values(theta), self.values(theta.mean(axis=0))
        excess = self.ratio * each.max(axis=1) - each.min(axis=1) - self.gap
        rounding = 1e-10 * (np.abs(theta) @ self.magnitudes + self.gap)
        reached = float(mean.min() / (mean.max() or 1.0) if self.by_ratio else np.ptp(mean))
        record: Achieved = {
            "notion": repr(self.notion),
            "metric": next(iter(metrics_of(self.notion))),
            "measure": "ratio" if self.by_ratio else "gap",
            "tolerance": self.ratio if self.by_ratio else self.gap,
            "vote": reached,
            "gibbs": reached,
            "share_of_draws": float((excess <= rounding).mean()),
        }
        return placed(record, self.groups.stratum)
