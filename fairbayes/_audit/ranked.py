"""Scores in order within each group, and the metrics of scores for two-valued outcomes.

A mean's draws follow those of a rate: a Bayesian bootstrap of the rows, with half a row more at
either extreme. In a small group, the rows that would matter most are the ones not yet seen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from fairbayes._audit.members import Members
from fairbayes._audit.slope import Slope, calibration_slope, why_no_slope
from fairbayes._base.rows import Groups, Sampling
from fairbayes._fairness.clusters import Effective, Ratios
from fairbayes._fairness.intervals import Metric, number_of_draws
from fairbayes._fairness.pooling import Pooling
from fairbayes._fairness.rates import SHARES

SCORE_METRICS = ("auc", "brier", "mean_score", "mean_residual", "calibration_slope")
_ABOVE_ZERO = 1e-12


@dataclass(frozen=True, eq=False)
class Ranked:
    """Each group's distinct scores, rising, one group after another.

    Attributes
    ----------
    starts : ndarray of shape (groups + 1,)
        Where each group's scores begin, and where the last group's end.
    weights : ndarray of shape (scores, 2)
        The weight of the rows with each score and each outcome.
    labelled : bool
        Whether outcomes are known. If not, every row is counted under the outcome 0.
    precision : type
        What a threshold is rounded to: a 32-bit score of 0.7 is below the 64-bit 0.7.
    excess : str
        For given scores that are no probabilities, where they leave 0-1.
    clusters : Members, optional
        With clusters or sampling weights, the rows that have each score.
    threshold : float
        For given scores, the least that makes a positive decision.
    """

    names: tuple[str, ...]
    starts: np.ndarray
    scores: np.ndarray
    weights: np.ndarray
    is_probability: bool
    labelled: bool = True
    precision: type[np.floating] = np.float64
    excess: str = ""
    clusters: Members | None = None
    threshold: float = np.inf

    @property
    def metrics(self) -> tuple[str, ...]:
        if not self.labelled:
            return ("mean_score",)
        return SCORE_METRICS if self.is_probability else ("auc", "mean_score")

    @property
    def codes(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.names)), np.diff(self.starts))

    @property
    def cells(self) -> np.ndarray:
        """The weight in each group with each outcome."""
        return np.array([weights.sum(axis=0) for _, weights in self.by_group()])

    @property
    def sizes(self) -> np.ndarray:
        return self.cells.sum(axis=1)

    def by_group(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(self.scores[a:b], self.weights[a:b]) for a, b in pairwise(self.starts)]

    def scaled(self, factor: float) -> Ranked:
        clusters = self.clusters and self.clusters.scaled(factor)
        return replace(self, weights=self.weights * factor, clusters=clusters)

    def pooled(self, pooling: Pooling) -> Ranked:
        codes = np.take(pooling.codes, self.codes)
        groups, weights = Groups(codes, pooling.names), self.weights * (codes >= 0)[:, None]
        new = rank(groups, self.scores, weights, self.clusters, is_probability=self.is_probability)
        held = {name: getattr(new, name) for name in ("starts", "scores", "weights", "clusters")}
        return replace(self, names=new.names, **held)

    def table(self) -> pd.DataFrame:
        cells = self.cells
        columns = {"n": cells.sum(axis=1)}
        if self.labelled:
            columns |= {"negatives": cells[:, 0], "positives": cells[:, 1]}
        return pd.DataFrame(columns, index=pd.Index(self.names, name="group"))

    def arrays(self) -> list[np.ndarray]:
        return [self.starts, self.scores, self.weights]

    def lacking(self, metric: str, group: int) -> str:
        rows = slice(*self.starts[group : group + 2])
        scores, weights = self.scores[rows], self.weights[rows]
        if not len(scores):
            return "no rows"
        for total, outcome in zip(weights.sum(axis=0), ("negative", "positive"), strict=True):
            if not total:
                return f"no rows whose outcome is {outcome}"
        return why_no_slope(*_log_odds(scores, weights)) or "scores that give no stable slope"

    def worth(self, metric: str) -> Effective | None:
        if self.clusters is None:
            return None
        counted, terms = np.ones((2, *self.weights.shape))
        if metric == "calibration_slope":
            inside = (self.scores > 0) & (self.scores < 1)
            counted[~inside] = terms[~inside] = 0
            terms[inside] = np.concatenate([one.influence for one in self._slopes])
        elif metric == "auc":
            terms = np.concatenate([auc_influence(weights) for _, weights in self.by_group()])
        else:
            terms = _terms(metric, self.scores)
        return self.clusters.effective(terms, counted)

    def ratios(self, metrics: Sequence[str]) -> Ratios:
        """Of the mean score, and of any rates of the decisions at the threshold."""
        members = self.clusters
        if members is None:
            places, outcomes = np.nonzero(self.weights)
            weights = self.weights[places, outcomes]
            rows = Sampling(None, weights), weights, outcomes, places
            members = Members(*rows, self.codes, len(self.names))
        entries = np.add.outer(self.scores >= self.threshold, [0, 2])
        centred = _terms("mean_score", self.scores - np.median(self.scores))
        sums = members.of_terms([*(1.0 * (entries == entry) for entry in range(4)), centred])
        sides = {"mean_score": (np.array([0, 0, 0, 0, 1]), np.array([1, 1, 1, 1, 0]))}
        for rate in set(metrics) - set(sides):
            hits, counted = SHARES[rate].ratio
            sides[rate] = np.append(hits, 0), np.append(counted, 0)
        return Ratios(sums, sides)

    @cached_property
    def _slopes(self) -> list[Slope]:
        """With sampling weights, as if each group had a weight of 1 for each of its scores."""
        groups = self.by_group()
        if self.clusters is not None:
            groups = [(scores, w * len(w) / (w.sum() or 1)) for scores, w in groups]
        return [calibration_slope(*_log_odds(*one)) for one in groups]

    def measure(self, metric: str, seed: int) -> Metric:
        """``metric`` in every group."""
        # The first 16 streams belong to the rates of the same rows.
        rng = np.random.default_rng([seed, 16 + SCORE_METRICS.index(metric)])
        n_draws, worth = number_of_draws(len(self.names), 1), self.worth(metric)
        if metric == "calibration_slope":
            n, slope, error = np.transpose([one[:3] for one in self._slopes])
            if worth:
                n, error = worth.rows, error * np.sqrt(n / np.where(n > 0, worth.rows, 1))
            noise = rng.standard_t(np.maximum(n - 2, 1), (n_draws, len(n)))
            values = Metric(n, slope, slope + error * noise)
            return worth.applied(values, seed) if worth else values
        if worth:
            weights = self.weights * worth.scale[self.codes, None]
            values = replace(self, weights=weights, clusters=None).measure(metric, seed)
            return worth.applied(values, seed)
        if metric == "auc":
            return self._auc(rng, n_draws)
        extremes = _terms(metric, np.array([self.scores.min(), self.scores.max()]))
        low = 0.0 if metric == "brier" else extremes.min()
        found = [RowMean.of(_terms(metric, scores), weights) for scores, weights in self.by_group()]
        n, mean, variance = np.transpose(found)
        draws = _mean_draws(n, mean, variance, (low, extremes.max()), rng, n_draws)
        is_share = metric == "brier" or (metric == "mean_score" and self.is_probability)
        draws = np.maximum(draws, _ABOVE_ZERO) if is_share else draws
        return Metric(n, mean, draws, is_share=is_share)

    def _auc(self, rng: np.random.Generator, n_draws: int) -> Metric:
        """The AUC is a mean over the positives, and also one over the negatives (DeLong, 1988)."""
        found = np.full((2, 3, len(self.names)), np.nan)
        for group, (_, weights) in enumerate(self.by_group()):
            if weights.any(axis=0).all():
                found[..., group] = list(map(RowMean.of, placements(weights).T, weights.T))
        auc = np.clip(found[1, 1], 0, 1)
        first, second = (
            _mean_draws(n, auc, spread, (0, 1), rng, n_draws) for n, _, spread in found
        )
        draws = np.clip(first + second - auc, _ABOVE_ZERO, 1)
        return Metric(np.where(np.isnan(auc), 0, self.sizes), auc, draws, is_share=True)


def _log_odds(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities of 0 and 1 have none, and are left out."""
    inside = (scores > 0) & (scores < 1)
    return logit(scores[inside]), weights[inside]


