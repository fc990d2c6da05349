"""The faces of a calibrated set around its anchor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from fairbayes._convex.norms import Norm
from fairbayes._fairness.pairs import all_pairs
from fairbayes._projection.promise import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search import tuning
from fairbayes._projection.search.anchor import Linearised, Widths

Faces = tuple[np.ndarray, np.ndarray]
"""``(A, room)``: the faces A (theta - anchor) <= room."""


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
            least = tuning.LEAST_CHART_LEVEL * np.abs(levels).mean() or 1.0
            theta = theta / np.maximum(levels, least)[:, None]
        return theta - self.anchor

    def absolute(self, faces: Faces) -> Faces:
        """The same faces as ``A theta <= b``; for a scale-free loss they pass through 0."""
        A, room = faces
        b = room + A @ self.anchor
        if self.level is None:
            return A, b
        return A - np.outer(b, self.level), np.zeros(len(b))


def _gap_faces(need: Requirement, line: Linearised, bias: np.ndarray, margin: np.ndarray) -> Faces:
    """Where the linearised values meet the requirement, each with its margin to spare."""
    values, slopes, ratio = line.values + bias, line.slopes, need.ratio
    upper, lower = ratio * (values + margin), values - margin
    if len(values) <= tuning.MOST_PAIRED_GROUPS:
        high, low = all_pairs(len(values))
        return ratio * slopes[high] - slopes[low], need.gap - upper[high] + lower[low]
    # Many groups share one band, which takes two faces a group instead of two a pair.
    floor = (lower.min() + upper.max() - need.gap) / 2
    return np.vstack([ratio * slopes, -slopes]), np.append(floor + need.gap - upper, lower - floor)


@dataclass(frozen=True, eq=False)
class Residuals:
    """How each group's real value sits around its linearised one, over the projected draws.

    A depth says how many of its own noises each group keeps clear of the tolerance.
    """

    needs: list[Requirement]
    biases: list[np.ndarray]
    noises: list[np.ndarray]
    rooms: list[float]

    @classmethod
    def unknown(cls, needs: list[Requirement]) -> Residuals:
        zeros = [np.zeros(len(need.groups)) for need in needs]
        return cls(needs, zeros, zeros, [0.0] * len(needs))

    def margins(self, depth: float) -> list[np.ndarray]:
        parts = zip(self.noises, self.rooms, strict=True)
        return [np.minimum(depth * noise, tuning.MOST_ROOM_USED * room) for noise, room in parts]

    @property
    def deepest(self) -> float:
        """The depth beyond which no face can move."""
        return max(room / noise.min() for noise, room in zip(self.noises, self.rooms, strict=True))

    @property
    def crowding(self) -> float:
        """The noisiest pair's noise over its room. Above about 1, too many draws stray."""
        parts = zip(self.noises, self.rooms, strict=True)
        return max(np.hypot(*np.sort(noise)[-2:]) / (room or 1e-300) for noise, room in parts)

    def deeper(self, reached: Reached) -> float:
        """About how much deeper the faces must go; below 0, how far they can come back."""
        misses = []
        for need, noise in zip(self.needs, self.noises, strict=True):
            values = np.nan_to_num(reached.values(need), posinf=1e100, neginf=-1e100)
            excess = need.ratio * values.max(axis=1) - values.min(axis=1) - need.gap
            misses.append(
                excess / (need.ratio * noise[values.argmax(axis=1)] + noise[values.argmin(axis=1)])
            )
        return reached.binding(np.max(misses, axis=0))


@dataclass(frozen=True, eq=False)
class Placement:
    """An anchor with its linearised requirements, and the ``others`` faces that stay put."""

    chart: Chart
    lines: list[Linearised]
    known: Residuals
    others: Faces
    depth: float

    def _gap_faces(self, depth: float) -> Faces:
        known = self.known
        parts = zip(known.needs, self.lines, known.biases, known.margins(depth), strict=True)
        return joined(*(_gap_faces(*part) for part in parts))

    def faces(self, depth: float) -> Faces:
        """The faces at a depth. At their own, they hold the anchor even if it fell short."""
        A, room = self._gap_faces(depth)
        return joined((A, room - np.minimum(self._gap_faces(self.depth)[1], 0)), self.others)

    def residuals(self, theta: np.ndarray, reached: Reached) -> Residuals:
        """What the projected draws ``theta`` and their real values show."""
        offsets = self.chart.offsets(theta)
        found = Residuals(self.known.needs, [], [], [])
        for need, line in zip(found.needs, self.lines, strict=True):
            real = reached.values(need)[:-2]
            real = np.where(np.isfinite(real), real, line.values)
            residuals = real - line.values - offsets @ line.slopes.T
            found.biases.append(residuals.mean(axis=0))
            found.rooms.append(need.room(np.median(real, axis=0)))
            least = tuning.LEAST_NOISE * found.rooms[-1] + 1e-12
            found.noises.append(np.maximum(residuals.std(axis=0), least))
        return found


def steering_face(
    anchor: np.ndarray, centre: np.ndarray, faces: Faces, norm: Norm, unit: float
) -> Faces:
    """The one further face, if any is needed, that makes the anchor the centre's projection.

    The way from the anchor to the centre must be a nonnegative sum of the normals of the faces at
    the anchor. What ``faces`` cannot make up is the normal of the new one.
    """
    A, room = faces
    normals, rest = A @ norm.root, norm.inverse @ (centre - anchor)
    lengths = np.linalg.norm(normals, axis=1)
    touching = (room <= tuning.TOUCHING_DISTANCE * unit * lengths) & (lengths > 0)
    if touching.any():
        normals = normals[touching] / lengths[touching, None]
        # Not nnls, which raises on dependent normals in SciPy 1.13 and 1.14.
        rest = rest - lsq_linear(normals.T, rest, (0, np.inf), method="bvls").x @ normals
    if np.linalg.norm(rest) < tuning.LEAST_STEERING * unit:
        return np.empty((0, len(anchor))), np.empty(0)
    return (rest @ norm.inverse)[None], np.zeros(1)


class Confinement:
    """Pairs of faces that keep draws near the anchor, where one linearisation is enough.

    They are tightest along the directions that flip the rows which move a rate most: those of
    small cells, near the decision boundary. Directions that flip none stay free.
    """

    def __init__(
        self,
        needs: list[Requirement],
        anchor: np.ndarray,
        widths: Widths,
        spread: Norm,
    ) -> None:
        influence = np.zeros((len(anchor), len(anchor)))
        for cells, width in widths.items():
            own = [need for need in needs if need.cells is cells]
            step = sum(((need.coefficients / need.sizes[:, None]) ** 2).sum(axis=0) for need in own)
            smoothed = cells.smoothed
            slopes = np.abs(smoothed.steps(anchor, tuning.NEAR_CUT_WIDENING * width)[2])
            weights = (
                smoothed.weights
                * np.asarray(step)[smoothed.codes]
                * (slopes + tuning.FAR_ROW_SLOPE * slopes.mean() + 1e-100)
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
        near = radius * self.reach < tuning.FARTHEST_FACE
        normals, room = self.normals[near], radius * self.reach[near]
        return np.vstack([normals, -normals]), np.tile(room, 2)
