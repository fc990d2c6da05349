"""Where the projected posterior should land: the best point that is fair in smoothed rates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm
from fairbayes._convex.region import Region
from fairbayes._losses.traits import Traits
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search import tuning
from fairbayes._projection.totals import Cells

Widths = dict[Cells, np.ndarray]


@dataclass(frozen=True, eq=False)
class Linearised:
    """A requirement's smoothed values at a point, and their slopes, a row for each group."""

    values: np.ndarray
    slopes: np.ndarray


def linearise(needs: list[Requirement], theta: np.ndarray, widths: Widths) -> list[Linearised]:
    totals = {cells: cells.smoothed.totals(theta, width) for cells, width in widths.items()}
    return [
        Linearised(need.values(totals[need.cells][0]), need.slopes(totals[need.cells][1]))
        for need in needs
    ]


class _Risk:
    """The smoothed cost of the wrong decisions, up to a constant, in rows."""

    def __init__(self, cells: Cells, centre: np.ndarray, draws: np.ndarray) -> None:
        self.smoothed = smoothed = cells.smoothed
        self.widths = np.hypot(smoothed.scatter(centre, draws), tuning.RISK_WIDTH)
        labels = cells.labels[smoothed.codes]
        false, missed = Traits(cells.loss).costs
        # Where the posterior cuts reveals the costs that it was fitted under. They take over when
        # the stated ones are far off, as they may be for a posterior made elsewhere.
        near = smoothed.weights * smoothed.steps(centre, tuning.NEAR_CUT_WIDENING * self.widths)[2]
        positives, negatives = near @ labels, near @ (1 - labels)
        if min(positives, negatives) > 0:
            mismatch = missed * positives / (false * negatives)
            if not 1 / tuning.COST_MISMATCH < mismatch < tuning.COST_MISMATCH:
                missed, false = negatives, positives
        self.costs = smoothed.weights * np.where(labels > 0, -missed, false) * 2 / (missed + false)

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        scores, decisions, slopes = self.smoothed.steps(theta, self.widths)
        pulls = self.costs * slopes
        gradient = pulls @ self.smoothed.X - (pulls @ scores) * self.smoothed.spread(theta)[1]
        return float(self.costs @ decisions), gradient


