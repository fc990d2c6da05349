"""How the gap differs between two classifiers of the same rows.

A gap is the largest of the pairs' differences, d(i), and the two classifiers need not have the same
widest pair. If i is the first one's, then for any pair j

    first gap - second gap <= d_first(i) - d_second(j).

So the upper end takes the largest over every i, which needs no correction because the true one is
among them, and the smallest over the j that could be the second one's widest, corrected for their
number. Where both have one clear widest pair, this is the plain paired interval.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fairbayes._audit.joint import Joint
from fairbayes._audit.paired import observed_rates
from fairbayes._fairness.intervals import UNDEFINED, Interval, around
from fairbayes._fairness.pairs import all_pairs
from fairbayes._fairness.rates import Share

# A pair could be the widest if it comes within this many standard errors of every other.
_COULD_BE_WIDEST = 2.0
_MOST_TRIED = 8


@dataclass(frozen=True, eq=False)
class _Side:
    """One classifier's rate at each position, and its variance."""

    rate: np.ndarray
    variance: np.ndarray


def gap_change(joint: Joint, shares: Sequence[Share], blocks: np.ndarray, alpha: float) -> Interval:
    """The first classifier's worst gap minus the second's, over the pairs defined for both.

    Several rates must count different rows, as those of equalised odds do.
    """
    # Each rate's positions follow those of the last, as if they were further strata.
    stacked = np.concatenate([blocks + i * len(joint.table) for i in range(len(shares))])
    observed = np.hstack([observed_rates(joint.table, share)[0] for share in shares])
    high, low = (stacked[:, ends].ravel() for ends in all_pairs(stacked.shape[1]))
    differences = observed[:, high] - observed[:, low]
    defined = ~np.isnan(differences).any(axis=0)
    if not defined.any() or (len(blocks) == 1 and not defined.all()):
        return UNDEFINED
    rates, covariances = zip(*(joint.moments(share, 1 - alpha) for share in shares), strict=True)
    covariance = np.concatenate(covariances, axis=2)
    first, second = (_Side(rate, covariance[i, i]) for i, rate in enumerate(np.hstack(rates)))
    pairs = high[defined], low[defined]
    upper = _upper_end(first, second, covariance[0, 1], *pairs, alpha)
    lower = -_upper_end(second, first, covariance[0, 1], *pairs, alpha)
    gaps = differences[:, defined].max(axis=1)
    return around(gaps[0] - gaps[1], max(lower, -1), min(upper, 1))


def _upper_end(
    own: _Side, other: _Side, shared: np.ndarray, high: np.ndarray, low: np.ndarray, alpha: float
) -> float:
    ours, theirs = (side.rate[high] - side.rate[low] for side in (own, other))
    our_variance, their_variance = (s.variance[high] + s.variance[low] for s in (own, other))
    reach = _COULD_BE_WIDEST * np.sqrt(their_variance)
    possible = theirs + reach >= (theirs - reach).max()
    # A pair is also tried against itself, where the two classifiers' noise cancels most.
    z = -ndtri(alpha / 2 / (possible.sum() + ~possible))

    def against(j: np.ndarray | int) -> np.ndarray:
        common = shared[high] * (1 * (high == high[j]) - (high == low[j]))
        common += shared[low] * (1 * (low == low[j]) - (low == high[j]))
        variance = np.maximum(our_variance + their_variance[j] - 2 * common, 0)
        return ours - theirs[j] + z * np.sqrt(variance)

    ends = against(np.arange(len(high)))
    for j in np.argsort(reach - theirs)[:_MOST_TRIED]:
        if possible[j]:
            ends = np.minimum(ends, against(int(j)))
    return float(ends.max())
