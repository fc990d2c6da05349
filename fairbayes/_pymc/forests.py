"""The trees of pymc-bart, which stay in the model: which forest is which draw, and what it says."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._pymc.graphs import Batched
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from pytensor.graph.basic import Variable


def is_forest(variable: Variable) -> bool:
    return hasattr(variable.owner.op, "all_trees")


def places_name(variable: Variable) -> str:
    """The posterior variable that holds each draw's place among the stored forests."""
    return f"{variable.name}_forest"


class _Chosen:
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
        self.predictors = Batched(self._op.dist_params(variable.owner)[:1], [])

    def __call__(self, places: np.ndarray, data: dict[str, np.ndarray]) -> np.ndarray:
        """The variable on these rows, under the forest at each place."""
        return self._predict(_Chosen(places), data)

    def _predict(self, chosen: _Chosen, data: dict[str, np.ndarray]) -> np.ndarray:
        [X], count = self.predictors([], data), len(chosen.places)
        values = self._op.rng_fn(chosen, X, size=(count,)).reshape(-1, len(X), count)
        return np.moveaxis(values if self.variable.ndim > 1 else values[0], -1, 0)

    def places(self, draws: np.ndarray, data: dict[str, np.ndarray]) -> np.ndarray:
        """Each draw's forest, found by its values on the first training rows, which are ``data``.

        Chains store their forests in the order in which they finish.
        """
        counter = _Chosen(np.zeros(1, dtype=int))
        rows = self._predict(counter, data).shape[-1]
        stored = self(np.arange(counter.stored), data).reshape(counter.stored, -1)
        wanted = draws[..., :rows].reshape(len(draws), -1)
        found = np.array([np.abs(stored - one).max(axis=1).argmin() for one in wanted])
        lost = np.abs(stored[found] - wanted).max(axis=1) > 1e-5 * np.abs(wanted).max()
        if lost.any():
            raise ParameterError(
                f"No forest in the model gives {lost.sum():,} of the {len(draws):,} draws of "
                f"{self.variable.name!r}. Pass the training rows in their order, and the model "
                "that was sampled. pymc-bart keeps one chain's trees when chains run in turn: "
                "sample with as many cores as chains, or pass idata.sel(chain=[0])."
            )
        return found
