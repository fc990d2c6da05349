"""Group effects and their scales, in the user's units and under the names that Bambi gives them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairbayes._base.display import printable, variable_name
from fairbayes._base.rows import flat
from fairbayes._design.design import Design
from fairbayes._sources.draws import read_only

if TYPE_CHECKING:
    import xarray as xr

LEVELS = "__factor_dim"  # how the name of a grouping's dimension ends


def effect_variables(
    design: Design, theta: np.ndarray, scales: np.ndarray | None
) -> dict[str, xr.DataArray]:
    """What group effects add to a posterior's dataset, from draws of the shape (chain, draw, k)."""
    import xarray as xr

    variables = {}
    for k, (effect, unit) in enumerate(zip(design.effects, design.effect_units, strict=True)):
        name, dim = variable_name(effect.name), variable_name(f"{effect.grouping}{LEVELS}")
        levels = {dim: [printable(level) for level in effect.levels]}
        values = theta[..., effect.columns]
        values = read_only(values) if unit == 1 else values / unit
        variables[name] = xr.DataArray(values, levels, ("chain", "draw", dim))
        if scales is not None:
            variables[f"{name}_sigma"] = xr.DataArray(scales[..., k] / unit, dims=("chain", "draw"))
    if scales is not None:
        names = {"scale": [printable(effect.name) for effect in design.effects]}
        variables["scales"] = xr.DataArray(scales.copy(), names, ("chain", "draw", "scale"))
    return variables


def with_scales(
    table: pd.DataFrame,
    design: Design,
    theta: np.ndarray,
    scales: np.ndarray,
    scale_free: bool,
) -> pd.DataFrame:
    """A fit's summary of its coefficients, with the scales between the common ones and the rest."""
    units = (
        np.linalg.norm(flat(theta), axis=1, keepdims=True) if scale_free else design.effect_units
    )
    values = flat(scales) / units
    figures = [values.mean(axis=0), values.std(axis=0), *np.quantile(values, [0.025, 0.975], 0)]
    names = pd.Index([effect.scale_name for effect in design.effects], name=table.index.name)
    own = pd.DataFrame(np.transpose(figures), names, table.columns)
    return pd.concat([table.iloc[: design.n_common], own, table.iloc[design.n_common :]])
