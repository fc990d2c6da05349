"""What a report says about a comparison of classifiers, as plain values."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from fairbayes._audit.assessment import Assessment
from fairbayes._fairness.policy import Notions
from fairbayes._report.content import Content, in_words, jsonable


def comparison_content(
    audits: Mapping[str, Assessment],
    summary: pd.DataFrame,
    leading: list[str],
    constraint: Notions | None,
) -> Content:
    """``summary`` is that of the comparison, and ``leading`` the metrics to put into words."""
    is_gap = summary["quantity"] == "gap"
    # Accuracy is what a model is bought for, and the other rates' gaps what it is judged on.
    told = summary[summary["metric"].isin(leading) & (is_gap != (summary["metric"] == "accuracy"))]
    models = []
    for name, audit in audits.items():
        verdict = None if constraint is None else audit.verdict(constraint)
        models.append(
            {
                "name": name,
                "outcome": None if verdict is None else str(verdict),
                "reason": None if verdict is None else verdict.reason,
                "cautions": audit._near_constant,
                "rates": pd.concat(
                    audit.rate(metric).reset_index().assign(metric=metric) for metric in leading
                ),
            }
        )
    findings = [_sentence(row) for row in told.to_dict("records")]
    return jsonable({"findings": findings, "summary": summary, "models": models})


def _sentence(row: dict) -> str:
    subject = ("The gap in " if row["quantity"] == "gap" else "The ") + in_words(row["metric"])
    a, b = repr(row["a"]), repr(row["b"])
    if row["finding"] == "undefined":
        return f"{subject} cannot be compared between {a} and {b}: {row['note']}."
    size = f"{row['estimate']:+.3g}, interval {row['lower']:+.3g} to {row['upper']:+.3g}"
    left_out = f" This leaves out groups without a value: {row['note']}." if row["note"] else ""
    if row["finding"] == "not settled":
        return f"{subject} is not shown to differ under {a} from that under {b} ({size}).{left_out}"
    return f"{subject} is {row['finding']} under {a} than under {b} ({size}).{left_out}"
