"""A few numbers that show whether a partition has changed between two passes.

They ignore the order of its rows, and errors of rounding: Dask may add up in another order.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from fairbayes.errors import DataError

_ROUNDING = 1e-9


def stamp(frame: pd.DataFrame) -> np.ndarray:
    if not len(frame):
        return np.zeros(1)
    return np.array([len(frame), *(x for _, column in frame.items() for x in _of_column(column))])


def _of_column(column: pd.Series) -> tuple[float, float]:
    if column.dtype.kind not in "biuf":
        counts = column.value_counts(sort=False)
        hashes = pd.util.hash_pandas_object(counts[counts > 0]).to_numpy()
        return 0.0, float(hashes.sum(dtype=np.uint64))
    values = column.to_numpy(np.float64, na_value=np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        squares = values @ values
    if np.isfinite(squares):
        return 0.0, squares
    # One missing or huge value would hide all the others.
    finite = np.arcsinh(values[np.isfinite(values)])
    return len(values) - len(finite), finite @ finite


def check_stamp(frame: pd.DataFrame, before: np.ndarray) -> None:
    now = stamp(frame)
    if now.shape != before.shape or not np.allclose(now, before, rtol=_ROUNDING, atol=0):
        raise DataError(
            "The rows have changed since the model first read them. Train on files that stay as "
            "they are, or on table.persist()."
        )
