"""What an output says of the rows whose level has no coefficient of its own."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from fairbayes._base.messages import counted, warn
from fairbayes._design.design import Design
from fairbayes._design.schema import roles_of, select

# A few new levels are what group effects are for. Beyond this share of rows, suspect the codes.
_USUAL_SHARE = 0.5


def describe_new_levels(counts: Mapping[str, int], n_rows: int) -> str | None:
    """A sentence for the ``new_levels`` of a design, or None if no row has one."""
    parts = [f"{name!r} in {count:,}" for name, count in counts.items() if count]
    if not parts:
        return None
    sentence = (
        f"Some levels are new to the model, and have no effect of their own: {', '.join(parts)} "
        f"of {counted(n_rows, 'row')}."
    )
    if _are_many(counts, n_rows):
        sentence += " If they should be known, write them as in the training rows."
    return sentence


def count_new_levels(design: Design, frame: pd.DataFrame) -> dict[str, int]:
    """The ``new_levels`` of rows that are being scored, with a warning if they are many."""
    if not design.takes_new_levels:
        return {}
    counts = design.new_levels(select(frame, roles_of(design.sources, None), None).table)
    warn_of_new_levels(counts, len(frame))
    return counts


def warn_of_new_levels(counts: Mapping[str, int], n_rows: int) -> None:
    """Warn if they are so many that the codes are suspect."""
    if _are_many(counts, n_rows) and (sentence := describe_new_levels(counts, n_rows)):
        warn(sentence)


def _are_many(counts: Mapping[str, int], n_rows: int) -> bool:
    return max(counts.values(), default=0) > _USUAL_SHARE * n_rows
