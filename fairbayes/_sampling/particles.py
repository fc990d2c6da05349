"""Sequential Monte Carlo with an unbiased estimate of the evidence, for the particle certificate.

A separate pilot fixes the rates, the kernels and the number of moves. Each run then starts from
fresh prior draws and adapts nothing, which is what makes its estimate unbiased.
"""

from __future__ import annotations

import time
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logsumexp

from fairbayes._base import checks
from fairbayes._base.blas import one_blas_thread
from fairbayes._base.executors import ExecutorLike, Remote, check_executor, count_cores
from fairbayes._base.messages import warn
from fairbayes._base.progress import Bar
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._kernels.moves import Ladder
from fairbayes._sampling import start
from fairbayes._sampling.annealing import anneal, normalised, resample
from fairbayes._sampling.chains import (
    TWO_MODES,
    WITHOUT_KINK,
    diagnose,
    split_scales,
)
from fairbayes._sampling.diagnostics import LEAST_ESS, MOST_R_HAT
from fairbayes._sampling.problem import DECISIVE_LOG_ODDS, Problem
from fairbayes._sampling.rung import stack
from fairbayes._sampling.start import population
from fairbayes._sampling.target import Draws, Gaussian, Prior, Target
from fairbayes._sampling.tempered import to_coefficients
from fairbayes._sampling.threads import Threads, Worker
from fairbayes.errors import ConvergenceWarning, SamplingError

_Schedule = list[tuple[Ladder, int]]

# A run cannot correct its schedule, so the pilot has a larger population and takes smaller rises.
_POPULATIONS = 2
_KEPT_SHARE = 0.6
# Moves a stage, in autocorrelation times, to separate the copies that resampling makes.
_AUTOCORRELATION_TIMES = 2
# The moves are cut in proportion, to fit one part in this many of the budget.
_BUDGET_PARTS = 2
# R-hat may pass MOST_R_HAT by this over the number of particles, since small runs differ by chance.
_R_HAT_SLACK = 8


@dataclass(frozen=True, eq=False)
class _Start:
    points: np.ndarray
    rng: np.random.Generator


def _run(schedule: _Schedule, worker: Worker, begin: _Start) -> tuple[np.ndarray, float]:
    rng = deepcopy(begin.rng)
    states, rate, log_evidence = worker.evaluate(begin.points), 0.0, 0.0
    for ladder, moves in schedule:
        log_weights = -(ladder.rates[0] - rate) * states[:, -1]
        log_evidence += logsumexp(log_weights) - np.log(len(states))
        states, rate = states[resample(normalised(log_weights), rng)], ladder.rates[0]
        worker.advance(ladder, states[:, None], rng, moves)
    return rng.permutation(states), float(log_evidence)


def _run_remotely(shared: tuple[Problem, _Schedule], begin: _Start) -> tuple[np.ndarray, float]:
    with one_blas_thread():
        return _run(shared[1], Worker(shared[0]), begin)


def sample_particles(
    target: Target,
    *,
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    sweeps: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: ExecutorLike = None,
    prior: Prior | None = None,
) -> Draws:
    """``chains`` independent runs of ``draws`` equally weighted particles each."""
    draws, chains = checks.count("draws", draws), checks.count("chains", chains)
    fixed = None if sweeps is None else checks.count("sweeps", sweeps)
    check_executor(executor)
    rng, began = np.random.default_rng(as_seed(random_seed)), time.perf_counter()
    with Bar(progressbar) as bar, one_blas_thread():
        bar.phase("Tuning")
        problem = Problem(target, prior or Gaussian.standard(target.rows.X.shape[1]))
        starts = [_draw_start(problem, own, draws) for own in rng.spawn(chains)]
        with Threads(problem, count_cores(cores), bar) as threads:
            count = _POPULATIONS * population(problem.size)
            first = start.from_prior(threads, rng, count)
            stages = anneal(threads, *first, rng, kept=_KEPT_SHARE)[1:]
            wanted = np.array(
                [np.ceil(_AUTOCORRELATION_TIMES * stage.autocorrelation_time) for stage in stages]
            )
            work = chains * draws * wanted @ [stage.rung.cost for stage in stages]
            affordable = min(1, problem.budget / _BUDGET_PARTS / work)
            moves = np.ceil(wanted * affordable).astype(int).tolist()
            schedule = [(stack([s.rung]), fixed or k) for s, k in zip(stages, moves, strict=True)]
            bar.phase(f"Moving {chains} sets of particles", chains * draws * len(stages))
            if executor is None:
                threads.watch = lambda: bar.reach(sum(worker.done for worker in threads.workers))
                results = threads.map(partial(_run, schedule), starts)
            else:
                advance = partial(bar.advance, draws * len(stages))
                results = Remote(executor, (problem, schedule)).map(_run_remotely, starts, advance)
    states = np.array([states for states, _ in results])
    theta = to_coefficients(problem, states[..., :-2], rng)
    r_hat, ess = diagnose(problem, theta)
    # Shuffled particles have no order, so R-hat and ESS measure how far the runs agree.
    disagree = r_hat > MOST_R_HAT + _R_HAT_SLACK / draws
    converged = not disagree and ess >= LEAST_ESS
    if problem.mode_log_odds < np.inf:
        converged = False
        remedy = WITHOUT_KINK if problem.mode_log_odds < DECISIVE_LOG_ODDS else 'Use method="mcmc".'
        message = f"{TWO_MODES} Particles can settle in the lighter one. {remedy}"
        warn(message, ConvergenceWarning)
    elif not converged:
        fault = (
            f"disagree (R-hat {r_hat:.3f})"
            if disagree
            else f"have a bulk ESS of {ess:.0f} (at least {LEAST_ESS} is wanted)"
        )
        warn(
            f"The particle runs {fault}, so they describe the posterior poorly. "
            "A particle certificate stays valid. For better particles, raise draws or "
            f"sweeps (now up to {max(k for _, k in schedule)}), or lower the learning_rate.",
            ConvergenceWarning,
        )
    attrs = {
        "sampler": "particles",
        "stages": len(stages),
        "r_hat": r_hat,
        "ess_bulk": ess,
        "converged": int(converged),
        "sampling_time": time.perf_counter() - began,
    }
    log_evidence = np.array([log_evidence for _, log_evidence in results])
    theta, scales = split_scales(problem, theta)
    return Draws(theta, {"risk": states[..., -1] / target.rows.n}, attrs, log_evidence, scales)


def _draw_start(problem: Problem, rng: np.random.Generator, count: int) -> _Start:
    points, exact = problem.draw_base(rng, count)
    if not exact:
        raise SamplingError(
            "Particles start from draws of the prior, and this prior cannot be drawn from. "
            'Use a proper prior, or method="mcmc".'
        )
    return _Start(points, rng)
