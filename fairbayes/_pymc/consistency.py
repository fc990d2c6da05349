"""A posterior after some of its variables have moved, with the others made to agree.

A non-centred effect ``u = mu + sigma * z`` is projected as ``u``. Then ``z`` is solved for, so that
the model gives the projected ``u`` again from its free variables.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.messages import listed, warn
from fairbayes._pymc.graphs import Batched, beneath, by_draw, random_inputs
from fairbayes.errors import StaleVariableWarning

if TYPE_CHECKING:
    import xarray as xr
    from pymc import Model
    from pytensor.graph.basic import Variable

_JACOBIAN_VALUES = 1 << 21
_TOLERANCE = 1e-6


def is_bounded(model: Model, variable: Variable) -> bool:
    """Whether its prior rules some values out. A sum of zero survives the posterior norm."""
    from pymc.distributions.transforms import ZeroSumTransform

    return not isinstance(model.rvs_to_transforms.get(variable), ZeroSumTransform | None)


def warn_of_bounds(model: Model, names: Sequence[str]) -> None:
    if bounded := [name for name in names if is_bounded(model, model[name])]:
        warn(
            f"The prior of {listed(bounded)} has bounds, which a projection may cross. To keep "
            'them, first project onto an fb.ConvexSet that states them, with var_name="theta".'
        )


def _assign(posterior: xr.Dataset, name: str, values: np.ndarray) -> xr.Dataset:
    old = posterior[name].transpose("chain", "draw", ...)
    return posterior.assign({name: old.copy(data=values.reshape(old.shape))})


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.hstack([one.reshape(len(one), -1) for one in arrays], dtype=float)


class Parents:
    """The free variables that must follow when ``names`` move: each deterministic's largest."""

    def __init__(self, model: Model, names: Sequence[str], posterior: xr.Dataset) -> None:
        moved = [model[name] for name in names if model[name] in model.free_RVs]
        self.targets: list[Variable] = []
        self.unknowns: list[Variable] = []
        for target in (model[name] for name in names if model[name] not in moved):
            inputs = random_inputs(model, [target])
            # If the posterior lacks one of them, as Bambi's lacks its offsets, nothing disagrees.
            if all(one.name in posterior for one in inputs):
                self.targets.append(target)
                free = [one for one in inputs if one not in moved and not is_bounded(model, one)]
                largest = sorted(free, key=lambda one: posterior[one.name].size)[-1:]
                self.unknowns += [one for one in largest if one not in self.unknowns]
        self._inputs = random_inputs(model, self.targets)
        self._function = Batched(self.targets, self._inputs) if self.targets else None

    def solved(self, posterior: xr.Dataset) -> xr.Dataset | None:
        """With the unknowns at values that give the targets; None if there are none."""
        if not self.targets:
            return posterior
        if not self.unknowns:
            return None
        draws = {one: by_draw(posterior[one.name]) for one in self._inputs}
        wanted = _joined([by_draw(posterior[one.name]) for one in self.targets])
        start = _joined([draws[one] for one in self.unknowns])
        ends = np.cumsum([draws[one][0].size for one in self.unknowns])[:-1]

        def parts(values: np.ndarray) -> dict[Variable, np.ndarray]:
            pieces = zip(self.unknowns, np.split(values, ends, axis=1), strict=True)
            return {one: piece.reshape(-1, *draws[one].shape[1:]) for one, piece in pieces}

        def give(values: np.ndarray, which: slice = slice(None)) -> np.ndarray:
            assert self._function is not None
            given = {one: all_of[which] for one, all_of in draws.items()} | parts(values)
            return _joined(self._function(list(given.values())))

        def one_by_one() -> np.ndarray:
            slopes = give(start + 1) - given
            return start + np.divide(miss, slopes, out=np.zeros_like(miss), where=miss != 0)

        def jointly() -> np.ndarray:
            found, size = start.copy(), start.shape[1]
            step = max(1, _JACOBIAN_VALUES // (size * wanted.shape[1]))
            for which in (slice(first, first + step) for first in range(0, len(start), step)):
                slopes = [give(start[which] + unit, which) - given[which] for unit in np.eye(size)]
                inverse = np.linalg.pinv(np.nan_to_num(np.stack(slopes, axis=-1)))
                found[which] += (inverse @ miss[which, :, None])[..., 0]
            return found

        given = give(start)
        miss, allowed = wanted - given, _TOLERANCE * np.abs(wanted).max(axis=0)
        # Correlated effects, such as chol @ z, need the second and slower way.
        for method in (one_by_one, jointly) if start.shape == wanted.shape else (jointly,):
            with np.errstate(all="ignore"):
                found = method()
                if (np.abs(give(found) - wanted) <= allowed + _TOLERANCE * allowed.max()).all():
                    for one, values in parts(found).items():
                        posterior = _assign(posterior, one.name, values)
                    return posterior
        return None


def made_consistent(model: Model, names: Sequence[str], posterior: xr.Dataset) -> xr.Dataset:
    """``posterior``, in which ``names`` have moved, with what they bear on brought up to date."""
    parents = Parents(model, names, posterior)
    solved = parents.solved(posterior)
    if solved is None:
        stale = [one.name for one in parents.unknowns]
        warn(
            f"Dropped {listed(stale)} from the projected posterior: in some draws no value gives "
            f"the projected {listed(one.name for one in parents.targets)}. Predict from those.",
            StaleVariableWarning,
        )
        solved = posterior.drop_vars(stale)
    moved = [model[name] for name in names]
    for one in model.deterministics:
        if one.name not in solved or one in moved:
            continue
        inputs = random_inputs(model, [one], moved)
        if any(variable.name not in solved for variable in inputs):
            solved = solved.drop_vars([one.name])
        elif beneath([one], inputs) & {*moved, *parents.unknowns}:
            [values] = Batched([one], inputs)([by_draw(solved[v.name]) for v in inputs])
            solved = _assign(solved, one.name, values)
    return solved
