"""The least amount that is enough."""

from __future__ import annotations

import math
from collections.abc import Callable

_MOST_TIMES_THE_ROWS = 10_000


def least_factor(is_enough: Callable[[float], bool], low: float, high: float) -> float | None:
    """The least factor from ``low`` to ``high`` that is enough, within 4%; None if none is."""
    if not is_enough(high):
        return None
    while high / low > 1.04:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def more_rows(is_enough: Callable[[float], bool], n: float) -> int | None:
    """Roughly how many to add to ``n`` rows, given whether so many times the rows are enough."""
    factor = least_factor(is_enough, 1.0, _MOST_TIMES_THE_ROWS)
    return None if factor is None else int(float(f"{math.ceil((factor - 1) * n):.2g}"))
