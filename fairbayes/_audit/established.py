"""What the rows establish about a gap, as against its largest estimate.

Among many small cells the largest estimate is nearly always noise, so it must not lead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairbayes._audit.comparison import SMALL_CELL, Comparison
from fairbayes._fairness.policy import by_columns
from fairbayes._report.content import in_words


class Established(NamedTuple):
    """The near end of a gap's interval, and the two groups that set it; None if none do."""

    metric: str
    at_least: float
    high: str | None
    low: str | None
    stratum: str | None
    sentence: str


def _extremes(
    comparison: Comparison, metric: str, measure: str, blocks: np.ndarray
) -> tuple[int, int] | None:
    """The two positions of one block whose estimates lie furthest apart."""
    estimate = comparison[metric].estimate
    pairs = [
        (int(block[estimate[block].argmax()]), int(block[estimate[block].argmin()]))
        for block in comparison.comparable(metric, blocks)
    ]
    if not pairs:
        return None
    high, low = estimate[np.transpose(pairs)]
    apart = (high - low) / (np.where(high > 0, high, 1) if measure == "ratio" else 1)
    return pairs[int(apart.argmax())]


def needs_care(comparison: Comparison, metric: str, measure: str, blocks: np.ndarray) -> bool:
    """Whether the largest estimate would mislead by itself: it has a stratum, or few rows."""
    pair = _extremes(comparison, metric, measure, blocks)
    if pair is None:
        return False
    too_few = comparison[metric].too_few
    if len(blocks) == 1 and too_few is not None and too_few.all():
        return False  # That is said in its own words.
    return len(blocks) > 1 or bool(comparison[metric].n[list(pair)].min() < SMALL_CELL)


def established(
    comparison: Comparison,
    metric: str,
    blocks: np.ndarray,
    alpha: float,
    *,
    measure: str = "range",
    claims: int = 1,
    label: str | None = None,
    by: Sequence[str] = (),
) -> Established:
    """The clearest difference within any block. There must be two positions to compare."""
    values, layout = comparison[metric], comparison.layout
    name = in_words(label or metric) + by_columns(by)
    found = comparison.comparable(metric, blocks)
    ends = [values.take(block).nearest_end(measure, alpha, claims * len(found)) for block in found]
    best = int(np.argmax([end for end, _ in ends]))
    end, pair = ends[best][0], found[best][list(ends[best][1])].tolist()

    def named(high: int, low: int) -> str:
        rows = " and ".join(f"{values.n[at]:,.0f}" for at in (high, low))
        rows += "" if values.too_few is None else " effective"
        return (
            f"{layout.group(high)!r} above {layout.group(low)!r}{layout.where(high)} ({rows} rows)"
        )

    if end > 0:
        size = f"ratio of at most {np.exp(-end):.3g}" if measure == "ratio" else None
        size = size or f"gap of at least {end:.3g}"
        sentence = f"In {name}, these rows establish a {size}, with {named(*pair)}."
    else:
        sentence = f"In {name}, no gap is established, though there may be one."
    widest = _extremes(comparison, metric, measure, blocks)
    is_other = widest and widest[0] != widest[1] and (end == 0 or list(widest) != pair)
    if widest and is_other and values.n[list(widest)].min() < SMALL_CELL:
        sentence += f" The widest estimate, of {named(*widest)}, rests on few rows."
    if end == 0:
        return Established(metric, 0.0, None, None, None, sentence)
    high, low = map(layout.group, pair)
    return Established(metric, end, high, low, layout.stratum(pair[0]) or None, sentence)
