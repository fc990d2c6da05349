"""The pilot of a smooth loss under a Gaussian prior: proposals that ignore the chain's state.

It finds the mode, expands the loss there, and fits the proposals. It gives up as soon as the
compiled moves look cheaper. Only sums over blocks of rows and a few fetched rows are used.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import qr

from fairbayes._base.newton import Quadratic, SmoothIterate, inverse_root, newton
from fairbayes._base.progress import Bar
from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._sampling.bends import Bend, bent, fit_bends
from fairbayes._sampling.blocks import Blocks, BlockTarget, join
from fairbayes._sampling.costs import (
    BUDGET,
    BUDGET_PASSES,
    compiled_cost,
    drawn_read_cost,
    full_read_cost,
    independent_cost,
    proposal_cost,
)
from fairbayes._sampling.expansion import Expansion, Whitening, is_read_whole, summed_quadratic
from fairbayes._sampling.optimum import minimise, skew_shift
from fairbayes._sampling.target import Gaussian
from fairbayes.errors import SamplingError

# The autocorrelation time that is assumed until proposals have been tried, on so many of them.
_FORECAST_AUTOCORRELATION_TIME = 2.0
_TRIAL_PROPOSALS = 1000
# A longer one than this comes from a few large weights, and so may be far longer than it looks.
_MOST_AUTOCORRELATION_TIME = 6
# Without the compiled moves to turn to. It bounds the rows that are fetched to about 300 MB.
_MOST_MOVE_COST = 1e7
# A Newton step of fewer posterior deviations than this lands near enough, and needs no check.
LAST_NEWTON_STEP = 3
_MOST_NEWTON_PASSES = 30
# The shares of the proposals that are plain, stretched along one coefficient, and spread in all.
_PROPOSAL_SHARES = (0.8, 0.15, 0.05)
_PROPOSAL_STRETCH = 2.0
# The rows among which directions to bend are sought, beside the coefficients' own.
_FARTHEST_ROWS = 1000


def _forecast_rows(rows: int, size: int) -> float:
    """A sample of so many gives the first guess at the mode, and at the cost of a move."""
    return max(4000, 100 * size, min(rows / 30, 100_000))


def _proposal_spread(size: int) -> float:
    """In many dimensions, a Gaussian that is much wider shares no points with the posterior."""
    return 1 + 2 / np.sqrt(size)


@dataclass(frozen=True, eq=False)
class Proposal:
    """u = mean + root @ bent(x), for x from a mixture of centred Gaussians.

    Most of it is N(0, I). A chain would stick in any tail that this misses, so some of it is
    stretched along one of the unit ``axes``, and some in every direction.
    """

    mean: np.ndarray
    root: np.ndarray
    axes: np.ndarray
    bends: list[Bend]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points, and their log densities up to a constant."""
        d, shares = len(self.mean), _PROPOSAL_SHARES
        stretch, spread = _PROPOSAL_STRETCH, _proposal_spread(d)
        x, parts = rng.standard_normal((count, d)), rng.choice(3, count, p=shares)
        own = np.flatnonzero(parts == 1)
        axes = self.axes[rng.integers(d, size=len(own))]
        x[own] += (stretch - 1) * np.einsum("ij,ij->i", x[own], axes)[:, None] * axes
        x[parts == 2] *= spread

        squares = np.einsum("ij,ij->i", x, x)
        along = (1 - stretch**-2) / 2 * (x @ self.axes.T) ** 2
        top = along.max(axis=1)
        stretched = top + np.log(np.exp(along - top[:, None]).mean(axis=1) / stretch)
        wide = (1 - spread**-2) / 2 * squares - d * np.log(spread)
        ratios = np.log(shares)[:, None] + [np.zeros(count), stretched, wide]
        x, jacobians = bent(self.bends, x)
        return self.mean + x @ self.root.T, np.logaddexp.reduce(ratios) - squares / 2 - jacobians


