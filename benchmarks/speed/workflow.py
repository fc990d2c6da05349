"""Priors by term, and thousands of levels, beside nutpie on the model's own ``pymc_model``."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fairbayes as fb
from benchmarks._memory import peak_memory
from benchmarks.speed import _runs

PANEL = "y ~ x0 + x1 + x2 + x3 + (1|id)"
_LIMIT = 4.5  # Monte Carlo standard errors


def panel(people: int, years: int = 5) -> pd.DataFrame:
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(people), years)
    group, X = (rng.random(people) < 0.5)[ids], rng.standard_normal((len(ids), 4))
    X[:, 0] += 0.6 * group
    score = X @ [0.8, -0.5, 0.3, 0.1] - 0.5 + rng.standard_normal(people)[ids]
    table = pd.DataFrame(X, columns=[f"x{j}" for j in range(4)])
    return table.assign(id=ids, group=group, y=score + rng.logistic(size=len(ids)) > 0)


def _draws(idata: object) -> np.ndarray:
    names = [name for name in ("theta", "scales") if name in idata.posterior]
    return np.concatenate([idata.posterior[name].to_numpy() for name in names], axis=-1)


def _disagreement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Between each mean, and each variance, in Monte Carlo standard errors."""
    centre, found = np.concatenate([ours, theirs], axis=1).mean(axis=(0, 1)), []
    for power in (1, 2):
        pair = [np.moveaxis((one - centre) ** power, -1, 0) for one in (ours, theirs)]
        errors = [[float(az.mcse(column, method="mean")) for column in one] for one in pair]
        found.append((pair[0].mean(axis=(1, 2)) - pair[1].mean(axis=(1, 2))) / np.hypot(*errors))
    return np.concatenate(found)


def _compare(job: str, model: fb.Model, adaptations: list[str], draws: int) -> dict:
    import nutpie

    names = [name for name in ("theta", "scales") if name in model.pymc_model.named_vars]
    compiled, peers = nutpie.compile_pymc_model(model.pymc_model, var_names=names), []
    for adaptation in adaptations:
        with threadpool_limits(1):
            began = time.perf_counter()
            trace = nutpie.sample(
                compiled,
                draws=draws,
                chains=4,
                cores=2,
                seed=1,
                progress_bar=False,
                adaptation=adaptation,
            )
        seconds, theirs = time.perf_counter() - began, _draws(trace)
        peers.append(_runs.Run.judged(f"nutpie, {adaptation}", seconds, theirs, "logistic"))
    ours = _draws(model.sample(random_seed=1, progressbar=False).idata)
    z = _disagreement(ours, theirs)
    np.testing.assert_array_less(np.abs(z), _LIMIT)
    row = _runs.speed_row(job, _runs.ours(model, "logistic", seeds=3), peers)
    row["note"] += (
        f". The {len(z):,} means and variances are off nutpie's by {np.sqrt(np.mean(z**2)):.2f} "
        f"Monte Carlo standard errors in root mean square, and by {np.abs(z).max():.1f} at most"
    )
    return row


def _whole_job(people: int) -> dict[str, float]:
    """Seconds and bytes from the table to a saved, projected fit, beyond those of a tiny one."""

    def job(count: int) -> float:
        table, began = panel(count), time.perf_counter()
        fit = fb.Model(PANEL, table, sensitive="group", clusters="id").sample(
            random_seed=1, progressbar=False
        )
        assert fit.converged
        with tempfile.TemporaryDirectory() as folder:
            fit.project(fb.DemographicParity(max_gap=0.05)).save(Path(folder, "fit.nc"))
        return time.perf_counter() - began

    job(100)
    before = peak_memory()
    return {"seconds": job(people), "bytes": peak_memory() - before}


def _growth(few: int) -> dict:
    command = [sys.executable, "-m", "benchmarks.speed.workflow"]
    small, large = (
        json.loads(subprocess.check_output([*command, str(n)])) for n in (few, 10 * few)
    )
    return _runs.row(
        f"{10 * few:,} people in {50 * few:,} rows: sample, project and save",
        f"{few:,} people",
        f"{large['seconds']:.1f} s",
        f"{small['seconds']:.1f} s",
        small["seconds"] / large["seconds"],
        f"It takes {large['seconds'] / small['seconds']:.1f} times the time, and "
        f"{large['bytes'] / small['bytes']:.1f} times the memory ({large['bytes'] / 1e9:.1f} GB)",
    )


def run(quick: bool = False) -> list[dict]:
    import pymc as pm

    priors = {
        "Intercept": pm.Normal.dist(-8, 1),
        "age": pm.Normal.dist(0.03, 0.002),
        "hours_per_week": pm.Normal.dist(0.05, 0.002),
    }
    options, people = {"sensitive": "group", "learning_rate": 1.0}, 200 if quick else 2000
    named = fb.Model(_runs.FOUR, _runs.adult().train, priors=priors, **options)
    wide = fb.Model(PANEL, panel(people), **options)
    return [
        _compare("Adult-4, logistic loss, priors by term", named, ["diag", "low_rank"], 1000),
        _compare(f"{people:,} people in {5 * people:,} rows, `(1\\|id)`", wide, ["diag"], 1000),
        _growth(people),
    ]


if __name__ == "__main__":
    print(json.dumps(_whole_job(int(sys.argv[1]))))
