"""Surrogates for the posterior's draws while the anchor is sought, made from the rows alone.

Far from the posterior, real rates have many local optima, and the Monte Carlo noise of the draws is
enough to choose among them. The Laplace approximation of a logistic regression has no such noise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from fairbayes._base.logistic import logistic_mode
from fairbayes._base.rows import Rows
from fairbayes._convex.norms import posterior_norm
from fairbayes._projection.search.anchor import Anchors
from fairbayes._projection.search.placement import PLACEMENT
from fairbayes._projection.totals import Cells

# A frontier, or the candidates of ``meet``, search the same rows many times.
_KNOWN: WeakKeyDictionary[Cells, np.ndarray] = WeakKeyDictionary()


@dataclass(frozen=True)
class SurrogateSettings:
    """When the surrogate's draws guide the anchor."""

    # The surrogate is tried when the first anchor changes this share of the decisions.
    long_move: float = 0.05
    # It is refused if its anchor lies this many times as far from the posterior as the draws' own.
    reach: float = 1.5
    # As many as a pilot has, since they serve as one.
    least_draws: int = 400


SURROGATE = SurrogateSettings()


def laplace_draws(cells: Cells) -> np.ndarray:
    """Draws with exactly the approximation's mean and covariance, under a prior worth one row."""
    smoothed = cells.smoothed
    X, labels = smoothed.X, cells.labels[smoothed.codes]
    weights = smoothed.weights * np.take(cells.criterion.costs, labels.astype(int))
    weights *= smoothed.weights.sum() / weights.sum()
    # A row with each column's usual size, which for a rare level's column is 1 and not its mean.
    squares = (X * X).sum(axis=0)
    prior = np.divide((X**4).sum(axis=0), 4 * squares, out=np.ones(len(squares)), where=squares > 0)
    found = logistic_mode(Rows(X, labels, weights, offset=smoothed.offset), prior)
    assert found is not None  # Under a proper prior, the mode exists.
    mode, hessian = found
    count = max(SURROGATE.least_draws, 2 * len(mode))
    noise = np.random.default_rng(0).standard_normal((count, len(mode)))
    white = np.sqrt(count - 1) * np.linalg.qr(noise - noise.mean(axis=0))[0]
    return mode + np.linalg.solve(np.linalg.cholesky(hessian).T, white.T).T


def surrogate(own: Anchors, scale_free: bool) -> tuple[Anchors, Callable[[np.ndarray], np.ndarray]]:
    """The anchors to be guided by, and the map of one of them to the posterior's own scale.

    The surrogate serves a long move, unless the posterior knows better, by its prior or costs.
    """
    cells, norm = own.table, own.norm
    if cells is None or not own.weight:
        return own, np.asarray
    decisions = cells.rows.scores(own.centre) > 0
    if (moved := cells.changed(own.first, decisions)) < SURROGATE.long_move:
        return own, np.asarray

    def carried(point: np.ndarray) -> np.ndarray:
        if cells.rows.offset is not None or (own.fixed.restricts and not scale_free):
            return point
        way, centre = norm.inverse @ point, norm.inverse @ own.centre
        least = PLACEMENT.least_chart_level * np.linalg.norm(centre) * np.linalg.norm(way)
        scaled = point * max(way @ centre, least) / (way @ way or 1.0)
        return scaled if own.fixed.contains(scaled[None])[0] else point

    if (draws := _KNOWN.get(cells)) is None:
        draws = _KNOWN[cells] = laplace_draws(cells)
    other = Anchors(own.requirements, own.targets, draws, posterior_norm(draws, False), own.fixed)
    theirs, ours = norm(np.array([carried(other.first), own.first]) - own.centre)
    serves = cells.changed(other.centre, decisions) < moved and theirs < SURROGATE.reach * ours
    return (other, carried) if serves else (own, np.asarray)
