"""Surrogates for the posterior's draws while the anchor is sought, made from the rows alone.

Far from the posterior, real rates have many local optima, and the Monte Carlo noise of the draws is
enough to choose among them. The Laplace approximation of a logistic regression has no such noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from fairbayes._base.logistic import logistic_mode
from fairbayes._base.rows import Rows
from fairbayes._convex.norms import posterior_norm
from fairbayes._projection.search.anchor import first_look
from fairbayes._projection.search.descent import Descent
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


SURROGATE = SurrogateSettings()


def laplace_draws(cells: Cells) -> np.ndarray:
    """Draws with exactly the approximation's mean and covariance, under a prior worth one row."""
    smoothed = cells.smoothed
    X, labels = smoothed.X, cells.labels[smoothed.codes]
    weights = smoothed.weights * np.take(cells.criterion.costs, labels.astype(int))
    weights *= smoothed.weights.sum() / weights.sum()
    # A row with each column's usual size, which for a rare level's column is 1 and not its mean.
    squares = X * X
    second, fourth = squares.sum(axis=0), np.einsum("ij,ij->j", squares, squares)
    prior = np.divide(fourth, 4 * second, out=np.ones(len(second)), where=second > 0)
    found = logistic_mode(Rows(X, labels, weights, offset=smoothed.offset), prior)
    assert found is not None  # Under a proper prior, the mode exists.
    mode, hessian = found
    count = max(PLACEMENT.pilot_draws, 2 * len(mode))
    noise = np.random.default_rng(0).standard_normal((count, len(mode)))
    white = np.sqrt(count - 1) * np.linalg.qr(noise - noise.mean(axis=0))[0]
    return mode + np.linalg.solve(np.linalg.cholesky(hessian).T, white.T).T


def surrogate(own: Descent) -> Descent:
    """The same descent from the surrogate's draws."""
    assert own.table is not None
    if (draws := _KNOWN.get(own.table)) is None:
        draws = _KNOWN[own.table] = laplace_draws(own.table)
    norm = posterior_norm(draws, False)
    return Descent(own.requirements, own.targets, draws, norm, own.fixed, own.least_slope)


def carried(own: Descent, point: np.ndarray, scale_free: bool) -> np.ndarray:
    """A surrogate's point on the posterior's own scale, where that changes no decision."""
    has_offset = any(cells.rows.offset is not None for cells in own.tables)
    if has_offset or (own.fixed.faces[1].any() and not scale_free):
        return point
    way, centre = own.norm.inverse @ point, own.norm.inverse @ own.centre
    least = PLACEMENT.least_level * np.linalg.norm(centre) * np.linalg.norm(way)
    scaled = point * max(way @ centre, least) / (way @ way or 1.0)
    return scaled if own.fixed.contains(scaled[None])[0] else point


def is_long(descent: Descent, point: np.ndarray) -> bool:
    """Whether the move from the centre to ``point`` changes enough decisions for local optima."""
    if (cells := descent.table) is None:
        return False
    return cells.changed(point, cells.rows.scores(descent.centre) > 0) >= SURROGATE.long_move


def guide(own: Descent, scale_free: bool) -> tuple[Descent, np.ndarray]:
    """The descent to follow, and its ``first_look``.

    The surrogate serves a long move, unless the posterior knows better, by its prior or costs.
    """
    cells, first = own.table, first_look(own, own.centre)
    if cells is None or not own.weight or not is_long(own, first):
        return own, first
    decisions = cells.rows.scores(own.centre) > 0
    moved = cells.changed(first, decisions)
    other = surrogate(own)
    its_first = first_look(other, other.centre)
    ends = np.array([carried(own, one, scale_free) for one in (its_first, first)])
    theirs, ours = own.norm(ends - own.centre)
    serves = cells.changed(other.centre, decisions) < moved and theirs < SURROGATE.reach * ours
    return (other, its_first) if serves else (own, first)
