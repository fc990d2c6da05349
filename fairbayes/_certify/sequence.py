"""Test candidates in an order fixed in advance, so that their number costs nothing.

Candidates run from the most corrected to the least. Each is tested at the full level, and testing
stops at the first failure: a false candidate can pass only if the first false one does.

A *forward* claim is about a pair of groups whose gap grows along that order, and a *backward* one
about a pair whose gap shrinks. They may share the level between two sequences that run in opposite
directions. Then a candidate that is corrected too far does not end the search.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from fairbayes._audit.moments import Moments
from fairbayes._base.rows import Strata
from fairbayes._certify.pairwise import Bound, bound_rates, chernoff_tail, excess_of
from fairbayes._fairness.cells import compared
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.notions import Notion, Rate, follows_decisions
from fairbayes._fairness.pairs import largest
from fairbayes._fairness.rates import builtin_name
from fairbayes._fairness.tolerances import Tolerance, metrics_of, tolerance_of


@dataclass(frozen=True, eq=False)
class Claim:
    """That no two of ``groups`` have an excess in one metric beyond the notion's tolerance."""

    notion: Notion
    label: str
    metric: str | Rate
    groups: np.ndarray
    tolerance: Tolerance
    names: tuple[str, ...]
    stratum: str | None

    @property
    def allowed(self) -> float:
        measure, value = self.tolerance
        return 1 - value if measure == "ratio" else value

    def in_its_terms(self, excess: float) -> float:
        """An excess as a gap, or as a ratio."""
        return 1 - excess if self.tolerance.measure == "ratio" else excess


def claims_of(
    notions: Sequence[Notion], names: Sequence[str], strata: Strata | None = None
) -> list[Claim]:
    """One for each notion, metric and stratum. All must pass, so none pays for the others."""
    return [
        Claim(notion, label, metric, groups, tolerance_of(notion, "meet"), kept, stratum)
        for notion in notions
        for label, metric in metrics_of(notion).items()
        for groups, kept, stratum in compared(names, strata, notion.exclude)
    ]


@dataclass(frozen=True, eq=False)
class Order:
    """Which candidates are tested, and how.

    Attributes
    ----------
    start : int
        The first candidate. Those before it are left out.
    backward : float
        The share of the level that the backward claims get. At 0 there is one sequence, for all.
    forward : list of ndarray
        For each claim, a square that marks its forward pairs (high, low).
    """

    start: int
    backward: float
    forward: list[np.ndarray]

    def levels(self, delta: float) -> tuple[float, float]:
        """Of the forward claims, and of the backward ones."""
        return (1 - self.backward) * delta, (self.backward or 1.0) * delta

    def reach(self, forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
        """The worst miss on the way to each candidate, from each one's own, along the last axis.

        A candidate passes if that is at most 0.
        """
        forward, backward = forward[..., self.start :], backward[..., self.start :]
        if not self.backward:
            return np.maximum.accumulate(np.maximum(forward, backward), axis=-1)
        from_the_end = np.maximum.accumulate(backward[..., ::-1], axis=-1)[..., ::-1]
        return np.maximum(np.maximum.accumulate(forward, axis=-1), from_the_end)


class Finding(NamedTuple):
    """The bound on a claim's worst pair. ``high`` and ``low`` index the claim's groups.

    The excess is infinite if one of them has no value, and may have none in the population.
    """

    claim: Claim
    excess: float
    high: int
    low: int

    @property
    def miss(self) -> float:
        """How far the bound lies beyond the tolerance, in tolerances."""
        return max(self.excess - self.claim.allowed, -1e9) / max(self.claim.allowed, 1e-12)


@dataclass(frozen=True, eq=False)
class Trial:
    """What the validation rows show. ``findings`` is by candidate, direction and claim."""

    order: Order
    findings: list[list[list[Finding]]]

    @cached_property
    def misses(self) -> np.ndarray:
        """For each candidate, the worst miss on the way to it; infinite if it was left out."""
        own = np.array([[max(f.miss for f in side) for side in sides] for sides in self.findings])
        return np.append(np.full(self.order.start, np.inf), self.order.reach(*own.T))

    @property
    def limiting(self) -> Finding:
        """The finding that keeps the nearest candidate from passing."""
        every = (f for side in self.findings[self.limiting_candidate] for f in side)
        return next(finding for finding in every if finding.miss == self.misses.min())

    @property
    def limiting_candidate(self) -> int:
        """Whose finding that is."""
        return next(
            candidate
            for candidate in range(self.order.start, len(self.findings))
            if any(f.miss == self.misses.min() for side in self.findings[candidate] for f in side)
        )

    def of(self, candidate: int) -> list[Finding]:
        """Each claim's worst finding for one candidate."""
        pairs = zip(*self.findings[candidate], strict=True)
        return [max(pair, key=lambda finding: finding.excess) for pair in pairs]


def run_trial(
    totals: Sequence[Counts | Moments], claims: list[Claim], order: Order, delta: float, rule: str
) -> Trial:
    """Bound every claim for each candidate, from its totals on the validation rows."""

    def side(one: Counts | Moments, tail: float, is_forward: bool) -> list[Finding]:
        return [
            Finding(claim, *_bound(one, claim, tail, forward == is_forward, rule))
            for claim, forward in zip(claims, order.forward, strict=True)
        ]

    ahead, back = order.levels(delta)
    return Trial(order, [[side(one, ahead, True), side(one, back, False)] for one in totals])


def values_of(totals: Counts | Moments, claim: Claim) -> tuple[np.ndarray, np.ndarray]:
    """The metric in each of the claim's groups, and the rows that it counts."""
    if isinstance(totals, Moments):
        values, n = totals.sums[claim.label].mean[0], totals.sizes
    else:
        hits, n = totals.observed(builtin_name(cast(Rate, claim.metric)))
        values = hits / np.where(n > 0, n, 1)
    return np.where(n > 0, values, np.nan)[claim.groups], n[claim.groups]


def _bound(
    totals: Counts | Moments, claim: Claim, tail: float, among: np.ndarray, rule: str
) -> Bound:
    measure = claim.tolerance.measure
    values, n = values_of(totals, claim)
    if not n.all() and (follows_decisions(claim.metric) or claim.stratum is not None):
        return Bound(np.inf, int(n.argmin()), int(np.argsort(n, kind="stable")[-1]))
    if isinstance(totals, Counts):
        hits, whole = np.nan_to_num(values) * n, rule == "vote"
        tail = tail if whole else chernoff_tail(tail, claim.metric)
        return bound_rates(hits, n, measure, tail, whole=whole, among=among)
    draws = totals.measure(claim.label, 0).draws[:, claim.groups]
    ends = np.full(among.shape, -np.inf)
    for high, own in enumerate(draws.T):
        excess = excess_of(own[:, None], draws[:, among[high]], measure)
        # A group of one row says nothing, and neither does a ratio to a mean that may be 0.
        unknown = np.isnan(excess) | ((own <= 0)[:, None] & (measure == "ratio"))
        ends[high, among[high]] = np.quantile(
            np.where(unknown, np.inf, excess), 1 - tail, axis=0, method="higher"
        )
    (high,), (low,), (excess,) = largest(ends, 1)
    return Bound(float(excess), int(high), int(low))
