"""An audit's rates and gaps."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._audit import summary
from fairbayes._audit.basis import Basis
from fairbayes._audit.comparison import EQUALIZED_ODDS, Comparison, position
from fairbayes._audit.deferred import Deferred
from fairbayes._audit.notes import (
    miscalibration,
)
from fairbayes._audit.periods import Period
from fairbayes._audit.ranked import SCORE_METRICS, Ranked
from fairbayes._audit.weighting import as_counts
from fairbayes._base import checks
from fairbayes._base.progress import show_if_slow
from fairbayes._base.rows import Strata
from fairbayes._base.types import GroupName, Label
from fairbayes._fairness.intervals import MEASURES, Interval
from fairbayes._fairness.rate import Rate
from fairbayes._fairness.tolerance import Tolerance
from fairbayes._fairness.totals import Totals

_LEADING_METRICS = (
    "selection_rate",
    "false_positive_rate",
    "true_positive_rate",
    "accuracy",
    "mean_prediction",
    "actual_over_expected",
    "mean_loss",
)


@dataclass(frozen=True, eq=False, repr=False)
class Figures:
    """The numbers of an :class:`Audit`.

    ``_rows`` is the number of rows at each position, with a column for each outcome of two.
    ``_with_unknown`` is the same audit with positions for the rows of unknown group, if it has any.
    """

    _totals: Totals
    _rows: np.ndarray
    rule: str
    prob: float
    random_seed: int
    training: bool = False
    constraints: tuple[Any, ...] = ()
    dropped: int = 0
    positive: Label | None = None
    _shape: tuple[int, int] | None = None
    _weight_notes: tuple[str, ...] = ()
    _no_ratio: str | None = None
    _chosen_on: bool = False
    _strata: Strata | None = None
    _remarks: tuple[str, ...] = ()
    _cautions: tuple[str, ...] = ()
    _scores: Ranked | Deferred | None = None
    _scored: str | None = None
    _columns: tuple[str, ...] = ()
    _basis: Basis | None = None
    _with_unknown: Figures | None = None
    _unknown: int = 0
    _periods: tuple[Period, ...] = ()

    @property
    def groups(self) -> tuple[str, ...]:
        """The groups' names."""
        return self._comparison.layout.groups

    @property
    def strata(self) -> tuple[str, ...]:
        """The names of the strata within which groups are compared. Empty if there are none."""
        return () if self._strata is None else self._strata.names

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the metrics that these rows give."""
        return self._comparison.metrics

    @property
    def n(self) -> int:
        """The number of rows, of known group or not. Whole ``weights`` count as so many rows."""
        return round(float(self._rows.sum())) + self._unknown

    def rate(self, metric: str | Rate) -> pd.DataFrame:
        """One metric by group, with the columns ``n``, ``estimate``, ``lower`` and ``upper``.

        ``n`` is the number of rows that the metric counts; with clusters, sampling weights or
        weights that are not whole, what they count as. Where it is 0 the rest is NaN, and
        :meth:`undefined` says why. With strata, the index is (stratum, group).
        """
        values = self._comparison[metric]
        lower, upper = values.ends(self._alpha)
        table = pd.DataFrame(
            {"n": as_counts(values.n), "estimate": values.estimate, "lower": lower, "upper": upper},
            index=self._comparison.layout.index,
        )
        table.attrs.update(self._attrs, undefined=self.undefined(metric))
        return table

    def undefined(self, metric: str | Rate) -> dict[Any, str]:
        """Why ``metric`` is NaN, for each group, or (stratum, group), in which it is."""
        key = self._comparison.layout.key
        return {key(at): why for at, why in self._comparison.undefined(metric).items()}

    def difference(
        self, metric: str | Rate, a: GroupName, b: GroupName, *, stratum: GroupName | None = None
    ) -> Interval:
        """The metric in group ``a`` minus that in group ``b``; with strata, in the one named."""
        pair = self._comparison.layout.pair(a, b, stratum)
        return self._comparison[metric].difference(*pair, self._alpha)

    def ratio(
        self, metric: str | Rate, a: GroupName, b: GroupName, *, stratum: GroupName | None = None
    ) -> Interval:
        """The metric in group ``a`` over that in group ``b``; with strata, in the one named."""
        pair = self._comparison.layout.pair(a, b, stratum)
        return self._comparison[metric].ratio(*pair, self._alpha)

    def gap(
        self,
        metric: str | Rate,
        *,
        measure: str = "range",
        exclude: Sequence[Any] = (),
        stratum: GroupName | None = None,
    ) -> Interval:
        """How far apart the groups are, with an interval that holds over all of them at once.

        Parameters
        ----------
        metric : str or Rate
            It may also be ``"equalized_odds"``: the worse of the false and true positive rates'
            gaps, or for the mean deviation their average.
        measure : {"range", "mean_deviation", "ratio"}
            The largest value minus the smallest; their mean absolute deviation; or the smallest
            over the largest. The mean deviations of the true positive rate, the false positive
            rate and equalised odds are DEOp+, DEOp- and DEOd of Oneto, Donini and Pontil.
        exclude : sequence of groups
            Groups to leave out. If the metric is undefined in any other, the gap is NaN.
        stratum : optional
            The stratum whose gap is wanted. By default it is the worst within any stratum. If one
            lacks a value, that is the worst of the others, and its interval has no far end.
        """
        checks.choice("measure", measure, MEASURES)
        metrics = EQUALIZED_ODDS if metric == "equalized_odds" else [metric]
        return worst_gap(self, metrics, exclude, measure, stratum)

    def summary(self, *, reference: GroupName | None = None) -> pd.DataFrame:
        """Every rate, difference, ratio and gap, a row each.

        Differences and ratios are against ``reference``, by default the largest group. Each
        interval holds by itself, not together with all the others. With strata there is a column
        ``stratum``, which is empty for the gaps over all of them.
        """
        against = self._largest if reference is None else position(reference, self.groups)
        with show_if_slow("Summarising the audit"):
            table = summary.tidy(self._comparison, against, self._alpha)
        table["n"] = as_counts(table["n"].to_numpy())
        for column in ("rule", "rows"):
            table.insert(len(table.columns) - 1, column, self._attrs[column])
        table.attrs.update(self._attrs)
        return table

    @property
    def _ranked(self) -> Ranked | None:
        return self._scores.ranked if isinstance(self._scores, Deferred) else self._scores

    @cached_property
    def _comparison(self) -> Comparison:
        parts: list[Totals] = [self._totals]
        if self._scores is not None and self._scores is not self._totals:
            parts.append(self._scores)
        return Comparison(parts, self.random_seed, self._strata, self._columns)

    @property
    def _estimates(self) -> bool:
        """Whether the rows of unknown group are spread over the groups."""
        return self._basis is not None and self._basis.estimated

    @property
    def _whole(self) -> Comparison:
        """With any positions of unknown group."""
        return (self._with_unknown or self)._comparison

    @property
    def _leading(self) -> list[str]:
        """The metrics to show first. A fit is judged by its decisions, so its scores come later."""
        names = [*_LEADING_METRICS, *(SCORE_METRICS if self.rule == "given" else ())]
        if "mean_prediction" in self.metrics:
            names = [name for name in names if name != "mean_score"]
        return [name for name in names if name in self.metrics]

    @property
    def _alpha(self) -> float:
        return 1 - self.prob

    @property
    def _largest(self) -> int:
        return int(np.argmax(self._totals.sizes.reshape(-1, len(self.groups)).sum(axis=0)))

    @property
    def _used(self) -> str:
        return "training" if self.training else "validation" if self._chosen_on else ""

    @property
    def _attrs(self) -> dict[str, Any]:
        rows = self._used or ("given" if self.rule == "given" else "held-out")
        attrs = {"rule": self.rule, "rows": rows, "prob": self.prob}
        attrs |= {"design": self._basis.design} if self._basis else {}
        return attrs | ({"unknown": self._unknown} if self._unknown else {})

    @property
    def _hashes(self) -> dict[str, str]:
        """Of the totals from which every figure follows, whatever the rows' order."""
        hashes = {}
        for name, part in zip(("totals", "scores"), self._comparison.parts, strict=False):
            digest = hashlib.sha256(repr(part.names).encode())
            for array in part.arrays():
                digest.update(np.ascontiguousarray(array, dtype="<f8").tobytes())
            hashes[f"audited_{name}"] = digest.hexdigest()
        return hashes

    def _counts(self) -> pd.DataFrame:
        """The rows themselves, whatever they count as: by position, and by outcome if known."""
        if self._with_unknown is not None:
            table = self._with_unknown._counts()
            return table[(table["n"] > 0) | table.index.isin(self._comparison.layout.index)]
        columns = {"n": self._rows.sum(axis=1)}
        if "positives" in self._totals.table():
            columns |= {"negatives": self._rows[:, 0], "positives": self._rows[:, 1]}
        return pd.DataFrame(columns, self._comparison.layout.index).apply(as_counts)


