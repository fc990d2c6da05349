"""Coordinates in which group effects hardly depend on their scales.

Were the summed loss quadratic, the coefficients given the scales would be Gaussian, with the
precision L L' = rate * curvature + the prior's. The warp is z = L^-T (y + L^-1 rate * pull), which
makes that Gaussian standard in y whatever the scales. So a level that the rows pin down is centred,
one that they say little about is non-centred, and a move of a scale carries the effects with it.
It is a bijection with a known Jacobian, so a poor curvature costs time and never exactness.

L is stored by rows, each from its first entry that is not 0. With the levels of the largest
grouping first, its size and work grow in proportion to their number. A wide category is the same
without any scales, and its L is found once.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._kernels.jit import hot, kernel, part
from fairbayes._kernels.scales import ScaleTables, no_tables
from fairbayes._kernels.scratch import Scratch

# Rows of Scratch.solved. The first two stay valid for as long as the factor does.
_INVERSE, _SHIFT, _POINT, _SLOPE, _SHIFT_SLOPE = range(5)
# Beyond this many effects, a rung's Gaussian takes them as independent: the warp has made them
# nearly so, a pilot could not learn the rest, and a dense matrix would cost more than the rows.
MOST_DENSE = 40


class Warp(NamedTuple):
    """A point z holds the common coordinates, then the scales' logarithms, then the effects."""

    first: int  # where the scales begin
    dense: int  # the coordinates that a rung's Gaussian may correlate
    width: float  # of the scales' prior, and the unit of scales and effects
    owners: np.ndarray  # each effect's scale
    pivots: np.ndarray  # a likely value of each scale's logarithm; empty without group effects
    order: np.ndarray  # the coordinate of each row of L
    begins: np.ndarray  # each row's first column
    starts: np.ndarray  # where each row's entries begin
    curvature: np.ndarray  # laid out like L
    pull: np.ndarray
    prior: np.ndarray  # the precision of each common coordinate
    cost: float  # modelled nanoseconds for a warp
    tables: ScaleTables = no_tables()  # the scales' priors


def no_warp(size: int) -> Warp:
    floats, indices = np.zeros(0), np.zeros(0, np.int64)
    return Warp(
        size, size, 1.0, indices, floats, indices, indices, indices, floats, floats, floats, 0.0
    )


def build_warp(
    owners: np.ndarray,
    width: float,
    pivots: np.ndarray,
    curvature: np.ndarray,
    pull: np.ndarray,
    prior: np.ndarray,
) -> Warp:
    """``curvature`` and ``pull`` are over the common coordinates and then the effects."""
    first, count = len(prior), len(pivots)
    # A level's intercept and slopes lie side by side, where they make a small block.
    levels = np.arange(len(owners)) - np.searchsorted(owners, owners)
    effects = first + np.lexsort((levels, -np.bincount(owners)[owners]))
    rows = np.concatenate([effects, np.arange(first)])
    dense = first + count + len(owners) * (len(owners) <= MOST_DENSE)
    return _in_order(rows, dense, owners, width, pivots, curvature, pull, prior)


def build_sparse_warp(curvature: np.ndarray, pull: np.ndarray) -> Warp:
    """For coordinates whose prior is N(0, I). Those that meet the fewest others go first."""
    rows, none = np.argsort(np.count_nonzero(curvature, axis=1), kind="stable"), np.zeros(0)
    warp = _in_order(rows, 0, none, 1.0, none, curvature, pull, np.ones(len(pull)))
    return warp._replace(cost=float(30 * len(rows) + 2 * len(warp.curvature)))


def _in_order(
    rows: np.ndarray,
    dense: int,
    owners: np.ndarray,
    width: float,
    pivots: np.ndarray,
    curvature: np.ndarray,
    pull: np.ndarray,
    prior: np.ndarray,
) -> Warp:
    first, count = len(prior), len(pivots)
    ordered = curvature[np.ix_(rows, rows)]
    begins = np.argmax((ordered != 0) | np.eye(len(rows), dtype=bool), axis=1)
    kept = np.tril(np.arange(len(rows)) >= begins[:, None])
    overlaps = np.arange(len(rows)) - np.maximum.outer(begins, begins)
    return Warp(
        first,
        dense,
        float(width),
        owners.astype(np.int64),
        np.array(pivots, np.float64),
        np.where(rows < first, rows, rows + count).astype(np.int64),
        begins.astype(np.int64),
        np.concatenate([[0], np.cumsum(kept.sum(axis=1))]).astype(np.int64),
        ordered[kept],
        pull[rows],
        np.array(prior, np.float64),
        float(50 * len(rows) + 5 * kept.sum() + 0.2 * overlaps[kept].sum() + 0.3 * dense**2),
    )


