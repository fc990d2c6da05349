"""Calibration, beside the same search as a loop over ``pm.sample``."""

from __future__ import annotations

import logging
import time

import numpy as np

import fairbayes as fb
from benchmarks.calibration_coverage import simulate
from benchmarks.speed import _runs


def run(quick: bool = False) -> list[dict]:
    import pymc as pm

    rng = np.random.default_rng(0)
    data = simulate("skewed", rng, 1000)
    model = fb.Model("y ~ x", data, sensitive=None, loss="absolute")
    model.sample(random_seed=0, progressbar=False)
    began = time.perf_counter()
    path = model.calibrate(random_seed=1, progressbar=False).calibration.path
    mine = time.perf_counter() - began

    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    with pm.Model():
        weights, theta = pm.Data("weights", np.ones(1000)), pm.Normal("theta", shape=2)
        misses = abs(data["y"].to_numpy() - theta[0] - theta[1] * data["x"].to_numpy())
        pm.Potential("risk", -model.learning_rate * (weights * misses).sum())
        step, times = pm.NUTS(), []  # compiled once, as a careful user would
        for seed in range(2 if quick else 6):
            pm.set_data({"weights": 1.0 * rng.multinomial(1000, np.full(1000, 1e-3))})
            began = time.perf_counter()
            options = {"progressbar": False, "compute_convergence_checks": False}
            pm.sample(400, tune=200, chains=1, step=step, random_seed=seed, **options)
            times.append(time.perf_counter() - began)
    fits = 200 * int(path["sampled"].sum())
    theirs = float(np.median(times[1:])) * fits
    rows = [
        _runs.row(
            "Calibration of median regression, 1,000 rows",
            "a loop over pm.sample",
            f"{mine:.2f} s",
            f"{theirs:.0f} s",
            theirs / mine,
            note=f"The peer's time is scaled from {len(times) - 1} calls to the {fits} posteriors "
            "that our search sampled, each one chain of 400 draws, with the step compiled once",
        )
    ]
    if not quick:
        model = _runs.build(_runs.FOUR, _runs.adult().train, "zero_one")
        began = time.perf_counter()
        result = model.calibrate(random_seed=1, progressbar=False).calibration
        seconds = time.perf_counter() - began
        rows.append(
            _runs.row(
                "Calibration of Adult-4, 0-1 loss",
                "",
                f"{seconds:.0f} s",
                "",
                np.nan,
                note=f"It chose omega = {result.learning_rate:.3g}"
                + ("" if result.converged else " (not converged)"),
            )
        )
    return rows
