"""Loss against gap: one posterior projected onto a range of tolerances, with no resampling."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._audit.figures import totals_of, worst_gap
from fairbayes._audit.fitted import RULES, audit_draws
from fairbayes._audit.result import Audit
from fairbayes._base import checks
from fairbayes._base.messages import warn
from fairbayes._base.rows import Groups, Rows
from fairbayes._base.seeds import Seed
from fairbayes._base.types import NormLike
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.cutoff import cutoff_of
from fairbayes._fairness.intervals import Interval, around
from fairbayes._fairness.linear import LinearSource
from fairbayes._fairness.notions import Notion, Parity
from fairbayes._fairness.tolerances import Tolerance, metrics_of, with_tolerance
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._model.evaluation import Evaluation
from fairbayes._model.projecting import other_constraints
from fairbayes._model.state import FitState
from fairbayes._projection.draws import Projected, Projector, map_projections
from fairbayes.errors import (
    DataWarning,
    ParameterError,
    TrivialClassifierWarning,
    UnreachableToleranceError,
)

_COLUMNS = (
    "max_gap status loss loss_lower loss_upper gap gap_lower gap_upper training_gap spread_kept "
    "metric {} n rate rate_lower rate_upper group_loss"
)


def _metrics(notion: Notion, loss: Loss) -> dict[str, Any]:
    """What an audit calls each value that the notion compares."""
    if isinstance(notion, Parity) or (isinstance(notion, Notion) and loss.task == "regression"):
        return metrics_of(notion)
    raise ParameterError(
        f"A frontier of {notion!r} has no real gap to show. Pass a notion such as "
        "fb.FalsePositiveRateParity(), or in regression fb.MeanPredictionParity()."
    )


def _tolerances(max_gaps: Iterable[float]) -> list[float]:
    given = (
        list(max_gaps)
        if isinstance(max_gaps, Iterable) and not isinstance(max_gaps, str)
        else [max_gaps]
    )
    if not given:
        raise ParameterError("max_gaps is empty. Pass tolerances, such as [0.01, 0.02, 0.05].")
    return list(dict.fromkeys(checks.positive("A max_gap", g, allow_zero=True) for g in given))


def _decision_loss(audit: Audit, loss: Loss) -> tuple[Interval, np.ndarray]:
    """The mean cost of wrong decisions, over all rows and in each group."""
    counts = totals_of(audit)
    assert isinstance(counts, Counts)
    costs, called = Traits(loss).costs, counts.positive.mean(axis=0)
    pooled = Counts(
        ("all",),
        counts.rows.sum(axis=0, keepdims=True),
        counts.positive.sum(axis=1, keepdims=True),
        None if counts.votes is None else counts.votes.sum(axis=2, keepdims=True),
        counts.voters,
    )
    false, missed = (
        np.nan_to_num(pooled.measure(metric, audit.random_seed).draws[:, 0])
        for metric in ("false_positive_rate", "false_negative_rate")
    )
    shares = np.random.default_rng(audit.random_seed).standard_gamma(
        pooled.rows[0], (len(false), 2)
    )
    draws = (costs * shares * np.column_stack([false, missed])).sum(axis=1) / shares.sum(axis=1)
    ends = np.quantile(draws, [(1 - audit.prob) / 2, (1 + audit.prob) / 2])
    with np.errstate(invalid="ignore"):  # a group without rows has no loss
        by_group = mean_cost(counts.rows, called, costs)
    return around(float(mean_cost(counts.rows.ravel(), called.ravel(), costs)), *ends), by_group


def _measured(
    audit_on: Callable[[Rows], Audit], rows: Rows, loss: Loss, notion: Notion
) -> pd.DataFrame:
    """One point of the frontier, a row for each metric and group."""
    audit, metrics = audit_on(rows), _metrics(notion, loss)
    if loss.task == "classification":
        overall, by_group = _decision_loss(audit, loss)
    else:
        together = replace(rows, groups=Groups(np.zeros(len(rows), dtype=int), ("all", "none")))
        overall = Interval(
            *audit_on(together).rate("mean_loss").iloc[0][["estimate", "lower", "upper"]]
        )
        by_group = audit.rate("mean_loss")["estimate"].to_numpy()
    gap = worst_gap(audit, list(metrics.values()), notion.exclude)
    names = {"estimate": "rate", "lower": "rate_lower", "upper": "rate_upper"}
    table = pd.concat(
        audit.rate(one).rename(columns=names).reset_index().assign(metric=name, group_loss=by_group)
        for name, one in metrics.items()
    )
    for name, interval in (("loss", overall), ("gap", gap)):
        table[[name, f"{name}_lower", f"{name}_upper"]] = tuple(interval)
    return table


def _status(projected: Projected, before: np.ndarray) -> str:
    if any(isinstance(one, TrivialClassifierWarning) for one in projected.cautions):
        return "near-constant"
    return "already met" if np.array_equal(projected.theta, before) else "projected"


def frontier(
    theta: np.ndarray,
    notion: Notion,
    max_gaps: Iterable[float],
    *,
    rows: Rows,
    held_out: Rows | None = None,
    loss: Loss,
    constraints: Sequence[Any] = (),
    norm: NormLike = "posterior",
    scale_free: bool = False,
    rule: str = "posterior",
    prob: float = 0.95,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """Project ``theta`` (chain, draw, d) onto each tolerance, and audit each result.

    Returns
    -------
    pandas.DataFrame
        A row for each ``max_gap``, ``metric``, any ``stratum``, and ``group``. In classification
        ``loss`` is the mean cost of wrong decisions. ``training_gap`` is the vote's under that
        rule, and otherwise the Gibbs classifier's. An unreachable tolerance has only that figure:
        the best gap found.
    """
    metrics, gaps = _metrics(notion, loss), _tolerances(max_gaps)
    checks.choice("rule", rule, RULES)
    prob = checks.fraction("prob", prob)
    notions = [with_tolerance(notion, Tolerance("range", gap)) for gap in gaps]
    draws = theta.reshape(-1, theta.shape[-1])
    projector = Projector(draws, rows=rows, loss=loss, norm=norm, scale_free=scale_free)
    before = projector.project(constraints).theta if constraints else draws
    shown, cutoff = rows if held_out is None else held_out, cutoff_of(loss)
    audit = partial(audit_draws, loss=loss, rule=rule, prob=prob, random_seed=random_seed)
    cautions: dict[str, DataWarning] = {}
    assert rows.groups is not None
    levels = {"group": rows.groups.pooled().names}
    if rows.groups.strata is not None:
        levels = {"stratum": rows.groups.strata.names, **levels}

    def measured(draws: np.ndarray) -> pd.DataFrame:
        source = LinearSource(draws.reshape(theta.shape), cut=cutoff.score if cutoff else 0.0)
        return _measured(partial(audit, source), shown, loss, notion)

    unmoved = cache(lambda: measured(before))

    def point(one: Notion) -> pd.DataFrame:
        try:
            projected = projector.project([*constraints, one])
        except UnreachableToleranceError as error:
            cells = pd.MultiIndex.from_product([list(metrics), *levels.values()])
            table = cells.to_frame(index=False, name=["metric", *levels])
            return table.assign(status="unreachable", training_gap=error.best_gap)
        cautions.update({str(c): c for c in projected.cautions if isinstance(c, DataWarning)})
        status = _status(projected, before)
        own = [record for record in projected.achieved if record["notion"] == repr(one)]
        return (unmoved() if status == "already met" else measured(projected.theta)).assign(
            status=status,
            training_gap=max(record["vote" if rule == "vote" else "gibbs"] for record in own),
            spread_kept=own[0]["spread_kept"],
        )

    points = map_projections(projector, point, notions, in_threads=not constraints)
    points = [table.assign(max_gap=gap) for table, gap in zip(points, gaps, strict=True)]
    for caution in cautions.values():
        warn(caution)
    columns = _COLUMNS.format(" ".join(levels)).split()
    table = pd.concat(points, ignore_index=True).reindex(columns=columns)
    table = table.assign(rule=rule, rows="training" if held_out is None else "held-out")
    loss_name = "mean_loss"
    if loss.task == "classification":
        loss_name = "error_rate" if Traits(loss).costs == (1, 1) else "mean_cost"
    table.attrs = {"notion": repr(notion), "prob": prob, "loss_name": loss_name}
    return table


def frontier_of(
    fit: FitState, notion: Notion, values: Iterable[float], data: Any = None, **options: Any
) -> pd.DataFrame:
    """The work of ``Fit.frontier``."""
    fit.require_groups("A frontier")
    rows, evaluation = fit.rows_for("A frontier").rows, Evaluation(fit, data)
    table = frontier(
        fit.sample.theta,
        notion,
        values,
        rows=rows,
        held_out=evaluation.rows,
        loss=fit.decision_loss,
        constraints=other_constraints(fit.projection, notion),
        scale_free=fit.recipe.loss.scale_free,
        **{**options, "norm": fit.recipe.source.norm(options["norm"])},
    )
    table.attrs["dropped"] = evaluation.origin.dropped
    evaluation.origin.warn_if_mixed()
    return table.assign(rows="training") if evaluation.origin.training else table
