"""What a saved fit keeps of some rows: enough to know many of them together, but no one alone.

Each distinct row falls into a bucket, and has a sign, both from its rough hash. A bucket keeps one
bit: the sign of most of its rows. So one of those rows agrees with its bucket about 69% of the
time, and any other row half of the time.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._tables.hashing import RowHashes, mix
from fairbayes._tables.memory import RowMemory

# Fewer would tell more about each row, and more would need more rows to know them by.
_ROWS_IN_A_BUCKET = 4


@dataclass(frozen=True, kw_only=True)
class Sketch:
    """Of the rows whose rough hash is at most ``limit``, apart from the first two, of all.

    Attributes
    ----------
    copies, checksum : int
        The ``copies`` and ``rough`` of ``Checksums``.
    signs : bytes
        A bit for each bucket.
    agreement : float
        The share of the distinct rows that agree with their bucket.
    twins : float
        The share of the rows that roughly equal another.
    repeats, divisor
        Those of ``Patterns``, with weights counted as rows.
    has_fractions : bool
        Whether any weight is not a whole number.
    clusters : Sketch or None
        Of the clusters' ids, each taken as a row.
    """

    copies: int
    checksum: int
    limit: int
    signs: bytes
    agreement: float
    twins: float
    repeats: float
    divisor: int
    has_fractions: bool = False
    clusters: Sketch | None = None

    @classmethod
    def of(cls, memory: RowMemory) -> Sketch:
        distinct = memory.rough_lines.hashes
        size = 8 * max(1, len(distinct) // (8 * _ROWS_IN_A_BUCKET))
        buckets, signs = _placed(distinct, size)
        bits = np.bincount(buckets, 2.0 * signs - 1, size) > 0
        return cls(
            copies=memory.sums.copies,
            checksum=memory.sums.rough,
            limit=memory.limit,
            signs=np.packbits(bits).tobytes(),
            agreement=float((bits[buckets] == signs).sum() / max(len(distinct), 1)),
            twins=memory.rough_twins,
            repeats=memory.observations.repeats,
            divisor=memory.observations.divisor,
            has_fractions=memory.sums.fractions > 0,
            clusters=None
            if memory.clusters is None
            else cls.of(ids_as_rows(memory.clusters.hashes)),
        )

    def agreeing(self, distinct: np.ndarray) -> int:
        """How many of these distinct rough hashes agree with their buckets."""
        bits = np.unpackbits(np.frombuffer(self.signs, dtype=np.uint8))
        buckets, signs = _placed(distinct, len(bits))
        return int((bits[buckets] == signs).sum())


def ids_as_rows(ids: np.ndarray) -> RowMemory:
    return RowMemory.of(RowHashes(ids, ids), pd.RangeIndex(len(ids)), np.ones(len(ids)))


def _placed(hashes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    mixed = mix(hashes)
    return ((mixed >> np.uint64(1)) % np.uint64(size)).astype(np.intp), mixed % np.uint64(2) == 1
