"""The independent observations in a table whose rows are weighted or repeated.

Equal rows may be different people, as in a table of a few categories, or copies of one, as after
oversampling or class weights. Two things mark copies: a factor that all the counts of a class or a
group share, and repeats of rows so unlike the others that chance would never repeat them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._tables.hashing import mix

# The chance with which true counts are taken for something else, by each of the two tests.
_FALSE_ALARM = 1e-4
# Round counts are often written by hand, so a larger factor is no stronger evidence than this one.
_MOST_SURPRISING_FACTOR = 4
# A row is rare if fewer other people than this are expected to have its predictors.
_RARE = 0.05
# That expectation takes two parts of a row as independent. They are not, so it is too low.
_DEPENDENCE = 5.0
# It is noisy too: the rows that are not rare stand for this many that only seem to be.
_SEEMINGLY_RARE = 0.02
# Below this share, copies among people, or people among copies, hardly move a rate.
_FEW = 0.1
# Kish's share of effective rows. Random oversampling keeps 0.8 or more, and a bad join about 0.5.
_LEAST_EVEN = 1 / 3
# Each cut costs two passes over the distinct rows.
_MOST_CUTS = 16
# A predictor is cut into so many bands, to see whether the number of copies depends on it.
_BANDS = 5
# So many rare rows of a class and group show how often they repeat.
_ENOUGH_RARE_ROWS = 30


@dataclass(frozen=True, eq=False)
class Observations:
    """A table's rows in pools, each of which holds a whole number of equal observations.

    A row that has no copies is a pool by itself.

    Attributes
    ----------
    pools, weights : ndarray
        Each row's pool, numbered in order of appearance, and its weight.
    counts : ndarray
        Each pool's observations, which share its weight equally.
    are_entangled : bool
        Whether a pool of copies may hold several people, since others have its predictors too.
    doubt : str or None
        Why the observations, each counted once, may be no sample of the population that is meant.
    """

    pools: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    are_entangled: bool = False
    doubt: str | None = None

    @property
    def sizes(self) -> np.ndarray:
        """The weight of one observation in each pool."""
        return np.bincount(self.pools, self.weights) / self.counts

    @property
    def first_rows(self) -> np.ndarray:
        return np.unique(self.pools, return_index=True)[1]

    def portions(self, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weight, and its count, in the first ``taken`` observations of its pool."""
        sizes, taken = self.sizes[self.pools], taken[self.pools]
        end = pd.Series(self.weights).groupby(self.pools).cumsum().to_numpy()
        start = end - self.weights
        weights = np.where(taken == self.counts[self.pools], self.weights, 0.0)
        partly = (taken > 0) & (weights == 0)
        weights[partly] = np.clip(taken * sizes - start, 0, self.weights)[partly]
        # An observation is counted in the row where it begins. Rounding must not begin another.
        before, after = (np.ceil(np.round(edge / sizes, 9)) for edge in (start, end))
        return weights, np.minimum(after, taken) - np.minimum(before, taken)


def find_observations(
    table: Mapping[str, pd.Series],
    weights: np.ndarray,
    *,
    classes: Sequence[str],
    groups: Sequence[str],
) -> Observations:
    """Which of these rows, with weights above 0, are copies.

    ``classes`` names the columns of a classifier's outcome, and ``groups`` those of the groups.
    Every other column of ``table`` is a predictor, so it must not hold the weights.
    """
    n = len(weights)
    predictors = {name: table[name] for name in table if name not in (*classes, *groups)}
    in_class, in_group = (_row_hashes([table[k] for k in own], n) for own in (classes, groups))
    cells, alike = _codes(mix(in_class) + in_group), _row_hashes(list(predictors.values()), n)
    patterns = _codes(mix(alike) + cells.astype(np.uint64))
    if patterns.max() == n - 1 and (weights == 1).all():
        return Observations(patterns, weights, np.ones(n))

    blocks = [np.zeros(n, dtype=int), _codes(in_class), _codes(in_group), cells]
    counts, doubt = _without_common_factors(weights, blocks), None
    if (counts % 1).any():
        counts = np.ones(n)
        doubt = (
            "The weights are neither whole numbers, which count rows, nor the same within each "
            "class and group, as weights that rebalance those are."
        )
    first = np.unique(patterns, return_index=True)[1]
    totals = np.bincount(patterns, counts)
    people = _without_common_factors(totals, [block[first] for block in blocks])
    distinct = {name: column.iloc[first] for name, column in predictors.items()}
    copied, other_doubt = _copied(distinct, alike[first], cells[first], people)
    people[copied] = 1
    are_entangled = bool((copied & _is_shared(alike[first])).any())

    is_pooled = (people < totals)[patterns]
    pools = _codes(np.where(is_pooled, patterns, n + np.arange(n)))
    counts = np.where(is_pooled, people[patterns], counts)[np.unique(pools, return_index=True)[1]]
    return Observations(pools, weights, counts, are_entangled, doubt or other_doubt)


def _codes(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values)[0]


def _running_hashes(columns: Sequence[pd.Series], n: int) -> Iterator[np.ndarray]:
    """Each row's hash in no column, the first, the first two, and so on, as a running sum."""
    total = np.zeros(n, dtype=np.uint64)
    yield total
    for place, column in enumerate(columns):
        cells = pd.util.hash_pandas_object(column, index=False).to_numpy()
        total = total + mix(cells + np.uint64(place))
        yield total


