"""What a model reads from a table, and a table as the rows that it computes with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._rows import Groups, Rows
from fairbayes._tables.cells import first_row, is_missing, parse_numbers, refuse_missing, text_of
from fairbayes._tables.columns import Labels, as_groups, as_numbers, as_weights
from fairbayes._tables.design import Design
from fairbayes._tables.expressions import columns_in, evaluate, numbers_of
from fairbayes._tables.factors import Factor, Table
from fairbayes._tables.fingerprints import hash_rows
from fairbayes._tables.formula import find_column, missing_column
from fairbayes._tables.read import read_table
from fairbayes.errors import DataError

# The name under which weights that came as a vector, not as a column, join the table.
LOOSE_WEIGHTS = "(weights)"


@dataclass(frozen=True, eq=False)
class Selection:
    """The needed columns of the usable rows. ``dropped`` counts rows with missing values."""

    table: dict[str, pd.Series]
    index: pd.Index
    dropped: int = 0

    def __len__(self) -> int:
        return len(self.index)

    def take(self, mask: np.ndarray, dropped: int = 0) -> Selection:
        table = {name: series[mask] for name, series in self.table.items()}
        return Selection(table, self.index[mask], self.dropped + dropped)


def column_names(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name in frame.columns]


def select(frame: pd.DataFrame, roles: Mapping[str, str], missing: str | None) -> Selection:
    """The columns in ``roles``, which says what needs each. ``missing`` is None for prediction."""
    names = column_names(frame)
    table = {}
    for name, role in roles.items():
        # A column that the model knows by its own name never stands in for a lookalike.
        found = name if name in names else find_column(name, set(names) - set(roles))
        if found is None:
            raise missing_column(name, names, role)
        if names.count(found) > 1:
            raise DataError(f"The table has two columns named {found!r}. Rename or remove one.")
        table[name] = frame.iloc[:, names.index(found)]
    incomplete = np.zeros(len(frame), dtype=bool)
    remedy = "or leave those rows out" if missing is None else 'or pass missing="drop" to the model'
    for name, series in table.items():
        mask = is_missing(series, f"Column {name!r}")
        if missing != "drop":
            refuse_missing(series, mask, f"Column {name!r}", remedy)
        incomplete |= mask
    selection = Selection(table, frame.index)
    return selection.take(~incomplete, int(incomplete.sum())) if incomplete.any() else selection


def without_zero_weights(selection: Selection, name: str | None) -> tuple[Selection, np.ndarray]:
    """The rows that occur at all, and their weights."""
    if name is None or name not in selection.table:
        return selection, np.ones(len(selection))
    subject = "weights" if name == LOOSE_WEIGHTS else f"Column {name!r}"
    if not as_numbers(selection.table[name], subject).any():
        return selection.take(np.zeros(len(selection), dtype=bool)), np.zeros(0)
    weights = as_weights(selection.table[name], len(selection), subject)
    return (selection if weights.all() else selection.take(weights > 0)), weights[weights > 0]


def roles_of(
    predictors: Iterable[str],
    exposure: str | None,
    outcome: Iterable[str] = (),
    sensitive: Iterable[str] = (),
    weights: str | None = None,
) -> dict[str, str]:
    """Each needed column with what needs it, in the order in which rows are hashed."""
    return {
        **dict.fromkeys(predictors, "the formula"),
        **dict.fromkeys([exposure] if exposure else [], "exposure= (set it to 1 for rates)"),
        **dict.fromkeys(outcome, "the outcome"),
        **dict.fromkeys(sensitive, "sensitive="),
        **dict.fromkeys([weights] if weights else [], "weights= (set it to 1 for single rows)"),
    }


def read_groups(table: Table, sensitive: tuple[str, ...], known: tuple[str, ...] | None) -> Groups:
    name = f"Column {sensitive[0]!r}" if len(sensitive) == 1 else "sensitive"
    return as_groups({column: table[column] for column in sensitive}, name, known=known)


@dataclass(frozen=True)
class Schema:
    """A model's frozen reading of a table. ``labels`` is None in regression."""

    design: Design
    outcome: Factor
    labels: Labels | None
    sensitive: tuple[str, ...]
    group_names: tuple[str, ...]
    weights: str | None
    exposure: str | None
    missing: str

    @property
    def predictor_roles(self) -> dict[str, str]:
        return roles_of(self.design.sources, self.exposure)

    @property
    def roles(self) -> dict[str, str]:
        """Every column of a labelled table. Weights given as a vector belong to training alone."""
        weights = None if self.weights == LOOSE_WEIGHTS else self.weights
        outcome = columns_in(self.outcome.tree)
        return roles_of(self.design.sources, self.exposure, outcome, self.sensitive, weights)

    @property
    def text_columns(self) -> list[str]:
        """Columns whose levels, such as 1.10, would change if a file's reader made them numbers."""
        named = [(f.tree.get("column"), f.state.get("levels", [])) for f in self.design.factors]
        named += [(self.sensitive[0], self.group_names)] if len(self.sensitive) == 1 else []
        return [
            column
            for column, levels in named
            if column and [text_of(number) for number in parse_numbers(levels)] != list(levels)
        ]

    def read(self, data: Any) -> pd.DataFrame:
        return read_table(data, text_columns=self.text_columns)

    def features(self, data: Any, *, offset: bool = True) -> tuple[np.ndarray, Any, pd.Index]:
        """The design, offset and index of every row: prediction never drops one."""
        roles = self.predictor_roles if offset else roles_of(self.design.sources, None)
        selection = select(self.read(data), roles, None)
        X = self.design.matrix(selection.table, len(selection))
        return X, self._offset(selection.table) if offset else None, selection.index

    def labelled(self, data: Any, *, training: bool = False) -> tuple[Selection, np.ndarray]:
        """The usable rows of a table with outcomes, and their weights."""
        roles = self.roles
        if training and self.weights == LOOSE_WEIGHTS:
            roles[LOOSE_WEIGHTS] = "a model whose weights were a vector"
        return without_zero_weights(select(self.read(data), roles, self.missing), self.weights)

    def rows(self, selection: Selection, weights: np.ndarray) -> Rows:
        table = selection.table
        if self.labels is None:
            y = numbers_of(self.outcome.tree, table, self.outcome.name).copy()
            if (too_large := np.abs(y) > 1e150).any():
                row = first_row(evaluate(self.outcome.tree, table), too_large)
                raise DataError(
                    f"{self.outcome_subject} is too large to compute with in {row}. Rescale it."
                )
        else:
            y = self.labels.encode(evaluate(self.outcome.tree, table), self.outcome_subject)
        groups = read_groups(table, self.sensitive, self.group_names) if self.sensitive else None
        offset = self._offset(table)
        return Rows(self.design.matrix(table, len(selection)), y, weights, groups, offset)

    def hashes(self, selection: Selection) -> np.ndarray:
        return hash_rows((selection.table[name] for name in self.roles), len(selection))

    @property
    def outcome_subject(self) -> str:
        return f"The outcome {self.outcome.name!r}"

    def _offset(self, table: Table) -> np.ndarray | None:
        if self.exposure is None:
            return None
        exposure = as_numbers(table[self.exposure], f"Column {self.exposure!r}")
        if (exposure <= 0).any():
            raise DataError(
                f"Column {self.exposure!r} must be above 0 as an exposure, but is not in "
                f"{first_row(table[self.exposure], exposure <= 0)}. Remove rows without exposure."
            )
        return np.log(exposure)
