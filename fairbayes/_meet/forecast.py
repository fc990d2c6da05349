"""What validation rows are likely to show, judged from the training rows alone.

It picks the order of the tests and says what ``Fit.plan`` says. Being an approximation, it can
cost a test its power, but never its validity.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from fairbayes._audit.weighting import Weighting
from fairbayes._base.rows import Rows
from fairbayes._base.units import cluster_codes, squares_of_units
from fairbayes._fairness.cells import group_ranks
from fairbayes._fairness.claims import Claim
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.pairs import largest
from fairbayes._fairness.pairwise import chernoff_budget, chernoff_tail
from fairbayes._fairness.rate import Rate
from fairbayes._fairness.totals import PredictorTotals
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._meet.rooms import normal_rooms, rooms_of_rates
from fairbayes._meet.sequence import Order
from fairbayes._meet.validation import terms_of

LIKELY = 0.8  # the chance at which a number of rows, or a tolerance, counts as enough
# Enough to place a chance to about 0.01. Many groups get fewer, to bound the memory.
_SIMULATIONS = 2000
_LEAST_SIMULATIONS = 100
_MOST_VALUES = 2 * 10**7  # for one claim, over simulations, candidates and pairs of groups
# The shares of the level that are tried for the backward claims.
_BACKWARD_SHARES = (0.0, 0.1, 0.25, 0.5)
# The training rows seldom misplace a claim's figure on the validation rows by more standard errors.
_MOST_BAD_LUCK = 3


@dataclass(frozen=True, eq=False)
class _TrainingMetric:
    """One metric of each candidate, in each group of a claim, on the training rows.

    ``noise`` holds draws of one row's deviation from ``mean``, of shape (draws, candidates,
    groups). Where the decisions say which rows are counted, ``counted`` is the whole group, and
    ``share`` of it are. Under clusters or sampling weights it is an effective number.
    """

    mean: np.ndarray
    variance: np.ndarray
    counted: np.ndarray
    noise: np.ndarray
    share: np.ndarray


def _terms(rows: Rows, outputs: np.ndarray, claim: Claim, loss: Loss) -> tuple[np.ndarray, ...]:
    """Each row's weight in the claim's metric, and what it adds above and below the line."""
    weights, exposure = rows.weights, np.ones(len(rows))
    if claim.share and claim.follows_decisions:
        sizes = np.eye(2)[rows.y.astype(np.intp)]
        outputs, exposure = claim.share.observed(sizes, outputs[..., None] * sizes)
    elif isinstance(claim.metric, Rate):
        weights, outputs = weights * claim.metric.mask(rows.y), claim.metric.value(outputs, rows.y)
    elif rows.offset is not None and Traits(loss).has_log_link:
        exposure = np.exp(rows.offset)
    return weights, outputs, np.broadcast_to(exposure, outputs.shape)


def _metrics(
    rows: Rows, outputs: np.ndarray, claims: list[Claim], loss: Loss, count: int
) -> list[_TrainingMetric]:
    """With ``count`` draws of their noise, which is drawn for one position's rows at a time.

    So candidates that decide alike share their noise, and so do claims that count the same rows.
    """
    assert rows.groups is not None
    codes, size = rows.groups.codes, len(rows.groups.names)
    by_metric = {claim.metric: claim for claim in claims}
    terms = {metric: _terms(rows, outputs, claim, loss) for metric, claim in by_metric.items()}
    sums = {
        metric: np.array([np.bincount(codes, weights * one, size) for one in (1, *above, *below)]).T
        for metric, (weights, above, below) in terms.items()
    }
    metrics, parts, readers = [], [], defaultdict(list)
    for j, claim in enumerate(claims):
        totals = claim.by_group(sums[claim.metric]).T
        above, part = np.split(totals[1:] / totals[0], 2)
        share = part if claim.follows_decisions else np.ones(part.shape)
        noise = np.zeros((count, *part.shape))
        metrics.append(_TrainingMetric(above / part, 0 * part, totals[0], noise, share))
        parts.append(part)
        for group, position in np.argwhere(claim.members(size)):
            readers[position].append((j, group))
    ranks = group_ranks(rows)
    for position, reading in readers.items():
        own, deviations = np.flatnonzero(codes == position), []
        for j, group in reading:
            weights, above, below = (one[..., own] for one in terms[claims[j].metric])
            mean, part = metrics[j].mean[:, [group]], parts[j][:, [group]]
            scale = np.sqrt(weights / metrics[j].counted[group]) / part
            deviations.append((above - mean * below) * scale)
        covariance = np.vstack(deviations) @ np.vstack(deviations).T
        variances, axes = np.linalg.eigh(covariance)
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
        drawn = np.random.default_rng(ranks[position]).standard_normal((count, len(root))) @ root
        noises = np.split(drawn, len(reading), axis=1)
        for (j, group), noise, one in zip(reading, noises, deviations, strict=True):
            metrics[j].noise[..., group] += noise
            metrics[j].variance[:, group] += (one**2).sum(axis=1)
    if rows.sampling is None:
        return metrics
    pairs = zip(claims, metrics, strict=True)
    return [_effective(rows, claim, metric, *terms[claim.metric]) for claim, metric in pairs]


def _effective(
    rows: Rows,
    claim: Claim,
    metric: _TrainingMetric,
    weights: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
) -> _TrainingMetric:
    """With as many independent rows in each group as would give the candidates' mean variance.

    As in the tests, groups that share clusters and move apart count for fewer still.
    """
    assert rows.groups is not None
    counted, clusters = metric.counted.copy(), cluster_codes(rows)
    bare = Rows(rows.X[:, :0], rows.y, rows.weights, sampling=rows.sampling)
    groups, scaled = np.zeros(len(rows), np.intp), np.zeros(len(rows))
    for group, members in enumerate(claim.members(len(rows.groups.names))):
        at = np.flatnonzero(members[rows.groups.codes] & (weights > 0))
        own = bare.take(at)
        residuals = (above[..., at] - metric.mean[:, [group]] * below[..., at]).T
        if (squares := squares_of_units(own, residuals)) > 0:
            counted[group] *= (own.weights @ residuals**2).sum() / squares
        counted[group] = min(counted[group], own.copies.sum())
        middle = residuals[:, [residuals.shape[1] // 2]]
        if (squares := squares_of_units(own, middle)) > 0:
            groups[at], scaled[at] = group, own.weights * middle[:, 0] / math.sqrt(squares)
    if clusters is not None and claim.tolerance.is_pairwise:
        sums = sparse.csr_array((scaled, (clusters, groups)), (len(rows), len(counted)))
        counted /= 1 - (sums.T @ sums).toarray().min(axis=1).clip(-1, 0)
    return replace(metric, counted=counted)


class Forecast:
    """The chances of some candidates, which run from the most corrected to the least.

    Parameters
    ----------
    outputs : ndarray of shape (candidates, rows)
        Each one's decision, share of votes or prediction for each training row.
    utility : ndarray of shape (candidates,)
        What returning each is worth, where returning none is worth 0.
    weighting : Weighting
        Of all the training rows. Weights that are no frequencies count for less.
    biases : sequence of arrays of shape (candidates, groups)
        For each claim, how much higher the values will be on new rows, by the search's optimism.
    """

    def __init__(
        self,
        rows: Rows,
        outputs: np.ndarray,
        utility: np.ndarray,
        claims: list[Claim],
        criterion: Criterion,
        rule: str,
        weighting: Weighting,
        biases: Sequence[Sequence[np.ndarray]] = (),
    ) -> None:
        groups = rows.groups
        assert groups is not None
        self.claims, self.utility, self.n = claims, utility, weighting.n
        rows = replace(rows, weights=rows.weights * weighting.row_scale)
        self.sizes = np.bincount(groups.codes, rows.weights, len(groups.names))
        self.classifies = criterion.classifies
        self.terms = terms_of(rule, weighting)
        size = len(outputs) * max(len(claim.groups) for claim in claims) ** 2
        count = int(np.clip(_MOST_VALUES // size, _LEAST_SIMULATIONS, _SIMULATIONS))
        self.metrics = _metrics(rows, outputs, claims, criterion.loss, count)
        for j, bias in enumerate(biases):
            self.metrics[j] = replace(self.metrics[j], mean=self.metrics[j].mean + bias)
        self.forward = []
        for claim, metric in zip(claims, self.metrics, strict=True):
            first, last = (
                claim.tolerance.excess(values[:, None], values) for values in metric.mean[[0, -1]]
            )
            self.forward.append(last >= (first if len(outputs) > 1 else 0))

    def counted(self, n: float) -> list[np.ndarray]:
        """For each claim, the rows that each group would count among ``n`` like the training's."""
        return [metric.counted * n / self.n for metric in self.metrics]

    def counted_in(self, totals: PredictorTotals, n: float) -> list[np.ndarray]:
        """The same for ``n`` validation rows, from no more than every test is conditional on.

        Every test is conditional on the sizes of the groups. Only a rate among one outcome is
        also conditional on the outcomes, and none is on another attribute's groups, or on another
        candidate's decisions. An effective number of rows depends on those.
        """
        if totals.clusters is not None:
            return self.counted(n)
        if len({frozenset(claim.by) for claim in self.claims}) > 1:
            return [m.counted * totals.sizes.sum() / self.sizes.sum() for m in self.metrics]
        if all(claim.among in ("negatives", "positives") for claim in self.claims):
            return [totals.estimates(claim)[1] for claim in self.claims]
        return [
            metric.counted / claim.by_group(self.sizes) * claim.by_group(totals.sizes)
            for claim, metric in zip(self.claims, self.metrics, strict=True)
        ]

    def widest_margins(self, n: int, level: float) -> np.ndarray:
        """For each claim, in tolerances, the most that ``n`` validation rows are likely to ask for.

        That is the same number of standard errors for all: those that a bound adds, and those by
        which the two tables may differ. An error is the first candidate's, for its worst pair.
        """
        deviate, errors = self._deviate(level), []
        for claim, metric, counted in zip(self.claims, self.metrics, self.counted(n), strict=True):
            values, tolerance = metric.mean[0], claim.tolerance
            # Even a rate of 0 or 1 is uncertain by about a row.
            error = np.sqrt((metric.variance[0] + self.classifies / counted) / counted)
            ends = (values + deviate * error)[:, None], values - deviate * error
            high, low, _ = largest(tolerance.excess(*ends), 1)
            with np.errstate(divide="ignore", invalid="ignore"):
                amounts = tolerance.amounts(values, values + error)[[*high, *low]]
            errors.append(np.hypot(*np.where(tolerance.inequality[:2], amounts, 0)))
        number = deviate + _MOST_BAD_LUCK * math.sqrt(1 + n / self.n)
        return number * np.clip(np.nan_to_num(errors, nan=1.0), 1e-9, 1e9)

    def best_order(
        self, counted: list[np.ndarray], delta: float, stretch: np.ndarray | float = 1.0
    ) -> tuple[Order, float]:
        """The order of most utility for cells of these sizes, and its chance of a pass.

        Each claim's allowed excess is first multiplied by its ``stretch``.
        """
        stretches = np.broadcast_to(stretch, len(self.claims)).tolist()
        parts = zip(self.claims, self.metrics, self.forward, counted, stretches, strict=True)
        room = np.min([self._room(*part) for part in parts], axis=0)
        options = []
        for backward, start in product(_BACKWARD_SHARES, range(len(self.utility))):
            order = Order(start, backward, self.forward)
            ahead, back = (self._deviate(level) for level in order.levels(delta))
            passed = order.reach(ahead - room[0], back - room[1]) <= 0
            utility = (passed * self.utility[start:]).max(axis=1).mean()
            options.append((utility, order, float(passed.any(axis=1).mean())))
        return max(options, key=lambda option: option[0])[1:]

    def _deviate(self, tail: float) -> float:
        """How many standard errors a bound lies beyond its estimate."""
        if not self.classifies or self.terms == "decisions":
            return float(-ndtri(tail))
        tail = min(chernoff_tail(tail, claim.metric, self.terms) for claim in self.claims)
        return math.sqrt(2 * chernoff_budget(tail))

    def _room(
        self,
        claim: Claim,
        metric: _TrainingMetric,
        forward: np.ndarray,
        counted: np.ndarray,
        stretch: float,
    ) -> np.ndarray:
        """The standard errors by which the worst forward and backward pairs keep the tolerance."""
        m = np.maximum(counted, 1e-9)
        # The population lies as far from the training rows as their own noise allows.
        seen = metric.mean + metric.noise * np.sqrt(1 / metric.counted + 1 / m)
        inequality = claim.tolerance.scaled(stretch).inequality
        if self.classifies:
            rooms = rooms_of_rates(inequality, np.clip(seen, 0, 1), m * metric.share)
        else:
            ends = seen, np.broadcast_to(metric.variance / m, seen.shape)
            rooms = normal_rooms(inequality, ends, ends)
        room = np.full((2, *seen.shape[:2]), np.inf)
        for group, each in enumerate(rooms):
            others = np.arange(len(counted)) != group
            for side, pairs in zip(room, (forward[group], ~forward[group]), strict=True):
                np.minimum(side, each[..., pairs & others].min(axis=-1, initial=np.inf), out=side)
        return room
