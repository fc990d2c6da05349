"""Rank-normalised R-hat and bulk ESS (Vehtari et al., 2021) for all coordinates at once.

They agree with ArviZ's, which take longer than a whole small fit. Arrays are (chain, draw, k).
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import ndtri

from fairbayes._base.executors import map_in_threads

# The limits of convergence that Vehtari et al. (2021) recommend.
MOST_R_HAT = 1.01
LEAST_ESS = 400
_BLOCK_VALUES = 2**17  # A megabyte of draws stays in the processor's cache.


def _split(x: np.ndarray) -> np.ndarray:
    half = x.shape[1] // 2
    return np.concatenate([x[:, :half], x[:, x.shape[1] - half :]])


@lru_cache(maxsize=1)
def _scores_by_doubled_rank(n: int) -> np.ndarray:
    return ndtri((np.arange(2 * n + 1) / 2 - 0.375) / (n + 0.25))


def _normal_scores(ordered: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Of each row's values, from them in ascending order and their places. Ties share a rank."""
    count, n = ordered.shape
    is_first = np.ones(ordered.shape, dtype=bool)
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(is_first)
    lengths = np.diff(starts, append=count * n)
    doubled = 2 * starts + lengths + 1 - np.repeat(2 * n * np.arange(count), is_first.sum(axis=1))
    scores = np.empty(count * n)
    scores[order.ravel()] = np.repeat(_scores_by_doubled_rank(n)[doubled], lengths)
    return scores


@np.errstate(invalid="ignore", divide="ignore")
def effective_size(x: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone estimate; the number of chains for a coordinate that never moves."""
    chains, n = x.shape[:2]
    means = x.mean(axis=1)
    spectrum = rfft(x - means[:, None], next_fast_len(2 * n), axis=1)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    covariance = irfft(power, next_fast_len(2 * n), axis=0)[:n] / n
    total = covariance[0] + (means.var(axis=0, ddof=1) if chains > 1 else 0)
    correlation = 1 - (covariance[0] * n / (n - 1) - covariance) / total
    correlation[0] = 1
    pairs = correlation[0 : n - 1 : 2] + correlation[1:n:2]
    time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(axis=0) - 1
    size = chains * n / np.maximum(time, 1 / np.log10(chains * n))
    return np.where(np.isfinite(size), size, chains)


@np.errstate(invalid="ignore", divide="ignore")
def _plain_r_hat(x: np.ndarray) -> np.ndarray:
    n = x.shape[1]
    between = x.mean(axis=1).var(axis=0, ddof=1)
    return np.sqrt(between / x.var(axis=1, ddof=1).mean(axis=0) + (n - 1) / n)


def _diagnostics(x: np.ndarray) -> tuple[float, float]:
    halves = np.ascontiguousarray(_split(x).transpose(2, 0, 1))
    values = halves.reshape(len(halves), -1)
    (count, n), flat = values.shape, values.ravel()
    firsts = n * np.arange(count)[:, None]
    order = np.argsort(values, axis=1) + firsts
    ordered = flat[order]
    # The distances from the median fall and then rise, and a stable sort only merges the two runs.
    distances = np.abs(ordered - ordered[:, (n - 1) // 2 : n // 2 + 1].mean(axis=1, keepdims=True))
    merged = np.argsort(distances, axis=1, kind="stable") + firsts
    bulk, tails = (
        _normal_scores(*one).reshape(halves.shape).transpose(1, 2, 0)
        for one in ((ordered, order), (distances.ravel()[merged], order.ravel()[merged]))
    )
    r_hat = np.fmax(_plain_r_hat(bulk), _plain_r_hat(tails))
    return float(r_hat.max()), float(effective_size(bulk).min())


def worst_diagnostics(x: np.ndarray, cores: int = 1) -> tuple[float, float]:
    """The largest R-hat and the least bulk ESS; NaN for fewer than 8 draws a chain."""
    if x.shape[1] < 8:
        return float("nan"), float("nan")
    step = max(1, _BLOCK_VALUES // (x.shape[0] * x.shape[1]))
    blocks = [x[..., first : first + step] for first in range(0, x.shape[2], step)]
    r_hats, sizes = np.transpose(map_in_threads(_diagnostics, blocks, "Checking the chains", cores))
    return float(r_hats.max()), float(sizes.min())
