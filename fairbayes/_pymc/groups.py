"""The groups of a sampled posterior: laid out as its model has them, and kept while true."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairbayes._base import stacks
from fairbayes._base.messages import listed
from fairbayes._pymc.graphs import Batched
from fairbayes._tables.values import text_of
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from arviz import InferenceData
    from pymc import Model
    from pytensor.graph.basic import Variable

_DRAWS = ("chain", "draw")
# A fit writes these itself.
_OF_A_FIT = ("posterior", "sample_stats", "unprojected_posterior", "projection")


def posterior_groups(idata: InferenceData | xr.DataTree | xr.Dataset) -> dict[str, xr.Dataset]:
    import xarray as xr

    if isinstance(idata, xr.Dataset):
        return {"posterior": idata}
    container = hasattr(idata, "children") or callable(getattr(idata, "groups", None))
    groups = stacks.groups_of(idata) if container else {}
    if "posterior" not in groups:
        raise ParameterError(
            f"The {type(idata).__name__} given has no posterior group. Pass what pm.sample "
            "returns; for a fairbayes Fit, call fit.project."
        )
    return groups


def follows_the_draws(name: str, group: xr.Dataset) -> bool:
    """Whether it was computed from the posterior's draws, so that it is false once they move."""
    is_of_the_run = name.endswith("sample_stats") or name.startswith(("prior", "warmup"))
    return "draw" in group.dims and not is_of_the_run


def renumbered(group: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in _DRAWS})


def paired_groups(groups: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """All but the posterior. A group of other draws is cut to the posterior's, or left out."""
    posterior, paired = groups["posterior"], {}
    for name, group in groups.items():
        if name == "sample_stats" or follows_the_draws(name, group):
            try:
                group = renumbered(_at_draws_of(posterior, group))
            except (KeyError, ValueError):
                continue
        paired[name] = group
    return {name: group for name, group in paired.items() if name != "posterior"}


def _at_draws_of(posterior: xr.Dataset, group: xr.Dataset) -> xr.Dataset:
    if all(np.array_equal(group[dim], posterior[dim]) for dim in _DRAWS):
        return group  # No copy: a log-likelihood can be most of the memory.
    return group.sel({dim: posterior[dim].to_numpy() for dim in _DRAWS})


def inherited_groups(groups: Mapping[str, xr.Dataset], *, is_moved: bool) -> dict[str, xr.Dataset]:
    """Those of another sampler's groups that are still true of a fit's draws."""
    return {
        name: group.copy()
        for name, group in groups.items()
        if name not in _OF_A_FIT and not (is_moved and follows_the_draws(name, group))
    }


def in_model_order(model: Model, group: xr.Dataset) -> xr.Dataset:
    """With dimensions and their labels put back, by name, in the order of the model's arrays."""
    layouts = {name: dims_of(model, str(name)) for name in group if name in model.named_vars}
    named = {dim for dims in layouts.values() for dim in dims} & set(group.dims)
    group = group.isel({dim: _order(model, group, dim) for dim in named})
    for name, dims in layouts.items():
        given = group[name].dims
        # Dimensions that were named outside the model fill the other places as they come.
        others = [dim for dim in given if dim not in (*_DRAWS, *dims)]
        if len(others) == len(set(dims) - set(given)):
            ordered = [dim if dim in given else others.pop(0) for dim in dims]
            group[name] = group[name].transpose(*_DRAWS, *ordered, missing_dims="ignore")
    return group


def check_labels(model: Model, posterior: xr.Dataset, names: Iterable[str]) -> None:
    """Refuse variables, in the model's order, that are of other levels than the model's."""
    for name in names:
        for dim in set(dims_of(model, name)) & set(posterior[name].dims):
            wanted, given = model.coords.get(dim), _texts(posterior[dim].to_index())
            is_unlabelled = wanted is None or given == _texts(range(len(wanted)))
            if not is_unlabelled and given != _texts(wanted):
                raise ParameterError(
                    f"The posterior's {name!r} has {listed(given)} along {dim!r}, but the model "
                    f"has {listed(_texts(wanted))}. Pass the model that was sampled, with the "
                    "draws of all its levels under their own labels."
                )


def sampled_data(model: Model, groups: Mapping[str, xr.Dataset]) -> dict[str, np.ndarray]:
    """Each ``pm.Data`` as it was in sampling, whatever ``pm.set_data`` has done since.

    Without a ``constant_data`` group, that is taken to be its present value.
    """
    data = {one.name: one.get_value() for one in model.data_vars if hasattr(one, "get_value")}
    if "constant_data" in groups:
        # pm.set_data also changes the lengths of dimensions, which the graph holds by their names.
        sizes = groups["constant_data"].sizes
        data |= {dim: np.asarray(sizes[dim]) for dim in model.dim_lengths if dim in sizes}
        for name, values in in_model_order(model, groups["constant_data"]).items():
            if name in data:
                now, then = data[name], values.to_numpy()
                # ArviZ gives a scalar a dimension.
                data[name] = (then if now.ndim else then.reshape(())).astype(now.dtype)
    return data


def observed_values(model: Model, variable: Variable, observed: xr.Dataset) -> np.ndarray:
    """A likelihood's outcomes: those of the group ``observed``, or else the model's own."""
    if variable.name in observed:
        return observed[variable.name].to_numpy().astype(float).ravel()
    return np.ravel(Batched([model.rvs_to_values[variable]], [])([])[0]).astype(float)


def dims_of(model: Model, name: str) -> list[str]:
    named = model.named_vars_to_dims.get(name) or [None] * model[name].ndim
    return [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]


def _texts(labels: Iterable[object]) -> list[str]:
    return [text_of(label) for label in pd.Index(list(labels))]


def _order(model: Model, group: xr.Dataset, dim: str) -> np.ndarray | slice:
    """The positions of the model's labels; all of them as they are, if they are other labels."""
    labels = model.coords.get(dim)
    wanted = _texts(range(group.sizes[dim]) if labels is None else labels)
    given = pd.Index(_texts(group[dim].to_index()))
    if list(given) == wanted or not given.is_unique or sorted(given) != sorted(wanted):
        return slice(None)
    return given.get_indexer(wanted)
