"""From names to numbers: which metrics a request means, and their gap over which groups.

A *position* is a group, or with strata a group within one stratum. A *block* is the positions
that are compared with each other: there is one for each stratum.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._audit.ranked import SCORE_METRICS
from fairbayes._base.messages import listed
from fairbayes._base.rows import Strata
from fairbayes._fairness.cells import kept_groups
from fairbayes._fairness.intervals import UNDEFINED, Interval, Metric, combine
from fairbayes._fairness.notions import group_name
from fairbayes._fairness.pooling import Pooling
from fairbayes._fairness.rate import Rate
from fairbayes._fairness.rates import METRICS, SHARES, builtin_name
from fairbayes._fairness.tolerance import Gap, Ratio, Tolerance
from fairbayes._fairness.totals import Totals
from fairbayes._tables.levels import position_of
from fairbayes.errors import ParameterError

EQUALIZED_ODDS = ("false_positive_rate", "true_positive_rate")
# Figures that rest on fewer rows than this are called imprecise.
SMALL_CELL = 30
# The measures of `Audit.gap` that a tolerance can limit. Only their kinds matter.
_KINDS: dict[str, Tolerance] = {"range": Gap(1.0), "ratio": Ratio(1.0)}


def position(group: object, names: Sequence[str], noun: str = "group") -> int:
    """Where a group is in ``names``. A tuple names an intersection."""
    name = group_name(group)
    if (at := position_of(name, names)) < 0:
        raise ParameterError(f"There is no {noun} {name!r}. Pass one of {listed(names, 12)}.")
    return at


def metric_name(metric: str | Rate, available: Sequence[str], hint: str = "") -> str:
    """The built-in name of a metric, or an error if it is not among those available."""
    name = builtin_name(metric) if isinstance(metric, Rate) else metric
    if isinstance(name, str):
        # A rate that is not listed is the complement of one that is.
        alike = (m for m in METRICS if name in SHARES and SHARES[m].event == SHARES[name].event)
        if name in available or any(one in available for one in alike):
            return name
    shown = metric.name if isinstance(metric, Rate) else metric
    if shown == "equalized_odds":
        hint += " Equalised odds compares groups: pass it to gap()."
    raise ParameterError(
        f"This audit has no metric {shown!r}. Pass one of {listed(available, 16)}.{hint}"
    )


@dataclass(frozen=True)
class GroupLayout:
    """Which group and stratum each position is."""

    names: tuple[str, ...]
    strata: Strata | None = None

    @property
    def groups(self) -> tuple[str, ...]:
        return self.names if self.strata is None else self.strata.groups

    @property
    def index(self) -> pd.Index:
        if self.strata is None:
            return pd.Index(self.names, name="group")
        levels = [self.strata.names, self.groups]
        codes = np.divmod(np.arange(len(self.names)), len(self.groups))
        return pd.MultiIndex(levels, list(codes), names=["stratum", "group"])

    def group(self, at: int) -> str:
        return self.groups[at % len(self.groups)]

    def stratum(self, at: int) -> str:
        return "" if self.strata is None else self.strata.names[at // len(self.groups)]

    def key(self, at: int) -> Any:
        """The position's label in ``index``."""
        return self.group(at) if self.strata is None else (self.stratum(at), self.group(at))

    def where(self, at: int) -> str:
        return "" if self.strata is None else f" in {self.stratum(at)!r}"

    def listed(self, positions: Sequence[int] | np.ndarray, most: int = 6) -> str:
        """The first few positions, for a message."""
        shown = ", ".join(f"{self.group(at)!r}{self.where(at)}" for at in positions[:most])
        return shown if len(positions) <= most else f"{shown} and {len(positions) - most:,} more"

    def blocks(self, exclude: object = (), stratum: object = None) -> np.ndarray:
        """The positions compared, a row for each stratum or for the one named."""
        blocks = np.arange(len(self.names)).reshape(-1, len(self.groups))
        if stratum is not None:
            if self.strata is None:
                raise ParameterError(
                    "This audit has no strata. Remove stratum=, or audit with control_features=."
                )
            blocks = blocks[[position(stratum, self.strata.names, "stratum")]]
        return blocks[:, kept_groups(self.groups, exclude)]

    def pair(self, a: object, b: object, stratum: object) -> tuple[int, int]:
        """The positions of two groups of one stratum."""
        if self.strata is not None and stratum is None:
            raise ParameterError(
                "Groups are compared within a stratum. Pass stratum=, one of "
                f"{listed(self.strata.names)}; or compare them over all strata in adjusted()."
            )
        [block] = self.blocks(stratum=stratum)
        return int(block[position(a, self.groups)]), int(block[position(b, self.groups)])


