"""Coefficients before and after projection."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fairbayes._base import checks
from fairbayes._base.stacks import groups_of
from fairbayes._fitted.intervals import has_estimated_set
from fairbayes._model.fit import Fit, state_of
from fairbayes._plots import style
from fairbayes._plots.style import BLUE, SKY, VERMILION, literal
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataTree

_MOST_PANELS = 9
_LEAST_MASS = 0.01


@dataclass(frozen=True, eq=False)
class _Marginal:
    name: str
    before: np.ndarray
    after: np.ndarray
    moved: np.ndarray

    def point_masses(self) -> list[tuple[float, np.ndarray]]:
        """Each value on which projection piled up draws, with a mask of those draws."""
        scale = max(float(np.std(self.before)), 1e-6 * float(np.abs(self.after).max()))
        order = np.argsort(self.after)
        apart = np.flatnonzero(np.diff(self.after[order]) > 1e-6 * scale) + 1
        masses = []
        for run in np.split(order, apart):
            # Rejected moves and resampled particles repeat a value too, but did so before.
            piled = len(np.unique(self.before[run])) > 2 or len(run) == len(order)
            if len(run) >= _LEAST_MASS * len(order) and piled:
                mask = np.zeros(len(order), dtype=bool)
                mask[run] = True
                value = float(np.median(self.after[run]))
                masses.append((0.0 if abs(value) < 1e-6 * scale else value, mask))
        return masses


def plot_projection(
    fit: Fit | DataTree | InferenceData,
    *,
    var_name: str | None = None,
    coefs: Sequence[str] | None = None,
    kind: str = "auto",
    prob: float = 0.95,
    intervals: pd.DataFrame | None = None,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Any:
    """Plot each coefficient's posterior before and after projection.

    Draws that moved lie on the boundary of the set, and have their own shade. Where the boundary
    fixes a coefficient, the point mass is a spike with its share of the draws, never a density.

    Parameters
    ----------
    fit : Fit or ArviZ container
        The result of ``Fit.project`` or :func:`fairbayes.project`.
    var_name : str, optional
        By default ``"direction"`` for a scale-free loss, and otherwise ``"theta"`` or the first
        variable that moved. ``"coefficients"`` gives a fit's coefficients in your own units.
    coefs : sequence of str, optional
        The coefficients to show, by name. By default, all.
    kind : {"auto", "hist", "forest"}
        A panel of histograms for each coefficient, or one row of intervals for each. ``"auto"``
        takes histograms for up to nine coefficients, unless ``ax`` is a single axes for several.
    prob : float
        The probability of the forest's equal-tailed intervals.
    intervals : pandas.DataFrame, optional
        The result of ``fit.intervals()``, to draw in the forest behind the draws' own intervals,
        which leave out the uncertainty of a set that was estimated from the rows.
    ax : Axes or array of Axes, optional
        One for each coefficient's histogram, or one for the forest.

    Returns
    -------
    Axes or numpy.ndarray of Axes
        The forest's axes, or a flat array of the histograms' axes.
    """
    checks.choice("kind", kind, ("auto", "hist", "forest"))
    prob = checks.fraction("prob", prob)
    if intervals is not None:
        var_name, kind = _units_of(intervals, fit, var_name, kind), "forest"
    var_name, marginals = _marginals(fit, var_name, coefs)
    if kind == "auto" and ax is not None:
        kind = "forest" if isinstance(ax, Axes) and len(marginals) > 1 else "hist"
    if kind == "forest" or (kind == "auto" and len(marginals) > _MOST_PANELS):
        ax = _forest(marginals, var_name, prob, intervals, cast("Axes | None", ax))
        # A bare container does not say where its set came from.
        if not isinstance(fit, Fit):
            caveat = "The draws' intervals leave out any uncertainty in the set itself."
        elif has_estimated_set(state_of(fit)):
            caveat = "The draws' intervals leave out the uncertainty of the estimated set."
        else:
            return ax
        ax.set_xlabel(f"{ax.get_xlabel()}\n{caveat}")
        return ax
    return _histograms(marginals, var_name, ax)


def _units_of(
    intervals: pd.DataFrame, fit: Fit | DataTree | InferenceData, var_name: str | None, kind: str
) -> str:
    """The variable that ``intervals`` are of, if they are this fit's and can be drawn."""
    if isinstance(fit, Fit) and isinstance(intervals, pd.DataFrame):
        units = "direction" if fit.loss.scale_free else "coefficients"
        if var_name not in (None, units) or kind == "hist":
            raise ParameterError(
                f"intervals are drawn in a forest of {units!r}. Leave out var_name and kind."
            )
        means = fit.idata.posterior[units].mean(["chain", "draw"]).to_series()
        if {"estimate", "lower", "upper"} <= set(intervals.columns):
            estimates = intervals["estimate"].reindex(means.index)
            if np.allclose(estimates, means, atol=1e-9 * means.abs().max()):
                return units
    raise ParameterError(
        "intervals is not this fit's table. Pass a Fit, and the whole result of its intervals()."
    )


