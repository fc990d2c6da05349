"""The cells' sums with their uncertainty: all that a claim is judged on.

Verdicts take a cell's uncertainty from ``measure``; ``meet`` and certificates, from ``estimates``
and ``bound``. With clusters or sampling weights, all three rest on the rows' effective number.
"""

from __future__ import annotations

from typing import Protocol, Self

import numpy as np
import pandas as pd

from fairbayes._fairness.claims import Claim
from fairbayes._fairness.clusters import ClusterSums, Effective
from fairbayes._fairness.intervals import Metric
from fairbayes._fairness.pairwise import Bound
from fairbayes._fairness.pooling import Pooling


class Totals(Protocol):
    """All that some metrics need of the rows, at each position."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def metrics(self) -> tuple[str, ...]: ...

    @property
    def sizes(self) -> np.ndarray:
        """The weight of the rows at each position."""

    def scaled(self, factor: float) -> Self:
        """Of a table with the same proportions and ``factor`` times the rows or clusters."""

    def pooled(self, pooling: Pooling) -> Totals:
        """The totals of the same rows at fewer positions."""

    def table(self) -> pd.DataFrame:
        """The numbers of rows, for display."""

    def arrays(self) -> list[np.ndarray]:
        """What identifies these totals, for a hash."""

    def lacking(self, metric: str, group: int) -> str:
        """What a position lacks when ``metric`` is undefined there."""

    def measure(self, metric: str, seed: int) -> Metric: ...


class PredictorTotals(Totals, Protocol):
    """The totals of one predictor's decisions or predictions. Those of separate rows add up."""

    @property
    def clusters(self) -> ClusterSums | None:
        """None unless the rows have clusters or sampling weights."""

    def __add__(self, other: Self) -> Self: ...

    def effective(self, claim: Claim) -> Effective | None:
        """What the rows of each of the claim's groups are worth; None without ``clusters``."""

    def estimates(self, claim: Claim) -> tuple[np.ndarray, np.ndarray]:
        """The metric in each of the claim's groups, or NaN; and the rows that it rests on."""

    def bound(self, claim: Claim, tail: float, pairs: np.ndarray | None = None) -> Bound:
        """A bound on the claim's worst excess that errs with a chance of at most ``tail``.

        ``pairs`` is a square that marks the ordered pairs (high, low) to bound; by default all.
        """
