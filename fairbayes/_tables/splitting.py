"""A share of a table's observations, set aside from the rest with all their copies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fairbayes._base.rows import Sampling
from fairbayes._tables.hashing import mix
from fairbayes._tables.observations import find_observations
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


def split_weights(weights: np.ndarray, sampling: Sampling | None, share: float) -> np.ndarray:
    """The part of each weight that is set aside. A cluster goes whole."""
    if sampling is None:
        return split_counts(weights, share)
    if sampling.clusters is None:
        return weights * (split_counts(sampling.copies, share) / sampling.copies)
    codes = pd.factorize(sampling.clusters)[0]
    return weights * split_counts(np.ones(codes.max() + 1), share)[codes]


def draw_validation(
    columns: Mapping[str, pd.Series],
    weights: np.ndarray,
    share: float,
    seed: int,
    *,
    classes: Sequence[str],
    groups: Sequence[str],
    clusters: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight in training, and its count among the validation rows.

    An observation takes all its weight out of training, and counts once in validation. The other
    arguments are those of ``find_observations``. With ``clusters``, those are the observations.
    """
    if clusters is not None:
        held = draw_counts(
            weights, [columns[name].to_numpy() for name in groups], share, seed, clusters
        )
        return weights - held, held
    observations = find_observations(columns, weights, classes=classes, groups=groups)
    check_is_sample(observations.doubt)
    keys = [columns[name].to_numpy()[observations.first_rows] for name in groups]
    removed, held = observations.portions(draw_counts(observations.counts, keys, share, seed))
    return weights - removed, held


def check_is_sample(doubt: str | None) -> None:
    """Refuse to draw validation rows from observations that come with a doubt."""
    if doubt:
        raise DataError(
            f"No validation rows can be drawn from this table. {doubt} Set them aside yourself, "
            "before any row is weighted or repeated; fit on the others, and test the tolerance on "
            "those rows with Fit.meet, or with --validation FILE."
        )


def draw_counts(
    counts: np.ndarray,
    groups: list[np.ndarray],
    share: float,
    seed: int,
    clusters: np.ndarray | None = None,
) -> np.ndarray:
    """The part of each count of observations that is drawn. ``groups`` holds their columns."""
    units = np.arange(len(counts)) if clusters is None else pd.factorize(clusters)[0]
    sizes = counts if clusters is None else np.ones(units.max() + 1)
    order = np.random.default_rng(seed).permutation(len(sizes))
    drawn = np.zeros(len(sizes))
    drawn[order] = split_counts(sizes[order], share)
    taken = drawn if clusters is None else drawn[units] * counts
    if groups:
        # A fit reads no group that it has not seen, so a tiny one must not leave training whole.
        is_gone = pd.Series(counts - taken).groupby(groups).transform("sum").to_numpy() == 0
        taken[np.isin(units, units[is_gone])] = 0
    if not taken.any() or (taken == counts).all():
        raise DataError(
            f"A share of {share:g} of these {counts.sum():,.0f} rows leaves none for "
            f"{'validation' if share < 0.5 else 'training'}. Pass a share nearer to 0.5."
        )
    return taken
