"""Settings for gaps within strata, and for values standardised over them."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.special import expit, ndtr

import fairbayes as fb
from benchmarks.evidence.findings import Finding, interval, verdict
from benchmarks.evidence.population import data_rng

RATE = "selection_rate"


def _rows(strata: int, least: int, most: int, rng: np.random.Generator) -> tuple:
    """Cells of random sizes, each row's stratum and group, and the mix of strata."""
    sizes = rng.integers(least, most + 1, (strata, 2))
    stratum, group = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), 2)
    return sizes, stratum, group, sizes.sum(axis=1) / sizes.sum()


def _audited(audit: fb.Audit, metric: str, truth: np.ndarray, name: str) -> list[Finding]:
    return [
        interval(f"adjusted {name}", audit.rate(metric).iloc[0].to_numpy(), truth[0]),
        interval(f"adjusted {name}, difference", audit.difference(metric, 0, 1), truth @ [1, -1]),
    ]


def rates(strata: int, least: int, most: int, top: float, gap: float, seed: int) -> list[Finding]:
    """Rates from a tenth of ``top`` up to it. Group 1's is higher by ``gap`` in every other one."""
    rng = data_rng(seed)
    sizes, stratum, group, mix = _rows(strata, least, most, rng)
    truth = np.linspace(top / 10, top, strata)[:, None] + np.outer(np.arange(strata) % 2, [0, gap])
    said = rng.random(len(group)) < truth[stratum, group]
    labels = [f"{one:02}" for one in stratum]
    audit = fb.audit(
        None, said, sensitive_features=group, control_features=labels, random_seed=seed
    )
    adjusted, means = audit.adjusted(), mix @ truth
    findings = [
        interval("worst gap", audit.gap(RATE), gap),
        verdict("within strata", audit, fb.DemographicParity, gap),
        *_audited(adjusted, RATE, means, "rate"),
        interval("adjusted rate, ratio", adjusted.ratio(RATE, 0, 1), means[0] / means[1]),
        verdict("adjusted", adjusted, fb.DemographicParity, np.ptp(means)),
    ]
    if most < 10:
        hits = np.bincount(stratum, said * (group == 0))
        draws = rng.beta(hits + 0.5, sizes[:, 0] - hits + 0.5, (400, strata)) @ mix
        ends = np.quantile(draws, [0.025, 0.975])
        findings.append(interval("the cells' Betas, averaged", ends, means[0], control=True))
    return findings


def pay(strata: int, least: int, most: int, seed: int) -> list[Finding]:
    """Log-normal pay whose level and spread grow with the grade, 5% lower in group 1."""
    rng = data_rng(seed)
    _, stratum, group, mix = _rows(strata, least, most, rng)
    truth = np.outer(np.geomspace(30, 150, strata), [1, 0.95])
    y = truth[stratum, group] * rng.lognormal(-(0.3**2) / 2, 0.3, len(group))
    labels = [f"{one:02}" for one in stratum]
    audit = fb.audit_scores(y, y, sensitive_features=group, control_features=labels)
    return _audited(audit.adjusted(), "mean_prediction", mix @ truth, "mean")


def scores(strata: int, least: int, most: int, seed: int) -> list[Finding]:
    """Even odds, and log-odds that are normal and further apart in later strata."""
    rng = data_rng(seed)
    _, stratum, group, mix = _rows(strata, least, most, rng)
    apart = np.linspace(0.5, 2, strata)[:, None] + [0, 0.3]
    y = rng.integers(0, 2, len(group))
    p = expit(rng.normal((y - 0.5) * apart[stratum, group]))
    labels = [f"{one:02}" for one in stratum]
    audit = fb.audit_scores(
        y, p, sensitive_features=group, control_features=labels, random_seed=seed
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    brier = expit(nodes - apart[..., None] / 2) ** 2 @ weights / weights.sum()
    both = mix * audit.rate("auc")["n"].to_numpy().reshape(-1, 2).all(axis=1)
    adjusted = audit.adjusted()
    return [
        *_audited(adjusted, "auc", both @ ndtr(apart / 2**0.5) / both.sum(), "auc"),
        *_audited(adjusted, "brier", mix @ brier, "brier"),
    ]


SETTINGS = {
    "strata": (partial(rates, 4, 100, 500, 0.7, 0.1), 400),
    "strata-tiny": (partial(rates, 12, 1, 5, 0.5, 0.0), 300),
    "strata-rare": (partial(rates, 5, 10, 60, 0.04, 0.02), 400),
    "strata-pay": (partial(pay, 4, 30, 100), 400),
    "strata-pay-tiny": (partial(pay, 12, 1, 6), 1000),
    "strata-scores": (partial(scores, 5, 5, 30), 300),
}
