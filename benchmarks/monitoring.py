"""How often does monitoring raise a false alarm in 24 months, and how soon a true one?

    python -m benchmarks.monitoring [--only SETTING ...] [--repeats N]

Beside ``Audit.monitor`` stand two other methods, for two groups' rates: a test of each month by
itself, and a likelihood ratio that takes the rates to stay put. Both take rows to be independent.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp, ndtri, xlogy

import fairbayes as fb
from benchmarks._parallel import run_repeats
from benchmarks.evidence.population import data_rng

MONTHS, ALPHA = 24, 0.05
GAP, RATIO = fb.DemographicParity(max_gap=0.05), fb.DemographicParity(min_ratio=0.8)
# Each method's first alarm, as a month from 1; infinite for none, and NaN if it does not apply.
Alarms = tuple[float, float, float]


def _first(is_raised: np.ndarray) -> float:
    return float(is_raised.argmax() + 1) if is_raised.any() else np.inf


def _inequality(notion: fb.DemographicParity) -> tuple[float, float]:
    """The low rate may be no less than this factor times the high one, minus this gap."""
    return notion.min_ratio or 1.0, notion.max_gap or 0.0


def monthly(hits: np.ndarray, n: np.ndarray, notion: fb.DemographicParity) -> float:
    """A month's own 95% interval, after Agresti and Caffo, lies wholly beyond the tolerance."""
    (factor, gap), rates = _inequality(notion), (hits + 1) / (n + 2)
    variance = rates * (1 - rates) / (n + 2)
    excess = factor * rates - rates[:, ::-1] - gap
    error = np.sqrt(factor**2 * variance + variance[:, ::-1])
    return _first((excess > ndtri(1 - ALPHA / 2) * error).any(axis=1))


def mixture(hits: np.ndarray, n: np.ndarray, notion: fb.DemographicParity) -> float:
    """Jeffreys' marginal likelihood over the most that the tolerance allows, from every month."""
    (factor, gap), (start, end) = _inequality(notion), np.triu_indices(MONTHS)
    x, m = (np.cumsum(a, axis=0)[end] - (np.cumsum(a, axis=0) - a)[start] for a in (hits, n))
    order = np.argsort(x / m, axis=1)
    x, m = (np.take_along_axis(a, order, axis=1) for a in (x, m))

    def likelihood(rates: np.ndarray) -> np.ndarray:
        return (xlogy(x, rates) + xlogy(m - x, 1 - rates)).sum(axis=-1)

    # On the boundary, the higher rate lies between its estimate and what the lower one allows.
    low, high = (x / m).T
    grid = np.linspace(np.minimum((low + gap) / factor, high), high, 60)
    bounded = likelihood(np.stack([np.maximum(factor * grid - gap, low), grid], -1)).max(axis=0)
    marginal = (betaln(x + 0.5, m - x + 0.5) - betaln(0.5, 0.5)).sum(axis=1)
    logs = np.full((MONTHS, MONTHS), -np.inf)
    logs[start, end] = marginal - bounded - np.log((start + 1) * (start + 2))
    return _first(logsumexp(logs, axis=0) >= -np.log(ALPHA))


def _alarms(audit: fb.Audit, notion: object, *counts: np.ndarray) -> Alarms:
    ours = audit.monitor(notion, prob=1 - ALPHA).first_alarm
    others = (one(*counts, notion) if counts else np.nan for one in (mixture, monthly))
    return np.inf if ours is None else ours + 1, *others


def counted(rates: object, n: object, notion: fb.DemographicParity, seed: int) -> Alarms:
    """Independent rows, with each group's rate and number by month."""
    rates = np.broadcast_to(rates, (MONTHS, np.shape(rates)[-1]))
    n = np.broadcast_to(n, rates.shape)
    hits = data_rng(seed).binomial(n, rates)
    said, month, group = np.indices((2, *rates.shape)).reshape(3, -1)
    weights = np.ravel([n - hits, hits])
    audit = fb.audit(None, said, sensitive_features=group, weights=weights, period=month)
    return _alarms(audit, notion, *((hits, n) if rates.shape[1] == 2 else ()))


