"""The search for one convex set whose projected draws keep the promise in real rates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fairbayes._constraints.convex_set import ConvexSet, intersection
from fairbayes._constraints.promise import Outcome, triviality
from fairbayes._constraints.requirements import Requirement
from fairbayes._projection.anchor import Anchors, Linearised, linearise
from fairbayes._projection.fallback import Candidates
from fairbayes._projection.nearest import nearest
from fairbayes._projection.norms import Norm, at_one_radius, posterior_norm
from fairbayes._projection.placement import (
    Chart,
    Confinement,
    Faces,
    gap_faces,
    joined,
    steering_face,
)
from fairbayes._projection.polyhedral import Polyhedron
from fairbayes.errors import ProjectionError

_PILOT_DRAWS = 400
# Each stage: how near the anchor the draws are confined, and the kernel's least width.
_STAGES = ((np.inf, 0.1), (0.5, 0.05), (0.15, 0.03), (0.05, 0.02), (0.015, 0.01))
_ROUNDS = 3
_FIRST_DEPTH = 1.2
LOG = False


@dataclass(frozen=True, eq=False)
class Trial:
    """A set, the draws projected onto it, and what they really do."""

    convex_set: ConvexSet
    theta: np.ndarray
    outcome: Outcome
    collapsed: bool

    @property
    def kept(self) -> bool:
        return not self.collapsed and self.outcome.kept


def collapsed_draws(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which draws lost their direction by being projected to 0."""
    return np.linalg.norm(after, axis=1) < 1e-7 * np.linalg.norm(before, axis=1)


