"""What an anchor minimises, and the way down from one start in smoothed rates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm
from fairbayes._convex.region import Region
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.totals import Cells, Smoothed

ByGroup = Sequence[np.ndarray]
"""For each requirement, a number for each of its groups."""


@dataclass(frozen=True)
class DescentSettings:
    """A *width* is a share of the scores' spread, and a *unit* the draws' scatter in the norm."""

    # Least widths, times rows^(-1/5). A narrower kernel is truer, and has more local minima.
    risk_width: float = 0.4
    rate_width: float = 0.2
    # The most that is added for each coefficient per row of a small cell, against fitting noise.
    noisy_width: float = 5.0
    # The worth of one wrong decision, against half a squared unit: accuracy against a short move.
    risk_weight: float = 30.0
    # With far fewer rows of the rarer label for each coefficient, the 0-1 risk fits noise.
    rows_per_coefficient: int = 50
    # The costs that the posterior's cut reveals are noisy. They replace the stated ones by degrees,
    # as the two come to differ by a factor between these.
    mismatches: tuple[float, float] = (1.5, 2.5)
    # The risk may pull the anchor this many times as far as the fair set is, so that a tolerance
    # that barely binds barely moves the posterior.
    most_detour: float = 4.0
    # A missed requirement costs this many times what a missed target does, and that this many
    # times the steepest that the distance gets on the way to 0.
    price: float = 8.0
    # Of the optimiser, and of the tangents that close in on a curved set.
    most_iterations: int = 60
    # A step that gains fewer squared units is lost in the draws' scatter.
    tolerance: float = 0.03


DESCENT = DescentSettings()
# The optimiser loses digits to a steep price, so it counts a miss in this many parts of a unit.
_MISS_UNITS = 5


class Linearised(NamedTuple):
    """A requirement's smoothed values at a point, and their slopes, a row for each group."""

    values: np.ndarray
    slopes: np.ndarray


class Kernels(NamedTuple):
    """Some rows of each table, and each row's width: for the rates, and for the risk."""

    rates: dict[Cells, tuple[Smoothed, np.ndarray]]
    risk: np.ndarray

    def linearise(self, requirements: Sequence[Requirement], theta: np.ndarray) -> list[Linearised]:
        totals = {cells: rows.totals(theta, widths) for cells, (rows, widths) in self.rates.items()}
        return [Linearised(*one.linearised(*totals[one.cells])) for one in requirements]


def _least_width(requirement: Requirement, size: int) -> float:
    """Wider where the tolerance is within a small cell's noise, which ``size`` values could fit."""
    rows = requirement.sizes.min()
    tightness = max(0.0, 1 - 4 * requirement.room(np.array([0.5])) * rows**0.5)
    return DESCENT.rate_width * rows**-0.2 + tightness * min(DESCENT.noisy_width * size / rows, 0.6)


def overshoot(
    requirement: Requirement, values: np.ndarray, margin: np.ndarray | float = 0.0
) -> np.ndarray:
    """How far values, whose last axis is groups, are from keeping ``margin``; 0 if they do."""
    highest, lowest = (values + margin).max(axis=-1), (values - margin).min(axis=-1)
    beyond = requirement.tolerance.inequality.beyond(highest, lowest)
    return np.where(np.isnan(beyond), 1.0, np.maximum(beyond, 0))  # A group may have no rate.


