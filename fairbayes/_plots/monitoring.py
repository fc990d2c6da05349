"""A policy's clauses period by period, and the evidence against them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fairbayes._audit.monitor import Monitor
from fairbayes._audit.reporting import with_words
from fairbayes._plots import style
from fairbayes._plots.style import BLUE, GREEN, GREY, VERMILION, literal
from fairbayes._tables.periods import period_name
from fairbayes.errors import ParameterError

_MOST_TICKS = 8
# Evidence beyond so many times the threshold is drawn there, or it would flatten the rest.
_HEADROOM = 1000


def plot_monitor(monitor: Monitor, *, ax: Sequence[Axes] | np.ndarray | None = None) -> np.ndarray:
    """Plot each clause's figure by period against its limit, and under them the evidence.

    An interval is of its period alone, and may pass the limit by chance. The alarm is raised when
    a clause's evidence, which adds up the periods, reaches the threshold.

    Parameters
    ----------
    monitor : Monitor
        From ``Audit.monitor``.
    ax : sequence of Axes, optional
        One for each clause, and one more for the evidence.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
    """
    if not isinstance(monitor, Monitor):
        raise ParameterError("Pass the result of Audit.monitor, as in audit.monitor(policy).")
    table, periods = with_words(monitor.table), monitor.table.index.unique()
    count = len(table) // len(periods)
    *upper, last = axes = _axes(ax, count)
    handles, clauses = [], [table.iloc[at::count] for at in range(count)]
    for at, (own, rows) in enumerate(zip(upper, clauses, strict=True)):
        _draw_clause(own, rows, monitor.prob)
        evidence = rows["evidence"].clip(upper=_HEADROOM * monitor.threshold).to_numpy()
        handles += last.plot(evidence, markersize=3, linewidth=1, **style.series_style(at, count))
    handles.append(last.axhline(monitor.threshold, color=GREY, linestyle="--", linewidth=1))
    labels = [literal(rows["figure"].iloc[0], 56) for rows in clauses]
    first = monitor.first_alarm
    style.legend_above(last, handles, [*labels, f"alarm at {monitor.threshold:g}"], columns=2)
    is_cut = (table["evidence"] > _HEADROOM * monitor.threshold).any()
    last.set_ylabel(
        "evidence" + f"\n(drawn up to {_HEADROOM * monitor.threshold:,.0f})" * bool(is_cut)
    )
    last.set(yscale="log", xlim=(-0.5, len(periods) - 0.5))
    last.set_xlabel("no alarm" if first is None else f"first alarm: {literal(period_name(first))}")
    ticks = MaxNLocator(_MOST_TICKS, integer=True).tick_values(0, max(len(periods) - 1, 1))
    ticks = [int(tick) for tick in ticks if 0 <= tick < len(periods)]
    for own in axes:
        own.set_xticks(ticks, [literal(period_name(periods[tick]), 12) for tick in ticks])
        if first is not None:
            own.axvline(periods.get_loc(first), color=VERMILION, linewidth=1, zorder=0)
    return axes


def _axes(given: Sequence[Axes] | np.ndarray | None, clauses: int) -> np.ndarray:
    if given is None:
        import matplotlib.pyplot as plt

        size = 8, 2.6 + 1.8 * clauses
        given = plt.subplots(clauses + 1, sharex=True, figsize=size, layout="constrained")[1]
    axes = np.ravel(np.asarray(given, dtype=object))
    if len(axes) != clauses + 1:
        raise ParameterError(
            f"ax needs {clauses + 1} axes: one for each clause, and one for the evidence. Pass "
            "those, or None."
        )
    return np.array([style.one_axes(one) for one in axes])


def _draw_clause(ax: Axes, rows: pd.DataFrame, prob: float) -> None:
    x, first = np.arange(len(rows)), rows.iloc[0]
    for is_raised, colour, marker in ((False, BLUE, "o"), (True, VERMILION, "s")):
        at = (rows["alarm"] == is_raised).to_numpy()
        ax.vlines(x[at], rows["lower"][at], rows["upper"][at], color=colour, alpha=0.6)
        ax.plot(x[at], rows["estimate"][at].to_numpy(), marker, color=colour, markersize=4)
    for t in x[rows["estimate"].isna().to_numpy()]:
        ax.axvspan(t - 0.5, t + 0.5, color=GREY, alpha=0.1, linewidth=0)
    ax.axhline(first["tolerance"], color=GREEN, linestyle="--", linewidth=1)
    shaded = "; shaded: not judged" if rows["estimate"].isna().any() else ""
    title = f"{first['figure']}: {first['limit']} ({100 * prob:g}% intervals{shaded})"
    ax.set_title(literal(title, 105), loc="left", fontsize="small")
