"""What a PyMC model is made of, read from its graph. Whatever is not recognised is general."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable
from scipy.linalg import block_diag

from fairbayes._fairness.penalty import Penalty
from fairbayes._pymc.graphs import is_random
from fairbayes._sampling.energy import RowEnergy
from fairbayes._sampling.target import Gaussian
from fairbayes.errors import DataError, ParameterError


@dataclass(frozen=True, eq=False)
class GibbsTerm:
    """What ``GibbsLoss`` notes on its potential, and on the score beneath it."""

    energy: RowEnergy
    learning_rate: float
    penalty: Penalty | None

    def __deepcopy__(self, memo: dict[int, object]) -> GibbsTerm:
        return self


def find_terms(model: pm.Model) -> list[tuple[GibbsTerm, TensorVariable, TensorVariable]]:
    """Each Gibbs term, with its potential and its score."""
    found: list[tuple[GibbsTerm, TensorVariable, TensorVariable]] = []
    for potential in model.potentials:
        term: GibbsTerm | None = getattr(potential.tag, "fairbayes_term", None)
        if term is None:
            continue
        for variable in ancestors([potential]):
            if term is getattr(variable.tag, "fairbayes_score_of", False):
                found.append((term, potential, variable))
                break
    return found


def is_fixed(variable: Variable) -> bool:
    """Whether nothing random lies beneath a variable."""
    return not is_random([variable], [])


def value_of(variable: Variable) -> np.ndarray:
    return np.asarray(variable.eval(mode="FAST_COMPILE"))


def as_gaussian(rv: TensorVariable) -> Gaussian | None:
    """A Normal or MvNormal with fixed parameters, flattened."""
    op = rv.owner.op
    if type(op) not in (type(pm.Normal.dist().owner.op), _mv_normal_type()):
        return None
    parameters = op.dist_params(rv.owner)
    if not all(is_fixed(parameter) for parameter in parameters):
        return None
    shape = tuple(value_of(rv.shape) if None in rv.type.shape else rv.type.shape)
    mean, spread = (value_of(parameter).astype(np.float64) for parameter in parameters)
    mean = np.broadcast_to(mean, shape).flatten()
    if not (np.isfinite(mean).all() and np.isfinite(spread).all()):
        return None
    if op.ndim_supp == 0:
        root = np.diag(np.broadcast_to(spread, shape).ravel())
        return Gaussian(mean, root) if (spread > 0).all() else None
    try:
        return Gaussian(mean, np.linalg.cholesky(spread)) if len(shape) == 1 else None
    except np.linalg.LinAlgError:
        return None


def _mv_normal_type() -> type:
    return type(pm.MvNormal.dist(np.zeros(2), np.eye(2)).owner.op)


def gaussian_prior(model: pm.Model) -> Gaussian | None:
    """The joint prior, if the model is Gaussian priors, one Gibbs term, and nothing else."""
    if model.observed_RVs or len(model.potentials) != 1:
        return None
    parts = []
    for rv in model.free_RVs:
        part = as_gaussian(rv) if model.rvs_to_transforms.get(rv) is None else None
        if part is None:
            return None
        parts.append(part)
    return Gaussian(np.concatenate([p.mean for p in parts]), block_diag(*(p.root for p in parts)))


# Operations that are linear in all their inputs together; in the first, with fixed indices or
# shapes after it; in the first two; or in either factor while the other is fixed.
_SUMS = {"Add", "Sub", "Neg", "Identity", "Second", "ViewOp", "Sum", "Join", "MakeVector"}
_IN_FIRST = {
    *("DimShuffle", "Reshape", "SpecifyShape", "Alloc", "TrueDiv", "CheckAndRaise"),
    *("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"),
}
_IN_TWO = {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
_PRODUCTS = {"Mul", "Dot", "BatchedDot"}
# A step this long keeps a small slope beside a large offset, and a power of two divides exactly.
_STEP = 2.0**40


def is_affine(score: TensorVariable, inputs: Sequence[TensorVariable]) -> bool:
    """Whether the graph proves ``score`` affine in ``inputs``. Probing could miss a kink."""
    if any(not variable.dtype.startswith("float") for variable in inputs) or not is_fixed(score):
        return False
    varies = dict.fromkeys(inputs, True)

    def visit(variable: Variable) -> bool:
        if variable not in varies:
            node = variable.owner
            varies[variable] = node is not None and _varies(node, visit)
        return varies[variable]

    try:
        visit(score)
    except (_NotAffine, RecursionError):
        return False
    return True


class _NotAffine(Exception):
    pass


def _varies(node: Apply, visit: Callable[[Variable], bool]) -> bool:
    op, name = node.op, type(node.op).__name__
    if name in ("Shape", "Shape_i"):
        if None in node.inputs[0].type.shape:
            visit(node.inputs[0])  # the length of t[t > 0] depends on the values
        return False
    if name in ("Elemwise", "Blockwise"):
        op = op.scalar_op if name == "Elemwise" else op.core_op
        name = type(op).__name__
    flags = [visit(variable) for variable in node.inputs]
    if not any(flags):
        return False
    if name == "Second" and not flags[1]:  # the first input gives only the shape
        return False
    # A sum into integers, or a write into an array of them, truncates.
    dtypes = [getattr(output.type, "dtype", "") for output in node.outputs]
    dtypes.append(getattr(op, "acc_dtype", None) or "float64")
    if not {"float32", "float64"}.issuperset(dtypes):
        raise _NotAffine
    if type(op).__module__.startswith("pytensor.") and (
        name in _SUMS
        or (name == "CumOp" and op.mode == "add")
        or (name in _IN_FIRST and not any(flags[1:]))
        or (name in _IN_TWO and not any(flags[2:]))
        or (name in _PRODUCTS and sum(flags) == 1)
        or (name == "Cast" and node.outputs[0].dtype == "float64")
    ):
        return True
    raise _NotAffine


class ValueLayout:
    """The model's value variables, end to end in one float vector.

    A discrete value k owns the stretch from k - 1/2 to k + 1/2, so one kernel serves all.
    """

    def __init__(self, model: pm.Model, point: dict[str, np.ndarray]) -> None:
        self.names = [variable.name for variable in model.value_vars]
        self.shapes = [np.shape(point[name]) for name in self.names]
        self.dtypes = [variable.dtype for variable in model.value_vars]
        sizes = [int(np.prod(shape)) for shape in self.shapes]
        ends = np.cumsum(sizes).tolist()
        self.slices = [slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]
        self.size = ends[-1]
        self.discrete = np.repeat([not dtype.startswith("float") for dtype in self.dtypes], sizes)

    def split(self, x: np.ndarray | TensorVariable) -> list[np.ndarray | TensorVariable]:
        """The variables' values, from an array or a symbolic vector."""
        floor = np.floor if isinstance(x, np.ndarray) else pytensor.tensor.floor
        return [
            (x[place] if dtype.startswith("float") else floor(x[place] + 0.5))
            .reshape(shape)
            .astype(dtype)
            for place, shape, dtype in zip(self.slices, self.shapes, self.dtypes, strict=True)
        ]

    def join(self, values: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        x = np.concatenate([np.ravel(value) for value in values]).astype(np.float64)
        return x + self.discrete * (rng.random(self.size) - 0.5)


def read_affine(
    model: pm.Model, score: TensorVariable, layout: ValueLayout
) -> tuple[np.ndarray, np.ndarray | None] | None:
    """X and the offset (or None), if ``score`` is ``X @ x + offset``.

    The graph must prove it, and PyTensor's own values at random points must bear it out.
    """
    [score] = model.replace_rvs_by_values([score])
    if not is_affine(score, model.value_vars):
        return None
    function = pytensor.function(
        model.value_vars, score, mode=pytensor.compile.Mode("py", None), on_unused_input="ignore"
    )
    offset = np.array(function(*layout.split(np.zeros(layout.size))), np.float64)
    if len(offset) * layout.size > 4e8:  # many group effects: the graph is the smaller form
        return None
    X = np.empty((len(offset), layout.size))
    for j, unit in enumerate(np.eye(layout.size)):
        X[:, j] = (function(*layout.split(_STEP * unit)) - offset) / _STEP
    single = any(getattr(one.type, "dtype", "") == "float32" for one in ancestors([score]))
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X))
    for x in np.random.default_rng(0).standard_normal((3, layout.size)) * [[0.01], [1], [100]]:
        rounding = (1e-5 if single else 1e-9) * (lengths * np.linalg.norm(x) + np.abs(offset))
        if not (np.abs(function(*layout.split(x)) - X @ x - offset) <= rounding).all():
            return None
    return X, offset if offset.any() else None


