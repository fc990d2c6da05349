"""The columns of X: where a table holds them, and in what form a learner takes them."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from fairbayes._design.formula import missing_column
from fairbayes._design.schema import column_names
from fairbayes._sources.levels import Level, as_in_training, codes_of, is_text, levels_in
from fairbayes._tables.values import is_missing
from fairbayes.errors import DataError

_MISSING = "(missing)"

Features: TypeAlias = pd.DataFrame | np.ndarray
Blank: TypeAlias = str | float | None


def unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


@dataclass(frozen=True, eq=False)
class FeatureColumns:
    """``empty`` is X with no rows, if it was a DataFrame, and ``levels`` are its categories'.

    ``blanks`` says how each column of text wrote a missing value, if that was in one way. An
    encoder takes None, NaN and "" for three levels, and a file keeps no such difference.
    """

    names: tuple[str, ...]
    empty: pd.DataFrame | None
    levels: dict[str, tuple[Level, ...]]
    blanks: dict[str, Blank]

    @classmethod
    def found_in(cls, table: pd.DataFrame, empty: pd.DataFrame | None) -> FeatureColumns:
        blanks: dict[str, Blank] = {}
        for name, column in table.items():
            if is_text(column):
                missing = column[is_missing(column, f"Column {name!r}")]
                first, *others = {repr(cell): cell for cell in missing}.values() or [np.nan]
                if not others and isinstance(first, Blank):
                    blanks[str(name)] = first
        return cls(tuple(map(str, table.columns)), empty, levels_in(table), blanks)

    def of(self, table: pd.DataFrame) -> pd.DataFrame:
        """The predictors, with any missing values: what they mean is for the learner to say."""
        names = column_names(table)
        for name in self.names:
            if name not in names:
                raise missing_column(name, names, "the learner")
            if names.count(name) > 1:
                raise DataError(f"The table has two columns named {name!r}. Rename or remove one.")
        return table.iloc[:, [names.index(name) for name in self.names]]

    def for_learner(self, table: pd.DataFrame) -> Features:
        """The predictors in the form in which ``fit`` got them."""
        X = self.of(table).set_axis(list(self.names), axis=1)
        for name in self.names:
            if name in self.levels or name in self.blanks or X[name].dtype.kind not in "iuf":
                X[name] = self.column(name, X)
        if self.empty is None:
            return X.to_numpy(dtype=np.float64)
        return X.set_axis(self.empty.columns, axis=1)

    def column(self, name: str, table: pd.DataFrame) -> pd.Series:
        """One of them. Missing values and new levels stay, for the learner to judge."""
        place, column = self.names.index(name), table[name]
        example = pd.Series(dtype=float) if self.empty is None else self.empty.iloc[:, place]
        if name in self.levels:
            column = _with_levels(column, example, self.levels[name])
        elif example.dtype.kind in "iufM" and column.dtype.kind == "O":
            column = _respelled(column, np.ones(len(column), dtype=bool), example, None)
        return _with_blank(column, self.blanks[name]) if name in self.blanks else column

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
            categories = getattr(dtype, "categories", pd.Index([], dtype=object))
            if dtype.kind == "O" and categories.dtype.kind == "O":
                found[name] = list(map(str, self.levels.get(name, ())))
        return found


def _respelled(
    column: pd.Series, rows: np.ndarray, example: pd.Series, levels: tuple[Level, ...] | None
) -> pd.Series:
    """With the cells of these ``rows`` as in training, unless they are missing."""
    missing = is_missing(column, f"Column {column.name!r}")
    values, rows = column.to_numpy(dtype=object, copy=True), rows & ~missing
    cells = as_in_training(column[rows], example, levels)
    if levels is None:
        values[missing] = np.nan
    elif isinstance(example.dtype, pd.CategoricalDtype):
        # A file has only the text of an interval or a date.
        own = dict(zip(levels, example.cat.categories, strict=True))
        cells = cells.cat.rename_categories([own.get(one, one) for one in cells.cat.categories])
    values[rows] = cells.to_numpy(dtype=object)
    return pd.Series(values, column.index, name=column.name).infer_objects()


def _with_blank(column: pd.Series, blank: Blank) -> pd.Series:
    is_as_wanted = isinstance(column.dtype, pd.StringDtype) and isinstance(blank, float)
    if is_as_wanted or not column.isna().any():
        return column
    values = column.to_numpy(dtype=object, copy=True)
    values[column.isna().to_numpy()] = blank
    return pd.Series(values, column.index, dtype=object)


def _with_levels(column: pd.Series, example: pd.Series, levels: tuple[Level, ...]) -> pd.Series:
    is_odd = ~column.isin(levels).to_numpy(dtype=bool)
    if tuple(getattr(example.dtype, "categories", levels)) != levels:  # They are only the text.
        is_odd = np.full(len(column), column.dtype != example.dtype)
    if (is_odd & ~is_missing(column, f"Column {column.name!r}")).any():
        column = _respelled(column, is_odd, example, levels)
    if not isinstance(known := example.dtype, pd.CategoricalDtype):
        return column
    # Some learners go by the codes, so the known categories come first.
    cells = column.astype(object)
    new = pd.Index(cells.dropna().unique()).difference(known.categories, sort=False)
    categories = known.categories.append(new) if len(new) else known.categories
    return pd.Series(pd.Categorical(cells, categories, known.ordered), column.index)
