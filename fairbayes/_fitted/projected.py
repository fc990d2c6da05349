"""A fit's projection: its draws, its set, and the evidence for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairbayes._audit.basis import Basis
from fairbayes._certify.evidence import Evidence
from fairbayes._convex.convex_set import ConvexSet, is_estimated
from fairbayes._fairness.notions import Notion
from fairbayes._projection.margins import Margin
from fairbayes._tables.recognition import Seen

AS_NEW = "training, as new people"
"""The ``rows`` of what was achieved without the training people's own effects."""


@dataclass(frozen=True, eq=False)
class Choice:
    """Why ``Fit.meet`` chose a projection, and on which rows.

    The fields from ``weighted`` on are what ``make_evidence`` was told of those rows.
    """

    evidence: Evidence
    validation: Seen
    weighted: bool
    dropped: int = 0
    remarks: tuple[str, ...] = ()
    basis: Basis | None = None
    unknown: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """The draws after one map. ``constraints`` holds notions, and sets in terms of theta.

    ``margins`` are those that ``Fit.meet`` chose, which every later step keeps. ``choice`` is there
    only while the draws are the very ones that it tested; after that, its rows join
    ``earlier_validation``.
    """

    theta: np.ndarray
    distance: np.ndarray
    moved: np.ndarray
    constraints: tuple[Notion | ConvexSet, ...]
    convex_set: ConvexSet
    norm: str
    achieved: list[dict[str, Any]]
    margins: tuple[Margin, ...] = ()
    earlier_validation: tuple[Seen, ...] = ()
    choice: Choice | None = None

    @property
    def notions(self) -> tuple[Notion, ...]:
        return tuple(one for one in self.constraints if isinstance(one, Notion))

    @property
    def notes(self) -> tuple[str, ...]:
        if not any(record["rows"] == AS_NEW for record in self.achieved):
            return ()
        return (
            "The projection is for new people, so it left out the training people's own effects. "
            "Among people whom the model knows, the gaps may differ.",
        )

    @property
    def sets(self) -> tuple[ConvexSet, ...]:
        return tuple(one for one in self.constraints if isinstance(one, ConvexSet))

    @property
    def borrows_set(self) -> bool:
        """Whether one of its sets is the one that another projection built from rows."""
        return any(map(is_estimated, self.sets))

    @property
    def chosen_on(self) -> tuple[Seen, ...]:
        """Every set of validation rows on which the draws depend."""
        return (*self.earlier_validation, *([self.choice.validation] if self.choice else []))

    @property
    def saw_fitted_rows(self) -> bool:
        """Whether its set may depend on the rows of the loss, even if others were set aside."""
        return self.borrows_set or bool(self.margins)
