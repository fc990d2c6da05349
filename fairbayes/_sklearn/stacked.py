"""A fit of a learner's columns, made into one that reads raw rows."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema, Selection, select
from fairbayes._model.fit import Fit, state_of
from fairbayes._sklearn.learners import Learners
from fairbayes._tables import fingerprints

_HASH = "(raw row)"


@dataclass(frozen=True, kw_only=True)
class LearnerSchema(Schema):
    """Reads a table of raw rows, by way of the learners."""

    learners: Learners

    @property
    def predictor_roles(self) -> dict[str, str]:
        layout = self.learners.layout
        groups = layout.sensitive if self.learners.use_groups else ()
        roles = dict.fromkeys(layout.features, "the learner")
        return roles | dict.fromkeys(groups, "use_groups=True")

    @property
    def roles(self) -> dict[str, str]:
        learned = self.design.sources
        return self.predictor_roles | {k: v for k, v in super().roles.items() if k not in learned}

    @property
    def text_columns(self) -> dict[str, list[str]]:
        return self.learners.layout.text_columns() | super().text_columns

    def features(
        self, data: TableLike, *, offset: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None, pd.Index]:
        return self._plain().features(self.learners.columns(self.read(data)), offset=offset)

    def labelled(self, data: TableLike, *, training: bool = False) -> tuple[Selection, np.ndarray]:
        table = self.read(data)
        others = {k: v for k, v in self._plain().roles.items() if k not in self.design.sources}
        found = select(table, others, None).table
        joined = self.learners.columns(table).assign(**{k: v.array for k, v in found.items()})
        selection, weights = self._plain().labelled(joined, training=training)
        hashes = pd.Series(self.learners.layout.hashes(table), index=table.index)
        return replace(selection, table={**selection.table, _HASH: hashes}), weights

    def hashes(self, selection: Selection) -> np.ndarray:
        return selection.table[_HASH].to_numpy()

    def _plain(self) -> Schema:
        return Schema(**_fields_of(self))


def _fields_of(schema: Schema) -> dict[str, Any]:
    return {field.name: getattr(schema, field.name) for field in fields(Schema)}


def on_raw_rows(fit: Fit, learners: Learners, table: pd.DataFrame, in_words: str) -> Fit:
    """``fit``, which was sampled on the learned columns of ``table``, for tables like that."""
    state, hashes = state_of(fit), learners.layout.hashes(table)
    training = state.rows_for("A learner")
    digest = fingerprints.digest(hashes, training.rows.weights)
    recipe = replace(
        state.recipe,
        schema=LearnerSchema(**_fields_of(state.recipe.schema), learners=learners),
        data_hash=digest,
        checksum=fingerprints.checksum(hashes),
        learner=f"{in_words}, cross-fitted in {len(learners.of_outcome.copies)} folds",
    )
    training = replace(training, memory=replace(training.memory, hashes=hashes), digest=digest)
    return Fit(replace(state, recipe=recipe, training=training))
