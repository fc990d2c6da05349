"""Leave-one-out risk by importance sampling.

Without row i the posterior is the fitted one times exp(omega * loss_i), so no refit is needed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from fairbayes._base.display import Description, Displayed
from fairbayes._base.messages import warn
from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.linear import LinearScores
from fairbayes._kernels.gap import build_gap, cells_of, penalty_energy
from fairbayes._losses.traits import Traits
from fairbayes._sampling.target import Target
from fairbayes.errors import ConvergenceWarning, ParameterError

_HEAVY_TAIL = 0.7  # the Pareto shape above which importance sampling fails (Vehtari et al., 2024)


@dataclass(frozen=True, eq=False, repr=False)
class LooRisk(Displayed):
    """The mean loss of a posterior draw on a row that was left out of the fit.

    Attributes
    ----------
    estimate, se : float
        The risk, and its standard error over the rows.
    training_risk : float
        The same mean without leaving rows out.
    pointwise : ndarray
        Each row's leave-one-out loss.
    unreliable_rows : ndarray
        Positions of the rows whose importance weights cannot be trusted.
    """

    estimate: float
    se: float
    training_risk: float
    pointwise: np.ndarray
    unreliable_rows: np.ndarray
    _loss: str
    _y: np.ndarray
    _weights: np.ndarray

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
        if not (
            np.array_equal(self._y, other._y) and np.array_equal(self._weights, other._weights)
        ):
            raise ParameterError("The fits have different rows. Fit both models on one table.")
        return _mean_and_error(self.pointwise - other.pointwise, self._weights)

    def _describe(self) -> Description:
        doubts = f"NO, for {len(self.unreliable_rows):,} of {len(self.pointwise):,} rows"
        facts = [
            ("loss", self._loss),
            ("risk", f"{self.estimate:.4g} (standard error {self.se:.2g})"),
            ("on the training rows", f"{self.training_risk:.4g}"),
            ("reliable", "yes" if self.reliable else doubts),
        ]
        return Description("Leave-one-out risk of a posterior draw", facts)


def _mean_and_error(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    n = weights.sum()
    mean = weights @ values / n
    return float(mean), float(np.sqrt(weights @ (values - mean) ** 2 / n / max(n - 1, 1)))


def loo_risk(theta: np.ndarray, target: Target) -> LooRisk:
    """A row of weight 2 stands for two rows, of which one is left out."""
    rows, rate = target.rows, target.learning_rate
    theta = theta.reshape(-1, theta.shape[-1])
    relief = _penalty_relief(theta, target) if target.penalised else None
    left_out, kept, doubtful = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows), bool)
    for block, scores in LinearScores(rows.X, theta, rows.offset).blocks():
        losses = Traits(target.loss).row_losses(scores, rows.take(block))
        log_weights = rate * np.minimum(rows.weights[block], 1) * losses
        if relief is not None:
            cells = cells_of(rows.take(block))
            log_weights += rate * np.where(scores > 0, relief[:, cells, 1], relief[:, cells, 0])
        weights = np.exp(log_weights - log_weights.max(axis=0))
        left_out[block] = (weights * losses).sum(axis=0) / weights.sum(axis=0)
        kept[block] = losses.mean(axis=0)
        doubtful[block] = _doubtful(weights, losses, target)
    unreliable = np.flatnonzero(doubtful & (rows.weights > 0))
    if len(unreliable):
        warn(
            f"The leave-one-out risk is unreliable for {len(unreliable):,} of {len(rows):,} rows "
            f"(first at position {unreliable[0]}), which each move the posterior too far. It is "
            "probably too low. Take more draws, lower the learning_rate, or use held-out rows.",
            ConvergenceWarning,
        )
    estimate, se = _mean_and_error(left_out, rows.weights)
    training = float(rows.weights @ kept / rows.n)
    described = repr(target.loss)
    return LooRisk(estimate, se, training, left_out, unreliable, described, rows.y, rows.weights)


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
        doubtful[uneven] = pareto_shape(weights[:, uneven]) > _HEAVY_TAIL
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
