"""The faces of a calibrated set around its anchor."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._convex.norms import Norm
from fairbayes._fairness.pairs import all_pairs
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search.anchor import ANCHOR, Linearised, Widths

Faces = tuple[np.ndarray, np.ndarray]
"""``(A, room)``: the faces A (theta - anchor) <= room."""


@dataclass(frozen=True)
class PlacementSettings:
    """A *depth* is how many of its own noises each group keeps clear of the tolerance.

    A *radius* is in posterior standard deviations.
    """

    # Few draws stray by more than three noises, so an anchor any deeper would only cost accuracy.
    most_depth: int = 3
    # Margins stop short of all the room, where opposite faces would meet.
    most_room: float = 0.9
    # The least noise, as a share of the room, so that a finite depth moves even a quiet group's
    # faces.
    least_noise: float = 0.002
    # Above a noise of about 1 room, too many draws stray wherever the faces lie.
    most_crowding: float = 1.3
    # Where only the vote is held, the draws' noise counts for at most this share of the room.
    most_vote_noise: float = 0.6
    # Beyond this many groups, faces for every pair would swamp the solver.
    most_paired_groups: int = 16
    # A draw is divided by at least this share of the mean level, or one at right angles to the
    # anchor would lie infinitely far off and swamp the residuals.
    least_chart_level: float = 0.2
    # Faces within this depth of the shallowest that would do have moved no further than needed.
    slack: float = 0.25
    # Rows far from the cut keep this share of the mean slope, since a long move flips them too.
    far_row_slope: float = 1e-3
    # Faces beyond this radius would stop almost no draw, and are left out.
    farthest_face: int = 5


PLACEMENT = PlacementSettings()


def joined(*faces: Faces) -> Faces:
    return np.vstack([A for A, _ in faces]), np.concatenate([room for _, room in faces])


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates around the anchor. For a scale-free loss a whole ray is one point of the chart.

    ``level`` is then the linear function that is 1 at the anchor, and by which a draw is divided.
    """

    anchor: np.ndarray
    level: np.ndarray | None

    @classmethod
    def at(cls, anchor: np.ndarray, norm: Norm, scale_free: bool) -> Chart:
        if not scale_free or not anchor.any():
            return cls(anchor, None)
        whitened = norm.inverse @ anchor
        return cls(anchor, whitened @ norm.inverse / (whitened @ whitened))

    def offsets(self, theta: np.ndarray) -> np.ndarray:
        """Each draw's place relative to the anchor."""
        if self.level is not None:
            levels = theta @ self.level
            least = PLACEMENT.least_chart_level * np.abs(levels).mean() or 1.0
            theta = theta / np.maximum(levels, least)[:, None]
        return theta - self.anchor

    def absolute(self, faces: Faces) -> Faces:
        """The same faces as ``A theta <= b``; for a scale-free loss they pass through 0."""
        A, room = faces
        b = room + A @ self.anchor
        if self.level is None:
            return A, b
        return A - np.outer(b, self.level), np.zeros(len(b))


def _gap_faces(
    requirement: Requirement, line: Linearised, bias: np.ndarray, margin: np.ndarray
) -> Faces:
    """Where the linearised values meet the requirement, each with its margin to spare."""
    values, (high, low, limit) = line.values + bias, requirement.tolerance.inequality
    upper, lower = high * (values + margin), low * (values - margin)
    rising, falling = high * line.slopes, low * line.slopes
    if len(values) <= PLACEMENT.most_paired_groups:
        first, second = all_pairs(len(values))
        return rising[first] - falling[second], limit - upper[first] + lower[second]
    # Many groups share one band, which takes two faces a group instead of two a pair.
    floor = (lower.min() + upper.max() - limit) / 2
    return np.vstack([rising, -falling]), np.append(floor + limit - upper, lower - floor)


