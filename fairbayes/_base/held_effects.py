"""Group effects that count in the scores, but that a projection leaves where they are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class HeldEffects:
    """Their part of some rows' scores. Its ``means`` are in the rows' offset already.

    Attributes
    ----------
    X : sparse array of shape (rows, effects)
    deviations : ndarray of shape (effects, draws)
        From each effect's mean. They are added only for a stack with as many draws: any other
        holds classifiers that a search is trying, which have the mean effects.
    means, variances : ndarray of shape (rows,)
    """

    X: sparse.csr_array
    deviations: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, X: sparse.csr_array, draws: np.ndarray) -> HeldEffects:
        """``draws`` has a row for each effect, and becomes the ``deviations``."""
        centres = draws.mean(axis=1)
        draws -= centres[:, None]
        squares = np.einsum("ij,ij->i", draws, draws) / draws.shape[1]
        return cls(X, draws, X @ centres, (X * X) @ squares)

    def take(self, index: np.ndarray | slice) -> HeldEffects:
        return HeldEffects(self.X[index], self.deviations, self.means[index], self.variances[index])

    def are_of(self, theta: np.ndarray) -> bool:
        """Whether ``theta`` is the stack of their own draws."""
        return len(theta) == self.deviations.shape[1]
