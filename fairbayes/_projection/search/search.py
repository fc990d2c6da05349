"""The search for one convex set whose projected draws keep the promise in real rates.

1. Find an anchor that meets the smoothed requirements, and linearise them there.
2. Project a pilot sample of the draws, and measure how their real values sit around the linearised
   ones: a bias and a noise for each group. Place the anchor again, knowing those.
3. Move the faces until all the draws keep the promise, and no further.
4. If the noise leaves no room, confine the draws nearer to the anchor, and start again.
5. If the real rates are too rough even for that, search for one really fair classifier, and
   confine the draws around it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm, at_one_radius, posterior_norm
from fairbayes._convex.polyhedral import Polyhedron
from fairbayes._convex.region import Region, intersection
from fairbayes._projection.promise import Reached, triviality
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search import tuning
from fairbayes._projection.search.anchor import Anchors, Widths, linearise
from fairbayes._projection.search.candidates import Candidates
from fairbayes._projection.search.placement import (
    Chart,
    Confinement,
    Faces,
    Placement,
    Residuals,
    joined,
    steering_face,
)
from fairbayes.errors import ConstraintError, ProjectionError


@dataclass(frozen=True, eq=False)
class Trial:
    """A set, the draws projected onto it, and what they really do."""

    region: Region
    theta: np.ndarray
    reached: Reached
    kept: bool


def collapsed_draws(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which draws lost their direction by being projected to 0."""
    return np.linalg.norm(after, axis=1) < tuning.COLLAPSED_LENGTH * np.linalg.norm(before, axis=1)


