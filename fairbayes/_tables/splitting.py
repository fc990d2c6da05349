"""A random share of a table's rows, held out from the rest."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fairbayes._tables.fingerprints import split_weights
from fairbayes.errors import DataError


def hold_out(
    table: pd.DataFrame, weights: np.ndarray, column: str | None, share: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that are kept, and those held out.

    A whole weight stands for so many rows, which are divided one by one; each part gets its own
    count in ``column``. A row with the weight 0 stays among the kept, as it is.
    """
    order = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    held = np.zeros(len(table))
    held[order] = split_weights(weights[order], share)
    left = weights - held
    if not held.any() or not left.any():
        raise DataError(
            f"A share of {share:g} of these {len(order):,} rows leaves none for "
            f"{'training' if held.any() else 'validation'}. Pass a share nearer to 0.5."
        )
    kept = table
    if column is not None:
        kept = table.assign(**{column: np.where(weights > 0, left, table[column])})
        table = table.assign(**{column: held})
    return kept[(left > 0) | (weights == 0)], table[held > 0]
