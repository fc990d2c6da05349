"""The best local minima from several starts, and the best classifier near them by real rates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairbayes._convex.norms import posterior_norm
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.search.descent import ByGroup, Descent, overshoot
from fairbayes._projection.search.programme import descend

CENTRE, BINNED = "posterior mean", "binned rule"

Points = dict[str, np.ndarray]
"""Classifiers, by the start that led to each."""


@dataclass(frozen=True)
class AnchorSettings:
    """*Shifts*, *widths* and *steps* are shares of the scores' spread."""

    # Two more starts have the posterior mean's threshold moved this far, each way.
    shift: float = 0.7
    # Wide kernels lead past local optima. After them come the narrowest that the rows can bear.
    first_width: float = 0.2
    # The first round only ranks the starts, so it sees this many rows, or more for many columns.
    first_rows: int = 5000
    # How many of the starts go on after it.
    continued: int = 3
    # Points that differ on a smaller share of the decisions are one optimum.
    alike: float = 0.02
    # The random search's steps, from exploring to polishing, and the classifiers counted at each.
    steps: tuple[float, ...] = tuple(np.geomspace(0.25, 0.01, 16))
    population: int = 100


ANCHOR = AnchorSettings()


class Judged(NamedTuple):
    """For each of some classifiers, in real rates.

    ``shortfall`` is that of the worst requirement, or 0. ``cost`` is the descent's objective, plus
    a price on what the margins and the targets are missed by.
    """

    shortfall: np.ndarray
    cost: np.ndarray

    @property
    def best(self) -> int:
        """The cheapest fair one, or else the least unfair."""
        return int(np.lexsort([self.cost, self.shortfall])[0])


def judge(descent: Descent, theta: np.ndarray, margins: ByGroup = ()) -> Judged:
    reached, table = Reached.of(descent.every, theta), descent.table
    worst = reached.shortfalls[: len(descent.requirements), :-2].max(axis=0, initial=0)
    cost = (descent.norm(theta - descent.centre) / descent.unit) ** 2 / 2
    if table is not None:
        pairs = zip(descent.every, descent.padded(margins), strict=True)
        missed = sum(overshoot(one, reached.values(one)[:-2], margin) for one, margin in pairs)
        # A point of gap is worth one of accuracy. Without any risk, scores near 0 would win.
        cost += (descent.weight + 0.1) * descent.harm(descent.lost(reached)[:-1])[0]
        cost += (descent.weight + 1) * table.sizes.sum() * missed
    return Judged(np.where(theta.any(axis=1), worst, np.inf), cost)


def first_look(descent: Descent, start: np.ndarray) -> np.ndarray:
    """Where a start leads under the widest kernels."""
    kernels = descent.kernels(ANCHOR.first_width, max(ANCHOR.first_rows, 50 * len(start)))
    return descend(descent, descent.inside(start[None])[0], kernels)


def shifted(descent: Descent) -> Points:
    """Two starts that approve more, and fewer, than the centre does."""
    assert descent.table is not None
    rows, origin = descent.table.smoothed, descent.origin
    lift = ANCHOR.shift * rows.spread(origin)[0] * rows.lift
    return {"lower threshold": origin + lift, "higher threshold": origin - lift}


def first_round(descent: Descent, first: np.ndarray, starts: Points) -> Points:
    """The best distinct optima of the centre's ``first`` look, and of other starts'."""
    found = {name: first_look(descent, start) for name, start in starts.items()}
    found = _distinct(descent, {CENTRE: first, **found})
    best = list(_ranked(descent, found))[: ANCHOR.continued]
    return {name: point for name, point in found.items() if name in best}


def continued(descent: Descent, points: Points, margins: ByGroup = ()) -> Points:
    """The distinct optima under the narrowest kernels, best first."""
    kernels = descent.finest
    points = {name: descend(descent, point, kernels, margins) for name, point in points.items()}
    return _ranked(descent, _distinct(descent, points))


def _distinct(descent: Descent, points: Points) -> Points:
    """Without those that decide as an earlier one does. So noise does not choose among them."""
    found: Points = {}
    for name, point in points.items():
        if found and (table := descent.table) is not None:
            decisions = table.rows.scores(point) > 0
            if min(table.changed(other, decisions) for other in found.values()) < ANCHOR.alike:
                continue
        found[name] = point
    return found


def _ranked(descent: Descent, points: Points) -> Points:
    if len(points) == 1:
        return points
    costs = dict(zip(points, judge(descent, np.array([*points.values()])).cost, strict=True))
    return {name: points[name] for name in sorted(points, key=costs.__getitem__)}


def counted(descent: Descent, points: Points, margins: ByGroup) -> tuple[str, np.ndarray]:
    """The best really fair classifier near any of the points, or else the least unfair.

    Small cells and tied rows make the real rates too rough for a gradient to finish the work.
    """
    found = [_evolved(descent, point, margins) for point in points.values()]
    found = [_recut(descent, point, margins) for point in found]
    best = judge(descent, np.array(found), margins).best
    return list(points)[best], found[best]


def _evolved(descent: Descent, start: np.ndarray, margins: ByGroup) -> np.ndarray:
    """An evolution strategy: the best tenth of some random steps average to the next start."""
    assert descent.table is not None
    rng, rows, best = np.random.default_rng(0), descent.table.smoothed, start
    # Unlike its eigenvectors, the covariance's triangular root moves little when it does.
    root = np.linalg.qr(posterior_norm(descent.draws, False).root.T).R
    root *= np.copysign(1, np.diag(root))[:, None]
    root /= np.sqrt(np.sum(root @ rows.gram * root) / rows.weights.sum())
    count = ANCHOR.population // (5 if descent.fixed.curved else 1)  # There each goes to cvxpy.
    for step in ANCHOR.steps:
        moves = step * rows.spread(start)[0] * rng.standard_normal((count, len(start))) @ root
        theta = np.vstack([best, descent.inside(start + moves)])
        judged = judge(descent, theta, margins)
        best, start = theta[judged.best], theta[np.argsort(judged.cost)[: count // 10]].mean(axis=0)
    return best


def _recut(descent: Descent, point: np.ndarray, margins: ByGroup) -> np.ndarray:
    """The point at its best threshold, out to the two constant classifiers."""
    assert descent.table is not None
    scores = np.unique(descent.table.rows.scores(point))
    span = np.ptp(scores) or 1.0
    # Between two rows' scores, to leave room around the cut.
    cuts = np.r_[scores[0] - span / 10, (scores[1:] + scores[:-1]) / 2, scores[-1] + span / 10]
    # Closer in the tails, where a classifier that is nearly constant meets a tight tolerance.
    levels = (1 - np.cos(np.linspace(0, np.pi, ANCHOR.population))) / 2
    cuts = np.unique(np.quantile(cuts, levels, method="nearest"))
    theta = point - np.outer(cuts, descent.table.smoothed.lift)
    theta = np.vstack([point, theta[descent.fixed.contains(theta)]])
    return theta[judge(descent, theta, margins).best]
