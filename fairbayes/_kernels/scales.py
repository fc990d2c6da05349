"""The priors that a user gave the scales of group effects, as tables that kernels can read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._kernels.jit import part

# A table's knots are even in asinh((ln scale - centre) / spread), out to this on either side. So
# they are closest where the prior has its mass, and reach over 500 of its spreads.
REACH = 7.0
KNOTS = 8001
# A table holds this where the density is 0, since a file's manifest has no infinities.
FLOOR = -1e100


class ScaleTables(NamedTuple):
    """For each scale, the log density of its logarithm. A spread of 0 marks a half-normal one."""

    centres: np.ndarray
    spreads: np.ndarray
    values: np.ndarray


def no_tables() -> ScaleTables:
    return ScaleTables(np.zeros(0), np.zeros(0), np.zeros((0, 0)))


@part
def look_up(tables: ScaleTables, k: int, log_scale: float) -> tuple[float, float]:
    """The log density of a scale's logarithm, and its slope."""
    x, steps = (log_scale - tables.centres[k]) / tables.spreads[k], (KNOTS - 1) / (2 * REACH)
    place = (np.arcsinh(x) + REACH) * steps
    if not 0.0 <= place < KNOTS - 1:
        return -np.inf, 0.0
    knot = int(place)
    low, high = tables.values[k, knot], tables.values[k, knot + 1]
    if low <= FLOOR or high <= FLOOR:
        return -np.inf, 0.0
    slope = (high - low) * steps / (tables.spreads[k] * np.sqrt(1.0 + x * x))
    return low + (place - knot) * (high - low), slope
