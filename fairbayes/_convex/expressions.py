"""Reading a user's cvxpy constraints: which are flat faces, and how far a point breaks the rest.

Three parts of cvxpy that are used here are not in its manual: ``save_value``, which sets a value
without the checks that would cost more than its use, ``copy`` with new arguments, and
``PowerApprox``. So pyproject.toml bounds cvxpy's version.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from fairbayes.errors import ConstraintError, FairbayesError

if TYPE_CHECKING:
    import cvxpy as cp
    from cvxpy.atoms.atom import Atom
    from numpy.typing import ArrayLike
    from scipy.sparse import sparray

SetFunction: TypeAlias = Callable[["cp.Expression"], "Sequence[cp.Constraint] | cp.Constraint"]
"""A user's set: from a cvxpy vector to the constraints on it."""

# A step this long swamps any constant term, and a power of two divides out exactly.
_STEP = 2.0**60
_PROBE_SIZES = np.array([[1e-2], [1.0], [1e2], [1e6]])
_RELATIVE_TOLERANCE = 1e-7


def build(function: SetFunction, argument: cp.Expression) -> list[cp.Constraint]:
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
    constraints = []
    for number, constraint in enumerate(made if isinstance(made, list | tuple) else [made]):
        if not isinstance(constraint, cp.Constraint):
            raise ConstraintError(
                f"The set's function returned {constraint!r}. Return a list of cvxpy "
                "constraints, such as [t >= 0]."
            )
        constraint = _rewritten(constraint, _with_exact_power)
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
        constraints.append(constraint)
    return constraints


def _rewritten(
    node: cp.Constraint | cp.Expression, change: Callable[[Atom], cp.Expression]
) -> cp.Constraint | cp.Expression:
    """A constraint or expression with ``change`` applied to each atom, from the leaves up."""
    import cvxpy as cp

    is_atom = isinstance(node, cp.atoms.atom.Atom)
    if not (is_atom or isinstance(node, cp.Constraint)):
        return node
    args = [_rewritten(arg, change) for arg in node.args]
    if any(new is not old for new, old in zip(args, node.args, strict=True)):
        node = node.copy(args)
    return change(node) if is_atom else node


def _with_exact_power(atom: Atom) -> cp.Expression:
    """cvxpy solves with a fraction near the exponent, but evaluates with the real one."""
    import cvxpy as cp

    if type(atom).__name__ == "PowerApprox" and atom.approx_error > 1e-12:
        return cp.power(atom.args[0], atom.p, approx=False)
    return atom


def _within_domain(atom: Atom) -> cp.Expression:
    """The atom, reading as 0 an argument that may not be negative and that rounding made so."""
    import cvxpy as cp

    limits = (one.args for one in atom.domain if isinstance(one, cp.constraints.Inequality))
    bounded = {id(high) for low, high in limits if low.is_zero()}
    if not any(id(arg) in bounded for arg in atom.args):
        return atom
    return atom.copy([cp.pos(arg) if id(arg) in bounded else arg for arg in atom.args])


def _upper_bounded(constraint: cp.Constraint) -> list[cp.Expression] | None:
    """Real affine expressions that are all at most 0 just when ``constraint`` holds, or None."""
    import cvxpy as cp

    kinds = cp.constraints
    if isinstance(constraint, kinds.Equality | kinds.Zero):
        pieces = [constraint.expr, -constraint.expr]
    elif isinstance(constraint, kinds.NonNeg):
        pieces = [-constraint.expr]
    elif isinstance(constraint, kinds.Inequality):
        left, right = constraint.args
        if isinstance(left, cp.abs):
            pieces = [left.args[0] - right, -left.args[0] - right]
        elif isinstance(left, cp.norm_inf) and left.axis is None:
            # The largest entry is under every bound; the least of several is affine if constant.
            bound = cp.sum(right) if right.size == 1 else cp.min(right)
            pieces = [left.args[0] - bound, -left.args[0] - bound]
        else:
            pieces = [constraint.expr]
    else:
        return None
    flat = all(one.is_affine() and one.is_real() and not one.domain for one in pieces)
    return pieces if flat else None


def _dense(value: ArrayLike | sparray) -> np.ndarray:
    return np.ravel(value.toarray() if hasattr(value, "toarray") else value)


def _faces(
    constraint: cp.Constraint, variable: cp.Variable
) -> tuple[np.ndarray, np.ndarray] | None:
    """``A t <= b`` for a flat constraint, if cvxpy's own values at random points bear it out."""
    own = all(one is variable for one in constraint.variables())
    pieces = _upper_bounded(constraint) if own else None
    if pieces is None:
        return None

    def values(point: np.ndarray) -> np.ndarray:
        variable.save_value(point)
        return np.concatenate([_dense(one.value) for one in pieces]).real.astype(float)

    constant = values(np.zeros(variable.size))
    binding = constant != -np.inf
    if not np.isfinite(constant[binding]).all():
        raise ConstraintError(
            "The set's constraints hold a missing number, or an infinite bound that nothing "
            "meets. Give them finite numbers."
        )
    b = 0.0 - constant[binding]
    steps = _STEP * np.eye(variable.size)
    A = np.column_stack([values(step)[binding] + b for step in steps]) / _STEP
    for point in np.random.default_rng(0).standard_normal((4, variable.size)) * _PROBE_SIZES:
        ours, rounding = A @ point - b, 1e-9 * (np.abs(A) @ np.abs(point) + np.abs(b))
        affine = (np.abs(values(point)[binding] - ours) <= rounding).all()
        error = abs(np.abs(_dense(constraint.residual)).max(initial=0) - ours.max(initial=0))
        if not (affine and error <= rounding.max(initial=0)):
            return None
    return A, b


def split(function: SetFunction, size: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Faces ``A t <= b`` of the function's set, and the positions of its other constraints."""
    import cvxpy as cp

    variable = cp.Variable(size)
    with np.errstate(all="ignore"):
        read = [_faces(constraint, variable) for constraint in build(function, variable)]
    flat = [faces for faces in read if faces is not None]
    return (
        np.vstack([np.empty((0, size)), *(A for A, _ in flat)]),
        np.concatenate([np.empty(0), *(b for _, b in flat)]),
        [number for number, faces in enumerate(read) if faces is None],
    )


@dataclass(frozen=True, eq=False)
class Curved:
    """The constraints of ``function`` at ``positions``, on ``transform @ t``."""

    function: SetFunction
    positions: tuple[int, ...]
    transform: np.ndarray | None = None

    def constraints(self, t: cp.Expression) -> list[cp.Constraint]:
        made = build(self.function, t if self.transform is None else self.transform @ t)
        return [made[position] for position in self.positions]


def _bound(constraint: cp.Constraint) -> np.ndarray:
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

    def __init__(
        self, constraints: Sequence[cp.Constraint], variable: cp.Variable, typical: np.ndarray
    ) -> None:
        self.variable = variable
        # Outside its domain an atom such as inv_pos has a value, but a meaningless one.
        domains = [one for made in constraints for arg in made.args for one in arg.domain]
        self.constraints = [_rewritten(one, _within_domain) for one in (*constraints, *domains)]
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
                if not np.all(np.abs(constraint.residual) <= slack * _RELATIVE_TOLERANCE * size):
                    return False
        return True
