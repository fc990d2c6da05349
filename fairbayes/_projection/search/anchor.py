"""Where the projected posterior should land: the best point that is fair in smoothed rates."""

from __future__ import annotations

import copy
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
from fairbayes._projection.totals import Cells

Widths = dict[Cells, np.ndarray]


@dataclass(frozen=True)
class AnchorSettings:
    """A *width* is a share of the scores' spread, and a *unit* the draws' scatter in the norm."""

    # Rows count as near the cut under a kernel this much wider: more rows, each less near.
    near_cut_widening: int = 2
    # Least widths, times rows^(-1/5). A narrower kernel is truer, and has more local minima.
    risk_width: float = 0.8
    rate_width: float = 0.2
    # A wide kernel rewards distance from the cut as well as right decisions. Few coefficients can
    # fit little noise, so over this range of their number the risk's width rises from half to the
    # whole.
    few_coefficients: tuple[float, ...] = (4, 8)
    # The most that is added for each coefficient per row of a small cell, against fitting its
    # noise.
    noisy_width: float = 5.0
    # Widths are multiplied by these for a first look, and to describe draws that are confined.
    first_width: float = 3.0
    confined_width: float = 0.4
    # The worth of one wrong decision, against half a squared unit: accuracy against a short move.
    risk_weight: float = 8.0
    # With far fewer rows of the rarer label for each coefficient, minimising the 0-1 risk fits
    # noise.
    rows_per_coefficient: int = 50
    # The costs that the posterior's cut reveals are noisy. They replace the stated ones by degrees,
    # as the two come to differ by a factor between these.
    mismatches: tuple[float, ...] = (1.5, 2.5)
    # The risk may pull the anchor this many times as far as the fair set is, so that a tolerance
    # that barely binds barely moves the posterior.
    most_detour: float = 4.0
    # Draws that do not scatter give no unit, so this share of their mean's length stands in.
    fallback_unit: float = 0.01
    # An optimiser that stops early stops where noise has taken it. That will do for a first anchor.
    most_iterations: int = 60
    objective_tolerance: float = 0.005
    rough_tolerance: float = 0.05
    # A guess at the curvature that each unit of the risk's weight adds. It scales the first steps.
    risk_curvature: float = 0.5
    # An iterate this many times farther out than the start and the origin is where kernels are
    # flat.
    runaway_factor: int = 10
    # An iterate this many units outside counts as feasible, so that a later, better one is
    # preferred.
    feasible_within: float = 0.05
    # A constraint is divided by its steepness. This share of its value stops a flat one from
    # swamping.
    least_steepness: float = 1e-5
    # Tangents close in on a curved set until the anchor is this many units from it. Each costs a
    # solve.
    cut_tolerance: float = 0.05
    most_cuts: int = 8
    # Margins may cost a 0-1 loss of this over the root of the rows, about half its standard error,
    # or else the least. Past that they shrink, and the draws are confined instead.
    waste: float = 0.2
    least_waste: float = 0.002
    # At least a tenth of the weight of a likelihood, or scores near 0 would always win.
    least_risk_weight: float = 0.1


ANCHOR = AnchorSettings()


class Linearised(NamedTuple):
    """A requirement's smoothed values at a point, and their slopes, a row for each group."""

    values: np.ndarray
    slopes: np.ndarray


def linearise(
    requirements: Sequence[Requirement], theta: np.ndarray, widths: Widths
) -> list[Linearised]:
    totals = {cells: cells.smoothed.totals(theta, width) for cells, width in widths.items()}
    return [
        Linearised(*requirement.linearised(*totals[requirement.cells]))
        for requirement in requirements
    ]


def _least_width(requirement: Requirement, size: int) -> float:
    """Wider where the tolerance is within a small cell's noise, which ``size`` values could fit."""
    rows = requirement.sizes.min()
    tightness = max(0.0, 1 - 4 * requirement.room(np.array([0.5])) * rows**0.5)
    return ANCHOR.rate_width * rows**-0.2 + tightness * min(ANCHOR.noisy_width * size / rows, 0.6)


