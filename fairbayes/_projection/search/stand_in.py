"""Draws that stand in for the posterior's while the anchor is sought, made from the rows alone.

Far from the posterior, real rates have many local optima, and the Monte Carlo noise of the draws is
enough to choose among them. The Laplace approximation of a logistic regression has no such noise.
"""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import expit

from fairbayes._convex.norms import posterior_norm
from fairbayes._losses.traits import Traits
from fairbayes._projection.search import tuning
from fairbayes._projection.search.anchor import Anchors
from fairbayes._projection.totals import Cells

# A frontier, or the candidates of ``meet``, search the same rows many times.
_KNOWN: WeakKeyDictionary[Cells, np.ndarray] = WeakKeyDictionary()


def laplace_draws(cells: Cells) -> np.ndarray:
    """Draws with exactly the approximation's mean and covariance, under a prior worth one row."""
    smoothed = cells.smoothed
    X, labels = smoothed.X, cells.labels[smoothed.codes]
    weights = smoothed.weights * np.take(Traits(cells.loss).costs, labels.astype(int))
    weights *= smoothed.weights.sum() / weights.sum()
    # A row with each column's usual size, which for a rare level's column is 1 and not its mean.
    squares = (X * X).sum(axis=0)
    prior = np.divide((X**4).sum(axis=0), 4 * squares, out=np.ones(len(squares)), where=squares > 0)
    mode = np.zeros(X.shape[1])
    for _ in range(tuning.NEWTON_STEPS):
        p = expit(smoothed.scores(mode))
        hessian = (X.T * (weights * p * (1 - p))) @ X + np.diag(prior)
        mode = mode - np.linalg.solve(hessian, (weights * (p - labels)) @ X + prior * mode)
    count = max(tuning.PILOT_DRAWS, 2 * len(mode))
    noise = np.random.default_rng(0).standard_normal((count, len(mode)))
    white = np.sqrt(count - 1) * np.linalg.qr(noise - noise.mean(axis=0))[0]
    return mode + np.linalg.solve(np.linalg.cholesky(hessian).T, white.T).T


def stand_in(own: Anchors, scale_free: bool) -> tuple[Anchors, Callable[[np.ndarray], np.ndarray]]:
    """The anchors to be guided by, and the map of one of them to the posterior's own scale.

    The stand-in serves a long move, unless the posterior knows better, by its prior or costs.
    """
    cells, norm = own.table, own.norm
    if cells is None or not own.weight:
        return own, np.asarray
    said = cells.rows.scores(own.centre) > 0
    if (moved := cells.changed(own.first, said)) < tuning.LONG_MOVE:
        return own, np.asarray

    def carried(point: np.ndarray) -> np.ndarray:
        if cells.rows.offset is not None or (own.fixed.restricts and not scale_free):
            return point
        way, centre = norm.inverse @ point, norm.inverse @ own.centre
        least = tuning.LEAST_CHART_LEVEL * np.linalg.norm(centre) * np.linalg.norm(way)
        scaled = point * max(way @ centre, least) / (way @ way or 1.0)
        return scaled if own.fixed.contains(scaled[None])[0] else point

    if (draws := _KNOWN.get(cells)) is None:
        draws = _KNOWN[cells] = laplace_draws(cells)
    other = Anchors(own.needs, own.aims, draws, posterior_norm(draws, False), own.fixed)
    theirs, ours = norm(np.array([carried(other.first), own.first]) - own.centre)
    serves = cells.changed(other.centre, said) < moved and theirs < tuning.STAND_IN_REACH * ours
    return (other, carried) if serves else (own, np.asarray)
