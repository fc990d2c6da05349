"""A fit of a learner's columns, made into one that reads raw rows."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._base.types import TableLike
from fairbayes._convex.convex_set import ConvexSet, as_convex_set
from fairbayes._convex.region import Region
from fairbayes._design.design import Design
from fairbayes._design.expressions import Columns
from fairbayes._design.new_levels import warn_of_new_levels
from fairbayes._design.schema import LOOSE_WEIGHTS, Schema, Selection
from fairbayes._design.training import Training
from fairbayes._fitted.state import FitState
from fairbayes._sklearn.features import FeatureColumns
from fairbayes._sklearn.learned import LearnedColumns
from fairbayes._sources.learner import LearnedSchema


@dataclass(frozen=True, kw_only=True)
class _LearnedDesign(Design):
    """Its own columns are numbers. The levels that can be new are those of the raw ``features``."""

    features: FeatureColumns

    def new_levels(self, table: Columns) -> dict[str, int]:
        return self.features.new_levels(table)


@dataclass(frozen=True, kw_only=True)
class RawRowSchema(LearnedSchema):
    """Reads a table of raw rows, by way of the learners.

    Its roles name the raw columns, so those recognise a row. The learned ones could not: they
    differ after training.
    """

    learned: LearnedColumns

    @property
    def predictor_roles(self) -> dict[str, str]:
        groups = self.learned.sensitive if self.learned.use_groups else ()
        roles = dict.fromkeys(self.learned.features.names, "the learner")
        return roles | dict.fromkeys(groups, "use_groups=True")

    @property
    def roles(self) -> dict[str, str]:
        learned = self.design.sources
        return self.predictor_roles | {k: v for k, v in super().roles.items() if k not in learned}

    @property
    def text_columns(self) -> dict[str, list[str]]:
        return self.learned.features.text_columns() | super().text_columns

    def features(
        self, data: TableLike, *, offset: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None, pd.Index]:
        table, features = self.read(data), self.learned.features
        if features.levels:
            warn_of_new_levels(features.new_levels(features.for_hashing(table)), len(table))
        return self._plain().features(self.learned.of(table), offset=offset)

    def labelled(self, data: TableLike) -> tuple[Selection, np.ndarray]:
        table = self.read(data)
        return self.with_learned(table, self.learned.of(table))

    def with_learned(
        self, table: pd.DataFrame, learned: pd.DataFrame
    ) -> tuple[Selection, np.ndarray]:
        """The usable rows of ``table``, with both their raw and their ``learned`` columns."""
        plain = self._plain()
        reader = plain.reader()
        others = {k: v for k, v in reader.own_roles.items() if k not in self.design.sources}
        found = replace(reader, own_roles=others).complete(table, None).table
        joined = learned.assign(**{name: column.array for name, column in found.items()})
        selection, weights = plain.labelled(joined.reset_index(drop=True))
        used = table.iloc[selection.index]
        columns = {name: one.set_axis(used.index) for name, one in selection.table.items()}
        columns = self.learned.features.for_hashing(used) | columns
        return replace(selection, table=columns, index=used.index), weights

    def _plain(self) -> Schema:
        return Schema(**_attributes(self, Schema))


def _attributes(value: Schema | Design, kind: type[Schema | Design]) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(kind)}


def _order(design: Design, learned: LearnedColumns) -> ConvexSet:
    """No slope on the learner's log odds is negative."""
    sums = np.array([np.isin(["", *design.sources], slope) for slope in learned.slopes])
    faces = -(sums @ design.transform())
    return as_convex_set(Region(faces, np.zeros(len(faces)), "the learner's order"))


def on_raw_rows(
    fit: FitState,
    learned: LearnedColumns,
    table: pd.DataFrame,
    columns: pd.DataFrame,
    frequencies: np.ndarray,
    words: str,
) -> FitState:
    """``fit``, which was sampled on the learned ``columns`` of ``table``, for tables like that."""
    plain = _attributes(fit.recipe.schema, Schema)
    plain["design"] = _LearnedDesign(
        **_attributes(plain["design"], Design), features=learned.features
    )
    schema = RawRowSchema(
        **plain, learned=learned, learner=words, order=_order(plain["design"], learned)
    )
    selection, weights = schema.with_learned(table.assign(**{LOOSE_WEIGHTS: frequencies}), columns)
    training = Training.of(schema, selection, weights, None)
    recipe = replace(
        fit.recipe,
        schema=schema,
        data_hash=training.digest,
        checksum=training.checksum,
    )
    return replace(fit, recipe=recipe, training=training)
