"""The nearest point of a convex set to each draw, by the quickest route that can be verified."""

from __future__ import annotations

import threading

import numpy as np

from fairbayes._base.progress import tracked
from fairbayes._convex.norms import Norm
from fairbayes._convex.polyhedral import Polyhedron
from fairbayes._convex.region import Region, inside_faces

# cvxpy is not safe in several threads at once.
_CVXPY = threading.Lock()


def nearest(
    points: np.ndarray,
    region: Region,
    norm: Norm,
    *,
    solver: str = "auto",
    typical: np.ndarray | None = None,
) -> np.ndarray:
    """Project each point onto a set of known size. Points inside come back bit for bit.

    ``typical`` are points that give the scale of the problem, by default ``points``.
    """
    typical = points if typical is None else typical
    if solver == "auto":
        projected, done = Polyhedron(*region.faces, norm).project(points)
    else:
        projected, done = points.copy(), inside_faces(*region.faces, points)
    # The nearest point of the faces alone is the answer wherever it meets the curved parts too.
    if region.curved and done.any():
        done[done] = region.inside_curved(projected[done], typical)
    if not done.all():
        from fairbayes._convex.conic import ConicProjector

        with _CVXPY:
            projector = ConicProjector(region, norm, typical)
            for number in tracked(np.flatnonzero(~done).tolist(), "Projecting draw by draw"):
                projected[number] = projector.project(points[number], number)
    return projected
