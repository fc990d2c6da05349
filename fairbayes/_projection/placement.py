"""The faces of a calibrated set around its anchor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from fairbayes._constraints.cells import Cells
from fairbayes._constraints.requirements import MOST_PAIRED_GROUPS, Requirement, pairs
from fairbayes._projection.anchor import Linearised
from fairbayes._projection.norms import Norm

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
            theta = theta / np.maximum(levels, 0.2 * np.abs(levels).mean() or 1.0)[:, None]
        return theta - self.anchor

    def absolute(self, faces: Faces) -> Faces:
        """The same faces as ``A theta <= b``; for a scale-free loss they pass through 0."""
        A, room = faces
        b = room + A @ self.anchor
        if self.level is None:
            return A, b
        return A - np.outer(b, self.level), np.zeros(len(b))


def gap_faces(need: Requirement, line: Linearised, bias: np.ndarray, margin: np.ndarray) -> Faces:
    """Where the linearised values meet the requirement, each with its margin to spare."""
    values, slopes, ratio = line.values + bias, line.slopes, need.ratio
    upper, lower = ratio * (values + margin), values - margin
    if len(values) <= MOST_PAIRED_GROUPS:
        high, low = pairs(len(values))
        return ratio * slopes[high] - slopes[low], need.gap - upper[high] + lower[low]
    # Many groups share one band, which takes two faces a group instead of two a pair.
    floor = (lower.min() + upper.max() - need.gap) / 2
    return np.vstack([ratio * slopes, -slopes]), np.append(floor + need.gap - upper, lower - floor)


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
    touching = (room <= 0.5 * unit * lengths) & (lengths > 0)
    if touching.any():
        normals = normals[touching] / lengths[touching, None]
        rest = rest - nnls(normals.T, rest, maxiter=50 * len(normals))[0] @ normals
    if np.linalg.norm(rest) < 0.5 * unit:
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
        widths: dict[Cells, np.ndarray],
        spread: Norm,
    ) -> None:
        influence = np.zeros((len(anchor), len(anchor)))
        for cells, width in widths.items():
            own = [need for need in needs if need.cells is cells]
            step = sum(((need.coefficients / need.sizes[:, None]) ** 2).sum(axis=0) for need in own)
            smoothed = cells.smoothed
            slopes = np.abs(smoothed.steps(anchor, 2 * width)[2])
            weights = (
                smoothed.weights
                * np.asarray(step)[smoothed.codes]
                * (slopes + 1e-3 * slopes.mean() + 1e-100)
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
        near = radius * self.reach < 5
        normals, room = self.normals[near], radius * self.reach[near]
        return np.vstack([normals, -normals]), np.tile(room, 2)
