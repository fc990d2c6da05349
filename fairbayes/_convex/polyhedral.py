"""Many points onto one polyhedron at once, each answer checked by its optimality conditions."""

from __future__ import annotations

import numpy as np

from fairbayes._convex.norms import Norm
from fairbayes._convex.region import inside_faces

_BLOCK = 1 << 18
_TOLERANCE = 1e-9
# Unit normals whose product is this near to 0 are at right angles, and this near to -1 opposite.
_EXACT = 1e-12


class Polyhedron:
    """The set ``A t <= b`` under a norm.

    With N the faces' unit normals in the norm's own coordinates, a point's projection is the point
    minus N'm, for multipliers m >= 0 that leave every face met, and met exactly where m > 0.
    """

    def __init__(self, A: np.ndarray, b: np.ndarray, norm: Norm) -> None:
        lengths = np.linalg.norm(A @ norm.root, axis=1)
        real = lengths > 0
        self.empty = bool((b[~real] < 0).any())
        self.given = A[real], b[real]
        self.A, self.b = A[real] / lengths[real, None], b[real] / lengths[real]
        self.normals = self.A @ norm.root
        self.steps = self.normals @ norm.root.T
        self.gram = self.normals @ self.normals.T
        # A face at right angles to all others, but for its opposite, moves a point by itself.
        meeting = (np.abs(self.gram) > _EXACT) & (self.gram > _EXACT - 1)
        self.coupled = np.flatnonzero(meeting.sum(axis=1) > 1)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The projections, and which of them are verified. Points inside come back unchanged."""
        projected = points.copy()
        verified = np.full(len(points), not self.empty)
        outside = np.flatnonzero(~inside_faces(*self.given, points))
        step = max(1, _BLOCK // max(1, len(self.b)))
        for start in range(0, 0 if self.empty else len(outside), step):
            index = outside[start : start + step]
            # On an empty set the multipliers run off to infinity, and fail the check.
            with np.errstate(over="ignore", invalid="ignore"):
                projected[index], verified[index] = self._block(points[index])
        return projected, verified

    def _block(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        multipliers = self._multipliers(points)
        moves = multipliers @ self.steps
        projected = self._tidy(points - moves, points)
        excess = projected @ self.A.T - self.b
        distance = np.linalg.norm(multipliers @ self.normals, axis=1, keepdims=True)
        allowed = _TOLERANCE * distance + 1e-12 * (np.abs(points) @ np.abs(self.A).T)
        optimal = ((multipliers == 0) | ((multipliers > 0) & (-excess <= allowed))).all(axis=1)
        optimal &= (excess <= allowed).all(axis=1) & np.isfinite(distance[:, 0])
        projected[optimal], inside = self.settle(projected[optimal])
        optimal[optimal] = inside
        return projected, optimal

    def _multipliers(self, points: np.ndarray) -> np.ndarray:
        excess = points @ self.A.T - self.b
        rounding = 1e-13 * (np.abs(points) @ np.abs(self.A).T + np.abs(self.b))
        multipliers, own = np.maximum(excess, 0), self.coupled
        if len(own):
            multipliers[:, own] = self._of_coupled(excess[:, own], rounding[:, own])
        return multipliers

    def _of_coupled(self, excess: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        # One face often settles them all, with no kernel to load.
        gram = self.gram[np.ix_(self.coupled, self.coupled)]
        each, worst = np.arange(len(excess)), excess.argmax(axis=1)
        first = np.maximum(excess[each, worst], 0)
        multipliers = np.zeros(excess.shape)
        multipliers[each, worst] = first
        left = (excess - first[:, None] * gram[worst] > rounding).any(axis=1)
        if left.any():
            from fairbayes._kernels.active_set import solve_duals

            multipliers[left] = solve_duals(gram, excess[left], rounding[left], self.A.shape[1])
        return multipliers

    def _tidy(self, projected: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Put a coordinate that is within rounding of 0 or of its own bound exactly there."""
        A, b = self.given
        noise = 1e-13 * np.maximum(np.abs(points), np.abs(points - projected).mean(axis=0))
        projected[np.abs(projected) <= noise] = 0.0
        for face in np.flatnonzero(np.count_nonzero(A, axis=1) == 1):
            column = np.flatnonzero(A[face])[0]
            bound = b[face] / A[face, column] + 0.0
            near = np.abs(projected[:, column] - bound) <= 1e3 * noise[:, column]
            projected[near, column] = bound
        return projected

    def settle(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Remove what a solver's rounding left outside, and recheck feasibility in given units."""
        inside = inside_faces(*self.given, points)
        for _ in range(2):
            if inside.all():
                break
            left = points[~inside]
            points[~inside] = left = self._tidy(left - self._multipliers(left) @ self.steps, left)
            inside[~inside] = inside_faces(*self.given, left)
        return points, inside
