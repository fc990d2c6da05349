"""Reading a user's cvxpy constraints: which are flat faces, and how far a point breaks the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairbayes.errors import ConstraintError, FairbayesError

# A step this long swamps any constant term, and a power of two divides out exactly.
_STEP = 2.0**60
_RELATIVE_TOLERANCE = 1e-7


def build(function: Callable[[Any], Any], argument: Any) -> list[Any]:
    """The constraints that ``function`` puts on ``argument``, checked to be convex."""
    import cvxpy as cp

    try:
        made = function(argument)
    except FairbayesError:
        raise
    except Exception as error:
        raise ConstraintError(
            f"The set's function failed on a cvxpy vector of {argument.size} values "
            f"({type(error).__name__}: {error}). It gets all the variables flattened into one "
            "vector, and must use cvxpy's operations, with <=, >=, == or >>."
        ) from error
    constraints = list(made) if isinstance(made, list | tuple) else [made]
    for number, constraint in enumerate(constraints):
        if not isinstance(constraint, cp.Constraint):
            raise ConstraintError(
                f"The set's function returned {constraint!r}. Return a list of cvxpy "
                "constraints, such as [t >= 0]."
            )
        whole = any(
            v.attributes["integer"] or v.attributes["boolean"] for v in constraint.variables()
        )
        if whole or not constraint.is_dcp():
            raise ConstraintError(
                f"Constraint {number} of the set is not convex by cvxpy's rules, so a draw need "
                "not have one nearest point. Write it as convex <= concave, or affine == affine."
            )
        if any(parameter.value is None for parameter in constraint.parameters()):
            raise ConstraintError(
                f"Constraint {number} of the set has a cvxpy Parameter with no value. Set it."
            )
    return constraints


def _upper_bounded(constraint: Any) -> list[Any] | None:
    """Affine expressions that are all at most 0 just when ``constraint`` holds, or None."""
    import cvxpy as cp

    kinds = cp.constraints
    if isinstance(constraint, kinds.Equality | kinds.Zero):
        return [constraint.expr, -constraint.expr]
    if isinstance(constraint, kinds.NonNeg) and constraint.expr.is_affine():
        return [-constraint.expr]
    if not isinstance(constraint, kinds.Inequality):
        return None
    if constraint.expr.is_affine():
        return [constraint.expr]
    left, right = constraint.args
    entrywise = isinstance(left, cp.abs) or (isinstance(left, cp.norm_inf) and left.axis is None)
    if entrywise and left.args[0].is_affine() and right.is_affine():
        return [left.args[0] - right, -left.args[0] - right]
    return None


def _dense(value: Any) -> np.ndarray:
    return np.ravel(value.toarray() if hasattr(value, "toarray") else value).astype(float)


def split(function: Callable[[Any], Any], size: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Faces ``A t <= b`` of the function's set, and the positions of its other constraints."""
    import cvxpy as cp

    variable = cp.Variable(size)
    flat, others = [], []
    for number, constraint in enumerate(build(function, variable)):
        own = all(one is variable for one in constraint.variables())
        expressions = _upper_bounded(constraint) if own else None
        if expressions is None:
            others.append(number)
        else:
            flat += expressions

    def values(point: np.ndarray) -> np.ndarray:
        variable.save_value(point)
        return np.concatenate([np.empty(0), *(_dense(one.value) for one in flat)])

    constant = values(np.zeros(size))
    binding = constant != -np.inf
    with np.errstate(invalid="ignore"):
        A = np.column_stack([values(_STEP * unit) - constant for unit in np.eye(size)])[binding]
    if not (np.isfinite(A).all() and np.isfinite(constant[binding]).all()):
        raise ConstraintError(
            "The set's constraints hold a missing number, or an infinite bound that nothing "
            "meets. Give them finite numbers."
        )
    return A / _STEP, 0.0 - constant[binding], others


@dataclass(frozen=True, eq=False)
class Curved:
    """The constraints of ``function`` at ``positions``, on ``transform @ t``."""

    function: Callable[[Any], Any]
    positions: tuple[int, ...]
    transform: np.ndarray | None = None

    def constraints(self, t: Any) -> list[Any]:
        made = build(self.function, t if self.transform is None else self.transform @ t)
        return [made[position] for position in self.positions]


def _bound(constraint: Any) -> np.ndarray:
    """The size of an inequality's constant side: the best scale, however far the draws are."""
    import cvxpy as cp

    if isinstance(constraint, cp.constraints.Inequality):
        for side in constraint.args:
            if side.is_constant() and not hasattr(side.value, "toarray"):
                return np.abs(side.value)
    return np.zeros(())


class Violations:
    """Evaluates constraints at points, against a tolerance set by the size of their own terms.

    Parameters
    ----------
    constraints : list
        cvxpy constraints. The values of any variables besides ``variable`` are used as they stand.
    typical : ndarray of shape (points, size)
        Points that give the scale.
    """

    def __init__(self, constraints: Sequence[Any], variable: Any, typical: np.ndarray) -> None:
        self.variable = variable
        # Outside its domain an atom such as inv_pos has a value, but a meaningless one.
        domains = [one for made in constraints for arg in made.args for one in arg.domain]
        self.constraints = [*constraints, *domains]
        self.lifted = any(v is not variable for one in constraints for v in one.variables())
        self.bounds = [_bound(constraint) for constraint in self.constraints]
        probes = typical[:: max(1, len(typical) // 4)]
        sizes = np.array([self._sizes(point) for point in (*probes, *(1.5 * probes))])
        self.sizes = np.quantile(sizes, 0.75, axis=0)

    def _sizes(self, point: np.ndarray) -> np.ndarray:
        self.variable.save_value(point)
        sizes = np.zeros(len(self.constraints))
        with np.errstate(all="ignore"):
            for number, constraint in enumerate(self.constraints):
                values = (arg.value for arg in constraint.args)
                known = np.concatenate([[0.0], *(_dense(v) for v in values if v is not None)])
                sizes[number] = np.abs(known[np.isfinite(known)]).max()
        return sizes

    def met(self, point: np.ndarray, *, slack: float = 1.0) -> bool:
        """Whether ``point`` meets every constraint, to ``slack`` times the usual tolerance."""
        sizes = self.sizes
        if self.lifted:
            sizes = np.maximum(sizes, np.maximum(self._sizes(point), np.abs(point).max()))
        self.variable.save_value(point)
        with np.errstate(all="ignore"):
            for number, constraint in enumerate(self.constraints):
                size = np.where(self.bounds[number] > 0, self.bounds[number], sizes[number])
                if not np.all(constraint.residual <= slack * _RELATIVE_TOLERANCE * size):
                    return False
        return True
