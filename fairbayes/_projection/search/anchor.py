"""Where the projected posterior should land: the best point that is fair in smoothed rates."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm
from fairbayes._convex.region import Region
from fairbayes._losses.traits import Traits
from fairbayes._projection.promise import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search import tuning
from fairbayes._projection.totals import Cells

Widths = dict[Cells, np.ndarray]


class Linearised(NamedTuple):
    """A requirement's smoothed values at a point, and their slopes, a row for each group."""

    values: np.ndarray
    slopes: np.ndarray


def linearise(needs: Sequence[Requirement], theta: np.ndarray, widths: Widths) -> list[Linearised]:
    totals = {cells: cells.smoothed.totals(theta, width) for cells, width in widths.items()}
    return [Linearised(*need.linearised(*totals[need.cells])) for need in needs]


def _least_width(need: Requirement, size: int) -> float:
    """Wider where the tolerance is within a small cell's noise, which ``size`` values could fit."""
    rows = need.sizes.min()
    tightness = max(0.0, 1 - 4 * need.room(np.array([0.5])) * rows**0.5)
    return tuning.RATE_WIDTH * rows**-0.2 + tightness * min(tuning.NOISY_WIDTH * size / rows, 0.6)


class _Risk:
    """The smoothed cost of the wrong decisions, up to a constant, in rows."""

    def __init__(self, cells: Cells, centre: np.ndarray, scatter: np.ndarray) -> None:
        self.smoothed = smoothed = cells.smoothed
        width = tuning.RISK_WIDTH * np.interp(len(centre), tuning.FEW_COEFFICIENTS, [0.5, 1])
        self.widths = np.hypot(scatter, width * cells.sizes.sum() ** -0.2)
        labels = cells.labels[smoothed.codes]
        false, missed = Traits(cells.loss).costs
        # Where the posterior cuts reveals the costs that it was fitted under. They take over as
        # the stated ones get far off, as they may be for a posterior made elsewhere.
        near = smoothed.weights * smoothed.steps(centre, tuning.NEAR_CUT_WIDENING * self.widths)[2]
        positives, negatives = near @ labels, near @ (1 - labels)
        if min(positives, negatives) > 0:
            mismatch = missed * positives / (false * negatives)
            missed /= mismatch ** np.interp(max(mismatch, 1 / mismatch), tuning.MISMATCHES, [0, 1])
        self.costs = smoothed.weights * np.where(labels > 0, -missed, false) * 2 / (missed + false)

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        scores, decisions, slopes = self.smoothed.steps(theta, self.widths)
        pulls = self.costs * slopes
        gradient = pulls @ self.smoothed.X - (pulls @ scores) * self.smoothed.spread(theta)[1]
        return float(self.costs @ decisions), gradient


