"""The pilot: everything that adapts. What it returns is frozen, so the chains are exact.

Every move is accepted or rejected on the real density, so no setting of this package changes the
distribution that the chains converge to. They decide how soon, and at what cost. A value with no
source is empirical, and its comment says what it trades off.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._kernels.moves import WORK, Ladder
from fairbayes._sampling import start
from fairbayes._sampling.annealing import Stage, anneal
from fairbayes._sampling.diagnostics import effective_size
from fairbayes._sampling.rung import SQUASH, Rung, stack
from fairbayes._sampling.start import DIRECT_STARTS, population
from fairbayes._sampling.threads import LANES, Threads

# A population sees only the short end of a slow rung's autocorrelation: it gets this power.
_AUTOCORRELATION_TIME_POWER = 1.3
# The sweeps charged for a state to pass one rung. Higher gives shorter ladders.
_SWEEPS_PER_RUNG = 3
# Every sweep moves every rung. Fewer rungs lie further apart, and swap less often.
_MOST_RUNGS = 24
# The first round is short, since its tuning is the worst. None is too short to show a correlation.
_FIRST_SWEEPS = 32
_LEAST_SWEEPS = 16
# The quantile of the coordinates' effective sizes that stands for the slowest. The least is noisy.
_SLOW_QUANTILE = 0.1
# With a fresh draw in this many sweeps, and enough draws to believe it, more tuning costs more
# than it can save.
_EASY_AUTOCORRELATION_TIME = 2.5
_EASY_ESS = 40
# Refining stops after one part in this many of the budget, to leave most for the chains.
_REFINING_PARTS = 12
# A round aims past the wanted size, so as not to fall just short. Its work grows within limits:
# enough to learn something new, and not so much that a poor tuning is run for long.
_OVERSHOOT = 1.3
_GROWTH_LIMITS = (1.5, 4)
# A mixture is fitted where one Gaussian has a longer autocorrelation time than this, from a round
# of at least so many sweeps, and in few dimensions: each component has a covariance to learn.
_MIXTURE_AUTOCORRELATION_TIME = 15
_MIXTURE_SWEEPS = 256
_MIXTURE_DIMENSIONS = 10


def _refining_ess(size: int, rungs: int) -> int:
    """The effective draws that end the refining. A larger covariance needs more.

    Several rungs mean a rough posterior, whose ridges take more draws to find.
    """
    return min((150 + 4 * size) * (2 if rungs > 1 else 1), 1200)


def _stored_draws(wanted: int) -> int:
    """From a chain in one round. Thinning to this bounds the storage and the refit's work.

    The chains' draws must well outnumber the effective ones wanted, or no round could show those.
    """
    return max(256, wanted // 2)


@dataclass(frozen=True, eq=False)
class TunedLadder:
    rungs: list[Rung]
    ladder: Ladder
    starts: np.ndarray  # (replica sets, rungs, state)
    autocorrelation_time: float  # sweeps for one effective draw of the slowest coordinate
    cost: float  # modelled nanoseconds a sweep
    budget: float


def tune_ladder(threads: Threads, rng: np.random.Generator, chains: int) -> TunedLadder:
    problem = threads.problem
    rung, states = start.from_optimum(threads, rng) or start.from_prior(
        threads, rng, population(problem.size)
    )
    stages = [Stage(rung, states, 1.0)]
    if rung.rate < problem.rate:
        stages = _choose_ladder(anneal(threads, rung, states, rng))
        problem.focus(stages[-1].states[:, :-2])
    count = max(chains, LANES)
    picks = [np.resize(rng.permutation(len(stage.states)), count) for stage in stages]
    starts = np.stack([stage.states[p] for stage, p in zip(stages, picks, strict=True)], axis=1)
    _add_surrogate_starts(threads, stages[-1], starts)
    return _refine(threads, [stage.rung for stage in stages], starts, rng)


def _choose_ladder(stages: list[Stage]) -> list[Stage]:
    """The coldest stages, up to the one from which a fresh draw reaches the bottom soonest."""
    stages = stages[::-1]
    rungs = np.arange(1, len(stages) + 1)
    sweep = np.cumsum([stage.rung.cost for stage in stages])
    autocorrelation_time = np.array([stage.autocorrelation_time for stage in stages])
    journey = autocorrelation_time**_AUTOCORRELATION_TIME_POWER + _SWEEPS_PER_RUNG * (rungs - 1)
    top = int(np.argmin(sweep * journey))
    kept = np.unique(np.linspace(0, top, min(top + 1, _MOST_RUNGS)).round().astype(int))
    return [stages[index] for index in kept[::-1]]


def _add_surrogate_starts(threads: Threads, last: Stage, starts: np.ndarray) -> None:
    """Start half of the chains from a logistic fit, if it beats all that annealing found.

    They leave it if it is too narrow to matter. If they cannot be reconciled, R-hat says so.
    """
    if (
        threads.problem.scale_free
        and threads.problem.surrogate_fit.theta[: threads.problem.common].any()
    ):
        [state] = threads.evaluate(threads.problem.surrogate_point[None])
        if (
            np.isfinite(state).all()
            and state[-1] < last.states[:, -1].min()
            and len(last.states) > DIRECT_STARTS
        ):
            starts[::2, -1] = state


def _refine(
    threads: Threads, rungs: list[Rung], states: np.ndarray, rng: np.random.Generator
) -> TunedLadder:
    """Run the ladder for longer and longer, retuning every rung from its own draws."""
    problem = threads.problem
    wanted = _refining_ess(problem.warp.dense, len(rungs))
    sweeps, spent, allowed = _FIRST_SWEEPS, 0.0, problem.budget / _REFINING_PARTS
    threads.bar.phase("Tuning the moves", 1)
    while True:
        thin = -(-sweeps // _stored_draws(wanted))
        out, tally = threads.advance(stack(rungs), states, rng, thin, sweeps // thin, len(rungs))
        spent += tally[..., WORK].sum()
        points = out[..., :-2]
        sizes = [
            effective_size(np.tanh(r.whiten(points[:, :, k]) / SQUASH)) for k, r in enumerate(rungs)
        ]
        can_mix = problem.size <= _MIXTURE_DIMENSIONS and sweeps >= _MIXTURE_SWEEPS
        for k, rung in enumerate(rungs):
            z = points[:, :, k].reshape(-1, problem.size)
            rung = rung.scored(tally[k]).refit(z, float(np.median(sizes[k])))
            is_slow = np.median(sizes[k]) < len(states) * sweeps / _MIXTURE_AUTOCORRELATION_TIME
            if can_mix and (is_slow or rung.mixture):
                rung = rung.with_mixture(z, rng)
            rungs[k] = replace(rung, width=problem.blur_width(z))
        cost = sum(rung.cost for rung in rungs)
        least = float(np.quantile(sizes[-1], _SLOW_QUANTILE))
        autocorrelation_time = tally[..., WORK].sum() / least / cost
        is_easy = least > _EASY_ESS and least > len(states) * sweeps / _EASY_AUTOCORRELATION_TIME
        if least > wanted or is_easy or spent > allowed:
            return TunedLadder(
                rungs, stack(rungs), states, autocorrelation_time, cost, problem.budget
            )
        threads.bar.reach(max(least / wanted, spent / allowed))
        growth = np.clip(_OVERSHOOT * wanted / least, *_GROWTH_LIMITS)
        work = growth * tally[..., WORK].sum()
        sweeps = max(_LEAST_SWEEPS, int(work / cost / len(states)))
