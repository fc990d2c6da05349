"""A fit's audit, of held-out rows or of its own."""

from __future__ import annotations

from fairbayes._audit.figures import miscalibration_of
from fairbayes._audit.fitted import Scoring, audit_draws
from fairbayes._audit.notes import MAY_BE_MISCALIBRATED
from fairbayes._audit.result import Audit
from fairbayes._base.rows import Rows
from fairbayes._base.seeds import Seed
from fairbayes._base.types import TableLike
from fairbayes._design.ratios import why_no_ratio
from fairbayes._model.held_out import read_labelled
from fairbayes._model.probabilities import probability_link
from fairbayes._model.regrouping import Columns, Regrouping
from fairbayes._model.state import FitState
from fairbayes._tables.partitions import Partitions
from fairbayes.errors import ParameterError


def audit_fit(
    fit: FitState,
    data: TableLike | None = None,
    *,
    sensitive: Columns = None,
    control: Columns = None,
    rule: str = "posterior",
    prob: float = 0.95,
    random_seed: Seed = 0,
    with_scores: bool | None = None,
) -> Audit:
    """The work of ``Fit.audit``. Its metrics of scores are the same under every rule, and slow."""
    schema = fit.recipe.schema
    other = Regrouping.of(schema, sensitive, control)
    if other is None:
        fit.require_groups("An audit")
    elif data is None:
        raise ParameterError("A fit keeps no other columns than its own. Pass the table as data.")
    else:
        data = other.table(data)
    rows: Rows | Partitions
    if data is None:
        training = fit.rows_for("An audit without data", or_dask=True)
        rows, dropped, is_training = training.whole or training.rows, training.dropped, True
    else:
        labelled = read_labelled(data, fit, lazy=True)
        labelled.warn_if_mixed()
        rows, dropped, is_training = labelled.rows, labelled.dropped, labelled.is_training
        if other is not None:
            rows, dropped = other.rows(data)
    scoring = None
    if with_scores or with_scores is None:
        scoring = Scoring(fit.own_source, probability_link(fit), may_wait=with_scores is None)
    return audit_draws(
        fit.source,
        rows,
        loss=fit.recipe.loss,
        rule=rule,
        prob=prob,
        random_seed=random_seed,
        training=is_training,
        chosen_on=data is not None and labelled.is_validation,
        # Its tolerances are about its own groups.
        constraints=() if fit.projection is None or other else fit.projection.notions,
        dropped=dropped,
        positive=None if schema.labels is None else schema.labels.positive,
        no_ratio=why_no_ratio(schema),
        notes=fit.notes,
        scoring=scoring,
    )


def caution_about_probabilities(fit: FitState) -> str | None:
    """What a reader of a projected fit's probabilities must know; None if no draw was moved."""
    if fit.projection is None or not fit.projection.moved.any():
        return None
    found = f'{MAY_BE_MISCALIBRATED} fit.audit(test).rate("mean_residual") shows by how much.'
    if fit.training is not None and not fit.is_on_dask and len(fit.recipe.schema.group_names) > 1:
        found = miscalibration_of(audit_fit(fit, rule="vote"))
    return f"{found} For a row's chance of the outcome, use the unprojected fit."
