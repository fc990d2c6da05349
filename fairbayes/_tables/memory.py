"""What is remembered of a table's rows. It is never saved: the hash of a row can be inverted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._tables.hashing import RowHashes, checksum, mix

ALL_HASHES = 2**64 - 1
# Of a table that is not in memory, about so many rows are remembered.
_REMEMBERED = 500_000
# A cell of a table of counts recurs, with the same count, in at most about this share of tables.
_RECURRING_COUNT = 0.35
_ROUNDING = 1e-13  # of a count that was computed, such as 0.07 * 100


class Checksums(NamedTuple):
    """Sums over all the rows, modulo 2^64, which neither their order nor their blocks affect.

    ``rough`` counts each row as often as its ``copies``, so dividing a weight does not change it.
    ``fractions`` is the number of weights that are not whole.
    """

    rows: int
    exact: int
    copies: int
    rough: int
    fractions: int

    @classmethod
    def total(cls, parts: Sequence[Checksums]) -> Checksums:
        return cls(*(sum(column) % 2**64 for column in zip(*parts, strict=True)))


class Patterns(NamedTuple):
    """The distinct ``hashes`` of some rows, in order, and how many rows have each."""

    hashes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, counts: np.ndarray) -> Patterns:
        if (counts == 1).all():
            return cls(*np.unique(hashes, return_counts=True))
        distinct, places = np.unique(hashes, return_inverse=True)
        return cls(distinct, np.bincount(places, counts, len(distinct)).astype(np.int64))

    @classmethod
    def joined(cls, parts: Sequence[Patterns]) -> Patterns:
        return cls.of(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def n(self) -> int:
        return int(self.counts.sum())

    @property
    def twins(self) -> float:
        """The share of the rows that equal another."""
        return float(self.counts[self.counts > 1].sum() / max(self.n, 1))

    @property
    def repeats(self) -> float:
        """The mean number of other rows that a row equals."""
        return float(self.counts @ (self.counts - 1.0) / max(self.n, 1))

    @property
    def divisor(self) -> int:
        """The largest number that divides every count."""
        return int(np.gcd.reduce(self.counts))

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        """Whether each is one of these. It is several times faster if they are in order."""
        if not len(self.hashes):
            return np.zeros(len(hashes), dtype=bool)
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        return self.hashes[places] == hashes

    def rows_in(self, other: Patterns) -> int:
        """How many of these rows equal one of ``other``."""
        return int(self.counts[other.holds(self.hashes)].sum())


@dataclass(frozen=True, eq=False)
class RowMemory:
    """The rows whose rough hash is at most ``limit``: a sample in which equal rows stay together.

    Attributes
    ----------
    hashes, rough, index
        Each entry's two hashes, and its label in the table.
    copies : ndarray
        Its weight if that is a whole number, and so a frequency; otherwise 1.
    counts : ndarray
        The equal rows of the table that it stands for.
    cells : ndarray
        Its number among the sets of rows whose rates are taken, or 0 if those are not known.
    clusters : Patterns or None
        The ids of all the rows' clusters.
    """

    sums: Checksums
    hashes: np.ndarray
    rough: np.ndarray
    index: pd.Index
    copies: np.ndarray
    counts: np.ndarray
    cells: np.ndarray
    limit: int = ALL_HASHES
    clusters: Patterns | None = None

    @classmethod
    def of(cls, hashes: RowHashes, index: pd.Index, weights: np.ndarray) -> RowMemory:
        """Of every row."""
        copies = ones = np.broadcast_to(np.int64(1), len(index))
        rough_sum, fractions = checksum(hashes.rough), 0
        if (weights != 1).any():
            whole = weights.round()
            is_count = np.isclose(weights, whole, rtol=_ROUNDING, atol=0) & (weights < 2**32)
            copies, fractions = np.where(is_count, whole, 1).astype(np.int64), (~is_count).sum()
            rough_sum = checksum(hashes.rough * copies.view(np.uint64))
        exact_sum, total = checksum(hashes.exact), int(copies.sum())
        sums = Checksums(len(index), exact_sum, total, rough_sum, int(fractions))
        cells = np.broadcast_to(np.int16(0), len(index))
        return cls(sums, hashes.exact, hashes.rough, index, copies, ones, cells)

    @classmethod
    def total(cls, parts: Sequence[RowMemory]) -> RowMemory:
        """Of the rows of all the parts."""
        limit = min(part.limit for part in parts)
        first, *others = parts = [part.below(limit) for part in parts]
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("hashes", "rough", "copies", "counts", "cells")
        }
        index = first.index.append([part.index for part in others])
        sums, ids = Checksums.total([part.sums for part in parts]), None
        if first.clusters is not None:
            ids = Patterns.joined([part.clusters for part in parts if part.clusters])
        return cls(sums, index=index, limit=limit, clusters=ids, **arrays)

    def sampled(self, table_rows: int) -> RowMemory:
        """The share that is kept of one block of a table of about so many rows."""
        share = _REMEMBERED / max(table_rows, _REMEMBERED)
        kept = self.below(min(ALL_HASHES, int(share * 2**64)))
        if len(kept.hashes) <= 2 * share * len(self.hashes):
            return kept
        # Of a table of few patterns, the sample could otherwise hold most of the rows.
        _, first, counts = np.unique(kept._with_copies, return_index=True, return_counts=True)
        return replace(kept._take(first), counts=counts)

    def below(self, limit: int) -> RowMemory:
        if limit >= self.limit:
            return self
        return replace(self._take(self.rough <= np.uint64(limit)), limit=limit)

    @cached_property
    def lines(self) -> Patterns:
        """The rows as they stand in the table: equal in every value, and in their weights."""
        return Patterns.of(self._with_copies, self.counts)

    @cached_property
    def observations(self) -> Patterns:
        """The same, but each counted as often as its weight says."""
        if not self.is_weighted:
            return self.lines
        return Patterns.of(self._with_copies, self.counts * self.copies)

    @cached_property
    def rough_lines(self) -> Patterns:
        return Patterns.of(self.rough, self.counts)

    @cached_property
    def is_weighted(self) -> bool:
        return bool((self.copies > 1).any())

    @property
    def cluster_size(self) -> float:
        """The mean size of a row's cluster."""
        return 1.0 if self.clusters is None else 1 + self.clusters.repeats

    @property
    def twins(self) -> float:
        """By Good and Turing, about the share of new rows that would equal one of these."""
        return max(self.lines.twins, _RECURRING_COUNT * self.is_weighted)

    @cached_property
    def rough_twins(self) -> float:
        """The same for the rough hashes."""
        if not self.is_weighted:
            return self.rough_lines.twins
        return Patterns.of(self.rough, self.counts * self.copies).twins

    def repeats_by_cell(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cell that has any: its rows, and the mean number of others that they equal."""
        lines = self.lines
        others = lines.counts[np.searchsorted(lines.hashes, self._with_copies)] - 1.0
        rows, pairs = (np.bincount(self.cells, self.counts * one) for one in (1.0, others))
        return rows[rows > 0], pairs[rows > 0] / rows[rows > 0]

    def labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """Hashes of each entry's label, and of that together with its values."""
        labels = pd.util.hash_pandas_object(self.index, index=False).to_numpy()
        return labels, mix(labels ^ self.rough) + self.copies.astype(np.uint64)

    @property
    def _with_copies(self) -> np.ndarray:
        if not self.is_weighted:
            return self.hashes
        return self.hashes + (self.copies - 1).astype(np.uint64)

    def _take(self, places: np.ndarray) -> RowMemory:
        fields = ("hashes", "rough", "index", "copies", "counts", "cells")
        return replace(self, **{name: getattr(self, name)[places] for name in fields})
