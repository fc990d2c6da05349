"""Every candidate's totals, from one pass over the validation rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Protocol, TypeVar, cast

import numpy as np

from fairbayes._audit.basis import Basis
from fairbayes._audit.moments import sum_draws
from fairbayes._audit.weighting import Weighting
from fairbayes._base.progress import Bar
from fairbayes._base.rows import Rows
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.counts import Counts, count_decisions
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.linear import vote
from fairbayes._fairness.pairwise import Terms
from fairbayes._fairness.scores import Scores, ScoreSource, mean_prediction, vote_share
from fairbayes._fairness.totals import PredictorTotals
from fairbayes._losses.traits import Traits

_T = TypeVar("_T")


class RowBlocks(Protocol):
    """Rows wherever they lie."""

    @property
    def in_memory(self) -> bool: ...

    def total(self, task: Callable[[Rows], _T], merge: Callable[[list[_T]], _T], what: str) -> _T:
        """``merge`` of ``task`` of each block of rows."""


@dataclass(frozen=True, eq=False)
class ValidationRows:
    """Rows that the draws have not seen. ``source`` gives their scores under a stack of draws."""

    blocks: RowBlocks
    source: Callable[[np.ndarray], ScoreSource]


@dataclass(frozen=True, eq=False)
class Validated:
    """Each candidate's totals, and its losses summed with the rows' weights.

    ``basis`` is None unless clusters or sampling weights bear on the tests.
    """

    totals: list[PredictorTotals]
    losses: np.ndarray
    weighting: Weighting
    basis: Basis | None = None

    def __add__(self, other: Validated) -> Validated:
        totals = [a + b for a, b in zip(self.totals, other.totals, strict=True)]
        return Validated(totals, self.losses + other.losses, self.weighting + other.weighting)


def validate(
    stacks: Sequence[np.ndarray], rows: ValidationRows, criterion: Criterion, rule: str, bar: Bar
) -> Validated:
    """The totals hold no more evidence than the rows do, whatever the scale of their weights."""
    bar.phase("Testing them", len(stacks))
    each = partial(_of_block, [rows.source(theta) for theta in stacks], criterion, rule)
    if rows.blocks.in_memory:
        each = partial(each, on_done=bar.advance)
    found = rows.blocks.total(each, partial(reduce, add), "Testing them")
    bar.reach(len(stacks))
    if found.totals[0].clusters is not None:
        found = _without_scale(found)
    totals = [one.scaled(found.weighting.row_scale) for one in found.totals]
    if criterion.classifies:
        terms = terms_of(rule, found.weighting)
        totals = [replace(cast(Counts, one), terms=terms) for one in totals]
    return replace(found, totals=totals)


def _without_scale(found: Validated) -> Validated:
    """With losses, and the totals of rows that prove to be independent, summed by frequency."""
    totals, first = found.totals, found.totals[0]
    scale, basis = found.weighting.total.sum() / first.sizes.sum(), Basis.of(cast(Counts, first))
    if basis is None or basis.is_plain(found.weighting.n):
        totals = [replace(cast(Counts, one.scaled(scale)), clusters=None) for one in totals]
        return Validated(totals, scale * found.losses, found.weighting)
    return Validated(totals, scale * found.losses, found.weighting, basis)


def weighting_of(rows: Rows) -> Weighting:
    """Of all the rows together."""
    return Weighting.of(rows.copies, np.zeros(len(rows), np.intp), 1)


def terms_of(rule: str, weighting: Weighting) -> Terms:
    """What a row adds to a count, once the weights are scaled."""
    if not np.isclose(weighting.total.sum() * weighting.row_scale, weighting.n, rtol=1e-9):
        return "weighted"
    return "decisions" if rule == "vote" else "shares"


def outputs_of(scores: Scores, criterion: Criterion, rule: str) -> np.ndarray:
    """Each row's decision, its chance of a yes under the randomised rule, or its prediction."""
    if not criterion.classifies:
        return mean_prediction(scores, criterion.loss)
    return vote(scores).astype(float) if rule == "vote" else vote_share(scores)


def mean_loss(rows: Rows, outputs: np.ndarray, scores: Scores, criterion: Criterion) -> float:
    """The mean cost of wrong decisions; in regression, the loss of the mean score."""
    if not criterion.classifies:
        losses = Traits(criterion.loss).row_losses(scores.mean(), rows)
        return float(np.average(losses, weights=rows.weights))
    outcomes = rows.y.astype(np.intp)
    sizes, called = (np.bincount(outcomes, rows.weights * part, 2) for part in (1, outputs))
    return float(mean_cost(sizes, called, criterion.costs))


def _of_block(
    candidates: Sequence[ScoreSource],
    criterion: Criterion,
    rule: str,
    rows: Rows,
    on_done: Callable[[], None] = lambda: None,
) -> Validated:
    assert rows.groups is not None
    totals: list[PredictorTotals] = []
    losses = []
    for source in candidates:
        scores, outputs = source.of_rows(rows), np.empty(0)
        if criterion.classifies:
            outputs = outputs_of(scores, criterion, rule)
            totals.append(
                count_decisions(rows.groups, rows.y, outputs, rows.weights, rows.sampling)
            )
        else:
            totals.append(sum_draws(rows, rows.groups, scores, criterion.loss, "vote"))
        losses.append(mean_loss(rows, outputs, scores, criterion))
        on_done()
    return Validated(totals, rows.n * np.array(losses), weighting_of(rows))
