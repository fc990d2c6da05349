"""A fit's arrays as the labelled groups that ArviZ reads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fairbayes._base.display import printable
from fairbayes._model.effects import effect_variables
from fairbayes._model.external.telling import posterior_of
from fairbayes._model.state import FitState

if TYPE_CHECKING:
    import xarray as xr


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _dataset(arrays: dict[str, np.ndarray], names: list[str], attrs: dict[str, Any]) -> xr.Dataset:
    import xarray as xr

    shape = max((array.shape for array in arrays.values()), key=len)
    coords: dict[str, Any] = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    if len(shape) == 3:
        coords["coef"] = [printable(name) for name in names]
    dims = ("chain", "draw", "coef")
    variables = {name: (dims[: a.ndim], _read_only(a)) for name, a in arrays.items()}
    return xr.Dataset(variables, coords=coords, attrs=attrs)


def datasets(fit: FitState) -> dict[str, xr.Dataset]:
    """The groups of ``Fit.idata``, which are also those of a saved file."""
    recipe, sample, projection = fit.recipe, fit.sample, fit.projection
    design = recipe.schema.design
    transform = design.transform()
    attrs = {
        "inference_library": "fairbayes",
        "inference_library_version": sample.versions["fairbayes"],
        "scale_free": int(recipe.loss.scale_free),
    }

    def posterior(
        theta: np.ndarray, scales: np.ndarray | None = sample.scales, **more: Any
    ) -> xr.Dataset:
        if recipe.external:
            return posterior_of(fit, theta).assign_attrs({**attrs, **more})
        arrays = {"theta": theta, "coefficients": theta @ transform.T}
        if recipe.loss.scale_free:
            arrays["direction"] = theta / np.linalg.norm(theta, axis=-1, keepdims=True)
        dataset = _dataset(arrays, design.names, {**attrs, **more})
        return dataset.assign(effect_variables(design, theta, scales))

    groups = {"posterior": posterior(sample.theta, **sample.attrs)}
    stats = dict(sample.stats)
    if sample.log_evidence is not None:
        stats["log_evidence"] = sample.log_evidence
    if stats:
        groups["sample_stats"] = _dataset(stats, [], {})
    if projection is not None:
        groups["unprojected_posterior"] = groups["posterior"]
        groups["posterior"] = posterior(projection.theta)
        groups["projection"] = _dataset(
            {"distance": projection.distance, "moved": projection.moved},
            [],
            {"norm": projection.norm, "convex_set": projection.convex_set.description},
        )
    if sample.aside is not None:
        groups["split_posterior"] = posterior(sample.aside, None)
    return groups