class _SmoothedRisk:
    """The smoothed cost of the wrong decisions, up to a constant, in rows."""

    def __init__(self, cells: Cells, centre: np.ndarray, scatter: np.ndarray) -> None:
        self.smoothed = smoothed = cells.smoothed
        width = ANCHOR.risk_width * np.interp(len(centre), ANCHOR.few_coefficients, [0.5, 1])
        self.widths = np.hypot(scatter, width * cells.sizes.sum() ** -0.2)
        labels = cells.labels[smoothed.codes]
        false, missed = cells.criterion.costs
        # Where the posterior cuts reveals the costs that it was fitted under. They take over as
        # the stated ones get far off, as they may be for a posterior made elsewhere.
        near = smoothed.weights * smoothed.steps(centre, ANCHOR.near_cut_widening * self.widths)[2]
        positives, negatives = near @ labels, near @ (1 - labels)
        if min(positives, negatives) > 0:
            mismatch = missed * positives / (false * negatives)
            missed /= mismatch ** np.interp(max(mismatch, 1 / mismatch), ANCHOR.mismatches, [0, 1])
        self.costs = smoothed.weights * np.where(labels > 0, -missed, false) * 2 / (missed + false)

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        scores, decisions, slopes = self.smoothed.steps(theta, self.widths)
        pulls = self.costs * slopes
        gradient = pulls @ self.smoothed.X - (pulls @ scores) * self.smoothed.spread(theta)[1]
        return float(self.costs @ decisions), gradient


class Anchors:
    """Minimises |theta - centre|^2 / 2 + weight * smoothed 0-1 risk, under the requirements.

    The ``targets`` bind it as the requirements do, but no draw is held to them.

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
        self.requirements, self.targets, self.draws, self.norm, self.fixed = (
            requirements,
            targets,
            draws,
            norm,
            fixed,
        )
        self.centre = draws.mean(axis=0)
        # The unknowns are z in theta = centre + root @ z, which the draws scatter by about 1.
        length = float(norm(self.centre))
        unit = float(np.sqrt(np.mean(norm(draws - self.centre) ** 2) / len(self.centre)))
        self.unit = unit if unit > 1e-9 * length else ANCHOR.fallback_unit * length or 1.0
        self.root = self.unit * norm.root
        self.A, self.b = fixed.faces
        # Kernels as wide as the draws' scatter make the best linearisation of their rates.
        tables = dict.fromkeys(requirement.cells for requirement in requirements)
        scatter = {cells: cells.smoothed.scatter(self.centre, draws) for cells in tables}
        least = max(_least_width(requirement, len(self.centre)) for requirement in requirements)
        self.widths = {cells: np.hypot(one, least) for cells, one in scatter.items()}
        self.table = table = next((cells for cells in tables if cells.classifies), None)
        steered, self.weight = table is not None and norm.name == "posterior", 0.0
        self.risk = _SmoothedRisk(table, self.centre, scatter[table]) if table and steered else None
        if table and self.risk:
            positives = table.sizes @ table.labels
            rarer = float(min(positives, table.sizes.sum() - positives)) / len(self.centre)
            full = ANCHOR.risk_weight * rarer**2 / (rarer**2 + ANCHOR.rows_per_coefficient**2)
            pull = float(np.linalg.norm(self.risk(self.centre)[1] @ self.root))
            self.weight = min(full, ANCHOR.most_detour * self._distance() / (pull or 1.0))

    def _distance(self) -> float:
        """How many units away the farthest requirement is, by its slope at the centre."""
        every, distances = [*self.requirements, *self.targets], [0.0]
        for requirement, line in zip(
            every, linearise(every, self.centre, self.widths), strict=True
        ):
            pair = [line.values.argmax(), line.values.argmin()]
            high, low, limit = requirement.tolerance.inequality
            signs = np.array([high, -low])
            steepness = float(np.linalg.norm(signs @ line.slopes[pair] @ self.root))
            distances.append((signs @ line.values[pair] - limit) / (steepness or 1e-12))
        return max(distances)

    def linearise(self, theta: np.ndarray) -> list[Linearised]:
        return linearise(self.requirements, theta, self.widths)

    def waste(self, before: np.ndarray, after: np.ndarray) -> float:
        """The rise in the smoothed 0-1 loss, over the rise that margins may cost."""
        if self.risk is None:
            return 0.0
        n = self.risk.smoothed.weights.sum()
        allowed = max(ANCHOR.waste * n**-0.5, ANCHOR.least_waste)
        return (self.risk(after)[0] - self.risk(before)[0]) / n / allowed

    @cached_property
    def first(self) -> np.ndarray:
        """The anchor before any draws are projected. Wide kernels lead it past local optima."""
        return self.solve(self.rescaled(ANCHOR.first_width, ANCHOR.first_width).solve(self.centre))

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
        near = self.rescaled(share, ANCHOR.confined_width * share)
        near.centre, near.weight = start, ANCHOR.least_risk_weight * polish
        real = Reached.of(self.requirements, start[None])
        pairs = list(zip(self.requirements, near.linearise(start), strict=True))
        biases = [
            np.nan_to_num(real.values(requirement)[0] - line.values) for requirement, line in pairs
        ]
        margins = [
            0 * line.values + spare * requirement.room(line.values) for requirement, line in pairs
        ]
        return near.solve(start, biases, margins)

    def solve(
        self,
        start: np.ndarray,
        biases: Sequence[np.ndarray] = (),
        margins: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """The anchor from ``start``, with each group's value plus its bias inside by its margin."""
        tolerance = ANCHOR.objective_tolerance if biases else ANCHOR.rough_tolerance
        for _ in range(ANCHOR.most_cuts):
            found = self._descend(_Slack(self, start, biases, margins), tolerance)
            start = nearest(found[None], self.fixed, self.norm, typical=self.draws)[0]
            if not self.fixed.curved or self.norm(found - start) < ANCHOR.cut_tolerance * self.unit:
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
        seen, curvature = [slack.start], 1 + self.weight * ANCHOR.risk_curvature
        with np.errstate(all="ignore"):
            result = minimize(
                lambda x: tuple(part / curvature for part in self._objective(x)),
                slack.start,
                jac=True,
                method="SLSQP",
                constraints=dict(type="ineq", fun=lambda x: slack(x)[0], jac=lambda x: slack(x)[1]),
                options=dict(maxiter=ANCHOR.most_iterations, ftol=tolerance),
                callback=lambda x: seen.append(x.copy()),
            )
            # An inconsistent step can throw the optimiser out to where every kernel is flat.
            best, usual = result.x, np.linalg.norm(slack.start) + self.norm(self.centre) / self.unit
            reach = ANCHOR.runaway_factor * (usual + 1)
            if not (result.success and np.linalg.norm(best) < reach):
                # The latest of the iterates that were feasible, or else the closest to being so.
                seen = [x for x in seen[::-1] if np.linalg.norm(x) < reach]
                worst = [min(slack(x)[0].min(), -ANCHOR.feasible_within) for x in seen]
                best = seen[int(np.nan_to_num(worst, nan=-np.inf).argmax())]
        return self.centre + self.root @ best[: len(self.centre)]


