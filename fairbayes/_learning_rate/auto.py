"""``learning_rate="auto"``."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri, stdtrit

from fairbayes._base.matrices import dense
from fairbayes._base.rows import Rows, Sampling
from fairbayes._base.units import cluster_codes, copy_weights
from fairbayes._learning_rate.clusters import ClusterGradients
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling.covariance import Covariance, WholeCovariance, level_blocks
from fairbayes._sampling.effects import GRID_STEP, Approximation
from fairbayes._sampling.optimum import (
    bandwidth,
    curvature,
    minimise,
    weighted_gram,
)
from fairbayes._sampling.proposals import LAST_NEWTON_STEP
from fairbayes._sampling.table_mode import LossSums, find_mode
from fairbayes._sampling.target import Hierarchy, Target
from fairbayes._sampling.ties import find_ties
from fairbayes._sampling.units import for_smoothing, units_of
from fairbayes._tables.partitions import Partitions
from fairbayes.errors import DataError

_MOST_ROUNDS = 60
_MOST_STEP = 4  # the factor by which the approximation can follow a rate in one round
_TOLERANCE = 0.005
# On a lazy table, a step that moves some score by the first is repeated until it
# is the second number of posterior deviations.
_LEAST_MOVE, _NEAR_MINIMISER = 0.02, 0.1
# A rate is on its way to infinity if it grows by this factor in all, or by that in the last round.
_MOST_GROWTH, _STILL_GROWING = 1e18, 1.2


def scale_free_rate(n: float, d: int) -> float:
    """n^(-1/3), or more where that would leave too little weight on the rows to learn from.

    Much of the prior is nearly a constant classifier. Leaving it costs about a nat for each
    coefficient, which a gain of a few points of accuracy must repay. The two caps keep the
    posterior smooth enough to sample. Theorems 2 and 4 allow no other use of the rows.
    """
    return max(n ** (-1 / 3), min(16 * min(d, 50) / n, 0.5))


def auto_rate(
    rows: Rows, loss: Loss, owners: np.ndarray | None = None, *, exposed: bool = True
) -> float:
    """d / tr(A^-1 V), or :func:`scale_free_rate`.

    A is the mean Hessian and V the covariance of the rows' gradients, at the minimiser under the
    default prior. This rate matches the posterior's spread to the minimiser's, on average over
    directions. ``owners`` gives the scale of each group effect, in the last columns. Unless
    ``exposed``, an offset is only a part of the score, and not the logarithm of an exposure.
    With clusters, V is the covariance of their sums of gradients.
    """
    d = rows.X.shape[1]
    if loss.scale_free:
        effect = 1.0
        if cluster_codes(rows) is not None:  # This loss has no gradients, so its surrogate's serve.
            alone = replace(rows, sampling=Sampling(None, rows.copies))
            rates = [auto_rate(one, Traits(loss).surrogate, owners) for one in (alone, rows)]
            effect = rates[0] / rates[1]
        return scale_free_rate(rows.n / effect, d) / effect
    if Traits(loss).is_long_tailed and not rows.y.any():
        raise DataError(
            f"Every outcome is 0, so {loss!r} has no minimiser. Pass rows with some claims."
        )
    # An exposure multiplies a row's gradient, so it enters V twice, where a frequency enters once.
    # So does a sampling weight, and here it counts as a part of the exposure.
    n, exposure = rows.copies.sum(), _exposures(rows, loss) if exposed else copy_weights(rows)
    rows = Traits(loss).per_unit(rows) if exposed else rows
    units = units_of(rows, loss)
    effects = 0 if owners is None else len(owners)
    common = replace(rows, X=dense(rows.X[:, : d - effects]))
    prior = units.prior(common)
    if units.direct and (ties := find_ties(rows, loss)):
        rows = ties.spread(rows, ties.width)
        exposure = copy_weights(rows)
    scores = rows.scores(np.pad(prior.mean, (0, effects)))
    first = _first_rate(rows, exposure, loss, scores, units.scale / 4)
    smoothed = for_smoothing(loss, rows)
    if owners is not None and effects:
        hierarchy = Hierarchy(prior, owners, units.width(common))
        near = Approximation.first(rows, smoothed, first, hierarchy, level_blocks(rows.X, owners))
        return _checked(_with_effects(near, exposure), loss)
    theta, hessian = minimise(rows, smoothed, first, prior.mean, prior.precision)
    slopes = loss.derivative(rows.scores(theta), rows.y)
    total = (rows.weights * slopes) @ rows.X
    spread = weighted_gram(rows.X, rows.weights * exposure * slopes**2) - np.outer(total, total) / n
    # A rare level can have no row near a kink. There the curvature of an average row is used,
    # for a classifier at most the prior's, and the direction counts for less than one.
    ridge = np.zeros((d, d))
    if not Traits(loss).is_smooth:
        # Predictors in large units would inflate the average, and so are counted as of size 1.
        size = np.einsum("i,ij,ij->j", rows.weights / rows.n, rows.X, rows.X)
        row = np.mean(np.diag(hessian) / np.maximum(size, 1)) / rows.n
        ridge = np.eye(d) * (row if loss.task == "regression" else min(1, row))
    rate, inverse = _matched(hessian, ridge, spread)
    if Traits(loss).is_long_tailed:
        rate /= _widening(_parts(rows, exposure, slopes**2 * inverse.variances(rows.X)))
    return _checked(rate / _design_effect(rows, exposure, slopes, inverse), loss)


def _exposures(rows: Rows, loss: Loss) -> np.ndarray:
    """What multiplies the loss of one copy of each row."""
    exposure = Traits(loss).exposure(rows)
    return copy_weights(rows) * (1.0 if exposure is None else exposure)


def _design_effect(
    rows: Rows, exposure: np.ndarray, slopes: np.ndarray, metric: Covariance
) -> float:
    if cluster_codes(rows) is None:
        return 1.0
    return ClusterGradients.of(rows, exposure, slopes, metric).design_effect(metric)


def auto_rate_of_table(sample: Rows, whole: Partitions, loss: Loss) -> tuple[float, LossSums]:
    """:func:`auto_rate` of a smooth loss by passes over a table, and the sums that gave it."""
    alone = replace(sample, sampling=sample.sampling and replace(sample.sampling, clusters=None))
    guess, traits, n = auto_rate(alone, loss), Traits(loss), sample.copies.sum()
    rows, exposure = traits.per_unit(sample), _exposures(sample, loss)
    units = units_of(rows, loss)
    prior = units.prior(rows)
    first = _first_rate(rows, exposure, loss, rows.scores(prior.mean), units.scale / 4)
    target, deviation = Target(rows, loss, first), math.sqrt(first / guess)
    whitening, near = find_mode(target, whole, prior, within=LAST_NEWTON_STEP * deviation)
    # A step that is short for the posterior may still change the curvature of a rare level's rows.
    moves = np.abs(rows.X @ (whitening.centre - near.theta))
    if (traits.concordance or 0) * moves.max() > _LEAST_MOVE:
        near = find_mode(target, whole, prior, near, _NEAR_MINIMISER * deviation)[1]
    _, total, hessian = near.quadratic
    rate, inverse = _matched(hessian, 0.0, near.squares - np.outer(total, total) / n)
    if traits.is_long_tailed:
        each = partial(_parts_at, loss, near.theta, inverse)
        rate /= _widening(whole.sum(each, "Choosing the learning rate"))
    if sample.sampling is not None and sample.sampling.clusters is not None:
        sums = partial(_gradients_at, loss, near.theta, inverse)
        found = whole.total(sums, ClusterGradients.total, "Adding up the clusters")
        rate /= found.design_effect(inverse)
    return _checked(rate, loss), near


def _matched(
    hessian: np.ndarray, ridge: np.ndarray | float, spread: np.ndarray
) -> tuple[float, Covariance]:
    """d / tr(A^-1 V), and the inverse of the summed Hessian."""
    padded = hessian + ridge + 1e-10 * np.diag(np.diag(hessian) + 1e-200)
    scales = np.outer(*[np.diag(padded) ** -0.5] * 2)
    inverse = np.linalg.inv(padded * scales) * scales
    with np.errstate(divide="ignore", invalid="ignore"):
        return float((inverse * hessian).sum() / (inverse * spread).sum()), WholeCovariance(inverse)


def _parts_at(loss: Loss, theta: np.ndarray, inverse: Covariance, rows: Rows) -> np.ndarray:
    rows, exposure = Traits(loss).per_unit(rows), _exposures(rows, loss)
    parts = loss.derivative(rows.scores(theta), rows.y) ** 2 * inverse.variances(rows.X)
    return _parts(rows, exposure, parts)


def _gradients_at(
    loss: Loss, theta: np.ndarray, inverse: Covariance, rows: Rows
) -> ClusterGradients:
    rows, exposure = Traits(loss).per_unit(rows), _exposures(rows, loss)
    return ClusterGradients.of(rows, exposure, loss.derivative(rows.scores(theta), rows.y), inverse)


@np.errstate(all="ignore")
def _parts(rows: Rows, exposure: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """The sum of the rows' ``parts`` in tr(A^-1 V), and the sum of their squares."""
    counts, own = rows.weights / exposure, exposure**2 * parts
    return np.array([counts @ own, counts @ own**2])


