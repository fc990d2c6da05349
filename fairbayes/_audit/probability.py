"""The posterior probability that every clause of a policy holds at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairbayes._audit.comparison import Comparison
from fairbayes._audit.judgement import Judgement
from fairbayes._audit.together import drawn_together

# Some thousands of draws say little about a probability nearer than this to 0 or 1.
_LEAST_SHOWN = 0.01


class Probability(NamedTuple):
    """Its value; or NaN, with the reason."""

    value: float
    why_none: str = ""

    def sentence(self, used: str) -> str:
        """``used`` is "training" or "validation" if the rows were those, and otherwise empty."""
        subject = "posterior probability that the whole tolerance holds"
        if self.why_none:
            return f"There is no {subject}, because {self.why_none}."
        shown = f"{self.value:.2f}"
        if self.value < _LEAST_SHOWN:
            shown = f"under {_LEAST_SHOWN}"
        elif self.value > 1 - _LEAST_SHOWN:
            shown = f"over {1 - _LEAST_SHOWN}"
        flattered = f", which {used} rows tend to overstate" if used else ""
        return f"Given these rows, the {subject} is {shown}{flattered}."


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


def _why_none(finding: Judgement) -> str:
    if finding.undefined or np.isnan(finding.interval.estimate):
        return "a figure is undefined"
    if finding.few_clusters:
        return "there are too few clusters"
    return ""
