"""The design and schema of a model whose scores come from the user's code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from fairbayes._base.rows import Rows
from fairbayes._base.types import TableLike
from fairbayes._design.design import Column, Design, refuse_beyond_memory
from fairbayes._design.expressions import Columns
from fairbayes._design.schema import Schema, Selection, select
from fairbayes._pymc.bambi_scorer import BambiScorer
from fairbayes._sources.levels import Level, as_in_training, codes_of, is_text
from fairbayes._sources.probing import read_made_up
from fairbayes._sources.reading import ScoreReading
from fairbayes._sources.scorers import FunctionScores, Scorer, members
from fairbayes._tables.values import text_of

INTERCEPT = Design((), (Column("Intercept", ()),))
_ROUNDING = 1e-7
S = TypeVar("S", bound=Schema)


@dataclass(frozen=True, eq=False, kw_only=True)
class Subspace:
    """The space in which a posterior of any functions is projected.

    Attributes
    ----------
    combinations : ndarray of shape (draws, directions + 1)
        Each column combines the draws' scores into a column of the design; the last, the offset.
    correction : Design or None
        Further columns, which follow the directions. ``formula`` is its text.
    steps : ndarray
        For each coefficient, the change that has the length 1 in the posterior norm.
    kept : float
        The share of the draws' variance on the training rows that lies in the space.
    """

    combinations: np.ndarray
    correction: Design | None
    formula: str | None
    steps: np.ndarray
    kept: float

    @property
    def directions(self) -> int:
        return self.combinations.shape[1] - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class ExternalDesign(Design):
    """Columns from the user's code: of the model's own variables, or of a ``subspace``.

    Attributes
    ----------
    inputs : tuple of str
        The table's columns that the code reads.
    shape : tuple of int
        That of the scorer's result, without the rows.
    made_up : str
        Rows in the training table's types, by which a saved fit knows its code again.
    levels : mapping
        The training values of each input that has levels.
    group_means : ndarray of shape (groups, coefficients + 1)
        Each group's mean of the columns and the offset, on the training rows.
    """

    scorer: Scorer
    inputs: tuple[str, ...]
    shape: tuple[int, int]
    made_up: str
    levels: Mapping[str, tuple[Level, ...]]
    reading: ScoreReading
    subspace: Subspace | None
    group_means: np.ndarray

    @property
    def bambi(self) -> BambiScorer | None:
        """Only Bambi says which of a model's variables are group effects."""
        return self.scorer if isinstance(self.scorer, BambiScorer) else None

    @property
    def correction(self) -> Design | None:
        return self.subspace.correction if self.subspace else None

    @property
    def sources(self) -> list[str]:
        more = self.correction.sources if self.correction else []
        return list(dict.fromkeys([*self.inputs, *more]))

    @property
    def takes_new_levels(self) -> bool:
        return bool(self.bambi.groupings if self.bambi else self.levels)

    @property
    def effect_columns(self) -> list[np.ndarray]:
        terms = self.bambi.effect_names if self.bambi else ()
        return [np.flatnonzero(np.char.startswith(self.names, f"{term}[")) for term in terms]

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        return list(self.bambi.by_grouping) if self.bambi else []

    def has_new_level(self, table: Columns) -> dict[tuple[str, ...], np.ndarray]:
        effects, frame = self.bambi.by_grouping if self.bambi else {}, self._frame(table)
        return {columns: effect.is_new(frame) for columns, effect in effects.items()}

    @cached_property
    def example(self) -> pd.DataFrame:
        return read_made_up(self.made_up)

    def scores(self, table: Columns) -> FunctionScores:
        return FunctionScores(self.scorer, self.shape, self._frame(table), self.reading.sign)

    def new_levels(self, table: Columns) -> dict[str, int]:
        if self.bambi:
            return self.bambi.new_levels(self._frame(table))
        return {
            name: int(np.sum(codes_of(table[name], levels) < 0))
            for name, levels in self.levels.items()
        }

    def unknown_effects(self, table: Columns, n: int) -> np.ndarray | None:
        return self.bambi.unknown_effects(self._frame(table)) if self.bambi else None

    def _frame(self, table: Columns) -> pd.DataFrame:
        columns = {
            name: as_in_training(table[name], self.example[name], self.levels.get(name)).array
            for name in self.inputs
        }
        return pd.DataFrame(columns, index=table[self.inputs[0]].index)

    def read(self, table: Columns, n: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The design and the offset, which is None if it is 0 throughout."""
        refuse_beyond_memory(n * len(self.columns), "The design matrix")
        X, offset = np.empty((n, len(self.columns))), np.empty(n)
        for block, values in self.scores(table).blocks():
            if self.subspace is not None:
                size = np.abs(values).max(axis=0)
                values = self.subspace.combinations.T @ values
                values[-1, np.abs(values[-1]) <= _ROUNDING * size] = 0
            X[block, : len(values) - 1], offset[block] = values[:-1].T, values[-1]
        if self.correction is not None:
            X[:, -len(self.correction.columns) :] = self.correction.matrix(table, n)
        return X, offset if offset.any() else None

    def matrix(self, table: Columns, n: int) -> np.ndarray:
        return self.read(table, n)[0]

    def transform(self) -> np.ndarray:
        last = self.correction.transform() if self.correction else np.eye(0)
        return block_diag(np.eye(len(self.columns) - len(last)), last)


def with_design(kind: type[S], schema: Schema, design: Design, **more: object) -> S:
    """The same reading of outcomes, groups and weights, as a schema of another kind."""
    others = {field.name: getattr(schema, field.name) for field in fields(Schema)}
    others.update(more, design=design)
    return kind(**others)


def columns_named(names: list[str]) -> tuple[Column, ...]:
    return tuple(Column(name, ()) for name in names)


def subspace_columns(subspace: Subspace) -> tuple[Column, ...]:
    names = [f"direction {number + 1}" for number in range(subspace.directions)]
    return columns_named([*names, *(subspace.correction.names if subspace.correction else ())])


def group_means(rows: Rows) -> np.ndarray:
    """Each group's mean of every column, and of the offset. Without groups, that of all rows."""
    codes = np.zeros(len(rows), dtype=int) if rows.groups is None else rows.groups.pooled().codes
    count = 1 if rows.groups is None else len(rows.groups.pooled().names)
    shares = rows.weights / np.bincount(codes, rows.weights)[codes]
    average = members(codes, count, shares).T
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    return np.column_stack([average @ rows.X, average @ offset])


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredRows(Rows):
    """Rows that also give the scores of the model's own draws, which ``X`` may only come near."""

    own: FunctionScores

    def take(self, index: np.ndarray | slice) -> ScoredRows:
        return ScoredRows(**vars(super().take(index)), own=self.own.take(index))


@dataclass(frozen=True)
class ExternalSchema(Schema):
    design: ExternalDesign

    @property
    def predictor_roles(self) -> dict[str, str]:
        return super().predictor_roles | dict.fromkeys(self.design.inputs, "the model")

    @property
    def roles(self) -> dict[str, str]:
        return super().roles | dict.fromkeys(self.design.inputs, "the model")

    @property
    def text_columns(self) -> dict[str, list[str]]:
        # Free text has no levels, and stays text all the same.
        labels: dict[str, list[str]] = {
            str(name): [] for name, column in self.design.example.items() if is_text(column)
        }
        for name, levels in self.design.levels.items():
            if all(isinstance(level, str) for level in levels):
                labels[name] = list(map(text_of, levels))
        return labels | super().text_columns

    def predictors(self, data: TableLike) -> Selection:
        return select(self.read(data), self.predictor_roles, None)

    def features(
        self, data: TableLike, *, offset: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None, pd.Index]:
        """The offset is part of the model's score, so it is never left out."""
        selection = self.predictors(data)
        return *self.design.read(selection.table, len(selection)), selection.index

    def labelled(self, data: TableLike) -> tuple[Selection, np.ndarray]:
        frame = self.read(data)
        if self.missing == "raise":  # A formula's own refusal names an option that these fits lack.
            self.reader().complete(frame, None)
        return super().labelled(frame)

    def rows(self, selection: Selection, weights: np.ndarray) -> ScoredRows:
        outcomes = with_design(Schema, self, INTERCEPT).rows(selection, weights)
        X, offset = self.design.read(selection.table, len(selection))
        unknown = self.design.unknown_effects(selection.table, len(selection))
        rows = replace(outcomes, X=X, offset=offset, unknown=unknown)
        return ScoredRows(**vars(rows), own=self.design.scores(selection.table))
