"""Draws of several metrics, each in its own groups, with the dependence that one sample gives them.

The rate by sex and the rate by race count the same rows, and so do a selection rate and a true
positive rate. An audit draws each metric by itself, so its draws cannot simply be paired.

Rates of independent rows are all taken from one bootstrap of the intersections' confusion tables.
Any other metric keeps its own draws, in an order that has the correlation of the sampling errors: a
normal copula. Under the "posterior" rule, draw i of every metric is that of the same theta.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fairbayes._audit.comparison import Comparison
from fairbayes._audit.moments import Moments
from fairbayes._audit.sampling_errors import Pooled, row_totals, sampling_errors
from fairbayes._audit.standardised import Standardised
from fairbayes._fairness.clusters import matrix_power, ordered_as
from fairbayes._fairness.counts import Counts

# Those before it draw the metrics themselves, and order the draws of clustered rows.
_STREAM = 33


def drawn_together(whole: Comparison, wanted: Sequence[Pooled]) -> list[np.ndarray] | None:
    """Equally many draws of each, of shape (draws, positions); None if their tie is not known."""
    distinct, totals = list(dict.fromkeys(wanted)), whole.totals
    are_rates = all(whole.source(metric) is totals for _, metric in distinct)
    drawn: list[np.ndarray] | None
    if len(distinct) == 1:
        drawn = [whole.pooled(pooling)[metric].draws for pooling, metric in distinct]
    elif isinstance(totals, Standardised):
        drawn = _mixed(totals, distinct)
    elif isinstance(totals, Counts) and totals.clusters is None and are_rates:
        drawn = [totals.draws(metric, whole.seed, pooling) for pooling, metric in distinct]
    else:
        drawn = _by_copula(whole, distinct)
    return drawn and [drawn[distinct.index(one)] for one in wanted]


def _mixed(totals: Standardised, wanted: list[Pooled]) -> list[np.ndarray] | None:
    within = [(pooling and totals.in_strata(pooling), metric) for pooling, metric in wanted]
    drawn = drawn_together(totals.within, within)
    return drawn and [
        (totals.pooled(pooling) if pooling else totals).mixed(metric, draws)
        for (pooling, metric), draws in zip(wanted, drawn, strict=True)
    ]


def _by_copula(whole: Comparison, wanted: list[Pooled]) -> list[np.ndarray] | None:
    errors = sampling_errors(whole, wanted)
    if errors is None:
        return None
    stacked = sparse.vstack([one.loadings for one in errors])
    correlation = (stacked @ stacked.T).toarray()
    # A value that does not vary in the sample has noise of its own.
    np.fill_diagonal(correlation, 1)
    owns = [(whole.pooled(pooling), metric) for pooling, metric in wanted]
    length = min(len(own[metric].draws) for own, metric in owns)
    normal = np.random.default_rng([whole.seed, _STREAM]).normal(size=(length, len(correlation)))
    normal, start, drawn = normal @ matrix_power(correlation, 0.5), 0, []
    for own, metric in owns:
        values, source = own[metric], row_totals(own, metric)
        at, start = slice(start, start + len(values.n)), start + len(values.n)
        order = normal[:, at]
        worth = source.worth(metric)
        if worth and worth.correlation is not None:
            # Among themselves, one metric's groups keep the correlation that its intervals have.
            order = order @ matrix_power(correlation[at, at], -0.5)
            order = order @ matrix_power(worth.correlation, 0.5)
        centres = source.centres(metric) if isinstance(source, Counts | Moments) else None
        drawn.append(ordered_as(order, values, centres))
    return drawn
