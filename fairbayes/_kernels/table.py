"""The sum of a built-in loss over all rows, and its gradient, in float64.

Equal rows are merged. Columns with two values (the intercept, and the dummies of categories) take
few joint patterns, so each pattern is scored once and only the other columns are read row by row.
Columns that are nearly all 0, such as slopes by level, join them: a row then reads its own few.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fairbayes._base.rows import Rows
from fairbayes._kernels.distinct import distinct_rows
from fairbayes._kernels.gap import cells_of
from fairbayes._kernels.jit import blurred_slope, exp, log1p, part
from fairbayes._kernels.scratch import BLOCK, OWN, Scratch
from fairbayes._kernels.tiles import add_tiles, block_rows, make_tiles, score_tiles
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import row_costs
from fairbayes._losses.traits import Traits

_KINDS = ("zero_one", "logistic", "hinge", "pinball", "huber", "poisson", "gamma", "tweedie")
ZERO_ONE, LOGISTIC, HINGE, PINBALL, HUBER, POISSON, GAMMA, TWEEDIE = range(len(_KINDS))
CACHE = 3e6  # bytes beyond which a pass over the rows waits for memory
GRADIENT_COST = 1.6  # of a pass that gives the gradient, in passes that give the value
# Sparse columns can give every row a pattern of its own, which only many of them repay.
_SPARSE_SHARE, _LEAST_SPARSE = 0.05, 30


class LossTable(NamedTuple):
    kind: int
    shape: float  # the pinball's quantile, Huber's delta, or Tweedie's power
    constant: float  # the part of the summed loss that no coefficient changes
    columns: np.ndarray  # which coefficient each column of `dense` multiplies
    dense: np.ndarray  # as tiles
    usual: np.ndarray  # the commoner value of each two-valued column; 0 for a dense one
    pattern: np.ndarray  # each row's pattern
    starts: np.ndarray  # the patterns' departures from `usual`, as a CSR matrix
    indices: np.ndarray
    values: np.ndarray
    source: np.ndarray  # each row's place in the design
    y: np.ndarray
    weights: np.ndarray  # frequency times cost
    levels: np.ndarray  # for a logistic block whose rows are alike, weight * (1 - 2y); else 0
    counts: np.ndarray  # frequency; with `cells`, empty unless there is a penalty
    cells: np.ndarray
    cost: float  # rough nanoseconds a pass. Modelled, since a timing would break seeding.


def no_table() -> LossTable:
    floats, indices = np.zeros(0), np.zeros(0, np.uint32)
    return LossTable(
        kind=ZERO_ONE,
        shape=0.0,
        constant=0.0,
        columns=np.zeros(0, np.int64),
        dense=np.zeros((0, 0, 0)),
        usual=floats,
        pattern=indices,
        starts=np.zeros(1, np.uint32),
        indices=indices,
        values=floats,
        source=np.zeros(0, np.int32),
        y=floats,
        weights=floats,
        levels=floats,
        counts=floats,
        cells=indices,
        cost=0.0,
    )


def build_table(rows: Rows, loss: Loss, by_cell: bool) -> LossTable:
    """An offset is one more dense column, whose coefficient is the 1 that follows theta."""
    X, d = rows.X, rows.X.shape[1]
    cells = cells_of(rows) if by_cell else None
    labels = np.column_stack([v for v in (rows.y, rows.offset, cells) if v is not None])
    first, merged = distinct_rows(X, np.arange(d), labels)
    counts = np.bincount(merged, rows.weights)
    kind, shape, weights, constant = compiled_loss(loss, rows.y[first], counts)
    order = np.flatnonzero(weights)
    levels = np.zeros(-(-len(order) // BLOCK))
    if kind == LOGISTIC:  # sorted, the rows of most blocks share their label and weight
        signed = (weights * (1 - 2 * rows.y[first]))[order]
        ranks = np.argsort(signed, kind="stable")
        order, signed = order[ranks], signed[ranks]
        lasts = signed[np.minimum(np.arange(1, len(levels) + 1) * BLOCK, len(order)) - 1]
        levels = np.where(signed[::BLOCK] == lasts, lasts, 0.0)
    first, counts, weights = first[order], counts[order], weights[order]

    paired, usual, pattern, departures = _patterns(X)
    unpaired = np.setdiff1d(np.arange(d), paired)
    columns = unpaired if rows.offset is None else np.append(unpaired, d)

    def read(stretch: slice) -> np.ndarray:
        block = X[first[stretch]][:, unpaired]
        if rows.offset is None:
            return block
        return np.column_stack([block, rows.offset[first[stretch]]])

    dense = make_tiles(read, len(first), len(columns), np.float64)
    owners, places = np.nonzero(departures)

    y = rows.y[first].astype(np.float64)
    per_row = (
        (0.2 if dense.nbytes < CACHE else 0.4) * len(columns)
        + {LOGISTIC: 3.0, POISSON: 3.0, GAMMA: 3.0, TWEEDIE: 4.5}.get(kind, 1.5)
        + 2.0 * by_cell
    )
    return LossTable(
        kind,
        shape,
        constant,
        columns.astype(np.int64),
        dense,
        usual,
        pattern[first].astype(np.uint32),
        np.searchsorted(owners, np.arange(len(departures) + 1)).astype(np.uint32),
        paired[places].astype(np.uint32),
        departures[owners, places],
        first,
        y,
        weights,
        levels,
        counts if by_cell else np.zeros(0),
        np.zeros(0, np.uint32) if cells is None else cells[first].astype(np.uint32),
        60.0 + per_row * len(first) + 1.5 * len(owners) + 3.0 * len(departures),
    )


def compiled_loss(
    loss: Loss, y: np.ndarray, counts: np.ndarray
) -> tuple[int, float, np.ndarray, float]:
    """Its kind and shape, each row's weight, and the part of its sum that holds no score."""
    traits = Traits(loss)
    assert traits.kernel is not None
    name, shape, factor = traits.kernel
    kind, weights = _KINDS.index(name), counts * factor * row_costs(traits.costs, y)
    return kind, float(shape), weights, _constant(kind, shape, y, weights)


