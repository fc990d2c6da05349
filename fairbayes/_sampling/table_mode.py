"""The mode of a smooth loss on a lazy table, in as few passes as a sample of it allows."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fairbayes._base.newton import Quadratic
from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling.expansion import Whitening, is_read_whole, summed_quadratic
from fairbayes._sampling.optimum import minimise, weighted_gram
from fairbayes._sampling.proposals import LAST_NEWTON_STEP, near_mode
from fairbayes._sampling.target import Gaussian, Target
from fairbayes._tables.partitions import Partitions


class LossSums(NamedTuple):
    """All the rows' summed loss at ``theta``, and the sum of their gradients' squares."""

    theta: np.ndarray
    quadratic: Quadratic
    squares: np.ndarray
    weight: float  # as in ``Traits.per_unit``

    @classmethod
    def of(cls, loss: Loss, theta: np.ndarray, rows: Rows) -> LossSums:
        rows = Traits(loss).per_unit(given := rows)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = rows.scores(theta)
            weights = rows.weights * loss.derivative(scores, rows.y) ** 2
            squares = weighted_gram(rows.X, weights * (rows.weights / given.copies))
            return cls(theta, summed_quadratic(rows, loss, scores), squares, rows.n)

    @classmethod
    def total(cls, parts: list[LossSums]) -> LossSums:
        thetas, quadratics, squares, weights = zip(*parts, strict=True)
        return cls(
            thetas[0], Quadratic.total(list(quadratics)), np.sum(squares, axis=0), sum(weights)
        )


def find_mode(
    sample: Target,
    whole: Partitions,
    prior: Gaussian,
    start: LossSums | None = None,
    within: float = LAST_NEWTON_STEP,
) -> tuple[Whitening, LossSums]:
    """Where Newton's method lands, and its last point, ``within`` so many deviations of that.

    ``sample`` is the target on a weighted sample of ``whole``. A ``start`` saves a pass.
    """
    loss, rate, visited = sample.loss, sample.learning_rate, [] if start is None else [start]

    def expand(theta: np.ndarray) -> Quadratic:
        if not (visited and np.allclose(theta, visited[-1].theta, rtol=1e-13, atol=0)):
            each = partial(LossSums.of, loss, theta)
            visited.append(whole.total(each, LossSums.total, "Finding the mode"))
        return visited[-1].quadratic

    first = start or minimise(sample.rows, loss, rate, prior.mean, prior.precision)
    whitening = Whitening(loss, rate, first.theta, prior.root, whole=is_read_whole(len(whole)))
    return near_mode(expand, whitening, prior, within), visited[-1]
