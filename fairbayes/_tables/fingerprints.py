"""Hashes of rows: to recognise the training rows when they come back, and to split them.

Saved fits hold digests made here, so these functions can never change their results.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._tables.values import factorize, parse_numbers, spelling_key

_BLOCK = 2**13
_FALSE_ALARM = 1e-7
_LARGEST_HASH = 2**64 - 1
# Of a table that is not in memory, about so many rows are remembered.
_REMEMBERED = 500_000


def mix(z: np.ndarray) -> np.ndarray:
    """One step of SplitMix64 on each element."""
    z = z + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    z ^= z >> np.uint64(31)
    return z


def _cell_bits(series: pd.Series) -> np.ndarray:
    """64 bits for each cell, the same whichever type or spelling holds the value."""
    if pd.api.types.is_numeric_dtype(series.dtype):
        return (series.to_numpy(dtype=np.float64) + 0.0).view(np.uint64)
    codes, distinct = factorize(series, "A column")
    numbers = parse_numbers(distinct) + 0.0
    bits = numbers.view(np.uint64).copy()
    for i in np.flatnonzero(np.isnan(numbers)):
        text = spelling_key(distinct[i]).encode("utf-8", "replace")
        bits[i] = int.from_bytes(hashlib.sha256(text).digest()[:8], "little")
    return bits[codes]


def hash_rows(columns: Iterable[pd.Series], n: int) -> np.ndarray:
    """A 64-bit hash of each row of ``columns``."""
    hashes = np.zeros(n, dtype=np.uint64)
    for series in columns:
        bits = _cell_bits(series)
        for start in range(0, n, _BLOCK):
            rows = slice(start, start + _BLOCK)
            hashes[rows] = mix(hashes[rows] ^ bits[rows])
    return hashes


def digest(hashes: np.ndarray, weights: np.ndarray) -> str:
    """SHA-256 of the rows in their order, and then of their weights."""
    state = hashlib.sha256(np.ascontiguousarray(hashes, dtype="<u8").data)
    state.update(np.ascontiguousarray(weights, dtype="<f8").data)
    return state.hexdigest()


def checksum(hashes: np.ndarray) -> int:
    """A sum modulo 2^64, which neither the rows' order nor their partitions affect."""
    return int(hashes.sum(dtype=np.uint64))


def label_hashes(hashes: np.ndarray, index: pd.Index) -> np.ndarray:
    """Hashes of each row together with its index label."""
    return mix(hashes ^ pd.util.hash_pandas_object(index, index=False).to_numpy())


def _contains(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return ordered[np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)] == values


@dataclass(frozen=True)
class Overlap:
    """How offered rows compare with the training rows. Partitions' overlaps add up.

    ``unknown`` of the ``rows`` were not compared, since the memory is not of their hashes.
    """

    rows: int = 0
    checksum: int = 0
    matching: int = 0
    matching_with_label: int = 0
    unknown: int = 0

    @property
    def compared(self) -> int:
        return self.rows - self.unknown

    def __add__(self, other: Overlap) -> Overlap:
        return Overlap(
            self.rows + other.rows,
            (self.checksum + other.checksum) % 2**64,
            self.matching + other.matching,
            self.matching_with_label + other.matching_with_label,
            self.unknown + other.unknown,
        )


