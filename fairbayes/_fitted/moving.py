"""The coefficients that a projection moves, where those are not all.

People's own effects stay, and so do those of a grouping with too many levels for a dense norm.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fairbayes._base.held_effects import HeldEffects
from fairbayes._base.matrices import dense
from fairbayes._base.rows import Rows
from fairbayes._convex.region import Region
from fairbayes._design.design import Design
from fairbayes._fairness.linear import by_coefficient
from fairbayes._fitted.people import People
from fairbayes.errors import ParameterError


@dataclass(frozen=True, eq=False)
class Moving:
    """``mask`` marks them. Unless the design ``is_wide``, the others can be moved if need be."""

    mask: np.ndarray
    is_wide: bool

    @classmethod
    def of(cls, design: Design, people: People | None) -> Moving | None:
        held = [mask for mask in (design.wide, people.own if people else None) if mask is not None]
        return cls(~np.any(held, axis=0), design.wide is not None) if held else None

    def check(self, *, has_matrix_norm: bool) -> None:
        """Refuse what a wide design cannot do."""
        if not self.mask.any():
            raise ParameterError(
                "A projection leaves the effects of so large a grouping where they are, and the "
                "formula has nothing else to move. Add the intercept and some predictors."
            )
        if has_matrix_norm:
            raise ParameterError(
                "A projection leaves the effects of so large a grouping where they are, so a "
                'matrix cannot be its norm. Pass norm="posterior" or "euclidean".'
            )

    def narrowed(self, rows: Rows, theta: np.ndarray) -> Rows:
        """Rows with these columns alone, whose scores under the stack ``theta`` are the same."""
        X, others = dense(rows.X[:, self.mask]), sparse.csr_array(rows.X[:, ~self.mask])
        if not others.count_nonzero():
            return replace(rows, X=X)
        held = HeldEffects.of(others, by_coefficient(theta, np.flatnonzero(~self.mask)))
        offset = held.means if rows.offset is None else rows.offset + held.means
        return replace(rows, X=X, offset=offset, held=held)

    def restored(self, theta: np.ndarray, original: np.ndarray) -> np.ndarray:
        """A stack that may have these coefficients alone, with the others from ``original``."""
        if theta.shape[-1] == len(self.mask):
            return theta
        whole = original.copy()
        whole[:, self.mask] = theta
        return whole

    def widened(self, region: Region) -> Region:
        """A set of these coefficients, in terms of all."""
        return region.pulled_back(sparse.eye_array(len(self.mask), format="csr")[self.mask])
