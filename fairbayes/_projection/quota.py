"""A cut-off's selection rate, as one more requirement of the search."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fairbayes._fairness.cutoff import cutoff_of
from fairbayes._projection.requirements import Requirement


def with_quota(needs: list[Requirement]) -> list[Requirement]:
    """``needs`` and, if there are any and their cut-off has a quota, a requirement to keep it.

    It compares two values: the selection rate of all the rows, and the quota. They may differ by a
    standard error of that rate, since new rows would move it as far.
    """
    cutoff = cutoff_of(needs[0].cells.loss) if needs else None
    if cutoff is None or cutoff.quota is None:
        return needs
    cells, share = needs[0].cells, cutoff.quota.share
    n = float(cells.sizes.sum())
    gap = max(cutoff.quota.max_gap or 0.0, (share * (1 - share) / n) ** 0.5)
    quota = Requirement(
        notion=replace(cutoff.quota, slack=gap),
        metric="quota",
        groups=("all rows", "the quota"),
        cells=cells,
        coefficients=np.outer([1.0, 0.0], np.ones(cells.count)),
        constant=np.array([0.0, share * n]),
        sizes=np.full(2, n),
        binds_draws=False,
    )
    return [*needs, quota]
