"""What a claim allows of the groups' values: a gap, a ratio, a floor or a ceiling.

A tolerance holds if it holds of every ordered pair of groups, a ``high`` one and a ``low`` one. A
new kind states a pair's ``figure`` and the ``inequality`` that keeps it. The search, verdicts,
``meet``, ``plan``, the frontier and reports ask for nothing else that it must override.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fairbayes._fairness.intervals import Interval, Metric, around, combine
from fairbayes._fairness.pairs import largest


class Inequality(NamedTuple):
    """``high * (one group's value) - low * (another's) <= limit``, where no factor is negative."""

    high: float
    low: float
    limit: float

    def beyond(self, high: np.ndarray, low: np.ndarray) -> np.ndarray:
        """How far the left side exceeds the limit at these two values."""
        return self.high * high - self.low * low - self.limit


@dataclass(frozen=True)
class Tolerance(ABC):
    """A limit of ``value`` on a figure of the groups' values.

    A figure's *excess* is its distance from the best one: from 0 under an upper limit, and from 1
    under a lower limit. It must not fall as ``high`` rises, or as ``low`` falls.

    Attributes
    ----------
    option : str
        The notions' argument that sets it.
    measure, label : str
        What ``Fit.achieved`` and the frontier call the figure, and what verdicts and evidence do.
    phrase : str
        The figure in words, with a place for the metric.
    is_upper : bool
        Whether the figure may be at most ``value``. Otherwise it must be at least that.
    is_relative : bool
        Whether the figure has no units, and means something only for positive values.
    is_pairwise : bool
        Whether it compares groups. Otherwise it limits each by itself.
    spread : str or None
        The figure's name among the measures of ``Audit.gap``, if it is one of them.
    """

    value: float

    option: ClassVar[str]
    measure: ClassVar[str]
    label: ClassVar[str]
    phrase: ClassVar[str]
    is_upper: ClassVar[bool]
    is_relative: ClassVar[bool] = False
    is_pairwise: ClassVar[bool] = True
    spread: ClassVar[str | None] = None

    @abstractmethod
    def figure(self, high: np.ndarray, low: np.ndarray) -> np.ndarray:
        """What is limited, for pairs of values of one shape."""

    @property
    @abstractmethod
    def inequality(self) -> Inequality:
        """What a pair satisfies exactly if its figure is within the limit."""

    def of(self, values: np.ndarray) -> np.ndarray:
        """The worst pair's figure, for values whose last axis is groups."""
        return self.figure(values.max(axis=-1), values.min(axis=-1))

    def shortfall(self, figure: np.ndarray | float) -> np.ndarray:
        """By how much a figure misses the limit; at most 0 where it keeps it."""
        return np.subtract(figure, self.value) if self.is_upper else np.subtract(self.value, figure)

    def excess(self, high: ArrayLike, low: ArrayLike) -> np.ndarray:
        figure = self.figure(*np.broadcast_arrays(high, low))
        return figure if self.is_upper else 1 - figure

    def figure_at(self, excess: float) -> float:
        return excess if self.is_upper else 1 - excess

    @property
    def allowed(self) -> float:
        """The largest excess that keeps the limit."""
        return self.value if self.is_upper else 1 - self.value

    def allowing(self, excess: float) -> Self:
        return replace(self, value=self.figure_at(excess))

    def scaled(self, factor: float) -> Self:
        """The same kind, allowing ``factor`` times the excess."""
        return self.allowing(factor * self.allowed)

    def room(self, level: float) -> float:
        """How far every group can keep clear of the limit, if their values are near ``level``."""
        return self.allowed / 2

    def narrowed(self, share: float) -> Self:
        """A share of the tolerance, on the scale on which :meth:`moves` add up."""
        return self.scaled(share)

    def moves(self, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factors and shifts that raise some values by ``amounts`` of the tolerance."""
        return np.ones(len(amounts)), amounts * self.allowed

    def amounts(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`moves`: how many tolerances each value rose by."""
        return (after - before) / self.allowed

    def largest_gap(self, of_shares: bool) -> float:
        """How far apart two values can be, if they keep the limit."""
        return 1.0 if of_shares else np.inf

    def interval(self, values: Metric, alpha: float, claims: int) -> Interval:
        """The worst pair's figure in the population, as one of ``claims`` judged together.

        The end that could show the limit kept rests on the worst pair's own groups alone. The one
        that could show it broken is a statement about any group, and is corrected for them all.
        """
        if self.spread is not None:
            return values.spread(self.spread, alpha, claims)
        lower, upper = values.ends(alpha / (1 + self.is_pairwise))
        most = largest(self.excess(upper[:, None], lower), 1).figure[0]
        lower, upper = values.ends(alpha / claims / len(values.n))
        least = largest(self.excess(lower[:, None], upper), 1).figure[0]
        ends = sorted(self.figure_at(float(end)) for end in (least, most))
        return around(float(self.of(values.estimate)), *ends)

    def worst(self, parts: list[Interval]) -> Interval:
        """Of several figures whose intervals hold together."""
        return combine(parts, "max" if self.is_upper else "min")

    @property
    def limit_in_words(self) -> str:
        return "at most" if self.is_upper else "at least"

    def statement(self, metric: str) -> str:
        """That ``metric`` keeps the limit, as a clause."""
        return f"{self.phrase.format(metric)} is {self.limit_in_words} {self.value:g}"


class Gap(Tolerance):
    """The largest value minus the smallest is at most ``value``."""

    option, measure, label, spread = "max_gap", "gap", "gap", "range"
    phrase, is_upper = "the gap in {}", True

    def figure(self, high: np.ndarray, low: np.ndarray) -> np.ndarray:
        return high - low

    @property
    def inequality(self) -> Inequality:
        return Inequality(1.0, 1.0, self.value)

    def largest_gap(self, of_shares: bool) -> float:
        return self.value


class Ratio(Tolerance):
    """The smallest value over the largest is at least ``value``. Equal values have the ratio 1."""

    option, measure, label, spread = "min_ratio", "ratio", "min_ratio", "ratio"
    phrase, is_upper, is_relative = "the smallest {} over the largest", False, True

    def figure(self, high: np.ndarray, low: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(low == high, 1.0, np.where((low < high) & (high <= 0), 0.0, low / high))

    @property
    def inequality(self) -> Inequality:
        return Inequality(self.value, 1.0, 0.0)

    def room(self, level: float) -> float:
        return self.allowed * abs(level) / (1 + self.value)

    def narrowed(self, share: float) -> Self:
        return replace(self, value=self.value**share)

    def moves(self, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.value**-amounts, np.zeros(len(amounts))

    def amounts(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.log(before / after) / np.log(self.value)

    def largest_gap(self, of_shares: bool) -> float:
        return self.allowed if of_shares else np.inf

    def statement(self, metric: str) -> str:
        return f"the smallest {metric} is at least {self.value:g} of the largest"


class Floor(Tolerance):
    """Every group's rate is at least ``value``."""

    option, measure, label = "min_rate", "lowest", "min_rate"
    phrase, is_upper, is_pairwise = "the lowest {}", False, False

    def figure(self, high: np.ndarray, low: np.ndarray) -> np.ndarray:
        return low

    @property
    def inequality(self) -> Inequality:
        return Inequality(0.0, 1.0, -self.value)

    def largest_gap(self, of_shares: bool) -> float:
        return self.allowed


class Ceiling(Tolerance):
    """Every group's rate is at most ``value``."""

    option, measure, label = "max_rate", "highest", "max_rate"
    phrase, is_upper, is_pairwise = "the highest {}", True, False

    def figure(self, high: np.ndarray, low: np.ndarray) -> np.ndarray:
        return high

    @property
    def inequality(self) -> Inequality:
        return Inequality(1.0, 0.0, self.value)

    def largest_gap(self, of_shares: bool) -> float:
        return self.allowed


def kind_named(name: str) -> type[Tolerance] | None:
    """The kind of tolerance whose ``option`` or ``label`` this is."""
    return next((k for k in Tolerance.__subclasses__() if name in (k.option, k.label)), None)
