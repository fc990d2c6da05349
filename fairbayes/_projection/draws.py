"""Constraints and draws to one convex set and the projected draws, as plain arrays."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairbayes import _checks
from fairbayes._binding import BoundNotion
from fairbayes._constraints.cells import Cells
from fairbayes._constraints.convex_set import ConvexSet, intersection
from fairbayes._constraints.promise import Outcome, triviality
from fairbayes._constraints.requirements import (
    MeanScores,
    Requirement,
    is_linear,
    requirements,
    warn_of_small_cells,
)
from fairbayes._notions import MeanScoreParity, Notion, Parity, has_tolerance
from fairbayes._projection.calibrate import Calibration, collapsed_draws
from fairbayes._projection.nearest import nearest
from fairbayes._projection.norms import Norm, at_one_radius, resolve_norm
from fairbayes._rows import Rows
from fairbayes.errors import (
    ConstraintError,
    DataError,
    ParameterError,
    ProjectionError,
    TrivialClassifierWarning,
)
from fairbayes.losses import Loss


@dataclass(frozen=True, eq=False)
class Projected:
    """Draws after one map onto one set.

    Attributes
    ----------
    theta, distance, moved : ndarray
        Each draw's projection, how far it went in the norm, and whether it went at all.
    convex_set : ConvexSet
        The set, in terms of theta.
    achieved : list of dict
        For each notion and metric: ``notion``, ``metric``, ``measure`` ("gap" or "ratio"),
        ``tolerance``, the real training values of the ``vote`` and the ``gibbs`` classifier (in
        regression both are the posterior mean's), the ``share_of_draws`` within the tolerance, and
        ``spread_kept``, the projected draws' spread over the original ones'.
    """

    theta: np.ndarray
    distance: np.ndarray
    moved: np.ndarray
    convex_set: ConvexSet
    achieved: list[dict[str, Any]]
    norm: Norm
    scale_free: bool


@dataclass
class _Parts:
    """Constraints sorted by how their sets are found."""

    sets: list[ConvexSet]
    means: list[tuple[Notion, MeanScores]]
    needs: list[Requirement]


def _mean_set(notion: Notion, means: MeanScores, theta: np.ndarray) -> ConvexSet:
    if isinstance(notion, MeanScoreParity):
        description = f"the mean-score set of {notion!r}, which bounds no real 0-1 rate"
        return means.within(float(notion.c or 0.0) ** 0.5, 1.0, description)
    assert isinstance(notion, Parity)
    values = means.values(theta.mean(axis=0))
    if notion.min_ratio is not None and values.min() <= 0:
        raise ConstraintError(
            f"A ratio needs positive means, but group {means.groups[values.argmin()]!r} has the "
            f"mean prediction {values.min():.4g}. Pass max_gap instead of min_ratio."
        )
    # Stay inside by more than rounding, so that a recomputed gap or ratio still passes.
    gap = (notion.max_gap or 0.0) * (1 - 1e-9)
    ratio = min(1.0, (notion.min_ratio or 1.0) * (1 + 1e-9))
    return means.within(gap, ratio, f"the exact set of {notion!r}")


def _sort(
    constraints: Sequence[Any],
    theta: np.ndarray,
    rows: Rows | None,
    loss: Loss | None,
    transform: np.ndarray | None,
) -> _Parts:
    parts, size = _Parts([], [], []), theta.shape[1]
    tables: dict[int, Cells] = {}
    for constraint in constraints:
        if isinstance(constraint, ConvexSet):
            constraint = (constraint, "theta")
        if isinstance(constraint, tuple):
            convex_set, name = constraint
            in_units = _checks.choice("var_name", name, ("theta", "coefficients")) != "theta"
            parts.sets.append(convex_set._sized(size, transform if in_units else None))
            continue
        if not isinstance(constraint, BoundNotion):
            if not isinstance(constraint, Notion) or rows is None or loss is None:
                raise ParameterError(
                    f"Cannot project onto {constraint!r}. Pass an fb.ConvexSet or a fairness "
                    "notion; fb.project needs the notion bound to rows, as notion.on(X, y, groups)."
                )
            constraint = BoundNotion(constraint, rows, loss)
        notion = constraint.notion
        if not has_tolerance(notion):
            option = "c" if isinstance(notion, MeanScoreParity) else "max_gap or min_ratio"
            raise ParameterError(f"{notion!r} has no tolerance to project onto. Give it {option}.")
        if constraint.rows.X.shape[1] != size:
            raise DataError(
                f"X has {constraint.rows.X.shape[1]} columns, but a draw has {size} values. Give "
                "X a column for each value of var_names, in order, with ones for an intercept."
            )
        if id(constraint.rows) not in tables:
            tables[id(constraint.rows)] = Cells(constraint.rows, constraint.loss)
        cells = tables[id(constraint.rows)]
        if is_linear(notion, cells.loss):
            parts.means.append((notion, MeanScores.of(notion, cells)))
            parts.sets.append(_mean_set(*parts.means[-1], theta))
        else:
            assert isinstance(notion, Parity)
            parts.needs += requirements(notion, cells)
    return parts


def _mean_record(notion: Notion, means: MeanScores, theta: np.ndarray) -> dict[str, Any]:
    values = means.values(theta.mean(axis=0))
    if isinstance(notion, MeanScoreParity):
        metric, ratio, gap = "mean_score", None, float(notion.c or 0.0) ** 0.5
    else:
        assert isinstance(notion, Parity)
        metric, ratio, gap = "mean_prediction", notion.min_ratio, notion.max_gap
    each = means.values(theta)
    excess = (ratio or 1.0) * each.max(axis=1) - each.min(axis=1) - (gap or 0.0)
    rounding = 1e-9 * (np.abs(theta) @ np.abs(means.design).max(axis=0) + (gap or 0.0))
    reached = float(np.ptp(values) if ratio is None else values.min() / (values.max() or 1.0))
    return {
        "notion": repr(notion),
        "metric": metric,
        "measure": "gap" if ratio is None else "ratio",
        "tolerance": gap if ratio is None else ratio,
        "vote": reached,
        "gibbs": reached,
        "share_of_draws": float((excess <= rounding).mean()),
    }


def _spread_kept(before: np.ndarray, after: np.ndarray, norm: Norm, scale_free: bool) -> float:
    if scale_free:
        before, after = (
            at_one_radius(t) / np.linalg.norm(t, axis=1).mean() for t in (before, after)
        )
    old, new = (np.mean(norm(t - t.mean(axis=0)) ** 2) for t in (before, after))
    return float(np.sqrt(new / old)) if old > 0 else 1.0


def _finish(theta: np.ndarray, projected: np.ndarray, frozen: Projected) -> Projected:
    lost = collapsed_draws(theta, projected) if frozen.scale_free else np.zeros(1, dtype=bool)
    if lost.any():
        raise ProjectionError(
            f"Draw {lost.argmax()} would be projected to 0, which has no direction and so is no "
            f"classifier under a scale-free loss ({lost.sum()} draws would). Loosen the set."
        )
    moved = (projected != theta).any(axis=1)
    return replace(frozen, theta=projected, distance=frozen.norm(projected - theta), moved=moved)


def _calibrated(
    needs: list[Requirement],
    theta: np.ndarray,
    fixed: ConvexSet,
    norm: Norm,
    scale_free: bool,
    solver: str,
) -> tuple[ConvexSet, np.ndarray, Outcome]:
    """The set that keeps the promise within ``fixed``, the draws on it, and their real values."""
    warn_of_small_cells(needs)
    notions = ", ".join(dict.fromkeys(repr(need.notion) for need in needs))
    convex_set, projected = fixed, nearest(theta, fixed, norm, solver=solver)
    outcome = start = Outcome.of(needs, projected)
    description = f"no faces for {notions}, which the draws already met"
    if not start.kept:
        trial = Calibration(needs, theta, fixed, norm, scale_free, start).run()
        convex_set, projected, outcome = trial.convex_set, trial.theta, trial.outcome
        description = f"the calibrated set of {notions}"
        if solver == "cvxpy":
            projected = nearest(theta, convex_set, norm, solver=solver)
            outcome = Outcome.of(needs, projected)
            if not outcome.kept:
                raise ProjectionError(
                    f"cvxpy's projections are not accurate enough to keep {notions}. "
                    "Leave solver at 'auto'."
                )
    for cells, totals in outcome.totals.items():
        if cells.classifies and (sentence := triviality(cells, start.totals[cells], totals)):
            warnings.warn(
                f"The classifier that meets {notions} is close to a constant one: {sentence}. "
                "Loosen the tolerance, add predictors, or give the two errors unequal costs.",
                TrivialClassifierWarning,
                stacklevel=4,
            )
            break
    description = "; ".join(filter(None, [fixed.description, description]))
    return ConvexSet._of(*convex_set._flat(), description, convex_set._curved), projected, outcome


def project_draws(
    theta: np.ndarray,
    constraints: Sequence[Any],
    *,
    rows: Rows | None = None,
    loss: Loss | None = None,
    norm: Any = "posterior",
    transform: np.ndarray | None = None,
    scale_free: bool = False,
    solver: str = "auto",
) -> Projected:
    """Map every draw onto one set that meets all the constraints.

    Parameters
    ----------
    theta : ndarray of shape (draws, d)
    constraints : sequence
        Notions, which apply to ``rows`` under ``loss``; notions bound to their own rows; and sets,
        alone or as ``(set, "theta" | "coefficients")``, where coefficients = transform @ theta.
    """
    _checks.choice("solver", solver, ("auto", "cvxpy"))
    if not len(constraints):
        raise ParameterError("There is nothing to project onto. Pass a notion or an fb.ConvexSet.")
    theta = np.ascontiguousarray(theta, dtype=float)
    parts = _sort(constraints, theta, rows, loss, transform)
    norm = resolve_norm(norm, theta, scale_free)
    convex_set = intersection(parts.sets, theta.shape[1])
    achieved = []
    if parts.needs:
        convex_set, projected, outcome = _calibrated(
            parts.needs, theta, convex_set, norm, scale_free, solver
        )
        achieved = [outcome.record(need) for need in parts.needs]
    else:
        projected = nearest(theta, convex_set, norm, solver=solver)
    unchanged = np.zeros(len(theta))
    result = Projected(theta, unchanged, unchanged > 0, convex_set, achieved, norm, scale_free)
    result = _finish(theta, projected, result)
    achieved += [_mean_record(notion, means, projected) for notion, means in parts.means]
    for record in achieved:
        record["spread_kept"] = _spread_kept(theta, projected, norm, scale_free)
    return result


def apply_projection(theta: np.ndarray, projected: Projected, *, solver: str = "auto") -> Projected:
    """Map other draws with the same set and norm. ``achieved`` stays that of the first draws."""
    mapped = nearest(theta, projected.convex_set, projected.norm, solver=solver)
    return _finish(theta, mapped, projected)


def measure_draws(
    theta: np.ndarray, notions: Sequence[Any], *, rows: Rows, loss: Loss
) -> list[dict[str, Any]]:
    """What draws reach on ``rows``, as in ``Projected.achieved`` but for ``spread_kept``."""
    parts = _sort([one for one in notions if isinstance(one, Notion)], theta, rows, loss, None)
    outcome = Outcome.of(parts.needs, theta)
    means = [_mean_record(notion, means, theta) for notion, means in parts.means]
    return [outcome.record(need) for need in parts.needs] + means
