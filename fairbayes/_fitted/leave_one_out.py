"""Leave-one-out risk by importance sampling.

Without row i the posterior is the fitted one times exp(omega * loss_i), so no refit is needed.
With clusters, each is left out whole.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from fairbayes._base.display import Description, Displayed
from fairbayes._base.messages import warn
from fairbayes._base.rows import Groups, Rows
from fairbayes._base.units import (
    are_independent,
    cluster_codes,
    cluster_sums,
    copy_weights,
    squares_of_units,
)
from fairbayes._fairness.linear import LinearScores
from fairbayes._kernels.gap import build_gap, cells_of, penalty_energy
from fairbayes._losses.traits import Traits
from fairbayes._sampling.target import Target
from fairbayes.errors import ConvergenceWarning, ParameterError

HEAVY_TAIL = 0.7  # the Pareto shape above which importance sampling fails (Vehtari et al., 2024)
_CLUSTERS_AT_ONCE = 1000


@dataclass(frozen=True, eq=False, repr=False)
class LooRisk(Displayed):
    """The mean loss of a posterior draw on a row that was left out of the fit.

    Attributes
    ----------
    estimate, se : float
        The risk, and its standard error over the rows or clusters.
    training_risk : float
        The same mean without leaving rows out.
    pointwise : ndarray
        Each row's leave-one-out loss; with clusters, the mean of its cluster.
    unreliable_rows : ndarray
        Positions of the rows whose importance weights cannot be trusted.
    """

    estimate: float
    se: float
    training_risk: float
    pointwise: np.ndarray
    unreliable_rows: np.ndarray
    _loss: str
    _rows: Rows

    @property
    def reliable(self) -> bool:
        """Whether every row's importance weights can be trusted."""
        return len(self.unreliable_rows) == 0

    def difference(self, other: LooRisk) -> tuple[float, float]:
        """This risk minus another model's, and the standard error of that paired difference."""
        if self._loss != other._loss:
            raise ParameterError(
                f"One risk is of {self._loss} and the other of {other._loss}. Compare fits with "
                "the same loss, or audit both on held-out rows."
            )
        if not np.array_equal(_outline(self._rows), _outline(other._rows)):
            raise ParameterError("The fits have different rows. Fit both models on one table.")
        return _mean_and_error(self.pointwise - other.pointwise, self._rows)

    def _describe(self) -> Description:
        doubts = f"NO, for {len(self.unreliable_rows):,} of {len(self.pointwise):,} rows"
        facts = [
            ("loss", self._loss),
            ("risk", f"{self.estimate:.4g} (standard error {self.se:.2g})"),
            ("on the training rows", f"{self.training_risk:.4g}"),
            ("reliable", "yes" if self.reliable else doubts),
        ]
        return Description("Leave-one-out risk of a posterior draw", facts)


def _outline(rows: Rows) -> np.ndarray:
    """What two fits' rows must share. Rounding hides another scale of the sampling weights."""
    codes = cluster_codes(rows)
    units = np.arange(len(rows)) if codes is None else codes
    return np.array([rows.y, rows.weights.astype(np.float32), units])


def _mean_and_error(values: np.ndarray, rows: Rows) -> tuple[float, float]:
    mean, codes = rows.weights @ values / rows.n, cluster_codes(rows)
    units = rows.copies.sum() if codes is None else codes.max() + 1
    squares = squares_of_units(rows, (values - mean)[:, None])
    return float(mean), float(np.sqrt(squares * units / max(units - 1, 1)) / rows.n)


