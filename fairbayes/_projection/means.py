"""Notions that compare mean scores. Those are linear in theta, so the sets need no calibration."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._base.units import cluster_sums
from fairbayes._convex.region import Region
from fairbayes._fairness.cells import in_stratum
from fairbayes._fairness.claims import Claim
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.pairs import all_pairs
from fairbayes._fairness.policy import compares, outcomes_of
from fairbayes._fairness.rate import rows_among
from fairbayes._fairness.tolerance import Tolerance
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._projection.guarantee import Achieved, achieved
from fairbayes._projection.margins import tighten
from fairbayes._projection.totals import Cells
from fairbayes.errors import ConstraintError

# Every ordered pair of groups has a face.
_MOST_GROUPS = 64
# An exact set stays inside by this share, so that a recomputed gap or ratio still passes.
_ROUNDING = 1e-9


def is_linear(notion: Notion, loss: Loss) -> bool:
    """Whether the notion's values are mean scores."""
    plain = compares(notion) == "predictions" and not Traits(loss).has_link
    return plain or compares(notion) == "scores"


def mean_requirements(claims: list[Claim], cells: Cells) -> list[MeanRequirement]:
    """For the claims of one notion. Each of their groups must have rows to average."""
    among = outcomes_of(claims[0].notion, classifies=cells.classifies)
    count, rows = len(cells.names), cells.summed

    def mean(of: Rows, columns: Iterable[np.ndarray]) -> np.ndarray:
        assert of.groups is not None
        codes, weights = of.groups.codes, of.weights * rows_among(among, of.y)
        sums = np.column_stack([np.bincount(codes, weights * one, count) for one in columns])
        return sums / np.where(sizes > 0, sizes, 1)[:, None]

    assert rows.groups is not None
    sizes = np.bincount(rows.groups.codes, rows.weights * rows_among(among, rows.y), count)
    for claim in claims:
        claim.refuse_empty(claim.by_group(sizes), among)
    design, magnitudes = mean(rows, rows.X.T), mean(cells.rows, map(np.abs, cells.rows.X.T))
    missed = 0 * design if cells.whole is None else design - mean(cells.rows, cells.rows.X.T)
    offset = np.zeros(count)
    # An exposure says how long a row was observed, and is no part of its predicted rate.
    if rows.offset is not None and not Traits(cells.loss).has_log_link:
        offset = mean(rows, [rows.offset])[:, 0]
    elif rows.held is not None:
        offset = mean(rows, [rows.held.means])[:, 0]
    shifts = np.zeros((count, 1))
    if rows.held is not None:
        sums = cluster_sums(
            rows.groups.codes, rows.weights * rows_among(among, rows.y), rows.held.X
        )
        shifts = np.pad(sums @ rows.held.deviations, ((0, count - sums.shape[0]), (0, 0)))
        shifts /= np.where(sizes > 0, sizes, 1)[:, None]

    def own(claim: Claim, means: np.ndarray) -> np.ndarray:
        """Its groups' means, from those at every position."""
        weights = claim.members(count) * sizes
        return weights / weights.sum(axis=1, keepdims=True) @ means

    return [
        MeanRequirement(
            claim,
            claim.tolerance,
            design=own(claim, design),
            offset=own(claim, offset),
            magnitudes=own(claim, magnitudes).max(axis=0),
            leads=claim is claims[0],
            missed=own(claim, missed),
            shifts=own(claim, shifts).T,
        )
        for claim in claims
    ]


@dataclass(frozen=True, eq=False)
class MeanRequirement:
    """A claim's mean scores, ``design @ theta + offset``, held to a tolerance."""

    claim: Claim
    tolerance: Tolerance
    design: np.ndarray
    offset: np.ndarray
    magnitudes: np.ndarray  # of each column, by which rounding is judged
    leads: bool  # whether its set is described: the first stratum speaks for all
    missed: np.ndarray  # the part of ``design`` that a sample of the rows misses
    shifts: np.ndarray  # what any held effects add under each draw; otherwise one row of zeros
    factor: np.ndarray | float = 1.0  # what :meth:`tightened` multiplied the values by

    def values(self, theta: np.ndarray) -> np.ndarray:
        is_whole = theta.ndim == 2 and len(theta) == len(self.shifts)
        return theta @ self.design.T + self.offset + (self.shifts if is_whole else 0.0)

    def tightened(self, theta: np.ndarray, share: float) -> MeanRequirement:
        """As in :func:`tighten`, on the side where the groups stand at the draws' mean."""
        tolerance, factor, shift = tighten(self.tolerance, self.values(theta.mean(axis=0)), share)
        design, offset = factor[:, None] * self.design, factor * self.offset + shift
        moved = replace(self, design=design, offset=offset, shifts=factor * self.shifts)
        return replace(moved, tolerance=tolerance, factor=factor)

    def region(self, theta: np.ndarray) -> Region:
        """The polyhedron with a face for each ordered pair of groups."""
        notion, names, tolerance = self.claim.notion, self.claim.groups, self.tolerance
        if len(names) > _MOST_GROUPS:
            raise ConstraintError(
                f"{notion!r} would compare {len(names)} groups in pairs, and the limit "
                f"is {_MOST_GROUPS}. Merge groups, or leave some out with exclude=."
            )
        values = self.values(theta.mean(axis=0))
        if tolerance.is_relative and values.min() <= 0:
            raise ConstraintError(
                f"A ratio needs positive means, but group {names[values.argmin()]!r}"
                f"{in_stratum(self.claim.stratum)} has the mean prediction {values.min():.4g}. "
                "Pass max_gap instead of min_ratio."
            )
        description = f"the mean-score set of {notion!r}, which bounds no real 0-1 rate"
        if compares(notion) == "predictions":
            tolerance = tolerance.allowing(max(tolerance.allowed - _ROUNDING * tolerance.value, 0))
            description = f"the exact set of {notion!r}"
            description += ", with a margin" * (self.tolerance != self.claim.tolerance)
        (high, low), factors = all_pairs(len(names)), tolerance.inequality
        A = factors.high * self.design[high] - factors.low * self.design[low]
        # Means that differ only by rounding, as in a balanced design, are equal.
        A[np.abs(A) <= 1e-12 * self.magnitudes] = 0.0
        offsets = self.offset + self.shifts
        b = -factors.beyond(offsets[:, high], offsets[:, low]).max(axis=0)
        return Region(A, b, description if self.leads else "", estimated=True)

    def kept_by(self, theta: np.ndarray) -> np.ndarray:
        """Whether each draw keeps the tolerance, but for rounding."""
        values, inequality = self.values(theta), self.tolerance.inequality
        rounding = 1e-10 * (np.abs(theta) @ self.magnitudes + abs(inequality.limit))
        return inequality.beyond(values.max(axis=1), values.min(axis=1)) <= rounding

    def record(self, theta: np.ndarray) -> Achieved:
        """What the draws reach."""
        figure = float(self.tolerance.of(self.values(theta.mean(axis=0))))
        return achieved(self.claim, self.tolerance, figure, figure, self.kept_by(theta))
