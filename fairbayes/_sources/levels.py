"""A new table's columns, spelled and typed as the user's code met them in training.

Such code seldom fails on a value that it does not know: it gives it no effect.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from fairbayes._base.messages import plain
from fairbayes._tables.columns import as_numbers
from fairbayes._tables.levels import level_codes
from fairbayes._tables.values import first_row, text_of
from fairbayes.errors import DataError

Level: TypeAlias = bool | int | float | str

# Text with more different values than this, most of which occur once, is free text and no category.
_MOST_SINGLE_LEVELS = 1000


def is_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) == "string"


def levels_in(frame: pd.DataFrame, groupings: Collection[str] = ()) -> dict[str, tuple[Level, ...]]:
    """The values of each column of categories, truth values or text, and of the ``groupings``."""
    levels: dict[str, tuple[Level, ...]] = {}
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = column.cat.categories
        elif pd.api.types.is_bool_dtype(column):
            values = pd.Index([False, True])
        elif name in groupings or is_text(column):
            values = pd.Index(column.dropna().unique()).sort_values()
            if name not in groupings and len(values) > max(_MOST_SINGLE_LEVELS, len(frame) / 2):
                continue
        else:
            continue
        levels[str(name)] = tuple(map(plain, values))
    return levels


def codes_of(column: pd.Series, levels: Sequence[Level]) -> np.ndarray:
    """Each row's position in ``levels``, or -1 for a new one."""
    return level_codes(column, [text_of(level) for level in levels], f"Column {column.name!r}")


def as_in_training(
    column: pd.Series, example: pd.Series, levels: Sequence[Level] | None
) -> pd.Series:
    """``example`` has the training column's type. New levels come after a category's own."""
    if levels is not None:
        return _with_levels(column, example, levels)
    if example.dtype.kind in "iuf" and column.dtype.kind not in "iub":
        is_numeric = column.dtype.kind == "f"
        numbers = column if is_numeric else _as_numbers(column)
        is_whole = example.dtype.kind != "f" and (numbers.abs() < 2**53).all()
        return numbers.astype("int64") if is_whole and (numbers % 1 == 0).all() else numbers
    if example.dtype.kind == "M" and column.dtype.kind != "M":
        times = pd.to_datetime(column.astype(str), format="ISO8601", errors="coerce")
        _refuse(column, times.isna().to_numpy(), "times", "write them as 2024-12-31")
        return times
    if is_text(example) and column.dtype.kind in "iu":  # Leading zeros may be gone.
        _refuse(column, np.ones(len(column), dtype=bool), "text", "read the column as text")
    return column


def _as_numbers(column: pd.Series) -> pd.Series:
    numbers = as_numbers(column, f"Column {column.name!r}")
    if (np.abs(numbers) >= 2**53).any():  # A float would change a long code's last digits.
        return pd.to_numeric(column.astype(object))
    return pd.Series(numbers, column.index, name=column.name)


def _with_levels(column: pd.Series, example: pd.Series, levels: Sequence[Level]) -> pd.Series:
    codes, known = codes_of(column, levels), list(levels)
    is_new = codes < 0
    if pd.api.types.is_bool_dtype(example):
        _refuse(column, is_new, "truth values", "write them as True and False")
    # An interval or a date is known by its text alone, so the table's own object stands for it.
    met, rows = np.unique(codes, return_index=True)
    for code, value in zip(met, column.iloc[rows], strict=True):
        if code >= 0 and not isinstance(value, Level | np.generic) and plain(value) == known[code]:
            known[code] = value
    are_text = all(isinstance(level, str) for level in levels)
    new_codes, new = pd.factorize(column[is_new].astype(object).map(text_of if are_text else plain))
    codes[is_new] = len(known) + new_codes
    values = pd.Index([*known, *new], dtype=object).infer_objects()
    if isinstance(example.dtype, pd.CategoricalDtype):
        categories = pd.Categorical.from_codes(codes, values, example.cat.ordered)
        return pd.Series(categories, column.index)
    return pd.Series(values[codes], column.index)


def _refuse(column: pd.Series, wrong: np.ndarray, kind: str, remedy: str) -> None:
    if wrong.any():
        raise DataError(
            f"Column {column.name!r} held {kind} in training, but has "
            f"{plain(column.iloc[int(np.argmax(wrong))])!r} in {first_row(column, wrong)}. Correct "
            f"such cells: {remedy}."
        )
