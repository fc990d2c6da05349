"""What a report says about the evidence of ``Fit.meet``, and about other rows beside it."""

from __future__ import annotations

from collections.abc import Sequence

from fairbayes._certify.evidence import Evidence
from fairbayes._fairness.notions import Notion
from fairbayes._report.content import Content

_BESIDE = {
    "training": "The rates below are from the training rows, which cannot show a tolerance kept.",
    "validation": (
        "The rates below are from the same rows. They flatter a fit that was chosen on them, so "
        "their own verdict is withheld."
    ),
    "met": "The {n:,} fresh rows below show it too.",
    "inconclusive": (
        "The {n:,} fresh rows below are inconclusive by themselves. That is usual, because the fit "
        "was chosen as near to its bound as the validation rows allow, and it does not withdraw "
        "the evidence. Only a verdict of violated would."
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
        "tests": evidence.table,
        "withdrawn": withdrawn,
    }


def lead_with(evidence: Evidence, content: Content) -> None:
    """Make the evidence the report's verdict, unless the audited rows contradict it."""
    verdict, data = content["verdict"], content["data"]
    if verdict["outcome"] == "violated":
        verdict["reason"] += (
            " That withdraws the evidence of the validation rows. Either the two sets of rows come "
            "from different populations, or one of the two findings is a chance error."
        )
        return
    beside = _BESIDE.get(data["rows"]) or _BESIDE[verdict["outcome"]]
    verdict.update(
        outcome="met",
        basis="evidence",
        headline="The tolerance is met" + " (approximate test)" * evidence.approximate,
        reason=f"{evidence.statement} {beside.format(n=data['n'])}",
        more_rows=None,
        of_audit={name: verdict[name] for name in ("outcome", "reason", "more_rows")},
    )
