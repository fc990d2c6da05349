"""Whether the rows show that a tolerance is kept, show that it is broken, or show neither."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
import pandas as pd

from fairbayes._audit.basis import Basis
from fairbayes._audit.comparison import Comparison
from fairbayes._audit.established import established, needs_care
from fairbayes._audit.judgement import Judgement, clauses_of, find, overall
from fairbayes._audit.probability import (
    LEANS_ON_THE_PRIOR,
    Probability,
    leans_on_the_prior,
    probability_of,
)
from fairbayes._audit.standardised import Standardised
from fairbayes._audit.unknown import reach
from fairbayes._base import bisection
from fairbayes._base.display import Description, Displayed
from fairbayes._base.messages import counted
from fairbayes._fairness.policy import (
    Notions,
    as_list,
)
from fairbayes._fairness.tolerance import Tolerance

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


class Verdict(Displayed, str):
    """Equal to ``"met"``, ``"violated"`` or ``"inconclusive"``. It refuses to be a bool.

    It is a statistical finding about one tolerance, and not a legal one.

    Attributes
    ----------
    reason : str
        The finding in plain words.
    probability : float
        The posterior probability, given these rows, that every clause holds at once in the
        population. It does not decide the verdict, and is not the confidence of ``Fit.meet``. It
        is NaN where the rows cannot give one, and ``reason`` then says why.
    more_rows : int or None
        For an inconclusive verdict, roughly how many more rows like these would settle it if the
        estimates stayed as they are. None if it is settled, or if no number would. With clusters,
        it is a number of clusters.
    table : DataFrame
        Each figure that was judged, with its interval, and ``by`` if a notion has that.
        The ends that could show a tolerance broken
        allow for there being several gaps; those that could show it kept have no need to.
        ``unknown_lower`` and ``unknown_upper`` are how far any rows of unknown group could move
        the estimate.

    Notes
    -----
    ``more_rows`` is None if 10,000 times the rows would not do: the estimate is at the tolerance
    or, under the posterior rule, the draws lie on both sides of it.

    The probability's Monte Carlo error is under 0.01. Clauses count the same rows, so they are
    drawn together: by one Bayesian bootstrap of the confusion tables or, with clusters, sampling
    weights or means, by a normal copula. It is NaN where a figure is undefined, clusters are too
    few, or too little is known of estimated groups; and, for independent rows, where a policy is on
    both the mean score and the mean prediction of a model with a link or offset.
    """

    _comparison: Comparison
    _findings: list[Judgement]
    _prob: float
    _used: str
    _withheld: str
    _subject: list[tuple[str, str]]
    _cautions: list[str]
    _given: bool
    _rows: float
    _basis: Basis | None
    _unknown: int

    def __bool__(self) -> bool:
        raise TypeError(
            "A verdict is 'met', 'violated' or 'inconclusive', so it is neither true nor false. "
            "Compare it: verdict == 'met'."
        )

    @cached_property
    def more_rows(self) -> int | None:
        undefined = any(finding.undefined for finding in self._findings)
        if self != "inconclusive" or self._withheld or undefined:
            return None
        clauses = [finding.clause for finding in self._findings]

        def settles(factor: float) -> bool:
            larger = self._comparison.scaled(factor)
            return overall(find(larger, clauses, self._prob)) != "inconclusive"

        return bisection.more_rows(settles, self._clusters or self._rows)

    @property
    def probability(self) -> float:
        return self._probability.value

    @cached_property
    def _probability(self) -> Probability:
        if self._basis and self._basis.withheld:
            return Probability(np.nan, "the rows say too little about the estimated groups")
        return probability_of(self._comparison, self._findings)

    @property
    def _probability_note(self) -> str | None:
        """What keeps a low probability from being taken for a finding."""
        is_low = self != "violated" and self.probability < self._prob
        return LEANS_ON_THE_PRIOR if is_low and leans_on_the_prior(self._findings) else None

    @property
    def _clusters(self) -> int | None:
        return self._basis and self._basis.clusters

    @property
    def reason(self) -> str:
        established = filter(None, map(self._established, self._findings))
        found = (finding.sentence(self._prob) for finding in self._findings)
        few = filter(None, dict.fromkeys(finding.few_clusters for finding in self._findings))
        concluded = [self._conclusion(), self._probability.sentence(self._used)]
        concluded += filter(None, [self._probability_note])
        return " ".join([*established, *found, *few, *concluded, *self._qualifications])

    @property
    def _qualifications(self) -> list[str]:
        design = self._basis.cautions if self._basis else []
        if self == "violated" and self._basis and self._basis.withheld:
            design = [self._basis.withheld, *design]
        unknown = filter(None, [" ".join(self._about_unknown())])
        return [*unknown, *design, *self._cautions]

    @cached_property
    def _reaches(self) -> list[tuple[float, float] | None]:
        clauses = (finding.clause for finding in self._findings)
        return [
            reach(
                self._comparison.pooled(one.with_unknown),
                one.metric,
                one.claim.tolerance,
                one.claim.groups,
            )
            if self._unknown
            else None
            for one in clauses
        ]

    def _about_unknown(self) -> list[str]:
        if not self._unknown:
            return []
        sentences = [
            "This is about those whose group is known: that of "
            f"{counted(self._unknown, 'row')} is not."
        ]
        for finding, ends in zip(self._findings, self._reaches, strict=True):
            if ends is not None and math.isclose(*ends):
                sentences.append(f"They could not move the estimate of {finding.figure}.")
            elif ends is not None:
                sentences.append(
                    f"They could move the estimate of {finding.figure} to no less than "
                    f"{ends[0]:.3g} and no more than {ends[1]:.3g}."
                )
        if isinstance(self._comparison.totals, Standardised):
            sentences.append("The verdict before adjusted() says how far they could move a gap.")
        return sentences

    def _established(self, finding: Judgement) -> str | None:
        """What comes before a clause's estimate, where that would mislead by itself."""
        clause, spread = finding.clause, finding.tolerance.spread
        if finding.outcome == "met" or np.isnan(finding.interval.estimate) or spread is None:
            return None
        if not needs_care(finding.comparison, clause.metric, spread, clause.blocks):
            return None
        return established(
            finding.comparison,
            clause.metric,
            clause.blocks,
            1 - self._prob,
            measure=spread,
            claims=len(self._findings),
            label=clause.label,
            by=clause.claim.by,
        ).sentence

    def _conclusion(self) -> str:
        if self == "met" and self._given:
            return (
                "These rows show that the tolerance is kept, provided that they are new to the "
                "model: it must not have been fitted or tuned on them."
            )
        if self == "met":
            return "These rows show that the tolerance is kept."
        if self == "violated":
            broken = (one.tolerance for one in self._findings if one.outcome == "violated")
            faults = (_fault(tolerance) for tolerance in broken)
            return (
                "These rows show that the tolerance is not kept: "
                f"{' and '.join(dict.fromkeys(faults))}."
            )
        if self._withheld:
            return self._withheld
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
            f"These rows cannot tell. About {self.more_rows:,} more "
            f"{'clusters ' if self._clusters else ''}like them would settle it, if the estimates "
            "stayed as they are."
        )

    @property
    def table(self) -> pd.DataFrame:
        records = [
            {
                "metric": finding.clause.label,
                "measure": finding.tolerance.label,
                "tolerance": finding.tolerance.value,
                **finding.interval._asdict(),
                "verdict": _withhold(finding.outcome, self._withheld),
            }
            for finding in self._findings
        ]
        table = pd.DataFrame(records)
        if any(self._reaches):
            ends = zip(self._reaches, table["estimate"], strict=True)
            table[["unknown_lower", "unknown_upper"]] = [one or (own, own) for one, own in ends]
        if any(by := [" & ".join(finding.clause.claim.by) for finding in self._findings]):
            table.insert(1, "by", by)
        return table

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
    rows: float,
    basis: Basis | None = None,
    unknown: int = 0,
) -> Verdict:
    """The verdict on a notion, or on all of a list at once.

    ``used`` is "training" or "validation" if the rows were those, and otherwise empty.
    ``given`` is whether the decisions are someone else's, whose training rows are not known.
    ``rows`` is their real number, which weights may set apart from the totals' own. ``unknown``
    is how many have no known group.
    """
    findings = find(comparison, clauses_of(constraint, comparison, given), prob)
    withheld = _WITHHELD.get(used, basis.withheld if basis else "")
    verdict = Verdict(_withhold(overall(findings), withheld))
    verdict._comparison, verdict._findings = comparison, findings
    verdict._prob, verdict._used, verdict._withheld = prob, used, withheld
    verdict._rows, verdict._basis, verdict._unknown = rows, basis, unknown
    verdict._cautions, verdict._given = cautions, given
    verdict._subject = [("constraint", ", ".join(map(repr, as_list(constraint)))), *subject]
    return verdict


def _fault(tolerance: Tolerance) -> str:
    figure = f"the {tolerance.measure}" if tolerance.is_pairwise else "a group's rate"
    return f"{figure} is too {'high' if tolerance.is_upper else 'low'}"


def _withhold(outcome: str, why: str) -> str:
    return "inconclusive" if why and outcome == "met" else outcome


def reach_of_unknown(verdict: Verdict) -> list[str]:
    """Its sentences on the rows whose group is not known: their number, and what they could do."""
    return verdict._about_unknown()
