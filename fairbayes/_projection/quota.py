"""A cut-off's selection rate, as one more requirement of the search."""

from __future__ import annotations

import numpy as np

from fairbayes._fairness.tolerance import Gap
from fairbayes._projection.requirements import Requirement


def with_quota(requirements: list[Requirement]) -> list[Requirement]:
    """``requirements`` and, if there are any and their cut-off has a quota, one to keep it.

    Its values are the selection rate of all the rows, and a constant. They may differ by a standard
    error of that rate, since new rows would move it as far.
    """
    if not requirements or (quota := requirements[0].cells.criterion.quota) is None:
        return requirements
    cells = requirements[0].cells
    n = float(cells.sizes.sum())
    kept = Requirement(
        source=quota,
        tolerance=Gap(max(quota.slack, (quota.share * (1 - quota.share) / n) ** 0.5)),
        cells=cells,
        coefficients=np.outer([1.0, 0.0], np.ones(cells.count)),
        constant=np.array([0.0, quota.share * n]),
        sizes=np.full(2, n),
    )
    return [*requirements, kept]
