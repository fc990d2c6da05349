"""The nearest point of any convex set, by one cvxpy problem that is compiled once."""

from __future__ import annotations

import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from fairbayes._constraints import ConvexSet
from fairbayes._constraints.expressions import Violations
from fairbayes._projection.norms import Norm
from fairbayes._projection.polyhedral import Polyhedron
from fairbayes.errors import ConstraintError, ProjectionError

_ATTEMPTS: tuple[dict[str, Any], ...] = (
    dict(solver=cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-10),
    dict(solver=cp.CLARABEL, tol_gap_abs=1e-8, tol_gap_rel=1e-8, tol_feas=1e-8),
    dict(solver=cp.SCS, eps_abs=1e-9, eps_rel=1e-9, max_iters=20_000),
)


def _face_constraints(A: np.ndarray, b: np.ndarray, t: Any) -> list[Any]:
    """``A t <= b``, with opposite faces as equations, since interior-point methods need room."""
    faces = np.column_stack([A, b]) + 0.0
    first = {face.tobytes(): number for number, face in reversed(list(enumerate(faces)))}
    opposite = np.array([first.get((0.0 - face).tobytes(), -1) for face in faces], dtype=int)
    single, equal = opposite < 0, opposite > np.arange(len(b))
    constraints = [A[single] @ t <= b[single]] if single.any() else []
    return constraints + ([A[equal] @ t == b[equal]] if equal.any() else [])


class ConicProjector:
    """Solves min |move|^2 with point + root @ move in the set, for one point after another."""

    def __init__(self, convex_set: ConvexSet, norm: Norm, typical: np.ndarray) -> None:
        size = typical.shape[1]
        self.description, self.norm = convex_set.description, norm
        self.faces = Polyhedron(*convex_set._flat(), norm)
        self.violations = None
        if convex_set._curved:
            t = cp.Variable(size)
            curved = [one for piece in convex_set._curved for one in piece.constraints(t)]
            self.violations = Violations(curved, t, typical)

        # Both unknowns are scaled to be near 1, where the solvers' tolerances mean what they say.
        spread = float(norm(typical - typical.mean(axis=0)).mean())
        self.unit = spread or float(norm(typical).mean()) or 1.0
        self.scale = np.abs(typical).mean(axis=0) + self.unit * np.abs(norm.root).max(axis=1)
        self.point, self.move = cp.Parameter(size), cp.Variable(size)
        self.scaled = cp.Variable(size)
        t = cp.multiply(self.scale, self.scaled)
        constraints = [
            self.scaled == self.point + (self.unit * norm.root / self.scale[:, None]) @ self.move,
            *_face_constraints(self.faces.A / self.unit, self.faces.b / self.unit, t),
        ]
        if self.violations is not None and self.violations.lifted:
            # The recheck reads the user's own variables, so it shares them with the problem.
            constraints += [self.violations.variable == t, *curved]
        else:
            constraints += [one for piece in convex_set._curved for one in piece.constraints(t)]
        self.problem = cp.Problem(cp.Minimize(cp.sum_squares(self.move)), constraints)

    def project(self, point: np.ndarray, number: int) -> np.ndarray:
        """The projection of draw ``number``. Feasibility is rechecked, whatever the status."""
        self.point.value = point / self.scale
        status = cp.INFEASIBLE
        for options in () if self.faces.empty else _ATTEMPTS:
            status = self._solve(options)
            if status == cp.INFEASIBLE and options is not _ATTEMPTS[0]:
                break
            if status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
                # Only the first attempt asks for so much that falling short is still accurate.
                accurate = status == cp.OPTIMAL or options is _ATTEMPTS[0]
                found = self._rechecked(self.scaled.value * self.scale) if accurate else None
                if found is not None:
                    return found
        if status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            raise ConstraintError(
                f"The set is empty ({self.description}): no point meets all of its constraints. "
                "Loosen or remove one."
            )
        raise ProjectionError(
            f"Draw {number} has no projection that passes the feasibility check (the solver's "
            f"last status was {status!r}). Rescale the variables or the constraints so that "
            "their numbers are near 1."
        )

    def _solve(self, options: dict[str, Any]) -> str:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            try:
                self.problem.solve(warm_start=False, **options)
            except cp.SolverError:
                return "solver_error"
        return self.problem.status

    def _rechecked(self, solution: np.ndarray) -> np.ndarray | None:
        settled, inside = self.faces.settle(solution[None].copy())
        close = self.norm(settled[0] - solution) <= 1e-5 * self.unit
        if not (inside[0] and close and np.isfinite(settled).all()):
            return None
        if self.violations is not None and not self.violations.met(settled[0], slack=0.5):
            return None
        return settled[0]
