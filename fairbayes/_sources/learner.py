"""A formula on the columns that a fitted learner gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from fairbayes._convex.convex_set import ConvexSet
from fairbayes._design.schema import Schema
from fairbayes._sources.formula import FormulaSource
from fairbayes._sources.source import NO_TERMS, Facts, Operation


@dataclass(frozen=True, kw_only=True)
class LearnedSchema(Schema):
    """Its design reads what a learner makes of a row. ``learner`` describes that in words.

    ``order`` holds the thetas whose decisions keep the order of the learner's scores.
    """

    learner: str
    order: ConvexSet


class LearnerSource(FormulaSource):
    schema: LearnedSchema

    refusals: ClassVar[Mapping[Operation, str]] = {
        "certify on training rows": (
            "The learner was fitted to the training rows, so no bound holds on them. Pass held-out "
            "rows, as in fit.certify(test)."
        ),
        "explain": NO_TERMS,
        "save": (
            "This fit scores rows with a fitted learner, and a saved fit holds no code. Store this "
            "fit itself with pickle or joblib: it holds its learner and any projection."
        ),
    }

    @property
    def required_sets(self) -> tuple[ConvexSet, ...]:
        return (self.schema.order,)

    def facts(self, fitting: Facts) -> Facts:
        return [("learner", self.schema.learner), *fitting]