@np.errstate(all="ignore")
def _widening(parts: np.ndarray) -> float:
    """The factor on V that gives a normal's 95% interval the width of Student's t.

    A sample that lacks its share of large claims shows too low a mean and too little spread at
    once. The degrees of freedom are Satterthwaite's for tr(A^-1 V), from its :func:`_parts`.
    """
    freedom = 2 * parts[0] ** 2 / parts[1]
    return float(stdtrit(max(freedom, 2), 0.975) / ndtri(0.975)) ** 2


def _checked(rate: float, loss: Loss) -> float:
    if not 0 < rate < np.inf:
        raise DataError(
            f'learning_rate="auto" found no rate for {loss!r}: the loss is flat, or the model fits '
            "every row exactly. Pass a number as learning_rate."
        )
    return rate


def _with_effects(near: Approximation, exposure: np.ndarray) -> float:
    """tr(S A) / tr(S V), at the rate and scales where that agrees with the posterior covariance S.

    Group effects have no minimiser of their own, so the prior stays in S. A level's effect follows
    its few rows, and makes their slopes look small, so A and V are averaged over the posterior.
    For squared loss, this is close to the residual variance of restricted maximum likelihood.
    """
    first = rate = near.rate
    for _ in range(_MOST_ROUNDS):
        before, near = near, near.improved(rate)
        rate = _next_rate(near, exposure)
        if not 0 < rate < _MOST_GROWTH * first:
            return np.inf
        if near.is_near(before) and abs(np.log(rate / near.rate)) < _TOLERANCE:
            break
    if rate >= _STILL_GROWING * near.rate:
        return np.inf
    slopes = near.loss.derivative(near.rows.scores(near.theta), near.rows.y)
    if Traits(near.loss).is_long_tailed:
        rate /= _widening(_parts(near.rows, exposure, slopes**2 * near.variances))
    return rate / _design_effect(near.rows, exposure, slopes, near.covariance)


