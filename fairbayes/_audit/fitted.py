"""A posterior's draws, tallied on one block of rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from fairbayes._audit.bins import Bins
from fairbayes._audit.deferred import Deferred
from fairbayes._audit.estimated import bin_counts
from fairbayes._audit.mean_scores import InverseLink, RankedMeans, describe_means
from fairbayes._audit.members import Members
from fairbayes._audit.moments import sum_draws
from fairbayes._audit.ranked import by_outcome
from fairbayes._audit.tallies import Tallies, decision_cells
from fairbayes._audit.weighting import Weighting
from fairbayes._base import checks
from fairbayes._base.rows import Groups, Rows, is_known
from fairbayes._fairness.counts import count_tally, tally_draws
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.scores import Scores, ScoreSource
from fairbayes._losses.base import Loss
from fairbayes.errors import DataError

RULES = ("posterior", "vote", "randomized")


@dataclass(frozen=True, eq=False)
class Scoring:
    """A request for the metrics of a classifier's mean score, or with ``link`` its probability.

    ``source`` has no cut-off taken off. With ``may_wait``, they may be found on first use. That
    holds on to the rows, so it is only for a table that is one block.
    """

    source: ScoreSource
    link: InverseLink | None
    may_wait: bool


def tally_block(
    rows: Rows,
    *,
    source: ScoreSource,
    loss: Loss,
    rules: Collection[str],
    scoring: Scoring | None = None,
) -> Tallies:
    """The totals of the predictors that ``rules`` make of the draws, and of their scores."""
    for rule in rules:
        checks.choice("rule", rule, RULES)
    groups = rows.groups
    if groups is None or sum(map(is_known, groups.pooled().names)) < 2:
        raise DataError("An audit compares groups. Pass a sensitive column with two or more.")
    scores = source.of_rows(rows)
    if rows.chances is not None:
        return _tally_bins(rows, groups, rows.chances, scores, rules, source.shape)
    if loss.task != "classification":
        return Tallies(
            {rule: sum_draws(rows, groups, scores, loss, rule) for rule in rules},
            Weighting.of(rows.copies, groups.codes, len(groups.names)),
            groups.strata,
            shape=source.shape,
            columns=groups.columns,
        )
    tally, voters = tally_draws(rows, groups, scores, by_draw="posterior" in rules), scores.n_draws
    return Tallies(
        {rule: count_tally(rows, groups, tally, voters, rule) for rule in rules},
        Weighting.of(rows.copies, *decision_cells(groups, rows.y, 2 * tally.votes > voters)),
        groups.strata,
        None if scoring is None else _mean_scores(rows, groups, scoring),
        source.shape,
        groups.columns,
    )


def _tally_bins(
    rows: Rows,
    groups: Groups,
    chances: np.ndarray,
    scores: Scores,
    rules: Collection[str],
    shape: tuple[int, int],
) -> Tallies:
    """A classifier's decisions, for groups that are estimated."""
    bins, voters = Bins.of(groups, chances), scores.n_draws
    tally = tally_draws(rows, bins.cells, scores, by_draw="posterior" in rules)
    vote = 2 * tally.votes > voters
    return Tallies(
        {
            rule: bin_counts(
                groups,
                bins,
                count_tally(rows, bins.cells, tally, voters, rule),
                chances,
                rows.y,
                vote if rule == "vote" else tally.votes / voters,
                rows.weights,
                rows.copies,
            )
            for rule in rules
        },
        Weighting.of(rows.copies, *decision_cells(groups, rows.y, vote)),
        groups.strata,
        shape=shape,
        columns=groups.columns,
    )


def _mean_scores(rows: Rows, groups: Groups, scoring: Scoring) -> RankedMeans | Deferred:
    scores, link = scoring.source.of_rows(rows), scoring.link
    weights = by_outcome(rows.y, rows.weights)
    members = rows.sampling and Members.of(rows.sampling, rows.y, rows.weights)
    if not (scoring.may_wait and link and isinstance(scores, LinearScores)):
        return RankedMeans.of(groups, weights, scores, link, members)
    # The design is ours, but the groups can be a view of the user's table.
    own = replace(groups, codes=groups.codes.copy())
    described = describe_means("probability", rows_not_ranked=len(rows))
    return Deferred(
        own.names, described, lambda: RankedMeans.of(own, weights, scores, link, members).ranked
    )
