"""A fit on some rows: they are read once, for their totals and for what they are to the fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from fairbayes._base.rows import Rows
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema, Selection, narrowed
from fairbayes._evaluation.new_people import by_new_levels, new_levels_repeat
from fairbayes._evaluation.origin import Origin, RowNotes
from fairbayes._evaluation.regrouping import Regrouping
from fairbayes._fairness.cells import cell_codes
from fairbayes._fitted.state import FitState
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._tables.partitions import Partitions
from fairbayes._tables.table import MemoryTable
from fairbayes.errors import DataError

_Result = TypeVar("_Result")


class Evaluation:
    """The rows of ``data``, or else the fit's own. Audits, certificates and reports are its views.

    A table in memory is read here. A lazy one is read by the first :meth:`total`, which also finds
    its :attr:`origin`. Its passes are ``shown`` even if no bar is open.
    """

    def __init__(
        self,
        fit: FitState,
        data: TableLike | None,
        *,
        regrouping: Regrouping | None = None,
        shown: bool = False,
    ) -> None:
        self.fit, self.is_own = fit, data is None
        self.is_regrouped = regrouping is not None and not regrouping.has_own_columns
        self._origin: Origin | None = None
        self._rows: Rows | Partitions
        if data is None:
            training = fit.rows_for("An audit without data", or_sample=True)
            self._rows, self._origin = training.whole or training.rows, Origin.of_training(fit)
            return
        schema = fit.recipe.schema if regrouping is None else regrouping.schema
        if regrouping is None:
            table = narrowed(schema.table(data, shown=shown), schema.reader().roles)
        else:
            table, regrouping = regrouping.read(data)
        has_people = new_levels_repeat(schema, table)
        self._reader = _BlockReader(schema, fit.recipe.loss, regrouping, has_people, table.n_blocks)
        if isinstance(table, MemoryTable):
            self._rows, record = self._reader.recording(table.frame)
            self._conclude(record)
        else:
            self._rows = Partitions(table, self._reader.rows)

    @property
    def in_memory(self) -> bool:
        return isinstance(self._rows, Rows)

    @property
    def rows(self) -> Rows:
        """All the rows at once, for what cannot be added up by blocks."""
        if not isinstance(self._rows, Rows):
            raise DataError("This step needs the whole table in memory. Pass table.compute().")
        return self._rows

    @property
    def origin(self) -> Origin:
        if self._origin is None:
            self.total(_nothing, _nothing, "Looking for training rows")
        assert self._origin is not None
        return self._origin

    def total(
        self,
        task: Callable[[Rows], _Result],
        merge: Callable[[list[_Result]], _Result],
        what: str,
    ) -> _Result:
        """``merge`` of ``task`` of each block of rows. ``what`` names the pass."""
        if isinstance(self._rows, Rows):
            return task(self._rows)
        if self._origin is not None:
            return self._rows.total(task, merge, what)
        each, merged = partial(_with_record, self._reader, task), partial(_merge, merge)
        (results, record), table = self._rows.table.first_pass(each, merged, what)
        self._conclude(record)
        self._rows = Partitions(table, self._reader.rows)
        return results[0]

    def _conclude(self, record: RowNotes) -> None:
        if not record.memory.sums.rows:
            raise DataError("The table has no complete rows with a weight above 0. Pass some.")
        self._origin = Origin.of(
            self.fit, record, self._reader.schema.sample, self._reader.has_people
        )


@dataclass(frozen=True, eq=False)
class _BlockReader:
    """What a worker needs in order to read one of ``n_blocks``.

    If the table ``has_people``, the new levels of the fit's group effects are its clusters.
    """

    schema: Schema
    loss: Loss
    regrouping: Regrouping | None
    has_people: bool
    n_blocks: int

    def rows(self, frame: pd.DataFrame) -> Rows:
        return self._rows(frame, *self.schema.labelled(frame))

    def recording(self, frame: pd.DataFrame) -> tuple[Rows, RowNotes]:
        schema = self.schema
        selection, weights = schema.labelled(frame)
        rows, memory = self._rows(frame, selection, weights), schema.remember(selection, weights)
        if rows.groups is not None and len(rows) == len(selection):
            outcomes = None if schema.labels is None else rows.y
            memory = replace(memory, cells=cell_codes(rows.groups, outcomes))
        if self.n_blocks > 1:
            memory = memory.sampled(self.n_blocks * len(frame))
        dropped = selection.dropped + len(selection) - len(rows)
        levels = schema.design.new_levels(selection.table) if len(selection) else {}
        unknown = schema.reader().count_unknown(selection)
        return rows, RowNotes(memory, dropped, levels, unknown)

    def _rows(self, frame: pd.DataFrame, selection: Selection, weights: np.ndarray) -> Rows:
        if self.regrouping is None:
            rows = self.schema.rows(selection, weights)
        else:
            rows, selection = self.regrouping.rows(frame)
        if self.has_people:
            rows = replace(rows, sampling=by_new_levels(self.schema, selection))
        Traits(self.loss).check_outcome(rows.y)
        return rows


def _with_record(
    reader: _BlockReader, task: Callable[[Rows], _Result], number: int, frame: pd.DataFrame
) -> tuple[list[_Result], RowNotes]:
    """The result is in a list, which is empty if the block has no usable row."""
    rows, record = reader.recording(frame)
    return [task(rows)] if len(rows) else [], record


def _merge(
    merge: Callable[[list[_Result]], _Result], parts: list[tuple[list[_Result], RowNotes]]
) -> tuple[list[_Result], RowNotes]:
    results = [result for own, _ in parts for result in own]
    return [merge(results)] if results else [], RowNotes.total([record for _, record in parts])


def _nothing(_: object) -> tuple[()]:
    """The task of a pass that only finds the origin."""
    return ()
