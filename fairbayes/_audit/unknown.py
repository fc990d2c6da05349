"""How far the rows of unknown group could move a figure, if they were given to the groups."""

from __future__ import annotations

import numpy as np

from fairbayes._audit.comparison import Comparison
from fairbayes._audit.moments import Moments
from fairbayes._audit.ranked import Ranked
from fairbayes._base.rows import is_known
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.pairs import largest
from fairbayes._fairness.tolerance import Tolerance
from fairbayes._fairness.totals import Totals


def reach(
    whole: Comparison, metric: str, tolerance: Tolerance, groups: tuple[str, ...]
) -> tuple[float, float] | None:
    """The least and the most that the estimate of the worst figure among ``groups`` could be.

    These are bounds: sharp for the rates of two groups, and otherwise on the safe side. There are
    none if every group is known, or if the totals cannot say.
    """
    layout, found = whole.layout, []
    unknown = np.array([not is_known(name) for name in layout.groups])
    source, compared = whole.source(metric), np.isin(layout.groups, groups)
    for block in np.arange(len(layout.names)).reshape(-1, len(unknown)) if unknown.any() else ():
        ends = _ends(source, metric, block[compared], block[unknown])
        if ends is None:
            return None
        lower, upper = ends[:, ~np.isnan(ends).any(axis=0)]
        if len(lower) > 1:
            pairs = ((lower, upper), (upper, lower))
            found.append([largest(tolerance.excess(a[:, None], b), 1).figure[0] for a, b in pairs])
    if not found:
        return None
    least, most = sorted(tolerance.figure_at(float(one)) for one in np.max(found, axis=0).clip(0))
    return least, most


def _ends(totals: Totals, metric: str, own: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """Each group's lowest and highest value, when it takes any part of the other rows."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if isinstance(totals, Counts):
            hits, n = totals.observed(metric)
            more, fewer = hits[others].sum(), (n - hits)[others].sum()
            ends = np.array([hits[own] / (n[own] + fewer), (hits[own] + more) / (n[own] + more)])
            return np.where(n[own] > 0, ends, np.nan)
        if isinstance(totals, Ranked):
            by_group = [(x, w.sum(axis=1)) for x, w in totals.by_group()]
            x, w = map(np.concatenate, zip(*(by_group[at] for at in others), strict=True))
            return np.transpose([_of_scores(*by_group[at], x, w) for at in own])
        if isinstance(totals, Moments):
            return totals.reach(metric, own, others)
    return None


def _of_scores(
    scores: np.ndarray, weights: np.ndarray, others: np.ndarray, other_weights: np.ndarray
) -> list[float]:
    """A mean is moved furthest by the most extreme of the other scores, up to some point."""
    order, ends = np.argsort(others), []
    for extreme, first in ((np.min, order), (np.max, order[::-1])):
        total = np.cumsum([scores @ weights, *(others * other_weights)[first]])
        ends.append(float(extreme(total / np.cumsum([weights.sum(), *other_weights[first]]))))
    return ends
