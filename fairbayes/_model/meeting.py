"""From a tolerance and validation rows to a fit that is shown to meet it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._audit.moments import Moments, sum_draws
from fairbayes._base import bisection, checks
from fairbayes._base.messages import warn
from fairbayes._base.progress import Bar
from fairbayes._base.rows import Rows
from fairbayes._base.types import NormLike, TableLike
from fairbayes._certify import validity
from fairbayes._certify.certificate import with_strata
from fairbayes._certify.evidence import CLAIM_COLUMNS, RATE_COLUMNS, make_evidence
from fairbayes._certify.outlook import LIKELY, Outlook
from fairbayes._certify.sequence import Finding, Order, Trial, run_trial, values_of
from fairbayes._fairness.cells import in_stratum
from fairbayes._fairness.counts import Counts, count_decisions
from fairbayes._fairness.cutoff import judged_scores
from fairbayes._fairness.intervals import spread_of
from fairbayes._fairness.notions import rows_counted
from fairbayes._fairness.scores import Scores
from fairbayes._fairness.tolerances import Notions
from fairbayes._losses.base import Loss
from fairbayes._model.candidates import build_candidates, check_request, mean_loss, said_by
from fairbayes._model.held_out import read_labelled
from fairbayes._model.projected import Choice
from fairbayes._model.projecting import with_projection
from fairbayes._model.state import FitState
from fairbayes._tables.partitions import Partitions
from fairbayes.errors import CertificateError, InsufficientEvidenceError

_VERY_MANY = 1000  # times the validation rows: enough to leave their estimates nearly no margin


def meet(
    fit: FitState,
    constraint: Notions,
    validation: TableLike,
    *,
    prob: float = 0.95,
    rule: str = "vote",
    norm: NormLike = "posterior",
    n_candidates: int = 1,
    progressbar: bool = True,
) -> FitState:
    """The work of ``Fit.meet``."""
    delta = round(1 - checks.fraction("prob", prob), 15)
    n_candidates = checks.count("n_candidates", n_candidates)
    checks.choice("rule", rule, ("vote", "randomized"))
    notions, loss = check_request(fit, constraint, "meet"), fit.decision_loss
    labelled = read_labelled(validation, fit, lazy=True, choosing=True, shown=progressbar)
    if labelled.is_training:
        raise CertificateError(
            f"meet needs validation rows that the fit has not seen, but {labelled.shared}. Hold "
            "some rows out of the model, and pass those."
        )
    rows, level = labelled.rows, delta / n_candidates
    validity.check_weights(labelled.weights)
    with Bar(progressbar) as bar:
        candidates = build_candidates(fit, notions, fit.recipe.norm_for(norm), rule, bar)
        bar.phase("Testing them", len(candidates.projections))
        test = partial(_Tested.of, [one.theta for one in candidates.projections], loss, rule)
        if isinstance(rows, Partitions):
            totals, summed, n = rows.total(test, _Tested.total, "Testing them")
            bar.reach(len(totals))
        else:
            totals, summed, n = test(rows, bar.advance)
        # The order may depend on the sizes of the cells, since each test is conditional on them.
        claims, counted = candidates.outlook.claims, candidates.outlook.counted_in(totals[0])
        order = candidates.outlook.best_order(counted, level)[0]
        trial = run_trial(totals, claims, order, level, rule)
        if trial.misses.min() > 0:
            raise _insufficient(trial, totals, candidates.outlook, level, rule)
    pooled = fit.recipe.n * candidates.losses + summed
    best = int(np.argmin(np.where(trial.misses <= 0, pooled, np.inf)))
    chosen, weighted = candidates.projections[best], bool((labelled.weights > 1).any())
    for caution in chosen.cautions:
        warn(caution)
    table, rates = _tables(trial.of(best), totals[best])
    evidence = make_evidence(
        table=table,
        rates=rates,
        notions=notions,
        risk=float(summed[best] / n),
        n=n,
        delta=delta,
        rule=rule,
        n_candidates=n_candidates,
        weighted=weighted,
        n_draws=len(chosen.theta),
        learning_rate=fit.recipe.learning_rate,
        dropped=labelled.dropped,
    )
    achieved = [{**record, "rows": "training"} for record in chosen.achieved]
    # Even with split=, this set was built on the rows of the posterior's loss.
    fit = with_projection(fit, chosen, candidates.constraints, achieved, reuses_set=True)
    assert fit.projection is not None and labelled.seen is not None
    choice = Choice(evidence, labelled.seen, weighted, labelled.dropped)
    return replace(fit, projection=replace(fit.projection, choice=choice))


class _Tested(NamedTuple):
    """Each candidate's totals and summed loss, on validation rows of the weight ``n``."""

    totals: list[Counts | Moments]
    summed: np.ndarray
    n: float

    @classmethod
    def of(
        cls,
        stacks: list[np.ndarray],
        loss: Loss,
        rule: str,
        rows: Rows,
        on_done: Callable[[], None] = lambda: None,
    ) -> _Tested:
        totals, losses = [], []
        for theta in stacks:
            scores = judged_scores(rows, theta, loss)
            said = said_by(scores, loss, rule)
            totals.append(_totals(rows, scores, said, loss))
            losses.append(mean_loss(rows, said, scores, loss))
            on_done()
        return cls(totals, rows.n * np.array(losses), rows.n)

    @classmethod
    def total(cls, parts: list[_Tested]) -> _Tested:
        totals, summed, sizes = zip(*parts, strict=True)
        added = [reduce(add, own) for own in zip(*totals, strict=True)]
        return cls(added, np.sum(summed, axis=0), sum(sizes))


