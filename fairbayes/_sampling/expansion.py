"""A smooth summed loss near its mode: a few rows in full, and the rest as one quadratic.

Write theta = centre + root @ u, where u is about N(0, I) under the posterior. A row's score moves
by t = z @ u, with z = x @ root, and its loss leaves its quadratic by a remainder R(t). If the
loss's third derivative is at most k times its second, c, then (Bach, 2010)

    |R(t)| <= c g(k |t|) / k^2,  with g(x) = exp(x) - 1 - x - x^2 / 2.

Since g(x) / x^3 rises, that is at most c k |z|^3 * g(A |u|) / A^3 when k |z| <= A: the row's *mass*
times a *bound* that all rows share. So draw a Poisson number of rows, with the mean
total mass * bound, each in proportion to its mass. The product of their 1 - R / (mass * bound) is
positive, and its expectation is exactly exp(-sum of all remainders): the Poisson estimator of
Wagner (1987). A *heavy* row, one that would be drawn often or would raise A, is always read.
The bound grows exponentially, so a rare *far* point reads every row once instead.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from fairbayes._base.newton import Quadratic
from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling.blocks import Blocks, join
from fairbayes._sampling.costs import drawn_read_cost, full_read_cost, most_reads
from fairbayes._sampling.optimum import weighted_gram

_SLACK = 1.25  # on every mass, which keeps a factor of the product 0.2 or more
_CHUNK = 2**15  # values at a time, which stay in the processor's cache
_TILE = 512  # rows at a time, which leaves room for enough points to make a matrix product quick

# Up to so many rows are all read in full, since that takes no time to speak of.
WHOLE_ROWS = 1000


def _usual_radius(size: int) -> float:
    """A proposal's distance from the centre, in deviations, with some allowance for the tails."""
    return float(np.sqrt(size + 4))


def _most_reach(size: int) -> float:
    """Of a light row. Higher leaves fewer heavy rows, but the bound grows exponentially with it."""
    return 2 / (np.sqrt(size) + 3)


def is_read_whole(rows: int) -> bool:
    return rows <= WHOLE_ROWS


def summed_quadratic(rows: Rows, loss: Loss, scores: np.ndarray) -> Quadratic:
    """The summed loss to second order, without the rate."""
    weights, y = rows.weights, rows.y
    return Quadratic(
        float(weights @ loss(scores, y)),
        (weights * loss.derivative(scores, y)) @ rows.X,
        weighted_gram(rows.X, weights * Traits(loss).curvature(scores, y)),
    )


def bound(reach: float, radius: np.ndarray | float) -> np.ndarray:
    """g(A |u|) / A^3, in a form that does not cancel."""
    x = np.minimum(reach * radius, 500)  # a point is far long before this overflows
    return np.exp(x) * gammainc(3, x) / reach**3


class Split(NamedTuple):
    rows: Rows  # as a design for u, with their scores at the centre as the offset
    is_heavy: np.ndarray
    masses: np.ndarray  # with the rate and the weights; 0 for a heavy row
    reach: float  # A


@dataclass(frozen=True, eq=False)
class Whitening:
    """Of the expansion: theta = centre + root @ u. With ``whole``, every row is heavy."""

    loss: Loss
    rate: float
    centre: np.ndarray
    root: np.ndarray
    whole: bool

    @property
    def usual_bound(self) -> float:
        d = len(self.centre)
        return float(bound(_most_reach(d), _usual_radius(d)))

    @np.errstate(over="ignore", invalid="ignore")
    def split(self, block: Rows) -> Split:
        traits, d = Traits(self.loss), len(self.centre)
        if not block.weights.all():  # such a row's loss may overflow, and 0 * inf is undefined
            block = block.take(np.flatnonzero(block.weights))
        across, scores = block.X @ self.root, block.scores(self.centre)
        squares = np.einsum("ij,ij->i", across, across)
        reaches = traits.concordance * np.sqrt(squares)
        masses = _SLACK * self.rate * block.weights * traits.curvature(scores, block.y)
        masses *= reaches * squares
        most = full_read_cost(d) / drawn_read_cost(d) / self.usual_bound
        is_light = (masses <= most) & (reaches <= _most_reach(d)) & (not self.whole)
        return Split(
            Rows(across, block.y, block.weights, offset=scores),
            ~is_light,
            np.where(is_light, masses, 0.0),
            float(reaches.max(initial=1e-6, where=is_light)),
        )


class Subsample(NamedTuple):
    """Rows drawn independently in proportion to their masses."""

    rows: Rows  # each once, as in a Split, and weighted by rate * weight / mass
    times: np.ndarray  # how often each was drawn
    seed: int  # of the shuffle that deals them out to the points


