"""The rows that a split sets aside."""

from __future__ import annotations

import numpy as np

from fairbayes._tables.hashing import checksum, digest, hash_rows, mix
from fairbayes._tables.recognition import Seen

__all__ = ["Seen", "checksum", "digest", "hash_rows", "mix", "split_weights"]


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
