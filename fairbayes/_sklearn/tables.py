"""X, y, the groups and the weights as one table, in an order that the user's cannot affect."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from fairbayes._base.rows import Groups
from fairbayes._base.types import Frame, GroupColumns
from fairbayes._sklearn.learners import Layout, unused
from fairbayes._tables.columns import as_groups, check_aligned
from fairbayes._tables.files.read import read_table
from fairbayes._tables.fingerprints import hash_rows
from fairbayes._tables.values import as_series
from fairbayes.errors import DataError

_MOST_COPIES = 10**7


@dataclass(frozen=True, eq=False)
class Named:
    """The predictors, followed by the outcome's column and the groups'."""

    table: pd.DataFrame
    outcome: str
    sensitive: tuple[str, ...] = ()
    groups: Groups | None = None

    def group_cells(self) -> pd.DataFrame:
        """By each group's name, what the sensitive columns hold for it."""
        assert self.groups is not None
        first = np.unique(self.groups.codes, return_index=True)[1]
        return self.table[list(self.sensitive)].iloc[first].set_axis(list(self.groups.names))


def as_pandas(frame: Any) -> pd.DataFrame:
    """By the table's own conversion if it has one, since that keeps its categories."""
    return frame.to_pandas() if hasattr(type(frame), "to_pandas") else read_table(frame)


def plainly(
    X: pd.DataFrame, y: np.ndarray, sensitive_features: GroupColumns | None, outcome: str = "y"
) -> Named:
    """With the groups' names in one column, ``group``."""
    outcome, table = unused(outcome, X), X.copy(deep=False)
    table[outcome] = y
    if sensitive_features is None:
        return Named(table, outcome)
    groups, column = as_groups(sensitive_features, "sensitive_features"), unused("group", table)
    check_aligned(y=y, sensitive_features=groups.codes)
    table[column] = pd.Categorical.from_codes(groups.codes, list(groups.names), ordered=True)
    return Named(table, outcome, (column,), groups)


def as_named(
    X: pd.DataFrame, y: np.ndarray, outcome: object, sensitive_features: GroupColumns | None
) -> Named:
    """Under the names that they came with, so that the fit can read the user's own tables."""
    # A formula could not quote such a name.
    is_usable = isinstance(outcome, str) and outcome.strip() and not set(outcome) & set("`\\\n")
    named = plainly(X, y, sensitive_features, str(outcome) if is_usable else "y")
    columns = _named_columns(sensitive_features)
    if not columns:
        return named
    table, sensitive = named.table.drop(columns=list(named.sensitive)), []
    for name, series in columns.items():
        # X may hold the very same column, and then a table needs it only once.
        if name not in X or not np.array_equal(X[name].astype(str), series.astype(str)):
            name = unused(name, table)
            table[name] = series.array
        sensitive.append(name)
    return Named(table, named.outcome, tuple(sensitive), named.groups)


def _named_columns(values: GroupColumns | None) -> dict[str, pd.Series]:
    """Nothing, unless every column has a name of its own."""
    pairs: list[tuple[Any, Any]] = [(getattr(values, "name", None), values)]
    if isinstance(values, Mapping):
        pairs = list(values.items())
    elif hasattr(values, "columns"):
        pairs = list(read_table(cast(Frame, values)).items())
    names = {name for name, _ in pairs if isinstance(name, str) and name}
    if len(names) < len(pairs):
        return {}
    return {name: as_series(column, "sensitive_features") for name, column in pairs}


def merge_copies(named: Named, weights: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows, and their total weights: a row twice is then a row with the weight 2."""
    table = named.table
    columns = [table[name].cat.codes if name in named.sensitive else table[name] for name in table]
    hashes = hash_rows(columns, len(table))
    _, first, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    return table.iloc[first], np.bincount(copy_of, weights)


def repeat_copies(
    table: pd.DataFrame, layout: Layout, weights: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Whole weights as repeated rows, which every learner takes; or the rows with their fractions.

    Copies are dealt to the folds one by one, because a new row with those values would also find
    its twins among the training rows.
    """
    groups = hash_rows((table[name] for name in layout.sensitive), len(table))
    order = np.lexsort((weights, groups, layout.hashes(table)))
    order = order[weights[order] > 0]
    if (weights % 1).any():
        return table.iloc[order], weights[order]
    if weights.sum() > max(_MOST_COPIES, len(table)):
        raise DataError(
            f"sample_weight stands for {weights.sum():,.0f} rows, and a learner is given at most "
            f"{_MOST_COPIES:,} copies. If they are survey weights, divide them by their mean."
        )
    return table.iloc[np.repeat(order, weights[order].astype(int))], None