class Anchors:
    """Minimises |theta - centre|^2 / 2 + weight * smoothed 0-1 risk, subject to the requirements.

    The nearest fair point is seldom the most accurate one, since a norm knows nothing of where the
    scores are cut. The risk counts only under the posterior norm: a user who names another norm
    has said what near means.
    """

    def __init__(
        self, needs: list[Requirement], draws: np.ndarray, norm: Norm, fixed: Region
    ) -> None:
        self.needs, self.draws, self.norm, self.fixed = needs, draws, norm, fixed
        self.centre = draws.mean(axis=0)
        # The unknowns are z in theta = centre + root @ z, which the draws scatter by about 1.
        length = float(norm(self.centre))
        unit = float(np.sqrt(np.mean(norm(draws - self.centre) ** 2) / len(self.centre)))
        self.unit = unit if unit > 1e-9 * length else tuning.FALLBACK_UNIT * length or 1.0
        self.root = self.unit * norm.root
        self.A, self.b = fixed.faces
        self.risk: _Risk | None = None
        self.weight = 0.0

    def first(self, widths: Widths) -> np.ndarray:
        """The first anchor. It also settles the risk's weight, for all later ones."""
        zeros = [np.zeros(len(need.groups)) for need in self.needs]
        plain = self.solve(self.centre, widths, zeros, zeros)
        cells = next((cells for cells in widths if cells.classifies), None)
        allowed = tuning.MOST_DETOUR * self.norm(plain - self.centre)
        if cells is None or self.norm.name != "posterior" or allowed < self.unit:
            return plain
        positives = cells.sizes @ cells.labels
        rarer = float(min(positives, cells.sizes.sum() - positives)) / len(self.centre)
        self.weight = tuning.RISK_WEIGHT * rarer**2 / (rarer**2 + tuning.ROWS_PER_COEFFICIENT**2)
        self.risk = _Risk(cells, self.centre, self.draws)
        for _ in range(tuning.WEIGHT_TRIES):
            steered = self.solve(self.centre, widths, zeros, zeros)
            if self.norm(steered - self.centre) <= allowed:
                return steered
            self.weight /= tuning.WEIGHT_DIVISOR
        self.risk, self.weight = None, 0.0
        return plain

    def solve(
        self, start: np.ndarray, widths: Widths, biases: list[np.ndarray], margins: list[np.ndarray]
    ) -> np.ndarray:
        """The anchor from ``start``, with each group's value plus its bias inside by its margin."""
        for _ in range(tuning.MOST_CUTS):
            found = self._descend(_Slack(self, start, widths, biases, margins))
            start = nearest(found[None], self.fixed, self.norm, typical=self.draws)[0]
            if not self.fixed.curved or self.norm(found - start) < tuning.CUT_TOLERANCE * self.unit:
                break
            # The optimiser knows faces only, so a curved set is closed in on by its tangents.
            normal = (found - start) @ self.norm.inverse.T @ self.norm.inverse
            self.A, self.b = np.vstack([self.A, normal]), np.append(self.b, normal @ start)
        return start

    def _objective(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        z = x[: len(self.centre)]
        value, gradient = z @ z / 2, z
        if self.risk is not None:
            risk, slope = self.risk(self.centre + self.root @ z)
            value, gradient = value + self.weight * risk, z + self.weight * slope @ self.root
        # The optimiser starts by assuming a curvature of 1.
        curvature = 1 + self.weight * tuning.RISK_CURVATURE
        return value / curvature, np.append(gradient, np.zeros(len(self.needs))) / curvature

    def _descend(self, slack: _Slack) -> np.ndarray:
        seen = [slack.start]
        with np.errstate(all="ignore"):
            result = minimize(
                self._objective,
                slack.start,
                jac=True,
                method="SLSQP",
                constraints=dict(type="ineq", fun=lambda x: slack(x)[0], jac=lambda x: slack(x)[1]),
                options=dict(maxiter=tuning.MOST_ITERATIONS, ftol=tuning.OBJECTIVE_TOLERANCE),
                callback=lambda x: seen.append(x.copy()),
            )
            best = result.x
            # An inconsistent step can throw the optimiser out to where every kernel is flat.
            usual = np.linalg.norm(slack.start) + self.norm(self.centre) / self.unit + 1
            reach = tuning.RUNAWAY_FACTOR * usual
            if not (result.success and np.linalg.norm(best) < reach):
                seen = [x for x in seen if np.linalg.norm(x) < reach]
                # The latest of the iterates that were feasible, or else the closest to being so.
                worst = [min(slack(x)[0].min(), -tuning.FEASIBLE_WITHIN) for x in seen[::-1]]
                best = seen[::-1][int(np.nan_to_num(worst, nan=-np.inf).argmax())]
        return self.centre + self.root @ best[: len(self.centre)]


class _Slack:
    """The optimiser's constraints and their Jacobian, each in units of distance.

    Besides z, each requirement has an unknown floor, with floor <= value and
    ratio * value <= floor + gap for every group: two constraints a group, not two a pair.
    """

    def __init__(
        self,
        anchors: Anchors,
        start: np.ndarray,
        widths: Widths,
        biases: list[np.ndarray],
        margins: list[np.ndarray],
    ) -> None:
        self.anchors, self.widths, self.biases, self.margins = anchors, widths, biases, margins
        lengths = np.linalg.norm(anchors.A @ anchors.root, axis=1)
        real = lengths > 0
        self.A, self.b = anchors.A[real] / lengths[real, None], anchors.b[real] / lengths[real]
        self.units, floors = [], []
        for line in linearise(anchors.needs, start, widths):
            steepness = np.linalg.norm(line.slopes @ anchors.root, axis=1).mean()
            least = tuning.LEAST_STEEPNESS * np.abs(line.values).max()
            self.units.append(max(steepness, least, 1e-12))
            floors.append(np.median(line.values) / self.units[-1])
        z = anchors.norm.inverse @ (start - anchors.centre) / anchors.unit
        self.start = np.append(z, floors)
        self._last: tuple[np.ndarray, tuple[np.ndarray, np.ndarray]] | None = None

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._last is None or not np.array_equal(x, self._last[0]):
            self._last = x.copy(), self._evaluate(x)
        return self._last[1]

    def _evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        needs, root = self.anchors.needs, self.anchors.root
        theta = self.anchors.centre + root @ x[: len(root)]
        slack = [self.b - self.A @ theta]
        slopes = [np.hstack([-self.A @ root, np.zeros((len(self.b), len(needs)))])]
        for j, line in enumerate(linearise(needs, theta, self.widths)):
            need, unit, margin, floor = needs[j], self.units[j], self.margins[j], x[len(root) + j]
            value, slope = line.values + self.biases[j], line.slopes @ root / unit
            own = np.tile(np.eye(len(needs))[j], (len(value), 1))
            slack += [(value - margin) / unit - floor]
            slack += [floor + (need.gap - need.ratio * (value + margin)) / unit]
            slopes += [np.hstack([slope, -own]), np.hstack([-need.ratio * slope, own])]
        return np.concatenate(slack), np.vstack(slopes)
