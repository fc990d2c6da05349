"""The nearest point of a convex set to each draw, by the quickest route that can be verified."""

from __future__ import annotations

import threading

import numpy as np

from fairbayes._constraints import ConvexSet
from fairbayes._constraints.convex_set import inside_faces
from fairbayes._projection.norms import Norm
from fairbayes._projection.polyhedral import Polyhedron

# cvxpy is not safe in several threads at once.
_CVXPY = threading.Lock()


def nearest(
    points: np.ndarray,
    convex_set: ConvexSet,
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
        projected, done = Polyhedron(*convex_set._flat(), norm).project(points)
    else:
        projected, done = points.copy(), inside_faces(*convex_set._flat(), points)
    # The nearest point of the faces alone is the answer wherever it meets the curved parts too.
    if convex_set._curved and done.any():
        done[done] = convex_set._inside_curved(projected[done], typical)
    if not done.all():
        from fairbayes._projection.conic import ConicProjector

        with _CVXPY:
            projector = ConicProjector(convex_set, norm, typical)
            for number in np.flatnonzero(~done).tolist():
                projected[number] = projector.project(points[number], number)
    return projected