@hot
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int, count: int) -> float:
    # Unsigned indices need no check for negative ones, and so the loop vectorises.
    total = 0.0
    for k in range(count):
        total += a[np.uint64(i + k)] * b[np.uint64(j + k)]
    return total


@hot
def _subtract(a: np.ndarray, i: int, times: float, b: np.ndarray, j: int, count: int) -> None:
    for k in range(count):
        a[np.uint64(i + k)] -= times * b[np.uint64(j + k)]


@part
def _solve(warp: Warp, vector: np.ndarray, scratch: Scratch) -> None:
    """vector = L^-1 vector."""
    factor, inverse = scratch.factors[0], scratch.solved[_INVERSE]
    for i in range(len(vector)):
        begin = warp.begins[i]
        known = _dot(factor, warp.starts[i], vector, begin, i - begin)
        vector[i] = (vector[i] - known) * inverse[i]


@part
def _solve_transposed(warp: Warp, vector: np.ndarray, scratch: Scratch) -> None:
    """vector = L^-T vector."""
    factor, inverse = scratch.factors[0], scratch.solved[_INVERSE]
    for i in range(len(vector) - 1, -1, -1):
        begin = warp.begins[i]
        vector[i] *= inverse[i]
        _subtract(vector, begin, vector[i], factor, warp.starts[i], i - begin)


@part
def _factorise(warp: Warp, rate: float, z: np.ndarray, scratch: Scratch) -> float:
    """Find L for the scales in z, unless it is at hand. Returns the warp's log Jacobian."""
    count, held = len(warp.pivots), scratch.factored
    is_held = held[-2] == rate
    for k in range(count):
        is_held &= held[k] == z[warp.first + k]
        held[k] = z[warp.first + k]
    if is_held:
        scratch.work[0] += 0.0 if count else warp.cost  # without scales, this is all the work
        return held[-1]
    log_jacobian = 0.0
    for k in range(count):
        held[count + k] = np.exp(-2.0 * held[k])
        log_jacobian += 0.5 * np.log1p(-2.0 * min(held[k] - warp.pivots[k], 0.0))
    factor, inverse, shift = scratch.factors[0], scratch.solved[_INVERSE], scratch.solved[_SHIFT]
    for i in range(len(warp.order)):
        begin, place = warp.begins[i], warp.order[i]
        row = warp.starts[i] - begin
        for j in range(begin, i):
            low = max(begin, warp.begins[j])
            known = _dot(factor, row + low, factor, warp.starts[j + 1] - 1 - (j - low), j - low)
            factor[row + j] = (rate * warp.curvature[row + j] - known) * inverse[j]
        if place < warp.first:
            prior = warp.prior[place]
        else:
            prior = held[count + warp.owners[place - warp.first - count]]
        known = _dot(factor, row + begin, factor, row + begin, i - begin)
        # Only rounding could make the rows' part negative.
        factor[row + i] = np.sqrt(prior + max(rate * warp.curvature[row + i] - known, 0.0))
        inverse[i], shift[i] = 1.0 / factor[row + i], rate * warp.pull[i]
        log_jacobian += np.log(inverse[i])
    _solve(warp, shift, scratch)
    held[-2], held[-1] = rate, log_jacobian
    scratch.work[0] += warp.cost
    return log_jacobian


@part
def apply_warp(warp: Warp, rate: float, point: np.ndarray, scratch: Scratch) -> float:
    """Turn y into z, in place. Returns ln |dz / dy|."""
    # Where a scale may be 0, its logarithm has an exponential tail. The bend makes that Gaussian.
    for k in range(len(warp.pivots)):
        y = point[warp.first + k]
        point[warp.first + k] = warp.pivots[k] + y - 0.5 * min(y, 0.0) ** 2
    log_jacobian = _factorise(warp, rate, point, scratch)
    ordered = scratch.solved[_POINT]
    for i in range(len(ordered)):
        ordered[i] = point[warp.order[i]] + scratch.solved[_SHIFT, i]
    _solve_transposed(warp, ordered, scratch)
    for i in range(len(ordered)):
        point[warp.order[i]] = ordered[i]
    return log_jacobian


