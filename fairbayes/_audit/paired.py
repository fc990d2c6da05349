"""How rates, mean loss and the AUC differ between two predictors of the same rows.

Each change is a mean of one term for each row, exactly or to first order. The noise that the two
predictors share cancels within a row, so the interval is far narrower than either one's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fairbayes._audit.moments import row_values
from fairbayes._audit.ranked import RowMean, auc_influence, by_outcome, placements
from fairbayes._audit.weighting import Weighting
from fairbayes._base.rows import Rows, Sampling, flat
from fairbayes._fairness.clusters import ClusterSums, Summation
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.rates import Share
from fairbayes._fairness.scores import Scores, vote_share
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import row_costs


class Change(NamedTuple):
    """A metric over all rows, with an interval for its change in the population."""

    metric: str
    before: float
    after: float
    change: float
    lower: float
    upper: float


@dataclass(frozen=True)
class PairedMetric:
    """A metric before and after, and the independent samples of terms that make its change.

    With clusters or sampling weights, ``clusters`` sums each row's part in the change, and 1.
    """

    before: RowMean
    after: RowMean
    samples: tuple[RowMean, ...]
    clusters: ClusterSums | None = None

    @classmethod
    def of_mean(
        cls, old: np.ndarray, new: np.ndarray, weights: np.ndarray, sampling: Sampling | None = None
    ) -> PairedMetric:
        before, after, change = (RowMean.of(one, weights) for one in (old, new, new - old))
        return cls(before, after, (change,), sampling and _by_cluster(new - old, weights, sampling))

    @classmethod
    def of_auc(
        cls,
        y: np.ndarray,
        old: np.ndarray,
        new: np.ndarray,
        weights: np.ndarray,
        sampling: Sampling | None = None,
    ) -> PairedMetric:
        """The terms of DeLong, DeLong and Clarke-Pearson (1988). A tie counts as half."""
        by_row = by_outcome(y, weights)
        if not by_row.any(axis=0).all():
            undefined = RowMean(0.0, np.nan, np.nan)
            return cls(undefined, undefined, (undefined,))
        first, second = (_of_rows(placements, scores, by_row) for scores in (old, new))
        before, after = (RowMean.of(one[:, 1], by_row[:, 1]) for one in (first, second))
        clusters = None
        if sampling:
            moves = _of_rows(auc_influence, new, by_row) - _of_rows(auc_influence, old, by_row)
            clusters = _by_cluster(np.where(y > 0, moves[:, 1], moves[:, 0]), weights, sampling)
        return cls(before, after, tuple(map(RowMean.of, (second - first).T, by_row.T)), clusters)

    def __add__(self, other: PairedMetric) -> PairedMetric:
        return PairedMetric(
            self.before.joined(other.before),
            self.after.joined(other.after),
            tuple(map(RowMean.joined, self.samples, other.samples)),
            self.clusters and other.clusters and self.clusters + other.clusters,
        )

    def change(self, metric: str, prob: float, scale: float = 1.0) -> Change:
        """Student's paired interval, with the weights multiplied by ``scale``."""
        if self.clusters:
            scale *= float(self.clusters.at_level(prob).effective(*np.eye(2)).scale[0])
        samples = [one._replace(weight=scale * one.weight) for one in self.samples]
        if metric == "accuracy":
            # Few rows may differ. One more each way keeps the coverage (Bonett and Price, 2012).
            samples[0] = samples[0].joined(RowMean(weight=2.0, mean=0.0, variance=1.0))
        return _change(metric, self.before.mean, self.after.mean, samples, prob)


def _by_cluster(terms: np.ndarray, weights: np.ndarray, sampling: Sampling) -> ClusterSums:
    summation = Summation(sampling, np.zeros(len(terms), dtype=np.intp), 1, weights)
    return summation.of_terms([terms, np.ones(len(terms))])


def _of_rows(
    terms: Callable[[np.ndarray], np.ndarray], scores: np.ndarray, by_row: np.ndarray
) -> np.ndarray:
    """Each row's ``terms``, which are found from the weights by rising score."""
    ranks = np.unique(scores, return_inverse=True)[1]
    return terms(np.column_stack([np.bincount(ranks, one) for one in by_row.T]))[ranks]


