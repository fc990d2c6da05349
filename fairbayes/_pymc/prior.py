"""The prior of a formula model, and that model as a ``pm.Model``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.variable import TensorVariable
from scipy import sparse
from scipy.linalg import block_diag

from fairbayes._base.display import variable_name
from fairbayes._base.matrices import Matrix, dense
from fairbayes._design.design import Design
from fairbayes._pymc.general import GeneralModel
from fairbayes._pymc.structure import GibbsTerm, as_gaussian, is_fixed, value_of
from fairbayes._pymc.term import add_term
from fairbayes._sampling.energy import RowEnergy
from fairbayes._sampling.scales import Tabulated
from fairbayes._sampling.target import Gaussian, General, Hierarchy, Prior, Target
from fairbayes.errors import ParameterError

# So many draws say where a scale's prior lies. A few may be too small for a float.
_SCALE_DRAWS, _LEAST_POSITIVE = 2000, 0.9


class PymcPrior(GeneralModel):
    """Continuous PyMC distributions, each on the next few values of ``matrix @ theta``.

    Without a matrix there is one, on theta itself.
    """

    def __init__(self, parts: dict[str, TensorVariable], matrix: np.ndarray | None = None) -> None:
        self.parts, self.matrix, self.power = parts, matrix, 1.0
        # A prior on a subspace, such as a simplex, can only be explored through its transform.
        with pm.Model(model=None) as model:
            variables = _register(model, parts)
        point = model.initial_point(0)
        self.is_theta = sum(map(np.size, point.values())) == sum(map(size_of, parts.values()))
        if self.is_theta:
            with pm.Model(model=None) as model:
                _register(model, parts, default_transform=None)
        elif matrix is None:
            self._to_theta = pytensor.function(
                model.value_vars, *model.replace_rvs_by_values(variables)
            )
        else:
            raise ParameterError(
                "A prior in priors= must give each coefficient a value of its own, which one on a "
                "simplex or another subspace does not. Pass another."
            )
        super().__init__(model, with_energy=False)

    def value(self, x: np.ndarray) -> tuple[float, float]:
        return self.power * super().value(x if self.matrix is None else self.matrix @ x)[0], 0.0

    def gradient(self, x: np.ndarray, rate: float, width: float) -> np.ndarray:
        if self.matrix is None:
            return self.power * super().gradient(x, rate, width)
        return self.power * super().gradient(self.matrix @ x, rate, width) @ self.matrix

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, bool]:
        points, exact = super().draw(rng, count)
        points = points if self.matrix is None else np.linalg.solve(self.matrix, points.T).T
        return points, exact and self.power == 1

    def coefficients(self, points: np.ndarray) -> np.ndarray:
        return points if self.is_theta else np.apply_along_axis(self._to_theta, -1, points)

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        return np.array([self.value(np.array(one))[0] for one in theta])

    def powered(self, power: float) -> PymcPrior:
        other = copy(self)
        other.power = self.power * power
        return other


def _register(
    model: pm.Model, parts: dict[str, TensorVariable], **options: None
) -> list[TensorVariable]:
    return [model.register_rv(_copy(one), name, **options) for name, one in parts.items()]


def size_of(distribution: TensorVariable) -> int:
    return int(np.prod(value_of(distribution.shape)))


def _copy(distribution: TensorVariable) -> TensorVariable:
    # Its own size is stated, since PyMC cannot expand a symbolic distribution that has none.
    batch = distribution.ndim - distribution.owner.op.ndim_supp
    return change_dist_size(distribution, tuple(value_of(distribution.shape)[:batch].tolist()))


def _check_distribution(prior: TensorVariable, name: str) -> None:
    op = prior.owner.op if isinstance(prior, Variable) and prior.owner else None
    if not isinstance(op, RandomVariable | pm.SymbolicRandomVariable):
        raise ParameterError(
            f"{name} is {prior!r}. Pass a PyMC distribution made with .dist(), "
            "such as pm.Laplace.dist(0, 1)."
        )


def is_gaussian(prior: TensorVariable, name: str = "prior") -> bool:
    """Whether a user's distribution is one that ``as_prior`` turns into a ``Gaussian``."""
    _check_distribution(prior, name)
    return as_gaussian(prior) is not None


