"""A convex set of known size, as the solvers take it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fairbayes._base.matrices import Matrix
from fairbayes._convex.expressions import Curved, Violations
from fairbayes.errors import ConstraintError

_BLOCK = 1 << 20


def inside_faces(A: np.ndarray, b: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether ``A t <= b`` for each point, to a tolerance that no change of units affects."""
    inside = np.ones(len(points), dtype=bool)
    step = max(1, _BLOCK // max(1, len(b)))
    for start in range(0, len(points) if len(b) else 0, step):
        block = points[start : start + step]
        rounding = 1e-11 * (np.abs(block) @ np.abs(A).T + np.abs(b))
        inside[start : start + step] = (block @ A.T - b <= rounding).all(axis=1)
    return inside


class Region:
    """The faces ``A t <= b``, and any curved constraints. ``estimated`` if rows placed them."""

    def __init__(
        self,
        A: np.ndarray,
        b: np.ndarray,
        description: str = "",
        curved: Iterable[Curved] = (),
        *,
        estimated: bool = False,
    ) -> None:
        self.faces = np.array(A, float), np.array(b, float)
        self.description, self.curved = description, tuple(curved)
        self.estimated = estimated
        for array in self.faces:
            array.flags.writeable = False

    @property
    def restricts(self) -> bool:
        return bool(len(self.faces[1]) or self.curved)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Whether each row of ``points`` lies in the set, up to rounding."""
        inside = inside_faces(*self.faces, points) & np.isfinite(points).all(axis=1)
        if self.curved and inside.any():
            inside[inside] = self.inside_curved(points[inside], points[inside])
        return inside

    def pulled_back(self, transform: Matrix) -> Region:
        """The vectors ``t`` for which ``transform @ t`` lies in the set."""
        curved = (
            replace(
                one, transform=transform if one.transform is None else one.transform @ transform
            )
            for one in self.curved
        )
        A, b = self.faces
        return Region(A @ transform, b, self.description, curved, estimated=self.estimated)

    def on(self, columns: np.ndarray) -> Region:
        """The same set for the values that ``columns`` marks, if it leaves the others free."""
        A, b = self.faces
        if self.curved or A[:, ~columns].any():
            raise ConstraintError(
                "A projection leaves the effects of so large a grouping where they are. Pass a set "
                f"of linear constraints on the other coefficients, in place of {self.description}."
            )
        return Region(A[:, columns], b, self.description, estimated=self.estimated)

    def inside_curved(self, points: np.ndarray, typical: np.ndarray) -> np.ndarray:
        import cvxpy as cp

        t = cp.Variable(points.shape[1])
        constraints = [one for piece in self.curved for one in piece.constraints(t)]
        violations = Violations(constraints, t, typical)
        if not violations.lifted:
            return np.array([violations.met(point) for point in points], dtype=bool)
        # With variables of the user's own, membership is itself an optimisation.
        target = cp.Parameter(t.size)
        problem = cp.Problem(cp.Minimize(cp.norm_inf(t - target)), constraints)
        inside = np.zeros(len(points), dtype=bool)
        for number, point in enumerate(points):
            target.value = point
            inside[number] = problem.solve(solver=cp.CLARABEL) <= 1e-7 * np.abs(typical).max()
        return inside


def intersection(regions: Sequence[Region], size: int) -> Region:
    """The intersection; of none, the whole space."""
    return Region(
        np.vstack([np.empty((0, size)), *(one.faces[0] for one in regions)]),
        np.concatenate([np.empty(0), *(one.faces[1] for one in regions)]),
        "; ".join(one.description for one in regions if one.description),
        (piece for one in regions for piece in one.curved),
        estimated=any(one.estimated for one in regions),
    )
