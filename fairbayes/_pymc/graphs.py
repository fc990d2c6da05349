"""Parts of a PyMC model's graph, evaluated for many draws at once. The model is never changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr
    from pymc import Model
    from pytensor.graph.basic import Variable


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


class Batched:
    """``outputs`` as a function of the draws of ``variables``, and of the model's data."""

    def __init__(self, outputs: Sequence[Variable], variables: Sequence[Variable]) -> None:
        import pytensor
        from pytensor.compile import Mode, SharedVariable
        from pytensor.graph.replace import clone_replace, vectorize_graph

        shared = [one for one in beneath(outputs, variables) if isinstance(one, SharedVariable)]
        # Copies, so that a later pm.set_data cannot change a fit.
        self.data = [(one.name, one.get_value()) for one in shared]
        self._types = [one.dtype for one in variables]
        single, fed = [one.type() for one in variables], [one.type() for one in shared]
        stacked = [one.type.clone(shape=(None, *one.type.shape))() for one in variables]
        cut = clone_replace(
            list(outputs), dict(zip([*variables, *shared], [*single, *fed], strict=True))
        )
        graphs = vectorize_graph(cut, dict(zip(single, stacked, strict=True)))
        # Each operation runs on whole arrays, so compiling would cost seconds and gain little.
        self._function = pytensor.function(
            [*stacked, *fed], graphs, mode=Mode("py", None), on_unused_input="ignore"
        )

    def __call__(
        self, draws: Sequence[np.ndarray], data: Mapping[str, np.ndarray] | None = None
    ) -> list[np.ndarray]:
        """Each output, with the draws along its first axis. ``data`` replaces the model's."""
        values = [np.asarray(one, kind) for one, kind in zip(draws, self._types, strict=True)]
        with np.errstate(all="ignore"):
            return self._function(*values, *((data or {}).get(*pair) for pair in self.data))
