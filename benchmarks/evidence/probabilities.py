"""Settings for ``Fit.predict_proba``, in a population whose log-odds are linear."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import fairbayes as fb
from benchmarks.evidence.findings import Finding, interval
from benchmarks.evidence.population import data_rng, quiet

SLOPES = np.array([1.0, -0.6, 0.3, 0.0])


def sample(n: int, intercept: float, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows with their real chances. The group moves the first predictor."""
    group, x = rng.integers(0, 2, n), rng.normal(size=(n, len(SLOPES)))
    x[:, 0] += 0.8 * (group - 0.5)
    chance = expit(intercept + x @ SLOPES)
    table = pd.DataFrame(x).add_prefix("x")
    return table.assign(y=(rng.random(n) < chance).astype(int), group=group), chance


def chances(n: int, intercept: float, cost: float, project: bool, seed: int) -> list[Finding]:
    """One new row's interval, at the default prior and rate. ``cost`` is a false negative's.

    Projection moves the interval off the row's real chance, which is the control.
    """
    rng, loss = data_rng(seed), fb.losses.Logistic(false_negative_cost=cost)
    train, (row, [truth]) = sample(n, intercept, rng)[0], sample(1, intercept, rng)
    with quiet():
        model = fb.Model("y ~ .", train, sensitive="group", loss=loss)
        fit = model.sample(500, chains=2, cores=1, random_seed=seed, progressbar=False)
        fits = {"a row's chance": fit}
        if project:
            fits["the same, after projection"] = fit.project(fb.DemographicParity(max_gap=0.05))
        return [
            interval(name, one.predict_proba(row, prob=0.95).to_numpy()[0], truth, one is not fit)
            for name, one in fits.items()
        ]


SETTINGS = {
    "chances": (partial(chances, 1000, -0.5, 1, True), 400),
    "chances-costs": (partial(chances, 1000, -1.5, 5, False), 400),
    "chances-reversed-costs": (partial(chances, 200, -1.5, 0.2, False), 1000),
    "chances-small": (partial(chances, 60, -0.5, 1, False), 1000),
    "chances-small-costs": (partial(chances, 60, -1.5, 5, False), 1000),
    "chances-rare": (partial(chances, 500, -3.5, 1, False), 1000),
}
