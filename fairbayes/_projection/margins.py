"""A tolerance made stricter on the side where the groups differ, and if need be past equality.

Other rows put a gap on either side of where the training rows do. So the fits that ``Fit.meet``
chooses among run from the tolerance's limit, through equal rates, to a little beyond.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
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
    """The groups use at most ``share`` of what a claim of ``notion`` allows.

    Below 0, the groups that were ahead before projection stay that far behind. ``clause`` is the
    claim's label, its tolerance's option and its stratum, or None for all the notion's claims.
    Among a projection's constraints, a margin tightens those claims.
    """

    notion: Notion
    share: float
    clause: tuple[str, str, str | None] | None = None

    @classmethod
    def of(cls, claim: Claim, share: float) -> Margin:
        return cls(claim.notion, float(share), _clause(claim))


def _clause(claim: Claim) -> tuple[str, str, str | None]:
    return claim.label, claim.tolerance.option, claim.stratum


def shares_of(claims: Iterable[Claim], margins: Iterable[Margin]) -> dict[Claim, float]:
    """For each of the claims that has a margin."""
    given = {(margin.notion, margin.clause): margin.share for margin in margins}
    return {
        claim: given[key]
        for claim in claims
        for key in ((claim.notion, None), (claim.notion, _clause(claim)))
        if key in given
    }


class Tightening(NamedTuple):
    """Some ``margins``; and for their claims, the ``optimism`` of :func:`tighten`."""

    margins: Sequence[Margin] = ()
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
