"""Rates at every threshold of a score, and outcomes by bins of it."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sized

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairbayes._audit.comparison import GroupLayout, metric_name
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.weighting import as_counts
from fairbayes._base import checks
from fairbayes._fairness.clusters import Effective
from fairbayes._fairness.intervals import binomial_ends
from fairbayes._fairness.rate import Rate
from fairbayes._fairness.rates import METRICS, SHARES
from fairbayes.errors import ParameterError

_DEFAULT_THRESHOLDS = 200
# The default for the most groups that there may be. Each takes four inverses of a Beta function.
_MOST_INTERVALS = 200_000
# With clusters, each threshold or bin reads every row.
_MOST_PASSES = 5000
# Half a gigabyte.
_MOST_TABLE_ROWS = 10_000_000
# Keeps a share that ends exactly with a score from being rounded into it.
_ROUNDING = 1e-12


def _quantiles(ranked: Ranked, count: int) -> np.ndarray:
    """The lowest score of each of ``count`` equal shares of all rows; every score, if fewer."""
    scores, codes = np.unique(ranked.scores, return_inverse=True)
    if len(scores) <= count:
        return scores
    weights = np.bincount(codes, ranked.weights.sum(axis=1))
    share = _one_share(weights, count)
    through = np.cumsum(np.minimum(weights, share))
    shares = np.arange(count) * through[-1] / count * (1 + _ROUNDING)
    starts = through.searchsorted(shares, "right")
    # A score that fills more than a share has it to itself.
    starts[1:] = np.where(weights[starts[:-1]] > share, starts[:-1] + 1, starts[1:])
    return np.unique(scores[starts])


def _one_share(weights: np.ndarray, count: int) -> float:
    """The size of ``count`` equal shares, if no score takes more than one however many tie."""
    falling = np.sort(weights)[::-1]
    shares = np.cumsum(falling[::-1])[::-1][:count] / np.arange(count, 0, -1)
    return float(shares[np.argmax(falling[:count] <= shares)])


def _given_thresholds(at: ArrayLike, groups: int) -> np.ndarray:
    if isinstance(at, Sized) and getattr(at, "shape", None) != ():
        _refuse_large(groups * len(at), _MOST_TABLE_ROWS, "rows")
    try:
        numbers = np.unique(np.asarray(at, dtype=float))
    except (TypeError, ValueError):
        numbers = np.array([])
    if not len(numbers) or not np.isfinite(numbers).all():
        raise ParameterError(f"at is {reprlib.repr(at)}. Pass finite numbers on the scores' scale.")
    return numbers


def _refuse_large(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise ParameterError(
            f"The table would have {size:,} {what} over all the groups, and the limit is "
            f"{limit:,}. Ask for fewer thresholds or bins."
        )


def _table(
    layout: GroupLayout,
    leading: dict[str, np.ndarray],
    hits: np.ndarray,
    n: np.ndarray,
    alpha: float,
    worth: Callable[[int], Effective] | None,
) -> pd.DataFrame:
    """A row for each position and point, from arrays of shape (positions, points).

    With clusters or sampling weights, ``worth`` gives what the rows are worth at a point.
    """
    if worth:
        # Points with the same totals count the same rows, unless they are bins.
        is_new = (np.diff([hits, n], prepend=-1) != 0).any(axis=(0, 1)) | ("from_score" in leading)
        _refuse_large(int(is_new.sum()), _MOST_PASSES, "passes over the clustered rows")
        scales = np.array([worth(point).scale for point in np.flatnonzero(is_new).tolist()])
        hits, n = np.array([hits, n]) * scales[is_new.cumsum() - 1].T
    shape, hits, n = n.shape, hits.ravel(), n.ravel()
    # Thresholds with no score between them have the same interval.
    is_new = (np.diff(hits, prepend=-1) != 0) | (np.diff(n, prepend=-1) != 0)
    _refuse_large(int(is_new.sum()), _MOST_INTERVALS, "different intervals")
    counted = np.where(n > 0, n, np.nan)
    ends = np.array(binomial_ends(hits[is_new], counted[is_new], alpha))
    lower, upper = np.where(n > 0, ends[:, is_new.cumsum() - 1], np.nan)
    table = layout.index.repeat(shape[1]).to_frame(index=False)
    table = table.assign(**{k: np.broadcast_to(one, shape).ravel() for k, one in leading.items()})
    return table.assign(n=as_counts(n), estimate=hits / counted, lower=lower, upper=upper)


def thresholds(
    ranked: Ranked, layout: GroupLayout, metric: str | Rate, at: ArrayLike | None, alpha: float
) -> pd.DataFrame:
    """The work of ``Audit.thresholds``."""
    rates = tuple(METRICS) if ranked.labelled else ("selection_rate",)
    name = metric_name(metric, rates, " Only a rate of decisions has thresholds.")
    if at is None:
        cuts = _quantiles(ranked, _DEFAULT_THRESHOLDS)
    else:
        cuts = _given_thresholds(at, len(ranked.names))
    sizes, called = [], []
    for scores, weights in ranked.by_group():
        above = np.vstack([np.cumsum(weights[::-1], axis=0)[::-1], [0, 0]])
        sizes.append(above[:1])
        called.append(above[scores.searchsorted(cuts.astype(ranked.precision))])
    hits, n = SHARES[name].observed(*np.broadcast_arrays(np.array(sizes), np.array(called)))

    def worth(point: int) -> Effective:
        assert ranked.clusters is not None
        called = ranked.scores >= cuts[point].astype(ranked.precision)
        return ranked.clusters.effective_of_kinds(np.add.outer(called, [0, 2]), *SHARES[name].ratio)

    return _table(layout, {"threshold": cuts}, hits, n, alpha, ranked.clusters and worth)


def reliability(ranked: Ranked, layout: GroupLayout, bins: int, alpha: float) -> pd.DataFrame:
    """The work of ``Audit.reliability``."""
    if not ranked.labelled:
        raise ParameterError("Reliability compares scores with outcomes. Audit with y_true.")
    edges = _quantiles(ranked, checks.count("bins", bins))
    shape = len(ranked.names), len(edges)
    _refuse_large(shape[0] * shape[1], _MOST_TABLE_ROWS, "rows")
    cells = ranked.codes * len(edges) + edges.searchsorted(ranked.scores, "right") - 1
    total = ranked.weights.sum(axis=1)
    n, hits, summed = (
        np.bincount(cells, one, shape[0] * shape[1]).reshape(shape)
        for one in (total, ranked.weights[:, 1], total * ranked.scores)
    )
    leading = {"from_score": edges, "mean_score": summed / np.where(n > 0, n, np.nan)}

    def worth(point: int) -> Effective:
        assert ranked.clusters is not None
        kinds = np.outer(cells % len(edges) == point, [1, 2])
        return ranked.clusters.effective_of_kinds(kinds, np.array([0, 0, 1]), np.array([0, 1, 1]))

    return _table(layout, leading, hits, n, alpha, ranked.clusters and worth)
