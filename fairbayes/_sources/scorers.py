"""The user's code that scores a table, and its results checked, a block of rows at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol, TypeAlias, cast

import numpy as np
import pandas as pd
from scipy import sparse

from fairbayes._base.progress import tracked
from fairbayes._fairness.scores import Tally
from fairbayes._tables.values import first_row
from fairbayes.errors import DataError, ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import ArrayLike

ScoreFunction: TypeAlias = Callable[[pd.DataFrame], "ArrayLike"]
ScorerKind: TypeAlias = Literal["scores", "pymc", "bambi"]

_BLOCK_VALUES = 1 << 20
_LEAST_ROWS = 16
# A lazy table is scored in threads, where PyTensor's functions and a user's need not be safe.
_ONE_AT_A_TIME = threading.RLock()


class Scorer(Protocol):
    """A model's code. Without ``var_names`` it gives scores, of shape (chain, draw, row).

    With them the score is affine in those variables, and it gives the shape (1, values + 1, row):
    the column that multiplies each value, and then the offset.
    """

    @property
    def kind(self) -> ScorerKind: ...

    @property
    def about(self) -> str:
        """What stands for the right side of a formula."""

    @property
    def options(self) -> Mapping[str, str]:
        """What a saved fit must remember of it."""

    @property
    def var_names(self) -> tuple[str, ...]: ...

    @property
    def posterior(self) -> xr.Dataset | None:
        """The model's own variables, apart from those with a value for each row."""

    def __call__(self, frame: pd.DataFrame) -> ArrayLike: ...


class AffineScorer(Scorer, Protocol):
    @property
    def posterior(self) -> xr.Dataset: ...

    def theta(self) -> np.ndarray:
        """The values of ``var_names``, with a row for each draw."""

    def moved(self, theta: np.ndarray) -> xr.Dataset:
        """The model's posterior with these values in their place."""


@dataclass(frozen=True, eq=False)
class FunctionScorer:
    function: ScoreFunction
    kind: ClassVar[ScorerKind] = "scores"
    about = "a function's scores"
    var_names = ()
    posterior = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ParameterError(
                f"scores is a {type(self.function).__name__}. Pass a function from a table to an "
                "array (chain, draw, row), so that new rows can be scored too."
            )

    @property
    def options(self) -> Mapping[str, str]:
        return {}

    def __call__(self, frame: pd.DataFrame) -> ArrayLike:
        import xarray as xr

        scores = self.function(frame)
        is_labelled = isinstance(scores, xr.DataArray) and {"chain", "draw"} <= set(scores.dims)
        return cast(xr.DataArray, scores).transpose("chain", "draw", ...) if is_labelled else scores


def run(scorer: Scorer, frame: pd.DataFrame, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """What ``scorer`` gives these rows, if it is finite and of the ``shape`` that it was before."""
    with _ONE_AT_A_TIME:
        # Without the index, a score can depend on nothing but the row's own cells.
        values = np.asarray(scorer(frame.reset_index(drop=True)), dtype=np.float64)
    if values.shape != (*(shape or values.shape[:2]), len(frame)) or not values.size:
        wanted = "chain, draw" if shape is None else ", ".join(map(str, shape))
        raise ParameterError(
            f"The scores of {len(frame):,} rows have the shape {values.shape}. Return the shape "
            f"({wanted}, {len(frame)}); for draws without chains, add [None]."
        )
    if (wrong := np.asarray(~np.isfinite(values).all(axis=(0, 1)))).any():
        raise DataError(
            f"The score of {first_row(frame.index.to_series(), wrong)} is missing or infinite. "
            "Fill in or remove that row; to take the logit of a probability, clip it first."
        )
    return values


@dataclass(frozen=True, eq=False)
class FunctionScores:
    """The :class:`Scores` that a scorer gives the rows of a table. None of them is kept."""

    scorer: Scorer
    shape: tuple[int, int]
    frame: pd.DataFrame
    sign: int = 1  # on all that the scorer gives
    cut: float = 0.0  # then taken off every score

    unknown = None  # The user's code says what a new level gets.

    @property
    def n_draws(self) -> int:
        return self.shape[0] * self.shape[1]

    def take(self, index: np.ndarray | slice) -> FunctionScores:
        return replace(self, frame=self.frame.iloc[index])

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(_LEAST_ROWS, _BLOCK_VALUES // self.n_draws)
        for start in tracked(range(0, len(self.frame), step), "Scoring the rows"):
            block = slice(start, start + step)
            values = run(self.scorer, self.frame.iloc[block], self.shape)
            values = values if self.sign > 0 else -values
            yield block, (values - self.cut if self.cut else values).reshape(self.n_draws, -1)

    def summarise(self, summary: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        found = np.empty(len(self.frame))
        for block, values in self.blocks():
            found[block] = summary(values)
        return found

    def mean(self) -> np.ndarray:
        return self.summarise(lambda values: values.mean(axis=0))

    def tally(
        self, cells: np.ndarray | None = None, n_cells: int = 0, weights: np.ndarray | None = None
    ) -> Tally:
        n = len(self.frame)
        votes, counts = np.empty(n, dtype=np.int64), np.zeros((self.n_draws, n_cells))
        weights = np.ones(n) if weights is None else weights
        for block, values in self.blocks():
            positive = values > 0
            votes[block] = positive.sum(axis=0)
            if cells is not None:
                counts += positive @ members(cells[block], n_cells, weights[block])
        return Tally(votes, counts)

    def decide(self, draws: np.ndarray) -> np.ndarray:
        positive = np.empty(len(self.frame), dtype=bool)
        for block, values in self.blocks():
            positive[block] = values[draws[block], np.arange(values.shape[1])] > 0
        return positive


def members(cells: np.ndarray, n_cells: int, weights: np.ndarray) -> sparse.csr_array:
    """A row for each row, with its weight in its cell's column."""
    return sparse.csr_array((weights, (np.arange(len(cells)), cells)), (len(cells), n_cells))
