"""Single columns as checked arrays: numbers, weights, labels and groups."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray

from fairbayes._base.messages import counted, listed, plain, warn
from fairbayes._base.rows import UNKNOWN, Groups
from fairbayes._base.types import GroupColumns, Label, UnknownValues, Vector
from fairbayes._tables.levels import level_codes, position_of
from fairbayes._tables.table import ELSEWHERE, has_no_fixed_order
from fairbayes._tables.values import (
    as_series,
    distinct_values,
    factorize,
    first_row,
    parse_numbers,
    refuse_missing,
    text_of,
)
from fairbayes.errors import DataError, ParameterError

MAX_GROUPS = 1000
_MOST_CODES = 20


def check_aligned(**named_vectors: GroupColumns | None) -> None:
    """Refuse vectors that cannot be paired by position: other lengths, or other pandas indexes."""
    parts = [
        (name, part)
        for name, values in named_vectors.items()
        if values is not None
        for part in vectors_in(values)
    ]
    shuffled = [name for name, part in parts if has_no_fixed_order(part)]
    if len(shuffled) > 1:
        raise DataError(
            f"{shuffled[0]} and {shuffled[1]} come from a merge or shuffle of {ELSEWHERE}, so each "
            "would be computed in an order of its own. Take them from table.compute()."
        )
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
    if getattr(values, "shape", ()):
        return int(values.shape[0])
    if _is_vector(values) or (isinstance(values, Sequence) and not isinstance(values, str)):
        return len(values)
    raise DataError(f"{name} is a {type(values).__name__}. Pass one value for each row.")


def _is_list_of_vectors(values: object) -> bool:
    if not isinstance(values, list | tuple) or not values:
        return False
    if not all(_is_vector(part) for part in values):
        return False
    # Plain lists that are shorter than the list of them are rows: nobody has more columns.
    is_plain = isinstance(values[0], list | tuple | np.ndarray)
    return not is_plain or len(values) <= len(values[0])


def _is_vector(values: object) -> bool:
    if hasattr(values, "shape"):
        return len(values.shape) == 1
    return isinstance(values, list | tuple) or hasattr(values, "__array__")


def vectors_in(values: Any) -> list[Any]:
    """The columns of a dict or list of them. Anything else counts as one."""
    if isinstance(values, Mapping) and values:
        return list(values.values())
    return list(values) if _is_list_of_vectors(values) else [values]


def as_numbers(values: Vector, name: str) -> np.ndarray:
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
                "Correct them, remove those rows, or empty them and pass missing='drop'."
            )
    if not np.isfinite(numbers).all():
        refuse_missing(series, np.isnan(numbers), name)
        infinite = np.isinf(numbers)
        raise DataError(
            f"{name} has {counted(int(infinite.sum()), 'infinite value')} "
            f"(first in {first_row(series, infinite)}). Correct them, or remove those rows."
        )
    return numbers


def as_weights(values: Vector | None, n: int, name: str, *, sampling: bool = False) -> np.ndarray:
    """Frequency weights for ``n`` rows, or ``sampling`` weights; ones for None."""
    if values is None:
        return np.ones(n)
    series = as_series(values, name)
    weights = as_numbers(series, name)
    if len(weights) != n:
        raise DataError(f"{name} has {len(weights):,} values for {n:,} rows. Pass one for each.")
    if (weights < 0).any():
        meaning = "people its row stands for" if sampling else "times its row occurs"
        raise DataError(
            f"{name} has a negative weight in {first_row(series, weights < 0)}. "
            f"A weight says how many {meaning}: make it 0 or more."
        )
    if n and not weights.any():
        raise DataError(f"{name} is zero in every row. Give some rows a weight above zero.")
    return weights


def as_clusters(values: Vector, name: str) -> np.ndarray:
    """An integer for each row, the same for rows with the same id. It holds within this column."""
    series = as_series(values, name)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iu":
        return series.to_numpy()
    try:
        codes, ids = pd.factorize(series)
    except TypeError as error:
        raise DataError(f"{name} holds lists or other containers. Give it one id a row.") from error
    if ids.dtype.kind in "OU":  # Spaces count for nothing, and 7 and "7" are one id.
        is_text = pd.api.types.is_string_dtype(ids)
        texts = pd.Series(ids if is_text else list(map(text_of, ids)), dtype="string[pyarrow]")
        bare = texts.str.strip()
        if not is_text or (bare != texts).any() or (bare == "").any():
            codes = np.append(pd.factorize(bare.mask(bare == ""))[0], -1)[codes]
    refuse_missing(series, codes < 0, name, "with an id of its own for a row that stands alone")
    return codes


def warn_of_light_weights(total: float, name: str) -> None:
    """Warn of weights that were normalised: as frequencies they leave no sample."""
    if total < 2:
        warn(
            f"{name} add up to {total:.3g}, so all the rows together count as about one row or "
            "less: a weight says how many times its row occurs. Divide them by their mean."
        )


@dataclass(frozen=True)
class Labels:
    """The user's two labels. ``negative`` is None if only positives were seen."""

    negative: Any
    positive: Any

    def encode(self, values: Vector, name: str) -> np.ndarray:
        """1.0 for the positive label and 0.0 for the negative one."""
        series = as_series(values, name)
        negative, positive = self.negative, text_of(self.positive)
        if negative is None:
            negative = plain(next(iter(series[level_codes(series, [positive], name) < 0]), ""))
        codes = level_codes(series, [text_of(negative), positive], name, may_be_new=False)
        if (unknown := codes < 0).any():
            raise DataError(
                f"{name} holds {plain(series[unknown].iloc[0])!r} (first in "
                f"{first_row(series, unknown)}), but the labels are "
                f"{negative!r} and {self.positive!r}. Recode it to one of them."
            )
        return codes.astype(np.float64)

    def decode(self, positive: np.ndarray) -> np.ndarray:
        """Decisions in the user's own labels."""
        pair = [self.negative, self.positive]
        as_objects = any(label is None or isinstance(label, str) for label in pair)
        labels = np.array(pair, dtype=object if as_objects else None)
        return labels[np.asarray(positive, dtype=bool).view(np.uint8)]


