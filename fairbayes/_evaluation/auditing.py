"""A fit's audit, of held-out rows or of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from fairbayes._audit.figures import miscalibration_of
from fairbayes._audit.fitted import Scoring, tally_block
from fairbayes._audit.notes import MAY_BE_MISCALIBRATED
from fairbayes._audit.periods import NO_ESTIMATED_PERIODS, left_waiting
from fairbayes._audit.result import Audit
from fairbayes._audit.tallies import Tallies, audit_tallies, merge_tallies, period_of
from fairbayes._base.rows import Rows
from fairbayes._base.seeds import Seed
from fairbayes._base.types import Chances, TableLike
from fairbayes._design.ratios import why_no_ratio
from fairbayes._design.sample_design import SampleDesign
from fairbayes._evaluation.evaluation import Evaluation
from fairbayes._evaluation.periods import TimedRows
from fairbayes._evaluation.regrouping import ColumnNames, Regrouping, with_chances
from fairbayes._fairness.counts import Counts
from fairbayes._fitted.probabilities import probability_link
from fairbayes._fitted.state import FitState
from fairbayes.errors import DataError, ParameterError

_UNRECOGNISED = (
    "Without their outcomes, training rows cannot be told from new ones. These are taken to be new."
)


def audit_fit(
    fit: FitState,
    data: TableLike | None = None,
    *,
    sensitive: ColumnNames = None,
    control: ColumnNames = None,
    sample: SampleDesign | None = None,
    group_probabilities: Chances | Sequence[str] | None = None,
    period: str | None = None,
    rule: str = "posterior",
    prob: float = 0.95,
    random_seed: Seed = 0,
    with_scores: bool | None = None,
) -> Audit:
    """The work of ``Fit.audit``. Its metrics of scores are the same under every rule, and slow."""
    schema = fit.recipe.schema
    if period is not None and group_probabilities is not None:
        raise ParameterError(NO_ESTIMATED_PERIODS)
    data, chances = with_chances(schema, data, group_probabilities)
    if chances and (with_scores or schema.labels is None):
        raise ParameterError(
            "With group_probabilities=, a fit's audit has only the rates of a classifier's "
            "decisions. For its scores or predictions, pass them to fb.audit_scores."
        )
    regrouping = Regrouping.of(
        schema, sensitive, control, sample or SampleDesign(), chances, admits_new=period is not None
    )
    if regrouping is None:
        fit.require_groups("An audit")
    elif data is None:
        raise ParameterError("A fit keeps no other columns than its own. Pass the table as data.")
    audit_of = partial(as_audit, rule=rule, prob=prob, random_seed=random_seed)
    if period is not None:
        assert data is not None and regrouping is not None
        timed = TimedRows.of(data, regrouping, period)
        return _by_period(fit, timed, rule, with_scores, audit_of)
    evaluation = Evaluation(fit, data, regrouping=regrouping)
    return audit_of(evaluation, _tally(evaluation, rule, with_scores))


def _tally(evaluation: Evaluation, rule: str, with_scores: bool | None) -> Tallies:
    # A lazy table may be gone, or have changed, by the time that its scores are wanted.
    may_wait = with_scores is None and evaluation.in_memory
    with_scores = with_scores or with_scores is None
    task = tallying(evaluation.fit, [rule], with_scores=with_scores, may_wait=may_wait)
    tallies = evaluation.total(task, merge_tallies, "Auditing the rows")
    evaluation.origin.warn_if_mixed()
    return tallies


def _by_period(
    fit: FitState,
    timed: TimedRows,
    rule: str,
    with_scores: bool | None,
    audit_of: Callable[..., Audit],
) -> Audit:
    """All but the periods is about the rows that have their outcomes, unless none has."""
    found = timed.tally(tallying(fit, [rule], with_scores=False))
    waiting = sum(one.waiting for one in found.values())
    if waiting < sum(one.tallies.weighting.n for one in found.values()):
        evaluation = Evaluation(fit, timed.with_outcomes, regrouping=timed.labelled)
        tallies, cautions = _tally(evaluation, rule, with_scores), left_waiting(waiting)
    elif fit.recipe.schema.labels is None:
        raise DataError(
            "No row has its outcome, and the audit of a regression needs some. To monitor its "
            "predictions alone, pass them to fb.audit_scores with y_true=None and period=."
        )
    else:
        evaluation = Evaluation(fit, timed.frame, regrouping=timed.unlabelled)
        tallies, cautions = _tally(evaluation, rule, with_scores=False), [_UNRECOGNISED]
        counts = tallies.by_rule[rule]
        assert isinstance(counts, Counts)
        tallies = replace(tallies, by_rule={rule: replace(counts, labelled=False)})
    origin = evaluation.origin
    origin.refuse_repeats("Monitoring needs rows")
    periods = (
        period_of(label, replace(own, weighting=origin.weighting(own.weighting)), rule, left)
        for label, (own, left) in found.items()
    )
    return replace(audit_of(evaluation, tallies, cautions=cautions), _periods=tuple(periods))


def tallying(
    fit: FitState, rules: Collection[str], *, with_scores: bool, may_wait: bool = False
) -> Callable[[Rows], Tallies]:
    """What sums one block of rows for the fit's audits under these rules."""
    scoring = Scoring(fit.own_posterior, probability_link(fit), may_wait) if with_scores else None
    return partial(
        tally_block, source=fit.posterior, loss=fit.recipe.loss, rules=rules, scoring=scoring
    )


def as_audit(
    evaluation: Evaluation,
    tallies: Tallies,
    rule: str,
    *,
    prob: float,
    random_seed: Seed,
    cautions: Sequence[str] = (),
) -> Audit:
    """The audit that ``tallies`` of the evaluation's rows give, with all that it must say."""
    fit, origin = evaluation.fit, evaluation.origin
    schema = fit.recipe.schema
    # Its tolerances are about its own groups.
    is_judged = fit.projection is not None and not evaluation.is_regrouped
    return audit_tallies(
        replace(tallies, weighting=origin.weighting(tallies.weighting)),
        rule,
        prob=prob,
        random_seed=random_seed,
        training=origin.training is not None,
        chosen_on=origin.validation is not None,
        constraints=fit.projection.notions if fit.projection and is_judged else (),
        dropped=origin.dropped,
        positive=None if schema.labels is None else schema.labels.positive,
        no_ratio=why_no_ratio(schema),
        notes=fit.notes,
        cautions=[*origin.notes, *cautions],
    )


def caution_about_probabilities(fit: FitState) -> str | None:
    """What a reader of a projected fit's probabilities must know; None if no draw was moved."""
    if fit.projection is None or not fit.projection.moved.any():
        return None
    found = f'{MAY_BE_MISCALIBRATED} fit.audit(test).rate("mean_residual") shows by how much.'
    if fit.training and not fit.has_sampled_rows and len(fit.recipe.schema.known_groups) > 1:
        found = miscalibration_of(audit_fit(fit, rule="vote"))
    return f"{found} For a row's chance of the outcome, use the unprojected fit."
