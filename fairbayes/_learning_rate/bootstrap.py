"""The posteriors of bootstrap samples, cheaply: as row weights, with one pilot for them all."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fairbayes._base.blas import one_blas_thread
from fairbayes._base.rows import Rows
from fairbayes._base.units import are_independent, cluster_codes
from fairbayes._kernels.density import SPHERE
from fairbayes._kernels.distinct import distinct_rows
from fairbayes._kernels.moves import Ladder
from fairbayes._sampling.annealing import anneal
from fairbayes._sampling.diagnostics import effective_size
from fairbayes._sampling.modes import find_mode
from fairbayes._sampling.pilot import tune_ladder
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.rung import Rung
from fairbayes._sampling.start import population, usable
from fairbayes._sampling.threads import Threads, Worker
from fairbayes._sampling.units import units_of

DRAWS = 400  # of each bootstrap posterior
RATIOS = 2.0 ** (np.arange(-24, 25) / 16)  # nearby rates, reached by reweighting those draws
SAME = len(RATIOS) // 2
BURN = 40


class ResampledUnits(NamedTuple):
    """What is resampled: how often each unit occurs, and its ``shares`` of each distinct row."""

    counts: np.ndarray
    shares: sparse.csr_array


def merge_equal_rows(rows: Rows) -> tuple[Rows, ResampledUnits]:
    rows = rows if rows.weights.all() else rows.take(np.flatnonzero(rows.weights))
    labels = np.column_stack([v for v in (rows.y, rows.offset) if v is not None])
    first, merged = distinct_rows(rows.X, np.arange(rows.X.shape[1]), labels)
    weights, units = np.bincount(merged, rows.weights), cluster_codes(rows)
    if units is not None:
        counts = np.ones(units.max() + 1)
    else:  # Equal rows are copies of one unit, unless their sampling weights differ.
        units = merged if are_independent(rows) else np.arange(len(rows))
        counts = np.bincount(units, rows.copies)
    shares = sparse.csr_array((rows.weights / weights[merged], (merged, units)))
    distinct = replace(rows.take(first), weights=weights, groups=None, sampling=None)
    return distinct, ResampledUnits(counts, shares)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """All that every task shares, so that a cluster is sent it once."""

    problem: Problem
    units: ResampledUnits
    rung: Rung  # fitted to the full data
    slopes: np.ndarray  # of each row's loss, in the rung's whitened coordinates
    minimiser: np.ndarray
    prob: float
    joint: bool
    seed: int

    def rung_at(self, rate: float) -> Rung:
        """The rung at another rate: the data's share of the precision scales, the prior's stays."""
        rung, m = self.rung, self.problem.size
        gram = rung.root.T @ rung.root
        prior = 2 * m if self.problem.density.chart == SPHERE else 1
        shares, axes = np.linalg.eigh(gram * prior * self.problem.density.gaussian)
        shares = np.clip(shares, 0, 0.95)
        spreads = (shares + (1 - shares) * rate / rung.rate) ** -0.5
        width = rung.width * np.median(spreads)
        return replace(rung, rate=rate, root=rung.root @ axes * spreads, width=width)

    def weights(self, index: int) -> np.ndarray:
        """Bootstrap sample ``index``, the same at every rate."""
        assert self.problem.target is not None
        rows, rng = self.problem.target.rows, np.random.default_rng([self.seed, index])
        counts, shares = self.units
        n = float(counts.sum())
        size = max(1, round(n))
        return rows.weights * (shares @ (rng.multinomial(size, counts / n) * (n / size) / counts))

    def centres(self, ladder: Ladder, weights: np.ndarray) -> np.ndarray:
        """Where each rung's Gaussian lies for these weights, by one Newton step."""
        assert self.problem.target is not None
        full, own = np.array([self.problem.target.rows.weights, weights]) @ self.slopes
        pulls = np.linalg.solve(
            self.rung.root.T, (self.rung.rate * full - ladder.rates[:, None] * own).T
        )
        return self.rung.mean + np.einsum("kij,klj,lk->ki", ladder.roots, ladder.roots, pulls)


def prepare(
    threads: Threads, units: ResampledUnits, prob: float, joint: bool, rng: np.random.Generator
) -> Bootstrap:
    problem, target = threads.problem, threads.problem.target
    assert target is not None
    rung = tune_ladder(threads, rng, 4).rungs[-1].without_mixture()
    # A regression on opposite pairs of points finds each row's slope, whatever the loss.
    x = rng.standard_normal((50 + 3 * problem.size, problem.size))
    ahead, behind = (
        _thetas(problem, rung.mean + x @ root.T, rng) for root in (rung.root, -rung.root)
    )
    slopes, inverse = np.empty((len(target.rows), problem.size)), np.linalg.pinv(x)
    for begin in range(0, len(slopes), 2048):
        block = target.rows.take(slice(begin, begin + 2048))
        rise = target.loss(block.scores(ahead), block.y) - target.loss(
            block.scores(behind), block.y
        )
        slopes[begin : begin + 2048] = (inverse @ rise).T / 2
    minimiser = _minimiser(threads, rung, rng)
    return Bootstrap(problem, units, rung, slopes, minimiser, prob, joint, int(rng.integers(2**63)))


