"""Constraints, sorted by how their sets are found."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairbayes._convex.region import Region, intersection
from fairbayes._fairness.claims import claims_of
from fairbayes._fairness.notions import Notion
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.margins import Tightening
from fairbayes._projection.means import MeanRequirement, is_linear, mean_requirements
from fairbayes._projection.quota import with_quota
from fairbayes._projection.requirements import Requirement, check_task, requirement_of
from fairbayes._projection.totals import Cells
from fairbayes.errors import ConstraintError


@dataclass(frozen=True)
class Demands:
    """Given ``sets``; claims on ``means``, whose sets are exact; and those that need a search."""

    sets: Sequence[Region]
    means: list[MeanRequirement]
    requirements: list[Requirement]
    margins: Mapping[Notion, float]

    @classmethod
    def of(
        cls,
        notions: Sequence[tuple[Notion, Cells]],
        sets: Sequence[Region] = (),
        margins: Mapping[Notion, float] | None = None,
    ) -> Demands:
        """Of some notions, each with the cells on which it is to hold."""
        means, requirements = [], []
        for notion, cells in notions:
            check_task(notion, cells)
            claims = claims_of(
                [notion], cells.names, cells.strata, columns=cells.columns, error=ConstraintError
            )
            if is_linear(notion, cells.loss):
                means += mean_requirements(claims, cells)
            else:
                requirements += [requirement_of(claim, cells) for claim in claims]
        return cls(sets, means, with_quota(requirements), margins or {})

    def region(self, theta: np.ndarray) -> Region:
        """The part of the set that needs no search."""
        return intersection([*self.sets, *(m.region(theta) for m in self.means)], theta.shape[1])

    def tightened(
        self,
        tightening: Tightening,
        theta: np.ndarray,
        count: Callable[[list[Requirement]], Reached],
    ) -> Demands:
        """Within its margins and ``tightening``, with only the requirements that those affect.

        ``count`` gives what the unprojected draws ``theta`` reach.
        """
        shares, optimism = {**self.margins, **tightening.shares}, tightening.optimism
        means = [
            one.tightened(theta, shares[one.claim.notion]) if one.claim.notion in shares else one
            for one in self.means
        ]
        targets = [
            one.tightened(
                count([one]).totals[one.cells].vote, shares[claim.notion], optimism.get(claim, 0.0)
            )
            for one in self.requirements
            if (claim := one.claim) and claim.notion in shares
        ]
        return Demands(self.sets, means, targets, {})
