"""The columns of X: where a table holds them, and in what form a learner takes them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._design.formula import missing_column
from fairbayes._design.schema import column_names
from fairbayes._tables.values import is_missing
from fairbayes.errors import DataError


@dataclass(frozen=True, eq=False)
class FeatureColumns:
    """``empty`` is X with no rows, if it was a DataFrame."""

    names: tuple[str, ...]
    empty: pd.DataFrame | None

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
        for name, known in self._categories().items():
            # Some learners go by the codes. A new level stays, for the learner to refuse or not.
            values = X[name].astype(object)
            new = pd.Index(values.dropna().unique()).difference(known.categories, sort=False)
            levels = known.categories.append(new) if len(new) else known.categories
            X[name] = pd.Categorical(values, levels, known.ordered)
        return X

    def for_hashing(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        """The predictors, in which a missing value hashes alike whatever the column's type."""
        columns = {}
        for name, (_, series) in zip(self.names, self.of(table).items(), strict=True):
            missing = is_missing(series, f"Column {name!r}")
            is_full = not missing.any()
            columns[name] = series if is_full else series.astype(object).mask(missing, "(missing)")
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

    def _categories(self) -> dict[Hashable, pd.CategoricalDtype]:
        assert self.empty is not None
        return {k: v for k, v in self.empty.dtypes.items() if isinstance(v, pd.CategoricalDtype)}
