"""Some draws projected onto some faces, with their real rates counted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from fairbayes._convex.nearest import nearest
from fairbayes._convex.polyhedral import Polyhedron
from fairbayes._convex.region import Region, intersection
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.search.descent import Descent
from fairbayes._projection.search.placement import (
    PLACEMENT,
    Chart,
    Confinement,
    Faces,
    Residuals,
    joined,
)
from fairbayes.errors import ConstraintError, ProjectionError

# A draw left with under this share of its length has only the solver's error for a direction.
_COLLAPSED = 1e-7
# Normals that cancel to within this are opposite. Its square is still far above their rounding.
_RIDGE = 1e-5


class Trial(NamedTuple):
    """A set, the draws projected onto it, and what they really do."""

    region: Region
    theta: np.ndarray
    reached: Reached
    kept: bool


def collapsed_draws(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which draws lost their direction by being projected to 0."""
    return np.linalg.norm(after, axis=1) < _COLLAPSED * np.linalg.norm(before, axis=1)


def beyond_cone(normals: np.ndarray, way: np.ndarray) -> np.ndarray:
    """What is left of ``way`` after the nearest nonnegative sum of the unit ``normals``.

    The two faces of a gap are opposite but for rounding. Without a ridge, vast amounts of both
    would make a direction of that rounding.
    """
    A = np.vstack([normals.T, _RIDGE * np.eye(len(normals))])
    # Not nnls, which raises on dependent normals in SciPy 1.13 and 1.14.
    found = lsq_linear(A, np.append(way, np.zeros(len(normals))), (0, np.inf), method="bvls")
    return way - found.x @ normals