class Descent:
    """Minimises |theta - centre|^2 / 2 + weight * 0-1 risk in ``fixed``, under the requirements.

    The ``targets`` are met too if they can be, but no draw is held to them.

    The nearest fair point is seldom the most accurate one, since a norm knows nothing of where the
    scores are cut. The risk counts only under the posterior norm: a user who names another norm
    has said what near means.
    """

    def __init__(
        self,
        requirements: list[Requirement],
        targets: Sequence[Requirement],
        draws: np.ndarray,
        norm: Norm,
        fixed: Region,
    ) -> None:
        self.requirements, self.targets = requirements, targets
        self.every = [*requirements, *targets]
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
        self._scatters: dict[Smoothed, np.ndarray] = {}

    def kernels(self, width: float = 0.0, most_rows: int | None = None) -> Kernels:
        """At least ``width`` wide, and as wide as the draws' scatter, whose rates they follow."""
        size, rates, risk = len(self.centre), {}, np.empty(0)
        least = max(width, *(_least_width(one, size) for one in self.requirements))
        for cells in self.tables:
            rows = cells.smoothed
            if most_rows is not None and len(rows.X) > most_rows:
                rows = Smoothed(cells, most_rows)
            if rows not in self._scatters:
                self._scatters[rows] = rows.scatter(self.centre, self.draws)
            rates[cells] = rows, np.hypot(self._scatters[rows], least)
            if cells is self.table:
                own = DESCENT.risk_width * (2 - self.trust) * cells.sizes.sum() ** -0.2
                risk = np.hypot(self._scatters[rows], max(width, own))
        return Kernels(rates, risk)

    @cached_property
    def finest(self) -> Kernels:
        return self.kernels()

    @cached_property
    def costs(self) -> np.ndarray:
        """What a yes adds to the risk in each cell of the table, where a wrong decision costs 1."""
        assert self.table is not None
        rows, (false, missed) = self.table.smoothed, self.table.criterion.costs
        # Where the posterior cuts reveals the costs that it was fitted under. They take over as
        # the stated ones get far off, as they may be for a posterior made elsewhere.
        near = rows.weights * rows.steps(self.centre, 2 * self.finest.risk)[2]
        negatives, positives = np.bincount(rows.codes % 2, near, 2)
        if min(positives, negatives) > 0:
            mismatch = missed * positives / (false * negatives)
            missed /= mismatch ** np.interp(max(mismatch, 1 / mismatch), DESCENT.mismatches, [0, 1])
        return np.where(self.table.labels > 0, -missed, false) * 2 / (missed + false)

    def risk(self, theta: np.ndarray, kernels: Kernels) -> tuple[float, np.ndarray]:
        """The smoothed cost of the wrong decisions in rows, up to a constant, and its gradient."""
        if self.table is None:
            return 0.0, np.zeros(len(theta))
        rows = kernels.rates[self.table][0]
        scores, decisions, slopes = rows.steps(theta, kernels.risk)
        costs = rows.weights * self.costs[rows.codes]
        pulls = costs * slopes
        return float(costs @ decisions), pulls @ rows.X - (pulls @ scores) * rows.spread(theta)[1]

    @cached_property
    def trust(self) -> float:
        """From 0, where minimising the 0-1 risk would only fit noise, to 1 with many rows."""
        assert self.table is not None
        rarer = self.table.sizes.reshape(-1, 2).sum(axis=0).min() / len(self.centre)
        return float(rarer**2 / (rarer**2 + DESCENT.rows_per_coefficient**2))

    @cached_property
    def weight(self) -> float:
        """Of the risk."""
        if self.table is None or self.norm.name != "posterior":
            return 0.0
        full = DESCENT.risk_weight * self.trust**2
        distances = [0.0]  # to each requirement, by its slope at the centre
        for one, line in zip(
            self.every, self.finest.linearise(self.every, self.centre), strict=True
        ):
            high, low, limit = one.tolerance.inequality
            pair, signs = [line.values.argmax(), line.values.argmin()], np.array([high, -low])
            steepness = float(np.linalg.norm(signs @ line.slopes[pair] @ self.root))
            distances.append((signs @ line.values[pair] - limit) / (steepness or 1e-12))
        pull = float(np.linalg.norm(self.risk(self.centre, self.finest)[1] @ self.root))
        return float(min(full, DESCENT.most_detour * max(distances) / (pull or 1.0)))

    def biases(self, theta: np.ndarray, kernels: Kernels) -> list[np.ndarray]:
        """The real values less the smoothed ones, for the requirements and then the targets."""
        real, lines = Reached.of(self.every, theta[None]), kernels.linearise(self.every, theta)
        pairs = zip(self.every, lines, strict=True)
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

    def solve(
        self, start: np.ndarray, kernels: Kernels, margins: ByGroup = (), biases: ByGroup = ()
    ) -> np.ndarray:
        """The minimum near ``start``, where each value plus its bias is inside by its margin.

        Where no bias is given, it is that which makes the smoothed value the real one at ``start``.
        """
        biases = [*biases, *self.biases(start, kernels)[len(biases) :]]
        margins = self.padded(margins)
        for _ in range(DESCENT.most_iterations):
            found = _Programme(self, start, kernels, margins, biases).solve()
            start = self.inside(found[None])[0]
            if not self.fixed.curved or self.norm(found - start) < DESCENT.tolerance * self.unit:
                break
            # The optimiser knows faces only, so a curved set is closed in on by its tangents.
            normal = (found - start) @ self.norm.inverse.T @ self.norm.inverse
            self.A, self.b = np.vstack([self.A, normal]), np.append(self.b, normal @ start)
        return start


