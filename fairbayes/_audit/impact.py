"""Impact ratios: each group's selection rate over that of the most selected group."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from fairbayes._audit.figures import Figures
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.standardised import Standardised
from fairbayes._audit.weighting import as_counts
from fairbayes._base import checks
from fairbayes._base.rows import is_known
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.intervals import UNDEFINED, Interval, Metric, around
from fairbayes._fairness.pooling import Pooling, pooling_by
from fairbayes.errors import ParameterError

MIN_SHARE = 0.02
_RATE = "selection_rate"
# Of the groups with the highest rates, and again of those with the highest upper ends, so many are
# taken to be candidates for the most selected one.
_RIVALS = 3
# A share of the total weight that is put down to rounding.
_ROUNDING = 1e-12


def why_no_impact_ratios(audit: Figures) -> str | None:
    """The reason and the remedy, if the audit cannot give them."""
    if isinstance(audit._totals, Standardised):
        return "Impact ratios count the rows as they are. Call impact_ratios() before adjusted()."
    if audit._estimates:
        return (
            "Impact ratios count people by their own groups, but these groups are estimated. Audit "
            "with unknown= in place of group_probabilities=."
        )
    if not isinstance(audit._totals, Counts | Ranked):
        return (
            "An audit of a number keeps no ranks, so it has no share above the median. Pass the "
            "predictions to fb.audit_scores with y_true=None."
        )
    return None


def impact_ratios(audit: Figures, min_share: float) -> pd.DataFrame:
    """The work of ``Audit.impact_ratios``."""
    if checks.positive("min_share", min_share, allow_zero=True) >= 1:
        raise ParameterError(f"min_share is {min_share:g}. Pass a share of the rows, such as 0.02.")
    if why := why_no_impact_ratios(audit):
        raise ParameterError(why)
    whole = audit._with_unknown or audit
    counts, median = whole._totals, None
    if isinstance(counts, Ranked):
        counts, median = _above_median(counts)
    assert isinstance(counts, Counts)
    columns, rows, tables = audit._columns, whole._rows.sum(axis=1), {}
    for by in dict.fromkeys([*((column,) for column in columns), columns]):
        pooling = _pooling(whole, by)
        n = pooling.sums(rows)
        values = counts.pooled(pooling).measure(_RATE, audit.random_seed)
        table = _table(values, n, n < min_share * rows.sum(), audit._alpha)
        table["unknown"] = round(rows.sum() - n.sum())
        tables[" & ".join(by) or "group"] = table.set_axis(pd.Index(pooling.names))
    table = pd.concat(tables, names=["attribute", "group"])
    table.attrs.update(audit._attrs, median=median, notes=_notes(audit, median, min_share))
    return table


def _above_median(ranked: Ranked) -> tuple[Counts, float]:
    """The counts of the rows that score above the median of all, and that median."""
    order = np.argsort(ranked.scores)
    through = np.cumsum(ranked.weights.sum(axis=1)[order])
    halves = through[-1] * (0.5 + np.array([-_ROUNDING, _ROUNDING]))
    low, high = ranked.scores[order[through.searchsorted(halves)]]
    called = [weights[scores > low].sum(axis=0) for scores, weights in ranked.by_group()]
    kinds = np.add.outer(ranked.scores > low, [0, 2])
    clusters = ranked.clusters and ranked.clusters.of_kinds(kinds, 4)
    counts = Counts(ranked.names, ranked.cells, np.array([called]), clusters=clusters)
    return counts, float(low + high) / 2


def _pooling(whole: Figures, by: tuple[str, ...]) -> Pooling:
    """To the known groups of these columns that have rows, over all strata."""
    groups = whole.groups
    pooling = pooling_by(by, whole._columns, groups, None)
    pooling = pooling or Pooling(tuple(range(len(groups))), groups, None)
    pooling = replace(pooling, codes=pooling.codes * max(len(whole.strata), 1))
    kept = np.array(list(map(is_known, pooling.names))) & pooling.sums(whole._rows).any(axis=1)
    codes = np.where(kept, kept.cumsum() - 1, -1)[list(pooling.codes)]
    names = tuple(name for name, is_kept in zip(pooling.names, kept, strict=True) if is_kept)
    return Pooling(tuple(codes.tolist()), names, None)


def _table(values: Metric, n: np.ndarray, small: np.ndarray, alpha: float) -> pd.DataFrame:
    eligible = np.flatnonzero(~small | small.all())
    ratios = [_against_highest(values, at, eligible, alpha) for at in range(len(n))]
    table = pd.DataFrame(ratios, columns=["impact_ratio", "lower", "upper"])
    counts = {"n": as_counts(n), "selected": as_counts(n * values.estimate)}
    return pd.DataFrame({**counts, "rate": values.estimate, **table, "small": small})


def _against_highest(values: Metric, at: int, eligible: np.ndarray, alpha: float) -> Interval:
    """The ratio is the least of those against each eligible group.

    So its lower end is the least of theirs. Its upper end is that against the group that happened
    to come first, and is corrected for the number that could have.
    """
    leading = eligible[np.argsort(-values.estimate[eligible], kind="stable")]
    if not values.estimate[leading[0]]:
        return UNDEFINED
    reaching = eligible[np.argsort(-values.ends(alpha)[1][eligible], kind="stable")]
    rivals = {*leading[:_RIVALS], *reaching[:_RIVALS]} - {at}
    lowers = [values.ratio(at, rival, alpha).lower for rival in rivals]
    if at == leading[0]:
        return Interval(1.0, min([1.0, *lowers]), 1.0)
    others = np.count_nonzero(eligible != at)
    estimate, _, upper = values.ratio(at, leading[0], alpha / others)
    return around(estimate, min(lowers), min(upper, 1.0 if at in eligible else np.inf))


def _notes(audit: Figures, median: float | None, min_share: float) -> tuple[str, ...]:
    notes = []
    if median is not None:
        notes.append(f"A row is selected if its score is above {median:.6g}, the median of all.")
    if min_share:
        notes.append(
            f"A small group has under {100 * min_share:g}% of the rows. No ratio is measured "
            "against one, unless all are small."
        )
    if audit.strata:
        notes.append("The strata are pooled.")
    if audit.rule not in ("given", "vote"):
        notes.append(
            "The rates are averaged over the posterior's draws. For the decisions of predict(), "
            'audit with rule="vote".'
        )
    if not np.allclose(audit._totals.sizes, audit._rows.sum(axis=1)):
        notes.append("The rates are weighted, and the number selected is n times the rate.")
    return (*notes, *audit._cautions)
