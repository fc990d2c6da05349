"""An audit's rates, gaps, verdicts and notes."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fairbayes._audit import summary
from fairbayes._audit.basis import Basis, few_clusters
from fairbayes._audit.comparison import EQUALIZED_ODDS, Comparison, position
from fairbayes._audit.deferred import Deferred
from fairbayes._audit.established import Established, established, needs_care
from fairbayes._audit.notes import (
    MAY_BE_MISCALIBRATED,
    miscalibration,
    mix_notes,
    score_notes,
    small_cell_notes,
    undefined_notes,
)
from fairbayes._audit.ranked import SCORE_METRICS, Ranked
from fairbayes._audit.standardised import Standardised
from fairbayes._audit.verdict import Verdict, judge
from fairbayes._audit.weighting import as_counts
from fairbayes._base import checks
from fairbayes._base.display import Description, Displayed
from fairbayes._base.messages import counted
from fairbayes._base.progress import show_if_slow
from fairbayes._base.rows import Strata
from fairbayes._base.types import GroupName, Label
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.intervals import MEASURES, Interval
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import Notions, as_list, columns_of, refuse_ratios
from fairbayes._fairness.pooling import Pooling, known_only, pooling_by
from fairbayes._fairness.rate import Rate
from fairbayes._fairness.tolerance import Tolerance
from fairbayes._fairness.totals import Totals
from fairbayes.errors import ParameterError

F = TypeVar("F", bound="Figures")

_CLASSIFIERS = {
    "given": "the predictions that were passed",
    "vote": "the majority of the draws",
    "randomized": "a new draw for each row (the Gibbs classifier)",
    "posterior": "the classifier of one unknown theta",
}
_REGRESSIONS = {
    "given": "the predictions that were passed",
    "vote": "the mean of the draws' predictions",
    "randomized": "a new draw for each row",
    "posterior": "the predictions of one unknown theta",
}
_LEADING_METRICS = (
    "selection_rate",
    "false_positive_rate",
    "true_positive_rate",
    "accuracy",
    "mean_prediction",
    "mean_loss",
)


@dataclass(frozen=True, eq=False, repr=False)
class Figures(Displayed):
    """Everything in an :class:`Audit` but its report, which is written from these.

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

    def verdict(self, constraint: Notions) -> Verdict:
        """Whether these rows show that a notion's tolerance, or each in a list, is kept.

        The result equals ``"met"`` when every gap's interval is within its tolerance,
        ``"violated"`` when one lies wholly beyond, and otherwise ``"inconclusive"``. It is never
        "met" on training rows, or where a rate is undefined. Its ``reason`` says why, and
        ``more_rows`` roughly how many more rows, or clusters, would settle it.
        """
        refuse_ratios(constraint, self._no_ratio)
        return judge(
            self._whole,
            constraint,
            prob=self.prob,
            rows=self.n,
            used=self._used,
            subject=self._facts[:2],
            cautions=[*self._near_constant, *self._cautions],
            given=self.rule == "given",
            basis=self._basis,
            unknown=self._unknown_to(constraint) if self._unknown and not self._estimates else 0,
        )

    def _unknown_to(self, constraint: Notions) -> int:
        """A notion that compares one column by itself counts every row in which that is known."""
        notions = (one for one in as_list(constraint) if isinstance(one, Notion))
        return max((as_compared_by(self, one)._unknown for one in notions), default=0)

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

    @cached_property
    def idata(self) -> Any:
        """Draws of each metric by ``group``, and of ``<metric>_difference`` by ``contrast``.

        The contrast ``"a - b"`` is ``difference(metric, "a", "b")``, with the groups in their
        order. With strata, each is also by ``stratum``.
        With more than ten groups the contrasts are against the largest. There are no draws of
        largest minus smallest, which are biased upwards: use :meth:`gap`.
        """
        return summary.as_idata(self._comparison, self._largest, self._shape, self._attrs)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know before relying on the numbers."""
        return self._notes(of_scores=True)

    def _notes(self, *, of_scores: bool) -> tuple[str, ...]:
        notes = []
        if self.training:
            notes.append(
                "These are the training rows. Gaps and errors on new rows are usually larger than "
                "these intervals allow: audit held-out rows."
            )
        elif self._chosen_on:
            notes.append(
                "These are the validation rows on which the fit was chosen, which flatters its "
                "gaps and its accuracy. Rely on fit.evidence, or audit fresh rows."
            )
        if self.dropped:
            notes.append(f"Left out as incomplete: {counted(self.dropped, 'row')}.")
        notes += self._weight_notes
        if self._unknown:
            treated = ". The figures are about those whose group is known."
            treated = ", and is estimated from their chances." if self._estimates else treated
            notes.append(
                f"The group of {counted(self._unknown, 'row')} ({self._unknown / self.n:.1%}) is "
                f"not known{treated}"
            )
        if isinstance(self._totals, Standardised):
            notes += mix_notes(self._totals)
        later = () if of_scores else SCORE_METRICS
        metrics = [one for one in self.metrics if one not in later]
        notes += [*self._near_constant, *undefined_notes(self._comparison, metrics)]
        counts = self._totals.table().to_numpy()
        if self._basis is not None:
            counts, shown = self._rows, [one for one in self._leading if one in metrics]
            few = few_clusters(self._comparison, shown, np.arange(len(counts)))
            notes += filter(None, [*self._basis.notes, few])
        if of_scores and self._ranked is not None:
            notes += score_notes(self._ranked, self._comparison, projected=bool(self.constraints))
        elif self.constraints and "brier" in self.metrics:
            notes.append(f'{MAY_BE_MISCALIBRATED} rate("mean_residual") shows by how much.')
        if self._no_ratio:
            notes.append(self._no_ratio)
        return (*notes, *small_cell_notes(self._comparison, counts), *self._remarks)

    @property
    def _ranked(self) -> Ranked | None:
        return self._scores.ranked if isinstance(self._scores, Deferred) else self._scores

    @property
    def _near_constant(self) -> list[str]:
        totals = self._totals
        totals = totals.within.totals if isinstance(totals, Standardised) else totals
        return totals.near_constant() if isinstance(totals, Counts) else []

    def _established(self, metrics: Sequence[str]) -> list[Established]:
        """What is established about each metric, if any of their largest gaps could mislead."""
        comparison, blocks = self._comparison, self._comparison.layout.blocks()
        metrics = [one for one in metrics if comparison.comparable(one, blocks)]
        if not any(needs_care(comparison, one, "range", blocks) for one in metrics):
            return []
        return [established(comparison, one, blocks, self._alpha) for one in metrics]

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

    @property
    def _facts(self) -> list[tuple[str, str]]:
        predictors = _REGRESSIONS if "mean_loss" in self.metrics else _CLASSIFIERS
        kind = {"given": ""}.get(self._attrs["rows"], f" {self._attrs['rows']}")
        noise = "the posterior's uncertainty and " if self.rule == "posterior" else ""
        groups = counted(len(self.groups), "group")
        if count := len(self.strata):
            groups += f", compared within {count:,} {'stratum' if count == 1 else 'strata'}"
        if isinstance(self._totals, Standardised):
            groups += ", standardised to one mix of strata"
        groups += f"; {self._unknown:,} of unknown group" if self._unknown else ""
        intervals = f"{self.prob * 100:g}% credible, with {noise}the rows' sampling noise"
        intervals += f"; approximate, for {self._basis.design}" if self._basis else ""
        facts = [
            ("rule", f"{self.rule}: {predictors[self.rule]}"),
            ("rows", f"{self.n:,}{kind} rows in {groups}"),
            ("intervals", intervals),
        ]
        facts += [] if self._scored is None else [("scores", self._scored)]
        return facts if self.positive is None else [*facts, ("positive", repr(self.positive))]

    def _describe(self) -> Description:
        shown, rates = self._leading, []
        for metric in shown:
            table = self.rate(metric).reset_index()
            gap = ["(gap)", table["n"].sum(), *self.gap(metric)]
            table.loc[len(table)] = ["(worst)", *gap] if self.strata else gap
            table.insert(0, "metric", [metric] + [""] * (len(table) - 1))
            table["n"] = table["n"].round().astype(np.int64)
            table.attrs.clear()
            rates.append(table)
        facts = [*self._facts, *(("finding", one.sentence) for one in self._established(shown))]
        # A fit's display has no metric of its scores, so it does not wait for them.
        notes = self._notes(of_scores=self.rule == "given" or "selection_rate" not in self.metrics)
        return Description("Audit", facts, pd.concat(rates, ignore_index=True), notes)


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


def in_contrast_order(audit: Figures, pair: Sequence[str]) -> tuple[str, str]:
    """Two groups, in the order in which ``audit.idata`` subtracts them."""
    a, b = sorted(audit.groups.index(group) for group in pair)
    if (b, a) in summary.contrasts(len(audit.groups), audit._largest):
        a, b = b, a
    return audit.groups[a], audit.groups[b]


def as_compared_by(audit: F, notion: Notion) -> F:
    """The audit of the groups that ``notion`` compares: ``audit`` itself, unless it pools them."""
    by, whole = columns_of(notion), audit._with_unknown or audit
    layout = whole._comparison.layout
    pooling = pooling_by(by, audit._columns, layout.names, layout.strata)
    if pooling is None:
        return audit
    return without_unknown(replace(_pooled(audit, whole, pooling), _columns=by, constraints=()))


def without_unknown(audit: F) -> F:
    """The audit in which the rows of unknown group are counted, but are no group."""
    pooling = known_only(audit._totals.names, audit._strata)
    if pooling is None:
        return audit
    known = _pooled(audit, audit, pooling)
    return replace(known, _with_unknown=audit, _unknown=known._unknown + audit.n - known.n)


def _pooled(audit: F, source: Figures, pooling: Pooling) -> F:
    """``audit`` with the totals of ``source`` at fewer positions."""
    totals = source._totals.pooled(pooling)
    if source._scores is source._totals and isinstance(totals, Ranked):
        scores: Ranked | Deferred | None = totals
    else:
        scores = source._scores and source._scores.pooled(pooling)
    return replace(
        audit,
        _totals=totals,
        _scores=scores,
        _rows=pooling.sums(source._rows),
        _strata=pooling.strata,
        _with_unknown=None,
        _unknown=source._unknown,
    )


def standardised(audit: F, exclude: object) -> F:
    """The work of ``Audit.adjusted``."""
    if audit._strata is None:
        raise ParameterError(
            "This audit has no strata to adjust for. Audit with control_features=, or for a fit "
            "with control=."
        )
    totals = Standardised(audit._comparison, audit._comparison.layout.blocks(exclude))
    # The fit's tolerances are about each stratum, and their groups may be gone.
    rows = audit._rows[totals.blocks].sum(axis=0)
    return replace(
        audit,
        _totals=totals,
        _rows=rows,
        _strata=None,
        _scores=None,
        _with_unknown=None,
        constraints=(),
    )
