"""What an audit says in words: its verdicts, its notes and its display."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairbayes._audit.basis import few_clusters
from fairbayes._audit.established import Established, established, needs_care
from fairbayes._audit.figures import Figures
from fairbayes._audit.notes import (
    MAY_BE_MISCALIBRATED,
    mix_notes,
    score_notes,
    small_cell_notes,
    undefined_notes,
)
from fairbayes._audit.pooled import as_compared_by
from fairbayes._audit.ranked import SCORE_METRICS
from fairbayes._audit.standardised import Standardised
from fairbayes._audit.verdict import Verdict, judge
from fairbayes._base.display import Description, Displayed
from fairbayes._base.messages import counted
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import Notions, as_list, refuse_ratios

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


class Assessment(Figures, Displayed):
    """The part of an :class:`Audit` from which its report is written."""

    def verdict(self, constraint: Notions) -> Verdict:
        """Whether these rows show that a notion's tolerance, or each in a list, is kept.

        The result equals ``"met"`` when every gap's interval is within its tolerance,
        ``"violated"`` when one lies wholly beyond, and otherwise ``"inconclusive"``. It is never
        "met" on training rows, or where a rate is undefined. Its ``reason`` says why, and
        ``more_rows`` roughly how many more rows, or clusters, would settle it. Its ``probability``
        is the posterior probability that every clause holds at once.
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
