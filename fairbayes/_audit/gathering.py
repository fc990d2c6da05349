"""Columns that lie elsewhere, gathered as each partition's distinct rows with their weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._audit.weighting import Weighting
from fairbayes._base.types import Vector
from fairbayes._tables import columns
from fairbayes._tables.chances import read_chances
from fairbayes._tables.table import reduce_columns
from fairbayes._tables.values import as_series, factorize, refuse_missing
from fairbayes.errors import DataError

FEATURES = ("sensitive_features", "control_features")
CHANCES = "group_probabilities"
PERIOD = "period"


@dataclass(frozen=True, eq=False)
class Gathered:
    """Distinct rows, and the weights of each one's copies.

    With f a frequency and s a sampling weight, ``sampled`` sums f s, f s^2 and (f s)^2.
    """

    table: pd.DataFrame
    weighting: Weighting
    sampled: np.ndarray


def gather(
    named: Mapping[str, Any], check: Callable[[pd.Series, str], object], unknown: Sequence[object]
) -> Gathered:
    """``check`` sees each column with over two values, before that multiplies the rows."""
    each = partial(_distinct_rows, list(named), check, unknown)
    return reduce_columns(list(named.values()), each, _join)


def _join(parts: list[Gathered]) -> Gathered:
    table = pd.concat([part.table for part in parts], ignore_index=True)
    # Partitions with different categories would be joined as text, whose spellings get merged.
    table = table.astype(dict.fromkeys(parts[0].table.select_dtypes("category"), "category"))
    weighting = Weighting.stacked([part.weighting for part in parts])
    sampled = np.hstack([part.sampled for part in parts])
    if "clusters" not in table:
        return Gathered(table, weighting, sampled)
    # A cluster may have rows in every partition.
    same = table.groupby(list(table), sort=False, observed=True, dropna=False).ngroup().to_numpy()
    table = table.iloc[np.unique(same, return_index=True)[1]]
    sampled = np.array([np.bincount(same, one) for one in sampled])
    return Gathered(table, weighting.pooled(same, len(table)), sampled)


def _weights(given: Vector | None, n: int, name: str) -> np.ndarray:
    """One partition may weigh nothing, though the whole table may not."""
    if given is not None and not columns.as_numbers(given, name).any():
        return np.zeros(n)
    return columns.as_weights(given, n, name, sampling=name != "weights")


def _distinct_rows(
    names: list[str],
    check: Callable[[pd.Series, str], object],
    unknown: Sequence[object],
    *parts: Any,
) -> Gathered:
    named = dict(zip(names, parts, strict=True))
    columns.check_aligned(**named)
    weights, sampling = (
        _weights(named.pop(name, None), len(parts[0]), name)
        for name in ("weights", "sampling_weights")
    )
    table: dict[str, pd.Series] = {}
    # The groups come first, so that their number is known before scores multiply the patterns.
    for name, part in sorted(named.items(), key=lambda item: not item[0].startswith(FEATURES)):
        if name.startswith(FEATURES):
            table |= dict(columns.group_columns(part, name))
        elif name == CHANCES:
            table |= {f"{name}:{group}": one for group, one in read_chances(part).items()}
        else:
            table[name] = as_series(part, name)
    patterns: Any = 0
    for name, column in table.items():
        if unknown and name.startswith(FEATURES[0]):
            table[name] = column = columns.mark_unknown(column, unknown, name)
        codes, distinct = factorize(column, name)
        if name != "y_true" or PERIOD not in table:  # With periods, outcomes may come later.
            refuse_missing(column, codes < 0, name)
        if len(distinct) > 2:
            check(column, name)
        patterns = pd.factorize(patterns * (len(distinct) + 1) + codes)[0]
        # Spellings are merged later, so there may be more patterns than groups.
        if name.startswith(FEATURES) and patterns.max() > 4 * columns.MAX_GROUPS:
            raise DataError(
                f"{name.partition('[')[0]} makes more than {columns.MAX_GROUPS:,} groups. If it is "
                "a measurement, cut it into bands; otherwise merge the small groups."
            )
    example = np.empty(patterns.max() + 1, dtype=np.intp)
    example[patterns] = np.arange(len(patterns))
    frame = pd.DataFrame({name: column.array[example] for name, column in table.items()})
    sampled = np.zeros((3, 0))
    if {"clusters", "sampling_weights"} & set(names):
        total = weights * sampling
        sampled = np.array([np.bincount(patterns, total * one) for one in (1, sampling, total)])
    return Gathered(frame, Weighting.of(weights * (sampling > 0), patterns, len(frame)), sampled)
