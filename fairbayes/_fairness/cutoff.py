"""Deciding somewhere else than at a score of 0.

Decisions are always counted at 0, so a cut-off is taken off the scores. Rows keep their own offset:
whatever turns them into decisions shifts them, by a ``Criterion``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._fairness.linear import LinearScores, lowered
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits


@dataclass(frozen=True, kw_only=True, repr=False)
class Quota:
    """The share of all rows that is called positive stays within ``slack`` of ``share``."""

    share: float
    slack: float

    def __repr__(self) -> str:
        return f"selection_rate={self.share:g}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Cutoff:
    """A score above ``score`` predicts positive.

    ``probability`` is the chance of the positive label at that score. To cut there is best when a
    false negative costs (1 - probability) / probability false positives (Elkan, 2001), so those
    are its costs. ``quota`` is the selection rate that the score was chosen for, if any.
    """

    score: float
    probability: float
    quota: Quota | None = None

    @property
    def false_negative_cost(self) -> float:
        return (1 - self.probability) / self.probability

    def __repr__(self) -> str:
        asked = repr(self.quota) if self.quota else f"probability={self.probability:g}"
        return f"the cut-off {asked}"

    @property
    def in_words(self) -> str:
        where = f"a probability of {self.probability:g}"
        if self.quota:
            where = f"a selection rate of {self.quota.share:g} on the training rows"
        return (
            f"{where}, which is a score of {self.score:.4g}; there a false negative costs "
            f"{self.false_negative_cost:.3g} and a false positive 1"
        )


@dataclass(frozen=True)
class Criterion:
    """How scores are judged: under the loss that was fitted, or as decisions at a cut-off."""

    loss: Loss
    cutoff: Cutoff | None = None

    @property
    def classifies(self) -> bool:
        return self.loss.task == "classification"

    @property
    def scale_free(self) -> bool:
        """Whether only a draw's direction matters."""
        return self.loss.scale_free

    @property
    def costs(self) -> tuple[float, float]:
        """Of a false positive, and of a false negative."""
        return (1.0, self.cutoff.false_negative_cost) if self.cutoff else Traits(self.loss).costs

    @property
    def cut(self) -> float:
        """A higher score predicts positive."""
        return self.cutoff.score if self.cutoff else 0.0

    @property
    def quota(self) -> Quota | None:
        return self.cutoff.quota if self.cutoff else None

    def decides_as(self, other: Criterion) -> bool:
        """Whether it has the same cut and quota, and the same ratio of costs, but for rounding."""
        ours, theirs = ((one.cut, one.costs[1] / one.costs[0]) for one in (self, other))
        return self.quota == other.quota and np.allclose(ours, theirs, rtol=1e-9, atol=1e-12)

    def shifted(self, rows: Rows) -> Rows:
        """The rows with scores that are cut at 0."""
        if not self.cut:
            return rows
        return replace(rows, offset=lowered(rows.offset, self.cut, len(rows)))

    def scores(self, rows: Rows, theta: np.ndarray) -> LinearScores:
        """The scores that are judged, of draws ``theta`` of shape (draws, d)."""
        return LinearScores(rows.X, theta, self.shifted(rows).offset)
