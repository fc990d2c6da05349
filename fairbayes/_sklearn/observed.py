"""The classifier's rows as independent observations, in an order that the user's cannot affect.

A row twice and a row with the weight 2 come out the same, and so do groups under other names.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairbayes._base.rows import is_known
from fairbayes._design.sample_design import SampleDesign, read_ids
from fairbayes._design.training import check_clusters
from fairbayes._sklearn.naming import NamedTable
from fairbayes._sources.learners.features import unused
from fairbayes._tables.hashing import hash_rows, mix
from fairbayes._tables.observations import find_observations
from fairbayes._tables.splitting import check_is_sample, draw_counts
from fairbayes.errors import DataError

_MOST_COPIES = 10**7  # of rows that are laid out one by one


@dataclass(frozen=True, eq=False)
class Observed:
    """Rows that each stand for ``counts`` observations, of the weight ``sizes`` apiece.

    Attributes
    ----------
    ranks : ndarray
        Each row's group, as its place in ``group_names``. These begin with the rows whose group
        is not known, if there are any, and then with the largest.
    are_entangled, doubt
        As for ``Observations``.
    """

    table: pd.DataFrame
    counts: np.ndarray
    sizes: np.ndarray
    ranks: np.ndarray
    group_names: tuple[str, ...]
    are_entangled: bool
    doubt: str | None
    sample: SampleDesign

    @classmethod
    def of(cls, named: NamedTable, weights: np.ndarray) -> Observed:
        occurs = weights * named.sample.read_weights(named.table) > 0
        table, codes, weights = named.table[occurs], named.groups.codes[occurs], weights[occurs]
        columns = {**named.features.for_hashing(table), named.outcome: table[named.outcome]}
        hashes = hash_rows(columns.values(), len(table))
        by_size = _largest_first(codes, weights, hashes)
        is_real = [is_known(named.groups.names[code]) for code in by_size]
        by_size = by_size[np.argsort(is_real, kind="stable")]
        ranks = pd.Index(by_size).get_indexer(pd.Index(codes))
        group = unused("group", columns)
        columns[group] = pd.Series(ranks)
        draws = _how_drawn(named.sample, table, hashes)
        if named.sample.roles:
            columns[unused("drawn", columns)] = pd.Series(draws)
        found = find_observations(columns, weights, classes=[named.outcome], groups=[group])
        first = found.first_rows
        pools = {
            "hash": hashes[first],
            "rank": ranks[first],
            "size": found.sizes,
            "drawn": draws[first],
        }
        merged = (
            pd.DataFrame({**pools, "row": first, "count": found.counts})
            .groupby(list(pools))
            .agg({"row": "first", "count": "sum"})
            .reset_index()
        )
        counts, sizes, ranks = (merged[name].to_numpy() for name in ("count", "size", "rank"))
        names = tuple(named.groups.names[code] for code in by_size)
        rows = table.iloc[merged["row"].to_numpy()]
        return cls(
            rows, counts, sizes, ranks, names, found.are_entangled, found.doubt, named.sample
        )

    @property
    def has_copies(self) -> bool:
        return bool((self.sizes != 1).any())

    @property
    def clusters(self) -> np.ndarray | None:
        return read_ids(self.table, self.sample.clusters)

    @property
    def learning_weights(self) -> np.ndarray:
        """For a learner, whose penalties would otherwise depend on the sampling weights' scale."""
        weights = self.sample.read_weights(self.table)
        weights = weights / np.max(weights)
        return self.sizes * weights / np.mean(weights)

    def weights(self, outcome: str) -> np.ndarray:
        """For the posterior. Class weights add up to no more than the observations do."""
        totals = self.counts * self.sizes
        by_cell = pd.Series(self.sizes).groupby([self.table[outcome].to_numpy(), self.ranks])
        if not self.has_copies or by_cell.nunique().max() > 1:
            return totals
        return totals / max(totals.sum() / self.counts.sum(), 1.0)

    def one_by_one(self) -> Observed:
        """With a row for each observation."""
        copies = self.counts @ np.where(self.sizes % 1, 1, self.sizes)
        if copies > max(_MOST_COPIES, len(self.table)):
            raise DataError(
                f"sample_weight stands for {copies:,.0f} rows, and at most {_MOST_COPIES:,} are "
                "laid out one by one. If they are survey weights, pass them as sampling_weights."
            )
        rows = np.repeat(np.arange(len(self.counts)), self.counts.astype(int))
        return self._take(rows, np.ones(len(rows)))

    def split(self, share: float, seed: int) -> tuple[Observed, Observed]:
        """The observations for training, and those for validation."""
        check_is_sample(self.doubt)
        held = draw_counts(self.counts, [self.ranks], share, seed, self.clusters)
        kept = self.counts - held
        return self._take(kept > 0, kept[kept > 0]), self._take(held > 0, held[held > 0])

    def _take(self, rows: np.ndarray, counts: np.ndarray) -> Observed:
        sizes, ranks = self.sizes[rows], self.ranks[rows]
        return replace(self, table=self.table.iloc[rows], counts=counts, sizes=sizes, ranks=ranks)


def _how_drawn(sample: SampleDesign, table: pd.DataFrame, hashes: np.ndarray) -> np.ndarray:
    """A number that rows share only if they could be copies, whatever the weights' scale.

    No two rows with clusters do: a cluster's equal rows count as they stand.
    """
    ranks = np.zeros(len(table), np.uint64)
    if sample.weights is not None:
        ranks = np.unique(sample.read_weights(table), return_inverse=True)[1].astype(np.uint64)
    if (ids := read_ids(table, sample.clusters)) is None:
        return ranks
    check_clusters(len(np.unique(ids)))
    repeats = pd.Series(ids).groupby([ids, hashes, ranks]).cumcount().to_numpy(np.uint64)
    return mix(mix(ids + ranks) + repeats) >> np.uint64(11)  # A float holds so many bits.


def rebalances(named: NamedTable, weights: np.ndarray) -> bool:
    """Whether the weights go by class and group alone, and so are nothing that new rows have."""
    occurs = weights > 0
    cells = [named.table[named.outcome].to_numpy()[occurs], named.groups.codes[occurs]]
    by_cell = pd.Series(weights[occurs]).groupby(cells)
    # A table with one row for each class and group is a table of counts.
    is_counted = by_cell.size().max() == 1 and weights.max() > 1
    return by_cell.nunique().max() == 1 and not is_counted


def _largest_first(codes: np.ndarray, weights: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The groups' codes by their weight. Their rows' hashes settle a tie, as no name may."""
    rows = pd.DataFrame({"weight": weights, "hash": hashes})
    groups = rows.groupby(codes).agg({"weight": "sum", "hash": "max"}).round(6)
    return groups.sort_values(["weight", "hash"], ascending=False).index.to_numpy()
