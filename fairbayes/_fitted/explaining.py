"""Each term's contribution to a row's score, against the mean of some reference rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce
from typing import cast

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows, flat
from fairbayes._base.types import TableLike
from fairbayes._design.new_levels import count_new_levels
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.schema import (
    Schema,
    column_names,
    narrowed,
    roles_of,
    select,
    without_zero_weights,
)
from fairbayes._design.terms import Term
from fairbayes._fitted.intervals import Replicates, has_estimated_set, replicates_of
from fairbayes._fitted.probabilities import Spread
from fairbayes._fitted.state import FitState
from fairbayes._sources.kinds import source_of
from fairbayes._tables.table import Lazy, MemoryTable
from fairbayes.errors import (
    ConstraintError,
    DataError,
    ParameterError,
    ProjectionError,
    TrainingDataError,
)

_REST = "(the rest)"
_BLOCK_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class Explainer:
    """What a worker needs in order to explain.

    ``means`` are those of the design's columns, and then of the offset. ``stretch`` is the factor
    on the draws' own intervals, or None if there are none: any that ``prob`` asks for are NaN.
    """

    schema: Schema
    terms: list[Term]
    theta: np.ndarray
    means: np.ndarray
    prob: float | None
    replicates: Replicates | None
    stretch: float | None

    @classmethod
    def of(
        cls,
        fit: FitState,
        reference: TableLike | None,
        prob: float | None,
        progressbar: bool = False,
    ) -> Explainer:
        source = source_of(fit.recipe.schema)
        source.require("explain")
        prob = None if prob is None else checks.fraction("prob", prob)
        means = _means(fit, reference)
        theta, replicates, stretch = flat(fit.theta), None, None
        if prob is not None:
            usual = means if reference is None or fit.means is None else fit.means
            stretch = float(Spread.of(fit, prob).stretch(usual[:-1] @ theta.mean(axis=0)))
        if prob is not None and has_estimated_set(fit):
            try:
                replicates = replicates_of(fit, prob, progressbar=progressbar)
            except (ConstraintError, ParameterError, ProjectionError, TrainingDataError) as error:
                warn(f"The intervals are NaN; prob=None leaves them out. {error}")
                stretch = None
        return cls(source.schema, source.terms(means[:-1]), theta, means, prob, replicates, stretch)

    def __call__(self, data: TableLike) -> pd.DataFrame | Lazy:
        table = narrowed(self.schema.table(data), roles_of(self.schema.design.sources, None))
        like = self._table(table.empty.index, [], np.empty(0))
        return cast("pd.DataFrame | Lazy", table.map(self._explained, like, one_to_one=False))

    def figures(self, data: TableLike) -> tuple[pd.Index, list[str], np.ndarray]:
        """The rows' index, the terms' names, and by row and term the estimate and any two ends."""
        X, offset, index = self.schema.features(data, offset=False)
        X, names = X - self.means[:-1], [term.name for term in self.terms]
        has_rest = offset is not None or bool(self.means[-1])
        figures = np.full((len(X), len(names) + has_rest, len(self._columns)), np.nan)
        points = [self.replicates.points] if self.replicates else []
        stack = np.vstack([self.theta, *points])
        for k, term in enumerate(self.terms):
            read, shares = term.share(stack)
            figures[:, k, 0] = X[:, read] @ shares[: len(self.theta)].mean(axis=0)
            if self.stretch and len(X):
                figures[:, k, 1:] = self._ends(X[:, read], shares)
        if has_rest:
            figures[:, -1] = np.reshape((0 if offset is None else offset) - self.means[-1], (-1, 1))
        return index, names + [_REST] * has_rest, figures

    @property
    def _columns(self) -> list[str]:
        return ["estimate"] if self.prob is None else ["estimate", "lower", "upper"]

    def _explained(self, frame: pd.DataFrame, first: int) -> pd.DataFrame:
        table = self._table(*self.figures(frame))
        table.attrs["new_levels"] = count_new_levels(self.schema.design, frame)
        return table

    def _table(self, index: pd.Index, names: list[str], figures: np.ndarray) -> pd.DataFrame:
        values = figures.reshape(-1, len(self._columns))
        table = pd.DataFrame(values, index.repeat(len(names)), self._columns)
        places = np.tile(np.arange(len(names)), len(index))
        table.insert(0, "term", pd.array(names, dtype="string").take(places))
        return table

    def _ends(self, X: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Rows that differ only by a positive factor share their ends, up to that factor."""
        assert self.prob is not None and self.stretch is not None
        sizes = np.abs(X).max(axis=1, initial=0, keepdims=True)
        distinct, places = np.unique(X / np.where(sizes, sizes, 1), axis=0, return_inverse=True)
        ends, step = [], max(1, _BLOCK_VALUES // len(shares))
        for start in range(0, len(distinct), step):
            values = (distinct[start : start + step] @ shares.T).T
            draws, points = np.split(values, [len(self.theta)])
            own = np.quantile(draws, [(1 - self.prob) / 2, (1 + self.prob) / 2], axis=0)
            own += (self.stretch - 1) * (own - draws.mean(axis=0))
            ends.append(self.replicates.widened(own, points) if self.replicates else own)
        return np.hstack(ends).T[places.ravel()] * sizes


def _means(fit: FitState, reference: TableLike | None) -> np.ndarray:
    if reference is None and fit.training and fit.training.whole is not None:
        return np.append(fit.training.whole.sum(_column_sums, "Averaging") / fit.training.n, 0)
    if reference is None:
        if (means := fit.means) is None:
            raise TrainingDataError(
                "Contributions are measured from the training rows' mean, which this saved fit "
                "does not hold. Pass those rows, or any others, as reference=."
            )
        return means
    schema = fit.recipe.schema
    table, totals = schema.table(reference), np.zeros(1)
    if not isinstance(table, MemoryTable) or len(table.frame):
        totals = table.reduce(partial(_totals, schema), partial(reduce, np.add), "Averaging")
    if not totals[-1]:
        raise DataError("The reference has no usable rows. Pass some, or leave out reference=.")
    return totals[:-1] / totals[-1]


def _column_sums(rows: Rows) -> np.ndarray:
    return rows.weights @ rows.X


def _totals(schema: Schema, number: int, frame: pd.DataFrame) -> np.ndarray:
    """The weighted sums of the design's columns, of the offset and of 1."""
    weighted = schema.weights if schema.weights in column_names(frame) else None
    sampled = schema.sample.weights if schema.sample.weights in column_names(frame) else None
    sample = SampleDesign(weights=sampled)
    roles = sample.roles | roles_of(schema.design.sources, None, weights=weighted)
    used = select(frame, roles, "drop" if schema.missing == "drop" else None)
    used, weights = without_zero_weights(used, weighted)
    if not len(used):
        return np.zeros(len(schema.design.columns) + 2)
    weights = weights * sample.read_weights(used.table)
    X, offset, _ = schema.features(pd.DataFrame(used.table, used.index), offset=False)
    return np.append(weights @ X, [0 if offset is None else weights @ offset, weights.sum()])
