"""Settings for the intervals and verdicts of audits."""

from __future__ import annotations

from functools import cache, partial

import numpy as np
import pandas as pd

import fairbayes as fb
from benchmarks.evidence.findings import FPR, Finding, interval, verdict
from benchmarks.evidence.population import Population, data_rng, fit_small, quiet


def given(sizes: list[int], false: list[float], true: list[float], seed: int) -> list[Finding]:
    """Fixed decisions with these false and true positive rates, on ``sizes`` rows of each cell."""
    rng = data_rng(seed)
    rates = np.array([false, true])
    group, y = np.tile(np.repeat(np.arange(len(sizes)), sizes), 2), np.repeat([0, 1], sum(sizes))
    decision = rng.random(len(y)) < rates[y, group]
    audit = fb.audit(y, decision, sensitive_features=group, random_seed=seed)
    gaps = np.ptp(rates, axis=1)
    deviation = np.abs(rates - rates.mean(axis=1, keepdims=True)).mean()
    first = audit.rate(FPR).iloc[0].to_numpy()
    findings = [
        interval("rate", first, false[0]),
        interval("difference", audit.difference(FPR, 0, 1), false[0] - false[1]),
        interval("ratio", audit.ratio(FPR, 0, 1), false[0] / false[1]),
        interval("gap", audit.gap(FPR), gaps[0]),
        interval("DEOd", audit.gap("equalized_odds", measure="mean_deviation"), deviation),
        verdict("false positive rate", audit, fb.FalsePositiveRateParity, gaps[0]),
        verdict("equalised odds", audit, fb.EqualizedOdds, gaps.max()),
    ]
    if len(sizes) > 2 and not gaps[0]:
        hits = np.bincount(group, decision * (y == 0))
        ranges = np.ptp(rng.beta(hits + 0.5, sizes - hits + 0.5, (1000, len(sizes))), axis=1)
        ends = np.quantile(ranges, [0.025, 0.975])
        findings.append(interval("draws of largest minus smallest", ends, 0.0, control=True))
    return findings


def predictive(sizes: list[int], share: float, seed: int) -> list[Finding]:
    """The rates whose rows the decisions pick, when ``share`` of group 1's rows get a yes.

    The value is that of group 1, the smaller. A rate that is undefined makes no statement.
    """
    rng, group = data_rng(seed), np.repeat([0, 1], sizes)
    truths = {"precision": np.array([0.7, 0.55]), "negative_predictive_value": np.array([0.8, 0.9])}
    decision = rng.random(len(group)) < np.array([0.4, share])[group]
    right = np.where(decision, *(truth[group] for truth in truths.values()))
    y = decision == (rng.random(len(group)) < right)
    with quiet():
        audit = fb.audit(y, decision, sensitive_features=group, positive=True, random_seed=seed)
    findings = [verdict("precision", audit, fb.PredictiveParity, np.ptp(truths["precision"]))]
    for metric, (first, second) in truths.items():
        stated = [
            (metric, audit.rate(metric).iloc[1].to_numpy()[1:], second),
            (f"{metric}, difference", audit.difference(metric, 0, 1), first - second),
            (f"{metric}, gap", audit.gap(metric), abs(first - second)),
        ]
        findings += [interval(*one) for one in stated if not np.isnan(one[1][0])]
    return findings


