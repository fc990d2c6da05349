"""Columns that the reader left as text because of a few stray cells."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from fairbayes._tables.spelling import spelling_key
from fairbayes._tables.values import factorize, parse_numbers

_TRUTH = {"true": True, "false": False}


def with_truth_values(table: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """With the words true and false read in these columns, so that only the strays are text."""
    table = table.copy(deep=False)
    for position, codes, cells in _text_columns(table, names):
        read = [_TRUTH.get(str(cell).lower(), cell) for cell in cells]
        if read != cells:
            table.isetitem(position, np.array([*read, None], dtype=object)[codes])
    return table


def with_numbers(table: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """With each of these columns as numbers or truth values, if its strays are gone."""
    table = table.copy(deep=False)
    for position, codes, cells in _text_columns(table, names):
        if all(isinstance(cell, bool) for cell in cells):
            table.isetitem(position, table.iloc[:, position].infer_objects().array)
        elif not np.isnan(numbers := parse_numbers(cells)).any():
            is_whole = codes.min() >= 0 and all(str(cell).lstrip("-").isdecimal() for cell in cells)
            values = (
                np.array([int(str(c)) for c in cells]) if is_whole else np.append(numbers, np.nan)
            )
            table.isetitem(position, values[codes])
    return table


def _text_columns(
    table: pd.DataFrame, names: Collection[str]
) -> Iterator[tuple[int, np.ndarray, list[object]]]:
    """The position of each, with its rows' codes and its distinct cells."""
    wanted = set(map(spelling_key, names))
    for position, (name, column) in enumerate(list(table.items())):
        is_text = column.dtype == object or isinstance(column.dtype, pd.StringDtype)
        if is_text and spelling_key(str(name)) in wanted:
            yield position, *factorize(column, f"Column {name!r}")
