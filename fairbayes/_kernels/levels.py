"""Sweeps over a posterior in which one grouping has many levels.

Given the rest, the levels are independent. So one pass over the rows lets each accept or reject a
proposal of its own, and a sweep's work and worth do not depend on how many there are.

As in the warp, the state is held in coordinates that would be standard normal, for any scales, if
the summed loss were a certain quadratic. A move of a scale or of a common coefficient so carries
the effects along. Every move is accepted on the real density.
"""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.jit import kernel, part, squared_norm
from fairbayes._kernels.level_factor import (
    colour_levels,
    copy_into,
    factorise_levels,
    solve_levels,
    solve_rest,
)
from fairbayes._kernels.level_layout import (
    LevelPosterior,
    LevelRows,
    LevelState,
    LevelTuning,
    LevelWork,
)
from fairbayes._kernels.table import turn_to_losses, turn_to_slopes

# A level's proposal is logistic, whose tails are heavier than any posterior's here. At this scale
# it is closest to a standard normal.
_LOGISTIC_SCALE = 0.58
_DEGREES = 4.0  # of the Student t that proposes a scale's logarithm
_WALKS = 0.1  # the share of a scale's proposals that are a step from where it is


@kernel
def sweep_levels(
    posterior: LevelPosterior,
    tuning: LevelTuning,
    state: LevelState,
    sweeps: int,
    rng: np.random.Generator,
    work: LevelWork,
    out: np.ndarray,
) -> float:
    """Move ``state`` in place. Returns the share of the rest's proposals that were accepted.

    After every so many ``sweeps``, ``out`` gets a row: theta, the scales, a 0 and the energy.
    """
    factor, point, accepted = np.int64(0), np.int64(0), 0
    for k in range(len(state.logs)):
        work.logs[factor, k] = state.logs[k]
    for j in range(len(state.rest)):
        work.white[point, j] = state.rest[j]
    for level in range(state.effects.shape[1]):
        work.tails[0, level] = 0.0
        for term in range(len(state.effects)):
            x = abs(state.effects[term, level]) / _LOGISTIC_SCALE
            work.tails[0, level] -= x + 2.0 * np.log1p(np.exp(-x))
    base = factorise_levels(posterior, factor, work)
    _place(posterior, state.effects, factor, point, work)
    for draw in range(len(out)):
        for _ in range(sweeps):
            _move_levels(posterior, state.effects, factor, point, rng, work)
            held = _log_density(posterior, factor, point, work)
            found, odds = _propose_rest(posterior, tuning, state.effects, factor, point, rng, work)
            if found - held + odds > -rng.standard_exponential():
                point, held, accepted = 1 - point, found, accepted + 1
            for k in range(len(state.logs)):
                odds = _propose_scale(tuning, k, factor, point, rng, work)
                other = factorise_levels(posterior, 1 - factor, work)
                _place(posterior, state.effects, 1 - factor, 1 - point, work)
                found = _log_density(posterior, 1 - factor, 1 - point, work)
                if other + found - base - held + odds > -rng.standard_exponential():
                    factor, point, base, held = 1 - factor, 1 - point, other, found
        _write(posterior, factor, point, work, out[draw])
    for k in range(len(state.logs)):
        state.logs[k] = work.logs[factor, k]
    for j in range(len(state.rest)):
        state.rest[j] = work.white[point, j]
    return accepted / max(len(out) * sweeps, 1)


@part
def _write(
    posterior: LevelPosterior, factor: int, point: int, work: LevelWork, out: np.ndarray
) -> None:
    places, count = posterior.level_places, work.spreads.shape[1]
    for j in range(len(posterior.rest_places)):
        out[posterior.rest_places[j]] = work.rest[point, j]
    for term in range(len(places)):
        for level in range(places.shape[1]):
            out[places[term, level]] = work.effects[point, term, level]
    for k in range(count):
        out[len(out) - 2 - count + k] = work.spreads[factor, k]
    out[len(out) - 2], out[len(out) - 1] = 0.0, posterior.rows.constant + _sum(work.losses[point])


