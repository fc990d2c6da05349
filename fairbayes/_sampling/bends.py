"""Maps that skew a standard Gaussian along single directions, as a rare level skews a posterior.

Without them, independent proposals would seldom reach the long tail of a level whose outcomes are
all alike. Chains can agree with each other while they all miss it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

_KNOTS = np.linspace(-4, 4, 33)
_PROBES = 2 * np.sinh(np.linspace(-3, 3, 31))  # out to 20 deviations, and closest near 0
_FINE = 2 * np.sinh(np.linspace(-3, 3, 601))
_STEEP, _HALVINGS = 0.3, 5  # a gap between probes is halved if it spans this share of the height

# A direction is bent if, so many deviations along it, the log density has fallen by a multiple of
# a Gaussian's fall whose logarithm is beyond the misfit. Less gives more bends, each at a cost.
_BEND_PROBE = 3.0
_BEND_MISFIT = 0.2
# The Gaussian keeps this share of a bend, since off the line a cliff may lie elsewhere.
_UNBENT_SHARE = 0.04


class Bend(NamedTuple):
    """Along the unit ``axis``, a rising broken line that takes ``_KNOTS`` to ``values``."""

    axis: np.ndarray
    values: np.ndarray


def bent(bends: Sequence[Bend], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points after each bend in turn, and the logarithm of the Jacobian at each."""
    x, logs = x.copy(), np.zeros(len(x))
    for axis, values in bends:
        along = x @ axis
        piece = np.searchsorted(_KNOTS[1:-1], along)
        slopes = (np.diff(values) / np.diff(_KNOTS))[piece]
        x += np.outer(values[piece] + slopes * (along - _KNOTS[piece]) - along, axis)
        logs += np.log(slopes)
    return x, logs


def fit_bends(log_density: Callable[[np.ndarray], np.ndarray], axes: np.ndarray) -> list[Bend]:
    """For a density that is near N(0, I). Each mends what the others left along one of the axes."""
    bends: list[Bend] = []

    def logs(x: np.ndarray) -> np.ndarray:
        moved, jacobians = bent(bends, x)
        return log_density(moved) + jacobians

    def misfits(some: np.ndarray) -> np.ndarray:
        ends = logs(_BEND_PROBE * np.vstack([some, -some, 0 * some[:1]]))
        falls = np.maximum(ends[-1] - ends[:-1], 1e-9) / (_BEND_PROBE**2 / 2)
        return np.abs(np.log(falls)).reshape(2, -1).max(axis=0)

    first = misfits(axes)
    for axis in axes[np.argsort(-first)[: np.count_nonzero(first > _BEND_MISFIT)]]:
        if misfits(axis[None])[0] > _BEND_MISFIT:
            bends.insert(0, Bend(axis, _quantiles(logs, axis)))
    return bends


def _quantiles(log_density: Callable[[np.ndarray], np.ndarray], axis: np.ndarray) -> np.ndarray:
    """Of the density on the line of an axis: one for each knot of a Gaussian."""
    places, logs = _PROBES, log_density(np.outer(_PROBES, axis))
    for _ in range(_HALVINGS):  # under a wide prior, separated rows make a cliff
        is_steep = np.abs(np.diff(np.exp(logs - logs.max()))) > _STEEP
        if not is_steep.any():
            break
        at = np.flatnonzero(is_steep) + 1
        middles = (places[at - 1] + places[at]) / 2
        places = np.insert(places, at, middles)
        logs = np.insert(logs, at, log_density(np.outer(middles, axis)))
    fine = np.union1d(_FINE, places)
    heights = np.exp(np.interp(fine, places, np.maximum(logs - logs.max(), -100)))
    below = np.r_[0, np.cumsum((heights[1:] + heights[:-1]) * np.diff(fine))]
    below = (1 - _UNBENT_SHARE) * below / below[-1] + _UNBENT_SHARE * ndtr(fine)
    return np.interp(ndtr(_KNOTS), below, fine)
