"""What an audit says of how its rows were sampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np

from fairbayes._audit.comparison import Comparison
from fairbayes._audit.members import Members
from fairbayes._audit.moments import Moments
from fairbayes._audit.ranked import Ranked
from fairbayes._base.messages import counted
from fairbayes._fairness.clusters import LEAST_CLUSTERS
from fairbayes._fairness.counts import Counts


@final
@dataclass(frozen=True)
class Basis:
    """The number of clusters, if there are any, and whether there are sampling weights."""

    clusters: int | None
    weighted: bool

    @classmethod
    def of(cls, totals: Counts | Moments | Ranked) -> Basis | None:
        """None if the rows came with neither."""
        sums = totals.clusters.sums if isinstance(totals.clusters, Members) else totals.clusters
        return sums and cls(sums.count, sums.is_weighted)

    def is_plain(self, n: int) -> bool:
        """Whether ``n`` rows are each their own cluster, at equal weights: no design at all."""
        return self.clusters in (None, n) and not self.weighted

    @property
    def design(self) -> str:
        parts = [] if self.clusters is None else [counted(self.clusters, "cluster")]
        return " and ".join(parts + ["sampling weights"] * self.weighted)

    @property
    def caution(self) -> str:
        return f"The result is approximate, and allows for {self.design}."

    @property
    def note(self) -> str:
        unit = "rows" if self.clusters is None else "clusters"
        population = " Estimates are for the population that the weights describe." * self.weighted
        return (
            f"The intervals are approximate. They allow for {self.design}, and take the {unit} "
            f"to be independent.{population} A figure's n is its effective number of rows."
        )


def few_clusters(comparison: Comparison, metrics: Sequence[str], among: np.ndarray) -> str:
    """Which of some positions have too few clusters for any of these metrics; empty if none."""
    marked = [one[among] for name in metrics if (one := comparison[name].too_few) is not None]
    if not np.any(marked):
        return ""
    return (
        f"There are too few clusters to tell how much they vary in "
        f"{comparison.layout.listed(among[np.any(marked, axis=0)])}: a figure needs at least "
        f"{LEAST_CLUSTERS}, with no two or three holding nearly all its weight."
    )
