"""A share of a table's observations, set aside from the rest with all their copies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fairbayes._tables.fingerprints import mix
from fairbayes._tables.observations import Observations, find_observations
from fairbayes.errors import DataError


def split_counts(counts: np.ndarray, share: float) -> np.ndarray:
    """The part of each count that is set aside. It depends on positions, not on values.

    Saved fits find their split again by this, so it can never change its results.
    """
    noise = mix(np.arange(len(counts), dtype=np.uint64))
    if (counts % 1 == 0).all() and (counts > 1).any():
        from scipy.stats import binom

        # Each of the people that a count stands for goes their own way.
        return binom.ppf(((noise >> np.uint64(12)) + 0.5) / 2**52, counts, share)
    aside = np.zeros(len(counts), dtype=bool)
    aside[np.argsort(noise)[: round(share * len(counts))]] = True
    return np.where(aside, counts, 0.0)


def weights_aside(observations: Observations, share: float) -> np.ndarray:
    """The part of each row's weight that is set aside, without a seed. Copies go together."""
    return observations.portions(split_counts(observations.counts, share))[0]


def draw_validation(
    columns: Mapping[str, pd.Series],
    weights: np.ndarray,
    share: float,
    seed: int,
    *,
    classes: Sequence[str],
    groups: Sequence[str],
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight in training, and its count among the validation rows.

    An observation takes all its weight out of training, and counts once in validation. The other
    arguments are those of ``find_observations``.
    """
    observations = find_observations(columns, weights, classes=classes, groups=groups)
    if observations.doubt:
        raise DataError(
            f"No validation rows can be drawn from this table. {observations.doubt} Set them aside "
            "yourself, before any row is weighted or repeated; fit on the others, and test the "
            "tolerance on those rows with Fit.meet, or with --validation FILE."
        )
    counts = observations.counts
    order = np.random.default_rng(seed).permutation(len(counts))
    taken = np.zeros(len(counts))
    taken[order] = split_counts(counts[order], share)
    if not taken.any() or (taken == counts).all():
        raise DataError(
            f"A share of {share:g} of these {counts.sum():,.0f} rows leaves none for "
            f"{'training' if taken.any() else 'validation'}. Pass a share nearer to 0.5."
        )
    # A fit reads no group that it has not seen, so one that is tiny must not leave training whole.
    keys = [columns[name].to_numpy()[observations.first_rows] for name in groups]
    if keys:
        taken[pd.Series(counts - taken).groupby(keys).transform("sum").to_numpy() == 0] = 0
    removed, held = observations.portions(taken)
    return weights - removed, held


def hold_out(
    table: pd.DataFrame, weights: np.ndarray, column: str | None, share: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that are kept, and those held out.

    A whole weight stands for so many rows, which are divided one by one; each part gets its own
    count in ``column``. A row with the weight 0 stays among the kept, as it is.
    """
    order = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    held = np.zeros(len(table))
    held[order] = split_counts(weights[order], share)
    left = weights - held
    if not held.any() or not left.any():
        raise DataError(
            f"A share of {share:g} of these {len(order):,} rows leaves none for "
            f"{'training' if held.any() else 'validation'}. Pass a share nearer to 0.5."
        )
    kept = table
    if column is not None:
        kept = table.assign(**{column: np.where(weights > 0, left, table[column])})
        table = table.assign(**{column: held})
    return kept[(left > 0) | (weights == 0)], table[held > 0]