def worst_gap(
    audit: Figures,
    metrics: Sequence[str | Rate],
    exclude: object,
    measure: str | Tolerance = "range",
    stratum: object = None,
) -> Interval:
    """``Audit.gap``, for the worst of several metrics."""
    blocks = audit._comparison.layout.blocks(exclude, stratum)
    return audit._comparison.gap(metrics, measure, blocks, audit._alpha)


def rows_kind(audit: Figures) -> str:
    """Whether the rows are "training", "validation", "held-out" or just "given"."""
    return audit._attrs["rows"]


def totals_of(audit: Figures) -> Totals:
    """The totals from which every figure follows."""
    return audit._totals


def totals_of_all(audit: Figures) -> Totals:
    """The same, with any rows whose group is not known."""
    return (audit._with_unknown or audit)._totals


def has_probabilities(audit: Figures) -> bool:
    """Whether the audit's scores are probabilities."""
    return audit._ranked is not None and audit._ranked.is_probability


def miscalibration_of(audit: Figures) -> str:
    """In words, how far a projected fit's probabilities are off on the audit's rows."""
    return miscalibration(audit._comparison, f" on the {rows_kind(audit)} rows")


def draws_of(audit: Figures, metric: str | Rate) -> np.ndarray:
    """The metric's draws, with a column for each row of ``audit.rate(metric)``."""
    return audit._comparison[metric].draws
