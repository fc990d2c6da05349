"""The way down from one start to a local minimum, in smoothed rates."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

from fairbayes._projection.search.descent import ByGroup, Descent
from fairbayes._projection.search.kernels import Kernels


@dataclass(frozen=True)
class ProgrammeSettings:
    """A *unit* is the draws' scatter in the norm."""

    # A missed requirement costs this many times what a missed target does. That costs this many
    # times the steepest that the distance gets on the way to 0, and at least as much as accuracy.
    price: float = 8.0
    # Of the optimiser, and of the tangents that close in on a curved set.
    most_iterations: int = 60
    # A step that gains fewer squared units is lost in the draws' scatter.
    tolerance: float = 0.03


PROGRAMME = ProgrammeSettings()
# The optimiser loses digits to a steep price, so it counts a miss in this many parts of a unit. Its
# steps in those are short, so the misses start at 0, and grow only if the requirements conflict.
_MISS_UNITS = 50


def descend(
    descent: Descent,
    start: np.ndarray,
    kernels: Kernels,
    margins: ByGroup = (),
    biases: ByGroup = (),
) -> np.ndarray:
    """The minimum near ``start``, where each value plus its bias is inside by its margin.

    Where no bias is given, it is that which makes the smoothed value the real one at ``start``.
    """
    real = descent.count(start)
    biases = [*biases, *descent.biases(start, kernels, real)[len(biases) :]]
    margins, norm = descent.padded(margins), descent.norm
    for _ in range(PROGRAMME.most_iterations):
        found = _Programme(descent, start, kernels, margins, biases, descent.lost(real)[0]).solve()
        start = descent.inside(found[None])[0]
        if not descent.fixed.curved or norm(found - start) < PROGRAMME.tolerance * descent.unit:
            break
        # The optimiser knows faces only, so a curved set is closed in on by its tangents.
        normal = (found - start) @ norm.inverse.T @ norm.inverse
        descent.A, descent.b = np.vstack([descent.A, normal]), np.append(descent.b, normal @ start)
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
        lost: float,
    ) -> None:
        self.descent, self.kernels = descent, kernels
        size, count, root, norm = len(start), len(descent.every), descent.root, descent.norm
        groups = [len(one.sizes) for one in descent.every]
        self.firsts, owners = np.cumsum([0, *groups[:-1]]), np.repeat(np.arange(count), groups)

        values, slopes, risk, _ = self._smoothed(start)
        steepness = np.add.reduceat(np.linalg.norm(slopes, axis=1), self.firsts) / groups
        units = np.maximum(steepness, 1e-5 * np.maximum.reduceat(np.abs(values), self.firsts))
        sides = np.array([one.tolerance.inequality for one in descent.every]).T
        high, low, limit = (sides / np.maximum(units, 1e-12))[:, owners]
        bias, margin = np.concatenate(biases), np.concatenate(margins)
        # The two sides of each group are factors * value + shifts. The floor lies between them.
        self.factors = np.array([low, high])
        self.shifts = np.array([low * (bias - margin), high * (bias + margin) - limit])
        floors, misses = self._floors_and_misses(self.factors * values + self.shifts)
        z = norm.inverse @ (start - descent.centre) / descent.unit
        self.start = np.concatenate([z, floors, np.zeros(count)])

        # The optimiser expects a curvature of 1. The risk's is about half the likelihood's, so a
        # move of m units adds m^2 / 4 wrong decisions, and more as the scores shrink.
        self.centre_risk = risk - lost
        rows = next(iter(kernels.tables.values()))[0]
        shrinkage = rows.spread(descent.centre)[0] / rows.spread(start)[0]
        slope = descent.harm(max(lost, misses.max() ** 2 / 4))[1]
        self.curvature = 1 + descent.weight * float(slope) * shrinkage**2 / 2

        # Mean predictions are continuous, and a tolerance of 0 asks for all their digits. A price
        # in the optimiser's objective would cost it some, so they may not miss.
        self.may_miss = descent.table is not None
        worth = descent.weight * rows.weights.sum() * units / self.curvature
        self.prices = np.maximum(PROGRAMME.price * (1 + norm(descent.centre) / descent.unit), worth)
        self.prices[: len(descent.requirements)] *= PROGRAMME.price
        self.gradient = np.r_[np.zeros(size + count), self.may_miss * self.prices / _MISS_UNITS]

        lengths = np.linalg.norm(descent.A @ root, axis=1)
        A, b = ((one[lengths > 0].T / lengths[lengths > 0]).T for one in (descent.A, descent.b))
        own, none = np.eye(count)[owners], np.zeros((len(owners), size))
        # The constraints' slack is linear @ x + constant, plus the sides in its first rows.
        self.linear = np.block(
            [
                [none, -own, 0 * own],
                [none, own, self.may_miss * own / _MISS_UNITS],
                [-A @ root, np.zeros((len(b), 2 * count))],
                [np.zeros((count, size + count)), np.eye(count)],
            ]
        )
        self.constant = np.r_[np.zeros(2 * len(owners)), b - A @ descent.centre, np.zeros(count)]

        self.best, self.least = start, np.inf
        self._at = lru_cache(1)(self._evaluate)

    def solve(self) -> np.ndarray:
        """The best point that the optimiser met. A bad step can end it where kernels are flat."""
        tolerance = PROGRAMME.tolerance if self.may_miss else 1e-12
        with np.errstate(all="ignore"):
            minimize(
                lambda x: self._at(x.tobytes())[:2],
                self.start,
                jac=True,
                method="SLSQP",
                constraints=dict(
                    type="ineq",
                    fun=lambda x: self._at(x.tobytes())[2],
                    jac=lambda x: self._at(x.tobytes())[3],
                ),
                options=dict(maxiter=PROGRAMME.most_iterations, ftol=tolerance),
            )
        return self.best

    def _smoothed(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """Every group's value and its slopes in z, and the same for the risk."""
        descent, totals = self.descent, self.kernels.totals(theta)
        totals = {cells: (sums, slopes @ descent.root) for cells, (sums, slopes) in totals.items()}
        values, slopes = zip(
            *(r.linearised(*totals[r.cells]) for r in descent.stacked), strict=True
        )
        risk, pull = 0.0, np.zeros(len(theta))
        if descent.table is not None:
            risk, pull = (descent.costs @ part for part in totals[descent.table])
        return np.concatenate(values), np.concatenate(slopes), float(risk), pull

    def _floors_and_misses(self, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        floors = np.minimum.reduceat(sides[0], self.firsts)
        return floors, np.maximum(np.maximum.reduceat(sides[1], self.firsts) - floors, 0)

    def _evaluate(self, key: bytes) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """The objective and its gradient, and the constraints' slack and its Jacobian."""
        descent, x = self.descent, np.frombuffer(key)
        z = x[: len(descent.centre)]
        theta = descent.centre + descent.root @ z
        values, slopes, risk, pull = self._smoothed(theta)
        harm, steepness = descent.harm(risk - self.centre_risk)
        value = float(z @ z / 2 + descent.weight * harm) / self.curvature
        gradient = self.gradient.copy()
        gradient[: len(z)] = (z + descent.weight * steepness * pull) / self.curvature

        sides, signs = self.factors * values + self.shifts, np.array([[1], [-1]])
        slack, jacobian = self.linear @ x + self.constant, self.linear.copy()
        slack[: sides.size] += (signs * sides).ravel()
        jacobian[: sides.size, : len(z)] = ((signs * self.factors)[..., None] * slopes).reshape(
            sides.size, -1
        )
        if (merit := value + self.prices @ self._floors_and_misses(sides)[1]) < self.least:
            self.best, self.least = theta, merit
        return value + float(self.gradient @ x), gradient, slack, jacobian
