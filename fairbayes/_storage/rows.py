"""What a saved fit keeps of a table, by which it knows the table again."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, structs

from fairbayes._base.records import Checksum, Count, Finite, Record
from fairbayes._tables.recognition import Seen
from fairbayes._tables.sketch import Sketch

_Fraction = Annotated[float, Meta(ge=0, le=1)]


class SavedSketch(Record, frozen=True):
    copies: Annotated[int, Meta(ge=1)]
    checksum: Checksum
    limit: Checksum
    signs: Annotated[bytes, Meta(min_length=1)]
    agreement: _Fraction
    twins: _Fraction
    repeats: Finite
    divisor: Count
    has_fractions: bool
    clusters: SavedSketch | None = None


class SavedRows(Record, frozen=True):
    """``sketch`` is None for rows that were first saved in an earlier format."""

    rows: Count
    checksum: Checksum
    sketch: SavedSketch | None = None


def write_sketch(sketch: Sketch | None) -> SavedSketch | None:
    if sketch is None:
        return None
    as_text: dict[str, Any] = {
        "checksum": f"{sketch.checksum:016x}",
        "limit": f"{sketch.limit:016x}",
        "clusters": write_sketch(sketch.clusters),
    }
    return SavedSketch(**vars(sketch) | as_text)


def read_sketch(saved: SavedSketch | None) -> Sketch | None:
    if saved is None:
        return None
    as_numbers: dict[str, Any] = {
        "checksum": int(saved.checksum, 16),
        "limit": int(saved.limit, 16),
        "clusters": read_sketch(saved.clusters),
    }
    return Sketch(**structs.asdict(saved) | as_numbers)


def write_rows(seen: Seen) -> SavedRows:
    return SavedRows(seen.rows, f"{seen.checksum:016x}", write_sketch(seen.sketch))


def read_rows(saved: SavedRows) -> Seen:
    return Seen(saved.rows, int(saved.checksum, 16), read_sketch(saved.sketch))
