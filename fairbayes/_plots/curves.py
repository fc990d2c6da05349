"""Trade-offs along one setting: the tolerance, gamma, or the learning rate."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from fairbayes._base import checks
from fairbayes._certify.certificate import by_comparison
from fairbayes._fairness.tolerance import Tolerance, kind_named
from fairbayes._plots import style
from fairbayes._plots.style import BLUE, GREY, VERMILION, literal, words
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from fairbayes._certify.certificate import Certificate
    from fairbayes._learning_rate.calibration import Calibration
    from fairbayes._model.fit import Fit
    from fairbayes._model.model import Model

_DASHES: tuple[Any, ...] = ("-", "--")


def plot_frontier(
    frontier: pd.DataFrame,
    *,
    kind: str = "loss",
    metric: str | None = None,
    chosen: Fit | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot what a tolerance costs, or who pays.

    Parameters
    ----------
    frontier : pandas.DataFrame
        The result of ``Fit.frontier``. Tolerances that could not be reached are counted in a note.
    kind : {"loss", "rates", "group_loss"}
        The loss against the gap or ratio, with intervals and each point's tolerance; each group's
        rate against the tolerance; or each group's loss against the tolerance.
    metric : str, optional
        For ``"rates"``, which of the notion's rates. By default, the first.
    chosen : Fit, optional
        For ``"loss"``, a result of ``Fit.meet``. It is marked at its gap and loss on the validation
        rows, so make the frontier on those rows and under the same rule.
    ax : Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    checks.choice("kind", kind, ("loss", "rates", "group_loss"))
    columns = list(frontier) if isinstance(frontier, pd.DataFrame) else []
    kinds = [one for one in map(kind_named, columns) if one and one.option in columns]
    limit = kinds[0] if kinds else None
    if limit is None or "status" not in columns:
        raise ParameterError("This is not a frontier. Pass the table that Fit.frontier returns.")
    reached = frontier[frontier["status"] != "unreachable"].sort_values(limit.option, kind="stable")
    if reached.empty:
        raise ParameterError("No tolerance on this frontier was reached. Try looser ones.")
    metrics = list(reached["metric"].unique())
    metric = checks.choice("metric", metrics[0] if metric is None else metric, metrics)
    if chosen is not None and kind != "loss":
        raise ParameterError('A chosen fit is marked on the plot of loss. Pass kind="loss".')
    mark = None if chosen is None else _chosen_point(chosen, metrics, limit)
    ax = style.one_axes(ax)
    loss = words(frontier.attrs.get("loss_name", "loss"))
    if kind == "loss":
        _loss_against_gap(ax, reached.drop_duplicates(limit.option), limit)
        if mark is not None:
            ax.plot(*mark[:2], "*", color="black", markersize=13, label=mark[2])
        style.legend_above(ax, *ax.get_legend_handles_labels())
        figure = limit.phrase.format(" or ".join(map(words, metrics)))
        ax.set(xlabel=figure.removeprefix("the "), ylabel=loss)
    else:
        _groups_against_tolerance(ax, reached[reached["metric"] == metric], kind, limit.option)
        ax.set(
            xlabel=f"tolerance ({limit.option})", ylabel=words(metric) if kind == "rates" else loss
        )
    missed = frontier[limit.option].nunique() - reached[limit.option].nunique()
    note = f"{reached['rows'].iloc[0]} rows, {reached['rule'].iloc[0]} rule"
    note += "; labels are tolerances" if kind == "loss" else ""
    note += f"; {missed} of the tolerances could not be reached" if missed else ""
    ax.set_xlabel(f"{ax.get_xlabel()}\n({note})")
    return ax


def _loss_against_gap(ax: Axes, points: pd.DataFrame, limit: type[Tolerance]) -> None:
    name = limit.measure
    gap, loss = points[name], points["loss"]
    ax.hlines(loss, points[f"{name}_lower"], points[f"{name}_upper"], color=BLUE, alpha=0.3)
    ax.vlines(gap, points["loss_lower"], points["loss_upper"], color=BLUE, alpha=0.3)
    ax.plot(gap, loss, color=BLUE, linewidth=1)
    looks = {"projected": (BLUE, "o"), "already met": (VERMILION, "s")}
    for status, part in points.groupby("status", sort=False):
        colour, marker = looks.get(str(status), ("black", "X"))
        ax.plot(part[name], part["loss"], marker, color=colour, label=status)
    # Every tolerance that does not bind gives the same point.
    for point, tolerances in points.groupby([name, "loss"])[limit.option]:
        sign, tightest = ("\u2265 ", min) if limit.is_upper else ("\u2264 ", max)
        text = sign * (len(tolerances) > 1) + f"{tightest(tolerances):g}"
        where = cast("tuple[float, float]", point)
        ax.annotate(text, where, xytext=(5, 5), textcoords="offset points", fontsize="small")


def _chosen_point(
    chosen: Fit, metrics: list[str], limit: type[Tolerance]
) -> tuple[float, float, str]:
    """The gap or ratio and the loss of a fit from ``meet``, and its label."""
    evidence = getattr(chosen, "evidence", None)
    if evidence is None or not set(metrics) <= set(evidence.rates["metric"]):
        raise ParameterError(
            f"chosen= has no evidence on the {' and '.join(map(words, metrics))}. Pass what "
            "Fit.meet returns for the frontier's notion."
        )
    parts = by_comparison(evidence.rates[evidence.rates["metric"].isin(metrics)])
    figures = [float(limit(1.0).of(part["estimate"].to_numpy())) for part in parts]
    worst = max(figures) if limit.is_upper else min(figures)
    return worst, evidence.risk.estimate, f"chosen (validation rows, {evidence.rule})"


def _groups_against_tolerance(ax: Axes, table: pd.DataFrame, kind: str, option: str) -> None:
    names = table["group"] + " in " + table["stratum"] if "stratum" in table else table["group"]
    groups = list(table.groupby(names))
    handles = []
    for index, (_, part) in enumerate(groups):
        look = style.series_style(index, len(groups))
        values = part["rate" if kind == "rates" else "group_loss"]
        handles += ax.plot(part[option], values, markersize=4, linewidth=1.2, **look)
        if kind == "rates":
            bounds = part["rate_lower"], part["rate_upper"]
            shade = min(0.18, 0.5 / len(groups))
            ax.fill_between(part[option], *bounds, color=look["color"], alpha=shade, lw=0)
    labels = [literal(name, 28) for name, _ in groups]
    if len(groups) <= 3:
        style.legend_above(ax, handles, labels)
    else:
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        ax.legend(handles, labels, frameon=False, fontsize="small", **place)  # type: ignore[call-overload]


def plot_certificate(certificates: Iterable[Certificate], *, ax: Axes | None = None) -> Axes:
    """Plot certified bounds on the risk and the gap against gamma, the learning rate times n.

    Parameters
    ----------
    certificates : sequence of Certificate
        From fits at several learning rates, certified without held-out rows. Certificates of
        different methods get their own lines. To choose a fit from the plot, certify each with
        ``n_candidates`` set to their number.
    ax : Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    given = list(certificates) if isinstance(certificates, Iterable) else [certificates]
    if not given or any(getattr(one, "gamma", None) is None for one in given):
        raise ParameterError(
            "Pass certificates that have a gamma: those from Fit.certify without held-out rows."
        )
    given.sort(key=attrgetter("gamma"))
    methods = list(dict.fromkeys(one.method for one in given))
    ax = style.one_axes(ax)
    for quantity, colour, marker in (("risk", BLUE, "o"), ("gap", VERMILION, "s")):
        for method, dashes in zip(methods, _DASHES, strict=False):
            part = [one for one in given if one.method == method]
            gamma = np.array([one.gamma for one in part])
            estimate, _, upper = np.array([getattr(one, quantity) for one in part]).T
            if np.isnan(upper).all():
                continue
            name = f"{quantity} ({method})" if len(methods) > 1 else quantity
            look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 5}
            ax.plot(gamma, upper, linestyle=dashes, label=f"{name}: upper bound", **look)
            ax.plot(gamma, estimate, linestyle=":", mfc="white", label=f"{name}: observed", **look)
    # The band ends at the certificate's larger bound, which tells two methods apart.
    if vacuous := [one for one in given if one.vacuous]:
        gammas = np.array([one.gamma for one in vacuous])
        tops = [np.nanmax([one.risk.upper, one.gap.upper]) for one in vacuous]
        ax.vlines(gammas, 0, tops, color=GREY, alpha=0.18, linewidth=10, zorder=0)
    _log_axis(ax)
    deltas = ", ".join(f"{delta:g}" for delta in sorted({one.delta for one in given}))
    rules = ", ".join(sorted({one.rule for one in given}))
    ax.set_xlabel(f"gamma = learning rate \u00d7 rows\n({rules} rule, delta = {deltas} for each)")
    ax.set(ylabel="risk and gap", ylim=(0, None))
    key: dict[str, Artist] = {"risk": Line2D([], [], color=BLUE, marker="o", linestyle="")}
    if any(one.notion is not None for one in given):
        key["gap"] = Line2D([], [], color=VERMILION, marker="s", linestyle="")
    for method, dashes in zip(methods, _DASHES, strict=False):
        key[f"{method} bound"] = Line2D([], [], color="black", linestyle=dashes)
    key["observed"] = Line2D([], [], color="black", linestyle=":")
    if vacuous:
        key["vacuous"] = Patch(color=GREY, alpha=0.18, linewidth=0)
    style.legend_above(ax, list(key.values()), list(key))
    return ax


