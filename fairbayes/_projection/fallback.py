"""The best single classifiers seen in a search: its last resort, and what its error reports."""

from __future__ import annotations

import numpy as np

from fairbayes._constraints import ConvexSet
from fairbayes._constraints.promise import Outcome
from fairbayes._constraints.requirements import Requirement, small_cells
from fairbayes.errors import UnreachableToleranceError


class Candidates:
    """Remembers the fair point of least risk, and the point that came closest to being fair."""

    def __init__(self, needs: list[Requirement], fixed: ConvexSet) -> None:
        self.needs, self.fixed = needs, fixed
        self.table = next((need.cells for need in needs if need.cells.classifies), None)
        self.best: np.ndarray | None = None
        self._risk = np.inf
        self._closest = np.full(len(needs), np.inf)

    def add(self, theta: np.ndarray, outcome: Outcome) -> None:
        """Consider points of the fixed set, whose real values ``outcome`` holds."""
        shortfalls = outcome.shortfalls[:, :-2]
        worst = shortfalls.max(axis=0)
        if worst.min() < self._closest.max():
            self._closest = shortfalls[:, worst.argmin()]
        risks = worst if self.table is None else self.table.risk(outcome.totals[self.table].draws)
        risks = np.where(worst <= 0, risks, np.inf)
        if risks.min() < self._risk:
            self.best, self._risk = theta[risks.argmin()], risks.min()

    def add_shifts(self, *points: np.ndarray) -> None:
        """Consider each point with every threshold, out to the two constant classifiers."""
        if self.table is None:
            return
        smoothed = self.table.smoothed
        lengths = np.linalg.norm(smoothed.X, axis=0)
        lengths[lengths == 0] = 1.0
        lift = np.linalg.lstsq(smoothed.X / lengths, np.ones(len(smoothed.X)))[0] / lengths
        tails = 0.01 * 0.6 ** np.arange(1, 9)
        shares = np.concatenate([np.linspace(0, 1, 101), tails, 1 - tails])
        for point in points:
            scores = self.table.rows.scores(point)
            cuts = np.quantile(scores, shares)
            # Off any row's own score, so that a candidate has room around it.
            nudge = np.ptp(scores) or 1.0
            cuts = np.append(
                cuts + 1e-4 * nudge, [scores.min() - nudge / 10, scores.max() + nudge / 10]
            )
            theta = point - np.outer(cuts, lift)
            theta = theta[self.fixed.contains(theta)]
            if len(theta):
                self.add(theta, Outcome.of(self.needs, theta))

    def unreachable(self) -> UnreachableToleranceError:
        worst = int(self._closest.argmax())
        need, missed = self.needs[worst], float(self._closest[worst])
        by_gap = need.notion.min_ratio is None
        best = need.gap + missed if by_gap else need.ratio - missed
        word, option = ("gap", "max_gap") if by_gap else ("ratio", "min_ratio")
        others = len({need.notion for need in self.needs}) > 1 or self.fixed.description
        return UnreachableToleranceError(
            f"No set was found that keeps {need.notion!r}"
            f"{' together with the other constraints' if others else ''}. The best {word} in "
            f"{need.metric} that a single model reached on the training rows was {best:.4g}. "
            f"Loosen {option}, or add predictors. {small_cells(self.needs)}".rstrip(),
            best,
        )
