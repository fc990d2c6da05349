"""The requirements' values with each decision smoothed, and their slopes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairbayes._projection.requirements import Requirement
from fairbayes._projection.totals import Cells, Smoothed


class Linearised(NamedTuple):
    """A requirement's smoothed values at a point, and their slopes, a row for each group."""

    values: np.ndarray
    slopes: np.ndarray


class Kernels(NamedTuple):
    """Some rows of each table, and the width of each row's step."""

    tables: dict[Cells, tuple[Smoothed, np.ndarray]]

    def narrowed(self, share: float) -> Kernels:
        return Kernels({cells: (rows, share * own) for cells, (rows, own) in self.tables.items()})

    def totals(self, theta: np.ndarray) -> dict[Cells, tuple[np.ndarray, np.ndarray]]:
        """Each table's smoothed totals, and their Jacobian."""
        return {cells: rows.totals(theta, widths) for cells, (rows, widths) in self.tables.items()}

    def linearise(self, requirements: Sequence[Requirement], theta: np.ndarray) -> list[Linearised]:
        totals = self.totals(theta)
        return [Linearised(*one.linearised(*totals[one.cells])) for one in requirements]
