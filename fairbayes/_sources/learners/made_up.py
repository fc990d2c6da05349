"""Rows that are no one's, in which each column is spread as it was in training.

Reasons are measured from them, and a saved learner is known again by its scores for them.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from fairbayes._sources.learners.columns import LearnedColumns
from fairbayes._sources.levels import is_text

# Each row stands for a percentile. The time that reasons take grows in proportion.
TYPICAL_ROWS = 100


def evenly(order: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rows at the middles of equal shares of the weight, once lined up in ``order``."""
    reached = np.cumsum(weights[order])
    middles = (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS * reached[-1]
    return order[np.searchsorted(reached, middles)]


def made_up_table(
    learned: LearnedColumns, table: pd.DataFrame, weights: np.ndarray
) -> pd.DataFrame:
    """Each term's percentiles, or its levels in proportion, shuffled apart from the others'."""
    rng, inputs = np.random.default_rng(0), learned.inputs(table).reset_index(drop=True)
    columns: dict[str, pd.Series] = {}
    for names in learned.terms.values():
        is_ordered = len(names) == 1 and inputs[names[0]].dtype.kind in "iufM"
        alike = inputs.groupby(names, sort=is_ordered, dropna=False, observed=True).ngroup()
        rows = rng.permutation(evenly(np.argsort(alike.to_numpy(), kind="stable"), weights))
        columns |= {name: inputs[name].take(rows).reset_index(drop=True) for name in names}
    for name in set(learned.features.names) - {*learned.features.levels, *learned.group_roles}:
        if is_text(inputs[name]):  # A cell of free text may say who wrote it.
            columns[name][:] = ""
    return pd.DataFrame({name: columns[name] for name in inputs.columns})
