"""Everything in an audit as one tidy table, and as draws for ArviZ."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._audit.comparison import EQUALIZED_ODDS, Comparison
from fairbayes._base import stacks
from fairbayes._fairness.intervals import Interval

_COLUMNS = ["metric", "quantity", "group", "reference", "n", "estimate", "lower", "upper", "note"]
_PAPER = {
    "true_positive_rate": "DEOp+",
    "false_positive_rate": "DEOp-",
    "equalized_odds": "DEOd",
}
_MOST_GROUPS_IN_ALL_PAIRS = 10


def tidy(comparison: Comparison, reference: int, alpha: float) -> pd.DataFrame:
    """A row for each rate, each comparison with the reference group, and each gap."""
    records = []
    for metric in comparison.totals.metrics:
        records += _by_group(comparison, metric, reference, alpha)
        records += _gaps(comparison, metric, (metric,), alpha)
    if set(EQUALIZED_ODDS) <= set(comparison.totals.metrics):
        records += _gaps(comparison, "equalized_odds", EQUALIZED_ODDS, alpha)
    return pd.DataFrame(records, columns=_COLUMNS)


def _by_group(comparison: Comparison, metric: str, reference: int, alpha: float) -> list[tuple]:
    names, values = comparison.totals.names, comparison[metric]
    reasons = comparison.undefined(metric)
    rates = zip(names, values.n, values.estimate, *values.ends(alpha), strict=True)
    records = [(metric, "rate", name, "", *row, reasons.get(name, "")) for name, *row in rates]
    for quantity, compare in (("difference", values.difference), ("ratio", values.ratio)):
        for group, name in enumerate(names):
            if group == reference:
                continue
            interval = compare(group, reference, alpha)
            note = "; ".join(reasons[one] for one in (name, names[reference]) if one in reasons)
            if np.isnan(interval.estimate) and not note:
                note = "it is 0 in both groups"
            n = values.n[group] + values.n[reference]
            records.append((metric, quantity, name, names[reference], n, *interval, note))
    return records


def _gaps(comparison: Comparison, metric: str, parts: tuple[str, ...], alpha: float) -> list[tuple]:
    everyone = np.arange(len(comparison.totals.names))
    n = sum(comparison[part].n.sum() for part in parts)
    note = "; ".join(reason for part in parts for reason in comparison.undefined(part).values())
    quantities = {"gap": "range", "min_ratio": "ratio"}
    if metric in _PAPER:
        quantities[_PAPER[metric]] = "mean_deviation"
    records = []
    for quantity, measure in quantities.items():
        interval: Interval = comparison.gap(parts, measure, everyone, alpha)
        why = note or ("a group's value is below 0" if np.isnan(interval.estimate) else "")
        records.append((metric, quantity, "", "", n, *interval, why))
    return records


def as_idata(
    comparison: Comparison, reference: int, shape: tuple[int, int] | None, attrs: dict[str, Any]
) -> Any:
    """Draws of each metric and of its signed differences.

    ``shape`` is the fit's (chains, draws) when each draw belongs to one theta. Otherwise the draws
    are independent, and are dealt into four chains.
    """
    import xarray as xr

    names = comparison.totals.names
    if len(names) <= _MOST_GROUPS_IN_ALL_PAIRS:
        pairs = list(combinations(range(len(names)), 2))
    else:
        pairs = [(group, reference) for group in range(len(names)) if group != reference]
    first, second = np.transpose(pairs)
    chains, length = shape or (4, 1000)
    variables = {}
    for metric in comparison.totals.metrics:
        draws = comparison[metric].draws[: chains * length].reshape(chains, length, -1).copy()
        differences = draws[..., first] - draws[..., second]
        variables[metric] = (("chain", "draw", "group"), draws)
        variables[f"{metric}_difference"] = (("chain", "draw", "contrast"), differences)
    coords = {
        "chain": np.arange(chains),
        "draw": np.arange(length),
        "group": list(names),
        "contrast": [f"{names[a]} - {names[b]}" for a, b in pairs],
    }
    return stacks.make_idata({"posterior": xr.Dataset(variables, coords, attrs)}, attrs)