def _marginals(
    fit: Fit | DataTree | InferenceData, var_name: str | None, coefs: Sequence[str] | None
) -> tuple[str, list[_Marginal]]:
    idata = getattr(fit, "idata", fit)
    groups = groups_of(idata) if hasattr(idata, "posterior") else {}
    if "unprojected_posterior" not in groups:
        raise ParameterError(
            "These draws have not been projected. Pass the result of Fit.project or fb.project."
        )
    before, after = groups["unprojected_posterior"], groups["posterior"]
    shared = [str(name) for name in after.data_vars if name in before]
    if var_name is None:
        changed = [name for name in shared if not after[name].equals(before[name])] or shared
        var_name = next((name for name in ("direction", "theta") if name in changed), changed[0])
    checks.choice("var_name", var_name, shared)
    old, new = (group[var_name].transpose("chain", "draw", ...) for group in (before, after))
    names = [
        ", ".join(str(new[dim].values[i]) for dim, i in zip(new.dims[2:], index, strict=True))
        for index in np.ndindex(new.shape[2:])
    ]
    if new.dims[2:] != ("coef",):
        names = [f"{var_name}[{name}]" if name else var_name for name in names]
    chosen = names if coefs is None else [coefs] if isinstance(coefs, str) else list(coefs)
    if not chosen:
        raise ParameterError("coefs is empty. Name at least one coefficient, or pass None.")
    columns = [names.index(checks.choice("A name in coefs", name, names)) for name in chosen]
    moved = groups["projection"]["moved"].transpose("chain", "draw").values.ravel().astype(bool)
    was, now = (draws.values.reshape(len(moved), -1) for draws in (old, new))
    return var_name, [_Marginal(names[j], was[:, j], now[:, j], moved) for j in columns]


def _bins(draws: int) -> int:
    return min(math.isqrt(draws), 56)


def _share(mask: np.ndarray) -> str:
    share = mask.mean()
    return f"{share:.0%}" if 0.01 <= share <= 0.99 or share in (0, 1) else f"{share:.2%}"


def _histograms(
    marginals: list[_Marginal], var_name: str, ax: Axes | Sequence[Axes] | np.ndarray | None
) -> np.ndarray:
    count = len(marginals)
    figure = None
    if ax is None:
        import matplotlib.pyplot as plt

        columns = count if count <= 3 else 2 if count == 4 else 3
        rows = math.ceil(count / columns)
        figure = plt.figure(figsize=(max(8, 3.4 * columns), 2.5 * rows + 0.5), layout="constrained")
        ax = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    axes = np.asarray(ax, dtype=object).ravel()
    if len(axes) < count:
        raise ParameterError(
            f"There are {count} coefficients but {len(axes)} axes. Pass one for each, choose some "
            'with coefs=, or pass kind="forest".'
        )
    for panel, marginal in zip(axes, marginals, strict=False):
        _histogram(style.one_axes(panel), marginal, var_name)
    moved = marginals[0].moved
    handles = [Patch(fill=False, edgecolor=VERMILION, linewidth=1.5, label="unprojected")]
    if moved.any():
        handles.append(Patch(color=BLUE, label=f"projected, on the boundary ({_share(moved)})"))
    if not moved.all():
        handles.append(Patch(color=SKY, label=f"projected, not moved ({_share(~moved)})"))
    if figure is None:
        style.legend_above(axes[0], handles, [str(one.get_label()) for one in handles], 1)
    else:
        figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return axes[:count]


