"""A charge on a gap, inside the posterior."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from fairbayes._base import checks
from fairbayes._fairness.notions import RateParity, has_tolerance, rates_of
from fairbayes._fairness.rate import follows_decisions, rows_counted
from fairbayes.errors import ParameterError


@dataclass(frozen=True)
class Penalty:
    """The fair posterior of Oneto, Donini and Pontil: exp(-gamma * (risk + strength * gap)).

    Parameters
    ----------
    notion : RateParity
        Whose real 0-1 gap is charged; it takes no tolerance. The gaps of several rates are
        averaged, as in the paper's DEOd.
    strength : float
        The paper's lambda.
    measure : {"range", "mean_deviation"}
        The largest rate minus the smallest, or the rates' mean absolute deviation (DEOp).

    Examples
    --------
    >>> from fairbayes import EqualizedOdds
    >>> Penalty(EqualizedOdds(), 0.5)
    Penalty(notion=EqualizedOdds(), strength=0.5, measure='range')
    """

    notion: RateParity
    strength: float
    _: KW_ONLY
    measure: str = "range"

    _MEASURES: ClassVar[tuple[str, ...]] = ("range", "mean_deviation")

    def __post_init__(self) -> None:
        if not rates_of(self.notion):
            raise ParameterError(
                f"A penalty needs a notion of 0-1 rates, not {self.notion!r}. Pass one such as "
                "fb.FalsePositiveRateParity()."
            )
        for rate in filter(follows_decisions, self.notion.rates):
            raise ParameterError(
                f"A penalty needs a gap for every classifier, but one with no {rows_counted(rate)} "
                f"in a group has no {rate.name} there. Sample without the penalty, and project "
                "onto the notion afterwards."
            )
        if self.notion.by is not None:
            raise ParameterError(
                f"A penalty charges one gap, over all the groups, so {self.notion!r} cannot "
                "have by=. Name only those columns in sensitive=, or project onto it afterwards."
            )
        if has_tolerance(self.notion):
            raise ParameterError(
                f"A penalty charges the whole gap, so it cannot keep the tolerance of "
                f"{self.notion!r}. Leave the tolerance out here, and project onto it afterwards."
            )
        strength = checks.positive("strength", self.strength, allow_zero=True)
        object.__setattr__(self, "strength", strength)
        checks.choice("measure", self.measure, self._MEASURES)
