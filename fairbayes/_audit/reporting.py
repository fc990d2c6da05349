"""What a report says about an audit, as plain values."""

from __future__ import annotations

from datetime import date

import numpy as np
import pandas as pd

from fairbayes._audit.assessment import Assessment
from fairbayes._audit.curves import reliability
from fairbayes._audit.figures import totals_of
from fairbayes._audit.impact import MIN_SHARE, impact_ratios, why_no_impact_ratios
from fairbayes._audit.judgement import Judgement
from fairbayes._audit.monitor import monitor
from fairbayes._audit.notes import mix_notes
from fairbayes._audit.pooled import as_compared_by, each_attribute, standardised
from fairbayes._audit.standardised import Standardised
from fairbayes._base.types import GroupName
from fairbayes._fairness.notions import Notion, group_name, rates_of
from fairbayes._fairness.policy import (
    Notions,
    as_list,
    by_columns,
    columns_of,
    compares,
    is_ratio_of_means,
    tolerances_of,
)
from fairbayes._fairness.rate import needs_outcomes
from fairbayes._fairness.tolerance import kind_named
from fairbayes._report.content import Content, in_words, jsonable, versions
from fairbayes._tables.periods import period_name
from fairbayes.errors import DataError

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
    audit: Assessment,
    constraint: Notions | None = None,
    reference: GroupName | None = None,
    min_share: float = MIN_SHARE,
) -> Content:
    """The report of an audit, with its verdict on ``constraint`` or else on its own."""
    if constraint is None:
        constraint = judgeable(audit) or None
    notions = [] if constraint is None else as_list(constraint)
    waits = _waits_for_outcomes(audit, notions)
    verdict = _verdict(audit, None if waits else constraint)
    if waits:
        verdict["reason"] = "No row has its outcome yet."
    excluded = _excluded([one for one in notions if as_compared_by(audit, one) is audit])
    judged = [gap["metric"] for gap in verdict["gaps"] if gap["metric"] in audit.metrics]
    leading = [*judged, *audit._leading]
    leading, facts = list(dict.fromkeys(leading)), dict(audit._facts)
    content = {
        "format": "fairbayes-report",
        "format_version": 3,
        "date": date.today().isoformat(),
        "verdict": verdict,
        "monitor": _monitor(audit, notions) if audit._periods and notions else None,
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
            "compared": _compared(audit),
            "strata": audit.strata,
            "periods": [period.name for period in audit._periods],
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
        "impact_ratios": impact_content(audit, min_share),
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
    """A verdict's table or that of evidence, with each row's clause in words."""
    figures, limits, statements = [], [], []
    for row in clauses.to_dict("records"):
        kind, by = kind_named(row["measure"]), [row["by"]] if row.get("by") else []
        assert kind is not None
        tolerance, metric = kind(row["tolerance"]), in_words(row["metric"])
        figures.append(tolerance.phrase.format(metric + by_columns(by)).removeprefix("the "))
        limits.append(f"{tolerance.limit_in_words} {tolerance.value:g}")
        statements.append(tolerance.statement(metric + by_columns(by)))
    return clauses.assign(figure=figures, limit=limits, statement=statements)


def impact_content(audit: Assessment, min_share: float) -> Content:
    """The table of ``Audit.impact_ratios``, or the reason that there is none."""
    if not (refusal := why_no_impact_ratios(audit)):
        try:
            table = impact_ratios(audit, min_share)
        except DataError as error:  # The groups' names cannot be taken apart.
            refusal = str(error)
        else:
            about = {name: table.attrs[name] for name in ("rule", "median", "notes")}
            return {"refusal": None, "min_share": min_share, **about, "table": table.reset_index()}
    return {"refusal": refusal, "table": None}


def _monitor(audit: Assessment, notions: list[Notion]) -> Content:
    found = monitor(audit, notions, audit.prob)
    first = None if found.first_alarm is None else period_name(found.first_alarm)
    headlines = {
        "alarm": f"Monitoring raised an alarm in period {first}",
        "no alarm": "Monitoring has raised no alarm",
        "incomplete": "Monitoring has raised no alarm, but cannot judge every clause",
    }
    table = with_words(found.table).rename(index=period_name).reset_index()
    return {
        "outcome": found._outcome,
        "headline": headlines[found._outcome],
        "first_alarm": first,
        "threshold": found.threshold,
        "reason": found.reason,
        "notes": found.notes,
        "table": table,
    }


def _waits_for_outcomes(audit: Assessment, notions: list[Notion]) -> bool:
    """Whether only the monitor can take the policy, since some clause has no rows yet."""
    all_wait = bool(audit._periods) and all(one.waiting == one.n for one in audit._periods)
    return all_wait and any(needs_outcomes(rate) for one in notions for rate in rates_of(one))


def _compared(audit: Assessment) -> list[Content]:
    """Each sensitive column with its groups. The name is None if it has none."""
    each = each_attribute(audit) or {" & ".join(audit._columns): audit}
    return [{"attribute": name or None, "groups": one.groups} for name, one in each.items()]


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
    content = {
        "outcome": None,
        "basis": None,
        "headline": _HEADLINES[None],
        "reason": (
            "The rates and gaps below describe the groups. For a verdict, give a notion of "
            "fairness with the largest gap that you accept."
        ),
        "scope": _SCOPE,
        "constraints": [],
        "gaps": [],
        "probability": None,
        "probability_note": None,
        "cautions": [*audit._near_constant, *audit._cautions],
        "more_rows": None,
        "other_rules": [],
        "of_audit": None,
    }
    if constraint is None:
        return content
    verdict = audit.verdict(constraint)
    rows = zip(jsonable(with_words(verdict.table)), verdict._findings, strict=True)
    return content | {
        "outcome": str(verdict),
        "basis": "audit",
        "headline": _HEADLINES[str(verdict)],
        "reason": verdict.reason,
        "constraints": [repr(notion) for notion in as_list(constraint)],
        "gaps": [
            row | _extremes(finding) | {"established": verdict._established(finding)}
            for row, finding in rows
        ],
        "probability": verdict.probability,
        "probability_note": verdict._probability_note,
        "cautions": verdict._qualifications,
        "more_rows": verdict.more_rows,
    }


def _extremes(finding: Judgement) -> Content:
    """The groups whose estimates set a clause's figure, in its worst stratum; or else None."""
    comparison, tolerance, metric = finding.comparison, finding.tolerance, finding.clause.metric
    values, layout = comparison[metric], comparison.layout
    extremes: Content = {"lowest": None, "highest": None}
    if blocks := comparison.comparable(metric, finding.clause.blocks):
        misses = [tolerance.shortfall(tolerance.of(values.estimate[one])) for one in blocks]
        worst = blocks[int(np.argmax(misses))]
        ends = worst[np.argsort(values.estimate[worst], kind="stable")[[0, -1]]]
        for end, at, factor in zip(extremes, ends, tolerance.inequality[1::-1], strict=True):
            group = {"group": layout.group(at), "stratum": layout.stratum(at) or None}
            figures = {"n": values.n[at], "estimate": values.estimate[at]}
            extremes[end] = group | figures if factor else None
    return extremes
