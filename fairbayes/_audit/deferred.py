"""A fit's probabilities, ranked only when one of their metrics is asked for."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy

import numpy as np
import pandas as pd

from fairbayes._audit.ranked import SCORE_METRICS, Ranked
from fairbayes._fairness.intervals import Metric
from fairbayes._fairness.pooling import Pooling


class Deferred:
    """The ``Totals`` that ``make`` gives. It holds rows, so it is dropped once it has run."""

    metrics = SCORE_METRICS

    def __init__(self, names: tuple[str, ...], described: str, make: Callable[[], Ranked]) -> None:
        self.names, self.described = names, described
        self._held: Ranked | Callable[[], Ranked] = make

    @property
    def ranked(self) -> Ranked:
        held = self._held  # read once, since threads may share an audit
        self._held = ranked = held if isinstance(held, Ranked) else held()
        return ranked

    def __reduce__(self) -> tuple[Callable[[Ranked], Ranked], tuple[Ranked]]:
        """A pickled or copied audit gets the totals, and never the rows."""
        return copy, (self.ranked,)

    def changed(self, change: Callable[[Ranked], Ranked]) -> Deferred:
        return Deferred(self.names, self.described, lambda: change(self.ranked))

    def scaled(self, factor: float) -> Deferred:
        return self.changed(lambda ranked: ranked.scaled(factor))

    def pooled(self, pooling: Pooling) -> Deferred:
        return Deferred(pooling.names, self.described, lambda: self.ranked.pooled(pooling))

    @property
    def sizes(self) -> np.ndarray:
        return self.ranked.sizes

    def table(self) -> pd.DataFrame:
        return self.ranked.table()

    def arrays(self) -> list[np.ndarray]:
        return self.ranked.arrays()

    def lacking(self, metric: str, group: int) -> str:
        return self.ranked.lacking(metric, group)

    def measure(self, metric: str, seed: int) -> Metric:
        return self.ranked.measure(metric, seed)