def _constant(kind: int, shape: float, y: np.ndarray, weights: np.ndarray) -> float:
    """The terms of a deviance that hold no score, which ``turn_to_losses`` leaves out."""
    if kind == POISSON:
        return float(weights @ (xlogy(y, y) - y))
    if kind == GAMMA:
        return -float(weights @ (np.log(y) + 1))
    if kind == TWEEDIE:
        return float(weights @ y ** (2 - shape)) / ((1 - shape) * (2 - shape))
    return 0.0


def _patterns(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    # A sample picks the columns. A wrong pick costs time, never accuracy.
    sample = np.sort(X[:: max(1, len(X) // 512)], axis=0)
    is_paired = ((sample == sample[0]) | (sample == sample[-1])).all(axis=0)
    is_sparse = ~is_paired & ((sample != 0).mean(axis=0) < _SPARSE_SHARE)
    paired = np.flatnonzero(is_paired | is_sparse * (is_sparse.sum() >= _LEAST_SPARSE))
    first, pattern = distinct_rows(X, paired, np.zeros((len(X), 0)))
    middle = sample[len(sample) // 2]
    if (
        len(first) * (2 + (sample != middle)[:, paired].sum(axis=1).mean())
        > len(X) * len(paired) / 3
    ):
        paired, first, pattern = paired[:0], first[:1], np.zeros_like(pattern)
    usual = np.zeros(X.shape[1])
    usual[paired] = middle[paired]
    departures = X[np.ix_(first, paired)] - usual[paired]
    # In order of length, the loop over a pattern's entries is a branch that can be predicted.
    order = np.argsort(np.count_nonzero(departures, axis=1), kind="stable")
    return paired, usual, np.argsort(order)[pattern], departures[order]


@part
def table_prepare(table: LossTable, slot: int, scratch: Scratch) -> None:
    """Put into a slot what scoring the rows needs of ``scratch.theta``."""
    theta, base = scratch.theta, 0.0
    for j in range(len(table.columns)):
        scratch.dense_thetas[slot, j] = theta[table.columns[j]]
    for j in range(len(table.usual)):
        base += table.usual[j] * theta[j]
    for p in range(scratch.pattern_scores.shape[1]):
        score = base
        # A while loop: vectorising a handful of gathers would only slow it down.
        k, stop = np.uint64(table.starts[p]), np.uint64(table.starts[p + 1])
        while k != stop:
            score += table.values[k] * theta[table.indices[k]]
            k += np.uint64(1)
        scratch.pattern_scores[slot, p] = score


@part
def table_energy(table: LossTable, slot: int, first: int, last: int, scratch: Scratch) -> float:
    """The loss at a slot's point, summed over some rows. It also fills ``scratch.positives``."""
    for cell in range(len(scratch.positives)):
        scratch.positives[cell] = 0.0
    total = 0.0 if first else table.constant
    for start in range(first, last, BLOCK):
        stop = min(start + BLOCK, last)
        scores = scratch.scores[: stop - start]
        _score_rows(table, slot, start, scores, scratch)
        cells, counts = table.cells[start:stop], table.counts[start:stop]
        for i in range(len(cells)):
            scratch.positives[cells[i]] += counts[i] * (scores[i] > 0.0)
        level = table.levels[start // BLOCK]
        if level != 0.0:
            total += _sum_alike(scores, level)
        else:
            y, weights = table.y[start:stop], table.weights[start:stop]
            turn_to_losses(table.kind, table.shape, scores, y, weights)
            for i in range(len(scores)):
                total += scores[i]
    scratch.work[0] += table.cost
    return total


@part
def table_gradient(table: LossTable, width: float, scratch: Scratch) -> None:
    """Fill ``scratch.gradient`` for the summed loss. A 0-1 step is blurred by ``width``."""
    gradient, sums, slot = scratch.gradient, scratch.pattern_slopes, np.int64(OWN)
    table_prepare(table, slot, scratch)
    for j in range(len(gradient)):
        gradient[j] = scratch.sums[j] = 0.0
    for p in range(len(sums)):
        sums[p] = 0.0
    block = block_rows(table.dense)
    for start in range(0, len(table.y), block):
        stop = min(start + block, len(table.y))
        slopes = scratch.scores[: stop - start]
        _score_rows(table, slot, start, slopes, scratch)
        shape = 1.0 / width if table.kind == ZERO_ONE else table.shape
        turn_to_slopes(table.kind, shape, slopes, table.y[start:stop], table.weights[start:stop])
        add_tiles(table.dense, start, stop, slopes, scratch.sums)
        if len(sums) == 1:
            total = 0.0
            for i in range(len(slopes)):
                total += slopes[i]
            sums[0] += total
        else:
            pattern = table.pattern[start:stop]
            for i in range(len(slopes)):
                sums[pattern[i]] += slopes[i]
    for j in range(len(table.columns)):
        gradient[table.columns[j]] = scratch.sums[j]
    total = 0.0
    for p in range(len(sums)):
        total += sums[p]
        for k in range(table.starts[p], table.starts[p + 1]):
            gradient[table.indices[k]] += table.values[k] * sums[p]
    for j in range(len(table.usual)):
        gradient[j] += table.usual[j] * total
    scratch.work[0] += GRADIENT_COST * table.cost


@part
def _score_rows(table: LossTable, slot: int, start: int, out: np.ndarray, scratch: Scratch) -> None:
    stop, pattern_scores = start + len(out), scratch.pattern_scores[slot]
    score_tiles(table.dense, start, stop, scratch.dense_thetas[slot], out)
    if len(pattern_scores) == 1:
        score = pattern_scores[0]
        for i in range(len(out)):
            out[i] += score
    else:
        pattern = table.pattern[start:stop]
        for i in range(len(out)):
            out[i] += pattern_scores[pattern[i]]


@part
def _sum_alike(scores: np.ndarray, level: float) -> float:
    """The logistic loss of rows with one label and one weight, for a single logarithm."""
    sign, total, product = np.sign(level), 0.0, 1.0
    for i in range(len(scores)):
        against = sign * scores[i]
        total += against if against > 0.0 else 0.0
        product *= 1.0 + exp(-abs(against))  # at most 2 ** BLOCK, which is finite
    return abs(level) * (total + np.log(product))


@part
def turn_to_losses(kind: int, shape: float, s: np.ndarray, y: np.ndarray, w: np.ndarray) -> None:
    if kind == ZERO_ONE:
        for i in range(len(s)):
            s[i] = w[i] * (1.0 - y[i] if s[i] > 0.0 else y[i])
    elif kind == LOGISTIC:
        for i in range(len(s)):
            against = (1.0 - 2.0 * y[i]) * s[i]
            s[i] = w[i] * ((against if against > 0.0 else 0.0) + log1p(exp(-abs(against))))
    elif kind == HINGE:
        for i in range(len(s)):
            short = 1.0 + (1.0 - 2.0 * y[i]) * s[i]
            s[i] = w[i] * (short if short > 0.0 else 0.0)
    elif kind == PINBALL:
        for i in range(len(s)):
            residual = y[i] - s[i]
            s[i] = w[i] * residual * (shape if residual > 0.0 else shape - 1.0)
    elif kind == HUBER:
        for i in range(len(s)):
            size = abs(y[i] - s[i])
            inner = size if size < shape else shape
            s[i] = w[i] * inner * (size - 0.5 * inner)
    elif kind == POISSON:
        for i in range(len(s)):
            s[i] = w[i] * (exp(s[i]) - y[i] * s[i])
    elif kind == GAMMA:
        for i in range(len(s)):
            s[i] = w[i] * (s[i] + y[i] * exp(-s[i]))
    else:
        up, down = 2.0 - shape, 1.0 - shape
        over_up, over_down = 1.0 / up, 1.0 / down
        for i in range(len(s)):
            s[i] = w[i] * (exp(up * s[i]) * over_up - y[i] * exp(down * s[i]) * over_down)


@part
def turn_to_slopes(kind: int, shape: float, s: np.ndarray, y: np.ndarray, w: np.ndarray) -> None:
    if kind == ZERO_ONE:
        for i in range(len(s)):
            s[i] = w[i] * (1.0 - 2.0 * y[i]) * blurred_slope(s[i], shape)
    elif kind == LOGISTIC:
        for i in range(len(s)):
            s[i] = w[i] * (1.0 / (1.0 + exp(-s[i])) - y[i])
    elif kind == HINGE:
        for i in range(len(s)):
            sign = 1.0 - 2.0 * y[i]
            s[i] = w[i] * sign if sign * s[i] > -1.0 else 0.0
    elif kind == PINBALL:
        for i in range(len(s)):
            s[i] = w[i] * (1.0 - shape if s[i] > y[i] else -shape)
    elif kind == HUBER:
        for i in range(len(s)):
            miss = s[i] - y[i]
            miss = miss if miss < shape else shape
            s[i] = w[i] * (miss if miss > -shape else -shape)
    elif kind == POISSON:
        for i in range(len(s)):
            s[i] = w[i] * (exp(s[i]) - y[i])
    elif kind == GAMMA:
        for i in range(len(s)):
            s[i] = w[i] * (1.0 - y[i] * exp(-s[i]))
    else:
        for i in range(len(s)):
            s[i] = w[i] * (exp((2.0 - shape) * s[i]) - y[i] * exp((1.0 - shape) * s[i]))
