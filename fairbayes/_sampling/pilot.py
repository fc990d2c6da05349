"""The pilot: everything that adapts. What it returns is frozen, so the chains are exact."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._kernels.moves import WORK, Ladder
from fairbayes._sampling import start, tuning
from fairbayes._sampling.annealing import Stage, anneal
from fairbayes._sampling.diagnostics import effective_size
from fairbayes._sampling.rung import Rung, stack
from fairbayes._sampling.threads import LANES, Threads


@dataclass(frozen=True, eq=False)
class Plan:
    rungs: list[Rung]
    ladder: Ladder
    starts: np.ndarray  # (replica sets, rungs, state)
    memory: float  # sweeps for one effective draw of the slowest coordinate
    cost: float  # modelled nanoseconds a sweep
    patience: float


def make_plan(threads: Threads, rng: np.random.Generator, chains: int) -> Plan:
    problem = threads.problem
    rung, states = start.from_optimum(threads, rng) or start.from_prior(
        threads, rng, tuning.population(problem.size)
    )
    stages = [Stage(rung, states, 1.0)]
    if rung.rate < problem.rate:
        stages = _choose_ladder(anneal(threads, rung, states, rng))
        problem.focus(stages[-1].states[:, :-2])
    count = max(chains, LANES)
    picks = [np.resize(rng.permutation(len(stage.states)), count) for stage in stages]
    starts = np.stack([stage.states[p] for stage, p in zip(stages, picks, strict=True)], axis=1)
    _add_guide(threads, stages[-1], starts)
    return _polish(threads, [stage.rung for stage in stages], starts, rng)


def _choose_ladder(stages: list[Stage]) -> list[Stage]:
    """The coldest stages, up to the one from which a fresh draw reaches the bottom soonest."""
    stages = stages[::-1]
    rungs = np.arange(1, len(stages) + 1)
    sweep = np.cumsum([stage.rung.cost for stage in stages])
    memory = np.array([stage.memory for stage in stages])
    journey = memory**tuning.MEMORY_POWER + tuning.SWEEPS_PER_RUNG * (rungs - 1)
    top = int(np.argmin(sweep * journey))
    kept = np.unique(np.linspace(0, top, min(top + 1, tuning.MOST_RUNGS)).round().astype(int))
    return [stages[index] for index in kept[::-1]]


def _add_guide(threads: Threads, last: Stage, starts: np.ndarray) -> None:
    """Start half of the chains from a logistic fit, if it beats all that annealing found.

    They leave it if it is too narrow to matter. If they cannot be reconciled, R-hat says so.
    """
    if threads.problem.scale_free and threads.problem.guide.theta[: threads.problem.common].any():
        [state] = threads.evaluate(threads.problem.guide_point[None])
        if (
            np.isfinite(state).all()
            and state[-1] < last.states[:, -1].min()
            and len(last.states) > tuning.DIRECT_STARTS
        ):
            starts[::2, -1] = state


def _polish(
    threads: Threads, rungs: list[Rung], states: np.ndarray, rng: np.random.Generator
) -> Plan:
    """Run the ladder for longer and longer, retuning every rung from its own draws."""
    problem = threads.problem
    wanted = tuning.polish_ess(problem.warp.dense, len(rungs))
    sweeps, spent, budget = tuning.FIRST_SWEEPS, 0.0, problem.patience / tuning.POLISH_PARTS
    threads.bar.phase("Tuning the moves", 1)
    while True:
        thin = -(-sweeps // tuning.stored_draws(wanted))
        out, tally = threads.advance(stack(rungs), states, rng, thin, sweeps // thin, len(rungs))
        spent += tally[..., WORK].sum()
        points = out[..., :-2]
        sizes = [
            effective_size(np.tanh(r.whiten(points[:, :, k]) / tuning.SQUASH))
            for k, r in enumerate(rungs)
        ]
        can_mix = problem.size <= tuning.MIXTURE_DIMENSIONS and sweeps >= tuning.MIXTURE_SWEEPS
        for k, rung in enumerate(rungs):
            z = points[:, :, k].reshape(-1, problem.size)
            rung = rung.scored(tally[k]).refit(z, float(np.median(sizes[k])))
            is_slow = np.median(sizes[k]) < len(states) * sweeps / tuning.MIXTURE_MEMORY
            if can_mix and (is_slow or rung.mixture):
                rung = rung.with_mixture(z, rng)
            rungs[k] = replace(rung, width=problem.blur_width(z))
        cost = sum(rung.cost for rung in rungs)
        least = float(np.quantile(sizes[-1], tuning.SLOW_QUANTILE))
        memory = tally[..., WORK].sum() / least / cost
        is_easy = least > tuning.EASY_ESS and least > len(states) * sweeps / tuning.EASY_MEMORY
        if least > wanted or is_easy or spent > budget:
            return Plan(rungs, stack(rungs), states, memory, cost, problem.patience)
        threads.bar.reach(max(least / wanted, spent / budget))
        growth = np.clip(tuning.OVERSHOOT * wanted / least, *tuning.GROWTH_LIMITS)
        wish = growth * tally[..., WORK].sum()
        sweeps = max(tuning.LEAST_SWEEPS, int(wish / cost / len(states)))