def _histogram(ax: Axes, marginal: _Marginal, var_name: str) -> None:
    masses = marginal.point_masses()
    spread = np.ones(len(marginal.after), dtype=bool)
    for _, mask in masses:
        spread &= ~mask
    tallest = 0.0
    if np.ptp(marginal.before) > 0:
        heights, edges = np.histogram(marginal.before, bins=_bins(len(spread)), density=True)
        ax.stairs(heights, edges, color=VERMILION, linewidth=1.5, zorder=3)
        tallest = heights.max()
    if spread.any() and np.ptp(marginal.after[spread]) > 0:
        edges = np.histogram_bin_edges(marginal.after[spread], bins=_bins(spread.sum()))
        # Both shades are shares of all draws, so that with the spikes they add up to one.
        kept, total = (
            np.histogram(marginal.after[mask], edges)[0] / (len(spread) * np.diff(edges))
            for mask in (spread & ~marginal.moved, spread)
        )
        ax.stairs(kept, edges, fill=True, color=SKY, linewidth=0)
        ax.stairs(total, edges, baseline=kept, fill=True, color=BLUE, linewidth=0)
        tallest = max(tallest, total.max())
    tallest = tallest or 1.0
    for value, mask in masses:
        ax.plot([value, value], [0, 1.05 * tallest], color=BLUE, marker="^", markevery=[1], lw=2.5)
        ax.annotate(
            f"{_share(mask)} at {value:.3g}",
            (value, 1.05 * tallest),
            xytext=(0, 6),
            textcoords="offset points",
            ha="center",
            fontsize="small",
        )
    ax.use_sticky_edges = False
    ax.margins(x=0.12 if masses else 0.04)
    ax.set(ylim=(0, tallest * (1.25 if masses else 1.05)), yticks=[])
    named = marginal.name.startswith(var_name)
    ax.set_xlabel(literal(marginal.name if named else f"{marginal.name} ({var_name})", 36))
    ax.locator_params(axis="x", nbins=5)
    ax.spines["left"].set_visible(False)


def _forest(
    marginals: list[_Marginal],
    var_name: str,
    prob: float,
    intervals: pd.DataFrame | None,
    ax: Axes | None,
) -> Axes:
    ax = style.one_axes(ax, 8, 1.3 + 0.27 * max(len(marginals), 4))
    levels = [(1 - prob) / 2, 0.5, (1 + prob) / 2]
    rows = np.arange(len(marginals))
    labels = ["unprojected", f"projected ({_share(marginals[0].moved)} on the boundary)"]
    handles = []
    for index, stage in enumerate(("before", "after")):
        lower, median, upper = np.quantile([getattr(m, stage) for m in marginals], levels, axis=1)
        look, y = style.series_style(index, 2), rows + 0.4 * (index - 0.5)
        ax.hlines(y, lower, upper, color=look["color"])
        handles += ax.plot(median, y, linestyle="", markersize=3.5, **look)
    if intervals is not None:
        lower, upper = intervals.loc[[m.name for m in marginals], ["lower", "upper"]].to_numpy().T
        ax.hlines(rows + 0.2, lower, upper, color=SKY, linewidth=5, alpha=0.6, zorder=1.5)
        handles.append(Line2D([], [], color=SKY, linewidth=5, alpha=0.6))
        labels.append(f"with the set's uncertainty ({100 * intervals.attrs.get('prob', prob):g}%)")
    masses = [(row, *mass) for row, m in enumerate(marginals) for mass in m.point_masses()]
    for row, value, mask in masses:
        ax.plot(value, row + 0.2, marker="^", color="black", markersize=6)
        ax.annotate(
            _share(mask),
            (value, row + 0.2),
            xytext=(5, 1),
            textcoords="offset points",
            fontsize="x-small",
        )
    if masses:
        handles.append(Line2D([], [], marker="^", color="black", linestyle=""))
        labels.append("point mass")
    ax.axvline(0, color=style.GREY, linewidth=0.6, zorder=1)
    style.label_rows(ax, [literal(marginal.name) for marginal in marginals])
    ax.set_xlabel(f"{literal(var_name)}: median and {100 * prob:g}% interval")
    style.legend_above(ax, handles, labels, 3 if intervals is None else 2)
    return ax
