"""Evidence that a tolerance was broken in some period, which may be looked at as often as wished.

A tolerance is an inequality a * p_high - b * p_low <= c for each ordered pair of groups. In each
period a gambler stakes s on each pair. With n rows in a group, any centre m that was fixed before
the period, and t = s * a / n for the high group or -s * b / n for the low one, the stake multiplies
the wealth by

    exp(s * (a * m_high - b * m_low - c)) * the product over the rows of (1 + t * (x - m)).

As 1 + u <= exp(u), its expectation is at most exp(s * (a * p_high - b * p_low - c)). That is at
most 1 whenever this period's rates keep the tolerance, whatever they were in any other. So by
Ville's inequality, wealth that starts at 1 ever reaches 1 / alpha with a chance of at most alpha.

The part 1 / (j (j + 1)) of the wealth is first staked in period j, so that a good past hides no
later change. It is divided among the pairs that the period has, which later groups cannot alter.

Means get the normal approximation to that factor. Where periods share clusters, each part of the
wealth also pays for the covariance of the periods in which it was staked.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from fairbayes._audit.sampling_errors import Errors
from fairbayes._fairness.tolerance import Inequality
from fairbayes.errors import ParameterError

# Each is best against an excess of so many of one period's standard errors.
_STAKES = 2.0 ** np.arange(-4, 3)
# The most of its wealth that a bet can lose on one row.
_MOST_AT_RISK = 0.75
# Some hundreds of megabytes.
_MOST_BETS = 10_000_000


@dataclass(frozen=True, eq=False)
class PeriodMetric:
    """One metric in one period, at each position.

    Attributes
    ----------
    estimate, n : ndarray
        The value, and the independent rows that it is worth. Both are 0 where it is not judged.
    variances : ndarray of shape (2, positions), optional
        For a mean, its squared standard error; and a larger one that allows for skewness, for want
        of earlier periods. None for a rate.
    errors : Errors, optional
        With clusters, each one's part in the errors.
    """

    estimate: np.ndarray
    n: np.ndarray
    variances: np.ndarray | None = None
    errors: Errors | None = None

    @property
    def standard_errors(self) -> np.ndarray:
        if self.variances is not None:
            return np.sqrt(self.variances[0])
        return np.sqrt(self.estimate * (1 - self.estimate) / np.where(self.n > 0, self.n, np.inf))


class Wealth(NamedTuple):
    """After some period: its logarithm, and the pair that holds most of it."""

    log: float
    pair: int


class _Past(NamedTuple):
    """Sums over the earlier periods: of the rows, their values, and a mean's rows' variances."""

    n: np.ndarray
    values: np.ndarray
    variances: np.ndarray

    def then(self, now: PeriodMetric) -> _Past:
        spread = (now.standard_errors * now.n) ** 2
        return _Past(self.n + now.n, self.values + now.n * now.estimate, self.variances + spread)

    @property
    def centre(self) -> np.ndarray:
        """Of a rate."""
        return (self.values + 0.5) / (self.n + 1)

    def expected_variance(self, now: PeriodMetric) -> np.ndarray:
        """Of this period's estimates. Only a mean that has no past uses its own."""
        n = np.where(now.n > 0, now.n, np.inf)
        if now.variances is None:
            return self.centre * (1 - self.centre) / n
        earlier = self.variances / np.where(self.n > 0, self.n, 1) / n
        return np.where(earlier > 0, earlier, now.variances[1])


