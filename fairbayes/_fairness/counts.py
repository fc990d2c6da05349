"""A classifier's decisions counted by group and outcome, and the rates that follow.

A rate's draws are a Bayesian bootstrap of the rows with one more hit and one more miss of
Gamma(1/2) weight. For decisions of 0 and 1 that is exactly Beta(hits + 1/2, misses + 1/2).
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from fairbayes._base.rows import Groups, Rows, Sampling
from fairbayes._fairness.cells import cell_codes, cell_sums, least_rarer_share
from fairbayes._fairness.claims import Claim
from fairbayes._fairness.clusters import ClusterSums, Effective, Summation
from fairbayes._fairness.intervals import Metric, number_of_draws
from fairbayes._fairness.pairwise import Bound, Terms, bound_rates, chernoff_tail, unbounded
from fairbayes._fairness.pooling import Pooling
from fairbayes._fairness.rates import METRICS, SHARES, confusion
from fairbayes._fairness.scores import Scores, Tally

_SHARE_BINS = 18
# Without outcomes to compare with, decisions this rare are nearly constant.
_RARE_DECISION = 0.01


@dataclass(frozen=True, eq=False)
class Counts:
    """All that an audit needs of the rows. Counts of separate rows add up.

    Attributes
    ----------
    rows : ndarray of shape (groups, 2)
        The weight of the rows in each group with each outcome.
    positive : ndarray of shape (classifiers, groups, 2)
        The part of it that each classifier calls positive.
    votes : ndarray of shape (3, bins, groups, 2), optional
        For the randomised rule: the rows' weights times their votes to the powers 0, 1 and 2, in
        bins of the vote share. ``voters`` is the number of draws that voted.
    labelled : bool
        Whether outcomes are known. If not, every row is counted under the outcome 0.
    majority : float, optional
        The weight that the draws' vote calls positive, if the classifiers are the draws.
    terms : {"decisions", "shares", "weighted"}
        What a row adds to ``positive``, which decides the bounds that hold.
    clusters : ClusterSums, optional
        With clusters or sampling weights, the confusion table's entries over all the classifiers.
    """

    names: tuple[str, ...]
    rows: np.ndarray
    positive: np.ndarray
    votes: np.ndarray | None = None
    voters: int = 1
    labelled: bool = True
    majority: float | None = None
    terms: Terms = "decisions"
    clusters: ClusterSums | None = None
    _masses: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(METRICS) if self.labelled else ("selection_rate",)

    @property
    def sizes(self) -> np.ndarray:
        return self.rows.sum(axis=1)

    def __add__(self, other: Counts) -> Counts:
        clusters = self.clusters and other.clusters and self.clusters + other.clusters
        total = replace(self, rows=self.rows + other.rows, clusters=clusters)
        if self.majority is not None and other.majority is not None:
            total = replace(total, majority=self.majority + other.majority)
        if self.votes is None or other.votes is None:
            return replace(total, positive=self.positive + other.positive)
        votes = self.votes + other.votes
        return replace(total, positive=_expected(votes, self.voters), votes=votes)

    def scaled(self, factor: float) -> Self:
        """The counts of a table with the same proportions and ``factor`` times the rows."""
        majority = None if self.majority is None else self.majority * factor
        clusters = self.clusters and self.clusters.scaled(factor)
        return replace(self.times(np.array([factor])), majority=majority, clusters=clusters)

    def times(self, factors: np.ndarray) -> Self:
        """Of independent rows, with each position's weights multiplied by its own factor."""
        by = factors[:, None]
        rows, votes = self.rows * by, None if self.votes is None else self.votes * by
        return replace(self, rows=rows, positive=self.positive * by, votes=votes, clusters=None)

    def pooled(self, pooling: Pooling) -> Self:
        return replace(
            self,
            names=pooling.names,
            rows=pooling.sums(self.rows),
            positive=pooling.sums(self.positive, 1),
            votes=None if self.votes is None else pooling.sums(self.votes, 2),
            clusters=self.clusters and self.clusters.pooled(pooling),
        )

    def table(self) -> pd.DataFrame:
        """Rows by group and outcome."""
        columns = {"n": self.sizes}
        if self.labelled:
            columns |= {"negatives": self.rows[:, 0], "positives": self.rows[:, 1]}
        return pd.DataFrame(columns, index=pd.Index(self.names, name="group"))

    def arrays(self) -> list[np.ndarray]:
        return [self.rows, self.positive]

    def near_constant(self) -> list[str]:
        """A sentence if almost every row gets the same decision, and otherwise none."""
        n = self.sizes.sum()
        whose, positive = "The", float(self.positive.mean(axis=0).sum() / n)
        if self.majority is not None:
            whose, positive = "The vote's", float(self.majority / n)
        rare, share = int(positive < 0.5), min(positive, 1 - positive)
        least = least_rarer_share(self.rows[:, 1].sum() / n)
        if share > (least if self.labelled else _RARE_DECISION):
            return []
        return [
            f"{whose} decisions are nearly constant: {1 - share:.1%} of the rows are called "
            f"{'negative' if rare else 'positive'}. Treating everyone alike makes gaps small "
            "without making a classifier useful."
        ]

    def lacking(self, metric: str, group: int) -> str:
        """What a group lacks when ``metric`` is undefined in it."""
        return SHARES[metric].lacking if self.sizes[group] else "no rows"

    def observed(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """Each group's hits and the rows counted, averaged over the classifiers."""
        return SHARES[metric].observed(self.rows, self.positive.mean(axis=0))

    def worth(self, metric: str) -> Effective | None:
        return self.clusters and self.clusters.effective(*SHARES[metric].ratio)

    def effective(self, claim: Claim, tail: float | None = None) -> Effective | None:
        return self.clusters and self.clusters.of_claim(claim, tail, *SHARES[claim.statistic].ratio)

    def _estimates(self, claim: Claim) -> tuple[np.ndarray, np.ndarray]:
        hits, n = map(claim.by_group, self.observed(claim.statistic))
        return hits / np.where(n > 0, n, np.nan), n

    def estimates(self, claim: Claim) -> tuple[np.ndarray, np.ndarray]:
        (values, n), effective = self._estimates(claim), self.effective(claim)
        return values, n if effective is None else effective.rows

    def bound(self, claim: Claim, tail: float, pairs: np.ndarray | None = None) -> Bound:
        """Exact for decisions, and otherwise Chernoff's. With ``clusters`` it is approximate."""
        (values, n), whole = self._estimates(claim), self.terms == "decisions"
        if effective := self.effective(claim, tail):
            n = effective.rows / (effective.opposition if claim.tolerance.is_pairwise else 1)
        if (claim.may_be_undefined and not n.all()) or (effective and effective.too_few.any()):
            return unbounded(n)
        tail = tail if whole else chernoff_tail(tail, claim.metric, self.terms)
        hits = np.nan_to_num(values) * n
        return bound_rates(hits, n, claim.tolerance, tail, whole=whole, among=pairs)

    def measure(self, metric: str, seed: int) -> Metric:
        """``metric`` in every group. Its draws do not depend on what else was asked before."""
        if worth := self.worth(metric):
            values = self.times(worth.scale).measure(metric, seed)
            return worth.applied(values, seed, self.centres(metric))
        hits, n = self.observed(metric)
        estimate = hits / np.where(n > 0, n, np.nan)
        draws = np.where(n > 0, self.draws(metric, seed), np.nan)
        is_beta = self.votes is None and len(self.positive) == 1
        return Metric(n, estimate, draws, is_share=True, is_beta=is_beta)

    def centres(self, metric: str) -> np.ndarray:
        """The rate under each classifier, of shape (classifiers, groups)."""
        hits, n = SHARES[metric].observed(*np.broadcast_arrays(self.rows, self.positive))
        return np.divide(hits, n, out=np.full(n.shape, 0.5), where=n > 0)

    def draws(self, metric: str, seed: int, pooling: Pooling | None = None) -> np.ndarray:
        """Of a rate of independent rows. One bootstrap serves every rate and every pooling."""
        if seed not in self._masses:
            self._masses[seed] = self.bootstrap(np.random.default_rng([seed, 0]))
        masses, sides = self._masses[seed], []
        masses = pooling.sums(masses, 1) if pooling else masses
        stream = [code + 2 for code in pooling.codes] if pooling else []
        for entries in (SHARES[metric].hits, SHARES[metric].misses):
            # Seeded by the entries, so that a rate and its complement sum to 1 in every draw.
            rng = np.random.default_rng([seed, sum(1 << entry for entry in entries), *stream])
            half_a_row = rng.standard_normal(masses.shape[:2]) ** 2 / 2
            sides.append(sum(masses[..., entry] for entry in entries) + half_a_row)
        return sides[0] / (sides[0] + sides[1])

    def bootstrap(self, rng: np.random.Generator) -> np.ndarray:
        """Draws of the confusion table, of shape (draws, groups, 4)."""
        n_draws = number_of_draws(len(self.names), len(self.positive))
        if self.votes is None:
            table = confusion(self.rows, self.positive)
            repeats = n_draws // len(table)
            return rng.standard_gamma(table, (repeats, *table.shape)).reshape(n_draws, -1, 4)
        # The rows of a bin share one Gamma weight. How it divides among them is independent of
        # its size and matters little, so a normal term with the right variance stands in for that.
        total, positive, variance = np.zeros((3, n_draws, *self.rows.shape))
        for weight, first, second in self.votes.swapaxes(0, 1):
            divisor = np.where(weight > 0, weight, 1)
            share = first / divisor / self.voters
            within = np.maximum(second / divisor / self.voters**2 - share**2, 0)
            mass = rng.standard_gamma(weight, total.shape)
            total += mass
            positive += mass * share
            variance += mass**2 * within / (weight + 1)
        positive += np.sqrt(variance) * rng.standard_normal(total.shape)
        return confusion(total, positive)


def count_decisions(
    groups: Groups,
    y: np.ndarray | None,
    decisions: np.ndarray,
    weights: np.ndarray,
    sampling: Sampling | None = None,
) -> Counts:
    """The counts of one classifier, from its decisions 0 and 1 or its chances of a 1."""
    rows, positive = cell_sums(groups, y, weights), cell_sums(groups, y, weights * decisions)[None]
    clusters = sampling and count_by_cluster(groups, y, decisions, weights, sampling)
    return Counts(groups.names, rows, positive, labelled=y is not None, clusters=clusters)


def count_by_cluster(
    groups: Groups,
    y: np.ndarray | None,
    decisions: np.ndarray,
    weights: np.ndarray,
    sampling: Sampling,
) -> ClusterSums:
    """Each cluster's confusion table."""
    summation = Summation(sampling, groups.codes, len(groups.names), weights)
    outcomes, called = np.zeros(len(weights), dtype=bool) if y is None else y > 0, decisions > 0
    if np.array_equal(called, decisions):
        return summation.of_kinds(2 * outcomes.view(np.uint8) + called, 4)
    entries = [rows * one for rows in (~outcomes, outcomes) for one in (1 - decisions, decisions)]
    return summation.of_terms(entries, are_kinds=True)


def tally_draws(rows: Rows, groups: Groups, scores: Scores, *, by_draw: bool) -> Tally:
    """The rows' votes, which serve every rule but "posterior"; and ``by_draw``, that one too."""
    if not by_draw:
        return scores.tally()
    return scores.tally(cell_codes(groups, rows.y), 2 * len(groups.names), rows.weights)


def count_draws(rows: Rows, groups: Groups, scores: Scores, rule: str) -> Counts:
    """The counts of the predictor that ``rule`` makes of the draws."""
    tally = tally_draws(rows, groups, scores, by_draw=rule == "posterior")
    return count_tally(rows, groups, tally, scores.n_draws, rule)


def count_tally(rows: Rows, groups: Groups, tally: Tally, voters: int, rule: str) -> Counts:
    """The same, from the tally of so many ``voters``."""
    cells, totals = cell_codes(groups, rows.y), cell_sums(groups, rows.y, rows.weights)
    size = totals.size
    votes = tally.votes
    majority = float(rows.weights @ (2 * votes > voters))
    if rule == "vote":
        return count_decisions(groups, rows.y, 2 * votes > voters, rows.weights, rows.sampling)
    clusters = rows.sampling and count_by_cluster(
        groups, rows.y, votes / voters, rows.weights, rows.sampling
    )
    if rule == "posterior":
        positive = tally.counts.reshape(voters, -1, 2)
        return Counts(groups.names, totals, positive, majority=majority, clusters=clusters)
    # Unanimous rows have the first and last bins to themselves.
    bins = np.where(votes == 0, 0, 1 + votes * (_SHARE_BINS - 2) // voters)
    powers = [
        np.bincount(bins * size + cells, rows.weights * votes**power, _SHARE_BINS * size)
        for power in range(3)
    ]
    binned = np.reshape(powers, (3, _SHARE_BINS, -1, 2))
    return Counts(
        groups.names,
        totals,
        _expected(binned, voters),
        binned,
        voters,
        majority=majority,
        terms="shares",
        clusters=clusters,
    )


def _expected(votes: np.ndarray, voters: int) -> np.ndarray:
    return votes[1].sum(axis=0, keepdims=True) / voters
