"""Whether the rows show that a tolerance is kept, show that it is broken, or show neither."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairbayes._audit.comparison import Comparison
from fairbayes._audit.established import established, needs_care
from fairbayes._audit.standardised import Standardised
from fairbayes._audit.summary import some
from fairbayes._base import bisection
from fairbayes._base.display import Description, Displayed
from fairbayes._fairness.intervals import Interval
from fairbayes._fairness.notions import (
    MeanScoreParity,
    Notion,
    RateParity,
)
from fairbayes._fairness.tolerances import Notions, as_list, metrics_of, tolerance_of
from fairbayes._report.content import in_words
from fairbayes.errors import ParameterError

_WITHHELD = {
    "training": (
        "The model was fitted to these rows, so they cannot show that the tolerance is kept. "
        "Audit held-out rows."
    ),
    "validation": (
        "The fit was chosen on these rows, so an audit of them cannot show that the tolerance is "
        "kept. Its evidence allows for that choice: see fit.evidence."
    ),
}


@dataclass(frozen=True, eq=False)
class _Claim:
    """That one metric's range is at most ``tolerance``, or its ratio at least that."""

    label: str
    metric: str
    measure: str
    tolerance: float
    blocks: np.ndarray


@dataclass(frozen=True, eq=False)
class _Finding:
    """A claim's interval over the groups where it is defined, and what that shows."""

    claim: _Claim
    interval: Interval
    undefined: list[str]

    @property
    def outcome(self) -> str:
        _, lower, upper = self.interval
        tolerance = self.claim.tolerance
        if self.claim.measure == "ratio":
            kept, broken = lower >= tolerance, upper < tolerance
        else:
            kept, broken = upper <= tolerance, lower > tolerance
        return "violated" if broken else "met" if kept and not self.undefined else "inconclusive"

    def sentence(self, prob: float) -> str:
        claim, (estimate, lower, upper) = self.claim, self.interval
        metric = in_words(claim.label)
        lacking = ""
        if self.undefined:
            lacking = f"The {metric} is undefined in some groups: {some(self.undefined)}. "
        if np.isnan(estimate):
            return lacking.strip() or f"A {metric} is below 0, so the groups have no ratio."
        if claim.measure == "ratio":
            said, allowed = f"The smallest {metric} over the largest", "at least"
        else:
            said, allowed = f"The gap in {metric}", "at most"
        if len(claim.blocks) > 1:
            said += " within a stratum, at its worst,"
        return (
            f"{lacking}{said}{' among the others' if lacking else ''} is {estimate:.3g} "
            f"({prob * 100:g}% interval {lower:.3g} to {upper:.3g}), and must be {allowed} "
            f"{claim.tolerance:.3g}."
        )


class Verdict(Displayed, str):
    """Equal to ``"met"``, ``"violated"`` or ``"inconclusive"``. It refuses to be a bool.

    It is a statistical finding about one tolerance, and not a legal one.

    Attributes
    ----------
    reason : str
        The finding in plain words.
    more_rows : int or None
        For an inconclusive verdict, roughly how many more rows like these would settle it if the
        estimates stayed as they are. None if it is settled, or if no number would.
    table : DataFrame
        Each gap that was judged, with its interval. The ends that could show a tolerance broken
        allow for there being several gaps; those that could show it kept have no need to.
    """

    _comparison: Comparison
    _findings: list[_Finding]
    _prob: float
    _used: str
    _subject: list[tuple[str, str]]
    _cautions: list[str]
    _given: bool

    def __bool__(self) -> bool:
        raise TypeError(
            "A verdict is 'met', 'violated' or 'inconclusive', so it is neither true nor false. "
            "Compare it: verdict == 'met'."
        )

    @cached_property
    def more_rows(self) -> int | None:
        undefined = any(finding.undefined for finding in self._findings)
        if self != "inconclusive" or self._used or undefined:
            return None
        claims = [finding.claim for finding in self._findings]

        def settles(factor: float) -> bool:
            larger = self._comparison.scaled(factor)
            return _overall(_find(larger, claims, self._prob)) != "inconclusive"

        return bisection.more_rows(settles, self._comparison.totals.sizes.sum())

    @property
    def reason(self) -> str:
        found = (finding.sentence(self._prob) for finding in self._findings)
        return " ".join([*self._established(), *found, self._conclusion(), *self._cautions])

    def _established(self) -> list[str]:
        """What comes before the estimates, where they would mislead by themselves."""
        sentences = []
        for finding in self._findings:
            claim = finding.claim
            if finding.outcome == "met" or np.isnan(finding.interval.estimate):
                continue
            if needs_care(self._comparison, claim.metric, claim.measure, claim.blocks):
                found = established(
                    self._comparison,
                    claim.metric,
                    claim.blocks,
                    1 - self._prob,
                    measure=claim.measure,
                    claims=len(self._findings),
                    label=claim.label,
                )
                sentences.append(found.sentence)
        return sentences

    def _conclusion(self) -> str:
        if self == "met" and self._given:
            return (
                "These rows show that the tolerance is kept, provided that they are new to the "
                "model: it must not have been fitted or tuned on them."
            )
        if self == "met":
            return "These rows show that the tolerance is kept."
        if self == "violated":
            return "These rows show that the tolerance is exceeded."
        if self._used:
            return _WITHHELD[self._used]
        if any(finding.undefined for finding in self._findings):
            remedy = "or leave those groups out with exclude="
            if self._comparison.layout.strata or isinstance(self._comparison.totals, Standardised):
                remedy = "merge those strata with others, or audit the other strata by themselves"
            return f"A group that lacks a value is never counted as fair. Add such rows, {remedy}."
        if any(np.isnan(finding.interval.estimate) for finding in self._findings):
            return "Judge a difference instead, with max_gap=."
        if self.more_rows is None:
            return (
                "These rows cannot tell, and more are unlikely to: the estimate is at the "
                "tolerance, or the posterior's own draws lie on both sides of it."
            )
        return (
            f"These rows cannot tell. About {self.more_rows:,} more like them would settle it, if "
            "the estimates stayed as they are."
        )

    @property
    def table(self) -> pd.DataFrame:
        records = [
            {
                "metric": finding.claim.label,
                "measure": "min_ratio" if finding.claim.measure == "ratio" else "gap",
                "tolerance": finding.claim.tolerance,
                **finding.interval._asdict(),
                "verdict": _withhold(finding.outcome, self._used),
            }
            for finding in self._findings
        ]
        return pd.DataFrame(records)

    def _describe(self) -> Description:
        return Description(f"Verdict: {self!s}", self._subject, self.table, [self.reason])


