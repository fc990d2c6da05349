"""A policy as the clauses that an audit judges, and what the rows show about each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from fairbayes._audit.basis import few_clusters
from fairbayes._audit.comparison import Comparison
from fairbayes._audit.standardised import Standardised
from fairbayes._audit.summary import some
from fairbayes._fairness.claims import Claim, claims_of
from fairbayes._fairness.intervals import Interval
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import (
    Notions,
    as_list,
    by_columns,
    columns_of,
    compares,
    outcomes_of,
    required_tolerances,
)
from fairbayes._fairness.pooling import Pooling, known_only, pooling_by
from fairbayes._fairness.tolerance import Tolerance
from fairbayes._report.content import in_words
from fairbayes.errors import ParameterError


@dataclass(frozen=True, eq=False)
class Clause:
    """The claims of one metric and tolerance in every stratum, which are judged by the worst.

    ``claim`` is the first of them, and ``metric`` is what the audit calls it. Its pooling
    leaves out the rows of unknown group, which ``with_unknown`` keeps.
    """

    claim: Claim
    label: str
    metric: str
    blocks: np.ndarray
    with_unknown: Pooling | None

    @property
    def subject(self) -> str:
        """The metric and any attribute, in words."""
        return in_words(self.label) + by_columns(self.claim.by)


@dataclass(frozen=True, eq=False)
class Judgement:
    """A clause's interval over the groups where it is defined, and what that shows.

    ``comparison`` has the clause's own groups.
    """

    clause: Clause
    comparison: Comparison
    interval: Interval
    undefined: list[str]

    @property
    def tolerance(self) -> Tolerance:
        return self.clause.claim.tolerance

    @property
    def outcome(self) -> str:
        misses = self.tolerance.shortfall(np.array(self.interval[1:]))
        if (misses > 0).all():
            return "violated"
        is_shown = (misses <= 0).all() and not self.undefined and not self.few_clusters
        return "met" if is_shown else "inconclusive"

    @property
    def few_clusters(self) -> str:
        return few_clusters(self.comparison, [self.clause.metric], self.clause.blocks.ravel())

    @property
    def figure(self) -> str:
        return self.tolerance.phrase.format(self.clause.subject)

    def sentence(self, prob: float) -> str:
        tolerance, (estimate, lower, upper) = self.tolerance, self.interval
        metric = self.clause.subject
        lacking = ""
        if self.undefined:
            lacking = f"The {metric} is undefined in some groups: {some(self.undefined)}. "
        if np.isnan(estimate):
            return lacking.strip() or f"A {metric} is below 0, so the groups have no ratio."
        figure = self.figure
        if len(self.clause.blocks) > 1:
            figure += " within a stratum, at its worst,"
        return (
            f"{lacking}{figure[0].upper()}{figure[1:]}{' among the others' if lacking else ''} is "
            f"{estimate:.3g} ({prob * 100:g}% interval {lower:.3g} to {upper:.3g}), and must be "
            f"{tolerance.limit_in_words} {tolerance.value:.3g}."
        )


def overall(findings: list[Judgement]) -> str:
    """The worst of their outcomes."""
    outcomes = {finding.outcome for finding in findings}
    return next(worst for worst in ("violated", "inconclusive", "met") if worst in outcomes)


def find(whole: Comparison, clauses: list[Clause], prob: float) -> list[Judgement]:
    """What the rows show about each clause, with the chance of an error shared among them."""
    findings = []
    for clause in clauses:
        comparison = whole.pooled(clause.claim.pooling)
        # The groups in which it is defined can still show that the tolerance is broken.
        interval = comparison.among_defined(
            clause.metric, clause.claim.tolerance, clause.blocks, 1 - prob, len(clauses)
        )
        reasons = comparison.undefined(clause.metric)
        undefined = [reasons[at] for at in clause.blocks.flat if at in reasons]
        if isinstance(comparison.totals, Standardised):
            undefined = comparison.totals.omitted(clause.metric)
        findings.append(Judgement(clause, comparison, interval, undefined))
    return findings


def clauses_of(constraint: Notions, comparison: Comparison, given: bool) -> list[Clause]:
    """Those of a notion or a list. ``given`` is whether the predictions are someone else's."""
    notions = as_list(constraint)
    if not notions:
        raise ParameterError("The list of constraints is empty. Pass a notion with a tolerance.")
    return [one for notion in notions for one in _clauses(notion, comparison, given)]


def _clauses(notion: Notion, comparison: Comparison, given: bool) -> list[Clause]:
    _check_notion(notion, comparison, given)
    layout, clauses = comparison.layout, []
    by = pooling_by(columns_of(notion), comparison.columns, layout.names, layout.strata)
    pooling = known_only(layout.names, layout.strata, by)
    own, columns = pooling or layout, columns_of(notion) if by else comparison.columns
    claims = claims_of([notion], own.names, own.strata, columns=columns)
    for _, alike in groupby(claims, lambda claim: (claim.label, claim.tolerance)):
        first, *others = alike
        label, metric = first.label, first.metric
        if first.share is None and "mean_loss" not in comparison.metrics:
            label = metric = "mean_score"  # Someone else's classifier predicts its scores.
        blocks = np.array([claim.positions for claim in (first, *others)])
        claim = replace(first, pooling=pooling)
        clauses.append(Clause(claim, label, comparison.name_of(metric), blocks, by))
    return clauses


def _check_notion(notion: Notion, comparison: Comparison, given: bool) -> None:
    """Refuse a notion that this audit cannot judge."""
    if not isinstance(notion, Notion):
        raise ParameterError(
            f"A verdict needs a fairness notion, not {notion!r}. Pass one such as "
            "fb.FalsePositiveRateParity(max_gap=0.05)."
        )
    required_tolerances(notion, "judge")
    is_regression, of_rates = "mean_loss" in comparison.metrics, compares(notion) == "decisions"
    if is_regression and of_rates:
        raise ParameterError(
            f"{notion!r} compares a classifier's rates, but this audit is of a regression. "
            "Pass fb.MeanPredictionParity(min_ratio=...)."
        )
    # A fit's mean probability is not what these notions bound when it is projected.
    has_means = is_regression or (given and "mean_score" in comparison.metrics)
    if not has_means and not of_rates:
        raise ParameterError(
            f"{notion!r} compares means, but this audit is of a classifier's decisions. Pass a "
            "notion of rates, such as fb.FalsePositiveRateParity(max_gap=0.05)."
        )
    if of_rates and "selection_rate" not in comparison.metrics:
        raise ParameterError(
            f"{notion!r} compares decisions, but this audit has only scores. Audit with "
            "threshold=, or pass fb.MeanPredictionParity(max_gap=...) to judge the mean scores."
        )
    if (among := outcomes_of(notion, classifies=not is_regression)) != "all":
        if is_regression:
            raise ParameterError(f"A regression has no {among}. Pass among='all'.")
        raise ParameterError("An audit's mean score is over all rows. Pass among='all'.")
