"""Weights that come as a vector, and the column in which later tables must bring theirs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._base.types import Vector
from fairbayes._design.schema import LOOSE_WEIGHTS, column_names
from fairbayes._tables.columns import check_aligned
from fairbayes._tables.values import as_series


class NamedWeights(NamedTuple):
    """Their column, or None if every weight is 1, and its ``values`` if the table lacks it."""

    name: str | None
    values: np.ndarray | None = None

    def join(self, frame: pd.DataFrame) -> pd.DataFrame:
        """``frame`` with that column."""
        if self.values is not None:
            frame = frame.copy(deep=False)
            frame[self.name] = self.values
        return frame


def name_weights(frame: pd.DataFrame, weights: Vector) -> NamedWeights:
    """A Series's name is its column, unless the table has other values under that name."""
    check_aligned(data=frame, weights=weights)
    values, name = as_series(weights, "weights"), getattr(weights, "name", None)
    names = column_names(frame)
    if isinstance(name, str) and name and name not in names:
        return NamedWeights(name, values.to_numpy())
    if name in names and _are_equal(frame.iloc[:, names.index(name)], values):
        return NamedWeights(name)
    if values.eq(1).fillna(False).all():
        return NamedWeights(None)
    return NamedWeights(LOOSE_WEIGHTS, values.to_numpy())


def _are_equal(column: pd.Series, values: pd.Series) -> bool:
    first, second = (pd.to_numeric(one, errors="coerce").astype(float) for one in (column, values))
    return np.array_equal(first, second, equal_nan=True)
