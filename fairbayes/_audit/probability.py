"""The posterior probability that every clause of a policy holds at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairbayes._audit.comparison import SMALL_CELL, Comparison
from fairbayes._audit.judgement import Judgement
from fairbayes._audit.together import drawn_together
from fairbayes._report.content import probability_in_words

LEANS_ON_THE_PRIOR = (
    "The probability takes the groups' values to be unrelated, so with many groups or small ones "
    "it is low even if all are treated alike."
)


class Probability(NamedTuple):
    """Its value; or NaN, with the reason."""

    value: float
    why_none: str = ""

    def sentence(self, used: str) -> str:
        """``used`` is "training" or "validation" if the rows were those, and otherwise empty."""
        subject = "posterior probability that the whole tolerance holds"
        if self.why_none:
            return f"There is no {subject}, because {self.why_none}."
        flattered = f", which {used} rows tend to overstate" if used else ""
        return f"Given these rows, the {subject} is {probability_in_words(self.value)}{flattered}."


def probability_of(whole: Comparison, findings: Sequence[Judgement]) -> Probability:
    """The share of the joint draws in which no clause is broken, in any stratum."""
    if why := next(filter(None, map(_why_none, findings)), ""):
        return Probability(np.nan, why)
    clauses = [finding.clause for finding in findings]
    drawn = drawn_together(whole, [(one.claim.pooling, one.metric) for one in clauses])
    if drawn is None:
        return Probability(np.nan, "the audit does not keep how these two means vary together")
    holds = []
    for clause, draws in zip(clauses, drawn, strict=True):
        values, tolerance = draws[:, clause.blocks], clause.claim.tolerance
        if np.isnan(values).any():
            return Probability(np.nan, "a group has too few rows to show their spread")
        holds.append((tolerance.shortfall(tolerance.of(values)) <= 0).all(axis=1))
    return Probability(float(np.all(holds, axis=0).mean()))


def leans_on_the_prior(findings: Sequence[Judgement]) -> bool:
    """Whether some clause has more than two cells, or a small one."""
    sizes = (one.comparison[one.clause.metric].n[one.clause.blocks] for one in findings)
    return any(n.size > 2 or n.min() < SMALL_CELL for n in sizes)


def _why_none(finding: Judgement) -> str:
    if finding.undefined or np.isnan(finding.interval.estimate):
        return "a figure is undefined"
    if finding.few_clusters:
        return "there are too few clusters"
    return ""
