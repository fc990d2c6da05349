"""Timed runs of fairbayes and of its peers, judged by ArviZ's diagnostics."""

from __future__ import annotations

import logging
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fairbayes as fb
from benchmarks import _fairness_tables as tables

FOUR = "y ~ age + capital_gain + education_num + hours_per_week"
ALL = "y ~ ."
adult = cache(tables.adult)


@dataclass(frozen=True)
class Run:
    name: str
    seconds: float
    ess: float
    r_hat: float

    @classmethod
    def judged(cls, name: str, seconds: float, theta: np.ndarray, loss: str) -> Run:
        if theta.shape[1] < 8:
            return cls(name, seconds, 0.0, np.inf)
        if loss == "zero_one":
            theta = theta / (np.linalg.norm(theta, axis=-1, keepdims=True) + 1e-300)
        columns = np.moveaxis(theta, -1, 0)
        ess = min(float(az.ess(column, method="bulk")) for column in columns)
        return cls(name, seconds, ess, float(np.max([az.rhat(column) for column in columns])))

    @property
    def converged(self) -> bool:
        return self.r_hat <= 1.01 and self.ess >= 400

    @property
    def speed(self) -> float:
        return self.ess / self.seconds

    def __str__(self) -> str:
        if not self.ess:
            return f"{self.name}: no draws in {self.seconds:.0f} s"
        mark = "" if self.converged else ", not converged"
        return (
            f"{self.name}: ESS {self.ess:,.0f} in {self.seconds:.3g} s "
            f"(R-hat {self.r_hat:.3f}{mark})"
        )


def build(formula: str, data: pd.DataFrame, loss: str, rate: Any = "auto") -> fb.Model:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fb.errors.DataWarning)  # one of Adult's levels is collinear
        return fb.Model(formula, data, sensitive="group", loss=loss, learning_rate=rate)


def ours(model: fb.Model, loss: str, seeds: int = 5, **options: Any) -> tuple[Run, list[Run]]:
    """The run of median speed, and all runs. One that has not converged counts as the slowest."""
    runs = []
    for seed in range(seeds):
        began = time.perf_counter()
        fit = model.sample(random_seed=seed, progressbar=False, **options)
        seconds = time.perf_counter() - began
        posterior = fit.idata.posterior
        draws = [posterior[name].values for name in ("theta", "scales") if name in posterior]
        runs.append(Run.judged("fairbayes", seconds, np.concatenate(draws, axis=-1), loss))
    return sorted(runs, key=lambda run: run.converged * run.speed)[(seeds - 1) // 2], runs


@cache
def design(formula: str) -> tuple[np.ndarray, np.ndarray]:
    train = adult().train
    fit = build(formula, train, "logistic").sample(random_seed=0, progressbar=False)
    return np.ascontiguousarray(fit.design(train)), train["y"].to_numpy(float)


def by_hand(formula: str, loss: str, rate: float) -> Any:
    """The same posterior, as one would write it in PyMC alone."""
    import pymc as pm

    X, y = design(formula)
    with pm.Model() as model:
        score = pm.math.dot(X, pm.Normal("theta", shape=X.shape[1]))
        wrong = pm.math.neq(score > 0, y > 0)
        losses = wrong if loss == "zero_one" else pm.math.log1pexp(score * (1 - 2 * y))
        pm.Potential("risk", -rate * losses.sum())
    return model


def stock(model: Any, name: str, loss: str, cap: float, **options: Any) -> Run:
    """One of PyMC's step methods, timed from its first draw and stopped after ``cap`` seconds."""
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    times: list[float] = []

    def watch(**_: Any) -> None:
        times.append(time.perf_counter())
        if times[-1] - times[0] > cap:
            raise KeyboardInterrupt

    with model, warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        how = {"nuts_sampler": "pymc"} if name == "NUTS" else {"step": getattr(pm, name)()}
        options = {"chains": 4, "cores": 2, "random_seed": 1, "progressbar": False, **options}
        try:
            idata = pm.sample(callback=watch, compute_convergence_checks=False, **how, **options)
            theta = idata.posterior["theta"].values
        except ValueError:  # stopped while still tuning
            theta = np.zeros((1, 0, 1))
        return Run.judged(name, times[-1] - times[0], theta, loss)


def nutpie_run(
    compiled: Any, name: str, cap: float, variables: Sequence[str] = ("theta",), **options: Any
) -> Run:
    """A compiled model under nutpie, stopped after ``cap`` seconds."""
    import nutpie

    # Its chains already fill the cores, and BLAS threads on top of them slow it down.
    with threadpool_limits(1):
        began = time.perf_counter()
        running = nutpie.sample(
            compiled, cores=2, seed=1, progress_bar=False, blocking=False, **options
        )
        try:
            trace = running.wait(timeout=cap)
        except TimeoutError:
            trace = running.abort()
    seconds = time.perf_counter() - began
    draws = [np.atleast_3d(trace.posterior[one].dropna("draw").values) for one in variables]
    return Run.judged(name, seconds, np.concatenate(draws, axis=-1), "logistic")


def smc(model: Any, draws: int) -> Run:
    """``pm.sample_smc``, less the time of a tiny run, which is nearly all compilation."""
    import pymc as pm

    seconds = []
    with model, warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        for size in (20, 20, draws):
            began = time.perf_counter()
            options = {"progressbar": False, "compute_convergence_checks": False}
            idata = pm.sample_smc(size, chains=4, cores=2, random_seed=1, **options)
            seconds.append(time.perf_counter() - began)
        theta = idata.posterior["theta"].values
        return Run.judged("SMC", seconds[2] - min(seconds[:2]), theta, "zero_one")


def exponentiated_gradient(gap: float = 0.02) -> float:
    """Seconds for fairlearn's point estimate on Adult-43, at about that training gap."""
    from fairlearn import reductions
    from sklearn.linear_model import LogisticRegression

    X, y = design(ALL)
    # fairlearn bounds a group's distance from the overall rate: 0.6 of the gap, for women here.
    moment = reductions.FalsePositiveRateParity(difference_bound=0.6 * gap)
    peer = reductions.ExponentiatedGradient(LogisticRegression(max_iter=1000), moment)
    with threadpool_limits(1):  # more BLAS threads slow it down
        began = time.perf_counter()
        peer.fit(X[:, 1:], y.astype(int), sensitive_features=adult().train["group"])
        return time.perf_counter() - began


def row(job: str, peer: str, mine: Any, theirs: Any, ratio: float, note: str) -> dict[str, Any]:
    return {
        "job": job,
        "peer": peer,
        "ours": str(mine),
        "theirs": str(theirs),
        "ratio": ratio,
        "note": note,
    }


def speed_row(job: str, mine: tuple[Run, list[Run]], peers: list[Run]) -> dict[str, Any]:
    (median, runs), best = mine, max(peers, key=lambda run: run.speed)
    ratio, speeds = median.speed / best.speed, [run.speed for run in runs]
    return row(
        job,
        best.name + ("" if best.converged else " (not converged)"),
        f"{median.speed:,.0f} ESS/s",
        f"{best.speed:{',.0f' if best.speed >= 100 else '.3g'}} ESS/s",
        ratio,
        note=f"{median}, the median of {len(runs)} seeds ({min(speeds):,.0f} to "
        f"{max(speeds):,.0f} ESS/s; {sum(run.converged for run in runs)} converged). "
        + ". ".join(map(str, peers)),
    )
