"""From a fit to a certificate: divide delta, bound each mean, and combine the cells into a gap."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from fairbayes import _bounds
from fairbayes._base import checks
from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows
from fairbayes._certify import divergence, samples, statements, validity
from fairbayes._certify.certificate import Certificate, with_attributes, with_strata
from fairbayes._certify.samples import EmpiricalRisk, GroupMean
from fairbayes._certify.subject import Subject
from fairbayes._certify.validity import CertifiedGap
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.intervals import (
    UNDEFINED,
    Interval,
    around,
    clopper_pearson,
    combine,
    spread_within,
)
from fairbayes._fairness.pairwise import bound_range, chernoff_tail
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.policy import Notions
from fairbayes._losses.traits import Traits
from fairbayes.errors import ConvergenceWarning

# From a mean in [0, 1] and its number of rows, to the ends of its interval.
Ends = Callable[[float, float], tuple[float, float]]


def certify(
    subject: Subject,
    held_out: Rows | None = None,
    notion: Notions | Penalty | None = None,
    *,
    delta: float = 0.05,
    rule: str | None = None,
    method: str | None = None,
    n_candidates: int = 1,
) -> Certificate:
    """Bound the risk and the gap of a fit. The caller vouches that ``held_out`` is new to it."""
    delta = checks.fraction("delta", delta)
    n_candidates = checks.count("n_candidates", n_candidates)
    method = validity.choose_method(subject, held_out is not None, method)
    rule = validity.choose_rule(method, rule)
    wanted = validity.choose_gap(subject, notion)
    if wanted is not None:
        validity.check_gap(wanted, method, subject.fitted if held_out is None else held_out)
    validity.check_loss(subject, method)
    rows = validity.training_rows(subject, method, n_candidates) if held_out is None else held_out
    rows, basis = samples.as_units(rows)
    if basis is None:
        validity.check_rows(rows)
    counts, risk, cells, penalised = _observe(subject, rows, wanted, rule, method)
    bounds_pairs = wanted is not None and not wanted.is_average and basis is None

    share = delta / n_candidates
    kl = gamma = None
    if method == "holdout":
        # Equal parts of delta go to the risk, to all the groups' rates, and to their gap.
        share /= 1 + bool(cells) + bounds_pairs
        # The cells that decisions make may be empty by chance, so those are paid for as well.
        events = _events(cells) | {cell.event for cell in cells if cell.claim.follows_decisions}
        tail = share / 2 / max(1, len(events))
        cell_ends: Callable[[GroupMean], tuple[float, float]] = partial(_held_out, tail, rule)
        is_count = risk.is_count and rule == "vote"
        risk_ends: Ends = partial(_clopper_pearson if is_count else _chernoff, share / 2)
        if basis is not None:
            # Units of unequal weight have Chernoff's bounds, at a smaller tail. Two groups may
            # share them, so a gap's bound comes from the groups' own.
            risk_ends = partial(_chernoff, chernoff_tail(share / 2, "risk", "weighted"))
            cell_ends = partial(
                _of_cell, partial(_chernoff, chernoff_tail(tail, "rate", "weighted"))
            )
    else:
        gamma = subject.learning_rate * rows.n
        if method == "particles":
            kl = divergence.particle_kl(subject, rows.n)
            per_event = share / (1 + len(_events(cells)))
        else:
            gamma *= Traits(subject.loss).bound or 1.0
            share /= _boltzmann_events(subject, cells, penalised)
            kl, per_event = divergence.boltzmann_kl(subject, rows.n, penalised, share)
            _warn_unless_converged(subject)
        risk_ends = partial(_pac_bayes, kl, per_event)
        cell_ends = partial(_of_cell, risk_ends)

    lower, upper = risk_ends(risk.mean / risk.bound, risk.n)
    risk_bounds = around(risk.mean, lower * risk.bound, upper * risk.bound)
    rates = _bound_cells(cells, cell_ends)
    gap = _bound_gap(rates, cells, wanted)
    if method == "holdout" and bounds_pairs and counts:
        gap = _narrowed(gap, counts, cells, share)
    if any(not cell.n and cell.claim.may_be_undefined for cell in cells):
        gap = gap._replace(upper=1.0)  # That rate may not exist even in the population.
    weaknesses = statements.weaknesses(
        risk, risk_bounds, gap, wanted.measure if wanted else "range", kl
    )
    return Certificate(
        risk=risk_bounds,
        gap=gap,
        rates=rates,
        delta=delta,
        method=method,
        rule=rule,
        vacuous=bool(weaknesses),
        covers=statements.covers(subject, method, rule),
        assumptions=statements.assumptions(subject, rows, method, n_candidates, basis),
        notes=(*weaknesses, *statements.remarks(subject, risk, risk_bounds, cells, rule, method)),
        notion=wanted.asked if wanted else None,
        n=rows.n,
        kl=kl,
        gamma=gamma,
        learning_rate=subject.learning_rate,
        n_candidates=n_candidates,
        _basis=basis,
    )


def _observe(
    subject: Subject, rows: Rows, wanted: CertifiedGap | None, rule: str, method: str
) -> tuple[Counts | None, EmpiricalRisk, list[GroupMean], list[GroupMean]]:
    """The counts, the empirical risk, the notion's cells, and the cells in Theorem 4's penalty."""
    scores, loss, penalty = subject.source.of_rows(rows), subject.loss, subject.penalty
    if wanted is None:
        return None, samples.own_risk(rows, scores, loss, rule), [], []
    counts = samples.count(rows, scores, rule)
    assert rows.groups is not None
    cells = samples.means_of(counts, wanted.notions, rows.groups)
    penalised = []
    if method == "boltzmann":
        if not Traits(loss).is_step:
            samples.own_risk(rows, scores, loss, rule)  # Raises if it breaks its declared bound.
        if penalty is not None and penalty.strength:
            penalised = samples.means_of(
                counts, [penalty.notion], replace(rows.groups, strata=None)
            )
    return counts, samples.classification_risk(counts, subject.criterion.costs), cells, penalised


def _events(cells: list[GroupMean]) -> set[tuple[tuple[int, ...], tuple[int, ...]]]:
    return {cell.event for cell in cells if cell.n}


def _boltzmann_events(subject: Subject, cells: list[GroupMean], penalised: list[GroupMean]) -> int:
    """Events that bound K, and events that bound what is certified; those in both count once."""
    if subject.constraints:
        # A projected draw's losses are other functions of theta than the ones in the posterior.
        return 2 + len(_events(penalised)) + len(_events(cells))
    same_loss = Traits(subject.loss).is_step or subject.loss.task == "regression"
    return (1 if same_loss else 2) + len(_events(penalised) | _events(cells))


def _warn_unless_converged(subject: Subject) -> None:
    if not subject.converged:
        warn(statements.NOT_CONVERGED, ConvergenceWarning)


def _clopper_pearson(tail: float, mean: float, n: float) -> tuple[float, float]:
    lower, upper = clopper_pearson(round(mean * n), n, 2 * tail)
    return float(lower), float(upper)


def _chernoff(tail: float, mean: float, n: float) -> tuple[float, float]:
    """Hoeffding's kl form, which holds for the mean of any independent values in [0, 1]."""
    lower, upper = _bounds.invert_kl(mean, -math.log(tail) / n)
    return float(lower), float(upper)


