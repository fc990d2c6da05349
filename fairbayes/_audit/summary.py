"""Everything in an audit as one tidy table."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fairbayes._audit.comparison import EQUALIZED_ODDS, Comparison
from fairbayes._base.progress import tracked
from fairbayes._fairness.intervals import Interval

_COLUMNS = ["quantity", "group", "reference", "n", "estimate", "lower", "upper", "note"]
_PAPER = {
    "true_positive_rate": "DEOp+",
    "false_positive_rate": "DEOp-",
    "equalized_odds": "DEOd",
}
_MOST_NAMED = 6
# These lie on either side of zero, so their ratios mean nothing.
SIGNED = ("mean_residual",)


def tidy(comparison: Comparison, reference: int, alpha: float) -> pd.DataFrame:
    """A row for each rate, each comparison with the reference group, and each gap.

    With strata there are those of each stratum, and then the gaps over all of them.
    """
    layout, blocks, records = comparison.layout, comparison.layout.blocks(), []
    wanted: dict[str, tuple[str, ...]] = {metric: (metric,) for metric in comparison.metrics}
    if set(EQUALIZED_ODDS) <= set(comparison.metrics):
        wanted["equalized_odds"] = EQUALIZED_ODDS
    for metric, parts in tracked(wanted.items(), "Summarising the metrics"):
        reasons = [comparison.undefined(part) for part in parts]
        for block in blocks:
            rows = _gaps(comparison, metric, parts, block[None], reasons, alpha)
            if len(parts) == 1:
                rows = _by_group(comparison, metric, block, reference, reasons[0], alpha) + rows
            records += [(metric, layout.stratum(block[0]), *row) for row in rows]
        if layout.strata is not None:
            rows = _gaps(comparison, metric, parts, blocks, reasons, alpha)
            records += [(metric, "", *row) for row in rows]
    table = pd.DataFrame(records, columns=["metric", "stratum", *_COLUMNS])
    return table.drop(columns="stratum") if layout.strata is None else table


def _by_group(
    comparison: Comparison,
    metric: str,
    block: np.ndarray,
    reference: int,
    reasons: dict[int, str],
    alpha: float,
) -> list[tuple]:
    names, values, base = comparison.layout.groups, comparison[metric], block[reference]
    rates = np.array([values.n, values.estimate, *values.ends(alpha)])
    records = [
        ("rate", name, "", *rates[:, at], reasons.get(at, ""))
        for name, at in zip(names, block, strict=True)
    ]
    ways = {"difference": values.difference, "ratio": values.ratio}
    if metric in SIGNED:
        del ways["ratio"]
    for quantity, compare in ways.items():
        for name, at in zip(names, block, strict=True):
            if at == base:
                continue
            interval = compare(at, base, alpha)
            note = "; ".join(reasons[one] for one in (at, base) if one in reasons)
            if np.isnan(interval.estimate) and not note:
                note = "it is 0 in both groups"
            n = values.n[at] + values.n[base]
            records.append((quantity, name, names[reference], n, *interval, note))
    return records


def _gaps(
    comparison: Comparison,
    metric: str,
    parts: tuple[str, ...],
    blocks: np.ndarray,
    reasons: list[dict[int, str]],
    alpha: float,
) -> list[tuple]:
    n = sum(comparison[part].n[blocks].sum() for part in parts)
    note = some([why[at] for why in reasons for at in blocks.flat if at in why])
    quantities = {"gap": "range"} if metric in SIGNED else {"gap": "range", "min_ratio": "ratio"}
    if metric in _PAPER:
        quantities[_PAPER[metric]] = "mean_deviation"
    records = []
    for quantity, measure in quantities.items():
        interval: Interval = comparison.gap(parts, measure, blocks, alpha)
        why = note or ("a group's value is below 0" if np.isnan(interval.estimate) else "")
        records.append((quantity, "", "", n, *interval, why))
    return records


def some(reasons: list[str]) -> str:
    """The first few of some reasons, as one."""
    more = len(reasons) - _MOST_NAMED
    return "; ".join(reasons[:_MOST_NAMED]) + (f"; and {more:,} more" if more > 0 else "")
