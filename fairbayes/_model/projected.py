"""A fit's projection: its draws, its set, and the evidence for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fairbayes._certify.evidence import Evidence
from fairbayes._fairness.notions import Notion
from fairbayes._projection.margins import Margin
from fairbayes._tables.fingerprints import Seen

if TYPE_CHECKING:
    from fairbayes._convex.convex_set import ConvexSet


@dataclass(frozen=True, eq=False)
class Choice:
    """Why ``Fit.meet`` chose a projection, and on which rows.

    The last three are what ``make_evidence`` was told of those rows.
    """

    evidence: Evidence
    validation: Seen
    weighted: bool
    dropped: int = 0
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """The draws after one map. ``constraints`` holds notions, and sets in terms of theta.

    ``reuses_set`` is whether one of those came from a projection, and so perhaps from the rows.
    """

    theta: np.ndarray
    distance: np.ndarray
    moved: np.ndarray
    constraints: tuple[Any, ...]
    convex_set: ConvexSet
    norm: str
    achieved: list[dict[str, Any]]
    reuses_set: bool = False
    margins: tuple[Margin, ...] = ()
    earlier_validation: tuple[Seen, ...] = ()
    choice: Choice | None = None

    @property
    def notions(self) -> tuple[Notion, ...]:
        return tuple(one for one in self.constraints if isinstance(one, Notion))

    @property
    def chosen_on(self) -> tuple[Seen, ...]:
        """Every set of validation rows on which the draws depend."""
        return (*self.earlier_validation, *([self.choice.validation] if self.choice else []))

    @property
    def saw_fitted_rows(self) -> bool:
        """Whether its set may depend on the rows of the loss, even if others were set aside."""
        return self.reuses_set or bool(self.margins)
