"""Markov chains with frozen tuning: which kind to run, for how long, and whether they converged."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Protocol, TypeAlias

import numpy as np

from fairbayes._base import checks
from fairbayes._base.blas import one_blas_thread
from fairbayes._base.executors import ExecutorLike, check_executor, count_cores
from fairbayes._base.messages import warn
from fairbayes._base.progress import Bar
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._kernels.compiling import watch_compiling
from fairbayes._losses.traits import Traits
from fairbayes._sampling import pilot, proposals
from fairbayes._sampling.blocks import BlockTarget, InMemory
from fairbayes._sampling.costs import WANTED_ESS
from fairbayes._sampling.diagnostics import LEAST_ESS, MOST_R_HAT, worst_diagnostics
from fairbayes._sampling.independent import IndependentChains
from fairbayes._sampling.levels import LevelChains, TunedLevels, blocks_to_sweep
from fairbayes._sampling.problem import DECISIVE_LOG_ODDS, Problem
from fairbayes._sampling.target import Draws, Gaussian, Hierarchy, Prior, Target
from fairbayes._sampling.tempered import TemperedChains
from fairbayes._sampling.threads import COMPILING, Threads
from fairbayes.errors import ConvergenceWarning

TWO_MODES = (
    "The draws may miss part of the posterior. With so many tied outcomes, it has one mode with "
    "the group effects near 0 and another without, and the sampler seldom crosses between them."
)
WITHOUT_KINK = 'Use a loss without a kink, such as "huber".'
# Each has `advance`, which gives states (chain, draw, state) that end in their energy;
# `draws_so_far`, for an interruption; and `parameters`, for states less their last two values.
_Chains: TypeAlias = IndependentChains | LevelChains | TemperedChains

# Stored draws this many autocorrelation times apart are nearly independent: more is wasted.
_MOST_AUTOCORRELATION_TIMES = 2.0
# A run may always spend this much on better draws, since the wait is slight.
_CHEAP_RUN = 0.3e9
# Draws discarded by default. Few, because the chains begin at the pilot's end points.
_BURN_IN = 100
# Running on thins the draws, which helps while less than this share of them is effective.
_CORRELATED_SHARE = 0.5
# Above that share, a failed check may be chance. With ample draws it gets a few more tries.
_AMPLE_DRAWS = 2 * LEAST_ESS
_RETRIES = 3
# An extension doubles the work, so it begins only while under this share of the budget is spent.
_EXTENSION_SHARE = 0.7
# Ends the doubling, at 256 times the first length, even if the budget allows more.
_MOST_EXTENSIONS = 8
# With this share of the draws effective, more sweeps gain little, so a warning asks for more draws.
_INDEPENDENT_SHARE = 0.4


class Parameter(Protocol):
    """What is sampled, as far as it bears on convergence."""

    @property
    def d(self) -> int: ...
    @property
    def n_scales(self) -> int: ...
    @property
    def scale_free(self) -> bool: ...
    @property
    def mode_log_odds(self) -> float: ...


def choose_sweeps(
    tuned: pilot.TunedLadder | proposals.TunedProposals | TunedLevels,
    total: int,
    wanted: float = WANTED_ESS,
) -> int:
    """Sweeps a stored draw, for about ``wanted`` effective draws, or more where that is cheap."""
    needed = tuned.autocorrelation_time * min(wanted / total, _MOST_AUTOCORRELATION_TIMES)
    cheap = min(
        _CHEAP_RUN / (total * tuned.cost), _MOST_AUTOCORRELATION_TIMES * tuned.autocorrelation_time
    )
    return max(1, round(min(max(needed, cheap), tuned.budget / (total * tuned.cost))))


def sample(
    target: Target | BlockTarget,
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
    tune = _BURN_IN if tune is None else checks.count("tune", tune, least=0)
    fixed = None if sweeps is None else checks.count("sweeps", sweeps)
    check_executor(executor)
    seed, began = as_seed(random_seed), time.perf_counter()
    rng = np.random.default_rng(seed)
    cores = count_cores(cores)
    with Bar(progressbar) as bar, one_blas_thread(), ExitStack() as stack:
        bar.phase("Tuning")
        sampler = _tune(target, prior, chains, cores, executor, rng, bar, stack)
        run, problem = _Run(sampler, chains, cores, bar, rng), sampler.problem
        run.begin(fixed or choose_sweeps(sampler.tuned, chains * draws), tune, draws)
        while fixed is None and run.should_extend():
            run.extend()
    r_hat, ess = run.diagnostics
    converged = (
        r_hat <= MOST_R_HAT and ess >= LEAST_ESS and problem.mode_log_odds >= DECISIVE_LOG_ODDS
    )
    if run.interrupted or not converged:
        warn(run.warning(), ConvergenceWarning)
    attrs = {
        **sampler.attrs,
        "sweeps": run.sweeps,
        "tuning_steps": tune,
        "r_hat": r_hat,
        "ess_bulk": ess,
        "converged": int(converged),
        "sampling_time": time.perf_counter() - began,
    }
    theta, scales = split_scales(problem, run.theta)
    n = target.n if isinstance(target, BlockTarget) else target.rows.n
    return Draws(theta, {"risk": run.kept[..., -1] / n}, attrs, scales=scales)


def _tune(
    target: Target | BlockTarget,
    prior: Prior | None,
    chains: int,
    cores: int,
    executor: ExecutorLike,
    rng: np.random.Generator,
    bar: Bar,
    stack: ExitStack,
) -> _Chains:
    """Independent proposals or sweeps over levels where they suit, and else the compiled moves."""
    pool = stack.enter_context(ThreadPoolExecutor(cores, "fairbayes"))

    def independent(spread: BlockTarget) -> IndependentChains:
        assert isinstance(prior, Gaussian)
        tuned = proposals.tune_proposals(spread, prior, rng, chains, bar)
        return IndependentChains(spread.blocks, tuned, pool, executor)

    if isinstance(target, BlockTarget):
        return independent(target)
    rows, loss = target.rows, target.loss
    prior = prior or Gaussian.standard(rows.X.shape[1])
    is_smooth = Traits(loss).concordance is not None and not target.penalised
    if is_smooth and isinstance(prior, Gaussian):
        spread = BlockTarget(InMemory(rows, pool), rows.n, loss, target.learning_rate)
        with suppress(proposals.UnsuitedError):
            return independent(spread)
    if isinstance(prior, Hierarchy) and (blocks := blocks_to_sweep(target, prior)) is not None:
        with watch_compiling(lambda on: bar.interject(COMPILING if on else None)):
            return LevelChains(target, prior, blocks, chains, pool, executor, rng)
    threads = stack.enter_context(Threads(Problem(target, prior, at_one_rate=True), cores, bar))
    return TemperedChains(threads, pilot.tune_ladder(threads, rng, chains), chains, executor)


class _Run:
    """The chains so far. Extending doubles their length and thins them to the same draws."""

    def __init__(
        self, chains: _Chains, count: int, cores: int, bar: Bar, rng: np.random.Generator
    ) -> None:
        self.cores = cores
        self.chains, self.count, self.bar, self.rng = chains, count, bar, rng
        self.tuned, self.problem = chains.tuned, chains.problem
        self.interrupted, self.extensions = False, 0

    def begin(self, sweeps: int, tune: int, draws: int) -> None:
        self.sweeps = sweeps
        try:
            self._keep(self._advance(f"Sampling {self.count} chains", tune, draws))
        except KeyboardInterrupt:
            # As PyMC does, keep the longest rectangle of chains and draws.
            pieces = sorted(self.chains.draws_so_far(), key=len, reverse=True)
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
        may_retry = total >= _AMPLE_DRAWS and self.extensions < _RETRIES
        helps = ess < _CORRELATED_SHARE * total or may_retry
        spent = self.sweeps * total * self.tuned.cost
        affordable = spent < _EXTENSION_SHARE * self.tuned.budget
        return helps and affordable and self.extensions < _MOST_EXTENSIONS

    def extend(self) -> None:
        try:
            more = self._advance("Not converged yet, so running on", 0, self.kept.shape[1])
        except KeyboardInterrupt:
            self.interrupted = True
            return
        self._keep(np.concatenate([self.kept, more], axis=1)[:, 1::2])
        self.sweeps, self.extensions = 2 * self.sweeps, self.extensions + 1

    def _advance(self, description: str, tune: int, draws: int) -> np.ndarray:
        self.bar.phase(description, self.count * (tune + draws))
        return self.chains.advance(self.rng, self.bar, self.sweeps, tune, draws)

    def _keep(self, kept: np.ndarray) -> None:
        theta = self.chains.parameters(kept[..., :-2], self.rng)
        self.diagnostics = diagnose(self.problem, theta, self.cores)
        self.kept, self.theta = kept, theta

    def warning(self) -> str:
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
        if self.problem.mode_log_odds < DECISIVE_LOG_ODDS:
            return f"{TWO_MODES} The two weigh about the same. {WITHOUT_KINK}"
        remedy = f"Sample with sweeps={4 * self.sweeps}, which runs four times as long"
        if not ess < _INDEPENDENT_SHARE * chains * draws:
            remedy = f"Ask for more than {draws} draws a chain"
        elif self.problem.scale_free:
            remedy += (
                ". A lower learning_rate, fewer predictors or the logistic loss each make the "
                "posterior easier to explore"
            )
        return f"The chains have not converged: {figures}. {remedy}."


def split_scales(problem: Parameter, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Whole parameters, as their coefficients and any scales."""
    if not problem.n_scales:  # A prior on a simplex has more coefficients than free values.
        return np.ascontiguousarray(theta), None
    return np.ascontiguousarray(theta[..., : problem.d]), theta[..., problem.d :].copy()


def diagnose(problem: Parameter, theta: np.ndarray, cores: int = 1) -> tuple[float, float]:
    """The worst R-hat and ESS. A well-mixed radius would hide a stuck direction."""
    if problem.scale_free and problem.d > 1:
        radius = np.linalg.norm(theta[..., : problem.d], axis=-1, keepdims=True)
        theta = np.concatenate([theta / radius, radius], axis=-1)
    return worst_diagnostics(theta, cores)
