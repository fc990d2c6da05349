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
from typing import NamedTuple

import numpy as np

from fairbayes._fairness.claims import Claim
from fairbayes._fairness.totals import PredictorTotals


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


class ClaimBound(NamedTuple):
    """The bound on a claim's worst pair. ``high`` and ``low`` index the claim's groups.

    The excess is infinite if one of them has no value, and may have none in the population.
    """

    claim: Claim
    excess: float
    high: int
    low: int

    @property
    def groups(self) -> dict[str, int]:
        """Of ``high`` and ``low``, those that it rests on: only one under a floor or a ceiling."""
        sides = zip(("high", "low"), self.claim.tolerance.inequality, strict=False)
        used = [side for side, factor in sides if factor]
        if self.excess == np.inf and len(used) == 1:
            return {used[0]: self.high}  # which is then the group without a value
        return {side: getattr(self, side) for side in used}

    @property
    def miss(self) -> float:
        """How far the bound lies beyond the tolerance, in tolerances."""
        allowed = self.claim.tolerance.allowed
        return max(self.excess - allowed, -1e9) / max(allowed, 1e-12)


@dataclass(frozen=True, eq=False)
class Findings:
    """What the validation rows show. ``bounds`` is by candidate, direction and claim."""

    order: Order
    bounds: list[list[list[ClaimBound]]]

    @cached_property
    def misses(self) -> np.ndarray:
        """For each candidate, the worst miss on the way to it; infinite if it was left out."""
        own = np.array([[max(f.miss for f in side) for side in sides] for sides in self.bounds])
        return np.append(np.full(self.order.start, np.inf), self.order.reach(*own.T))

    @property
    def limiting(self) -> ClaimBound:
        """The bound that keeps the nearest candidate from passing."""
        every = (f for side in self.bounds[self.limiting_candidate] for f in side)
        return next(bound for bound in every if bound.miss == self.misses.min())

    @property
    def limiting_candidate(self) -> int:
        """Whose bound that is."""
        return next(
            candidate
            for candidate in range(self.order.start, len(self.bounds))
            if any(f.miss == self.misses.min() for side in self.bounds[candidate] for f in side)
        )

    def of(self, candidate: int) -> list[ClaimBound]:
        """Each claim's worst bound for one candidate."""
        pairs = zip(*self.bounds[candidate], strict=True)
        return [max(pair, key=lambda bound: bound.excess) for pair in pairs]


def run_tests(
    totals: Sequence[PredictorTotals], claims: list[Claim], order: Order, delta: float
) -> Findings:
    """Bound every claim for each candidate, from its totals on the validation rows."""

    def side(one: PredictorTotals, tail: float, is_forward: bool) -> list[ClaimBound]:
        return [
            ClaimBound(claim, *one.bound(claim, tail, forward == is_forward))
            for claim, forward in zip(claims, order.forward, strict=True)
        ]

    ahead, back = order.levels(delta)
    return Findings(order, [[side(one, ahead, True), side(one, back, False)] for one in totals])
