"""Whether rows offered as new are really training rows.

Equal rows prove nothing by themselves: with a few whole-number predictors, most new rows equal some
training row. Each test below asks whether there are more matches than chance gives.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from fairbayes._rows import Rows

_FALSE_ALARM = 1e-6


def reuses_rows(training: Rows, other: Rows) -> bool:
    """Whether ``other`` is the training rows in any order, part of them, or holds many of them."""
    if not len(training) or not len(other):
        return False
    codes, distinct = pd.factorize(np.concatenate([_hashes(training), _hashes(other)]))
    old = np.bincount(codes[: len(training)], minlength=len(distinct))
    new = np.bincount(codes[len(training) :], minlength=len(distinct))
    if np.array_equal(old, new):
        return True
    if (training.weights != 1).any() and (old <= 1).all() and (new <= 1).all():
        return _repeats_frequencies(old, new)

    # A new row is unlike every training row about as often as a training row is unique
    # (Good and Turing), so a sample with no novel row is drawn from the training rows.
    unique_share = np.count_nonzero(old == 1) / len(training)
    if (new <= old).all() and (1 - unique_share) ** len(other) < _FALSE_ALARM:
        return True

    # A pattern that occurs twice in all falls once in each of two independent samples with
    # probability 2 q (1 - q) <= 1/2, however their sizes and populations differ.
    twice = old + new == 2
    shared = np.count_nonzero(twice & (old == 1))
    return shared > 0 and bdtrc(shared - 1, np.count_nonzero(twice), 0.5) < _FALSE_ALARM


def _repeats_frequencies(old: np.ndarray, new: np.ndarray) -> bool:
    """The test for tables that list each pattern once, with its frequency.

    Separate samples then share patterns by design, and rare ones often share a frequency too, so
    only one table lying wholly inside the other counts.
    """
    shared = np.count_nonzero(old & new)
    return shared >= 20 and shared == min(old.sum(), new.sum())


def _hashes(rows: Rows) -> np.ndarray:
    # Single precision forgives the rounding by which one row's design can differ between calls.
    parts = [*rows.X.T, rows.y, rows.weights, rows.offset]
    if rows.groups is not None:
        parts.append(rows.groups.codes)
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for part in parts:
        if part is not None:
            with np.errstate(over="ignore"):
                bits = (part.astype(np.float32) + np.float32(0)).view(np.uint32)
            hashes = pd.util.hash_array(hashes + bits)
    return hashes
