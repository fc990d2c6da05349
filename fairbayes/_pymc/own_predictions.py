"""What a sampled model itself predicts for its own rows, under a few of its draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from fairbayes._losses.base import Loss
from fairbayes._pymc.forests import Forests, is_forest, places_name
from fairbayes._pymc.graphs import SHAPE_ERRORS, Batched, beneath, by_draw, is_random, random_inputs
from fairbayes._pymc.groups import observed_values

if TYPE_CHECKING:
    import xarray as xr
    from pymc import Model
    from pytensor.graph.basic import Variable

Data: TypeAlias = Mapping[str, np.ndarray]

_DRAWS = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnPredictions:
    """One term of a model's density, beside our reading of its score. Arrays are (draws, rows).

    Attributes
    ----------
    observed : ndarray of shape (rows,) or None
        The outcomes, if the term states them.
    means : ndarray or None
        The outcome's mean. If the likelihood ``is_binary``, that is the probability of 1.
    locations : list of ndarray
        The likelihood's parameters by row, of which one may be a median or another quantile.
    loss, loss_scores
        Of a ``GibbsLoss``: its loss, and the scores that it was given.
    log_densities : list of ndarray
        Of any other potential: what it may have summed over the rows.
    """

    scores: np.ndarray
    observed: np.ndarray | None = None
    means: np.ndarray | None = None
    is_binary: bool = False
    locations: Sequence[np.ndarray] = ()
    loss: Loss | None = None
    loss_scores: np.ndarray | None = None
    log_densities: Sequence[np.ndarray] = ()


@dataclass(frozen=True, eq=False)
class ModelAccount:
    """What a model says of itself. ``terms`` is empty if it states no likelihood.

    ``scores`` are those of the training table's ``rows`` under the terms' draws, if those are the
    rows that the model was sampled on, in any order.
    """

    terms: Sequence[OwnPredictions] = ()
    scores: np.ndarray | None = None
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))


def few_draws(posterior: xr.Dataset) -> xr.Dataset:
    places = np.unique(np.linspace(0, posterior.sizes["draw"] - 1, _DRAWS).astype(int))
    return posterior.isel(chain=[0], draw=places)


@dataclass(frozen=True, eq=False)
class AtDraws:
    """Evaluates parts of a model at ``draws``. The variables ``named`` are taken as drawn."""

    model: Model
    draws: xr.Dataset
    named: Sequence[Variable]

    def __call__(
        self, output: Variable, data: Data, summary: Callable[[Variable], Variable] | None = None
    ) -> np.ndarray | None:
        """A row for each draw; None if the draws and ``data`` do not settle it."""
        from pymc.exceptions import UndefinedMomentException

        parents = output.owner.inputs if summary else [output]
        inputs = random_inputs(self.model, parents, self.named)
        stored = [places_name(one) if is_forest(one) else one.name for one in inputs]
        if not inputs or any(name not in self.draws for name in stored):
            return None
        if summary is None and is_random([output], inputs):
            return None
        try:
            draws = [by_draw(self.draws[name]) for name in stored]
            for i, one in enumerate(inputs):
                draws[i] = Forests(one)(draws[i], data) if is_forest(one) else draws[i]
            [values] = Batched([output], inputs, summary)(draws, data)
            return values.reshape(len(draws[0]), -1).astype(float)
        except (*SHAPE_ERRORS, NotImplementedError, UndefinedMomentException):
            return None


def own_predictions(
    at: AtDraws, score: Variable, data: Data, observed: xr.Dataset
) -> list[OwnPredictions]:
    """The terms that bear on the score's variables; first those computed from the score itself."""
    from pymc.distributions.moments.means import mean

    from fairbayes._pymc.structure import find_terms

    model, scores = at.model, at(score, data)
    gibbs = {potential: (term, given) for term, potential, given in find_terms(model)}
    variables = set(random_inputs(model, [score]))
    ends = {end: beneath([end], model.free_RVs) for end in (*model.observed_RVs, *model.potentials)}
    ends = {end: graph for end, graph in ends.items() if graph & variables}
    if scores is None:
        return [OwnPredictions(scores=np.empty((0, 0))) for _ in ends]

    def by_row(
        output: Variable, summary: Callable[..., Variable] | None = None
    ) -> np.ndarray | None:
        values = at(output, data, summary)
        return values if values is not None and values.shape == scores.shape else None

    def all_by_row(outputs: Sequence[Variable]) -> list[np.ndarray]:
        return [values for values in map(by_row, outputs) if values is not None]

    found = []
    for end in sorted(ends, key=lambda end: score not in ends[end]):
        if end in gibbs:
            term, given = gibbs[end]
            loss, y = term.energy.loss, term.energy.rows.y
            own = OwnPredictions(scores=scores, observed=y, loss=loss, loss_scores=by_row(given))
        elif end in model.observed_RVs:
            y, likelihood = observed_values(model, end, observed), _unscaled(end)
            chances = _chances(partial(by_row, likelihood)) if np.isin(y, (0, 1)).all() else None
            own = OwnPredictions(
                scores=scores,
                observed=y,
                means=by_row(likelihood, mean) if chances is None else chances,
                is_binary=chances is not None,
                locations=all_by_row(likelihood.owner.inputs),
            )
        else:
            summed = [one.owner.inputs[0] for one in ends[end] if _is_sum(one)]
            own = OwnPredictions(scores=scores, log_densities=all_by_row([end, *summed]))
        found.append(own)
    return found


def _unscaled(variable: Variable) -> Variable:
    """The likelihood beneath the factor that ``total_size`` puts on it."""
    from pymc.variational.minibatch_rv import MinibatchRandomVariable

    is_scaled = isinstance(variable.owner.op, MinibatchRandomVariable)
    return variable.owner.inputs[0] if is_scaled else variable


def _is_sum(variable: Variable) -> bool:
    from pytensor.tensor.math import Sum

    return variable.owner is not None and isinstance(variable.owner.op, Sum)


def _chances(
    summarise: Callable[[Callable[[Variable], Variable]], np.ndarray | None],
) -> np.ndarray | None:
    """The probability of 1, from the density of any likelihood that gives only 0 and 1."""
    import pymc as pm

    def chance_of(value: int, variable: Variable) -> Variable:
        return pm.math.exp(pm.logp(variable, value, warn_rvs=False))

    zero, one = (summarise(partial(chance_of, value)) for value in (0, 1))
    return one if zero is not None and one is not None and np.allclose(zero + one, 1) else None
