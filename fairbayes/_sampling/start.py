"""Where the pilot begins: at the prior, or at a Gaussian approximation of the posterior."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp

from fairbayes._base.newton import inverse_root
from fairbayes._kernels.density import FLAT, SPHERE
from fairbayes._losses.traits import Traits
from fairbayes._sampling.modes import find_mode
from fairbayes._sampling.optimum import skew_shift
from fairbayes._sampling.problem import BLUR_POINTS, SKETCH_DRAWS, SPREAD_QUANTILES, Problem
from fairbayes._sampling.rung import Rung
from fairbayes._sampling.target import Gaussian
from fairbayes._sampling.threads import Threads
from fairbayes.errors import SamplingError

# Annealing from the prior can find several modes, so it is preferred while it costs under this.
_ANNEALING_BUDGET = 8e9
# A start at the final rate needs no population, only points for the chains to begin from.
DIRECT_STARTS = 16
# Skew fades as rows grow. Beyond this many a coordinate, the pass that corrects it is saved.
_SKEW_ROWS = 10_000
# The blurred 0-1 mode is sought with a wider blur than the force's, to smooth local optima away.
_SEARCH_BLUR = 3
# The search works in posterior deviations and only gives a start, so it may stop early.
_SEARCH_ITERATIONS = 60
_SEARCH_GRADIENT = 0.05
# Prior draws that estimate the mass away from that mode. Each costs a pass over the rows.
_FAR_DRAWS = 32
# A draw within size + this of the mode's median tempered energy is in the mode.
_MODE_DEPTH = 5
# Both masses are rough, so the mode must have these log odds: a factor of 20.
_LEAST_LOG_ODDS = 3


def population(size: int) -> int:
    """Enough points to estimate a covariance, and capped because every stage moves them all."""
    return 4 * min(max(40, 2 * size), 128)


def _annealing_passes(size: int) -> float:
    """A forecast of annealing's evaluations: stages, times points, times moves a stage."""
    return (6 + 4 * np.sqrt(size)) * population(size) * (8 + size)


def _smooth_rate(rows: float) -> float:
    """The rate that narrows a 0-1 posterior to n^(-1/3), the scale at which its risk is rough."""
    return rows ** (-1 / 3)


def from_prior(threads: Threads, rng: np.random.Generator, count: int) -> tuple[Rung, np.ndarray]:
    z = threads.problem.draw_base(rng, count)[0]
    states = usable(threads.evaluate(z), rng)
    z = states[:, :-2]
    y = threads.problem.unwarped(0.0, z)
    low, middle, high = np.quantile(y, SPREAD_QUANTILES, axis=0)
    spread = np.where(high > low, (high - low) / 2, 1.0)
    rung = Rung.first(threads.problem, 0.0, z, middle, np.diag(spread))
    return rung.refit(z, count), states


