"""Each draw's score for each row, and where scores come from.

Predictions, audits and certificates ask for nothing else, and never hold all rows times all draws.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._base.unknown_effects import UnknownEffects
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits


@dataclass(frozen=True, eq=False)
class Tally:
    """Positive decisions, added up both ways.

    Attributes
    ----------
    votes : ndarray of shape (rows,)
        How many draws call each row positive.
    counts : ndarray of shape (draws, cells)
        The weight of the rows of each cell that each draw calls positive.
    """

    votes: np.ndarray
    counts: np.ndarray


class Scores(Protocol):
    """The scores of some rows under every draw. A score above 0 predicts positive."""

    @property
    def n_draws(self) -> int: ...

    @property
    def unknown(self) -> UnknownEffects | None:
        """The effects of new levels. The scores, and so the decisions, take them for 0."""

    def take(self, index: np.ndarray) -> Scores:
        """The scores of the rows at ``index``."""

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block's rows, with their scores of shape (draws, rows of the block)."""

    def summarise(self, summary: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """One number for each row: ``summary`` of the blocks' scores, perhaps in threads."""

    def mean(self) -> np.ndarray:
        """Each row's mean score."""

    def tally(
        self, cells: np.ndarray | None = None, n_cells: int = 0, weights: np.ndarray | None = None
    ) -> Tally:
        """The scores above 0 for each row and, given each row's cell, for each draw and cell."""

    def decide(self, draws: np.ndarray) -> np.ndarray:
        """Whether each row is positive under the draw that ``draws`` gives it."""


class ScoreSource(Protocol):
    """A posterior's draws, as whatever gives rows their scores."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains, and of draws in each."""

    def of_rows(self, rows: Rows) -> Scores: ...


def vote_share(scores: Scores) -> np.ndarray:
    """The share of the draws that call each row positive."""
    return scores.tally().votes / scores.n_draws


def median_score(scores: Scores) -> np.ndarray:
    """Each row's lower median, which is above a cut exactly if most of the draws are."""
    middle = (scores.n_draws - 1) // 2
    return scores.summarise(lambda block: np.partition(block.T, middle)[:, middle])


def linked_blocks(
    scores: Scores, link: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Each block's rows and scores, and what ``link`` makes of them, over any unknown effects."""
    for rows, block in scores.blocks():
        unknown = scores.unknown
        yield rows, block, link(block) if unknown is None else unknown.take(rows).mean(link, block)


def mean_through(scores: Scores, link: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """What ``link`` makes of each row's score, averaged over the draws and any unknown effects."""
    means = scores.summarise(lambda block: link(block).mean(axis=0))
    if scores.unknown is not None:
        new = scores.unknown.rows
        for rows, _, linked in linked_blocks(scores.take(new), link):
            means[new[rows]] = linked.mean(axis=0)
    return means


def mean_prediction(scores: Scores, loss: Loss) -> np.ndarray:
    """Each row's regression prediction, averaged over the draws."""
    if not Traits(loss).has_link:
        return scores.mean()
    # In turn, since the user's own function need not be safe in threads.
    means = (linked.mean(axis=0) for *_, linked in linked_blocks(scores, loss.prediction))
    return np.concatenate([np.empty(0), *means])
