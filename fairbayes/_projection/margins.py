"""A tolerance made stricter on the side where the groups differ, and if need be past equality.

Other rows put a gap on either side of where the training rows do. So the fits that ``Fit.meet``
chooses among run from the tolerance's limit, through equal rates, to a little beyond.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairbayes._fairness.claims import Claim
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.tolerance import Tolerance

# The band that holds all the groups stays at least this share of the tolerance wide.
EVEN = 0.1
# Groups are pulled at most this share of the tolerance past each other, or few draws would keep it.
MOST_PAST = 0.55


@dataclass(frozen=True)
class Margin:
    """The highest group leads the lowest by at most ``share`` of what ``notion`` allows.

    Below 0, the groups that were ahead before projection stay that far behind. Among a projection's
    constraints, it tightens that notion.
    """

    notion: Notion
    share: float


class Tightening(NamedTuple):
    """For some notions, the ``shares`` of :func:`tighten`; for their claims, its ``optimism``."""

    shares: Mapping[Notion, float] = {}
    optimism: Mapping[Claim, np.ndarray] = {}


class Tightened(NamedTuple):
    """``tolerance`` is to hold of ``factor * value + shift``, each with an entry for each group."""

    tolerance: Tolerance
    factor: np.ndarray
    shift: np.ndarray


def tighten(
    tolerance: Tolerance, values: np.ndarray, share: float, optimism: np.ndarray | float = 0.0
) -> Tightened:
    """Let the highest of ``values`` lead the lowest by at most ``share`` of the tolerance.

    That is, once each has risen by its ``optimism``, in tolerances. Without any, whatever keeps
    the result also keeps ``tolerance``.
    """
    # The other side narrows too: correcting one rate can push another far past equality.
    width = max(share, EVEN)
    places = (values - values.min()) / (np.ptp(values) or 1.0) - 0.5
    pull = (width - share) * places + optimism
    pull *= min(1.0, (width + MOST_PAST) / (np.ptp(pull) or 1.0))
    return Tightened(tolerance.narrowed(width), *tolerance.moves(pull))
