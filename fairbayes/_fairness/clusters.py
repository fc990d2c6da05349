"""What clustered or weighted rows are worth, as a number of independent ones.

Every metric is, to first order, a ratio of two sums over the clusters. Let h be a cluster's share
of the weight that the metric counts in a group, and e its share of the residuals about the group's
value. The value's variance is v = sum(e^2 / (1 - h)), with df = 1 / sum(h^2) - 1 degrees of
freedom. Its n rows then count as

    n * min(1, v_independent / v) * (t(n - 1) / t(df))^2

(Korn and Graubard, 1998), where t is Student's quantile, and go to the intervals and tests for
independent rows. Groups that share clusters are correlated, as sum(e_a e_b) estimates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple, final

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtrit

from fairbayes._base.rows import Sampling
from fairbayes._fairness.claims import Claim
from fairbayes._fairness.intervals import Metric
from fairbayes._fairness.pooling import Pooling

# With fewer clusters, or as few of equal size, a group's variance is a guess.
LEAST_CLUSTERS = 10
_LEAST_EQUAL_CLUSTERS = 3
# What the rows of such a group count as: the value is defined, and its interval is everything.
_NEXT_TO_NO_ROWS = 0.01
# A correlation near 1 rests on the few clusters in which the groups differ, so two are added.
_DIFFERING_CLUSTERS = 2
# A share of a sum that is put down to rounding.
_ROUNDING = 1e-9


class Effective(NamedTuple):
    """The evidence for one metric at each position.

    Attributes
    ----------
    rows : ndarray
        The number of independent rows that hold as much.
    scale : ndarray
        What turns the rows' weights into that number.
    clusters, too_few : ndarray
        How many clusters the metric counts, and whether they are too few to show anything.
    error : ndarray
        The design-based standard error itself.
    correlation : ndarray of shape (positions, positions), optional
        None if no cluster holds two positions.
    """

    rows: np.ndarray
    scale: np.ndarray
    clusters: np.ndarray
    too_few: np.ndarray
    error: np.ndarray
    correlation: np.ndarray | None

    def take(self, index: Sequence[int] | np.ndarray) -> Effective:
        at = np.asarray(index)
        among = None if self.correlation is None else self.correlation[np.ix_(at, at)]
        return Effective(
            self.rows[at],
            self.scale[at],
            self.clusters[at],
            self.too_few[at],
            self.error[at],
            among,
        )

    @property
    def opposition(self) -> np.ndarray:
        """The most by which negative correlation multiplies each one's variance in a difference."""
        if self.correlation is None:
            return np.ones(len(self.rows))
        return 1 - np.minimum(self.correlation.min(axis=1), 0)

    def applied(self, values: Metric, seed: int, centres: np.ndarray | None = None) -> Metric:
        """A metric of the scaled rows, with its draws put in an order that has the correlation.

        ``centres`` are the values under each of several predictors, which the draws take in turn.
        """
        values = replace(values, weight=values.n / self.scale, too_few=self.too_few)
        if self.correlation is None:
            return values
        normal = np.random.default_rng([seed, 32]).standard_normal(values.draws.shape)
        order = normal @ matrix_power(self.correlation, 0.5)
        return replace(values, draws=ordered_as(order, values, centres))


def matrix_power(matrix: np.ndarray, power: float) -> np.ndarray:
    """Of a symmetric matrix, in the directions in which it is above 0."""
    spectrum, axes = np.linalg.eigh(matrix)
    is_positive = spectrum > (_ROUNDING if power < 0 else 0)
    return axes * (np.where(is_positive, spectrum, 1) ** power * is_positive) @ axes.T