@dataclass(frozen=True, eq=False)
class RowMemory:
    """The training rows' hashes, held in memory only: a hash of one row could be inverted.

    ``least_twins`` is the share of rows whose weights stand for twins that the table lacks. Only
    hashes up to ``limit`` are held and compared: a share of the rows, in which twins stay together.
    """

    hashes: np.ndarray
    index: pd.Index
    least_twins: float = 0.0
    limit: int = _LARGEST_HASH

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        return np.sort(self.hashes), np.sort(label_hashes(self.hashes, self.index))

    def compare(self, hashes: np.ndarray, index: pd.Index) -> Overlap:
        rows, total = len(hashes), checksum(hashes)
        if self.limit < _LARGEST_HASH:
            known = hashes <= np.uint64(self.limit)
            hashes, index = hashes[known], index[known]
        matching = labelled = 0
        if len(self.hashes):
            # Sorted queries walk memory in order, which is several times faster on many rows.
            matching = int(_contains(self._sorted[0], np.sort(hashes)).sum())
        if 0 < matching == len(hashes):
            labelled = int(_contains(self._sorted[1], np.sort(label_hashes(hashes, index))).sum())
        return Overlap(rows, total, matching, labelled, rows - len(hashes))

    def recognises(self, overlap: Overlap) -> bool:
        """Whether more rows match than fresh rows from the same population would."""
        if not overlap.matching:
            return False
        from scipy.stats import hypergeom

        n, offered = len(self.hashes), overlap.compared
        counts = np.unique(self._sorted[0], return_counts=True)[1]
        # Rows that each equal the training row with the same index label did not do so by chance.
        chance = max(counts.max() / n, 0.5) ** offered
        if overlap.matching_with_label == offered and chance < _FALSE_ALARM**2:
            return True
        # Good and Turing: a fresh row matches about as often as a training row has a twin. Fisher's
        # test compares the two shares. Twins come in pairs, so training rows count a quarter each.
        twins = max(float(counts[counts > 1].sum()), self.least_twins * n)
        matched, lone = overlap.matching + math.ceil(twins / 4), int((n - twins) / 4)
        total = offered + math.ceil(twins / 4) + lone
        return bool(hypergeom.sf(overlap.matching - 1, total, matched, offered) < _FALSE_ALARM)


def split_weights(weights: np.ndarray, share: float) -> np.ndarray:
    """The part of each row's weight that is set aside. It depends on positions, not on values."""
    noise = mix(np.arange(len(weights), dtype=np.uint64))
    if (weights % 1 == 0).all() and (weights > 1).any():
        from scipy.stats import binom

        # Each of the copies that a weight stands for goes its own way.
        return binom.ppf(((noise >> np.uint64(12)) + 0.5) / 2**52, weights, share)
    aside = np.zeros(len(weights), dtype=bool)
    aside[np.argsort(noise)[: round(share * len(weights))]] = True
    return np.where(aside, weights, 0.0)


@dataclass(frozen=True, eq=False)
class Seen:
    """Rows that a fit has used. Without ``memory``, as after loading, only the whole is known."""

    rows: int
    checksum: int
    memory: RowMemory | None = None

    def compare(self, hashes: np.ndarray, index: pd.Index) -> Overlap:
        if self.memory is None:
            return Overlap(len(hashes), checksum(hashes))
        return self.memory.compare(hashes, index)

    def recognises(self, overlap: Overlap) -> bool:
        same = (overlap.rows, overlap.checksum) == (self.rows, self.checksum)
        return same or bool(self.memory and self.memory.recognises(overlap))


class Trace(NamedTuple):
    """What is remembered of some partitions of a table. ``copies`` of its hashes are left out."""

    rows: int
    checksum: int
    hashes: np.ndarray
    labels: pd.Index
    copies: int
    limit: int

    @classmethod
    def of(cls, hashes: np.ndarray, index: pd.Index, table_rows: int) -> Trace:
        """Of one partition of a table of about so many rows."""
        limit = min(_LARGEST_HASH, _LARGEST_HASH * _REMEMBERED // table_rows)
        kept = np.flatnonzero(hashes <= np.uint64(limit))
        # Of a table of few patterns, the share could otherwise hold most of the rows.
        is_copy = pd.Index(hashes[kept]).duplicated()
        spare = is_copy & (np.cumsum(is_copy) > 2 * len(hashes) * _REMEMBERED / table_rows)
        kept = kept[~spare]
        return cls(len(hashes), checksum(hashes), hashes[kept], index[kept], spare.sum(), limit)

    @classmethod
    def total(cls, parts: Sequence[Trace]) -> Trace:
        rows, checksums, hashes, labels, copies, limits = zip(*parts, strict=True)
        joined, index, limit = np.concatenate(hashes), labels[0].append([*labels[1:]]), min(limits)
        kept = joined <= np.uint64(limit)
        return cls(sum(rows), sum(checksums) % 2**64, joined[kept], index[kept], sum(copies), limit)

    def seen(self, least_twins: float) -> Seen:
        twins = pd.Index(self.hashes).duplicated(keep=False).sum() + self.copies
        share = max(least_twins, twins / max(len(self.hashes) + self.copies, 1))
        memory = RowMemory(self.hashes, self.labels, float(share), self.limit)
        return Seen(self.rows, self.checksum, memory)
