"""Everything in an audit as one tidy table, and as draws for ArviZ."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._audit.comparison import EQUALIZED_ODDS, Comparison
from fairbayes._base import stacks
from fairbayes._base.progress import tracked
from fairbayes._fairness.intervals import Interval

_COLUMNS = ["quantity", "group", "reference", "n", "estimate", "lower", "upper", "note"]
_PAPER = {
    "true_positive_rate": "DEOp+",
    "false_positive_rate": "DEOp-",
    "equalized_odds": "DEOd",
}
_MOST_GROUPS_IN_ALL_PAIRS = 10
_MOST_NAMED = 6
# These lie on either side of zero, so their ratios mean nothing.
_SIGNED = ("mean_residual",)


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
    if metric in _SIGNED:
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
    quantities = {"gap": "range"} if metric in _SIGNED else {"gap": "range", "min_ratio": "ratio"}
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


def contrasts(groups: int, reference: int) -> list[tuple[int, int]]:
    """The pairs of groups whose differences are drawn, each as first minus second."""
    if groups <= _MOST_GROUPS_IN_ALL_PAIRS:
        return list(combinations(range(groups), 2))
    return [(group, reference) for group in range(groups) if group != reference]


def as_idata(
    comparison: Comparison, reference: int, shape: tuple[int, int] | None, attrs: dict[str, Any]
) -> Any:
    """Draws of each metric and of its signed differences.

    ``shape`` is the fit's (chains, draws) when each draw belongs to one theta. Otherwise the draws
    are independent, and are dealt into four chains.
    """
    import xarray as xr

    names, strata = comparison.layout.groups, comparison.layout.strata
    pairs = contrasts(len(names), reference)
    first, second = np.transpose(pairs)
    chains, length = shape or (4, 1000)
    within = {} if strata is None else {"stratum": list(strata.names)}
    sizes, dims = (chains, length, *map(len, within.values()), -1), ("chain", "draw", *within)
    variables = {}
    for metric in comparison.metrics:
        # A metric of the mean score has no draw for each theta, and may have fewer draws.
        draws = comparison[metric].draws
        draws = draws[np.arange(chains * length) % len(draws)].reshape(sizes)
        variables[metric] = ((*dims, "group"), draws)
        differences = draws[..., first] - draws[..., second]
        variables[f"{metric}_difference"] = ((*dims, "contrast"), differences)
    coords = {
        "chain": np.arange(chains),
        "draw": np.arange(length),
        **within,
        "group": list(names),
        "contrast": [f"{names[a]} - {names[b]}" for a, b in pairs],
    }
    return stacks.make_idata({"posterior": xr.Dataset(variables, coords, attrs)}, attrs)