def find_labels(
    values: Vector, positive: Label | None, name: str, *, require_both: bool = True
) -> Labels:
    """The two labels of a column. ``positive`` may be None only for booleans and 0/1."""
    if positive is not None and np.ndim(positive):
        raise DataError(
            f"positive is {positive!r}. Pass one label; recode the column if it has more."
        )
    distinct = sorted(distinct_values(as_series(values, name), name)[1], key=text_of)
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
        # A column of ones may be of the labels 1 and 2, but booleans have no third value.
        if kind is bool or positive is None or positive in (0, 1):
            distinct = [kind(0), kind(1)]
        positive = kind(1) if positive is None else positive
    if positive is None:
        raise DataError(
            f"{name} has the labels {listed(distinct)}. Say which counts as positive, "
            f"with {' or '.join(f'positive={label!r}' for label in distinct)}."
        )
    found = position_of(positive, [text_of(value) for value in distinct])
    if found < 0 and len(distinct) == 2:
        raise DataError(
            f"positive is {plain(positive)!r}, but {name} holds {listed(distinct)}. "
            "Pass one of those."
        )
    positive = distinct.pop(found) if found >= 0 else plain(positive)
    return Labels(distinct[0] if distinct else None, positive)


def group_columns(values: Any, name: str) -> list[tuple[str, pd.Series]]:
    """Each attribute of the rows' groups, with its name for messages."""
    keys: list[Any]
    if isinstance(values, Mapping):
        keys, parts = list(values), list(values.values())
    elif hasattr(values, "columns"):
        keys = list(values.column_names if isinstance(values, pa.Table) else values.columns)
        by_position = isinstance(values, pd.DataFrame)
        parts = [values.iloc[:, i] if by_position else values[key] for i, key in enumerate(keys)]
    elif _is_list_of_vectors(values):
        parts = [column for part in values for column in _attributes(part, name)]
        keys = list(range(len(parts)))
    else:
        parts = _attributes(values, name)
        keys = list(range(len(parts)))
    if not parts:
        raise DataError(f"{name} has no columns. Pass each row's group.")
    names = [name] if len(parts) == 1 else [f"{name}[{key!r}]" for key in keys]
    if len(parts) > 1:
        check_aligned(**dict(zip(names, parts, strict=True)))
    return [(label, as_series(part, label)) for label, part in zip(names, parts, strict=True)]