class Comparison:
    """The metrics of one table under one seed, each drawn once.

    Its groups are the intersections of ``columns``, if those have names.
    """

    def __init__(
        self,
        parts: Sequence[Totals],
        seed: int,
        strata: Strata | None = None,
        columns: tuple[str, ...] = (),
    ) -> None:
        self.columns = columns
        self._pooled: dict[Pooling, Comparison] = {}
        self.parts, self.totals, self.seed = tuple(parts), parts[0], seed
        self.layout = GroupLayout(self.totals.names, strata)
        self.sources = {metric: part for part in parts for metric in part.metrics}
        self.metrics = tuple(self.sources)
        self._drawn: dict[str, Metric] = {}

    def scaled(self, factor: float) -> Comparison:
        parts = [part.scaled(factor) for part in self.parts]
        return Comparison(parts, self.seed, self.layout.strata, self.columns)

    def pooled(self, pooling: Pooling | None) -> Comparison:
        """Of the same rows at fewer positions, if any pool."""
        if pooling is None:
            return self
        if pooling not in self._pooled:
            parts = [part.pooled(pooling) for part in self.parts]
            self._pooled[pooling] = Comparison(parts, self.seed, pooling.strata)
        return self._pooled[pooling]

    def name_of(self, metric: str | Rate) -> str:
        """The built-in name of a metric, or an error if these rows cannot give it."""
        unlabelled = set(self.metrics) <= {"selection_rate", "mean_score"}
        hint = " Without y_true there is no other." if unlabelled else ""
        if "auc" in self.metrics and "selection_rate" not in self.metrics:
            hint += " Rates of decisions need threshold=, or see thresholds()."
        if "auc" in self.metrics and "brier" not in self.metrics:
            excess = getattr(self.sources["auc"], "excess", "")
            hint += " Metrics of calibration need scores that are probabilities"
            hint += f", but {excess}." if excess else "."
        if isinstance(metric, str) and metric in SCORE_METRICS and "mean_score" not in self.metrics:
            hint += (
                " Metrics of scores need fb.audit_scores, or Fit.audit without with_scores=False."
            )
        return metric_name(metric, self.metrics, hint)

    def source(self, name: str) -> Totals:
        return self.sources.get(name, self.totals)

    def __getitem__(self, metric: str | Rate) -> Metric:
        name = self.name_of(metric)
        if name not in self._drawn:
            self._drawn[name] = self.source(name).measure(name, self.seed)
        return self._drawn[name]

    def undefined(self, metric: str | Rate) -> dict[int, str]:
        """The reason for each position at which ``metric`` is NaN."""
        name = self.name_of(metric)
        return {
            at: f"{self.layout.listed([at])} has {self.source(name).lacking(name, at)}"
            for at in np.flatnonzero(np.isnan(self[name].estimate)).tolist()
        }

    def comparable(self, metric: str | Rate, blocks: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Each block's positions at which ``metric`` is defined, if there are two or more."""
        defined = ~np.isnan(self[metric].estimate)
        return [block[defined[block]] for block in blocks if defined[block].sum() > 1]

    def among_defined(
        self,
        metric: str | Rate,
        kind: Tolerance,
        blocks: Iterable[np.ndarray],
        alpha: float,
        claims: int,
    ) -> Interval:
        """The worst figure of this kind within any block, over the positions that have a value.

        As with pairs, the worst stratum is among them, so only the near end is corrected.
        """
        found, values = self.comparable(metric, blocks), self[metric]
        parts = [kind.interval(values.take(one), alpha, claims * len(found)) for one in found]
        return kind.worst(parts) if parts else UNDEFINED

    def gap(
        self,
        metrics: Sequence[str | Rate],
        measure: str | Tolerance,
        blocks: np.ndarray,
        alpha: float,
    ) -> Interval:
        """The worst spread of some metrics in any block; for the mean deviation, their average.

        One block with an undefined value has no gap. Of several, the others still show how large
        the worst is at least, but nothing shows how large it is at most.
        """
        whole = ~np.any([np.isnan(self[one].estimate[blocks]) for one in metrics], axis=(0, 2))
        if not whole.any() and (len(blocks) == 1 or measure == "mean_deviation"):
            return UNDEFINED
        if measure == "mean_deviation":
            kind, claims = _KINDS["range"], len(metrics) * int(whole.sum())
            parts = [
                combine(
                    [self[m].take(b).spread("mean_deviation", alpha, claims) for m in metrics],
                    "mean",
                )
                for b in blocks[whole]
            ]
        else:
            kind = _KINDS[measure] if isinstance(measure, str) else measure
            parts = [self.among_defined(m, kind, blocks, alpha, len(metrics)) for m in metrics]
        worst = kind.worst(parts)
        if whole.all() or np.isnan(worst.estimate):
            return worst
        if not kind.is_upper:
            return worst._replace(lower=0.0)
        return worst._replace(upper=1.0 if self[metrics[0]].is_share else np.inf)
