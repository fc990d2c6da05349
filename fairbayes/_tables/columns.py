"""Single columns as checked arrays: numbers, weights, labels and groups."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._rows import Groups
from fairbayes.errors import DataError, DataWarning

MAX_GROUPS = 1000


def listed(values: Iterable[Any], most: int = 6) -> str:
    """The first few values, quoted, for a message."""
    values = list(values)
    shown = ", ".join(repr(plain(value)) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain(value: Any) -> Any:
    """A cell as a Python bool, int, float or str."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    return value if type(value) in (bool, int, float, str) else str(value)


def text_of(value: Any) -> str:
    """A cell's name as a level or group, the same whether 1 was stored as an integer or a float."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def first_row(series: pd.Series, mask: np.ndarray) -> str:
    """The first row under ``mask``, by its index label, for a message."""
    return f"row {plain(series.index[int(np.argmax(mask))])!r}"


def as_series(values: Any, name: str) -> pd.Series:
    """Any one-dimensional container as a Series. A single column counts as one."""
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), None, values.data.astype(object))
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


def check_aligned(**named_vectors: Any) -> None:
    """Refuse vectors that cannot be paired by position: other lengths, or other pandas indexes."""
    parts = [
        (name, part)
        for name, values in named_vectors.items()
        if values is not None
        for part in (values if _is_list_of_vectors(values) else [values])
    ]
    sizes = [(name, _length(part, name)) for name, part in parts]
    for name, size in sizes[1:]:
        if size != sizes[0][1]:
            raise DataError(
                f"{sizes[0][0]} has {counted(sizes[0][1], 'row')} but {name} has {size:,}. "
                "Pass the same rows in each."
            )
    indexed = [(n, part.index) for n, part in parts if isinstance(part, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise DataError(
                f"{indexed[0][0]} and {name} have different indexes, so their rows may not match. "
                "Align them with .loc or .reindex, or pass .to_numpy() to pair them by position."
            )


def _length(values: Any, name: str) -> int:
    if isinstance(values, Mapping) and values:
        return _length(next(iter(values.values())), name)
    if getattr(values, "shape", ()):
        return int(values.shape[0])
    if isinstance(values, Sequence) and not isinstance(values, str):
        return len(values)
    raise DataError(f"{name} is a {type(values).__name__}. Pass one value for each row.")


def _is_list_of_vectors(values: Any) -> bool:
    if not isinstance(values, list | tuple) or not values:
        return False
    return all(len(getattr(part, "shape", ())) == 1 or isinstance(part, list) for part in values)


def as_numbers(values: Any, name: str) -> np.ndarray:
    """Finite float64 values. Text is read only if every cell is a number."""
    series = as_series(values, name)
    if series.dtype.kind in "mMc":
        raise DataError(f"{name} has the type {series.dtype}. Convert it to real numbers.")
    if pd.api.types.is_numeric_dtype(series.dtype):
        numbers = series.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, distinct = factorize(series, name)
        refuse_missing(series, codes < 0, name)
        numbers = parse_numbers(distinct)[codes]
        text = np.isnan(numbers)
        if text.any():
            raise DataError(
                f"{name} must hold numbers, but has {counted(int(text.sum()), 'cell')} of text "
                f"(first {distinct[codes[np.argmax(text)]]!r}, in {first_row(series, text)}). "
                "Correct them, or leave them empty to mark them as missing."
            )
    if not np.isfinite(numbers).all():
        refuse_missing(series, np.isnan(numbers), name)
        infinite = np.isinf(numbers)
        raise DataError(
            f"{name} has {counted(int(infinite.sum()), 'infinite value')} "
            f"(first in {first_row(series, infinite)}). Correct them, or remove those rows."
        )
    return numbers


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


def as_weights(values: Any, n: int, name: str) -> np.ndarray:
    """Frequency weights for ``n`` rows; ones for None."""
    if values is None:
        return np.ones(n)
    series = as_series(values, name)
    weights = as_numbers(series, name)
    if len(weights) != n:
        raise DataError(f"{name} has {len(weights):,} values for {n:,} rows. Pass one for each.")
    if (weights < 0).any():
        raise DataError(
            f"{name} has a negative weight in {first_row(series, weights < 0)}. "
            "A weight says how many times its row occurs: make it 0 or more."
        )
    if n and not weights.any():
        raise DataError(f"{name} is 0 in every row. Give some rows a weight above 0.")
    return weights


def _same(a: Any, b: Any) -> bool:
    return bool(a == b) or text_of(a) == text_of(b)


@dataclass(frozen=True)
class Labels:
    """The user's two labels. ``negative`` is None if only positives were seen."""

    negative: Any
    positive: Any

    def encode(self, values: Any, name: str) -> np.ndarray:
        """1.0 for the positive label and 0.0 for the negative one."""
        series = as_series(values, name)
        codes, distinct = factorize(series, name)
        refuse_missing(series, codes < 0, name)
        others = [value for value in distinct if not _same(value, self.positive)]
        negative = others[0] if self.negative is None and others else self.negative
        for value in others:
            if not _same(value, negative):
                raise DataError(
                    f"{name} holds {value!r} (first in "
                    f"{first_row(series, codes == distinct.index(value))}), but the labels are "
                    f"{negative!r} and {self.positive!r}. Recode it to one of them."
                )
        return np.array([_same(value, self.positive) for value in distinct], dtype=float)[codes]

    def decode(self, positive: np.ndarray) -> np.ndarray:
        """Decisions in the user's own labels."""
        pair = [self.negative, self.positive]
        as_objects = any(label is None or isinstance(label, str) for label in pair)
        labels = np.array(pair, dtype=object if as_objects else None)
        return labels[np.asarray(positive, dtype=bool).view(np.uint8)]


