"""What a report says about the evidence of ``Fit.meet``, beside the rows that it audits.

The verdict is about those rows. Only when there are none but the fit's own, or they are the very
rows that the evidence rests on, is the evidence the verdict.
"""

from __future__ import annotations

from collections.abc import Sequence

from fairbayes._audit.reporting import with_words
from fairbayes._certify.evidence import Evidence
from fairbayes._fairness.notions import Notion
from fairbayes._report.content import Content

_BELOW = {
    "training": "The rates below are from the training rows, which cannot show a tolerance kept.",
    "validation": (
        "The rates below are from the same rows. They flatter a fit that was chosen on them, so "
        "their own verdict is withheld."
    ),
}
_BESIDE = {
    "met": "The verdict agrees with the earlier evidence, from {n:,.0f} validation rows.",
    "inconclusive": (
        "The earlier evidence, from {n:,.0f} validation rows, is about their population. These "
        "rows neither confirm it nor contradict it."
    ),
    "violated": (
        "The verdict withdraws the evidence of the validation rows. Either the two sets of rows "
        "come from different populations, or one of the two findings is a chance error."
    ),
}


def why_not_leading(
    evidence: Evidence, notions: Sequence[Notion], rule: str, prob: float | None, n_candidates: int
) -> str | None:
    """Why the evidence does not answer the question that the report was asked; None if it does."""
    if set(notions) != set(evidence.notions):
        return "it is for another tolerance"
    if rule != evidence.rule:
        return f"it is for the {evidence.rule} rule"
    if prob is not None and round(1 - prob, 15) < evidence.delta:
        return f"its confidence is only {100 * (1 - evidence.delta):g}%"
    if n_candidates > evidence.n_candidates:
        return f"it does not allow for a choice among {n_candidates:,} fits"
    return None


def evidence_content(evidence: Evidence, *, withdrawn: bool) -> Content:
    """The evidence as plain values."""
    fields = ("statement", "approximate", "delta", "rule", "n", "n_candidates", "covers")
    return {
        **{name: getattr(evidence, name) for name in (*fields, "assumptions", "notes")},
        "constraints": [repr(notion) for notion in evidence.notions],
        "tests": with_words(evidence.table),
        "withdrawn": withdrawn,
    }


def beside(evidence: Evidence, outcome: str) -> str:
    """How the ``outcome`` of other rows, for the same tolerance, stands to the evidence."""
    return _BESIDE[outcome].format(n=evidence.n)


def lead_with(evidence: Evidence, content: Content) -> None:
    """Make the evidence the verdict of a report on the fit's own rows."""
    verdict = content["verdict"]
    verdict.update(
        outcome="met",
        basis="evidence",
        headline="The tolerance is met" + " (approximate test)" * evidence.approximate,
        reason=f"{evidence.statement} {_BELOW[content['data']['rows']]}",
        more_rows=None,
        probability=None,
        probability_note=None,
        of_audit={
            name: verdict[name] for name in ("outcome", "reason", "more_rows", "probability")
        },
    )
