"""A fit's projection as a part of a saved fit's manifest, with its sets' faces, and back."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from fairbayes._base.records import Arrays, Name, Record, require
from fairbayes._convex.convex_set import ConvexSet, flat_part, restored_set
from fairbayes._convex.region import Region
from fairbayes._fitted.projected import Projection
from fairbayes._fitted.state import Recipe, Sample
from fairbayes._projection.margins import Margin
from fairbayes._storage.evidence import SavedEvidence, read_choice, write_choice
from fairbayes._storage.notions import SavedNotion, read_notion, write_notion
from fairbayes._storage.rows import SavedRows, read_rows, write_rows
from fairbayes._storage.sample import read_draws

# Each array of the group "convex_sets", after the names of its dimensions.
Faces = dict[str, tuple[tuple[str, ...], np.ndarray]]


class SavedSet(Record, frozen=True, tag="set"):
    """``faces`` is the suffix of its arrays, if it has any."""

    description: str
    curved: bool
    faces: str | None
    estimated: bool


class SavedMargin(Record, frozen=True):
    notion: SavedNotion
    share: Annotated[float, Meta(ge=-1, le=1)]
    clause: tuple[str, str, str | None] | None = None


class SavedAchieved(Record, frozen=True):
    """What every row of ``Fit.achieved`` has. Its other columns are kept as they are."""

    notion: Name
    metric: Name
    measure: Name
    rows: Name
    tolerance: float
    vote: float
    gibbs: float
    share_of_draws: float


class SavedProjection(Record, frozen=True):
    constraints: list[SavedNotion | SavedSet]
    convex_set: SavedSet
    norm: str
    achieved: list[dict[str, Any]]
    margins: tuple[SavedMargin, ...] = ()
    earlier_validation: tuple[SavedRows, ...] = ()
    evidence: SavedEvidence | None = None


def write_projection(projection: Projection) -> tuple[SavedProjection, Faces]:
    faces: Faces = {}

    def write_set(convex_set: ConvexSet, suffix: str) -> SavedSet:
        flat = flat_part(convex_set)
        A, b = flat.faces
        if len(b):  # netCDF has no empty dimensions.
            faces[f"A{suffix}"] = ((f"face{suffix}", "coef"), A)
            faces[f"b{suffix}"] = ((f"face{suffix}",), b)
        curved = convex_set.faces is None
        return SavedSet(flat.description, curved, suffix if len(b) else None, flat.estimated)

    saved = SavedProjection(
        constraints=[
            write_set(one, f"_{i}") if isinstance(one, ConvexSet) else write_notion(one)
            for i, one in enumerate(projection.constraints)
        ],
        convex_set=write_set(projection.convex_set, ""),
        norm=projection.norm,
        achieved=projection.achieved,
        margins=tuple(
            SavedMargin(write_notion(one.notion), one.share, one.clause)
            for one in projection.margins
        ),
        earlier_validation=tuple(map(write_rows, projection.earlier_validation)),
        evidence=write_choice(projection.choice) if projection.choice else None,
    )
    return saved, faces


def _read_set(saved: SavedSet, arrays: Arrays, size: int) -> ConvexSet:
    A, b = np.empty((0, size)), np.empty(0)
    if saved.faces is not None:
        A, b = arrays[f"convex_sets/A{saved.faces}"], arrays[f"convex_sets/b{saved.faces}"]
    require(b.ndim == 1 and A.shape == (len(b), size), "a set does not suit its design")
    flat = Region(A, b, saved.description, estimated=saved.estimated)
    return restored_set(flat, was_curved=saved.curved)


def read_projection(
    saved: SavedProjection, arrays: Arrays, sample: Sample, recipe: Recipe
) -> Projection:
    size = sample.theta.shape[2]
    theta = read_draws(arrays, "posterior", size)
    distance, moved = arrays["projection/distance"], arrays["projection/moved"].astype(bool)
    shapes = {array.shape[:2] for array in (theta, distance, moved, sample.theta)}
    require(len(shapes) == 1, "its projected draws do not match the others")
    msgspec.convert(saved.achieved, list[SavedAchieved])
    choice = None
    if saved.evidence is not None:
        choice = read_choice(saved.evidence, moved.size, recipe.learning_rate)
    return Projection(
        theta=theta,
        distance=distance,
        moved=moved,
        constraints=tuple(
            _read_set(one, arrays, size) if isinstance(one, SavedSet) else read_notion(one)
            for one in saved.constraints
        ),
        convex_set=_read_set(saved.convex_set, arrays, size),
        norm=saved.norm,
        achieved=saved.achieved,
        margins=tuple(
            Margin(read_notion(one.notion), one.share, one.clause) for one in saved.margins
        ),
        earlier_validation=tuple(map(read_rows, saved.earlier_validation)),
        choice=choice,
    )
