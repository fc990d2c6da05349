"""A closed convex set of parameter values, written in cvxpy."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fairbayes._constraints.expressions import Curved, Violations, build, split
from fairbayes.errors import ConstraintError, FileFormatError, ParameterError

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


class ConvexSet:
    """A closed convex set, given by cvxpy constraints on one flat vector.

    Parameters
    ----------
    constraints : callable
        Takes a cvxpy vector, which holds the projected variables flattened in C order and joined
        in the order given, and returns a list of convex constraints on it.
    description : str, optional
        What reports and saved fits call the set.

    Examples
    --------
    >>> import cvxpy as cp
    >>> ordered = ConvexSet(lambda t: [cp.diff(t) >= 0], description="increasing")
    >>> ordered.contains([[1, 2, 3], [1, 3, 2]])
    array([ True, False])
    """

    __slots__ = ("_curved", "_description", "_faces", "_function", "_lost")

    def __init__(
        self, constraints: Callable[[Any], Any], *, description: str | None = None
    ) -> None:
        if not callable(constraints):
            raise ParameterError(
                f"ConvexSet needs a function, not a {type(constraints).__name__}. Pass one that "
                "makes the constraints, such as lambda t: [t >= 0]."
            )
        self._function: Callable[[Any], Any] | None = constraints
        self._description = "the user's convex set" if description is None else str(description)
        self._faces: tuple[np.ndarray, np.ndarray] | None = None
        self._curved: tuple[Curved, ...] = ()
        self._lost = False

    @classmethod
    def _of(
        cls, A: np.ndarray, b: np.ndarray, description: str, curved: Iterable[Curved] = ()
    ) -> ConvexSet:
        """A set of known size: the faces ``A t <= b``, and any curved constraints."""
        made = object.__new__(cls)
        made._function, made._description, made._lost = None, description, False
        made._faces, made._curved = (np.array(A, float), np.array(b, float)), tuple(curved)
        for array in made._faces:
            array.flags.writeable = False
        return made

    @property
    def description(self) -> str:
        """The set in words."""
        return self._description

    @property
    def faces(self) -> tuple[np.ndarray, np.ndarray] | None:
        """``(A, b)`` if this is the polyhedron ``A t <= b`` that a projection used, else None."""
        return None if self._curved or self._lost else self._faces

    def constraints(self, t: Any) -> list[Any]:
        """The set's cvxpy constraints on the vector ``t``."""
        if self._function is not None:
            return build(self._function, t)
        A, b = self._sized(t.size)._flat()
        flat = [A @ t <= b] if len(b) else []
        return flat + [one for piece in self._curved for one in piece.constraints(t)]

    def contains(self, points: Any) -> np.ndarray:
        """Whether each point lies in the set, up to rounding. The last axis holds a point."""
        points = np.asarray(points, dtype=float)
        if points.ndim == 0:
            raise ParameterError("A point is a vector. Pass an array whose last axis holds one.")
        flat = points.reshape(-1, points.shape[-1])
        sized = self._sized(flat.shape[1])
        inside = inside_faces(*sized._flat(), flat) & np.isfinite(flat).all(axis=1)
        if sized._curved and inside.any():
            inside[inside] = sized._inside_curved(flat[inside], flat[inside])
        return inside.reshape(points.shape[:-1])

    def __repr__(self) -> str:
        faces = "" if self.faces is None else f", {len(self.faces[1])} faces"
        return f"<ConvexSet: {self._description}{faces}>"

    @property
    def _restricts(self) -> bool:
        return bool(len(self._flat()[1]) or self._curved)

    def _flat(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._faces is not None
        return self._faces

    def _sized(self, size: int, transform: np.ndarray | None = None) -> ConvexSet:
        """The vectors ``t`` of ``size`` values for which ``transform @ t`` lies in this set."""
        if self._lost:
            raise ConstraintError(
                f"A saved fit keeps only the description of a curved set ({self._description}). "
                "Project the original fit onto the set again."
            )
        inner = size if transform is None else len(transform)
        if self._function is not None:
            A, b, others = split(self._function, inner)
            curved = [Curved(self._function, tuple(others))] if others else []
        else:
            (A, b), curved = self._flat(), list(self._curved)
        if A.shape[1] != inner:
            raise ConstraintError(
                f"The set is for {A.shape[1]} values, but a draw has {inner}. Use it with the "
                "variables that it was built for."
            )
        if transform is not None:
            A = A @ transform
            curved = [
                Curved(
                    c.function,
                    c.positions,
                    transform if c.transform is None else c.transform @ transform,
                )
                for c in curved
            ]
        return ConvexSet._of(A, b, self._description, curved)

    def _inside_curved(self, points: np.ndarray, typical: np.ndarray) -> np.ndarray:
        import cvxpy as cp

        t = cp.Variable(points.shape[1])
        constraints = [one for piece in self._curved for one in piece.constraints(t)]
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


def intersection(sets: Iterable[ConvexSet], size: int) -> ConvexSet:
    """The intersection of sets of known size; of none, the whole space."""
    sets = list(sets)
    return ConvexSet._of(
        np.vstack([np.empty((0, size)), *(one._flat()[0] for one in sets)]),
        np.concatenate([np.empty(0), *(one._flat()[1] for one in sets)]),
        "; ".join(one.description for one in sets if one.description),
        (piece for one in sets for piece in one._curved),
    )


def set_to_arrays(convex_set: ConvexSet) -> dict[str, Any]:
    """A projection's set as arrays ``A`` and ``b``, and a JSON text ``about`` for the rest."""
    A, b = convex_set._flat()
    about = {"description": convex_set.description, "curved": convex_set.faces is None}
    return {"A": A, "b": b, "about": json.dumps(about)}


def set_from_arrays(stored: Mapping[str, Any]) -> ConvexSet:
    """The set that :func:`set_to_arrays` stored. A curved one comes back as its description."""
    try:
        about = json.loads(str(stored["about"]))
        made = ConvexSet._of(stored["A"], stored["b"], str(about["description"]))
        made._lost = bool(about["curved"])
        A, b = made._flat()
        if A.ndim != 2 or b.shape != A.shape[:1]:
            raise ValueError("the faces' shapes differ")
    except (KeyError, TypeError, ValueError) as error:
        raise FileFormatError(
            f"The stored convex set is damaged ({error}). Save the fit again."
        ) from error
    return made
