"""Single classifiers judged by their real rates, for when those are too rough for any gradient."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import posterior_norm
from fairbayes._projection.cautions import small_cells
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.search.anchor import ANCHOR, Anchors
from fairbayes._projection.totals import Cells
from fairbayes.errors import UnreachableToleranceError

_TAILS = 0.01 * 0.6 ** np.arange(1, 9)


@dataclass(frozen=True)
class ShortlistSettings:
    """Of the search among single classifiers."""

    # Near a root Newton's method doubles its digits at each step, so a few reach rounding.
    newton_steps: int = 8
    # The share of the tolerance that an anchor for confined draws still leaves them.
    spare: float = 0.15
    # The random search's steps, in posterior standard deviations, from exploring to polishing.
    random_steps: tuple[float, ...] = tuple(np.geomspace(0.6, 0.02, 20))
    # More points find a better direction, and more coefficients need more of them.
    least_population: int = 200
    population_per_coefficient: int = 4
    # On a curved set each point costs a call to cvxpy.
    curved_population: int = 20
    # The best point in this many is averaged into the next start: greed against noise.
    points_per_parent: int = 10
    # Thresholds at every percentile, then ever further into the tails, where a tight tolerance is
    # met by a classifier that is nearly constant.
    thresholds: tuple[float, ...] = (*np.linspace(0, 1, 101), *_TAILS, *(1 - _TAILS))
    # A cut lies this share of the scores' range off a row's own score, to leave room around it.
    cut_offset: float = 1e-4


SHORTLIST = ShortlistSettings()


class Shortlist:
    """Remembers the best point that was really fair or, while there is none, the closest to it.

    Best is by the anchors' own objective, with the real 0-1 risk for the smoothed one.
    """

    def __init__(self, anchors: Anchors, scale_free: bool) -> None:
        self.anchors, self.requirements, self.scale_free = anchors, anchors.requirements, scale_free
        self.best, self.has_fair, self._rank = anchors.centre, False, (np.inf, np.inf)
        self._shortfalls = np.full(len(self.requirements), np.inf)
        self._order = np.empty(0, dtype=int)

    def add(self, theta: np.ndarray, spare: float = 0.0) -> bool:
        """Consider points of the fixed set. Is the first fair, with ``spare`` of the tolerance?"""
        anchors, table, reached = (
            self.anchors,
            self.anchors.table,
            Reached.of(self.requirements, theta),
        )
        shortfalls = reached.shortfalls[:, :-2]
        worst = np.where(theta.any(axis=1), np.maximum(shortfalls.max(axis=0), 0), np.inf)
        if self.scale_free and not anchors.fixed.restricts:
            lengths = np.linalg.norm(theta, axis=1, keepdims=True)
            theta = theta * np.linalg.norm(anchors.centre) / np.where(lengths > 0, lengths, 1)
        wanted = [(requirement, SHORTLIST.spare) for requirement in self.requirements] + [
            (a, 0) for a in anchors.targets
        ]
        excess = np.sum([n.excess(reached.values(n)[:-2], share) for n, share in wanted], axis=0)
        costs = (anchors.norm(theta - anchors.centre) / anchors.unit) ** 2 / 2
        weight = 0.0
        if table is not None:
            weight = max(anchors.weight, ANCHOR.least_risk_weight) * table.sizes.sum()
            costs = costs + weight * table.risk(reached.totals[table].draws) / table.usual_cost
        priced = costs + weight * excess  # A point of gap is worth one of accuracy.
        self._order, top = np.lexsort([costs, excess]), np.lexsort([priced, worst])[0]
        if (worst[top], priced[top]) < self._rank:
            self.best, self._rank = theta[top], (worst[top], priced[top])
            self._shortfalls, self.has_fair = shortfalls[:, top], bool(worst[top] <= 0)
        short = spare and any(n.excess(reached.values(n)[0], spare) > 0 for n in self.requirements)
        return bool(worst[0] <= 0 and not short)

    def find(self, *starts: np.ndarray) -> np.ndarray:
        """The best really fair point near a start, or failing that, anywhere along its scores."""
        for start in starts:
            self._evolve(start)
        found = self.best
        if self.anchors.table is None:
            self._equalise()
        else:
            self._add_thresholds(self.anchors.table, self.anchors.centre, *starts, found)
        if not self.has_fair or self.best is not found:
            self._evolve(self.best)
        if not self.has_fair:
            raise self.unreachable()
        return self.best

    def _evolve(self, start: np.ndarray) -> None:
        """An evolution strategy: fair points come first, and then the least unfair."""
        anchors, generator = self.anchors, np.random.default_rng(0)
        root = posterior_norm(anchors.draws, self.scale_free).root
        # Unlike its eigenvectors, the covariance's triangular root moves little when it does.
        root = np.linalg.qr(root.T).R
        root *= np.copysign(1, np.diag(root))[:, None]
        count = max(SHORTLIST.least_population, SHORTLIST.population_per_coefficient * len(start))
        count = SHORTLIST.curved_population if anchors.fixed.curved else count
        for step in SHORTLIST.random_steps:
            theta = start + step * generator.standard_normal((count, len(start))) @ root
            theta = nearest(theta, anchors.fixed, anchors.norm, typical=anchors.draws)
            self.add(theta)
            start = theta[self._order[: count // SHORTLIST.points_per_parent]].mean(axis=0)

    def _equalise(self) -> None:
        """Newton's method for equal mean predictions, which a tolerance of about 0 asks for."""
        point, root = self.best, self.anchors.norm.root
        for _ in range(0 if self.has_fair else SHORTLIST.newton_steps):
            reached, lines = (
                Reached.of(self.requirements, point[None]),
                self.anchors.linearise(point),
            )
            misses = np.concatenate(
                [np.diff(reached.values(requirement)[0]) for requirement in self.requirements]
            )
            slopes = np.vstack([np.diff(line.slopes, axis=0) for line in lines]) @ root
            if not (np.isfinite(misses).all() and np.isfinite(slopes).all()):
                return
            point = point - root @ np.linalg.lstsq(slopes, misses)[0]
            if self.anchors.fixed.contains(point[None])[0]:
                self.add(point[None])

    def _add_thresholds(self, table: Cells, *points: np.ndarray) -> None:
        """Consider each point with every threshold, out to the two constant classifiers."""
        for point in points:
            scores = table.rows.scores(point)
            # A cut is kept off any row's own score, so that the candidate has room around it.
            span = np.ptp(scores) or 1.0
            cuts = np.quantile(scores, SHORTLIST.thresholds) + span * SHORTLIST.cut_offset
            ends = [scores.min() - span / 10, scores.max() + span / 10]
            theta = point - np.outer(np.append(cuts, ends), table.smoothed.lift)
            if len(theta := theta[self.anchors.fixed.contains(theta)]):
                self.add(theta)

    def unreachable(self) -> UnreachableToleranceError:
        worst = int(self._shortfalls.argmax())
        requirement, missed = self.requirements[worst], float(self._shortfalls[worst])
        tolerance = requirement.tolerance
        best = tolerance.figure_at(tolerance.allowed + missed)
        others = len({one.title for one in self.requirements}) > 1 or self.anchors.fixed.restricts
        return UnreachableToleranceError(
            f"No set was found that keeps {requirement.title}"
            f"{' together with the other constraints' if others else ''}. The best "
            f"{tolerance.measure} in {requirement.subject} that a single model reached on the "
            f"training rows was {best:.4g}. Loosen {tolerance.option}, or add predictors. "
            f"{small_cells(self.requirements)}".rstrip(),
            best,
        )
