"""Small simulated tables, and quick fits of them."""

from __future__ import annotations

import numpy as np
import pandas as pd

import fairbayes as fb

QUICK = {"draws": 400, "chains": 4, "cores": 1, "progressbar": False}


def people(n: int = 1200, seed: int = 0) -> pd.DataFrame:
    """Rows whose predictor ``x`` depends on the group, so that a plain fit is unfair."""
    rng = np.random.default_rng(seed)
    group = rng.choice(["f", "m"], n)
    x = rng.normal(size=n) + 0.9 * (group == "m")
    z = rng.normal(size=n)
    job = rng.choice(["clerk", "nurse", "smith"], n)
    score = 1.2 * x + z + 0.5 * (job == "nurse") - 0.8
    return pd.DataFrame(
        {
            "y": np.where(score + rng.logistic(size=n) > 0, "yes", "no"),
            "x": 40 + 10 * x,
            "z": z,
            "size": np.exp(rng.normal(size=n)),
            "job": job,
            "group": group,
        }
    )


def policies(n: int = 1500, seed: int = 0) -> pd.DataFrame:
    """Claim counts over unequal exposures."""
    rng = np.random.default_rng(seed)
    table = people(n, seed + 100).drop(columns="y").assign(years=rng.uniform(0.2, 3, n))
    rate = np.exp(-0.5 + 0.04 * (table["x"] - 40) + 0.3 * table["z"])
    return table.assign(claims=rng.poisson(rate * table["years"]))


def model_of(formula: str = "y ~ x + z + job", data: object = None, **options: object) -> fb.Model:
    defaults = {"sensitive": "group", "positive": "yes", "learning_rate": 1.0}
    return fb.Model(formula, people() if data is None else data, **{**defaults, **options})


def fit_of(formula: str = "y ~ x + z + job", data: object = None, **options: object) -> fb.Fit:
    return model_of(formula, data, **options).sample(random_seed=1, **QUICK)


def draws_of(fit: fb.Fit, name: str = "theta", group: str = "posterior") -> np.ndarray:
    values = fit.idata[group][name].to_numpy()
    return values.reshape(-1, values.shape[-1])


def panel(n: int = 400, seed: int = 0, years: int = 4) -> pd.DataFrame:
    """``n`` people, each with a lasting ``x`` and effect, and a survey weight ``w``."""
    rng = np.random.default_rng(seed)
    group, (x, effect) = rng.choice(["f", "m"], n), rng.normal(size=(2, n))
    table = pd.DataFrame(
        {
            "id": 10**6 * seed + np.arange(n),
            "x": x + 0.6 * (group == "m"),
            "group": group,
            "w": rng.lognormal(5, 0.6, n),
        }
    ).loc[np.repeat(np.arange(n), years)]
    z = rng.normal(size=len(table))
    score = 1.2 * table["x"] + z + 1.5 * effect[table.index] - 0.5
    y = np.where(score + rng.logistic(size=len(table)) > 0, "yes", "no")
    return table.assign(y=y, z=z, amount=score + rng.normal(size=len(z))).reset_index(drop=True)
