"""Find equal rows in linear time."""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.jit import kernel


def distinct_rows(
    X: np.ndarray, columns: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Group the rows that agree in ``X[:, columns]`` and in every column of ``labels``.

    Returns the first row of each group, and each row's group.
    """
    return _distinct(
        readonly(X).view(np.uint64), columns.astype(np.int64), readonly(labels).view(np.uint64)
    )


def readonly(array: np.ndarray) -> np.ndarray:
    """A float64, row-major, read-only view: one array type, so one compilation."""
    view = np.ascontiguousarray(array, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@kernel
def _distinct(
    bits: np.ndarray, columns: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    n = bits.shape[0]
    size = 2
    while size < 2 * n:
        size *= 2
    slots = np.empty(size, np.int32)
    for slot in range(size):
        slots[slot] = -1
    first = np.empty(n, np.int32)
    group = np.empty(n, np.int32)
    found = 0
    odd, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    for i in range(n):
        key = odd
        for j in columns:
            key = (key ^ bits[i, j] ^ (bits[i, j] >> half) ^ (key >> half)) * odd
        for j in range(labels.shape[1]):
            key = (key ^ labels[i, j] ^ (labels[i, j] >> half) ^ (key >> half)) * odd
        slot = int(np.int64(key >> half)) & (size - 1)
        while slots[slot] >= 0:
            other = first[slots[slot]]
            same = True
            for j in columns:
                if bits[i, j] != bits[other, j]:
                    same = False
                    break
            for j in range(labels.shape[1]):
                same &= labels[i, j] == labels[other, j]
            if same:
                break
            slot = (slot + 1) & (size - 1)
        if slots[slot] < 0:
            slots[slot] = found
            first[found] = i
            found += 1
        group[i] = slots[slot]
    return first[:found], group
