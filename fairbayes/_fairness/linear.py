"""Scores that are linear in the draws, a block of rows at a time.

Nothing here holds an array of rows by draws. A decision is the sign of the score summed in column
order, so it is the same for a row whatever rows come with it: matrix products, whose rounding
depends on their shape, only decide the signs that rounding cannot change. A sparse product sums in
that order by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fairbayes._base.blas import share_out
from fairbayes._base.matrices import Matrix
from fairbayes._base.progress import tracked
from fairbayes._base.rows import Rows, flat
from fairbayes._base.unknown_effects import UnknownEffects
from fairbayes._fairness.scores import Scores, Tally, vote_share

_BLOCK_SCORES = 1 << 17  # One megabyte of scores stays in the processor's cache.
_TASK_SCORES = 1 << 21  # Fewer do not repay a thread.
_MOST_TASKS = 256
_FEW_DRAWS = 4  # So few are scored one by one, more quickly than they are bounded.
_PAIRS = 1 << 13
_TILE = 24
_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class LinearScores:
    """The :class:`Scores` ``X @ theta + offset``, for ``theta`` of shape (draws, d).

    ``extent`` is the design's :func:`extent_of`, from a caller that scores it many times.
    """

    X: Matrix
    theta: np.ndarray
    offset: np.ndarray | None = None
    unknown: UnknownEffects | None = None
    extent: np.ndarray | None = None

    @property
    def n_draws(self) -> int:
        return len(self.theta)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def take(self, index: np.ndarray | slice) -> LinearScores:
        offset = None if self.offset is None else self.offset[index]
        return LinearScores(
            self.X[index],
            self.theta,
            offset,
            self.unknown and self.unknown.take(index),
            self.extent,
        )

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        step, factors = _rows_per_block(self.n_draws), self._factors()
        for start in tracked(range(0, self.n_rows, step), "Scoring the rows"):
            block = slice(start, start + step)
            yield block, self._block(block, *factors)

    def _factors(self) -> tuple[Matrix, np.ndarray]:
        """The design, and the draws by coefficient; of a sparse one, only the columns in use."""
        if not sparse.issparse(self.X):
            return self.X, np.ascontiguousarray(self.theta.T)
        used = np.unique(self.X.nonzero()[1])
        return sparse.csr_array(self.X[:, used]).sorted_indices(), by_coefficient(self.theta, used)

    def _block(self, block: slice | np.ndarray, X: Matrix, columns: np.ndarray) -> np.ndarray:
        scores = X[block] @ columns
        if self.offset is not None:
            scores += self.offset[block, None]
        return scores.T

    def summarise(self, summary: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        step, factors = _rows_per_block(self.n_draws), self._factors()
        found, length = np.empty(self.n_rows), _rows_per_task(self.n_rows, self.n_draws, step)

        def fill(first: int) -> None:
            for start in range(first, min(first + length, len(found)), step):
                block = slice(start, start + step)
                found[block] = summary(self._block(block, *factors))

        share_out(fill, range(0, len(found), length), "Scoring the rows")
        return found

    def mean(self) -> np.ndarray:
        scores = self.X @ self.theta.mean(axis=0)
        return scores if self.offset is None else scores + self.offset

    def scatter(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's variance of score, and a distance from their mean that no score passes."""
        if sparse.issparse(self.X):
            reach = self.summarise(lambda block: np.abs(block - block.mean(axis=0)).max(axis=0))
            return self.summarise(lambda block: block.var(axis=0)), reach
        centred, axes = self.theta - self.theta.mean(axis=0), _Ellipsoid.around(self.theta).axes
        root = np.transpose(np.linalg.qr(centred / np.sqrt(self.n_draws), mode="r"))
        squares, step = np.empty((2, self.n_rows)), _rows_per_block(self.X.shape[1])
        for start in range(0, self.n_rows, step):
            block = slice(start, start + step)
            for out, matrix in zip(squares, (root, axes), strict=True):
                stretched = self.X[block] @ matrix
                out[block] = np.einsum("ij,ij->i", stretched, stretched)
        return squares[0], np.sqrt(squares[1])

    def tally(
        self, cells: np.ndarray | None = None, n_cells: int = 0, weights: np.ndarray | None = None
    ) -> Tally:
        side = self._sides(is_majority=False)
        return self._tally(side, cells, n_cells, weights)

    def vote(self) -> np.ndarray:
        return 2 * self._tally(self._sides(is_majority=True), None, 0, None).votes > self.n_draws

    def _tally(
        self, side: np.ndarray, cells: np.ndarray | None, n_cells: int, weights: np.ndarray | None
    ) -> Tally:
        """Only the rows whose ``side`` is 0 are scored under each draw."""
        n_rows, n_draws = self.n_rows, self.n_draws
        weights = np.ones(n_rows) if weights is None else weights
        votes = np.where(side > 0, n_draws, 0)
        counts = np.zeros((n_cells, n_draws))
        contested = np.flatnonzero(side == 0)
        if cells is not None:
            counts += np.bincount(cells, weights * (side > 0), n_cells)[:, None]
            contested = contested[np.argsort(cells[contested], kind="stable")]
        if not len(contested):
            return Tally(votes, counts.T)
        decide = self._decider()
        step = 4 * _rows_per_block(n_draws)
        length = _rows_per_task(len(contested), n_draws, step)

        def count(first: int) -> dict[int, np.ndarray]:
            """The totals of the cells that one task's rows are in."""
            totals: dict[int, np.ndarray] = {}
            for start in range(first, min(first + length, len(contested)), step):
                index = contested[start : start + step]
                positive, own = decide(index), weights[index]
                votes[index] = np.bitwise_count(np.packbits(positive, axis=1)).sum(axis=1)
                for cell, run in _runs(cells[index]) if cells is not None else ():
                    totals[cell] = totals.get(cell, 0.0) + _weighted_sum(positive[run], own[run])
            return totals

        firsts = range(0, len(contested), length)
        for totals in share_out(count, firsts, "Counting the votes") if firsts[1:] else [count(0)]:
            for cell, total in totals.items():
                counts[cell] += total
        return Tally(votes, counts.T)

    def _sides(self, *, is_majority: bool) -> np.ndarray:
        """1 or -1 for a row that provably every draw puts on that side, and otherwise 0.

        The draws lie in an ellipsoid, and most rows' scores are far from 0 throughout it. For the
        majority one standard deviation is enough, since no median lies further from its mean.
        """
        X, theta, offset, (n_draws, d) = self.X, self.theta, self.offset, self.theta.shape
        if _FEW_DRAWS < n_draws < 4 * d or self.n_rows < 4 * d or sparse.issparse(X):
            return np.zeros(self.n_rows, dtype=np.int8)
        extent = extent_of(X) if self.extent is None else self.extent
        if n_draws <= _FEW_DRAWS:
            each = np.array(
                [_Ellipsoid.around(one[None]).sides(X, extent, offset) for one in theta]
            )
            return each[0] * (each == each[0]).all(axis=0)
        ellipsoid = _Ellipsoid.around(theta, is_majority=is_majority)
        if offset is None and self.n_rows * n_draws > _TASK_SCORES:
            # Only directions matter. A scale-free posterior is far tighter in those.
            norms, some = np.linalg.norm(theta, axis=1, keepdims=True), X[:: 1 + len(X) // 500]
            other = _Ellipsoid.around(
                theta / np.where(norms > 0, norms, 1), is_majority=is_majority
            )
            ellipsoid = max(
                ellipsoid, other, key=lambda one: np.count_nonzero(one.sides(some, extent))
            )
        return ellipsoid.sides(X, extent, offset)

    def _decider(self) -> Callable[[np.ndarray], np.ndarray]:
        """What gives the decisions of the rows at an index, of shape (rows, draws)."""
        X, offset = self.X, self.offset
        if sparse.issparse(X):
            factors = self._factors()
            return lambda index: self._block(index, *factors).T > 0
        decide = _Decider(self.theta, shifted=offset is not None)
        return lambda index: decide(X[index], None if offset is None else offset[index])

    def decide(self, draws: np.ndarray) -> np.ndarray:
        if sparse.issparse(self.X):
            rows, columns, values = sparse.find(self.X)
            scores = np.bincount(rows, values * self.theta[draws[rows], columns], self.n_rows)
            return (scores if self.offset is None else scores + self.offset) > 0
        positive, step = np.empty(self.n_rows, dtype=bool), _rows_per_block(self.X.shape[1])
        for start in range(0, self.n_rows, step):
            block = slice(start, start + step)
            part = self.take(block)
            positive[block] = decide_paired(part.X, self.theta[draws[block]], part.offset)
        return positive


@dataclass(frozen=True, eq=False)
class LinearSource:
    """The :class:`ScoreSource` of coefficients ``theta``, of shape (chain, draw, d).

    ``cut`` is taken off every score. ``scales`` are those of any group effects, by chain and draw.
    """

    theta: np.ndarray
    cut: float = field(default=0.0, kw_only=True)
    scales: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def shape(self) -> tuple[int, int]:
        return self.theta.shape[0], self.theta.shape[1]

    def of_rows(self, rows: Rows) -> LinearScores:
        return self.of_design(rows.X, rows.offset, rows.unknown)

    def of_design(
        self, X: Matrix, offset: np.ndarray | None, unknown: np.ndarray | None
    ) -> LinearScores:
        """The scores of rows whose parts are as in ``Rows``."""
        effects = None
        if unknown is not None and self.scales is not None:
            effects = UnknownEffects(unknown, flat(self.scales))
        return LinearScores(X, flat(self.theta), lowered(offset, self.cut, X.shape[0]), effects)


def by_coefficient(theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """``theta[:, columns].T``, made in tiles, without which a wide one misses the cache."""
    found = np.empty((len(columns), len(theta)))
    for start in range(0, len(columns), _TILE):
        found[start : start + _TILE] = theta.take(columns[start : start + _TILE], axis=1).T
    return found


def vote(scores: Scores) -> np.ndarray:
    """Whether most of the draws call each row positive."""
    return scores.vote() if isinstance(scores, LinearScores) else vote_share(scores) > 0.5


def lowered(offset: np.ndarray | None, cut: float, n_rows: int) -> np.ndarray | None:
    """The offset of scores from which ``cut`` is taken."""
    if not cut:
        return offset
    return np.full(n_rows, -cut) if offset is None else offset - cut


def decide_paired(X: np.ndarray, theta: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    """Whether each row is positive under its own draw: ``theta`` has a row for each row of X."""
    # Unlike a sum, a running sum has one order.
    scores = np.cumsum(X * theta, axis=1)[:, -1]
    return (scores if offset is None else scores + offset) > 0


def _rows_per_block(n_draws: int) -> int:
    return max(16, _BLOCK_SCORES // n_draws)


def _rows_per_task(n_rows: int, n_draws: int, step: int) -> int:
    """Whole blocks. Their number does not depend on the threads, so neither does any sum."""
    return step * (1 + max(_TASK_SCORES // n_draws, n_rows // _MOST_TASKS) // step)


def extent_of(X: np.ndarray) -> np.ndarray:
    """The largest size in each column."""
    return np.maximum(X.max(axis=0, initial=0), -X.min(axis=0, initial=0))


class _Decider:
    """The decisions for a block of rows, of shape (rows, draws), mostly in single precision.

    Coefficients and rows are rescaled so that a score's terms sum to at most 1 in size. Nothing can
    then overflow, and one margin covers the rounding of every score.
    """

    def __init__(self, theta: np.ndarray, *, shifted: bool) -> None:
        self._theta = theta
        full = np.column_stack([theta, np.ones(len(theta))]) if shifted else theta
        self._largest = np.abs(full).max(axis=0)
        scaled = full / np.where(self._largest > 0, self._largest, 1)
        self._columns = np.ascontiguousarray(scaled.T, dtype=np.float32)
        self._doubt = np.float32(0.6 * (full.shape[1] + 4) * np.finfo(np.float32).eps)

    def __call__(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        terms = (X if offset is None else np.column_stack([X, offset])) * self._largest
        size = np.abs(terms).sum(axis=1, keepdims=True)
        scores = (terms / np.where(size > 0, size, 1)).astype(np.float32) @ self._columns
        positive = scores > self._doubt
        doubtful = np.flatnonzero((scores >= -self._doubt) ^ positive)
        for start in range(0, len(doubtful), _PAIRS):
            row, draw = np.divmod(doubtful[start : start + _PAIRS], len(self._theta))
            shift = None if offset is None else offset[row]
            positive[row, draw] = decide_paired(X[row], self._theta[draw], shift)
        return positive


def _runs(cells: np.ndarray) -> list[tuple[int, slice]]:
    """Each of some sorted cells, and where its rows are."""
    ends = [0, *(np.flatnonzero(np.diff(cells)) + 1).tolist(), len(cells)]
    return [(int(cells[start]), slice(start, end)) for start, end in pairwise(ends)]


def _weighted_sum(positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if (weights != 1).any():
        return weights @ positive.astype(np.float64)
    total = np.zeros(positive.shape[1])
    # Adding bytes is several times faster than widening them first, and 255 cannot overflow.
    for start in range(0, len(positive), 255):
        total += positive[start : start + 255].view(np.uint8).sum(axis=0, dtype=np.uint8)
    return total


class _Ellipsoid(NamedTuple):
    """The points centre + axes @ z with |z| <= 1, and the largest size of each coefficient."""

    centre: np.ndarray
    axes: np.ndarray
    largest: np.ndarray

    @classmethod
    def around(cls, theta: np.ndarray, *, is_majority: bool = False) -> _Ellipsoid:
        """The one that holds every draw, or else that of one standard deviation."""
        centre, largest = theta.mean(axis=0), np.abs(theta).max(axis=0)
        if len(theta) == 1:
            return cls(centre, np.empty((len(centre), 0)), largest)
        spread = np.abs(theta - centre).max(axis=0)
        unit = (theta - centre) / np.where(spread > 0, spread, 1)
        variances, axes = np.linalg.eigh(unit.T @ unit / len(theta))
        lengths = np.sqrt(np.maximum(variances, 1e-10))
        radius = 1 if is_majority else np.linalg.norm(unit @ (axes / lengths), axis=1).max()
        return cls(centre, 1.001 * radius * spread[:, None] * axes * lengths, largest)

    def sides(
        self, X: np.ndarray, extent: np.ndarray, offset: np.ndarray | None = None
    ) -> np.ndarray:
        """By Cauchy-Schwarz, a row's scores are within |x @ axes| of its score at the centre."""
        scores, size = X @ self.centre, extent @ self.largest
        if offset is not None:
            scores, size = scores + offset, size + np.abs(offset)
        # More than any two orders of summing a score can differ by.
        room = np.abs(scores) - 16 * (X.shape[1] + 2) * _EPSILON * size
        step = max(256, _BLOCK_SCORES // 4 // X.shape[1])
        for start in range(0, len(X) if self.axes.size else 0, step):
            stretched = X[start : start + step] @ self.axes
            room[start : start + step] -= np.sqrt(np.einsum("ij,ij->i", stretched, stretched))
        return (np.sign(scores) * (room > 0)).astype(np.int8)
