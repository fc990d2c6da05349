"""A design by cell, in the forms that are quickest to read. Rows under any weights can share it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from fairbayes._fairness.linear import extent_of

# With fewer of its entries filled, as with many dummies, a design is quicker to read sparse.
_SPARSE_SHARE = 0.3
_BLOCK_ENTRIES = 1 << 15  # So many stay in the processor's cache.


class CellDesign:
    """The design ``X`` of rows that lie in ``count`` cells, and which of them have any weight."""

    def __init__(self, X: np.ndarray, codes: np.ndarray, count: int, counts: np.ndarray) -> None:
        self._X, self._codes, self._count, self._counts = X, codes, count, counts
        self._sorted: dict[int, SortedRows] = {}

    @cached_property
    def extent(self) -> np.ndarray:
        return extent_of(self._X)

    def sample(self, most: int) -> np.ndarray:
        """The positions of about ``most`` rows at most, as many from each cell."""
        codes = self._codes
        if len(codes) <= most:
            return np.arange(len(codes))
        chance = most / self._count / np.bincount(codes)[codes]
        return np.flatnonzero((np.random.default_rng(0).random(len(codes)) < chance) & self._counts)

    def sorted(self, most: int) -> SortedRows:
        """That sample, cell after cell."""
        if most not in self._sorted:
            index = self.sample(most)
            index = index[np.argsort(self._codes[index], kind="stable")]
            rows = SortedRows(index, self._X[index], self._codes[index], self._count)
            self._sorted.setdefault(most, rows)
        return self._sorted[most]


class SortedRows:
    """Rows in the order of their cells' ``codes``, and the ``index`` of each in its table."""

    def __init__(self, index: np.ndarray, X: np.ndarray, codes: np.ndarray, count: int) -> None:
        self.index, self.X, self.codes = index, np.ascontiguousarray(X), codes
        ends = np.searchsorted(codes, np.arange(count + 1))
        self._slices = [slice(*pair) for pair in pairwise(ends)]
        self._filled = np.flatnonzero(np.diff(ends))
        self._starts = ends[self._filled]
        self._sparse = _sparse_forms(self.X, codes, count)

    def scores(self, theta: np.ndarray) -> np.ndarray:
        return (self._sparse[0] if self._sparse else self.X) @ theta

    def sums(self, values: np.ndarray) -> np.ndarray:
        """By cell."""
        sums = np.zeros(len(self._slices))
        sums[self._filled] = np.add.reduceat(values, self._starts)
        return sums

    def gradients(self, slopes: np.ndarray) -> np.ndarray:
        """Each cell's sum of its rows times their ``slopes``."""
        if self._sparse:
            return (self._sparse[1] @ slopes).reshape(len(self._slices), -1)
        return np.array([slopes[own] @ self.X[own] for own in self._slices])

    def variances(self, covariance: np.ndarray) -> np.ndarray:
        """Of each row's score, if the coefficients have this covariance."""
        blocks = (self.X[block] for block in self._blocks())
        return np.concatenate([np.einsum("ij,ij->i", X @ covariance, X) for X in blocks])

    def moments(self, shares: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of the columns and then the offset, given the rows' shares."""
        mean, roots = np.append(shares @ self.X, shares @ offset), np.sqrt(shares)
        covariance = np.zeros((len(mean), len(mean)))
        for block in self._blocks():
            terms = np.column_stack([self.X[block], offset[block]])
            terms -= mean
            terms *= roots[block, None]
            covariance += terms.T @ terms
        return mean, covariance

    def _blocks(self) -> Iterator[slice]:
        step = max(512, _BLOCK_ENTRIES // self.X.shape[1])
        return (slice(start, start + step) for start in range(0, len(self.X), step))


def _sparse_forms(
    X: np.ndarray, codes: np.ndarray, count: int
) -> tuple[sparse.csr_array, sparse.csr_array] | None:
    """The design, and what takes the rows' slopes to every cell's gradient; None if it is dense."""
    (n, d), is_filled = X.shape, X != 0
    if np.count_nonzero(is_filled) > _SPARSE_SHARE * X.size:
        return None
    lengths = np.count_nonzero(is_filled, axis=1)
    starts = np.cumsum(np.append(0, lengths), dtype=np.int32)
    columns = np.broadcast_to(np.arange(d, dtype=np.int32), X.shape)[is_filled]
    values, places = X[is_filled], np.repeat((codes * d).astype(np.int32), lengths) + columns
    by_row = sparse.csr_array((values, columns, starts), (n, d))
    return by_row, sparse.csc_array((values, places, starts), (count * d, n)).tocsr()