@dataclass(frozen=True, eq=False)
class TunedProposals:
    expansion: Expansion
    prior: Quadratic  # minus its log density, in u
    proposal: Proposal
    starts: tuple[np.ndarray, np.ndarray]  # a point for each chain, as ``Proposal.draw`` gives
    autocorrelation_time: float  # moves for one effective draw
    cost: float  # modelled nanoseconds a move
    budget: float
    reads: float  # rows drawn for a move, on average


class UnsuitedError(SamplingError):
    """Independent proposals would be slow or unreliable."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"These rows cannot be sampled block by block: {reason}. Merge rare levels, drop or "
            "transform predictors with extreme values, narrow the prior, or fit rows in memory."
        )


_COSTLY = "too many of them would have to be read for every proposal"
_NO_MODE = "the posterior's mode was not found"
_SKEWED = "the posterior is far from a Gaussian"


def tune_proposals(
    target: BlockTarget, prior: Gaussian, rng: np.random.Generator, chains: int, bar: Bar
) -> TunedProposals:
    """Rows whose mode is not given are also unsuited if the compiled moves would be cheaper."""
    blocks, loss, rate = target.blocks, target.loss, target.learning_rate
    n, d, compiled = len(blocks), len(prior.mean), None

    def check_cost(cost: float, autocorrelation_time: float) -> None:
        whole_run = independent_cost(n, d, cost * autocorrelation_time)
        if cost > _MOST_MOVE_COST if compiled is None else whole_run >= compiled:
            raise UnsuitedError(_COSTLY)

    if target.mode is None:
        share = min(1.0, _forecast_rows(n, d) / n)
        some = join(blocks.map(partial(_thin, share)))
        compiled = compiled_cost(n, np.count_nonzero(some.X) / max(1, len(some)))
        check_cost(0.0, 1.0)
        precision, scaled = prior.precision, replace(some, weights=some.weights / share)
        theta, hessian = minimise(scaled, loss, rate, prior.mean, precision)
        if not np.isfinite(hessian).all():
            raise UnsuitedError(_NO_MODE)
        root = inverse_root(rate * hessian + precision)
        whitening = Whitening(loss, rate, theta, root, whole=is_read_whole(n))
        _, is_heavy, masses, _ = whitening.split(some)
        cost = _cost(d, is_heavy.sum() / share, masses.sum() / share * whitening.usual_bound)
        check_cost(cost, _FORECAST_AUTOCORRELATION_TIME)
        if share < 1:
            bar.phase("Finding the mode")
            whitening = near_mode(partial(_expand_all, blocks, loss), whitening, prior)
    else:
        whitening = Whitening(loss, rate, *target.mode, whole=is_read_whole(n))
    bar.phase("Expanding the loss at its mode")
    tuned = _fit(Expansion.of(blocks, whitening), prior, rng, chains)
    if tuned.autocorrelation_time > _MOST_AUTOCORRELATION_TIME:
        raise UnsuitedError(_SKEWED)
    check_cost(tuned.cost, tuned.autocorrelation_time)
    return tuned


def _cost(d: int, heavy: float, reads: float) -> float:
    rows = heavy * full_read_cost(d) + reads * drawn_read_cost(d)
    return float(proposal_cost(d) + rows)


def _thin(share: float, index: int, block: Rows) -> Rows:
    # Not the user's seed, so that the choice of sampler hardly depends on that.
    is_taken = np.random.default_rng(index).random(len(block)) < share
    return block.take(np.flatnonzero(is_taken & (block.weights > 0)))


@np.errstate(over="ignore", invalid="ignore")
def _expand(loss: Loss, theta: np.ndarray, index: int, block: Rows) -> Quadratic:
    return summed_quadratic(block, loss, np.where(block.weights > 0, block.scores(theta), 0.0))


def _expand_all(blocks: Blocks, loss: Loss, theta: np.ndarray) -> Quadratic:
    return Quadratic.total(blocks.map(partial(_expand, loss, theta)))


def near_mode(
    expand: Callable[[np.ndarray], Quadratic],
    whitening: Whitening,
    prior: Gaussian,
    within: float = LAST_NEWTON_STEP,
) -> Whitening:
    """Newton's method from the whitening's centre, until a step is ``within`` so many deviations.

    Each step takes one pass, in ``expand``, and so does each halving of one.
    """
    rate, precision = whitening.rate, prior.precision

    def with_prior(theta: np.ndarray) -> Quadratic:
        (value, gradient, hessian), miss = expand(theta), theta - prior.mean
        return Quadratic(
            rate * value + miss @ precision @ miss / 2,
            rate * gradient + precision @ miss,
            rate * hessian + precision,
        )

    start = SmoothIterate.before(with_prior, whitening.centre, prior.mean)
    most = _MOST_NEWTON_PASSES
    last, converged = newton(start, within=within, most_steps=most, most_halvings=most)
    if not converged:
        raise UnsuitedError(_NO_MODE)
    return replace(whitening, centre=last.mode, root=last.root)


def _fit(
    expansion: Expansion, prior: Gaussian, rng: np.random.Generator, chains: int
) -> TunedProposals:
    """Fit the proposals and try them, both without the light rows' remainders."""
    whitening, heavy, light = expansion.whitening, expansion.heavy, expansion.light
    loss, rate, d = whitening.loss, whitening.rate, len(whitening.centre)
    across = np.linalg.solve(prior.root, whitening.root)
    white = np.linalg.solve(prior.root, whitening.centre - prior.mean)
    base = Quadratic(0.0, white @ across, across.T @ across)
    precision = rate * light.hessian + base.hessian
    root = inverse_root(precision)
    mean = -root @ ((rate * light.gradient + base.gradient) @ root)
    if len(heavy):
        mean, hessian = minimise(heavy, loss, rate, mean, precision, start=np.zeros(d))
        root = inverse_root(rate * hessian + precision)
        mean = mean + root @ skew_shift(heavy, loss, rate, mean, root)

    def log_density(u: np.ndarray) -> np.ndarray:
        return -rate * expansion.known_energy(u) - base.at(u)

    axes = _units(whitening.root @ root)  # row j is the direction of x that moves coefficient j
    suspects = np.vstack([axes, _units(_farthest(heavy.X) @ root)])
    bends = fit_bends(lambda x: log_density(mean + x @ root.T), suspects)
    proposal = Proposal(mean, root, axes, bends)

    u, densities = proposal.draw(rng, _TRIAL_PROPOSALS)
    logs = log_density(u) - densities
    if not np.isfinite(logs.max()):
        raise UnsuitedError(_SKEWED)
    weights = np.exp(logs - logs.max())
    picks = rng.choice(len(u), chains, p=weights / weights.sum())
    reads = float(expansion.expected_reads(u).mean())
    cost = _cost(d, len(heavy), reads)
    budget = max(BUDGET, BUDGET_PASSES * cost)
    starts = u[picks], densities[picks]
    return TunedProposals(
        expansion, base, proposal, starts, _autocorrelation_time(weights), cost, budget, reads
    )


def _units(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _farthest(X: np.ndarray) -> np.ndarray:
    """The longest rows that point different ways. Their scores vary most, so their losses bend."""
    squares = np.einsum("ij,ij->i", X, X)
    X = X[np.argsort(-squares)[: min(_FARTHEST_ROWS, np.count_nonzero(squares))]]
    return X[qr(X.T, mode="r", pivoting=True)[1][: X.shape[1]]] if len(X) else X


def _autocorrelation_time(weights: np.ndarray) -> float:
    """The posterior mean of 2 / (the chance of leaving a point) - 1, from importance weights."""
    ordered = np.sort(weights[weights > 1e-100])
    above = np.arange(len(ordered))[::-1]
    leaving = (np.cumsum(ordered) / ordered + above) / len(weights)
    return float(ordered @ (2 / leaving - 1) / ordered.sum())
