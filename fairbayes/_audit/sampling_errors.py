"""Each independent unit's part in a metric's sampling error, to first order.

Two figures are correlated as far as the same units move both, whether they are two metrics, two
ways to group the rows, or two periods.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fairbayes._audit.comparison import Comparison
from fairbayes._audit.moments import Moments
from fairbayes._audit.ranked import Ranked
from fairbayes._fairness.clusters import ClusterSums, Parts, Ratios, matrix_power
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.pooling import Pooling
from fairbayes._fairness.rates import SHARES

# A metric, at the positions that any pooling makes.
Pooled: TypeAlias = tuple[Pooling | None, str]

# A share of a unit's terms that is put down to rounding.
_ROUNDING = 1e-12


class Errors(NamedTuple):
    """``loadings`` has a row of length 1 for each position, and a column for each unit.

    The product of two rows is their correlation. A value that does not vary has a row of zeros.
    ``clusters`` are the units' ids, if they are clusters.
    """

    loadings: sparse.csr_array
    clusters: np.ndarray | None


def row_totals(comparison: Comparison, metric: str) -> Counts | Moments | Ranked:
    """The totals of a metric that a notion can limit, in an audit that is not standardised."""
    totals = comparison.source(metric)
    assert isinstance(totals, Counts | Moments | Ranked)
    return totals


def sampling_errors(whole: Comparison, wanted: Sequence[Pooled]) -> list[Errors] | None:
    """Over the same units; None if the totals do not tie these metrics together."""
    found = _ratios(whole, [metric for _, metric in wanted])
    return found and [_errors(found.sums, pooling, *found.sides[name]) for pooling, name in wanted]


def _ratios(whole: Comparison, metrics: list[str]) -> Ratios | None:
    sources = [row_totals(whole, metric) for metric in metrics]
    for source in sources:
        if not isinstance(source, Counts):
            return source.ratios(metrics)
    counts = sources[0]
    assert isinstance(counts, Counts)
    return counts.clusters and Ratios(counts.clusters, {one: SHARES[one].ratio for one in metrics})


def _errors(
    sums: ClusterSums, pooling: Pooling | None, top: np.ndarray, bottom: np.ndarray
) -> Errors:
    parts, terms = sums.parts, sums.sums
    if parts is None:
        # A position's rows vary as do a few units whose terms have the same sums of products.
        terms = np.concatenate([matrix_power(one, 0.5) for one in sums.products[-1]])
        units = np.arange(len(terms))
        parts = Parts(units, units, units // len(top))
    totals = pooling.sums(sums.totals) if pooling else sums.totals
    positions = np.take(pooling.codes, parts.positions) if pooling else parts.positions
    kept, below = positions >= 0, totals @ bottom
    values = totals @ top / np.where(below > 0, below, 1)
    above, expected = terms[kept] @ top, values[positions[kept]] * (terms[kept] @ bottom)
    residuals = np.where(np.isclose(above, expected, rtol=_ROUNDING, atol=0), 0, above - expected)
    places = positions[kept], parts.clusters[kept]
    matrix = sparse.csr_array((residuals, places), (len(totals), len(parts.ids)))
    lengths = np.sqrt(matrix.multiply(matrix).sum(axis=1))
    loadings = matrix.multiply(1 / np.where(lengths > 0, lengths, 1)[:, None])
    return Errors(sparse.csr_array(loadings), None if sums.parts is None else parts.ids)
