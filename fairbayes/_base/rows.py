"""Checked rows as arrays: the form in which data passes between the layers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Groups:
    """Each row's group, as an index into ``names``. A named group may have no rows."""

    codes: np.ndarray
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Rows:
    """A finite float64 design with its outcomes. A row's score is ``X @ theta + offset``.

    For classification ``y`` holds 0.0 and 1.0, and a score above 0 predicts 1. ``weights`` are
    frequencies, and are ones when the user gave none. ``offset`` is None when there is none.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: Groups | None = None
    offset: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n(self) -> float:
        """The sample size: the sum of the frequency weights."""
        return float(self.weights.sum())

    def take(self, index: np.ndarray | slice) -> Rows:
        """The rows at ``index``, with the same group names."""
        groups = self.groups
        return Rows(
            self.X[index],
            self.y[index],
            self.weights[index],
            None if groups is None else Groups(groups.codes[index], groups.names),
            None if self.offset is None else self.offset[index],
        )

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """Scores of shape (rows,) for one ``theta``, or (draws, rows) for a stack of them."""
        scores = theta @ self.X.T
        return scores if self.offset is None else scores + self.offset


def flat(theta: np.ndarray) -> np.ndarray:
    """Chains laid end to end."""
    return theta.reshape(-1, theta.shape[-1])
