"""Settings for audits of scores. Each population is a large table, sampled with replacement."""

from __future__ import annotations

from functools import cache, partial

import numpy as np
from scipy.optimize import fsolve
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score

import fairbayes as fb
from benchmarks.evidence.findings import FPR, Finding, interval, verdict
from benchmarks.evidence.population import data_rng

POPULATION = 100_000


@cache
def population(centre: float, spread: float, group: int, digits: int = 15) -> tuple:
    """Outcomes, probabilities and their metrics. In group 1 the true curve is not logistic."""
    rng = np.random.default_rng([group, 7])
    x = rng.normal(centre + 0.4 * group, spread, POPULATION)
    y = rng.random(POPULATION) < expit(x + group * (0.3 * np.sin(2 * x) - 0.2 * (x - centre)))
    p = expit(x.round(digits))
    design = np.stack([np.ones(POPULATION), logit(p)])
    slope = fsolve(lambda beta: design @ (y - expit(beta @ design)), [0.0, 1.0])[1]
    truths = {
        "auc": roc_auc_score(y, p),
        "brier": brier_score_loss(y, p),
        "mean_score": p.mean(),
        "mean_residual": (y - p).mean(),
        "calibration_slope": slope,
    }
    return y, p, truths


def probabilities(
    sizes: tuple[int, int], centre: float, spread: float, digits: int, seed: int
) -> list[Finding]:
    """The value is that of group 1, the smaller. A metric that is undefined makes no statement."""
    rng, groups = data_rng(seed), [population(centre, spread, g, digits) for g in (0, 1)]
    picks = [rng.integers(0, POPULATION, size) for size in sizes]
    y, p = (np.concatenate([g[i][k] for g, k in zip(groups, picks, strict=True)]) for i in (0, 1))
    audit = fb.audit_scores(y, p, sensitive_features=np.repeat([0, 1], sizes), random_seed=seed)
    findings = []
    for metric in audit.metrics:
        first, second = (group[2][metric] for group in groups)
        stated = [
            (metric, audit.rate(metric).iloc[1].to_numpy()[1:], second),
            (f"{metric}, difference", audit.difference(metric, 0, 1), first - second),
            (f"{metric}, gap", audit.gap(metric), abs(first - second)),
        ]
        findings += [interval(*one) for one in stated if not np.isnan(one[1][0])]
    gap = abs(groups[0][2]["mean_score"] - groups[1][2]["mean_score"])
    findings.append(verdict("mean score", audit, fb.MeanPredictionParity, gap))

    # One threshold and one bin at random, so that the figure is an average over the curve.
    all_y, all_p, _ = groups[1]
    cut = rng.choice(all_p)
    row = audit.thresholds(FPR, at=[cut]).iloc[1]
    if row["n"]:
        truth = (all_p[~all_y] >= cut).mean()
        findings.append(interval("rate at a threshold", (row["lower"], row["upper"]), truth))
    bins = audit.reliability().query("group == '1'")
    edges = [-np.inf, *bins["from_score"].iloc[1:], np.inf]
    at = rng.choice(np.flatnonzero(bins["n"]))
    truth = all_y[(all_p >= edges[at]) & (all_p < edges[at + 1])].mean()
    return [*findings, interval("share in a bin", bins[["lower", "upper"]].to_numpy()[at], truth)]


def numbers(n: int, seed: int) -> list[Finding]:
    """Predictions of a skewed outcome, Gamma with shape 4, which are 10% too low in group 1."""
    rng, group = data_rng(seed), np.repeat([0, 1], n)
    predicted, factor = rng.uniform(1, 3, 2 * n), np.array([1.0, 1.1])
    y = predicted * factor[group] * rng.gamma(4, 1 / 4, 2 * n)
    audit = fb.audit_scores(y, predicted, sensitive_features=group, random_seed=seed)
    truths = {
        "mean_prediction": np.array([2.0, 2.0]),
        "mean_residual": 2 * (factor - 1),
        "mean_loss": 13 / 3 * (factor**2 / 4 + (factor - 1) ** 2),
    }
    findings = []
    for metric, (first, second) in truths.items():
        findings.append(interval(metric, audit.rate(metric).iloc[1].to_numpy(), second))
        change = audit.difference(metric, 0, 1)
        findings.append(interval(f"{metric}, difference", change, first - second))
    return findings


SETTINGS = {
    "scores": (partial(probabilities, (500, 200), -0.5, 1.2, 15), 600),
    "scores-small": (partial(probabilities, (20, 10), -0.5, 1.2, 15), 600),
    "scores-rare": (partial(probabilities, (300, 60), -4.0, 2.0, 15), 400),
    "scores-tied": (partial(probabilities, (60, 30), 0.0, 1.2, 0), 400),
    "numbers-10": (partial(numbers, 10), 1000),
    "numbers-30": (partial(numbers, 30), 1000),
    "numbers-300": (partial(numbers, 300), 500),
}
