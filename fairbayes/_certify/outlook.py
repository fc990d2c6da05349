"""What validation rows are likely to show, judged from the training rows alone.

It picks the order of the tests and says what ``Fit.plan`` says. Being a normal approximation, it
can cost a test its power, but never its validity.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import cast

import numpy as np
from scipy.special import ndtri

from fairbayes._audit.moments import Moments
from fairbayes._base.rows import Rows
from fairbayes._certify.pairwise import chernoff_budget, chernoff_tail, excess_of
from fairbayes._certify.sequence import Claim, Order, values_of
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.notions import Rate, follows_decisions, rows_counted
from fairbayes._fairness.rates import SHARES, builtin_name
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits

LIKELY = 0.8  # the chance at which a number of rows, or a tolerance, counts as enough
_SIMULATIONS = 2000
_LEAST_SIMULATIONS = 100
_MOST_VALUES = 2 * 10**7  # for one claim, over simulations, candidates and pairs of groups
_BACKWARD_SHARES = (0.0, 0.1, 0.25, 0.5)


@dataclass(frozen=True, eq=False)
class _Metric:
    """One metric of each candidate, in each group of a claim, on the training rows.

    ``noise`` holds draws of one row's deviation from ``mean``, of shape (draws, candidates,
    groups). Candidates decide most rows alike, so their deviations are nearly equal. Where the
    decisions say which rows are counted, ``counted`` is the whole group, and ``share`` of it are.
    """

    mean: np.ndarray
    variance: np.ndarray
    counted: np.ndarray
    noise: np.ndarray
    share: np.ndarray


def _metric(rows: Rows, said: np.ndarray, claim: Claim, loss: Loss, count: int) -> _Metric:
    assert rows.groups is not None
    weights, exposure = rows.weights, np.ones(len(rows))
    if follows_decisions(claim.metric):
        sizes = np.eye(2)[rows.y.astype(np.intp)]
        rate = SHARES[builtin_name(cast(Rate, claim.metric))]
        said, exposure = rate.observed(sizes, said[..., None] * sizes)
    elif isinstance(claim.metric, Rate):
        weights, said = weights * claim.metric.mask(rows.y), claim.metric.value(said, rows.y)
    elif rows.offset is not None and Traits(loss).has_log_link:
        exposure = np.exp(rows.offset)
    parts = []
    for group in claim.groups:
        members = np.flatnonzero((rows.groups.codes == group) & (weights > 0))
        share, values = weights[members] / weights[members].sum(), said[:, members]
        own = exposure[..., members]
        part = np.broadcast_to(own @ share, len(said))
        mean = values @ share / part
        deviations = (values - mean[:, None] * own) / part[:, None]
        covariance = (deviations * share) @ deviations.T
        variances, axes = np.linalg.eigh(covariance)
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
        # Seeded by what is compared, so that two claims about one metric share their noise.
        rng = np.random.default_rng([int(group), *claim.label.encode()])
        noise = rng.standard_normal((count, len(said))) @ root
        part = part if follows_decisions(claim.metric) else np.ones(len(said))
        parts.append((mean, np.diag(covariance), weights[members].sum(), noise, part))
    return _Metric(*(np.stack(part, axis=-1) for part in zip(*parts, strict=True)))


class Outlook:
    """The prospects of some candidates, which run from the most corrected to the least.

    Parameters
    ----------
    said : ndarray of shape (candidates, rows)
        Each one's decision, share of votes or prediction for each training row.
    worth : ndarray of shape (candidates,)
        What returning each is worth, where returning none is worth 0.
    rises : sequence of ndarray of shape (candidates, groups)
        For each claim, how much higher the values will be on new rows, by the search's optimism.
    """

    def __init__(
        self,
        rows: Rows,
        said: np.ndarray,
        worth: np.ndarray,
        claims: list[Claim],
        loss: Loss,
        rule: str,
        rises: Sequence[np.ndarray] = (),
    ) -> None:
        assert rows.groups is not None
        self.claims, self.worth, self.n = claims, worth, rows.n
        self.sizes = np.bincount(rows.groups.codes, rows.weights, len(rows.groups.names))
        self.classifies = loss.task == "classification"
        self.by_chernoff = self.classifies and rule != "vote"
        size = len(said) * max(len(claim.groups) for claim in claims) ** 2
        count = int(np.clip(_MOST_VALUES // size, _LEAST_SIMULATIONS, _SIMULATIONS))
        self.metrics = [_metric(rows, said, claim, loss, count) for claim in claims]
        for j, rise in enumerate(rises):
            self.metrics[j] = replace(self.metrics[j], mean=self.metrics[j].mean + rise)
        self.forward = []
        for claim, metric in zip(claims, self.metrics, strict=True):
            first, last = (
                excess_of(values[:, None], values, claim.tolerance.measure)
                for values in metric.mean[[0, -1]]
            )
            self.forward.append(last >= (first if len(said) > 1 else 0))

    def counted(self, n: float) -> list[np.ndarray]:
        """For each claim, the rows that each group would count among ``n`` like the training's."""
        return [metric.counted * n / self.n for metric in self.metrics]

    def counted_in(self, totals: Counts | Moments) -> list[np.ndarray]:
        """The same for some validation rows, from no more than every test is conditional on.

        Every test is conditional on the sizes of the groups. Only a rate among one outcome is
        also conditional on the outcomes, and none is on another candidate's decisions.
        """
        if all(rows_counted(claim.metric) in ("negatives", "positives") for claim in self.claims):
            return [values_of(totals, claim)[1] for claim in self.claims]
        return [
            metric.counted / self.sizes[claim.groups] * totals.sizes[claim.groups]
            for claim, metric in zip(self.claims, self.metrics, strict=True)
        ]

    def best_order(
        self, counted: list[np.ndarray], delta: float, stretch: float = 1.0
    ) -> tuple[Order, float]:
        """The order of most worth on cells of these sizes, and its chance that a candidate passes.

        Every tolerance's allowed excess is first multiplied by ``stretch``.
        """
        parts = zip(self.claims, self.metrics, self.forward, counted, strict=True)
        room = np.min([self._room(*part, stretch) for part in parts], axis=0)
        options = []
        for backward, start in product(_BACKWARD_SHARES, range(len(self.worth))):
            order = Order(start, backward, self.forward)
            ahead, back = (self._deviate(level) for level in order.levels(delta))
            passed = order.reach(ahead - room[0], back - room[1]) <= 0
            worth = (passed * self.worth[start:]).max(axis=1).mean()
            options.append((worth, order, float(passed.any(axis=1).mean())))
        return max(options, key=lambda option: option[0])[1:]

    def _deviate(self, tail: float) -> float:
        """How many standard errors a bound lies beyond its estimate."""
        if not self.by_chernoff:
            return float(-ndtri(tail))
        tail = min(chernoff_tail(tail, claim.metric) for claim in self.claims)
        return math.sqrt(2 * chernoff_budget(tail))

    def _room(
        self,
        claim: Claim,
        metric: _Metric,
        forward: np.ndarray,
        counted: np.ndarray,
        stretch: float,
    ) -> np.ndarray:
        """The standard errors by which the worst forward and backward pairs keep the tolerance."""
        m = np.maximum(counted, 1e-9)
        # The population lies as far from the training rows as their own noise allows.
        seen = metric.mean + metric.noise * np.sqrt(1 / metric.counted + 1 / m)
        high = low = seen
        high_variance = low_variance = np.broadcast_to(metric.variance / m, seen.shape)
        if self.classifies:  # The moments of the two Betas in ``melded``.
            m = m * metric.share
            hits = np.clip(seen, 0, 1) * m
            high, low = (hits + 1) / (m + 1), hits / (m + 1)
            high_variance, low_variance = (p * (1 - p) / (m + 2) for p in (high, low))
        allowed = claim.allowed * stretch
        scale, gap = (1 - allowed, 0.0) if claim.tolerance.measure == "ratio" else (1.0, allowed)
        room = np.full((2, *seen.shape[:2]), np.inf)
        for group in range(len(counted)):
            own = np.s_[..., group, None]
            error = np.sqrt(scale**2 * high_variance[own] + low_variance) + 1e-300
            each = (gap - scale * high[own] + low) / error
            each[..., group] = np.inf
            for side, pairs in zip(room, (forward[group], ~forward[group]), strict=True):
                np.minimum(side, each[..., pairs].min(axis=-1, initial=np.inf), out=side)
        return room