def ordered_as(order: np.ndarray, values: Metric, centres: np.ndarray | None) -> np.ndarray:
    """A metric's draws, with their noise about any ``centres`` ranked as ``order`` is."""
    centre = np.zeros(1)
    if centres is not None and len(centres) > 1:
        centre = np.tile(centres, (len(order) // len(centres), 1))
    noise, own = np.empty_like(order), values.draws[: len(order)]
    np.put_along_axis(noise, order.argsort(axis=0), np.sort(own - centre, axis=0), 0)
    return np.clip(centre + noise, 1e-300, 1) if values.is_share else centre + noise


@dataclass(frozen=True, eq=False)
class Parts:
    """Each cluster's part of each position that it has rows in, by rising position.

    ``clusters`` index ``ids``, some of which may have no part.
    """

    ids: np.ndarray
    clusters: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, positions: np.ndarray, size: int) -> tuple[Parts, np.ndarray]:
        """The parts of some rows at ``size`` positions, and the one that each row is in."""
        # Where a table of every possible value is small, it is quicker than hashing or sorting.
        if len(ids) and ids.min() >= 0 and ids.max() < len(ids):
            clusters, distinct = (
                ids.astype(np.intp, copy=False),
                np.arange(int(ids.max()) + 1, dtype=ids.dtype),
            )
        else:
            clusters, distinct = pd.factorize(ids)
        keys = positions * len(distinct) + clusters
        if len(distinct) * size > 8 * len(keys):
            keys, index = np.unique(keys, return_inverse=True)
        else:
            is_present = np.zeros(len(distinct) * size, dtype=bool)
            is_present[keys] = True
            index, keys = (is_present.cumsum() - 1)[keys], np.flatnonzero(is_present)
        positions, clusters = np.divmod(keys, max(len(distinct), 1))
        return cls(distinct, clusters, positions), index

    @cached_property
    def are_shared(self) -> bool:
        """Whether any cluster has rows at two positions."""
        return bool(np.bincount(self.clusters).max(initial=0) > 1)

    def slices(self, size: int) -> list[slice]:
        """Each position's parts."""
        return [slice(*ends) for ends in pairwise(self.positions.searchsorted(np.arange(size + 1)))]


@final
@dataclass(frozen=True, eq=False)
class ClusterSums:
    """Some terms of each row, summed with the rows' weights. Sums of separate rows add up.

    A metric's numerator and denominator are combinations of the terms.

    Attributes
    ----------
    parts : Parts or None
        None if each row is its own cluster. The memory then does not grow with the rows.
    sums : ndarray of shape (parts, terms)
        Without ``parts``, a row for each position.
    counts : ndarray of shape (positions, terms)
        The same sums without the sampling weights.
    products : ndarray of shape (1 or 2, positions, terms, terms)
        The terms' products, summed with the weights; and without ``parts``, with their squares.
    powers : ndarray of shape (3,)
        The sums of the sampling weights to the powers 0, 1 and 2.
    are_kinds : bool
        Whether each term says if a row is of some kind, or with what chance.
    repeats : float
        How many times each cluster is taken to occur.
    tail : float
        The tail at which an interval allows for having few clusters.
    """

    parts: Parts | None
    sums: np.ndarray
    counts: np.ndarray
    products: np.ndarray
    powers: np.ndarray
    are_kinds: bool
    repeats: float = 1.0
    tail: float = 0.025

    @property
    def count(self) -> int | None:
        """The number of clusters; None if each row is its own."""
        if self.parts is None:
            return None
        sizes = np.abs(self.sums) @ np.ones(self.sums.shape[1])
        return int(np.count_nonzero(np.bincount(self.parts.clusters, sizes)))

    @property
    def is_weighted(self) -> bool:
        """Whether the sampling weights differ."""
        rows, total, squares = self.powers
        return bool(rows * squares > total**2 * (1 + _ROUNDING))

    def __add__(self, other: ClusterSums) -> ClusterSums:
        total = replace(
            self,
            counts=self.counts + other.counts,
            products=self.products + other.products,
            powers=self.powers + other.powers,
        )
        if self.parts is None or other.parts is None:
            return replace(total, sums=self.sums + other.sums)
        both = self.parts, other.parts
        return total._gathered(
            np.concatenate([one.ids[one.clusters] for one in both]),
            np.concatenate([one.positions for one in both]),
            np.concatenate([self.sums, other.sums]),
        )

    def scaled(self, factor: float) -> ClusterSums:
        """Of ``factor`` times the clusters."""
        return replace(self, repeats=self.repeats * factor)

    def at_level(self, prob: float) -> ClusterSums:
        """For intervals of this probability."""
        return replace(self, tail=(1 - prob) / 2)

    def pooled(self, pooling: Pooling) -> ClusterSums:
        total = replace(
            self, counts=pooling.sums(self.counts), products=pooling.sums(self.products, 1)
        )
        if self.parts is None:
            return replace(total, sums=pooling.sums(self.sums))
        positions = np.take(pooling.codes, self.parts.positions)
        kept = positions >= 0
        ids = self.parts.ids[self.parts.clusters[kept]]
        return total._gathered(ids, positions[kept], self.sums[kept])

    def _gathered(self, ids: np.ndarray, positions: np.ndarray, sums: np.ndarray) -> ClusterSums:
        parts, index = Parts.of(ids, positions, len(self.counts))
        return replace(self, parts=parts, sums=_sums(index, sums.T, len(parts.positions)))

    @cached_property
    def totals(self) -> np.ndarray:
        """The sums by position."""
        if self.parts is None:
            return self.sums
        own = (self.sums[one] for one in self.parts.slices(len(self.counts)))
        return np.array([np.einsum("pk->k", one) for one in own])

    def effective(
        self, top: np.ndarray, bottom: np.ndarray, counted: np.ndarray | None = None
    ) -> Effective:
        """For the ratio of two combinations of the terms, which may differ by position.

        ``counted`` is the combination that is 1 for each row that counts, if ``bottom`` is not.
        """
        top, bottom, counted = (
            np.broadcast_to(one, self.counts.shape)
            for one in (top, bottom, bottom if counted is None else counted)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            below, weight = (_dot(self.totals, one)[:, None] for one in (bottom, counted))
            value = _dot(self.totals, top)[:, None] / below
            residual = np.where(below > 0, (top - value * bottom) / below, 0)
            share = np.where(weight > 0, counted / weight, 0)
            n, weight = _dot(self.counts, counted), weight[:, 0]
            independent = _form(self.products[0], residual) * weight / np.maximum(n - 1, 1)
            if self.parts is None:
                scatter = self._of_rows(residual, share, n, independent)
            else:
                scatter = self._of_clusters(self.parts, residual, share, independent)
            return self._worth(scatter, n, weight, independent)

    def of_claim(self, claim: Claim, tail: float | None, *ratio: np.ndarray) -> Effective:
        """``effective`` in the claim's groups, for a bound that errs with the chance ``tail``."""
        own = self if claim.pooling is None else self.pooled(claim.pooling)
        own = own if tail is None else replace(own, tail=min(tail, self.tail))
        return own.effective(*ratio).take(claim.positions)

    def _of_rows(
        self, residual: np.ndarray, share: np.ndarray, n: np.ndarray, independent: np.ndarray
    ) -> _Scatter:
        """Of rows that are their own clusters, each with the mean leverage."""
        concentration = _form(self.products[-1], share)
        variance = _form(self.products[-1], residual) / np.maximum(1 - concentration, _ROUNDING)
        if self.are_kinds:
            telling = np.minimum(_dot(self.counts, residual > 0), _dot(self.counts, residual < 0))
        else:
            telling = n / 2
        return _Scatter(variance, concentration, n, telling, None)

    def _of_clusters(
        self, parts: Parts, residual: np.ndarray, share: np.ndarray, independent: np.ndarray
    ) -> _Scatter:
        size, errors = len(self.counts), np.empty(len(self.sums))
        found = np.empty((4, size))
        for at, own in enumerate(parts.slices(size)):
            h, e = np.array([share[at], residual[at]]) @ self.sums[own].T
            errors[own] = e = e / np.sqrt(np.maximum(1 - h, _ROUNDING))
            noise = _ROUNDING * np.sqrt(independent[at])
            telling = min(np.count_nonzero(e > noise), np.count_nonzero(e < -noise))
            found[:, at] = e @ e, h @ h, np.count_nonzero(h > 0), telling
        covariance = None
        if parts.are_shared:
            matrix = sparse.csr_array(
                (errors, (parts.positions, parts.clusters)), (size, len(parts.ids))
            )
            covariance = (matrix @ matrix.T).toarray()
        return _Scatter(found[0], found[1], found[2], found[3], covariance)

    def _worth(
        self, scatter: _Scatter, n: np.ndarray, weight: np.ndarray, independent: np.ndarray
    ) -> Effective:
        times, present = self.repeats, (n > 0) & (weight > 0)
        found = np.where(independent > 0, np.maximum(scatter.variance / independent, 1), 1)
        # Clusters that all look alike say nothing of how alike their rows are, so the rows are then
        # taken to be copies. That doubt halves with each cluster on the rarer side of the value.
        telling = np.where(independent > 0, scatter.telling * times, 0)
        doubt, copies = 0.5**telling, np.maximum(n * scatter.concentration, found)
        effect = found ** (1 - doubt) * copies**doubt
        equal = times / scatter.concentration
        df = np.maximum([n * times - 1, np.minimum(equal, n * times) - 1], 0.5)
        rows = n * times / effect * np.divide(*stdtrit(df, self.tail)) ** 2
        rows = np.where(np.isclose(rows, n * times, rtol=_ROUNDING), n * times, rows)
        clusters = scatter.clusters * times
        too_few = (clusters < LEAST_CLUSTERS) | (equal < _LEAST_EQUAL_CLUSTERS)
        too_few &= present & (scatter.clusters < n * (1 - _ROUNDING))
        rows = np.where(too_few, _NEXT_TO_NO_ROWS, np.maximum(rows, _NEXT_TO_NO_ROWS))
        correlation = None
        if scatter.covariance is not None:
            # Whatever was added to a group's variance is noise of its own.
            used = np.sqrt(np.where(too_few | (independent <= 0), np.inf, independent * effect))
            used = np.where(present, used, np.inf)
            correlation = np.clip(scatter.covariance / np.outer(used, used), -1, 1)
            sure = np.sqrt(telling / (telling + _DIFFERING_CLUSTERS))
            correlation = np.minimum(correlation, correlation * np.outer(sure, sure))
            np.fill_diagonal(correlation, 1)
        return Effective(
            np.where(present, rows, 0),
            np.where(present, rows / (weight * times), 1),
            clusters,
            too_few,
            np.where(present, np.sqrt(scatter.variance / times), np.nan),
            correlation,
        )


class Ratios(NamedTuple):
    """Some metrics, each as a numerator and a denominator among the terms of the same ``sums``."""

    sums: ClusterSums
    sides: dict[str, tuple[np.ndarray, np.ndarray]]


class _Scatter(NamedTuple):
    """By position: v, sum(h^2), the clusters, and those on the rarer side of the value."""

    variance: np.ndarray
    concentration: np.ndarray
    clusters: np.ndarray
    telling: np.ndarray
    covariance: np.ndarray | None


@final
class Summation:
    """Sums terms of the same rows by cluster. Each row is at one of ``size`` positions."""

    def __init__(
        self, sampling: Sampling, positions: np.ndarray, size: int, weights: np.ndarray
    ) -> None:
        self._positions, self._size = positions.astype(np.intp, copy=False), size
        self._copies, self._weights = sampling.copies, [weights]
        self._parts, self._index, self._length = None, self._positions, size
        squares = weights if weights is sampling.copies else sampling.squares(weights)
        self._powers = np.array([sampling.copies.sum(), weights.sum(), squares.sum()])
        if sampling.clusters is None:
            self._weights.append(squares)
        else:
            self._parts, self._index = Parts.of(sampling.clusters, self._positions, size)
            self._length = len(self._parts.positions)

    def of_terms(self, terms: Sequence[np.ndarray], *, are_kinds: bool = False) -> ClusterSums:
        """Given each term's value in each row."""
        products = np.empty((len(self._weights), self._size, len(terms), len(terms)))
        for i, j in combinations_with_replacement(range(len(terms)), 2):
            product = terms[i] * terms[j]
            found = _sums(self._positions, [product * one for one in self._weights], self._size)
            products[..., i, j] = products[..., j, i] = found.T
        sums = _sums(self._index, [one * self._weights[0] for one in terms], self._length)
        counts = _sums(self._positions, [one * self._copies for one in terms], self._size)
        return ClusterSums(self._parts, sums, counts, products, self._powers, are_kinds)

    def of_kinds(self, kinds: np.ndarray, count: int) -> ClusterSums:
        """With a term for each of ``count`` kinds of row, which is 1 for those of that kind."""
        sums = np.bincount(self._index * count + kinds, self._weights[0], self._length * count)
        cells = self._positions * count + kinds
        counts = np.bincount(cells, self._copies, self._size * count).reshape(-1, count)
        totals = [
            counts
            if one is self._copies
            else np.bincount(cells, one, counts.size).reshape(-1, count)
            for one in self._weights
        ]
        products = np.array(totals)[..., None] * np.eye(count)
        return ClusterSums(
            self._parts, sums.reshape(-1, count), counts, products, self._powers, are_kinds=True
        )


def _sums(index: np.ndarray, columns: Sequence[np.ndarray] | np.ndarray, size: int) -> np.ndarray:
    return np.column_stack([np.bincount(index, one, size) for one in columns])


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("pk,pk->p", a, b)


def _form(products: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Each position's sum of the squares of one combination; 0 if it is lost in rounding."""
    found, size = (
        np.einsum("pk,pkl,pl->p", x, y, x) for x, y in ((a, products), (abs(a), abs(products)))
    )
    return np.where(found > 1e-14 * size, found, 0)
