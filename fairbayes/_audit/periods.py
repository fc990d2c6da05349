"""One period's totals, which rest on no row of any other period."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from fairbayes._base.messages import counted
from fairbayes._fairness.totals import Totals
from fairbayes._tables.periods import period_name

NO_ESTIMATED_PERIODS = (
    "period= does not go with group_probabilities=, since a small bias in estimated groups would "
    "add up to a false alarm. Monitor the rows whose group is known, with unknown=."
)


@dataclass(frozen=True, eq=False)
class Period:
    """``parts`` have all the audit's positions.

    Of its ``n`` rows, ``waiting`` have no outcome yet. They are counted under a made-up one, so no
    metric that needs outcomes may then be read.
    """

    label: Hashable
    parts: tuple[Totals, ...]
    n: int
    waiting: int

    @property
    def name(self) -> str:
        return period_name(self.label)


def left_waiting(count: int) -> list[str]:
    """What an audit must say if it leaves out so many rows for want of their outcomes."""
    caution = (
        f"Left out until their outcomes are known: {counted(count, 'row')}. Only monitoring "
        "counts them, where a clause needs no outcome."
    )
    return [caution] if count else []
