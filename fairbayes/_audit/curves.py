"""Rates at every threshold of a score, and outcomes by bins of it."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairbayes._audit.comparison import Layout, metric_name
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.weighting import as_counts
from fairbayes._base import checks
from fairbayes._fairness.intervals import binomial_ends
from fairbayes._fairness.notions import Rate
from fairbayes._fairness.rates import METRICS, SHARES
from fairbayes.errors import ParameterError

_MOST_THRESHOLDS = 200


def _quantiles(ranked: Ranked, count: int) -> np.ndarray:
    """The lowest score of each of ``count`` equal shares of all rows; every score, if fewer."""
    scores, codes = np.unique(ranked.scores, return_inverse=True)
    if len(scores) <= count:
        return scores
    through = np.cumsum(np.bincount(codes, ranked.weights.sum(axis=1)))
    shares = np.arange(count) * through[-1] / count
    return np.unique(scores[through.searchsorted(shares, "right")])


def _finite(values: ArrayLike, name: str) -> np.ndarray:
    try:
        numbers = np.unique(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        numbers = np.array([])
    if not len(numbers) or not np.isfinite(numbers).all():
        raise ParameterError(f"{name} is {values!r}. Pass finite numbers on the scores' scale.")
    return numbers


def _table(
    layout: Layout, leading: dict[str, np.ndarray], hits: np.ndarray, n: np.ndarray, alpha: float
) -> pd.DataFrame:
    """A row for each position and point, from arrays of shape (positions, points)."""
    counted = np.where(n > 0, n, np.nan)
    lower, upper = np.where(n > 0, binomial_ends(hits, counted, alpha), np.nan)
    columns = {
        **leading,
        "n": as_counts(n),
        "estimate": hits / counted,
        "lower": lower,
        "upper": upper,
    }
    table = layout.index.repeat(n.shape[1]).to_frame(index=False)
    return table.assign(**{k: np.broadcast_to(one, n.shape).ravel() for k, one in columns.items()})


def thresholds(
    ranked: Ranked, layout: Layout, metric: str | Rate, at: ArrayLike | None, alpha: float
) -> pd.DataFrame:
    """The work of ``Audit.thresholds``."""
    rates = tuple(METRICS) if ranked.labelled else ("selection_rate",)
    name = metric_name(metric, rates, " Only a rate of decisions has thresholds.")
    cuts = _quantiles(ranked, _MOST_THRESHOLDS) if at is None else _finite(at, "at")
    sizes, called = [], []
    for scores, weights in ranked.by_group():
        above = np.vstack([np.cumsum(weights[::-1], axis=0)[::-1], [0, 0]])
        sizes.append(above[:1])
        called.append(above[scores.searchsorted(cuts.astype(ranked.precision))])
    hits, n = SHARES[name].observed(*np.broadcast_arrays(np.array(sizes), np.array(called)))
    return _table(layout, {"threshold": cuts}, hits, n, alpha)


def reliability(ranked: Ranked, layout: Layout, bins: int, alpha: float) -> pd.DataFrame:
    """The work of ``Audit.reliability``."""
    if not ranked.labelled:
        raise ParameterError("Reliability compares scores with outcomes. Audit with y_true.")
    edges = _quantiles(ranked, checks.count("bins", bins))
    shape = len(ranked.names), len(edges)
    cells = ranked.codes * len(edges) + edges.searchsorted(ranked.scores, "right") - 1
    total = ranked.weights.sum(axis=1)
    n, hits, summed = (
        np.bincount(cells, one, shape[0] * shape[1]).reshape(shape)
        for one in (total, ranked.weights[:, 1], total * ranked.scores)
    )
    leading = {"from_score": edges, "mean_score": summed / np.where(n > 0, n, np.nan)}
    return _table(layout, leading, hits, n, alpha)
