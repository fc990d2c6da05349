"""Each draw's score for each row, and where scores come from.

Predictions, audits and certificates ask for nothing else, and never hold all rows times all draws.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fairbayes._base.rows import Rows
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


def mean_through(scores: Scores, link: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """What ``link`` makes of each row's score, averaged over the draws."""
    return scores.summarise(lambda block: link(block).mean(axis=0))


def mean_prediction(scores: Scores, loss: Loss) -> np.ndarray:
    """Each row's regression prediction, averaged over the draws."""
    if not Traits(loss).has_link:
        return scores.mean()
    # In turn, since the user's own function need not be safe in threads.
    means = (loss.prediction(block).mean(axis=0) for _, block in scores.blocks())
    return np.concatenate([np.empty(0), *means])
