"""A training table, checked, as a frozen schema and rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.messages import listed, warn
from fairbayes._base.rows import Rows
from fairbayes._base.types import Label, TableLike, Vector
from fairbayes._design.expressions import columns_in, evaluate
from fairbayes._design.factors import Factor
from fairbayes._design.formula import (
    MAX_COEFFICIENTS,
    ParsedFormula,
    check_formula,
    find_column,
    missing_column,
    parse_formula,
)
from fairbayes._design.layout import fit_design
from fairbayes._design.redundancy import warn_of_redundant_columns
from fairbayes._design.schema import (
    LOOSE_WEIGHTS,
    Schema,
    Selection,
    column_names,
    read_groups,
    read_strata,
    roles_of,
    select,
    without_idle_rows,
    without_zero_weights,
)
from fairbayes._tables import fingerprints
from fairbayes._tables.columns import check_aligned, find_labels, warn_of_measurements
from fairbayes._tables.files.read import TableFile, open_table, read_table
from fairbayes._tables.values import as_series, is_missing
from fairbayes.errors import DataError, ParameterError

# A cell of a table of counts recurs, with the same count, in at most about this share of tables.
_RECURRING_COUNT = 0.35


@dataclass(frozen=True, eq=False)
class Training:
    """``rows`` enter the loss. ``aside`` is the part that a split keeps for features and sets."""

    rows: Rows
    aside: Rows | None
    memory: fingerprints.RowMemory
    digest: str
    dropped: int

    @classmethod
    def of(
        cls, schema: Schema, selection: Selection, weights: np.ndarray, split: float | None
    ) -> Training:
        rows, aside = schema.rows(selection, weights), None
        if split is not None:
            apart = fingerprints.split_weights(weights, split)
            aside = replace(rows, weights=apart).take(apart > 0)
            rows = replace(rows, weights=weights - apart).take(weights > apart)
        memory = remember(schema, selection, weights)
        return cls(
            rows, aside, memory, fingerprints.digest(memory.hashes, weights), selection.dropped
        )


def remember(schema: Schema, selection: Selection, weights: np.ndarray) -> fingerprints.RowMemory:
    """What recognises these rows when they come back."""
    twins = 0.0
    if (weights % 1 == 0).all() and weights.max(initial=0) > 1:
        loose = schema.weights == LOOSE_WEIGHTS
        twins = weights[weights > 1].sum() / weights.sum() if loose else _RECURRING_COUNT
    return fingerprints.RowMemory(schema.hashes(selection), selection.index, twins)


def read_training(
    formula: str,
    data: TableLike,
    *,
    classify: bool,
    sensitive: str | Sequence[str] | None,
    positive: Label | None,
    weights: str | Vector | None,
    exposure: str | None,
    standardize: bool | Mapping[str, tuple[float, float]],
    split: float | None,
    missing: str,
    control: str | Sequence[str] | None = None,
) -> tuple[Schema, Training]:
    """Check the table, freeze the formula on it (or on the part set aside), and build the rows."""
    checks.choice("missing", missing, ("raise", "drop"))
    check_formula(formula)
    source = open_table(data)
    names = source.names if isinstance(source, TableFile) else column_names(source)
    names = list(dict.fromkeys(names))
    sensitive = _named_columns(sensitive, names, "sensitive")
    control = _named_columns(control, names, "control")
    loose = weights if weights is not None and _is_array(weights) else None
    if weights is not None:
        weights = _named_column(weights, names, "weights") if loose is None else LOOSE_WEIGHTS
    exposure = None if exposure is None else _named_column(exposure, names, "exposure")
    _refuse_wide_dot(formula, len(names) - len(sensitive))
    parsed = parse_formula(formula, names, [*sensitive, weights, exposure])
    others = {"sensitive": sensitive, "the outcome": columns_in(parsed.outcome.tree)}
    _check_control(control, {**others, "the weights": [weights], "the exposure": [exposure]})
    frame = read_table(source, text_columns=_label_columns(parsed, sensitive, control))
    if not len(frame):
        raise DataError("The table has no rows. Check the file, or the filter that made it.")
    if loose is not None:
        check_aligned(data=frame, weights=loose)
        frame = frame.copy(deep=False)
        frame[LOOSE_WEIGHTS] = as_series(loose, "weights").to_numpy()
    outcome = Factor(parsed.outcome.name, "number", parsed.outcome.tree)
    if outcome.tree.get("column") in sensitive:
        raise DataError(
            f"{outcome.name!r} is both the outcome and sensitive. Name the groups' column."
        )

    predictors = [column for spec in parsed.factors for column in columns_in(spec.tree)]
    roles = roles_of(predictors, exposure, columns_in(outcome.tree), sensitive, weights, control)
    complete = select(frame, roles, missing)
    exposed = without_idle_rows(complete, None if classify else exposure, outcome)
    if len(complete) and not len(exposed):
        raise DataError(f"Column {exposure!r} is 0 in every row. Pass rows with an exposure.")
    selection, counts = without_zero_weights(exposed, weights)
    if not len(selection):
        raise DataError(_why_no_rows(frame, roles, selection.dropped))
    table = selection.table

    labels = None
    if classify:
        values = evaluate(outcome.tree, table)
        labels = find_labels(values, positive, f"The outcome {outcome.name!r}")
    group_names = read_groups(table, sensitive, None).names if sensitive else ()
    if len(group_names) == 1:
        raise DataError(
            f"sensitive={listed(sensitive)} has one group, {group_names[0]!r}, so there is nothing "
            "to compare. Pass rows of two or more groups."
        )
    strata = None
    if control:
        strata = read_strata(read_groups(table, sensitive, None), table, control, None).strata
    for name in (*sensitive, *control):
        warn_of_measurements(table[name], f"Column {name!r}")
    part, part_counts = selection, counts
    if split is not None:
        apart = fingerprints.split_weights(counts, split)
        if not 2 <= apart.sum() <= counts.sum() - 2:
            raise DataError(f"split={split:g} leaves a part almost empty. Move it towards 0.5.")
        part, part_counts = selection.take(apart > 0), apart[apart > 0]
    design = fit_design(parsed, part.table, part_counts, table, standardize)
    schema = Schema(design, outcome, labels, sensitive, group_names, weights, exposure, missing)
    if strata is not None:
        schema = replace(schema, control=control, stratum_names=strata.names)
    training = Training.of(schema, selection, counts, split)
    warn_of_redundant_columns(design, training.rows)
    if classify:
        _check_classes(schema, training)
    _warn_of_absent_groups(training)
    return schema, training


def _refuse_wide_dot(formula: str, columns: int) -> None:
    """Refuse a dot for thousands of columns, which the parser would take minutes to expand."""
    words = re.findall(r"""`[^`]*`|"[^"]*"|'[^']*'|[\w.]+""", formula)
    # Each other word, and weights= and exposure=, can take one column out.
    if "." in words and columns - len(words) - 2 > MAX_COEFFICIENTS:
        raise DataError(
            f"The formula's dot stands for about {columns:,} columns; the limit on coefficients "
            f"is {MAX_COEFFICIENTS:,}. Name the predictors, or pass fewer columns."
        )


def _label_columns(
    parsed: ParsedFormula, sensitive: tuple[str, ...], control: tuple[str, ...]
) -> dict[str, tuple[()]]:
    """The groups' columns, and those that are used only as categories or strata."""
    levelled = [spec for spec in parsed.factors if spec.basis in ("C", "grouping")]
    coded = {spec.tree.get("column") for spec in levelled} | set(control)
    others = (spec for spec in parsed.factors if spec not in levelled or "column" not in spec.tree)
    computed = {column for spec in others for column in columns_in(spec.tree)}
    return {name: () for name in (*sensitive, *(coded - computed)) if name}


def _is_array(value: object) -> bool:
    return np.ndim(cast(np.ndarray, value)) > 0


def _named_column(name: object, names: list[str], option: str) -> str:
    if _is_array(name):
        raise ParameterError(
            f"{option} takes a column's name, so that new tables can supply it too. Add the "
            f'values to the table, as in data.assign(extra=values), and pass {option}="extra".'
        )
    found = find_column(str(name), names)
    if found is None:
        raise missing_column(str(name), names, f"{option}=")
    return found


def _named_columns(
    wanted: str | Sequence[str] | None, names: list[str], option: str
) -> tuple[str, ...]:
    if wanted is None:
        return ()
    is_list = isinstance(wanted, list | tuple) and 0 < len(wanted) <= len(names)
    given = wanted if is_list else [wanted]
    return tuple(dict.fromkeys(_named_column(name, names, option) for name in given))


def _check_control(control: tuple[str, ...], others: Mapping[str, Collection[str | None]]) -> None:
    if control and not others["sensitive"]:
        raise ParameterError(
            "control= names the strata within which groups are compared. Name the groups' column "
            "in sensitive=."
        )
    for column in control:
        for role in (role for role, columns in others.items() if column in columns):
            raise ParameterError(
                f"{column!r} is both {role} and control. Name the column of the strata, such as "
                "a department or a product."
            )


def _warn_of_absent_groups(training: Training) -> None:
    parts = [part.groups for part in (training.rows, training.aside) if part and part.groups]
    if not parts or (strata := parts[0].strata) is None:
        return
    seen = np.concatenate([part.codes for part in parts])
    if absent := [parts[0].names[at] for at in np.setdiff1d(strata.positions, seen)]:
        warn(
            f"Some strata lack a group, and can never be counted as fair: there are no rows of "
            f"{listed(absent)}. Merge those strata with others, or leave their rows out."
        )


def _why_no_rows(frame: pd.DataFrame, roles: dict[str, str], dropped: int) -> str:
    if dropped < len(frame):
        return "The weights are 0 in every row. Give some rows a weight above 0."
    names = column_names(frame)
    worst = max(roles, key=lambda c: is_missing(frame.iloc[:, names.index(c)], c).sum())
    return f"Every row has a missing value, most often in {worst!r}. Fill it, or leave it out."


def _check_classes(schema: Schema, training: Training) -> None:
    parts = [training.rows] if training.aside is None else [training.rows, training.aside]
    if any(part.y.min() == part.y.max() for part in parts):
        raise DataError("A part of the split has one class only. Move split= towards 0.5.")
    if not schema.sensitive:
        return
    size = len(schema.group_names)
    for label, kind, rate in ((0, "negatives", "false"), (1, "positives", "true")):
        counts = sum(
            np.bincount(part.groups.pooled().codes[part.y == label], minlength=size)
            for part in parts
            if part.groups is not None
        )
        empty = [schema.group_names[i] for i in np.flatnonzero(counts == 0)]
        if label == 0 and size - len(empty) < 2:
            raise DataError(
                f"There are no negatives in {listed(empty)}, which leaves no two groups whose "
                "false positive rates can be compared. Check positive= and the labels, add rows, "
                "or choose another sensitive column."
            )
        if empty:
            warn(
                f"These groups have no {kind}, so their {rate} positive rate is undefined: "
                f"{listed(empty)}. Merge them with others, or give the notion exclude=[...]."
            )
