"""Where a fit's scores come from."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from fairbayes._base.rows import flat
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema
from fairbayes._fairness.linear import LinearScores, LinearSource
from fairbayes._fairness.scores import Scores


@dataclass(frozen=True, eq=False)
class FormulaSource(LinearSource):
    """Turns a table into each draw's scores, through a formula's design."""

    schema: Schema

    def of_table(self, data: TableLike, *, exposure: bool = True) -> tuple[Scores, pd.Index]:
        """The scores of every row, with the rows' index. The outcome is not needed."""
        X, offset, index = self.schema.features(data, offset=exposure)
        return LinearScores(X, flat(self.theta), offset), index