def find_labels(values: Any, positive: Any, name: str, *, require_both: bool = True) -> Labels:
    """The two labels of a column. ``positive`` may be None only for booleans and 0/1."""
    series = as_series(values, name)
    codes, distinct = factorize(series, name)
    refuse_missing(series, codes < 0, name)
    distinct = sorted({text_of(value): value for value in distinct}.values(), key=text_of)
    if not distinct:
        raise DataError(f"{name} has no rows.")
    if len(distinct) > 2:
        raise DataError(
            f"{name} has {len(distinct):,} different values ({listed(distinct)}), but "
            "classification needs two labels. Recode it, or choose a regression loss for a number."
        )
    if len(distinct) == 1 and require_both:
        raise DataError(
            f"{name} has one class: every row is {distinct[0]!r}. Pass rows of both classes."
        )
    if all(not isinstance(value, str) and value in (0, 1) for value in distinct):
        kind = type(distinct[0])
        distinct = [kind(0), kind(1)] if positive is None or positive in (0, 1) else distinct
        positive = kind(1) if positive is None else positive
    if positive is None:
        raise DataError(
            f"{name} has the labels {listed(distinct)}. Say which counts as positive, "
            f"for example positive={distinct[-1]!r}."
        )
    matches = [value for value in distinct if _same(value, positive)]
    others = [value for value in distinct if not _same(value, positive)]
    if not matches and (len(others) == 2 or _folded(others[0]) == _folded(positive)):
        raise DataError(
            f"positive is {plain(positive)!r}, but {name} holds {listed(distinct)}. "
            "Pass one of those."
        )
    return Labels(others[0] if others else None, matches[0] if matches else plain(positive))


def _folded(value: Any) -> str:
    return " ".join(text_of(value).casefold().split())


def warn_of_lookalikes(names: Iterable[str], name: str) -> None:
    """Warn if two names differ only in case or spaces, since they are counted apart."""
    seen: dict[str, str] = {}
    for text in names:
        other = seen.setdefault(_folded(text), text)
        if other != text:
            warnings.warn(
                f"{name} holds both {other!r} and {text!r}, which are counted apart. "
                "If they mean the same, clean the column with .str.strip().str.lower().",
                DataWarning,
                stacklevel=3,
            )
            return


def _group_columns(values: Any, name: str) -> list[tuple[str, pd.Series]]:
    parts: list[Any]
    if isinstance(values, Mapping):
        keys, parts = list(values), list(values.values())
    elif hasattr(values, "columns"):
        keys = list(values.columns)
        by_position = isinstance(values, pd.DataFrame)
        parts = [values.iloc[:, i] if by_position else values[key] for i, key in enumerate(keys)]
    elif _is_list_of_vectors(values):
        keys, parts = list(range(len(values))), list(values)
    elif len(getattr(values, "shape", ())) == 2:
        keys, parts = list(range(values.shape[1])), list(np.asarray(values).T)
    else:
        return [(name, as_series(values, name))]
    if not parts:
        raise DataError(f"{name} has no columns. Pass each row's group.")
    names = [name] if len(parts) == 1 else [f"{name}[{key!r}]" for key in keys]
    check_aligned(**dict(zip(names, parts, strict=False)))
    return [(label, as_series(part, label)) for label, part in zip(names, parts, strict=True)]


def _refuse_many_groups(count: int, name: str) -> None:
    if count > MAX_GROUPS:
        raise DataError(
            f"{name} makes {count:,} groups; the limit is {MAX_GROUPS:,}. If it is a measurement, "
            "cut it into bands with pd.cut; otherwise merge the small groups."
        )


def as_groups(values: Any, name: str, *, known: Sequence[str] | None = None) -> Groups:
    """Groups from one column, or the intersections of several, with sorted names.

    With ``known``, the result has those names, and any other group is an error.
    """
    codes: Any = 0
    keys: list[tuple[str, ...]] = [()]
    for label, series in _group_columns(values, name):
        part, distinct = factorize(series, label)
        refuse_missing(series, part < 0, label)
        _refuse_many_groups(len(distinct), label)
        texts = [text_of(value) for value in distinct]
        warn_of_lookalikes(texts, label)
        if keys == [()]:
            codes, keys = part, [(text,) for text in texts]
            continue
        codes, pairs = pd.factorize(codes * len(texts) + part)
        _refuse_many_groups(len(pairs), name)
        keys = [(*keys[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs]
    found = [" & ".join(key) for key in keys]
    if len(set(found)) < len(set(keys)):
        raise DataError(
            f"Two intersections of {name} would share a name, because a label contains ' & '. "
            "Rename that label."
        )
    names = tuple(sorted(set(found)) if known is None else known)
    position = {text: i for i, text in enumerate(names)}
    unseen = sorted(set(found) - set(names))
    if unseen:
        raise DataError(
            f"{name} holds groups that were not seen in training: {listed(unseen)}. "
            f"The known groups are {listed(names)}. Recode or remove those rows."
        )
    return Groups(np.array([position[text] for text in found], dtype=np.intp)[codes], names)
