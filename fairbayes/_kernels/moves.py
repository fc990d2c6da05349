"""Metropolis-Hastings moves. Each leaves the density exactly invariant, however it is tuned.

A rung carries a Gaussian that roughly fits its density; moves work in that Gaussian's whitened
coordinates x. A rotation turns x towards fresh noise, which is exact Hamiltonian flow for the
Gaussian. Kicks on the way add the force that the Gaussian misses (split Hamiltonian Monte Carlo).
With group effects or a wide category, it is fitted before a warp: z = warp(mean + root @ x).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._kernels.density import FLAT, POLAR, Density, evaluate, force
from fairbayes._kernels.jit import (
    exp,
    multiply,
    multiply_block,
    multiply_block_transposed,
    part,
    squared_norm,
)
from fairbayes._kernels.pool import fill_pool
from fairbayes._kernels.scratch import POOLED, Scratch
from fairbayes._kernels.warp import Warp, apply_warp, pull_back, undo_warp

WALK, COORDINATE, HEAVY, ROTATE, MIXTURE, STRETCH = range(6)
_QUARTER = np.pi / 2
# kind, size (a step or an angle), kicks
MENU = np.array(
    [
        (WALK, 1.0, 0),
        (WALK, 0.3, 0),
        (WALK, 0.07, 0),
        (COORDINATE, 1.0, 0),
        (HEAVY, _QUARTER, 0),
        (HEAVY, 0.5, 0),
        (ROTATE, _QUARTER, 0),
        (ROTATE, 0.6, 0),
        (ROTATE, _QUARTER, 1),
        (ROTATE, _QUARTER, 2),
        (ROTATE, _QUARTER, 4),
        (ROTATE, _QUARTER, 8),
        (ROTATE, _QUARTER, 20),
        (ROTATE, 0.2, 8),
        (MIXTURE, 0.0, 0),
    ]
)
INDEPENDENT = MENU.tolist().index([ROTATE, _QUARTER, 0])  # a quarter turn forgets the start
_COS, _SIN = np.cos(MENU[:, 1]), np.sin(MENU[:, 1])
TRIES, WORK, JUMP, ACCEPTED = range(4)  # what a tally holds for each move
_DEGREES = 5.0  # of the Student t behind heavy-tailed rotations
# The share of stretches, in a flat chart and on a sphere. They are not on the menu, since a pilot
# that has not seen the tail that they reach would find no use for them.
_FLAT_STRETCHES, _ROUND_STRETCHES = 0.05, 0.2
_TURNS = 0.3  # the share of stretches on a sphere that also draw a new direction
_WALK_SCALE = 2.4  # over sqrt(dimensions), it is a random walk's best step on a Gaussian


class Ladder(NamedTuple):
    """The tuning of each rung; the first axis is the rung."""

    rates: np.ndarray
    means: np.ndarray
    roots: np.ndarray  # z = mean + root @ x
    inverses: np.ndarray
    widths: np.ndarray  # how far a 0-1 step is blurred for the force
    cumulative: np.ndarray  # the moves' probabilities, summed along the menu
    # A Gaussian mixture in x, for independent proposals; empty if no rung has one.
    mixture_cumulative: np.ndarray
    mixture_means: np.ndarray
    mixture_roots: np.ndarray
    mixture_quadratics: np.ndarray
    dense: int  # the coordinates that a root may correlate; it is diagonal in the others


@part
def move(
    density: Density,
    warp: Warp | None,
    ladder: Ladder,
    rung: int,
    state: np.ndarray,
    rng: np.random.Generator,
    scratch: Scratch,
    tally: np.ndarray,
) -> None:
    """Update ``state`` in place by one move, picked at random, and add it to ``tally``."""
    m = len(state) - 2
    z, x, start, noise = (
        scratch.vectors[0],
        scratch.vectors[1],
        scratch.vectors[2],
        scratch.vectors[3],
    )
    mean, root, rate = ladder.means[rung], ladder.roots[rung], ladder.rates[rung]
    dense = ladder.dense
    pick, choice, work = rng.random(), 0, scratch.work[0]
    while choice < len(MENU) - 1 and pick >= ladder.cumulative[rung, choice]:
        choice += 1
    kind, size, kicks = int(MENU[choice, 0]), MENU[choice, 1], int(MENU[choice, 2])
    stretches = _FLAT_STRETCHES if density.chart == FLAT else _ROUND_STRETCHES
    if warp is not None and len(warp.pivots) and rng.random() < stretches:
        kind = STRETCH

    # 1. Propose x, with ln q(back) - ln q(forth) in `correction`.
    for j in range(m):
        z[j] = state[j]
    log_jacobian = 0.0
    if warp is not None and kind != STRETCH:
        log_jacobian = undo_warp(warp, rate, z, scratch)
    for j in range(m):
        z[j] -= mean[j]
        noise[j] = rng.standard_normal()
    multiply_block(ladder.inverses[rung], dense, z, start)
    correction, pooled = 0.0, -1
    if choice == INDEPENDENT and scratch.status[POOLED] >= 0:
        if scratch.status[POOLED] == 0:
            fill_pool(density, warp, mean, root, rng, scratch)
        scratch.status[POOLED] -= 1
        pooled = scratch.status[POOLED]
        for j in range(m):
            x[j] = scratch.pool[pooled, j]
        correction = 0.5 * (squared_norm(x, m) - squared_norm(start, m))
        scratch.work[0] += scratch.pool[pooled, m + 2]
    elif kind == STRETCH:
        for j in range(m):
            x[j] = start[j]
    elif kind == WALK:
        step = size * (0.5 + rng.random()) * _WALK_SCALE / np.sqrt(m)
        for j in range(m):
            x[j] = start[j] + step * noise[j]
    elif kind == COORDINATE:
        along = int(rng.random() * m)
        step = 3.0 * noise[0] * np.exp(-2.0 * rng.random())
        length = np.sqrt(squared_norm(ladder.inverses[rung, :, along], m))
        for j in range(m):
            x[j] = start[j] + step * ladder.inverses[rung, j, along] / length
    elif kind == HEAVY:
        # The t is a Gaussian of random variance: draw that variance given x, then rotate.
        before = _DEGREES + squared_norm(start, m)
        spread = np.sqrt(0.5 * before / rng.standard_gamma(0.5 * (_DEGREES + m)))
        keep, fresh = _COS[choice], _SIN[choice] * spread
        for j in range(m):
            x[j] = keep * start[j] + fresh * noise[j]
        correction = 0.5 * (_DEGREES + m) * np.log((_DEGREES + squared_norm(x, m)) / before)
    elif kind == MIXTURE:
        pick, k = rng.random(), 0
        while pick >= ladder.mixture_cumulative[rung, k]:
            k += 1
        multiply(ladder.mixture_roots[rung, k], noise, x)
        for j in range(m):
            x[j] += ladder.mixture_means[rung, k, j]
        quadratics = ladder.mixture_quadratics[rung]
        logits = scratch.scores[: quadratics.shape[2]]
        correction = _log_mixture(quadratics, start, logits) - _log_mixture(quadratics, x, logits)
        scratch.work[0] += 100.0 + 0.5 * quadratics.size
    else:
        for j in range(m):
            x[j] = start[j]
        correction = 0.5 * squared_norm(noise, m)
        if kicks:
            angle = size * (0.85 + 0.3 * rng.random())
            _trajectory(density, warp, ladder, rung, angle, kicks, scratch)
        else:
            _rotate(x, noise, _COS[choice], _SIN[choice])
        correction -= 0.5 * squared_norm(noise, m)

    # 2. Accept or reject on the real density. NaN fails the comparison, and so is rejected.
    multiply_block(root, dense, x, z)
    jump = 0.0
    for j in range(m):
        z[j] += mean[j]
        jump += (x[j] - start[j]) ** 2
    if jump < np.inf:
        if warp is not None and kind != STRETCH:
            correction += apply_warp(warp, rate, z, scratch) - log_jacobian
        elif warp is not None:
            step = 2.0 * noise[0] * np.exp(-3.0 * rng.random())
            correction = _stretch(density, warp, state, step, rng.random(), z)
            if density.chart != FLAT and rng.random() < _TURNS:
                correction += _turn(density.lift.shape[1] - 1, noise[1:], z)
        if pooled >= 0:
            log_base, energy = scratch.pool[pooled, m], scratch.pool[pooled, m + 1]
        else:
            log_base, energy = evaluate(density, warp, z, scratch)
        gain = log_base - state[m] - rate * (energy - state[m + 1]) + correction
        if gain > -rng.standard_exponential():
            for j in range(m):
                state[j] = z[j]
            state[m], state[m + 1] = log_base, energy
            tally[choice, JUMP] += min(jump / (2 * m), 2.0)
            tally[choice, ACCEPTED] += kind != STRETCH
    tally[choice, TRIES] += kind != STRETCH
    tally[choice, WORK] += scratch.work[0] - work


@part
def _stretch(
    density: Density, warp: Warp, state: np.ndarray, step: float, pick: float, z: np.ndarray
) -> float:
    """Multiply one scale and its effects, or all, by exp(step). Returns the log Jacobian.

    It goes where the warp's quadratic forbids and the loss does not: under a 0-1 loss, to effects
    that dwarf the common coefficients.
    """
    count = len(warp.pivots)
    chosen, factor, log_jacobian = int(2 * count * pick), np.exp(step), 0.0
    for j in range(len(z)):
        z[j] = state[j]
    for k in range(count):
        z[warp.first + k] += step * (chosen == k or chosen >= count)
    for j in range(len(warp.owners)):
        if chosen == warp.owners[j] or chosen >= count:
            z[warp.first + count + j] *= factor
            log_jacobian += step
    if density.chart == POLAR and chosen >= count:  # the common coefficients shrink instead
        z[warp.first - 1] -= step
    return log_jacobian


@part
def _turn(m: int, noise: np.ndarray, z: np.ndarray) -> float:
    """Give the common coefficients a uniform direction, as they have where the effects dwarf them.

    Returns ln q(back) - ln q(forth).
    """
    before, length = squared_norm(z, m), np.sqrt(squared_norm(noise, m + 1))
    for j in range(m):
        z[j] = noise[j] / (length + noise[m])
    return m * (np.log1p(squared_norm(z, m)) - np.log1p(before))


@part
def _log_mixture(quadratics: np.ndarray, x: np.ndarray, logits: np.ndarray) -> float:
    for k in range(len(logits)):
        logits[k] = quadratics[0, 0, k]
    for i in range(len(x)):
        for j in range(i + 2):
            factor = x[i] * (2.0 if j == 0 else x[i] if j == i + 1 else 2.0 * x[j - 1])
            for k in range(len(logits)):
                logits[k] += factor * quadratics[i + 1, j, k]
    top, total = logits[0], 0.0
    for k in range(len(logits)):
        top = logits[k] if logits[k] > top else top
    for k in range(len(logits)):
        total += exp(logits[k] - top)
    return top + np.log(total)


@part
def _rotate(x: np.ndarray, momentum: np.ndarray, cos: float, sin: float) -> None:
    for j in range(len(x)):
        x[j], momentum[j] = cos * x[j] + sin * momentum[j], cos * momentum[j] - sin * x[j]


@part
def _trajectory(
    density: Density,
    warp: Warp | None,
    ladder: Ladder,
    rung: int,
    angle: float,
    kicks: int,
    scratch: Scratch,
) -> None:
    """Half a rotation, a kick, half a rotation, repeated: reversible and volume-preserving."""
    z, x, momentum, pull = (
        scratch.vectors[0],
        scratch.vectors[1],
        scratch.vectors[3],
        scratch.vectors[4],
    )
    root, step = ladder.roots[rung], angle / kicks
    rate, dense = ladder.rates[rung], ladder.dense
    cos, sin = np.cos(0.5 * step), np.sin(0.5 * step)
    for _ in range(kicks):
        _rotate(x, momentum, cos, sin)
        multiply_block(root, dense, x, z)
        for j in range(len(z)):
            z[j] += ladder.means[rung, j]
        if warp is not None:
            apply_warp(warp, rate, z, scratch)
        force(density, warp, z, rate, ladder.widths[rung], scratch, pull)
        if warp is not None:
            pull_back(warp, pull, scratch)
        multiply_block_transposed(root, dense, pull, z)
        for j in range(len(z)):
            momentum[j] += step * (x[j] + z[j])
        _rotate(x, momentum, cos, sin)
