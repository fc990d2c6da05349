"""Rows in bins of their chances of each group, within which the known rows stand for the others.

A bin is a stratum, a likeliest group and a tenth of that group's chance. These do not depend on the
rows, so a table can be read in blocks. Bins with few known rows are merged at the end.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fairbayes._base.rows import Groups, is_known
from fairbayes.errors import DataError

_STEPS = 10
# Ten for each pair of an outcome and a decision.
_LEAST_KNOWN = 40
# Each takes a quarter of a megabyte of draws.
_MOST_CELLS = 5000


@dataclass(frozen=True, eq=False)
class Bins:
    """Each row's bin, and its index among the known groups, which is their number if unknown."""

    codes: np.ndarray
    groups: np.ndarray
    n_strata: int
    n_groups: int

    @classmethod
    def of(cls, groups: Groups, chances: np.ndarray) -> Bins:
        plain, n_groups = groups.pooled(), chances.shape[1]
        known = np.array([is_known(name) for name in plain.names])
        n_strata = len(groups.names) // len(known)
        if n_strata * n_groups * _STEPS * (n_groups + 1) > _MOST_CELLS:
            raise DataError(
                f"{n_groups:,} groups{f' in {n_strata:,} strata' * (n_strata > 1)} are too many to "
                "estimate from their chances. Merge the small ones."
            )
        top = groups.codes.astype(np.intp) // len(known) * n_groups + chances.argmax(axis=1)
        step = np.minimum((chances.max(axis=1) * _STEPS + 1e-9).astype(np.intp), _STEPS - 1)
        own = np.where(known, known.cumsum() - 1, n_groups)[plain.codes]
        return cls(top * _STEPS + step, own, n_strata, n_groups)

    @property
    def size(self) -> int:
        return self.n_strata * self.n_groups * _STEPS

    @property
    def are_known(self) -> np.ndarray:
        return self.groups < self.n_groups

    @property
    def cells(self) -> Groups:
        """Each bin's known groups and then its unknown rows, as positions."""
        names = tuple(map(str, range(self.size * (self.n_groups + 1))))
        return Groups(self.codes * (self.n_groups + 1) + self.groups, names)

    def known(self, copies: np.ndarray) -> np.ndarray:
        """The number of known rows, by stratum, likeliest group and step."""
        counts = np.bincount(self.codes, copies * self.are_known, self.size)
        return counts.reshape(self.n_strata, self.n_groups, _STEPS)

    def lacks_known(self, kinds: np.ndarray, weights: np.ndarray) -> bool:
        """Whether some stratum has rows of one of these ``kinds``, but none that is known."""
        cells = self._strata * (kinds.max() + 1) + kinds
        every, known = (np.bincount(cells, weights * one) for one in (1, self.are_known))
        return bool(((every > 0) & (known == 0)).any())

    def reweighted(self, kinds: np.ndarray, weights: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """Weights under which each bin's known rows stand for all its rows of their kind.

        Where a bin has no known row of a kind, those of the rest of its stratum stand in.
        """
        corrected = weights * self.are_known
        for within in (merged(self.known(copies)).ravel()[self.codes], self._strata):
            cells = within * (kinds.max() + 1) + kinds
            every, known = (np.bincount(cells, one) for one in (weights, corrected))
            corrected = corrected * (every / np.where(known > 0, known, 1))[cells]
        return corrected

    @property
    def _strata(self) -> np.ndarray:
        return self.codes // (self.n_groups * _STEPS)


def merged(known: np.ndarray) -> np.ndarray:
    """The larger bin that each joins, so that every one has enough known rows if its stratum has.

    Steps of one likeliest group are joined from the surest down. Groups that are the likeliest for
    too few known rows are joined with each other, or else with the least sure bin of another.
    """
    joined, count = np.full(known.shape, -1), 0
    for own, stratum in zip(joined, known, strict=True):
        first = count
        for group in np.flatnonzero(stratum.sum(axis=1) >= _LEAST_KNOWN):
            held = 0.0
            for step in reversed(range(_STEPS)):
                own[group, step], held = count, held + stratum[group, step]
                if held >= _LEAST_KNOWN and stratum[group, :step].sum() >= _LEAST_KNOWN:
                    count, held = count + 1, 0.0
            count += 1
        if count == first or stratum[own < 0].sum() >= _LEAST_KNOWN:
            count += 1
        own[own < 0] = count - 1
    return joined