def _pac_bayes(kl: float, delta: float, mean: float, n: float) -> tuple[float, float]:
    return _bounds.kl_interval(mean, kl, n, delta)


def _held_out(tail: float, rule: str, cell: GroupMean) -> tuple[float, float]:
    if rule == "vote":
        return _clopper_pearson(tail, cell.mean, cell.n)
    return _chernoff(chernoff_tail(tail, cell.claim.metric), cell.mean, cell.n)


def _of_cell(ends: Ends, cell: GroupMean) -> tuple[float, float]:
    return ends(cell.mean, cell.n)


def _bound_cells(
    cells: list[GroupMean], ends: Callable[[GroupMean], tuple[float, float]]
) -> pd.DataFrame:
    records = [
        (cell.claim.label, cell.group, cell.n if cell.n % 1 else int(cell.n), cell.mean)
        + (ends(cell) if cell.n else (0.0, 1.0))
        for cell in cells
    ]
    table = pd.DataFrame(records, columns=["metric", "group", "n", "estimate", "lower", "upper"])
    table = with_strata(table, [cell.claim.stratum for cell in cells])
    return with_attributes(table, [cell.claim.by for cell in cells])


def _bound_gap(
    rates: pd.DataFrame, cells: list[GroupMean], wanted: CertifiedGap | None
) -> Interval:
    """Every gap that the cells' intervals allow. Theorem 3's bound follows, and is wider."""
    if wanted is None:
        return UNDEFINED
    gaps = []
    for claim in dict.fromkeys(cell.claim for cell in cells):
        own = rates[[cell.claim is claim for cell in cells]]
        estimate, lower, upper = own[["estimate", "lower", "upper"]].to_numpy().T
        gaps.append(spread_within(estimate, lower, upper, wanted.measure))
    return combine(gaps, "mean" if wanted.is_average else "max")


def _narrowed(gap: Interval, counts: Counts, cells: list[GroupMean], delta: float) -> Interval:
    """``gap``, cut to what the pairs' own bounds allow. The upper end gets most of ``delta``."""
    least, most, whole = gap.lower, -np.inf, counts.terms == "decisions"
    claims = dict.fromkeys(cell.claim for cell in cells)
    for claim in claims:
        most = max(most, counts.bound(claim, 0.8 * delta).excess)
        means, n = counts.estimates(claim)
        tail = 0.2 * (delta if whole else chernoff_tail(delta, claim.metric))
        least = max(least, bound_range(np.nan_to_num(means) * n, n, tail, len(claims), whole))
    return around(gap.estimate, least, min(most, gap.upper))
