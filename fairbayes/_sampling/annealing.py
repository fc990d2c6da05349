"""Carry a population from an easy rate to the real one, tuning a rung at each stage."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._kernels.moves import WORK
from fairbayes._sampling import tuning
from fairbayes._sampling.rung import Rung, stack
from fairbayes._sampling.threads import Threads


@dataclass(frozen=True, eq=False)
class Stage:
    rung: Rung
    states: np.ndarray
    memory: float  # the moves in which the slowest coordinate's correlation falls by a factor e
    work: float = 0.0  # the modelled nanoseconds that it took


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def resample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: each index is taken len(weights) * its weight times on average."""
    points = (rng.random() + np.arange(len(weights))) / len(weights)
    return np.minimum(np.searchsorted(np.cumsum(weights), points, "right"), len(weights) - 1)


def _next_step(energies: np.ndarray, most: float, kept: float) -> float:
    """The rise in rate, up to ``most``, that leaves the share ``kept`` of the sample effective."""
    fine = np.arange(0, tuning.FINE_HALVINGS, tuning.FINE_SPACING)
    coarse = np.arange(tuning.FINE_HALVINGS, tuning.MOST_HALVINGS, tuning.COARSE_SPACING)
    is_steep = np.ptp(energies) * most > tuning.FINE_RANGE
    steps = most * 2.0 ** -np.r_[fine, coarse if is_steep else coarse[:1]]
    weights = np.exp(-np.outer(steps, energies - energies.min()))
    enough = weights.mean(axis=1) ** 2 >= kept * (weights**2).mean(axis=1)
    return float(steps[np.argmax(enough)] if enough.any() else steps[-1])


def anneal(
    threads: Threads,
    rung: Rung,
    states: np.ndarray,
    rng: np.random.Generator,
    kept: float = tuning.KEPT_SHARE,
) -> list[Stage]:
    """Stages up to the problem's rate. All but the last two fit within its patience."""
    problem = threads.problem
    threads.bar.phase("Tuning: raising the learning rate", 1)
    stages = [_mix(threads, rung, states, rng)]
    focused, hurry = np.inf, 0
    while stages[-1].rung.rate < problem.rate:
        rung, states = stages[-1].rung, stages[-1].states
        left = problem.rate - rung.rate
        step = _next_step(states[:, -1], left, kept)
        # A population that no longer mixes, or a path that never ends, gains nothing by patience.
        is_stuck = stages[-1].memory > tuning.stuck_memory(problem.size)
        hurry += is_stuck or len(stages) > tuning.PATIENT_STAGES
        step = max(step, tuning.HURRY * hurry * rung.rate)
        spent = sum(stage.work for stage in stages) / problem.patience
        step = max(step, _pace(spent, stages[-1].work / problem.patience, rung.rate, problem.rate))
        rate = problem.rate if tuning.LAST_STRETCH * step >= left else rung.rate + step
        weights = normalised(-(rate - rung.rate) * states[:, -1])
        rung = replace(rung, rate=rate).refit(states[:, :-2], 1 / (weights @ weights), weights)
        states = states[resample(weights, rng)]
        size = rung.log_volume(states[:, :-2]) / problem.size
        if size < focused - tuning.REFOCUS:
            problem.focus(states[:, :-2])
            focused = size
        rung = replace(rung, width=problem.blur_width(states[:, :-2]))
        stages.append(_mix(threads, rung, states, rng))
        risen = np.log(np.array([rate, problem.rate]) / stages[1].rung.rate) + 1
        threads.bar.reach(max(risen[0] / risen[1], spent))
    return stages


def _pace(spent: float, last: float, rate: float, final: float) -> float:
    """The least rise in rate, after this share of the patience, of which a stage took ``last``.

    It is 0 at first. Later, rises of its ratio reach the final rate as the patience runs out.
    """
    if spent >= 1:
        return final - rate
    if spent < tuning.UNHURRIED_SHARE or not rate:
        return 0.0
    return float(rate * (final / rate) ** min(1, last / (1 - spent)) - rate)


def _mix(threads: Threads, rung: Rung, states: np.ndarray, rng: np.random.Generator) -> Stage:
    """Move the population until it has half forgotten where it was, or the budget is spent."""
    before = rung.whiten(states[:, :-2])
    states = states[:, None].copy()
    budget = tuning.stage_passes(threads.problem.size) * threads.problem.cost * len(states)
    budget = min(budget, threads.problem.patience / tuning.STAGE_PARTS)
    moves, spent, sweeps = 0, 0.0, tuning.FIRST_MOVES
    while True:
        tally = threads.advance(stack([rung]), states, rng, sweeps)[1][0]
        moves, spent = moves + sweeps, spent + tally[:, WORK].sum()
        after = rung.whiten(states[:, 0, :-2])
        a, b = (np.tanh((x - x.mean(axis=0)) / tuning.SQUASH) for x in (before, after))
        moved = (((a - b) ** 2).mean(axis=0) / (a.var(axis=0) + b.var(axis=0) + 1e-300)).min()
        rung = rung.scored(tally)
        if (
            moved > tuning.FORGOTTEN
            or spent > budget
            or moves > tuning.most_moves(threads.problem.size)
        ):
            break
        sweeps = moves
    memory = moves / -np.log1p(-np.clip(moved, *tuning.FORGOTTEN_LIMITS))
    effective = len(states) * min(1, tuning.UNMOVED_SHARE + moved)
    return Stage(rung.refit(states[:, 0, :-2], effective), states[:, 0], memory, spent)
