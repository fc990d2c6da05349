"""The schema of a fit on a learner's columns, which reads raw rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairbayes._base.types import TableLike
from fairbayes._convex.convex_set import ConvexSet, as_convex_set
from fairbayes._convex.region import Region
from fairbayes._design.design import Design
from fairbayes._design.expressions import Columns
from fairbayes._design.new_levels import warn_of_new_levels
from fairbayes._design.schema import Schema, Selection
from fairbayes._sources.design import with_design
from fairbayes._sources.learners.columns import LearnedColumns
from fairbayes._sources.learners.features import FeatureColumns


@dataclass(frozen=True, kw_only=True)
class _LearnedDesign(Design):
    """Its own columns are numbers. The levels that can be new are those of the raw ``features``."""

    features: FeatureColumns

    def new_levels(self, table: Columns) -> dict[str, int]:
        return self.features.new_levels(table)


@dataclass(frozen=True, kw_only=True)
class LearnedSchema(Schema):
    """Reads a table of raw rows, by way of the learners.

    Its roles name the raw columns, so those recognise a row. The learned ones could not: they
    differ after training.

    Attributes
    ----------
    learner : str
        Its description.
    order : ConvexSet
        The thetas whose decisions keep the order of the learner's scores.
    made_up : pandas.DataFrame
        Rows that stand for the training rows, and that a file may hold.
    """

    learned: LearnedColumns
    learner: str
    order: ConvexSet
    made_up: pd.DataFrame

    @classmethod
    def around(
        cls, plain: Schema, learned: LearnedColumns, learner: str, made_up: pd.DataFrame
    ) -> LearnedSchema:
        """From the schema of a formula in the ``learned`` columns."""
        own = plain.design
        design = _LearnedDesign(own.factors, own.columns, own.learned, features=learned.features)
        more = {"learner": learner, "order": _order(design, learned), "made_up": made_up}
        return with_design(cls, plain, design, learned=learned, **more)

    @property
    def predictor_roles(self) -> dict[str, str]:
        return dict.fromkeys(self.learned.features.names, "the learner") | self.learned.group_roles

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
        table = self.read(data)
        X = self.matrix(table)
        warn_of_new_levels(self.new_levels(table), len(table))
        return X, None, table.index

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """The design of raw rows."""
        return self._plain().features(self.learned.of(table))[0]

    def new_levels(self, table: pd.DataFrame) -> dict[str, int]:
        features = self.learned.features
        return features.new_levels(features.for_hashing(table)) if features.levels else {}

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
        return with_design(Schema, self, self.design)


def _order(design: Design, learned: LearnedColumns) -> ConvexSet:
    """No slope on the learner's log odds is negative."""
    sums = np.array([np.isin(["", *design.sources], slope) for slope in learned.slopes])
    faces = -(sums @ design.transform())
    return as_convex_set(Region(faces, np.zeros(len(faces)), "the learner's order"))
