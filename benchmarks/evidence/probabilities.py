"""Settings for ``Fit.predict_proba`` and ``Fit.explain``, where the log-odds are linear."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import fairbayes as fb
from benchmarks.evidence.findings import Finding, interval
from benchmarks.evidence.population import data_rng, quiet

SLOPES = np.array([1.0, -0.6, 0.0])
KINDS = {"a": 0.0, "b": 0.6, "c": -0.4}


def sample(n: int, intercept: float, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Rows, and each term's real part in their log-odds. The group moves the first predictor."""
    group, x = rng.integers(0, 2, n), rng.normal(size=(n, len(SLOPES)))
    x[:, 0] += 0.8 * (group - 0.5)
    table = pd.DataFrame(x).add_prefix("x")
    kind = pd.Series(rng.choice(list(KINDS), n, p=[0.5, 0.3, 0.2]))
    parts = (table * SLOPES).assign(kind=kind.map(KINDS))
    y = rng.random(n) < expit(intercept + parts.sum(axis=1))
    return table.assign(kind=kind, y=y.astype(int), group=group), parts


def chances(n: int, intercept: float, cost: float, project: bool, seed: int) -> list[Finding]:
    """One new row's intervals, at the default prior and rate. ``cost`` is a false negative's.

    Projection moves the interval off the row's real chance, which is the control.
    """
    rng, loss = data_rng(seed), fb.losses.Logistic(false_negative_cost=cost)
    (train, usual), (row, parts) = sample(n, intercept, rng), sample(1, intercept, rng)
    chance, shares = expit(intercept + parts.iloc[0].sum()), parts.iloc[0] - usual.mean()
    with quiet():
        model = fb.Model("y ~ .", train, sensitive="group", loss=loss)
        fit = model.sample(500, chains=2, cores=1, random_seed=seed, progressbar=False)
        reasons = fit.explain(row).set_index("term")
        findings = [
            interval("a row's chance", fit.predict_proba(row, prob=0.95).to_numpy()[0], chance),
            interval("a number's contribution", reasons.loc["x0"].to_numpy(), shares["x0"]),
            interval("a category's contribution", reasons.loc["kind"].to_numpy(), shares["kind"]),
        ]
        if project:
            fair = fit.project(fb.DemographicParity(max_gap=0.05))
            ends = fair.predict_proba(row, prob=0.95).to_numpy()[0]
            findings.append(interval("a row's chance, after projection", ends, chance, True))
    return findings


SETTINGS = {
    "chances": (partial(chances, 1000, -0.5, 1, True), 500),
    "chances-costs": (partial(chances, 500, -1.5, 5, False), 300),
    "chances-small": (partial(chances, 60, -0.5, 1, False), 300),
    "chances-small-costs": (partial(chances, 60, -1.5, 5, False), 300),
    "chances-rare": (partial(chances, 500, -3.5, 1, False), 300),
}
