"""Rates by group, when most rows have only chances of each group: double sampling.

Within a bin of the chances and an entry of the confusion table, the groups' shares get a Dirichlet
posterior from the rows whose group is known, and the other rows are spread by it (Tenenbein, 1972).
The chances only sort the rows, so they need not be calibrated. Without known rows the rates are not
identified, and get the bounds of Kallus, Mao and Zhou (2022), which do need that.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fairbayes._audit.bins import Bins, merged
from fairbayes._base.rows import Groups, is_known
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.intervals import Bounded, Metric
from fairbayes._fairness.pooling import Pooling
from fairbayes._fairness.rates import SHARES, confusion
from fairbayes.errors import DataError


@dataclass(frozen=True, eq=False)
class Binned:
    """The counts of some rows by bin. Those of separate rows add up.

    Attributes
    ----------
    names : tuple of str
        The audit's own positions.
    counts : Counts
        At the positions of ``Bins.cells``.
    known : ndarray
        As ``Bins.known`` gives it.
    chances : ndarray of shape (bins, groups, 4)
        The confusion table of the unknown rows, weighted by their chances of each group.
    """

    names: tuple[str, ...]
    counts: Counts
    known: np.ndarray
    chances: np.ndarray

    def __add__(self, other: Binned) -> Binned:
        known, chances = self.known + other.known, self.chances + other.chances
        return Binned(self.names, self.counts + other.counts, known, chances)

    def estimated(self) -> Estimated:
        n_strata, n_groups, _ = self.known.shape
        joins = merged(self.known)
        if not self.known.any():
            if n_strata > 1:
                raise DataError(
                    "Estimated groups are compared within strata only if some rows' group is "
                    "known. Pass such rows, or audit each stratum by itself."
                )
            joins = np.arange(joins.size).reshape(joins.shape)
        bins = Pooling(tuple(joins.ravel().tolist()), ("",) * (joins.max() + 1), None)
        cells = np.add.outer(joins.ravel() * (n_groups + 1), np.arange(n_groups + 1)).ravel()
        counts = self.counts.pooled(Pooling(tuple(cells.tolist()), ("",) * (cells.max() + 1), None))
        strata = np.searchsorted(joins.max(axis=(1, 2)), np.arange(len(bins.names)))
        known, chances = bins.sums(self.known.ravel()), bins.sums(self.chances)
        sample = _DoubleSample(counts, known, chances, strata, _rows_per_weight(counts))
        targets = np.flatnonzero([is_known(name) for name in self.names])
        into = np.equal.outer(np.arange(len(self.names)), targets) * 1.0
        table = np.einsum("pg,gk->pk", into, sample.estimate).reshape(-1, 2, 2)
        majority = counts.majority and counts.majority * sample.unit
        return Estimated(
            self.names,
            table.sum(axis=2),
            table[None, ..., 1],
            labelled=counts.labelled,
            majority=majority,
            sample=sample,
            into=into,
        )


def bin_counts(
    groups: Groups,
    bins: Bins,
    counts: Counts,
    chances: np.ndarray,
    y: np.ndarray | None,
    decisions: np.ndarray,
    weights: np.ndarray,
    copies: np.ndarray,
) -> Binned:
    """``counts`` are by ``bins.cells``, of rows with these decisions or chances of a yes."""
    cells, unknown = 2 * bins.codes + (0 if y is None else y > 0), weights * ~bins.are_known
    tables = [
        confusion(
            *(
                np.bincount(cells, unknown * own * one, 2 * bins.size).reshape(-1, 2)
                for one in (1, decisions)
            )
        )
        for own in chances.T
    ]
    return Binned(groups.names, counts, bins.known(copies), np.stack(tables, axis=1))


def _rows_per_weight(counts: Counts) -> np.ndarray:
    """At each position, how many independent rows a unit of weight is worth at the least.

    With W a cluster's weight and w its part of some entry, a combination of the entries has at most
    the variance that it would if each had sum(W w) for its squared weights (Cauchy and Schwarz).
    """
    sums = counts.clusters
    if sums is None:
        return np.ones(len(counts.names))
    totals, squares = confusion(counts.rows, counts.positive.mean(axis=0)), sums.products[-1].sum(2)
    if sums.parts is not None:
        whole = np.bincount(sums.parts.clusters, sums.sums.sum(axis=1))[sums.parts.clusters]
        squares = np.zeros(totals.shape)
        np.add.at(squares, sums.parts.positions, sums.sums * whole[:, None])
    heaviest = (squares / np.where(totals > 0, totals, np.inf)).max(axis=1)
    return 1 / np.where(heaviest > 0, heaviest, squares.sum() / totals.sum())


@dataclass(frozen=True, eq=False)
class _DoubleSample:
    """Merged bins: their counts, known rows, weighted chances, strata, and ``_rows_per_weight``."""

    counts: Counts
    known: np.ndarray
    chances: np.ndarray
    strata: np.ndarray
    worth: np.ndarray

    @cached_property
    def table(self) -> np.ndarray:
        """The confusion tables, of shape (bins, groups + 1, 4)."""
        table = confusion(self.counts.rows, self.counts.positive.mean(axis=0))
        return table.reshape(len(self.known), -1, 4)

    @property
    def unit(self) -> float:
        """What turns weights into rows."""
        return float(self.counts.sizes @ self.worth / self.counts.sizes.sum())

    @property
    def estimate(self) -> np.ndarray:
        """Each group's confusion table in each stratum. Where no row is known, it is by chances."""
        known, others = self.table[:, :-1], self.table[:, -1:]
        total = known.sum(axis=1, keepdims=True)
        spread = np.where(total > 0, others * known / np.where(total > 0, total, 1), self.chances)
        return self._by_stratum(known + spread)

    @property
    def lacks_known(self) -> bool:
        """Whether in some stratum no row with some outcome and decision is known."""
        known, others = (
            self._by_stratum(one.sum(axis=1, keepdims=True))
            for one in np.split(self.table, [-1], axis=1)
        )
        return bool(((others > 0) & (known == 0)).any())

    def _by_stratum(self, tables: np.ndarray) -> np.ndarray:
        starts = np.flatnonzero(np.diff(self.strata, prepend=-1))
        summed = np.add.reduceat(tables, starts, axis=-3) * self.unit
        return summed.reshape(*tables.shape[:-3], -1, 4)

    def masses(self, rng: np.random.Generator) -> np.ndarray:
        """Draws of ``table``."""
        draws = self.counts.times(self.worth).bootstrap(rng) / self.worth[:, None]
        return draws.reshape(-1, *self.table.shape)

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        """Draws of ``estimate``. Each group has half a row of each entry, shared among the bins."""
        known, others = np.split(self.masses(rng), [-1], axis=2)
        bins, worth = np.bincount(self.strata), self.worth.reshape(len(self.known), -1, 1)[:, :-1]
        halves = rng.standard_gamma(0.5, (len(known), len(bins), *known.shape[2:]))
        part = 1 / bins[self.strata, None, None]
        shares = known + halves[:, self.strata] * part / worth.mean(axis=1, keepdims=True)
        shares /= shares.sum(axis=2, keepdims=True)
        # The shares of k rows vary by p (1 - p) / (k - 1), but a Dirichlet's by less. Over many
        # small bins that would add up.
        rows = (self.table[:, :-1] * worth).sum(axis=1, keepdims=True)
        size = rows + 1 + part * worth.shape[1] / 2
        widen = np.where(rows > 0, np.sqrt(size / np.maximum(rows - 1, 1)), 1)
        centre = shares.mean(axis=0)
        return np.maximum(
            self._by_stratum(known + others * (centre + widen * (shares - centre))), 0
        )


