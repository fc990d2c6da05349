"""The search for one convex set whose projected draws keep the guarantee in real rates.

It first settles on an anchor: one classifier that is really fair. The faces are then placed around
it, and decide how much of the posterior's spread is kept. So the noise of the draws, on which the
faces depend, hardly changes the decisions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fairbayes._convex.norms import Norm, at_one_radius
from fairbayes._convex.region import Region
from fairbayes._projection.cautions import is_far_behind, small_cells
from fairbayes._projection.guarantee import Ending, Reached
from fairbayes._projection.requirements import Requirement, named
from fairbayes._projection.search.anchor import (
    BINNED,
    Points,
    continued,
    counted,
    first_look,
    first_round,
    shifted,
)
from fairbayes._projection.search.binned import best_rule
from fairbayes._projection.search.conflict import unreachable
from fairbayes._projection.search.descent import ByGroup, Descent, overshoot
from fairbayes._projection.search.placement import Residuals
from fairbayes._projection.search.programme import descend
from fairbayes._projection.search.surrogate import carried, guide, is_long, surrogate
from fairbayes._projection.search.trial import Site, Trial
from fairbayes.errors import UnreachableToleranceError


@dataclass(frozen=True)
class SearchSettings:
    """Of the margins that the anchor leaves for the draws."""

    # With fewer distinct scores than this share of the rows, rates move in large steps, and
    # counting them finds a better point than a gradient can.
    distinct: float = 0.6
    # If the real rates miss their margins, the kernels narrow to these shares, and so get truer.
    narrowings: tuple[float, ...] = (0.5, 0.25, 0.125)


SEARCH = SearchSettings()


class Route(NamedTuple):
    """The choices that a search made, by which it can be repeated on reweighted rows.

    ``starts`` are the first round's points that led to distinct optima. ``counts`` says whether it
    ended by counting.
    """

    by_surrogate: bool
    starts: Points
    margins: ByGroup
    counts: bool


class Anchor(NamedTuple):
    """The best classifier found, which is really fair if any was, and how it was reached.

    ``yardstick`` is the 0-1 loss of the best fair rule on binned rows, if there is one.
    """

    theta: np.ndarray
    start: str
    yardstick: float | None
    route: Route


def find_set(
    requirements: list[Requirement],
    targets: Sequence[Requirement],
    theta: np.ndarray,
    fixed: Region,
    norm: Norm,
    scale_free: bool,
) -> tuple[Trial, Ending]:
    """A set within ``fixed`` that keeps the requirements near the targets, and how it was found."""
    draws = at_one_radius(theta) if scale_free else theta
    descent = Descent(requirements, targets, draws, norm, fixed)
    anchor = find_anchor(descent, scale_free)
    if not Reached.of(requirements, anchor.theta[None]).kept:

        def search(kept: list[Requirement], wanted: Sequence[Requirement]) -> np.ndarray:
            return find_anchor(Descent(kept, wanted, draws, norm, fixed), scale_free).theta

        raise unreachable(requirements, anchor.theta, search, fixed.restricts)
    site = Site(descent, anchor.theta, scale_free, firm=anchor.route.by_surrogate)
    known = site.measure(theta)
    opened = site.opened(known, theta)
    if (trial := opened or site.confined(known, theta)) is None:
        raise UnreachableToleranceError(
            f"A single model keeps {named(requirements)} on the training rows, but the draws "
            f"around it do not. Loosen the tolerance. {small_cells(requirements)}".strip()
        )
    kinds = "counted" if anchor.route.counts else "smooth", "open" if opened else "confining"
    ending = Ending(stage="{} anchor, {} faces".format(*kinds), start=anchor.start)
    if descent.table is not None and anchor.yardstick is not None:
        loss = float(descent.table.risk(trial.reached.totals[descent.table].vote))
        ending |= {"loss": loss, "yardstick": anchor.yardstick}
    return trial, ending


def find_anchor(own: Descent, scale_free: bool) -> Anchor:
    """The best fair point, with the margins that the draws need and accuracy can spare."""
    descent, first = guide(own, scale_free)
    starts, yardstick = {}, None
    if descent.table is not None:
        starts[BINNED], yardstick = best_rule(descent)
        if is_long(descent, first) or descent.lost(descent.count(first))[0] > descent.slight:
            starts |= shifted(descent)
    optima = first_round(descent, first, starts)
    points = continued(descent, optima)
    start, best = next(iter(points.items()))
    known = Site(descent, best, scale_free and descent is own).measure(descent.draws)
    if descent is not own:  # After a long move every draw lies on a face, and 95% must keep it.
        known = replace(known, depth=max(known.depth, 2))
    point, margins, counts = _with_margins(descent, best, known)
    if descent is not own and _is_tied(descent, best):
        margins, counts = [one / 2 for one in margins], True
    if (table := descent.table) is not None and yardstick is not None:
        # Smoothed rates may have ranked the optima wrongly.
        counts |= is_far_behind(table, float(table.risk(table.real(point[None]).vote)), yardstick)
    if counts:
        start, point = counted(descent, {**points, start: point}, margins)
    route = Route(descent is not own, {name: optima[name] for name in points}, margins, counts)
    point = carried(own, point, scale_free) if route.by_surrogate else point
    return Anchor(point, start, yardstick, route)


def _with_margins(
    descent: Descent, best: np.ndarray, known: Residuals
) -> tuple[np.ndarray, ByGroup, bool]:
    """A point near ``best``, the margins that it can afford, and whether counting must follow."""
    kernels, margins, table = descent.finest, known.margins, descent.table
    point = descend(descent, best, kernels, margins, known.biases)
    if table is not None:
        least, most = descent.risk(best, kernels), descent.slight
        if descent.risk(point, kernels) - least > most:
            # The draws will be confined, and so have about the point's own rates.
            point = descend(descent, best, kernels, margins)
            if (cost := descent.risk(point, kernels) - least) > most:
                margins = [one * most / cost for one in margins]
                point = descend(descent, best, kernels, margins)
    for share in SEARCH.narrowings:
        if _is_clear(descent, point, margins):
            return point, margins, False
        moved = descend(descent, point, kernels.narrowed(share), margins)
        # Narrow kernels have many poor optima. Counting mends a miss more cheaply than those do.
        before, after = (descent.lost(descent.count(one))[0] for one in (point, moved))
        point = moved if after <= before + 2 * descent.slight else point
    return point, margins, table is not None and not _is_clear(descent, point, margins)


def follow(own: Descent, route: Route, scale_free: bool) -> np.ndarray:
    """The anchor that a search would find here, if it made the same choices."""
    descent = surrogate(own) if route.by_surrogate else own
    points = {name: first_look(descent, start) for name, start in route.starts.items()}
    points = continued(descent, points, route.margins)
    point = next(iter(points.values()))
    if route.counts:
        point = counted(descent, points, route.margins)[1]
    return carried(own, point, scale_free) if route.by_surrogate else point


def _is_tied(descent: Descent, point: np.ndarray) -> bool:
    """Whether many rows share a score. A frequency counts, but not the weight of a sampled row."""
    table = descent.table
    assert table is not None
    n = table.sizes.sum() if table.whole is None else len(table.rows)
    return bool(len(np.unique(table.rows.scores(point))) < SEARCH.distinct * n)


def _is_clear(descent: Descent, point: np.ndarray, margins: ByGroup) -> bool:
    """Whether the real values keep a quarter of their margins, without which no draw has room."""
    reached = descent.count(point)
    pairs = zip(descent.requirements, margins, strict=True)
    return not any(overshoot(one, reached.values(one)[0], margin / 4) for one, margin in pairs)
