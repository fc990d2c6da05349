"""Totals by cell, real and smoothed, from which every notion's values are made.

In classification a cell is a group and a label, and its total is the weight called positive. In
regression a cell is a group, and its total is the sum of its predictions. With strata, each group
of each stratum counts as a group.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.cells import cell_codes, mean_cost
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.linear import LinearScores
from fairbayes._losses.traits import Traits
from fairbayes._projection.cell_design import CellDesign
from fairbayes._tables.partitions import Partitions
from fairbayes.errors import ConstraintError


@dataclass(frozen=True)
class SmoothingSettings:
    """Of the smoothed totals."""

    # The smoothed totals only steer the search, so a sample of a large table serves them.
    most_smoothed_rows: int = 100_000
    # tanh(z * this) is the logistic kernel closest to a normal one of standard deviation 1.
    kernel_slope: float = 0.85
    # This share of the squared mean score keeps the spread above 0 as the scores become constant.
    mean_in_spread: float = 0.01
    # Near the cube root of the machine's precision, where a central difference errs least.
    difference_step: float = 1e-5


SMOOTHING = SmoothingSettings()


@dataclass(frozen=True, eq=False)
class DrawTotals:
    """Real totals: of each draw, shape (draws, cells), and of the vote or the posterior mean."""

    draws: np.ndarray
    vote: np.ndarray
    decisions: np.ndarray | None = None  # the vote's decision for each row

    @cached_property
    def stacked(self) -> np.ndarray:
        """A row for each draw, then the Gibbs classifier's, then the vote's."""
        return np.vstack([self.draws, self.draws.mean(axis=0), self.vote])


class Cells:
    """The cells of some rows, under a criterion: whether scores predict, or where they cut.

    The rows may be a sample of ``whole``, with weights that add up to its cells' sizes. ``design``
    is that of the same rows under other weights, which are 0 in the same places.
    """

    def __init__(
        self,
        rows: Rows,
        criterion: Criterion,
        whole: Partitions | None = None,
        design: CellDesign | None = None,
    ) -> None:
        if rows.groups is None:
            raise ConstraintError("A fairness notion needs groups. Name the sensitive column.")
        self.criterion, self.loss = criterion, criterion.loss
        self.rows, self.names = criterion.shifted(rows), rows.groups.names
        self.strata, self.columns, self.whole = rows.groups.strata, rows.groups.columns, whole
        self.classifies = criterion.classifies
        self.codes = rows.groups.codes.astype(np.intp)
        self.count = len(self.names)
        if self.classifies:
            self.codes, self.count = cell_codes(rows.groups, rows.y), 2 * self.count
            self.labels = np.arange(self.count) % 2.0
        self.sizes = np.bincount(self.codes, rows.weights, self.count)
        self.design = design or CellDesign(rows.X, self.codes, self.count, rows.weights > 0)
        self._smoothed: dict[int, Smoothed] = {}

    def real(self, theta: np.ndarray) -> DrawTotals:
        rows = self.rows
        source = LinearScores(rows.X, theta, rows.offset, extent=self.design.extent)
        held = rows.held if rows.held is not None and rows.held.are_of(theta) else None
        if self.classifies and held is None:
            tally = source.tally(self.codes, self.count, rows.weights)
            return self._voted(tally.counts, tally.votes)
        totals, votes = np.zeros((len(theta), self.count)), np.zeros(len(rows))
        for block, scores in source.blocks():
            members = self.codes[block, None] == np.arange(self.count)
            if held is not None:
                scores += (held.X[block] @ held.deviations).T
            with np.errstate(over="ignore", invalid="ignore"):
                values = scores > 0 if self.classifies else self.loss.prediction(scores)
                totals += values @ (members * rows.weights[block, None])
            if self.classifies:
                votes[block] = np.count_nonzero(values, axis=0)
        return (
            self._voted(totals, votes)
            if self.classifies
            else DrawTotals(totals, totals.mean(axis=0))
        )

    def _voted(self, totals: np.ndarray, votes: np.ndarray) -> DrawTotals:
        decisions = 2 * votes > len(totals)
        voted = np.bincount(self.codes, self.rows.weights * decisions, self.count)
        return DrawTotals(totals, voted, decisions)

    @cached_property
    def summed(self) -> Rows:
        """Rows with the totals of all the rows in each cell: of the design, offset and exposure."""
        if self.whole is None:
            return self.rows
        each = partial(_sum_cells, self.criterion)
        sums = self.whole.sum(each, "Adding up the groups")
        filled = np.flatnonzero(sums[:, 0])
        weights, means = sums[filled, 0], sums[filled, 1:] / sums[filled, :1]
        offset = np.log(means[:, 0]) if Traits(self.loss).has_log_link else means[:, 0]
        codes, y = np.divmod(filled, 1 + self.classifies)
        return Rows(means[:, 1:], 1.0 * y, weights, Groups(codes, self.names, self.strata), offset)

    def sample(self, most: int) -> Rows:
        """About ``most`` rows at most, as many from each cell, and weighted up."""
        index = self.design.sample(most)
        return replace(self.rows.take(index), weights=self.weighted_up(index))

    def weighted_up(self, index: np.ndarray) -> np.ndarray:
        """The weights with which the rows at ``index`` stand for all those of their cells."""
        weights, codes = self.rows.weights[index], self.codes[index]
        if len(index) == len(self.rows):
            return weights
        return weights * self.sizes[codes] / np.bincount(codes, weights)[codes]

    def changed(self, theta: np.ndarray, decisions: np.ndarray | None) -> float:
        """The share of the rows that one classifier decides otherwise than ``decisions``."""
        return float(
            np.average((self.rows.scores(theta) > 0) != decisions, weights=self.rows.weights)
        )

    @property
    def usual_cost(self) -> float:
        return float(np.mean(self.criterion.costs))

    def risk(self, totals: np.ndarray) -> np.ndarray:
        """The mean cost of the wrong decisions, for totals whose last axis is cells."""
        return mean_cost(self.sizes, totals, self.criterion.costs)

    @property
    def smoothed(self) -> Smoothed:
        return self.thinned(SMOOTHING.most_smoothed_rows)

    def thinned(self, most_rows: int) -> Smoothed:
        """The smoothed totals of about so many rows at most."""
        count = min(most_rows, len(self.rows))
        if count not in self._smoothed:
            self._smoothed.setdefault(count, Smoothed(self, count))
        return self._smoothed[count]


def _sum_cells(criterion: Criterion, rows: Rows) -> np.ndarray:
    cells = Cells(rows, criterion)
    offset = np.zeros(len(rows)) if cells.rows.offset is None else cells.rows.offset
    columns = 1.0, np.exp(offset) if Traits(cells.loss).has_log_link else offset, *rows.X.T
    sums = [np.bincount(cells.codes, rows.weights * column, cells.count) for column in columns]
    return np.column_stack(sums)


class Smoothed:
    """Differentiable totals. A decision becomes a logistic step, whose width each row is given.

    Widths are shares of the scores' own spread, so that, as with real decisions, shrinking the
    coefficients changes nothing.
    """

    def __init__(self, cells: Cells, most_rows: int) -> None:
        self.cells, self._rows, rows = cells, cells.design.sorted(most_rows), cells.rows
        self.X, self.codes, index = self._rows.X, self._rows.codes, self._rows.index
        self.weights = cells.weighted_up(index)
        self.offset = np.zeros(len(index)) if rows.offset is None else rows.offset[index]
        self._held_variances = 0.0 if rows.held is None else rows.held.variances[index]
        mean, covariance = self._rows.moments(self.weights / self.weights.sum(), self.offset)
        squares = np.outer(mean, mean)
        self._moments = covariance + SMOOTHING.mean_in_spread * squares
        self.gram = self.weights.sum() * (covariance + squares)[:-1, :-1]
        self._deviations: dict[bytes, np.ndarray] = {}

    def scores(self, theta: np.ndarray) -> np.ndarray:
        return self._rows.scores(theta) + self.offset

    @cached_property
    def lift(self) -> np.ndarray:
        """The change of coefficients that adds 1 to every score, as nearly as the design allows."""
        return self.regress(np.ones(len(self.X)))

    def regress(self, outcomes: np.ndarray) -> np.ndarray:
        """The coefficients of weighted least squares, for one column of outcomes or several."""
        return self._inverse_gram @ ((outcomes.T * self.weights) @ self.X).T

    @cached_property
    def _inverse_gram(self) -> np.ndarray:
        gram = self.gram
        lengths = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
        scale = np.outer(lengths, lengths)
        return np.linalg.pinv(gram / scale, 1e-12, hermitian=True) / scale

    def spread(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """About the scores' standard deviation, and the gradient of its logarithm."""
        pulled = self._moments[:, :-1] @ theta + self._moments[:, -1]
        variance = max(float(pulled[:-1] @ theta + pulled[-1]), 1e-300)
        return variance**0.5, pulled[:-1] / variance

    def scatter(self, theta: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Each row's deviation of score under ``covariance``, over the spread at ``theta``.

        Every search from one posterior asks for the same.
        """
        if (key := covariance.tobytes()) not in self._deviations:
            variances = np.maximum(self._rows.variances(covariance), 0) + self._held_variances
            self._deviations.setdefault(key, np.sqrt(variances))
        return self._deviations[key] / self.spread(theta)[0]

    def steps(self, theta: np.ndarray, widths: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """Each row's score, smoothed decision or prediction, and its slope in the score."""
        scores = self.scores(theta)
        if not self.cells.classifies:
            predict, step = self.cells.loss.prediction, SMOOTHING.difference_step
            with np.errstate(over="ignore", invalid="ignore"):
                return (
                    scores,
                    predict(scores),
                    (predict(scores + step) - predict(scores - step)) / (2 * step),
                )
        steepness = SMOOTHING.kernel_slope / self.spread(theta)[0] / widths
        signs = np.tanh(scores * steepness)
        return scores, 0.5 + 0.5 * signs, (0.5 - 0.5 * signs * signs) * steepness

    def totals(
        self, theta: np.ndarray, widths: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The smoothed totals, and their Jacobian of shape (cells, coefficients)."""
        scores, values, slopes = self.steps(theta, widths)
        slopes = self.weights * slopes
        jacobian = self._rows.gradients(slopes)
        if self.cells.classifies:
            jacobian -= self._rows.sums(slopes * scores)[:, None] * self.spread(theta)[1]
        return self._rows.sums(self.weights * values), jacobian
