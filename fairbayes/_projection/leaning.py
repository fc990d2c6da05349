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
EVEN = 0.1
# Groups are pulled at most this share of the tolerance past each other, or few draws would keep it.
_MOST_PAST = 0.55

Subject = tuple[Notion, str, str | None]
"""A notion, one of its metrics, and a stratum."""


class Lean(NamedTuple):
    """``notion`` is to hold of ``factor * value + shift``, each with an entry for each group."""

    notion: Notion
    factor: np.ndarray
    shift: np.ndarray


def in_tolerances(notion: Notion, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Each group's change of value, as a multiple of the tolerance; 0 where it has none."""
    measure, tolerance = tolerance_of(notion, "project onto")
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = measure == "ratio"
        change = (
            np.log(before / after) / np.log(tolerance) if ratio else (after - before) / tolerance
        )
    return np.where(np.isfinite(change), change, 0.0)


def lean(
    notion: Notion, values: np.ndarray, edge: float, optimism: np.ndarray | float = 0.0
) -> Lean:
    """Let the highest of ``values`` lead the lowest by at most ``edge`` times the tolerance.

    That is, once each has risen by its ``optimism``, in tolerances. Without any, whatever meets
    the result also meets ``notion``.
    """
    measure, tolerance = tolerance_of(notion, "project onto")
    # The other side narrows too: correcting one rate can push another far past equality.
    width = max(edge, EVEN)
    places = (values - values.min()) / (np.ptp(values) or 1.0) - 0.5
    pull, ones = (width - edge) * places + optimism, np.ones(len(values))
    pull *= min(1.0, (width + _MOST_PAST) / (np.ptp(pull) or 1.0))
    if measure == "ratio":
        narrower = Tolerance(measure, tolerance**width)
        return Lean(with_tolerance(notion, narrower), tolerance**-pull, 0 * ones)
    return Lean(
        with_tolerance(notion, Tolerance(measure, width * tolerance)), ones, pull * tolerance
    )
