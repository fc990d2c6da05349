"""A Gaussian approximation of a posterior with group effects, at likely values of their scales."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling import newton, tuning
from fairbayes._sampling.target import Gaussian


@dataclass(frozen=True, eq=False)
class Approximation:
    """N(theta, covariance), for each row's loss averaged over its own score's spread.

    The mode would not do: where a level has few rows, it is far from the mean, and sits on the
    loss's kinks. ``scales`` are in units of their prior's width.
    """

    rows: Rows
    loss: Loss
    common: Gaussian
    owners: np.ndarray
    width: float
    rate: float
    scales: np.ndarray
    theta: np.ndarray
    hessian: np.ndarray  # of the summed loss
    gradient: np.ndarray
    boxes: np.ndarray | float = 0.0  # half the width that each row's loss is averaged over

    @classmethod
    def first(
        cls, rows: Rows, loss: Loss, rate: float, common: Gaussian, owners: np.ndarray, width: float
    ) -> Approximation:
        scales, none = np.full(owners[-1] + 1, tuning.FIRST_SCALE), np.zeros(0)
        own = cls(newton.compact(rows), loss, common, owners, width, rate, scales, none, none, none)
        return own._at(*newton.minimise(own.rows, loss, rate, own.mean, own.precision))

    @property
    def mean(self) -> np.ndarray:
        """The prior's."""
        return np.concatenate([self.common.mean, np.zeros(len(self.owners))])

    @property
    def precision(self) -> np.ndarray:
        """The prior's, given the scales."""
        return block_diag(self.common.precision, np.diag(self._spreads**-2))

    @property
    def covariance(self) -> np.ndarray:
        return newton.inverse(self.rate * self.hessian + self.precision)

    @property
    def _spreads(self) -> np.ndarray:
        return self.width * self.scales[self.owners]

    def _at(self, theta: np.ndarray, hessian: np.ndarray) -> Approximation:
        # At the optimum, the loss's gradient balances the prior's.
        gradient = self.precision @ (self.mean - theta) / self.rate
        return replace(self, theta=theta, hessian=hessian, gradient=gradient)

    def improved(self, rate: float) -> Approximation:
        """One round: the scales for the present quadratic, then the quadratic for those scales."""
        own, first = replace(self, rate=rate), len(self.common.mean)
        pull = rate * (self.hessian @ self.theta - self.gradient) + self.precision @ self.mean
        for _ in range(tuning.SCALE_STEPS):
            # Where the logarithm's marginal density is flat, by a step of Fellner and Schall's.
            covariance, before = own.covariance, own.scales
            squares = np.bincount(self.owners, ((covariance @ pull)[first:] / own._spreads) ** 2)
            learned = np.bincount(self.owners, 1 - np.diag(covariance)[first:] / own._spreads**2)
            change = np.sqrt((squares + 1) / (np.maximum(learned, 0) + before**2))
            own = replace(own, scales=before * change)
            if np.abs(np.log(change)).max() < tuning.SETTLED:
                break
        rows, loss = self.rows, self.loss
        boxes = np.sqrt(3 * newton.score_variances(rows.X, covariance))
        kink = 0.0
        if not Traits(loss).is_smooth:
            kink = newton.bandwidth(rows, loss, rows.scores(self.theta))
        narrow = np.maximum(boxes, max(kink / 4, 1e-4 * boxes.max(), 1e-100))
        theta, hessian = newton.descend(
            rows, loss, rate, own.mean, own.precision, self.theta, narrow
        )
        own = replace(own, boxes=np.maximum(narrow, kink))
        if kink:
            curvature = newton.curvature(loss, rows.scores(theta), rows.y, own.boxes)
            hessian = newton.weighted_gram(rows.X, rows.weights * curvature)
        return own._at(theta, hessian)

    def is_near(self, other: Approximation) -> bool:
        changes = np.append(self.scales / other.scales, self.rate / other.rate)
        return bool(np.abs(np.log(changes)).max() < tuning.SETTLED)

    def settled(self) -> Approximation:
        own = self
        for _ in range(tuning.SCALE_ROUNDS):
            before, own = own, own.improved(self.rate)
            if own.is_near(before):
                break
        return own

    def information(self, rate: float) -> np.ndarray:
        """About the scales' logarithms, with the prior's, if the quadratic held at this rate."""
        first, spreads = len(self.common.mean), self._spreads
        left = replace(self, rate=rate).covariance[first:, first:] / np.outer(spreads, spreads)
        members = np.eye(len(self.scales))[self.owners]
        learned = members.T @ (np.eye(len(left)) - left) ** 2 @ members
        return 2 * (learned + np.diag(np.maximum(self.scales**2, 1 / 2)))
