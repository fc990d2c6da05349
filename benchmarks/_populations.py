"""Real tables as populations.

Rows drawn from a table with replacement are independent rows of a population whose true rates are
known exactly: they are those of the whole table. Columns ``y`` and ``group`` are as in ``Task``.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import _fairness_tables as tables


@cache
def population(name: str, folder: Path | None) -> pd.DataFrame:
    """A table, with its groups, such as "COMPAS, race"."""
    table, _, groups = name.partition(", ")
    if table == "Adult":
        task = tables.adult()
    else:
        assert folder is not None
        makers = {"German credit": tables.german, "bank": tables.bank}
        task = makers.get(table, tables.compas)(folder, 0)
    rows = pd.concat([task.train, task.test], ignore_index=True)
    if groups.endswith(" ages"):
        rows["group"] = pd.qcut(rows["age"], int(groups.split()[0]), labels=False)
    most = 3 if groups == "marital" else None
    rows = rows[rows["group"].isin(rows["group"].value_counts().index[:most])]
    rows = rows.assign(group=rows["group"].astype(str))
    # Every level must be in every sample, for a fit to score the whole population.
    for column in rows.drop(columns="group").select_dtypes(exclude=["number", "bool"]):
        levels = rows[column].astype(str)
        shares = levels.map(levels.value_counts(normalize=True))
        rare = shares < (0.004 if table == "Adult" else 0.03)
        rows[column] = levels.mask(rare, levels.mode()[0])
    return rows.reset_index(drop=True)


def draw(everyone: pd.DataFrame, n: int, rng: np.random.Generator) -> pd.DataFrame:
    return everyone.iloc[rng.integers(len(everyone), size=n)].reset_index(drop=True)
