"""The prior of a formula model, and that model as a ``pm.Model``."""

from __future__ import annotations

from collections.abc import Sequence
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

from fairbayes._design.design import Design
from fairbayes._pymc.general import GeneralModel
from fairbayes._pymc.structure import GibbsTerm, as_gaussian, is_fixed, value_of
from fairbayes._pymc.term import add_term
from fairbayes._sampling.energy import RowEnergy
from fairbayes._sampling.target import Gaussian, General, Hierarchy, Prior, Target
from fairbayes.errors import ParameterError


class GeneralPrior(GeneralModel):
    """Any other continuous PyMC distribution on theta."""

    def __init__(self, distribution: TensorVariable) -> None:
        self.distribution = distribution
        # A prior on a subspace, such as a simplex, can only be explored through its transform.
        with pm.Model(model=None) as model:
            theta = model.register_rv(_copy(distribution), "theta")
        value = model.rvs_to_values[theta]
        point = model.initial_point(0)[value.name]
        self.is_theta = point.size == value_of(distribution.shape)[0]
        if self.is_theta:
            with pm.Model(model=None) as model:
                model.register_rv(_copy(distribution), "theta", default_transform=None)
        else:
            self._to_theta = pytensor.function([value], model.replace_rvs_by_values([theta])[0])
        super().__init__(model, with_energy=False)

    def coefficients(self, points: np.ndarray) -> np.ndarray:
        return points if self.is_theta else np.apply_along_axis(self._to_theta, -1, points)


def _copy(distribution: TensorVariable) -> TensorVariable:
    # Its own size is stated, since PyMC cannot expand a symbolic distribution that has none.
    batch = distribution.ndim - distribution.owner.op.ndim_supp
    return change_dist_size(distribution, tuple(value_of(distribution.shape)[:batch].tolist()))


def _check_distribution(prior: TensorVariable) -> None:
    op = prior.owner.op if isinstance(prior, Variable) and prior.owner else None
    if not isinstance(op, RandomVariable | pm.SymbolicRandomVariable):
        raise ParameterError(
            f"prior is {prior!r}. Pass a PyMC distribution made with .dist(), "
            "such as pm.Laplace.dist(0, 1)."
        )


def is_gaussian(prior: TensorVariable) -> bool:
    """Whether a user's distribution is one that ``as_prior`` turns into a ``Gaussian``."""
    _check_distribution(prior)
    return as_gaussian(prior) is not None


def as_prior(
    prior: TensorVariable, d: int, *, has_effects: bool = False
) -> Gaussian | GeneralPrior:
    """Check a user's distribution, and give it one entry for each of ``d`` coefficients."""
    _check_distribution(prior)
    if not prior.dtype.startswith("float"):
        raise ParameterError("prior is discrete. Pass a continuous distribution.")
    if prior.ndim == 0:
        prior = change_dist_size(prior, (d,))
    shape = tuple(value_of(prior.shape).tolist())
    if shape != (d,):
        raise ParameterError(
            f"prior has the shape {shape}, but the design has {d} coefficients"
            f"{' besides its group effects' if has_effects else ''}. "
            f"Pass a scalar distribution, or one of the shape ({d},)."
        )
    parameters = [v for v in prior.owner.inputs if not isinstance(v.type, RandomType)]
    if isinstance(prior.owner.op, RandomVariable) and not all(map(is_fixed, parameters)):
        raise ParameterError(
            "prior has a random parameter. For a hierarchy, put (1|group) in the formula, or write "
            "the PyMC model yourself and add fb.GibbsLoss to it."
        )
    return as_gaussian(prior) or GeneralPrior(prior)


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
        assert isinstance(prior, GeneralPrior)
        return model.register_rv(_copy(prior.distribution), name, dims=dim)
    if np.count_nonzero(prior.root) == len(prior.mean):
        return pm.Normal(name, prior.mean, np.diag(prior.root), dims=dim)
    return pm.MvNormal(name, prior.mean, chol=prior.root, dims=dim)


def _add_hierarchy(model: pm.Model, prior: Hierarchy, design: Design) -> TensorVariable:
    """Non-centred, as Bambi writes it: an effect is its scale times its offset."""
    parts = []
    if design.n_common:
        model.add_coord("common_coef", design.names[: design.n_common])
        parts.append(_add_prior(model, "common", prior.common, "common_coef"))
    model.add_coord("scale", [effect.name for effect in design.effects])
    model.add_coord("effect", design.names[design.n_common :])
    scales = pm.HalfNormal("scales", prior.width, dims="scale")
    parts.append(scales[prior.owners] * pm.Normal("offsets", dims="effect"))
    return pm.Deterministic("theta", pt.concatenate(parts), dims="coef")


def build_model(target: Target, prior: Prior, design: Design) -> pm.Model:
    rows = target.rows
    with pm.Model(coords={"coef": design.names}, model=None) as model:
        if isinstance(prior, Hierarchy):
            theta = _add_hierarchy(model, prior, design)
        else:
            theta = _add_prior(model, "theta", prior, "coef")
        score = pt.as_tensor(rows.X) @ theta
        energy = RowEnergy(replace(rows, X=rows.X[:, :0]), target.loss, target.penalty)
        term = GibbsTerm(energy, target.learning_rate, target.penalty)
        add_term(model, "risk", score if rows.offset is None else score + rows.offset, term)
    return model
