"""Intervals for one metric: each group's value, pairs of groups, and the spread over all."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betainccinv, betaincinv, ndtri

from fairbayes._fairness.pairs import furthest_ends, largest

MEASURES = ("range", "mean_deviation", "ratio")
_DRAWS_IN_A_TAIL = 25
# With fewer hits or misses than this, Jeffreys' interval falls well short.
_AT_AN_END = 1.5
# Every ordered pair of six groups. Of more, these many that are likeliest to set an end.
_MOST_PAIRS = 30


class Interval(NamedTuple):
    """An estimate with the ends of its interval. All three are NaN where it is undefined.

    Examples
    --------
    >>> estimate, lower, upper = Interval(0.02, 0.01, 0.04)
    >>> print(Interval(estimate, lower, upper))
    0.02 [0.01, 0.04]
    """

    estimate: float
    lower: float
    upper: float

    def __str__(self) -> str:
        return f"{self.estimate:.4g} [{self.lower:.4g}, {self.upper:.4g}]"


UNDEFINED = Interval(np.nan, np.nan, np.nan)


def around(estimate: float, lower: float, upper: float) -> Interval:
    """The interval, stretched if need be to hold its estimate."""
    return Interval(float(estimate), float(min(lower, estimate)), float(max(upper, estimate)))


def number_of_draws(n_groups: int, n_theta: int) -> int:
    """How many draws describe a metric: a whole number for each draw of theta."""
    return n_theta * -(-(10_000 if n_groups <= 50 else 4000) // n_theta)


@dataclass(frozen=True, eq=False)
class Metric:
    """One metric in every group.

    Attributes
    ----------
    n, estimate : ndarray of shape (groups,)
        The rows counted, and the value on them; NaN if there are none.
    draws : ndarray of shape (draws, groups)
        Draws of the population value. NaN in a group whose rows say nothing about their spread.
    is_share : bool
        Whether the values lie in [0, 1].
    is_beta : bool
        Whether the draws come from Jeffreys' Beta posterior, whose quantiles are known.
    weight : ndarray of shape (groups,), optional
        The weight of the rows counted, if ``n`` is only their effective number.
    too_few : ndarray of shape (groups,), optional
        Where there are too few clusters to show anything.
    """

    n: np.ndarray
    estimate: np.ndarray
    draws: np.ndarray
    is_share: bool = False
    is_beta: bool = False
    weight: np.ndarray | None = None
    too_few: np.ndarray | None = None
    _ends: dict[float, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, init=False)
    # A summary asks for each pair's interval several times.
    _pairs: dict[tuple[str, int, int, float], Interval] = field(default_factory=dict, init=False)

    @property
    def sizes(self) -> np.ndarray:
        """How much of the population each group's value is about."""
        return self.n if self.weight is None else self.weight

    def take(self, index: np.ndarray) -> Metric:
        """The metric in some of the groups."""
        if np.array_equal(index, np.arange(len(self.n))):
            return self
        return replace(
            self,
            n=self.n[index],
            estimate=self.estimate[index],
            draws=self.draws[:, index],
            weight=self.sizes[index],
            too_few=None if self.too_few is None else self.too_few[index],
        )

    def ends(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Each group's equal-tailed interval, which leaves out the probability ``alpha``."""
        if alpha not in self._ends:
            if self.is_beta:
                lower, upper = binomial_ends(self.n * self.estimate, self.n, alpha)
            else:
                lower, upper = _quantiles(self.draws, alpha, is_share=self.is_share)
            self._ends[alpha] = np.minimum(lower, self.estimate), np.maximum(upper, self.estimate)
        return self._ends[alpha]

    def difference(self, a: int, b: int, alpha: float) -> Interval:
        """Group ``a`` minus group ``b``."""
        if (key := ("difference", a, b, alpha)) not in self._pairs:
            self._pairs[key] = self._difference(a, b, alpha)
        return self._pairs[key]

    def _difference(self, a: int, b: int, alpha: float) -> Interval:
        estimate = self.estimate[a] - self.estimate[b]
        if np.isnan(estimate):
            return UNDEFINED
        lower, upper = _quantiles(self.draws[:, a] - self.draws[:, b], alpha)
        if self._at_opposite_ends(a, b):
            lower = min(lower, estimate - self._exact_reach(a, b, alpha))
        if self._at_opposite_ends(b, a):
            upper = max(upper, estimate + self._exact_reach(b, a, alpha))
        limit = 1.0 if self.is_share else np.inf
        return around(estimate, max(float(lower), -limit), min(float(upper), limit))

    def _at_opposite_ends(self, high: int, low: int) -> bool:
        """Whether one group has nearly all hits and the other nearly none.

        The Betas would take 2 of 2 against 0 of 2 for a real difference, which one pair of equal
        groups in eight shows. So the groups' exact intervals are used there.
        """
        misses, hits = self.n[high] * (1 - self.estimate[high]), self.n[low] * self.estimate[low]
        return self.is_beta and max(misses, hits) < _AT_AN_END

    def _exact_reach(self, high: int, low: int, alpha: float) -> float:
        lower, upper = self.ends(alpha)
        return math.hypot(self.estimate[high] - lower[high], upper[low] - self.estimate[low])

    def ratio(self, a: int, b: int, alpha: float) -> Interval:
        """Group ``a`` over group ``b``."""
        if (key := ("ratio", a, b, alpha)) not in self._pairs:
            self._pairs[key] = self._ratio(a, b, alpha)
        return self._pairs[key]

    def _ratio(self, a: int, b: int, alpha: float) -> Interval:
        top, bottom = self.estimate[a], self.estimate[b]
        if np.isnan(top) or np.isnan(bottom):
            return UNDEFINED
        with np.errstate(divide="ignore", invalid="ignore"):
            estimate, draws = top / bottom, self.draws[:, a] / self.draws[:, b]
            if self.is_share:
                lower, upper = np.exp(_quantiles(np.log(draws), alpha))
                if self._at_opposite_ends(a, b):
                    lower = min(lower, self.ends(alpha)[0][a] / self.ends(alpha)[1][b])
                if self._at_opposite_ends(b, a):
                    upper = max(upper, self.ends(alpha)[1][a] / self.ends(alpha)[0][b])
            else:
                lower, upper = _quantiles(draws, alpha)
        if np.isnan(estimate):
            return Interval(np.nan, 0.0 if self.is_share else -np.inf, np.inf)
        if not self.is_share:
            least, most = _quantiles(self.draws[:, b], alpha)
            if least <= 0 <= most:
                lower, upper = -np.inf, np.inf
        return around(estimate, lower, upper)

    def spread(self, measure: str, alpha: float, claims: int = 1) -> Interval:
        """The gap over all the groups, as one of ``claims`` that are judged together.

        The largest of several noisy values minus the smallest is biased upwards, so its draws are
        never used. The far end is the furthest of the pairs' own: the widest pair is among them,
        so it needs no correction. The near end is a claim about any pair, and is corrected.
        """
        k = len(self.n)
        if k < 2 or np.isnan(self.estimate).any():
            return UNDEFINED
        if measure == "ratio" and (self.estimate < 0).any():
            return UNDEFINED
        if measure == "mean_deviation":
            if k > 2:
                return spread_within(self.estimate, *self.ends(alpha / claims / k), measure)
            return Interval(*(end / 2 for end in self.spread("range", alpha / claims)))
        far, _ = self._widest(measure, alpha, side=1)
        near, _ = self.nearest_end(measure, alpha, claims)
        ends = (math.exp(-far), math.exp(-near)) if measure == "ratio" else (near, far)
        return around(spread_of(self.estimate, measure), *ends)

    def nearest_end(self, measure: str, alpha: float, claims: int) -> tuple[float, tuple[int, int]]:
        """The least that the range or the log ratio can be, and the pair that shows it."""
        end, pair = self._widest(measure, alpha / claims / math.comb(len(self.n), 2), side=-1)
        return max(0.0, end), pair

    def _widest(self, measure: str, alpha: float, side: int) -> tuple[float, tuple[int, int]]:
        """The largest upper (``side`` 1) or lower (-1) end of a pair's difference or log ratio."""
        pairs, limit = [(0, 1), (1, 0)], np.inf
        with np.errstate(divide="ignore", invalid="ignore"):
            if len(self.n) > 2:
                values = np.array([self.draws.mean(axis=0), *self.ends(alpha)])
                centre, lower, upper = _logs(values) if measure == "ratio" else values
                count = _MOST_PAIRS if side > 0 else 3
                high, low, ends = furthest_ends(centre, lower, upper, side, count)
                pairs = list(zip(high.tolist(), low.tolist(), strict=True))
                if side < 0 and len(self.draws) * alpha / 2 < _DRAWS_IN_A_TAIL:
                    limit = ends[0]  # A skewed tail this far out is known better from the groups.
            if measure == "range":
                found = [self.difference(a, b, alpha)[1 + (side > 0)] for a, b in pairs]
            else:
                smaller = [self.ratio(b, a, alpha)[1 + (side < 0)] for a, b in pairs]
                found = list(-_logs(np.array(smaller)))
        return float(min(max(found), limit)), pairs[found.index(max(found))]


@dataclass(frozen=True, eq=False)
class Bounded(Metric):
    """Shares that the rows only bound. Its draws are of the lower and the upper bounds in turn."""

    @classmethod
    def between(
        cls, n: np.ndarray, estimate: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> Bounded:
        draws = np.stack([least, most], axis=1).reshape(-1, len(n))
        return cls(n, estimate, np.where(n > 0, draws, np.nan), is_share=True)

    def ends(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = (_quantiles(self.draws[end::2], alpha)[end] for end in (0, 1))
        return np.clip(lower, 0, self.estimate), np.clip(upper, self.estimate, 1)

    def _difference(self, a: int, b: int, alpha: float) -> Interval:
        (lower, upper), estimate = self.ends(alpha), self.estimate[a] - self.estimate[b]
        return around(estimate, lower[a] - upper[b], upper[a] - lower[b])

    def _ratio(self, a: int, b: int, alpha: float) -> Interval:
        (lower, upper), values = self.ends(alpha), self.estimate
        with np.errstate(divide="ignore", invalid="ignore"):
            return around(values[a] / values[b], lower[a] / upper[b], upper[a] / lower[b])


def _logs(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, 0))


def spread_of(values: np.ndarray, measure: str) -> float:
    """Largest minus smallest, mean absolute deviation, or smallest over largest."""
    if measure == "range":
        return float(np.ptp(values))
    if measure == "mean_deviation":
        return float(np.abs(values - values.mean()).mean())
    return float(values.min() / values.max()) if np.ptp(values) else 1.0


def spread_within(
    estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, measure: str
) -> Interval:
    """Bounds on the range or mean deviation of any values that lie between their own ends."""
    if measure == "range":
        least = max(0.0, lower.max() - upper.min())
        most = largest(upper[:, None] - lower, 1).figure[0]
    elif np.isfinite([lower, upper]).all():
        least, most = _mean_deviation_within(lower, upper)
    else:
        least, most = 0.0, np.inf
    return around(spread_of(estimate, measure), least, most)


def _mean_deviation_within(lower: np.ndarray, upper: np.ndarray) -> tuple[float, float]:
    k = len(lower)
    # Wherever the mean is, each value is at least as far from it as that value's interval.
    means = np.concatenate([lower, upper])[:, None]
    least = np.abs(np.clip(means, lower, upper) - means).mean(axis=1).min()
    # The deviation is 2 / k times the largest total excess of some j values over the mean, and
    # that is greatest with those j at their upper ends and the rest at their lower ends.
    excess = (
        np.sort((1 - j / k) * upper + j / k * lower)[-j:].sum() - j / k * lower.sum()
        for j in range(1, k)
    )
    return float(least), 2 / k * max(excess)


def combine(parts: list[Interval], how: str) -> Interval:
    """The "max", "min" or "mean" of quantities whose intervals hold simultaneously."""
    return Interval(*map(float, getattr(np, how)(parts, axis=0)))


def clopper_pearson(
    hits: np.ndarray | float, n: np.ndarray | float, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """The binomial interval that misses on each side with probability at most alpha / 2."""
    lower = np.where(hits == 0, 0.0, betaincinv(hits, n - hits + 1, alpha / 2))
    upper = np.where(hits == n, 1.0, betainccinv(hits + 1, n - hits, alpha / 2))
    return lower, upper


def binomial_ends(hits: np.ndarray, n: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Jeffreys' interval; or, where that falls well short, at 0 or 1 hits or misses, the exact."""
    jeffreys = _beta_ends(hits + 0.5, n - hits + 0.5, alpha)
    at_an_end = np.minimum(hits, n - hits) < _AT_AN_END
    lower, upper = np.where(at_an_end, clopper_pearson(hits, n, alpha), jeffreys)
    # A small part of an effective row gives an end like 1e-308.
    return np.where(lower < np.finfo(float).eps, 0.0, lower), upper


def _beta_ends(a: np.ndarray, b: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    return betaincinv(a, b, alpha / 2), betaincinv(a, b, 1 - alpha / 2)


def _quantiles(
    draws: np.ndarray, alpha: float, *, is_share: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    # Sorting first is quicker than NumPy's own search for several places.
    lower, upper = np.quantile(np.sort(draws, axis=0), [alpha / 2, 1 - alpha / 2], axis=0)
    if len(draws) * alpha / 2 < _DRAWS_IN_A_TAIL:
        # So few draws lie this far out that their quantile tends to fall short. Take the wider of
        # it and the quantile of a curve with the same mean and variance.
        mean, variance = draws.mean(axis=0), draws.var(axis=0)
        if is_share:
            size = mean * (1 - mean) / variance - 1
            least, most = _beta_ends(mean * size, (1 - mean) * size, alpha)
        else:
            reach = -ndtri(alpha / 2) * np.sqrt(variance)
            least, most = mean - reach, mean + reach
        lower, upper = np.minimum(lower, least), np.maximum(upper, most)
    return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)