def _row_hashes(columns: Sequence[pd.Series], n: int) -> np.ndarray:
    return deque(_running_hashes(columns, n), maxlen=1).pop()


def _without_common_factors(values: np.ndarray, partitions: list[np.ndarray]) -> np.ndarray:
    """Each value over any factor that it shares with all those of its block, beyond chance."""
    left = values.astype(float)
    for blocks in partitions:
        for rows in pd.Series(blocks).groupby(blocks).indices.values():
            own, factor = left[rows], 1.0
            if (own % 1).any() or own.max() > 2**53:
                factor = own[0] if (own == own[0]).all() else 1.0
            else:
                divisor = float(np.gcd.reduce(own.astype(np.int64)))
                if min(divisor, _MOST_SURPRISING_FACTOR) ** -len(own) < _FALSE_ALARM:
                    factor = divisor
            left[rows] /= factor
    return left


def _expected_twins(columns: Sequence[pd.Series], alike: np.ndarray) -> np.ndarray:
    """For each distinct row, about how many other people would have its predictors by chance.

    Cut the columns in two. If a of the n other rows share this row's first part, and b its second,
    then a b / n would share both. That is 0 with any continuous column. The largest over the cuts
    is taken, since one that parts two related columns gives too little.
    """

    def others(hashes: np.ndarray) -> np.ndarray:
        codes = _codes(hashes)
        return np.bincount(codes)[codes] - 1.0

    twins, step = np.zeros(len(alike)), len(columns) // _MOST_CUTS + 1
    for used, start in enumerate(_running_hashes(columns, len(alike))):
        if 0 < used < len(columns) and used % step == 0:
            twins = np.maximum(twins, others(start) * others(alike - start) / len(alike))
    return twins


def _copied(
    predictors: Mapping[str, pd.Series], alike: np.ndarray, cells: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, str | None]:
    """The distinct rows whose repeats are copies, and any doubt about counting them once."""
    copied, doubt = np.zeros(len(counts), dtype=bool), None
    if counts.max() == 1:
        return copied, doubt
    twins = _expected_twins(list(predictors.values()), alike)
    # Copies agree in class and group. Rows that differ only there are surely different people.
    has_rival = _is_shared(alike)
    is_rare = twins < _RARE
    is_lone = is_rare & ~has_rival
    by_chance = np.where(is_rare, _DEPENDENCE * np.where(has_rival, 1.0, twins), _SEEMINGLY_RARE)
    n_lone, repeated, expected = (
        np.bincount(cells, values) for values in (is_lone, is_lone & (counts > 1), by_chance)
    )
    has_copies = repeated > expected + 4 * np.sqrt(expected)
    # Oversampling also shows in the contrast with a class or group that it left alone.
    is_telling = n_lone >= _ENOUGH_RARE_ROWS
    if (is_telling & (repeated < _FEW * n_lone)).any():
        has_copies |= is_telling & (repeated > n_lone / 2)
    for cell in np.flatnonzero(has_copies):
        rows = cells == cell
        lone = np.flatnonzero(rows & is_lone)
        if repeated[cell] < _FEW * n_lone[cell]:
            copied[lone] = True
            doubt = doubt or _uneven(counts[lone])
            continue
        copied[rows] = True
        if np.clip(twins, has_rival, 1)[rows].mean() > _FEW:
            doubt = (
                "Rows repeat far more than chance would make them, as after oversampling, but the "
                "predictors have so few values that copies cannot be told from people who are "
                "alike."
            )
        tests = len(predictors) * has_copies.sum()
        doubt = doubt or _uneven(counts[rows]) or _related(predictors, lone, counts[lone], tests)
    return copied, doubt


def _is_shared(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).duplicated(keep=False).to_numpy()


def _uneven(copies: np.ndarray) -> str | None:
    if copies.sum() ** 2 >= _LEAST_EVEN * len(copies) * (copies @ copies):
        return None
    return (
        f"A few rows have most of the weight: one counts {copies.max():,.0f} times, though no "
        "other row is like it. A share of the rows cannot stand for such a table."
    )


def _related(
    predictors: Mapping[str, pd.Series], rows: np.ndarray, copies: np.ndarray, tests: int
) -> str | None:
    """A doubt, if the numbers of copies depend on a predictor: by Kruskal and Wallis's test."""
    from scipy.stats import kruskal

    if (copies == copies[0]).all():
        return None
    for name, column in predictors.items():
        values = column.iloc[rows]
        if values.dtype.kind in "iufmM" and values.nunique() > _BANDS:
            values = (values.rank(pct=True) * _BANDS).clip(upper=_BANDS - 1) // 1
        bands = pd.factorize(values, use_na_sentinel=False)[0]
        samples = [copies[own] for own in pd.Series(bands).groupby(bands).indices.values()]
        if len(samples) > 1 and kruskal(*samples).pvalue < _FALSE_ALARM / tests:
            return (
                f"The rows' weights or repeats depend on {name!r}, and are no counts of people: "
                "chance would not repeat such rows. So the rows are a sample of one population, "
                "and stand for another."
            )
    return None
