"""An audit's scores: a rate across thresholds, and outcomes by score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from fairbayes._audit.comparison import position
from fairbayes._audit.figures import has_probabilities, rows_kind
from fairbayes._audit.result import Audit
from fairbayes._base.messages import listed
from fairbayes._base.types import GroupName
from fairbayes._fairness.cells import kept_groups
from fairbayes._fairness.rate import Rate
from fairbayes._plots import style
from fairbayes._plots.audits import metric_in_words
from fairbayes._plots.style import GREY, literal
from fairbayes.errors import ParameterError

_MOST_MARKERS = 12


def plot_thresholds(
    audit: Audit,
    metric: str | Rate = "selection_rate",
    *,
    exclude: Sequence[GroupName] = (),
    stratum: GroupName | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a rate in each group against the threshold, with a band of its intervals.

    Parameters
    ----------
    audit : Audit
        From ``fb.audit_scores``, or a classifier's ``Fit.audit``.
    metric : str or Rate
        Any rate of decisions.
    exclude : sequence of groups
        Groups to leave out, such as those whose bands would hide the rest.
    stratum : optional
        The stratum to show, if the audit has several.
    ax : Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Notes
    -----
    The bands hold at one threshold at a time.
    """
    series = _series(audit, _checked(audit).thresholds(metric), exclude, stratum)
    ax, handles = style.one_axes(ax, 7, 4.4), []
    for table, look in series.values():
        x, every = table["threshold"], -(-len(table) // _MOST_MARKERS)
        ax.fill_between(x, table["lower"], table["upper"], color=look["color"], alpha=0.15, lw=0)
        handles += ax.plot(x, table["estimate"], markevery=every, markersize=4, **look)
    ax.set_xlabel(f"threshold: this score or more is positive{_where(audit, stratum)}")
    ax.set_ylabel(f"{metric_in_words(metric)}\n({100 * audit.prob:g}% intervals, each by itself)")
    style.legend_above(ax, handles, list(series))
    return ax


def plot_reliability(
    audit: Audit,
    *,
    bins: int = 10,
    exclude: Sequence[GroupName] = (),
    stratum: GroupName | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each group's share of positive outcomes against its mean score, bin by bin.

    Calibrated probabilities lie on the diagonal. Scores of any kind mean the same for every group
    if the groups' curves coincide.

    Parameters
    ----------
    audit : Audit
        From ``fb.audit_scores``, or a classifier's ``Fit.audit``.
    bins : int
        As for ``Audit.reliability``.
    exclude, stratum, ax
        As for :func:`plot_thresholds`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    series = _series(audit, _checked(audit).reliability(bins=bins), exclude, stratum)
    ax, handles, labels = style.one_axes(ax, 6.4, 5), [], list(series)
    for table, look in series.values():
        shown = table[table["n"] > 0]
        x = shown["mean_score"]
        ax.vlines(x, shown["lower"], shown["upper"], color=look["color"], alpha=0.5, linewidth=2)
        handles += ax.plot(x, shown["estimate"], markersize=5, linewidth=1, **look)
    if has_probabilities(audit):
        # Through a point among the data, since the axes are stretched to hold that point.
        middle = float(sum(ax.get_xlim()) / 2)
        handles.append(ax.axline((middle, middle), slope=1, color=GREY, linestyle="--", lw=0.8))
        labels.append("calibrated")
    kind = "probability" if has_probabilities(audit) else "score"
    ax.set_xlabel(f"mean {kind} in the bin{_where(audit, stratum)}")
    ax.set_ylabel(f"share of positive outcomes\n({100 * audit.prob:g}% intervals)")
    style.legend_above(ax, handles, labels, columns=4)
    return ax


def _checked(audit: Audit) -> Audit:
    if not isinstance(audit, Audit):
        raise ParameterError("Pass one Audit, from fb.audit_scores or Fit.audit.")
    return audit


def _where(audit: Audit, stratum: GroupName | None) -> str:
    rows = f" ({rows_kind(audit)} rows)" if audit.rule != "given" else ""
    if stratum is None:
        return rows
    return f", in {literal(audit.strata[position(stratum, audit.strata)])}{rows}"


def _series(
    audit: Audit, table: pd.DataFrame, exclude: Sequence[GroupName], stratum: GroupName | None
) -> dict[str, tuple[pd.DataFrame, dict[str, Any]]]:
    """Each group's rows and look, by its label."""
    if stratum is None and len(audit.strata) > 1:
        raise ParameterError(f"Say which stratum to plot: stratum= one of {listed(audit.strata)}.")
    if stratum is not None:
        if not audit.strata:
            raise ParameterError("This audit has no strata. Remove stratum=.")
        table = table[table["stratum"] == audit.strata[position(stratum, audit.strata, "stratum")]]
    kept = [audit.groups[at] for at in kept_groups(audit.groups, exclude)]
    return {
        literal(group, 28): (table[table["group"] == group], style.series_style(i, len(kept)))
        for i, group in enumerate(kept)
    }
