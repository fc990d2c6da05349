"""What the plots share: colours, axes and the handling of users' text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from fairbayes._base.display import printable
from fairbayes._report.content import in_words
from fairbayes.errors import ParameterError

# Okabe and Ito's palette, without its yellow. Markers differ too, so colour is never the only cue.
BLUE, VERMILION, GREEN, SKY, GREY = "#0072B2", "#D55E00", "#009E73", "#56B4E9", "#595959"
_COLOURS = (VERMILION, BLUE, GREEN, "#CC79A7", "#E69F00", SKY, "#000000")
_MARKERS = "so^Dv<>PX*"


def series_style(index: int, count: int) -> dict[str, Any]:
    """The colour and marker of one of ``count`` series. Of two, the first is "before"."""
    index += count == 1
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def literal(text: object, width: int = 44) -> str:
    """A user's text as a label: wrapped, cut after two lines, and never read as mathematics."""
    shown = printable(text)
    if len(shown) > 2 * width:
        shown = f"{shown[: width - 4]}…{shown[4 - width :]}"
    return textwrap.fill(shown, width).replace("$", r"\$")


def words(name: str) -> str:
    """A metric's name as a label."""
    return literal(in_words(name))


def one_axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """The axes given, or those of a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ParameterError(f"ax is a {type(ax).__name__}. Pass one matplotlib Axes, or None.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label_rows(ax: Axes, labels: list[str]) -> None:
    """Name the rows 0, 1, ... from the top down, and shade every other one."""
    ax.set_yticks(range(len(labels)), labels, fontsize="small" if len(labels) > 12 else None)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    for row in range(0, len(labels) if len(labels) > 2 else 0, 2):
        ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.07, linewidth=0, zorder=0)


def legend_above(ax: Axes, handles: Sequence[Artist], labels: list[str], columns: int = 3) -> None:
    """A legend that cannot hide data."""
    ax.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
    )