def unknown_values(unknown: UnknownValues) -> list[object]:
    """The option ``unknown``, which may be one value or several, as a list."""
    if unknown is None:
        return []
    is_one = isinstance(unknown, str) or not isinstance(unknown, Iterable)
    values: list[object] = [unknown] if is_one else list(cast(Iterable[object], unknown))
    # A column that marks the rows would be read as the values True and False.
    if sum(map(pd.api.types.is_bool, values)) > 2 or not all(map(pd.api.types.is_scalar, values)):
        raise ParameterError(
            'unknown lists the values that mean "not known", as in unknown=[None, "Declined"].'
        )
    return values


def mark_unknown(series: pd.Series, unknown: Sequence[object], name: str) -> pd.Series:
    """The column with one label for all its values in ``unknown``. None means any missing one."""
    codes, values = factorize(series, name)
    named = [one for one in unknown if not (pd.isna(one) or one == "")]
    texts = tuple(dict.fromkeys(map(text_of, named)))
    is_marked = [position_of(value, texts) >= 0 for value in values]
    marked = np.array([*is_marked, len(named) < len(unknown)])[codes]
    if not marked.any():
        return series
    if not isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    elif UNKNOWN not in series.cat.categories:
        series = series.cat.add_categories([UNKNOWN])
    return series.mask(marked, UNKNOWN)


def _attributes(values: Any, name: str) -> list[Any]:
    """The columns of anything with an entry for each row: several, if the entries have parts."""
    if isinstance(values, pd.MultiIndex):
        return [values.get_level_values(level) for level in range(values.nlevels)]
    if not isinstance(values, list | tuple | pd.Series | pd.Index | ExtensionArray):
        array = np.asanyarray(values)
        if array.dtype.names:
            return [array[field] for field in array.dtype.names]
        if array.ndim == 2:
            return list(array.T)
        if array.ndim == 0:
            return [values]
        values = array
    if not (len(values) and all(map(_is_vector, values))):
        return [values]
    if len({len(row) for row in values}) > 1:
        raise DataError(
            f"{name} holds lists of different lengths. Pass a DataFrame with a column for each "
            "attribute."
        )
    columns = [as_series(column, name) for column in zip(*values, strict=True)]
    return [one.set_axis(values.index) if isinstance(values, pd.Series) else one for one in columns]


def _refuse_many_groups(count: int, name: str) -> None:
    if count > MAX_GROUPS:
        raise DataError(
            f"{name} makes {count:,} groups; the limit is {MAX_GROUPS:,}. If it is a measurement, "
            "cut it into bands with pd.cut; otherwise merge the small groups."
        )


def warn_of_measurements(values: GroupColumns, name: str) -> None:
    """Warn of a column of groups that has so many numbers that it is probably a measurement."""
    for label, series in group_columns(values, name):
        if series.dtype.kind in "iuf" and series.nunique() > _MOST_CODES:
            warn(
                f"{label} makes a group of each of its {series.nunique():,} numbers. If it is a "
                "measurement, cut it into bands with pd.cut; if these are codes, give it "
                '.astype("category").'
            )