def _thetas(problem: Problem, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What the regions are for: theta, or its direction."""
    theta = problem.to_theta(z, rng)
    if problem.scale_free:
        return theta / np.linalg.norm(theta, axis=-1, keepdims=True)
    return theta if problem.general is None else problem.general.coefficients(theta)


def _minimiser(threads: Threads, rung: Rung, rng: np.random.Generator) -> np.ndarray:
    problem, target = threads.problem, threads.problem.target
    assert target is not None
    if problem.is_convex and problem.gaussian is not None:
        # Not the model's own prior: regions that follow a tight one would only seem to cover.
        widest = (problem.gaussian.root**2).sum(axis=1).max()
        weak = units_of(target.rows, target.loss).prior(target.rows)
        root = np.eye(problem.d) * max(weak.root[0, 0], np.sqrt(widest))
        return find_mode(target, replace(weak, root=root)).theta
    cold = copy(problem)
    cold.rate = 30 * problem.rate
    with Threads(cold, threads.cores) as cooling:
        x = rng.standard_normal((population(problem.size), problem.size))
        states = usable(cooling.evaluate(rung.mean + x @ rung.root.T), rng)
        stages = anneal(cooling, rung, states, rng)
    states = np.concatenate([stage.states for stage in stages])
    best = _thetas(problem, states[states[:, -1] == states[:, -1].min(), :-2], rng).mean(axis=0)
    return best / np.linalg.norm(best) if problem.scale_free else best


@dataclass(frozen=True, eq=False)
class Task:
    indices: range
    ladder: Ladder
    sweeps: int
    attempt: int


@dataclass(frozen=True, eq=False)
class Coverage:
    covered: np.ndarray  # (samples, ratios, coefficients), with one column for a joint region
    efficiency: np.ndarray  # (samples, ratios): the share of the draws that reweighting keeps
    ess: np.ndarray  # (samples,)
    tally: np.ndarray


def run_remotely(shared: Bootstrap, task: Task) -> Coverage:
    with one_blas_thread():
        return run(shared, Worker(shared.problem), task)


def run(shared: Bootstrap, worker: Worker, task: Task) -> Coverage:
    rng = np.random.default_rng([shared.seed, task.indices[0], task.attempt, 1])
    draws, tallies = [], []
    for index in task.indices:
        weights = shared.weights(index)
        worker.problem = shared.problem.reweighted(weights)
        ladder = task.ladder._replace(means=shared.centres(task.ladder, weights))
        states = worker.evaluate(ladder.means)
        if not np.isfinite(states).all():  # the step left the prior's support
            states = worker.evaluate(task.ladder.means)
        out, tally = worker.advance(ladder, states[None], rng, task.sweeps, BURN + DRAWS)
        draws.append(out[0, BURN:, 0])
        tallies.append(tally)
    if worker.stopped:
        raise InterruptedError
    states = np.array(draws)
    errors = _thetas(shared.problem, states[..., :-2], rng) - shared.minimiser
    energies = states[..., -1] - states[..., -1].mean(axis=1, keepdims=True)
    rises = (RATIOS - 1) * task.ladder.rates[-1]
    log_weights = -rises[:, None] * energies[:, None]
    weights = np.exp((log_weights - log_weights.max(axis=-1, keepdims=True)).astype(np.float32))
    weights /= weights.sum(axis=-1, keepdims=True)
    if shared.joint:
        covered = _in_ellipsoid(shared, errors, weights)[..., None]
    else:
        below = weights @ (errors < 0).astype(np.float32)
        covered = np.abs(below - 0.5) <= shared.prob / 2
    ess = effective_size(errors.transpose(1, 0, 2).reshape(1, DRAWS, -1)).reshape(len(errors), -1)
    return Coverage(
        covered, 1 / (weights**2).sum(axis=-1) / DRAWS, np.median(ess, 1), np.sum(tallies, axis=0)
    )


def _in_ellipsoid(shared: Bootstrap, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Whether 0 is in the ellipsoid, of the draws' shape, that holds ``prob`` of the draws."""
    if shared.problem.scale_free:  # directions vary only across the minimiser
        errors = errors @ np.linalg.qr(shared.minimiser[:, None], mode="complete")[0][:, 1:]
    size = errors.shape[-1]
    inside = np.empty(weights.shape[:2], bool)
    for sample, (error, w) in enumerate(zip(errors, weights.astype(np.float64), strict=True)):
        # The last point is the minimiser. Scaling keeps the moments well conditioned.
        points = (np.vstack([error, np.zeros(size)]) - error.mean(axis=0)) / (
            error.std(axis=0) + 1e-100
        )
        points = np.column_stack([np.ones(len(points)), points])
        products = (points[:, :, None] * points[:, None]).reshape(len(points), -1)
        moments = (w @ products[:-1]).reshape(-1, size + 1, size + 1) + 1e-9 * np.eye(size + 1)
        leverage = np.linalg.inv(moments).reshape(len(w), -1) @ products.T  # 1 + Mahalanobis^2
        # A draw helped to shape the ellipsoid and the minimiser did not, so each draw's distance
        # is taken as if it had been left out (Sherman and Morrison).
        own = leverage[:, :-1] * (1 - w) / np.maximum(1 - w * leverage[:, :-1], 1e-9)
        inside[sample] = (w * (own < leverage[:, -1:])).sum(axis=1) <= shared.prob
    return inside
