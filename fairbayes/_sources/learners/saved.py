"""The part of a saved fit's manifest that is about its learner.

docs/reference/file-format.md defines it.
"""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from fairbayes._base.records import Count, Finite, Record, require
from fairbayes._sources.learners.features import Blank
from fairbayes._sources.levels import Level

# It is shown in a command for the user to run, so it has nothing that a shell acts on.
Release = Annotated[str, Meta(pattern=r"^\w[\w.-]*==[\w.+!-]+\Z")]


class SavedCrossFit(Record, frozen=True):
    yes: Level
    platt: tuple[Finite, Finite] | None


class SavedGroupLearner(Record, frozen=True):
    group: str
    scores: SavedCrossFit
    knots: list[Finite]


class SavedFeatures(Record, frozen=True):
    """``labels`` are those of X's columns, or None if it was an array."""

    names: Annotated[tuple[str, ...], Meta(min_length=1)]
    labels: tuple[Level, ...] | None
    levels: dict[str, tuple[Level, ...]]
    blanks: dict[str, Blank]

    def __post_init__(self) -> None:
        require(len(self.labels or self.names) == len(self.names), "its features are ragged")


class SavedLearner(Record, frozen=True):
    """``categorical`` are the made-up columns of that type, each with whether it has an order."""

    description: str
    releases: dict[str, Release]
    features: SavedFeatures
    categorical: dict[str, bool]
    rows: Count
    outcome: str
    group_names: tuple[str, ...]
    large_groups: tuple[str, ...]
    use_groups: bool
    of_outcome: SavedCrossFit
    of_groups: list[SavedGroupLearner]
    held: list[tuple[Count, Level]]
    has_monotone_part: bool
