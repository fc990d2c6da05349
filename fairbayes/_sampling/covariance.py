"""The inverse of a precision matrix, without ever holding it whole if a grouping has many levels.

No row has two levels of one grouping. So among its effects the precision has a small block for each
level and nothing else, and they can be eliminated first, in work that grows with their number.
"""

from __future__ import annotations

from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from fairbayes._base.matrices import Matrix, dense

_ROWS = 2048
# With fewer levels, dense algebra is as quick.
_LEAST_LEVELS = 100


def level_blocks(X: Matrix, owners: np.ndarray) -> np.ndarray | None:
    """The largest grouping's columns by (term, level), or None if it has few levels.

    The last columns of ``X`` are group effects, and ``owners`` gives each one's term.
    """
    sizes = np.bincount(owners)
    if not len(sizes) or sizes.max() < _LEAST_LEVELS:
        return None
    terms: list[np.ndarray] = []
    levels = np.full(X.shape[0], -1)
    for term in np.flatnonzero(sizes == sizes.max()):
        columns = X.shape[1] - len(owners) + np.flatnonzero(owners == term)
        rows, own = X[:, columns[0] : columns[-1] + 1].nonzero()
        if ((levels[rows] == own) | (levels[rows] < 0)).all():
            terms.append(columns)
            levels[rows] = own
    return np.array(terms)


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix whose columns may differ hugely in scale."""
    scales = np.outer(*[1 / np.sqrt(np.diag(matrix))] * 2)
    return scales * np.linalg.inv(matrix * scales + 1e-13 * np.eye(len(matrix)))


def _quadratic_forms(X: Matrix, matrix: Matrix) -> np.ndarray:
    blocks = (X[start : start + _ROWS] for start in range(0, X.shape[0], _ROWS))
    return np.maximum(np.concatenate([(b * (b @ matrix)).sum(axis=1) for b in blocks]), 0)


class WholeCovariance:
    """As one matrix."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, self.diagonal = matrix, np.diag(matrix)

    @property
    def log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.matrix)[1])

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.matrix @ vector

    def of_common(self, count: int) -> np.ndarray:
        """Among the first ``count`` coefficients."""
        return self.matrix[:count, :count]

    def variances(self, X: Matrix) -> np.ndarray:
        """Of each row's score."""
        return _quadratic_forms(X, self.matrix)

    def learned(self, spreads: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """For each pair of terms, the sum of squares of I - covariance / (spreads spreads')."""
        first = len(self.matrix) - len(owners)
        left = self.matrix[first:, first:] / np.outer(spreads, spreads)
        members = np.eye(owners[-1] + 1)[owners]
        return members.T @ (np.eye(len(left)) - left) ** 2 @ members


class BlockCovariance:
    """The same as ``given + carry @ rest @ carry.T``.

    ``rest`` is the covariance of the coefficients outside ``blocks``, ``given`` that of the blocks
    once those are known, and ``carry`` says how every coefficient's mean follows them.
    """

    def __init__(self, precision: sparse.csr_array, blocks: np.ndarray) -> None:
        size, shape = precision.shape[0], (blocks.shape[1], len(blocks), len(blocks))
        rows, columns = (
            np.broadcast_to(index, shape).ravel()
            for index in (blocks.T[:, :, None], blocks.T[:, None, :])
        )
        own = np.asarray(precision[rows, columns]).reshape(shape)
        is_single = len(blocks) == 1  # LAPACK would take a microsecond for each.
        inverses = 1 / own if is_single else np.linalg.inv(own)
        self._log_own = (np.log(own) if is_single else np.linalg.slogdet(own)[1]).sum()
        self.given = sparse.csr_array((inverses.ravel(), (rows, columns)), shape=(size, size))
        self.others = np.setdiff1d(np.arange(size), blocks, assume_unique=True)
        links = precision[:, self.others]
        self.carry = sparse.eye_array(size, format="csr")[:, self.others] - self.given @ links
        self.rest = inverse(dense(links.T @ self.carry))

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self.given.diagonal() + (self.carry * (self.carry @ self.rest)).sum(axis=1)

    @property
    def log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.rest)[1] - self._log_own)

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.given @ vector + self.carry @ (self.rest @ (vector @ self.carry))

    def of_common(self, count: int) -> np.ndarray:
        return self.rest[:count, :count]

    def variances(self, X: Matrix) -> np.ndarray:
        X = sparse.csr_array(X)
        return (X * (X @ self.given)).sum(axis=1) + _quadratic_forms(X @ self.carry, self.rest)

    def learned(self, spreads: np.ndarray, owners: np.ndarray) -> np.ndarray:
        first, over = len(self.diagonal) - len(owners), sparse.diags_array(1 / spreads)
        # The matrix is `near`, which is sparse, less `far @ rest @ far.T`.
        near = sparse.eye_array(len(owners)) - over @ self.given[first:, first:] @ over
        near, far = sparse.csr_array(near), sparse.csr_array(over @ self.carry[first:])
        terms = [np.flatnonzero(owners == k) for k in range(owners[-1] + 1)]
        grams = [dense(far[own].T @ far[own]) @ self.rest for own in terms]

        def squares(a: int, b: int) -> float:
            part = near[terms[a]][:, terms[b]]
            both = (dense(far[terms[a]].T @ part @ far[terms[b]]) * self.rest).sum()
            return float((part * part).sum() - 2 * both + (grams[a] * grams[b].T).sum())

        return np.array([[squares(a, b) for b in range(len(terms))] for a in range(len(terms))])


Covariance: TypeAlias = WholeCovariance | BlockCovariance


def covariance_of(precision: Matrix, blocks: np.ndarray | None) -> Covariance:
    if blocks is None:
        return WholeCovariance(inverse(precision))
    return BlockCovariance(sparse.csr_array(precision), blocks)