class Calibration:
    """Finds the set. See :meth:`run`."""

    def __init__(
        self,
        needs: list[Requirement],
        theta: np.ndarray,
        fixed: ConvexSet,
        norm: Norm,
        scale_free: bool,
        start: Outcome,
    ) -> None:
        self.needs, self.theta, self.fixed, self.norm = needs, theta, fixed, norm
        self.scale_free, self.start = scale_free, start
        self.draws = at_one_radius(theta) if scale_free else theta
        self.spread = norm if norm.name == "posterior" else posterior_norm(theta, scale_free)
        most = _PILOT_DRAWS // 4 if fixed._curved else _PILOT_DRAWS
        self.pilot = theta[np.unique(np.linspace(0, len(theta) - 1, most).astype(int))]
        self.anchors = Anchors(needs, self.draws, norm, fixed)
        self.candidates = Candidates(needs, fixed)
        self.collapses = False

        self.chart = Chart.at(self.anchors.centre, norm, scale_free)
        self.scatter = self.draws
        self.lines: list[Linearised] = []
        self.biases = [np.zeros(len(need.groups)) for need in needs]
        self.noises = [np.zeros(len(need.groups)) for need in needs]
        self.rooms = [0.0 for _ in needs]

    def run(self) -> Trial:
        """The first set that keeps the promise without making the classifier constant."""
        last_resort = None
        for radius, least in _STAGES:
            trial = self._stage(radius, least)
            if trial is not None and not self._trivial(trial):
                return trial
            last_resort = last_resort or trial
        self.candidates.add_shifts(self.anchors.centre, self.chart.anchor)
        trial = self._pinned()
        if trial is not None and not (last_resort and self._trivial(trial)):
            return trial
        if last_resort is not None:
            return last_resort
        if self.collapses and self.candidates.best is not None:
            raise ProjectionError(
                "Some draws point so far from every fair direction that they would be projected "
                "to 0, which is no classifier. The posterior is very wide: raise learning_rate, "
                "use fewer predictors, or loosen the tolerance."
            )
        raise self.candidates.unreachable()

    def _trivial(self, trial: Trial) -> bool:
        return any(
            cells.classifies and triviality(cells, self.start.totals[cells], totals)
            for cells, totals in trial.outcome.totals.items()
        )

    def _margins(self, depth: float) -> list[np.ndarray]:
        return [
            np.minimum(depth * noise, 0.999 * room)
            for noise, room in zip(self.noises, self.rooms, strict=True)
        ]

    def _gap_faces(self, depth: float) -> Faces:
        parts = zip(self.needs, self.lines, self.biases, self._margins(depth), strict=True)
        return joined(*(gap_faces(*part) for part in parts))

    def _widths(self, least: float) -> dict:
        tables = dict.fromkeys(need.cells for need in self.needs)
        anchor = self.chart.anchor
        return {cells: cells.smoothed.widths(anchor, self.scatter, least) for cells in tables}

    def _stage(self, radius: float, least: float) -> Trial | None:
        """Place the anchor and its faces until they agree with the real rates, then move the faces."""
        for number in range(_ROUNDS):
            widths = self._widths(least)
            if self.lines:
                # Keep what is known of the real values at the old anchor under the new widths.
                now = linearise(self.needs, self.chart.anchor, widths)
                self.biases = [
                    bias + old.values - new.values if number else 0 * bias
                    for bias, old, new in zip(self.biases, self.lines, now, strict=True)
                ]
            anchor = self.anchors.solve(
                self.chart.anchor, widths, self.biases, self._margins(_FIRST_DEPTH)
            )
            self.chart = Chart.at(anchor, self.norm, self.scale_free)
            self.lines = linearise(self.needs, anchor, widths)
            faces = self._gap_faces(_FIRST_DEPTH)
            A, b = self.fixed._flat()
            touching = joined(faces, (A, b - A @ anchor))
            others = steering_face(
                anchor, self.anchors.centre, touching, self.norm, self.anchors.unit
            )
            if np.isfinite(radius):
                box = Confinement(self.needs, anchor, widths, self.spread).faces(radius)
                others = joined(others, box)
            # An anchor that fell short of the faces must still lie in the set.
            trial = self._try(joined((faces[0], np.maximum(faces[1], 0)), others), self.pilot)
            if trial is None:
                return None
            self._learn(trial)
            if LOG:
                print(
                    radius,
                    "dist",
                    self.norm(anchor - self.anchors.centre).round(1),
                    "short",
                    trial.outcome.binding(trial.outcome.shortfalls.max(0)).__round__(4),
                    "anchor",
                    (-faces[1].min()).round(4),
                    "noise",
                    max(n.max() for n in self.noises).round(4),
                    "risk",
                    self.needs[0]
                    .cells.risk(trial.outcome.totals[self.needs[0].cells].vote)
                    .round(4),
                )
        found = self._move(others, self.pilot, _FIRST_DEPTH, 6)
        if found is not None and len(self.pilot) < len(self.theta):
            found = self._move(others, self.theta, found[0], 8)
        return None if found is None else found[1]

    def _learn(self, trial: Trial) -> None:
        """Measure how the real values sit around the linearised ones."""
        offsets = self.chart.offsets(trial.theta)
        self.scatter = offsets
        for j, (need, line) in enumerate(zip(self.needs, self.lines, strict=True)):
            real = trial.outcome.values(need)
            residuals = np.nan_to_num(
                real[:-2] - line.values - offsets @ line.slopes.T, posinf=0, neginf=0
            )
            self.biases[j] = residuals.mean(axis=0)
            self.rooms[j] = need.room(np.nan_to_num(real[-2]))
            self.noises[j] = np.maximum(residuals.std(axis=0), 0.002 * self.rooms[j] + 1e-12)

    def _deeper(self, outcome: Outcome) -> float:
        """About how much deeper the faces must go; below 0, how far they can come back."""
        misses = []
        for need, noise in zip(self.needs, self.noises, strict=True):
            values = outcome.values(need)
            excess = need.ratio * values.max(axis=1) - values.min(axis=1) - need.gap
            misses.append(
                excess / (need.ratio * noise[values.argmax(axis=1)] + noise[values.argmin(axis=1)])
            )
        return outcome.binding(np.nan_to_num(np.max(misses, axis=0), nan=1e3, posinf=1e3))

    def _move(
        self, others: Faces, theta: np.ndarray, depth: float, tries: int
    ) -> tuple[float, Trial] | None:
        """The shallowest depth found at which ``theta`` keeps the promise, and its trial."""
        deepest = max(
            float(room / noise.min()) for room, noise in zip(self.rooms, self.noises, strict=True)
        )
        short, enough, found = -np.inf, np.inf, None
        for number in range(tries):
            depth = min(depth, deepest)
            trial = self._try(joined(self._gap_faces(depth), others), theta)
            if trial is None:
                if not np.isfinite(short):
                    break
                depth = deepest = (short + depth) / 2
                continue
            step = self._deeper(trial.outcome)
            if LOG:
                print(
                    "  move",
                    len(theta),
                    round(depth, 2),
                    round(step, 2),
                    trial.kept,
                    round(deepest, 1),
                )
            if trial.kept:
                enough, found = depth, (depth, trial)
                if step > -0.1:
                    break
            else:
                short = depth
                if depth >= deepest:
                    break
            if enough - short < 0.1:
                break
            depth += step * 1.5**number + 0.04 * 2**number * (not trial.kept) + 0.03
            if not short < depth < enough:
                depth = (
                    (short + enough) / 2
                    if np.isfinite(short + enough)
                    else min(enough, deepest) - 0.1
                )
        return found

    def _try(self, faces: Faces, theta: np.ndarray) -> Trial | None:
        """Project ``theta`` and count. None if the faces leave no point."""
        size = theta.shape[1]
        own = ConvexSet._of(*self.chart.absolute(faces), "")
        convex_set = intersection([self.fixed, own], size)
        projected, verified = Polyhedron(*convex_set._flat(), self.norm).project(theta)
        if verified.mean() < 0.9:
            return None
        if convex_set._curved or not verified.all():
            try:
                projected = nearest(theta, convex_set, self.norm, typical=self.theta)
            except (ValueError, ProjectionError):
                return None
        collapsed = self.scale_free and bool(collapsed_draws(theta, projected).any())
        self.collapses |= collapsed
        outcome = Outcome.of(self.needs, projected)
        if not collapsed:
            self.candidates.add(projected, outcome)
        return Trial(convex_set, projected, outcome, collapsed)

    def _pinned(self) -> Trial | None:
        """Confine the draws ever closer to the best single classifier that was really fair.

        Decisions are constant near a point, so this keeps the promise whenever there is one.
        """
        if self.candidates.best is None:
            return None
        self.chart = Chart.at(self.candidates.best, self.norm, self.scale_free)
        box = Confinement(self.needs, self.chart.anchor, self._widths(0.02), self.spread)
        for radius in 0.1 * 0.3 ** np.arange(16):
            if LOG:
                print("pin", radius)
            faces = box.faces(radius)
            others = steering_face(
                self.chart.anchor, self.anchors.centre, faces, self.norm, self.anchors.unit
            )
            for theta in (self.pilot, self.theta):
                trial = self._try(joined(faces, others), theta)
                if trial is None or not trial.kept:
                    break
            else:
                return trial
        return None
