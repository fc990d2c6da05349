"""The one module that knows PyMC 5 with ArviZ 0 from PyMC 6 with ArviZ 1."""

from __future__ import annotations

from collections.abc import Container, Mapping
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr


@cache
def _uses_data_tree() -> bool:
    return not version("arviz").startswith("0.")


def log_density_name(stats: Container[object]) -> str | None:
    """Among a sampler's statistics. PyMC 6 samples by nutpie if it can, which has its own name."""
    return next((name for name in ("lp", "logp") if name in stats), None)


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


def reports_tuning() -> bool:
    """Whether a step must say in its statistics that it is tuning, as PyMC 5 expects."""
    return version("pymc").startswith("5.")


class ChainHooks:
    """Routes both stacks' per-chain hook of a step method to ``begin_chain``."""

    def begin_chain(self, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def set_rng(self, rng: np.random.Generator) -> None:
        self.begin_chain(rng)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        self.begin_chain(rng)
