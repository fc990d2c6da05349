"""A Gaussian approximation of a posterior with group effects, at likely values of their scales.

The mode would not do: where a level has few rows, it is far from the mean, and sits on the loss's
kinks. So each row's loss gets the quadratic that gives its score the right mean and variance, by
expectation propagation (Minka, 2001).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fairbayes._base.matrices import Matrix, dense
from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling import optimum
from fairbayes._sampling.covariance import Covariance, covariance_of
from fairbayes._sampling.target import Gaussian, Hierarchy
from fairbayes._sampling.ties import find_ties
from fairbayes._sampling.units import for_smoothing

# Rules for an integral against N(0, 1). A kink needs an even grid, and many more nodes.
_HERMITE = np.polynomial.hermite_e.hermegauss(7)
GRID_STEP = 0.4
_EVEN = GRID_STEP * np.arange(-15, 16)
_GRID = _EVEN, np.exp(-(_EVEN**2) / 2)
_BLOCK = 4096

# Scales begin at this share of their prior's width: large enough to let the effects show.
_FIRST_SCALE = 0.3
# With many tied outcomes at a kink, scales near 0 are another mode, which is sought from here.
_TIED_SCALE = 1e-3
# Two starts have found two modes if a scale's logarithms differ by this.
_MODES_APART = 1.5
# They have settled when a step changes no logarithm by this much, a small part of its own spread.
_SETTLED = 0.02
# Steps on one quadratic, which read no rows, and rounds of them. It is only a start.
_SCALE_STEPS = 8
_SCALE_ROUNDS = 25
# All rows' quadratics change at once, which would overshoot if each went the whole way.
_DAMPING = 0.6
# One quadratic is trusted to change a scale by this factor at most.
_SCALE_REACH = 2
# And to move a coefficient by this many of its deviations.
_THETA_REACH = 3
# The quadratics are then fitted this many deviations up a scale's logarithm, with a step on the way
# for each so much of one deviation.
_PLAUSIBLE_DEVIATIONS = 2.0
_WIDENING_STEP = 0.12


@dataclass(frozen=True, eq=False)
class Approximation:
    """N(theta, covariance). ``scales`` are in units of the default prior's width.

    With the ``blocks`` of a grouping's levels, the design and all matrices are sparse.
    """

    rows: Rows
    loss: Loss
    prior: Hierarchy
    blocks: np.ndarray | None
    rate: float
    scales: np.ndarray
    theta: np.ndarray
    slopes: np.ndarray  # of each row's quadratic, at theta
    curvatures: np.ndarray  # its curvature
    hessian: Matrix  # of their sum

    @classmethod
    def first(
        cls,
        rows: Rows,
        loss: Loss,
        rate: float,
        prior: Hierarchy,
        blocks: np.ndarray | None,
        scale: float = _FIRST_SCALE,
    ) -> Approximation:
        """At the mode, for a guess at the scales."""
        rows = (
            optimum.compact(rows) if blocks is None else replace(rows, X=sparse.csr_array(rows.X))
        )
        own = cls(rows, loss, prior, blocks, rate, prior.scales.start(scale), *[np.zeros(0)] * 4)
        theta, hessian = optimum.minimise(rows, loss, rate, own.mean, own.precision, None, blocks)
        scores = rows.scores(theta)
        slopes, box = loss.derivative(scores, rows.y), 0.0
        if not Traits(loss).is_smooth:
            # The mode's residuals can all be 0, but no row pins its score closer than this.
            least = 1 / (rate * (np.abs(slopes).max() or 1.0))
            box = max(optimum.bandwidth(rows, loss, scores), least)
            slopes = (loss(scores + box, rows.y) - loss(scores - box, rows.y)) / (2 * box)
        curvatures = optimum.curvature(loss, scores, rows.y, box)
        if box:
            hessian = optimum.weighted_gram(rows.X, rows.weights * curvatures, blocks)
        return replace(own, theta=theta, slopes=slopes, curvatures=curvatures, hessian=hessian)

    @property
    def common(self) -> Gaussian:
        assert isinstance(self.prior.common, Gaussian)
        return self.prior.common

    @property
    def mean(self) -> np.ndarray:
        """The prior's."""
        return np.concatenate([self.common.mean, np.zeros(len(self.prior.owners))])

    @cached_property
    def precision(self) -> Matrix:
        """The prior's, given the scales."""
        parts = [sparse.coo_array(self.common.precision), sparse.diags_array(self._spreads**-2)]
        whole = sparse.csr_array(sparse.block_diag(parts))
        return dense(whole) if self.blocks is None else whole

    @cached_property
    def covariance(self) -> Covariance:
        return covariance_of(self.rate * self.hessian + self.precision, self.blocks)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of each row's score."""
        return self.covariance.variances(self.rows.X)

    @property
    def gradient(self) -> np.ndarray:
        """Of the quadratics' sum."""
        return (self.rows.weights * self.slopes) @ self.rows.X

    @property
    def _spreads(self) -> np.ndarray:
        return self.prior.width * self.scales[self.prior.owners]

    @property
    def _rule(self) -> tuple[np.ndarray, np.ndarray]:
        return _HERMITE if Traits(self.loss).is_smooth else _GRID

    def tilted(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Blocks of rows, with nodes and their chances, both of the shape (nodes, rows).

        They give each score's distribution, with its own row's loss in place of its quadratic.
        """
        rows, loss, scores = self.rows, self.loss, self.rows.scores(self.theta)
        nodes, chances = (v[:, None] for v in self._rule)
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            steps = nodes * np.sqrt(self.variances[block])
            quadratic = steps * (self.slopes[block] + steps * self.curvatures[block] / 2)
            logs = quadratic - loss(scores[block] + steps, rows.y[block])
            logs = self.rate * np.minimum(rows.weights[block], 1) * (logs - logs.max(axis=0))
            weights = chances * np.exp(logs)
            yield block, scores[block] + steps, weights / weights.sum(axis=0)

    @np.errstate(all="ignore")
    def _matched(self) -> Approximation:
        """With every quadratic moved part of the way to matching its tilted moments."""
        rows, scores, deviations = self.rows, self.rows.scores(self.theta), np.sqrt(self.variances)
        means, spreads = np.empty(len(rows)), np.empty(len(rows))
        for block, nodes, chances in self.tilted():
            x = (nodes - scores[block]) / deviations[block]
            means[block] = (chances * x).sum(axis=0)
            spreads[block] = (chances * (x - means[block]) ** 2).sum(axis=0)
        # Nodes cannot measure a distribution that is far narrower than their own, or lies at their
        # edge. It must not look narrow there, or the next nodes would reach it even less.
        spreads = np.maximum(spreads + means**2 / 2, GRID_STEP**2)
        share = _DAMPING / (self.rate * np.minimum(rows.weights, 1))
        changes = share * np.array([-means / deviations, (1 - spreads) / deviations**2]) / spreads
        changes[:, ~np.isfinite(changes).all(axis=0)] = 0  # a score that no coefficient moves
        curvatures = np.maximum(self.curvatures + changes[1], 0)
        hessian = optimum.weighted_gram(rows.X, rows.weights * curvatures, self.blocks)
        return replace(
            self, slopes=self.slopes + changes[0], curvatures=curvatures, hessian=hessian
        )

    def _solved(self, fitted: Approximation) -> Approximation:
        """At the optimum of the quadratics and the prior, but near where they were ``fitted``."""
        pull = self.rate * self.gradient + self.precision @ (self.theta - self.mean)
        move = self.theta - self.covariance.times(pull) - fitted.theta
        reach = _THETA_REACH * np.sqrt(fitted.covariance.diagonal)
        step = fitted.theta + move / max(1, np.abs(move / reach).max()) - self.theta
        slopes = self.slopes + self.curvatures * (self.rows.X @ step)
        other = replace(self, theta=self.theta + step, slopes=slopes)
        vars(other)["covariance"] = self.covariance  # it is the same, and costly
        return other

    def improved(self, rate: float) -> Approximation:
        """One round: new quadratics, and then likelier scales by steps of Fellner and Schall's."""
        own, first = replace(self._matched(), rate=rate)._solved(self), len(self.common.mean)
        limits = self.scales / _SCALE_REACH, self.scales * _SCALE_REACH
        for _ in range(_SCALE_STEPS):
            squares = np.bincount(own.prior.owners, (own.theta[first:] / own._spreads) ** 2)
            left = own.covariance.diagonal[first:] / own._spreads**2
            learned = np.bincount(own.prior.owners, 1 - left)
            up, down, _ = self.prior.scales.pulls(own.scales)
            change = np.sqrt((squares + up) / (np.maximum(learned, 0) + down))
            scales = self.prior.scales.within(np.clip(own.scales * change, *limits))
            if np.abs(np.log(scales / own.scales)).max() < _SETTLED / 4:
                break
            own = replace(own, scales=scales)._solved(self)
        return own

    def widened(self) -> Approximation:
        """At the same scales, with the quadratics of the largest scales that are still plausible.

        A quadratic that was fitted where an effect can hardly move may have a slope and no
        curvature, and is then wildly wrong for a larger scale. The reverse error is slight.
        """
        spreads = np.sqrt(np.diag(np.linalg.inv(self.information(self.rate))))
        steps = int(spreads.max() / _WIDENING_STEP)
        own = self
        for share in np.linspace(0, _PLAUSIBLE_DEVIATIONS, steps + 1)[1:]:
            own = replace(own, scales=self.scales * np.exp(share * spreads))._solved(own)._matched()
        return replace(own, scales=self.scales)._solved(self)

    def is_near(self, other: Approximation) -> bool:
        changes = np.append(self.scales / other.scales, self.rate / other.rate)
        moves = (self.theta - other.theta) ** 2 / self.covariance.diagonal
        moves += np.log(self.covariance.diagonal / other.covariance.diagonal) ** 2
        return bool(max(np.abs(np.log(changes)).max(), moves.max() / 5) < _SETTLED)

    def settled(self) -> Approximation:
        """After enough rounds. At a steep kink they can swing ever wider: then the best of them."""
        own = best = self
        for _ in range(_SCALE_ROUNDS):
            before, own = own, own.improved(self.rate)
            if own.is_near(before):
                return own
            if own.evidence > best.evidence:
                best = own
        return best

    @cached_property
    def evidence(self) -> float:
        """A lower bound on the log density of the scales' logarithms, up to a constant."""
        rows, (nodes, chances) = self.rows, self._rule
        scores, deviations = rows.scores(self.theta), np.sqrt(self.variances)
        sums = [rows.weights @ self.loss(scores + node * deviations, rows.y) for node in nodes]
        miss, covariance, first = self.theta - self.mean, self.covariance, len(self.common.mean)
        squares = miss @ (self.precision @ miss) + covariance.diagonal[first:] @ self._spreads**-2
        squares += (self.common.precision * covariance.of_common(first)).sum()
        volume = covariance.log_determinant / 2 - np.log(self._spreads).sum()
        prior = self.prior.scales.log_density(self.prior.width * self.scales) + np.log(self.scales)
        prior = prior.sum()
        return float(prior + volume - squares / 2 - self.rate * np.average(sums, weights=chances))

    def information(self, rate: float) -> np.ndarray:
        """About the scales' logarithms, with the prior's, if the quadratic held at this rate."""
        learned = replace(self, rate=rate).covariance.learned(self._spreads, self.prior.owners)
        return 2 * learned + np.diag(np.maximum(self.prior.scales.pulls(self.scales)[2], 1))


def find_modes(
    rows: Rows, loss: Loss, rate: float, prior: Hierarchy, blocks: np.ndarray | None = None
) -> list[Approximation]:
    """What each start settles on, the heaviest first. The common prior must be Gaussian."""
    loss = for_smoothing(loss, rows)
    starts = [_FIRST_SCALE] + [_TIED_SCALE] * bool(find_ties(rows, loss))
    found = [Approximation.first(rows, loss, rate, prior, blocks, one).settled() for one in starts]
    return sorted(found, key=lambda one: -one.evidence)


def mode_log_odds(modes: list[Approximation]) -> float:
    """Of the scales' heaviest mode, against any other that is known."""
    best, other = modes[0], modes[-1]
    is_apart = np.abs(np.log(best.scales / other.scales)).max() > _MODES_APART
    return best.evidence - other.evidence if is_apart else np.inf
