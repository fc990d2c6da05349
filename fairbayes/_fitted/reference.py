"""The rows that contributions are measured from: as the design's means, or as a few of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from fairbayes._base.rows import Rows
from fairbayes._base.types import TableLike
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.schema import (
    Schema,
    Selection,
    column_names,
    roles_of,
    select,
    without_zero_weights,
)
from fairbayes._fitted.state import FitState
from fairbayes._sources.learners.made_up import TYPICAL_ROWS, evenly
from fairbayes._sources.source import BlackBox
from fairbayes._tables.table import MemoryTable
from fairbayes.errors import DataError, TrainingDataError

_Summary = TypeVar("_Summary")


def training_means(fit: FitState) -> np.ndarray | None:
    """``FitState.means``, for which a lazy table is read once more."""
    if fit.means is None and fit.training and fit.training.whole is not None:
        return np.append(fit.training.whole.sum(_column_sums, "Averaging") / fit.training.n, 0)
    return fit.means


def _column_sums(rows: Rows) -> np.ndarray:
    return rows.weights @ rows.X


def reference_means(fit: FitState, reference: TableLike | None) -> np.ndarray:
    """The weighted mean of each column of the design, and then of the offset."""
    if reference is None:
        if (means := training_means(fit)) is None:
            raise TrainingDataError(
                "Contributions are measured from the training rows' mean, which this saved fit "
                "does not hold. Pass those rows, or any others, as reference=."
            )
        return means
    schema = fit.recipe.schema
    totals = _reduced(schema, reference, partial(_totals, schema), partial(reduce, np.add))
    _require_rows(totals[-1])
    return totals[:-1] / totals[-1]


def _totals(schema: Schema, number: int, frame: pd.DataFrame) -> np.ndarray:
    """The weighted sums of the design's columns, of the offset and of 1."""
    used, weights = _weighted(schema, schema.design.sources, frame)
    if not len(used):
        return np.zeros(len(schema.design.columns) + 2)
    X, offset, _ = schema.features(pd.DataFrame(used.table, used.index), offset=False)
    return np.append(weights @ X, [0 if offset is None else weights @ offset, weights.sum()])


class _Scored(NamedTuple):
    rows: pd.DataFrame
    weights: np.ndarray
    scores: np.ndarray


def reference_rows(
    schema: Schema, box: BlackBox, theta: np.ndarray, reference: TableLike | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Some rows, with shares that add up to 1. Those of a long table have its scores' spread."""
    rows, weights = box.typical, np.ones(len(box.typical))
    if reference is not None:
        rows, weights, _ = _reduced(
            schema, reference, partial(_scored, schema, box, theta), _joined
        )
    _require_rows(weights.sum())
    return rows, weights / weights.sum()


def _scored(
    schema: Schema, box: BlackBox, theta: np.ndarray, number: int, frame: pd.DataFrame
) -> _Scored:
    used, weights = _weighted(schema, (), frame.reset_index(drop=True))
    rows = box.inputs(frame.iloc[used.index])
    return _joined([_Scored(rows, weights, schema.features(rows)[0] @ theta)])


def _joined(parts: list[_Scored]) -> _Scored:
    frames, *arrays = zip(*parts, strict=True)
    rows, (weights, scores) = pd.concat(frames), map(np.concatenate, arrays)
    kept = np.argsort(scores, kind="stable")
    if len(rows) <= TYPICAL_ROWS:
        return _Scored(rows.iloc[kept], weights[kept], scores[kept])
    kept = evenly(kept, weights)
    return _Scored(rows.iloc[kept], np.full(len(kept), weights.sum() / len(kept)), scores[kept])


def _weighted(
    schema: Schema, predictors: Iterable[str], frame: pd.DataFrame
) -> tuple[Selection, np.ndarray]:
    """The usable rows, weighted by those of the model's columns of weights that they have."""
    weighted = schema.weights if schema.weights in column_names(frame) else None
    sampled = schema.sample.weights if schema.sample.weights in column_names(frame) else None
    sample = SampleDesign(weights=sampled)
    roles = sample.roles | roles_of(predictors, None, weights=weighted)
    used = select(frame, roles, "drop" if schema.missing == "drop" else None)
    used, weights = without_zero_weights(used, weighted)
    return used, weights * sample.read_weights(used.table) if len(used) else weights


def _reduced(
    schema: Schema,
    reference: TableLike,
    summarise: Callable[[int, pd.DataFrame], _Summary],
    merge: Callable[[list[_Summary]], _Summary],
) -> _Summary:
    table = schema.table(reference)
    _require_rows(not isinstance(table, MemoryTable) or len(table.frame))
    return table.reduce(summarise, merge, "Averaging")


def _require_rows(weight: float) -> None:
    if not weight:
        raise DataError("The reference has no usable rows. Pass some, or leave out reference=.")
