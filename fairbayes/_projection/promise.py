"""The promise of a projection, checked in real rates.

At least 95% of the draws, the Gibbs classifier and the vote meet every tolerance. In regression,
where values are continuous, every draw and the posterior mean do. A quota binds no single draw.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

import numpy as np

from fairbayes._fairness.cells import least_rarer_share
from fairbayes._fairness.cutoff import cutoff_of
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.totals import Cells, Totals

SHARE = 0.95


class Achieved(TypedDict):
    """What some draws reach on one metric of one notion, in JSON's types.

    ``vote`` and ``gibbs`` are those classifiers' real gaps or ratios; in regression both are the
    posterior mean's. ``share_of_draws`` is the share within the tolerance. Only a projection has
    ``spread_kept``, the projected draws' spread over the original ones', and
    the ``stage`` that ended the search for a set of rates.
    """

    notion: str
    metric: str
    measure: Literal["gap", "ratio"]
    tolerance: float
    vote: float
    gibbs: float
    share_of_draws: float
    spread_kept: NotRequired[float]
    stage: NotRequired[str]
    stratum: NotRequired[str]


def placed(record: Achieved, stratum: str | None) -> Achieved:
    """The record with its stratum, if it has one."""
    return record if stratum is None else {**record, "stratum": stratum}


@dataclass(frozen=True, eq=False)
class Reached:
    """The real totals of some draws, and what they mean for the requirements."""

    needs: list[Requirement]
    totals: dict[Cells, Totals]

    @classmethod
    def of(cls, needs: list[Requirement], theta: np.ndarray) -> Reached:
        tables = dict.fromkeys(need.cells for need in needs)
        return cls(needs, {cells: cells.real(theta) for cells in tables})

    def values(self, need: Requirement) -> np.ndarray:
        """The groups' values: a row for each draw, then the Gibbs classifier's, then the vote's."""
        totals = self.totals[need.cells]
        return need.values(np.vstack([totals.draws, totals.draws.mean(axis=0), totals.vote]))

    def binding(self, misses: np.ndarray) -> float:
        """The miss that decides the promise, from misses in the shape of ``shortfalls``."""
        misses = misses.copy()
        misses[[not need.binds_draws for need in self.needs], :-2] = -np.inf
        misses = misses.max(axis=0)
        draws = np.sort(misses[:-2])
        share = SHARE if all(cells.classifies for cells in self.totals) else 1.0
        return float(max(draws[math.ceil(share * len(draws)) - 1], *misses[-2:]))

    @property
    def shortfalls(self) -> np.ndarray:
        """Shape (requirements, draws + 2)."""
        return np.array([need.shortfall(self.values(need)) for need in self.needs])

    @property
    def kept(self) -> bool:
        return self.binding(self.shortfalls) <= 0

    @property
    def risk(self) -> float:
        """The Gibbs classifier's 0-1 loss; 0 in regression."""
        parts = (c.risk(totals.draws).mean() for c, totals in self.totals.items() if c.classifies)
        return float(next(parts, 0.0))

    def record(self, need: Requirement) -> Achieved:
        """What was reached for one requirement, in JSON's types."""
        values = self.values(need)
        measures = need.measure(values)
        by_gap = need.notion.min_ratio is None
        record: Achieved = {
            "notion": repr(need.notion),
            "metric": need.metric,
            "measure": "gap" if by_gap else "ratio",
            "tolerance": need.gap if by_gap else need.ratio,
            "vote": float(measures[-1]),
            "gibbs": float(measures[-2]),
            "share_of_draws": float((need.shortfall(values[:-2]) <= 0).mean()),
        }
        return placed(record, need.stratum)


def triviality(cells: Cells, before: Totals, after: Totals) -> str:
    """A sentence, if the vote is all but a constant classifier; otherwise empty."""
    n = cells.sizes.sum()
    negative, positive = cells.risk(np.array([np.zeros(cells.count), cells.sizes]))
    constant, risk = min(negative, positive), float(cells.risk(after.vote))
    called, positives = after.vote.sum() / n, cells.sizes @ cells.labels / n
    rarer = min(called, 1 - called)
    one_sided = rarer < least_rarer_share(float(positives))
    if cutoff_of(cells.loss):  # It may ask for a rare decision.
        one_sided = one_sided and rarer <= least_rarer_share(float(before.vote.sum() / n))
    gain_before = constant - float(cells.risk(before.vote))
    gain_lost = gain_before > 0.1 * constant and constant - risk < 0.1 * gain_before
    if not (one_sided or gain_lost):
        return ""
    return (
        f"it calls {called:.1%} of the training rows positive, and its 0-1 loss is {risk:.4f}, "
        f"against {constant:.4f} for the constant classifier that calls every row "
        f"{'negative' if negative <= positive else 'positive'}"
    )
