"""Parts of a PyMC model's graph, evaluated for many draws at once. The model is never changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr
    from pymc import Model
    from pytensor.graph.basic import Variable

# How PyTensor reports arrays that do not fit together.
SHAPE_ERRORS = (ValueError, IndexError, TypeError, AssertionError)


def beneath(outputs: Iterable[Variable], stops: Iterable[Variable]) -> set[Variable]:
    """All that ``outputs`` are computed from, themselves included, down to ``stops``."""
    from pytensor.graph.traversal import ancestors

    return set(ancestors(list(outputs), blockers=list(stops)))


def random_inputs(
    model: Model, outputs: Iterable[Variable], given: Sequence[Variable] = ()
) -> list[Variable]:
    """Those of ``given`` and of the model's random variables that ``outputs`` are computed from."""
    stops = list(dict.fromkeys([*given, *model.basic_RVs]))
    found = beneath(outputs, stops)
    return [one for one in stops if one in found]


def by_draw(variable: xr.DataArray) -> np.ndarray:
    """A posterior variable's values, with the chains laid end to end."""
    values = variable.transpose("chain", "draw", ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])


def is_random(outputs: Iterable[Variable], given: Iterable[Variable]) -> bool:
    """Whether they still draw random numbers once ``given`` have their values."""
    from pytensor.tensor.random.type import RandomType

    return any(isinstance(one.type, RandomType) for one in beneath(outputs, given))


def on_all_rows(model: Model) -> Model:
    """The model itself; or, if it has a ``pm.Minibatch``, a copy that takes every row."""
    from pymc.data import MinibatchOp
    from pymc.model.transform.basic import remove_minibatched_nodes

    graph = beneath([*model.basic_RVs, *model.deterministics, *model.potentials], [])
    is_batched = any(isinstance(one.owner.op, MinibatchOp) for one in graph if one.owner)
    return remove_minibatched_nodes(model) if is_batched else model


class Subgraph:
    """``outputs`` as plain tensors, with inputs in the place of ``variables`` and of the data."""

    def __init__(self, outputs: Sequence[Variable], variables: Sequence[Variable]) -> None:
        import pytensor.tensor as pt
        from pytensor.compile import SharedVariable
        from pytensor.graph.replace import clone_replace
        from pytensor.graph.rewriting.utils import rewrite_graph

        graph = beneath(outputs, variables)
        shared = [one for one in graph if isinstance(one, SharedVariable) and hasattr(one, "dtype")]
        # Copies, so that a later pm.set_data cannot change a fit.
        self._data = [(one.name, one.get_value()) for one in shared]
        inputs = {one: pt.tensor(dtype=one.dtype, shape=one.type.shape) for one in variables}
        self.variables = list(inputs.values())
        inputs |= {one: pt.tensor(dtype=one.dtype, shape=one.type.shape) for one in shared}
        self.data = [inputs[one] for one in shared]
        self.outputs = clone_replace(
            [one.values if _has_dims(one) else one for one in outputs],
            {one: _like(one, tensor) for one, tensor in inputs.items()},
        )
        if any(map(_has_dims, graph)):
            rewrites = ("lower_xtensor", "canonicalize")
            self.outputs = rewrite_graph(self.outputs, include=rewrites, clone=False)

    def values(self, data: Mapping[str, np.ndarray] | None = None) -> list[np.ndarray]:
        """What each input of ``data`` is fed: the entry of its name, or else the model's value."""
        return [(data or {}).get(*pair) for pair in self._data]

    @property
    def held(self) -> dict[str, np.ndarray]:
        """The model's named data that it reads, as it was when this was made."""
        return {name: values for name, values in self._data if name}


def _has_dims(variable: Variable) -> bool:
    """Whether it is of ``pymc.dims``, whose arrays are indexed by name."""
    return hasattr(variable.type, "dims")


def _like(variable: Variable, tensor: Variable) -> Variable:
    if not _has_dims(variable):
        return tensor
    from pytensor.xtensor import as_xtensor

    return as_xtensor(tensor, dims=variable.type.dims)


class Batched:
    """``outputs`` as a function of the draws of ``variables``, and of the model's data.

    With ``summary`` it gives that of each output, such as a random variable's mean.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        variables: Sequence[Variable],
        summary: Callable[[Variable], Variable] | None = None,
    ) -> None:
        import pytensor
        from pytensor.compile import Mode
        from pytensor.graph.replace import vectorize_graph

        self.graph = graph = Subgraph(outputs, variables)
        stacked = {one: one.type.clone(shape=(None, *one.type.shape))() for one in graph.variables}
        ends = list(map(summary, graph.outputs)) if summary else graph.outputs
        # Each operation runs on whole arrays, so compiling would cost seconds and gain little.
        self._function = pytensor.function(
            [*stacked.values(), *graph.data],
            vectorize_graph(ends, stacked),
            mode=Mode("py", None),
            on_unused_input="ignore",
        )

    def __call__(
        self, draws: Sequence[np.ndarray], data: Mapping[str, np.ndarray] | None = None
    ) -> list[np.ndarray]:
        """Each output, with the draws along its first axis. ``data`` replaces the model's."""
        pairs = zip(draws, self.graph.variables, strict=True)
        values = [np.asarray(one, variable.dtype) for one, variable in pairs]
        with np.errstate(all="ignore"):
            return self._function(*values, *self.graph.values(data))
