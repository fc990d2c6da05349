"""A fit's tallies in each period of a table, some of whose outcomes may be yet to come."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from fairbayes._audit.tallies import Tallies, merge_tallies
from fairbayes._base.rows import Rows
from fairbayes._base.types import TableLike
from fairbayes._design.expressions import columns_in
from fairbayes._design.formula import find_column
from fairbayes._design.schema import narrowed, select
from fairbayes._evaluation.new_people import by_new_levels
from fairbayes._evaluation.regrouping import Regrouping
from fairbayes._tables.files.read import read_table
from fairbayes._tables.periods import in_time_order, rows_by_period
from fairbayes._tables.table import as_table, is_lazy
from fairbayes.errors import DataError, ParameterError

# Columns that join the table: a made-up outcome, and whether the real one is missing.
_STAND_IN, _WAITING = "(made-up outcome)", "(waiting)"


class PeriodTallies(NamedTuple):
    """Of a period's rows, of which ``waiting`` are counted under a made-up outcome."""

    tallies: Tallies
    waiting: int


@dataclass(frozen=True, eq=False)
class TimedRows:
    """A table with the column ``period``, read by ``labelled`` where it has outcomes.

    ``unlabelled`` reads the made-up outcome instead. Both know all the table's groups. The
    ``frame`` may be lazy: only what such a table shares with pandas is asked of it.
    """

    frame: pd.DataFrame
    period: str
    labelled: Regrouping
    unlabelled: Regrouping

    @classmethod
    def of(cls, data: TableLike, regrouping: Regrouping, period: str) -> TimedRows:
        if not isinstance(period, str):
            raise ParameterError(
                "period takes a column's name. Add the values to the table, as in "
                'data.assign(month=values), and pass period="month".'
            )
        schema, labels = regrouping.schema, {period: (), **regrouping.text_columns}
        frame = cast(pd.DataFrame, data if is_lazy(data) else read_table(data, text_columns=labels))
        # Every regression loss takes a 1, and decisions without outcomes are counted under 0.
        added = {_STAND_IN: float(schema.labels is None)}
        frame = frame.assign(**added, **{_WAITING: _waits(frame, columns_in(schema.outcome.tree))})
        outcome = replace(schema.outcome, tree={"column": _STAND_IN})
        unlabelled = replace(regrouping, schema=replace(schema, outcome=outcome, labels=None))
        unlabelled = unlabelled.read(frame)[1]
        return cls(frame, period, replace(unlabelled, schema=schema), unlabelled)

    @property
    def with_outcomes(self) -> pd.DataFrame:
        return self.frame[~self.frame[_WAITING]]

    def tally(self, task: Callable[[Rows], Tallies]) -> dict[Hashable, PeriodTallies]:
        """By period, earliest first."""
        names = set(map(str, self.frame.columns))
        roles = {name: why for name, why in self.labelled.roles.items() if find_column(name, names)}
        roles |= self.unlabelled.roles | {self.period: "period=", _WAITING: "period="}
        table = narrowed(as_table(self.frame, read_table), roles)
        each = partial(_of_block, self.period, (self.labelled, self.unlabelled), task)
        found, dtype = table.reduce(each, _merge, "Auditing the periods")
        if not found:
            raise DataError("The table has no complete rows with a weight above 0. Pass some.")
        order = in_time_order(found, dtype, f"Column {self.period!r}")
        return {label: found[label] for label in order}


def _waits(frame: pd.DataFrame, outcome: list[str]) -> pd.Series | bool:
    """Whether each row lacks its outcome. All do, if the table has no such column."""
    names, waits = {str(name): name for name in frame.columns}, []
    for name in outcome:
        if (found := find_column(name, set(names))) is None:
            return True
        column = frame[names[found]]
        is_text = column.dtype.kind not in "biuf"
        blank = is_text and column.astype("string").fillna("").str.strip() == ""
        waits.append(column.isna() | blank)
    return reduce(or_, waits).astype(bool)


class _BlockPeriods(NamedTuple):
    """Some blocks' periods, and the type of their column."""

    periods: dict[Hashable, PeriodTallies]
    dtype: object


def _of_block(
    period: str,
    readers: tuple[Regrouping, Regrouping],
    task: Callable[[Rows], Tallies],
    number: int,
    frame: pd.DataFrame,
) -> _BlockPeriods:
    column = select(frame, {period: "period="}, None).table[period]
    found = [_BlockPeriods({}, column.dtype)]
    for is_waiting, reader in enumerate(readers):
        own = np.flatnonzero(frame[_WAITING].to_numpy(dtype=bool) == is_waiting)
        # Rows are picked first by themselves, so that a message names one by its own index.
        if not (len(own) and len(reader.schema.labelled(frame.iloc[own])[0])):
            continue
        rows, selection = reader.rows(frame.iloc[own])
        if reader.schema.design.groupings and not reader.schema.sample.units:
            rows = replace(rows, sampling=by_new_levels(reader.schema, selection))
        members = rows_by_period(column.iloc[own[selection.index]], f"Column {period!r}")
        for label, at in members.items():
            tallies = task(rows.take(at))
            one = PeriodTallies(tallies, is_waiting * tallies.weighting.n)
            found.append(_BlockPeriods({label: one}, column.dtype))
    return _merge(found)


def _merge(parts: list[_BlockPeriods]) -> _BlockPeriods:
    alike: dict[Hashable, list[PeriodTallies]] = {}
    for part in parts:
        for label, one in part.periods.items():
            alike.setdefault(label, []).append(one)
    periods = {
        label: PeriodTallies(
            merge_tallies([one.tallies for one in own]), sum(one.waiting for one in own)
        )
        for label, own in alike.items()
    }
    return _BlockPeriods(periods, parts[0].dtype)
