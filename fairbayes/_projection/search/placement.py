"""The faces of a calibrated set around its anchor."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space, orth

from fairbayes._convex.norms import Norm, posterior_norm
from fairbayes._fairness.pairs import all_pairs
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search.descent import Descent
from fairbayes._projection.search.kernels import Linearised

Faces = tuple[np.ndarray, np.ndarray]
"""``(A, room)``: the faces A (theta - anchor) <= room."""


@dataclass(frozen=True)
class PlacementSettings:
    """A *depth* is how many of its own noises each group keeps clear of the tolerance.

    A *radius* is in posterior standard deviations.
    """

    # Enough to leave 20 draws beyond the guaranteed 95%. Each try projects and counts them all.
    pilot_draws: int = 400
    # Few draws stray by more than three noises, so an anchor any deeper would only cost accuracy.
    most_depth: int = 3
    # Margins stop short of all the room, where opposite faces would meet.
    most_room: float = 0.9
    # Beyond this many groups, faces for every pair would swamp the solver.
    most_paired_groups: int = 16
    # A scale-free draw counts as having at least this share of the anchor's direction, or one at
    # right angles to it would lie infinitely far off.
    least_level: float = 0.2
    # The radii that confine the draws, falling ever faster to about 2e-9.
    radii: tuple[float, ...] = tuple(0.6 ** (np.cumsum(1 + np.arange(15) / 4) - 1))
    # Beyond this many coefficients, confining faces must be at right angles to the others, or
    # projecting onto them all would take minutes.
    most_oblique: int = 64
    # The share of the rows on which the vote may differ from a surrogate's anchor, and the
    # number on which it always may.
    most_drift: float = 0.008
    free_drift: int = 10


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
            least = PLACEMENT.least_level * np.abs(levels).mean() or 1.0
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
    if not (high and low):  # A floor or a ceiling compares no two groups.
        return rising - falling, limit - upper + lower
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

    @property
    def margins(self) -> list[np.ndarray]:
        parts = zip(self.noises, self.rooms, strict=True)
        return [np.minimum(self.depth * noise, PLACEMENT.most_room * room) for noise, room in parts]

    def faces(self, lines: list[Linearised], *, may_pass: bool = False) -> Faces:
        """The faces that keep the margins. Those that would pass the anchor stop at it, or not."""
        A, room = joined(*map(_gap_faces, self.requirements, lines, self.biases, self.margins))
        return A, room if may_pass else np.maximum(room, 0)

    def renewed(self, lines: list[Linearised], offsets: np.ndarray, reached: Reached) -> Residuals:
        """What draws at these ``offsets`` from the anchor show, on the faces that these gave."""
        found = Residuals(self.requirements, [], [], self.rooms)
        for requirement, line, room in zip(self.requirements, lines, self.rooms, strict=True):
            real = reached.values(requirement)[:-2]
            real = np.where(np.isfinite(real), real, line.values)
            residuals = real - line.values - offsets @ line.slopes.T
            found.biases.append(residuals.mean(axis=0))
            # Draws that the faces hold close show little noise, but a rate moves by whole rows.
            least = np.abs(requirement.steps).max(axis=1) * requirement.cells.classifies
            found.noises.append(np.maximum(residuals.std(axis=0), least + room / 500 + 1e-12))
        # Had the biases been known, the faces would have stopped each draw that much sooner.
        return found.moved(min(found.deeper(reached, self.biases), PLACEMENT.most_depth))

    def moved(self, step: float) -> Residuals:
        """Deeper by ``step``, and by a little more, since the draws follow only in part."""
        return replace(self, depth=float(np.clip(self.depth + step + 1 / 8, 0, 1e3)))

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
    small cells, near the decision boundary. Directions that flip none stay free. Each axis lies in
    the span of the normals ``beside``, or at right angles to it.
    """

    def __init__(
        self, descent: Descent, anchor: np.ndarray, scale_free: bool, beside: np.ndarray
    ) -> None:
        spread = posterior_norm(descent.draws, scale_free)
        influence = np.zeros((len(anchor), len(anchor)))
        for cells, (smoothed, widths) in descent.finest.tables.items():
            steps = np.zeros(cells.count)
            for one in descent.requirements:
                steps += (one.steps**2).sum(axis=0) if one.cells is cells else 0
            slopes = np.abs(smoothed.steps(anchor, 2 * widths)[2])
            # Rows far from the cut count a little, since a long move flips them too.
            slopes += slopes.mean() / 1000 + 1e-100
            weights = smoothed.weights * steps[smoothed.codes] * slopes
            whitened = smoothed.X @ spread.root
            gram = (whitened.T * weights) @ whitened
            influence += gram / (np.trace(gram) or 1.0)
        others, bases = beside @ spread.root, [np.eye(len(anchor))]
        if len(others):
            others /= np.linalg.norm(others, axis=1, keepdims=True) + 1e-300
            bases = [orth(others.T), null_space(others)]
        parts = [(basis, *np.linalg.eigh(basis.T @ influence @ basis)) for basis in bases]
        strengths = np.concatenate([values for _, values, _ in parts])
        axes = np.hstack([basis @ vectors for basis, _, vectors in parts])
        matters = strengths > 1e-14 * strengths.max()
        self.normals = axes.T[matters] @ spread.inverse
        self.reach = np.sqrt(strengths.max() / strengths[matters])

    def faces(self, radius: float) -> Faces:
        """At ``radius`` posterior standard deviations along the tightest direction."""
        near = radius * self.reach < 5  # A face any further out would stop no draw.
        normals, room = self.normals[near], radius * self.reach[near]
        return np.vstack([normals, -normals]), np.tile(room, 2)
