"""What a report says about an audit, as plain values."""

from __future__ import annotations

import pandas as pd

from fairbayes._audit.assessment import Assessment
from fairbayes._audit.curves import reliability
from fairbayes._audit.figures import totals_of
from fairbayes._audit.notes import mix_notes
from fairbayes._audit.pooled import as_compared_by, standardised
from fairbayes._audit.standardised import Standardised
from fairbayes._base.types import GroupName
from fairbayes._fairness.notions import Notion, group_name
from fairbayes._fairness.policy import (
    Notions,
    as_list,
    by_columns,
    columns_of,
    compares,
    is_ratio_of_means,
    tolerances_of,
)
from fairbayes._fairness.tolerance import kind_named
from fairbayes._report.content import Content, in_words, jsonable, versions

_HEADLINES = {
    "met": "The tolerance is met",
    "violated": "The tolerance is violated",
    "inconclusive": "These rows do not settle whether the tolerance is met",
    None: "No tolerance was judged",
}
_BINS = 10
_SCOPE = (
    "This is a statistical finding about the groups and the population that these rows were drawn "
    "from. It is not a legal assessment."
)


def judgeable(audit: Assessment) -> list[Notion]:
    """The audited fit's constraints on which an audit can give a verdict."""
    kinds = ("predictions", "scores") if "mean_loss" in audit.metrics else ("decisions",)
    notions = [one for one in audit.constraints if compares(one) in kinds and tolerances_of(one)]
    # A saved fit may hold a ratio of a transformed outcome. The audit's notes say why it is left.
    return [one for one in notions if not (audit._no_ratio and is_ratio_of_means(one))]


def audit_content(
    audit: Assessment, constraint: Notions | None = None, reference: GroupName | None = None
) -> Content:
    """The report of an audit, with its verdict on ``constraint`` or else on its own."""
    if constraint is None:
        constraint = judgeable(audit) or None
    verdict = _verdict(audit, constraint)
    notions = [] if constraint is None else as_list(constraint)
    excluded = _excluded([one for one in notions if as_compared_by(audit, one) is audit])
    judged = [gap["metric"] for gap in verdict["gaps"] if gap["metric"] in audit.metrics]
    leading = [*judged, *audit._leading]
    leading, facts = list(dict.fromkeys(leading)), dict(audit._facts)
    content = {
        "format": "fairbayes-report",
        "format_version": 2,
        "verdict": verdict,
        "evidence": None,
        "notes": audit.notes,
        "data": {
            "rows": audit._attrs["rows"],
            "n": audit.n,
            "dropped": audit.dropped,
            "unknown": audit._unknown,
            "estimated_groups": audit._estimates,
            "clusters": audit._basis and audit._basis.clusters,
            "sampling_weights": bool(audit._basis and audit._basis.weighted),
            "excluded_groups": excluded,
            "positive": audit.positive,
            "described": facts["rows"],
            "groups": audit._counts().reset_index(),
        },
        "audit": {
            "rule": audit.rule,
            "predictor": facts["rule"],
            "prob": audit.prob,
            "intervals": facts["intervals"],
            "scores": facts.get("scores"),
            "leading_metrics": leading,
            "established": audit._established(leading),
            "summary": _summary(audit, reference),
            "reliability": _reliability(audit),
        },
        "attributes": _attributes(audit, notions, verdict["gaps"]),
        "adjusted": _adjusted(audit, excluded, reference) if audit.strata else None,
        "comparison": None,
        "changes": None,
        "cost": None,
        "calibration": None,
        "coefficients": None,
        "model": None,
        "convergence": None,
        "certificate": None,
        "provenance": {
            "hashes": audit._hashes,
            "seeds": {"audit": audit.random_seed},
            "versions": versions(("numpy", "scipy", "pandas")),
        },
    }
    return jsonable(content)


def with_words(clauses: pd.DataFrame) -> pd.DataFrame:
    """A verdict's table or that of evidence, with each row's ``figure`` and ``limit`` in words."""
    figures, limits = [], []
    for row in clauses.to_dict("records"):
        kind, by = kind_named(row["measure"]), [row["by"]] if row.get("by") else []
        assert kind is not None
        tolerance, metric = kind(row["tolerance"]), in_words(row["metric"])
        figures.append(tolerance.phrase.format(metric + by_columns(by)).removeprefix("the "))
        limits.append(f"{tolerance.limit_in_words} {tolerance.value:g}")
    return clauses.assign(figure=figures, limit=limits)


def _excluded(notions: list[Notion]) -> list[str]:
    return list(dict.fromkeys(group for notion in notions for group in notion.exclude))


def _attributes(audit: Assessment, notions: list[Notion], gaps: list[Content]) -> list[Content]:
    """The judged rates in the groups of each attribute that some notion compares by itself."""
    alike: dict[str, list[Notion]] = {}
    for notion in notions:
        alike.setdefault(" & ".join(columns_of(notion)), []).append(notion)
    attributes = []
    for by, own in alike.items():
        if (pooled := as_compared_by(audit, own[0])) is not audit:
            judged = [gap["metric"] for gap in gaps if gap["by"] == by]
            metrics = [one for one in dict.fromkeys(judged) if one in pooled.metrics]
            attributes.append(
                {
                    "by": by,
                    "excluded_groups": _excluded(own),
                    "leading_metrics": metrics or pooled._leading,
                    "summary": _summary(pooled, None),
                }
            )
    return attributes


def _summary(audit: Assessment, reference: GroupName | None) -> pd.DataFrame:
    return audit.summary(reference=reference).drop(columns=["rule", "rows"])


def _reliability(audit: Assessment) -> pd.DataFrame | None:
    if audit._ranked is None or not audit._ranked.labelled:
        return None
    return reliability(audit._ranked, audit._comparison.layout, _BINS, audit._alpha)


def _adjusted(audit: Assessment, excluded: list[str], reference: GroupName | None) -> Content:
    """The standardised figures, without the groups that the verdict leaves out if it can be."""
    left_out = [one for one in excluded if reference is None or one != group_name(reference)]
    adjusted = standardised(audit, left_out if len(audit.groups) - len(left_out) > 1 else ())
    totals = totals_of(adjusted)
    assert isinstance(totals, Standardised)
    return {"notes": mix_notes(totals), "summary": _summary(adjusted, reference)}


def _verdict(audit: Assessment, constraint: Notions | None) -> Content:
    if constraint is None:
        outcome, notions, more_rows, gaps = None, [], None, []
        reason = (
            "The rates and gaps below describe the groups. For a verdict, give a notion of "
            "fairness with the largest gap that you accept."
        )
    else:
        verdict = audit.verdict(constraint)
        notions = as_list(constraint)
        outcome, reason, more_rows = str(verdict), verdict.reason, verdict.more_rows
        gaps = jsonable(with_words(verdict.table))
    return {
        "outcome": outcome,
        "basis": None if outcome is None else "audit",
        "headline": _HEADLINES[outcome],
        "reason": reason,
        "scope": _SCOPE,
        "constraints": [repr(notion) for notion in notions],
        "gaps": gaps,
        "more_rows": more_rows,
        "other_rules": [],
        "of_audit": None,
    }