def sized(prior: TensorVariable, size: int, name: str, wanted: str) -> TensorVariable:
    """Check a user's distribution, and give it ``size`` entries. ``wanted`` says why so many."""
    _check_distribution(prior, name)
    if not prior.dtype.startswith("float"):
        raise ParameterError(f"{name} is discrete. Pass a continuous distribution.")
    if prior.ndim == 0:
        prior = change_dist_size(prior, (size,))
    shape = tuple(value_of(prior.shape).tolist())
    if shape != (size,):
        raise ParameterError(
            f"{name} has the shape {shape}, but {wanted}. "
            f"Pass a scalar distribution, or one of the shape ({size},)."
        )
    parameters = [v for v in prior.owner.inputs if not isinstance(v.type, RandomType)]
    if isinstance(prior.owner.op, RandomVariable) and not all(map(is_fixed, parameters)):
        raise ParameterError(
            f"{name} has a random parameter. For a hierarchy, put (1|group) in the formula, with "
            'its scale\'s prior as in priors={"1|group_sigma": pm.HalfNormal.dist(1)}; or write '
            "the PyMC model yourself and add fb.GibbsLoss to it."
        )
    return prior


def as_prior(prior: TensorVariable, d: int, *, has_effects: bool = False) -> Gaussian | PymcPrior:
    """A user's distribution, for ``d`` coefficients of the design."""
    besides = " besides its group effects" if has_effects else ""
    prior = sized(prior, d, "prior", f"the design has {d} coefficients{besides}")
    return as_gaussian(prior) or PymcPrior({"theta": prior})


def joint_prior(parts: dict[str, TensorVariable], matrix: np.ndarray) -> Gaussian | PymcPrior:
    """The prior of theta, if the ``parts`` are those of ``matrix @ theta``, end to end."""
    normals = [one for one in map(as_gaussian, parts.values()) if one is not None]
    if len(normals) < len(parts):
        return PymcPrior({f"prior of {variable_name(k)}": v for k, v in parts.items()}, matrix)
    inverse = np.linalg.inv(matrix)
    mean, root = (
        np.concatenate([one.mean for one in normals]),
        block_diag(*(one.root for one in normals)),
    )
    return Gaussian(inverse @ mean, inverse @ root)


def scale_prior(prior: TensorVariable, unit: float, name: str) -> Tabulated:
    """For a group effect's scale, which in the units of theta is ``unit`` times the user's."""
    prior, draws = sized(prior, 1, name, "a scale is one number"), np.zeros(1)
    if is_proper(prior):
        many = change_dist_size(prior, (_SCALE_DRAWS,), expand=True)
        draws = pm.draw(many, random_seed=0, mode="FAST_COMPILE").ravel()
    if not (draws > 0).mean() > _LEAST_POSITIVE or (draws < 0).any():
        raise ParameterError(
            f"{name} is for a standard deviation. Pass one of PyMC's proper distributions of "
            "positive numbers, such as pm.HalfNormal.dist(1) or pm.Exponential.dist(1)."
        )

    def log_density(scales: np.ndarray) -> np.ndarray:
        return value_of(pm.logp(prior, scales[:, None] / unit)).ravel() - np.log(unit)

    return Tabulated.of(log_density, unit * draws[draws > 0])


def is_proper(prior: Variable) -> bool:
    """Whether the prior is known to integrate to 1. A density that the user wrote never is."""
    if not _is_from_pymc([prior]):
        return False
    try:  # PyMC refuses to draw from its improper distributions.
        return bool(np.isfinite(pm.draw(_copy(prior), random_seed=0, mode="FAST_COMPILE")).all())
    except NotImplementedError:
        return False


