"""Where a fit's scores come from: a design times the draws, or the user's code as it is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import pandas as pd

from fairbayes._base.rows import Rows, flat
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema
from fairbayes._fairness.linear import LinearScores, LinearSource, lowered
from fairbayes._fairness.scores import Scores
from fairbayes._model.external.design import ExternalSchema, ScoredRows


@dataclass(frozen=True, eq=False)
class DesignSource(LinearSource):
    """Turns a table into each draw's scores, through a design: a formula's, or a model's own."""

    schema: Schema

    def of_table(self, data: TableLike, *, exposure: bool = True) -> tuple[Scores, pd.Index]:
        """The scores of every row, with the rows' index. The outcome is not needed."""
        X, offset, index = self.schema.features(data, offset=exposure)
        return LinearScores(X, flat(self.theta), lowered(offset, self.cut, len(X))), index


@dataclass(frozen=True, eq=False)
class FunctionSource:
    """The same for unprojected draws that are any functions of a row."""

    schema: ExternalSchema
    cut: float = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        return self.schema.design.shape

    def of_rows(self, rows: Rows) -> Scores:
        assert isinstance(rows, ScoredRows)
        return replace(rows.own, cut=self.cut)

    def of_table(self, data: TableLike, *, exposure: bool = True) -> tuple[Scores, pd.Index]:
        selection = self.schema.predictors(data)
        return replace(self.schema.design.scores(selection.table), cut=self.cut), selection.index


Source: TypeAlias = DesignSource | FunctionSource
