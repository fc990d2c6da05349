"""A regression's predictions and losses summed by group, and the means that follow.

A group's mean is sum(w a) / sum(w e), where e is the exposure for a prediction or a residual
and otherwise 1. The rows' noise is Student's t under Hall's (1992) transformation, which corrects
for skewness: losses are skewed enough that a symmetric interval falls short in hundreds of rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import comb

import numpy as np
import pandas as pd

from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.claims import Claim
from fairbayes._fairness.clusters import ClusterSums, Effective, Ratios, Summation
from fairbayes._fairness.intervals import Metric, number_of_draws
from fairbayes._fairness.pairs import largest
from fairbayes._fairness.pairwise import Bound, unbounded
from fairbayes._fairness.pooling import Pooling
from fairbayes._fairness.scores import Scores, linked_blocks
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes.errors import DataError

_METRICS = ("mean_prediction", "mean_loss", "mean_score", "mean_residual")
# By cluster, the terms are each metric's own, then the exposure, and then 1.
_EXPOSURE, _ONE = np.eye(len(_METRICS) + 2)[-2:]
_PER_EXPOSURE = ("mean_prediction", "mean_residual")
# The outcomes' sum over that of the predictions, which only given ones with an exposure have.
_ACTUAL = "actual_over_expected"
_POWERS = [(i, j) for i in range(4) for j in range(4 - i)]


@dataclass(frozen=True, eq=False)
class _Sums:
    """``power[i, j]`` is sum(w b^i e^j) for b = a - centre * e, of shape (predictors, groups).

    Summing about a centre keeps the precision that raw powers of a large mean would lose.
    """

    centre: np.ndarray
    power: dict[tuple[int, int], np.ndarray]

    @property
    def mean(self) -> np.ndarray:
        exposure = self.power[0, 1]
        return self.centre + self.power[1, 0] / np.where(exposure > 0, exposure, 1)

    def about(self, centre: np.ndarray) -> _Sums:
        move = self.centre - centre
        power = dict(self.power)
        for i, j in _POWERS:
            for k in range(1, i + 1):
                power[i, j] = power[i, j] + comb(i, k) * move**k * self.power[i - k, j + k]
        return _Sums(centre, power)

    def pooled(self, pooling: Pooling) -> _Sums:
        exposure = self.power[0, 1]
        total = pooling.sums(exposure, 1)
        centre = pooling.sums(self.mean * exposure, 1) / np.where(total > 0, total, 1)
        power = self.about(centre[:, pooling.codes]).power
        return _Sums(centre, {key: pooling.sums(power[key], 1) for key in _POWERS})

    def __add__(self, other: _Sums) -> _Sums:
        centre = np.where(self.power[0, 0] > 0, self.centre, other.centre)
        first, second = self.about(centre).power, other.about(centre).power
        return _Sums(centre, {key: first[key] + second[key] for key in _POWERS})


@dataclass(frozen=True, eq=False)
class Noise:
    """Means of shape (predictors, groups), with their standard errors and skewness.

    A few large rows carry a mean loss, and a sample that lacks them shows too little spread and
    too little skew. So with ``is_loss`` the error is taken to be in proportion to the mean. An
    excess e then becomes e / (1 - e / mean), of which the first two orders are kept.
    """

    mean: np.ndarray
    error: np.ndarray
    skew: np.ndarray
    df: np.ndarray
    is_loss: bool = False

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        """Draws of the population's means, of shape (draws, groups)."""
        predictors, groups = self.mean.shape
        n_draws = number_of_draws(groups, predictors)
        z = rng.standard_t(self.df, (n_draws // predictors, predictors, groups)) - self.skew / 6
        root = np.cbrt(1 + self.skew * z)
        excess = -self.error * 3 * z / (root**2 + root + 1)
        if self.is_loss:
            excess += np.maximum(excess, 0) ** 2 / np.where(self.mean > 0, self.mean, np.inf)
        return (self.mean + excess).reshape(n_draws, -1)


@dataclass(frozen=True, eq=False)
class Moments:
    """All that an audit needs of the rows. Moments of separate rows add up."""

    names: tuple[str, ...]
    sums: dict[str, _Sums]
    clusters: ClusterSums | None = None

    @property
    def metrics(self) -> tuple[str, ...]:
        return (*_METRICS, _ACTUAL) if _ACTUAL in self.sums else _METRICS

    @property
    def sizes(self) -> np.ndarray:
        return self.sums["mean_loss"].power[0, 0][0]

    def __add__(self, other: Moments) -> Moments:
        sums = {key: self.sums[key] + other.sums[key] for key in self.metrics}
        clusters = self.clusters and other.clusters and self.clusters + other.clusters
        return Moments(self.names, sums, clusters)

    def scaled(self, factor: float) -> Moments:
        """The moments of a table with the same proportions and ``factor`` times the rows."""
        return replace(self._times(factor), clusters=self.clusters and self.clusters.scaled(factor))

    def _times(self, factors: np.ndarray | float) -> Moments:
        """Of independent rows, with each position's weights multiplied by its own factor."""
        sums = {
            metric: _Sums(old.centre, {key: factors * old.power[key] for key in _POWERS})
            for metric, old in self.sums.items()
        }
        return Moments(self.names, sums)

    def pooled(self, pooling: Pooling) -> Moments:
        sums = {key: one.pooled(pooling) for key, one in self.sums.items()}
        return Moments(pooling.names, sums, self.clusters and self.clusters.pooled(pooling))

    def table(self) -> pd.DataFrame:
        """Rows by group."""
        return pd.DataFrame({"n": self.sizes}, index=pd.Index(self.names, name="group"))

    def arrays(self) -> list[np.ndarray]:
        return [self.sizes, *(sums.mean for sums in self.sums.values())]

    def lacking(self, metric: str, group: int) -> str:
        return "no rows"

    def noise(self, metric: str) -> Noise:
        n, mean = self.sizes, self.sums[metric].mean
        power = self.sums[metric].about(mean).power
        squares = np.maximum(power[2, 0], 0)
        usable = np.where(n >= 2, n, np.nan)
        error = np.sqrt(squares * usable / (usable - 1)) / power[0, 1]
        skew = np.clip(power[3, 0] / np.where(squares > 0, squares**1.5, np.inf), -1, 1)
        if metric == _ACTUAL:  # Rows without a claim say nothing of how large one can be.
            error = np.where(mean > 0, error, np.nan)
        is_loss = metric in ("mean_loss", _ACTUAL)
        return Noise(mean, error, skew, np.maximum(n - 1, 1), is_loss=is_loss)

    def reach(self, metric: str, own: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Bounds on each of some groups' means, when it takes any part of the rows of ``others``.

        With x their residuals about its mean, the sum of those above 0 is at most
        (sum(w x) + sqrt(sum(w) sum(w x^2))) / 2, by the inequality of Cauchy and Schwarz.
        """
        sums, ends = self.sums[metric], []
        for at in own:
            mean, exposure = sums.mean[:, at], sums.power[0, 1][0, at]
            about = sums.about(mean[:, None]).power
            weight, first, second = (about[i, 0][:, others].sum(axis=1) for i in range(3))
            size = np.outer([-1, 1], np.sqrt(weight * np.maximum(second, 0)))
            ends.append((mean + (first + size) / (2 * (exposure or np.nan))).mean(axis=1))
        return np.transpose(ends)

    def worth(self, metric: str) -> Effective | None:
        return self.clusters and self.clusters.effective(*_ratio(metric))

    def centres(self, metric: str) -> np.ndarray:
        """The mean under each predictor, of shape (predictors, groups)."""
        return self.sums[metric].mean

    def ratios(self, metrics: Sequence[str]) -> Ratios | None:
        """None for different means of independent rows, whose products are not summed."""
        if self.clusters is not None:
            return Ratios(self.clusters, {metric: _ratio(metric)[:2] for metric in metrics})
        own = self.sums[metrics[0]]
        if not all(np.array_equal(self.sums[metric].mean, own.mean) for metric in metrics):
            return None
        about = own.about(own.mean[:, [self.sizes.argmax()]])
        power = {key: one.mean(axis=0) for key, one in about.power.items()}
        totals = np.transpose([power[1, 0], power[0, 1]])
        products = np.transpose([[power[2, 0], power[1, 1]], [power[1, 1], power[0, 2]]])
        sums = ClusterSums(None, totals, totals, products[None], np.ones(3), are_kinds=False)
        return Ratios(sums, dict.fromkeys(metrics, (np.array([1, 0]), np.array([0, 1]))))

    def effective(self, claim: Claim) -> Effective | None:
        return self.clusters and self.clusters.of_claim(claim, None, *_ratio(claim.statistic))

    def estimates(self, claim: Claim) -> tuple[np.ndarray, np.ndarray]:
        n, own = claim.by_group(self.sizes), self._for(claim).sums[claim.statistic]
        if effective := self.effective(claim):
            n = effective.rows
        return np.where(n > 0, own.mean[0, claim.positions], np.nan), n

    def _for(self, claim: Claim) -> Moments:
        return self.pooled(claim.pooling) if claim.pooling else self

    def bound(self, claim: Claim, tail: float, pairs: np.ndarray | None = None) -> Bound:
        """Approximate: a quantile of the excess over draws of the means."""
        tolerance, n = claim.tolerance, self.estimates(claim)[1]
        if claim.may_be_undefined and not n.all():
            return unbounded(n)
        clusters = self.clusters and replace(self.clusters, tail=min(tail, self.clusters.tail))
        at_tail = replace(self, clusters=clusters)
        draws = at_tail._for(claim).measure(claim.statistic, 0).draws[:, claim.positions].T
        ends = np.full((len(n), len(n)), -np.inf)
        for high, own in enumerate(draws):
            lows = slice(None) if pairs is None else pairs[high]
            excess = tolerance.excess(own, draws[lows])
            # A group of one row says nothing, and neither does a ratio to a mean that may be 0.
            unknown = np.isnan(excess) | ((own <= 0) & tolerance.is_relative)
            ends[high, lows] = np.quantile(
                np.where(unknown, np.inf, excess), 1 - tail, axis=1, method="higher"
            )
        worst = largest(ends, 1)
        return Bound(float(worst.figure[0]), int(worst.high[0]), int(worst.low[0]))

    def measure(self, metric: str, seed: int) -> Metric:
        """``metric`` in every group."""
        if worth := self.worth(metric):
            values = self._times(worth.scale).measure(metric, seed)
            return worth.applied(values, seed, self.centres(metric))
        n, noise = self.sizes, self.noise(metric)
        draws = noise.draws(np.random.default_rng([seed, self.metrics.index(metric)]))
        draws = np.maximum(draws, 0) if metric == _ACTUAL else draws
        return Metric(n, np.where(n > 0, noise.mean.mean(axis=0), np.nan), draws)


def _ratio(metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A metric's numerator and denominator among the clusters' terms, and the rows that count."""
    if metric == _ACTUAL:
        expected = _ratio("mean_prediction")[0]
        return expected + _ratio("mean_residual")[0], expected, _ONE
    own = np.eye(len(_ONE))[_METRICS.index(metric)]
    return own, _EXPOSURE if metric in _PER_EXPOSURE else _ONE, _ONE


def sum_draws(
    rows: Rows, groups: Groups, scores: Scores, loss: Loss, rule: str, *, given: bool = False
) -> Moments:
    """The moments of the predictor that ``rule`` makes of the draws.

    The scores of predictions that were ``given`` are those predictions, whatever the link.
    """
    shape = (scores.n_draws if rule == "posterior" else 1, len(groups.names))
    is_plain = rows.offset is None and (given or not Traits(loss).has_link)
    exposed = _has_exposure(rows, loss)
    sums = {
        metric: _Sums(
            np.zeros(shape), {(i, j): np.zeros(shape if i else (1, shape[1])) for i, j in _POWERS}
        )
        for metric in ((*_METRICS, _ACTUAL) if given and exposed else _METRICS)
        if metric != "mean_score" or not is_plain
    }
    codes = np.where(rows.weights > 0, groups.codes, -1)
    order = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes[order], np.arange(shape[1]))
    # Each row's terms, over all the predictors, for its cluster.
    terms, done = np.zeros((len(_ONE), len(rows) if rows.sampling else 0)), starts[0]
    for group, members in enumerate(np.split(order, starts)[1:]):
        for block, values in row_values(rows.take(members), scores.take(members), loss, rule):
            ones = np.ones(len(block))
            exposure = np.exp(block.offset) if exposed and block.offset is not None else ones
            values["mean_residual"] = block.y - values["mean_prediction"]
            values["mean_score"] = values["mean_prediction" if given or is_plain else "mean_score"]
            divisors = dict.fromkeys(_PER_EXPOSURE, exposure)
            values[_ACTUAL], divisors[_ACTUAL] = block.y[None], values["mean_prediction"][0]
            for metric, target in sums.items():
                e = divisors.get(metric, ones)
                _accumulate(target, group, values[metric], e, block.weights)
            if rows.sampling:
                at, done = order[done : done + len(block)], done + len(block)
                terms[:, at] = [*(values[one].mean(axis=0) for one in _METRICS), exposure, ones]
    if not all(np.isfinite(one.power[3, 0]).all() for one in sums.values()):
        raise DataError(
            "Some predictions or losses on these rows are too large to sum. Look for a predictor "
            "far outside its training range, or in other units."
        )
    summation = rows.sampling and Summation(rows.sampling, groups.codes, shape[1], rows.weights)
    clusters = summation and summation.of_terms(list(terms))
    return Moments(groups.names, {"mean_score": sums["mean_prediction"], **sums}, clusters)


def _has_exposure(rows: Rows, loss: Loss) -> bool:
    return rows.offset is not None and Traits(loss).has_log_link


def _accumulate(sums: _Sums, group: int, a: np.ndarray, e: np.ndarray, w: np.ndarray) -> None:
    if not sums.power[0, 0][0, group]:
        sums.centre[:, group] = a @ w / (e @ w)
    factors = (w * e ** np.arange(4)[:, None]).T
    b = a.T - (sums.centre[:, group] if (e == 1).all() else np.outer(e, sums.centre[:, group]))
    raised = np.ones((len(w), 1))
    for i in range(4):
        for j, total in enumerate(factors[:, : 4 - i].T @ raised):
            sums.power[i, j][:, group] += total
        if i < 3:
            raised = raised * b if i else b


def row_values(
    rows: Rows, source: Scores, loss: Loss, rule: str
) -> Iterator[tuple[Rows, dict[str, np.ndarray]]]:
    """Blocks of rows, with each one's part in each metric, of shape (predictors, rows)."""
    exposed = _has_exposure(rows, loss)
    for index, scores, predictions in linked_blocks(source, loss.prediction):
        block = rows.take(index)
        values = {
            "mean_prediction": predictions,
            "mean_score": scores - block.offset if exposed else scores,
        }
        if rule != "vote":
            values["mean_loss"] = Traits(loss).row_losses(scores, block)
        if rule != "posterior":
            values = {key: one.mean(axis=0, keepdims=True) for key, one in values.items()}
        if rule == "vote":
            score = Traits(loss).score_of(values["mean_prediction"], scores)
            values["mean_loss"] = Traits(loss).row_losses(score, block)
        yield block, values
