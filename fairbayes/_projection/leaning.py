"""A tolerance made stricter on the side where the groups differ, and if need be past equality.

Other rows put a gap on either side of where the training rows do. So the fits that ``Fit.meet``
chooses among run from the tolerance's edge, through equal rates, to a little beyond.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._fairness.notions import Notion
from fairbayes._fairness.tolerances import Tolerance, tolerance_of, with_tolerance

# The band that holds all the groups stays at least this share of the tolerance wide.
_LEAST_WIDTH = 0.1


class Lean(NamedTuple):
    """``notion`` is to hold of ``factor * value + shift``, each with an entry for each group."""

    notion: Notion
    factor: np.ndarray
    shift: np.ndarray


def lean(notion: Notion, values: np.ndarray, edge: float) -> Lean:
    """Let the highest of ``values`` lead the lowest by at most ``edge`` times the tolerance.

    For an ``edge`` from -0.8 to 1, whatever meets the result also meets ``notion``.
    """
    measure, tolerance = tolerance_of(notion, "project onto")
    # The other side narrows too: correcting one rate can push another far past equality.
    width = max(edge, _LEAST_WIDTH)
    places = (values - values.min()) / (np.ptp(values) or 1.0) - 0.5
    pull, ones = (width - edge) * places, np.ones(len(values))
    if measure == "ratio":
        narrower = Tolerance(measure, tolerance**width)
        return Lean(with_tolerance(notion, narrower), tolerance**-pull, 0 * ones)
    return Lean(
        with_tolerance(notion, Tolerance(measure, width * tolerance)), ones, pull * tolerance
    )
