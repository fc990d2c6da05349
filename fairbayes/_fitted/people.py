"""Coefficients that belong to one training cluster each, as those of ``(1|id)`` do.

No new person has them. So a tolerance is kept for the training rows scored without them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fairbayes._base.matrices import Matrix, without_columns
from fairbayes._base.rows import Rows, is_known
from fairbayes._design.design import Design
from fairbayes._design.sample_design import sampling_of

# With fewer levels, a grouping within the groups is a finer group, and no list of people.
_LEAST_PEOPLE = 30


class People:
    """``own`` marks their coefficients. Without clusters, the columns ``by`` tell them apart."""

    def __init__(self, own: np.ndarray, by: np.ndarray | None = None) -> None:
        self.own, self._by = own, by

    @classmethod
    def of(cls, design: Design, rows: Rows) -> People | None:
        """Those of the rows' clusters; or without any, the levels that each lie in one group."""
        if rows.sampling is not None and rows.sampling.clusters is not None:
            return cls._of_clusters(design, rows.X, rows.sampling.clusters)
        found = [one for one in design.effect_columns if _lists_people(rows, one)]
        if not found:
            return None
        own = np.isin(np.arange(rows.X.shape[1]), np.concatenate(found))
        return None if own.all() else cls(own, min(found, key=len))

    @classmethod
    def _of_clusters(cls, design: Design, X: Matrix, ids: np.ndarray) -> People | None:
        """A rare level may lie in one cluster too, but most clusters have no such level."""
        half = len(np.unique(ids)) / 2
        if X.shape[1] <= half:
            return None
        rows, columns = X.nonzero()
        holder = np.zeros(X.shape[1], ids.dtype)
        holder[columns] = ids[rows]
        own = np.bincount(columns, ids[rows] != holder[columns], X.shape[1]) == 0
        if design.effect_columns:
            own &= np.isin(np.arange(len(own)), np.concatenate(design.effect_columns))
        has_own = len(np.unique(ids[rows[own[columns]]])) > half
        return cls(own) if has_own and not own.all() else None

    def clustered(self, rows: Rows) -> Rows:
        """Training rows with their people as clusters, whether or not those were named."""
        if self._by is None:
            return rows
        ids, (members, levels) = np.zeros(len(rows), np.intp), rows.X[:, self._by].nonzero()
        ids[members] = levels
        return replace(rows, sampling=sampling_of(ids, rows.copies))

    def as_new(self, rows: Rows) -> Rows:
        """Training rows as they would be if their people had not been seen."""
        return replace(self.clustered(rows), X=without_columns(rows.X, self.own))


def _lists_people(rows: Rows, columns: np.ndarray) -> bool:
    if rows.groups is None or len(columns) < _LEAST_PEOPLE:
        return False
    groups, (members, levels) = rows.groups.pooled(), rows.X[:, columns].nonzero()
    known = [code for code, name in enumerate(groups.names) if is_known(name)]
    is_counted = np.isin(groups.codes[members], known)
    pairs = np.unique(
        levels[is_counted] + len(columns) * groups.codes[members[is_counted]].astype(int)
    )
    return bool(np.bincount(pairs % len(columns)).max(initial=0) <= 1)