def is_fast(model: pm.Model) -> bool:
    """Whether the whole model fits a compiled kernel."""
    found = find_terms(model)
    if len(found) != 1 or gaussian_prior(model) is None:
        return False
    return is_affine(model.replace_rvs_by_values([found[0][2]])[0], model.value_vars)


def check_score(model: pm.Model, score: TensorVariable, n: int) -> None:
    """Refuse a score that is not one finite number for each row."""
    if not set(ancestors([score])) & set(model.free_RVs):
        raise ParameterError(
            "score depends on none of the model's variables. Build it from them, as in X @ theta."
        )
    [graph] = model.replace_rvs_by_values([score])
    if not is_fixed(graph):
        raise ParameterError(
            "score depends on a random quantity that is not a variable of the model, such as a "
            "minibatch. Give it all the rows, and register every distribution in the model."
        )
    function = model.compile_fn(
        graph, inputs=model.value_vars, on_unused_input="ignore", mode="FAST_COMPILE"
    )
    with np.errstate(all="ignore"):
        values = np.asarray(function(model.initial_point(0)))
    if values.shape != (n,):
        raise DataError(
            f"score has the shape {values.shape}, but observed has {n} rows. "
            "Give one score for each row."
        )
    if not np.isfinite(values).all():
        raise DataError(
            f"score is missing or infinite in row {np.argmin(np.isfinite(values))} at the model's "
            "initial point. Fill or drop the rows whose predictors are missing or infinite."
        )
