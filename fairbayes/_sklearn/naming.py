"""X, y and the groups as one table with named columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from fairbayes._base.rows import UNKNOWN, Groups, is_known
from fairbayes._base.types import Frame, GroupColumns, Vector
from fairbayes._design.sample_design import SampleDesign
from fairbayes._sources.learners.features import FeatureColumns, unused
from fairbayes._tables.columns import (
    as_groups,
    as_weights,
    check_aligned,
    group_columns,
    mark_unknown,
)
from fairbayes._tables.files.read import read_table
from fairbayes._tables.hashing import hash_ids
from fairbayes._tables.values import as_series
from fairbayes.errors import ParameterError


@dataclass(frozen=True, eq=False)
class NamedTable:
    """The predictors, followed by the outcome's column and the groups'.

    ``joined`` is a column with each row's group, even if ``sensitive`` names several. ``sample``
    names any further columns, of clusters and of sampling weights.
    """

    table: pd.DataFrame
    features: FeatureColumns
    outcome: str
    groups: Groups
    sensitive: tuple[str, ...] = ()
    joined: tuple[str, ...] = ()
    sample: SampleDesign = field(default_factory=SampleDesign)

    @cached_property
    def group_features(self) -> list[str]:
        """The predictors that only say which groups a row is in, under any name and labels."""
        first, found = self._first_rows, []
        for name in self.features.names if self.sensitive else ():
            codes = pd.factorize(self.table[name])[0]
            is_complete_and_varies = codes.min() == 0 and codes.max() > 0
            if is_complete_and_varies and np.array_equal(codes, codes[first][self.groups.codes]):
                found.append(name)
        return found

    def group_reader(self) -> GroupReader:
        one_each = self.table.iloc[self._first_rows].set_axis(list(self.groups.names))
        in_features = one_each[self.group_features]
        are_told_apart = bool(self.group_features) and not in_features.duplicated().any()
        cells = one_each[list(dict.fromkeys([*self.sensitive, *self.joined]))]
        return GroupReader(self.sensitive, cells, in_features if are_told_apart else None)

    @property
    def _first_rows(self) -> np.ndarray:
        return np.unique(self.groups.codes, return_index=True)[1]


@dataclass(frozen=True, eq=False)
class GroupReader:
    """Gives new rows their groups' columns. Both tables have a row for each group, by its name.

    ``in_features`` is what X holds for each group, if that tells them all apart.
    """

    sensitive: tuple[str, ...]
    cells: pd.DataFrame
    in_features: pd.DataFrame | None

    def complete(self, table: pd.DataFrame, given: GroupColumns | None) -> pd.DataFrame:
        cells = self.cells
        if given is not None:
            if isinstance(given, pd.DataFrame) and set(given) == set(self.sensitive):
                given = given[list(self.sensitive)]
            codes = as_groups(given, "sensitive_features", known=list(cells.index)).codes
        elif self.in_features is not None:
            known = as_groups(self.in_features, "X")
            names = [known.names[code] for code in known.codes]
            codes = as_groups(table[list(self.in_features)], "X", known=names).codes
        else:
            raise ParameterError(
                "use_groups=True needs sensitive_features= to predict as well. Scorers, as in "
                "cross_validate and searches, pass none: for those, also keep the groups as a "
                "column of X, and they are read from there."
            )
        return table.assign(**{name: cells[name].array[codes] for name in cells})


def as_pandas(frame: Frame) -> pd.DataFrame:
    """By the table's own conversion if it has one, since that keeps its categories."""
    convert = getattr(type(frame), "to_pandas", read_table)
    return convert(frame)


