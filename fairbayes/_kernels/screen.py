"""Count 0-1 errors exactly while reading only the rows whose decision could have changed.

Write theta = a * centre + basis @ u. Up to a positive factor and a fixed sign, a row's score is
a * distance + normal @ u, with a unit normal and distance >= 0. The row keeps the decision that it
has at the centre unless distance <= |u| / a, so rows are sorted by distance and a prefix is read.
That is done in float32; a sign that rounding could change is settled in float64 from the design.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._kernels.distinct import distinct_rows
from fairbayes._kernels.gap import cells_of
from fairbayes._kernels.jit import blurred_slope, hot, multiply, multiply_transposed, part
from fairbayes._kernels.scratch import BLOCK, OWN, Scratch
from fairbayes._kernels.table import GRADIENT_COST
from fairbayes._kernels.tiles import add_tiles, block_rows, make_tiles, score_tiles

_FAR = 1e30  # the distance of a row of padding, which no point can flip


class Screen(NamedTuple):
    to_local: np.ndarray  # theta to (a, u); no rows when there is no screen
    tiles: np.ndarray  # float32: each row's distance, ascending, and then its normal
    milestones: np.ndarray  # the first distance of each tile
    unit: float  # the positive factor, for a typical row near the boundary
    changes: np.ndarray  # what a flip adds to the errors
    errors: float  # at the centre
    cell_changes: np.ndarray  # what a flip adds to its cell's positives; empty without a penalty
    cells: np.ndarray
    positives: np.ndarray  # by cell, at the centre
    source: np.ndarray  # each row's place in X; -1 for padding
    at_centre: np.ndarray  # each row's decision there
    X: np.ndarray
    offset: np.ndarray
    cost: float  # modelled nanoseconds a row


class Merged(NamedTuple):
    """The distinct rows whose decision matters, with what a positive decision adds."""

    source: np.ndarray
    changes: np.ndarray
    errors: float  # if every decision is negative
    counts: np.ndarray
    cells: np.ndarray
    n_cells: int


def merge_rows(rows: Rows, costs: np.ndarray, n_cells: int, by_label: bool) -> Merged:
    cells = cells_of(rows) if n_cells else None
    apart = (rows.offset, cells, rows.y if by_label else None)
    labels = np.column_stack([rows.X[:, :0], *(v for v in apart if v is not None)])
    first, merged = distinct_rows(rows.X, np.arange(rows.X.shape[1]), labels)
    charged = rows.weights * costs
    changes = np.bincount(merged, charged * (1 - 2 * rows.y))
    errors = float(charged @ rows.y)
    if cells is None:  # equal rows with opposite labels cancel
        keep = changes != 0
        return Merged(first[keep], changes[keep], errors, np.zeros(0), np.zeros(0, np.uint32), 0)
    counts = np.bincount(merged, rows.weights)
    return Merged(first, changes, errors, counts, cells[first].astype(np.uint32), n_cells)


def no_screen() -> Screen:
    single, double = np.zeros(0, np.float32), np.zeros(0)
    return Screen(
        *(np.zeros((0, 0)), np.zeros((0, 0, 0), np.float32), single, 1.0, double, 0.0, double),
        *(np.zeros(0, np.uint32), double, np.zeros(0, np.int32), np.zeros(0, np.bool_)),
        *(np.zeros((0, 0)), double, 0.0),
    )


def build_screen(rows: Rows, merged: Merged, points: np.ndarray) -> Screen:
    """A screen that is quick near ``points``, a stack of thetas, and exact everywhere."""
    if rows.offset is not None:
        points = np.column_stack([points, np.ones(len(points))])
    basis = _basis(points)
    m, n = len(basis) - 1, len(merged.source)

    def design(index: np.ndarray) -> np.ndarray:
        block = rows.X[index]
        return block if rows.offset is None else np.column_stack([block, rows.offset[index]])

    signed, lengths, unsorted = np.empty(n), np.empty(n), np.empty((n, m + 1), np.float32)
    for start in range(0, n, 4096):
        chunk = slice(start, start + 4096)
        local = design(merged.source[chunk]) @ basis
        length = np.sqrt(np.einsum("ij,ij->i", local[:, 1:], local[:, 1:]))
        # A row along the centre gets a finite distance, and a normal shorter than 1.
        lengths[chunk] = np.maximum(length, np.maximum(1e-12 * np.abs(local[:, 0]), 1e-300))
        signed[chunk] = local[:, 0] / lengths[chunk]
        unsorted[chunk] = (
            local / np.where(signed[chunk] > 0, lengths[chunk], -lengths[chunk])[:, None]
        )
    order = np.argsort(unsorted[:, 0], kind="stable")
    positive = signed[order] > 0
    sign = np.where(positive, np.float32(1), np.float32(-1))
    tiles = make_tiles(lambda stretch: unsorted[order[stretch]], n, m + 1, np.float32)
    padding = -n % tiles.shape[2]
    tiles[-1, 0, tiles.shape[2] - padding :] = _FAR

    def pad(values: np.ndarray, fill: float = 0) -> np.ndarray:
        return np.concatenate([values, np.full(padding, fill, values.dtype)])

    changes, by_cell = merged.changes[order], merged.n_cells > 0
    return Screen(
        np.linalg.inv(basis),
        tiles,
        tiles[:, 0, 0].copy(),
        float(np.median(lengths[order[: max(5, n // 20)]])),
        pad(-sign * changes),
        merged.errors + float(changes @ positive),
        pad(-sign * merged.counts[order]) if by_cell else merged.counts,
        pad(merged.cells[order]) if by_cell else merged.cells,
        np.bincount(merged.cells, merged.counts * (signed > 0), merged.n_cells)
        if by_cell
        else np.zeros(0),
        pad(merged.source[order], -1),
        pad(positive),
        np.ascontiguousarray(rows.X, np.float64),
        np.ascontiguousarray(() if rows.offset is None else rows.offset, np.float64),
        0.2 + (0.06 if tiles.nbytes < 1e6 else 0.12) * m + 1.5 * by_cell,
    )


def _basis(points: np.ndarray) -> np.ndarray:
    """Columns: the points' central direction, then a basis of their spread around it."""
    units = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    axes = np.linalg.qr(units.mean(axis=0)[:, None], mode="complete")[0]
    if axes[:, 0] @ units.mean(axis=0) < 0:
        axes = -axes
    across = units @ axes[:, 1:]
    variances, directions = np.linalg.eigh(across.T @ across / len(units))
    # The floor bounds the basis's condition number, and so the float64 error of (a, u).
    spreads = np.sqrt(np.maximum(variances, 1e-10))
    return np.column_stack([axes[:, 0], axes[:, 1:] @ directions * spreads])


