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
from fairbayes._projection.cautions import small_cells
from fairbayes._projection.guarantee import Ending, Reached
from fairbayes._projection.requirements import Requirement, named
from fairbayes._projection.search.anchor import (
    BINNED,
    CENTRE,
    STARTS,
    continued,
    counted,
    first_look,
    first_round,
)
from fairbayes._projection.search.binned import yardstick
from fairbayes._projection.search.conflict import unreachable
from fairbayes._projection.search.descent import ByGroup, Descent, overshoot
from fairbayes._projection.search.placement import Residuals
from fairbayes._projection.search.surrogate import carried, guide, is_long, surrogate
from fairbayes._projection.search.trial import Site, Trial
from fairbayes.errors import UnreachableToleranceError


@dataclass(frozen=True)
class SearchSettings:
    """Of the margins that the anchor leaves for the draws."""

    # Margins may cost a 0-1 loss of this over the root of the rows, under half its standard error.
    # Past that they shrink, and the draws are confined instead.
    waste: float = 0.2
    # With fewer distinct scores than this share of the rows, rates move in large steps, and
    # counting them finds a better point than a gradient can.
    distinct: float = 0.6
    # A move changes the real rates' difference from the smoothed ones, so a correction can miss.
    corrections: int = 3


SEARCH = SearchSettings()


class Route(NamedTuple):
    """The choices that a search made, by which it can be repeated on reweighted rows.

    ``starts`` are those that led to distinct optima. ``counts`` says whether it ended by counting.
    """

    by_surrogate: bool
    starts: tuple[str, ...]
    margins: ByGroup
    counts: bool


class Anchor(NamedTuple):
    """The best classifier found, which is really fair if any was, and how it was reached."""

    theta: np.ndarray
    start: str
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
    if (trial := site.place(theta)) is None:
        raise UnreachableToleranceError(
            f"A single model keeps {named(requirements)} on the training rows, but the draws "
            f"around it do not. Loosen the tolerance. {small_cells(requirements)}".strip()
        )
    ending = Ending(start=anchor.start)
    if (table := descent.table) is not None:
        ending["loss"] = float(table.risk(trial.reached.totals[table].vote))
        if (risk := yardstick(descent)) is not None:
            ending["yardstick"] = risk
    return trial, ending


def find_anchor(own: Descent, scale_free: bool) -> Anchor:
    """The best fair point, with the margins that the draws need and accuracy can spare."""
    descent, first = guide(own, scale_free)
    is_far = descent is not own or is_long(own, first)
    optima = first_round(descent, first, STARTS if is_far else (CENTRE, BINNED))
    points = continued(descent, optima)
    start, best = next(iter(points.items()))
    known = Site(descent, best, scale_free and descent is own).measure(descent.draws)
    if descent is not own:  # After a long move every draw lies on a face, and 95% must keep it.
        known = replace(known, depth=max(known.depth, 2))
    point, margins, counts = _with_margins(descent, best, known)
    if descent is not own and _is_tied(descent, best):
        margins, counts = [one / 2 for one in margins], True
    if counts:
        start, point = counted(descent, {**points, start: point}, margins)
    route = Route(descent is not own, tuple(optima), margins, counts)
    return Anchor(carried(own, point, scale_free) if route.by_surrogate else point, start, route)


def _with_margins(
    descent: Descent, best: np.ndarray, known: Residuals
) -> tuple[np.ndarray, ByGroup, bool]:
    """A point near ``best``, the margins that it can afford, and whether counting must follow."""
    kernels, margins, table = descent.finest, known.margins, descent.table
    point = descent.solve(best, kernels, margins, known.biases)
    if table is not None:
        n, least = table.sizes.sum(), descent.risk(best, kernels)[0]
        most = SEARCH.waste * n**0.5
        if descent.risk(point, kernels)[0] - least > most:
            # The draws will be confined, and so have about the point's own rates.
            point = descent.solve(best, kernels, margins)
            if (cost := descent.risk(point, kernels)[0] - least) > most:
                margins = [one * most / cost for one in margins]
                point = descent.solve(best, kernels, margins)
    for _ in range(SEARCH.corrections):
        if _is_clear(descent, point, margins):
            return point, margins, False
        point = descent.solve(point, kernels, margins)
    return point, margins, table is not None and not _is_clear(descent, point, margins)


def follow(own: Descent, route: Route, scale_free: bool) -> np.ndarray:
    """The anchor that a search would find here, if it made the same choices."""
    descent = surrogate(own) if route.by_surrogate else own
    points = continued(descent, first_round(descent, first_look(descent), route.starts))
    if route.counts:
        point = counted(descent, points, route.margins)[1]
    else:
        point = descent.solve(next(iter(points.values())), descent.finest, route.margins)
    return carried(own, point, scale_free) if route.by_surrogate else point


def _is_tied(descent: Descent, point: np.ndarray) -> bool:
    """Whether many rows share a score. A frequency counts, but not the weight of a sampled row."""
    table = descent.table
    assert table is not None
    n = table.sizes.sum() if table.whole is None else len(table.rows)
    return bool(len(np.unique(table.rows.scores(point))) < SEARCH.distinct * n)


def _is_clear(descent: Descent, point: np.ndarray, margins: ByGroup) -> bool:
    """Whether the real values keep a quarter of their margins, without which no draw has room."""
    reached = Reached.of(descent.requirements, point[None])
    pairs = zip(descent.requirements, margins, strict=True)
    return not any(overshoot(one, reached.values(one)[0], margin / 4) for one, margin in pairs)