class _Slack:
    """The optimiser's constraints and their Jacobian, each in units of distance.

    Besides z, each requirement has an unknown floor, with floor <= low * value and
    high * value <= floor + limit for every group: two constraints a group, not two a pair.
    """

    def __init__(
        self,
        anchors: Anchors,
        start: np.ndarray,
        biases: Sequence[np.ndarray],
        margins: Sequence[np.ndarray],
    ) -> None:
        self.anchors, self.requirements = anchors, [*anchors.requirements, *anchors.targets]
        zeros = [np.zeros(len(requirement.sizes)) for requirement in self.requirements]
        self.biases, self.margins = ([*own, *zeros[len(own) :]] for own in (biases, margins))
        lengths = np.linalg.norm(anchors.A @ anchors.root, axis=1)
        real = lengths > 0
        self.A, self.b = anchors.A[real] / lengths[real, None], anchors.b[real] / lengths[real]
        self.units, floors = [], []
        lines = linearise(self.requirements, start, anchors.widths)
        for requirement, line in zip(self.requirements, lines, strict=True):
            steepness = np.linalg.norm(line.slopes @ anchors.root, axis=1).mean()
            least = ANCHOR.least_steepness * np.abs(line.values).max()
            self.units.append(max(steepness, least, 1e-12))
            floors.append(
                requirement.tolerance.inequality.low * np.median(line.values) / self.units[-1]
            )
        z = anchors.norm.inverse @ (start - anchors.centre) / anchors.unit
        self.start = np.append(z, floors)
        self._at = lru_cache(1)(self._evaluate)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._at(x.tobytes())

    def _evaluate(self, key: bytes) -> tuple[np.ndarray, np.ndarray]:
        x, requirements, root = np.frombuffer(key), self.requirements, self.anchors.root
        theta = self.anchors.centre + root @ x[: len(root)]
        slack = [self.b - self.A @ theta]
        slopes = [np.hstack([-self.A @ root, np.zeros((len(self.b), len(requirements)))])]
        for j, line in enumerate(linearise(requirements, theta, self.anchors.widths)):
            high, low, limit = requirements[j].tolerance.inequality
            unit, margin, floor = self.units[j], self.margins[j], x[len(root) + j]
            value, slope = line.values + self.biases[j], line.slopes @ root / unit
            own = np.tile(np.eye(len(requirements))[j], (len(value), 1))
            slack += [low * (value - margin) / unit - floor]
            slack += [floor + (limit - high * (value + margin)) / unit]
            slopes += [np.hstack([low * slope, -own]), np.hstack([-high * slope, own])]
        return np.concatenate(slack), np.vstack(slopes)