@hot
def screen_prepare(screen: Screen, slot: int, scratch: Scratch) -> float:
    """Put into a slot ``scratch.theta`` as (a, u) / |u|, and return that 1 / |u|."""
    local, size = scratch.local, screen.to_local.shape[0]
    multiply(screen.to_local, scratch.theta, local)
    length = 0.0
    for j in range(1, size):
        length += local[j] * local[j]
    scale = 1.0 / max(np.sqrt(length), 1e-6 * abs(local[0]), 1e-300)
    for j in range(size):
        scratch.local32[slot, j] = local[j] * scale
    return scale


@hot
def screen_prefix(screen: Screen, slot: int, swing: float, scratch: Scratch) -> int:
    """How many rows could flip at a slot's point, if none's |normal @ u| is above swing * |u|."""
    a = scratch.local32[slot, 0]
    if not a > 0.0:
        return len(screen.changes)
    reach = 1.001 * swing / a
    low, count = 0, len(screen.milestones)
    while count > 1:
        half = count // 2
        low += half * (screen.milestones[low + half] <= reach)
        count -= half
    return (low + 1) * screen.tiles.shape[2]


@hot
def screen_energy(
    screen: Screen, slot: int, theta: np.ndarray, first: int, last: int, scratch: Scratch
) -> float:
    """The 0-1 loss, summed over a stretch of the prefix. It also fills ``scratch.positives``."""
    # Near a sign change every term is at most 1, so this amply bounds the float32 error.
    doubt = np.float32(4e-7 * (screen.tiles.shape[1] + 4))
    for cell in range(len(screen.positives)):
        scratch.positives[cell] = screen.positives[cell]
    total = 0.0 if first else screen.errors
    for start in range(first, last, BLOCK):
        stop = min(start + BLOCK, last)
        scores, changes = scratch.scores32[: stop - start], screen.changes[start:stop]
        score_tiles(screen.tiles, start, stop, scratch.local32[slot], scores)
        added, doubtful = _sum_flips(scores, changes, doubt)
        if doubtful:
            _settle(screen, theta, start, scores, doubt)
            added, doubtful = _sum_flips(scores, changes, doubt)
        total += added
        cells, cell_changes = screen.cells[start:stop], screen.cell_changes[start:stop]
        for i in range(len(cells)):
            scratch.positives[cells[i]] += cell_changes[i] * (scores[i] < 0.0)
    scratch.work[0] += 40.0 + screen.cost * (last - first)
    scratch.work[1] += max(last - first, 0)
    return total


