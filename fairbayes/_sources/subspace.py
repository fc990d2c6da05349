"""The directions in which a posterior of functions varies, found without holding its scores.

With F the centred scores, of shape (draws, rows), any orthonormal U of shape (draws, k) gives a
design F'U whose coefficients in draw s are U[s]. That is the orthogonal projection of each draw,
in the posterior's own norm, onto a space of k dimensions, and the same U serves new rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fairbayes._base.rows import Rows
from fairbayes._fairness.cells import cell_codes
from fairbayes._losses.base import Loss
from fairbayes._sources.probing import spread_rows
from fairbayes._sources.scorers import FunctionScores, members

# The search for a set takes about the cube of the number of directions.
MOST_DIRECTIONS = 200
_MOST_CELL_DIRECTIONS = 64
_SKETCHED = 300
_WANTED_VARIANCE = 0.999
_NEGLIGIBLE = 1e-6  # of the largest direction; above the rounding of single precision
# Rows count as near a cut under kernels of this width, at these places, in the scores' deviations.
_KERNEL_WIDTH = 0.25
_KERNEL_PLACES = (-0.5, 0.0, 0.5)
_GLANCED_ROWS = 200


@dataclass(frozen=True, eq=False)
class Directions:
    """``units`` is U. Times ``factors``, the draws' scores have this ``mean`` in each row."""

    units: np.ndarray
    factors: np.ndarray
    mean: np.ndarray
    squares: float
    complete: bool


def _basis(matrix: np.ndarray, least: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    vectors, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    real = sizes > max(_NEGLIGIBLE * sizes.max(initial=0), least)
    return vectors[:, real], sizes[real]


def _cell_sums(rows: Rows, mean: np.ndarray, loss: Loss, spread: float) -> sparse.csr_array:
    """Weights of the rows whose sums of scores move the cells' rates or mean predictions."""
    assert rows.groups is not None
    cells, count = rows.groups.codes, len(rows.groups.names)
    if loss.task == "classification":
        cells, count = cell_codes(rows.groups, rows.y), 2 * count
        slopes = [
            np.exp(-(((mean / spread - at) / _KERNEL_WIDTH) ** 2) / 2) for at in _KERNEL_PLACES
        ]
    else:
        slopes = [loss.prediction(mean + 1e-3 * spread) - loss.prediction(mean)]
    return sparse.hstack([members(cells, count, rows.weights * one) for one in (1, *slopes)])


def find_directions(scores: FunctionScores, rows: Rows, loss: Loss) -> Directions:
    """The leading principal directions, and those along which the groups' rates move cheapest.

    The first come from a random sketch and a power step (Halko, Martinsson and Tropp, 2011).
    """
    count, rng = scores.n_draws, np.random.default_rng(0)
    glance = scores.take(spread_rows(len(rows), _GLANCED_ROWS))
    glanced = np.hstack([values for _, values in glance.blocks()])
    factors = np.ones(count)
    if loss.scale_free:  # A draw's size is then arbitrary, and would pass for a direction.
        sizes = np.sqrt(np.mean(glanced**2, axis=1))
        factors = sizes.mean() / np.where(sizes > 0, sizes, 1)
    spread = float(np.std(factors @ glanced / count)) or 1.0
    mean = np.empty(len(rows))

    def centred() -> Iterator[tuple[slice, np.ndarray]]:
        for block, values in scores.blocks():
            values = factors[:, None] * values
            mean[block] = values.mean(axis=0)
            yield block, values - mean[block]

    sketch, squares = np.zeros((count, min(count, _SKETCHED))), 0.0
    sums = np.zeros((count, 1))
    for block, values in centred():
        part = Rows.take(rows, block)
        noise = rng.standard_normal((len(part), sketch.shape[1]))
        sketch += values @ (np.sqrt(part.weights)[:, None] * noise)
        squares += float(np.einsum("ij,ij->j", values, values) @ part.weights)
        if rows.groups is not None:
            sums = sums + values @ _cell_sums(part, mean[block], loss, spread)
    rounding = 1e-12 * np.sqrt(sketch.size * (rows.weights @ mean**2))
    units = _basis(sketch, rounding)[0]
    complete = units.shape[1] <= MOST_DIRECTIONS
    if not complete:
        powered = np.zeros(units.shape)
        for block, values in centred():
            powered += values @ (rows.weights[block, None] * (values.T @ units))
        leading, variances = _basis(powered)
        enough = 1 + np.searchsorted(np.cumsum(variances), _WANTED_VARIANCE * squares)
        lengths = np.linalg.norm(sums, axis=0)
        of_cells = _basis(sums / np.where(lengths > 0, lengths, 1))[0][:, :_MOST_CELL_DIRECTIONS]
        enough = min(enough, MOST_DIRECTIONS - of_cells.shape[1])
        units = _basis(np.hstack([leading[:, :enough], of_cells]))[0]
    return Directions(units - units.mean(axis=0), factors, mean, squares, complete)