def projected(population: Population, n: int, seed: int) -> list[Finding]:
    """A logistic posterior, projected on ``n`` rows and audited on 600 others."""
    rng = data_rng(seed)
    train, notion = population.sample(n, rng), fb.FalsePositiveRateParity
    with quiet():
        fair = fit_small(train, seed).project(notion(max_gap=0.05))
    by_draw = population.positive_rates(fair)[:, :, 0] @ [1, -1]
    one_draw, test = rng.choice(by_draw), population.sample(600, rng)
    # The vote has no closed form, so its population is a finite table, sampled with replacement.
    everyone = population.sample(3000, rng)
    negatives = everyone[everyone.y == 0]
    by_vote = pd.Series(fair.predict(negatives)).groupby(negatives.group.to_numpy()).mean()
    cases = {
        "posterior": (test, one_draw),
        "randomized": (test, by_draw.mean()),
        "vote": (everyone.sample(600, replace=True, random_state=rng), by_vote @ [1, -1]),
    }
    findings = []
    for rule, (rows, truth) in cases.items():
        audit = fair.audit(rows, rule=rule, random_seed=seed)
        findings.append(interval(f"difference, {rule}", audit.difference(FPR, 0, 1), truth))
        findings.append(verdict(rule, audit, notion, abs(truth)))
    positive = fair.scores(train).to_numpy().reshape(len(by_draw), -1) > 0
    first, second = (positive[:, (train.y == 0) & (train.group == g)].mean(axis=1) for g in (0, 1))
    naive = np.quantile(first - second, [0.025, 0.975])
    return [*findings, interval("spread of the draws on training rows", naive, one_draw, True)]


def _incomes(n: int, rng: np.random.Generator) -> pd.DataFrame:
    group = np.arange(n) % 2
    x = rng.normal(0.5 * group)
    return pd.DataFrame({"x": x, "y": x + rng.normal(size=n), "group": group})


@cache
def _regression_fit() -> fb.Fit:
    with quiet():
        return fit_small(_incomes(500, np.random.default_rng([0, 1])), 0, loss="squared")


def regression(n: int, seed: int) -> list[Finding]:
    """One least-squares posterior, audited on ``n`` new rows of each group."""
    rng, fit = data_rng(seed), _regression_fit()
    intercept, slope = rng.choice(fit.idata["posterior"]["coefficients"].to_numpy().reshape(-1, 2))
    means = intercept + slope * np.array([0, 0.5])
    losses = 1 + (1 - slope) ** 2 + (means - [0, 0.5]) ** 2
    audit = fit.audit(_incomes(2 * n, rng), random_seed=seed)
    return [
        interval("mean prediction", audit.rate("mean_prediction").iloc[0].to_numpy(), means[0]),
        interval("mean loss", audit.rate("mean_loss").iloc[0].to_numpy(), losses[0]),
        interval("difference of losses", audit.difference("mean_loss", 0, 1), losses @ [1, -1]),
        verdict("mean prediction", audit, fb.MeanPredictionParity, np.ptp(means)),
    ]


SETTINGS = {
    "two-groups": (partial(given, [500, 200], [0.1, 0.2], [0.7, 0.6]), 2000),
    "small-cells": (partial(given, [10, 5], [0.1, 0.3], [0.8, 0.6]), 2000),
    "ten-identical": (partial(given, [30] * 10, [0.2] * 10, [0.7] * 10), 1000),
    "five-identical": (partial(given, [2000] * 5, [0.2] * 5, [0.7] * 5), 1000),
    "five-in-two-camps": (partial(given, [500] * 5, [0.2, 0.2, 0.25, 0.25, 0.25], [0.7] * 5), 1000),
    "five-unequal": (
        partial(given, [2000, 400, 100, 30, 8], [0.1, 0.3, 0.15, 0.2, 0.2], [0.7] * 5),
        1000,
    ),
    "predictive": (partial(predictive, [1000, 400], 0.3), 500),
    "predictive-small": (partial(predictive, [25, 12], 0.3), 500),
    "predictive-rare": (partial(predictive, [500, 200], 0.03), 500),
    "projected": (partial(projected, Population(3), 500), 200),
    "overfitted": (partial(projected, Population(25), 100), 200),
    "pure-noise": (partial(projected, Population(25, signal=0.0, shift=0.0), 100), 200),
    "regression-30": (partial(regression, 30), 2000),
    "regression-300": (partial(regression, 300), 2000),
}