def clustered(clusters: int, size: int, stay: bool, gap: float, seed: int) -> Alarms:
    """A group's clusters each have a rate of their own, and may ``stay`` from month to month."""
    rng, rates = data_rng(seed), np.array([0.3, 0.3 + gap])[:, None]
    own = rng.beta(2 * rates, 2 * (1 - rates), (1 if stay else MONTHS, 2, clusters))
    hits = rng.binomial(size, own, (MONTHS, 2, clusters))
    said, month, group, _ = np.indices((2, *hits.shape)).reshape(4, -1)
    ids = np.broadcast_to(np.arange(own.size).reshape(own.shape), (2, *hits.shape)).ravel()
    weights = np.ravel([size - hits, hits])
    audit = fb.audit(
        None, said, sensitive_features=group, weights=weights, clusters=ids, period=month
    )
    return _alarms(audit, GAP, hits.sum(axis=2), np.full((MONTHS, 2), clusters * size))


def prices(ratio: float, scale: float, rows: int, seed: int) -> Alarms:
    """Log-normal prices for 250 rows a month, of which ``rows`` are in the cheaper group."""
    month, group = np.repeat(np.arange(MONTHS), 250), np.tile(np.arange(250) >= rows, MONTHS)
    price = data_rng(seed).lognormal(0, scale, len(month)) * np.where(group, 1, ratio)
    audit = fb.audit_scores(price, price, sensitive_features=group, period=month)
    return _alarms(audit, fb.MeanPredictionParity(min_ratio=0.9))


class Setting(NamedTuple):
    """The tolerance is broken from the month ``start``, if there is one."""

    run: Callable[[int], Alarms]
    repeats: int
    start: int | None = None


def _from_month_12(before: list[float], after: list[float]) -> np.ndarray:
    return np.where(np.arange(MONTHS)[:, None] < 11, before, after)


SEASON = np.sin(2 * np.pi * np.arange(MONTHS) / 12)[:, None]
WANDERING = 0.35 + 0.15 * SEASON + [0, 0.05]
SHIFTING = (1000 + 500 * SEASON * [-1, 1]).astype(int)
SETTINGS = {
    "gap": Setting(partial(counted, [0.3, 0.35], 1000, GAP), 600),
    "ratio-rare": Setting(partial(counted, [0.04, 0.05], [60, 300], RATIO), 600),
    "wandering": Setting(partial(counted, WANDERING, 1000, GAP), 600),
    "wandering-mix": Setting(partial(counted, WANDERING, SHIFTING, GAP), 600),
    "ten-groups": Setting(partial(counted, [0.3, 0.35] * 5, 300, GAP), 400),
    "clusters": Setting(partial(clustered, 100, 10, False, 0.05), 400),
    "panel": Setting(partial(clustered, 300, 1, True, 0.05), 400),
    "branches": Setting(partial(clustered, 15, 60, True, 0.05), 400),
    "prices": Setting(partial(prices, 0.9, 1, 50), 300),
    "prices-skewed": Setting(partial(prices, 0.9, 1.5, 15), 300),
    "wide-gap": Setting(partial(counted, [0.3, 0.4], 1000, GAP), 200, 1),
    "late-gap": Setting(
        partial(counted, _from_month_12([0.3, 0.33], [0.3, 0.4]), 1000, GAP), 200, 12
    ),
    "late-ratio": Setting(
        partial(counted, _from_month_12([0.27, 0.3], [0.18, 0.3]), 1000, RATIO), 200, 12
    ),
    "slight-gap": Setting(partial(counted, [0.3, 0.37], 1000, GAP), 200, 1),
    "wide-panel": Setting(partial(clustered, 300, 1, True, 0.2), 100, 1),
    "low-prices": Setting(partial(prices, 0.6, 1, 50), 100, 1),
}


def _cell(alarms: np.ndarray, start: int | None) -> str:
    """The share of runs with an alarm; and after a breach, the median months of it until then."""
    if np.isnan(alarms).all():
        return ""
    share = f"{np.isfinite(alarms).mean():.1%}"
    if start is None:
        return share
    delay = np.median(alarms - start + 1)
    return f"{delay:g} ({share})" if np.isfinite(delay) else f"none ({share})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--repeats", type=int, help="for every setting, in place of its own")
    options, failed = parser.parse_args(), False
    print("| setting | runs | monitor | fixed rates | monthly test |\n|---|---|---|---|---|")
    for name in options.only:
        run, repeats, start = SETTINGS[name]
        found = np.array(run_repeats(run, range(options.repeats or repeats)))
        cells = " | ".join(_cell(alarms, start) for alarms in found.T)
        print(f"| `{name}` | {len(found):,} | {cells} |", flush=True)
        failed |= start is None and np.isfinite(found[:, 0]).mean() > ALPHA
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
