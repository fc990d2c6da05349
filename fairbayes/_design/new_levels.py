"""What an output says of the rows whose level has no coefficient of its own."""

from __future__ import annotations

from collections.abc import Mapping

from fairbayes._base.messages import counted


def describe_new_levels(counts: Mapping[str, int], n_rows: int) -> str | None:
    """A sentence for the ``new_levels`` of a design, or None if no row has one."""
    parts = [f"{name!r} in {count:,}" for name, count in counts.items() if count]
    if not parts:
        return None
    sentence = (
        f"Some levels are new to the model, and have no effect of their own: {', '.join(parts)} "
        f"of {counted(n_rows, 'row')}."
    )
    if 2 * max(counts.values()) > n_rows:
        sentence += " If they should be known, write them as in the training rows."
    return sentence
