"""Moved to the methods of ``Source``."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._fairness.cutoff import Criterion
from fairbayes._model.state import FitState
from fairbayes._sources.design import ExternalDesign
from fairbayes._sources.kinds import source_of

if TYPE_CHECKING:
    import xarray as xr


def posterior_of(fit: FitState, theta: np.ndarray) -> xr.Dataset:
    source, is_projected = source_of(fit.recipe.schema), theta is not fit.sample.theta
    return source.variables(theta, None, fit.recipe.loss, is_projected=is_projected)


def meaningful(fit: FitState) -> slice:
    return source_of(fit.recipe.schema).shown(is_projected=fit.projection is not None)


def what_moves(design: ExternalDesign) -> str:
    space = design.subspace
    if space is None:
        return f"the model's own {', '.join(design.scorer.var_names)}"
    words = f"the scores, in a space of {space.directions:,} directions that holds their mean"
    words += f" and {np.floor(1000 * space.kept) / 10:g}% of their variance"
    return f"{words}, and along {space.formula}" if space.formula else words


def warn_if_dear(fit: FitState) -> None:
    if fit.training is not None:
        source = source_of(fit.recipe.schema)
        source.warn_if_costly(
            fit.training.rows, fit.sample.theta, fit.theta, Criterion(fit.recipe.loss, fit.cutoff)
        )
