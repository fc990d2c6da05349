"""What an audit says of how its rows were sampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from fairbayes._audit.comparison import Comparison
from fairbayes._audit.estimated import Estimated
from fairbayes._audit.members import Members
from fairbayes._audit.moments import Moments
from fairbayes._audit.ranked import Ranked
from fairbayes._base.messages import counted
from fairbayes._fairness.clusters import LEAST_CLUSTERS
from fairbayes._fairness.counts import Counts

_TOO_FEW = "There are too few clusters to tell how much they vary"
_NEEDED = (
    f"a figure needs at least {LEAST_CLUSTERS}, with no two or three holding nearly all its weight"
)
_ASSUMED = (
    "The rows of known group correct the others' chances. That assumes that among rows with like "
    "chances, and the same class and decision if any, being known does not depend on the group, "
    "nor on a score or number that is audited."
)
_NONE_KNOWN = (
    "No row's group is known, so the gaps are not identified and no tolerance can be met. The "
    "estimates weight the rows by their chances, which tends to understate gaps. The intervals are "
    "the bounds that the chances allow, if those are calibrated. Find out the group of a random "
    "sample of the rows."
)
KIND_NOT_KNOWN = (
    "For some outcome or decision, in all the rows or in a stratum, no row's group is known. "
    "Nothing corrects the chances there, so no tolerance can be met. Find out the group of a "
    "random sample of the rows."
)


@final
@dataclass(frozen=True)
class Basis:
    """The number of any clusters, and whether there are sampling weights.

    If groups are ``estimated``, ``withheld`` may say why no tolerance can be shown to be kept.
    """

    clusters: int | None = None
    weighted: bool = False
    estimated: bool = False
    withheld: str = ""

    @classmethod
    def of(cls, totals: Counts | Moments | Ranked) -> Basis | None:
        """None for independent rows."""
        if isinstance(totals, Estimated):
            basis = replace(cls.of(totals.sample.counts) or cls(), estimated=True)
            if not totals.sample.known.any():
                return replace(basis, withheld=_NONE_KNOWN)
            if totals.sample.lacks_known:
                return replace(basis, withheld=KIND_NOT_KNOWN)
            is_few = basis.clusters is not None and basis.clusters < LEAST_CLUSTERS
            return replace(basis, withheld=f"{_TOO_FEW}: {_NEEDED}." * is_few)
        sums = totals.clusters.sums if isinstance(totals.clusters, Members) else totals.clusters
        return sums and cls(sums.count, sums.is_weighted)

    def is_plain(self, n: int) -> bool:
        """Whether ``n`` rows are each their own cluster, at equal weights: no design at all."""
        return self.clusters in (None, n) and not (self.weighted or self.estimated)

    @property
    def design(self) -> str:
        parts = [] if self.clusters is None else [counted(self.clusters, "cluster")]
        parts += ["sampling weights"] * self.weighted + ["estimated groups"] * self.estimated
        return " and ".join(parts)

    @property
    def cautions(self) -> list[str]:
        """What a verdict must add."""
        assumed = [_ASSUMED] * (self.estimated and self.withheld != _NONE_KNOWN)
        return [f"The result is approximate, and allows for {self.design}.", *assumed]

    @property
    def notes(self) -> list[str]:
        unit = "rows" if self.clusters is None else "clusters"
        sentences = [
            f"The intervals are approximate. They allow for {self.design}, and take the {unit} to "
            "be independent."
        ]
        if self.weighted:
            sentences.append("Estimates are for the population that the weights describe.")
        if self.estimated:
            sentences.append(
                "The n of a rate of decisions is its estimated number of rows. Any other figure "
                "rests on the known rows, reweighted."
            )
        else:
            sentences.append("A figure's n is its effective number of rows.")
        return [" ".join(sentences), *self.cautions[1:], *filter(None, [self.withheld])]


def few_clusters(comparison: Comparison, metrics: Sequence[str], among: np.ndarray) -> str:
    """Which of some positions have too few clusters for any of these metrics; empty if none."""
    marked = [one[among] for name in metrics if (one := comparison[name].too_few) is not None]
    if not np.any(marked):
        return ""
    where = comparison.layout.listed(among[np.any(marked, axis=0)])
    return f"{_TOO_FEW} in {where}: {_NEEDED}."
