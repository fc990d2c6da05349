"""Some draws projected onto some faces, with their real rates counted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from fairbayes._convex.nearest import nearest
from fairbayes._convex.polyhedral import Polyhedron
from fairbayes._convex.region import Region, intersection
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.search.anchor import Anchors
from fairbayes._projection.search.placement import Chart, Faces, Residuals, joined
from fairbayes.errors import ConstraintError, ProjectionError


@dataclass(frozen=True)
class TrialSettings:
    """Of one try of some faces. A *unit* is the draws' usual scatter in the norm."""

    # The share of the rows on which the vote may differ from a firm anchor.
    most_drift: float = 0.008
    # The least that a scale-free draw may have of the anchor's direction, as a share of the anchor.
    least_level: float = 0.01
    # A face within this many units of the anchor holds it, since the draws scatter by more.
    touching_distance: float = 0.5
    # A shorter miss of the anchor, in units, is within that scatter and not worth a steering face.
    least_steering: float = 0.5
    # Normals that cancel to within this are opposite. Its square is still far above their rounding.
    steering_ridge: float = 1e-5
    # A set on which the batched solver fails more often than this is empty, or too thin to use. The
    # share is for stacks of few draws.
    most_unverified: int = 20
    most_unverified_share: float = 0.5
    # A draw left with under this share of its length has only the solver's error for a direction.
    collapsed_length: float = 1e-7


TRIAL = TrialSettings()


class Trial(NamedTuple):
    """A set, the draws projected onto it, and what they really do."""

    region: Region
    theta: np.ndarray
    reached: Reached
    kept: bool


def collapsed_draws(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which draws lost their direction by being projected to 0."""
    return np.linalg.norm(after, axis=1) < TRIAL.collapsed_length * np.linalg.norm(before, axis=1)


def beyond_cone(normals: np.ndarray, way: np.ndarray) -> np.ndarray:
    """What is left of ``way`` after the nearest nonnegative sum of the unit ``normals``.

    The two faces of a gap are opposite but for rounding. Without a ridge, vast amounts of both
    would make a direction of that rounding.
    """
    A = np.vstack([normals.T, TRIAL.steering_ridge * np.eye(len(normals))])
    # Not nnls, which raises on dependent normals in SciPy 1.13 and 1.14.
    found = lsq_linear(A, np.append(way, np.zeros(len(normals))), (0, np.inf), method="bvls")
    return way - found.x @ normals


class Site:
    """Tries faces around one anchor. If that is ``firm``, the vote must also decide as it does."""

    def __init__(
        self, anchors: Anchors, anchor: np.ndarray, scale_free: bool, firm: bool = False
    ) -> None:
        self.anchors, self.scale_free, self.firm = anchors, scale_free, firm
        self.chart = Chart.at(anchor, anchors.norm, scale_free)
        self.lines = anchors.linearise(anchor)

    def steered(self, faces: Faces) -> Faces:
        """With the one further face, if any is needed, that takes the centre to the anchor.

        The way from the anchor to the centre must be a nonnegative sum of the normals of the faces
        at the anchor. What the others cannot make up is the normal of the new one.
        """
        anchors, anchor, (A, b) = self.anchors, self.chart.anchor, self.anchors.fixed.faces
        (A, room), norm = joined(faces, (A, b - A @ anchor)), anchors.norm
        normals, rest = A @ norm.root, norm.inverse @ (anchors.centre - anchor)
        lengths = np.linalg.norm(normals, axis=1)
        touching = (room <= TRIAL.touching_distance * anchors.unit * lengths) & (lengths > 0)
        if touching.any():
            rest = beyond_cone(normals[touching] / lengths[touching, None], rest)
        if np.linalg.norm(rest) < TRIAL.least_steering * anchors.unit:
            return faces
        return joined(faces, ((rest @ norm.inverse)[None], np.zeros(1)))

    def measure(self, known: Residuals, pilot: np.ndarray) -> Residuals:
        """What ``pilot`` shows on the faces that ``known`` suggests."""
        trial = self.attempt(self.steered(known.faces(self.lines)), pilot)
        if trial is None:
            return known
        return known.renewed(self.lines, self.chart.offsets(trial.theta), trial.reached)

    def attempt(self, faces: Faces, theta: np.ndarray) -> Trial | None:
        """Project ``theta`` and count. None if the faces leave no point."""
        (A, b), level = self.chart.absolute(faces), self.chart.level
        found, least = self._onto(A, b, theta), TRIAL.least_level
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
        reached = Reached.of(self.anchors.requirements, projected)
        kept, table = reached.kept and not lost.any(), self.anchors.table
        if kept and self.firm and table is not None:
            kept = (
                table.changed(self.chart.anchor, reached.totals[table].decisions) < TRIAL.most_drift
            )
        return Trial(region, projected, reached, kept)

    def _onto(
        self, A: np.ndarray, b: np.ndarray, theta: np.ndarray
    ) -> tuple[Region, np.ndarray] | None:
        """The fixed set cut by ``A t <= b``, and the draws on it. None if it has no point."""
        anchors = self.anchors
        if not (np.isfinite(A).all() and np.isfinite(b).all()):
            return None
        region = intersection([anchors.fixed, Region(A, b, "")], theta.shape[1])
        projected, verified = Polyhedron(*region.faces, anchors.norm).project(theta)
        allowed = min(TRIAL.most_unverified, len(theta) * TRIAL.most_unverified_share)
        if np.count_nonzero(~verified) > allowed:
            return None
        if region.curved or not verified.all():
            try:
                projected = nearest(theta, region, anchors.norm, typical=anchors.draws)
            except (ConstraintError, ProjectionError):
                return None
        return region, projected
