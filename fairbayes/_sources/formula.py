"""A formula's design times its coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._design.terms import Term, terms_of
from fairbayes._losses.base import Loss
from fairbayes._sources.draws import draws_dataset
from fairbayes._sources.effects import LEVELS, effect_variables
from fairbayes._sources.source import SavedParts, Source

if TYPE_CHECKING:
    import xarray as xr


class FormulaSource(Source):
    def terms(self, means: np.ndarray) -> list[Term]:
        return terms_of(self.schema.design, means)

    def shown(self, *, is_projected: bool) -> slice:
        design = self.schema.design
        return slice(None if design.wide is None else design.n_common)

    def saved(
        self, unprojected: np.ndarray, theta: np.ndarray, groups: dict[str, xr.Dataset]
    ) -> SavedParts:
        """A wide design's effects would fill the file three times over, so only theta has them."""
        design = self.schema.design

        def brief(group: xr.Dataset) -> xr.Dataset:
            common = group["coefficients"][..., : design.n_common].rename(coef="common_coef")
            levels = [dim for dim in group.dims if str(dim).endswith(LEVELS)]
            return group.drop_dims(levels).assign(coefficients=common)

        posteriors = [name for name in groups if "coefficients" in groups[name]]
        is_brief = design.wide is not None
        return SavedParts(groups | {name: brief(groups[name]) for name in posteriors if is_brief})

    def variables(
        self, theta: np.ndarray, scales: np.ndarray | None, loss: Loss, *, is_projected: bool
    ) -> xr.Dataset:
        design = self.schema.design
        arrays = {"theta": theta, "coefficients": design.in_units(theta)}
        if loss.scale_free:
            arrays["direction"] = theta / np.linalg.norm(theta, axis=-1, keepdims=True)
        return draws_dataset(arrays, design.names).assign(effect_variables(design, theta, scales))
