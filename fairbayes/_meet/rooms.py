"""By how many standard errors a test would find that simulated values keep an inequality.

The values' last axis is groups. Each function yields, for each group in turn as the high one, an
array of the same shape, whose last axis is the low one.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fairbayes._fairness.tolerance import Inequality

Moments = tuple[np.ndarray, np.ndarray]
"""Means and variances."""


def normal_rooms(inequality: Inequality, high: Moments, low: Moments) -> Iterator[np.ndarray]:
    """For values that are normal, with one pair of moments as the high one and one as the low."""
    high_variance, low_variance = inequality.high**2 * high[1], inequality.low**2 * low[1]
    for group in range(high[0].shape[-1]):
        own = np.s_[..., group, None]
        error = np.sqrt(high_variance[own] + low_variance) + 1e-300
        yield -inequality.beyond(high[0][own], low[0]) / error


def rooms_of_rates(
    inequality: Inequality, rates: np.ndarray, counted: np.ndarray
) -> Iterator[np.ndarray]:
    """For rates among so many rows. A single rate is too skewed to pass for normal."""
    high, low, limit = inequality
    groups = range(rates.shape[-1])
    if not high:
        above = _deviates(rates, counted, -limit / low)
        return (above for _ in groups)
    if not low:
        below = _deviates(1 - rates, counted, 1 - limit / high)
        return (np.broadcast_to(below[..., [group]], rates.shape) for group in groups)
    # The moments of the two Betas in ``melded``.
    means = ((rates * counted + extra) / (counted + 1) for extra in (1, 0))
    return normal_rooms(inequality, *((p, p * (1 - p) / (counted + 2)) for p in means))


def _deviates(rates: np.ndarray, counted: np.ndarray, floor: float) -> np.ndarray:
    """About the normal deviate of the binomial test that each rate is above ``floor``.

    It is Paulson's cube-root approximation, which takes far less time than the Beta's own tail.
    """
    hits, misses = np.maximum(rates * counted, 1e-9), (1 - rates) * counted + 1
    floor = float(np.clip(floor, 0, 1 - 1e-12))
    root, u, v = np.cbrt(floor * misses / ((1 - floor) * hits)), 1 / (9 * hits), 1 / (9 * misses)
    return (1 - u - (1 - v) * root) / np.sqrt(u + v * root**2)
