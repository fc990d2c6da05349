"""A table's rows as a fit reads them, but grouped by other columns than the fit's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from fairbayes._base.messages import listed
from fairbayes._base.rows import Groups, Rows
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema, needed_columns, select
from fairbayes._tables import columns
from fairbayes._tables.files.read import read_table
from fairbayes._tables.partitions import Partitions, Passes, is_dask, reduce_partitions
from fairbayes.errors import DataError, ParameterError

Columns = str | Sequence[str] | None


def _names(given: Columns, own: tuple[str, ...], option: str) -> tuple[str, ...]:
    if given is None:
        return own
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise ParameterError(f"{option} must name columns of the table. Pass a name, or a list.")
    return tuple(dict.fromkeys(map(str, names)))


@dataclass(frozen=True)
class Regrouping:
    """The columns of groups and of strata, and once they are known, the names in them."""

    schema: Schema
    sensitive: tuple[str, ...]
    control: tuple[str, ...]
    groups: tuple[str, ...] | None = None
    strata: tuple[str, ...] | None = None

    @classmethod
    def of(cls, schema: Schema, sensitive: Columns, control: Columns) -> Regrouping | None:
        """None if the columns asked for are the fit's own."""
        own = schema.sensitive, schema.control
        asked = _names(sensitive, own[0], "sensitive"), _names(control, own[1], "control")
        if asked == own:
            return None
        if not asked[0]:
            raise ParameterError("An audit compares groups. Name their column in sensitive=.")
        if both := [name for name in asked[0] if name in asked[1]]:
            raise ParameterError(
                f"{listed(both)} would give both the groups and the strata, so no stratum would "
                "hold two groups. Name other columns in control=, or pass control=[]."
            )
        return cls(schema, *asked)

    @property
    def _roles(self) -> dict[str, str]:
        return dict.fromkeys(self.sensitive, "sensitive=") | dict.fromkeys(self.control, "control=")

    def table(self, data: TableLike) -> TableLike:
        """``data`` in memory with these columns as labels, unless it is a Dask table."""
        if is_dask(data):
            return data
        labels: dict[str, Sequence[str]] = dict.fromkeys(self._roles, ())
        return read_table(data, text_columns={**labels, **self.schema.text_columns})

    def rows(self, table: TableLike) -> tuple[Rows | Partitions, int]:
        """The rows of ``table(data)``, and how many were dropped unless partitions count them."""
        if not is_dask(table):
            frame = self.schema.read(table)
            rows = self._knowing(self._labels(frame))._rows(frame)
            return rows, len(frame) - len(rows) - self._weightless(frame)
        # Every partition must number the groups alike, so their names take a pass of their own.
        found = reduce_partitions([needed_columns(table, self._roles)], self._distinct, _distinct)
        needed = needed_columns(table, self.schema.roles | self._roles)
        return Partitions(Passes.over(needed), self._knowing(found)._rows), 0

    def _labels(self, frame: pd.DataFrame) -> pd.DataFrame:
        found = select(frame, self._roles, self.schema.missing)
        return pd.DataFrame({name: one.array for name, one in found.table.items()}, found.index)

    def _distinct(self, frame: pd.DataFrame) -> pd.DataFrame:
        return self._labels(frame).drop_duplicates()

    def _knowing(self, labels: pd.DataFrame) -> Regrouping:
        if not len(labels):
            raise DataError(f"No row has a value in each of {listed(self._roles)}. Pass some.")
        for name, column in labels.items():
            columns.warn_of_measurements(column, f"Column {name!r}")
        found = self._groups(labels)
        strata = None if found.strata is None else found.strata.names
        return replace(self, groups=found.pooled().names, strata=strata)

    def _groups(self, labels: pd.DataFrame) -> Groups:
        groups = columns.as_groups(labels[list(self.sensitive)], "sensitive", known=self.groups)
        control = labels[list(self.control)] if self.control else None
        return columns.in_strata(groups, control, "control", known=self.strata)

    def _rows(self, frame: pd.DataFrame) -> Rows:
        self._labels(frame)  # A missing value is refused here, by the name of its row.
        frame = frame.reset_index(drop=True)
        labels = self._labels(frame)
        selection, weights = self.schema.labelled(frame.loc[labels.index])
        rows = self.schema.rows(selection, weights)
        return replace(rows, groups=self._groups(labels.loc[selection.index]))

    def _weightless(self, frame: pd.DataFrame) -> int:
        """How many rows have a weight of 0: they are absent, not incomplete."""
        selection, _ = self.schema.labelled(frame)
        return len(frame) - len(selection) - selection.dropped


def _distinct(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames).drop_duplicates()
