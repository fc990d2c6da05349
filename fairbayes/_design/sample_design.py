"""``clusters=``, ``sampling_weights=`` and ``unknown=``: what a fit knows of how its rows came."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from fairbayes._base.rows import UNKNOWN, Sampling, is_known
from fairbayes._base.types import UnknownValues
from fairbayes._design.expressions import Columns
from fairbayes._design.formula import find_column, missing_column
from fairbayes._tables.columns import (
    as_numbers,
    as_weights,
    labels_in,
    mark_unknown,
    unknown_values,
)
from fairbayes._tables.hashing import hash_ids
from fairbayes._tables.values import text_of
from fairbayes.errors import ParameterError

_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class SampleDesign:
    """The columns of clusters and of sampling weights, and the groups' values for "not known".

    An audit's ``other_clusters`` are its units, while ``clusters`` still tell which rows are new.
    """

    clusters: str | None = None
    weights: str | None = None
    unknown: tuple[str | None, ...] = ()
    other_clusters: str | None = None

    @classmethod
    def of(
        cls, clusters: str | None, sampling_weights: str | None, unknown: UnknownValues
    ) -> SampleDesign:
        """From the user's arguments."""
        for option, name in (("clusters", clusters), ("sampling_weights", sampling_weights)):
            if name is not None and not np.isscalar(name):
                raise ParameterError(
                    f"{option} takes one column's name, so that new tables can supply it too. Add "
                    "the values to the table, as in data.assign(extra=values), and pass "
                    f'{option}="extra".'
                )
        texts = (
            None if pd.isna(one) or one == "" else text_of(one) for one in unknown_values(unknown)
        )
        return cls(
            clusters=None if clusters is None else str(clusters),
            weights=None if sampling_weights is None else str(sampling_weights),
            unknown=tuple(dict.fromkeys(texts)),
        )

    def found_in(self, names: list[str]) -> SampleDesign:
        """With its columns as a table of these ``names`` spells them."""

        def found(name: str | None, option: str) -> str | None:
            if name is not None and find_column(name, names) is None:
                raise missing_column(name, names, option)
            return name and find_column(name, names)

        clusters = found(self.clusters, "clusters=")
        return replace(self, clusters=clusters, weights=found(self.weights, "sampling_weights="))

    def updated(self, asked: SampleDesign) -> SampleDesign:
        """With what an audit ``asked`` for in place of its own."""
        return replace(
            self,
            other_clusters=None if asked.clusters == self.clusters else asked.clusters,
            weights=asked.weights or self.weights,
            unknown=asked.unknown or self.unknown,
        )

    @property
    def units(self) -> str | None:
        """The column whose values are independent of each other."""
        return self.other_clusters or self.clusters

    @property
    def roles(self) -> dict[str, str]:
        """Each of its columns with what needs it."""
        clusters = "clusters= (give each row an id of its own if they are independent)"
        weights = "sampling_weights= (set it to 1 for equal weights)"
        named = (self.clusters, clusters), (self.other_clusters, clusters), (self.weights, weights)
        return {name: role for name, role in named if name}

    def read_weights(self, table: Columns) -> np.ndarray | float:
        if self.weights is None:
            return 1.0
        column, subject = table[self.weights], f"Column {self.weights!r} (sampling_weights=)"
        # One block of a table may well have no weight above 0.
        is_empty = not as_numbers(column, subject).any()
        return 0.0 if is_empty else as_weights(column, len(column), subject, sampling=True)

    def marked(self, table: Columns, columns: Sequence[str]) -> Mapping[str, pd.Series]:
        """These columns of groups, each with one label for all that is not known."""
        if not self.unknown:
            return {name: table[name] for name in columns}
        return {one: mark_unknown(table[one], self.unknown, f"Column {one!r}") for one in columns}

    def group_names(self, found: tuple[str, ...], n_columns: int) -> tuple[str, ...]:
        """The known groups, and then a place for any row of a later table whose group is not."""
        if not self.unknown:
            return found
        labels = ([*filter(is_known, own), UNKNOWN] for own in labels_in(found, n_columns))
        every = (" & ".join(parts) for parts in product(*labels))
        return (*filter(is_known, found), *(name for name in every if not is_known(name)))


def read_ids(table: Columns, name: str | None) -> np.ndarray | None:
    return None if name is None else hash_ids(table[name], f"Column {name!r} (clusters=)")


def sampling_of(clusters: np.ndarray | None, frequencies: np.ndarray) -> Sampling:
    """A frequency that is not whole counts no rows, and so acts as a sampling weight."""
    whole = frequencies.round()
    is_whole = np.isclose(frequencies, whole, rtol=_ROUNDING, atol=0)
    return Sampling(clusters, np.where(is_whole, whole, 1.0))


def to_effective_rows(weights: np.ndarray, sampling: Sampling) -> np.ndarray:
    """The weights at the scale where they add up to Kish's (1965) effective number of rows.

    A posterior's spread follows the sum of its weights, so it then follows that number.
    """
    weights = weights / weights.max()
    weights = weights * (weights.sum() / sampling.squares(weights).sum())
    is_plain = np.allclose(weights, sampling.copies, rtol=_ROUNDING, atol=0)
    return sampling.copies.copy() if is_plain else weights
