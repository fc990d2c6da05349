"""Markov chains with the pilot's frozen kernels."""

from __future__ import annotations

import time
import warnings
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fairbayes._base import checks
from fairbayes._base.executors import ExecutorLike, Remote, check_executor, count_cores
from fairbayes._base.progress import Bar
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._kernels.moves import Ladder
from fairbayes._sampling import tuning
from fairbayes._sampling.diagnostics import worst_diagnostics
from fairbayes._sampling.pilot import Plan, make_plan, patience
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.target import Draws, Gaussian, Prior, Target
from fairbayes._sampling.threads import Threads, Worker, one_blas_thread
from fairbayes._sampling.tuning import LEAST_ESS, MOST_R_HAT
from fairbayes.errors import ConvergenceWarning

TWO_MODES = (
    "The draws may miss part of the posterior. With so many tied outcomes, it has one mode with "
    "the group effects near 0 and another without, and the sampler seldom crosses between them."
)
WITHOUT_KINK = 'Use a loss without a kink, such as "huber".'


@dataclass(frozen=True, eq=False)
class _Leg:
    """A stretch of one chain: all that a worker, here or elsewhere, needs to run it."""

    states: np.ndarray
    rng: np.random.Generator
    sweeps: int
    tune: int
    draws: int


class _Arrival(NamedTuple):
    draws: np.ndarray  # fewer than were asked for, if the worker was stopped
    states: np.ndarray
    rows_screened: float


def _run_leg(ladder: Ladder, worker: Worker, leg: _Leg) -> _Arrival:
    states = leg.states[None].copy()
    out = worker.advance(ladder, states, leg.rng, leg.sweeps, leg.tune + leg.draws)[0]
    return _Arrival(out[0, leg.tune : worker.done, 0], states[0], worker.scratch.work[1])


def _run_leg_remotely(shared: tuple[Problem, Ladder], leg: _Leg) -> _Arrival:
    # The copy lets a task that is run again start from the same random state.
    with one_blas_thread():
        return _run_leg(shared[1], Worker(shared[0]), deepcopy(leg))


def choose_sweeps(
    plan: Plan, problem: Problem, total: int, wanted: float = tuning.WANTED_ESS
) -> int:
    """Sweeps a stored draw, for about ``wanted`` effective draws, or more where that is cheap."""
    needed = plan.memory * min(wanted / total, tuning.MOST_MEMORIES)
    cheap = min(tuning.CHEAP_RUN / (total * plan.cost), tuning.MOST_MEMORIES * plan.memory)
    return max(1, round(min(max(needed, cheap), patience(problem) / (total * plan.cost))))


def sample(
    target: Target,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    sweeps: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: ExecutorLike = None,
    prior: Prior | None = None,
) -> Draws:
    """Sample the target. Unless ``sweeps`` is given, chains that have not converged run on."""
    draws, chains = checks.count("draws", draws), checks.count("chains", chains)
    tune = tuning.BURN_IN if tune is None else checks.count("tune", tune, least=0)
    fixed = None if sweeps is None else checks.count("sweeps", sweeps)
    check_executor(executor)
    rng, began = np.random.default_rng(as_seed(random_seed)), time.perf_counter()
    with Bar(progressbar) as bar, one_blas_thread():
        bar.phase("Tuning")
        problem = Problem(target, prior or Gaussian.standard(target.rows.X.shape[1]))
        with Threads(problem, count_cores(cores)) as threads:
            plan = make_plan(threads, rng, chains)
            run = _Run(threads, plan, chains, executor, bar, rng)
            run.begin(fixed or choose_sweeps(plan, problem, chains * draws), tune, draws)
            while fixed is None and run.should_extend():
                run.extend()
    r_hat, ess = run.diagnostics
    converged = r_hat <= MOST_R_HAT and ess >= LEAST_ESS and problem.mode_lead >= tuning.RIVAL_LEAD
    if run.interrupted or not converged:
        warnings.warn(run.complaint(), ConvergenceWarning, stacklevel=3)
    attrs = {
        "sampler": "parallel tempering" if len(plan.rungs) > 1 else "preconditioned Metropolis-HMC",
        "rungs": len(plan.ladder.rates),
        "sweeps": run.sweeps,
        "tuning_steps": tune,
        "rows_screened": float(run.rows_screened),
        "r_hat": r_hat,
        "ess_bulk": ess,
        "converged": int(converged),
        "sampling_time": time.perf_counter() - began,
    }
    theta, scales = split_scales(problem, run.theta)
    return Draws(theta, {"energy": run.kept[..., -1] / target.rows.n}, attrs, scales=scales)


