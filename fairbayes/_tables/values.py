"""The values in a column: which are missing, and which are the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._base.messages import counted, listed, plain, warn
from fairbayes._base.types import Frame, Vector
from fairbayes._tables import spelling
from fairbayes.errors import DataError


def text_of(value: object) -> str:
    """A cell's name as a level or group, the same whether 1 was stored as an integer or a float."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def first_row(series: pd.Series, mask: np.ndarray) -> str:
    """The first row under ``mask``, by its index label, for a message."""
    unit = "line" if series.index.name == "line" else "row"
    return f"{unit} {plain(series.index[int(np.argmax(mask))])!r}"


def as_series(values: Vector | Frame, name: str) -> pd.Series:
    """Any one-dimensional container as a Series. A single column counts as one."""
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()  # A masked cell becomes None.
    # Without dtype=object, NumPy would turn the NaN in ["a", nan] into the text "nan".
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        got = f"has shape {array.shape}" if array.ndim else f"is a {type(values).__name__}"
        raise DataError(f"{name} {got}. Pass one value for each row.")
    return pd.Series(array, copy=False).infer_objects()


def factorize(series: pd.Series, name: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's index into the distinct values; -1 where it is missing or blank text."""
    try:
        codes, uniques = pd.factorize(series)
    except TypeError as error:
        raise DataError(
            f"{name} holds lists or other containers. Give it one number or label a row."
        ) from error
    values = [plain(value) for value in uniques]
    kept = [i for i, value in enumerate(values) if not isinstance(value, str) or value.strip()]
    if len(kept) == len(values):
        return codes, values
    renumbered = np.full(len(values) + 1, -1)
    renumbered[kept] = np.arange(len(kept))
    return renumbered[codes], [values[i] for i in kept]


def is_missing(series: pd.Series, name: str) -> np.ndarray:
    """Where a column holds None, NaN, pd.NA or blank text."""
    if pd.api.types.is_numeric_dtype(series.dtype):
        return series.isna().to_numpy()
    return factorize(series, name)[0] < 0


def refuse_missing(
    series: pd.Series, mask: np.ndarray, name: str, remedy: str = "or remove those rows"
) -> None:
    if mask.any():
        raise DataError(
            f"{name} has {counted(int(mask.sum()), 'missing value')} "
            f"(first in {first_row(series, mask)}). Fill them, {remedy}."
        )


def parse_numbers(values: Sequence[Any]) -> np.ndarray:
    """Each value as a float, or NaN if it is not a number."""
    numbers = np.full(len(values), np.nan)
    for i, value in enumerate(values):
        try:
            # Python reads "18_25" as 1825, which no table means.
            numbers[i] = np.nan if isinstance(value, str) and "_" in value else float(value)
        except ValueError:
            continue
    return numbers


def spelling_key(value: object) -> str:
    """What is left of a cell's text without case, stray spaces and Unicode variants."""
    return spelling.spelling_key(text_of(value))


def distinct_values(series: pd.Series, name: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's index into the distinct values, none missing, with spelling variants merged.

    A categorical column is taken at its word, which is how a user keeps "a" and "A" apart.
    """
    codes, values = factorize(series, name)
    refuse_missing(series, codes < 0, name)
    if series.dtype.kind in "biuf":
        return codes, values
    key = text_of if isinstance(series.dtype, pd.CategoricalDtype) else spelling_key
    variants = defaultdict(list)
    for i, value in enumerate(values):
        variants[key(value)].append(i)
    counts = np.bincount(codes, minlength=len(values))
    renumbered = np.empty(len(values), dtype=np.intp)
    merged, respelled = [], []
    for code, members in enumerate(variants.values()):
        usual = values[min(members, key=lambda i: (-counts[i], text_of(values[i])))]
        merged.append(usual.strip() if isinstance(usual, str) and key is not text_of else usual)
        renumbered[members] = code
        if len({text_of(values[i]) for i in members}) > 1:
            respelled.append(f"{listed((values[i] for i in members), 4)} as {merged[-1]!r}")
    if respelled:
        warn(
            f"{name} spells a value in several ways: reading {'; '.join(respelled[:3])}. Clean "
            'the column, or give it .astype("category") to keep them apart.'
        )
    return renumbered[codes], merged