@dataclass(frozen=True, eq=False)
class Expansion:
    whitening: Whitening
    heavy: Rows
    light: Quadratic
    masses: np.ndarray  # of each block
    reach: float
    most_reads: float  # a point that expects more is far

    @classmethod
    def of(cls, blocks: Blocks, whitening: Whitening) -> Expansion:
        """In one pass."""
        heavy, light, masses, reaches = zip(*blocks.map(partial(_survey, whitening)), strict=True)
        total = Quadratic.total(list(light))
        most = most_reads(len(blocks), len(whitening.centre))
        return cls(whitening, join(list(heavy)), total, np.array(masses), max(reaches), most)

    def expected_reads(self, u: np.ndarray) -> np.ndarray:
        """``most_reads`` for a far point."""
        reads = self.masses.sum() * bound(self.reach, np.linalg.norm(u, axis=1))
        return np.minimum(reads, self.most_reads)

    def exact_energy(self, blocks: Blocks, u: np.ndarray) -> np.ndarray:
        """The summed loss at each point, in one pass."""
        theta = self.whitening.centre + u @ self.whitening.root.T
        return np.sum(blocks.map(partial(_sum_block, self.whitening.loss, theta)), axis=0)

    def draw(self, blocks: Blocks, totals: np.ndarray, rng: np.random.Generator) -> list[Subsample]:
        """So many rows for each chain, in one pass, or in none for no rows."""
        if not totals.any():
            return [Subsample(self.heavy.take(slice(0)), np.zeros(0, int), 0)] * len(totals)
        counts = _deal(totals, self.masses, rng)
        seed, *seeds = rng.integers(2**63, size=1 + len(totals)).tolist()
        parts, times = zip(*blocks.map(partial(_draw, self.whitening, counts, seed)), strict=True)
        rows = join(list(parts))
        return [Subsample(rows, *own) for own in zip(np.hstack(times), seeds, strict=True)]

    def known_energy(self, u: np.ndarray) -> np.ndarray:
        """The summed loss at each point, but for the light rows' remainders."""
        return self.light.at(u) + _summed(self.whitening.loss, self.heavy, u)

    def energy(self, u: np.ndarray, reads: np.ndarray, drawn: Subsample) -> np.ndarray:
        """An estimate of the summed loss at each point, whose exp(-rate * energy) is unbiased.

        ``reads`` are Poisson numbers with the means ``expected_reads``, which add up to the draws.
        """
        loss, (rows, times, seed) = self.whitening.loss, drawn
        scores, y = rows.scores(np.zeros(u.shape[1])), rows.y
        values, slopes = loss(scores, y), loss.derivative(scores, y)
        halves = Traits(loss).curvature(scores, y) / 2
        # The rows stay in order and the points are shuffled, since those fit the processor's cache.
        order, shares = np.repeat(np.arange(len(rows)), times), np.empty(reads.sum())
        owners = np.repeat(np.arange(len(u)), reads)
        np.random.default_rng(seed).shuffle(owners)
        moves, step = np.empty(len(order)), 1 + _CHUNK // u.shape[1]
        for start in range(0, len(order), step):
            some = slice(start, start + step)
            pairs = rows.X.take(order[some], axis=0), u.take(owners[some], axis=0)
            np.einsum("ij,ij->i", *pairs, out=moves[some])
        for start in range(0, len(order), _CHUNK):
            some = slice(start, start + _CHUNK)
            i, t = order[some], moves[some]
            remainders = loss(scores[i] + t, y[i]) - values[i] - t * (slopes[i] + t * halves[i])
            shares[some] = rows.weights[i] * remainders
        shares /= bound(self.reach, np.linalg.norm(u, axis=1))[owners]
        # Only rounding can pass the bound, in a remainder that is itself as small as rounding.
        logs = np.log1p(-np.clip(shares, -1 / _SLACK, 1 / _SLACK))
        return self.known_energy(u) - np.bincount(owners, logs, len(u)) / self.whitening.rate


@np.errstate(over="ignore", invalid="ignore")
def _summed(loss: Loss, rows: Rows, points: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(points))
    for first in range(0, len(rows), _TILE):
        tile = rows.take(slice(first, first + _TILE))
        step = _CHUNK // len(tile)
        for start in range(0, len(points), step):
            some = slice(start, start + step)
            totals[some] += loss(tile.scores(points[some]), tile.y) @ tile.weights
    return np.where(np.isnan(totals), np.inf, totals)


def _sum_block(loss: Loss, theta: np.ndarray, index: int, block: Rows) -> np.ndarray:
    return _summed(loss, block.take(np.flatnonzero(block.weights)), theta)


def _survey(whitening: Whitening, index: int, block: Rows) -> tuple[Rows, Quadratic, float, float]:
    rows, is_heavy, masses, reach = whitening.split(block)
    assert rows.offset is not None
    light = replace(rows, weights=rows.weights * ~is_heavy)
    quadratic = summed_quadratic(light, whitening.loss, np.where(is_heavy, 0.0, rows.offset))
    return rows.take(np.flatnonzero(is_heavy)), quadratic, float(masses.sum()), reach


def _deal(totals: np.ndarray, masses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each total, dealt in proportion to the masses. A mass of 0 gets none, despite rounding."""
    counts, some = np.zeros((len(totals), len(masses)), int), np.flatnonzero(masses)
    if len(some):
        counts[:, some] = rng.multinomial(totals, masses[some] / masses[some].sum())
    return counts


def _draw(
    whitening: Whitening, counts: np.ndarray, seed: int, index: int, block: Rows
) -> tuple[Rows, np.ndarray]:
    rows, _, masses, _ = whitening.split(block if counts[:, index].any() else block.take(slice(0)))
    times = _deal(counts[:, index], masses, np.random.default_rng([seed, index]))
    chosen = np.flatnonzero(times.any(axis=0))
    rows = rows.take(chosen)
    return replace(rows, weights=whitening.rate * rows.weights / masses[chosen]), times[:, chosen]
