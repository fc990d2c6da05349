"""Quantities computed from projected variables: recomputed from the model, or dropped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.stacks import log_density_name
from fairbayes._pymc.graphs import SHAPE_ERRORS, Subgraph, beneath, by_draw, is_random
from fairbayes._pymc.groups import (
    check_labels,
    follows_the_draws,
    in_model_order,
    observed_values,
    sampled_data,
)
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import DTypeLike
    from pymc import Model
    from pytensor.graph.basic import Variable

_CHECKED_DRAWS = 5


class Derived:
    """Evaluates a PyMC model's quantities at draws in which some variables were replaced.

    A quantity is trusted only if the model reproduces its stored values at the original draws,
    which fails if the model or its data are not the ones that were sampled.
    """

    def __init__(self, model: Model, names: list[str], groups: Mapping[str, xr.Dataset]) -> None:
        self.model, self.data = model, sampled_data(model, groups)
        self.before = before = in_model_order(model, groups["posterior"])
        self.observed = in_model_order(model, groups.get("observed_data", before[[]]))
        check_labels(model, before, names)
        self.projected = [model[name] for name in names]
        stops = [*self.projected, *model.free_RVs]
        computed = [one for one in self.projected if one not in model.free_RVs]
        parents = beneath([parent for one in computed for parent in one.owner.inputs], stops)
        if both := [one.name for one in self.projected if one in parents]:
            raise ParameterError(
                f"var_names holds {both[0]!r} and a variable that is computed from it, and both "
                "cannot move freely. Leave one of them out."
            )
        # The parents of a projected deterministic no longer give it, so nothing may use them.
        free = [rv for rv in model.free_RVs if rv.name in before and rv not in parents]
        self.inputs = list(dict.fromkeys([*self.projected, *free]))
        self.count = before.sizes["chain"] * before.sizes["draw"]
        self.checked_draws = np.unique(np.linspace(0, self.count - 1, _CHECKED_DRAWS).astype(int))

    def graph(self, group: str, name: str) -> Variable | None:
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

    def outcomes(self, variable: Variable) -> np.ndarray:
        return observed_values(self.model, variable, self.observed)

    def _evaluate(
        self,
        graph: Variable,
        inputs: list[Variable],
        draws: xr.Dataset,
        own: np.ndarray,
        others: np.ndarray,
    ) -> Iterator[np.ndarray]:
        """``graph`` with the projected variables at the draws ``own``, the rest at ``others``."""
        import pytensor

        part = Subgraph([graph], inputs)
        # Compiling pays only over many draws.
        mode = pytensor.compile.Mode("py", None) if len(own) <= _CHECKED_DRAWS else None
        function = pytensor.function(
            [*part.variables, *part.data], part.outputs[0], mode=mode, on_unused_input="ignore"
        )
        flat, data = [by_draw(draws[one.name]) for one in inputs], part.values(self.data)
        for mine, other in zip(own, others, strict=True):
            yield function(
                *(
                    np.asarray(values[mine if v in self.projected else other], v.dtype)
                    for values, v in zip(flat, inputs, strict=True)
                ),
                *data,
            )

    def at(self, graph: Variable, own: np.ndarray, others: np.ndarray) -> np.ndarray | None:
        """``graph`` at some original draws, a row for each; None if that cannot be known."""
        stored = [rv for rv in self.model.free_RVs if rv.name in self.before]
        inputs = list(dict.fromkeys([*self.projected, *stored]))
        if is_random([graph], inputs):
            return None
        try:
            values = self._evaluate(graph, inputs, self.before, own, others)
            return np.array([np.ravel(one) for one in values], dtype=float)
        except SHAPE_ERRORS:
            return None

    def updated(self, group: str, stored: xr.DataArray, after: xr.Dataset) -> xr.DataArray | None:
        """``stored`` at the projected draws ``after``, or None if that cannot be known."""
        graph = self.graph(group, str(stored.name))
        if graph is None:
            return None
        if graph in self.inputs:
            return stored
        ancestors = beneath([graph], self.inputs)
        if any(rv in ancestors and rv not in self.inputs for rv in self.model.basic_RVs):
            return None
        used = [variable for variable in self.inputs if variable in ancestors]
        ordered = in_model_order(self.model, stored.to_dataset())[stored.name]
        ordered = ordered.transpose("chain", "draw", ...)
        old = by_draw(ordered)

        def evaluate(draws: xr.Dataset, which: np.ndarray, dtype: DTypeLike) -> np.ndarray:
            new = np.empty((len(which), *old.shape[1:]), dtype=dtype)
            for place, values in enumerate(self._evaluate(graph, used, draws, which, which)):
                new[place] = np.reshape(values, old.shape[1:])
            return new

        try:
            again = evaluate(self.before, self.checked_draws, float)
            expected = old[self.checked_draws]
            if not np.allclose(again, expected, rtol=1e-5, atol=1e-8, equal_nan=True):
                return None
            if not any(variable in ancestors for variable in self.projected):
                return stored
            new = evaluate(in_model_order(self.model, after), np.arange(self.count), old.dtype)
            return ordered.copy(data=new.reshape(ordered.shape)).transpose(*stored.dims)
        except SHAPE_ERRORS:
            return None


def refresh(
    groups: Mapping[str, xr.Dataset],
    posterior: xr.Dataset,
    names: list[str],
    keep: list[str],
    derived: Derived | None,
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """The groups that hold for the projected ``posterior``, and the names of what was dropped."""
    result, dropped = {}, []
    for group, data in {**groups, "posterior": posterior}.items():
        if not follows_the_draws(group, data):
            # Of the sampler's statistics, only the log density is about the draw itself.
            stale = log_density_name(data) if group == "sample_stats" else None
            result[group] = data.rename({stale: "unprojected_lp"}) if stale else data
            continue
        data = data.copy()
        for name in list(data.data_vars):
            if "draw" not in data[name].dims or (group == "posterior" and name in names):
                continue
            new = None if derived is None else derived.updated(group, data[name], posterior)
            if new is not None:
                data[name] = new
            elif not (group == "posterior" and name in keep):
                data = data.drop_vars([name])
                dropped.append(f"{group}.{name}")
        if data.data_vars:
            result[group] = data
    return result, dropped
