"""What a saved fit keeps of a table, by which it knows the table again."""

from __future__ import annotations

from fairbayes._base.records import Checksum, Count, Record
from fairbayes._tables.fingerprints import Seen


class SavedRows(Record, frozen=True):
    rows: Count
    checksum: Checksum


def write_rows(seen: Seen) -> SavedRows:
    return SavedRows(seen.rows, f"{seen.checksum:016x}")


def read_rows(saved: SavedRows) -> Seen:
    return Seen(saved.rows, int(saved.checksum, 16))
