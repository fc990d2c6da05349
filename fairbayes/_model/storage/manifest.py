"""The manifest of a saved fit, in the newest format. docs/file-format.md describes it."""

from __future__ import annotations

import json
import math
from typing import Any

import msgspec

from fairbayes._base.records import Record, require
from fairbayes._model.storage.projection import SavedProjection
from fairbayes._model.storage.recipe import SavedCutoff, SavedData, SavedModel
from fairbayes._model.storage.sample import SavedSample


class Manifest(Record, frozen=True):
    model: SavedModel
    data: SavedData
    sample: SavedSample
    projection: SavedProjection | None
    arrays: list[str]
    cutoff: SavedCutoff | None = None
    source: Any = None

    def __post_init__(self) -> None:
        require(self.source or self.model.learning_rate, "it lacks its learning rate")


def to_text(manifest: Manifest) -> str:
    """ASCII JSON. Raises for a manifest that could not be read again."""
    text = json.dumps(msgspec.to_builtins(manifest, enc_hook=lambda scalar: scalar.item()))
    msgspec.convert(json.loads(text), Manifest)
    return text


def get(stored: object, key: str, *kinds: type) -> Any:
    """``stored[key]``, if it has one of the JSON types ``kinds``."""
    if not isinstance(stored, dict) or key not in stored:
        raise ValueError(f"it lacks {key!r}")
    value = stored[key]
    if type(value) is int and float in kinds and int not in kinds:
        value = float(value)
    if type(value) not in kinds or (type(value) is float and not math.isfinite(value)):
        raise ValueError(f"its {key!r} is {str(value)[:40]}")
    return value


def each(stored: object, key: str, kind: type) -> tuple[Any, ...]:
    return tuple(get({key: item}, key, kind) for item in get(stored, key, list))