class _Run:
    """The chains so far. Extending doubles their length and thins them to the same draws."""

    def __init__(
        self,
        threads: Threads,
        plan: Plan,
        chains: int,
        executor: ExecutorLike,
        bar: Bar,
        rng: np.random.Generator,
    ) -> None:
        self.threads, self.plan, self.bar, self.rng = threads, plan, bar, rng
        self.problem = threads.problem
        self.remote = None if executor is None else Remote(executor, (self.problem, plan.ladder))
        self.states = list(plan.starts[:chains])
        self.interrupted, self.extensions, self.rows_screened = False, 0, 0.0

    def begin(self, sweeps: int, tune: int, draws: int) -> None:
        self.sweeps = sweeps
        try:
            self._keep(self._advance(f"Sampling {len(self.states)} chains", tune, draws))
        except KeyboardInterrupt:
            # As PyMC does, keep the longest rectangle of chains and draws.
            futures = [] if self.remote else self.threads.futures
            pieces = sorted((future.result().draws for future in futures), key=len, reverse=True)
            areas = [(index + 1) * len(piece) for index, piece in enumerate(pieces)]
            if not any(areas):
                raise
            pieces = pieces[: np.argmax(areas) + 1]
            self._keep(np.array([piece[: len(pieces[-1])] for piece in pieces]))
            self.interrupted = True

    def should_extend(self) -> bool:
        r_hat, ess = self.diagnostics
        total = self.kept.shape[0] * self.kept.shape[1]
        if self.interrupted or (r_hat <= MOST_R_HAT and ess >= LEAST_ESS) or np.isnan(ess):
            return False
        # Thinning cannot help draws that are already independent, only too few.
        may_retry = total >= tuning.AMPLE_DRAWS and self.extensions < tuning.RETRIES
        helps = ess < tuning.CORRELATED_SHARE * total or may_retry
        spent = self.sweeps * total * self.plan.cost
        affordable = spent < tuning.EXTENSION_SHARE * patience(self.problem)
        return helps and affordable and self.extensions < tuning.MOST_EXTENSIONS

    def extend(self) -> None:
        try:
            more = self._advance("Not converged yet, so running on", 0, self.kept.shape[1])
        except KeyboardInterrupt:
            self.interrupted = True
            return
        self._keep(np.concatenate([self.kept, more], axis=1)[:, 1::2])
        self.sweeps, self.extensions = 2 * self.sweeps, self.extensions + 1

    def _advance(self, description: str, tune: int, draws: int) -> np.ndarray:
        self.threads.futures = []
        rngs = self.rng.spawn(len(self.states))
        legs = [
            _Leg(states, rng, self.sweeps, tune, draws)
            for states, rng in zip(self.states, rngs, strict=True)
        ]
        self.bar.phase(description, len(legs) * (tune + draws))
        if self.remote is None:
            self.threads.watch = lambda: self.bar.reach(sum(w.done for w in self.threads.workers))
            results = self.threads.map(partial(_run_leg, self.plan.ladder), legs)
        else:
            advance = partial(self.bar.advance, tune + draws)
            results = self.remote.map(_run_leg_remotely, legs, advance)
        self.states = [result.states for result in results]
        self.rows_screened += sum(result.rows_screened for result in results)
        return np.array([result.draws for result in results])

    def _keep(self, kept: np.ndarray) -> None:
        theta = to_coefficients(self.problem, kept[..., :-2], self.rng)
        self.diagnostics = diagnose(self.problem, theta)
        self.kept, self.theta = kept, theta

    def complaint(self) -> str:
        (r_hat, ess), (chains, draws) = self.diagnostics, self.kept.shape[:2]
        of = "theta's direction" if self.problem.scale_free else "theta"
        of += " and the effects' scales" if self.problem.n_scales else ""
        figures = (
            f"on {of}, R-hat reaches {r_hat:.3f} (at most {MOST_R_HAT} is wanted) and the bulk "
            f"ESS falls to {ess:.0f} (at least {LEAST_ESS} is wanted)"
        )
        if self.interrupted:
            return (
                f"Sampling was interrupted, and {chains} chains of {draws} draws are kept: "
                f"{figures}. Sample again for a full fit."
            )
        if self.problem.mode_lead < tuning.RIVAL_LEAD:
            return f"{TWO_MODES} The two weigh about the same. {WITHOUT_KINK}"
        remedy = f"Sample with sweeps={4 * self.sweeps}, which runs four times as long"
        if not ess < tuning.INDEPENDENT_SHARE * chains * draws:
            remedy = f"Ask for more than {draws} draws a chain"
        elif self.problem.scale_free:
            remedy += (
                ". A lower learning_rate, fewer predictors or the logistic loss each make the "
                "posterior easier to explore"
            )
        return f"The chains have not converged: {figures}. {remedy}."


def to_coefficients(problem: Problem, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    theta = problem.to_theta(z, rng)
    return theta if problem.general is None else problem.general.coefficients(theta)


def split_scales(problem: Problem, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Whole parameters, as their coefficients and any scales."""
    if not problem.n_scales:  # A prior on a simplex has more coefficients than free values.
        return np.ascontiguousarray(theta), None
    return np.ascontiguousarray(theta[..., : problem.d]), theta[..., problem.d :].copy()


def diagnose(problem: Problem, theta: np.ndarray) -> tuple[float, float]:
    """The worst R-hat and ESS. A well-mixed radius would hide a stuck direction."""
    if problem.scale_free and problem.d > 1:
        radius = np.linalg.norm(theta[..., : problem.d], axis=-1, keepdims=True)
        theta = np.concatenate([theta / radius, radius], axis=-1)
    return worst_diagnostics(theta)
