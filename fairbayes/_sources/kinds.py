"""The one place that tells the kinds of source apart."""

from __future__ import annotations

from fairbayes._design.schema import Schema
from fairbayes._sources.design import ExternalSchema
from fairbayes._sources.external import ScoreSpaceSource, VariableSource
from fairbayes._sources.formula import FormulaSource
from fairbayes._sources.learner import LearnerSource
from fairbayes._sources.learners.schema import LearnedSchema
from fairbayes._sources.source import Source


def source_of(schema: Schema) -> Source:
    if isinstance(schema, ExternalSchema):
        return ScoreSpaceSource(schema) if schema.design.subspace else VariableSource(schema)
    return LearnerSource(schema) if isinstance(schema, LearnedSchema) else FormulaSource(schema)
