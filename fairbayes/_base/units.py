"""The independent units of some rows: their clusters, or else every copy of every row."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fairbayes._base.matrices import Matrix
from fairbayes._base.rows import Rows


def cluster_codes(rows: Rows) -> np.ndarray | None:
    """Each row's cluster, numbered by its id. None unless some cluster has several rows."""
    if rows.sampling is None or rows.sampling.clusters is None:
        return None
    distinct, codes = np.unique(rows.sampling.clusters, return_inverse=True)
    return codes if len(distinct) < rows.copies.sum() else None


def copy_weights(rows: Rows) -> np.ndarray:
    """The weight of one copy of each row: its sampling weight, or else 1."""
    return np.ones(len(rows)) if rows.sampling is None else rows.weights / rows.copies


def cluster_sums(codes: np.ndarray, weights: np.ndarray, values: Matrix) -> Matrix:
    """Each cluster's weighted sum of ``values``, whose first axis is rows."""
    return sparse.csr_array((weights, (codes, np.arange(len(codes))))) @ values


def bootstrap_weights(rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """One draw of the Bayesian bootstrap, in which each unit has an exponential weight."""
    if (codes := cluster_codes(rows)) is not None:
        weights = rows.weights * rng.standard_exponential(codes.max() + 1)[codes]
    else:  # The weights of a row's copies add up to a Gamma variable.
        weights = copy_weights(rows) * rng.gamma(rows.copies)
    weights = np.maximum(weights, 1e-12 * rows.weights)
    return weights * (rows.n / weights.sum())


def are_independent(rows: Rows) -> bool:
    """Whether every copy of every row is a unit, and all have the same weight."""
    sizes = copy_weights(rows)
    return cluster_codes(rows) is None and bool(np.allclose(sizes, sizes[:1], rtol=1e-12, atol=0))


def squares_of_units(rows: Rows, values: np.ndarray) -> float:
    """The sum of the squares of each unit's weighted sum of ``values``, of shape (rows, any).

    Rows whose copies are fractions are a sample of a larger table. Their copies lie in other
    clusters, so only the pairs of different rows are added.
    """
    squares = (values**2).sum(axis=1)
    alone = float((rows.weights * copy_weights(rows)) @ squares)
    if (codes := cluster_codes(rows)) is None:
        return alone
    together = float((cluster_sums(codes, rows.weights, values) ** 2).sum())
    return together + (alone - rows.weights**2 @ squares if (rows.copies % 1).any() else 0.0)