def usable(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The states, with those of zero or undefined density replaced by others."""
    good = np.isfinite(states).all(axis=1)
    if not good.any():
        raise SamplingError(
            "The density is zero or undefined at every starting point. Check that the loss is "
            "finite for any score, and run model.debug() on a PyMC model."
        )
    states[~good] = states[rng.choice(np.flatnonzero(good), (~good).sum())]
    return states


def from_optimum(threads: Threads, rng: np.random.Generator) -> tuple[Rung, np.ndarray] | None:
    """A start near the mode, where one can be trusted or annealing would take too long."""
    problem, target = threads.problem, threads.problem.target
    if target is None or not problem.compiled or target.penalised:
        return None
    if problem.is_convex and problem.gaussian is not None:  # log-concave, given any scales
        return _laplace(threads, problem.gaussian, rng)
    if _annealing_passes(problem.size) * problem.cost < _ANNEALING_BUDGET:
        return None
    if problem.is_convex:
        return _laplace(threads, problem.sketch(rng), rng)
    return _smoothed_step(threads, rng) if problem.density.chart == SPHERE else None


def _laplace(
    threads: Threads, prior: Gaussian, rng: np.random.Generator
) -> tuple[Rung, np.ndarray]:
    problem, target = threads.problem, threads.problem.target
    assert target is not None and problem.density.chart == FLAT
    if problem.hierarchy is not None:
        mean = problem.unwarped(problem.rate, problem.surrogate_point)
        root = _warped_root(problem, problem.rate)
        return _around(threads, problem.rate, mean, root, rng, DIRECT_STARTS)
    theta, hessian = problem.mode if prior is problem.gaussian else find_mode(target, prior)
    lift = problem.density.lift[:, 1:]
    root = inverse_root(lift.T @ (problem.rate * hessian + prior.precision) @ lift)
    mean = problem.to_chart(theta[None])[0]
    if Traits(target.loss).is_smooth and len(target.rows) < _SKEW_ROWS * problem.size:
        mean += root @ skew_shift(target.rows, target.loss, problem.rate, theta, lift @ root)
    if problem.is_warped:
        mean, root = problem.unwarped(problem.rate, mean), np.eye(problem.size)
    return _around(threads, problem.rate, mean, root, rng, DIRECT_STARTS)


def _warped_root(problem: Problem, rate: float) -> np.ndarray:
    """The warp leaves only the scales to be whitened. ``rate`` is the approximation's."""
    root, first = np.eye(problem.size), problem.warp.first
    scales = slice(first, first + problem.n_scales)
    root[scales, scales] = inverse_root(problem.approximation.information(rate))
    return root


def _around(
    threads: Threads,
    rate: float,
    mean: np.ndarray,
    root: np.ndarray,
    rng: np.random.Generator,
    count: int,
) -> tuple[Rung, np.ndarray]:
    x = rng.standard_normal((max(count, SKETCH_DRAWS), len(mean)))
    z = threads.problem.warped(rate, mean + x @ root.T)
    threads.problem.focus(z)
    rung = Rung.first(threads.problem, rate, z, mean, root)
    return rung, usable(threads.evaluate(z[:count]), rng)


def _blurred_mode(
    problem: Problem, rate: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian's mean and root, at the mode of the blurred 0-1 posterior."""
    if problem.hierarchy is not None:  # the warp is centred on the surrogate
        return np.zeros(problem.size), _warped_root(problem, rate / 2)
    target = problem.target
    assert target is not None and target.loss.upper_bound is not None
    rows, lift, m = target.rows, problem.density.lift, problem.size
    # Near the boundary, the 0-1 risk curves half as much as the logistic one. The surrogate lies on
    # the chart's pole, where theta is about radius * lift @ (1, 2z).
    radius = np.linalg.norm(np.linalg.solve(lift, problem.surrogate_fit.theta))
    across = 2 * radius * lift[:, 1:]
    root = inverse_root(
        rate / 2 * across.T @ problem.surrogate_fit.hessian @ across + 2 * m * np.eye(m)
    )
    sketch = rng.standard_normal((BLUR_POINTS, m)) @ root.T
    width = _SEARCH_BLUR * problem.blur_width(sketch)
    rise = rows.weights * (target.loss(np.ones(1), rows.y) - target.loss(np.zeros(1), rows.y))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        z = root @ x
        stretch = 2 / (1 + z @ z)
        step = np.tanh(rows.X @ (problem.lifted(z) / width))
        pull = rate / (2 * width) * (rise * (1 - step**2)) @ rows.X @ lift
        gradient = stretch * (pull[1:] - (stretch * (pull[0] + pull[1:] @ z) - m) * z)
        return rate / 2 * rise @ step - m * np.log(stretch), gradient @ root

    options = {"maxiter": _SEARCH_ITERATIONS, "gtol": _SEARCH_GRADIENT}
    found = minimize(objective, np.zeros(m), jac=True, method="L-BFGS-B", options=options)
    return root @ found.x, root


def _smoothed_step(threads: Threads, rng: np.random.Generator) -> tuple[Rung, np.ndarray] | None:
    """A start at the 0-1 posterior's mode, at a rate where it is not yet rough."""
    problem, m = threads.problem, threads.problem.size
    assert problem.target is not None
    rate = min(problem.rate, _smooth_rate(problem.target.rows.n))
    mean, root = _blurred_mode(problem, rate, rng)
    count = DIRECT_STARTS if rate == problem.rate else population(m)
    rung, states = _around(threads, rate, mean, root, rng, count)

    # A constant classifier is worse, but owns much of the prior. If that could outweigh the
    # mode, only annealing from the prior finds the balance.
    # The base integrates to the sphere's area where scales are positive, times the effects' part.
    axes = problem.common + problem.n_scales
    area = (1 - problem.n_scales) * np.log(2) + axes / 2 * np.log(np.pi) - gammaln(axes / 2)
    area += (problem.d - problem.common) / 2 * np.log(2 * np.pi)
    entropy = rung.log_volume(states[:, :-2]) + m / 2 * np.log(2 * np.pi * np.e)
    near = np.median(states[:, -2] - problem.rate * states[:, -1]) + entropy - area
    draws = problem.draw_base(rng, _FAR_DRAWS)[0]
    tempered = problem.rate * threads.evaluate(draws)[:, -1]
    in_mode = tempered < problem.rate * np.median(states[:, -1]) + m + _MODE_DEPTH
    tempered[in_mode] = np.inf
    far = logsumexp(-tempered, b=1 / _FAR_DRAWS)
    return (rung, states) if near > far + _LEAST_LOG_ODDS else None
