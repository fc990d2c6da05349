"""The certificate as the user holds it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fairbayes._audit.basis import Basis
from fairbayes._base.display import Description, Displayed
from fairbayes._fairness.intervals import Interval
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.penalty import Penalty


def with_strata(table: pd.DataFrame, strata: Sequence[str | None]) -> pd.DataFrame:
    """The table with each row's ``stratum`` after its ``metric``, if there are strata."""
    if any(stratum is not None for stratum in strata):
        table.insert(list(table).index("metric") + 1, "stratum", list(strata))
    return table


def with_attributes(table: pd.DataFrame, columns: Sequence[Sequence[str]]) -> pd.DataFrame:
    """The table with what each row is ``by`` after its ``metric``, if any row is by something."""
    if any(columns):
        table.insert(list(table).index("metric") + 1, "by", [" & ".join(one) for one in columns])
    return table


def by_comparison(rates: pd.DataFrame) -> list[pd.DataFrame]:
    """The groups' rates, in parts whose rows are compared with one another."""
    return [
        part
        for _, part in rates.groupby([key for key in ("metric", "by", "stratum") if key in rates])
    ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate(Displayed):
    """Bounds on one predictor's risk and gap in the population, made by ``Fit.certify``.

    Under its assumptions, the probability that any of its bounds is wrong is at most ``delta``.

    Attributes
    ----------
    risk : Interval
        For a classifier, the share of wrong decisions, each weighed by its cost, whichever loss
        was fitted. For a regression, the mean loss.
    gap : Interval
        The largest rate minus the smallest; the worst such gap, over several notions, rates or
        strata.
        If a ``Penalty`` was passed as the notion, the gap that it charges. NaN for a regression.
    rates : DataFrame
        The bounds on each group's rates; with ``control=``, in each ``stratum``; and with what
        they are ``by``. They show whether a floor or a ceiling is kept.
    delta : float
        The total probability of failure, over every claim and every candidate fit.
    method : {"holdout", "particles", "boltzmann", "validation"}
        The last is that of ``Fit.evidence``.
    rule : {"vote", "randomized"}
    vacuous : bool
        Whether the bound on the risk or on the gap is too weak to be of use. ``notes`` says why.
    covers : str
        The predictor that the bounds are about.
    assumptions, notes : tuple of str
    notion : RateParity, Penalty, tuple of RateParity, or None
    n : float
        The number of rows on which the bounds were evaluated. With clusters or sampling weights,
        their weight in units of the heaviest.
    kl, gamma : float or None
        The divergence term, and the learning rate times the rows fitted. None for held-out rows.
    learning_rate : float
    n_candidates : int
        How many fits ``delta`` was divided among.
    """

    risk: Interval
    gap: Interval
    rates: pd.DataFrame
    delta: float
    method: str
    rule: str
    vacuous: bool
    covers: str
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    notion: Notion | Penalty | tuple[Notion, ...] | None
    n: float
    kl: float | None
    gamma: float | None
    learning_rate: float
    n_candidates: int
    _basis: Basis | None = None

    def _describe(self) -> Description:
        rows = "held-out" if self.method == "holdout" else "training"
        among = f", among {self.n_candidates:,} candidate fits" if self.n_candidates > 1 else ""
        size = f"{self.n:,.0f} {rows} rows"
        if self._basis is not None:
            size = f"{rows} rows with {self._basis.design}, which count as {self.n:,.0f}"
        facts = [
            ("covers", self.covers),
            ("method", f"{self.method}, on {size}"),
            ("rule", self.rule),
            ("delta", f"{self.delta:g} in total, for all the bounds below{among}"),
        ]
        if self.kl is not None:
            facts.append(("KL term", f"{self.kl:,.2f} at gamma = {self.gamma:,.6g}"))
        blank = [""] * (list(self.rates).index("group"))
        bounds = [("risk", *blank, self.n, *self.risk)]
        if self.notion is not None:
            facts.append(("gap", repr(self.notion)))
            bounds.append(("gap", *blank, min(self.rates["n"].sum(), self.n), *self.gap))
            bounds += self.rates.itertuples(index=False, name=None)
        table = pd.DataFrame(bounds, columns=["bound on", *self.rates.columns[1:]])
        notes = [*self.notes, *(f"Assumes: {text}" for text in self.assumptions)]
        title = "Certificate (vacuous)" if self.vacuous else "Certificate"
        return Description(title, facts, table, notes)
