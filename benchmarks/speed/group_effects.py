"""A logistic model with a varying intercept, beside the same posterior in Bambi with nutpie."""

from __future__ import annotations

from importlib.util import find_spec

import numpy as np
import pandas as pd

from benchmarks.speed import _runs

NUMBERS = ["age", "capital_gain", "education_num", "hours_per_week"]


def run(quick: bool = False) -> list[dict]:
    if not (find_spec("bambi") and find_spec("nutpie")):
        raise SystemExit("The part group_effects needs bambi and nutpie. Install them.")
    adult = _runs.adult().train.rename(columns={"occupation": "level"})
    jobs = [("Simulated, 2,000 rows in 50 levels", _simulated())]
    if not quick:
        jobs.insert(0, (f"Adult-4 and {adult['level'].nunique()} occupations", adult))
    return [_compare(f"{job}, logistic loss, varying intercept", table) for job, table in jobs]


def _simulated() -> pd.DataFrame:
    """Small, and with moderate effects: the case that suits NUTS best."""
    rng = np.random.default_rng(0)
    X, level = rng.normal(size=(2000, 4)), rng.integers(50, size=2000)
    score = X @ [1, -0.5, 0.3, 0] - 0.5 + rng.normal(0, 0.7, 50)[level]
    y = 1 * (score + rng.logistic(size=2000) > 0)
    return pd.DataFrame(X, columns=NUMBERS).assign(y=y, level=level, group=np.arange(2000) % 2)


def _compare(job: str, table: pd.DataFrame) -> dict:
    import bambi
    import nutpie

    formula = f"y ~ {' + '.join(NUMBERS)} + (1|level)"
    numbers = table[NUMBERS]
    table = table.assign(**((numbers - numbers.mean()) / numbers.std(ddof=0)))
    table = table.assign(y=table["y"].astype(int), level=table["level"].astype(str))
    normal = bambi.Prior("Normal", mu=0, sigma=1)
    effect = bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1))
    priors = {**dict.fromkeys(["Intercept", *NUMBERS], normal), "1|level": effect}
    # With so many rows a level, the centred form with a low-rank mass matrix is Bambi's fastest.
    model = bambi.Model(formula, table, family="bernoulli", priors=priors, noncentered=False)
    model.build()
    names = [*priors, "1|level_sigma"]
    compiled = nutpie.compile_pymc_model(model.backend.model, var_names=names)
    name = "Bambi with nutpie, centred, low rank"
    peers = [_runs.nutpie_run(compiled, name, 300, names, chains=4, adaptation="low_rank")]
    ours = _runs.ours(_runs.build(formula, table, "logistic", 1.0), "logistic")
    row = _runs.speed_row(job, ours, peers)
    row["note"] += ". The ESS is the least over coefficients, effects and their scale"
    return row
