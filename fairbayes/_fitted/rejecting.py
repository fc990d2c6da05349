"""The rows of a table that a fit cannot score, each with the error that it raises by itself.

Scoring refuses a whole table for one row, so they are found by halving. Most faults lie in one
cell, and those are sought among a column's distinct values, however many rows share one.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from fairbayes._base.progress import show_if_slow, tracked
from fairbayes._base.warning_filters import ignore_warnings
from fairbayes._design.schema import Schema, roles_of, select
from fairbayes._sources.source import Source
from fairbayes._tables.values import first_row
from fairbayes.errors import DataError

# Where an error names its row, it names this one, which then gives way to each row's own name.
_STAND_IN = pd.Index([-1])
_BLOCK_ROWS = 4096  # in which halving starts, so that the bar has something to count


def rejections(source: Source, table: pd.DataFrame) -> pd.Series:
    """Why each row that cannot be scored cannot, by its position. A missing column is an error."""
    schema, errors = source.schema, np.full(len(table), None)
    # These refuse what is wrong with the columns, which is no row's fault.
    select(table, schema.predictor_roles, "drop")
    schema.features(table.iloc[:0])
    table = table.loc[:, ~table.columns.duplicated()]
    # Scoring the rows that are left gives any warning, and with the right counts.
    with ignore_warnings(), show_if_slow("Checking the rows"):
        for check in source.cell_checks():
            found = select(table.iloc[:0], roles_of(check.columns, None), None).table
            names = [column.name for column in found.values()]
            alike = table.groupby(names, sort=False, dropna=False, observed=True).ngroup()
            _, first, codes = np.unique(alike, return_index=True, return_inverse=True)
            own = _errors(check.run, table[names], first)[codes]
            errors = np.where(pd.isna(errors), own, errors)
        left = np.flatnonzero(pd.isna(errors))
        left = left[_like_with_like(schema, table.iloc[left])]
        errors[left] = _errors(schema.features, table, left)
    rows = np.flatnonzero(pd.notna(errors))
    return pd.Series([_placed(errors[row], table.index[[row]]) for row in rows], rows, "string")


def _like_with_like(schema: Schema, table: pd.DataFrame) -> np.ndarray:
    """An order by what a learner may refuse: missing values and new levels, the rarest first.

    Halving is quickest where the faults lie together.
    """
    used, known = table.filter(list(schema.predictor_roles)), schema.text_columns
    marks = [column.isna().to_numpy() for _, column in used.items()]
    marks += [~one.isin(known[str(k)]).to_numpy() for k, one in used.items() if known.get(str(k))]
    return np.lexsort([np.arange(len(table)), *sorted(marks, key=np.sum, reverse=True)])


def _errors(
    run: Callable[[pd.DataFrame], object], table: pd.DataFrame, rows: np.ndarray
) -> np.ndarray:
    """What ``run`` says against each of these rows, or None."""
    errors = np.full(len(rows), None)
    for start in tracked(range(0, len(rows), _BLOCK_ROWS), "Trying the rows"):
        end, step = min(start + _BLOCK_ROWS, len(rows)), _BLOCK_ROWS
        # The step stays at one row through a run of faults, and doubles after it.
        while start < end:
            part = table.iloc[rows[start : min(start + step, end)]]
            try:
                run(part.set_axis(_STAND_IN) if len(part) == 1 else part)
                step *= 2
            except DataError as error:
                if len(part) > 1:
                    step = len(part) // 2
                    continue
                errors[start], step = str(error), 1
            start += len(part)
    return errors


def _placed(message: str, index: pd.Index) -> str:
    stand_in, own = (first_row(pd.Series(0, one), np.ones(1, bool)) for one in (_STAND_IN, index))
    message = message.replace(f" (first in {stand_in})", "").replace(stand_in, own)
    return f"{own.capitalize()}: {message}"
