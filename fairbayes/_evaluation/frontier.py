"""Loss against a gap or ratio: one posterior projected onto a range of tolerances."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from fairbayes._audit.figures import totals_of, totals_of_all, worst_gap
from fairbayes._audit.fitted import RULES, tally_block
from fairbayes._audit.result import Audit
from fairbayes._audit.tallies import Tallies, merge_tallies
from fairbayes._base import checks
from fairbayes._base.messages import warn
from fairbayes._base.progress import show_if_slow
from fairbayes._base.rows import Groups, Rows, is_known
from fairbayes._base.seeds import Seed
from fairbayes._base.types import NormLike, TableLike
from fairbayes._design.ratios import why_no_ratio
from fairbayes._evaluation.auditing import as_audit
from fairbayes._evaluation.evaluation import Evaluation
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.intervals import Interval, around
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import (
    columns_of,
    compares,
    metrics_of,
    refuse_ratios,
    tolerances_of,
    with_tolerances,
)
from fairbayes._fairness.pooling import Pooling, pooling_by
from fairbayes._fairness.scores import ScoreSource
from fairbayes._fairness.tolerance import Gap, Tolerance
from fairbayes._fitted.projecting import Obligations, projector_of, source_for
from fairbayes._fitted.state import FitState
from fairbayes._losses.base import Loss
from fairbayes._projection.projector import Projected, Projector, is_thread_safe
from fairbayes.errors import (
    DataWarning,
    ParameterError,
    TrivialClassifierWarning,
    UnreachableToleranceError,
)

_COLUMNS = (
    "{option} status loss loss_lower loss_upper {measure} {measure}_lower {measure}_upper "
    "training_{measure} spread_kept metric {levels} n rate rate_lower rate_upper group_loss"
)


def frontier_of(
    fit: FitState,
    notion: Notion,
    values: Iterable[float],
    data: TableLike | None = None,
    *,
    norm: NormLike = "posterior",
    rule: str = "posterior",
    prob: float = 0.95,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """The work of ``Fit.frontier``: project onto each tolerance, and audit each result.

    Returns
    -------
    pandas.DataFrame
        A row for each tolerance, ``metric``, any ``stratum``, and ``group``. Columns are named for
        the kind of tolerance, as ``max_gap`` and ``gap``, or ``min_ratio`` and ``ratio``. In
        classification ``loss`` is the mean cost of wrong decisions. ``training_gap`` is the vote's
        under that rule, and otherwise the Gibbs classifier's. An unreachable tolerance has only
        that figure: the best that was found.
    """
    fit.require_groups("A frontier")
    rows, criterion = fit.rows_for("A frontier").rows, fit.criterion
    notions = _notions(notion, values, criterion)
    refuse_ratios(notions, why_no_ratio(fit.recipe.schema))
    checks.choice("rule", rule, RULES)
    prob = checks.fraction("prob", prob)
    groups = rows.groups
    assert groups is not None
    pooling = pooling_by(columns_of(notion), groups.columns, groups.names, groups.strata)
    evaluation, kind = Evaluation(fit, data), tolerances_of(notions[0])[0]
    others = Obligations.of_fit(fit).giving_way_to(notions[:1]).all

    def project(one: Notion) -> Projected | UnreachableToleranceError:
        try:
            return (kept and kept.unmoved([one])) or projector.project([*others, one])
        except UnreachableToleranceError as error:
            return error

    with show_if_slow("Tracing the frontier"):
        projector = projector_of(fit, fit.sample.theta, norm, rows=rows, keeping=others)
        before = projector.project(others).theta if others else projector.theta
        kept = (
            Projector(
                before,
                rows=projector.rows,
                criterion=criterion,
                norm="euclidean",
                scale_free=projector.scale_free,
            )
            if others
            else None
        )
        found = projector.map(project, notions, in_threads=is_thread_safe(others))
        reached = [one for one in found if isinstance(one, Projected)]
        # Tolerances that do not bind share their draws, which are measured once.
        stacks = {one.theta.tobytes(): source_for(fit, one.theta) for one in reached}
        task = partial(_tally, list(stacks.values()), criterion.loss, rule, pooling)
        tallies = evaluation.total(task, _merge, "Auditing the rows")
        audit = partial(as_audit, evaluation, rule=rule, prob=prob, random_seed=random_seed)
        measured = {
            key: _measured([audit(one) for one in own], criterion, notion, kind)
            for key, own in zip(stacks, tallies, strict=True)
        }
    groups = pooling.regrouped(groups) if pooling else groups
    levels = {"group": tuple(filter(is_known, groups.pooled().names))}
    if groups.strata is not None:
        levels = {"stratum": groups.strata.names, **levels}
    cells = pd.MultiIndex.from_product([list(metrics_of(notion)), *levels.values()])
    points = []
    for one, made in zip(notions, found, strict=True):
        if isinstance(made, Projected):
            point = measured[made.theta.tobytes()].assign(
                **_reached(made, one, before, rule), spread_kept=projector.spread_kept(made.theta)
            )
        else:
            point = cells.to_frame(index=False, name=["metric", *levels]).assign(
                status="unreachable", **{f"training_{kind.measure}": made.best_gap}
            )
        points.append(point.assign(**{kind.option: tolerances_of(one)[0].value}))
    for caution in {str(c): c for one in reached for c in one.cautions}.values():
        if isinstance(caution, DataWarning):
            warn(caution)
    columns = _COLUMNS.format(option=kind.option, measure=kind.measure, levels=" ".join(levels))
    table = pd.concat(points, ignore_index=True).reindex(columns=columns.split())
    return _labelled(table.assign(rule=rule), evaluation, notion, prob)


def _notions(notion: Notion, values: Iterable[float], criterion: Criterion) -> list[Notion]:
    """The notion at each value, which is read as its own kind of tolerance, or else as a gap."""
    if compares(notion) is None or (compares(notion) == "scores" and criterion.classifies):
        raise ParameterError(
            f"A frontier of {notion!r} has no real gap to show. Pass a notion such as "
            "fb.FalsePositiveRateParity(), or in regression fb.MeanPredictionParity()."
        )
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    if not (given := list(values) if is_many else [values]):
        raise ParameterError("max_gaps is empty. Pass tolerances, such as [0.01, 0.02, 0.05].")
    first, *rest = tolerances_of(notion) or [Gap(0.0)]
    checked = (checks.positive(f"A {first.option}", one, allow_zero=True) for one in given)
    return [with_tolerances(notion, replace(first, value=v), *rest) for v in dict.fromkeys(checked)]


def _tally(
    sources: list[ScoreSource], loss: Loss, rule: str, pooling: Pooling | None, rows: Rows
) -> list[list[Tallies]]:
    """For each source, by group; and in regression also for all the rows as one group."""
    assert rows.groups is not None
    groupings = [replace(rows, groups=pooling.regrouped(rows.groups)) if pooling else rows]
    if loss.task != "classification":
        groupings.append(replace(rows, groups=Groups(np.zeros(len(rows), int), ("all", "none"))))
    return [
        [tally_block(one, source=source, loss=loss, rules=[rule]) for one in groupings]
        for source in sources
    ]


def _merge(blocks: list[list[list[Tallies]]]) -> list[list[Tallies]]:
    by_source = zip(*blocks, strict=True)
    return [[merge_tallies(one) for one in zip(*own, strict=True)] for own in by_source]


def _mean_cost(audit: Audit, costs: tuple[float, float]) -> tuple[Interval, np.ndarray]:
    """The mean cost of wrong decisions, over all rows and in each group."""
    counts, whole = totals_of(audit), totals_of_all(audit)
    assert isinstance(counts, Counts) and isinstance(whole, Counts)
    pooled = whole.pooled(Pooling((0,) * len(whole.names), ("all",), None))
    overall = float(mean_cost(pooled.rows[0], pooled.positive.mean(axis=0)[0], costs))
    if pooled.clusters is not None:
        worth = pooled.clusters.effective(np.array([0, *costs, 0]), np.ones(4))
        pooled = replace(pooled.scaled(float(worth.scale[0])), clusters=None)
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
        by_group = mean_cost(counts.rows, counts.positive.mean(axis=0), costs)
    return around(overall, *ends), by_group


def _measured(
    audits: Sequence[Audit], criterion: Criterion, notion: Notion, kind: Tolerance
) -> pd.DataFrame:
    """One point of the frontier, a row for each metric and group."""
    audit, metrics = audits[0], metrics_of(notion)
    if criterion.classifies:
        overall, by_group = _mean_cost(audit, criterion.costs)
    else:
        overall = Interval(*audits[1].rate("mean_loss").iloc[0][["estimate", "lower", "upper"]])
        by_group = audit.rate("mean_loss")["estimate"].to_numpy()
    worst = worst_gap(audit, list(metrics.values()), notion.exclude, kind)
    names = {"estimate": "rate", "lower": "rate_lower", "upper": "rate_upper"}
    table = pd.concat(
        audit.rate(one).rename(columns=names).reset_index().assign(metric=name, group_loss=by_group)
        for name, one in metrics.items()
    )
    for name, interval in (("loss", overall), (kind.measure, worst)):
        table[[name, f"{name}_lower", f"{name}_upper"]] = tuple(interval)
    return table


def _reached(
    projected: Projected, notion: Notion, before: np.ndarray, rule: str
) -> dict[str, str | float]:
    """What one point reached on the training rows."""
    status = "already met" if np.array_equal(projected.theta, before) else "projected"
    if any(isinstance(one, TrivialClassifierWarning) for one in projected.cautions):
        status = "near-constant"
    kind = tolerances_of(notion)[0]
    own = [
        r for r in projected.achieved if (r["notion"], r["measure"]) == (repr(notion), kind.measure)
    ]
    figures = [record["vote" if rule == "vote" else "gibbs"] for record in own]
    return {
        "status": status,
        f"training_{kind.measure}": max(figures) if kind.is_upper else min(figures),
    }


def _labelled(
    table: pd.DataFrame, evaluation: Evaluation, notion: Notion, prob: float
) -> pd.DataFrame:
    """With what the rows are to the fit, and what a plot needs to know."""
    origin, criterion = evaluation.origin, evaluation.fit.criterion
    origin.warn_if_mixed()
    rows = "training" if origin.training else "validation" if origin.validation else "held-out"
    loss_name = "mean_loss"
    if criterion.classifies:
        loss_name = "error_rate" if criterion.costs == (1, 1) else "mean_cost"
    table = table.assign(rows=rows)
    table.attrs = {"notion": repr(notion), "prob": prob, "loss_name": loss_name}
    table.attrs |= {"dropped": origin.dropped, "notes": origin.notes_with_unknown}
    return table
