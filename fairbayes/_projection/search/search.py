"""The search for one convex set whose projected draws keep the promise in real rates.

It first settles on an anchor: one classifier that is really fair. The faces are then placed around
it, and decide how much of the posterior's spread is kept. So the noise of the draws, on which the
faces depend, hardly changes the decisions.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fairbayes._convex.norms import Norm, at_one_radius, posterior_norm
from fairbayes._convex.region import Region
from fairbayes._projection.promise import triviality
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search import tuning
from fairbayes._projection.search.anchor import Anchors
from fairbayes._projection.search.candidates import Candidates
from fairbayes._projection.search.placement import Confinement, Residuals, joined
from fairbayes._projection.search.stand_in import stand_in
from fairbayes._projection.search.trial import Site, Trial


def find_set(
    needs: list[Requirement],
    aims: Sequence[Requirement],
    theta: np.ndarray,
    fixed: Region,
    norm: Norm,
    scale_free: bool,
) -> tuple[Trial, str]:
    """A set within ``fixed`` that keeps ``needs`` near ``aims``, and the stages that gave it."""
    own = Anchors(needs, aims, at_one_radius(theta) if scale_free else theta, norm, fixed)
    pilot, (guide, carried) = _some(theta, fixed), stand_in(own, scale_free)
    steady = guide is not own
    candidates = Candidates(guide, scale_free and not steady)
    anchor, known, stage = _anchor(candidates, _some(guide.draws, fixed), steady)
    stage += " from the stand-in" if steady else ""
    site = Site(own, carried(anchor), scale_free, firm=steady)
    known = site.measure(known, pilot)
    if trial := _moved(site, known, theta):
        return trial, f"{stage}, open faces"
    if trial := _confined(site, known, pilot, theta):
        return trial, f"{stage}, confining faces"
    raise candidates.unreachable()


def _some(theta: np.ndarray, fixed: Region) -> np.ndarray:
    most = tuning.CURVED_PILOT_DRAWS if fixed.curved else tuning.PILOT_DRAWS
    return theta[np.unique(np.linspace(0, len(theta) - 1, most).astype(int))]


def _anchor(
    candidates: Candidates, pilot: np.ndarray, steady: bool
) -> tuple[np.ndarray, Residuals, str]:
    """A point that is really fair, with the margin that the draws need and accuracy can spare.

    Only ``steady`` draws, which no seed changes, are trusted to choose among rough local optima.
    """
    anchors = candidates.anchors
    anchor, known = anchors.first, Residuals.unknown(anchors.needs)
    for _ in range(tuning.ROUNDS):
        before, known = anchor, Site(anchors, anchor, candidates.scale_free).measure(known, pilot)
        anchor = anchors.solve(anchor, known.biases, known.margins)
        if anchors.norm(anchor - before) < anchors.unit:
            break
    granted = 1.0
    if anchors.waste(anchors.first, anchor) > 1:
        bare = anchors.solve(anchor, known.biases)
        if (waste := anchors.waste(bare, anchor)) > 1:
            granted = max(1 / waste, tuning.SPARE)
            margins = [granted * one for one in known.margins]
            anchor = anchors.solve(bare, known.biases, margins)
            if steady:  # The draws will be confined, so narrower kernels describe them.
                finer = anchors.rescaled(tuning.CONFINED_WIDTH).solve(anchor, (), margins)
                anchor = finer if anchors.waste(anchor, finer) < 1 else anchor
    # The draws of a 0-1 posterior have already weighed every row's own decision.
    polish = known.crowded and not candidates.scale_free
    asked = max(m.max() / (room or 1.0) for m, room in zip(known.margins, known.rooms, strict=True))
    least = min(tuning.SPARE / 2, asked / 4)
    stage, done = "smooth anchor", not polish and candidates.add(anchor[None], least)
    for number, share in enumerate(() if done else tuning.NARROWINGS):
        spare = max(min(granted * share, asked), 2 * least, number * tuning.SPARE / 5)
        anchor = anchors.sharpened(anchor, share, spare, polish)
        stage, done = "sharpened anchor", candidates.add(anchor[None], least)
        if done:
            break
    # Rates near 0 or 1 are nearly equal, which can trap a gradient at a constant classifier.
    ends, table = (anchors.centre[None], anchor[None]), anchors.table
    trapped = table is not None and triviality(table, *map(table.real, ends))
    if trapped or not candidates.has_fair or (known.crowded and steady):
        return candidates.find(anchor, anchors.solve(anchors.centre)), known, "counted anchor"
    return anchor if done else candidates.best, known, stage


def _moved(site: Site, known: Residuals, theta: np.ndarray) -> Trial | None:
    """Move the faces until all the draws keep the promise, and no further."""
    steering, found, previous = site.steered(known.faces(site.lines)), None, np.inf
    for number in range(0 if known.crowded else tuning.MOST_MOVES):
        A, room = known.faces(site.lines, tuning.MOST_GIVE)
        trial = site.attempt((steering[0], np.append(room, steering[1][len(A) :])), theta)
        if trial is None:
            break
        step = known.deeper(trial.reached, known.biases)
        found = trial if trial.kept else found
        if step == previous or (step > -tuning.SLACK and trial.kept):
            break
        previous, known = step, known.moved(step * (1 + number / 2))  # Draws follow only in part.
    return found


def _confined(site: Site, known: Residuals, pilot: np.ndarray, theta: np.ndarray) -> Trial | None:
    """Hold the draws ever closer to the anchor. Near enough, they all decide as it does."""
    anchors = site.anchors
    spread = posterior_norm(anchors.draws, site.scale_free)
    box = Confinement(anchors.needs, site.chart.anchor, anchors.widths, spread)
    for radius in tuning.RADII:
        faces = site.steered(joined(known.faces(site.lines), box.faces(radius)))
        trial = site.attempt(faces, pilot)
        if trial and trial.kept and len(pilot) < len(theta):
            trial = site.attempt(faces, theta)
        if trial and trial.kept:
            return trial
    return None