class SetSearch:
    """One search. ``fixed`` holds the other constraints; ``start`` is what is reached on it."""

    def __init__(
        self,
        needs: list[Requirement],
        theta: np.ndarray,
        fixed: Region,
        norm: Norm,
        scale_free: bool,
        start: Reached,
    ) -> None:
        self.needs, self.theta, self.fixed, self.norm = needs, theta, fixed, norm
        self.scale_free, self.start = scale_free, start
        draws = at_one_radius(theta) if scale_free else theta
        self.spread = norm if norm.name == "posterior" else posterior_norm(theta, scale_free)
        most = tuning.CURVED_PILOT_DRAWS if fixed.curved else tuning.PILOT_DRAWS
        self.pilot = theta[np.unique(np.linspace(0, len(theta) - 1, most).astype(int))]
        self.anchors = Anchors(needs, draws, norm, fixed)
        self.scatter = {c: c.smoothed.scatter(self.anchors.centre, draws) for c in start.totals}
        self.candidates = Candidates(self.anchors, scale_free)

    def run(self) -> Trial:
        """The widest set found that keeps the promise without wasting accuracy."""
        widths, cells = self._widths(*tuning.STAGES[0]), self.candidates.table
        trial = self._run_from(self.anchors.first(widths))
        if cells is None or not self._is_trivial(trial):
            return trial
        # Rates near 0 are nearly equal, which can trap the anchor at a constant classifier. So
        # try once more, from the threshold that calls half of the rows positive.
        centre, zeros = self.anchors.centre, [np.zeros(len(need.groups)) for need in self.needs]
        start = centre - np.median(cells.rows.scores(centre)) * self.candidates.lift()
        try:
            other = self._run_from(self.anchors.solve(start, widths, zeros, zeros))
        except (ConstraintError, ProjectionError):
            return trial
        better = not self._is_trivial(other) and other.reached.risk < trial.reached.risk
        return other if better else trial

    def _is_trivial(self, trial: Trial) -> bool:
        cells = self.candidates.table
        assert cells is not None
        return bool(triviality(cells, self.start.totals[cells], trial.reached.totals[cells]))

    def _run_from(self, first: np.ndarray) -> Trial:
        kept, candidates = [], self.candidates
        for radius, least in tuning.STAGES:
            trial = self._stage(first, radius, self._widths(radius, least))
            if trial is not None:
                if self._sound(trial):
                    return trial
                kept.append(trial)
        candidates.search(first, self.spread)
        if candidates.best is None:
            candidates.search(candidates.closest, self.spread)
        if candidates.best is None and candidates.table is None:
            self._equalise(candidates.closest)
        candidates.add_thresholds(self.anchors.centre, first, candidates.closest)
        if candidates.best is not None:
            candidates.search(candidates.best, self.spread)
            kept += self._pinned(candidates.best)
        if kept:
            least_risk = min(kept, key=lambda trial: trial.reached.risk)
            return next((trial for trial in kept if self._sound(trial)), least_risk)
        raise self.candidates.unreachable()

    def _equalise(self, point: np.ndarray) -> None:
        """Offer the candidates a point whose mean predictions are equal, by Newton's method.

        A random search cannot come near enough to one for a tolerance of about 0.
        """
        widths, root = self._widths(*tuning.STAGES[-1]), self.norm.root
        for _ in range(tuning.NEWTON_STEPS):
            reached = Reached.of(self.needs, point[None])
            self.candidates.add(point[None], reached, self.fixed.contains(point[None]))
            misses = np.concatenate([np.diff(reached.values(need)[0]) for need in self.needs])
            lines = linearise(self.needs, point, widths)
            slopes = np.vstack([np.diff(line.slopes, axis=0) for line in lines]) @ root
            if not (np.isfinite(misses).all() and np.isfinite(slopes).all()):
                return
            point = point - root @ np.linalg.lstsq(slopes, misses)[0]

    def _sound(self, trial: Trial) -> bool:
        """Whether the trial is neither all but constant, nor much worse than the best fair point.

        Any posterior trails its own best draw, and the projected one may trail by as much.
        """
        cells = self.candidates.table
        if cells is None:
            return True
        if self._is_trivial(trial):
            return False
        risks = cells.risk(self.start.totals[cells].draws)
        allowed = risks.mean() - risks.min() + tuning.WASTE * cells.usual_cost
        return not self.anchors.weight or trial.reached.risk <= self.candidates.best_risk + allowed

    def _widths(self, radius: float, least: float) -> Widths:
        """Kernels as wide as the confined draws' scatter, which make the best linearisation."""
        share = min(1.0, tuning.SCATTER_PER_RADIUS * radius)
        return {cells: np.hypot(share * scatter, least) for cells, scatter in self.scatter.items()}

    def _place(
        self, start: np.ndarray, radius: float, widths: Widths, known: Residuals, depth: float
    ) -> Placement:
        anchor = self.anchors.solve(start, widths, known.biases, known.margins(depth))
        chart = Chart.at(anchor, self.norm, self.scale_free)
        nothing = np.empty((0, len(anchor))), np.empty(0)
        bare = Placement(chart, linearise(self.needs, anchor, widths), known, nothing, depth)
        A, b = self.fixed.faces
        others = self._steering(anchor, joined(bare.faces(depth), (A, b - A @ anchor)))
        if np.isfinite(radius):
            others = joined(
                others, Confinement(self.needs, anchor, widths, self.spread).faces(radius)
            )
        return replace(bare, others=others)

    def _steering(self, anchor: np.ndarray, faces: Faces) -> Faces:
        return steering_face(anchor, self.anchors.centre, faces, self.norm, self.anchors.unit)

    def _stage(self, anchor: np.ndarray, radius: float, widths: Widths) -> Trial | None:
        """A trial of all the draws that keeps the promise at this radius, if one is found."""
        known, depth = Residuals.unknown(self.needs), tuning.USUAL_DEPTH
        tried: list[tuple[tuple[float, float], Placement, float]] = []
        for number in range(tuning.ROUNDS):
            placement = self._place(anchor, radius, widths, known, depth)
            anchor = placement.chart.anchor
            faces = placement.faces(depth)
            trial = self._try(placement.chart, faces, self.pilot)
            if trial is None:
                break
            known = placement.residuals(trial.theta, trial.reached)
            step = known.deeper(trial.reached)
            if number:
                rank = (0.0, trial.reached.risk) if trial.kept else (1.0, step)
                tried.append((rank, placement, step))
                # Unconfined draws follow the faces when they move; confined ones need a new anchor.
                follow = abs(step) < tuning.SMALL_STEP and not np.isfinite(radius)
                if -tuning.SLACK < step <= 0 or follow:
                    break
                depth = float(
                    np.clip(depth + step * tuning.ROUND_DAMPING, 0, tuning.MOST_ANCHOR_DEPTH)
                )
            if known.crowding > (tuning.MOST_CROWDING if number else tuning.MOST_FIRST_CROWDING):
                break
        if not tried:
            return None
        _, placement, step = min(tried, key=lambda one: one[0])
        depth = (
            placement.depth
            + np.clip(step, -tuning.SMALL_STEP, tuning.SMALL_STEP)
            + tuning.SLACK / 2
        )
        if step <= 0 and np.isfinite(radius):
            depth = placement.depth
        if abs(step) > tuning.SMALL_STEP or np.isfinite(radius) or self.fixed.curved:
            found = self._move(placement, self.pilot, depth)
            if found is None or len(self.pilot) == len(self.theta):
                return None if found is None else found[1]
            depth = found[0]
        found = self._move(placement, self.theta, depth)
        return None if found is None else found[1]

    def _move(
        self, placement: Placement, theta: np.ndarray, depth: float
    ) -> tuple[float, Trial] | None:
        """The shallowest depth found at which ``theta`` keeps the promise, and its trial."""
        deepest, short, enough = placement.known.deepest, -np.inf, np.inf
        found, previous = None, np.nan
        for number in range(tuning.MOST_MOVES):
            depth = min(depth, deepest)
            trial = self._try(placement.chart, placement.faces(depth), theta)
            if trial is None:
                if not np.isfinite(short):
                    break
                depth = deepest = (short + depth) / 2
                continue
            step = placement.known.deeper(trial.reached)
            if trial.kept:
                # Faces that the draws have stopped following have come back far enough.
                if step > -tuning.SLACK or (step == previous and found):
                    return depth, trial
                enough, found = depth, (depth, trial)
            else:
                short = depth
                # Going deeper has stopped helping.
                if not found and step > previous + tuning.MOST_SETBACK:
                    break
            if short >= deepest or enough - short < tuning.DEPTH_RESOLUTION:
                break
            previous = step
            depth += step * tuning.STEP_GROWTH**number + tuning.SLACK / 2
            if not short < depth < enough:
                middle = (short + enough) / 2
                depth = middle if np.isfinite(middle) else short + tuning.DEPTH_RESOLUTION
        return found

    def _try(self, chart: Chart, faces: Faces, theta: np.ndarray) -> Trial | None:
        """Project ``theta`` and count. None if the faces leave no point."""
        A, b = chart.absolute(faces)
        found, least = self._onto(A, b, theta), tuning.LEAST_LEVEL
        if found and chart.level is not None and (found[1] @ chart.level < least).any():
            # A draw that points away from a cone lands on its tip, 0, which is no classifier.
            # With the tip cut off, it lands on a direction inside.
            found = self._onto(np.vstack([A, -chart.level]), np.append(b, -least), theta)
        if found is None:
            return None
        region, projected = found
        lost = collapsed_draws(theta, projected) & self.scale_free
        if lost.all():
            return None
        reached = Reached.of(self.needs, projected)
        self.candidates.add(projected, reached, ~lost)
        return Trial(region, projected, reached, reached.kept and not lost.any())

    def _onto(
        self, A: np.ndarray, b: np.ndarray, theta: np.ndarray
    ) -> tuple[Region, np.ndarray] | None:
        """The fixed set cut by ``A t <= b``, and the draws on it. None if it has no point."""
        if not (np.isfinite(A).all() and np.isfinite(b).all()):
            return None
        region = intersection([self.fixed, Region(A, b, "")], theta.shape[1])
        projected, verified = Polyhedron(*region.faces, self.norm).project(theta)
        allowed = min(tuning.MOST_UNVERIFIED, len(theta) * tuning.MOST_UNVERIFIED_SHARE)
        if np.count_nonzero(~verified) > allowed:
            return None
        if region.curved or not verified.all():
            try:
                projected = nearest(theta, region, self.norm, typical=self.theta)
            except (ConstraintError, ProjectionError):
                return None
        return region, projected

    def _pinned(self, anchor: np.ndarray) -> list[Trial]:
        """Trials that keep the promise by confining the draws ever closer to a really fair point.

        Decisions are constant near a point, so a small enough set always does.
        """
        kept = []
        chart = Chart.at(anchor, self.norm, self.scale_free)
        box = Confinement(self.needs, anchor, self._widths(*tuning.STAGES[-1]), self.spread)
        for radius in tuning.FIRST_PIN_RADIUS * tuning.PIN_RATIO ** np.arange(tuning.PIN_RADII):
            faces = box.faces(radius)
            faces = joined(faces, self._steering(anchor, faces))
            trial = self._try(chart, faces, self.pilot)
            if trial is not None and trial.kept and len(self.pilot) < len(self.theta):
                trial = self._try(chart, faces, self.theta)
            if trial is not None and trial.kept:
                kept.append(trial)
                if self._sound(trial) or len(kept) == tuning.MOST_PINNED:
                    break
        return kept
