"""A classifier's posterior mean score for each row, ranked in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fairbayes._audit.ranked import Ranked, rank
from fairbayes._base.rows import Groups
from fairbayes._fairness.scores import Scores, mean_through

Link = Callable[[np.ndarray], np.ndarray]

MOST_SCORES = 250_000
# Equal rows must tie, though a matrix product's last bits depend on the rows around them.
_FINE_BITS = 36
_COARSE_BITS = 11


@dataclass(frozen=True, eq=False)
class MeanScores:
    """The scores of some rows, which are ``coarse`` once there are too many to keep.

    Each score is made coarse once, so the result does not depend on how the rows were divided.
    """

    ranked: Ranked
    coarse: bool = False

    @classmethod
    def of(
        cls, groups: Groups, weights: np.ndarray, scores: Scores, link: Link | None
    ) -> MeanScores:
        """Of the probabilities that ``link`` gives, or without one of the scores themselves.

        ``weights`` are by outcome.
        """
        means = scores.mean() if link is None else mean_through(scores, link)
        is_probability = link is not None
        means = _rounded(means, _FINE_BITS, is_probability=is_probability)
        return cls(rank(groups, means, weights, is_probability=is_probability))._bounded()

    @classmethod
    def joined(cls, parts: Sequence[MeanScores], *, coarse: bool = False) -> MeanScores:
        coarse, first = coarse or any(part.coarse for part in parts), parts[0].ranked
        scores = [
            _rounded(part.ranked.scores, _COARSE_BITS, is_probability=first.is_probability)
            if coarse and not part.coarse
            else part.ranked.scores
            for part in parts
        ]
        groups = Groups(np.concatenate([part.ranked.codes for part in parts]), first.names)
        weights = np.concatenate([part.ranked.weights for part in parts])
        ranked = rank(groups, np.concatenate(scores), weights, is_probability=first.is_probability)
        return cls(ranked, coarse)._bounded()

    def _bounded(self) -> MeanScores:
        fits = self.coarse or len(self.ranked.scores) <= MOST_SCORES
        return self if fits else self.joined([self], coarse=True)


def _rounded(scores: np.ndarray, bits: int, *, is_probability: bool) -> np.ndarray:
    """To so many significant bits; for a probability above a half, of its complement."""
    flipped = is_probability & (scores > 0.5)
    fraction, exponent = np.frexp(np.where(flipped, 1 - scores, scores))
    rounded = np.ldexp(np.round(np.ldexp(fraction, bits)), exponent - bits)
    return np.where(flipped, 1 - rounded, rounded)
