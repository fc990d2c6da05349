"""The contributions to a score that is no sum of terms: Shapley values, from shap.

A set of terms is worth the mean score of the reference rows, once they are given the row's cells in
those terms (Lundberg and Lee, 2017). That is a mean of games, one for each reference row. So with
many terms each game is played in an order of its own, forwards and backwards, and the errors of the
orders average out (Štrumbelj and Kononenko, 2014). Every row is explained with the same orders.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

from fairbayes._base.progress import show_if_slow, tracked
from fairbayes._base.rows import flat
from fairbayes._base.types import TableLike
from fairbayes._base.warning_filters import ignore_warnings
from fairbayes._design.schema import Schema
from fairbayes._fitted.reference import reference_rows
from fairbayes._fitted.state import FitState
from fairbayes._sources.learners.made_up import TYPICAL_ROWS
from fairbayes._sources.source import BlackBox
from fairbayes.errors import ParameterError

# Up to so many terms, trying every set of them costs at most three times as much as one order.
_MOST_EXACT = 5
_BLOCK_CELLS = 2**21  # of the mixed rows that are scored at once
# shap seeds NumPy's global generator, and takes its order from it.
_GLOBAL_GENERATOR = threading.Lock()


@dataclass(frozen=True, eq=False)
class ShapleyValues:
    """Of the posterior mean score, against the ``reference`` rows, which have these ``shares``.

    ``seats`` has, for each reference row, each term's number among the players that shap sees.
    """

    schema: Schema
    box: BlackBox
    theta: np.ndarray
    reference: pd.DataFrame
    shares: np.ndarray
    seats: np.ndarray

    @classmethod
    def of(cls, fit: FitState, box: BlackBox, reference: TableLike | None) -> ShapleyValues:
        if find_spec("shap") is None:
            raise ParameterError(
                "The reasons of a learner need shap. Run: pip install 'fairbayes[reasons]'"
            )
        schema, theta, size = fit.recipe.schema, flat(fit.theta).mean(axis=0), len(box.terms)
        rows, shares = reference_rows(schema, box, theta, reference)
        # A short reference is repeated, so that it gets as many orders as a long one.
        times = 1 if size <= _MOST_EXACT else TYPICAL_ROWS // len(rows)
        again = np.tile(np.arange(len(rows)), times)
        seats = np.random.default_rng(0).permuted(np.tile(np.arange(size), (len(again), 1)), axis=1)
        return cls(schema, box, theta, rows.iloc[again], shares[again] / times, seats)

    @property
    def roles(self) -> dict[str, str]:
        return self.schema.predictor_roles

    @property
    def names(self) -> list[str]:
        return list(self.box.terms)

    def figures(self, frame: pd.DataFrame) -> tuple[list[str], np.ndarray]:
        self.schema.features(frame)  # An error must name the user's row, and not a mixed one.
        rows, size = self.box.inputs(frame), len(self.box.terms)
        values = np.empty((len(rows), size, 1))
        step = max(1, _BLOCK_CELLS // (_n_sets(size) * self.seats.size))
        with show_if_slow("Finding the reasons"):
            for start in tracked(range(0, len(rows), step), "Explaining the rows"):
                values[start : start + step, :, 0] = self._of_block(rows.iloc[start : start + step])
        return self.names, values

    def _of_block(self, rows: pd.DataFrame) -> np.ndarray:
        both = pd.concat([rows, self.reference], ignore_index=True)
        cells = np.column_stack([_first_alike(both, names) for names in self.box.terms.values()])
        worth = partial(self._scores, both, cells[: len(rows)], cells[len(rows) :])
        at_once = max(1, _BLOCK_CELLS // (len(rows) * self.seats.size))
        by_seat = _shapley_values(worth, len(self.box.terms), at_once)
        by_game = by_seat.T.reshape(len(rows), *self.seats.shape)
        return self.shares @ np.take_along_axis(by_game, self.seats[None], axis=2)

    def _scores(
        self, both: pd.DataFrame, own: np.ndarray, others: np.ndarray, sets: np.ndarray
    ) -> np.ndarray:
        """By set of players, the score of each reference row with each row's cells in that set."""
        mixed = np.where(sets[:, None, self.seats], own[:, None], others)
        mixed = np.ascontiguousarray(mixed).reshape(-1, own.shape[1])
        # Where the two rows agree in a cell, many mixtures are the same.
        keys = mixed.view(f"V{mixed[0].nbytes}").ravel()
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        columns = {
            name: both[name].take(cells).reset_index(drop=True)
            for names, cells in zip(self.box.terms.values(), mixed[first].T, strict=True)
            for name in names
        }
        scores = self.box.matrix(pd.DataFrame(columns)) @ self.theta
        return scores[places].reshape(len(sets), -1)


def _first_alike(table: pd.DataFrame, names: list[str]) -> np.ndarray:
    """For each row, the first that has the same cells in these columns."""
    alike = table.groupby(names, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    return np.unique(alike, return_index=True)[1].astype(np.int32)[alike]


def _n_sets(size: int) -> int:
    return 2**size if size <= _MOST_EXACT else 2 * size + 1


def _as_sets(present: np.ndarray, players: np.ndarray) -> tuple[np.ndarray]:
    """A masker of shap's, which hands on which players are present."""
    return (present[None],)


def _shapley_values(
    worth: Callable[[np.ndarray], np.ndarray], size: int, at_once: int
) -> np.ndarray:
    """By player and game. ``worth`` takes sets of the ``size`` players, and gives each game's."""
    with ignore_warnings("IProgress not found"):  # In a notebook, of a bar that is never shown.
        import shap

    kind = (
        shap.ExactExplainer if size <= _MOST_EXACT else partial(shap.PermutationExplainer, seed=0)
    )
    with _GLOBAL_GENERATOR:
        state = np.random.get_state()  # noqa: NPY002 (the user's own stream must not change)
        try:
            found = kind(worth, _as_sets)(
                np.ones((1, size)), max_evals=_n_sets(size), batch_size=at_once, silent=True
            )
        finally:
            np.random.set_state(state)  # noqa: NPY002
    return found.values.reshape(size, -1)
