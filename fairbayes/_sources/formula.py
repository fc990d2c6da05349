"""A formula's design times its coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._design.terms import Term, terms_of
from fairbayes._losses.base import Loss
from fairbayes._sources.draws import draws_dataset
from fairbayes._sources.effects import effect_variables
from fairbayes._sources.source import Source

if TYPE_CHECKING:
    import xarray as xr


class FormulaSource(Source):
    def terms(self, means: np.ndarray) -> list[Term]:
        return terms_of(self.schema.design, means)

    def variables(
        self, theta: np.ndarray, scales: np.ndarray | None, loss: Loss, *, is_projected: bool
    ) -> xr.Dataset:
        design = self.schema.design
        arrays = {"theta": theta, "coefficients": theta @ design.transform().T}
        if loss.scale_free:
            arrays["direction"] = theta / np.linalg.norm(theta, axis=-1, keepdims=True)
        return draws_dataset(arrays, design.names).assign(effect_variables(design, theta, scales))
