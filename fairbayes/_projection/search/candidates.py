"""A search's best single classifiers: its yardstick, its last resort, and its error's figure."""

from __future__ import annotations

import numpy as np

from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm
from fairbayes._projection.promise import Reached
from fairbayes._projection.requirements import small_cells
from fairbayes._projection.search.anchor import Anchors
from fairbayes.errors import UnreachableToleranceError

# The sizes of a random search's steps, in posterior standard deviations.
_STEPS = np.geomspace(0.6, 0.015, 24)


class Candidates:
    """Remembers the best point that was really fair, and the point that came closest to being so.

    Best is by the anchors' own objective, with the real 0-1 risk for the smoothed one.
    """

    def __init__(self, anchors: Anchors, scale_free: bool) -> None:
        self.anchors, self.needs, self.scale_free = anchors, anchors.needs, scale_free
        self.table = next((need.cells for need in self.needs if need.cells.classifies), None)
        self.best: np.ndarray | None = None
        self.best_risk = self._best_cost = np.inf
        self.closest = anchors.centre
        self._shortfalls = np.full(len(self.needs), np.inf)

    def add(self, theta: np.ndarray, reached: Reached, usable: np.ndarray) -> np.ndarray:
        """Consider the usable points, which lie in the fixed set. Returns each one's objective."""
        anchors = self.anchors
        shortfalls = reached.shortfalls[:, :-2]
        worst = np.where(usable, shortfalls.max(axis=0), np.inf)
        if self.scale_free and not anchors.fixed.restricts:
            lengths = np.linalg.norm(theta, axis=1, keepdims=True)
            theta = theta * np.linalg.norm(anchors.centre) / np.where(lengths > 0, lengths, 1)
        if worst.min() < self._shortfalls.max():
            self.closest, self._shortfalls = theta[worst.argmin()], shortfalls[:, worst.argmin()]
        costs, risks = (
            (anchors.norm(theta - anchors.centre) / anchors.unit) ** 2 / 2,
            np.zeros(len(theta)),
        )
        if self.table is not None:
            risks = self.table.risk(reached.totals[self.table].draws)
            # At least a tenth of the weight of a likelihood, or scores near 0 would always win.
            weight = max(anchors.weight, 0.1) / self.table.usual_cost
            costs += weight * self.table.sizes.sum() * risks
        fair = np.where(worst <= 0, costs, np.inf)
        if fair.min() < self._best_cost:
            self.best, self._best_cost = theta[fair.argmin()], fair.min()
            self.best_risk = risks[fair.argmin()]
        return costs

    def search(self, start: np.ndarray, spread: Norm) -> None:
        """An evolution strategy on the real rates, for when they are too rough for any gradient."""
        anchors, generator = self.anchors, np.random.default_rng(0)
        count = 20 if anchors.fixed.curved else max(200, 4 * len(start))
        for step in _STEPS:
            theta = start + step * generator.standard_normal((count, len(start))) @ spread.root.T
            theta = nearest(theta, anchors.fixed, anchors.norm, typical=anchors.draws)
            reached = Reached.of(self.needs, theta)
            costs = self.add(theta, reached, np.count_nonzero(theta, axis=1) > 0)
            excess = np.sum([need.excess(reached.values(need)[:-2]) for need in self.needs], axis=0)
            # Fair points come first, by their objective, and then the least unfair.
            start = theta[np.lexsort([costs, excess])[: count // 10]].mean(axis=0)

    def lift(self) -> np.ndarray:
        """The change of coefficients that adds 1 to every score, as nearly as the design allows."""
        assert self.table is not None
        X = self.table.smoothed.X
        lengths = np.linalg.norm(X, axis=0)
        lengths[lengths == 0] = 1.0
        return np.linalg.lstsq(X / lengths, np.ones(len(X)))[0] / lengths

    def add_thresholds(self, *points: np.ndarray) -> None:
        """Consider each point with every threshold, out to the two constant classifiers."""
        if self.table is None:
            return
        lift = self.lift()
        tails = 0.01 * 0.6 ** np.arange(1, 9)
        shares = np.concatenate([np.linspace(0, 1, 101), tails, 1 - tails])
        for point in points:
            scores = self.table.rows.scores(point)
            # A cut is kept off any row's own score, so that the candidate has room around it.
            span = np.ptp(scores) or 1.0
            ends = [scores.min() - span / 10, scores.max() + span / 10]
            theta = point - np.outer(
                np.append(np.quantile(scores, shares) + span / 1e4, ends), lift
            )
            theta = theta[self.anchors.fixed.contains(theta)]
            if len(theta):
                self.add(theta, Reached.of(self.needs, theta), np.count_nonzero(theta, axis=1) > 0)

    def unreachable(self) -> UnreachableToleranceError:
        worst = int(self._shortfalls.argmax())
        need, missed = self.needs[worst], float(self._shortfalls[worst])
        by_gap = need.notion.min_ratio is None
        best = need.gap + missed if by_gap else need.ratio - missed
        word, option = ("gap", "max_gap") if by_gap else ("ratio", "min_ratio")
        others = len({need.notion for need in self.needs}) > 1 or self.anchors.fixed.restricts
        return UnreachableToleranceError(
            f"No set was found that keeps {need.notion!r}"
            f"{' together with the other constraints' if others else ''}. The best {word} in "
            f"{need.metric} that a single model reached on the training rows was {best:.4g}. "
            f"Loosen {option}, or add predictors. {small_cells(self.needs)}".rstrip(),
            best,
        )
