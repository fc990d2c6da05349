"""The one module that knows PyMC 5 with ArviZ 0 from PyMC 6 with ArviZ 1."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr


def _uses_data_tree() -> bool:
    return not version("arviz").startswith("0.")


def make_idata(groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any] | None = None) -> Any:
    """The installed ArviZ's own container, holding ``groups``."""
    if _uses_data_tree():
        import xarray as xr

        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=dict(attrs or {})), **groups})
    import arviz as az

    return az.InferenceData(attrs=dict(attrs or {}), **groups)


def groups_of(idata: Any) -> dict[str, xr.Dataset]:
    """The groups of an ``InferenceData`` or a ``DataTree``, as plain datasets."""
    if hasattr(idata, "children"):
        return {name: node.to_dataset() for name, node in idata.children.items()}
    return {name: idata[name] for name in idata.groups()}