def pair_block(
    rows: Rows,
    before: np.ndarray,
    after: np.ndarray,
    criterion: Criterion,
    rule: str,
    *,
    exact: Scores | None = None,
    with_auc: bool = True,
) -> dict[str, PairedMetric]:
    """Each metric under the draws ``before`` and those ``after``, on one block of rows.

    Unless the rule is the vote, a row counts by its mean over the draws. ``exact`` holds the
    scores before, if they are not linear in the draws. The AUC ranks rows against each other, so it
    is only for a table that is one block.
    """
    stages, weights = [flat(before), flat(after)], rows.weights
    scores: list[Scores] = [criterion.scores(rows, theta) for theta in stages]
    if exact is not None:
        scores[0] = exact
    if not criterion.classifies:
        old, new = (_row_losses(rows, one, criterion.loss, rule) for one in scores)
        return {"mean_loss": PairedMetric.of_mean(old, new, weights, rows.sampling)}
    decisions = [vote_share(one) > 0.5 if rule == "vote" else vote_share(one) for one in scores]
    old, new = (np.abs(rows.y - one) for one in decisions)
    paired = {"accuracy": PairedMetric.of_mean(1 - old, 1 - new, weights, rows.sampling)}
    if with_auc:
        if criterion.scale_free:
            stages = [theta / np.linalg.norm(theta, axis=1, keepdims=True) for theta in stages]
        first, second = (rows.scores(theta.mean(axis=0)) for theta in stages)
        first = first if exact is None else exact.mean()
        paired["auc"] = PairedMetric.of_auc(rows.y, first, second, weights, rows.sampling)
    if criterion.cutoff:  # There the most accurate decisions are not the best.
        costs = row_costs(criterion.costs, rows.y)
        paired["mean_cost"] = PairedMetric.of_mean(costs * old, costs * new, weights, rows.sampling)
    return paired


def _row_losses(rows: Rows, scores: Scores, loss: Loss, rule: str) -> np.ndarray:
    blocks = row_values(rows, scores, loss, "vote" if rule == "vote" else "randomized")
    return np.concatenate([np.empty(0), *(values["mean_loss"][0] for _, values in blocks)])


def merge_pairs(blocks: Sequence[dict[str, PairedMetric]]) -> dict[str, PairedMetric]:
    """The metrics of all the blocks' rows together."""
    assert len(blocks) == 1 or "auc" not in blocks[0], "The blocks' AUCs do not add up."
    return {metric: reduce(add, (block[metric] for block in blocks)) for metric in blocks[0]}


def changes_of(paired: dict[str, PairedMetric], prob: float, weighting: Weighting) -> list[Change]:
    """Each metric's change with its interval, given the weighting of the same rows."""
    return [one.change(metric, prob, weighting.row_scale) for metric, one in paired.items()]


def share_terms(joint: np.ndarray, share: Share) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two classifiers' rates, each as a mean of terms, from counts with a little added.

    ``joint`` ends in the axes (outcome, first decision, second decision). The results are the
    counts, of shape (..., 8); the two rates on them, (2, ...); and the terms, (2, ..., 8), whose
    means are 0 and which say how each kind of row moves each rate.

    Few rows may differ, so some are added where the two disagree, and where they agree, as in
    Agresti and Min (2005) and Bonett and Price (2012).
    """
    outcome, *decisions = np.unravel_index(np.arange(8), (2, 2, 2))
    hit, miss = (
        np.isin(2 * outcome + np.array(decisions), one) for one in (share.hits, share.misses)
    )
    counted = (hit | miss).any(axis=0)
    added = 0.5 * counted
    if share.is_linear:  # One row each way, and half a row of each agreement, over the outcomes.
        added = np.where(decisions[0] == decisions[1], 0.5, 1.0) * counted * 4 / counted.sum()
    counts = joint.reshape(*joint.shape[:-3], 8) * counted + added
    shape = (2, *[1] * (counts.ndim - 1), 8)
    hit, either = hit.reshape(shape), (hit | miss).reshape(shape)
    n = (counts * either).sum(axis=-1, keepdims=True)
    rates = (counts * hit).sum(axis=-1, keepdims=True) / n
    terms = (hit - rates * either) * counts.sum(axis=-1, keepdims=True) / n
    return counts, rates[..., 0], terms


def share_change(metric: str, joint: np.ndarray, share: Share, prob: float) -> Change:
    """The change in a rate from the first classifier of ``joint`` to the second."""
    before, after = (float(one) for one in observed_rates(joint, share)[0])
    counts, _, terms = share_terms(joint, share)
    return _change(metric, before, after, [RowMean.of(terms[1] - terms[0], counts)], prob)


def observed_rates(joint: np.ndarray, share: Share) -> tuple[np.ndarray, np.ndarray]:
    """Each classifier's rate, and the rows that it counts, both of shape (2, ...)."""
    called = np.stack([joint[..., 1, :].sum(axis=-1), joint[..., 1].sum(axis=-1)])
    hits, n = share.observed(np.broadcast_to(joint.sum(axis=(-2, -1)), called.shape), called)
    return hits / np.where(n > 0, n, np.nan), n


def _change(
    metric: str, before: float, after: float, samples: list[RowMean], prob: float
) -> Change:
    """``samples`` are independent."""
    change, least = after - before, min(one.weight for one in samples)
    if least < 2:
        return Change(metric, before, after, change, np.nan, np.nan)
    variance = sum(one.variance / (one.weight - 1) for one in samples)
    half = float(stdtrit(least - 1, (1 + prob) / 2) * np.sqrt(variance))
    return Change(metric, before, after, change, change - half, change + half)