def join_columns(
    X: pd.DataFrame,
    features: FeatureColumns,
    y: np.ndarray,
    sensitive_features: GroupColumns | None,
    name: object,
    sample: SampleDesign,
) -> NamedTable:
    """With the outcome under its ``name``, and the groups' names in one column, ``group``."""
    # A formula could not quote such a name.
    is_usable = isinstance(name, str) and name.strip() and not set(name) & set("`\\\n")
    outcome, table = unused(str(name) if is_usable else "y", X), X.copy(deep=False)
    table[outcome] = y
    if sensitive_features is None:
        groups = Groups(np.zeros(len(y), dtype=int), ("all",))
        return NamedTable(table, features, outcome, groups, sample=sample)
    groups, column = _read_groups(sensitive_features, sample), unused("group", table)
    check_aligned(y=y, sensitive_features=groups.codes)
    table[column] = pd.Categorical.from_codes(groups.codes, list(groups.names), ordered=True)
    return NamedTable(table, features, outcome, groups, (column,), (column,), sample)


def _read_groups(given: GroupColumns, sample: SampleDesign) -> Groups:
    """All the rows of which some attribute is not known have one name."""
    subject = "sensitive_features"
    if not sample.unknown:
        return as_groups(given, subject)
    columns = group_columns(given, subject)
    found = as_groups({k: mark_unknown(one, sample.unknown, k) for k, one in columns}, subject)
    codes, names = pd.factorize(np.array([n if is_known(n) else UNKNOWN for n in found.names]))
    return Groups(codes[found.codes], tuple(map(str, names)))


def with_sampling(named: NamedTable, clusters: Vector | None, weights: Vector | None) -> NamedTable:
    """With these columns, under their own names, or else as ``cluster`` and ``sampling_weight``."""
    table = named.table.copy(deep=False)

    def add(values: Vector | None, option: str) -> str | None:
        if values is None:
            return None
        series = as_series(values, option)
        check_aligned(**{"y": table.index, option: series.array})
        if option == "clusters":
            hash_ids(series, option)
        else:
            as_weights(series, len(series), option, sampling=True)
        name = series.name if isinstance(series.name, str) and series.name else option[:-1]
        return _with_column(table, name, series, named.features)

    names = add(clusters, "clusters"), add(weights, "sampling_weights")
    sample = replace(named.sample, clusters=names[0], weights=names[1])
    return replace(named, table=table, sample=sample)


def _with_column(table: pd.DataFrame, name: str, series: pd.Series, X: FeatureColumns) -> str:
    """Add it, and return its name. X may hold the very same column, which then serves."""
    if name not in X.names or not _are_same(table[name], series):
        name = unused(name, table)
        table[name] = series.array
    return name


def with_own_columns(named: NamedTable, sensitive_features: GroupColumns | None) -> NamedTable:
    """With the groups' columns under the names that they came with, if they have any."""
    columns = _named_columns(sensitive_features)
    if not columns:
        return named
    (old,) = named.joined
    table = named.table.drop(columns=old)
    sensitive = [_with_column(table, name, one, named.features) for name, one in columns.items()]
    joined = unused(old, table)
    table[joined] = named.table[old]
    return replace(named, table=table, sensitive=tuple(sensitive), joined=(joined,))


def _are_same(feature: pd.Series, column: pd.Series) -> bool:
    """A linear classifier holds X as floats, so numbers are compared by value."""
    kind = float if {feature.dtype.kind, column.dtype.kind} <= set("iufb") else str
    return np.array_equal(feature.astype(kind), column.astype(kind))


def _named_columns(values: GroupColumns | None) -> dict[str, pd.Series]:
    """Nothing, unless every column has a name of its own."""
    pairs: list[tuple[object, object]] = [(getattr(values, "name", None), values)]
    if isinstance(values, pd.MultiIndex):
        pairs = list(values.to_frame(index=False, allow_duplicates=True).items())
    elif isinstance(values, Mapping):
        pairs = list(values.items())
    elif hasattr(values, "columns"):
        pairs = list(read_table(cast(Frame, values)).items())
    names = {name for name, _ in pairs if isinstance(name, str) and name}
    if len(names) < len(pairs):
        return {}
    return {str(name): as_series(cast(Vector, one), "sensitive_features") for name, one in pairs}