def _by_row(theta: np.ndarray, target: Target) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Blocks of rows, with their losses and the energy that each adds, by (draw, row)."""
    rows = target.rows
    relief = _penalty_relief(theta, target) if target.penalised else None
    one_copy = np.minimum(rows.weights, copy_weights(rows))
    for block, scores in LinearScores(rows.X, theta, rows.offset).blocks():
        losses = Traits(target.loss).row_losses(scores, rows.take(block))
        energy = one_copy[block] * losses
        if relief is not None:
            cells = cells_of(rows.take(block))
            energy += np.where(scores > 0, relief[:, cells, 1], relief[:, cells, 0])
        yield block, losses, energy


def _by_cluster(
    theta: np.ndarray, target: Target, codes: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """The same for blocks of clusters, whose losses are means over their rows."""
    sizes = np.bincount(codes, target.rows.weights)
    for first in range(0, len(sizes), _CLUSTERS_AT_ONCE):
        clusters = slice(first, first + _CLUSTERS_AT_ONCE)
        members = np.flatnonzero(codes // _CLUSTERS_AT_ONCE == first // _CLUSTERS_AT_ONCE)
        rows, energy = target.rows.take(members), np.zeros((len(sizes[clusters]), len(theta)))
        for block, scores in LinearScores(rows.X, theta, rows.offset).blocks():
            losses = Traits(target.loss).row_losses(scores, rows.take(block))
            sums = cluster_sums(codes[members[block]] - first, rows.weights[block], losses.T)
            energy[: len(sums)] += sums
        yield clusters, energy.T / sizes[clusters], energy.T


def loo_risk(theta: np.ndarray, target: Target) -> LooRisk:
    """A row of weight 2 stands for two rows, of which one is left out."""
    rows, theta, codes = target.rows, theta.reshape(-1, theta.shape[-1]), cluster_codes(target.rows)
    if target.penalised and not are_independent(rows):
        raise ParameterError(
            "Under a penalty, only single rows of equal weight can be left out, and this model has "
            "clusters or sampling weights. Audit it on held-out rows instead."
        )
    units = np.arange(len(rows)) if codes is None else codes
    found = np.empty((3, units.max() + 1))
    blocks = _by_row(theta, target) if codes is None else _by_cluster(theta, target, codes)
    for block, losses, energy in blocks:
        weights = np.exp(target.learning_rate * (energy - energy.max(axis=0)))
        without = (weights * losses).sum(axis=0) / weights.sum(axis=0)
        found[:, block] = without, losses.mean(axis=0), _doubtful(weights, losses, target)
    left_out, kept, doubtful = found[0, units], found[1, units], found[2, units] > 0
    unreliable = np.flatnonzero(doubtful & (rows.weights > 0))
    if len(unreliable):
        warn(
            f"The leave-one-out risk is unreliable for {len(unreliable):,} of {len(rows):,} rows "
            f"(first at position {unreliable[0]}), which each move the posterior too far. It is "
            "probably too low. Take more draws, lower the learning_rate, or use held-out rows.",
            ConvergenceWarning,
        )
    estimate, se = _mean_and_error(left_out, rows)
    training = float(rows.weights @ kept / rows.n)
    bare = Rows(np.empty((len(rows), 0)), rows.y, rows.weights, sampling=rows.sampling)
    return LooRisk(estimate, se, training, left_out, unreliable, repr(target.loss), bare)


def _doubtful(weights: np.ndarray, losses: np.ndarray, target: Target) -> np.ndarray:
    draws = len(weights)
    share = weights.sum(axis=0) ** 2 / (weights**2).sum(axis=0) / draws
    doubtful = share * draws < min(100, draws / 4)
    if (bound := target.loss.upper_bound) is not None:
        # Bounded weights have no tail. The danger is a rare error, heavily weighted, that the
        # draws have missed or hardly seen.
        rare = (losses > 0).sum(axis=0) < 10
        return doubtful | (rare & (target.learning_rate * bound > np.log(draws / 20)))
    uneven = np.flatnonzero((share < 0.9) & ~doubtful)
    if len(uneven) and draws >= 100:
        doubtful[uneven] = pareto_shape(weights[:, uneven]) > HEAVY_TAIL
    return doubtful


def pareto_shape(weights: np.ndarray) -> np.ndarray:
    """The generalised Pareto shape of each column's upper tail (Zhang and Stephens, 2009)."""
    size = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    tail = np.sort(np.partition(weights, -size - 1, axis=0)[-size - 1 :], axis=0)
    excess = np.maximum(tail[1:] - tail[0], 1e-100)
    points = np.arange(30 + int(np.sqrt(size))) + 0.5
    grid = 1 / excess[-1] + (1 - np.sqrt(len(points) / points))[:, None] / (3 * excess[size // 4])
    shapes = np.array([np.log1p(-b * excess).mean(axis=0) for b in grid])
    profile = size * (np.log(-grid / shapes) - shapes - 1)
    best = (grid * np.exp(profile - logsumexp(profile, axis=0))).sum(axis=0)
    return np.log1p(-best * excess).mean(axis=0)


def _penalty_relief(theta: np.ndarray, target: Target) -> np.ndarray:
    """How far the penalty falls without one row: by draw, the row's cell, and its decision."""
    rows = target.rows
    assert rows.groups is not None
    count, cells = 2 * len(rows.groups.names), cells_of(rows)
    positives = LinearScores(rows.X, theta).tally(cells, count, rows.weights).counts
    sizes, every = np.bincount(cells, rows.weights, count), np.arange(count)
    summary = Rows(np.zeros((count, 0)), every % 2, sizes, Groups(every // 2, rows.groups.names))

    def energies(sizes: np.ndarray, positives: np.ndarray) -> np.ndarray:
        gap = build_gap(replace(summary, weights=sizes), target.penalty)
        return np.array(
            [penalty_energy(gap, draw) for draw in np.array(positives, np.float64, order="C")]
        )

    relief = np.zeros((len(theta), count, 2))
    whole = energies(sizes, positives)
    for cell in np.flatnonzero(sizes):
        one = 1.0 * (every == cell)
        for decision in (0, 1):
            relief[:, cell, decision] = whole - energies(sizes - one, positives - decision * one)
    return relief