def _terms(metric: str, scores: np.ndarray) -> np.ndarray:
    """What a row with each score and each outcome adds to a mean."""
    if metric == "mean_score":
        return np.column_stack([scores, scores])
    residuals = np.column_stack([-scores, 1 - scores])
    return residuals**2 if metric == "brier" else residuals


class RowMean(NamedTuple):
    """One term for each row: their total weight, their mean and their variance."""

    weight: float
    mean: float
    variance: float

    @classmethod
    def of(cls, terms: np.ndarray, weights: np.ndarray) -> RowMean:
        weight = float(weights.sum())
        if not weight:
            return cls(0.0, np.nan, np.nan)
        mean = float((terms * weights).sum() / weight)
        return cls(weight, mean, float(((terms - mean) ** 2 * weights).sum() / weight))

    def joined(self, other: RowMean) -> RowMean:
        """Of the rows of both."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weights, means, variances = np.transpose([self, other])
        between = RowMean.of(means, weights)
        return between._replace(variance=between.variance + variances @ weights / between.weight)


def placements(weights: np.ndarray) -> np.ndarray:
    """The AUC's term for a row with each score and outcome, from their weights by rising score.

    It is the share of the other outcome's rows that the row is rightly ranked against.
    """
    below = (np.cumsum(weights, axis=0) - weights / 2) / weights.sum(axis=0)
    return np.column_stack([1 - below[:, 1], below[:, 0]])


def auc_influence(weights: np.ndarray) -> np.ndarray:
    """How a row with each score and outcome moves the AUC, as a term of a mean over all rows."""
    totals = weights.sum(axis=0)
    if not totals.all():
        return np.zeros(weights.shape)
    terms = placements(weights)
    return (terms - terms[:, 1] @ weights[:, 1] / totals[1]) * totals.sum() / totals


def _mean_draws(
    n: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    extremes: tuple[float, float],
    rng: np.random.Generator,
    n_draws: int,
) -> np.ndarray:
    """Draws of each group's mean. For terms of 0 and 1 they are Jeffreys' Beta exactly.

    The bootstrap of the rows themselves is a Beta with Student's variance, so the cost does not
    grow with them.
    """
    low, span = extremes[0], extremes[1] - extremes[0]
    present, shape = ~np.isnan(mean), (n_draws, len(n))
    n = np.where(present, n, 1)
    centre = np.clip(np.nan_to_num(mean - low) / (span or 1), _ABOVE_ZERO, 1 - _ABOVE_ZERO)
    spread = np.maximum(np.nan_to_num(variance) / (span or 1) ** 2 / np.maximum(n - 3, 1), 1e-30)
    size = np.maximum(centre * (1 - centre) / spread - 1, n)
    seen = rng.beta(centre * size, (1 - centre) * size, shape)
    rows, (bottom, top) = rng.standard_gamma(n, shape), rng.standard_normal((2, *shape)) ** 2 / 2
    return np.where(present, low + span * (rows * seen + top) / (rows + bottom + top), np.nan)


def rank(
    groups: Groups,
    scores: np.ndarray,
    weights: np.ndarray,
    members: Members | None = None,
    *,
    is_probability: bool,
) -> Ranked:
    """Rows in any order, with ``weights`` by outcome, of shape (rows, 2)."""
    order = np.flatnonzero(weights.any(axis=1))
    order = order[np.argsort(scores[order])]
    order = order[np.argsort(groups.codes[order].astype(np.int16), kind="stable")]
    codes, scores = groups.codes[order], scores[order]
    is_new = np.ones(len(order), dtype=bool)
    is_new[1:] = (codes[1:] != codes[:-1]) | (scores[1:] != scores[:-1])
    first = np.flatnonzero(is_new)
    starts = np.searchsorted(codes[first], np.arange(len(groups.names) + 1))
    summed = np.add.reduceat(weights[order], first, axis=0)
    if members is not None:
        places = np.full(len(weights), -1)
        places[order] = is_new.cumsum() - 1
        members = members.moved(places, codes[first], len(groups.names))
    return Ranked(groups.names, starts, scores[first], summed, is_probability, clusters=members)


def by_outcome(y: np.ndarray | None, weights: np.ndarray) -> np.ndarray:
    """Each row's weight, in the column of its outcome."""
    positive = weights * (0 if y is None else y > 0)
    return np.column_stack([weights - positive, positive])
