"""Where the pilot begins: at the prior, or at a Gaussian approximation of the posterior."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp

from fairbayes._kernels.density import FLAT, SPHERE
from fairbayes._losses.traits import Traits
from fairbayes._sampling import tuning
from fairbayes._sampling.newton import Optimum, minimise, skew_shift
from fairbayes._sampling.rung import Rung
from fairbayes._sampling.target import Gaussian, Target
from fairbayes._sampling.threads import Threads
from fairbayes._sampling.ties import find_ties
from fairbayes.errors import SamplingError


def from_prior(threads: Threads, rng: np.random.Generator, count: int) -> tuple[Rung, np.ndarray]:
    z = threads.problem.draw_base(rng, count)[0]
    states = usable(threads.evaluate(z), rng)
    z = states[:, :-2]
    low, middle, high = np.quantile(z, tuning.SPREAD_QUANTILES, axis=0)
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
    if problem.is_convex and problem.gaussian is not None:  # log-concave: one mode
        return _laplace(threads, problem.gaussian, rng)
    if tuning.annealing_passes(problem.size) * problem.cost < tuning.ANNEALING_BUDGET:
        return None
    if problem.is_convex:
        z = problem.draw_base(rng, tuning.SKETCH_DRAWS)[0]
        low, middle, high = np.quantile(z, tuning.SPREAD_QUANTILES, axis=0)
        return _laplace(threads, Gaussian(middle, np.diag((high - low) / 2 + 1e-12)), rng)
    return _smoothed_step(threads, rng) if problem.density.chart == SPHERE else None


def find_mode(target: Target, prior: Gaussian) -> Optimum:
    """The mode of a convex loss's posterior, with a curvature that gives about its width."""
    rows, rate = target.rows, target.learning_rate
    if ties := find_ties(rows, target.loss):
        # At a tie the posterior is a cone, within which scores vary by about this much.
        rows = ties.spread(rows, min(ties.width, len(prior.mean) / (rate * ties.slope * rows.n)))
    return minimise(rows, target.loss, rate, prior.mean, prior.precision)


def _laplace(
    threads: Threads, prior: Gaussian, rng: np.random.Generator
) -> tuple[Rung, np.ndarray]:
    problem, target = threads.problem, threads.problem.target
    assert target is not None and problem.density.chart == FLAT
    theta, hessian = find_mode(target, prior)
    lift = problem.density.lift[:, 1:]
    root = _inverse_root(lift.T @ (problem.rate * hessian + prior.precision) @ lift)
    mean = problem.to_chart(theta[None])[0]
    if Traits(target.loss).is_smooth and len(target.rows) < tuning.SKEW_ROWS * problem.size:
        mean += root @ skew_shift(target.rows, target.loss, problem.rate, theta, lift @ root)
    return _around(threads, problem.rate, mean, root, rng, tuning.DIRECT_STARTS)


def _inverse_root(precision: np.ndarray) -> np.ndarray:
    scale = 1 / np.sqrt(np.diag(precision))
    values, vectors = np.linalg.eigh(precision * np.outer(scale, scale))
    return scale[:, None] * vectors / np.sqrt(np.maximum(values, 1e-15))


def _around(
    threads: Threads,
    rate: float,
    mean: np.ndarray,
    root: np.ndarray,
    rng: np.random.Generator,
    count: int,
) -> tuple[Rung, np.ndarray]:
    z = mean + rng.standard_normal((max(count, tuning.SKETCH_DRAWS), len(mean))) @ root.T
    threads.problem.focus(z)
    rung = Rung.first(threads.problem, rate, z, mean, root)
    return rung, usable(threads.evaluate(z[:count]), rng)


def _smoothed_step(threads: Threads, rng: np.random.Generator) -> tuple[Rung, np.ndarray] | None:
    """The mode of the blurred 0-1 posterior, at a rate where the real one is not yet rough."""
    problem, target = threads.problem, threads.problem.target
    assert target is not None and target.loss.upper_bound is not None
    rows, lift, m = target.rows, problem.density.lift, problem.size
    rate = min(problem.rate, tuning.smooth_rate(rows.n))
    # Near the boundary, the 0-1 risk curves half as much as the logistic one. The guide lies on
    # the chart's pole, where theta is about radius * lift @ (1, 2z).
    radius = np.linalg.norm(np.linalg.solve(lift, problem.guide.theta))
    across = 2 * radius * lift[:, 1:]
    root = _inverse_root(rate / 2 * across.T @ problem.guide.hessian @ across + 2 * m * np.eye(m))
    sketch = rng.standard_normal((tuning.BLUR_POINTS, m)) @ root.T
    width = tuning.SEARCH_BLUR * problem.blur_width(sketch)
    rise = rows.weights * (target.loss(np.ones(1), rows.y) - target.loss(np.zeros(1), rows.y))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        z = root @ x
        stretch = 2 / (1 + z @ z)
        step = np.tanh(rows.X @ (problem.lifted(z) / width))
        pull = rate / (2 * width) * (rise * (1 - step**2)) @ rows.X @ lift
        gradient = stretch * (pull[1:] - (stretch * (pull[0] + pull[1:] @ z) - m) * z)
        return rate / 2 * rise @ step - m * np.log(stretch), gradient @ root

    options = {"maxiter": tuning.SEARCH_ITERATIONS, "gtol": tuning.SEARCH_GRADIENT}
    mean = root @ minimize(objective, np.zeros(m), jac=True, method="L-BFGS-B", options=options).x
    count = tuning.DIRECT_STARTS if rate == problem.rate else tuning.population(m)
    rung, states = _around(threads, rate, mean, root, rng, count)

    # A constant classifier is worse, but owns much of the prior. If that could outweigh the
    # mode, only annealing from the prior finds the balance.
    area = np.log(2) + (m + 1) / 2 * np.log(np.pi) - gammaln((m + 1) / 2)
    entropy = np.linalg.slogdet(root)[1] + m / 2 * np.log(2 * np.pi * np.e)
    near = np.median(states[:, -2] - problem.rate * states[:, -1]) + entropy - area
    draws = problem.draw_base(rng, tuning.FAR_DRAWS)[0]
    elsewhere = problem.rate * threads.evaluate(draws)[:, -1]
    in_mode = elsewhere < problem.rate * np.median(states[:, -1]) + m + tuning.MODE_DEPTH
    elsewhere[in_mode] = np.inf
    far = logsumexp(-elsewhere, b=1 / tuning.FAR_DRAWS)
    return (rung, states) if near > far + tuning.MODE_LEAD else None