class Site:
    """Tries faces around one anchor. If that is ``firm``, the vote must also decide as it does."""

    def __init__(
        self, descent: Descent, anchor: np.ndarray, scale_free: bool, firm: bool = False
    ) -> None:
        self.descent, self.anchor, self.scale_free, self.firm = descent, anchor, scale_free, firm
        self.chart = Chart.at(anchor, descent.norm, scale_free)
        self.lines = descent.finest.linearise(descent.requirements, anchor)

    def pilot(self, theta: np.ndarray) -> np.ndarray:
        """Some of the draws; fewer on a curved set, where each costs a call to cvxpy."""
        if any(cells.rows.held is not None for cells in self.descent.tables):
            return theta  # Only the whole stack has each draw's own effects.
        most = PLACEMENT.pilot_draws // (4 if self.descent.fixed.curved else 1)
        return theta[np.unique(np.linspace(0, len(theta) - 1, most).astype(int))]

    def measure(self, theta: np.ndarray) -> Residuals:
        """What a pilot of the draws shows, on faces that leave no margin."""
        requirements = self.descent.requirements
        biases = self.descent.biases(
            self.anchor, self.descent.finest, self.descent.count(self.anchor)
        )[: len(requirements)]
        parts = zip(requirements, self.lines, biases, strict=True)
        rooms = [one.room(line.values + bias) for one, line, bias in parts]
        known = Residuals(requirements, biases, [0 * one + 1e-12 for one in biases], rooms)
        trial = self.attempt(self.steered(known.faces(self.lines)), self.pilot(theta))
        if trial is None:
            return known
        return known.renewed(self.lines, self.chart.offsets(trial.theta), trial.reached)

    def opened(self, known: Residuals, theta: np.ndarray) -> Trial | None:
        """Ever deeper faces, until the draws keep the guarantee or lose too much accuracy."""
        (A, room), previous = self.steered(known.faces(self.lines)), np.inf
        while True:
            given = known.faces(self.lines, may_pass=True)[1]
            trial = self.attempt((A, np.append(given, room[len(given) :])), theta)
            if trial is None or self._is_costly(trial):
                return None
            if trial.kept:
                return trial
            step = known.deeper(trial.reached, known.biases)
            if not 0 < step < 0.8 * previous:  # Moving the faces has stopped helping.
                return None
            known, previous = known.moved(step), step

    def confined(self, known: Residuals, theta: np.ndarray) -> Trial | None:
        """Ever closer faces. Near enough to the anchor, all the draws decide as it does."""
        gaps, beside = known.faces(self.lines), np.empty((0, len(self.anchor)))
        if len(self.anchor) > PLACEMENT.most_oblique:
            gaps = self.steered(gaps)
            beside = np.vstack([gaps[0], self.descent.fixed.faces[0]])
        box = Confinement(self.descent, self.anchor, self.scale_free, beside)
        pilot = self.pilot(theta)
        for radius in PLACEMENT.radii:
            faces = self.steered(joined(gaps, box.faces(radius)))
            if (trial := self.attempt(faces, pilot)) is None:  # They leave too thin a set.
                trial = self.attempt(faces := box.faces(radius), pilot)
            if trial and trial.kept and len(pilot) < len(theta):
                trial = self.attempt(faces, theta)
            if trial and trial.kept:
                return trial
        return None

    def steered(self, faces: Faces) -> Faces:
        """With the one further face, if any is needed, that takes the centre to the anchor.

        The way from the anchor to the centre must be a nonnegative sum of the normals of the faces
        at the anchor. What the others cannot make up is the normal of the new one.
        """
        descent, anchor, (A, b) = self.descent, self.anchor, self.descent.fixed.faces
        (A, room), norm = joined(faces, (A, b - A @ anchor)), descent.norm
        normals, rest = A @ norm.root, norm.inverse @ (descent.centre - anchor)
        lengths = np.linalg.norm(normals, axis=1)
        near = descent.unit / 2  # The draws scatter by more, so anything nearer counts as there.
        touching = (room <= near * lengths) & (lengths > 0)
        if touching.any():
            rest = beyond_cone(normals[touching] / lengths[touching, None], rest)
        if np.linalg.norm(rest) < near:
            return faces
        return joined(faces, ((rest @ norm.inverse)[None], np.zeros(1)))

    def attempt(self, faces: Faces, theta: np.ndarray) -> Trial | None:
        """Project ``theta`` and count. None if the faces leave no point."""
        (A, b), level = self.chart.absolute(faces), self.chart.level
        found, least = self._onto(A, b, theta), PLACEMENT.least_level / 20
        if found and level is not None and (found[1] @ level < least).any():
            # A draw that points away from a cone lands on its tip, 0, which is no classifier.
            # With the tip cut off, it lands on a direction inside.
            found = self._onto(np.vstack([A, -level]), np.append(b, -least), theta)
        if found is None:
            return None
        region, projected = found
        lost = collapsed_draws(theta, projected) & self.scale_free
        if lost.all():
            return None
        reached = Reached.of(self.descent.requirements, projected)
        kept, table = reached.kept and not lost.any(), self.descent.table
        if kept and self.firm and table is not None:
            most = max(PLACEMENT.most_drift, PLACEMENT.free_drift / table.sizes.sum())
            kept = table.changed(self.anchor, reached.totals[table].decisions) < most
        return Trial(region, projected, reached, bool(kept))

    def _is_costly(self, trial: Trial) -> bool:
        descent, points = self.descent, (trial.theta.mean(axis=0), self.anchor)
        landed, aimed = (descent.risk(point, descent.finest) for point in points)
        return bool(descent.weight) and landed - aimed > descent.slight

    def _onto(
        self, A: np.ndarray, b: np.ndarray, theta: np.ndarray
    ) -> tuple[Region, np.ndarray] | None:
        """The fixed set cut by ``A t <= b``, and the draws on it. None if it has no point."""
        descent = self.descent
        if not (np.isfinite(A).all() and np.isfinite(b).all()):
            return None
        region = intersection([descent.fixed, Region(A, b, "")], theta.shape[1])
        projected, verified = Polyhedron(*region.faces, descent.norm).project(theta)
        # A set on which the batched solver fails often is empty, or too thin to use.
        if np.count_nonzero(~verified) > min(20, len(theta) / 2):
            return None
        if region.curved or not verified.all():
            try:
                projected = nearest(theta, region, descent.norm, typical=descent.draws)
            except (ConstraintError, ProjectionError):
                return None
        return region, projected
