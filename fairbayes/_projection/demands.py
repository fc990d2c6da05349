"""Constraints, sorted by how their sets are found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fairbayes._convex.region import Region, intersection
from fairbayes._fairness.claims import claims_of
from fairbayes._fairness.notions import Notion
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.margins import Margin, Tightening, shares_of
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
    margins: Sequence[Margin]

    @classmethod
    def of(
        cls,
        notions: Sequence[tuple[Notion, Cells]],
        sets: Sequence[Region] = (),
        margins: Sequence[Margin] = (),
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
        return cls(sets, means, with_quota(requirements), margins)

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
        claims = [one.claim for one in self.means]
        claims += [one.claim for one in self.requirements if one.claim]
        shares = shares_of(claims, [*self.margins, *tightening.margins])
        means = [
            one.tightened(theta, shares[one.claim]) if one.claim in shares else one
            for one in self.means
        ]
        targets = [
            one.tightened(
                count([one]).totals[one.cells].vote,
                shares[one.claim],
                tightening.optimism.get(one.claim, 0.0),
            )
            for one in self.requirements
            if one.claim and one.claim in shares
        ]
        return Demands(self.sets, means, targets, ())
