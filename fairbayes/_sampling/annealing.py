"""Carry a population from an easy rate to the real one, tuning a rung at each stage."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fairbayes._kernels.moves import WORK
from fairbayes._sampling.rung import SQUASH, Rung, stack
from fairbayes._sampling.threads import Threads

# The share of the population that a rise in rate leaves effective. Higher takes more stages.
_KEPT_SHARE = 0.5
# Rises are tried on a grid of halvings of the rate that is left: finely at first, and then
# coarsely, almost to the smallest float.
_FINE_HALVINGS, _FINE_SPACING = 16, 0.125
_MOST_HALVINGS, _COARSE_SPACING = 1000, 0.5
# Log weights that span less than this are nearly equal by the fine grid's end, so it is enough.
_FINE_RANGE = 1e4
# A rise may stretch by this factor to reach the final rate, which saves a tiny last stage.
_LAST_STRETCH = 1.15
# Each stage that is stuck, or beyond this count, adds so much to the least relative rise in rate.
# That ends the path, at the price of a population that follows it less well.
_USUAL_STAGES = 150
_FORCED_RISE = 0.1
# Once annealing has spent this share of the budget, it paces its rises to end with the rest. A
# stage stops moving after one part in so many.
_UNPACED_SHARE = 0.5
_STAGE_PARTS = 20
# The screen of rows is rebuilt once the log spread has fallen by this much: a factor e. Sooner
# keeps evaluations quick, but each rebuild reads every row.
_REFOCUS = 1.0
# A stage's first moves. The count then doubles, so an easy stage ends early.
_FIRST_MOVES = 3
# A stage ends once 1 - correlation with its start passes this in every coordinate. Higher renews
# the population better, for more moves.
_DECORRELATED = 0.5
# Limits on 1 - correlation, which keep an autocorrelation time finite and above 0.
_DECORRELATED_LIMITS = (1e-6, 0.9)
# The share of a resampled population that counts as effective even if it has not moved.
_UNMOVED_SHARE = 0.2


def _stuck_autocorrelation_time(size: int) -> int:
    """Several times ``_most_moves``: a stage cannot renew a population that is this slow."""
    return 400 + 20 * size


def _stage_passes(size: int) -> float:
    """The full evaluations that a stage may spend on a point. More dimensions mix more slowly."""
    return 10 + size / 2


def _most_moves(size: int) -> int:
    """Ends a stage whose moves are so cheap that ``_stage_passes`` would allow very many."""
    return 60 + 4 * size


@dataclass(frozen=True, eq=False)
class Stage:
    rung: Rung
    states: np.ndarray
    autocorrelation_time: (
        float  # the moves in which the slowest coordinate's correlation falls by a factor e
    )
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
    fine = np.arange(0, _FINE_HALVINGS, _FINE_SPACING)
    coarse = np.arange(_FINE_HALVINGS, _MOST_HALVINGS, _COARSE_SPACING)
    is_steep = np.ptp(energies) * most > _FINE_RANGE
    steps = most * 2.0 ** -np.r_[fine, coarse if is_steep else coarse[:1]]
    weights = np.exp(-np.outer(steps, energies - energies.min()))
    enough = weights.mean(axis=1) ** 2 >= kept * (weights**2).mean(axis=1)
    return float(steps[np.argmax(enough)] if enough.any() else steps[-1])


def anneal(
    threads: Threads,
    rung: Rung,
    states: np.ndarray,
    rng: np.random.Generator,
    kept: float = _KEPT_SHARE,
) -> list[Stage]:
    """Stages up to the problem's rate. All but the last two fit within its budget."""
    problem = threads.problem
    threads.bar.phase("Tuning: raising the learning rate", 1)
    stages = [_mix(threads, rung, states, rng)]
    focused, forced = np.inf, 0
    while stages[-1].rung.rate < problem.rate:
        rung, states = stages[-1].rung, stages[-1].states
        left = problem.rate - rung.rate
        step = _next_step(states[:, -1], left, kept)
        # A population that no longer mixes, or a path that never ends, gains nothing by waiting.
        is_stuck = stages[-1].autocorrelation_time > _stuck_autocorrelation_time(problem.size)
        forced += is_stuck or len(stages) > _USUAL_STAGES
        step = max(step, _FORCED_RISE * forced * rung.rate)
        spent = sum(stage.work for stage in stages) / problem.budget
        step = max(step, _pace(spent, stages[-1].work / problem.budget, rung.rate, problem.rate))
        rate = problem.rate if _LAST_STRETCH * step >= left else rung.rate + step
        weights = normalised(-(rate - rung.rate) * states[:, -1])
        rung = replace(rung, rate=rate).refit(states[:, :-2], 1 / (weights @ weights), weights)
        states = states[resample(weights, rng)]
        size = rung.log_volume(states[:, :-2]) / problem.size
        if size < focused - _REFOCUS:
            problem.focus(states[:, :-2])
            focused = size
        rung = replace(rung, width=problem.blur_width(states[:, :-2]))
        stages.append(_mix(threads, rung, states, rng))
        risen = np.log(np.array([rate, problem.rate]) / stages[1].rung.rate) + 1
        threads.bar.reach(max(risen[0] / risen[1], spent))
    return stages


def _pace(spent: float, last: float, rate: float, final: float) -> float:
    """The least rise in rate, after this share of the budget, of which a stage took ``last``.

    It is 0 at first. Later, rises of its ratio reach the final rate as the budget runs out.
    """
    if spent >= 1:
        return final - rate
    if spent < _UNPACED_SHARE or not rate:
        return 0.0
    return float(rate * (final / rate) ** min(1, last / (1 - spent)) - rate)


def _mix(threads: Threads, rung: Rung, states: np.ndarray, rng: np.random.Generator) -> Stage:
    """Move the population until it is half decorrelated from its start, or the budget is spent."""
    before = rung.whiten(states[:, :-2])
    states = states[:, None].copy()
    allowed = _stage_passes(threads.problem.size) * threads.problem.cost * len(states)
    allowed = min(allowed, threads.problem.budget / _STAGE_PARTS)
    moves, spent, sweeps = 0, 0.0, _FIRST_MOVES
    while True:
        tally = threads.advance(stack([rung]), states, rng, sweeps)[1][0]
        moves, spent = moves + sweeps, spent + tally[:, WORK].sum()
        after = rung.whiten(states[:, 0, :-2])
        a, b = (np.tanh((x - x.mean(axis=0)) / SQUASH) for x in (before, after))
        moved = (((a - b) ** 2).mean(axis=0) / (a.var(axis=0) + b.var(axis=0) + 1e-300)).min()
        rung = rung.scored(tally)
        if moved > _DECORRELATED or spent > allowed or moves > _most_moves(threads.problem.size):
            break
        sweeps = moves
    autocorrelation_time = moves / -np.log1p(-np.clip(moved, *_DECORRELATED_LIMITS))
    effective = len(states) * min(1, _UNMOVED_SHARE + moved)
    return Stage(
        rung.refit(states[:, 0, :-2], effective), states[:, 0], autocorrelation_time, spent
    )