class _Programme:
    """One descent as the optimiser takes it, with every constraint in units of distance.

    Besides z, each requirement has an unknown floor and a miss, with floor <= low * value and
    high * value <= floor + limit + miss for every group: two constraints a group, not two a pair.
    A miss has a price, so that a step exists even where the linearised requirements conflict.
    """

    def __init__(
        self,
        descent: Descent,
        start: np.ndarray,
        kernels: Kernels,
        margins: ByGroup,
        biases: ByGroup,
    ) -> None:
        self.descent, self.kernels, self.margins, self.biases = descent, kernels, margins, biases
        lengths = np.linalg.norm(descent.A @ descent.root, axis=1)
        real = lengths > 0
        self.A, self.b = descent.A[real] / lengths[real, None], descent.b[real] / lengths[real]
        self.units, floors, misses = [], [], []
        for j, line in enumerate(kernels.linearise(descent.every, start)):
            steepness = np.linalg.norm(line.slopes @ descent.root, axis=1).mean()
            self.units.append(unit := max(steepness, 1e-5 * np.abs(line.values).max(), 1e-12))
            one, values = descent.every[j], line.values + biases[j]
            floors.append(one.tolerance.inequality.low * (values - margins[j]).min() / unit)
            misses.append(overshoot(one, values, margins[j]) / unit)
        z = descent.norm.inverse @ (start - descent.centre) / descent.unit
        self.start = np.concatenate([z, floors, _MISS_UNITS * np.array(misses)])
        self.prices = np.full(len(misses), 1 + descent.norm(descent.centre) / descent.unit)
        self.prices *= DESCENT.price
        self.prices[: len(descent.requirements)] *= DESCENT.price
        # The optimiser expects a curvature of 1. The risk's is about half the likelihood's, and
        # grows as the scores shrink.
        rows = next(iter(kernels.rates.values()))[0]
        shrinkage = rows.spread(descent.centre)[0] / rows.spread(start)[0]
        self.curvature = 1 + descent.weight * shrinkage**2 / 2
        # Mean predictions are continuous, and a tolerance of 0 asks for all their digits. A price
        # in the optimiser's objective would cost it some, so they may not miss.
        self.may_miss = descent.table is not None
        self.best, self.least = start, np.inf
        self._at = lru_cache(1)(self._evaluate)

    def solve(self) -> np.ndarray:
        """The best point that the optimiser met. A bad step can end it where kernels are flat."""
        count = len(self.prices)
        tolerance = DESCENT.tolerance if self.may_miss else 1e-12
        with np.errstate(all="ignore"):
            minimize(
                lambda x: self._at(x.tobytes())[:2],
                self.start,
                jac=True,
                method="SLSQP",
                constraints=dict(
                    type="ineq",
                    fun=lambda x: np.append(self._at(x.tobytes())[2], x[-count:]),
                    jac=lambda x: np.vstack([self._at(x.tobytes())[3], np.eye(len(x))[-count:]]),
                ),
                options=dict(maxiter=DESCENT.most_iterations, ftol=tolerance),
            )
        return self.best

    def _evaluate(self, key: bytes) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """The objective and its gradient, and the constraints' slack and its Jacobian."""
        descent, root, count = self.descent, self.descent.root, len(self.prices)
        z, floors, misses = np.split(np.frombuffer(key), [len(root), len(root) + count])
        each = self.may_miss / _MISS_UNITS
        misses, prices = each * misses, self.may_miss * self.prices
        theta, value, gradient = descent.centre + root @ z, z @ z / 2, z
        if weight := descent.weight:
            risk, slope = descent.risk(theta, self.kernels)
            value = (value + weight * risk) / self.curvature
            gradient = (z + weight * slope @ root) / self.curvature
        slack, merit = [self.b - self.A @ theta], float(value)
        slopes = [np.hstack([-self.A @ root, np.zeros((len(self.b), 2 * count))])]
        for j, line in enumerate(self.kernels.linearise(descent.every, theta)):
            high, low, limit = descent.every[j].tolerance.inequality
            unit, margin, values = self.units[j], self.margins[j], line.values + self.biases[j]
            slope, own = line.slopes @ root / unit, np.tile(np.eye(count)[j], (len(values), 1))
            slack += [low * (values - margin) / unit - floors[j]]
            slack += [floors[j] + misses[j] + (limit - high * (values + margin)) / unit]
            slopes += [
                np.hstack([low * slope, -own, 0 * own]),
                np.hstack([-high * slope, own, each * own]),
            ]
            merit += float(self.prices[j] * overshoot(descent.every[j], values, margin) / unit)
        if merit < self.least:
            self.best, self.least = theta, merit
        gradient = np.concatenate([gradient, np.zeros(count), prices / _MISS_UNITS])
        return value + prices @ misses, gradient, np.concatenate(slack), np.vstack(slopes)
