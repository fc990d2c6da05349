"""One projection of some draws, and what else can be done with its set."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows
from fairbayes._base.types import NormLike
from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.notions import Notion
from fairbayes._losses.base import Loss
from fairbayes._projection.demands import Demands
from fairbayes._projection.guarantee import Achieved, Reached
from fairbayes._projection.projector import Constraint, Projected, Projector
from fairbayes._projection.totals import Cells


def check_notions(constraints: Sequence[Constraint], rows: Rows, loss: Loss) -> None:
    """Raise if a notion among the constraints does not suit these rows, whatever the draws."""
    if notions := [one for one in constraints if isinstance(one, Notion)]:
        _demands(notions, rows, Criterion(loss))


def project_draws(
    theta: np.ndarray,
    constraints: Sequence[Constraint],
    *,
    norm: NormLike | Norm = "posterior",
    scale_free: bool = False,
    solver: str = "auto",
) -> Projected:
    """Map every draw onto one set that meets some sets and bound notions. See ``Projector``."""
    projector = Projector(theta, norm=norm, scale_free=scale_free, solver=solver)
    return warned(projector.project(constraints))


def warned(projected: Projected) -> Projected:
    """``projected``, once its cautions have been given."""
    for caution in projected.cautions:
        warn(caution)
    return projected


def apply_projection(theta: np.ndarray, projected: Projected, *, solver: str = "auto") -> Projected:
    """Map other draws with the same set and norm. ``achieved`` stays that of the first draws."""
    mapped = nearest(theta, projected.region, projected.norm, solver=solver)
    return projected.with_draws(theta, mapped)


def measure_draws(
    theta: np.ndarray, notions: Sequence[Notion], rows: Rows, criterion: Criterion
) -> list[Achieved]:
    """What draws reach on ``rows``, as in ``Projected.achieved`` but for ``spread_kept``."""
    demands = _demands(notions, rows, criterion)
    reached = Reached.of(demands.requirements, theta)
    searched = [reached.record(one) for one in demands.requirements]
    return searched + [one.record(theta) for one in demands.means]


def _demands(notions: Sequence[Notion], rows: Rows, criterion: Criterion) -> Demands:
    cells = Cells(rows, criterion)
    return Demands.of([(notion, cells) for notion in notions])
