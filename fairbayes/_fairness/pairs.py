"""The ordered pairs of groups that may be furthest apart, among however many groups."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Pairs(NamedTuple):
    """Group ``high[i]`` against group ``low[i]``, with a figure for each pair, largest first."""

    high: np.ndarray
    low: np.ndarray
    figure: np.ndarray


def all_pairs(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Every ordered pair of different groups."""
    high, low = np.nonzero(~np.eye(count, dtype=bool))
    return high, low


def largest(figures: np.ndarray, count: int) -> Pairs:
    """The ``count`` largest of a square of figures, off its diagonal. NaN counts as largest."""
    size = len(figures)
    flat = np.where(np.isnan(figures), np.inf, np.maximum(figures, -1e300)).ravel()
    flat[:: size + 1] = -np.inf
    count = min(count, size * (size - 1))
    best = np.argpartition(flat, -count)[-count:]
    best = best[np.argsort(-flat[best], kind="stable")]
    return Pairs(*np.divmod(best, size), flat[best])


def furthest_ends(
    centre: np.ndarray, lower: np.ndarray, upper: np.ndarray, side: int, count: int
) -> Pairs:
    """The pairs whose difference has the largest upper (``side`` 1) or lower (-1) end.

    An end is put together from the two groups' own, as if they were independent (Newcombe, 1998).
    """
    reach = np.maximum(upper - centre, 0), np.maximum(centre - lower, 0)
    first, second = reach[::side]
    # Only a group near an extreme, by its centre or by its end, is in a leading pair.
    highs = (centre, centre + side * first, centre + side * first / 2)
    lows = (-centre, side * second - centre, side * second / 2 - centre)
    near = np.unique([np.argsort(-one)[:count] for one in (*highs, *lows)])
    figures = centre[near, None] - centre[near] + side * np.hypot(first[near, None], second[near])
    high, low, figure = largest(figures, count)
    return Pairs(near[high], near[low], figure)
