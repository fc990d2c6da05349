"""What an anchor minimises: its distance from the posterior, and the accuracy that it loses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm
from fairbayes._convex.region import Region
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.requirements import Requirement, stacked
from fairbayes._projection.search.kernels import Kernels

ByGroup = Sequence[np.ndarray]
"""For each requirement, a number for each of its groups."""


@dataclass(frozen=True)
class DescentSettings:
    """A *width* is a share of the scores' spread, and a *unit* the draws' scatter in the norm."""

    # The least width, times rows^(-1/5). A narrower kernel is truer, and has more local minima.
    width: float = 0.3
    # The most that is added for each coefficient per row of a small cell, against fitting noise.
    noisy_width: float = 5.0
    # The worth of one wrong decision, against half a squared unit: accuracy against a short move.
    risk_weight: float = 30.0
    # With far fewer rows of the rarer label for each coefficient, the 0-1 risk fits noise.
    rows_per_coefficient: int = 50
    # A rise in the 0-1 loss is slight up to this over the root of the rows, which is under half a
    # standard error, and always up to the least.
    slight: float = 0.2
    least_slight: float = 0.002
    # The costs that the posterior's cut reveals are noisy. They replace the stated ones by degrees,
    # as the two come to differ by a factor between these.
    mismatches: tuple[float, float] = (1.5, 2.5)


DESCENT = DescentSettings()


def _least_widths(requirement: Requirement, size: int) -> np.ndarray:
    """For each cell. More where the tolerance is within noise, which ``size`` values could fit."""
    rows = requirement.sizes
    tightness = np.maximum(1 - 4 * requirement.room(np.array([0.5])) * rows**0.5, 0)
    noisy = tightness * np.minimum(DESCENT.noisy_width * size / rows, 0.6)
    widths = ((DESCENT.width * rows**-0.2 + noisy)[:, None] * (requirement.steps != 0)).max(axis=0)
    # A group's two outcomes share a width, or the smoothed risk would favour one of them.
    return widths.reshape(-1, 2).max(axis=1).repeat(2) if requirement.cells.classifies else widths


def overshoot(
    requirement: Requirement, values: np.ndarray, margin: np.ndarray | float = 0.0
) -> np.ndarray:
    """How far values, whose last axis is groups, are from keeping ``margin``; 0 if they do."""
    highest, lowest = (values + margin).max(axis=-1), (values - margin).min(axis=-1)
    beyond = requirement.tolerance.inequality.beyond(highest, lowest)
    return np.where(np.isnan(beyond), 1.0, np.maximum(beyond, 0))  # A group may have no rate.


class Descent:
    """|theta - centre|^2 / 2 + weight * the wrong decisions beyond the centre's, within ``fixed``.

    The ``targets`` are met like the requirements if they can be, but no draw is held to them.

    The nearest fair point is seldom the most accurate one, since a norm knows nothing of where the
    scores are cut. Accuracy counts only under the posterior norm: a user who names another norm
    has said what near means. Beating the centre earns nothing, since that would only fit noise.
    """

    def __init__(
        self,
        requirements: list[Requirement],
        targets: Sequence[Requirement],
        draws: np.ndarray,
        norm: Norm,
        fixed: Region,
        least_slope: float = 0.0,
    ) -> None:
        self.requirements, self.targets, self.least_slope = requirements, targets, least_slope
        self.every = [*requirements, *targets]
        self.stacked = stacked(self.every)
        self.draws, self.norm, self.fixed = draws, norm, fixed
        self.centre = draws.mean(axis=0)
        # The unknowns are z in theta = centre + root @ z, which the draws scatter by about 1.
        length = float(norm(self.centre))
        unit = float(np.sqrt(np.mean(norm(draws - self.centre) ** 2) / len(self.centre)))
        self.unit = unit if unit > 1e-9 * length else length / 100 or 1.0
        self.root = self.unit * norm.root
        self.A, self.b = fixed.faces
        self.tables = list(dict.fromkeys(one.cells for one in self.every))
        self.table = next((cells for cells in self.tables if cells.classifies), None)
        self._covariance = (draws - self.centre).T @ (draws - self.centre) / len(draws)

    def kernels(self, width: float = 0.0, most_rows: int | None = None) -> Kernels:
        """At least ``width`` wide, and as wide as the draws' scatter, whose rates they follow."""
        found, size = {}, len(self.centre)
        for cells in self.tables:
            rows = cells.smoothed if most_rows is None else cells.thinned(most_rows)
            least = np.full(cells.count, max(width, DESCENT.width * cells.sizes.sum() ** -0.2))
            for one in self.requirements:
                least = np.maximum(least, _least_widths(one, size)) if one.cells is cells else least
            scatter = rows.scatter(self.centre, self._covariance)
            found[cells] = rows, np.hypot(scatter, least[rows.codes])
        return Kernels(found)

    @cached_property
    def finest(self) -> Kernels:
        return self.kernels()

    @cached_property
    def costs(self) -> np.ndarray:
        """What a yes adds to the risk in each cell of the table, where a wrong decision costs 1."""
        assert self.table is not None
        (rows, widths), (false, missed) = self.finest.tables[self.table], self.table.criterion.costs
        # Where the posterior cuts reveals the costs that it was fitted under. They take over as
        # the stated ones get far off, as they may be for a posterior made elsewhere.
        near = rows.weights * rows.steps(self.centre, 3 * widths)[2]
        negatives, positives = np.bincount(rows.codes % 2, near, 2)
        if min(positives, negatives) > 0:
            mismatch = missed * positives / (false * negatives)
            missed /= mismatch ** np.interp(max(mismatch, 1 / mismatch), DESCENT.mismatches, [0, 1])
        return np.where(self.table.labels > 0, -missed, false) * 2 / (missed + false)

    def risk(self, theta: np.ndarray, kernels: Kernels) -> float:
        """The smoothed cost of the wrong decisions in rows, up to a constant."""
        return float(self.costs @ kernels.totals(theta)[self.table][0]) if self.table else 0.0

    def lost(self, reached: Reached) -> np.ndarray:
        """The real wrong decisions beyond the centre's: for each classifier, and then the vote."""
        if self.table is None:
            return np.zeros(1)
        totals = reached.totals[self.table]
        return (np.vstack([totals.draws, totals.vote]) - self._centre_totals) @ self.costs

    @cached_property
    def _centre_totals(self) -> np.ndarray:
        assert self.table is not None
        return self.table.real(self.centre[None]).vote

    @cached_property
    def slight(self) -> float:
        """So many more wrong decisions hardly matter."""
        n = float(self.table.sizes.sum() if self.table else 1.0)
        return max(DESCENT.slight * n**0.5, DESCENT.least_slight * n)

    def harm(self, lost: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Of so many more wrong decisions than the centre's, and its slope.

        The slope rises from its least to 1 over a slight loss, so a tolerance that barely binds
        barely moves the posterior.
        """
        slope = np.clip(lost / self.slight, self.least_slope, 1)
        return slope * (lost - slope * self.slight / 2), slope

    @cached_property
    def weight(self) -> float:
        """Of the harm."""
        if self.table is None or self.norm.name != "posterior":
            return 0.0
        rarer = self.table.sizes.reshape(-1, 2).sum(axis=0).min() / len(self.centre)
        trust = rarer**2 / (rarer**2 + DESCENT.rows_per_coefficient**2)
        return float(DESCENT.risk_weight * trust**2)

    def count(self, theta: np.ndarray) -> Reached:
        """What one classifier really does."""
        return Reached.of(self.every, theta[None])

    def biases(self, theta: np.ndarray, kernels: Kernels, real: Reached) -> list[np.ndarray]:
        """The ``real`` values less the smoothed ones, for the requirements and then the targets."""
        pairs = zip(self.every, kernels.linearise(self.every, theta), strict=True)
        return [np.nan_to_num(real.values(one)[0] - line.values) for one, line in pairs]

    def padded(self, margins: ByGroup) -> ByGroup:
        """With no margin for the requirements and targets that have none."""
        return [*margins, *(np.zeros(len(one.sizes)) for one in self.every[len(margins) :])]

    @cached_property
    def origin(self) -> np.ndarray:
        """The centre's nearest point in the fixed set."""
        return self.inside(self.centre[None])[0]

    def inside(self, theta: np.ndarray) -> np.ndarray:
        """The nearest points of the fixed set."""
        return nearest(theta, self.fixed, self.norm, typical=self.draws)
