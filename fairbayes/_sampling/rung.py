"""The tuning of the moves at one rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairbayes._kernels.moves import ACCEPTED, JUMP, MENU, MIXTURE, TRIES, WORK, Ladder
from fairbayes._sampling.mixture import COMPONENTS, Mixture, fit_mixture
from fairbayes._sampling.problem import Problem

_KICKS = MENU[:, 2]
_MIXED = MENU[:, 0] == MIXTURE

# Correlations are taken of tanh(deviations / this): nearly linear in the bulk, while a few far
# points cannot decide them. Refining does the same for effective sizes.
SQUASH = 2
# Until a move is tried, a kick is taken to cost this many evaluations, and every move to jump
# equally far for its cost. The jump is tiny, so that the first real ones outweigh it.
_KICK_COST = 1.6
_IMAGINED_JUMP = 1e-3
# One refit shrinks the mean variance by this factor at most, in case the points are all copies.
_LEAST_VARIANCE = 1e-4
# Below 1, so that the covariance stays positive definite with fewer points than coordinates.
_MOST_TRUST = 0.97
# This many new tries halve a move's record. Fewer follow a changing density sooner, with noise.
_FADING_TRIES = 30
# Added to a move's tries, so that one lucky jump does not take all the time.
_ADDED_TRIES = 3
# Time goes by speed to this power. Higher favours the best move, and trusts noisy speeds more.
_GREED = 4
# The share of time spread over every move, which also frees a stuck chain.
_EXPLORING = 0.2


def _far_square(size: int) -> float:
    """The multiple of the median squared distance beyond which a point counts for less.

    It is larger in few dimensions, where a Gaussian's own distances vary more.
    """
    return 3 + 20 / size


@dataclass(frozen=True, eq=False)
class Rung:
    """A Gaussian that fits the density at ``rate``, and how well each move has done there.

    Where the problem is warped, it lies in the coordinates before the warp.
    """

    problem: Problem
    rate: float
    mean: np.ndarray
    root: np.ndarray
    width: float
    tally: np.ndarray
    mixture: Mixture | None = None  # in the coordinates of the Gaussian

    @classmethod
    def first(
        cls, problem: Problem, rate: float, z: np.ndarray, mean: np.ndarray, root: np.ndarray
    ) -> Rung:
        """A rung whose tally holds one imagined try of each move that the problem allows."""
        tally = np.zeros((len(MENU), 4))
        tally[:, TRIES] = (problem.has_gradient | (_KICKS == 0)) & ~_MIXED
        tally[:, WORK] = tally[:, TRIES] * problem.cost * (1 + _KICK_COST * _KICKS)
        tally[:, JUMP] = _IMAGINED_JUMP * tally[:, WORK] / problem.cost
        return cls(problem, rate, mean, root, problem.blur_width(z), tally)

    def whiten(self, z: np.ndarray) -> np.ndarray:
        y, dense = self.problem.unwarped(self.rate, z) - self.mean, self.problem.warp.dense
        block = y[..., :dense] @ np.linalg.inv(self.root[:dense, :dense]).T
        return np.concatenate([block, y[..., dense:] / np.diag(self.root)[dense:]], axis=-1)

    def log_volume(self, z: np.ndarray) -> float:
        """The logarithm of the Gaussian's root determinant, in the chart, near some points."""
        return float(np.linalg.slogdet(self.root)[1]) + self.problem.log_stretch(self.rate, z)

    def refit(self, z: np.ndarray, effective: float, weights: np.ndarray | None = None) -> Rung:
        """Move the Gaussian towards some points, as far as ``effective`` draws can justify."""
        x, m = self.whiten(z), len(self.mean)
        weights = np.full(len(x), 1 / len(x)) if weights is None else weights
        # The chart of a sphere has heavy tails, so far points count for less.
        squares = ((x - weights @ x) ** 2).sum(axis=1)
        far = _far_square(m) * np.median(squares) + 1e-300
        weights = weights / np.maximum(1, squares / far)
        weights = weights / weights.sum()
        shift = weights @ x
        x, dense, root = x - shift, self.problem.warp.dense, self.root.copy()
        if dense:
            covariance = x[:, :dense].T * weights @ x[:, :dense]
            shift[:dense], covariance = _shrunk(shift[:dense], covariance, np.eye(dense), effective)
            root[:dense, :dense] = root[:dense, :dense] @ np.linalg.cholesky(covariance)
        if dense < m:
            variances, ones = weights @ x[:, dense:] ** 2, np.ones(m - dense)
            shift[dense:], variances = _shrunk(shift[dense:], variances, ones, effective)
            root[dense:, dense:] *= np.sqrt(variances)
        return replace(self, mean=self.mean + self.root @ shift, root=root)

    def with_mixture(self, z: np.ndarray, rng: np.random.Generator) -> Rung:
        tally = self.tally.copy()
        if self.mixture is None:  # it starts as the equal of the most used move
            tally[_MIXED] = tally[np.argmax(self.probabilities)]
        mixture = fit_mixture(self.whiten(z), rng).mapped(self.root, self.mean)
        return replace(self, tally=tally, mixture=mixture)

    def without_mixture(self) -> Rung:
        return replace(self, tally=self.tally * ~_MIXED[:, None], mixture=None)

    def scored(self, tally: np.ndarray) -> Rung:
        """The rung with new evidence on its moves. A move's past fades as it is tried again."""
        fading = 1 / (1 + tally[:, TRIES, None] / _FADING_TRIES)
        return replace(self, tally=fading * self.tally + tally)

    @property
    def costs(self) -> np.ndarray:
        return self.tally[:, WORK] / np.maximum(self.tally[:, TRIES], 1e-300)

    @property
    def probabilities(self) -> np.ndarray:
        """Time goes to the moves that travel furthest for their cost."""
        allowed = self.tally[:, TRIES] > 0
        costs = np.where(allowed, self.costs, np.inf)
        tries = self.tally[:, TRIES] + _ADDED_TRIES
        speed = self.tally[:, JUMP] / tries / costs
        # A move that is seldom accepted sticks for longer than its average jump suggests.
        speed *= np.sqrt((self.tally[:, ACCEPTED] + 1) / tries)
        merit = (speed / (speed.max() + 1e-300)) ** _GREED + 1e-300 * allowed
        exploring = _EXPLORING * allowed / allowed.sum()
        shares = (1 - _EXPLORING) * merit / merit.sum() + exploring
        return shares / costs / (shares / costs).sum()

    @property
    def cost(self) -> float:
        """Modelled nanoseconds a move."""
        return float(self.probabilities @ self.costs)


