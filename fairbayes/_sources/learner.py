"""A formula on the columns that a fitted learner gives."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from fairbayes._convex.convex_set import ConvexSet
from fairbayes._sources.formula import FormulaSource
from fairbayes._sources.learners.saving import write_learner
from fairbayes._sources.learners.schema import LearnedSchema
from fairbayes._sources.source import BlackBox, CellCheck, Facts, Operation, SavedParts

if TYPE_CHECKING:
    import xarray as xr


class LearnerSource(FormulaSource):
    schema: LearnedSchema

    refusals: ClassVar[Mapping[Operation, str]] = {
        "certify on training rows": (
            "The learner was fitted to the training rows, so no bound holds on them. Pass held-out "
            "rows, as in fit.certify(test)."
        ),
        "take rows back": (
            "A saved fit on a learner cannot take its training rows back: each was scored by the "
            "copy that had not seen it, and the file does not say which that was. Load it without "
            "data=, and do what needs those rows before you save."
        ),
    }

    @property
    def required_sets(self) -> tuple[ConvexSet, ...]:
        return (self.schema.order,)

    def facts(self, fitting: Facts) -> Facts:
        return [("learner", self.schema.learner), *fitting]

    @property
    def black_box(self) -> BlackBox:
        schema = self.schema
        return BlackBox(schema.learned.terms, schema.learned.inputs, schema.matrix, schema.made_up)

    def new_levels(self, table: pd.DataFrame) -> dict[str, int]:
        return self.schema.new_levels(table)

    def cell_checks(self) -> list[CellCheck]:
        learned, features = self.schema.learned, self.schema.learned.features
        checks = [CellCheck([name], partial(features.column, name)) for name in features.names]
        if learned.use_groups:
            checks.append(CellCheck(list(learned.sensitive), learned.group_codes))
        return checks

    def saved(
        self, unprojected: np.ndarray, theta: np.ndarray, groups: dict[str, xr.Dataset]
    ) -> SavedParts:
        learner, arrays = write_learner(self.schema)
        return SavedParts({**groups, "learner": arrays}, learner=learner)
