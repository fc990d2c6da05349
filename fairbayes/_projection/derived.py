"""Quantities computed from projected variables: recomputed from the model, or dropped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

_CHECKED_DRAWS = 5


class Derived:
    """Evaluates a PyMC model's quantities at draws in which some variables were replaced.

    A quantity is trusted only if the model reproduces its stored values at the original draws,
    which fails if the model or its data are not the ones that were sampled.
    """

    def __init__(
        self, model: Any, names: Iterable[str], before: xr.Dataset, after: xr.Dataset
    ) -> None:
        self.model, self.before, self.after = model, before, after
        self.projected = [model[name] for name in names]
        free = [rv for rv in model.free_RVs if rv.name in before and rv not in self.projected]
        self.inputs = [*self.projected, *free]

    def graph(self, group: str, name: str) -> Any:
        """The expression for a stored variable; None if the model has none."""
        import pymc as pm

        variable = self.model.named_vars.get(name)
        if variable is None or group == "posterior":
            return variable
        try:
            if group == "log_likelihood" and variable in self.model.observed_RVs:
                return pm.logp(variable, self.model.rvs_to_values[variable])
            if group == "log_prior" and variable in self.model.free_RVs:
                return pm.logp(variable, variable)
        except NotImplementedError:
            pass
        return None

    def _ancestors(self, graph: Any) -> set[Any]:
        seen, stack = set(), [graph]
        while stack:
            node = stack.pop()
            if node not in seen:
                seen.add(node)
                if node.owner is not None and node not in self.inputs:
                    stack.extend(node.owner.inputs)
        return seen

    def updated(self, group: str, stored: xr.DataArray) -> xr.DataArray | None:
        """``stored`` at the projected draws, or None if that cannot be known."""
        import pytensor
        from pytensor.graph.replace import clone_replace

        graph = self.graph(group, str(stored.name))
        if graph is None:
            return None
        if graph in self.inputs:
            return stored
        ancestors = self._ancestors(graph)
        if any(rv in ancestors and rv not in self.inputs for rv in self.model.basic_RVs):
            return None
        used = [variable for variable in self.inputs if variable in ancestors]
        holders = [variable.type(name=variable.name) for variable in used]
        output = clone_replace(graph, dict(zip(used, holders, strict=True)))
        function = pytensor.function(holders, output, on_unused_input="ignore")
        stored = stored.transpose("chain", "draw", ...)
        count = stored.shape[0] * stored.shape[1]
        old = stored.values.reshape(count, *stored.shape[2:])

        def evaluate(draws: xr.Dataset, which: Iterable[int], dtype: Any) -> np.ndarray:
            which = list(which)
            flat = [draws[v.name].transpose("chain", "draw", ...).values for v in used]
            flat = [values.reshape(count, *values.shape[2:]) for values in flat]
            new = np.empty((len(which), *old.shape[1:]), dtype=dtype)
            for place, draw in enumerate(which):
                values = (np.asarray(f[draw], v.dtype) for f, v in zip(flat, used, strict=True))
                new[place] = np.reshape(function(*values), old.shape[1:])
            return new

        checked = np.unique(np.linspace(0, count - 1, _CHECKED_DRAWS).astype(int))
        try:
            again = evaluate(self.before, checked, float)
            if not np.allclose(again, old[checked], rtol=1e-5, atol=1e-8, equal_nan=True):
                return None
            if not any(variable in ancestors for variable in self.projected):
                return stored
            return stored.copy(
                data=evaluate(self.after, range(count), old.dtype).reshape(stored.shape)
            )
        except (ValueError, TypeError, IndexError):
            return None


_UNAFFECTED = ("observed_data", "constant_data", "predictions_constant_data", "sample_stats")


def refresh(
    groups: Mapping[str, xr.Dataset],
    posterior: xr.Dataset,
    names: list[str],
    keep: list[str],
    model: Any,
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """The groups that hold for the projected ``posterior``, and the names of what was dropped."""
    derived = None if model is None else Derived(model, names, groups["posterior"], posterior)
    result, dropped = {}, []
    for group, data in {**groups, "posterior": posterior}.items():
        of_the_run = group in _UNAFFECTED or group.endswith("sample_stats")
        if of_the_run or group.startswith(("prior", "warmup")) or "draw" not in data.dims:
            result[group] = data
            continue
        data = data.copy()
        for name in list(data.data_vars):
            if "draw" not in data[name].dims or (group == "posterior" and name in names):
                continue
            new = None if derived is None else derived.updated(group, data[name])
            if new is not None:
                data[name] = new
            elif not (group == "posterior" and name in keep):
                data = data.drop_vars([name])
                dropped.append(f"{group}.{name}")
        if data.data_vars:
            result[group] = data
    return result, dropped
