"""How far a posterior's mean moves when a row's weight does, read from the draws alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.cells import cell_codes
from fairbayes._fairness.linear import LinearScores
from fairbayes._kernels.gap import build_gap, penalty_energy
from fairbayes._losses.traits import Traits
from fairbayes._sampling import Target

_LEAST_DRAWS = 1000
_DRAWS_PER_COEFFICIENT = 10
_STEP = 1e-4  # of a row


def influence(target: Target, theta: np.ndarray, centred: np.ndarray, rows: Rows) -> np.ndarray:
    """The slope of the mean of ``centred`` in the weight of each of ``rows``, as (rows, d).

    It is minus the learning rate times the posterior covariance with the row's share of the energy.
    That holds for any prior and any loss, since neither is differentiated. ``centred`` has a row
    for each draw in ``theta``, and ``rows`` are some of the target's.
    """
    most = max(_LEAST_DRAWS, _DRAWS_PER_COEFFICIENT * theta.shape[1])
    some = np.unique(np.linspace(0, len(theta) - 1, most).astype(int))
    # A regression on some draws, times the covariance of all, is nearly as good as using all.
    scale = np.where(centred.any(axis=0), centred.std(axis=0), 1.0)
    regressors = (centred[some] - centred[some].mean(axis=0)) / scale
    pull = np.linalg.pinv(regressors, 1e-10).T @ ((centred / scale).T @ centred / len(theta))
    theta, slopes = theta[some], np.empty((len(rows), theta.shape[1]))
    penalty = _penalty_slopes(target, theta) if target.penalised else None
    for block, scores in LinearScores(rows.X, theta, rows.offset).blocks():
        energy = Traits(target.loss).row_losses(scores, rows.take(block))
        if penalty is not None:
            assert rows.groups is not None
            cells = cell_codes(rows.groups, rows.y)[block]
            energy = energy + np.where(scores > 0, penalty[1][:, cells], penalty[0][:, cells])
        slopes[block] = energy.T @ pull
    return -target.learning_rate * slopes


def _penalty_slopes(target: Target, theta: np.ndarray) -> np.ndarray:
    """What one more row adds to the penalty's energy, by (its decision, draw, its cell)."""
    rows = target.rows
    assert rows.groups is not None
    codes, count = cell_codes(rows.groups, rows.y), 2 * len(rows.groups.names)
    called = LinearScores(rows.X, theta, rows.offset).tally(codes, count, rows.weights).counts
    groups, labels = np.divmod(np.arange(count), 2)
    sizes = np.bincount(codes, rows.weights, count)
    cells = Rows(np.ones((count, 1)), 1.0 * labels, sizes, Groups(groups, rows.groups.names))

    def energies(added: np.ndarray, decision: int) -> np.ndarray:
        gap = build_gap(replace(cells, weights=sizes + added), target.penalty)
        return np.array([penalty_energy(gap, one + decision * added) for one in called])

    before = energies(np.zeros(count), 0)
    after = [[energies(step, decision) for step in _STEP * np.eye(count)] for decision in (0, 1)]
    return (np.array(after) - before).transpose(0, 2, 1) / _STEP
