"""The rows of a table that a fit cannot score, each with the error that it raises by itself.

Scoring refuses a whole table for one row, so they are found by halving. Most faults lie in one
cell, and those are sought among a column's distinct values, however many rows share one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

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
        # Halving is quickest where the faults lie together.
        left = left[np.argsort(_is_unusual(schema, table)[left], kind="stable")]
        errors[left] = _errors(schema.features, table, left)
    rows = np.flatnonzero(pd.notna(errors))
    return pd.Series([_placed(errors[row], table.index[[row]]) for row in rows], rows, "string")


def _is_unusual(schema: Schema, table: pd.DataFrame) -> np.ndarray:
    """Whether a row has what a learner may refuse: a missing value, or a new level."""
    used, known = table.filter(list(schema.predictor_roles)), schema.text_columns
    new = [~used[name].isin(known[name]) for name in used.columns if known.get(name)]
    return np.any([used.isna().any(axis=1), *new], axis=0)


def _errors(
    run: Callable[[pd.DataFrame], object], table: pd.DataFrame, rows: np.ndarray
) -> np.ndarray:
    """What ``run`` says against each of these rows, or None."""

    def search(start: int, stop: int) -> Iterator[tuple[int, str]]:
        part = table.iloc[rows[start:stop]]
        try:
            run(part.set_axis(_STAND_IN) if len(part) == 1 else part)
            return
        except DataError as error:
            message = str(error)
        if len(part) == 1:
            yield start, message
        else:
            yield from search(start, start + len(part) // 2)
            yield from search(start + len(part) // 2, start + len(part))

    errors = np.full(len(rows), None)
    for start in tracked(range(0, len(rows), _BLOCK_ROWS), "Trying the rows"):
        for place, message in search(start, start + _BLOCK_ROWS):
            errors[place] = message
    return errors


def _placed(message: str, index: pd.Index) -> str:
    stand_in, own = (first_row(pd.Series(0, one), np.ones(1, bool)) for one in (_STAND_IN, index))
    message = message.replace(f" (first in {stand_in})", "").replace(stand_in, own)
    return f"{own.capitalize()}: {message}"
