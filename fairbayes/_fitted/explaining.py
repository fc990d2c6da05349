"""Each term's contribution to a row's score, against the mean of some reference rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema, narrowed
from fairbayes._fitted.shapley import ShapleyValues
from fairbayes._fitted.state import FitState
from fairbayes._fitted.term_shares import TermShares, warn_of_no_intervals
from fairbayes._sources.kinds import source_of
from fairbayes._tables.table import Lazy

_NO_INTERVALS = "Nothing here measures the learner's own uncertainty, which is most of the whole."


class Contributions(Protocol):
    """A way to share a score out among terms. It is sent to workers, so it must pickle."""

    @property
    def roles(self) -> dict[str, str]:
        """The table's columns that it reads."""

    @property
    def names(self) -> list[str]:
        """Those of all the terms that it can give."""

    def figures(self, frame: pd.DataFrame) -> tuple[list[str], np.ndarray]:
        """The terms' names, and by row and term the estimate and any two ends."""


def contributions_of(
    fit: FitState, reference: TableLike | None, prob: float | None, progressbar: bool = False
) -> Contributions:
    """With intervals of the probability ``prob``, where there are any."""
    source = fit.recipe.source
    source.require("explain")
    if source.black_box is None:
        return TermShares.of(fit, reference, prob, progressbar)
    shares = ShapleyValues.of(fit, source.black_box, reference)
    if prob is not None:
        warn_of_no_intervals(_NO_INTERVALS)
    return shares


@dataclass(frozen=True, eq=False)
class Explainer:
    """What a worker needs in order to explain. Ends that ``contributions`` lack are NaN."""

    schema: Schema
    contributions: Contributions
    columns: list[str]

    @classmethod
    def of(
        cls,
        fit: FitState,
        reference: TableLike | None,
        prob: float | None,
        progressbar: bool = False,
    ) -> Explainer:
        prob = None if prob is None else checks.fraction("prob", prob)
        columns = ["estimate"] if prob is None else ["estimate", "lower", "upper"]
        return cls(fit.recipe.schema, contributions_of(fit, reference, prob, progressbar), columns)

    def __call__(self, data: TableLike) -> pd.DataFrame | Lazy:
        table = narrowed(self.schema.table(data), self.contributions.roles)
        like = self._table(table.empty.index, [], np.empty((0, 0, 1)))
        return cast("pd.DataFrame | Lazy", table.map(self._explained, like, one_to_one=False))

    def _explained(self, frame: pd.DataFrame, first: int) -> pd.DataFrame:
        table = self._table(frame.index, *self.contributions.figures(frame))
        table.attrs["new_levels"] = source_of(self.schema).new_levels(frame)
        return table

    def _table(self, index: pd.Index, names: list[str], figures: np.ndarray) -> pd.DataFrame:
        given = self.columns[: figures.shape[2]]
        table = pd.DataFrame(figures.reshape(-1, len(given)), index.repeat(len(names)), given)
        table = table.reindex(columns=self.columns)
        places = np.tile(np.arange(len(names)), len(index))
        table.insert(0, "term", pd.array(names, dtype="string").take(places))
        return table
