"""The empirical side of a certificate: a mean in [0, 1] for the risk, and one for each cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fairbayes._audit.moments import row_values
from fairbayes._base.rows import Rows, Strata
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.counts import Counts, count_draws
from fairbayes._fairness.notions import Rate, RateParity
from fairbayes._fairness.rates import rates_on
from fairbayes._fairness.scores import Scores
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes.errors import CertificateError, DataError


@dataclass(frozen=True)
class Risk:
    """The mean of a loss in [0, ``bound``] over ``n`` rows.

    ``is_count`` says that a fixed classifier's loss is either 0 or ``bound``. ``coin`` and
    ``constant`` are the risks of a coin toss and of the better constant decision.
    """

    mean: float
    n: float
    bound: float
    is_count: bool = False
    coin: float | None = None
    constant: float | None = None


@dataclass(frozen=True)
class GroupMean:
    """One rate in one group. ``event`` is the same for cells that one kl inequality covers."""

    rate: Rate
    group: str
    n: float
    mean: float
    event: tuple[tuple[int, ...], int]
    stratum: str | None


def count(rows: Rows, scores: Scores, rule: str) -> Counts:
    """What the predictor decides, by group and outcome."""
    if rows.groups is None:
        raise DataError("A certificate compares groups. Pass the sensitive column.")
    return count_draws(rows, rows.groups, scores, rule)


def classification_risk(counts: Counts, loss: Loss) -> Risk:
    """The 0-1 loss, at the costs of the loss that was fitted."""
    costs = np.array(Traits(loss).costs)
    outcomes, called = counts.rows.sum(axis=0), counts.positive[0].sum(axis=0)
    n = outcomes.sum()
    return Risk(
        mean=float(np.clip(mean_cost(outcomes, called, Traits(loss).costs), 0, costs.max())),
        n=float(n),
        bound=float(costs.max()),
        is_count=costs[0] == costs[1],
        coin=float(costs @ outcomes / n / 2),
        constant=float((costs * outcomes).min() / n),
    )


def own_risk(rows: Rows, scores: Scores, loss: Loss, rule: str) -> Risk:
    """The mean of a bounded loss, which is checked against the bound that it declares."""
    bound, total = Traits(loss).bound or np.inf, 0.0
    for block, values in row_values(rows, scores, loss, "vote" if rule == "vote" else "posterior"):
        losses = values["mean_loss"]
        if not 0 <= losses.min() <= losses.max() <= bound:
            raise CertificateError(
                f"{loss!r} declares values in [0, {bound:g}], but gives {losses.min():g} to "
                f"{losses.max():g} on these rows. Clip it, or correct its upper_bound."
            )
        total += losses.mean(axis=0) @ block.weights
    return Risk(min(float(total) / rows.n, bound), rows.n, bound)


def means_of(counts: Counts, notion: RateParity, strata: Strata | None) -> list[GroupMean]:
    """The cells that ``notion`` compares, rate by rate."""
    means = []
    for one in rates_on(notion, counts.names, counts.rows, strata, allow_empty=True):
        hits, counted = one.share.observed(counts.rows[one.groups], counts.positive[0, one.groups])
        for at, (found, n) in enumerate(zip(hits.tolist(), counted.tolist(), strict=True)):
            mean, event = found / n if n else np.nan, (one.share.event, int(one.groups[at]))
            means.append(GroupMean(one.rate, one.names[at], n, mean, event, one.stratum))
    return means