@part
def undo_warp(warp: Warp, rate: float, point: np.ndarray, scratch: Scratch) -> float:
    """Turn z into y, in place. Returns ln |dz / dy|."""
    log_jacobian = _factorise(warp, rate, point, scratch)
    factor, ordered = scratch.factors[0], scratch.solved[_POINT]
    for i in range(len(ordered)):
        begin = warp.begins[i]
        ordered[i] = -scratch.solved[_SHIFT, i]
        _subtract(ordered, begin, -point[warp.order[i]], factor, warp.starts[i], i - begin + 1)
    for i in range(len(ordered)):
        point[warp.order[i]] = ordered[i]
    for k in range(len(warp.pivots)):
        rise = point[warp.first + k] - warp.pivots[k]
        point[warp.first + k] = rise if rise > 0.0 else 1.0 - np.sqrt(1.0 - 2.0 * rise)
    return log_jacobian


@part
def pull_back(warp: Warp, gradient: np.ndarray, scratch: Scratch) -> None:
    """Turn a log density's gradient in z into that in y, at the point that was warped last."""
    count, held, solved = len(warp.pivots), scratch.factored, scratch.solved
    factor, slopes, inverse = scratch.factors[0], scratch.factors[1], solved[_INVERSE]
    along, by_shift = solved[_SLOPE], solved[_SHIFT_SLOPE]
    for i in range(len(along)):
        along[i] = gradient[warp.order[i]]
    _solve(warp, along, scratch)
    for i in range(len(along)):
        gradient[warp.order[i]] = by_shift[i] = along[i]
    if not count:
        return
    _solve_transposed(warp, by_shift, scratch)
    # The slopes in L's entries, and then the factorisation in reverse (Smith, 1995).
    for i in range(len(along)):
        begin, start, stop = warp.begins[i], warp.starts[i], warp.starts[i + 1]
        for k in range(start, stop):
            slopes[np.uint64(k)] = 0.0
        _subtract(slopes, start, solved[_POINT, i], along, begin, stop - start)
        _subtract(slopes, start, by_shift[i], solved[_SHIFT], begin, stop - start)
        slopes[stop - 1] -= inverse[i]
    for i in range(len(along) - 1, -1, -1):
        begin, effect = warp.begins[i], warp.order[i] - warp.first - count
        row = warp.starts[i] - begin
        slope = slopes[row + i] * inverse[i]
        if effect >= 0:
            gradient[warp.first + warp.owners[effect]] -= slope * held[count + warp.owners[effect]]
        _subtract(slopes, row + begin, slope, factor, row + begin, i - begin)
        for j in range(i - 1, begin - 1, -1):
            low, diagonal = max(begin, warp.begins[j]), warp.starts[j + 1] - 1
            slope = slopes[row + j] * inverse[j]
            slopes[diagonal] -= slope * factor[row + j]
            if low < j:
                _subtract(slopes, row + low, slope, factor, diagonal - (j - low), j - low)
                _subtract(slopes, diagonal - (j - low), slope, factor, row + low, j - low)
    for k in range(count):
        stretch = np.sqrt(1.0 - 2.0 * min(held[k] - warp.pivots[k], 0.0))
        gradient[warp.first + k] = stretch * gradient[warp.first + k] - (stretch > 1.0) / stretch
    scratch.work[0] += 2.0 * warp.cost


@kernel
def warp_points(
    warp: Warp, rate: float, points: np.ndarray, undo: bool, scratch: Scratch
) -> np.ndarray:
    """Warp each row in place, or undo that, for callers in Python. Returns the log Jacobians."""
    log_jacobians = np.empty(len(points))
    for i in range(len(points)):
        if undo:
            log_jacobians[i] = undo_warp(warp, rate, points[i], scratch)
        else:
            log_jacobians[i] = apply_warp(warp, rate, points[i], scratch)
    return log_jacobians
