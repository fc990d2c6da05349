"""Who gains and who loses, by group."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from fairbayes._plots import style
from fairbayes._plots.style import BLUE, GREY, SKY, VERMILION, literal
from fairbayes.errors import ParameterError

_SHARES = {"n", "share_gained", "share_lost"}
_QUANTILES = {"n", "5%", "25%", "50%", "75%", "95%"}


def plot_changes(changes: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot how each group's predictions changed.

    A classifier gets the shares that lost and gained a positive decision. A regression gets the
    spread of the change in a row's prediction. These describe the rows, and are no intervals.

    Parameters
    ----------
    changes : DataFrame
        From ``Fit.changes``.
    ax : Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    columns = set(changes.columns) if isinstance(changes, pd.DataFrame) else set()
    if not (columns >= _SHARES or columns >= _QUANTILES):
        raise ParameterError("Pass the table that Fit.changes gives, as in fair.changes(test).")
    ax = style.one_axes(ax, 7, 1.4 + 0.36 * len(changes))
    drawn = (_draw_shares if columns >= _SHARES else _draw_quantiles)(ax, changes)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    ax.use_sticky_edges = False
    style.label_rows(
        ax, [f"{literal(name, 36)} (n = {n:,.0f})" for name, n in changes["n"].items()]
    )
    style.legend_above(ax, list(drawn.values()), list(drawn))
    return ax


def _draw_shares(ax: Axes, table: pd.DataFrame) -> dict[str, Artist]:
    y = np.arange(len(table))
    lost = ax.barh(y, -table["share_lost"], 0.6, color=VERMILION)
    gained = ax.barh(y, table["share_gained"], 0.6, color=BLUE)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * abs(share):.3g}%"))
    ax.set_xlabel("share of the group's rows")
    return {"lost a positive decision": lost[0], "gained one": gained[0]}


def _draw_quantiles(ax: Axes, table: pd.DataFrame) -> dict[str, Artist]:
    y = np.arange(len(table))
    wide = ax.hlines(y, table["5%"], table["95%"], color=BLUE, linewidth=1.5)
    half = ax.hlines(y, table["25%"], table["75%"], color=SKY, linewidth=9)
    [median] = ax.plot(table["50%"].to_numpy(), y, "o", color="black", markersize=5)
    ax.set_xlabel("change in a row's prediction")
    return {"median": median, "middle 50% of rows": half, "middle 90%": wide}