def _in_order(keys: list[tuple[str, ...]], columns: list[pd.Series]) -> list[str]:
    """The groups' names, sorted as text except where a column's categories have an order."""
    orders = [
        {text_of(level): rank for rank, level in enumerate(column.cat.categories)}
        if getattr(column.dtype, "ordered", False) and column.dtype == "category"
        else {}
        for column in columns
    ]

    def place(key: tuple[str, ...]) -> list[int | str]:
        return [order.get(text, text) for order, text in zip(orders, key, strict=True)]

    return [" & ".join(key) for key in sorted(set(keys), key=place if any(orders) else " & ".join)]


def labels_in(names: Sequence[str], n_columns: int) -> list[list[str]]:
    """Each column's labels, from the names of their intersections."""
    parts = [name.split(" & ", n_columns - 1) for name in names]
    return [list(dict.fromkeys(p[i] for p in parts if i < len(p))) for i in range(n_columns)]


def _as_known(series: pd.Series, labels: list[str], name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the known labels, and then into any other values."""
    codes = level_codes(series, labels, name)
    others, values = factorize(series[codes < 0], name)
    codes[codes < 0] = len(labels) + others
    present, texts = np.bincount(codes) > 0, [*labels, *map(text_of, values)]
    return (present.cumsum() - 1)[codes], [texts[i] for i in np.flatnonzero(present)]


def as_groups(
    values: GroupColumns,
    name: str,
    *,
    known: Sequence[str] | None = None,
    unknown: Sequence[object] = (),
) -> Groups:
    """Groups from one column, or the intersections of several, with their names in order.

    With ``known``, the result has those names, and any other group is an error. ``unknown`` is
    as for ``mark_unknown``.
    """
    codes: Any = 0
    keys: list[tuple[str, ...]] = [()]
    labelled = group_columns(values, name)
    if unknown:
        labelled = [(label, mark_unknown(one, unknown, label)) for label, one in labelled]
    for i, (label, series) in enumerate(labelled):
        if known is None:
            part, distinct = distinct_values(series, label)
        else:
            part, distinct = _as_known(series, labels_in(known, len(labelled))[i], label)
        _refuse_many_groups(len(distinct), label)
        texts = [text_of(value) for value in distinct]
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
    names = tuple(_in_order(keys, [series for _, series in labelled]) if known is None else known)
    position = np.array([position_of(text, names) for text in found], dtype=np.intp)
    unseen = sorted(text for text, i in zip(found, position, strict=True) if i < 0)
    if unseen:
        raise DataError(
            f"{name} holds groups that were not seen in training: {listed(unseen)}. "
            f"The known groups are {listed(names)}. Recode or remove those rows."
        )
    columns = names_of_columns(values)
    return Groups(position[codes], names, columns=columns if len(columns) == len(labelled) else ())


def names_of_columns(values: Any) -> tuple[str, ...]:
    """Those of the columns of groups, if each has one."""
    keys: Any = [getattr(values, "name", None)]
    if isinstance(values, Mapping):
        keys = values
    elif isinstance(values, pd.MultiIndex):
        keys = values.names
    elif hasattr(values, "columns"):
        keys = values.column_names if isinstance(values, pa.Table) else values.columns
    elif _is_list_of_vectors(values):
        keys = [getattr(part, "name", None) for part in values]
    elif isinstance(values, np.ndarray) and values.dtype.names:
        keys = values.dtype.names
    is_named = all(isinstance(key, str) and key for key in keys) and len(set(keys)) == len(keys)
    return tuple(keys) if is_named else ()


def in_strata(
    groups: Groups, control: GroupColumns | None, name: str, *, known: Sequence[str] | None = None
) -> Groups:
    """``groups`` within the strata of one column or the intersections of several, if any.

    With ``known``, the strata have those names, and any other is an error.
    """
    if control is None:
        return groups
    strata = as_groups(control, name, known=known)
    if len(strata.names) * len(groups.names) > MAX_GROUPS:
        raise DataError(
            f"{name} makes {len(strata.names):,} strata, each with {len(groups.names):,} groups; "
            f"the limit is {MAX_GROUPS:,} in all. If it is a measurement, cut it into bands with "
            "pd.cut; otherwise merge the small strata."
        )
    return groups.within(strata)
