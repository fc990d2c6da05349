"""The empirical side of a certificate: a mean in [0, 1] for the risk, and one for each cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairbayes._audit.basis import Basis
from fairbayes._audit.moments import row_values
from fairbayes._base.rows import Groups, Rows
from fairbayes._base.units import are_independent, cluster_codes, copy_weights
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.claims import Claim, claims_of
from fairbayes._fairness.counts import Counts, count_draws
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import with_tolerances
from fairbayes._fairness.scores import Scores
from fairbayes._fairness.tolerance import Gap
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes.errors import CertificateError, DataError


@dataclass(frozen=True)
class EmpiricalRisk:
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

    claim: Claim
    group: str
    n: float
    mean: float
    event: tuple[tuple[int, ...], tuple[int, ...]]


def as_units(rows: Rows) -> tuple[Rows, Basis | None]:
    """The rows without their design, and what that was unless they are independent after all.

    The heaviest unit then weighs 1. So each adds at most 1 to a sum, as a weighted row does.
    """
    if are_independent(rows):
        return replace(rows, weights=rows.copies, sampling=None), None
    codes, sizes = cluster_codes(rows), copy_weights(rows)
    units = sizes if codes is None else np.bincount(codes, rows.weights)
    basis = Basis(None if codes is None else len(units), weighted=bool(np.ptp(sizes)))
    return replace(rows, weights=rows.weights / units.max(), sampling=None), basis


def count(rows: Rows, scores: Scores, rule: str) -> Counts:
    """What the predictor decides, by group and outcome."""
    if rows.groups is None:
        raise DataError("A certificate compares groups. Pass the sensitive column.")
    return count_draws(rows, rows.groups, scores, rule)


def classification_risk(counts: Counts, costs: tuple[float, float]) -> EmpiricalRisk:
    """The 0-1 loss, at the costs of a false positive and of a false negative."""
    outcomes, called = counts.rows.sum(axis=0), counts.positive[0].sum(axis=0)
    n = outcomes.sum()
    return EmpiricalRisk(
        mean=float(np.clip(mean_cost(outcomes, called, costs), 0, max(costs))),
        n=float(n),
        bound=float(max(costs)),
        is_count=costs[0] == costs[1],
        coin=float(outcomes @ costs / n / 2),
        constant=float((outcomes * costs).min() / n),
    )


def own_risk(rows: Rows, scores: Scores, loss: Loss, rule: str) -> EmpiricalRisk:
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
    return EmpiricalRisk(min(float(total) / rows.n, bound), rows.n, bound)


def means_of(counts: Counts, notions: Sequence[Notion], groups: Groups) -> list[GroupMean]:
    """The cells that the notions compare, claim by claim.

    A certificate reports the gap that it can bound, whatever tolerance a notion has.
    """
    means, widest = [], list(dict.fromkeys(with_tolerances(one, Gap(1.0)) for one in notions))
    for claim in claims_of(widest, groups.names, groups.strata, columns=groups.columns):
        assert claim.share is not None
        values, sizes = (one.tolist() for one in counts.estimates(claim))
        members = (tuple(np.flatnonzero(row).tolist()) for row in claim.members(len(groups.names)))
        for group, at, n, mean in zip(claim.groups, members, sizes, values, strict=True):
            means.append(GroupMean(claim, group, n, mean, (claim.share.event, at)))
    return means
