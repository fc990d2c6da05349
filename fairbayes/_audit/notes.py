"""What a reader must know about the groups and strata before relying on an audit's numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fairbayes._audit.comparison import SMALL_CELL, Comparison
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.standardised import Standardised
from fairbayes._base.messages import listed

MAY_BE_MISCALIBRATED = (
    "Projection moves scores, so the probabilities may be miscalibrated by group."
)


def undefined_notes(comparison: Comparison, metrics: Sequence[str]) -> list[str]:
    """One note for each thing that groups lack, however many they are."""
    layout, sizes = comparison.layout, comparison.totals.sizes
    absent = np.flatnonzero(sizes == 0) if layout.strata else np.zeros(0, dtype=int)
    lacking: dict[tuple[str, int], list[str]] = {}
    for metric in metrics:
        undefined = np.flatnonzero(np.isnan(comparison[metric].estimate))
        for at in np.setdiff1d(undefined, absent).tolist():
            what = comparison.source(metric).lacking(metric, at)
            lacking.setdefault((what, at), []).append(metric)
    alike: dict[tuple[str, str], list[int]] = {}
    for (what, at), names in lacking.items():
        alike.setdefault((what, ", ".join(names)), []).append(at)
    notes = [
        f"{layout.listed(where)} {'has' if len(where) == 1 else 'have'} {what}, "
        f"so these are NaN: {of}."
        for (what, of), where in alike.items()
    ]
    if len(absent):
        notes.insert(
            0,
            f"There are no rows of {layout.listed(absent, 12)}. A stratum that lacks a group is "
            "not counted as fair, so the gap over all strata has no upper bound.",
        )
    return notes


def small_cell_notes(comparison: Comparison, counts: np.ndarray) -> list[str]:
    """``counts`` has each position's numbers of rows."""
    small = np.flatnonzero(((counts > 0) & (counts < SMALL_CELL)).any(axis=1))
    if not len(small):
        return []
    return [
        f"Some figures rest on under {SMALL_CELL} rows, and are imprecise, in "
        f"{comparison.layout.listed(small)}."
    ]


def score_notes(ranked: Ranked, comparison: Comparison, *, projected: bool) -> list[str]:
    """What the metrics of probabilities leave out, and how far a projection has moved them."""
    if "calibration_slope" not in ranked.metrics:
        return _excess_notes(ranked)
    notes = []
    is_certain = (ranked.scores == 0) | (ranked.scores == 1)
    certain = ranked.weights[is_certain].sum()
    if ranked.clusters is not None:
        certain = ranked.clusters.sampling.copies[is_certain[ranked.clusters.places]].sum()
    if certain:
        notes.append(
            f"The calibration slope leaves out the rows whose probability is 0 or 1 "
            f"({certain:,.0f} of them), which have no log-odds."
        )
    return [*notes, miscalibration(comparison)] if projected else notes


def _excess_notes(ranked: Ranked) -> list[str]:
    """Why there are no metrics of calibration, if most of the scores could be probabilities."""
    inside = (ranked.scores >= 0) & (ranked.scores <= 1)
    if not (ranked.excess and ranked.labelled):
        return []
    if ranked.weights[inside].sum() <= ranked.weights[~inside].sum():
        return []
    return [
        f"The scores are not read as probabilities, since {ranked.excess}. If they are meant to "
        "be, correct or clip them to get brier, mean_residual and calibration_slope."
    ]


def miscalibration(comparison: Comparison, where: str = "") -> str:
    """How far a projected fit's probabilities are off, in the groups at either extreme."""
    residuals = comparison["mean_residual"].estimate
    ends = (
        f"{residuals[at]:+.3f} for {comparison.layout.listed([at])}"
        for at in (int(np.nanargmin(residuals)), int(np.nanargmax(residuals)))
    )
    return (
        f"{MAY_BE_MISCALIBRATED} The mean_residual{where}, outcome minus probability, runs from "
        f"{' to '.join(ends)}."
    )


def mix_notes(totals: Standardised) -> list[str]:
    """What a standardised figure is, and which strata it leaves out."""
    notes = [
        "Each group's values are averaged over one mix of strata: that of all these groups' rows "
        "together. Gaps of opposite signs in different strata cancel here."
    ]
    layout, sizes = totals.within.layout, totals.within.totals.sizes[totals.blocks].sum(axis=1)
    alike: dict[tuple[int, ...], list[str]] = {}
    for metric in totals.metrics:
        if left := tuple(np.flatnonzero(~totals.shared(metric)).tolist()):
            alike.setdefault(left, []).append(metric)
    for left, metrics in alike.items():
        names = listed((layout.stratum(totals.blocks[one, 0]) for one in left), 12)
        of = "every metric" if len(metrics) == len(totals.metrics) else ", ".join(metrics)
        notes.append(
            f"The mix leaves out {names} ({sizes[list(left)].sum() / sizes.sum():.1%} of the "
            f"rows), where some group has no value, for {of}."
        )
    return notes