@dataclass(frozen=True, eq=False)
class Residuals:
    """How each group's real value sits around its linearised one, over the projected draws.

    ``depth`` says how many of its own noises each group must keep clear of the tolerance.
    """

    requirements: list[Requirement]
    biases: list[np.ndarray]
    noises: list[np.ndarray]
    rooms: list[float]
    depth: float = 0.0

    @classmethod
    def unknown(cls, requirements: list[Requirement]) -> Residuals:
        zeros = [np.zeros(len(requirement.sizes)) for requirement in requirements]
        return cls(requirements, zeros, [one + 1 for one in zeros], [0.0] * len(requirements))

    @property
    def margins(self) -> list[np.ndarray]:
        parts = zip(self.noises, self.rooms, strict=True)
        return [np.minimum(self.depth * noise, PLACEMENT.most_room * room) for noise, room in parts]

    @property
    def crowded(self) -> bool:
        """Whether some pair of groups is too noisy for the tolerance, wherever the faces lie."""
        parts = zip(self.noises, self.rooms, strict=True)
        return any(np.hypot(*np.sort(n)[-2:]) > PLACEMENT.most_crowding * room for n, room in parts)

    def faces(self, lines: list[Linearised], give: float = 0.0) -> Faces:
        """The faces that keep the margins. None passes the anchor by more than ``give`` noises."""
        made = []
        for requirement, line, bias, margin, noise in zip(
            self.requirements, lines, self.biases, self.margins, self.noises, strict=True
        ):
            A, room = _gap_faces(requirement, line, bias, margin)
            shallower = _gap_faces(
                requirement, line, bias, margin - np.minimum(give * noise, margin)
            )[1]
            made.append((A, room - np.minimum(shallower, 0)))
        return joined(*made)

    def renewed(self, lines: list[Linearised], offsets: np.ndarray, reached: Reached) -> Residuals:
        """What draws at these ``offsets`` from the anchor show, on the faces that these gave."""
        found = Residuals(self.requirements, [], [], [], self.depth)
        for requirement, line in zip(self.requirements, lines, strict=True):
            real = reached.values(requirement)[:-2]
            real = np.where(np.isfinite(real), real, line.values)
            residuals = real - line.values - offsets @ line.slopes.T
            found.biases.append(residuals.mean(axis=0))
            found.rooms.append(requirement.room(np.median(real, axis=0)))
            least = PLACEMENT.least_noise * found.rooms[-1] + 1e-12
            most = (
                np.inf if requirement.binds_draws else PLACEMENT.most_vote_noise * found.rooms[-1]
            )
            found.noises.append(np.clip(residuals.std(axis=0), least, most))
        # Had the biases been known, the faces would have stopped each draw that much sooner.
        step = found.deeper(reached, self.biases)
        return found.moved(min(step, PLACEMENT.most_depth - self.depth))

    def moved(self, step: float) -> Residuals:
        return replace(self, depth=float(np.clip(self.depth + step + PLACEMENT.slack / 2, 0, 1e3)))

    def deeper(self, reached: Reached, assumed: list[np.ndarray]) -> float:
        """How much deeper to go than faces that ``assumed`` some biases; below 0, how much less."""
        misses = []
        for requirement, noise, new, old in zip(
            self.requirements, self.noises, self.biases, assumed, strict=True
        ):
            values = (
                np.nan_to_num(reached.values(requirement), posinf=1e100, neginf=-1e100) - new + old
            )
            inequality = requirement.tolerance.inequality
            excess = inequality.beyond(values.max(axis=1), values.min(axis=1))
            high, low = noise[values.argmax(axis=1)], noise[values.argmin(axis=1)]
            misses.append(excess / (inequality.high * high + inequality.low * low))
        return reached.binding(np.array(misses))


class Confinement:
    """Pairs of faces that keep draws near the anchor, where one linearisation is enough.

    They are tightest along the directions that flip the rows which move a rate most: those of
    small cells, near the decision boundary. Directions that flip none stay free.
    """

    def __init__(
        self,
        requirements: list[Requirement],
        anchor: np.ndarray,
        widths: Widths,
        spread: Norm,
    ) -> None:
        influence = np.zeros((len(anchor), len(anchor)))
        for cells, width in widths.items():
            own = [requirement for requirement in requirements if requirement.cells is cells]
            step = sum((requirement.steps**2).sum(axis=0) for requirement in own)
            smoothed = cells.smoothed
            slopes = np.abs(smoothed.steps(anchor, ANCHOR.near_cut_widening * width)[2])
            weights = (
                smoothed.weights
                * np.asarray(step)[smoothed.codes]
                * (slopes + PLACEMENT.far_row_slope * slopes.mean() + 1e-100)
            )
            whitened = smoothed.X @ spread.root
            gram = (whitened.T * weights) @ whitened
            influence += gram / (np.trace(gram) or 1.0)
        strengths, axes = np.linalg.eigh(influence)
        matters = strengths > 1e-14 * strengths[-1]
        self.normals = axes.T[matters] @ spread.inverse
        self.reach = np.sqrt(strengths[-1] / strengths[matters])

    def faces(self, radius: float) -> Faces:
        """At ``radius`` posterior standard deviations along the tightest direction."""
        near = radius * self.reach < PLACEMENT.farthest_face
        normals, room = self.normals[near], radius * self.reach[near]
        return np.vstack([normals, -normals]), np.tile(room, 2)