def _is_from_pymc(outputs: Sequence[Variable]) -> bool:
    """Whether every density in the graph is PyMC's own, or derived by PyMC from such ones."""
    for op in {variable.owner.op for variable in ancestors(outputs) if variable.owner}:
        if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
            if not getattr(op, "inline_logprob", False):
                return False
        elif isinstance(op, RandomVariable | pm.SymbolicRandomVariable) and not (
            type(op).__module__.startswith(("pymc.", "pytensor."))
        ):
            return False
        if isinstance(op, HasInnerGraph) and not _is_from_pymc(op.inner_outputs):
            return False
    return True


def _add_prior(model: pm.Model, name: str, prior: Gaussian | General, dim: str) -> TensorVariable:
    if not isinstance(prior, Gaussian):
        assert isinstance(prior, PymcPrior)
        if prior.matrix is None:
            return model.register_rv(_copy(prior.parts["theta"]), name, dims=dim)
        values = pt.concatenate(_register(model, prior.parts))
        return pm.Deterministic(name, pt.dot(np.linalg.inv(prior.matrix), values), dims=dim)
    if np.count_nonzero(prior.root) == np.count_nonzero(np.diag(prior.root)):
        return pm.Normal(name, prior.mean, np.diag(prior.root), dims=dim)
    upper = np.linalg.qr(prior.root.T).R
    return pm.MvNormal(name, prior.mean, chol=upper.T * np.sign(np.diag(upper)), dims=dim)


def _add_scales(
    model: pm.Model, width: float, design: Design, given: Mapping[int, TensorVariable]
) -> TensorVariable:
    model.add_coord("scale", [effect.name for effect in design.effects])
    if not given:
        return pm.HalfNormal("scales", width, dims="scale")
    units, names = design.effect_units, [variable_name(one.scale_name) for one in design.effects]
    parts = {
        name: given.get(k, pm.HalfNormal.dist(width / units[k])) for k, name in enumerate(names)
    }
    values = pt.concatenate([one.ravel() for one in _register(model, parts)])
    return pm.Deterministic("scales", units * values, dims="scale")


def _scores(X: Matrix, theta: TensorVariable, design: Design) -> TensorVariable:
    """Each row picks its effects by their places, so that the work does not grow with them."""
    first = design.n_common
    scores = pt.as_tensor(dense(X[:, :first])) @ theta[:first] if first else 0.0
    for effect in design.effects:
        rows, levels, values = sparse.find(X[:, effect.columns])
        places, predictor = np.zeros(X.shape[0], int), np.zeros(X.shape[0])
        places[rows], predictor[rows] = effect.columns.start + levels, values
        scores = scores + predictor * theta[places]
    return scores


def build_model(
    target: Target, prior: Prior, design: Design, scales: Mapping[int, TensorVariable]
) -> pm.Model:
    """``scales`` holds the user's priors for any. Effects are non-centred, as Bambi writes them."""
    rows = target.rows
    with pm.Model(coords={"coef": design.names}, model=None) as model:
        if isinstance(prior, Hierarchy):
            parts = []
            if design.n_common:
                model.add_coord("common_coef", design.names[: design.n_common])
                parts.append(_add_prior(model, "common", prior.common, "common_coef"))
            model.add_coord("effect", design.names[design.n_common :])
            spreads = _add_scales(model, prior.width, design, scales)[prior.owners]
            parts.append(spreads * pm.Normal("offsets", dims="effect"))
            theta = pm.Deterministic("theta", pt.concatenate(parts), dims="coef")
            score = _scores(rows.X, theta, design)
        else:
            score = pt.as_tensor(rows.X) @ _add_prior(model, "theta", prior, "coef")
        energy = RowEnergy(replace(rows, X=np.empty((len(rows), 0))), target.loss, target.penalty)
        term = GibbsTerm(energy, target.learning_rate, target.penalty)
        add_term(model, "risk", score if rows.offset is None else score + rows.offset, term)
    return model
