"""The trees of pymc-bart, which stay in the model: which forest is which draw, and what it says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.cluster.vq import vq
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fairbayes._base.messages import warn
from fairbayes._pymc.graphs import Batched, by_draw
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from pytensor.graph.basic import Variable

_MATCHED_ROWS = 200


def is_forest(variable: Variable) -> bool:
    return hasattr(variable.owner.op, "all_trees")


def places_name(variable: Variable) -> str:
    """The posterior variable that holds each draw's place among the stored forests."""
    return f"{variable.name}_forest"


class _ChosenTrees:
    """Takes the place of a random generator, since pymc-bart predicts from forests at random."""

    def __init__(self, places: np.ndarray) -> None:
        self.places, self.stored = places, 0

    def integers(self, low: int, high: int, size: int) -> np.ndarray:
        self.stored = high
        return self.places % high


class Forests:
    """The stored forests of one BART variable."""

    def __init__(self, variable: Variable) -> None:
        self.variable, self._op = variable, variable.owner.op
        if not len(self._op.all_trees):
            raise ParameterError(
                f"The model holds no trees for {variable.name!r}: pymc-bart keeps them in the "
                "model object, not in idata. Pass the object that was sampled."
            )
        X = self._op.dist_params(variable.owner)[0]
        # With several outputs, PyMC gives X a leading axis of length 1.
        self.predictors = Batched([X[0] if X.ndim > 2 else X], [])

    def __call__(self, places: np.ndarray, data: Mapping[str, np.ndarray]) -> np.ndarray:
        """The variable on these rows, under the forest at each place."""
        return self._predict(_ChosenTrees(places), self.predictors([], data)[0])

    def _predict(self, chosen: _ChosenTrees, X: np.ndarray) -> np.ndarray:
        count = len(chosen.places)
        values = self._op.rng_fn(chosen, X, size=(count,)).reshape(-1, len(X), count)
        return np.moveaxis(values if self.variable.ndim > 1 else values[0], -1, 0)

    def places(self, draws: xr.DataArray, sampled: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each draw's forest, found by its values on the first rows of the ``sampled`` data.

        Chains store their forests in the order in which they finish.
        """
        X, counter = self.predictors([], sampled)[0][:_MATCHED_ROWS], _ChosenTrees(np.zeros(1, int))
        self._predict(counter, X)
        stored = self._predict(_ChosenTrees(np.arange(counter.stored)), X).reshape(
            counter.stored, -1
        )
        wanted = by_draw(draws)[..., : len(X)]
        wanted, shape = wanted.reshape(len(wanted), -1), (draws.sizes["chain"], -1)
        nearest, distances = vq(wanted, stored)
        if (distances <= 1e-5 * np.linalg.norm(wanted, axis=1).max()).all():
            return nearest.reshape(shape)
        if len(stored) != len(wanted):
            raise ParameterError(
                f"The model's {len(stored):,} forests do not give the {len(wanted):,} draws of "
                f"{self.variable.name!r}. Pass the model that was sampled, with all of its draws. "
                "pymc-bart keeps one chain's trees when chains run in turn: sample with as many "
                "cores as chains, or pass idata.sel(chain=[0])."
            )
        warn(
            f"The stored trees do not give the sampled values of {self.variable.name!r}, which "
            "pymc-bart can cause when a predictor has few values. The fit uses the trees, as that "
            "library's predictions do. To avoid it, add noise of about 1e-7 to X for sampling."
        )
        chains = linear_sum_assignment(cdist(wanted.reshape(shape), stored.reshape(shape)))[1]
        return np.arange(len(stored)).reshape(shape)[chains]
