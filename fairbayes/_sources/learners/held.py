"""Columns of X that are held at a typical value, so that a threshold cannot move with them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._sources.learners.features import Features


@dataclass(frozen=True, eq=False)
class HeldColumns:
    """Some columns of X, by position, each with the value to hold it at."""

    values: dict[int, object]

    def hold(self, X: Features) -> Features:
        for place, value in self.values.items():
            X = with_column(X, place, np.full(len(X), value))
        return X


def with_column(X: Features, place: int, values: np.ndarray) -> Features:
    X = X.copy()
    if isinstance(X, np.ndarray):
        X[:, place] = values
    else:
        dtype = X.dtypes.iloc[place]
        X.isetitem(place, pd.array(values, dtype=dtype if dtype == "category" else None))
    return X