@dataclass(frozen=True, eq=False)
class Bets:
    """On the pairs of positions ``high[i]`` and ``low[i]`` breaking an inequality."""

    high: np.ndarray
    low: np.ndarray
    inequality: Inequality

    def wealth(self, periods: Sequence[PeriodMetric]) -> list[Wealth]:
        """After each period, from that period and the earlier ones alone."""
        if not periods:
            return []
        shared = _by_cluster(periods)
        # Only shared clusters make it matter when a part of the wealth was first staked.
        shape = 1 if shared is None else len(periods), len(self.high), len(_STAKES)
        if shared is not None and np.prod(shape) > _MOST_BETS:
            raise ParameterError(
                f"There are too many periods and groups to monitor with clusters: {shape[0]:,} "
                f"periods of {shape[1]:,} pairs. Use longer periods, or compare by= one attribute."
            )
        held, stakes = np.full(shape, -np.inf), np.zeros(shape)
        past, found = _Past(*np.zeros((3, len(periods[0].n)))), []
        for t, now in enumerate(periods):
            at = 0 if shared is None else t
            stakes[at] = self._stakes(now, past)
            if (live := stakes[at].any(axis=1)).any():
                part = -np.log((t + 1) * (t + 2) * live.sum() * len(_STAKES))
                held[at, live] = np.logaddexp(held[at, live], part)
            held[: at + 1] += self._gains(now, past, stakes[at])
            if shared is not None and t:
                each = stakes[:t] * stakes[t] * self._covariances(shared, t)[..., None]
                held[:t] -= np.maximum(np.cumsum(each[::-1], axis=0)[::-1], 0)
            by_pair, unstaked = np.logaddexp.reduce(held[: at + 1], axis=0), -np.log(t + 2)
            total = logsumexp(np.append(by_pair, unstaked))
            found.append(Wealth(float(total), int(by_pair.max(axis=1).argmax())))
            past = past.then(now)
        return found

    def _stakes(self, now: PeriodMetric, past: _Past) -> np.ndarray:
        """Of shape (pairs, stakes). They rest on the period's numbers of rows, not on its rates."""
        (a, b, _), variance = self.inequality, past.expected_variance(now)
        spread = np.sqrt(a**2 * variance[self.high] + b**2 * variance[self.low])
        live = (now.n[self.high] > 0) & (now.n[self.low] > 0) & (spread > 0)
        stakes = _STAKES / np.where(live, spread, np.inf)[:, None]
        if now.variances is not None:
            return stakes
        n = np.where(now.n > 0, now.n, 1)
        at_risk = np.maximum(
            (a * past.centre / n)[self.high], (b * (1 - past.centre) / n)[self.low]
        )
        return np.minimum(stakes, _MOST_AT_RISK / at_risk[:, None])

    def _gains(self, now: PeriodMetric, past: _Past, stakes: np.ndarray) -> np.ndarray:
        """The logarithms of the factors."""
        a, b, limit = self.inequality
        gains = -limit * stakes
        for positions, own in ((self.high, a * stakes), (self.low, -b * stakes)):
            value, n = now.estimate[positions, None], now.n[positions, None]
            if now.variances is None:
                centre, each = past.centre[positions, None], own / np.where(n > 0, n, 1)
                hit, miss = np.log1p(each * (1 - centre)), np.log1p(-each * centre)
                gains += own * centre + n * (value * hit + (1 - value) * miss)
            else:
                # A sample that lacks its few large rows shows too little spread.
                variance = np.maximum(now.variances[0], past.expected_variance(now))
                gains += own * value - own**2 * variance[positions, None] / 2
        return gains

    def _covariances(self, shared: list[sparse.csr_array], t: int) -> np.ndarray:
        """Of each pair's excess in period ``t`` with that in each earlier one."""
        (a, b, _), high, low = self.inequality, self.high, self.low
        size = shared[t].shape[0]
        cells = (sparse.vstack(shared[:t]) @ shared[t].T).toarray().reshape(t, size, size)
        crossed = cells[:, high, low] + cells[:, low, high]
        return a**2 * cells[:, high, high] + b**2 * cells[:, low, low] - a * b * crossed


def _by_cluster(periods: Sequence[PeriodMetric]) -> list[sparse.csr_array] | None:
    """Each period's errors over one list of clusters; None if no cluster is in two periods."""
    entries = {}
    for t, now in enumerate(periods):
        if now.errors is not None and now.errors.clusters is not None:
            own = now.errors.loadings.tocoo()
            values = own.data * now.standard_errors[own.row]
            entries[t] = values, own.row, now.errors.clusters[own.col]
    if not entries:
        return None
    each = np.concatenate([np.unique(ids) for *_, ids in entries.values()])
    every = np.unique(each)
    if len(every) == len(each):
        return None
    shape = len(periods[0].n), len(every)
    shared = [sparse.csr_array(shape) for _ in periods]
    for t, (values, positions, ids) in entries.items():
        shared[t] = sparse.csr_array((values, (positions, every.searchsorted(ids))), shape)
    return shared
