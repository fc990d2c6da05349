"""What a projection cost, and which group bore it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairbayes._audit.assessment import Assessment
from fairbayes._audit.figures import miscalibration_of, totals_of
from fairbayes._audit.paired import Change
from fairbayes._audit.pooled import as_compared_by
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import by_columns, columns_of, metrics_of
from fairbayes._report.content import Content, in_words

_LEAST_ROWS = 30


class JudgedRates(NamedTuple):
    """The values that one clause compares in one stratum, before and after projection.

    ``where`` names any attribute and stratum, to follow the metric in a sentence.
    """

    metric: str
    where: str
    has_gap: bool
    names: list[str]
    n: np.ndarray
    before: np.ndarray
    after: np.ndarray


def judged_rates(before: Assessment, after: Assessment, notions: list[Notion]) -> list[JudgedRates]:
    """What the verdict on ``notions`` compares, under two audits of the same rows."""
    if not notions:
        return []
    found = []
    for finding in after.verdict(notions)._findings:
        clause, layout = finding.clause, finding.comparison.layout
        old = before._whole.pooled(clause.claim.pooling)[clause.metric]
        new = finding.comparison[clause.metric]
        for block in clause.blocks:
            rates = JudgedRates(
                clause.metric,
                by_columns(clause.claim.by) + layout.where(block[0]),
                has_gap=finding.tolerance.spread is not None,
                names=[layout.group(at) for at in block],
                n=np.minimum(old.n, new.n)[block],
                before=old.estimate[block],
                after=new.estimate[block],
            )
            found.append(rates)
    return found


def cost(
    before: Assessment,
    after: Assessment,
    metrics: list[str],
    notions: list[Notion],
    paired: list[Change],
) -> Content:
    """Each metric before and after projection, and the largest changes in words."""
    changes = _changes(before, after, metrics, notions)
    quality, share, worse = "accuracy", "selection_rate", -1
    if "mean_loss" in metrics:
        quality, share, worse = "mean_loss", "mean_prediction", 1
    # The largest change is nearly always in the smallest group, and is then noise.
    sizes = _by_name(after, quality)["n"]
    ranked = sizes.index[sizes >= min(_LEAST_ROWS, sizes.max())]
    rates = changes[changes["quantity"] == "rate"].set_index("group").loc[ranked]

    def most(metric: str, sign: int) -> pd.Series | None:
        rows = rates[rates["metric"] == metric]
        row = rows.iloc[int(np.argmax(sign * rows["change"]))]
        return row if sign * row["change"] > 0 else None

    overall = changes[(changes["metric"] == quality) & (changes["quantity"] == "all rows")].iloc[0]
    sentences = [f"Over all rows, {quality.replace('_', ' ')} went {_move(overall)}"]
    sentences[0] += f"{_interval(paired[0], after.prob) if paired else ''}."
    bearer = most(quality, worse)
    if bearer is None:
        sentences.append("It got worse for no group.")
    else:
        sentences.append(f"It worsened most for {bearer.name!r}, {_move(bearer)}.")
    for one in (one for one in paired[1:] if np.isfinite(one.change)):
        move = f"{_move(one._asdict())}{_interval(one, after.prob)}"
        sentences.append(f"The {in_words(one.metric)} went {move}.")
    for verb, sign in (("fell", -1), ("rose", 1)):
        if (row := most(share, sign)) is not None:
            name = share.replace("_", " ")
            sentences.append(f"The {name} {verb} most for {row.name!r}, {_move(row)}.")
    if len(ranked) < len(sizes):
        sentences.append(f"Groups of under {_LEAST_ROWS} rows are not ranked.")
    return {
        "summary": " ".join(sentences),
        "in_short": _in_short(quality, overall, bearer),
        "borne_most_by": None if bearer is None else bearer.name,
        "changes": changes,
        "paired": paired,
    }


def _in_short(quality: str, overall: pd.Series, bearer: pd.Series | None) -> str:
    def move(row: pd.Series) -> str:
        is_share = quality == "accuracy"
        return f"from {row['before']:.1%} to {row['after']:.1%}" if is_share else _move(row)

    name = "share of right decisions" if quality == "accuracy" else "mean loss"
    worst = "" if bearer is None else f" It worsened most for {bearer.name!r}, {move(bearer)}."
    return (
        f"Against the same model before it was constrained, the {name} went {move(overall)}.{worst}"
    )


def calibration(before: Assessment, after: Assessment) -> Content:
    """How far each group's probabilities are from its outcomes, before and after projection."""
    tables = []
    for metric in ("mean_residual", "calibration_slope"):
        old, new = _by_name(before, metric), _by_name(after, metric)
        table = new.assign(before=old["estimate"]).rename(columns={"estimate": "after"})
        tables.append(table.rename_axis("group").reset_index().assign(metric=metric))
        tables[-1].attrs.clear()
    columns = ["metric", "group", "before", "after", "lower", "upper"]
    return {"summary": miscalibration_of(after), "table": pd.concat(tables)[columns]}


def _changes(
    before: Assessment, after: Assessment, metrics: list[str], notions: list[Notion]
) -> pd.DataFrame:
    records: list[tuple[Any, ...]] = []
    for metric in metrics:
        old, new = _by_name(before, metric), _by_name(after, metric)
        by_group = zip(new.index, old["estimate"], new["estimate"], strict=True)
        records += [(metric, "rate", *row) for row in by_group]
        if metric in ("accuracy", "mean_loss"):
            records.append(
                (metric, "all rows", "", *(_overall(one, metric) for one in (before, after)))
            )
        else:
            gaps = _gaps(before, after, metric, notions)
            records += [(metric, quantity, "", *gaps[quantity]) for quantity in gaps]
    changes = pd.DataFrame(records, columns=["metric", "quantity", "group", "before", "after"])
    return changes.assign(change=changes["after"] - changes["before"])


def _gaps(
    before: Assessment, after: Assessment, metric: str, notions: list[Notion]
) -> dict[str, list[float]]:
    """The gap before and after, among the groups that each notion compares; or else among all."""
    gaps = {}
    for notion in (one for one in notions if metric in metrics_of(one)):
        audits = [as_compared_by(audit, notion) for audit in (before, after)]
        quantity = "gap" + by_columns(columns_of(notion) if audits[1] is not after else ())
        quantity += " among the judged" if notion.exclude else ""
        gaps[quantity] = [audit.gap(metric, exclude=notion.exclude).estimate for audit in audits]
    return gaps or {"gap": [audit.gap(metric).estimate for audit in (before, after)]}


def _by_name(audit: Assessment, metric: str) -> pd.DataFrame:
    """The rates, with one name for each group of each stratum."""
    return audit.rate(metric).set_axis(pd.Index(totals_of(audit).names))


def _overall(audit: Assessment, metric: str) -> float:
    values = audit._whole[metric]
    present = values.n > 0
    return float(np.average(values.estimate[present], weights=values.sizes[present]))


def _interval(change: Change, prob: float) -> str:
    if np.isnan(change.lower):
        return ""
    return f" ({100 * prob:g}% interval for the change: {change.lower:+.2g} to {change.upper:+.2g})"


def _move(row: pd.Series | dict[str, Any]) -> str:
    return f"from {row['before']:.4g} to {row['after']:.4g}"
