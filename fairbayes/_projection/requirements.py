"""What a claim asks of the groups' values on some rows, and whether its notion suits the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from fairbayes._fairness.claims import Claim
from fairbayes._fairness.cutoff import Quota
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import compares, outcomes_of
from fairbayes._fairness.tolerance import Tolerance
from fairbayes._losses.traits import Traits
from fairbayes._projection.margins import tighten
from fairbayes._projection.totals import Cells
from fairbayes.errors import ConstraintError

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Requirement:
    """Some values, held to a tolerance for the sake of ``source``: all that the search is told.

    The values are ``(constant + totals @ coefficients.T) / sizes``, for the totals of ``cells``.
    If the decisions say which rows are counted, the divisor is ``base + totals @ counting.T``, a
    value is NaN where that is 0, and ``sizes`` are about what a good classifier would count.
    ``factor`` is what :meth:`mapped` multiplied the values by.
    """

    source: Claim | Quota
    tolerance: Tolerance
    cells: Cells
    coefficients: np.ndarray
    constant: np.ndarray
    sizes: np.ndarray
    counting: np.ndarray | None = None
    base: np.ndarray | float = 0.0
    factor: np.ndarray | float = 1.0

    @property
    def claim(self) -> Claim | None:
        return self.source if isinstance(self.source, Claim) else None

    @property
    def binds_draws(self) -> bool:
        """A quota binds only the vote and the Gibbs classifier."""
        return self.claim is not None

    @property
    def title(self) -> str:
        """What the user asked for."""
        return repr(self.claim.notion if self.claim else self.source)

    @property
    def subject(self) -> str:
        return self.claim.subject if self.claim else "quota"

    def counted(self, totals: np.ndarray) -> np.ndarray:
        """The rows that each group's value is an average of; NaN for none."""
        if self.counting is None:
            return self.sizes
        counted = self.base + totals @ self.counting.T
        return np.where(counted > _ROUNDING * self.sizes, counted, np.nan)

    def values(self, totals: np.ndarray) -> np.ndarray:
        return (self.constant + totals @ self.coefficients.T) / self.counted(totals)

    def mapped(self, tolerance: Tolerance, factor: np.ndarray, shift: np.ndarray) -> Requirement:
        """``tolerance``, of ``factor * value + shift``."""
        coefficients, base = factor[:, None] * self.coefficients, self.sizes
        if self.counting is not None:
            coefficients, base = coefficients + shift[:, None] * self.counting, np.array(self.base)
        return replace(
            self,
            tolerance=tolerance,
            coefficients=coefficients,
            constant=factor * self.constant + shift * base,
            factor=factor * self.factor,
        )

    def tightened(
        self, totals: np.ndarray, share: float, optimism: np.ndarray | float = 0.0
    ) -> Requirement:
        """Stricter, as in :func:`tighten`, on the side where the groups stand at ``totals``."""
        return self.mapped(*tighten(self.tolerance, self.values(totals), share, optimism))

    def linearised(self, totals: np.ndarray, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at smoothed ``totals``, and their slopes. Both are always finite rates."""
        if self.counting is None:
            return self.values(totals), self.coefficients @ jacobian / self.sizes[:, None]
        counted = np.fmax(self.counted(totals), _ROUNDING * self.sizes)
        values = (self.constant + self.coefficients @ totals) / counted
        quotient = self.coefficients - values[:, None] * self.counting
        return values, quotient @ jacobian / counted[:, None]

    @property
    def steps(self) -> np.ndarray:
        """About how far one row of each cell moves each group's value."""
        own = self.coefficients if self.counting is None else self.coefficients - self.counting / 2
        return own / self.sizes[:, None]

    def shortfall(self, values: np.ndarray) -> np.ndarray:
        """By how much values whose last axis is groups miss the tolerance; at most 0 if kept."""
        tolerance = self.tolerance
        missed = tolerance.shortfall(tolerance.of(values))
        if not self.cells.classifies:
            # Sums of predictions are never exactly equal, so ask for no more than rounding allows.
            rounding = _ROUNDING * (1 if tolerance.is_relative else np.abs(values).max(axis=-1))
            missed = missed - np.maximum(rounding - tolerance.allowed, 0)
        return np.where(np.isfinite(missed), missed, np.inf)

    def room(self, values: np.ndarray) -> float:
        """The most that every group can keep clear of the tolerance, at the level of ``values``."""
        return self.tolerance.room(float(np.median(values)))


def stacked(requirements: list[Requirement]) -> list[Requirement]:
    """As few as have the same values, end to end: for those alone, and not for their tolerances."""
    found = []
    for (_, is_linear), run in groupby(requirements, lambda one: (one.cells, one.counting is None)):
        own = list(run)
        coefficients, constant, sizes = (
            np.concatenate(parts)
            for parts in zip(*((r.coefficients, r.constant, r.sizes) for r in own), strict=True)
        )
        whole = replace(own[0], coefficients=coefficients, constant=constant, sizes=sizes)
        if not is_linear:
            counting = np.concatenate([np.asarray(one.counting) for one in own])
            whole = replace(whole, counting=counting, base=np.hstack([one.base for one in own]))
        found.append(whole)
    return found


def named(requirements: list[Requirement]) -> str:
    """What the user asked for, each thing once."""
    return ", ".join(dict.fromkeys(one.title for one in requirements))


def check_task(notion: Notion, cells: Cells) -> None:
    """Raise unless the loss is of the kind that the notion needs."""
    classifies = compares(notion) == "decisions"
    if compares(notion) == "scores":
        classifies = cells.classifies or outcomes_of(notion, classifies=False) != "all"
    if cells.classifies != classifies:
        instead = "MeanPredictionParity" if classifies else "DemographicParity"
        raise ConstraintError(
            f"{notion!r} does not suit {cells.loss!r}, a {cells.loss.task} loss. Use {instead}, "
            "or MeanScoreParity over all rows."
        )


def requirement_of(claim: Claim, cells: Cells) -> Requirement:
    """For a claim on a rate or on mean predictions. Each of its groups must have rows."""
    members, share = claim.members(len(cells.names)), claim.share
    if share is None:
        sizes = claim.by_group(_exposures(cells))
        claim.refuse_empty(sizes, "all")
        return Requirement(claim, claim.tolerance, cells, 1.0 * members, 0 * sizes, sizes)
    sizes = claim.by_group(cells.sizes.reshape(-1, 2))
    constant, counted = share.observed(sizes, 0 * sizes)
    hits = np.kron(members, share.slopes)
    if share.is_linear:
        claim.refuse_empty(counted, claim.among)
        return Requirement(claim, claim.tolerance, cells, hits, constant, counted)
    claim.refuse_empty(sizes.sum(axis=1), "all")
    counting = np.kron(members, share.counting)
    # A perfect classifier calls the positives. One row keeps a group without any from vanishing.
    perfect = np.maximum(counted + counting @ (cells.sizes * cells.labels), 1)
    return Requirement(claim, claim.tolerance, cells, hits, constant, perfect, counting, counted)


def _exposures(cells: Cells) -> np.ndarray:
    """What each position's predictions are divided by: its rows, or their exposure."""
    if cells.rows.offset is None or not Traits(cells.loss).has_log_link:
        return cells.sizes
    rows = cells.summed
    assert rows.groups is not None and rows.offset is not None
    logs = rows.offset if rows.held is None else rows.offset - rows.held.means
    return np.bincount(rows.groups.codes, rows.weights * np.exp(logs), cells.count)
