"""A table's rows as a fit reads them, but with other groups or clusters than the fit's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import pandas as pd

from fairbayes._base.messages import listed
from fairbayes._base.rows import Groups, Rows
from fairbayes._base.types import Chances, TableLike
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.schema import Schema, Selection, narrowed, select
from fairbayes._tables import columns
from fairbayes._tables.chances import matched, read_chances
from fairbayes._tables.files.read import read_table
from fairbayes._tables.levels import level_codes
from fairbayes._tables.table import Table, as_table, is_lazy
from fairbayes._tables.values import text_of
from fairbayes.errors import DataError, ParameterError

ColumnNames = str | Sequence[str] | None


def _names(given: ColumnNames, own: tuple[str, ...], option: str) -> tuple[str, ...]:
    if given is None:
        return own
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise ParameterError(f"{option} must name columns of the table. Pass a name, or a list.")
    return tuple(dict.fromkeys(map(str, names)))


def with_chances(
    schema: Schema, data: TableLike | None, given: Chances | Sequence[str] | None
) -> tuple[TableLike | None, dict[str, str]]:
    """The table with ``group_probabilities`` among its columns, and the one for each group."""
    if given is None:
        return data, {}
    if data is None or is_lazy(data) or is_lazy(given) or isinstance(given, str | list | tuple):
        names = _names(cast(ColumnNames, given), (), "group_probabilities")
        if len(names) < 2:
            raise ParameterError(
                "group_probabilities needs a column for each group. Name them all."
            )
        return data, dict(zip(names, names, strict=True))
    chances, frame = read_chances(cast(Chances, given)), schema.read(data)
    # Only pandas has an index to compare; any other table is paired by position.
    is_indexed = isinstance(data, pd.DataFrame) and isinstance(given, pd.DataFrame)
    columns.check_aligned(
        data=frame, group_probabilities=chances if is_indexed else chances.to_numpy()
    )
    own = {group: f"(chance of {group})" for group in chances}
    return frame.assign(**{own[group]: chances[group].to_numpy() for group in own}), own


@dataclass(frozen=True)
class Regrouping:
    """The columns of groups and of strata, and once they are known, the names in them.

    ``chances`` has the column with the rows' chances of each group, if groups are estimated.
    If it ``admits_new`` groups and strata, those of a table join the ones that are known.
    """

    schema: Schema
    sensitive: tuple[str, ...]
    control: tuple[str, ...]
    groups: tuple[str, ...] | None = None
    strata: tuple[str, ...] | None = None
    chances: Mapping[str, str] = field(default_factory=dict)
    admits_new: bool = False

    @classmethod
    def of(
        cls,
        schema: Schema,
        sensitive: ColumnNames,
        control: ColumnNames,
        sample: SampleDesign,
        chances: Mapping[str, str],
        *,
        admits_new: bool = False,
    ) -> Regrouping | None:
        """None if all that is asked for is the fit's own."""
        own = schema.sensitive, schema.control
        asked = _names(sensitive, own[0], "sensitive"), _names(control, own[1], "control")
        sample = schema.sample.updated(sample)
        if chances and None not in sample.unknown:
            sample = replace(sample, unknown=(*sample.unknown, None))
        if asked == own and sample == schema.sample and not (chances or admits_new):
            return None
        if not asked[0]:
            raise ParameterError("An audit compares groups. Name their column in sensitive=.")
        if both := [name for name in asked[0] if name in asked[1]]:
            raise ParameterError(
                f"{listed(both)} would give both the groups and the strata, so no stratum would "
                "hold two groups. Name other columns in control=, or pass control=[]."
            )
        # A group of training stays one, even if these rows lack it.
        groups = (
            schema.group_names
            if (asked[0], sample.unknown) == (own[0], schema.sample.unknown)
            else None
        )
        strata = schema.stratum_names if asked[1] == own[1] and own[1] else None
        return cls(replace(schema, sample=sample), *asked, groups, strata, chances, admits_new)

    @property
    def has_own_columns(self) -> bool:
        """Whether the groups and strata are those that the fit's tolerances are about."""
        return (self.sensitive, self.control) == (self.schema.sensitive, self.schema.control)

    @property
    def _roles(self) -> dict[str, str]:
        return dict.fromkeys(self.sensitive, "sensitive=") | dict.fromkeys(self.control, "control=")

    @property
    def _chance_roles(self) -> dict[str, str]:
        return dict.fromkeys(self.chances.values(), "group_probabilities=")

    @property
    def roles(self) -> dict[str, str]:
        """Every column that it reads, with what needs it."""
        return self.schema.reader().roles | self._roles | self._chance_roles

    @property
    def text_columns(self) -> dict[str, Sequence[str]]:
        return {**dict.fromkeys(self._roles, ()), **self.schema.text_columns}

    def read(self, data: TableLike) -> tuple[Table, Regrouping]:
        """The table, and this regrouping with its names: every block must number them alike."""
        table = as_table(data, partial(read_table, text_columns=self.text_columns))
        found = narrowed(table, self._roles).reduce(self._distinct, _distinct)
        return narrowed(table, self.roles), self._knowing(found)

    def rows(self, frame: pd.DataFrame) -> tuple[Rows, Selection]:
        """The usable rows of one block, and their columns."""
        self._labels(frame)  # A missing value is refused here, by the name of its row.
        chances = self._chances(frame)
        frame = frame.reset_index(drop=True)
        labels = self._labels(frame)
        selection, weights = self.schema.labelled(frame.loc[labels.index])
        rows = replace(self.schema, sensitive=(), control=()).rows(selection, weights)
        groups = self._groups(labels.loc[selection.index])
        if chances is not None:
            rows = replace(rows, chances=matched(groups.pooled(), chances.iloc[selection.index])[1])
        return replace(rows, groups=groups), selection

    def _chances(self, frame: pd.DataFrame) -> pd.DataFrame | None:
        if not self.chances:
            return None
        found = select(frame, self._chance_roles, None).table
        return read_chances({group: found[column] for group, column in self.chances.items()})

    def _labels(self, frame: pd.DataFrame) -> pd.DataFrame:
        marked = partial(self.schema.sample.marked, columns=self.sensitive)
        found = select(frame, self._roles, self.schema.missing, marked)
        return pd.DataFrame({name: one.array for name, one in found.table.items()}, found.index)

    def _distinct(self, number: int, frame: pd.DataFrame) -> pd.DataFrame:
        return self._labels(frame).drop_duplicates()

    def _knowing(self, labels: pd.DataFrame) -> Regrouping:
        if not len(labels):
            raise DataError(f"No row has a value in each of {listed(self._roles)}. Pass some.")
        if self.admits_new:
            named = self.groups and _extended(self.groups, labels[list(self.sensitive)])
            strata = self.strata and _extended(self.strata, labels[list(self.control)])
            return replace(self, groups=named, strata=strata, admits_new=False)._knowing(labels)
        for name, column in labels.items():
            columns.warn_of_measurements(column, f"Column {name!r}")
        found = self._groups(labels)
        strata = None if found.strata is None else found.strata.names
        groups = found.pooled()
        if self.chances:
            groups = matched(groups, pd.DataFrame(0, labels.index, list(self.chances)))[0]
        return replace(self, groups=groups.names, strata=strata)

    def _groups(self, labels: pd.DataFrame) -> Groups:
        groups = columns.as_groups(labels[list(self.sensitive)], "sensitive", known=self.groups)
        control = labels[list(self.control)] if self.control else None
        return columns.in_strata(groups, control, "control", known=self.strata)


def _extended(known: tuple[str, ...], labels: pd.DataFrame) -> tuple[str, ...]:
    """The known names, and then any others that the rows of these columns make."""
    own = columns.labels_in(known, len(labels.columns))
    texts = []
    for (name, column), levels in zip(labels.items(), own, strict=True):
        codes = level_codes(column, levels, f"Column {name!r}")
        pairs = zip(codes, column, strict=True)
        texts.append([levels[code] if code >= 0 else text_of(value) for code, value in pairs])
    found = {" & ".join(parts) for parts in zip(*texts, strict=True)}
    return (*known, *sorted(found - set(known)))


def _distinct(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames).drop_duplicates()
