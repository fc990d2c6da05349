"""The statement that ``Fit.meet`` attaches to the fit that it returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._audit.basis import Basis
from fairbayes._base.display import Description
from fairbayes._base.messages import counted, listed
from fairbayes._certify import statements
from fairbayes._certify.certificate import Certificate, by_comparison
from fairbayes._fairness.intervals import Interval
from fairbayes._fairness.notions import Notion, rates_of
from fairbayes._fairness.policy import by_columns, columns_of, metrics_of, tolerances_of

CLAIM_COLUMNS = ("notion", "metric", "measure", "tolerance", "estimate", "bound", "high", "low")
RATE_COLUMNS = ("metric", "group", "n", "estimate")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evidence(Certificate):
    """That a fit keeps its tolerances in the population, except with probability ``delta``.

    The fit was chosen by its tests, so only the tolerances are certified: ``gap`` ends at the
    largest gap that they allow, and ``risk`` and ``rates`` hold estimates without ends.

    Attributes
    ----------
    table : DataFrame
        For each notion, metric and any ``stratum``: the ``tolerance``, the validation rows'
        ``estimate``, the test's ``bound``, and the ``high`` and ``low`` groups of its worst pair.
    notions : tuple
        Every notion that is met. ``notion`` is the first.
    approximate : bool
        Whether the test rests on a large-sample approximation, as for mean predictions, clusters
        and sampling weights.
    """

    table: pd.DataFrame
    notions: tuple[Notion, ...]
    approximate: bool
    _unknown: int = 0

    @property
    def statement(self) -> str:
        """The finding in one sentence."""
        met = "; ".join(
            tolerance.statement(label.replace("_", " ") + by_columns(columns_of(notion)))
            + (f", leaving out {listed(notion.exclude)}" if notion.exclude else "")
            for notion in self.notions
            for label in metrics_of(notion)
            for tolerance in tolerances_of(notion)
        )
        where = "each stratum of the population" if "stratum" in self.table else "the population"
        sure = f"{'about ' * self.approximate}{100 * (1 - self.delta):g}% confidence"
        where += ", among those whose group is known," * bool(self._unknown)
        rows = f"{self.n:,.0f} validation rows"
        if self._basis is not None and self._basis.clusters:
            rows += f" in {self._basis.clusters:,} clusters"
        return f"{rows} show, with {sure}, that in {where} {met}."

    def _describe(self) -> Description:
        facts = [("met", self.statement), ("covers", self.covers)]
        notes = [*self.notes, *(f"Assumes: {text}" for text in self.assumptions)]
        title = "Evidence (approximate)" if self.approximate else "Evidence"
        return Description(title, facts, self.table.drop(columns="notion"), notes)


def _largest_gap(notions: Sequence[Notion]) -> float:
    """The most that the tolerances allow between two groups that one of them compares."""
    allowed: dict[object, float] = {}
    for notion in notions:
        most = min(one.largest_gap(bool(rates_of(notion))) for one in tolerances_of(notion))
        for metric in metrics_of(notion).values():
            compared = metric, notion.by, frozenset(notion.exclude)
            allowed[compared] = min(most, allowed.get(compared, np.inf))
    return float(max(allowed.values()))


def make_evidence(
    *,
    table: pd.DataFrame,
    rates: pd.DataFrame,
    notions: Sequence[Notion],
    risk: float,
    n: float,
    delta: float,
    rule: str,
    n_candidates: int,
    weighted: bool,
    n_draws: int,
    learning_rate: float,
    dropped: int = 0,
    remarks: Sequence[str] = (),
    basis: Basis | None = None,
    unknown: int = 0,
) -> Evidence:
    """Evidence from its facts, as a test finds them or a file holds them.

    ``dropped`` counts the incomplete validation rows, and ``remarks`` are sentences about the rest.
    ``basis`` says how they were sampled, and ``unknown`` how many have no known group.
    """
    of_means = not rates_of(notions[0])
    gap = max(np.ptp(part["estimate"].to_numpy()) for part in by_comparison(rates))
    notes = [
        "The fit was chosen as the most accurate that passed, so the estimates and the tests' "
        "bounds flatter it. The tolerance itself is what is shown."
    ]
    if basis is not None:
        notes.append(
            "The tests rest on each group's effective number of rows, which is its n in the rates. "
            "That number is estimated, so they are approximate."
        )
    if of_means:
        notes.append(
            "Means are compared by Student's t with a correction for skewness, which needs tens of "
            "rows in each group, and more under heavy tails."
        )
    if dropped:
        notes.append(
            f"Left out as incomplete: {counted(dropped, 'validation row')}. The statement is about "
            "a population of complete rows."
        )
    return Evidence(
        risk=Interval(risk, np.nan, np.nan),
        gap=Interval(float(gap), 0.0, _largest_gap(notions)),
        rates=rates.assign(lower=np.nan, upper=np.nan),
        delta=delta,
        method="validation",
        rule=rule,
        vacuous=False,
        covers=statements.predictor(rule, f"the {n_draws:,} stored projected draws", not of_means),
        assumptions=statements.of_validation(weighted, n_candidates, basis),
        notes=(*notes, *remarks),
        notion=notions[0],
        n=n,
        kl=None,
        gamma=None,
        learning_rate=learning_rate,
        n_candidates=n_candidates,
        table=table,
        notions=tuple(notions),
        approximate=of_means or basis is not None,
        _basis=basis,
        _unknown=unknown,
    )
