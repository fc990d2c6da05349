"""A closed convex set of parameter values, written in cvxpy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fairbayes._convex.expressions import Curved, SetFunction, build, split
from fairbayes._convex.region import Region
from fairbayes.errors import ConstraintError, ParameterError

if TYPE_CHECKING:
    import cvxpy as cp


class ConvexSet:
    """A closed convex set, given by cvxpy constraints on one flat vector.

    Parameters
    ----------
    constraints : callable
        Takes a cvxpy vector, which holds the projected variables flattened in C order and joined
        in the order given, and returns a list of convex constraints on it.
    description : str, optional
        What reports and saved fits call the set.

    Notes
    -----
    A box is ``[t >= 0, t <= 1]``, a simplex ``[t >= 0, cp.sum(t) == 1]``, and a ball
    ``[cp.norm(t, 2) <= 1]``. With ``M = cp.reshape(t, (k, k), order="C")``, the positive
    semidefinite matrices are ``[M >> 0, M == M.T]``. An empty or non-convex set is an error.

    Examples
    --------
    >>> import cvxpy as cp
    >>> ordered = ConvexSet(lambda t: [cp.diff(t) >= 0], description="increasing")
    >>> ordered.contains([[1, 2, 3], [1, 3, 2]])
    array([ True, False])
    """

    __slots__ = ("_description", "_function", "_lost", "_region")

    def __init__(self, constraints: SetFunction, *, description: str | None = None) -> None:
        if not callable(constraints):
            raise ParameterError(
                f"ConvexSet needs a function, not a {type(constraints).__name__}. Pass one that "
                "makes the constraints, such as lambda t: [t >= 0]."
            )
        self._function: SetFunction | None = constraints
        self._description = "the user's convex set" if description is None else str(description)
        self._region: Region | None = None
        self._lost = False

    @property
    def description(self) -> str:
        """The set in words."""
        return self._description

    @property
    def faces(self) -> tuple[np.ndarray, np.ndarray] | None:
        """``(A, b)`` if this is the polyhedron ``A t <= b`` that a projection used, else None."""
        region = self._region
        return None if region is None or region.curved or self._lost else region.faces

    def constraints(self, t: cp.Expression) -> list[cp.Constraint]:
        """The set's cvxpy constraints on the vector ``t``."""
        if self._function is not None:
            return build(self._function, t)
        region = region_of(self, t.size)
        A, b = region.faces
        flat = [A @ t <= b] if len(b) else []
        return flat + [one for piece in region.curved for one in piece.constraints(t)]

    def contains(self, points: ArrayLike) -> np.ndarray:
        """Whether each point lies in the set, up to rounding. The last axis holds a point."""
        points = np.asarray(points, dtype=float)
        if points.ndim == 0:
            raise ParameterError("A point is a vector. Pass an array whose last axis holds one.")
        flat = points.reshape(-1, points.shape[-1])
        return region_of(self, flat.shape[1]).contains(flat).reshape(points.shape[:-1])

    def __repr__(self) -> str:
        faces = "" if self.faces is None else f", {len(self.faces[1])} faces"
        return f"<ConvexSet: {self._description}{faces}>"


def as_convex_set(region: Region) -> ConvexSet:
    """A region, as the user holds it."""
    made = object.__new__(ConvexSet)
    made._function, made._description = None, region.description
    made._region, made._lost = region, False
    return made


def is_estimated(convex_set: ConvexSet) -> bool:
    """Whether rows placed any of its faces."""
    return convex_set._region is not None and convex_set._region.estimated


def region_of(convex_set: ConvexSet, size: int) -> Region:
    """The set, for vectors of ``size`` values."""
    function, region = convex_set._function, convex_set._region
    if convex_set._lost:
        raise ConstraintError(
            f"A saved fit keeps only the description of a curved set ({convex_set.description}). "
            "Project the original fit onto the set again."
        )
    if function is not None:
        A, b, others = split(function, size)
        curved = [Curved(function, tuple(others))] if others else []
        region = Region(A, b, convex_set.description, curved)
    assert region is not None
    if region.faces[0].shape[1] != size:
        raise ConstraintError(
            f"The set is for {region.faces[0].shape[1]} values, but a draw has {size}. Use it with "
            "the variables that it was built for."
        )
    return region


def flat_part(convex_set: ConvexSet) -> Region:
    """A projection's set without any curved constraints. Even a restored one has this much."""
    region = convex_set._region
    assert region is not None
    return Region(*region.faces, region.description, estimated=region.estimated)


def restored_set(flat: Region, *, was_curved: bool) -> ConvexSet:
    """A set of which only the flat faces were kept. A curved one is then only its description."""
    made = as_convex_set(flat)
    made._lost = was_curved
    return made
