"""A design matrix, which is sparse if a grouping has very many levels."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_array


def dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def without_columns(X: Matrix, mask: np.ndarray) -> Matrix:
    """``X`` with zeros in the columns that ``mask`` marks."""
    if isinstance(X, np.ndarray):
        return np.where(mask, 0.0, X)
    return sparse.csr_array(X @ sparse.diags_array(1.0 - mask))
