"""An audit's rates, and its gaps against a tolerance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fairbayes._audit.draws import in_contrast_order
from fairbayes._audit.figures import draws_of, rows_kind
from fairbayes._audit.pooled import as_compared_by
from fairbayes._audit.result import Audit
from fairbayes._fairness.intervals import Interval
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import by_columns, columns_of, compares, metrics_of, tolerances_of
from fairbayes._fairness.rate import Rate
from fairbayes._fairness.tolerance import Tolerance
from fairbayes._plots import style
from fairbayes._plots.style import GREEN, GREY, literal, words
from fairbayes.errors import ParameterError

_PLOTTED = ("decisions", "predictions")


def _labelled(audits: Audit | Mapping[str, Audit]) -> dict[str, Audit]:
    named = dict(audits) if isinstance(audits, Mapping) else {"": audits}
    if not named or not all(isinstance(audit, Audit) for audit in named.values()):
        raise ParameterError(
            "Pass an Audit, from fb.audit or Fit.audit, or a dict of them by label."
        )
    return {str(label): audit for label, audit in named.items()}


def _constraint_of(audits: dict[str, Audit]) -> Notion | None:
    """The first notion of rates or predictions that an audited fit was projected onto."""
    notions = (notion for audit in audits.values() for notion in audit.constraints)
    return next((one for one in notions if compares(one) in _PLOTTED), None)


def _as_compared(audits: dict[str, Audit], subject: object) -> tuple[dict[str, Audit], str]:
    """The audits of the groups that a notion compares, and the words for any attribute."""
    if not isinstance(subject, Notion):
        return audits, ""
    pooled = {label: as_compared_by(audit, subject) for label, audit in audits.items()}
    by = columns_of(subject)
    return pooled, f" {literal(by_columns(by).strip())}" if by else ""


def _metrics_of(notion: Notion) -> tuple[Rate | str, ...]:
    return tuple(metrics_of(notion).values())


def metric_in_words(metric: str | Rate) -> str:
    return words(metric.name if isinstance(metric, Rate) else metric)


def _basis(audits: dict[str, Audit]) -> str:
    """Which intervals, rows and predictor these are."""
    described = []
    for audit in audits.values():
        kind = rows_kind(audit)
        rows = f", {kind} rows, {audit.rule} rule" if audit.rule != "given" else ""
        described.append(f"{100 * audit.prob:g}% intervals{rows}")
    return f"({'; '.join(dict.fromkeys(described))})".replace("; ", ";\n")


def plot_rates(
    audit: Audit | Mapping[str, Audit],
    metric: str | Rate | Notion | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot one metric in each group, with its credible interval.

    Parameters
    ----------
    audit : Audit or dict of Audit
        A dict, such as ``{"before": ..., "after": ...}``, puts several side by side.
    metric : str, Rate or notion, optional
        A notion gives its first rate, in the groups that it compares, with any floor or ceiling.
        By default the first that the fit was projected onto, or else the audit's first metric.
    ax : Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    audits = _labelled(audit)
    first = next(iter(audits.values()))
    subject = metric or _constraint_of(audits) or first.metrics[0]
    (metric, *_), _ = _compared(subject, first)
    audits, by = _as_compared(audits, subject)
    tables = [one.rate(metric) for one in audits.values()]
    groups = list(dict.fromkeys(group for table in tables for group in table.index))
    ax = style.one_axes(ax, 7, 1.4 + len(groups) * (0.24 + 0.12 * len(tables)))
    handles = []
    for index, table in enumerate(tables):
        look = style.series_style(index, len(tables))
        y = np.array([groups.index(group) for group in table.index], dtype=float)
        y += 0.7 * ((index + 0.5) / len(tables) - 0.5)
        ax.hlines(y, table["lower"], table["upper"], color=look["color"], linewidth=2)
        handles += ax.plot(table["estimate"].to_numpy(), y, linestyle="", markersize=5, **look)
        for row in y[table["estimate"].isna()]:
            place: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "center"}
            ax.text(0.01, row, "undefined", color=look["color"], fontsize="small", **place)
    labels = []
    for group in groups:
        sizes = {n for table in tables for key, n in table["n"].items() if key == group}
        name = group if isinstance(group, str) else ": ".join(group)
        labels.append(literal(name, 36) + (f" (n = {sizes.pop():,.0f})" if len(sizes) == 1 else ""))
    style.label_rows(ax, labels)
    strata = [None if isinstance(group, str) else group[0] for group in groups]
    for row in range(1, len(groups)):
        if strata[row] != strata[row - 1]:
            ax.axhline(row - 0.5, color=GREY, linewidth=0.6)
    ax.set_xlabel(f"{metric_in_words(metric)}{by}\n{_basis(audits)}")
    legend = [(line, literal(label)) for line, label in zip(handles, audits, strict=True) if label]
    for limit in (one for one in tolerances_of(subject) if not one.is_pairwise):
        line = ax.axvline(limit.value, color=GREEN, linestyle="--", linewidth=1, zorder=1)
        legend.append((line, f"{limit.option} {limit.value:g}"))
    if legend:
        style.legend_above(ax, [handle for handle, _ in legend], [text for _, text in legend])
    return ax


@dataclass(frozen=True, eq=False)
class _Ridge:
    label: str
    draws: np.ndarray
    interval: Interval
    many_groups: bool


def plot_gap(
    audit: Audit | Mapping[str, Audit],
    constraint: Notion | Rate | str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the posterior of a gap against its tolerance.

    With two groups the histogram is their difference, with its sign in ``Audit.idata``; or for a
    ``min_ratio``, the lower over the higher. With more it is the gap between the two whose
    estimates lie furthest apart, and the bar is the interval of ``Audit.gap``, which holds over all
    groups at once. Each stratum gets a row of its own.

    Parameters
    ----------
    audit : Audit or dict of Audit
        A dict, such as ``{"before": ..., "after": ...}``, gives a row to each.
    constraint : notion or str, optional
        A notion, whose tolerance is shaded, or a metric's name. By default, the first notion
        that the fit was projected onto. For a floor or a ceiling, see :func:`plot_rates`.
    ax : Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    audits = _labelled(audit)
    constraint = _constraint_of(audits) if constraint is None else constraint
    audits, by = _as_compared(audits, constraint)
    first = next(iter(audits.values()))
    metrics, exclude = _compared(constraint, first)
    tolerance = next((one for one in tolerances_of(constraint) if one.spread), None)
    as_ratio = tolerance is not None and tolerance.is_relative
    ridges = []
    for metric in metrics:
        for index, (label, one) in enumerate(audits.items()):
            colour = style.series_style(index, len(audits))["color"]
            for stratum in one.strata or [None]:
                rate = metric_in_words(metric) if len(metrics) > 1 else ""
                heading = ", ".join(filter(None, [literal(label), rate, literal(stratum or "")]))
                ridge = _ridge(one, first, metric, exclude, stratum, as_ratio=as_ratio)
                ridges.append((replace(ridge, label=f"{heading}\n{ridge.label}".strip()), colour))
    ax = style.one_axes(ax, 7.5, 1.7 + 0.9 * len(ridges))
    for row, (ridge, colour) in enumerate(ridges):
        _draw_ridge(ax, row, ridge, colour)
    many = any(ridge.many_groups for ridge, _ in ridges)
    ax.axvline(int(as_ratio), color=GREY, linewidth=0.8, zorder=1)
    if tolerance is not None:
        _shade(ax, tolerance)
    ax.use_sticky_edges = False
    style.label_rows(ax, [ridge.label for ridge, _ in ridges])
    quantity = "ratio of" if as_ratio else "gap in" if many else "difference in"
    bars = "; bars hold over all groups" if many else ""
    rates = metric_in_words(metrics[0]) if len(metrics) == 1 else "rates"
    ax.set_xlabel(f"{quantity} {rates}{by}{bars}\n{_basis(audits)}")
    return ax


def _compared(
    constraint: Notion | Rate | str | None, audit: Audit
) -> tuple[tuple[Rate | str, ...], Sequence[str]]:
    """The metrics whose gaps are wanted, and the groups that are left out."""
    if isinstance(constraint, str | Rate):
        return (constraint,), ()
    if constraint is None or compares(constraint) not in _PLOTTED:
        raise ParameterError(
            "Say which gap to plot, or which rate: a metric's name, or a notion such as "
            "fb.FalsePositiveRateParity(max_gap=0.05)."
        )
    # As in a verdict, anyone's scores are their predictions.
    has_scores = audit.rule == "given" and "mean_prediction" not in audit.metrics
    if compares(constraint) == "predictions" and has_scores:
        return ("mean_score",), constraint.exclude
    return _metrics_of(constraint), constraint.exclude


def _shade(ax: Axes, tolerance: Tolerance) -> None:
    value = tolerance.value
    ends = (value, 1 / value) if tolerance.is_relative else (-value, value)
    band = ax.axvspan(*ends, color=GREEN, alpha=0.15, linewidth=0, zorder=0)
    for end in ends:
        ax.axvline(end, color=GREEN, linestyle="--", linewidth=1, zorder=1)
    style.legend_above(ax, [band], [f"within the tolerance ({tolerance.option} {value:g})"])


def _ridge(
    audit: Audit,
    first: Audit,
    metric: str | Rate,
    exclude: Sequence[str],
    stratum: str | None,
    *,
    as_ratio: bool,
) -> _Ridge:
    measure = "ratio" if as_ratio else "range"
    interval = audit.gap(metric, measure=measure, exclude=exclude, stratum=stratum)
    kept = [group for group in audit.groups if group not in exclude]
    keys: dict[str, Any] = {group: group if stratum is None else (stratum, group) for group in kept}
    if len(kept) == 2:
        # Every audit and stratum takes one order, so that the signs can be compared.
        leading = first if set(kept) <= set(first.groups) else audit
        pair = _lower_first(leading, metric, kept) if as_ratio else in_contrast_order(leading, kept)
    else:
        estimates = audit.rate(metric).loc[list(keys.values()), "estimate"].set_axis(kept)
        order = estimates.sort_values(kind="stable").index
        pair = (order[0], order[-1]) if as_ratio else (order[-1], order[0])
    places = list(audit.rate(metric).index)
    a, b = (draws_of(audit, metric)[:, places.index(keys[group])] for group in pair)
    if len(kept) == 2:
        interval = (audit.ratio if as_ratio else audit.difference)(metric, *pair, stratum=stratum)
    sign = " / " if as_ratio else " \u2212 "
    label = literal(sign.join(pair), 34)
    if reasons := [why for key, why in audit.undefined(metric).items() if key in keys.values()]:
        label = literal(reasons[0], 34)
    draws = a / b if as_ratio else a - b
    return _Ridge(label, draws, interval, len(kept) > 2)


def _lower_first(audit: Audit, metric: str | Rate, pair: list[str]) -> tuple[str, str]:
    """Two groups in the order of a ``min_ratio``, by their values averaged over any strata."""
    estimates = audit.rate(metric)["estimate"].groupby(level="group").mean()
    lower, higher = estimates[pair].sort_values(kind="stable").index
    return lower, higher


def _draw_ridge(ax: Axes, row: int, ridge: _Ridge, colour: str) -> None:
    estimate, lower, upper = ridge.interval
    if np.isnan(estimate):
        ax.text(0.01, row, "undefined", transform=ax.get_yaxis_transform(), va="center")
        return
    # A ratio's tail can be long enough to flatten everything else.
    low, high = np.quantile(ridge.draws, [0.002, 0.998 if np.isfinite(upper) else 0.95])
    base = row + 0.25
    if high > low:
        heights, edges = np.histogram(ridge.draws, bins=40, range=(low, high))
        tops = base - 0.65 * heights / heights.max()
        ax.stairs(tops, edges, baseline=base, fill=True, color=colour, alpha=0.6, linewidth=0)
    if not np.isfinite(upper):
        upper = max(high, lower)
        ax.plot(upper, base + 0.1, ">", color=colour)
    ax.hlines(base + 0.1, lower, upper, color=colour, linewidth=2)
    ax.plot(estimate, base + 0.1, "o", color=colour, markersize=5)
