"""The rows behind some ranked scores, which clusters and sampling weights need.

A row's part in the AUC, or in a rate at some threshold, is known only once all are ranked. So it
cannot be added to its cluster's sums as the row is read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

import numpy as np

from fairbayes._base.rows import Sampling
from fairbayes._fairness.clusters import ClusterSums, Effective, Summation


@final
@dataclass(frozen=True, eq=False)
class Members:
    """Each row's place among some scores, and its outcome.

    ``codes`` has the position of each score, among ``size``. ``repeats`` and ``tail`` are as in
    ``ClusterSums``.
    """

    sampling: Sampling
    weights: np.ndarray
    outcomes: np.ndarray
    places: np.ndarray
    codes: np.ndarray
    size: int
    repeats: float = 1.0
    tail: float = 0.025

    @classmethod
    def of(cls, sampling: Sampling, y: np.ndarray | None, weights: np.ndarray) -> Members:
        """Of rows that are not yet ranked."""
        zeros, places = np.zeros(len(weights), dtype=np.uint8), np.arange(len(weights))
        outcomes = zeros if y is None else (y > 0).view(np.uint8)
        return cls(sampling.take(places), weights.copy(), outcomes, places, zeros, 1)

    @classmethod
    def stacked(cls, parts: Sequence[Members]) -> Members:
        """With the scores of each part after those of the last."""
        starts = np.cumsum([0, *(len(part.codes) for part in parts[:-1])])
        ids = [part.sampling.clusters for part in parts if part.sampling.clusters is not None]
        copies = np.concatenate([part.sampling.copies for part in parts])
        return cls(
            Sampling(np.concatenate(ids) if ids else None, copies),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.outcomes for part in parts]),
            np.concatenate([part.places + at for part, at in zip(parts, starts, strict=True)]),
            np.concatenate([part.codes for part in parts]),
            parts[0].size,
        )

    def moved(self, places: np.ndarray, codes: np.ndarray, size: int) -> Members:
        """Among other scores, given where each of the present ones goes; -1 for nowhere."""
        places = places[self.places]
        kept = slice(None) if (places >= 0).all() else np.flatnonzero(places >= 0)
        rows = self.sampling.take(kept), self.weights[kept], self.outcomes[kept], places[kept]
        return Members(*rows, codes, size, self.repeats, self.tail)

    @property
    def sums(self) -> ClusterSums:
        """Of the rows with each outcome."""
        return self._summation.of_kinds(self.outcomes, 2)

    def scaled(self, factor: float) -> Members:
        return replace(self, repeats=self.repeats * factor)

    def at_level(self, prob: float) -> Members:
        return replace(self, tail=(1 - prob) / 2)

    @cached_property
    def _summation(self) -> Summation:
        return Summation(self.sampling, self.codes[self.places], self.size, self.weights)

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        return values[self.places, self.outcomes]

    def _settled(self, sums: ClusterSums) -> ClusterSums:
        return replace(sums, repeats=self.repeats, tail=self.tail)

    def of_terms(self, terms: Sequence[np.ndarray]) -> ClusterSums:
        """Given each term's value in a row with each score and outcome."""
        return self._settled(self._summation.of_terms(list(map(self._by_row, terms))))

    def of_kinds(self, kinds: np.ndarray, count: int) -> ClusterSums:
        """Given which of ``count`` kinds a row with each score and outcome is."""
        return self._settled(self._summation.of_kinds(self._by_row(kinds), count))

    def effective(self, top: np.ndarray, bottom: np.ndarray) -> Effective:
        """For a ratio, given what a row with each score and outcome adds to either side."""
        return self.of_terms([top, bottom]).effective(*np.eye(2))

    def effective_of_kinds(
        self, kinds: np.ndarray, top: np.ndarray, bottom: np.ndarray
    ) -> Effective:
        """The same, given the kind of each score and outcome, and what each kind adds."""
        return self.of_kinds(kinds, len(top)).effective(top, bottom)