def _totals(rows: Rows, scores: Scores, said: np.ndarray, loss: Loss) -> Counts | Moments:
    assert rows.groups is not None
    if loss.task == "classification":
        return count_decisions(rows.groups, rows.y, said, rows.weights)
    return sum_draws(rows, rows.groups, scores, loss, "vote")


def _tables(findings: list[Finding], totals: Counts | Moments) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each claim, and one for each metric and group."""
    claims, rates, strata = [], [], []
    for claim, excess, high, low in findings:
        (values, n), (measure, tolerance) = values_of(totals, claim), claim.tolerance
        names = claim.names
        about = repr(claim.notion), claim.label, "min_ratio" if measure == "ratio" else "gap"
        figures = tolerance, spread_of(values, measure), claim.in_its_terms(excess)
        claims.append((*about, *figures, names[high], names[low]))
        rates += [(claim.label, *row) for row in zip(names, n, values, strict=True)]
        strata += [claim.stratum] * len(names)
    by_group = with_strata(pd.DataFrame(rates, columns=RATE_COLUMNS), strata)
    table = pd.DataFrame(claims, columns=CLAIM_COLUMNS)
    table = with_strata(table, [finding.claim.stratum for finding in findings])
    return table, by_group.drop_duplicates(ignore_index=True)


def _insufficient(
    trial: Trial, totals: list[Counts | Moments], outlook: Outlook, level: float, rule: str
) -> InsufficientEvidenceError:
    (claim, excess, *pair), n = trial.limiting, totals[0].sizes.sum()
    counted = outlook.counted_in(totals[0])

    def would_pass(factor: float, order: Order) -> bool:
        larger = [one.scaled(factor) for one in totals]
        return bool(run_trial(larger, outlook.claims, order, level, rule).misses.min() <= 0)

    # Far too few rows may put every estimate beyond the tolerance. Then those are only noise.
    are_noise = outlook.best_order(counted, level)[1] < 1 - LIKELY and not would_pass(
        _VERY_MANY, trial.order
    )

    def is_enough(factor: float) -> bool:
        """Whether so many rows would probably do, and would if the estimates stayed as they are."""
        order, chance = outlook.best_order([factor * sizes for sizes in counted], level)
        return chance >= LIKELY and (are_noise or would_pass(factor, order))

    sizes = values_of(totals[trial.limiting_candidate], claim)[1]
    # Rates are at most 1 apart, even if a group has none.
    bound = claim.in_its_terms(min(excess, 1.0) if isinstance(totals[0], Counts) else excess)
    small, other = sorted(pair, key=lambda group: sizes[group])
    name, rival, where = claim.names[small], claim.names[other], in_stratum(claim.stratum)
    among = rows_counted(claim.metric)
    what = "ratio of" if claim.tolerance.measure == "ratio" else "gap in"
    found = (
        f"These {n:,.0f} validation rows do not show {claim.notion!r} for any fit. At best they "
        f"bound the {what} {claim.label.replace('_', ' ')} by {bound:.3g}, between {name!r} and "
        f"{rival!r}{where}. The limiting cell is {name!r}, with {sizes[small]:,.0f} {among}."
    )
    more = bisection.more_rows(is_enough, n) if sizes[small] else None
    remedy = f"About {more:,} more rows like these would probably do" if more else ""
    if more is None:
        remedy = "More rows like these are unlikely to do: " + (
            "add training rows" if sizes[small] else "add some of that cell"
        )
    small_ones = "strata or groups" if where else "groups or leave them out with exclude="
    return InsufficientEvidenceError(
        f"{found} {remedy}; or loosen the tolerance, merge small {small_ones}. "
        "Count a further try on these rows in n_candidates=.",
        bound,
        more,
    )