@np.errstate(all="ignore")
def _next_rate(near: Approximation, exposure: np.ndarray) -> float:
    rows, loss, is_smooth = near.rows, near.loss, Traits(near.loss).is_smooth
    scores, shares = rows.scores(near.theta), rows.weights * near.variances
    # A kink must not fall between the nodes, nor be judged by too few rows.
    boxes = GRID_STEP / 2 * np.sqrt(near.variances)
    boxes = np.maximum(boxes, 1e-100 if is_smooth else bandwidth(rows, loss, scores))
    curvatures = squares = np.float64(0)
    for block, nodes, chances in near.tilted():
        weights, y = shares[block] * chances, rows.y[block]
        curvatures += (weights * curvature(loss, nodes, y, boxes[block])).sum()
        squares += (weights * exposure[block] * loss.derivative(nodes, y) ** 2).sum()
    # For a smooth loss, what the spread adds to V goes as 1 / rate, which allows a longer step.
    rest = (shares * exposure) @ loss.derivative(scores, rows.y) ** 2 if is_smooth else squares
    step = (curvatures - near.rate * squares) / rest
    return float(np.clip(near.rate + step, near.rate / _MOST_STEP, near.rate * _MOST_STEP))


def _first_rate(
    rows: Rows, exposure: np.ndarray, loss: Loss, scores: np.ndarray, step: float
) -> float:
    """A rate in the right units, at which to weigh the loss against the prior."""
    if loss.task != "regression":
        return 1.0
    # A loss is known only up to a constant, so the rate is taken from its slopes.
    squares = (rows.weights * exposure) @ loss.derivative(scores, rows.y) ** 2
    rise = loss.derivative(scores + step, rows.y) - loss.derivative(scores - step, rows.y)
    with np.errstate(all="ignore"):
        rate = float(rows.weights @ rise / (2 * step) / squares)
    return rate if 0 < rate < np.inf else 1.0
