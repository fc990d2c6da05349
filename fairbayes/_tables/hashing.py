"""Hashes of rows, by which a fit knows them when they come back.

Saved fits hold sums and digests of these, so no function here can ever change its results.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._base.executors import map_in_threads
from fairbayes._tables.values import (
    factorize,
    parse_numbers,
    refuse_missing,
    spelling_key,
    text_of,
)

_BLOCK = 2**15  # rows that are mixed at a time, so that they stay in the cache
_THREAD_ROWS = 200_000  # Fewer do not repay a thread.
_ODD = np.uint64(0xD1342543DE82EF95)
_TRUTH = {"true": 1.0, "false": 0.0}
_INTEGER = re.compile(r"(-?[0-9]{1,19})(\.0*)?")


class RowHashes(NamedTuple):
    """Two hashes of each row.

    ``exact`` changes with any value. ``rough`` ignores the weights, and all but the first two or
    three digits of a number, so it survives a cast to float32 and most rounding.
    """

    exact: np.ndarray
    rough: np.ndarray


def mix(z: np.ndarray) -> np.ndarray:
    """One step of SplitMix64 on each element."""
    z = z + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    z ^= z >> np.uint64(31)
    return z


def hash_rows(columns: Iterable[pd.Series], n: int) -> np.ndarray:
    """The exact hash of each row of ``columns``."""
    return hash_table({str(i): series for i, series in enumerate(columns)}, n).exact


def hash_table(columns: Mapping[str, pd.Series], n: int, weights: str | None = None) -> RowHashes:
    """The same whichever type or spelling holds a value. ``weights`` names one of the columns."""
    exact, rough = np.zeros((2, n), dtype=np.uint64)
    found = {name: _ColumnBits.of(series) for name, series in columns.items()}

    def fill(start: int) -> None:
        rows = slice(start, start + _BLOCK)
        for name, cells in found.items():
            bits = cells.bits(rows)
            exact[rows] = mix(exact[rows] ^ bits.exact)
            if name != weights:
                rough[rows] = rough[rows] * _ODD + bits.rough

    map_in_threads(fill, range(0, n, _BLOCK), "Noting the rows", 1 + n // _THREAD_ROWS)
    return RowHashes(exact, mix(rough))


def hash_ids(series: pd.Series, name: str) -> np.ndarray:
    """A hash of each id, the same for 7, 7.0 and "7". Unlike a row's, it keeps every digit."""
    if series.dtype.kind in "iu" and not series.hasnans:
        return mix(series.to_numpy(f"{series.dtype.kind}8").view(np.uint64))
    codes, distinct = factorize(series, name)
    refuse_missing(series, codes < 0, name)
    return mix(np.fromiter(map(_id_bits, distinct), np.uint64, len(distinct)))[codes]


def _id_bits(value: object) -> int:
    text = (value if isinstance(value, str) else text_of(value)).strip()
    if whole := _INTEGER.fullmatch(text):
        return int(whole[1]) % 2**64
    return int.from_bytes(hashlib.sha256(text.encode("utf-8", "replace")).digest()[:8], "little")


class _ColumnBits(NamedTuple):
    """A column's numbers, or else its codes into the bits of its ``labels``."""

    values: np.ndarray
    labels: RowHashes | None = None

    @classmethod
    def of(cls, series: pd.Series) -> _ColumnBits:
        if pd.api.types.is_numeric_dtype(series.dtype):
            is_plain = isinstance(series.dtype, np.dtype)  # Blocks convert it, without a copy.
            return cls(series.to_numpy(dtype=None if is_plain else np.float64))
        codes, distinct = factorize(series, "A column")
        numbers = parse_numbers(distinct)
        exact, rough = _number_bits(numbers)
        for i in np.flatnonzero(np.isnan(numbers)):
            key = spelling_key(distinct[i])
            text = key.encode("utf-8", "replace")
            exact[i] = rough[i] = int.from_bytes(hashlib.sha256(text).digest()[:8], "little")
            if key in _TRUTH:
                rough[i] = _number_bits(np.array([_TRUTH[key]])).rough[0]
        return cls(codes.astype(np.min_scalar_type(-len(distinct))), RowHashes(exact, rough))

    def bits(self, rows: slice) -> RowHashes:
        values = self.values[rows]
        if self.labels is None:
            return _number_bits(values.astype(np.float64, copy=False))
        return RowHashes(self.labels.exact[values], self.labels.rough[values])


def _number_bits(numbers: np.ndarray) -> RowHashes:
    """All the bits of each number, and those of the nearest that has eight binary digits."""
    numbers = numbers + 0.0  # It makes -0.0 into 0.0.
    with np.errstate(over="ignore", under="ignore"):
        single = numbers.astype(np.float32).view(np.uint32)
    rounded = (single + np.uint32(2**15)) >> np.uint32(16)
    return RowHashes(numbers.view(np.uint64), rounded.astype(np.uint64))


def digest(hashes: np.ndarray, weights: np.ndarray) -> str:
    """SHA-256 of the rows in their order, and then of their weights."""
    state = hashlib.sha256(np.ascontiguousarray(hashes, dtype="<u8").data)
    state.update(np.ascontiguousarray(weights, dtype="<f8").data)
    return state.hexdigest()


def checksum(hashes: np.ndarray) -> int:
    """A sum modulo 2^64, which neither the rows' order nor their partitions affect."""
    return int(hashes.sum(dtype=np.uint64))