@dataclass(frozen=True, eq=False)
class Estimated(Counts):
    """Counts in which the unknown rows are spread over the groups.

    ``into`` says which of the sample's groups and strata make up each position.
    """

    sample: _DoubleSample = field(kw_only=True)
    into: np.ndarray = field(kw_only=True)

    def scaled(self, factor: float) -> Estimated:
        own = self.sample
        sample = replace(own, known=own.known * factor, worth=own.worth * factor)
        return replace(super().scaled(factor), sample=sample)

    def pooled(self, pooling: Pooling) -> Estimated:
        return replace(super().pooled(pooling), into=pooling.sums(self.into))

    def bootstrap(self, rng: np.random.Generator) -> np.ndarray:
        return self.into @ self.sample.draws(rng)

    def measure(self, metric: str, seed: int) -> Metric:
        if self.sample.known.any():
            return replace(super().measure(metric, seed), is_beta=False)
        hits, n = self.observed(metric)
        least, most = self._bounds(metric, np.random.default_rng([seed, 0]))
        return Bounded.between(n, hits / np.where(n > 0, n, np.nan), least, most)

    def _bounds(self, metric: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws of the least and the most that each rate can be, if the chances are calibrated.

        In each bin a group takes as many of the hits as it can, and as few of the misses.
        """
        own, share = self.sample, SHARES[metric]
        table = own.masses(rng)[:, :, -1] * own.unit
        chances = own.chances / np.where(own.table[:, -1:] > 0, own.table[:, -1:], 1)
        members = np.einsum("dbk,bpk->dbp", table, self.into @ chances, optimize=True)
        most, least = [], []
        for entries in (share.hits, share.misses):
            part = table[..., entries].sum(axis=2, keepdims=True)
            most.append(np.minimum(members, part).sum(axis=1) + 0.5)
            rest = table.sum(axis=2, keepdims=True) - part
            least.append(np.maximum(members - rest, 0).sum(axis=1))
        return least[0] / (least[0] + most[1]), most[0] / (most[0] + least[1])
