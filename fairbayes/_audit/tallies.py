"""All that audits need of some rows, and the audits that follow from it without the rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TypeVar, cast

import numpy as np

from fairbayes._audit.basis import Basis
from fairbayes._audit.deferred import Deferred
from fairbayes._audit.estimated import Binned
from fairbayes._audit.mean_scores import RankedMeans
from fairbayes._audit.moments import Moments
from fairbayes._audit.periods import Period
from fairbayes._audit.pooled import without_unknown
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.result import Audit
from fairbayes._audit.weighting import Weighting
from fairbayes._base import checks
from fairbayes._base.rows import Groups, Strata
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import Label
from fairbayes._fairness.cells import cell_codes
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.totals import Totals
from fairbayes._tables.columns import warn_of_light_weights
from fairbayes.errors import DataError

_T = TypeVar("_T", bound=Counts | Moments | Ranked)


@dataclass(frozen=True, eq=False)
class GivenScores:
    """Anyone's scores, and in words how they were read. Predictions of a number have no ranks."""

    ranked: Ranked | None
    described: str


@dataclass(frozen=True, eq=False)
class Tallies:
    """The totals of some rows under some rules, with the weights as they were given.

    Attributes
    ----------
    by_rule : dict
        Each rule's totals. Scores without a threshold are their own.
    weighting : Weighting
        Without sampling weights. Its cells are by group; and for two labels then by outcome, and
        by any decision.
    shape : tuple, optional
        A fit's numbers of chains and draws.
    columns : tuple of str
        The sensitive columns, if they have names.
    basis : Basis, optional
        How the rows were sampled, where the totals do not show it.
    """

    by_rule: dict[str, Counts | Moments | Ranked | Binned]
    weighting: Weighting
    strata: Strata | None
    scores: GivenScores | RankedMeans | Deferred | None = None
    shape: tuple[int, int] | None = None
    columns: tuple[str, ...] = ()
    basis: Basis | None = None


def decision_cells(
    groups: Groups, y: np.ndarray | None, decisions: np.ndarray
) -> tuple[np.ndarray, int]:
    """Each row's cell by group, outcome and decision, and the number of such cells."""
    return 2 * cell_codes(groups, y) + (decisions > 0), 4 * len(groups.names)


def merge_tallies(blocks: Sequence[Tallies]) -> Tallies:
    """The tallies of a fit on all the blocks' rows together."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    assert not isinstance(first.scores, Deferred), "Scores may wait only in a table of one block."
    means = [block.scores for block in blocks if isinstance(block.scores, RankedMeans)]
    return replace(
        first,
        by_rule={rule: reduce(add, (b.by_rule[rule] for b in blocks)) for rule in first.by_rule},
        weighting=reduce(add, (block.weighting for block in blocks)),
        scores=RankedMeans.joined(means) if means else None,
    )


def audit_tallies(
    tallies: Tallies,
    rule: str,
    *,
    prob: float = 0.95,
    random_seed: Seed = 0,
    design_effect: float = 1.0,
    training: bool = False,
    chosen_on: bool = False,
    constraints: Sequence[Notion] = (),
    dropped: int = 0,
    positive: Label | None = None,
    no_ratio: str | None = None,
    notes: Sequence[str] = (),
    cautions: Sequence[str] = (),
) -> Audit:
    """The audit under one of the rules that were tallied. Verdicts repeat its ``cautions``.

    ``design_effect`` is how many of the rows hold the evidence of one independent row.
    """
    prob, seed = checks.fraction("prob", prob), as_seed(random_seed)
    weighting = tallies.weighting
    weighting = replace(weighting, design_effect=design_effect * weighting.design_effect)
    if not weighting.rows.any():
        raise DataError("There are no rows to audit. Pass some, with weights above 0.")
    if not weighting.are_ones and not training:
        warn_of_light_weights(weighting.total.sum(), "The weights")
    totals, scores = tallies.by_rule[rule], tallies.scores
    totals = totals.estimated() if isinstance(totals, Binned) else totals
    ranked = scores if scores is None or isinstance(scores, Deferred) else scores.ranked
    scale = weighting.scale if isinstance(totals, Counts) else weighting.row_scale
    outcomes = 1 if isinstance(totals, Moments) else 2
    weight_notes = weighting.notes(scale)
    if ranked is not None and not np.isclose(scale, weighting.row_scale):
        fewer = weighting.total.sum() * weighting.row_scale
        weight_notes[-1] += f" For scores it is {fewer:,.0f}, as no row counts more than once."
    if weighting.row_scale != 1:
        totals, ranked = totals.scaled(scale), ranked and ranked.scaled(weighting.row_scale)
    basis = tallies.basis or Basis.of(totals)
    is_plain = basis is not None and basis.is_plain(weighting.n)
    settled = partial(_settled, prob=prob, rows=weighting.n * scale if is_plain else None)
    totals, basis = settled(totals), None if is_plain else basis
    ranked = ranked.changed(settled) if isinstance(ranked, Deferred) else ranked and settled(ranked)
    whole = Audit(
        totals,
        weighting.counts.reshape(len(totals.names), outcomes, -1).sum(axis=2),
        rule,
        prob,
        seed,
        training=training,
        constraints=tuple(constraints),
        dropped=dropped,
        positive=positive,
        _shape=tallies.shape if rule == "posterior" else None,
        _weight_notes=tuple(weight_notes),
        _no_ratio=no_ratio,
        _chosen_on=chosen_on,
        _strata=tallies.strata,
        _columns=tallies.columns,
        _remarks=(*notes, *cautions),
        _cautions=tuple(cautions),
        _scores=totals if isinstance(totals, Ranked) else ranked,
        _scored=None if scores is None else scores.described,
        _basis=basis,
    )
    return without_unknown(whole)


def period_of(label: Hashable, tallies: Tallies, rule: str, waiting: int) -> Period:
    """Its clusters are kept even if each has one row here, since other periods may share them."""
    totals, weighting = tallies.by_rule[rule], tallies.weighting
    assert not isinstance(totals, Binned)
    parts: list[Totals] = []
    if not isinstance(totals, Ranked):
        scale = weighting.scale if isinstance(totals, Counts) else weighting.row_scale
        parts.append(totals if scale == 1 else totals.scaled(scale))
    if isinstance(tallies.scores, GivenScores) and (ranked := tallies.scores.ranked):
        # Whether scores are probabilities is settled by all the periods, later ones too.
        parts.append(replace(ranked, is_probability=False))
    return Period(label, tuple(parts), weighting.n, waiting)


def _settled(totals: _T, prob: float, rows: float | None) -> _T:
    """With the allowance for few clusters that ``prob`` needs, or as so many independent rows."""
    if totals.clusters is None:
        return totals
    if rows is not None:
        return cast(_T, replace(totals.scaled(rows / totals.sizes.sum()), clusters=None))
    return replace(totals, clusters=totals.clusters.at_level(prob))  # type: ignore[arg-type]
