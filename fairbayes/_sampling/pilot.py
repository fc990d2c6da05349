"""The pilot: everything that adapts. What it returns is frozen, so the chains are exact."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._kernels.moves import WORK, Ladder
from fairbayes._sampling import start
from fairbayes._sampling.annealing import Stage, anneal
from fairbayes._sampling.diagnostics import effective_size
from fairbayes._sampling.mixture import MOST_DIMENSIONS
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.rung import Rung, stack
from fairbayes._sampling.threads import LANES, Threads

_MOST_RUNGS = 24


@dataclass(frozen=True, eq=False)
class Plan:
    rungs: list[Rung]
    ladder: Ladder
    starts: np.ndarray  # (replica sets, rungs, state)
    memory: float  # sweeps for one effective draw of the slowest coordinate
    cost: float  # modelled nanoseconds a sweep


def patience(problem: Problem) -> float:
    """The modelled nanoseconds, over all chains, that the default settings may spend."""
    return max(120e9, 20_000 * problem.cost)


def make_plan(threads: Threads, rng: np.random.Generator, chains: int) -> Plan:
    problem = threads.problem
    rung, states = start.from_optimum(threads, rng) or start.from_prior(
        threads, rng, start.population_size(problem)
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
    # A population sees only the short end of a slow rung's memory, hence the power.
    top = int(np.argmin(sweep * (memory**1.3 + 3 * (rungs - 1))))
    kept = np.unique(np.linspace(0, top, min(top + 1, _MOST_RUNGS)).round().astype(int))
    return [stages[index] for index in kept[::-1]]


def _add_guide(threads: Threads, last: Stage, starts: np.ndarray) -> None:
    """Start half of the chains from a logistic fit, if it beats all that annealing found.

    They leave it if it is too narrow to matter. If they cannot be reconciled, R-hat says so.
    """
    if threads.problem.scale_free and threads.problem.guide.theta.any():
        [state] = threads.evaluate(threads.problem.to_chart(threads.problem.guide.theta[None]))
        if (
            np.isfinite(state).all()
            and state[-1] < last.states[:, -1].min()
            and len(last.states) > 16
        ):
            starts[::2, -1] = state


def _polish(
    threads: Threads, rungs: list[Rung], states: np.ndarray, rng: np.random.Generator
) -> Plan:
    """Run the ladder for longer and longer, retuning every rung from its own draws."""
    problem = threads.problem
    # Several rungs mean a rough posterior, whose ridges take more draws to find.
    wanted = (150 + 4 * problem.size) * (2 if len(rungs) > 1 else 1)
    sweeps, spent = 32, 0.0
    while True:
        thin = -(-sweeps // 256)
        out, tally = threads.advance(stack(rungs), states, rng, thin, sweeps // thin, len(rungs))
        spent += tally[..., WORK].sum()
        points = out[..., :-2]
        sizes = [
            effective_size(np.tanh(r.whiten(points[:, :, k]) / 2)) for k, r in enumerate(rungs)
        ]
        for k, rung in enumerate(rungs):
            z = points[:, :, k].reshape(-1, problem.size)
            rung = rung.scored(tally[k]).refit(z, float(np.median(sizes[k])))
            is_slow = np.median(sizes[k]) < len(states) * sweeps / 15
            if problem.size <= MOST_DIMENSIONS and sweeps >= 256 and (is_slow or rung.mixture):
                rung = rung.with_mixture(z, rng)
            rungs[k] = replace(rung, width=problem.blur_width(z))
        cost = sum(rung.cost for rung in rungs)
        least = float(np.quantile(sizes[-1], 0.1))
        memory = tally[..., WORK].sum() / least / cost
        # Once half of the sweeps give a fresh draw, more tuning costs more than it can save.
        is_easy = least > 40 and least > len(states) * sweeps / 2.5
        if least > wanted or is_easy or spent > patience(problem) / 12:
            return Plan(rungs, stack(rungs), states, memory, cost)
        wish = np.clip(1.3 * wanted / least, 1.5, 4) * tally[..., WORK].sum()
        sweeps = max(16, int(wish / cost / len(states)))
