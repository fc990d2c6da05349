"""The audit of a posterior's draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from fairbayes._audit.deferred import Deferred
from fairbayes._audit.mean_scores import MOST_SCORES, Link, MeanScores
from fairbayes._audit.moments import sum_draws
from fairbayes._audit.ranked import by_outcome
from fairbayes._audit.result import Audit
from fairbayes._base import checks
from fairbayes._base.rows import Rows, Strata
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import Label
from fairbayes._fairness.counts import count_draws
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.scores import ScoreSource
from fairbayes._losses.base import Loss
from fairbayes._tables.columns import warn_of_light_weights
from fairbayes._tables.partitions import Partitions, unnumbered
from fairbayes.errors import DataError

RULES = ("posterior", "vote", "randomized")


@dataclass(frozen=True, eq=False)
class Scoring:
    """A request for the metrics of a classifier's mean score, or with ``link`` its probability.

    ``source`` has no cut-off taken off. With ``may_wait``, they may be found on first use.
    """

    source: ScoreSource
    link: Link | None
    may_wait: bool


@dataclass(frozen=True, eq=False)
class _Part:
    """The totals of some rows: ``Counts`` or ``Moments``."""

    totals: Any
    weighted: bool
    strata: Strata | None
    dropped: int = 0
    scores: MeanScores | None = None


def audit_draws(
    source: ScoreSource,
    rows: Rows | Partitions,
    *,
    loss: Loss,
    rule: str = "posterior",
    prob: float = 0.95,
    random_seed: Seed = 0,
    training: bool = False,
    chosen_on: bool = False,
    constraints: Sequence[Any] = (),
    dropped: int = 0,
    positive: Label | None = None,
    no_ratio: str | None = None,
    notes: Sequence[str] = (),
    scoring: Scoring | None = None,
) -> Audit:
    """Audit the predictor that ``rule`` makes of the draws, and with ``scoring`` their scores."""
    checks.choice("rule", rule, RULES)
    prob, seed = checks.fraction("prob", prob), as_seed(random_seed)
    scoring = scoring if loss.task == "classification" else None
    # A Dask table may be gone, or have changed, by the time that its scores are wanted.
    deferred = _deferred(scoring, rows) if scoring and isinstance(rows, Rows) else None
    summarise = partial(_summarise, source, loss, rule, None if deferred else scoring)
    if isinstance(rows, Partitions):
        each = partial(_summarise_frame, summarise, rows.to_rows)
        part = rows.passes.reduce(partial(unnumbered, each), _merge, "Auditing the rows")
        if rows.sizes:  # They have been counted, and so have those that were dropped.
            part = replace(part, dropped=0)
    else:
        part = summarise(rows)
    if not part.totals.sizes.any():
        raise DataError("There are no rows to audit. Pass some, with weights above 0.")
    if part.weighted and not training:
        warn_of_light_weights(part.totals.sizes.sum(), "The weights")
    scored = None
    if scoring is not None:
        scored = f"the posterior mean {'probability' if scoring.link else 'score'}, under any rule"
        if part.scores and part.scores.coarse:
            scored += f"; to three digits, since over {MOST_SCORES:,} differ"
        elif deferred and isinstance(rows, Rows) and len(rows) > MOST_SCORES:
            scored += f"; to three digits, if over {MOST_SCORES:,} differ"
    return Audit(
        part.totals,
        rule,
        prob,
        seed,
        training=training,
        constraints=tuple(constraints),
        dropped=dropped + part.dropped,
        positive=positive,
        _shape=source.shape if rule == "posterior" else None,
        _weighted=part.weighted,
        _no_ratio=no_ratio,
        _chosen_on=chosen_on,
        _strata=part.strata,
        _remarks=tuple(notes),
        _scores=deferred if part.scores is None else part.scores.ranked,
        _scored=scored,
    )


def _deferred(scoring: Scoring, rows: Rows) -> Deferred | None:
    """The probabilities for later, if they may wait and need only arrays that nobody else holds."""
    scores, groups, link = scoring.source.of_rows(rows), rows.groups, scoring.link
    if not (scoring.may_wait and link and groups and isinstance(scores, LinearScores)):
        return None
    # The design is ours, but outcomes, weights and groups can be views of the user's table.
    own, weights = replace(groups, codes=groups.codes.copy()), by_outcome(rows.y, rows.weights)
    return Deferred(groups.names, lambda: MeanScores.of(own, weights, scores, link).ranked)


def _summarise(
    source: ScoreSource,
    loss: Loss,
    rule: str,
    scoring: Scoring | None,
    rows: Rows,
    dropped: int = 0,
) -> _Part:
    if rows.groups is None or len(rows.groups.pooled().names) < 2:
        raise DataError("An audit compares groups. Pass a sensitive column with two or more.")
    totals: Any
    scores, means = source.of_rows(rows), None
    if loss.task == "classification":
        totals = count_draws(rows, rows.groups, scores, rule)
        if scoring is not None:
            weights, own = by_outcome(rows.y, rows.weights), scoring.source.of_rows(rows)
            means = MeanScores.of(rows.groups, weights, own, scoring.link)
    else:
        totals = sum_draws(rows, rows.groups, scores, loss, rule)
    return _Part(totals, bool((rows.weights != 1).any()), rows.groups.strata, dropped, means)


def _summarise_frame(
    summarise: Callable[..., _Part], to_rows: Callable[[pd.DataFrame], Rows], frame: pd.DataFrame
) -> _Part:
    rows = to_rows(frame)
    return summarise(rows, len(frame) - len(rows))


def _merge(parts: list[_Part]) -> _Part:
    scores = [part.scores for part in parts if part.scores is not None]
    return _Part(
        sum((part.totals for part in parts[1:]), parts[0].totals),
        any(part.weighted for part in parts),
        parts[0].strata,
        sum(part.dropped for part in parts),
        MeanScores.joined(scores) if scores else None,
    )
