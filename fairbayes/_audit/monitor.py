"""A policy watched over periods, with an alarm that is seldom false however often it is read."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairbayes._audit.assessment import Assessment
from fairbayes._audit.comparison import Comparison, GroupLayout
from fairbayes._audit.judgement import clauses_of
from fairbayes._audit.series import Series
from fairbayes._base import checks
from fairbayes._base.display import Description, Displayed
from fairbayes._base.messages import counted, warn
from fairbayes._base.progress import show_if_slow, tracked
from fairbayes._fairness.policy import Notions, as_list, refuse_ratios
from fairbayes._tables.periods import period_name
from fairbayes.errors import ParameterError

# The evidence is cut off here, short of what a float can hold.
_MOST_EVIDENCE = 1e300


@dataclass(frozen=True, eq=False, repr=False)
class Monitor(Displayed):
    """What ``Audit.monitor`` returns.

    Attributes
    ----------
    prob : float
        A model that keeps its tolerance never raises an alarm, with at least this probability.
    """

    _series: Sequence[Series]
    prob: float
    _facts: Sequence[tuple[str, str]]
    _cautions: Sequence[str]

    @property
    def threshold(self) -> float:
        """The evidence at which a clause raises the alarm: the clauses over 1 - ``prob``."""
        return round(len(self._series) / (1 - self.prob), 9)

    @property
    def first_alarm(self) -> Hashable | None:
        """The first period in which any clause raised the alarm, or None."""
        raised = [t for t in self._alarms if t is not None]
        return self._labels[min(raised)] if raised else None

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each period and clause, indexed by ``period``.

        ``n`` is the period's rows. ``estimate``, ``lower`` and ``upper`` are the clause's figure in
        that period by itself. ``evidence`` is that against the clause so far, and ``alarm`` whether
        it has ever reached the threshold. ``note`` names groups that are new or absent.
        """
        with show_if_slow("Summarising the periods"):
            times = tracked(range(len(self._labels)), "Summarising the periods")
            records = [self._record(at, t) for t in times for at in range(len(self._series))]
        table = pd.DataFrame(records).set_index("period")
        return table if table["by"].any() else table.drop(columns="by")

    @property
    def reason(self) -> str:
        """The finding in plain words."""
        sentences = []
        for series, t in zip(self._series, self._alarms, strict=True):
            if t is not None:
                limit = series.clause.claim.tolerance.statement(series.clause.subject)
                sentences.append(
                    f"The periods up to {series.periods[t].name} show a breach of the clause that "
                    f"{limit}. The evidence is strongest for {_leading(series, t)}."
                )
        if not sentences:
            sentences.append(
                "No period has raised an alarm. That does not show that the tolerance is kept."
            )
            sentences += dict.fromkeys(filter(None, map(self._early_sign, self._series)))
        promise = (
            "However often this is looked at, a model that keeps its tolerance in every period "
            f"raises an alarm with a chance of at most {100 * (1 - self.prob):g}%."
        )
        return " ".join([*sentences, *self._gaps_in_cover, promise])

    def _early_sign(self, series: Series) -> str:
        if not series.ready:
            return ""
        t, tolerance = series.ready - 1, series.clause.claim.tolerance
        if not (tolerance.shortfall(np.array(series.interval(t, 1 - self.prob))) > 0).all():
            return ""
        return (
            f"By itself, period {series.periods[t].name} lies beyond a limit on the "
            f"{series.clause.subject}, which among many periods can be chance."
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know before relying on it."""
        notes = []
        for series in self._series:
            name, missed = series.clause.subject, series.never_judged
            if 0 < series.ready < len(self._labels):
                last = series.periods[series.ready - 1].name
                notes.append(f"The {name} is judged up to {last}. Later periods wait for outcomes.")
            if 0 < len(missed) < series.clause.blocks.size:
                notes.append(f"No period compares the {name} of {series.layout.listed(missed)}.")
        return (*dict.fromkeys(notes), *self._cautions)

    @property
    def _outcome(self) -> str:
        """Whether there is an "alarm", "no alarm", or too little cover to rely on its absence."""
        if self.first_alarm is not None:
            return "alarm"
        return "incomplete" if self._gaps_in_cover else "no alarm"

    @property
    def _gaps_in_cover(self) -> list[str]:
        unwatched = [
            f"No period can be judged on the {one.clause.subject} yet."
            for one in self._series
            if len(one.never_judged) == one.clause.blocks.size
        ]
        return list(dict.fromkeys([*unwatched, *filter(None, map(_held_back, self._series))]))

    @property
    def _labels(self) -> list[Hashable]:
        return [period.label for period in self._series[0].periods]

    @cached_property
    def _alarms(self) -> list[int | None]:
        """The number of the period in which each clause first reached the threshold."""
        least = np.log(self.threshold)
        return [
            next((t for t, one in enumerate(series.wealth) if one.log >= least), None)
            for series in self._series
        ]

    def _record(self, at: int, t: int) -> dict[str, object]:
        series, alarm = self._series[at], self._alarms[at]
        claim, period = series.clause.claim, series.periods[t]
        log = series.wealth[t].log if t < series.ready else np.nan
        return {
            "period": period.label,
            "metric": series.clause.label,
            "by": " & ".join(claim.by),
            "measure": claim.tolerance.label,
            "tolerance": claim.tolerance.value,
            "n": period.n,
            **series.interval(t, 1 - self.prob)._asdict(),
            "evidence": np.exp(np.minimum(log, np.log(_MOST_EVIDENCE))),
            "alarm": alarm is not None and t >= alarm,
            "note": series.note(t),
        }

    def _describe(self) -> Description:
        first = self.first_alarm
        title = f"Monitor: {self._outcome}" + ("" if first is None else f" in {period_name(first)}")
        facts = [*self._facts, ("alarm", f"at an evidence of {self.threshold:g}")]
        table = self.table.rename(index=period_name)
        return Description(title, facts, table, [self.reason, *self.notes])


def _leading(series: Series, t: int) -> str:
    pair, layout = series.wealth[t].pair, series.layout
    high, low = series.bets.high[pair], series.bets.low[pair]
    above = "" if high == low else f"{layout.group(high)!r} above "
    return above + layout.listed([low])


def _held_back(series: Series) -> str:
    """A sentence if a complete period waits for an earlier one, whose outcomes may never come."""
    later = series.periods[series.ready :]
    if all(period.waiting for period in later):
        return ""
    return (
        f"The period {later[0].name} still lacks {counted(later[0].waiting, 'outcome')}, and "
        "holds back later periods that have all theirs. Remove the rows whose outcome will never "
        "come."
    )


def monitor(audit: Assessment, constraint: Notions, prob: float) -> Monitor:
    """The work of ``Audit.monitor``."""
    prob, periods = checks.fraction("prob", prob), audit._periods
    if not periods:
        raise ParameterError(
            "This audit has no periods. Audit with period=, and call monitor() before adjusted()."
        )
    refuse_ratios(constraint, audit._no_ratio)
    whole, seed = audit._whole, audit.random_seed
    first = Comparison(periods[0].parts, seed, whole.layout.strata, whole.columns)
    series = []
    for clause in clauses_of(constraint, first, given=audit.rule == "given"):
        own = clause.claim.pooling or whole.layout
        series.append(Series(clause, GroupLayout(own.names, own.strata), periods, seed))
    for sentence in dict.fromkeys(filter(None, map(_held_back, series))):
        warn(sentence)
    facts = [
        ("constraint", ", ".join(map(repr, as_list(constraint)))),
        ("periods", f"{len(periods):,}, from {periods[0].name} to {periods[-1].name}"),
    ]
    return Monitor(series, prob, facts, _cautions(audit, series))


def _cautions(audit: Assessment, series: list[Series]) -> list[str]:
    cautions, loosened = [], []
    if audit._used:
        cautions.append(f"These are {audit._used} rows, which flatter the fit. Monitor new rows.")
    if audit.rule == "posterior":
        cautions.append(
            "The rates are averaged over the posterior's draws. To monitor what predict() gives, "
            'audit with rule="vote".'
        )
    if audit._unknown:
        cautions.append("This is about those whose group is known.")
    if any(one.clause.claim.share is None for one in series):
        loosened.append("means")
    if audit._basis is not None:
        loosened.append(audit._basis.design)
    if loosened:
        cautions.append(
            f"With {' and '.join(loosened)}, the chance of a false alarm is approximate."
        )
    return cautions