def _shrunk(
    shift: np.ndarray, spread: np.ndarray, identity: np.ndarray, effective: float
) -> tuple[np.ndarray, np.ndarray]:
    """James-Stein and Ledoit-Wolf shrinkage: what sampling noise could explain is ignored.

    ``spread`` and ``identity`` are both matrices, or both diagonals.
    """
    m = len(shift)
    size = max((spread * identity).sum() / m, _LEAST_VARIANCE)
    excess = spread - size * identity
    noise = size**2 * (spread.size + m) / effective
    trust = np.clip(1 - noise / ((excess**2).sum() + 1e-300), 0, _MOST_TRUST)
    kept = max(0, 1 - size * m / effective / (shift @ shift + 1e-300))
    return kept * shift, size * identity + trust * excess


def stack(rungs: Sequence[Rung]) -> Ladder:
    cumulative = np.cumsum([rung.probabilities for rung in rungs], axis=1)
    roots = np.array([rung.root for rung in rungs])
    inverses = np.linalg.inv(roots)
    m = roots.shape[1] * any(rung.mixture is not None for rung in rungs)
    shape = (len(rungs), COMPONENTS)
    shares, quadratics = np.ones(shape), np.zeros((len(rungs), m + 1, m + 1, COMPONENTS))
    centres, spreads = np.zeros((*shape, m)), np.zeros((*shape, m, m))
    for k, rung in enumerate(rungs):
        if rung.mixture is not None:
            white = rung.mixture.mapped(inverses[k], -inverses[k] @ rung.mean)
            shares[k], centres[k], spreads[k] = white
            quadratics[k] = white.quadratics()
    shares = np.cumsum(shares, axis=1)
    return Ladder(
        np.array([rung.rate for rung in rungs], np.float64),
        np.array([rung.mean for rung in rungs]),
        roots,
        inverses,
        np.array([rung.width for rung in rungs], np.float64),
        cumulative / cumulative[:, -1:],
        shares / shares[:, -1:],
        centres,
        spreads,
        quadratics,
        rungs[0].problem.warp.dense,
    )