@part
def _sum(values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@part
def _add_effects(rows: LevelRows, effects: np.ndarray, slot: int, work: LevelWork) -> None:
    """Add to a slot's scores, and find their losses."""
    scores, levels = work.scores[slot], rows.levels
    for term in range(len(effects)):
        own, predictor = effects[term], rows.predictors[term]
        for i in range(len(scores)):
            scores[i] += predictor[i] * own[levels[i]]
    copy_into(scores, work.losses[slot])
    turn_to_losses(rows.kind, rows.shape, work.losses[slot], rows.y, rows.weights)


@part
def _place(
    posterior: LevelPosterior, white: np.ndarray, factor: int, point: int, work: LevelWork
) -> None:
    """A point's coefficients, scores and losses, from its standardised coordinates."""
    rows, quadratic, root = posterior.rows, posterior.quadratic, work.rest_root[factor]
    rest, effects, scores = work.rest[point], work.effects[point], work.scores[point]
    for j in range(len(rest)):
        rest[j] = work.white[point, j] + work.rest_shift[factor, j]
    for i in range(len(rest) - 1, -1, -1):
        rest[i] /= root[i, i]
        for j in range(i):
            rest[j] -= root[i, j] * rest[i]
    for term in range(len(white)):
        links = work.links[factor, term]
        for level in range(white.shape[1]):
            value = white[term, level] + work.shifts[factor, term, level]
            at, stop = quadratic.link_starts[level], quadratic.link_starts[level + 1]
            while at != stop:
                value -= links[at] * rest[quadratic.link_columns[at]]
                at += np.uint64(1)
            effects[term, level] = value
    colour_levels(work.roots[factor], effects)
    copy_into(rows.offset, scores)
    for j in range(len(rest)):
        start, stop = rows.column_starts[j], rows.column_starts[j + 1]
        values, where, value = rows.column_values[start:stop], rows.column_rows[start:stop], rest[j]
        if len(values) == len(scores):
            for i in range(len(values)):
                scores[i] += values[i] * value
        else:
            for i in range(len(values)):
                scores[where[i]] += values[i] * value
    _add_effects(rows, effects, point, work)


@part
def _rest_prior(
    posterior: LevelPosterior, factor: int, j: int, rest: np.ndarray, work: LevelWork
) -> float:
    """Row j of the prior's precision, times the rest less their prior mean."""
    common = len(posterior.mean)
    if j >= common:
        return rest[j] / work.spreads[factor, posterior.rest_owners[j - common]] ** 2
    pull = 0.0
    for m in range(common):
        pull += posterior.precision[j, m] * (rest[m] - posterior.mean[m])
    return pull


@part
def _log_density(posterior: LevelPosterior, factor: int, point: int, work: LevelWork) -> float:
    """The terms that ``factorise_levels`` leaves out."""
    rest, effects, squares = work.rest[point], work.effects[point], 0.0
    for j in range(len(rest)):
        centre = posterior.mean[j] if j < len(posterior.mean) else 0.0
        squares += (rest[j] - centre) * _rest_prior(posterior, factor, j, rest, work)
    for term in range(len(effects)):
        spread = work.spreads[factor, posterior.term_owners[term]]
        squares += squared_norm(effects[term], effects.shape[1]) / spread**2
    return -posterior.rate * _sum(work.losses[point]) - 0.5 * squares


@part
def _find_force(posterior: LevelPosterior, factor: int, point: int, work: LevelWork) -> None:
    """The log density's gradient in the standardised rest."""
    rows, quadratic, rate = posterior.rows, posterior.quadratic, posterior.rate
    slopes, by_level, force = work.slopes, work.by_level, work.force[point]
    copy_into(work.scores[point], slopes)
    turn_to_slopes(rows.kind, rows.shape, slopes, rows.y, rows.weights)
    for term in range(len(by_level)):
        prior = work.spreads[factor, posterior.term_owners[term]] ** -2.0
        predictor = rows.predictors[term]
        for level in range(by_level.shape[1]):
            total, i, stop = 0.0, rows.starts[level], rows.starts[level + 1]
            while i != stop:
                total += predictor[i] * slopes[i]
                i += np.uint64(1)
            by_level[term, level] = -rate * total - prior * work.effects[point, term, level]
    solve_levels(work.roots[factor], by_level)
    for j in range(len(force)):
        start, stop = rows.column_starts[j], rows.column_starts[j + 1]
        values, where, total = rows.column_values[start:stop], rows.column_rows[start:stop], 0.0
        if len(values) == len(slopes):
            for i in range(len(values)):
                total += values[i] * slopes[i]
        else:
            for i in range(len(values)):
                total += values[i] * slopes[where[i]]
        force[j] = -rate * total - _rest_prior(posterior, factor, j, work.rest[point], work)
    for term in range(len(by_level)):
        links, own = work.links[factor, term], by_level[term]
        for at in range(len(links)):
            force[quadratic.link_columns[at]] -= links[at] * own[quadratic.link_levels[at]]
    solve_rest(work.rest_root[factor], force)


@part
def _move_levels(
    posterior: LevelPosterior,
    white: np.ndarray,
    factor: int,
    point: int,
    rng: np.random.Generator,
    work: LevelWork,
) -> None:
    """Propose new effects for every level, and let each decide on its own."""
    rows, proposed, other = posterior.rows, work.by_level, 1 - point
    effects, changes, count = work.effects[point], work.effects[other], white.shape[1]
    for level in range(count):
        tail = 1.0
        for term in range(len(white)):
            share = rng.random()
            proposed[term, level] = _LOGISTIC_SCALE * np.log(share / (1.0 - share))
            changes[term, level] = proposed[term, level] - white[term, level]
            tail *= share * (1.0 - share)
        work.tails[1, level] = np.log(tail)
    colour_levels(work.roots[factor], changes)
    copy_into(work.scores[point], work.scores[other])
    _add_effects(rows, changes, other, work)
    scores, losses = work.scores, work.losses
    for level in range(count):
        start, stop = rows.starts[level], rows.starts[level + 1]
        rise, i = 0.0, start
        while i != stop:
            rise += losses[other, i] - losses[point, i]
            i += np.uint64(1)
        gain = work.tails[0, level] - work.tails[1, level] - posterior.rate * rise
        for term in range(len(white)):
            change, spread = changes[term, level], work.spreads[factor, posterior.term_owners[term]]
            gain -= change * (effects[term, level] + 0.5 * change) / (spread * spread)
        if gain > -rng.standard_exponential():  # NaN fails the comparison, and so is rejected.
            work.tails[0, level], i = work.tails[1, level], start
            for term in range(len(white)):
                white[term, level] = proposed[term, level]
                effects[term, level] += changes[term, level]
            while i != stop:
                scores[point, i], losses[point, i] = scores[other, i], losses[other, i]
                i += np.uint64(1)


@part
def _propose_rest(
    posterior: LevelPosterior,
    tuning: LevelTuning,
    white: np.ndarray,
    factor: int,
    point: int,
    rng: np.random.Generator,
    work: LevelWork,
) -> tuple[float, float]:
    """A Langevin step that is exact for a standard normal about any centre.

    Returns its log density, and ln q(back) - ln q(forth).
    """
    # Now and then a short step frees a chain from where the force misleads.
    step = tuning.step * (0.3 * rng.random() + 1e-3 if rng.random() < _WALKS else 1.0)
    spread, other, odds = np.sqrt(step * (2.0 - step)), 1 - point, 0.0
    here, there = work.white[point], work.white[other]
    _find_force(posterior, factor, point, work)
    for j in range(len(here)):
        noise = rng.standard_normal()
        there[j] = here[j] + step * work.force[point, j] + spread * noise
        odds += 0.5 * noise * noise
    _place(posterior, white, factor, other, work)
    _find_force(posterior, factor, other, work)
    for j in range(len(here)):
        odds -= 0.5 * ((here[j] - there[j] - step * work.force[other, j]) / spread) ** 2
    return _log_density(posterior, factor, other, work), odds


@part
def _propose_scale(
    tuning: LevelTuning, k: int, factor: int, point: int, rng: np.random.Generator, work: LevelWork
) -> float:
    """Fill the other slots with a new value of one scale. Returns ln q(back) - ln q(forth)."""
    copy_into(work.white[point], work.white[1 - point])
    copy_into(work.logs[factor], work.logs[1 - factor])
    old, noise = (
        (work.logs[factor, k] - tuning.centres[k]) / tuning.spreads[k],
        rng.standard_normal(),
    )
    if rng.random() < _WALKS:
        new, odds = old + 3.0 * noise * np.exp(-2.0 * rng.random()), 0.0
    else:
        new = noise * np.sqrt(0.5 * _DEGREES / rng.standard_gamma(0.5 * _DEGREES))
        odds = 0.5 * (_DEGREES + 1.0) * np.log((_DEGREES + new * new) / (_DEGREES + old * old))
    work.logs[1 - factor, k] = tuning.centres[k] + tuning.spreads[k] * new
    return odds
