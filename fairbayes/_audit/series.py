"""One clause of a policy, period by period."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from fairbayes._audit.betting import Bets, PeriodMetric, Wealth
from fairbayes._audit.comparison import Comparison, GroupLayout
from fairbayes._audit.judgement import Clause
from fairbayes._audit.periods import Period
from fairbayes._audit.sampling_errors import row_totals, sampling_errors
from fairbayes._base.messages import counted
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.intervals import UNDEFINED, Interval
from fairbayes._fairness.pairs import all_pairs
from fairbayes._fairness.pooling import Pooling
from fairbayes._fairness.rate import needs_outcomes

# What a mean's interval leaves out when it spans one standard error; and as far out as alarms are
# decided, where it also shows the effect of few rows and of skewness.
_TAILS = (0.3173, 0.01)


@dataclass(frozen=True, eq=False)
class Series:
    """``layout`` has the clause's own groups."""

    clause: Clause
    layout: GroupLayout
    periods: Sequence[Period]
    seed: int

    @cached_property
    def ready(self) -> int:
        """How many periods can be judged. One that lacks outcomes holds back all that follow.

        Outcomes that come early are seldom typical, and a sequence that grew in the middle would
        be a new test at each look.
        """
        if not needs_outcomes(self.clause.claim.metric):
            return len(self.periods)
        return next((t for t, one in enumerate(self.periods) if one.waiting), len(self.periods))

    @cached_property
    def bets(self) -> Bets:
        blocks, tolerance = self.clause.blocks, self.clause.claim.tolerance
        size = blocks.shape[1]
        high, low = all_pairs(size) if tolerance.is_pairwise else (np.arange(size),) * 2
        return Bets(blocks[:, high].ravel(), blocks[:, low].ravel(), tolerance.inequality)

    @cached_property
    def observed(self) -> list[PeriodMetric]:
        return [self._observe(period) for period in self.periods[: self.ready]]

    @cached_property
    def wealth(self) -> list[Wealth]:
        return self.bets.wealth(self.observed)

    @property
    def never_judged(self) -> np.ndarray:
        """The positions that no period has compared with another."""
        rows = sum((one.n for one in self.observed), np.zeros(len(self.layout.names)))
        return self.clause.blocks[rows[self.clause.blocks] == 0]

    def interval(self, t: int, alpha: float) -> Interval:
        """The clause's figure in one period by itself."""
        if t >= self.ready or not self.observed[t].n.any():
            return UNDEFINED
        comparison, places = self._among(self.periods[t], np.flatnonzero(self.observed[t].n))
        blocks = [own[own >= 0] for own in places[self.clause.blocks]]
        metric, tolerance = self.clause.metric, self.clause.claim.tolerance
        return comparison.among_defined(metric, tolerance, blocks, alpha, 1)

    def note(self, t: int) -> str:
        """What a period waits for, or which groups it has gained or lacks."""
        if t >= self.ready:
            first = self.periods[self.ready]
            if t > self.ready and not self.periods[t].waiting:
                return f"waits for {first.name}"
            return f"waits for {counted(self.periods[t].waiting, 'outcome')}"
        blocks, has_rows = self.clause.blocks, self._has_rows
        now, before = has_rows[t][blocks], has_rows[:t, blocks].any(axis=0)
        marked = {
            "new": now & ~before & (t > 0),
            "absent": before & ~now,
            "not compared": now & (self.observed[t].n[blocks] == 0),
        }
        named = (
            f"{how}: {self.layout.listed(np.array(sorted(blocks[where], key=self._position_name)))}"
            for how, where in marked.items()
            if where.any()
        )
        return "; ".join(named)

    def _position_name(self, position: int) -> str:
        return self.layout.names[position]

    @cached_property
    def _has_rows(self) -> np.ndarray:
        """Of shape (periods, positions)."""
        sizes, pooling = np.array([one.parts[0].sizes for one in self.periods]), self._pooling
        return pooling.sums(sizes, 1) > 0

    @cached_property
    def _pooling(self) -> Pooling:
        names = self.layout.names
        return self.clause.claim.pooling or Pooling(tuple(range(len(names))), names, None)

    def _among(self, period: Period, positions: np.ndarray) -> tuple[Comparison, np.ndarray]:
        """The period at some positions alone, and where each position is among them, or -1.

        They are in the order of their names, so that no later group changes what is drawn.
        """
        kept = sorted(positions.tolist(), key=self._position_name)
        places = np.full(len(self.layout.names), -1)
        places[kept] = np.arange(len(kept))
        codes = np.append(places, -1)[list(self._pooling.codes)]
        pooling = Pooling(tuple(codes.tolist()), tuple(map(self._position_name, kept)), None)
        return Comparison([part.pooled(pooling) for part in period.parts], self.seed), places

    def _observe(self, period: Period) -> PeriodMetric:
        blocks, size = self.clause.blocks, len(self.layout.names)
        present = blocks[self._pooling.sums(period.parts[0].sizes)[blocks] > 0]
        if not len(present):
            variances = np.zeros((2, size)) if self.clause.claim.share is None else None
            return PeriodMetric(np.zeros(size), np.zeros(size), variances)
        comparison, places = self._among(period, present)
        own = _observe(comparison, self.clause.metric)
        is_judged = np.zeros(size, dtype=bool)
        is_judged[present] = own.n[places[present]] > 0
        # As in a verdict, a group is judged only beside another.
        is_judged[blocks] &= is_judged[blocks].sum(axis=1, keepdims=True) > 1
        judged = np.flatnonzero(is_judged)
        placing = sparse.csr_array(
            (np.ones(len(judged)), (judged, places[judged])), (size, len(present))
        )
        return PeriodMetric(
            placing @ own.estimate,
            placing @ own.n,
            None if own.variances is None else (placing @ own.variances.T).T,
            own.errors and own.errors._replace(loadings=placing @ own.errors.loadings),
        )


def _observe(comparison: Comparison, metric: str) -> PeriodMetric:
    totals, variances = row_totals(comparison, metric), None
    worth = totals.worth(metric)
    if isinstance(totals, Counts):
        hits, n = totals.observed(metric)
        estimate = hits / np.where(n > 0, n, 1)
        n = n if worth is None else worth.rows
    else:
        values = comparison[metric]
        near, far = (np.abs(np.array(values.ends(tail)) - values.estimate) for tail in _TAILS)
        reach = np.array([near.mean(axis=0), far.max(axis=0)])
        estimate, variances = values.estimate, (reach / ndtri(np.divide(_TAILS, 2))[:, None]) ** 2
        n = np.where(np.isfinite(variances).all(axis=0), values.n, 0)
    if worth is None:
        return PeriodMetric(estimate, n, variances)
    n = np.where(worth.too_few, 0, n / worth.opposition)
    errors = sampling_errors(comparison, [(None, metric)])
    variances = None if variances is None else variances * worth.opposition
    return PeriodMetric(estimate, n, variances, errors[0] if errors else None)
