"""Where the projected posterior should land: the best point that meets the smoothed requirements."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from fairbayes._constraints import ConvexSet
from fairbayes._constraints.cells import Cells
from fairbayes._constraints.requirements import Requirement
from fairbayes._projection.nearest import nearest
from fairbayes._projection.norms import Norm

RISK_WIDTH = 0.2
RISK_WEIGHT = 3.0
BREGMAN = 1.0
_MOST_CUTS = 8


@dataclass(frozen=True, eq=False)
class Linearised:
    """A requirement's smoothed values at a point, and their slopes, a row for each group."""

    values: np.ndarray
    slopes: np.ndarray


def linearise(
    needs: list[Requirement], theta: np.ndarray, widths: dict[Cells, np.ndarray]
) -> list[Linearised]:
    totals = {cells: cells.smoothed.totals(theta, width) for cells, width in widths.items()}
    return [
        Linearised(need.values(totals[need.cells][0]), need.slopes(totals[need.cells][1]))
        for need in needs
    ]


class Anchors:
    def __init__(
        self, needs: list[Requirement], draws: np.ndarray, norm: Norm, fixed: ConvexSet
    ) -> None:
        self.needs, self.draws, self.norm, self.fixed = needs, draws, norm, fixed
        self.centre = draws.mean(axis=0)
        size = len(self.centre)
        unit = np.sqrt(np.mean(norm(draws - self.centre) ** 2) / size)
        self.unit = unit if unit > 1e-9 * norm(self.centre) else 1e-2 * norm(self.centre) or 1.0
        self.root = self.unit * norm.root
        self.A, self.b = fixed._flat()
        self.table = next((need.cells for need in needs if need.cells.classifies), None)
        self.weight, self.tilt = 0.0, np.zeros(size)
        if self.table is not None and norm.name == "posterior" and RISK_WEIGHT:
            risk, tilt = self._risk(self.centre)
            steps = draws[:: max(1, len(draws) // 12)] - self.centre
            rise = np.mean([(self._risk(self.centre + s)[1] - tilt) @ s for s in (*steps, *-steps)])
            self.weight = RISK_WEIGHT * self.table.sizes.sum()
            self.rise = rise * self.table.sizes.sum() / size
            self.tilt = BREGMAN * tilt

    def _risk(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        table = self.table
        assert table is not None
        totals, jacobian = table.smoothed.totals(theta, RISK_WIDTH)
        negative, positive = table.costs
        return float(table.risk(totals)), (positive - negative) @ jacobian / table.sizes.sum()

    def _objective(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = z @ z / 2, z
        if self.weight:
            risk, slope = self._risk(self.centre + self.root @ z)
            value += self.weight * (risk - self.tilt @ self.root @ z)
            gradient = gradient + self.weight * (slope - self.tilt) @ self.root
        return value, gradient

    def solve(
        self,
        start: np.ndarray,
        widths: dict[Cells, np.ndarray],
        biases: list[np.ndarray],
        margins: list[np.ndarray],
    ) -> np.ndarray:
        """The anchor from ``start``, with each group's value plus its bias inside by its margin."""
        for _ in range(_MOST_CUTS):
            found = self._descend(start, widths, biases, margins)
            start = nearest(found[None], self.fixed, self.norm, typical=self.draws)[0]
            if not self.fixed._curved or self.norm(found - start) < 0.05 * self.unit:
                break
            # The optimiser knows faces only, so a curved set is closed in on by its tangents.
            normal = (found - start) @ self.norm.inverse.T @ self.norm.inverse
            self.A, self.b = np.vstack([self.A, normal]), np.append(self.b, normal @ start)
        return start

    def _descend(
        self,
        start: np.ndarray,
        widths: dict[Cells, np.ndarray],
        biases: list[np.ndarray],
        margins: list[np.ndarray],
    ) -> np.ndarray:
        needs, size = self.needs, len(start)
        first = linearise(needs, start, widths)
        # One unit of each constraint is about one unit of distance.
        units = [
            max(
                float(np.linalg.norm(one.slopes @ self.root, axis=1).mean()),
                1e-5 * np.abs(one.values).max(),
                1e-12,
            )
            for one in first
        ]
        lengths = np.linalg.norm(self.A @ self.root, axis=1)
        A, b = (
            (self.A / np.maximum(lengths, 1e-300)[:, None])[lengths > 0],
            (self.b / np.maximum(lengths, 1e-300))[lengths > 0],
        )
        last: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

        def slack(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            # Each requirement has a free floor: floor <= value and ratio * value <= floor + gap.
            if x.tobytes() not in last:
                theta = self.centre + self.root @ x[:size]
                values = [b - A @ theta]
                slopes = [np.hstack([-A @ self.root, np.zeros((len(b), len(needs)))])]
                for j, one in enumerate(linearise(needs, theta, widths)):
                    need, unit, floor = needs[j], units[j], x[size + j]
                    value, slope = one.values + biases[j], one.slopes @ self.root / unit
                    own = np.tile(np.eye(len(needs))[j], (len(value), 1))
                    values += [(value - margins[j]) / unit - floor]
                    values += [floor + (need.gap - need.ratio * (value + margins[j])) / unit]
                    slopes += [np.hstack([slope, -own]), np.hstack([-need.ratio * slope, own])]
                last.clear()
                last[x.tobytes()] = np.concatenate(values), np.vstack(slopes)
            return last[x.tobytes()]

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._objective(x[:size])
            return value / stiffness, np.append(gradient, np.zeros(len(needs))) / stiffness

        stiffness = 1 + RISK_WEIGHT * 0.5 * bool(self.weight)
        floors = [np.median(one.values) / unit for one, unit in zip(first, units, strict=True)]
        begin = np.append(self.norm.inverse @ (start - self.centre) / self.unit, floors)
        seen = [begin]
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            result = minimize(
                objective,
                begin,
                jac=True,
                method="SLSQP",
                constraints=dict(type="ineq", fun=lambda x: slack(x)[0], jac=lambda x: slack(x)[1]),
                options=dict(maxiter=50, ftol=0.01),
                callback=lambda x: seen.append(x.copy()),
            )
            best = result.x
            if not (result.success and np.isfinite(best).all()):
                best = max(
                    seen[::-1],
                    key=lambda x: np.nan_to_num(min(slack(x)[0].min(), -0.05), nan=-np.inf),
                )
        return self.centre + self.root @ best[:size]
