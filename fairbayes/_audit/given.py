"""The audit of anyone's predictions."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from fairbayes._audit.result import Audit
from fairbayes._base import checks
from fairbayes._base.messages import listed
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import GroupColumns, Label, Vector
from fairbayes._fairness.counts import count_decisions
from fairbayes._tables import columns
from fairbayes._tables.partitions import is_dask, reduce_partitions
from fairbayes._tables.values import as_series, distinct_values, factorize, refuse_missing
from fairbayes.errors import DataError


def audit(
    y_true: Vector | None,
    y_pred: Vector,
    *,
    sensitive_features: GroupColumns,
    positive: Label | None = None,
    weights: Vector | None = None,
    prob: float = 0.95,
    random_seed: Seed = 0,
) -> Audit:
    """Compare any classifier's decisions between groups, with intervals.

    A rate of x in m rows gets the Jeffreys interval, from Beta(x + 1/2, m - x + 1/2), or Clopper
    and Pearson's if x or m - x is under 2. The intervals describe the population that the rows
    were sampled from, provided that the classifier was not fitted to them.

    Parameters
    ----------
    y_true : array-like or None
        The outcomes, with two labels. Without them there are only selection rates.
    y_pred : array-like
        The decisions: the same labels, or booleans with True for the positive label.
    sensitive_features : array-like, DataFrame or list of array-like
        Each row's group. Several columns, or a tuple for each row, mean their intersections.
    positive : optional
        The label that counts as positive. Optional for booleans and 0/1.
    weights : array-like, optional
        Frequency weights: 2 means the row twice.
    prob : float
        The probability of each interval.
    random_seed : int, Generator, RandomState or None
        Fixed by default, so that the same data give the same report.

    Returns
    -------
    Audit

    Notes
    -----
    The columns may all come from one Dask DataFrame, and are then counted partition by partition.

    Examples
    --------
    >>> y_true = [0] * 200
    >>> y_pred = [1] * 40 + [0] * 60 + [1] * 10 + [0] * 90
    >>> result = audit(y_true, y_pred, sensitive_features=["a"] * 100 + ["b"] * 100)
    >>> [round(value, 1) for value in result.gap("false_positive_rate")]
    [0.3, 0.2, 0.4]
    """
    prob, seed = checks.fraction("prob", prob), as_seed(random_seed)
    if y_pred is None or sensitive_features is None:
        absent = "y_pred" if y_pred is None else "sensitive_features"
        raise DataError(f"{absent} is None. Pass one value for each row.")
    named = _by_name(y_true, y_pred, sensitive_features, weights)
    if not any(is_dask(values) for values in named.values()):
        return _audit(y_true, y_pred, sensitive_features, weights, positive, prob, seed)
    in_memory = [name for name, values in named.items() if not is_dask(values)]
    if in_memory:
        raise DataError(
            f"Some columns are Dask collections, but {in_memory[0]} is not, so their rows cannot "
            "be paired. Take them all from one Dask DataFrame."
        )
    parts = reduce_partitions(list(named.values()), partial(_distinct_rows, list(named)), _join)
    table = pd.concat(parts, ignore_index=True)
    # Partitions with different categories would be joined as text, whose spellings get merged.
    table = table.astype(dict.fromkeys(parts[0].select_dtypes("category"), "category"))
    features = table.filter(like="sensitive_features")
    result = _audit(
        table.get("y_true"), table["y_pred"], features, table["weights"], positive, prob, seed
    )
    return replace(result, _weighted=bool(table["weighted"].any()))


def _by_name(
    y_true: Vector | None, y_pred: Vector, features: GroupColumns, weights: Vector | None
) -> dict[str, Any]:
    named = {"y_true": y_true, "y_pred": y_pred, "weights": weights}
    parts = columns.vectors_in(features)
    for i, part in enumerate(parts):
        named[f"sensitive_features[{i}]" if len(parts) > 1 else "sensitive_features"] = part
    return {name: values for name, values in named.items() if values is not None}


def _audit(
    y_true: Vector | None,
    y_pred: Vector,
    features: GroupColumns,
    weights: Vector | None,
    positive: Label | None,
    prob: float,
    seed: int,
) -> Audit:
    columns.check_aligned(
        y_true=y_true, y_pred=y_pred, sensitive_features=features, weights=weights
    )
    if not len(cast(Sized, y_pred)):
        raise DataError("y_pred has no rows. Pass the decisions to audit.")
    outcomes, decisions, positive = _encode(y_true, y_pred, positive)
    groups = columns.as_groups(features, "sensitive_features")
    if len(groups.names) < 2:
        raise DataError(
            f"sensitive_features has one group: every row is {groups.names[0]!r}. An audit "
            "compares groups, so pass rows of two or more."
        )
    frequencies = columns.as_weights(weights, len(decisions), "weights")
    columns.warn_of_measurements(features, "sensitive_features")
    columns.warn_of_light_weights(frequencies.sum(), "The weights")
    counts = count_decisions(groups, outcomes, decisions, frequencies)
    weighted = bool((frequencies != 1).any())
    return Audit(counts, "given", prob, seed, positive=positive, _weighted=weighted)


def _two_values(values: Vector, name: str) -> pd.Series:
    """The column, complete and with at most two labels, each in one spelling."""
    series = as_series(values, name)
    codes, distinct = distinct_values(series, name)
    if len(distinct) > 2:
        remedy = (
            "If they are scores, cut them first, as in scores >= 0.5."
            if name == "y_pred" and not isinstance(distinct[0], str)
            else "Recode it to two."
        )
        raise DataError(
            f"{name} has {len(distinct):,} different values ({listed(distinct)}), but an "
            f"audit needs two labels. {remedy}"
        )
    return pd.Series(pd.Categorical.from_codes(codes, distinct), series.index)


def _encode(
    y_true: Vector | None, y_pred: Vector, positive: Label | None
) -> tuple[np.ndarray | None, np.ndarray, Any]:
    """Outcomes and decisions as 0 and 1, and the positive label."""
    said = _two_values(y_pred, "y_pred")
    if y_true is None:
        labels = columns.find_labels(said, positive, "y_pred", require_both=False)
        return None, labels.encode(said, "y_pred"), labels.positive
    y_true = _two_values(y_true, "y_true")
    labels = columns.find_labels(y_true, positive, "y_true", require_both=False)
    outcomes = labels.encode(y_true, "y_true")
    if said.cat.categories.dtype.kind != "b" or isinstance(labels.positive, bool):
        return outcomes, labels.encode(said, "y_pred"), labels.positive
    if labels.positive == 0 and labels.negative in (1, None):
        raise DataError(
            "y_pred holds booleans and the positive label is 0, so True could mean the label 1 or "
            "a positive decision. Pass y_pred in the labels of y_true."
        )
    return outcomes, said.to_numpy(dtype=bool).astype(float), labels.positive


def _distinct_rows(names: list[str], *parts: Any) -> list[pd.DataFrame]:
    """One partition as its distinct rows, each with its total weight."""
    named = dict(zip(names, parts, strict=True))
    columns.check_aligned(**named)
    weights = np.ones(len(parts[0]))
    if (given := named.pop("weights", None)) is not None:
        weights = columns.as_numbers(given, "weights")
        if weights.any():  # One partition may weigh nothing, though the whole table may not.
            columns.as_weights(given, len(weights), "weights")
    table: dict[str, pd.Series] = {}
    for name, part in named.items():
        if name in ("y_true", "y_pred") or part.ndim == 1:
            table[name] = as_series(part, name)
        else:
            table |= {f"{name}[{key!r}]": column for key, column in part.items()}
    patterns: Any = 0
    for name, column in table.items():
        codes, distinct = factorize(column, name)
        refuse_missing(column, codes < 0, name)
        if name in ("y_true", "y_pred") and len(distinct) > 2:
            _two_values(column, name)
        patterns = pd.factorize(patterns * len(distinct) + codes)[0]
        if name.startswith("sensitive_features") and patterns.max() > 4 * columns.MAX_GROUPS:
            raise DataError(
                f"sensitive_features makes more than {columns.MAX_GROUPS:,} groups. If it is a "
                "measurement, cut it into bands; otherwise merge the small groups."
            )
    example = np.empty(patterns.max() + 1, dtype=np.intp)
    example[patterns] = np.arange(len(patterns))
    frame = pd.DataFrame({name: column.array[example] for name, column in table.items()})
    return [frame.assign(weights=np.bincount(patterns, weights), weighted=(weights != 1).any())]


def _join(lists: list[list[pd.DataFrame]]) -> list[pd.DataFrame]:
    return [frame for frames in lists for frame in frames]
