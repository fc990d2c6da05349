"""The factors of a formula, with everything that they took from the training rows frozen."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._base.messages import counted, listed, warn
from fairbayes._design import bases
from fairbayes._design.expressions import (
    Columns,
    Tree,
    evaluate,
    freeze,
    learns,
    moments,
    numbers_of,
    unmarked,
    with_lookalikes,
)
from fairbayes._design.formula import FactorSpec
from fairbayes._design.meaning import check_meaning
from fairbayes._tables.levels import level_codes, position_of
from fairbayes._tables.values import (
    distinct_values,
    factorize,
    first_row,
    parse_numbers,
    text_of,
)
from fairbayes.errors import DataError

MAX_LEVELS = 1000
# Of one grouping, over all its terms. With the default number of draws they take 3.2 GB.
MAX_EFFECTS = 100_000
_LOOKS_NUMERIC = re.compile(r"\s*[-+(\u2212]?[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£)]?\s*")


@dataclass(frozen=True)
class Factor:
    """An expression and the columns that it expands to. ``state`` is plain JSON data.

    ``kind`` is a basis, "number", "indicator", "category" or "grouping": a category after a bar,
    whose new levels have no column.
    """

    name: str
    kind: str
    tree: Tree
    state: dict[str, Any] = field(default_factory=dict)

    @property
    def width(self) -> int:
        if self.kind in bases.FITTERS:
            return bases.width(self.kind, self.state)
        return len(self.state["levels"]) if self.has_levels else 1

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "grouping")

    @property
    def sums_to_one(self) -> bool:
        """Whether its columns add up to the intercept, so that one may have to be left out."""
        return self.kind in ("category", "cr", "cc") or bool(self.state.get("complete"))

    @property
    def scalable(self) -> bool:
        return self.kind in ("number", "poly")

    def label(self, index: int, *, reduced: bool = False) -> str:
        if self.kind == "category":
            return f"{self.name}[{'T.' if reduced else ''}{self.state['levels'][index]}]"
        if self.kind in bases.FITTERS:
            return f"{self.name}[{index + (not self.state.get('complete'))}]"
        return self.name

    def values(self, table: Columns) -> np.ndarray:
        """One checked value for each row: a number, or the position of a level (or -1)."""
        if self.has_levels:
            return self._codes(table)
        numbers = numbers_of(self.tree, table, self.name)
        if self.state.get("extrapolation") == "raise":
            lower, *_, upper = self.state["knots"]
            outside = (numbers < lower) | (numbers > upper)
            if outside.any():
                raise DataError(
                    f"{self.name} covers {lower:g} to {upper:g}, but "
                    f"{first_row(evaluate(self.tree, table), outside)} lies outside. Remove such "
                    "rows, or refit with extrapolation='clip'."
                )
        column = table.get(self.tree.get("column", ""))
        if (
            column is not None
            and isinstance(column.dtype, np.dtype)
            and column.dtype.kind in "biuf"
        ):
            return column.to_numpy()  # No float copy of a long column: blocks convert it.
        return numbers

    def expand(self, values: np.ndarray) -> np.ndarray:
        """The columns for a block of ``values``, of shape (columns, rows)."""
        if self.has_levels:
            return np.arange(self.width)[:, None] == values
        numbers = np.ascontiguousarray(values, dtype=np.float64)
        if self.kind in bases.FITTERS:
            return bases.expand(self.kind, self.state, numbers)
        return numbers[None]

    def is_pooled(self, table: Columns) -> np.ndarray:
        """The rows whose level the rows set aside by a split lacked."""
        return self._places(table) >= self.width

    def _codes(self, table: Columns) -> np.ndarray:
        places = self._places(table)
        return np.where(places < self.width, places, -1 if self.kind == "grouping" else 0)

    def _places(self, table: Columns) -> np.ndarray:
        """Each row's place among the levels and then the pooled ones. A grouping's may be -1."""
        series, subject = evaluate(self.tree, table), _subject(self.name, self.tree)
        levels = self.state["levels"]
        known, may_be_new = [*levels, *self.state["pooled"]], self.kind == "grouping"
        places = level_codes(series, known, subject, may_be_new=may_be_new)
        if not may_be_new and (is_new := places < 0).any():
            raise DataError(
                f"{subject} holds levels that the model does not know: "
                f"{listed(series[is_new].drop_duplicates())} (first in "
                f"{first_row(series, is_new)}). Its levels are {listed(levels)}. "
                "Recode or remove those rows, or list every level with C(column, levels=[...])."
            )
        return places.astype(np.int32)


def _subject(name: str, tree: Tree) -> str:
    return f"Column {tree['column']!r}" if "column" in tree else name


# For each of some numeric factors, each column's mean and standard deviation in the training rows.
Measure = Callable[[Sequence[Factor]], list[list[tuple[float, float]]]]


def measure_rows(
    table: Columns, weights: np.ndarray, factors: Sequence[Factor]
) -> list[list[tuple[float, float]]]:
    """The ``Measure`` of rows in memory."""
    return [[moments(column, weights) for column in f.expand(f.values(table))] for f in factors]


def fit_factor(
    spec: FactorSpec, table: Columns, weights: np.ndarray, whole: Columns, measure: Measure
) -> tuple[Factor, str | None]:
    """Freeze a factor on ``table``, part of ``whole``; and say what it took from those rows."""
    written = freeze(
        with_lookalikes(spec.written, whole),
        lambda tree: measure([Factor(spec.name, "number", tree)])[0][0],
        weights.sum(),
    )
    check_meaning(written, whole, spec.name)
    tree = unmarked(written)
    learned = f"the constants of {spec.name}" if learns(spec.tree) else None
    series = evaluate(tree, whole)
    try:
        if spec.basis in bases.FITTERS:
            x = numbers_of(tree, table, spec.name)
            state, from_rows = bases.FITTERS[spec.basis](
                x, weights, *spec.args, **dict(spec.options)
            )
            if from_rows:
                learned = f"the {'constants' if spec.basis == 'poly' else 'knots'} of {spec.name}"
            return Factor(spec.name, spec.basis, tree, state), learned
        levels, reference = _category_options(
            _most_levels(spec.basis), *spec.args, **dict(spec.options)
        )
    except DataError:
        raise
    except TypeError as error:
        reason = str(error).partition("() ")[2] or str(error)
        raise DataError(f"{spec.name} has an option that it cannot use: {reason}.") from None
    except ValueError as error:
        raise DataError(f"{spec.name} cannot be built: {error}") from None
    kind = "category" if spec.basis == "C" else spec.basis or _kind_of(series, spec.name)
    factor = Factor(spec.name, kind, tree)
    if not factor.has_levels:
        return factor, learned
    if levels is None:
        factor = _learn_levels(factor, series, evaluate(tree, table), weights, bool(spec.basis))
        learned = f"the levels of {spec.name}"
    else:
        factor = replace(factor, state={"levels": levels, "pooled": []})
        if kind == "grouping" and (unlisted := factor.values(whole) < 0).any():
            warn(
                f"The levels listed for {spec.name} leave out the value in "
                f"{counted(int(unlisted.sum()), 'row')} (first in {first_row(series, unlisted)}), "
                "which then get no effect of their own. If that is not meant, list every level."
            )
    return (factor if reference is None else _with_reference(factor, reference)), learned


def fit_outcome(spec: FactorSpec, table: Columns) -> Factor:
    """Freeze the left side of a formula."""
    written = with_lookalikes(spec.written, table)
    check_meaning(written, table, spec.name)
    return Factor(spec.name, "number", unmarked(written))


def _most_levels(kind: str | None) -> int:
    return MAX_EFFECTS if kind == "grouping" else MAX_LEVELS


def _category_options(
    most: int, /, contrasts: Any = None, *, levels: Any = None
) -> tuple[list[str] | None, Any]:
    if contrasts is not None and not (isinstance(contrasts, dict) and "reference" in contrasts):
        raise ValueError("its second argument must be Treatment('level'), or levels=[...].")
    if levels is not None:
        texts = [text_of(level) for level in levels] if isinstance(levels, list | tuple) else []
        if not 0 < len(set(texts)) == len(texts) <= most:
            raise ValueError(f"levels must list 1 to {most:,} different values.")
        levels = texts
    return levels, contrasts and contrasts["reference"]


def _with_reference(factor: Factor, reference: object) -> Factor:
    levels = list(factor.state["levels"])
    place = position_of(reference, levels)
    if place < 0:
        raise DataError(f"{factor.name} has no level {reference!r}. Pass one of {listed(levels)}.")
    return replace(factor, state={**factor.state, "levels": [levels.pop(place), *levels]})


def _kind_of(series: pd.Series, name: str) -> str:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return "category"
    if series.dtype.kind in "mM" or pd.api.types.infer_dtype(series) in (
        "date",
        "datetime",
        "time",
    ):
        raise DataError(
            f"Column {name!r} holds dates or durations. Turn it into a number, such as days since "
            f"a fixed date, or leave it out with - `{name}`."
        )
    if pd.api.types.is_numeric_dtype(series.dtype):
        return "indicator" if series.dtype.kind == "b" else "number"
    codes, distinct = factorize(series, f"Column {name!r}")
    if all(isinstance(value, bool) for value in distinct):
        return "indicator"
    if pd.api.types.infer_dtype(series) == "decimal" or str not in map(type, distinct):
        return "number"
    numeric = np.array([bool(_LOOKS_NUMERIC.fullmatch(str(value))) for value in distinct])
    # A column of a few real numbers and mostly "n/a" is as suspect as the reverse.
    if numeric[codes].mean() < 0.5 and (numeric.sum() < 3 or numeric.mean() < 0.75):
        return "category"
    stray = ~numeric if not numeric.all() else np.isnan(parse_numbers(distinct))
    if stray.any():
        cause = (
            f"holds numbers, and {counted(int(stray[codes].sum()), 'cell')} of text (first "
            f"{distinct[codes[np.argmax(stray[codes])]]!r}, in {first_row(series, stray[codes])}). "
            "Correct them, remove those rows, or empty them and pass missing='drop'"
        )
    else:
        cause = f"holds numbers as text ({listed(distinct, 3)}). For numbers, write I(`{name}` * 1)"
    raise DataError(f"Column {name!r} {cause}; for categories, write C(`{name}`).")


def _learn_levels(
    factor: Factor, whole: pd.Series, part: pd.Series, weights: np.ndarray, asked: bool
) -> Factor:
    subject = _subject(factor.name, factor.tree)
    distinct = distinct_values(whole, subject)[1]
    n, most = max(len(whole), weights.sum()), _most_levels(factor.kind)
    like_identifier = len(distinct) > max(20, n / 2)
    if like_identifier or len(distinct) > most:
        message = (
            f"{subject} has {len(distinct):,} different values in {len(whole):,} rows"
            f"{', like an identifier' if like_identifier else ''}"
            f"{f'; the limit is {most:,} levels' if len(distinct) > most else ''}. "
            f"Leave it out (after a dot, with - `{factor.name}`), or merge its rare levels."
        )
        if not asked or len(distinct) > most:
            raise DataError(message)
        warn(message)
    if isinstance(whole.dtype, pd.CategoricalDtype):
        order = {text_of(level): i for i, level in enumerate(whole.dtype.categories)}
        distinct.sort(key=lambda value: order[text_of(value)])
    else:
        distinct.sort(key=lambda value: (isinstance(value, str), value))
    levels = [text_of(value) for value in distinct]
    seen = set(range(len(levels)))
    if len(part) < len(whole):
        seen = set(np.unique(level_codes(part, levels, subject)).tolist())
    pooled = [level for i, level in enumerate(levels) if i not in seen]
    levels = [level for i, level in enumerate(levels) if i in seen]
    if pooled:
        fate = "are coded like its first level" if factor.kind == "category" else "get no effect"
        warn(
            f"The rows set aside by split= lack {listed(pooled)} in {factor.name}, so these "
            f"{fate}. To keep them apart, write C(column, levels=[...])."
        )
    return replace(factor, state={"levels": levels, "pooled": pooled})
