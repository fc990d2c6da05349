"""The guarantee of a projection, checked in real rates.

At least 95% of the draws, the Gibbs classifier and the vote meet every tolerance. In regression,
where values are continuous, every draw and the posterior mean do. A quota binds no single draw.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np

from fairbayes._fairness.claims import Claim
from fairbayes._fairness.cutoff import Quota
from fairbayes._fairness.tolerance import Tolerance
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.totals import Cells, DrawTotals

SHARE = 0.95


class Ending(TypedDict, total=False):
    """How a search ended.

    ``stage`` names the last stages of the anchor and of the faces, and ``start`` the start that led
    there. ``yardstick`` is the 0-1 loss of the best rule on binned rows that keeps the same
    requirements, if there is one, and ``loss`` is then the vote's.
    """

    stage: str
    start: str
    yardstick: float
    loss: float


class Achieved(Ending):
    """What some draws reach on one metric of one notion, in JSON's types.

    ``vote`` and ``gibbs`` are those classifiers' real gaps or ratios; in regression both are the
    posterior mean's. ``share_of_draws`` is the share within the tolerance. Only a projection has
    ``spread_kept``, the projected draws' spread over the original ones', and
    the ``Ending`` of any search for a set of rates.
    """

    notion: str
    metric: str
    measure: str
    tolerance: float
    vote: float
    gibbs: float
    share_of_draws: float
    spread_kept: NotRequired[float]
    stratum: NotRequired[str]


def achieved(
    source: Claim | Quota, tolerance: Tolerance, vote: float, gibbs: float, kept: np.ndarray
) -> Achieved:
    """The record of a claim or a quota. ``kept`` says whether each draw keeps it."""
    claim = source if isinstance(source, Claim) else None
    record: Achieved = {
        "notion": repr(claim.notion if claim else source),
        "metric": claim.label if claim else "quota",
        "measure": tolerance.measure,
        "tolerance": tolerance.value,
        "vote": vote,
        "gibbs": gibbs,
        "share_of_draws": float(kept.mean()),
    }
    return record if not claim or claim.stratum is None else {**record, "stratum": claim.stratum}


@dataclass(frozen=True, eq=False)
class Reached:
    """The real totals of some draws, and what they mean for the requirements."""

    requirements: list[Requirement]
    totals: Mapping[Cells, DrawTotals]

    @classmethod
    def of(cls, requirements: list[Requirement], theta: np.ndarray) -> Reached:
        tables = dict.fromkeys(requirement.cells for requirement in requirements)
        return cls(requirements, {cells: cells.real(theta) for cells in tables})

    def values(self, requirement: Requirement) -> np.ndarray:
        """The groups' values: a row for each draw, then the Gibbs classifier's, then the vote's."""
        return requirement.values(self.totals[requirement.cells].stacked)

    def binding(self, misses: np.ndarray) -> float:
        """The miss that decides the guarantee, from misses in the shape of ``shortfalls``."""
        misses = misses.copy()
        misses[[not requirement.binds_draws for requirement in self.requirements], :-2] = -np.inf
        misses = misses.max(axis=0)
        draws = np.sort(misses[:-2])
        share = SHARE if all(cells.classifies for cells in self.totals) else 1.0
        return float(max(draws[math.ceil(share * len(draws)) - 1], *misses[-2:]))

    @property
    def shortfalls(self) -> np.ndarray:
        """Shape (requirements, draws + 2)."""
        return np.array(
            [requirement.shortfall(self.values(requirement)) for requirement in self.requirements]
        )

    @property
    def kept(self) -> bool:
        return self.binding(self.shortfalls) <= 0

    @property
    def risk(self) -> float:
        """The Gibbs classifier's 0-1 loss; 0 in regression."""
        parts = (c.risk(totals.draws).mean() for c, totals in self.totals.items() if c.classifies)
        return float(next(parts, 0.0))

    def record(self, requirement: Requirement) -> Achieved:
        """What was reached for one requirement, in JSON's types."""
        values = self.values(requirement)
        gibbs, vote = requirement.tolerance.of(values[-2:]).tolist()
        kept = requirement.shortfall(values[:-2]) <= 0
        return achieved(requirement.source, requirement.tolerance, vote, gibbs, kept)
