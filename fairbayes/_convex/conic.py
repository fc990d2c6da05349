"""The nearest point of any convex set, by one cvxpy problem that is compiled once."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from fairbayes._base.warning_filters import ignore_warnings
from fairbayes._convex.expressions import Violations
from fairbayes._convex.norms import Norm
from fairbayes._convex.polyhedral import Polyhedron
from fairbayes._convex.region import Region
from fairbayes.errors import ConstraintError, ProjectionError

# Clarabel aims high, and calls a result inaccurate only if it still meets the reduced tolerances.
_ATTEMPTS: tuple[dict[str, str | float], ...] = (
    dict(solver=cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-10)
    | dict(reduced_tol_gap_abs=1e-8, reduced_tol_gap_rel=1e-8, reduced_tol_feas=1e-4),
    dict(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10),
    dict(solver=cp.CLARABEL),
    dict(solver=cp.SCS, eps_abs=1e-9, eps_rel=1e-9, max_iters=20_000),
)
# A problem is accurate for moves within this factor of its unit of distance.
_RANGE = 100.0


def _face_constraints(A: np.ndarray, b: np.ndarray, t: cp.Expression) -> list[cp.Constraint]:
    """``A t <= b``, with opposite faces as equations, since interior-point methods need room."""
    faces = np.column_stack([A, b]) + 0.0
    first = {face.tobytes(): number for number, face in reversed(list(enumerate(faces)))}
    opposite = np.array([first.get((0.0 - face).tobytes(), -1) for face in faces], dtype=int)
    single, equal = opposite < 0, opposite > np.arange(len(b))
    constraints = [A[single] @ t <= b[single]] if single.any() else []
    return constraints + ([A[equal] @ t == b[equal]] if equal.any() else [])


class ConicProgram:
    """min |move|^2 with point + unit * root @ move in the set, for one point after another."""

    def __init__(self, region: Region, norm: Norm, typical: np.ndarray, unit: float) -> None:
        size = typical.shape[1]
        self.norm, self.unit = norm, unit
        self.faces = Polyhedron(*region.faces, norm)
        self.violations = None
        if region.curved:
            t = cp.Variable(size)
            curved = [one for piece in region.curved for one in piece.constraints(t)]
            self.violations = Violations(curved, t, typical)

        # Both unknowns are scaled to be near 1, where the solvers' tolerances mean what they say.
        self.scale = np.abs(typical).mean(axis=0) + unit * np.abs(norm.root).max(axis=1)
        self.point, self.scaled, move = cp.Parameter(size), cp.Variable(size), cp.Variable(size)
        t = cp.multiply(self.scale, self.scaled)
        constraints = [
            self.scaled == self.point + (unit * norm.root / self.scale[:, None]) @ move,
            *_face_constraints(self.faces.A / unit, self.faces.b / unit, t),
        ]
        if self.violations is not None and self.violations.lifted:
            # The recheck reads the user's own variables, so it shares them with the problem.
            constraints += [self.violations.variable == t, *curved]
        else:
            constraints += [one for piece in region.curved for one in piece.constraints(t)]
        self.problem = cp.Problem(cp.Minimize(cp.sum_squares(move)), constraints)

    def project(self, point: np.ndarray) -> tuple[np.ndarray | None, str]:
        """The projection, if it passes a recheck of its feasibility, and the solver's status."""
        self.point.value = point / self.scale
        status = cp.INFEASIBLE
        for options in () if self.faces.empty else _ATTEMPTS:
            status = self._solve(options)
            if status == cp.INFEASIBLE:
                break
            accurate = status == cp.OPTIMAL_INACCURATE and options is _ATTEMPTS[0]
            if status == cp.OPTIMAL or accurate:
                found = self._rechecked(self.scaled.value * self.scale)
                if found is not None:
                    return found, status
        return None, status

    def _solve(self, options: dict[str, str | float]) -> str:
        with ignore_warnings("Solution may be inaccurate"):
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


class ConicProjector:
    """Keeps a compiled problem for each scale of distance that the draws turn out to need."""

    def __init__(self, region: Region, norm: Norm, typical: np.ndarray) -> None:
        self.region, self.norm, self.typical = region, norm, typical
        length = float(norm(typical).mean())
        spread = float(norm(typical - typical.mean(axis=0)).mean())
        self.least_unit = spread if spread > 1e-10 * length else length or 1.0
        self.problems: dict[int, ConicProgram] = {}
        self.level = 0

    def _at(self, level: int) -> ConicProgram:
        if level not in self.problems:
            unit = self.least_unit * _RANGE**level
            self.problems[level] = ConicProgram(self.region, self.norm, self.typical, unit)
        return self.problems[level]

    def project(self, point: np.ndarray, number: int) -> np.ndarray:
        """The projection of draw ``number``."""
        # A set that is far off, in units of the draws' spread, looks empty to a solver.
        levels = [self.level, 0, 1, 2, 3, 4]
        statuses: dict[int, str] = {}
        while levels:
            level = levels.pop(0)
            if level in statuses:
                continue
            found, statuses[level] = self._at(level).project(point)
            if found is not None:
                distance = max(float(self.norm(found - point)) / self.least_unit, 1.0)
                suited = np.log(distance) / np.log(_RANGE)
                # The solver's error grows with the unit, so too long a unit is never a last resort.
                last_resort = suited > level and round(suited) in statuses
                if abs(suited - level) <= 0.75 or last_resort:
                    self.level = level
                    return found
                levels.insert(0, round(suited))
        if statuses[0] in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            raise ConstraintError(
                f"The set is empty ({self.region.description}): no point meets all of its "
                "constraints. Loosen or remove one."
            )
        raise ProjectionError(
            f"Draw {number} has no projection that passes the feasibility check (the solver's "
            f"status was {statuses[0]!r}). Rescale the variables or the constraints so that their "
            "numbers are near 1."
        )
