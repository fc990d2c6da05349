"""How much evidence weighted rows hold.

Whole weights are frequencies: 2 means two rows. Any others say only how much each row matters, so
all are multiplied by one scale. That leaves every estimate as it is, and sets the intervals' width.

Rows count as Kish's (1965) effective number, sum(w)^2 / sum(w^2), under the scale sum(w) /
sum(w^2). Taken over a whole table, that would still let a small group of heavy rows count many
times over. So it is taken in each cell of rows that a figure treats alike, and the least is used.
A rate p of cells then has a variance of at most p (1 - p) over its scaled weight. A figure that
gives each row its own value has a cell for each row, and its scale is 1 over the largest weight.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairbayes._base.rows import Sampling

# A count that was computed, such as 0.07 * 100, can be off by this share of itself.
_ROUNDING_OF_ONE = 1e-13
# The same for a sum over millions of rows.
_ROUNDING_OF_SUMS = 1e-9


def are_whole(numbers: np.ndarray, rounding: float = _ROUNDING_OF_ONE) -> bool:
    """Whether all are whole numbers, but for rounding."""
    return bool(np.allclose(numbers, np.round(numbers), rtol=rounding, atol=0))


def as_counts(numbers: np.ndarray) -> np.ndarray:
    """A copy for display: integers, if all are whole."""
    is_whole = are_whole(numbers, _ROUNDING_OF_SUMS)
    return np.round(numbers).astype(np.int64) if is_whole else numbers.copy()


@dataclass(frozen=True, eq=False)
class Weighting:
    """The weights of some rows, by cell. Those of separate rows add up.

    Attributes
    ----------
    rows, total, squares : ndarray of shape (cells,)
        The number of rows whose weight is above 0, and the sums of the weights and their squares.
    design_effect : float
        How many of these rows hold the evidence of one independent row, as when rows repeat.
    """

    rows: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    largest: float
    are_whole: bool
    design_effect: float = 1.0

    @classmethod
    def of(cls, weights: np.ndarray, cells: np.ndarray | None = None, size: int = 0) -> Weighting:
        """Of rows in ``size`` cells. Without ``cells``, each row is a cell."""
        if (weights == 1).all():
            rows = weights if cells is None else np.bincount(cells, minlength=size).astype(float)
            return cls(rows, rows, rows, 1.0 if len(weights) else 0.0, are_whole=True)
        each = cls(weights > 0, weights, weights**2, float(weights.max()), are_whole(weights))
        return each if cells is None else each.pooled(cells, size)

    @classmethod
    def of_counts(cls, rows: np.ndarray) -> Weighting:
        """Of so many rows of weight 1 in each cell."""
        rows = rows.astype(float)
        return cls(rows, rows, rows, float(rows.any()), are_whole=True)

    @classmethod
    def stacked(cls, parts: Sequence[Weighting]) -> Weighting:
        """With the cells of each part after those of the last."""
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.total for part in parts]).astype(float),
            np.concatenate([part.squares for part in parts]),
            max(part.largest for part in parts),
            all(part.are_whole for part in parts),
        )

    def pooled(self, cells: np.ndarray, size: int) -> Weighting:
        """In ``size`` larger cells, given the one that each present cell joins."""
        total = np.bincount(cells, self.total, size)
        if self.are_ones:
            return replace(self, rows=total, total=total, squares=total)
        rows, squares = (np.bincount(cells, one, size) for one in (self.rows, self.squares))
        return replace(self, rows=rows, total=total, squares=squares)

    def take(self, index: np.ndarray) -> Weighting:
        """Of some of the cells."""
        cells = {name: getattr(self, name)[index] for name in ("rows", "total", "squares")}
        return replace(self, **cells)

    def __add__(self, other: Weighting) -> Weighting:
        return Weighting(
            self.rows + other.rows,
            self.total + other.total,
            self.squares + other.squares,
            max(self.largest, other.largest),
            self.are_whole and other.are_whole,
            max(self.design_effect, other.design_effect),
        )

    def as_sampling(self) -> Sampling:
        """Each cell as a row with copies, which are uneven unless the weights are frequencies."""
        uneven = self.squares * self.rows / np.where(self.total > 0, self.total, 1) ** 2
        return Sampling(None, self.counts.astype(float), None if self.are_whole else uneven)

    @property
    def are_ones(self) -> bool:
        """Whether no row has a weight other than 0 or 1."""
        return self.are_whole and round(self.largest) <= 1

    @property
    def scale(self) -> float:
        """What to multiply the weights by, for a figure that depends only on the cells' totals."""
        present = self.total > 0
        return self._scale(np.max(self.squares[present] / self.total[present], initial=0))

    @property
    def row_scale(self) -> float:
        """What to multiply the weights by, for any figure or bound."""
        return self._scale(self.largest)

    def _scale(self, one_row: float) -> float:
        # Small weights are never raised: they may be shares of a row, such as parts of a year.
        return 1 / (self.design_effect * (1.0 if self.are_whole else max(float(one_row), 1.0)))

    @property
    def counts(self) -> np.ndarray:
        """How many rows each cell has."""
        return self.total if self.are_whole else self.rows

    @property
    def n(self) -> int:
        """How many rows there are."""
        return round(float(self.counts.sum()))

    def notes(self, scale: float) -> list[str]:
        """What a reader must know of figures whose weights were multiplied by ``scale``."""
        notes = []
        if not self.are_whole:
            notes.append(
                "The weights are not counts of rows. They weight the estimates, and add no "
                "evidence."
            )
        elif not self.are_ones:
            notes.append(
                "Weights count as repeated rows. The intervals do not hold for survey or "
                "importance weights: pass those as sampling_weights=."
            )
        if not self.are_whole or self.design_effect != 1:
            notes.append(
                f"The {self.n:,} rows hold the evidence of about {self.total.sum() * scale:,.0f} "
                "independent ones, which is what the intervals and their n rest on."
            )
        return notes
