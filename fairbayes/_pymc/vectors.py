"""Some variables of a posterior as one vector for each draw, and back."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from fairbayes.errors import DataError

if TYPE_CHECKING:
    import xarray as xr


def flatten(posterior: xr.Dataset, names: list[str]) -> np.ndarray:
    """The draws as rows, chain by chain."""
    parts = []
    for name in names:
        variable = posterior[name]
        if not {"chain", "draw"} <= set(variable.dims) or not variable.size:
            raise DataError(
                f"Variable {name!r} has sizes {dict(variable.sizes)}. Pass a posterior with draws "
                "along the dimensions 'chain' and 'draw'."
            )
        if variable.dtype.kind != "f":
            raise DataError(
                f"Variable {name!r} holds {variable.dtype} values, and a projection would not be "
                "one. Project continuous variables only."
            )
        values = variable.transpose("chain", "draw", ...).values
        if not np.isfinite(values).all():
            chain, draw = np.argwhere(~np.isfinite(values))[0][:2]
            raise DataError(
                f"Variable {name!r} is missing or infinite at chain {chain}, draw {draw}. "
                "Remove those draws, or sample again."
            )
        parts.append(values.reshape(values.shape[0] * values.shape[1], -1))
    return np.hstack(parts, dtype=float)


def coefficient_names(posterior: xr.Dataset, names: list[str]) -> list[list[str]]:
    """For each flattened value, ArviZ's name for it and the shorter ones that it may go by."""
    found = []
    for name in names:
        variable = posterior[name].transpose("chain", "draw", ...)
        for labels in product(*(variable[dim].values for dim in variable.dims[2:])):
            label = ", ".join(map(str, labels))
            aliases = [f"{name}[{label}]"] if labels else []
            aliases += [label] if any(isinstance(one, str) for one in labels) else []
            aliases += [name] if variable[0, 0].size == 1 else []
            found.append(aliases)
    return found


def unflatten(posterior: xr.Dataset, names: list[str], theta: np.ndarray) -> xr.Dataset:
    result, start = posterior.copy(), 0
    for name in names:
        variable = posterior[name].transpose("chain", "draw", ...)
        stop = start + variable.size // len(theta)
        values = theta[:, start:stop].reshape(variable.shape)
        result[name] = variable.copy(data=values).transpose(*posterior[name].dims)
        start = stop
    return result
