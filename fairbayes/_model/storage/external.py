"""Moved to ``_sources.saved`` and ``_sources.loading``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec

from fairbayes._base.records import Arrays
from fairbayes._design.schema import Schema
from fairbayes._model.state import FitState, Recipe
from fairbayes._sources import loading, saved
from fairbayes._sources.design import ExternalDesign
from fairbayes._sources.loading import Code

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["Code", "StoredSource", "read_source", "write_source"]


def write_source(
    fit: FitState, design: ExternalDesign, groups: dict[str, xr.Dataset]
) -> tuple[saved.SavedSource, dict[str, xr.Dataset]]:
    return saved.write_source(design, fit.sample.theta, fit.theta, groups)


@dataclass
class StoredSource:
    stored: loading.StoredSource
    kind: str
    size: int

    def attach(self, recipe: Recipe, code: Code, has_rows: bool) -> Recipe:
        return replace(
            recipe, schema=self.stored.attach(recipe.schema, code, has_rows, recipe.loss)
        )


def read_source(manifest: object, arrays: Arrays, schema: Schema) -> StoredSource:
    stored = loading.read_source(msgspec.convert(manifest, saved.SavedSource), arrays, schema)
    return StoredSource(stored, stored.kind, stored.size)
