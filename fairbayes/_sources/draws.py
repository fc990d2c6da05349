"""A posterior's draws, as what scores a table: through a design, or by the user's code as it is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from fairbayes._base.display import printable
from fairbayes._base.rows import Rows
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema, roles_of, select
from fairbayes._fairness.linear import LinearSource
from fairbayes._fairness.scores import Scores
from fairbayes._sources.design import ExternalSchema, ScoredRows

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class LinearPosterior(LinearSource):
    """Draws of the coefficients of a design: a formula's, or a model's own."""

    schema: Schema

    def of_table(self, data: TableLike, *, exposure: bool = True) -> tuple[Scores, pd.Index]:
        """The scores of every row, with the rows' index. The outcome is not needed."""
        frame, design = self.schema.read(data), self.schema.design
        X, offset, index = self.schema.features(frame, offset=exposure)
        unknown = None
        if self.scales is not None:
            table = select(frame, roles_of(design.sources, None), None).table
            unknown = design.unknown_effects(table, len(index))
        return self.of_design(X, offset, unknown), index


@dataclass(frozen=True, eq=False)
class FunctionPosterior:
    """Unprojected draws that are any functions of a row."""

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


Posterior: TypeAlias = LinearPosterior | FunctionPosterior


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def draws_dataset(arrays: dict[str, np.ndarray], names: list[str] | None = None) -> xr.Dataset:
    """Arrays by chain, draw and coefficient, or by the first of those, labelled and read-only."""
    import xarray as xr

    shape = max((array.shape for array in arrays.values()), key=len)
    coords: dict[str, object] = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    if names is not None:
        coords["coef"] = [printable(name) for name in names]
    dims = ("chain", "draw", "coef")
    return xr.Dataset({name: (dims[: a.ndim], read_only(a)) for name, a in arrays.items()}, coords)
