"""Rank-normalised R-hat and bulk ESS (Vehtari et al., 2021) for all coordinates at once.

They agree with ArviZ's, which take longer than a whole small fit. Arrays are (chain, draw, k).
"""

from __future__ import annotations

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import ndtri

# The limits of convergence that Vehtari et al. (2021) recommend.
MOST_R_HAT = 1.01
LEAST_ESS = 400


def _split(x: np.ndarray) -> np.ndarray:
    half = x.shape[1] // 2
    return np.concatenate([x[:, :half], x[:, x.shape[1] - half :]])


def _normal_scores(x: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(x.reshape(-1, x.shape[2]).T)
    n = flat.shape[1]
    by_doubled_rank = ndtri((np.arange(2 * n + 1) / 2 - 0.375) / (n + 0.25))
    scores = np.empty_like(flat)
    for column, out in zip(flat, scores, strict=True):
        order = np.argsort(column)
        edges = np.flatnonzero(np.r_[True, np.diff(column[order]) != 0, True])
        out[order] = np.repeat(by_doubled_rank[edges[:-1] + edges[1:] + 1], np.diff(edges))
    return scores.T.reshape(x.shape)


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


def worst_diagnostics(x: np.ndarray) -> tuple[float, float]:
    """The largest R-hat and the least bulk ESS; NaN for fewer than 8 draws a chain."""
    if x.shape[1] < 8:
        return float("nan"), float("nan")
    halves = _split(x)
    bulk = _normal_scores(halves)
    tails = _normal_scores(np.abs(halves - np.median(halves, axis=(0, 1))))
    r_hat = np.fmax(_plain_r_hat(bulk), _plain_r_hat(tails))
    return float(r_hat.max()), float(effective_size(bulk).min())