def judge(
    comparison: Comparison,
    constraint: Notions,
    *,
    prob: float,
    used: str,
    subject: list[tuple[str, str]],
    cautions: list[str],
    given: bool,
) -> Verdict:
    """The verdict on a notion, or on all of a list at once.

    ``used`` is "training" or "validation" if the rows were those, and otherwise empty.
    ``given`` is whether the decisions are someone else's, whose training rows are not known.
    """
    notions = as_list(constraint)
    if not notions:
        raise ParameterError("The list of constraints is empty. Pass a notion with a tolerance.")
    claims = [claim for notion in notions for claim in _claims(notion, comparison, given)]
    findings = _find(comparison, claims, prob)
    verdict = Verdict(_withhold(_overall(findings), used))
    verdict._comparison, verdict._findings = comparison, findings
    verdict._prob, verdict._used = prob, used
    verdict._cautions, verdict._given = cautions, given
    verdict._subject = [("constraint", ", ".join(map(repr, notions))), *subject]
    return verdict


def _withhold(outcome: str, used: str) -> str:
    return "inconclusive" if used and outcome == "met" else outcome


def _overall(findings: list[_Finding]) -> str:
    outcomes = {finding.outcome for finding in findings}
    return next(worst for worst in ("violated", "inconclusive", "met") if worst in outcomes)


def _find(comparison: Comparison, claims: list[_Claim], prob: float) -> list[_Finding]:
    findings = []
    for claim in claims:
        # The groups in which it is defined can still show that the tolerance is broken.
        interval = comparison.among_defined(
            claim.metric, claim.measure, claim.blocks, 1 - prob, len(claims)
        )
        reasons = comparison.undefined(claim.metric)
        undefined = [reasons[at] for at in claim.blocks.flat if at in reasons]
        if isinstance(comparison.totals, Standardised):
            undefined = comparison.totals.omitted(claim.metric)
        findings.append(_Finding(claim, interval, undefined))
    return findings


def _claims(notion: Notion, comparison: Comparison, given: bool) -> list[_Claim]:
    if not isinstance(notion, Notion):
        raise ParameterError(
            f"A verdict needs a fairness notion, not {notion!r}. Pass one such as "
            "fb.FalsePositiveRateParity(max_gap=0.05)."
        )
    measure, tolerance = tolerance_of(notion, "judge")
    is_regression = "mean_loss" in comparison.metrics
    if is_regression and isinstance(notion, RateParity):
        raise ParameterError(
            f"{notion!r} compares a classifier's rates, but this audit is of a regression. "
            "Pass fb.MeanPredictionParity(min_ratio=...)."
        )
    # A fit's mean probability is not what these notions bound when it is projected.
    has_means = is_regression or (given and "mean_score" in comparison.metrics)
    if not has_means and not isinstance(notion, RateParity):
        raise ParameterError(
            f"{notion!r} compares means, but this audit is of a classifier's decisions. Pass a "
            "notion of rates, such as fb.FalsePositiveRateParity(max_gap=0.05)."
        )
    if isinstance(notion, RateParity) and "selection_rate" not in comparison.metrics:
        raise ParameterError(
            f"{notion!r} compares decisions, but this audit has only scores. Audit with "
            "threshold=, or pass fb.MeanPredictionParity(max_gap=...) to judge the mean scores."
        )
    blocks = comparison.layout.blocks(notion.exclude)
    if isinstance(notion, MeanScoreParity) and notion.among != "all":
        if not is_regression:
            raise ParameterError("An audit's mean score is over all rows. Pass among='all'.")
        if notion.among is not None:
            raise ParameterError(f"A regression has no {notion.among}. Pass among='all'.")
    metrics = metrics_of(notion)
    if not is_regression and not isinstance(notion, RateParity):
        metrics = {"mean_score": "mean_score"}
    return [
        _Claim(label, comparison.name_of(metric), measure, tolerance, blocks)
        for label, metric in metrics.items()
    ]
