"""A fit's arrays as the labelled groups that ArviZ reads."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.stacks import log_density_name
from fairbayes._fitted.state import FitState
from fairbayes._pymc.groups import inherited_groups
from fairbayes._sources.draws import draws_dataset

if TYPE_CHECKING:
    import xarray as xr


def with_inherited(fit: FitState) -> dict[str, xr.Dataset]:
    """The groups of ``Fit.idata``: its own, and another sampler's that are still true of it."""
    is_moved = fit.projection is not None and bool(fit.projection.moved.any())
    return datasets(fit) | inherited_groups(fit.sample.inherited, is_moved=is_moved)


def datasets(fit: FitState) -> dict[str, xr.Dataset]:
    """A fit's own groups, which are also those of a saved file."""
    recipe, sample, projection = fit.recipe, fit.sample, fit.projection
    attrs = {
        "inference_library": "fairbayes",
        "inference_library_version": sample.versions["fairbayes"],
        "scale_free": int(recipe.loss.scale_free),
    }

    def posterior(
        theta: np.ndarray, scales: np.ndarray | None, *, is_projected: bool = False
    ) -> xr.Dataset:
        variables = recipe.source.variables(theta, scales, recipe.loss, is_projected=is_projected)
        return variables.assign_attrs(attrs)

    groups = {"posterior": posterior(sample.theta, sample.scales).assign_attrs(sample.attrs)}
    stats = dict(sample.stats)
    if sample.log_evidence is not None:
        stats["log_evidence"] = sample.log_evidence
    if (name := log_density_name(stats)) and projection is not None and projection.moved.any():
        # To ArviZ, "lp" is the log density of the draws in the posterior group.
        stats["unprojected_lp"] = stats.pop(name)
    if stats:
        groups["sample_stats"] = draws_dataset(stats)
    if projection is not None:
        groups["unprojected_posterior"] = groups["posterior"]
        groups["posterior"] = posterior(projection.theta, sample.scales, is_projected=True)
        moves = draws_dataset({"distance": projection.distance, "moved": projection.moved})
        groups["projection"] = moves.assign_attrs(
            norm=projection.norm, convex_set=projection.convex_set.description
        )
    if sample.aside is not None:
        groups["split_posterior"] = posterior(sample.aside, None)
    return groups
