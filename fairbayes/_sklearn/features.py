"""The columns of X: where a table holds them, and in what form a learner takes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._design.formula import missing_column
from fairbayes._design.schema import column_names
from fairbayes._sources.levels import Level, as_in_training, codes_of
from fairbayes._tables.values import is_missing
from fairbayes.errors import DataError

_MISSING = "(missing)"


@dataclass(frozen=True, eq=False)
class FeatureColumns:
    """``empty`` is X with no rows, if it was a DataFrame, and ``levels`` are its categories'."""

    names: tuple[str, ...]
    empty: pd.DataFrame | None
    levels: dict[str, tuple[Level, ...]]

    def of(self, table: pd.DataFrame) -> pd.DataFrame:
        """The predictors, with any missing values: what they mean is for the learner to say."""
        names = column_names(table)
        for name in self.names:
            if name not in names:
                raise missing_column(name, names, "the learner")
            if names.count(name) > 1:
                raise DataError(f"The table has two columns named {name!r}. Rename or remove one.")
        return table.iloc[:, [names.index(name) for name in self.names]]

    def for_learner(self, table: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        """The predictors in the form in which ``fit`` got them."""
        X = self.of(table)
        if self.empty is None:
            return X.to_numpy(dtype=np.float64)
        X = X.set_axis(self.empty.columns, axis=1)
        for name, (label, example) in zip(self.names, self.empty.items(), strict=True):
            X[label] = _as_in_training(X[label], example, self.levels.get(name))
        return X

    def new_levels(self, columns: Mapping[str, pd.Series]) -> dict[str, int]:
        """How many rows have a level that the learner never saw, given ``for_hashing``."""
        present = {name: columns[name][columns[name] != _MISSING] for name in self.levels}
        return {k: int(np.sum(codes_of(one, self.levels[k]) < 0)) for k, one in present.items()}

    def for_hashing(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        """The predictors, in which a missing value hashes alike whatever the column's type."""
        columns = {}
        for name, (_, series) in zip(self.names, self.of(table).items(), strict=True):
            missing = is_missing(series, f"Column {name!r}")
            is_full = not missing.any()
            columns[name] = series if is_full else series.astype(object).mask(missing, _MISSING)
        return columns

    def text_columns(self) -> dict[str, list[str]]:
        """The predictors that hold text, with any levels that are known, for a file's reader."""
        if self.empty is None:
            return {}
        found = {}
        for name, dtype in zip(self.names, self.empty.dtypes, strict=True):
            levels = getattr(dtype, "categories", pd.Index([], dtype=object))
            if dtype.kind == "O" and levels.dtype.kind == "O":
                found[name] = list(map(str, levels))
        return found


def _as_in_training(
    column: pd.Series, example: pd.Series, levels: tuple[Level, ...] | None
) -> pd.Series:
    """Levels spelled as they were. Missing values and new levels stay, for the learner to judge."""
    if levels is None:
        return column
    is_odd = ~column.isin(levels).to_numpy(dtype=bool)
    is_odd &= ~is_missing(column, f"Column {column.name!r}")
    if is_odd.any():
        values = column.to_numpy(dtype=object, copy=True)
        values[is_odd] = as_in_training(column[is_odd], example, levels).to_numpy(dtype=object)
        column = pd.Series(values, column.index).infer_objects()
    if not isinstance(known := example.dtype, pd.CategoricalDtype):
        return column
    # Some learners go by the codes, so the known categories come first.
    cells = column.astype(object)
    new = pd.Index(cells.dropna().unique()).difference(known.categories, sort=False)
    categories = known.categories.append(new) if len(new) else known.categories
    return pd.Series(pd.Categorical(cells, categories, known.ordered), column.index)
