"""The columns that anyone's predictions come with, checked, from memory or from Dask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed
from fairbayes._base.rows import Groups
from fairbayes._base.types import GroupColumns, Label, Vector
from fairbayes._tables import columns
from fairbayes._tables.partitions import is_dask, reduce_partitions
from fairbayes._tables.values import as_series, distinct_values, factorize, refuse_missing
from fairbayes.errors import DataError

_FEATURES = ("sensitive_features", "control_features")


@dataclass(frozen=True, eq=False)
class Inputs:
    """``vectors`` are the outcomes and predictions, by name and as they were given."""

    vectors: dict[str, Any]
    groups: Groups
    weights: np.ndarray
    weighted: bool


def read_inputs(
    vectors: Mapping[str, Vector | None],
    sensitive: GroupColumns,
    control: GroupColumns | None,
    weights: Vector | None,
    *,
    labels: Sequence[str],
) -> Inputs:
    """Check that the columns pair up, and read the groups. Only ``y_true`` may be None.

    Dask columns come back as their distinct rows, each with its total weight. ``labels`` names the
    vectors that must have two values, so that a column of scores is refused before it is gathered.
    """
    for name, values in {**vectors, "sensitive_features": sensitive}.items():
        if values is None and name != "y_true":
            raise DataError(f"{name} is None. Pass one value for each row.")
    given = {name: values for name, values in vectors.items() if values is not None}
    named: dict[str, Any] = {**given} if weights is None else {**given, "weights": weights}
    for role, features in zip(_FEATURES, (sensitive, control), strict=True):
        parts = [] if features is None else columns.vectors_in(features)
        named |= {f"{role}[{i}]" if len(parts) > 1 else role: one for i, one in enumerate(parts)}
    in_memory = [name for name, values in named.items() if not is_dask(values)]
    if len(in_memory) == len(named):
        return _in_memory(given, sensitive, control, weights)
    if in_memory:
        raise DataError(
            f"Some columns are Dask collections, but {in_memory[0]} is not, so their rows cannot "
            "be paired. Take them all from one Dask DataFrame."
        )
    each = partial(_distinct_rows, list(named), labels)
    parts = reduce_partitions(list(named.values()), each, _join)
    table = pd.concat(parts, ignore_index=True)
    # Partitions with different categories would be joined as text, whose spellings get merged.
    table = table.astype(dict.fromkeys(parts[0].select_dtypes("category"), "category"))
    groups, strata = (table.filter(regex=f"^{role}") for role in _FEATURES)
    given = {name: table[name] for name in given}
    inputs = _in_memory(given, groups, None if control is None else strata, table["weights"])
    return replace(inputs, weighted=bool(table["weighted"].any()))


def _in_memory(
    vectors: dict[str, Any],
    sensitive: GroupColumns,
    control: GroupColumns | None,
    weights: Vector | None,
) -> Inputs:
    columns.check_aligned(
        **vectors, sensitive_features=sensitive, control_features=control, weights=weights
    )
    name, values = list(vectors.items())[-1]
    if not len(cast(Sized, values)):
        raise DataError(f"{name} has no rows. Pass the predictions to audit.")
    groups = columns.as_groups(sensitive, "sensitive_features")
    if len(groups.names) < 2:
        raise DataError(
            f"sensitive_features has one group: every row is {groups.names[0]!r}. An audit "
            "compares groups, so pass rows of two or more."
        )
    groups = columns.in_strata(groups, control, "control_features")
    frequencies = columns.as_weights(weights, len(groups.codes), "weights")
    for role, features in zip(_FEATURES, (sensitive, control), strict=True):
        if features is not None:
            columns.warn_of_measurements(features, role)
    columns.warn_of_light_weights(frequencies.sum(), "The weights")
    return Inputs(vectors, groups, frequencies, bool((frequencies != 1).any()))


def two_values(values: Vector, name: str) -> pd.Series:
    """The column, complete and with at most two labels, each in one spelling."""
    series = as_series(values, name)
    codes, distinct = distinct_values(series, name)
    if len(distinct) > 2:
        remedy = (
            "If they are scores, cut them first, as in scores >= 0.5, or use fb.audit_scores."
            if name != "y_true" and not isinstance(distinct[0], str)
            else "Recode it to two."
        )
        raise DataError(
            f"{name} has {len(distinct):,} different values ({listed(distinct)}), but an "
            f"audit needs two labels. {remedy}"
        )
    return pd.Series(pd.Categorical.from_codes(codes, distinct), series.index)


def read_outcomes(y_true: Vector, positive: Label | None) -> tuple[np.ndarray, columns.Labels]:
    """Outcomes as 0 and 1, and their labels."""
    y_true = two_values(y_true, "y_true")
    labels = columns.find_labels(y_true, positive, "y_true", require_both=False)
    return labels.encode(y_true, "y_true"), labels


def read_decisions(
    y_true: Vector | None, said: Mapping[str, Vector], positive: Label | None
) -> tuple[np.ndarray | None, list[np.ndarray], Label]:
    """Outcomes and each column of decisions as 0 and 1, and the positive label."""
    said = {name: two_values(values, name) for name, values in said.items()}
    if y_true is None:
        found = {
            name: columns.find_labels(values, positive, name, require_both=False)
            for name, values in said.items()
        }
        decisions = [found[name].encode(values, name) for name, values in said.items()]
        return None, decisions, next(iter(found.values())).positive
    outcomes, labels = read_outcomes(y_true, positive)
    return outcomes, [_encode(one, labels, name) for name, one in said.items()], labels.positive


def _encode(said: Any, labels: columns.Labels, name: str) -> np.ndarray:
    if said.cat.categories.dtype.kind != "b" or isinstance(labels.positive, bool):
        return labels.encode(said, name)
    if labels.positive == 0 and labels.negative in (1, None):
        raise DataError(
            f"{name} holds booleans and the positive label is 0, so True could mean the label 1 or "
            f"a positive decision. Pass {name} in the labels of y_true."
        )
    return said.to_numpy(dtype=bool).astype(float)


def _distinct_rows(names: list[str], labels: Sequence[str], *parts: Any) -> list[pd.DataFrame]:
    """One partition as its distinct rows, each with its total weight."""
    named = dict(zip(names, parts, strict=True))
    columns.check_aligned(**named)
    weights = np.ones(len(parts[0]))
    if (given := named.pop("weights", None)) is not None:
        weights = columns.as_numbers(given, "weights")
        if weights.any():  # One partition may weigh nothing, though the whole table may not.
            columns.as_weights(given, len(weights), "weights")
    table: dict[str, pd.Series] = {}
    # The groups come first, so that their number is known before scores multiply the patterns.
    for name, part in sorted(named.items(), key=lambda item: not item[0].startswith(_FEATURES)):
        if part.ndim == 1 or not name.startswith(_FEATURES):
            table[name] = as_series(part, name)
        else:
            table |= {f"{name}[{key!r}]": column for key, column in part.items()}
    patterns: Any = 0
    for name, column in table.items():
        codes, distinct = factorize(column, name)
        refuse_missing(column, codes < 0, name)
        if name in labels and len(distinct) > 2:
            two_values(column, name)
        patterns = pd.factorize(patterns * len(distinct) + codes)[0]
        # Spellings are merged later, so there may be more patterns than groups.
        if name.startswith(_FEATURES) and patterns.max() > 4 * columns.MAX_GROUPS:
            raise DataError(
                f"{name.partition('[')[0]} makes more than {columns.MAX_GROUPS:,} groups. If it is "
                "a measurement, cut it into bands; otherwise merge the small groups."
            )
    example = np.empty(patterns.max() + 1, dtype=np.intp)
    example[patterns] = np.arange(len(patterns))
    frame = pd.DataFrame({name: column.array[example] for name, column in table.items()})
    return [frame.assign(weights=np.bincount(patterns, weights), weighted=(weights != 1).any())]


def _join(lists: list[list[pd.DataFrame]]) -> list[pd.DataFrame]:
    return [frame for frames in lists for frame in frames]
