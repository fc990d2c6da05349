"""Settings for certificates. One is wrong if its risk, its gap or any group's rate is missed."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import fairbayes as fb
from benchmarks.evidence.findings import Finding
from benchmarks.evidence.population import Population, data_rng, fit_small, quiet, risk_of

DELTA = 0.05
SIGNAL, NOISE = Population(3), Population(50, signal=0.0, shift=0.0)


def _check(statement: str, found: fb.Certificate, risk: float, rates: np.ndarray) -> Finding:
    """``rates`` are the groups' true false positive rates. The width is that of the risk."""
    holds = (
        found.risk.lower <= risk <= found.risk.upper
        and found.gap.lower <= np.ptp(rates) <= found.gap.upper
        and ((found.rates.lower <= rates) & (rates <= found.rates.upper)).all()
    )
    return Finding("certificate", statement, not holds, found.risk.upper - found.risk.lower)


def _check_randomised(
    statement: str, fit: fb.Fit, population: Population, data: Any = None
) -> Finding:
    rates = population.positive_rates(fit).mean(axis=0)
    found = fit.certify(data, delta=DELTA, rule="randomized")
    return _check(statement, found, risk_of(rates), rates[:, 0])


def held_out(population: Population, n_test: int, seed: int) -> list[Finding]:
    """A logistic fit to 200 rows, certified on ``n_test`` others."""
    rng = data_rng(seed)
    with quiet():
        fit = fit_small(population.sample(200, rng), seed)
    # The vote has no closed form, so its population is a finite table, sampled with replacement.
    everyone = population.sample(3000, rng)
    decided = everyone.assign(vote=fit.predict(everyone))
    rates = decided[decided.y == 0].groupby("group").vote.mean().to_numpy()
    found = fit.certify(everyone.sample(n_test, replace=True, random_state=rng), delta=DELTA)
    return [
        _check("held-out, vote", found, (decided.vote != decided.y).mean(), rates),
        _check_randomised("held-out, randomized", fit, population, population.sample(n_test, rng)),
    ]


def without_held_out(
    statement: str, population: Population, n: int, options: dict[str, Any], seed: int
) -> list[Finding]:
    """A fit certified on its own ``n`` rows; through the split, if it has one, after projection."""
    train = population.sample(n, data_rng(seed))
    with quiet():
        fit = fit_small(train, seed, **options)
        if "split" in options:
            fit = fit.project(fb.FalsePositiveRateParity(max_gap=0.05))
        return [_check_randomised(statement, fit, population)]


def reused_rows(seed: int) -> list[Finding]:
    """The invalid bound: the unprojected KL term, on the rows that built the set."""
    rng = data_rng(seed)
    train = NOISE.sample(200, rng)
    with quiet():
        fit = fit_small(train, seed, "particles", loss="zero_one", learning_rate=0.05)
        # The set asks that positives score well above negatives on average, as a margin would.
        contrast = fit.design(train).groupby(train.y.to_numpy()).mean().diff().iloc[1].to_numpy()
        fitted = fit.project(
            fb.ConvexSet(lambda theta: [contrast @ theta >= 20]), var_name="theta", norm="euclidean"
        )
    error = np.abs(np.asarray(fitted.vote_share(train)) - train.y).mean()
    lower, upper = fb.bounds.kl_interval(error, fit.certify().kl, len(train), DELTA)
    statement = "unprojected KL on the rows that built the set"
    return [
        _check_randomised("particles, unprojected", fit, NOISE),
        _check_randomised("held-out, projected", fitted, NOISE, NOISE.sample(200, rng)),
        Finding("certificate", statement, not lower <= 0.5 <= upper, upper - lower, True),
    ]


def _setting(statement: str, population: Population, n: int, **options: Any) -> tuple[Any, int]:
    return partial(without_held_out, statement, population, n, {"loss": "zero_one", **options}), 200


_PENALTY = fb.Penalty(fb.FalsePositiveRateParity(), 0.5)
SETTINGS = {
    "held-out-small": (partial(held_out, SIGNAL, 40), 500),
    "held-out-overfitted": (partial(held_out, Population(50), 1000), 200),
    "theorem-2": _setting("Theorem 2", SIGNAL, 1000, learning_rate=0.05),
    "theorem-2-noise": _setting(
        "Theorem 2", Population(20, signal=0.0, shift=0.0), 200, learning_rate=0.2
    ),
    "theorem-4": _setting("Theorem 4", SIGNAL, 1000, learning_rate=0.05, penalty=_PENALTY),
    "particles": _setting(
        "particles, penalised",
        SIGNAL,
        1000,
        method="particles",
        learning_rate=0.3,
        penalty=_PENALTY,
    ),
    "split-particles": _setting(
        "particles, projected",
        SIGNAL,
        1000,
        method="particles",
        loss="logistic",
        split=0.4,
        standardize=True,
    ),
    "split-theorem-2": _setting(
        "Theorem 2, projected", SIGNAL, 1500, learning_rate=0.2, split=0.5, standardize=True
    ),
    "reused-rows": (reused_rows, 200),
}
