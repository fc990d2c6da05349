"""From names to numbers: which metrics a request means, and their gap over which groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fairbayes._audit.moments import Moments
from fairbayes._base.messages import listed
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.intervals import Interval, Metric, combine
from fairbayes._fairness.notions import Rate, group_name
from fairbayes._fairness.rates import builtin_name
from fairbayes.errors import ParameterError

EQUALIZED_ODDS = ("false_positive_rate", "true_positive_rate")


def position(group: object, names: Sequence[str]) -> int:
    """Where a group is in ``names``. A tuple names an intersection."""
    name = group_name(group)
    if name not in names:
        raise ParameterError(f"There is no group {name!r}. Pass one of {listed(names, 12)}.")
    return names.index(name)


class Comparison:
    """The metrics of one table under one seed, each drawn once."""

    def __init__(self, totals: Counts | Moments, seed: int) -> None:
        self.totals, self.seed = totals, seed
        self._drawn: dict[str, Metric] = {}

    def name_of(self, metric: str | Rate) -> str:
        """The built-in name of a metric, or an error if these rows cannot give it."""
        available = self.totals.metrics
        name = builtin_name(metric) if isinstance(metric, Rate) else metric
        needed = "selection_rate" if name == "rejection_rate" else name
        if isinstance(needed, str) and needed in available:
            return name
        shown = metric.name if isinstance(metric, Rate) else metric
        hint = " Without y_true there is no other." if len(available) == 1 else ""
        if shown == "equalized_odds":
            hint += " Equalised odds compares groups: pass it to gap()."
        raise ParameterError(
            f"This audit has no metric {shown!r}. Pass one of {listed(available, 12)}.{hint}"
        )

    def __getitem__(self, metric: str | Rate) -> Metric:
        name = self.name_of(metric)
        if name not in self._drawn:
            self._drawn[name] = self.totals.measure(name, self.seed)
        return self._drawn[name]

    def undefined(self, metric: str | Rate) -> dict[str, str]:
        """The reason for each group in which ``metric`` is NaN."""
        name, names = self.name_of(metric), self.totals.names
        return {
            names[group]: f"{names[group]!r} has {self.totals.lacking(name, int(group))}"
            for group in np.flatnonzero(np.isnan(self[name].estimate))
        }

    def gap(
        self, metrics: Sequence[str | Rate], measure: str, groups: np.ndarray, alpha: float
    ) -> Interval:
        """The worst spread of some metrics; for the mean deviation, their average."""
        parts = [self[one].take(groups).spread(measure, alpha, len(metrics)) for one in metrics]
        return combine(parts, {"range": "max", "ratio": "min", "mean_deviation": "mean"}[measure])
