"""A search's best single classifiers: its yardstick, its last resort, and its error's figure."""

from __future__ import annotations

import numpy as np

from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm
from fairbayes._projection.promise import Reached
from fairbayes._projection.requirements import small_cells
from fairbayes._projection.search import tuning
from fairbayes._projection.search.anchor import Anchors
from fairbayes.errors import UnreachableToleranceError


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
            weight = max(anchors.weight, tuning.LEAST_RISK_WEIGHT) / self.table.usual_cost
            costs += weight * self.table.sizes.sum() * risks
        fair = np.where(worst <= 0, costs, np.inf)
        if fair.min() < self._best_cost:
            self.best, self._best_cost = theta[fair.argmin()], fair.min()
            self.best_risk = risks[fair.argmin()]
        return costs

    def search(self, start: np.ndarray, spread: Norm) -> None:
        """An evolution strategy on the real rates, for when they are too rough for any gradient."""
        anchors, generator = self.anchors, np.random.default_rng(0)
        count = max(tuning.LEAST_POPULATION, tuning.POPULATION_PER_COEFFICIENT * len(start))
        if anchors.fixed.curved:
            count = tuning.CURVED_POPULATION
        for step in np.geomspace(
            tuning.FIRST_RANDOM_STEP, tuning.LAST_RANDOM_STEP, tuning.GENERATIONS
        ):
            theta = start + step * generator.standard_normal((count, len(start))) @ spread.root.T
            theta = nearest(theta, anchors.fixed, anchors.norm, typical=anchors.draws)
            reached = Reached.of(self.needs, theta)
            costs = self.add(theta, reached, np.count_nonzero(theta, axis=1) > 0)
            excess = np.sum([need.excess(reached.values(need)[:-2]) for need in self.needs], axis=0)
            # Fair points come first, by their objective, and then the least unfair.
            start = theta[np.lexsort([costs, excess])[: count // tuning.POINTS_PER_PARENT]].mean(
                axis=0
            )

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
        tails = tuning.TAIL_START * tuning.TAIL_RATIO ** np.arange(1, tuning.TAIL_THRESHOLDS + 1)
        shares = np.concatenate([np.linspace(0, 1, tuning.EVEN_THRESHOLDS), tails, 1 - tails])
        for point in points:
            scores = self.table.rows.scores(point)
            # A cut is kept off any row's own score, so that the candidate has room around it.
            span = np.ptp(scores) or 1.0
            cuts = np.quantile(scores, shares) + span / tuning.CUT_OFFSET_DIVISOR
            beyond = span / tuning.END_OFFSET_DIVISOR
            ends = [scores.min() - beyond, scores.max() + beyond]
            theta = point - np.outer(np.append(cuts, ends), lift)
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
