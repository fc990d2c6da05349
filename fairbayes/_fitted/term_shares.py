"""The contributions to a score that is a sum of terms, with their intervals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._base.matrices import Matrix, dense
from fairbayes._base.messages import warn
from fairbayes._base.rows import flat
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema, roles_of
from fairbayes._design.terms import Term
from fairbayes._fairness.linear import LinearScores
from fairbayes._fitted.intervals import Replicates, has_estimated_set, replicates_of
from fairbayes._fitted.probabilities import Spread
from fairbayes._fitted.reference import reference_means
from fairbayes._fitted.state import FitState
from fairbayes.errors import ConstraintError, ParameterError, ProjectionError, TrainingDataError

_REST = "(the rest)"
_BLOCK_VALUES = 2**21


def warn_of_no_intervals(cause: object) -> None:
    warn(f"The intervals are NaN; prob=None leaves them out. {cause}")


@dataclass(frozen=True, eq=False)
class TermShares:
    """Each term's part in a row's score, less its mean part over the reference rows.

    ``means`` are those of the design's columns, and then of the offset. ``stretch`` is the factor
    on the draws' own intervals, or None if there are none: any that ``prob`` asks for are NaN.
    """

    schema: Schema
    terms: list[Term]
    theta: np.ndarray
    means: np.ndarray
    prob: float | None
    replicates: Replicates | None
    stretch: float | None

    @classmethod
    def of(
        cls, fit: FitState, reference: TableLike | None, prob: float | None, progressbar: bool
    ) -> TermShares:
        source, means = fit.recipe.source, reference_means(fit, reference)
        theta, replicates, stretch = flat(fit.theta), None, None
        if prob is not None:
            usual = means if reference is None or fit.means is None else fit.means
            stretch = float(Spread.of(fit, prob).stretch(usual[:-1] @ theta.mean(axis=0)))
        if prob is not None and has_estimated_set(fit):
            try:
                replicates = replicates_of(fit, prob, progressbar=progressbar)
            except (ConstraintError, ParameterError, ProjectionError, TrainingDataError) as error:
                warn_of_no_intervals(error)
                stretch = None
        return cls(source.schema, source.terms(means[:-1]), theta, means, prob, replicates, stretch)

    @property
    def roles(self) -> dict[str, str]:
        return roles_of(self.schema.design.sources, None)

    @property
    def names(self) -> list[str]:
        return [*(term.name for term in self.terms), _REST]

    def figures(self, frame: pd.DataFrame) -> tuple[list[str], np.ndarray]:
        X, offset, _ = self.schema.features(frame, offset=False)
        has_rest, wide = offset is not None or bool(self.means[-1]), self.schema.design.wide
        names = self.names[: len(self.terms) + has_rest]
        figures = np.full((len(frame), len(names), 1 if self.prob is None else 3), np.nan)
        stack = np.vstack([self.theta, self.replicates.points]) if self.replicates else self.theta
        for k, term in enumerate(self.terms):
            read, shares = term.share(stack)
            own, means = X[:, read], self.means[read]
            if wide is None or not wide[read].any():
                own, means = dense(own) - means, 0 * means
            centre = shares[: len(self.theta)].mean(axis=0)
            figures[:, k, 0] = own @ centre - means @ centre
            if self.stretch and len(frame):
                figures[:, k, 1:] = self._ends(own, means, shares)
        if has_rest:
            figures[:, -1] = np.reshape((0 if offset is None else offset) - self.means[-1], (-1, 1))
        return names, figures

    def _ends(self, X: Matrix, means: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Of ``X`` less its ``means``, which have been taken off already unless it is sparse."""
        if not isinstance(X, np.ndarray):
            usual, blocks = (shares @ means)[:, None], LinearScores(X, shares).blocks()
            return np.hstack([self._quantiles(values - usual) for _, values in blocks]).T
        # Rows that differ only by a positive factor share their ends, up to that factor.
        sizes = np.abs(X).max(axis=1, initial=0, keepdims=True)
        distinct, places = np.unique(X / np.where(sizes, sizes, 1), axis=0, return_inverse=True)
        step = max(1, _BLOCK_VALUES // len(shares))
        parts = (distinct[start : start + step] for start in range(0, len(distinct), step))
        ends = np.hstack([self._quantiles((part @ shares.T).T) for part in parts])
        return ends.T[places.ravel()] * sizes

    def _quantiles(self, values: np.ndarray) -> np.ndarray:
        """Two ends for each column of values under the draws, and then under any replicates."""
        assert self.prob is not None and self.stretch is not None
        draws, points = np.split(values, [len(self.theta)])
        own = np.quantile(draws, [(1 - self.prob) / 2, (1 + self.prob) / 2], axis=0)
        own += (self.stretch - 1) * (own - draws.mean(axis=0))
        return self.replicates.widened(own, points) if self.replicates else own
