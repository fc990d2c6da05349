"""The report in short, for a terminal."""

from __future__ import annotations

import pandas as pd

from fairbayes._base.display import Description, as_text, wrap
from fairbayes._report.content import Content, evidence_title


def as_summary(content: Content) -> str:
    """The verdict, the leading metrics, and one paragraph for each of a fit's sections."""
    verdict, data, audit = content["verdict"], content["data"], content["audit"]
    leading = audit["leading_metrics"]
    facts = [
        ("rows", data["described"]),
        ("rule", audit["predictor"]),
        ("intervals", audit["intervals"]),
    ]
    if audit["scores"]:
        facts.append(("scores", audit["scores"]))
    if data["positive"] is not None:
        facts.append(("positive", repr(data["positive"])))
    if data["excluded_groups"]:
        facts.append(("not judged", ", ".join(data["excluded_groups"])))
    facts += [("finding", found["sentence"]) for found in audit["established"]]
    parts = []
    if comparison := content["comparison"]:
        judged = [(one["name"], one["outcome"]) for one in comparison["models"] if one["outcome"]]
        parts.append(as_text(Description("Comparison", judged, None, comparison["findings"])))
        facts.insert(0, ("classifier", comparison["models"][-1]["name"]))
    if monitor := content["monitor"]:
        parts.append(as_text(_monitor(monitor), max_rows=None))
    if verdict["outcome"] is not None:
        title = "Verdict on all periods together" if monitor else "Verdict"
        parts.append(f"{title}: {verdict['outcome']}\n{wrap(verdict['reason'], '  ')}")
    if evidence := content["evidence"]:
        parts.append(as_text(_evidence(evidence, stated=verdict["basis"] == "evidence")))
    if model := content["model"]:
        achieved = [("achieved", text) for text in model["achieved_in_words"]]
        parts.append(as_text(Description("Model", [*model["facts"].items(), *achieved])))
    for attribute in content["attributes"]:
        left_out = [("not judged", group) for group in attribute["excluded_groups"]]
        table = _rates(attribute["summary"], attribute["leading_metrics"])
        title = f"By {attribute['by']} alone"
        parts.append(as_text(Description(title, left_out, table), max_rows=None))
    rates = Description("Audit", facts, _rates(audit["summary"], leading), content["notes"])
    parts.append(as_text(rates, max_rows=None))
    if adjusted := content["adjusted"]:
        table = _rates(adjusted["summary"], leading)
        title = "Adjusted to one mix of strata"
        parts.append(as_text(Description(title, (), table, adjusted["notes"]), max_rows=None))
    if changes := content["changes"]:
        notes = [changes["summary"], *changes["levelling_down"]]
        moved = Description("Who gains and who loses", (), pd.DataFrame(changes["table"]), notes)
        parts.append(as_text(moved, max_rows=None))
    for section in ("cost", "calibration", "coefficients", "convergence", "certificate"):
        if content[section]:
            parts.append(f"{section.capitalize()}\n{wrap(content[section]['summary'], '  ')}")
    return "\n\n".join(parts)


def _monitor(monitor: Content) -> Description:
    numbers = ["estimate", "lower", "upper", "evidence"]
    table = pd.DataFrame(monitor["table"]).drop(columns=["figure", "limit", "statement"])
    title = f"Monitor: {monitor['outcome']}"
    title += "" if monitor["first_alarm"] is None else f" in {monitor['first_alarm']}"
    facts = [
        ("finding", monitor["reason"]),
        ("alarm", f"at an evidence of {monitor['threshold']:g}"),
    ]
    return Description(title, facts, table.astype(dict.fromkeys(numbers, float)), monitor["notes"])


def _evidence(evidence: Content, *, stated: bool) -> Description:
    label = "contradicted" if evidence["withdrawn"] else "finding"
    facts = [] if stated else [(label, evidence["statement"])]
    facts.append(("covers", evidence["covers"]))
    notes = [*evidence["notes"], *(f"Assumes: {text}" for text in evidence["assumptions"])]
    tests = pd.DataFrame(evidence["tests"]).drop(columns=["notion", "figure", "limit", "statement"])
    return Description(evidence_title(evidence), facts, tests, notes)


def _rates(summary: list[Content], metrics: list[str]) -> pd.DataFrame:
    records = []
    for metric in metrics:
        rows = [row for row in summary if row["metric"] == metric]
        shown = [row for row in rows if row["quantity"] in ("rate", "gap")]
        for index, row in enumerate(shown):
            group = row["group"] if row["quantity"] == "rate" else "(gap)"
            stratum = row.get("stratum") or "(worst)"
            records.append(
                {**row, "metric": "" if index else metric, "stratum": stratum, "group": group}
            )
    names = [name for name in ("metric", "stratum", "group") if name in summary[0]]
    numbers = ["n", "estimate", "lower", "upper"]
    table = pd.DataFrame(records, columns=[*names, *numbers])
    return table.astype(dict.fromkeys(numbers, float))
