"""The search for one convex set whose projected draws keep the guarantee in real rates.

It first settles on an anchor: one classifier that is really fair. The faces are then placed around
it, and decide how much of the posterior's spread is kept. So the noise of the draws, on which the
faces depend, hardly changes the decisions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairbayes._convex.norms import Norm, at_one_radius, posterior_norm
from fairbayes._convex.region import Region
from fairbayes._projection.cautions import triviality
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search.anchor import ANCHOR, Anchors
from fairbayes._projection.search.placement import PLACEMENT, Confinement, Residuals, joined
from fairbayes._projection.search.shortlist import SHORTLIST, Shortlist
from fairbayes._projection.search.surrogate import surrogate
from fairbayes._projection.search.trial import Site, Trial


@dataclass(frozen=True)
class SearchSettings:
    """Of the stages. A *step* is the change of depth that the real rates ask for."""

    # Enough to leave 20 draws beyond the guaranteed 95%. Each round projects and counts them all.
    pilot_draws: int = 400
    # On a curved set each draw costs a call to cvxpy.
    curved_pilot_draws: int = 100
    # Each round measures the biases and noises, which a new anchor changes.
    rounds: int = 2
    # The shares of their width to which kernels narrow, until the anchor's real rates are fair.
    narrowings: tuple[float, ...] = (0.5, 0.35, 0.25, 0.15, 0.1)
    # Each move projects and counts every draw.
    most_moves: int = 5
    # The depth by which faces may pass the anchor, before the draws are confined instead.
    most_give: float = 0.5
    # The radii that confine the draws, falling ever faster to about 2e-9.
    radii: tuple[float, ...] = tuple(0.6 ** (np.cumsum(1 + np.arange(15) / 4) - 1))


SEARCH = SearchSettings()


def find_set(
    requirements: list[Requirement],
    targets: Sequence[Requirement],
    theta: np.ndarray,
    fixed: Region,
    norm: Norm,
    scale_free: bool,
) -> tuple[Trial, str]:
    """A set within ``fixed`` that keeps the requirements near the targets, and its stages."""
    own = Anchors(requirements, targets, at_one_radius(theta) if scale_free else theta, norm, fixed)
    pilot, (guide, carried) = _some(theta, fixed), surrogate(own, scale_free)
    steady = guide is not own
    shortlist = Shortlist(guide, scale_free and not steady)
    anchor, known, stage = _anchor(shortlist, _some(guide.draws, fixed), steady)
    stage += " from the surrogate" if steady else ""
    site = Site(own, carried(anchor), scale_free, firm=steady)
    known = site.measure(known, pilot)
    if trial := _moved(site, known, theta):
        return trial, f"{stage}, open faces"
    if trial := _confined(site, known, pilot, theta):
        return trial, f"{stage}, confining faces"
    raise shortlist.unreachable()


def _some(theta: np.ndarray, fixed: Region) -> np.ndarray:
    most = SEARCH.curved_pilot_draws if fixed.curved else SEARCH.pilot_draws
    return theta[np.unique(np.linspace(0, len(theta) - 1, most).astype(int))]


def _anchor(
    shortlist: Shortlist, pilot: np.ndarray, steady: bool
) -> tuple[np.ndarray, Residuals, str]:
    """A point that is really fair, with the margin that the draws need and accuracy can spare.

    Only ``steady`` draws, which no seed changes, are trusted to choose among rough local optima.
    """
    anchors = shortlist.anchors
    anchor, known = anchors.first, Residuals.unknown(anchors.requirements)
    for _ in range(SEARCH.rounds):
        before, known = anchor, Site(anchors, anchor, shortlist.scale_free).measure(known, pilot)
        anchor = anchors.solve(anchor, known.biases, known.margins)
        if anchors.norm(anchor - before) < anchors.unit:
            break
    granted = 1.0
    if anchors.waste(anchors.first, anchor) > 1:
        bare = anchors.solve(anchor, known.biases)
        if (waste := anchors.waste(bare, anchor)) > 1:
            granted = max(1 / waste, SHORTLIST.spare)
            margins = [granted * one for one in known.margins]
            anchor = anchors.solve(bare, known.biases, margins)
            if steady:  # The draws will be confined, so narrower kernels describe them.
                finer = anchors.rescaled(ANCHOR.confined_width).solve(anchor, (), margins)
                anchor = finer if anchors.waste(anchor, finer) < 1 else anchor
    # The draws of a 0-1 posterior have already weighed every row's own decision.
    polish = known.crowded and not shortlist.scale_free
    asked = max(m.max() / (room or 1.0) for m, room in zip(known.margins, known.rooms, strict=True))
    least = min(SHORTLIST.spare / 2, asked / 4)
    stage, done = "smooth anchor", not polish and shortlist.add(anchor[None], least)
    for number, share in enumerate(() if done else SEARCH.narrowings):
        spare = max(min(granted * share, asked), 2 * least, number * SHORTLIST.spare / 5)
        anchor = anchors.sharpened(anchor, share, spare, polish)
        stage, done = "sharpened anchor", shortlist.add(anchor[None], least)
        if done:
            break
    # Rates near 0 or 1 are nearly equal, which can trap a gradient at a constant classifier.
    ends, table = (anchors.centre[None], anchor[None]), anchors.table
    trapped = table is not None and triviality(table, *map(table.real, ends))
    if trapped or not shortlist.has_fair or (known.crowded and steady):
        return shortlist.find(anchor, anchors.solve(anchors.centre)), known, "counted anchor"
    return anchor if done else shortlist.best, known, stage


def _moved(site: Site, known: Residuals, theta: np.ndarray) -> Trial | None:
    """Move the faces until all the draws keep the guarantee, and no further."""
    steering, found, previous = site.steered(known.faces(site.lines)), None, np.inf
    for number in range(0 if known.crowded else SEARCH.most_moves):
        A, room = known.faces(site.lines, SEARCH.most_give)
        trial = site.attempt((steering[0], np.append(room, steering[1][len(A) :])), theta)
        if trial is None:
            break
        step = known.deeper(trial.reached, known.biases)
        found = trial if trial.kept else found
        if step == previous or (step > -PLACEMENT.slack and trial.kept):
            break
        previous, known = step, known.moved(step * (1 + number / 2))  # Draws follow only in part.
    return found


def _confined(site: Site, known: Residuals, pilot: np.ndarray, theta: np.ndarray) -> Trial | None:
    """Hold the draws ever closer to the anchor. Near enough, they all decide as it does."""
    anchors = site.anchors
    spread = posterior_norm(anchors.draws, site.scale_free)
    box = Confinement(anchors.requirements, site.chart.anchor, anchors.widths, spread)
    for radius in SEARCH.radii:
        faces = site.steered(joined(known.faces(site.lines), box.faces(radius)))
        trial = site.attempt(faces, pilot)
        if trial and trial.kept and len(pilot) < len(theta):
            trial = site.attempt(faces, theta)
        if trial and trial.kept:
            return trial
    return None
