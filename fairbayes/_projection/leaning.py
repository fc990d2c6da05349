"""A tolerance made stricter on the side where the groups differ, and if need be past equality.

Other rows put a gap on either side of where the training rows do. So the fits that ``Fit.meet``
chooses among run from the tolerance's edge, through equal rates, to a little beyond.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._fairness.notions import Notion
from fairbayes._fairness.tolerances import Tolerance, tolerance_of, with_tolerance

# With more than two groups, the band that holds them all stays this share of the tolerance wide.
_LEAST_WIDTH = 0.05


class Lean(NamedTuple):
    """``notion`` is to hold of ``factor * value + shift``, each with an entry for each group."""

    notion: Notion
    factor: np.ndarray
    shift: np.ndarray


def lean(notion: Notion, values: np.ndarray, edge: float) -> Lean:
    """Let the highest of ``values`` lead the lowest by at most ``edge`` times the tolerance.

    For an ``edge`` from -0.9 to 1, whatever meets the result also meets ``notion``.
    """
    measure, tolerance = tolerance_of(notion, "project onto")
    # Two groups keep the tolerance's whole other side, which costs nothing and leaves them room.
    width = (1 + edge) / 2 if len(values) == 2 else max(edge, _LEAST_WIDTH)
    # A group that is never called has no precision yet. It stands with the lowest.
    values = np.nan_to_num(values, nan=np.fmin.reduce(np.append(values, 1.0)))
    places = (values - values.min()) / (np.ptp(values) or 1.0) - 0.5
    pull, ones = (width - edge) * places, np.ones(len(values))
    if measure == "ratio":
        narrower = Tolerance(measure, tolerance**width)
        return Lean(with_tolerance(notion, narrower), tolerance**-pull, 0 * ones)
    return Lean(
        with_tolerance(notion, Tolerance(measure, width * tolerance)), ones, pull * tolerance
    )
