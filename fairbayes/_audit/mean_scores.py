"""A classifier's posterior mean score for each row, ranked in bounded memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from fairbayes._audit.members import Members
from fairbayes._audit.ranked import Ranked, rank
from fairbayes._base.rows import Groups
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.scores import Scores, mean_through

MOST_SCORES = 250_000
# Equal rows must tie, though a matrix product's last bits depend on the rows around them.
_FINE_BITS = 36
_COARSE_BITS = 11


class InverseLink(Protocol):
    """From scores to probabilities."""

    def __call__(self, scores: np.ndarray) -> np.ndarray: ...

    def mean_within(self, scores: LinearScores) -> tuple[np.ndarray, np.ndarray]:
        """Quick bounds on each row's mean probability."""


@dataclass(frozen=True, eq=False)
class RankedMeans:
    """The scores of some rows, which are ``coarse`` once there are too many to keep.

    Each score is made coarse once, so the result does not depend on how the rows were divided.
    """

    ranked: Ranked
    coarse: bool = False

    @classmethod
    def of(
        cls,
        groups: Groups,
        weights: np.ndarray,
        scores: Scores,
        link: InverseLink | None,
        members: Members | None = None,
    ) -> RankedMeans:
        """Of the probabilities that ``link`` gives, or without one of the scores themselves.

        ``weights`` are by outcome.
        """
        if link and (coarse := _coarse_means(scores, link, weights)) is not None:
            return cls(rank(groups, coarse, weights, members, is_probability=True), coarse=True)
        means = scores.mean() if link is None else mean_through(scores, link)
        return cls.of_values(groups, weights, means, members, is_probability=link is not None)

    @classmethod
    def of_values(
        cls,
        groups: Groups,
        weights: np.ndarray,
        means: np.ndarray,
        members: Members | None = None,
        *,
        is_probability: bool = False,
    ) -> RankedMeans:
        means = _rounded(means, _FINE_BITS, is_probability=is_probability)
        return cls(rank(groups, means, weights, members, is_probability=is_probability))._bounded()

    @classmethod
    def joined(cls, parts: Sequence[RankedMeans], *, coarse: bool = False) -> RankedMeans:
        coarse, first = coarse or any(part.coarse for part in parts), parts[0].ranked
        scores = [
            _rounded(part.ranked.scores, _COARSE_BITS, is_probability=first.is_probability)
            if coarse and not part.coarse
            else part.ranked.scores
            for part in parts
        ]
        groups = Groups(np.concatenate([part.ranked.codes for part in parts]), first.names)
        weights = np.concatenate([part.ranked.weights for part in parts])
        held = [part.ranked.clusters for part in parts if part.ranked.clusters]
        members = Members.stacked(held) if held else None
        ranked = rank(
            groups, np.concatenate(scores), weights, members, is_probability=first.is_probability
        )
        return cls(ranked, coarse)._bounded()

    @property
    def described(self) -> str:
        kind = "probability" if self.ranked.is_probability else "score"
        return describe_means(kind, coarse=self.coarse)

    def _bounded(self) -> RankedMeans:
        fits = self.coarse or len(self.ranked.scores) <= MOST_SCORES
        return self if fits else self.joined([self], coarse=True)


def describe_means(kind: str, *, coarse: bool = False, rows_not_ranked: int = 0) -> str:
    """Which score of a fit is audited, and whether it is rounded or may yet be."""
    described = f"the posterior mean {kind}, under any rule"
    if coarse or rows_not_ranked > MOST_SCORES:
        described += f"; to three digits, {'since' if coarse else 'if'} over {MOST_SCORES:,} differ"
    return described


def _coarse_means(scores: Scores, link: InverseLink, weights: np.ndarray) -> np.ndarray | None:
    """The coarse mean probabilities, if their bounds prove that too many differ.

    Only a row whose bounds round differently is scored under every draw.
    """
    is_counted = weights.any(axis=1)
    if not isinstance(scores, LinearScores) or scores.unknown or is_counted.sum() <= MOST_SCORES:
        return None
    fine, coarse = (
        partial(_rounded, bits=bits, is_probability=True) for bits in (_FINE_BITS, _COARSE_BITS)
    )
    low, high = map(fine, link.mean_within(scores))
    gaps = np.sort(low[is_counted])[1:] > np.sort(high[is_counted])[:-1]
    if gaps.sum() < MOST_SCORES:
        return None
    means = coarse(low)
    doubtful = np.flatnonzero(means != coarse(high))
    means[doubtful] = coarse(fine(mean_through(scores.take(doubtful), link)))
    return means


def _rounded(scores: np.ndarray, bits: int, *, is_probability: bool) -> np.ndarray:
    """To so many significant bits; for a probability above a half, of its complement."""
    flipped = is_probability & (scores > 0.5)
    fraction, exponent = np.frexp(np.where(flipped, 1 - scores, scores))
    rounded = np.ldexp(np.round(np.ldexp(fraction, bits)), exponent - bits)
    return np.where(flipped, 1 - rounded, rounded)