def plot_calibration(model: Model | Calibration, *, ax: Axes | None = None) -> Axes:
    """Plot bootstrap coverage against the learning rate, numbered in the order tried.

    Parameters
    ----------
    model : Model
        The result of ``Model.calibrate``, or its ``calibration``.
    ax : Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    calibration = cast("Calibration", getattr(model, "calibration", model))
    if not isinstance(getattr(calibration, "path", None), pd.DataFrame):
        raise ParameterError("This model is not calibrated. Pass the result of Model.calibrate.")
    path = calibration.path
    ax = style.one_axes(ax)
    ordered = path.sort_values("learning_rate")
    rate, coverage, se = ordered["learning_rate"], ordered["coverage"], ordered["se"]
    ax.plot(rate, coverage, "o-", color=BLUE, linewidth=1, label="coverage ± 1 s.e.")
    ax.vlines(rate, coverage - se, coverage + se, color=BLUE, linewidth=1)
    for step, point in enumerate(zip(path["learning_rate"], path["coverage"], strict=True), 1):
        ax.annotate(str(step), point, xytext=(5, 5), textcoords="offset points", fontsize="small")
    ax.axhline(calibration.prob, color=GREY, linestyle="--", label=f"nominal {calibration.prob:g}")
    outcome = "chosen" if calibration.converged else "not converged"
    chosen = calibration.learning_rate
    ax.axvline(chosen, color=VERMILION, label=f"{outcome}: {chosen:.3g}", zorder=1)
    _log_axis(ax)
    ax.set(xlabel="learning rate", ylabel=f"bootstrap coverage, {calibration.region} region")
    style.legend_above(ax, *ax.get_legend_handles_labels())
    return ax


def _log_axis(ax: Axes) -> None:
    """A logarithmic x axis with plain labels, over a span however short."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high / low < 3:
        ax.xaxis.set_major_locator(MaxNLocator(6))
        ax.xaxis.set_minor_locator(NullLocator())
    elif high / low < 300:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low > 8 else "all"))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.8g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
