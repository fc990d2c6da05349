"""A fit's projection: its draws, its set, and the evidence for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fairbayes._certify.evidence import Evidence
from fairbayes._fairness.notions import Notion
from fairbayes._tables.fingerprints import Seen

if TYPE_CHECKING:
    from fairbayes._convex.convex_set import ConvexSet


@dataclass(frozen=True, eq=False)
class Choice:
    """Why ``Fit.meet`` chose a projection, and on which rows."""

    evidence: Evidence
    validation: Seen
    weighted: bool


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
    reuses_set: bool
    choice: Choice | None = None

    @property
    def notions(self) -> tuple[Notion, ...]:
        return tuple(one for one in self.constraints if isinstance(one, Notion))