class Anchors:
    """Minimises |theta - centre|^2 / 2 + weight * smoothed 0-1 risk, within ``needs`` and ``aims``.

    The nearest fair point is seldom the most accurate one, since a norm knows nothing of where the
    scores are cut. The risk counts only under the posterior norm: a user who names another norm
    has said what near means.
    """

    def __init__(
        self,
        needs: list[Requirement],
        aims: Sequence[Requirement],
        draws: np.ndarray,
        norm: Norm,
        fixed: Region,
    ) -> None:
        self.needs, self.aims, self.draws, self.norm, self.fixed = needs, aims, draws, norm, fixed
        self.centre = draws.mean(axis=0)
        # The unknowns are z in theta = centre + root @ z, which the draws scatter by about 1.
        length = float(norm(self.centre))
        unit = float(np.sqrt(np.mean(norm(draws - self.centre) ** 2) / len(self.centre)))
        self.unit = unit if unit > 1e-9 * length else tuning.FALLBACK_UNIT * length or 1.0
        self.root = self.unit * norm.root
        self.A, self.b = fixed.faces
        # Kernels as wide as the draws' scatter make the best linearisation of their rates.
        tables = dict.fromkeys(need.cells for need in needs)
        scatter = {cells: cells.smoothed.scatter(self.centre, draws) for cells in tables}
        least = max(_least_width(need, len(self.centre)) for need in needs)
        self.widths = {cells: np.hypot(one, least) for cells, one in scatter.items()}
        self.table = table = next((cells for cells in tables if cells.classifies), None)
        steered, self.weight = table is not None and norm.name == "posterior", 0.0
        self.risk = _Risk(table, self.centre, scatter[table]) if table and steered else None
        if table and self.risk:
            positives = table.sizes @ table.labels
            rarer = float(min(positives, table.sizes.sum() - positives)) / len(self.centre)
            full = tuning.RISK_WEIGHT * rarer**2 / (rarer**2 + tuning.ROWS_PER_COEFFICIENT**2)
            pull = float(np.linalg.norm(self.risk(self.centre)[1] @ self.root))
            self.weight = min(full, tuning.MOST_DETOUR * self._distance() / (pull or 1.0))

    def _distance(self) -> float:
        """How many units away the farthest requirement is, by its slope at the centre."""
        every, distances = [*self.needs, *self.aims], [0.0]
        for need, line in zip(every, linearise(every, self.centre, self.widths), strict=True):
            pair = [line.values.argmax(), line.values.argmin()]
            signs = np.array([need.ratio, -1.0])
            steepness = float(np.linalg.norm(signs @ line.slopes[pair] @ self.root))
            distances.append((signs @ line.values[pair] - need.gap) / (steepness or 1e-12))
        return max(distances)

    def linearise(self, theta: np.ndarray) -> list[Linearised]:
        return linearise(self.needs, theta, self.widths)

    def waste(self, before: np.ndarray, after: np.ndarray) -> float:
        """The rise in the smoothed 0-1 loss, over the rise that margins may cost."""
        if self.risk is None:
            return 0.0
        n = self.risk.smoothed.weights.sum()
        allowed = max(tuning.WASTE * n**-0.5, tuning.LEAST_WASTE)
        return (self.risk(after)[0] - self.risk(before)[0]) / n / allowed

    @cached_property
    def first(self) -> np.ndarray:
        """The anchor before any draws are projected. Wide kernels lead it past local optima."""
        return self.solve(self.rescaled(tuning.FIRST_WIDTH, tuning.FIRST_WIDTH).solve(self.centre))

    def rescaled(self, rates: float, risk: float = 1.0) -> Anchors:
        """The same problem, with the kernels' widths multiplied."""
        other = copy.copy(self)
        other.widths = {cells: rates * width for cells, width in self.widths.items()}
        if self.risk is not None:
            other.risk = copy.copy(self.risk)
            other.risk.widths = risk * self.risk.widths
        return other

    def sharpened(self, start: np.ndarray, share: float, spare: float, polish: bool) -> np.ndarray:
        """The nearest point to ``start`` that is fair under narrower kernels, which agree there.

        It leaves ``spare`` of the tolerance. ``polish`` moves rows that are near ties off the cut.
        """
        near = self.rescaled(share, tuning.CONFINED_WIDTH * share)
        near.centre, near.weight = start, tuning.LEAST_RISK_WEIGHT * polish
        real = Reached.of(self.needs, start[None])
        pairs = list(zip(self.needs, near.linearise(start), strict=True))
        biases = [np.nan_to_num(real.values(need)[0] - line.values) for need, line in pairs]
        margins = [0 * line.values + spare * need.room(line.values) for need, line in pairs]
        return near.solve(start, biases, margins)

    def solve(
        self,
        start: np.ndarray,
        biases: Sequence[np.ndarray] = (),
        margins: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """The anchor from ``start``, with each group's value plus its bias inside by its margin."""
        tolerance = tuning.OBJECTIVE_TOLERANCE if biases else tuning.ROUGH_TOLERANCE
        for _ in range(tuning.MOST_CUTS):
            found = self._descend(_Slack(self, start, biases, margins), tolerance)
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
        if self.risk is not None and self.weight:
            risk, slope = self.risk(self.centre + self.root @ z)
            value, gradient = value + self.weight * risk, z + self.weight * slope @ self.root
        return value, np.append(gradient, np.zeros(len(x) - len(z)))

    def _descend(self, slack: _Slack, tolerance: float) -> np.ndarray:
        seen, curvature = [slack.start], 1 + self.weight * tuning.RISK_CURVATURE
        with np.errstate(all="ignore"):
            result = minimize(
                lambda x: tuple(part / curvature for part in self._objective(x)),
                slack.start,
                jac=True,
                method="SLSQP",
                constraints=dict(type="ineq", fun=lambda x: slack(x)[0], jac=lambda x: slack(x)[1]),
                options=dict(maxiter=tuning.MOST_ITERATIONS, ftol=tolerance),
                callback=lambda x: seen.append(x.copy()),
            )
            # An inconsistent step can throw the optimiser out to where every kernel is flat.
            best, usual = result.x, np.linalg.norm(slack.start) + self.norm(self.centre) / self.unit
            reach = tuning.RUNAWAY_FACTOR * (usual + 1)
            if not (result.success and np.linalg.norm(best) < reach):
                # The latest of the iterates that were feasible, or else the closest to being so.
                seen = [x for x in seen[::-1] if np.linalg.norm(x) < reach]
                worst = [min(slack(x)[0].min(), -tuning.FEASIBLE_WITHIN) for x in seen]
                best = seen[int(np.nan_to_num(worst, nan=-np.inf).argmax())]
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
        biases: Sequence[np.ndarray],
        margins: Sequence[np.ndarray],
    ) -> None:
        self.anchors, self.needs = anchors, [*anchors.needs, *anchors.aims]
        zeros = [np.zeros(len(need.groups)) for need in self.needs]
        self.biases, self.margins = ([*own, *zeros[len(own) :]] for own in (biases, margins))
        lengths = np.linalg.norm(anchors.A @ anchors.root, axis=1)
        real = lengths > 0
        self.A, self.b = anchors.A[real] / lengths[real, None], anchors.b[real] / lengths[real]
        self.units, floors = [], []
        for line in linearise(self.needs, start, anchors.widths):
            steepness = np.linalg.norm(line.slopes @ anchors.root, axis=1).mean()
            least = tuning.LEAST_STEEPNESS * np.abs(line.values).max()
            self.units.append(max(steepness, least, 1e-12))
            floors.append(np.median(line.values) / self.units[-1])
        z = anchors.norm.inverse @ (start - anchors.centre) / anchors.unit
        self.start = np.append(z, floors)
        self._at = lru_cache(1)(self._evaluate)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._at(x.tobytes())

    def _evaluate(self, key: bytes) -> tuple[np.ndarray, np.ndarray]:
        x, needs, root = np.frombuffer(key), self.needs, self.anchors.root
        theta = self.anchors.centre + root @ x[: len(root)]
        slack = [self.b - self.A @ theta]
        slopes = [np.hstack([-self.A @ root, np.zeros((len(self.b), len(needs)))])]
        for j, line in enumerate(linearise(needs, theta, self.anchors.widths)):
            need, unit, margin, floor = needs[j], self.units[j], self.margins[j], x[len(root) + j]
            value, slope = line.values + self.biases[j], line.slopes @ root / unit
            own = np.tile(np.eye(len(needs))[j], (len(value), 1))
            slack += [(value - margin) / unit - floor]
            slack += [floor + (need.gap - need.ratio * (value + margin)) / unit]
            slopes += [np.hstack([slope, -own]), np.hstack([-need.ratio * slope, own])]
        return np.concatenate(slack), np.vstack(slopes)
