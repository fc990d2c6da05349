"""One harness for every sampling path: draws against a posterior that is known independently.

The oracle weighs points of the prior with losses written out here, apart from the package's.
"""

from dataclasses import dataclass

import arviz as az
import numpy as np
from scipy import stats

LIMIT = 4.5  # Monte Carlo standard errors

FORMULAS = {
    "zero_one": lambda s, y: 1.0 * ((s > 0) != (y == 1)),
    "logistic": lambda s, y: np.logaddexp(0, s) - y * s,
    "hinge": lambda s, y: np.clip(1 - np.where(y == 1, s, -s), 0, None),
    "absolute": lambda s, y: np.abs(y - s),
    "squared": lambda s, y: (y - s) ** 2,
    "pinball": lambda s, y: (y - s) * (0.8 - (y < s)),
    "huber": lambda s, y: np.where(abs(y - s) < 0.7, (y - s) ** 2 / 2, 0.7 * (abs(y - s) - 0.35)),
    "poisson": lambda s, y: 2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, np.exp(s))),
    "gamma": lambda s, y: 2 * (stats.expon.logpdf(y, 0, y) - stats.expon.logpdf(y, 0, np.exp(s))),
    "tweedie": lambda s, y: (
        2 * (y * (y + 1e-300) ** -0.3 - y * np.exp(s) ** -0.3) / -0.3
        - 2 * (y**0.7 - np.exp(s) ** 0.7) / 0.7
    ),
}


def table(n=40, d=3, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, d - 1))])
    score = X @ np.resize([0.3, 1.0, -0.6], d)
    return X, score, (score + 0.6 * rng.logistic(size=n) > 0) * 1.0


def prior_points(*marginals, power=16):
    """Evenly spread points of independent SciPy distributions."""
    cube = stats.qmc.Sobol(len(marginals), seed=1).random_base2(power)
    return np.column_stack([m.ppf(column) for m, column in zip(marginals, cube.T, strict=True)])


def features(theta):
    """Bounded functions that see location, spread, dependence, direction and radius."""
    radius = np.linalg.norm(theta, axis=-1, keepdims=True)
    parts = [np.tanh(theta / 2), np.tanh(theta / 2) ** 2, np.tanh(radius / 2)]
    if theta.shape[-1] > 1:
        unit = theta / radius
        parts += [unit, unit * np.roll(unit, 1, axis=-1)]
    return np.concatenate(parts, axis=-1)


@dataclass
class Exact:
    """A posterior as weighted points: exp(log_base - rate * energy) on points of the prior."""

    points: np.ndarray
    energy: object  # a function of a stack of points
    rate: float
    log_base: object = 0.0
    is_quadrature: bool = False

    def __post_init__(self):
        self.energies = self.energy(self.points)

    def weights(self, rate):
        log_weights = self.log_base - rate * self.energies
        weights = np.exp(log_weights - log_weights.max())
        return weights / weights.sum()

    def worst_z(self, draws, rate, runs=False):
        """The largest error of a mean, in standard errors. ``draws`` is (chain, draw, d)."""
        weights = self.weights(rate)
        known = np.column_stack([features(self.points), self.energies])
        truth = weights @ known
        variance = 0.0 if self.is_quadrature else weights**2 @ (known - truth) ** 2
        energies = self.energy(draws.reshape(-1, draws.shape[-1])).reshape(*draws.shape[:2], 1)
        seen = np.concatenate([features(draws), energies], axis=-1)
        if runs:  # particles of one run are dependent, so only the runs' means are independent
            errors = stats.sem(seen.mean(axis=1))
        else:
            errors = np.array([az.mcse(seen[..., k], method="mean") for k in range(len(truth))])
        return np.max(
            np.abs(seen.mean(axis=(0, 1)) - truth) / np.sqrt(errors.ravel() ** 2 + variance)
        )

    def check(self, draws, runs=False):
        draws = np.asarray(draws)
        assert self.worst_z(draws, self.rate, runs) < LIMIT
        # The control: the same draws must be rejected for a wrong omega.
        assert self.worst_z(draws, 1.5 * self.rate, runs) > LIMIT


def summed(formula, X, y, weights=1.0, offset=0.0):
    def energy(theta):
        parts = np.array_split(theta, 1 + len(theta) * len(X) // 1_000_000)
        return np.concatenate([(weights * formula(p @ X.T + offset, y)).sum(axis=1) for p in parts])

    return energy


def normal_points(d, power=16):
    return prior_points(*[stats.norm()] * d, power=power)


def on_the_circle(X, y, rate):
    """The 0-1 posterior of two coefficients under N(0, I): constant between the flip angles."""
    flips = np.arctan2(X[:, 0], -X[:, 1])
    edges = np.unique(
        np.r_[flips % (2 * np.pi), (flips + np.pi) % (2 * np.pi), 0 : 2 * np.pi : 361j]
    )
    angles, radii = (edges[1:] + edges[:-1]) / 2, stats.chi(2).ppf((np.arange(60) + 0.5) / 60)
    units = np.column_stack([np.cos(angles), np.sin(angles)])
    errors = summed(FORMULAS["zero_one"], X, y)
    keep = rate * (errors(units) - errors(units).min()) < 25
    points = (units[keep, None] * radii[:, None]).reshape(-1, 2)
    log_widths = np.repeat(np.log(np.diff(edges)[keep]), len(radii))
    return Exact(points, errors, rate, log_widths, is_quadrature=True)
