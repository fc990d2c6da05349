"""The manifest of a saved fit, in the newest format.

docs/reference/file-format.md describes it.
"""

from __future__ import annotations

import json

import msgspec

from fairbayes._base.records import Record, require
from fairbayes._sources.learners.saved import SavedLearner
from fairbayes._sources.saved import SavedSource
from fairbayes._storage.projection import SavedProjection
from fairbayes._storage.recipe import SavedCutoff, SavedData, SavedModel
from fairbayes._storage.sample import SavedSample


class Manifest(Record, frozen=True):
    model: SavedModel
    data: SavedData
    sample: SavedSample
    projection: SavedProjection | None
    arrays: list[str]
    cutoff: SavedCutoff | None = None
    source: SavedSource | None = None
    learner: SavedLearner | None = None

    def __post_init__(self) -> None:
        require(self.source or self.model.learning_rate, "it lacks its learning rate")
        require(not (self.source and self.learner), "it has two sources of scores")


def to_text(manifest: Manifest) -> str:
    """ASCII JSON. Raises for a manifest that could not be read again."""
    text = json.dumps(msgspec.to_builtins(manifest, enc_hook=lambda scalar: scalar.item()))
    msgspec.convert(json.loads(text), Manifest)
    return text