@part
def screen_gradient(screen: Screen, width: float, most: float, scratch: Scratch) -> bool:
    """Fill ``scratch.gradient`` for the loss with blurred steps, unless it costs over ``most``.

    A force need not be exact, so this reads the rows that are likely to flip. With many
    coefficients they are far fewer than those that could.
    """
    slot, size = np.int64(OWN), screen.tiles.shape[1]
    scale = screen_prepare(screen, slot, scratch)
    steepness = screen.unit / (width * scale)
    last = screen_prefix(screen, slot, min(1.0, 3.0 / np.sqrt(size)) + 3.0 / steepness, scratch)
    cost = 40.0 + 1.5 * screen.to_local.size + GRADIENT_COST * screen.cost * last
    if cost > most:
        return False
    for j in range(size):
        scratch.sums[j] = 0.0
    block = block_rows(screen.tiles)
    for start in range(0, last, block):
        stop = min(start + block, last)
        slopes, changes = scratch.scores32[: stop - start], screen.changes[start:stop]
        score_tiles(screen.tiles, start, stop, scratch.local32[slot], slopes)
        for i in range(len(slopes)):
            slopes[i] = -changes[i] * scale * blurred_slope(slopes[i], steepness)
        add_tiles(screen.tiles, start, stop, slopes, scratch.sums)
    multiply_transposed(screen.to_local, scratch.sums, scratch.gradient)
    scratch.work[0] += cost
    return True


@part
def _sum_flips(scores: np.ndarray, changes: np.ndarray, doubt: np.float32) -> tuple[float, bool]:
    added, doubtful = 0.0, False
    for i in range(len(scores)):
        change = changes[i]
        added += change if scores[i] < np.float32(0.0) else 0.0
        doubtful |= abs(scores[i]) <= doubt
    return added, doubtful


@part
def _settle(
    screen: Screen, theta: np.ndarray, start: int, scores: np.ndarray, doubt: np.float32
) -> None:
    for i in range(len(scores)):
        row = screen.source[start + i]
        if abs(scores[i]) <= doubt and row >= 0:
            score = screen.offset[row] if len(screen.offset) else 0.0
            for j in range(screen.X.shape[1]):
                score += screen.X[row, j] * theta[j]
            scores[i] = 1.0 if (score > 0.0) == screen.at_centre[start + i] else -1.0
